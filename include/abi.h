/* SPDX-License-Identifier: GPL-2.0 */
/* The input from which bindgen makes the module's view of its user ABI. */
#include <linux/types.h>
#include <rdma/cxiverbs-abi.h>
