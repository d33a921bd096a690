// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * The ibv_wr_* calls. A builder writes a whole request with no data, and the
 * setters amend it. The first error is kept, and discards the batch at its end.
 */

#include <string.h>

#include "send.h"

/* Returns the send queue of an extended QP. */
static __always_inline struct cxiv_sq *to_sq(struct ibv_qp_ex *ibqp)
{
	return &to_cxiv_qp_ex(ibqp)->sq;
}

/* Records the batch's first error, and keeps later setters from changing the ring. */
static void fail(struct cxiv_sq *sq, int err)
{
	if (!sq->err)
		sq->err = err;
	sq->batch.cmd = &sq->scratch;
}

/* ibv_wr_start(): locks the send queue and begins a batch. */
static void wr_start(struct ibv_qp_ex *ibqp)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	cxiv_lock(&sq->lock);
	cxiv_batch_start(sq, &sq->batch);
	sq->batch.cmd = &sq->scratch;
	sq->err = likely(cxiv_qp_can_send(to_cxiv_qp_ex(ibqp))) ? 0 : EINVAL;
}

/* ibv_wr_complete(): submits the batch unless it had an error, and unlocks. */
static int wr_complete(struct ibv_qp_ex *ibqp)
{
	struct cxiv_sq *sq = to_sq(ibqp);
	int err = sq->err;

	if (unlikely(err || sq->batch.address)) {
		cxiv_unlock(&sq->lock);
		return err ? err : EINVAL;
	}

	cxiv_batch_submit(sq, &sq->batch);
	cxiv_unlock(&sq->lock);
	cxiv_wake(&sq->txq.db);
	return 0;
}

/* ibv_wr_abort(): discards the batch, which the device has not seen. */
static void wr_abort(struct ibv_qp_ex *ibqp)
{
	cxiv_unlock(&to_sq(ibqp)->lock);
}

/*
 * Whether a request can be added: the QP allows its opcode and has room, and the one before
 * has its destination. If not, it records the batch's error.
 */
static __always_inline bool can_add_request(struct cxiv_sq *sq, enum ibv_wr_opcode opcode)
{
	if (unlikely(!(sq->opcodes >> opcode & 1) || sq->batch.address))
		fail(sq, EINVAL);
	else if (unlikely(cxiv_batch_full(sq, &sq->batch)))
		fail(sq, ENOMEM);
	else
		return true;
	return false;
}

/* Adds a request that moves data, as yet without its buffers or destination. */
static __always_inline void build(struct ibv_qp_ex *ibqp, enum ibv_wr_opcode opcode,
				  struct cxiv_transfer t)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	if (can_add_request(sq, opcode))
		cxiv_put_transfer(sq, &sq->batch, ibqp->wr_id, ibqp->wr_flags, &t);
}

/* Adds a SEND, with what its header_data holds. */
static __always_inline void build_send(struct ibv_qp_ex *ibqp, enum ibv_wr_opcode opcode,
				       enum cxi_header_kind kind, uint64_t header)
{
	build(ibqp, opcode, (struct cxiv_transfer){
		.command = CXI_CMD_PUT,
		.completion = IBV_WC_SEND,
		.header_kind = kind,
		.header_data = header,
	});
}

/* Adds a request that names a peer's memory by rkey and addr. */
static __always_inline void build_rdma(struct ibv_qp_ex *ibqp, enum ibv_wr_opcode opcode,
				       uint32_t rkey, uint64_t addr, struct cxiv_transfer t)
{
	t.rdma = true;
	t.rkey = rkey;
	t.remote_addr = addr;
	build(ibqp, opcode, t);
}

static void wr_send(struct ibv_qp_ex *ibqp)
{
	build_send(ibqp, IBV_WR_SEND, CXI_HEADER_PLAIN, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ibqp, __be32 imm)
{
	build_send(ibqp, IBV_WR_SEND_WITH_IMM, CXI_HEADER_IMM32, cxiv_imm32(imm));
}

static void wr_send_inv(struct ibv_qp_ex *ibqp, uint32_t rkey)
{
	build_send(ibqp, IBV_WR_SEND_WITH_INV, CXI_HEADER_INVALIDATE, rkey);
}

static void wr_rdma_write(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr)
{
	build_rdma(ibqp, IBV_WR_RDMA_WRITE, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_PUT,
		.completion = IBV_WC_RDMA_WRITE,
	});
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr, __be32 imm)
{
	build_rdma(ibqp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_PUT,
		.completion = IBV_WC_RDMA_WRITE,
		.header_kind = CXI_HEADER_IMM32,
		.header_data = cxiv_imm32(imm),
	});
}

