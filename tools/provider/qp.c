// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Creating, modifying, querying and destroying queue pairs. */

#include <stdlib.h>

#include <ccan/minmax.h>

#include "cxiverbs.h"

/* Sets of enum ibv_wr_opcode. */
#define OP(name)	(1U << IBV_WR_##name)
#define SEND_OPS	(OP(SEND) | OP(SEND_WITH_IMM))
#define WRITE_OPS	(OP(RDMA_WRITE) | OP(RDMA_WRITE_WITH_IMM))
#define KEY_OPS		(OP(BIND_MW) | OP(LOCAL_INV) | OP(SEND_WITH_INV))
#define BUILDER_OPS	(OP(FLUSH) | OP(ATOMIC_WRITE))
#define RELIABLE_OPS	(OP(RDMA_READ) | OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD) | \
			 BUILDER_OPS)

#define QP_ATTRS (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
		  IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* Returns the set of opcodes that a type of QP can post. IBV_QPT_DRIVER is RU. */
static uint32_t transport_opcodes(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_XRC_SEND:
		return SEND_OPS | WRITE_OPS | KEY_OPS | RELIABLE_OPS;
	case IBV_QPT_UC:
		return SEND_OPS | WRITE_OPS | KEY_OPS;
	case IBV_QPT_UD:
		return SEND_OPS;
	case IBV_QPT_DRIVER:
		return SEND_OPS | WRITE_OPS | RELIABLE_OPS;
	default:
		return 0;
	}
}

