// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Receive queues, of QPs and shared: each receive is a list entry that is used once. */

#include <stdlib.h>
#include <string.h>

#include <ccan/minmax.h>

#include "cxiverbs.h"

#define RECEIVE_FLAGS (CXI_LE_LINK_DISABLE | CXI_LE_UNLINK_DISABLE | CXI_LE_NO_TRUNCATE)

/* Returns how many slots a receive queue's ring needs, with one to attach or detach a region. */
uint32_t cxiv_rq_ring_size(uint32_t max_wr, uint32_t max_sge)
{
	return cxiv_cmdq_size(max_wr * (1 + cxiv_list_slots(max_sge)) + 1);
}

/* Refills free_ids with every buffer_id that is not posted. */
static void list_free_ids(struct cxiv_rq *rq)
{
	uint32_t id, next = rq->posted;

	for (id = 0; id <= rq->mask; id++)
		if (!rq->receives[id].posted)
			rq->free_ids[next++ & rq->mask] = id;
}

/* Grows the table of buffer_ids to hold max_wr receives. It never shrinks. */
int cxiv_rq_reserve(struct cxiv_rq *rq, uint32_t max_wr)
{
	size_t count = roundup_pow_of_two(max(max_wr, 1U));
	struct cxiv_receive *receives;
	uint16_t *free_ids;

	if (rq->receives && count <= rq->mask + 1)
		return 0;

	receives = calloc(count, sizeof(*receives));
	free_ids = calloc(count, sizeof(*free_ids));
	if (!receives || !free_ids) {
		free(receives);
		free(free_ids);
		return ENOMEM;
	}

	if (rq->receives)
		memcpy(receives, rq->receives, (rq->mask + 1) * sizeof(*receives));
	free(rq->receives);
	free(rq->free_ids);
	rq->receives = receives;
	rq->free_ids = free_ids;
	rq->mask = count - 1;
	list_free_ids(rq);
	return 0;
}

/* Allocates a receive queue's tables and ring. Call cxiv_rq_free() even if this fails. */
int cxiv_rq_init(struct cxiv_rq *rq, struct ibv_pd *pd, uint64_t resource_type, uint32_t max_wr,
		 uint32_t max_sge, uint32_t extra_slots)
{
	int err = cxiv_rq_reserve(rq, max_wr);

	if (err)
		return err;

	cxiv_lock_init(&rq->lock, cxiv_pd_single_threaded(pd));
	cxiv_lock_init(&rq->retire_lock, cxiv_pd_single_threaded(pd));
	rq->max_wr = max_wr;
	rq->max_sge = max_sge;
	return cxiv_ring_alloc(&rq->tgq.ring, pd, resource_type,
			       cxiv_rq_ring_size(max_wr, max_sge) + extra_slots);
}

/* Forgets every posted receive, when the QP is reset. */
void cxiv_rq_reset(struct cxiv_rq *rq)
{
	cxiv_lock(&rq->lock);
	memset(rq->receives, 0, (rq->mask + 1) * sizeof(*rq->receives));
	rq->retired = rq->posted;
	list_free_ids(rq);
	cxiv_unlock(&rq->lock);
}

/* Frees a receive queue's tables and ring. */
void cxiv_rq_free(struct cxiv_rq *rq)
{
	cxiv_ring_free(&rq->tgq.ring);
	free(rq->receives);
	free(rq->free_ids);
}

/* Writes the APPEND command of one receive at the cursor, with its list of buffers. */
static __always_inline void put_receive(struct cxiv_pte *pte, union cxiv_slot **cursor, uint16_t id,
					const struct ibv_recv_wr *wr)
{
	union cxiv_slot *slot = cxiv_cmdq_take(&pte->rq.tgq, cursor);
	uint32_t list = CXI_BUFFER_KEYED << CXI_LE_MODE_SHIFT, lkey = 0;
	struct cxiv_buffer buffer = {};
	struct cxiv_words w;

	if (likely(wr->num_sge == 1)) {
		buffer.start = wr->sg_list->addr;
		buffer.length = wr->sg_list->length;
		lkey = wr->sg_list->lkey;
	} else if (wr->num_sge) {
		cxiv_cmdq_put_list(&pte->rq.tgq, cursor, wr->sg_list, wr->num_sge);
		list = CXI_BUFFER_LIST << CXI_LE_MODE_SHIFT |
		       cxiv_list_slots(wr->num_sge) << CXI_LE_SLOTS_SHIFT;
		lkey = wr->num_sge;
	}

	cxiv_encode_receive(&w, pte->index, pte->vni, buffer);
	cxiv_set(&w, cxi_target_cmd, list, list);
	cxiv_set(&w, cxi_target_cmd, flags, RECEIVE_FLAGS);
	cxiv_set(&w, cxi_target_cmd, buffer_id, id);
	cxiv_set(&w, cxi_target_cmd, lkey, lkey);
	cxiv_store(slot, &w);
}

/* Posts receives to a QP or an SRQ, up to the first that fails. */
static __always_inline int post(struct cxiv_pte *pte, struct ibv_recv_wr *wr,
				struct ibv_recv_wr **bad_wr)
{
	struct cxiv_rq *rq = &pte->rq;
	union cxiv_slot *cursor;
	uint32_t posted;
	int err = 0;
	uint16_t id;

	cxiv_lock(&rq->lock);
	cursor = cxiv_cmdq_first_free(&rq->tgq);

	for (posted = rq->posted; wr; wr = wr->next) {
		if (unlikely((uint32_t)wr->num_sge > rq->max_sge))
			err = EINVAL;
		else if (unlikely(posted - __atomic_load_n(&rq->retired, __ATOMIC_ACQUIRE) >=
				  rq->max_wr))
			err = ENOMEM;
		if (unlikely(err)) {
			*bad_wr = wr;
			break;
		}

		id = rq->free_ids[posted++ & rq->mask];
		rq->receives[id].wr_id = wr->wr_id;
		rq->receives[id].posted = true;
		put_receive(pte, &cursor, id, wr);
	}

	__atomic_store_n(&rq->posted, posted, __ATOMIC_RELEASE);
	cxiv_cmdq_submit(&rq->tgq, cursor);
	cxiv_unlock(&rq->lock);
	return err;
}

static int post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct cxiv_pte *pte = &to_cxiv_qp(ibqp)->pte;
	int err;

	if (unlikely(ibqp->state == IBV_QPS_RESET || ibqp->srq || !pte->recv_cq)) {
		*bad_wr = wr;
		return EINVAL;
	}

	err = post(pte, wr, bad_wr);

	/* The QP may be in error, and then the device has to flush what was posted. */
	cxiv_wake(&pte->rq.tgq.db);
	return err;
}

/* ibv_post_srq_recv(). It does not wake the device, which reads the ring when a message comes. */
static int post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr)
{
	return post(&to_cxiv_srq(ibsrq)->pte, wr, bad_wr);
}

const struct verbs_context_ops cxiv_recv_ops = {
	.post_recv = post_recv,
	.post_srq_recv = post_srq_recv,
};