static void wr_rdma_read(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr)
{
	build_rdma(ibqp, IBV_WR_RDMA_READ, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_GET,
		.completion = IBV_WC_RDMA_READ,
	});
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr,
			      uint64_t compare, uint64_t swap)
{
	build_rdma(ibqp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_FETCHING_ATOMIC,
		.completion = IBV_WC_COMP_SWAP,
		.atomic_op = CXI_AMO_OP_CSWAP,
		.compare = compare,
		.operand = swap,
	});
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr, uint64_t add)
{
	build_rdma(ibqp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_FETCHING_ATOMIC,
		.completion = IBV_WC_FETCH_ADD,
		.atomic_op = CXI_AMO_OP_SUM,
		.operand = add,
	});
}

static void wr_atomic_write(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr, const void *data)
{
	__le64 value;

	memcpy(&value, data, sizeof(value));
	build_rdma(ibqp, IBV_WR_ATOMIC_WRITE, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_ATOMIC,
		.completion = IBV_WC_ATOMIC_WRITE,
		.sge.length = sizeof(value),
		.atomic_op = CXI_AMO_OP_SWAP,
		.operand = le64toh(value),
	});
}

static void wr_flush(struct ibv_qp_ex *ibqp, uint32_t rkey, uint64_t addr, size_t length,
		     uint8_t type, uint8_t level)
{
	if (!type || !check_comp_mask(type, IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT) ||
	    level > IBV_FLUSH_MR || (level == IBV_FLUSH_RANGE && length > UINT32_MAX)) {
		fail(to_sq(ibqp), EINVAL);
		return;
	}

	build_rdma(ibqp, IBV_WR_FLUSH, rkey, addr, (struct cxiv_transfer){
		.command = CXI_CMD_FLUSH,
		.completion = IBV_WC_FLUSH,
		.sge.length = length,
		.header_data = (type & IBV_FLUSH_GLOBAL ? CXI_FLUSH_GLOBAL : 0) |
			       (type & IBV_FLUSH_PERSISTENT ? CXI_FLUSH_PERSISTENT : 0) |
			       (level == IBV_FLUSH_MR ? CXI_FLUSH_WHOLE_REGION : 0),
	});
}

/* ibv_wr_bind_mw(): adds the bind of a type 2 window, which no later setter can change. */

static void wr_bind_mw(struct ibv_qp_ex *ibqp, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	if (can_add_request(sq, IBV_WR_BIND_MW) &&
	    cxiv_put_bind(sq, &sq->batch, ibqp->wr_id, ibqp->wr_flags, mw, IBV_MW_TYPE_2, rkey,
			  info))
		fail(sq, EINVAL);
	sq->batch.cmd = &sq->scratch;
}

static void wr_local_inv(struct ibv_qp_ex *ibqp, uint32_t rkey)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	if (can_add_request(sq, IBV_WR_LOCAL_INV))
		cxiv_put_invalidate(sq, &sq->batch, ibqp->wr_id, ibqp->wr_flags, rkey);
	sq->batch.cmd = &sq->scratch;
}

static void wr_set_ud_addr(struct ibv_qp_ex *ibqp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	if (likely(ah && sq->batch.address))
		cxiv_put_address(&sq->batch, ah, qpn, qkey, 0);
	else
		fail(sq, EINVAL);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ibqp, uint32_t srqn)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	/* Callers tend to set it for key commands too. */
	if (sq->batch.address)
		cxiv_put_address(&sq->batch, NULL, 0, 0, srqn);
}

static void wr_set_sge(struct ibv_qp_ex *ibqp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	struct cxi_dma_cmd *cmd = &to_sq(ibqp)->batch.cmd->dma;

	cmd->local_addr = htole64(addr);
	cmd->request_len = htole32(length);
	cmd->lkey = htole32(lkey);
}

/* Whether the latest request can take extension slots. The ring has room for them only once. */
static __always_inline bool can_extend(struct cxiv_sq *sq)
{
	return le16toh(sq->batch.cmd->dma.flags) >> CXI_DMA_MODE_SHIFT == CXI_BUFFER_KEYED;
}

