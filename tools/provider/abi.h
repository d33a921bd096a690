/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The uverbs commands that carry driver data. */
#ifndef CXIV_ABI_H
#define CXIV_ABI_H

#include <infiniband/kern-abi.h>
#include <kernel-abi/cxiverbs-abi.h>
#include <rdma/cxiverbs-abi.h>

DECLARE_DRV_CMD(cxiv_get_context, IB_USER_VERBS_CMD_GET_CONTEXT,
		cxiverbs_alloc_ucontext, cxiverbs_alloc_ucontext_resp);
DECLARE_DRV_CMD(cxiv_alloc_pd, IB_USER_VERBS_CMD_ALLOC_PD,
		cxiverbs_alloc_pd, cxiverbs_alloc_pd_resp);
DECLARE_DRV_CMD(cxiv_rereg_mr, IB_USER_VERBS_CMD_REREG_MR,
		empty, cxiverbs_reg_mr_resp);
DECLARE_DRV_CMD(cxiv_create_cq, IB_USER_VERBS_EX_CMD_CREATE_CQ,
		cxiverbs_create_cq, cxiverbs_create_cq_resp);
DECLARE_DRV_CMD(cxiv_resize_cq, IB_USER_VERBS_CMD_RESIZE_CQ,
		cxiverbs_create_cq, empty);
DECLARE_DRV_CMD(cxiv_create_qp, IB_USER_VERBS_EX_CMD_CREATE_QP,
		cxiverbs_create_qp, cxiverbs_create_qp_resp);
DECLARE_DRV_CMD(cxiv_create_srq, IB_USER_VERBS_CMD_CREATE_XSRQ,
		cxiverbs_create_srq, cxiverbs_create_srq_resp);
DECLARE_DRV_CMD(cxiv_modify_srq, IB_USER_VERBS_CMD_MODIFY_SRQ,
		cxiverbs_create_srq, empty);

/*
 * The REG_MR command and its response, with driver data. The core's response has 12 bytes
 * and ours follows unpadded, which the macro does not allow.
 */
struct cxiv_reg_mr {
	struct ibv_reg_mr ibv_cmd;
	struct cxiverbs_reg_mr drv_payload;
};

struct cxiv_reg_mr_resp {
	struct ib_uverbs_reg_mr_resp ibv_resp;
	struct cxiverbs_reg_mr_resp drv_payload __attribute__((packed));
};

#endif
