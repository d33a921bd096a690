/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The input from which bindgen makes cxictl's view of the kernel's interface. */
#include <rdma/cxiverbs-abi.h>
#include <rdma/cxiverbs-hw.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

/* bindgen evaluates an enumerator, but no macro that calls another. */
enum { CXICTL_VERBS_IOCTL = RDMA_VERBS_IOCTL };
