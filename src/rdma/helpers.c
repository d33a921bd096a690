// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the RDMA core's inline functions and macros, and kCFI trampolines. */

#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/rdma_netlink.h>
#include <rdma/uverbs_ioctl.h>
#include <rdma/uverbs_types.h>

#include "helper.h"
