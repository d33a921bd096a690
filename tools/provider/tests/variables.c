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
	const char *blamed;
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

	{ .vnis = "", .blamed = VNIS },
	{ .vnis = " ", .blamed = VNIS },
	{ .vnis = "0", .blamed = VNIS },
	{ .vnis = "65536", .blamed = VNIS },
	{ .vnis = "4294967338", .blamed = VNIS },
	{ .vnis = "18446744073709551658", .blamed = VNIS },
	{ .vnis = "-1", .blamed = VNIS },
	{ .vnis = "+1", .blamed = VNIS },
	{ .vnis = "0x", .blamed = VNIS },
	{ .vnis = "42x", .blamed = VNIS },
	{ .vnis = "4.2", .blamed = VNIS },
	{ .vnis = "42,", .blamed = VNIS },
	{ .vnis = ",42", .blamed = VNIS },
	{ .vnis = "42,,43", .blamed = VNIS },
	{ .vnis = "42,job", .blamed = VNIS },
	{ .vnis = "42,0", .blamed = VNIS },
	{ .vnis = "42-", .blamed = VNIS },
	{ .vnis = "43-42", .blamed = VNIS },
	{ .vnis = "1-2-3", .blamed = VNIS },
	{ .vnis = "42-65536", .blamed = VNIS },

	/* The device is cxi_1. */
	{ .services = "7", .service_id = 7 },
	{ .services = "4294967295", .service_id = UINT32_MAX },
	{ "42", "5,6,7", "cxi0,cxi1,cxi2", .vni = 42, .service_id = 6 },
	{ NULL, "5-7", "cxi10 cxi_0 cxi_1", .service_id = 7 },
	{ NULL, "0x10, 3", " cxi1 , cxi0 ", .service_id = 16 },
	{ "42", "5", "cxi0", .vni = 42 },
	{ .devices = "cxi0" },

	{ .services = "", .blamed = SERVICES },
	{ .services = "0", .blamed = SERVICES },
	{ .services = "4294967296", .blamed = SERVICES },
	{ .services = "5,6", .blamed = SERVICES },
	{ "42", "5", "cxi0,cxi1", .blamed = SERVICES },
	{ "42", "1-4294967295,1-3", "cxi0,cxi1", .blamed = SERVICES },
	{ "42", "5,six", "cxi1,cxi2", .blamed = SERVICES },
	{ NULL, "5", "cxi0", .blamed = DEVICES },
	{ "42", "5", "", .blamed = DEVICES },
	{ "42", "5,6", "cxi0;cxi1", .blamed = DEVICES },
	{ "42", "5,6", "cxi0,,cxi1", .blamed = DEVICES },
};

static void set(const char *name, const char *value)
{
	if (value)
		setenv(name, value, 1);
	else
		unsetenv(name);
}

static bool holds(const struct row *row)
{
	struct cxiv_selection got;

	set(VNIS, row->vnis);
	set(SERVICES, row->services);
	set(DEVICES, row->devices);
	if (cxiv_select_from_env("cxi_1", &got))
		return row->blamed && !strcmp(got.variable, row->blamed);
	return !row->blamed && got.vni == row->vni && got.service_id == row->service_id;
}

int main(void)
{
	size_t count = sizeof(rows) / sizeof(*rows), passed = 0;

	for (size_t i = 0; i < count; i++) {
		if (holds(&rows[i]))
			passed++;
		else
			printf("wrong for VNIs \"%s\", services \"%s\", devices \"%s\"\n",
			       rows[i].vnis ?: "(unset)", rows[i].services ?: "(unset)",
			       rows[i].devices ?: "(unset)");
	}

	printf("%zu of %zu settings hold\n", passed, count);
	return passed == count ? EXIT_SUCCESS : EXIT_FAILURE;
}
