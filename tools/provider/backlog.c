// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Removing a QP's or an SRQ's unread events from a CQ. The CQ is locked.
 *
 * Closing gaps in the ring costs as much as the ring has events, for each QP
 * that goes. So when it has many, they move to the CQ's backlog first: a list
 * that polling reads before the ring, and in which a QP finds its own at once.
 */

#include <stdlib.h>

#include "event.h"

/* The most events that are worth leaving in the ring. */
#define SHORT_RING 256

/* An event in a backlog, on the list of all events and on its bucket's list. */
struct cxiv_backlog_entry {
	union cxiv_slot event;
	struct list_node by_age;
	struct list_node by_owner;
};

/* Returns the hash bucket for a key from pte_key() or event_key(). */
static struct list_head *bucket(const struct cxiv_cq *cq, uint32_t key)
{
	return &cq->backlog.buckets[key % cq->max_ptes];
}

/* Returns the hash key of a QP's or an SRQ's events: the QPN, or the SRQ's index. */
static uint32_t pte_key(const struct cxiv_pte *pte)
{
	return pte->sq ? pte->endpoint : pte->index;
}

/*
 * Returns an event's hash key. A receive has the key of the QP that it came
 * through, unless its SRQ has a CQ, as in XRC and tag matching.
 */
static uint32_t event_key(const struct cxiv_cq *cq, const union cxiv_slot *event)
{
	bool initiator = cxiv_event_is_initiator(event);
	const struct cxiv_pte *pte =
		cxiv_event_pte(cq, initiator ? event->initiator.pte : event->target.pte);

	if (pte && (initiator || pte->recv_cq))
		return pte_key(pte);
	return le32toh(event->target.endpoint);
}

/* Moves events from the ring to the backlog. Those for which there is no memory stay. */
static void fill_backlog(struct cxiv_cq *cq, uint32_t count)
{
	struct cxiv_backlog *backlog = &cq->backlog;

	if (!backlog->buckets) {
		backlog->buckets = calloc(cq->max_ptes, sizeof(*backlog->buckets));
		if (!backlog->buckets)
			return;
		for (uint32_t i = 0; i < cq->max_ptes; i++)
			list_head_init(&backlog->buckets[i]);
		list_head_init(&backlog->entries);
	}

	for (; count; count--) {
		struct cxiv_backlog_entry *entry = malloc(sizeof(*entry));

		if (!entry)
			return;
		entry->event = *cq->next;
		cxiv_event_consume(cq, cq->next);
		list_add_tail(&backlog->entries, &entry->by_age);
		list_add_tail(bucket(cq, event_key(cq, &entry->event)), &entry->by_owner);
		backlog->count++;
	}
}

/* Unlinks an entry from the backlog and frees it. */
static void remove_entry(struct cxiv_backlog *backlog, struct cxiv_backlog_entry *entry)
{
	list_del(&entry->by_age);
	list_del(&entry->by_owner);
	backlog->count--;
	free(entry);
}

/* Takes the oldest event. Returns false if there is none. */
bool cxiv_backlog_pop(struct cxiv_backlog *backlog, union cxiv_slot *event)
{
	struct cxiv_backlog_entry *oldest;

	if (!backlog->count)
		return false;

	oldest = list_top(&backlog->entries, struct cxiv_backlog_entry, by_age);
	*event = oldest->event;
	remove_entry(backlog, oldest);
	return true;
}

/* Frees a backlog and the events in it. */
void cxiv_backlog_free(struct cxiv_backlog *backlog)
{
	union cxiv_slot event;

	while (cxiv_backlog_pop(backlog, &event))
		;
	free(backlog->buckets);
}

/* Returns whether an event belongs to pte and is to be dropped. If so, it retires its receive. */
static bool drop_event(struct cxiv_cq *cq, const union cxiv_slot *event,
		       const struct cxiv_pte *pte)
{
	struct cxiv_pte *holder;
	uint64_t wr_id;

	if (cxiv_event_is_initiator(event))
		return le16toh(event->initiator.pte) == pte->index;
	/* These outlast their QP, since the program must count them to stay in step. */
	if (cxiv_event_is_tag(event))
		return le16toh(event->target.pte) == pte->index;
	if (!cxiv_event_is_receive(event))
		return false;

	holder = cxiv_event_pte(cq, event->target.pte);
	if (holder != pte && le32toh(event->target.endpoint) != pte->endpoint)
		return false;

	if (holder)
		cxiv_pte_retire(holder, le16toh(event->target.buffer_id), &wr_id);
	return true;
}

/* Returns the previous slot of the event ring, wrapping at its start. */
static union cxiv_slot *event_before(const struct cxiv_cq *cq, union cxiv_slot *event)
{
	return (event == cq->ring.base + CXI_EQ_FIRST_SLOT ? cq->ring.end : event) - 1;
}

/* Removes a PTE's events from the ring, and moves the others up to close the gaps. */
static void purge_ring(struct cxiv_cq *cq, const struct cxiv_pte *pte)
{
	union cxiv_slot *from, *to;
	uint32_t count = cxiv_count_events(cq, &from);

	for (to = from; count; count--) {
		from = event_before(cq, from);
		if (drop_event(cq, from, pte))
			continue;

		to = event_before(cq, to);
		if (to != from)
			*to = *from;
	}

	while (cq->next != to)
		cxiv_event_consume(cq, cq->next);
}

/* Removes the unread events of a QP or an SRQ that has been reset or destroyed. */
void cxiv_cq_purge(struct cxiv_cq *cq, const struct cxiv_pte *pte)
{
	struct cxiv_backlog_entry *entry, *next;
	union cxiv_slot *end;
	uint32_t count = cxiv_count_events(cq, &end);

	if (count > SHORT_RING && !cxiv_read(cq->exposed))
		fill_backlog(cq, count);

	if (cq->backlog.count)
		list_for_each_safe(bucket(cq, pte_key(pte)), entry, next, by_owner)
			if (drop_event(cq, &entry->event, pte))
				remove_entry(&cq->backlog, entry);
	purge_ring(cq, pte);
}
