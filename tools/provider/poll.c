// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Polling: events become work completions.
 *
 * An event's slot goes back to the device before its request's place in the
 * queue is freed, or another thread could post again and overrun a full CQ.
 */

#include "event.h"

/* How many empty polls in a row come before a yield, when the device asks for yields. */
#define YIELD_POLLS 64

/* Returns a completion's vendor_err: the device's return code, or 0 on success. */
static __always_inline uint32_t vendor_err(uint8_t status, uint8_t return_code)
{
	return status == IBV_WC_SUCCESS ? 0 : return_code;
}

/*
 * Fills wc from a send queue's event, and retires the request. Returns false if
 * the event names no outstanding request. With in_ring, the event's slot goes
 * back to the device. With extended, the CQ also gets what wc lacks.
 */
static __always_inline bool complete_send(struct cxiv_cq *cq, union cxiv_slot *slot, bool in_ring,
					  struct ibv_wc *wc, bool extended)
{
	const struct cxi_initiator_event *event = &slot->initiator;
	struct cxiv_pte *pte = cxiv_event_pte(cq, event->pte);
	uint64_t user_ptr = le64toh(event->user_ptr);
	uint32_t number = user_ptr;
	struct cxiv_sq *sq;

	/* Field by field, since the compiler would clear the whole with vector stores. */
	wc->status = event->status;
	wc->opcode = user_ptr >> CXIV_USER_PTR_OPCODE_SHIFT;
	wc->vendor_err = vendor_err(event->status, event->return_code);
	wc->byte_len = le32toh(event->mlength);
	wc->imm_data = 0;
	wc->qp_num = le32toh(event->endpoint);
	wc->src_qp = 0;
	wc->wc_flags = 0;
	wc->pkey_index = 0;
	wc->slid = 0;
	wc->sl = 0;
	wc->dlid_path_bits = 0;
	if (extended)
		cq->timestamp = le64toh(event->timestamp);
	if (in_ring)
		cxiv_event_consume(cq, slot);

	sq = likely(pte) ? pte->sq : NULL;
	if (unlikely(!sq || number - sq->tail >= cxiv_read(sq->head) - sq->tail))
		return false;

	if (extended) {
		cq->vni = pte->vni;
		cq->dv_flags = 0;
	}
	wc->wr_id = sq->wr_id[number & sq->mask];
	__atomic_store_n(&sq->tail, number + 1, __ATOMIC_RELEASE);
	return true;
}

/* Fills all of wc but its wr_id from a target's event. The rest is as in complete_send(). */
static __always_inline void read_target_event(struct cxiv_cq *cq, union cxiv_slot *slot,
					      bool in_ring, struct ibv_wc *wc, bool extended)
{
	static const uint8_t wc_flags[] = {
		[CXI_HEADER_IMM32] = IBV_WC_WITH_IMM,
		[CXI_HEADER_IMM64] = IBV_WC_WITH_IMM,
		[CXI_HEADER_INVALIDATE] = IBV_WC_WITH_INV,
	};
	const struct cxi_target_event *event = &slot->target;
	unsigned int flags = event->ext_flags;
	unsigned int kind = flags & CXI_TARGET_HEADER_MASK;
	uint64_t header = le64toh(event->header_data);

	wc->status = event->status;
	wc->opcode = flags & CXI_TARGET_RDMA ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
	wc->vendor_err = vendor_err(event->status, event->return_code);
	wc->byte_len = le32toh(event->mlength);
	wc->invalidated_rkey = kind == CXI_HEADER_INVALIDATE ? header : htole32(header);
	wc->qp_num = le32toh(event->endpoint);
	wc->src_qp = le32toh(event->source);
	wc->wc_flags = wc_flags[kind] | (flags & CXI_TARGET_GRH ? IBV_WC_GRH : 0);
	wc->pkey_index = event->pkey_index;
	wc->slid = le32toh(event->initiator);
	wc->sl = event->sl;
	wc->dlid_path_bits = event->dlid_path_bits;
	if (extended) {
		cq->timestamp = le64toh(event->timestamp);
		cq->imm64 = header;
		cq->vni = le16toh(event->vni);
		cq->dv_flags = kind == CXI_HEADER_IMM64 ? CXIDV_WC_WITH_IMM64 : 0;
	}
	if (in_ring)
		cxiv_event_consume(cq, slot);
}

