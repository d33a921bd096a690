/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Writing transmit commands, for ibv_post_send() and the ibv_wr_* calls alike.
 * The send queue is locked, and the device sees nothing before cxiv_batch_submit().
 */
#ifndef CXIV_SEND_H
#define CXIV_SEND_H

#include "cxiverbs.h"

/* The parameters of a SEND, WRITE, READ, atomic or flush, from which its command is written. */
struct cxiv_transfer {
	enum cxi_command command;
	enum ibv_wc_opcode completion;
	bool rdma;
	uint64_t remote_addr;
	uint32_t rkey;
	enum cxi_header_kind header_kind;
	uint64_t header_data;
	struct ibv_sge sge;

	/* Atomics, which have a second slot */
	uint8_t atomic_op;
	uint64_t compare;
	uint64_t operand;
};

/* Returns the header_data for a 32-bit immediate, which keeps the order of its bytes. */
static __always_inline uint64_t cxiv_imm32(__be32 imm)
{
	return le32toh((__force __le32)imm);
}

/* Whether a QP has a send queue, and is in RTS or a later state. */
static __always_inline bool cxiv_qp_can_send(const struct cxiv_qp *qp)
{
	return qp->vqp.qp.state >= IBV_QPS_RTS && qp->vqp.qp.state != IBV_QPS_UNKNOWN &&
	       qp->pte.sq;
}

/* Begins an empty batch at the end of the send queue. */
static __always_inline void cxiv_batch_start(struct cxiv_sq *sq, struct cxiv_batch *b)
{
	b->cursor = cxiv_cmdq_first_free(&sq->txq);
	b->head = sq->head;
	b->address = NULL;
}

/* Whether the send queue, with the batch, has no room for another request. */
static __always_inline bool cxiv_batch_full(const struct cxiv_sq *sq, const struct cxiv_batch *b)
{
	return b->head - __atomic_load_n(&sq->tail, __ATOMIC_ACQUIRE) >= sq->max_wr;
}

/* Gives the batch to the device. The caller then unlocks the queue and calls cxiv_wake(). */
static __always_inline void cxiv_batch_submit(struct cxiv_sq *sq, const struct cxiv_batch *b)
{
	__atomic_store_n(&sq->head, b->head, __ATOMIC_RELEASE);
	cxiv_cmdq_submit(&sq->txq, b->cursor);
}

/* Adds the fields that all transmit commands share to w, and writes it as the next request. */
static __always_inline void cxiv_put_command(struct cxiv_sq *sq, struct cxiv_batch *b,
					     struct cxiv_words *w, uint64_t wr_id,
					     unsigned int flags, enum ibv_wc_opcode completion)
{
	bool quiet = !((flags | sq->forced_flags) & IBV_SEND_SIGNALED);

	cxiv_set(w, cxi_dma_cmd, flags, CXI_DMA_SEND_DISABLE | quiet * CXI_DMA_SUCCESS_DISABLE);
	cxiv_set(w, cxi_dma_cmd, eq, sq->eq);
	cxiv_set(w, cxi_dma_cmd, user_ptr,
		 (uint64_t)completion << CXIV_USER_PTR_OPCODE_SHIFT | b->head);

	sq->wr_id[b->head++ & sq->mask] = wr_id;
	b->cmd = cxiv_cmdq_take(&sq->txq, &b->cursor);
	cxiv_store(b->cmd, w);
}