/* Returns the enum ibv_qp_create_send_ops_flags for opcodes: all but two are the same bit. */
static uint64_t send_ops_flags(uint32_t opcodes)
{
	return (opcodes & ~BUILDER_OPS) | (opcodes & OP(FLUSH) ? IBV_QP_EX_WITH_FLUSH : 0) |
	       (opcodes & OP(ATOMIC_WRITE) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

/* Whether cq is not NULL and belongs to this context. */
static bool in_context(struct ibv_cq *cq, struct ibv_context *context)
{
	return cq && cq->context == context;
}

/* Checks a new QP's attributes, and clears the parts of attr->cap that the QP will lack. */
static int check_attr(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	uint32_t max_wr = to_cxiv_context(context)->info.max_qp_wr;
	uint32_t opcodes = transport_opcodes(attr->qp_type);
	bool sends_only = attr->qp_type == IBV_QPT_XRC_SEND;
	struct ibv_qp_cap *cap = &attr->cap;

	if (!check_comp_mask(attr->comp_mask, QP_ATTRS) ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	     !check_comp_mask(attr->create_flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)))
		return EOPNOTSUPP;

	if (attr->qp_type == IBV_QPT_XRC_RECV) {
		*cap = (struct ibv_qp_cap){};
		return attr->comp_mask & IBV_QP_INIT_ATTR_XRCD && attr->xrcd ? 0 : EINVAL;
	}

	if (!opcodes || (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
			 !check_comp_mask(attr->send_ops_flags, send_ops_flags(opcodes))))
		return EOPNOTSUPP;

	if (sends_only || attr->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context ||
	    !in_context(attr->send_cq, context) ||
	    (!sends_only && !in_context(attr->recv_cq, context)) ||
	    (attr->srq && attr->srq->context != context))
		return EINVAL;

	if (cap->max_send_wr > max_wr || cap->max_recv_wr > max_wr ||
	    cap->max_send_sge > CXI_MAX_SGE || cap->max_recv_sge > CXI_MAX_SGE ||
	    cap->max_inline_data > CXI_MAX_INLINE)
		return EINVAL;
	return 0;
}

/* Sets up a send queue, with a ring for max_send_wr of its largest request. */
static int init_sq(struct cxiv_sq *sq, const struct ibv_qp_init_attr_ex *attr)
{
	enum ibv_qp_type type = attr->qp_type;
	uint32_t atomic_slots, inline_slots, largest;

	cxiv_lock_init(&sq->lock, cxiv_pd_single_threaded(attr->pd));
	sq->max_wr = attr->cap.max_send_wr;
	sq->max_sge = attr->cap.max_send_sge;
	sq->max_inline = attr->cap.max_inline_data;
	sq->forced_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	sq->eq = to_cxiv_cq(attr->send_cq)->eq;
	sq->addressed = type != IBV_QPT_RC && type != IBV_QPT_UC;
	sq->opcodes = transport_opcodes(type);

	/* struct ibv_send_wr has room for a destination or for a remote address, not for both. */
	sq->post_opcodes = type == IBV_QPT_DRIVER ? SEND_OPS : sq->opcodes & ~BUILDER_OPS;

	sq->mask = roundup_pow_of_two(max(sq->max_wr, 1U)) - 1;
	sq->wr_id = calloc(sq->mask + 1, sizeof(*sq->wr_id));
	if (!sq->wr_id)
		return ENOMEM;

	atomic_slots = !!(sq->opcodes & RELIABLE_OPS);
	inline_slots = DIV_ROUND_UP(sq->max_inline, CXI_SLOT_SIZE);
	largest = 1 + sq->addressed + max(atomic_slots + cxiv_list_slots(sq->max_sge), inline_slots);
	return cxiv_ring_alloc(&sq->txq.ring, attr->pd, CXIDV_RES_TYPE_SQ,
			       cxiv_cmdq_size(max(sq->max_wr, 1U) * largest));
}

/* Sets up the send and receive queues that this type of QP has. */
static int init_queues(struct cxiv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	int err;

	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return 0;

	qp->pte.sq = &qp->sq;
	qp->pte.send_cq = to_cxiv_cq(attr->send_cq);
	err = init_sq(&qp->sq, attr);
	if (err || attr->qp_type == IBV_QPT_XRC_SEND)
		return err;

	qp->pte.recv_cq = to_cxiv_cq(attr->recv_cq);
	return cxiv_rq_init(&qp->pte.rq, attr->pd, CXIDV_RES_TYPE_RQ, attr->cap.max_recv_wr,
			    attr->cap.max_recv_sge, 0);
}

/* Frees a QP's memory. The kernel must not have the QP. */
static void free_qp(struct cxiv_qp *qp)
{
	cxiv_rq_free(&qp->pte.rq);
	cxiv_ring_free(&qp->sq.txq.ring);
	free(qp->sq.wr_id);
	free(qp);
}

/* Returns the QP's limits, as posting enforces them. */
static struct ibv_qp_cap qp_cap(const struct cxiv_qp *qp)
{
	return (struct ibv_qp_cap){
		.max_send_wr = qp->sq.max_wr,
		.max_recv_wr = qp->pte.rq.max_wr,
		.max_send_sge = qp->sq.max_sge,
		.max_recv_sge = qp->pte.rq.max_sge,
		.max_inline_data = qp->sq.max_inline,
	};
}

/* Creates a QP for ibv_create_qp_ex() or, with a driver_type, for cxidv_create_qp(). */
static struct ibv_qp *create_qp_common(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr,
				       enum cxiverbs_qp_type driver_type)
{
	struct cxiv_context *ctx = to_cxiv_context(context);
	struct ibv_qp_cap asked = attr->cap;
	struct cxiv_create_qp_resp resp = {};
	struct cxiv_create_qp cmd = {};
	struct cxiv_qp *qp;
	int err;

	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;

	err = check_attr(context, attr);
	if (!err)
		err = init_queues(qp, attr);
	if (err)
		goto err_free;

	cmd.driver_qp_type = driver_type;
	cmd.txq = cxiv_ring_abi(&qp->sq.txq.ring);
	cmd.tgq = cxiv_ring_abi(&qp->pte.rq.tgq.ring);

	err = ibv_cmd_create_qp_ex2(context, &qp->vqp, attr, &cmd.ibv_cmd, sizeof(cmd),
				    &resp.ibv_resp, sizeof(resp));
	if (err)
		goto err_free;

	attr->cap = qp_cap(qp);
	if (!qp->pte.sq)
		return &qp->vqp.qp;

	qp->pte.vni = resp.vni;
	qp->pte.endpoint = qp->vqp.qp.qp_num;
	cxiv_cmdq_set_doorbell(&qp->sq.txq, &ctx->db, resp.txq_bell);
	cxiv_cmdq_set_doorbell(&qp->pte.rq.tgq, &ctx->db, resp.tgq_bell);
	if (driver_type || attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
		cxiv_qp_set_wr_ops(&qp->vqp.qp_ex);
		qp->vqp.comp_mask |= VERBS_QP_EX;
	}

	err = cxiv_pte_add(ctx, &qp->pte, resp.pte);
	if (!err)
		return &qp->vqp.qp;

	ibv_cmd_destroy_qp(&qp->vqp.qp);
err_free:
	attr->cap = asked;
	free_qp(qp);
	return cxiv_fail(err);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_DRIVER)
		return cxiv_fail(EOPNOTSUPP);

	return create_qp_common(context, attr, CXIVERBS_QPT_NONE);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex attr_ex = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = create_qp_ex(pd->context, &attr_ex);

	attr->cap = attr_ex.cap;
	return qp;
}

