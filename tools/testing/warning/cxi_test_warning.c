// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Makes the kernel warn, which no process can, to test that a warning fails a run. */

#include <linux/module.h>

static int __init cxi_test_warning_init(void)
{
	WARN(1, "made up\n");
	return 0;
}
module_init(cxi_test_warning_init);

MODULE_DESCRIPTION("A warning for the tests of cxivm");
MODULE_LICENSE("Dual BSD/GPL");
