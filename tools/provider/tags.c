// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * ibv_post_srq_ops(): adding and removing an SRQ's tagged buffers.
 *
 * An operation that is not signaled has no completion, so counting cannot tell
 * whether the ring has room. Instead, operations keep to CXIV_TAG_SLOTS of it,
 * and wait for the device to read the ring when those are used up.
 */

#include "cxiverbs.h"

/* Returns the number of slots that the device has yet to read, up to the cursor. */
static uint32_t unread_slots(const struct cxiv_cmdq *q, const union cxiv_slot *cursor)
{
	uint32_t size = cxiv_ring_slots(&q->ring) - CXI_CMDQ_FIRST_SLOT;
	uint32_t read = le32toh(__atomic_load_n(&q->ring.cmdq->rd_ptr, __ATOMIC_ACQUIRE));

	return (cursor - q->ring.base + size - read) % size;
}

/* Checks an operation. Returns 0 or an errno value. */
static int check_op(const struct cxiv_rq *tags, const struct ibv_ops_wr *op)
{
	if (!check_comp_mask(op->flags, IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC))
		return EINVAL;

	switch (op->opcode) {
	case IBV_WR_TAG_ADD:
		if ((uint32_t)op->tm.add.num_sge > CXI_MAX_SGE)
			return EINVAL;
		return tags->posted - __atomic_load_n(&tags->retired, __ATOMIC_ACQUIRE) >=
		       tags->max_wr ? ENOMEM : 0;
	case IBV_WR_TAG_DEL:
		return op->tm.handle > tags->mask ? EINVAL : 0;
	case IBV_WR_TAG_SYNC:
		return 0;
	default:
		return EINVAL;
	}
}

/* Gives a new tagged buffer its handle, and adds it to a command. Its list goes at the cursor. */
static void add_buffer(struct cxiv_srq *srq, union cxiv_slot **cursor, struct cxiv_words *w,
		       struct ibv_ops_wr *op)
{
	uint32_t list = CXI_BUFFER_KEYED << CXI_LE_MODE_SHIFT, num_sge = op->tm.add.num_sge;
	const struct ibv_sge *sge = op->tm.add.sg_list;
	struct cxiv_rq *tags = &srq->tags;

	op->tm.handle = tags->free_ids[tags->posted++ & tags->mask];
	tags->receives[op->tm.handle] = (struct cxiv_receive){ op->tm.add.recv_wr_id, true };

	if (num_sge == 1) {
		cxiv_set(w, cxi_tag_cmd, lkey, sge->lkey);
		cxiv_set(w, cxi_tag_cmd, start, sge->addr);
		cxiv_set(w, cxi_tag_cmd, length, sge->length);
	} else if (num_sge) {
		cxiv_cmdq_put_list(&srq->pte.rq.tgq, cursor, sge, num_sge);
		list = CXI_BUFFER_LIST << CXI_LE_MODE_SHIFT |
		       cxiv_list_slots(num_sge) << CXI_LE_SLOTS_SHIFT;
		cxiv_set(w, cxi_tag_cmd, lkey, num_sge);
	}
	cxiv_set(w, cxi_tag_cmd, list, list);
	cxiv_set(w, cxi_tag_cmd, tag, op->tm.add.tag);
	cxiv_set(w, cxi_tag_cmd, ignore_bits, ~op->tm.add.mask);
}

/* Writes the command of an operation at the cursor. */
static void put_op(struct cxiv_srq *srq, union cxiv_slot **cursor, struct ibv_ops_wr *op)
{
	static const uint8_t commands[] = {
		[IBV_WR_TAG_ADD] = CXI_CMD_TAG_APPEND,
		[IBV_WR_TAG_DEL] = CXI_CMD_TAG_UNLINK,
		[IBV_WR_TAG_SYNC] = CXI_CMD_TAG_SYNC,
	};
	union cxiv_slot *slot = cxiv_cmdq_take(&srq->pte.rq.tgq, cursor);
	struct cxiv_words w = {};

	if (op->flags & IBV_OPS_TM_SYNC || op->opcode == IBV_WR_TAG_SYNC)
		srq->unexpected = op->tm.unexpected_cnt;
	if (op->opcode == IBV_WR_TAG_ADD)
		add_buffer(srq, cursor, &w, op);
	if (op->opcode != IBV_WR_TAG_SYNC)
		cxiv_set(&w, cxi_tag_cmd, buffer_id, op->tm.handle);

	cxiv_set(&w, cxi_tag_cmd, command, commands[op->opcode]);
	cxiv_set(&w, cxi_tag_cmd, pte, srq->pte.index);
	cxiv_set(&w, cxi_tag_cmd, flags, op->flags & IBV_OPS_SIGNALED ? CXI_TAG_SIGNALED : 0);
	cxiv_set(&w, cxi_tag_cmd, unexpected, srq->unexpected);
	cxiv_set(&w, cxi_tag_cmd, user_ptr, op->wr_id);
	cxiv_store(slot, &w);
}

static int post_srq_ops(struct ibv_srq *ibsrq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	struct cxiv_srq *srq = to_cxiv_srq(ibsrq);
	struct cxiv_rq *rq = &srq->pte.rq;
	union cxiv_slot *cursor;
	int err = 0;

	if (!srq->pte.tags) {
		*bad_op = op;
		return EINVAL;
	}

	cxiv_lock(&rq->lock);
	cursor = cxiv_cmdq_first_free(&rq->tgq);
	for (; op; op = op->next) {
		err = check_op(&srq->tags, op);
		if (!err && unread_slots(&rq->tgq, cursor) + 1 + cxiv_list_slots(CXI_MAX_SGE) >
			    CXIV_TAG_SLOTS) {
			cxiv_cmdq_submit(&rq->tgq, cursor);
			cxiv_wake(&rq->tgq.db);
			err = cxiv_cmdq_wait_until_empty(&rq->tgq);
		}
		if (err) {
			*bad_op = op;
			break;
		}
		put_op(srq, &cursor, op);
	}
	cxiv_cmdq_submit(&rq->tgq, cursor);
	cxiv_unlock(&rq->lock);
	cxiv_wake(&rq->tgq.db);
	return err;
}

const struct verbs_context_ops cxiv_tag_ops = {
	.post_srq_ops = post_srq_ops,
};