/* Writes a request with at most one buffer. Its address slot, if any, is left to be filled. */
static __always_inline void cxiv_put_transfer(struct cxiv_sq *sq, struct cxiv_batch *b,
					      uint64_t wr_id, unsigned int flags,
					      const struct cxiv_transfer *t)
{
	enum cxi_buffer_mode mode =
		t->command == CXI_CMD_ATOMIC ? CXI_BUFFER_INLINE : CXI_BUFFER_KEYED;
	bool addressed = sq->addressed;
	struct cxiv_words w = {};

	cxiv_set(&w, cxi_dma_cmd, command, t->command);
	cxiv_set(&w, cxi_dma_cmd, slots, addressed << CXI_DMA_SLOTS_SHIFT);
	cxiv_set(&w, cxi_dma_cmd, flags, mode << CXI_DMA_MODE_SHIFT);
	cxiv_set(&w, cxi_dma_cmd, remote_offset, t->remote_addr);
	cxiv_set(&w, cxi_dma_cmd, local_addr, t->sge.addr);
	cxiv_set(&w, cxi_dma_cmd, request_len, t->sge.length);
	cxiv_set(&w, cxi_dma_cmd, ext_flags,
		 t->rdma * CXI_DMA_RDMA | addressed * CXI_DMA_ADDRESSED |
		 !!(flags & IBV_SEND_SOLICITED) * CXI_DMA_SOLICITED |
		 !!(flags & IBV_SEND_FENCE) * CXI_DMA_FENCE);
	cxiv_set(&w, cxi_dma_cmd, header_kind, t->header_kind << CXI_DMA_HEADER_SHIFT);
	cxiv_set(&w, cxi_dma_cmd, lkey, t->sge.lkey);
	cxiv_set(&w, cxi_dma_cmd, match_bits, (uint64_t)t->rkey << CXI_KEY_SHIFT);
	cxiv_set(&w, cxi_dma_cmd, header_data, t->header_data);
	cxiv_put_command(sq, b, &w, wr_id, flags, t->completion);

	if (t->atomic_op) {
		w = (struct cxiv_words){};
		cxiv_set(&w, cxi_amo_slot, atomic_op, t->atomic_op);
		cxiv_set(&w, cxi_amo_slot, atomic_type, CXI_AMO_TYPE_U64);
		cxiv_set(&w, cxi_amo_slot, compare, t->compare);
		cxiv_set(&w, cxi_amo_slot, operand, t->operand);
		cxiv_store(cxiv_cmdq_take(&sq->txq, &b->cursor), &w);
	}

	if (addressed)
		b->address = cxiv_cmdq_take(&sq->txq, &b->cursor);
}

/* Fills the address slot: with an AH for UD and RU, with an SRQ number for XRC. */
static __always_inline void cxiv_put_address(struct cxiv_batch *b, struct ibv_ah *ah, uint32_t qpn,
					     uint32_t qkey, uint32_t srqn)
{
	struct cxiv_words w = {};

	if (ah) {
		const __le64 *av = to_cxiv_ah(ah)->word;

		w = (struct cxiv_words){ { le64toh(av[0]), le64toh(av[1]), le64toh(av[2]),
					   le64toh(av[3]) } };
	}
	cxiv_set(&w, cxi_address_slot, endpoint, qpn);
	cxiv_set(&w, cxi_address_slot, qkey, qkey);
	cxiv_set(&w, cxi_address_slot, shared_list, srqn);
	cxiv_store(b->address, &w);
	b->address = NULL;
}

/* Changes the latest request to say that its list or inline data is in extension slots. */
static __always_inline void cxiv_set_extension(struct cxiv_batch *b, enum cxi_buffer_mode mode,
					       uint32_t slots, uint32_t length)
{
	struct cxi_dma_cmd *cmd = &b->cmd->dma;

	cmd->slots += slots << CXI_DMA_SLOTS_SHIFT;
	cmd->flags ^= htole16((CXI_BUFFER_KEYED ^ mode) << CXI_DMA_MODE_SHIFT);
	cmd->request_len = htole32(length);
}

/* Gives the latest request a list of at least two buffers. */
static __always_inline int cxiv_put_list(struct cxiv_sq *sq, struct cxiv_batch *b,
					 const struct ibv_sge *list, uint32_t num_sge)
{
	uint64_t length = cxiv_cmdq_put_list(&sq->txq, &b->cursor, list, num_sge);

	cxiv_set_extension(b, CXI_BUFFER_LIST, cxiv_list_slots(num_sge), length);
	b->cmd->dma.lkey = htole32(num_sge);
	return length > UINT32_MAX ? EINVAL : 0;
}

/* Copies short data. The barriers keep the compiler from calling memcpy(), which costs more. */
static __always_inline void cxiv_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t i;

	for (i = 0; i + sizeof(uint64_t) <= length; i += sizeof(uint64_t)) {
		__builtin_memcpy(to + i, from + i, sizeof(uint64_t));
		atomic_signal_fence(memory_order_seq_cst);
	}
	for (; i < length; i++) {
		to[i] = from[i];
		atomic_signal_fence(memory_order_seq_cst);
	}
}

