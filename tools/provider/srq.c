// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Shared receive queues: basic, XRC and tag-matching. */

#include <stdlib.h>

#include "cxiverbs.h"

#define BASIC_ATTRS	(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD)
#define XRC_ATTRS	(BASIC_ATTRS | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)
#define TM_ATTRS	(BASIC_ATTRS | IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ)

/* Whether an SRQ can have room for max_wr receives. */
static bool valid_size(struct ibv_context *context, uint32_t max_wr)
{
	return max_wr && max_wr <= to_cxiv_context(context)->info.max_srq_wr;
}

/* Checks a new SRQ's attributes. Returns 0 or an errno value. */
static int check_attr(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr,
		      enum ibv_srq_type type)
{
	if (!check_comp_mask(attr->comp_mask, type == IBV_SRQT_TM ? TM_ATTRS : XRC_ATTRS) ||
	    type > IBV_SRQT_TM)
		return EOPNOTSUPP;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd ||
	    !valid_size(context, attr->attr.max_wr) || attr->attr.max_sge > CXI_MAX_SGE)
		return EINVAL;
	if (type == IBV_SRQT_XRC && (attr->comp_mask != XRC_ATTRS || !attr->xrcd))
		return EINVAL;
	if (type == IBV_SRQT_TM && (attr->comp_mask != TM_ATTRS || !attr->tm_cap.max_num_tags ||
				    attr->tm_cap.max_num_tags > CXI_MAX_TAGS ||
				    attr->tm_cap.max_ops > CXI_MAX_TAGS))
		return EINVAL;
	return type == IBV_SRQT_BASIC || (attr->cq && attr->cq->context == context) ? 0 : EINVAL;
}

/* Returns the slots that an SRQ's ring needs besides those of its receives. */
static uint32_t extra_slots(const struct cxiv_srq *srq)
{
	return srq->pte.tags ? CXIV_TAG_SLOTS : 0;
}

/* Frees an SRQ's memory. The kernel must not have the SRQ. */
static void free_srq(struct cxiv_srq *srq)
{
	cxiv_rq_free(&srq->pte.rq);
	cxiv_rq_free(&srq->tags);
	free(srq);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context,
				     struct ibv_srq_init_attr_ex *attr)
{
	enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	struct cxiv_context *ctx = to_cxiv_context(context);
	struct cxiv_create_srq_resp resp = {};
	struct cxiv_create_srq cmd = {};
	struct cxiv_srq *srq;
	struct cxiv_rq *rq;
	int err;

	err = check_attr(context, attr, type);
	if (err)
		return cxiv_fail(err);

	srq = calloc(1, sizeof(*srq));
	if (!srq)
		return NULL;

	if (type == IBV_SRQT_TM) {
		srq->pte.tags = &srq->tags;
		srq->tags.max_wr = attr->tm_cap.max_num_tags;
		err = cxiv_rq_reserve(&srq->tags, srq->tags.max_wr);
		if (err)
			goto err_free;
	}

	rq = &srq->pte.rq;
	err = cxiv_rq_init(rq, attr->pd, CXIDV_RES_TYPE_SRQ, attr->attr.max_wr, attr->attr.max_sge,
			   extra_slots(srq));
	if (err)
		goto err_free;

	cmd.tgq = cxiv_ring_abi(&rq->tgq.ring);
	err = ibv_cmd_create_srq_ex(context, &srq->vsrq, attr, &cmd.ibv_cmd, sizeof(cmd),
				    &resp.ibv_resp, sizeof(resp));
	if (err)
		goto err_free;

	attr->attr.max_wr = rq->max_wr;
	attr->attr.max_sge = rq->max_sge;
	srq->vsrq.srq.srq_context = attr->srq_context;
	srq->vsrq.srq.pd = attr->pd;
	srq->pte.vni = resp.vni;
	srq->pte.recv_cq = type == IBV_SRQT_BASIC ? NULL : to_cxiv_cq(attr->cq);
	cxiv_cmdq_set_doorbell(&rq->tgq, &ctx->db, resp.tgq_bell);

	err = cxiv_pte_add(ctx, &srq->pte, resp.pte);
	if (!err)
		return &srq->vsrq.srq;

	ibv_cmd_destroy_srq(&srq->vsrq.srq);
err_free:
	free_srq(srq);
	return cxiv_fail(err);
}

static struct ibv_srq *create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex attr_ex = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};

	return create_srq_ex(pd->context, &attr_ex);
}

static int destroy_srq(struct ibv_srq *ibsrq)
{
	struct cxiv_srq *srq = to_cxiv_srq(ibsrq);
	int err = ibv_cmd_destroy_srq(ibsrq);

	if (err)
		return err;

	cxiv_pte_remove(to_cxiv_context(ibsrq->context), &srq->pte);
	free_srq(srq);
	return 0;
}

/* Gives an SRQ a new ring. The device first reads what is left in the old one. */
static int resize_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask)
{
	struct cxiv_rq *rq = &to_cxiv_srq(ibsrq)->pte.rq;
	struct cxiv_ring ring, old = rq->tgq.ring;
	struct cxiv_modify_srq cmd = {};
	int err;

	if (!valid_size(ibsrq->context, attr->max_wr))
		return EINVAL;

	cxiv_lock(&rq->retire_lock);
	err = cxiv_rq_reserve(rq, attr->max_wr);
	cxiv_unlock(&rq->retire_lock);
	if (err)
		return err;

	err = cxiv_ring_alloc(&ring, ibsrq->pd, CXIDV_RES_TYPE_SRQ,
			      cxiv_rq_ring_size(attr->max_wr, rq->max_sge) +
			      extra_slots(to_cxiv_srq(ibsrq)));
	if (err)
		return err;

	cmd.tgq = cxiv_ring_abi(&ring);
	err = ibv_cmd_modify_srq(ibsrq, attr, mask, &cmd.ibv_cmd, sizeof(cmd));
	if (!err) {
		rq->tgq.ring = ring;
		rq->max_wr = attr->max_wr;
	}
	cxiv_ring_free(err ? &ring : &old);
	return err;
}

static int modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask)
{
	struct cxiv_rq *rq = &to_cxiv_srq(ibsrq)->pte.rq;
	struct cxiv_modify_srq cmd = {};
	int err;

	if (!(mask & IBV_SRQ_MAX_WR))
		return ibv_cmd_modify_srq(ibsrq, attr, mask, &cmd.ibv_cmd, sizeof(cmd));

	cxiv_lock(&rq->lock);
	err = resize_srq(ibsrq, attr, mask);
	cxiv_unlock(&rq->lock);
	return err;
}

static int query_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr)
{
	struct ibv_query_srq cmd;

	return ibv_cmd_query_srq(ibsrq, attr, &cmd, sizeof(cmd));
}

static int get_srq_num(struct ibv_srq *ibsrq, uint32_t *srq_num)
{
	struct cxiv_srq *srq = to_cxiv_srq(ibsrq);

	if (srq->vsrq.srq_type != IBV_SRQT_XRC)
		return EOPNOTSUPP;

	*srq_num = srq->vsrq.srq_num;
	return 0;
}

const struct verbs_context_ops cxiv_srq_ops = {
	.create_srq = create_srq,
	.create_srq_ex = create_srq_ex,
	.destroy_srq = destroy_srq,
	.get_srq_num = get_srq_num,
	.modify_srq = modify_srq,
	.query_srq = query_srq,
};
