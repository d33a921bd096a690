// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Checks what the SLINGSHOT_* variables select, and which of them an error names. */

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../env.h"

#define VNIS		"SLINGSHOT_VNIS"
#define SERVICES	"SLINGSHOT_SVC_IDS"
#define DEVICES		"SLINGSHOT_DEVICES"

static const struct row {
	const char *vnis, *services, *devices;
	uint32_t vni, service_id;
	const char *at_fault;
	const char *names[2];	/* of the device under test and of the NIC before it */
} rows[] = {
	{ .vni = 0 },
	{ .vnis = "42", .vni = 42 },
	{ .vnis = "65535", .vni = 65535 },
	{ .vnis = "010", .vni = 10 },
	{ .vnis = "0x2a", .vni = 42 },
	{ .vnis = "0X2A", .vni = 42 },
	{ .vnis = " 43 ,\t42\n", .vni = 43 },
	{ .vnis = "43 42", .vni = 43 },
	{ .vnis = "100-0x70,5", .vni = 100 },
	{ .vnis = "100 - 200 7-7", .vni = 100 },
	{ .vnis = "1,24", .vni = 1 },
	{ .vnis = "10,100", .vni = 10 },
	{ .vnis = "042,043", .vni = 42 },
	{ .vnis = "0x1,024", .vni = 1 },
	{ .vnis = "1, 024", .vni = 1 },

	{ .vnis = "1,024", .at_fault = VNIS },
	{ .vnis = "4 096\r\n", .at_fault = VNIS },
	{ .vnis = "7,1,024-2000", .at_fault = VNIS },
	{ .vnis = "", .at_fault = VNIS },
	{ .vnis = " ", .at_fault = VNIS },
	{ .vnis = "0", .at_fault = VNIS },
	{ .vnis = "65536", .at_fault = VNIS },
	{ .vnis = "4294967338", .at_fault = VNIS },
	{ .vnis = "18446744073709551658", .at_fault = VNIS },
	{ .vnis = "-1", .at_fault = VNIS },
	{ .vnis = "+1", .at_fault = VNIS },
	{ .vnis = "0x", .at_fault = VNIS },
	{ .vnis = "42x", .at_fault = VNIS },
	{ .vnis = "4.2", .at_fault = VNIS },
	{ .vnis = "42,", .at_fault = VNIS },
	{ .vnis = ",42", .at_fault = VNIS },
	{ .vnis = "42,,43", .at_fault = VNIS },
	{ .vnis = "42,job", .at_fault = VNIS },
	{ .vnis = "42,0", .at_fault = VNIS },
	{ .vnis = "42-", .at_fault = VNIS },
	{ .vnis = "43-42", .at_fault = VNIS },
	{ .vnis = "1-2-3", .at_fault = VNIS },
	{ .vnis = "42-65536", .at_fault = VNIS },

	/* The device is cxi_1. */
	{ .services = "7", .service_id = 7 },
	{ .services = "4294967295", .service_id = UINT32_MAX },
	{ "42", "5,6,7", "cxi0,cxi1,cxi2", .vni = 42, .service_id = 6 },
	{ NULL, "5-7", "cxi10 cxi_0 cxi_1", .service_id = 7 },
	{ NULL, "0x10, 3", " cxi1 , cxi0 ", .service_id = 16 },
	{ "42", "5", "cxi0", .vni = 42 },
	{ .devices = "cxi0" },
	{ "42", "5", "cxi7", .vni = 42 },
	{ "42", "5", "CXI1\r", .vni = 42, .service_id = 5 },
	{ NULL, "5,6", "Cxi_0,CXI_1", .service_id = 6 },
	{ NULL, "5,6", "0000:00:0A.0,00:04.0", .service_id = 5 },

	/* It is renamed, and is the second on the bus. */
	{ NULL, "5,6", "cxi0,cxi1", .service_id = 6, .names = { "ibp0s10", "ibp0s4" } },
	{ NULL, "5,6", "IBP0S10,ibp0s4", .service_id = 5, .names = { "ibp0s10", "ibp0s4" } },
	{ NULL, "5,6", "cxi0,cxi1", .service_id = 6, .names = { "a b,c", "cxi_0" } },
	{ NULL, "5,6", "r\xc3\xa9seau+1,a:b", .service_id = 5, .names = { "r\xc3\xa9seau+1", "a:b" } },
	{ NULL, "5,6", "nic,NIC", .service_id = 6, .names = { "NIC", "nic" } },
	{ NULL, "5,6", "cxi0,cxi1", .service_id = 5, .names = { "cxi_0", "cxi_1" } },
	{ NULL, "5", "cxi1", .at_fault = DEVICES, .names = { "ibp0s10", "cxi_1" } },
	{ NULL, "5", "cxi1", .at_fault = DEVICES, .names = { "cxi_5", "cxi_0" } },

	{ .services = "", .at_fault = SERVICES },
	{ .services = "0", .at_fault = SERVICES },
	{ .services = "4294967296", .at_fault = SERVICES },
	{ .services = "5,6", .at_fault = SERVICES },
	{ "42", "5", "cxi0,cxi1", .at_fault = SERVICES },
	{ "42", "1-4294967295,1-3", "cxi0,cxi1", .at_fault = SERVICES },
	{ "42", "5,six", "cxi1,cxi2", .at_fault = SERVICES },
	{ NULL, "5", "cxi0", .at_fault = DEVICES },
	{ "42", "1,024", "cxi0,cxi1", .at_fault = SERVICES },
	{ "42", "5", "cxi-1", .at_fault = DEVICES },
	{ "42", "5", "\"cxi1\"", .at_fault = DEVICES },
	{ "42", "5,6", "cxi1,cxi_1", .at_fault = DEVICES },
	{ "42", "5", "", .at_fault = DEVICES },
	{ "42", "5,6", "cxi0;cxi1", .at_fault = DEVICES },
	{ "42", "5,6", "cxi0,,cxi1", .at_fault = DEVICES },
};

