/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Reading an event ring, and retiring what its events complete. The CQ is locked. */
#ifndef CXIV_EVENT_H
#define CXIV_EVENT_H

#include "cxiverbs.h"

/* Whether the device has written an event to this slot. */
static __always_inline bool cxiv_event_valid(const union cxiv_slot *event)
{
	return cxiv_read(event->initiator.valid);
}

/* Returns an event's enum cxi_event_type. */
static __always_inline unsigned int cxiv_event_type(const union cxiv_slot *event)
{
	return event->initiator.type >> CXI_EVENT_TYPE_SHIFT & CXI_EVENT_TYPE_MASK;
}

/* Whether an event completes a request of a send queue. */
static __always_inline bool cxiv_event_is_initiator(const union cxiv_slot *event)
{
	unsigned int type = cxiv_event_type(event);

	return type == CXI_EVENT_ACK || type == CXI_EVENT_REPLY;
}

/* Whether an event completes a receive. */
static __always_inline bool cxiv_event_is_receive(const union cxiv_slot *event)
{
	return cxiv_event_type(event) == CXI_EVENT_PUT;
}

/* Whether an event is of an SRQ that matches tags. */
static __always_inline bool cxiv_event_is_tag(const union cxiv_slot *event)
{
	return cxiv_event_type(event) == CXI_EVENT_TAG;
}

/* Returns the next slot of the event ring, wrapping at its end. */
static __always_inline union cxiv_slot *cxiv_event_after(const struct cxiv_cq *cq,
							 union cxiv_slot *event)
{
	return likely(event + 1 != cq->ring.end) ? event + 1 : cq->ring.base + CXI_EQ_FIRST_SLOT;
}

/* Counts the ring's unread events, and gives the slot after the newest. */
static inline uint32_t cxiv_count_events(const struct cxiv_cq *cq, union cxiv_slot **end)
{
	uint32_t count, capacity = cxiv_ring_slots(&cq->ring) - CXI_EQ_SPARE_SLOTS;

	*end = cq->next;
	for (count = 0; count < capacity && cxiv_event_valid(*end); count++)
		*end = cxiv_event_after(cq, *end);
	udma_from_device_barrier();
	return count;
}

/*
 * Marks the oldest event as read, and advances the read pointer so the device can reuse its
 * slot.
 */
static __always_inline void cxiv_event_consume(struct cxiv_cq *cq, union cxiv_slot *event)
{
	union cxiv_slot *next = cxiv_event_after(cq, event);

	cq->next = next;
	__atomic_store_n(&event->initiator.valid, 0, __ATOMIC_RELEASE);
	udma_to_device_barrier();
	cxiv_write(cq->ring.eq->rd_ptr, htole32(next - cq->ring.base));
}

/* Returns the QP or SRQ that an event's index names, or NULL if there is none. */
static __always_inline struct cxiv_pte *cxiv_event_pte(const struct cxiv_cq *cq, __le16 index)
{
	return likely(le16toh(index) < cq->max_ptes) ? cxiv_read(cq->ptes[le16toh(index)]) : NULL;
}

/* Frees a receive's buffer_id and gives its wr_id. Returns false if it was not posted. */
static __always_inline bool cxiv_rq_retire(struct cxiv_rq *rq, uint16_t id, uint64_t *wr_id)
{
	uint32_t retired = rq->retired;

	if (unlikely(id > rq->mask || !rq->receives[id].posted))
		return false;

	*wr_id = rq->receives[id].wr_id;
	rq->receives[id].posted = false;
	rq->free_ids[retired & rq->mask] = id;
	__atomic_store_n(&rq->retired, retired + 1, __ATOMIC_RELEASE);
	return true;
}

/* Calls cxiv_rq_retire() for a QP or an SRQ, with the lock that an SRQ needs. */
static __always_inline bool cxiv_pte_retire(struct cxiv_pte *pte, uint16_t id, uint64_t *wr_id)
{
	bool posted;

	if (pte->sq)
		return cxiv_rq_retire(&pte->rq, id, wr_id);

	cxiv_lock(&pte->rq.retire_lock);
	posted = cxiv_rq_retire(&pte->rq, id, wr_id);
	cxiv_unlock(&pte->rq.retire_lock);
	return posted;
}

#endif