/*
 * Copies data to the ring, after the *total bytes of inline data at the cursor, and adds to
 * *total.
 */
static __always_inline int cxiv_put_inline(struct cxiv_sq *sq, struct cxiv_batch *b,
					   uint32_t *total, const void *data, size_t length)
{
	size_t to_end = (sq->txq.ring.end - b->cursor) * CXI_SLOT_SIZE;
	uint8_t *first = (uint8_t *)(sq->txq.ring.base + CXI_CMDQ_FIRST_SLOT);
	size_t at = *total, before_end;

	if (unlikely(length > sq->max_inline - at))
		return EINVAL;
	*total += length;

	if (likely(at + length <= to_end)) {
		cxiv_copy((uint8_t *)b->cursor + at, data, length);
		return 0;
	}

	before_end = at < to_end ? to_end - at : 0;
	cxiv_copy((uint8_t *)b->cursor + at, data, before_end);
	cxiv_copy(first + (at + before_end - to_end), data + before_end, length - before_end);
	return 0;
}

/* Ends the latest request's inline data, and moves the cursor past its total bytes. */
static __always_inline void cxiv_end_inline(struct cxiv_sq *sq, struct cxiv_batch *b,
					    uint32_t total)
{
	uint32_t slots = DIV_ROUND_UP(total, CXI_SLOT_SIZE);

	cxiv_set_extension(b, CXI_BUFFER_INLINE, slots, total);
	while (slots--)
		cxiv_cmdq_take(&sq->txq, &b->cursor);
}

/* Writes a Local Invalidate request for one of this side's rkeys. */
static __always_inline void cxiv_put_invalidate(struct cxiv_sq *sq, struct cxiv_batch *b,
						uint64_t wr_id, unsigned int flags, uint32_t rkey)
{
	struct cxiv_words w = {};

	cxiv_set(&w, cxi_key_cmd, command, CXI_CMD_INVALIDATE);
	cxiv_set(&w, cxi_key_cmd, match_bits, (uint64_t)rkey << CXI_KEY_SHIFT);
	cxiv_put_command(sq, b, &w, wr_id, flags, IBV_WC_LOCAL_INV);
}

/* The rights that a window can have. The device numbers them as enum ibv_access_flags does. */
#define CXIV_WINDOW_RIGHTS (CXI_ACCESS_REMOTE_WRITE | CXI_ACCESS_REMOTE_READ | \
			    CXI_ACCESS_REMOTE_ATOMIC | CXI_ACCESS_FLUSH_GLOBAL)

/* Writes a request that binds a memory window. Only the low byte of rkey is used. */
static __always_inline int cxiv_put_bind(struct cxiv_sq *sq, struct cxiv_batch *b, uint64_t wr_id,
					 unsigned int flags, const struct ibv_mw *mw,
					 enum ibv_mw_type type, uint32_t rkey,
					 const struct ibv_mw_bind_info *info)
{
	bool zero_based = info->mw_access_flags & IBV_ACCESS_ZERO_BASED;
	struct cxiv_words w = {};

	if (!mw || mw->type != type || (!info->mr && info->length) ||
	    (zero_based && type == IBV_MW_TYPE_1))
		return EINVAL;

	rkey = (mw->rkey & ~UINT8_MAX) | (uint8_t)rkey;
	cxiv_set(&w, cxi_key_cmd, command, CXI_CMD_BIND);
	cxiv_set(&w, cxi_key_cmd, access, info->mw_access_flags & CXIV_WINDOW_RIGHTS);
	cxiv_set(&w, cxi_key_cmd, base, zero_based ? 0 : info->addr);
	cxiv_set(&w, cxi_key_cmd, addr, info->addr);
	cxiv_set(&w, cxi_key_cmd, lkey, info->mr ? info->mr->lkey : 0);
	cxiv_set(&w, cxi_key_cmd, match_bits, (uint64_t)rkey << CXI_KEY_SHIFT);
	cxiv_set(&w, cxi_key_cmd, length, info->length);
	cxiv_put_command(sq, b, &w, wr_id, flags, IBV_WC_BIND_MW);
	return 0;
}

#endif