/* Sets an environment variable, or unsets it if value is NULL. */
static void set(const char *name, const char *value)
{
	if (value)
		setenv(name, value, 1);
	else
		unsetenv(name);
}

static char sysfs[32] = "/tmp/sysfs-XXXXXX";

/* Runs a shell script, which must succeed. */
static void shell(const char *script)
{
	if (system(script))
		exit(EXIT_FAILURE);
}

/* Makes a bus with two NICs, behind a function of another kind. */
static void make_sysfs(const char *ours, const char *other)
{
	set("OURS", ours);
	set("OTHER", other);
	shell("set -e; mkdir -p $SYSFS/bus/pci/devices; cd $SYSFS/bus/pci/devices; rm -rf ./*\n"
	      "add() {\n"
	      "	mkdir -p \"$1/infiniband/$3\"; echo 0x1af4 >$1/vendor; echo $2 >$1/device\n"
	      "}\n"
	      "add 0000:00:0a.0 0x10fc \"$OURS\"; add 0000:00:04.0 0x10fc \"$OTHER\"\n"
	      "add 0000:00:02.0 0x1000 foreign");
}

/* Whether the row's variables select what it says, or are refused for the one at fault. */
static bool check_row(const struct row *row)
{
	const char *device = row->names[0] ?: "cxi_1";
	struct cxiv_selection got;

	if (row->devices)
		make_sysfs(device, row->names[1] ?: "cxi_0");
	set(VNIS, row->vnis);
	set(SERVICES, row->services);
	set(DEVICES, row->devices);
	if (cxiv_select_from_env(sysfs, device, &got))
		return row->at_fault && !strcmp(got.variable, row->at_fault);
	return !row->at_fault && got.vni == row->vni && got.service_id == row->service_id;
}

int main(void)
{
	size_t count = sizeof(rows) / sizeof(*rows), passed = 0;

	if (!mkdtemp(sysfs))
		return EXIT_FAILURE;
	set("SYSFS", sysfs);

	for (size_t i = 0; i < count; i++) {
		if (check_row(&rows[i]))
			passed++;
		else
			printf("wrong for VNIs \"%s\", services \"%s\", devices \"%s\"\n",
			       rows[i].vnis ?: "(unset)", rows[i].services ?: "(unset)",
			       rows[i].devices ?: "(unset)");
	}

	shell("rm -r $SYSFS");
	printf("%zu of %zu settings hold\n", passed, count);
	return passed == count ? EXIT_SUCCESS : EXIT_FAILURE;
}