/* Fills wc from a receive's event, and retires the receive. The rest is as in complete_send(). */
static __always_inline bool complete_receive(struct cxiv_cq *cq, union cxiv_slot *slot,
					     bool in_ring, struct ibv_wc *wc, bool extended)
{
	struct cxiv_pte *pte = cxiv_event_pte(cq, slot->target.pte);
	uint16_t id = le16toh(slot->target.buffer_id);

	read_target_event(cq, slot, in_ring, wc, extended);
	return likely(pte) && cxiv_pte_retire(pte, id, &wc->wr_id);
}

/* The same for an event of an SRQ that matches tags. It may free a tagged buffer's handle. */
static __attribute__((noinline)) bool complete_tag(struct cxiv_cq *cq, union cxiv_slot *slot,
						   bool in_ring, struct ibv_wc *wc)
{
	static const struct {
		enum ibv_wc_opcode opcode;
		unsigned int flags;
	} kinds[CXI_TAG_EVENT_KIND_MASK + 1] = {
		[CXI_TAG_KIND_NO_TAG] = { IBV_WC_TM_NO_TAG, 0 },
		[CXI_TAG_KIND_UNEXPECTED] = { IBV_WC_TM_RECV, 0 },
		[CXI_TAG_KIND_MATCHED] = { IBV_WC_TM_RECV, IBV_WC_TM_MATCH },
		[CXI_TAG_KIND_DELIVERED] = { IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID },
		[CXI_TAG_KIND_MATCHED_AND_DELIVERED] = { IBV_WC_TM_RECV,
							 IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID },
		[CXI_TAG_KIND_APPENDED] = { IBV_WC_TM_ADD, 0 },
		[CXI_TAG_KIND_UNLINKED] = { IBV_WC_TM_DEL, 0 },
		[CXI_TAG_KIND_SYNCHRONIZED] = { IBV_WC_TM_SYNC, 0 },
	};
	const union cxiv_slot event = *slot;
	unsigned int kind = event.tag.flags & CXI_TAG_EVENT_KIND_MASK;
	struct cxiv_pte *pte = cxiv_event_pte(cq, event.target.pte);
	uint16_t id = le16toh(event.target.buffer_id);
	bool known;

	read_target_event(cq, slot, in_ring, wc, true);
	if (!pte || !pte->tags)
		return false;

	if (wc->opcode == IBV_WC_RECV)
		wc->opcode = kinds[kind].opcode;
	if (wc->status == IBV_WC_SUCCESS)
		wc->wc_flags |= kinds[kind].flags;
	else
		wc->wc_flags |= kinds[kind].flags & IBV_WC_TM_MATCH;
	if (event.tag.flags & CXI_TAG_EVENT_SYNC_REQUIRED)
		wc->wc_flags |= IBV_WC_TM_SYNC_REQ;
	cq->tm_info.tag = le64toh(event.target.match_bits);
	cq->tm_info.priv = le32toh(event.tag.context);

	if (kind <= CXI_TAG_KIND_UNEXPECTED)
		return cxiv_pte_retire(pte, id, &wc->wr_id);

	known = id <= pte->tags->mask && pte->tags->receives[id].posted;
	if (known)
		wc->wr_id = pte->tags->receives[id].wr_id;
	if (event.target.list & CXI_TARGET_UNLINKED)
		cxiv_rq_retire(pte->tags, id, &wc->wr_id);
	if (kind < CXI_TAG_KIND_APPENDED)
		return known;

	wc->wr_id = le64toh(event.target.header_data);
	return !(event.tag.flags & CXI_TAG_EVENT_UNSIGNALED);
}

/*
 * Fills wc from a send's or a receive's event, and retires the request. Returns false if the
 * event completes none.
 */