static void wr_set_sge_list(struct ibv_qp_ex *ibqp, size_t num_sge, const struct ibv_sge *list)
{
	struct cxiv_sq *sq = to_sq(ibqp);

	if (unlikely(num_sge > sq->max_sge || !can_extend(sq)))
		fail(sq, EINVAL);
	else if (num_sge == 1)
		wr_set_sge(ibqp, list->lkey, list->addr, list->length);
	else if (num_sge && cxiv_put_list(sq, &sq->batch, list, num_sge))
		fail(sq, EINVAL);
}

/* Copies the buffers into the ring, as the latest request's inline data. */
static __always_inline void set_inline(struct cxiv_sq *sq, size_t num_buf,
				       const struct ibv_data_buf *list)
{
	uint32_t total = 0;
	size_t i;

	if (unlikely(sq->batch.cmd->dma.command != CXI_CMD_PUT || !can_extend(sq)))
		goto invalid;

	for (i = 0; i < num_buf; i++)
		if (cxiv_put_inline(sq, &sq->batch, &total, list[i].addr, list[i].length))
			goto invalid;

	cxiv_end_inline(sq, &sq->batch, total);
	return;

invalid:
	fail(sq, EINVAL);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ibqp, size_t num_buf,
				    const struct ibv_data_buf *list)
{
	set_inline(to_sq(ibqp), num_buf, list);
}

static void wr_set_inline_data(struct ibv_qp_ex *ibqp, void *addr, size_t length)
{
	set_inline(to_sq(ibqp), 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

/* Replaces the rkey of the RDMA request being built with a key of up to 48 bits. */
void cxidv_wr_set_key(struct ibv_qp_ex *ibqp, uint64_t key)
{
	struct cxiv_sq *sq = to_sq(ibqp);
	struct cxi_dma_cmd *cmd = &sq->batch.cmd->dma;
	uint64_t match_bits;
	int err = cxiv_match_bits(key, 0, &match_bits);

	if (unlikely(err))
		fail(sq, err);
	else if (unlikely(!(cmd->ext_flags & htole16(CXI_DMA_RDMA))))
		fail(sq, EINVAL);
	else
		cmd->match_bits = htole64(match_bits);
}

void cxidv_wr_set_imm64(struct ibv_qp_ex *ibqp, uint64_t imm)
{
	struct cxiv_sq *sq = to_sq(ibqp);
	struct cxi_dma_cmd *cmd = &sq->batch.cmd->dma;

	if (unlikely(cmd->command != CXI_CMD_PUT ||
		     le32toh(cmd->header_kind) >> CXI_DMA_HEADER_SHIFT == CXI_HEADER_INVALIDATE)) {
		fail(sq, EINVAL);
		return;
	}

	cmd->header_kind = htole32(CXI_HEADER_IMM64 << CXI_DMA_HEADER_SHIFT);
	cmd->header_data = htole64(imm);
}

/* Installs the ibv_wr_* calls on a QP. */
void cxiv_qp_set_wr_ops(struct ibv_qp_ex *ibqp)
{
	ibqp->wr_start = wr_start;
	ibqp->wr_complete = wr_complete;
	ibqp->wr_abort = wr_abort;

	ibqp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ibqp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ibqp->wr_atomic_write = wr_atomic_write;
	ibqp->wr_bind_mw = wr_bind_mw;
	ibqp->wr_flush = wr_flush;
	ibqp->wr_local_inv = wr_local_inv;
	ibqp->wr_rdma_read = wr_rdma_read;
	ibqp->wr_rdma_write = wr_rdma_write;
	ibqp->wr_rdma_write_imm = wr_rdma_write_imm;
	ibqp->wr_send = wr_send;
	ibqp->wr_send_imm = wr_send_imm;
	ibqp->wr_send_inv = wr_send_inv;

	ibqp->wr_set_inline_data = wr_set_inline_data;
	ibqp->wr_set_inline_data_list = wr_set_inline_data_list;
	ibqp->wr_set_sge = wr_set_sge;
	ibqp->wr_set_sge_list = wr_set_sge_list;
	ibqp->wr_set_ud_addr = wr_set_ud_addr;
	ibqp->wr_set_xrc_srqn = wr_set_xrc_srqn;
}