struct ibv_qp *cxidv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			       const struct cxidv_qp_init_attr *cxi_attr)
{
	if (!cxiv_is_ours(context) || cxi_attr->comp_mask || cxi_attr->qp_type != CXIDV_QPT_RU)
		return cxiv_fail(EOPNOTSUPP);
	if (attr->qp_type != IBV_QPT_DRIVER || cxi_attr->reserved)
		return cxiv_fail(EINVAL);

	return create_qp_common(context, attr, CXIVERBS_QPT_RU);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct cxiv_qp *qp = calloc(1, sizeof(*qp));
	struct ib_uverbs_create_qp_resp resp;
	struct ibv_open_qp cmd = {};
	int err;

	if (!qp)
		return NULL;

	err = ibv_cmd_open_qp(context, &qp->vqp, sizeof(qp->vqp), attr, &cmd, sizeof(cmd), &resp,
			      sizeof(resp));
	if (err) {
		free(qp);
		return cxiv_fail(err);
	}
	return &qp->vqp.qp;
}

static int destroy_qp(struct ibv_qp *ibqp)
{
	struct cxiv_qp *qp = to_cxiv_qp(ibqp);
	int err = ibv_cmd_destroy_qp(ibqp);

	if (err)
		return err;

	cxiv_pte_remove(to_cxiv_context(ibqp->context), &qp->pte);
	free_qp(qp);
	return 0;
}

static int modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask)
{
	struct ib_uverbs_ex_modify_qp_resp resp;
	struct ibv_modify_qp_ex cmd = {};
	int err;

	err = ibv_cmd_modify_qp_ex(ibqp, attr, mask, &cmd, sizeof(cmd), &resp, sizeof(resp));
	if (!err && mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET)
		cxiv_pte_reset(&to_cxiv_qp(ibqp)->pte);
	return err;
}

/* ibv_modify_qp_rate_limit(). The typical packet's size is only a hint, and is not needed. */
static int modify_qp_rate_limit(struct ibv_qp *ibqp, struct ibv_qp_rate_limit_attr *attr)
{
	if (attr->comp_mask || attr->max_burst_sz)
		return EOPNOTSUPP;

	return modify_qp(ibqp, &(struct ibv_qp_attr){ .rate_limit = attr->rate_limit },
			 IBV_QP_RATE_LIMIT);
}

static int query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask,
		    struct ibv_qp_init_attr *init_attr)
{
	struct ibv_query_qp cmd;
	int err;

	err = ibv_cmd_query_qp(ibqp, attr, mask, init_attr, &cmd, sizeof(cmd));
	if (err)
		return err;

	attr->cap = qp_cap(to_cxiv_qp(ibqp));
	init_attr->cap = attr->cap;
	return 0;
}

/* Reports no ordering: the device writes only the last byte last, which no flag can express. */
static int query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

const struct verbs_context_ops cxiv_qp_ops = {
	.attach_mcast = ibv_cmd_attach_mcast,
	.create_qp = create_qp,
	.create_qp_ex = create_qp_ex,
	.destroy_qp = destroy_qp,
	.detach_mcast = ibv_cmd_detach_mcast,
	.modify_qp = modify_qp,
	.modify_qp_rate_limit = modify_qp_rate_limit,
	.open_qp = open_qp,
	.query_qp = query_qp,
	.query_qp_data_in_order = query_qp_data_in_order,
};