static __always_inline bool complete(struct cxiv_cq *cq, union cxiv_slot *event, bool in_ring,
				     struct ibv_wc *wc, bool extended)
{
	if (cxiv_event_is_receive(event))
		return complete_receive(cq, event, in_ring, wc, extended);
	if (likely(cxiv_event_is_initiator(event)))
		return complete_send(cq, event, in_ring, wc, extended);
	if (cxiv_event_is_tag(event))
		return complete_tag(cq, event, in_ring, wc);
	if (in_ring)
		cxiv_event_consume(cq, event);
	return false;
}

/* Gives the oldest completion in the CQ's backlog. Returns false if there is none. */
static __attribute__((noinline, cold)) bool next_in_backlog(struct cxiv_cq *cq, struct ibv_wc *wc)
{
	union cxiv_slot event;

	while (cxiv_backlog_pop(&cq->backlog, &event))
		if (complete(cq, &event, false, wc, true))
			return true;
	return false;
}

/* Gives the oldest completion, from the backlog or the ring. Returns false if there is none. */
static __always_inline bool next_event(struct cxiv_cq *cq, struct ibv_wc *wc, bool extended)
{
	union cxiv_slot *event;

	if (unlikely(cq->backlog.count) && next_in_backlog(cq, wc))
		return true;

	while (event = cq->next, cxiv_event_valid(event)) {
		udma_from_device_barrier();
		cq->idle_polls = 0;
		if (likely(complete(cq, event, true, wc, extended)))
			return true;
	}
	return false;
}

/* Retires the oldest outstanding send and gives its wr_id. Returns false if there is none. */
static bool flush_send(struct cxiv_sq *sq, struct ibv_wc *wc)
{
	if (sq->tail == __atomic_load_n(&sq->head, __ATOMIC_ACQUIRE))
		return false;

	wc->wr_id = sq->wr_id[sq->tail & sq->mask];
	__atomic_store_n(&sq->tail, sq->tail + 1, __ATOMIC_RELEASE);
	return true;
}

/* Retires an outstanding receive and gives its wr_id. Returns false if there is none. */
static bool flush_receive(struct cxiv_rq *rq, struct ibv_wc *wc)
{
	uint32_t i, oldest;

	if (rq->retired == __atomic_load_n(&rq->posted, __ATOMIC_ACQUIRE))
		return false;

	/* It is the oldest as long as receives have completed in order. */
	oldest = rq->free_ids[rq->retired & rq->mask];
	for (i = 0; i <= rq->mask; i++)
		if (cxiv_rq_retire(rq, (oldest + i) & rq->mask, &wc->wr_id))
			return true;
	return false;
}

/* Rotates a list to start at node, so that the next search skips the queues found empty. */
static void rotate_list(struct list_head *list, struct list_node *node)
{
	list_del(&list->n);
	list_add_before(list, node, &list->n);
}

/*
 * Retires one send, or one receive if flushing_receives is set, and returns its
 * QP. If there is none, it switches to the other kind and returns NULL.
 */
static struct cxiv_pte *flush_any(struct cxiv_cq *cq, struct ibv_wc *wc)
{
	struct cxiv_pte *pte;

	if (cq->flushing_receives) {
		wc->opcode = IBV_WC_RECV;
		list_for_each(&cq->receivers, pte, receiver)
			if (pte->sq && flush_receive(&pte->rq, wc)) {
				rotate_list(&cq->receivers, &pte->receiver);
				return pte;
			}
	} else {
		wc->opcode = IBV_WC_SEND;
		list_for_each(&cq->senders, pte, sender)
			if (flush_send(pte->sq, wc)) {
				rotate_list(&cq->senders, &pte->sender);
				return pte;
			}
	}
	cq->flushing_receives = !cq->flushing_receives;
	return NULL;
}

/*
 * Gives the next completion once the device is gone: a last event, or else a
 * flush error for an outstanding request. An SRQ's receives are not flushed.
 */
static __attribute__((noinline, cold)) bool flush_next(struct cxiv_cq *cq, struct ibv_wc *wc)
{
	struct cxiv_pte *pte;

	/* It may have written an event since the ring was found empty. */
	udma_from_device_barrier();
	if (next_event(cq, wc, true))
		return true;

	*wc = (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR, .vendor_err = CXI_RC_CANCELED };
	pte = flush_any(cq, wc) ?: flush_any(cq, wc);
	if (!pte) {
		cq->flushing_receives = false;
		return false;
	}

	wc->qp_num = pte->endpoint;
	cq->vni = pte->vni;
	cq->dv_flags = 0;
	return true;
}

