// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* ibv_post_send() and ibv_bind_mw(). */

#include "send.h"

#define NUM_OPCODES 32

/* Adds a request's inline data or its list of buffers, which go in extension slots. */
static __always_inline int put_data(struct cxiv_sq *sq, struct cxiv_batch *b,
				    const struct ibv_send_wr *wr)
{
	uint32_t total = 0;
	int i, err;

	if (!(wr->send_flags & IBV_SEND_INLINE))
		return wr->num_sge ? cxiv_put_list(sq, b, wr->sg_list, wr->num_sge) : 0;

	if (b->cmd->dma.command != CXI_CMD_PUT)
		return EINVAL;

	for (i = 0; i < wr->num_sge; i++) {
		err = cxiv_put_inline(sq, b, &total, (void *)(uintptr_t)wr->sg_list[i].addr,
				      wr->sg_list[i].length);
		if (err)
			return err;
	}
	cxiv_end_inline(sq, b, total);
	return 0;
}

/* Writes a request that moves data, with its destination and its buffers. */
static __always_inline int put_transfer(struct cxiv_qp *qp, struct cxiv_batch *b,
					const struct ibv_send_wr *wr, struct cxiv_transfer t)
{
	bool simple = wr->num_sge == 1 && !(wr->send_flags & IBV_SEND_INLINE);
	struct cxiv_sq *sq = &qp->sq;

	if (unlikely((uint32_t)wr->num_sge > sq->max_sge))
		return EINVAL;

	if (likely(simple))
		t.sge = *wr->sg_list;
	cxiv_put_transfer(sq, b, wr->wr_id, wr->send_flags, &t);

	if (b->address) {
		if (qp->vqp.qp.qp_type == IBV_QPT_XRC_SEND)
			cxiv_put_address(b, NULL, 0, 0, wr->qp_type.xrc.remote_srqn);
		else if (likely(wr->wr.ud.ah))
			cxiv_put_address(b, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					 wr->wr.ud.remote_qkey, 0);
		else
			return EINVAL;
	}

	return likely(simple) ? 0 : put_data(sq, b, wr);
}

/* Returns the parameters of an RDMA WRITE or READ. */
static __always_inline struct cxiv_transfer rdma_transfer(const struct ibv_send_wr *wr,
							  enum cxi_command command,
							  enum ibv_wc_opcode completion)
{
	return (struct cxiv_transfer){
		.command = command,
		.completion = completion,
		.rdma = true,
		.remote_addr = wr->wr.rdma.remote_addr,
		.rkey = wr->wr.rdma.rkey,
	};
}

/* Returns the parameters of a fetch-and-add, or else of a compare-and-swap. */
static __always_inline struct cxiv_transfer atomic_transfer(const struct ibv_send_wr *wr, bool add)
{
	return (struct cxiv_transfer){
		.command = CXI_CMD_FETCHING_ATOMIC,
		.completion = add ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP,
		.rdma = true,
		.remote_addr = wr->wr.atomic.remote_addr,
		.rkey = wr->wr.atomic.rkey,
		.atomic_op = add ? CXI_AMO_OP_SUM : CXI_AMO_OP_CSWAP,
		.compare = add ? 0 : wr->wr.atomic.compare_add,
		.operand = add ? wr->wr.atomic.compare_add : wr->wr.atomic.swap,
	};
}

/* Checks one work request and writes its command. Returns 0 or an errno value. */
static __always_inline int put_request(struct cxiv_qp *qp, struct cxiv_batch *b,
				       const struct ibv_send_wr *wr)
{
	struct cxiv_transfer t = { .command = CXI_CMD_PUT, .completion = IBV_WC_SEND };
	uint32_t opcode = wr->opcode;
	struct cxiv_sq *sq = &qp->sq;

	if (unlikely(opcode >= NUM_OPCODES || !(sq->post_opcodes >> opcode & 1)))
		return EINVAL;
	if (unlikely(cxiv_batch_full(sq, b)))
		return ENOMEM;

	/* The commonest three get code of their own, with their constants folded in. */
	if (opcode == IBV_WR_RDMA_WRITE)
		return put_transfer(qp, b, wr, rdma_transfer(wr, CXI_CMD_PUT, IBV_WC_RDMA_WRITE));
	if (opcode == IBV_WR_SEND)
		return put_transfer(qp, b, wr, t);
	if (opcode == IBV_WR_RDMA_READ)
		return put_transfer(qp, b, wr, rdma_transfer(wr, CXI_CMD_GET, IBV_WC_RDMA_READ));

	switch (opcode) {
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		t = rdma_transfer(wr, CXI_CMD_PUT, IBV_WC_RDMA_WRITE);
		SWITCH_FALLTHROUGH;
	case IBV_WR_SEND_WITH_IMM:
		t.header_kind = CXI_HEADER_IMM32;
		t.header_data = cxiv_imm32(wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		t.header_kind = CXI_HEADER_INVALIDATE;
		t.header_data = wr->invalidate_rkey;
		break;
	case IBV_WR_LOCAL_INV:
		cxiv_put_invalidate(sq, b, wr->wr_id, wr->send_flags, wr->invalidate_rkey);
		return 0;
	case IBV_WR_BIND_MW:
		return cxiv_put_bind(sq, b, wr->wr_id, wr->send_flags, wr->bind_mw.mw,
				     IBV_MW_TYPE_2, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	default:
		t = atomic_transfer(wr, opcode == IBV_WR_ATOMIC_FETCH_AND_ADD);
		break;
	}
	return put_transfer(qp, b, wr, t);
}

/* ibv_post_send(): submits the requests before the first that fails. */
static int post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct cxiv_qp *qp = to_cxiv_qp(ibqp);
	struct cxiv_sq *sq = &qp->sq;
	struct cxiv_batch b, good;
	int err = 0;

	if (unlikely(!cxiv_qp_can_send(qp))) {
		*bad_wr = wr;
		return EINVAL;
	}

	cxiv_lock(&sq->lock);
	cxiv_batch_start(sq, &b);
	for (good = b; wr; wr = wr->next) {
		err = put_request(qp, &b, wr);
		if (unlikely(err)) {
			*bad_wr = wr;
			break;
		}
		good = b;
	}
	cxiv_batch_submit(sq, &good);
	cxiv_unlock(&sq->lock);

	cxiv_wake(&sq->txq.db);
	return err;
}

/* ibv_bind_mw(): posts the bind of a type 1 window, which gets a new rkey. */
static int bind_mw(struct ibv_qp *ibqp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct cxiv_qp *qp = to_cxiv_qp(ibqp);
	uint32_t rkey = ibv_inc_rkey(mw->rkey);
	struct cxiv_sq *sq = &qp->sq;
	struct cxiv_batch b;
	int err = ENOMEM;

	if (!cxiv_qp_can_send(qp) || !(sq->opcodes >> IBV_WR_BIND_MW & 1))
		return EINVAL;

	cxiv_lock(&sq->lock);
	cxiv_batch_start(sq, &b);
	if (!cxiv_batch_full(sq, &b))
		err = cxiv_put_bind(sq, &b, bind->wr_id, bind->send_flags, mw, IBV_MW_TYPE_1, rkey,
				    &bind->bind_info);
	if (!err) {
		mw->rkey = rkey;
		cxiv_batch_submit(sq, &b);
	}
	cxiv_unlock(&sq->lock);

	cxiv_wake(&sq->txq.db);
	return err;
}

const struct verbs_context_ops cxiv_send_ops = {
	.bind_mw = bind_mw,
	.post_send = post_send,
};
