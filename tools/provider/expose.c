// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The device's own view of queues and results, for programs that write commands themselves. */

#include <ccan/array_size.h>

#include "cxiverbs.h"

/* Returns a context's doorbell pages as cxidv describes them. */
static struct cxidv_doorbell expose_doorbell(struct ibv_context *context)
{
	const struct cxiv_doorbell *db = &to_cxiv_context(context)->db;

	return (struct cxidv_doorbell){ .page = db->page, .wake = db->wake, .group = db->group };
}

/* Returns a ring's memory as cxidv describes it. */
static struct cxidv_ring expose_ring(const struct cxiv_ring *ring)
{
	return (struct cxidv_ring){ .buf = ring->base, .slots = cxiv_ring_slots(ring) };
}

/* Returns a command ring, with its doorbell's number, as cxidv describes it. */
static struct cxidv_ring expose_cmdq(const struct cxiv_cmdq *q)
{
	struct cxidv_ring ring = expose_ring(&q->ring);

	if (ring.buf)
		ring.bell = q->bell - q->db.page->bell;
	return ring;
}

int cxidv_expose_qp(struct ibv_qp *ibqp, struct cxidv_qp *out, size_t inlen)
{
	struct cxiv_pte *pte = &to_cxiv_qp(ibqp)->pte;
	struct cxidv_qp value;

	if (!cxiv_is_ours(ibqp->context))
		return EOPNOTSUPP;
	if (!pte->sq)
		return EINVAL;

	value = (struct cxidv_qp){
		.doorbell = expose_doorbell(ibqp->context),
		.txq = expose_cmdq(&pte->sq->txq),
		.tgq = expose_cmdq(&pte->rq.tgq),
		.pte = pte->index,
		.vni = pte->vni,
		.send_eq = pte->send_cq->eq,
		.recv_eq = pte->recv_cq ? pte->recv_cq->eq : 0,
	};
	return cxiv_copy_out(out, inlen, &value, sizeof(value));
}

int cxidv_expose_srq(struct ibv_srq *ibsrq, struct cxidv_srq *out, size_t inlen)
{
	struct cxiv_pte *pte = &to_cxiv_srq(ibsrq)->pte;
	struct cxidv_srq value;

	if (!cxiv_is_ours(ibsrq->context))
		return EOPNOTSUPP;

	value = (struct cxidv_srq){
		.doorbell = expose_doorbell(ibsrq->context),
		.tgq = expose_cmdq(&pte->rq.tgq),
		.pte = pte->index,
		.vni = pte->vni,
	};
	return cxiv_copy_out(out, inlen, &value, sizeof(value));
}

/* Gives a CQ's ring for direct access. From then on, no event moves to the CQ's backlog. */
int cxidv_expose_cq(struct ibv_cq *ibcq, struct cxidv_cq *out, size_t inlen)
{
	struct cxiv_cq *cq = to_cxiv_cq(ibcq);
	struct cxidv_cq value;

	if (!cxiv_is_ours(ibcq->context))
		return EOPNOTSUPP;

	cxiv_write(cq->exposed, true);
	value = (struct cxidv_cq){ .ring = expose_ring(&cq->ring), .eq = cq->eq };
	return cxiv_copy_out(out, inlen, &value, sizeof(value));
}

const char *cxidv_return_code_str(uint32_t code)
{
	static const char *const text[] = {
		[0] = "no return code",
		[CXI_RC_OK] = "success",
		[CXI_RC_UNDELIVERABLE] = "no route, or another partition",
		[CXI_RC_PT_DISABLED] = "not allowed in the queue's state",
		[CXI_RC_DROPPED] = "message too long for the path",
		[CXI_RC_PERM_VIOLATION] = "not the caller's resource, VNI or key",
		[CXI_RC_OP_VIOLATION] = "operation not allowed",
		[CXI_RC_NO_SPACE] = "receive too short, or list full",
		[CXI_RC_ENTRY_NOT_FOUND] = "no matching receive or region",
		[CXI_RC_NO_MATCHING_CONN] = "target has another peer or transport",
		[CXI_RC_INVALID_DFA_FORMAT] = "no destination",
		[CXI_RC_VNI_NOT_FOUND] = "target is in another VNI",
		[CXI_RC_PTLTE_NOT_FOUND] = "no such endpoint",
		[CXI_RC_INVALID_AC] = "invalid local key",
		[CXI_RC_PAGE_PERM_ERROR] = "memory lacks the right",
		[CXI_RC_NO_TRANSLATION] = "memory is not mapped",
		[CXI_RC_AMO_INVAL_OP_ERROR] = "unsupported atomic",
		[CXI_RC_AMO_ALIGN_ERROR] = "misaligned atomic",
		[CXI_RC_ILLEGAL_OP] = "unknown command",
		[CXI_RC_CMD_INVALID_ARG] = "malformed command",
		[CXI_RC_ADDR_OUT_OF_RANGE] = "address out of range",
		[CXI_RC_CANCELED] = "flushed",
		[CXI_RC_AMO_LENGTH_ERROR] = "atomic of the wrong length",
		[CXI_RC_RESOURCE_BUSY] = "key in use",
	};

	return code < ARRAY_SIZE(text) && text[code] ? text[code] : "unknown return code";
}