/* Yields if the device asks and polls keep finding nothing. Returns whether the device is gone. */
static __always_inline bool handle_empty_poll(struct cxiv_cq *cq)
{
	if (unlikely(cxiv_device_gone(&cq->db)))
		return true;

	if (unlikely(cxiv_should_yield(&cq->db)) && ++cq->idle_polls >= YIELD_POLLS) {
		cq->idle_polls = 0;
		cxiv_yield(&cq->db);
	}
	return false;
}

static int poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc)
{
	struct cxiv_cq *cq = to_cxiv_cq(ibcq);
	int n = 0;

	cxiv_lock(&cq->lock);
	while (n < num_entries && next_event(cq, &wc[n], false))
		n++;
	if (!n && handle_empty_poll(cq))
		while (n < num_entries && flush_next(cq, &wc[n]))
			n++;
	cxiv_unlock(&cq->lock);
	return n;
}

/* Makes the next completion an extended CQ's current one. Returns ENOENT if there is none. */
static __always_inline int poll_extended(struct cxiv_cq *cq, bool first)
{
	if (!next_event(cq, &cq->wc, true)) {
		bool gone = first ? handle_empty_poll(cq) : cxiv_device_gone(&cq->db);

		if (likely(!gone) || !flush_next(cq, &cq->wc))
			return ENOENT;
	}

	cq->vcq.cq_ex.wr_id = cq->wc.wr_id;
	cq->vcq.cq_ex.status = cq->wc.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ibcq, struct ibv_poll_cq_attr *attr)
{
	struct cxiv_cq *cq = to_cxiv_cq_ex(ibcq);
	int err;

	if (unlikely(attr->comp_mask))
		return EINVAL;

	cxiv_lock(&cq->lock);
	err = poll_extended(cq, true);
	if (err)
		cxiv_unlock(&cq->lock);
	return err;
}

static int next_poll(struct ibv_cq_ex *ibcq)
{
	return poll_extended(to_cxiv_cq_ex(ibcq), false);
}

static void end_poll(struct ibv_cq_ex *ibcq)
{
	cxiv_unlock(&to_cxiv_cq_ex(ibcq)->lock);
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.opcode;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.vendor_err;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.imm_data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.qp_num;
}

static uint32_t read_src_qp(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.src_qp;
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.wc_flags;
}

static uint32_t read_slid(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.slid;
}

static uint8_t read_sl(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.sl;
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->wc.dlid_path_bits;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->timestamp;
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
	*info = to_cxiv_cq_ex(cq)->tm_info;
}

unsigned int cxidv_wc_read_flags(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->dv_flags;
}

uint64_t cxidv_wc_read_imm64(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->imm64;
}

uint32_t cxidv_wc_read_vni(struct ibv_cq_ex *cq)
{
	return to_cxiv_cq_ex(cq)->vni;
}

/* Installs the calls that poll an extended CQ and read its current completion. */
void cxiv_cq_set_poll_ops(struct ibv_cq_ex *ibcq)
{
	ibcq->start_poll = start_poll;
	ibcq->next_poll = next_poll;
	ibcq->end_poll = end_poll;
	ibcq->read_opcode = read_opcode;
	ibcq->read_vendor_err = read_vendor_err;
	ibcq->read_byte_len = read_byte_len;
	ibcq->read_imm_data = read_imm_data;
	ibcq->read_qp_num = read_qp_num;
	ibcq->read_src_qp = read_src_qp;
	ibcq->read_wc_flags = read_wc_flags;
	ibcq->read_slid = read_slid;
	ibcq->read_sl = read_sl;
	ibcq->read_dlid_path_bits = read_dlid_path_bits;
	ibcq->read_completion_ts = read_completion_ts;
	ibcq->read_tm_info = read_tm_info;
}

const struct verbs_context_ops cxiv_poll_ops = {
	.poll_cq = poll_cq,
};
