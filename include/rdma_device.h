/* SPDX-License-Identifier: GPL-2.0 */
#ifndef CXIVERBS_RDMA_DEVICE_H
#define CXIVERBS_RDMA_DEVICE_H

#include <rdma/ib_verbs.h>

/*
 * kCFI tells an enum from an integer, and bindgen makes every enum an integer. So an operation
 * that takes an enum goes through a trampoline in C to its counterpart here.
 */
struct rust_ib_device {
	struct ib_device ib;
	int (*req_notify_cq)(struct ib_cq *cq, u32 flags);
	int (*modify_srq)(struct ib_srq *srq, struct ib_srq_attr *attr, u32 mask,
			  struct ib_udata *udata);
	struct ib_mr *(*alloc_mr)(struct ib_pd *pd, u32 type, u32 max_pages);
	int (*advise_mr)(struct ib_pd *pd, u32 advice, u32 flags, struct ib_sge *list, u32 count);
};

#define to_rust_ib_device(device) container_of(device, struct rust_ib_device, ib)

#endif
