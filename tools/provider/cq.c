// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Creating, resizing, arming and destroying completion queues. */

#include <stdlib.h>

#include <ccan/minmax.h>

#include "compat.h"
#include "event.h"

/* Programs that ask for the smallest CQ tend to count on the slack that other devices give. */
#define MIN_CQE 8U

#define WC_FLAGS (IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | \
		  IBV_WC_EX_WITH_TM_INFO)

/* Allocates a CQ's ring for at least *cqe events, and sets *cqe to the number that it holds. */
static int alloc_ring(struct ibv_context *context, struct ibv_pd *pd, struct cxiv_ring *ring,
		      uint32_t *cqe)
{
	if (!*cqe || *cqe > to_cxiv_context(context)->info.max_cqe)
		return EINVAL;

	*cqe = max(*cqe, MIN_CQE);
	return cxiv_ring_alloc(ring, pd, CXIDV_RES_TYPE_CQ, *cqe + CXI_EQ_SPARE_SLOTS);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
				      struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct cxiv_context *ctx = to_cxiv_context(context);
	struct ibv_cq_init_attr_ex sized = {
		.cqe = attr->cqe,
		.channel = attr->channel,
		.comp_vector = attr->comp_vector,
	};
	struct cxiv_create_cq_resp resp = {};
	struct cxiv_create_cq cmd = {};
	struct ibv_pd *pd = NULL;
	struct cxiv_cq *cq;
	bool single_threaded;
	int err;

	if (!check_comp_mask(attr->comp_mask,
			     IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
	    !check_comp_mask(attr->wc_flags, WC_FLAGS) ||
	    !check_comp_mask(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return cxiv_fail(EOPNOTSUPP);

	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		pd = attr->parent_domain;
		if (!pd || pd->context != context || !to_cxiv_pd(pd)->parent.pd)
			return cxiv_fail(EINVAL);
	}

	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return NULL;

	err = alloc_ring(context, pd, &cq->ring, &sized.cqe);
	if (err)
		goto err_free;

	cmd.ring = cxiv_ring_abi(&cq->ring);
	err = cxiv_cmd_create_cq_ex(context, &sized, &cq->vcq, &cmd.ibv_cmd, sizeof(cmd),
				    &resp.ibv_resp, sizeof(resp), 0);
	if (err)
		goto err_free;

	single_threaded = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
			  cxiv_pd_single_threaded(pd);
	cxiv_lock_init(&cq->lock, single_threaded);
	cxiv_lock_init(&cq->arm_lock, single_threaded);
	cq->next = cq->ring.base + CXI_EQ_FIRST_SLOT;
	cq->ptes = ctx->ptes;
	cq->max_ptes = ctx->info.max_ptes;
	cq->db = ctx->db;
	cq->eq = resp.eq;
	list_head_init(&cq->senders);
	list_head_init(&cq->receivers);
	cxiv_cq_set_poll_ops(&cq->vcq.cq_ex);
	return &cq->vcq.cq_ex;

err_free:
	cxiv_ring_free(&cq->ring);
	free(cq);
	return cxiv_fail(err);
}

static struct ibv_cq *create_cq(struct ibv_context *context, int cqe,
				struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe,
		.channel = channel,
		.comp_vector = comp_vector,
	};

	return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

static int destroy_cq(struct ibv_cq *ibcq)
{
	struct cxiv_cq *cq = to_cxiv_cq(ibcq);
	int err = ibv_cmd_destroy_cq(ibcq);

	if (err)
		return err;

	cxiv_backlog_free(&cq->backlog);
	cxiv_ring_free(&cq->ring);
	free(cq);
	return 0;
}

/* ibv_resize_cq(): gives the device a new ring, which must have room for the unread events. */
static int resize_cq(struct ibv_cq *ibcq, int cqe)
{
	struct cxiv_cq *cq = to_cxiv_cq(ibcq);
	struct cxiv_resize_cq_resp resp = {};
	struct cxiv_resize_cq cmd = {};
	struct cxiv_ring ring, old;
	union cxiv_slot *end;
	uint32_t size = cqe;
	int err;

	cxiv_lock(&cq->lock);
	cxiv_lock(&cq->arm_lock);
	old = cq->ring;
	if (cq->backlog.count + cxiv_count_events(cq, &end) > size)
		err = EINVAL;
	else
		err = alloc_ring(ibcq->context, old.pd ? &old.pd->ibpd : NULL, &ring, &size);
	if (err)
		goto out;

	cmd.ring = cxiv_ring_abi(&ring);
	err = ibv_cmd_resize_cq(ibcq, size, &cmd.ibv_cmd, sizeof(cmd), &resp.ibv_resp,
				sizeof(resp));
	if (!err) {
		cq->ring = ring;
		cq->next = ring.base + CXI_EQ_FIRST_SLOT;
	}
	cxiv_ring_free(err ? &ring : &old);
out:
	cxiv_unlock(&cq->arm_lock);
	cxiv_unlock(&cq->lock);
	return err;
}

static int modify_cq(struct ibv_cq *ibcq, struct ibv_modify_cq_attr *attr)
{
	struct ibv_modify_cq cmd = {};

	return ibv_cmd_modify_cq(ibcq, attr, &cmd, sizeof(cmd));
}

/* ibv_req_notify_cq(): arms the CQ by changing a word in its ring's header. */
static int req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	struct cxiv_cq *cq = to_cxiv_cq(ibcq);
	__le32 *word;

	cxiv_lock(&cq->arm_lock);
	word = solicited_only ? &cq->ring.eq->arm_solicited : &cq->ring.eq->arm_any;
	cxiv_write(*word, htole32(le32toh(*word) + 1));
	cxiv_unlock(&cq->arm_lock);

	/* Either the device sees the word, or the caller's next poll sees the event. */
	cxiv_full_barrier();
	return 0;
}

const struct verbs_context_ops cxiv_cq_ops = {
	.create_cq = create_cq,
	.create_cq_ex = create_cq_ex,
	.destroy_cq = destroy_cq,
	.modify_cq = modify_cq,
	.req_notify_cq = req_notify_cq,
	.resize_cq = resize_cq,
};
