// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * A consumer in the kernel, for the verbs that none of Linux's own consumers exercises.
 *
 * Writing a case's name to /sys/module/cxi_test_consumer/parameters/run runs it on the first CXI
 * NIC, or if it starts with "loopback" on the sample driver's device. The write fails if the case
 * does, and the kernel's log says why.
 */

#include <linux/module.h>

#include "rig.h"

#define CASE(name) { #name, case_##name }

static const struct {
	const char *name;
	int (*run)(struct rig *rig);
} cases[] = {
	CASE(rc), CASE(uc), CASE(ud), CASE(atomics), CASE(inline_data), CASE(refusals),
	CASE(exhaust), CASE(discard), CASE(discard_shared), CASE(time_teardown), CASE(fuzz),
	CASE(migration),
	CASE(loopback_send), CASE(loopback_errors), CASE(loopback_reset), CASE(loopback_absent),
};

/* Held while a case runs, so the device's removal waits for it. */
static DEFINE_MUTEX(lock);
static struct ib_device *nic, *sample;
static struct rig rig;

static int run(const char *name, const struct kernel_param *parameter)
{
	struct ib_device *chosen;
	size_t i;
	int err;

	guard(mutex)(&lock);
	chosen = strstarts(name, "loopback") ? sample : nic;
	if (!chosen)
		return -ENODEV;
	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		if (!sysfs_streq(name, cases[i].name))
			continue;
		err = rig_open(&rig, chosen) ?: cases[i].run(&rig);
		rig_close(&rig);
		return err;
	}
	return -ENOENT;
}

static const struct kernel_param_ops run_ops = { .set = run };
module_param_cb(run, &run_ops, NULL, 0200);

static struct ib_device **place_of(struct ib_device *device)
{
	return device->node_type == RDMA_NODE_UNSPECIFIED ? &sample : &nic;
}

static int add_device(struct ib_device *device)
{
	guard(mutex)(&lock);
	if (!*place_of(device))
		*place_of(device) = device;
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	guard(mutex)(&lock);
	if (*place_of(device) == device)
		*place_of(device) = NULL;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Tests of the kernel verbs of cxiverbs");
MODULE_LICENSE("Dual BSD/GPL");
