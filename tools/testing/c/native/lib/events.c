// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The reader's side of an event ring, and the checks of events. */

#include "queues.h"

#define RETURN_CODE	0x3f
/* Target queues are numbered after the transmit queues. */
#define TRANSMIT_QUEUES	1024

/* An event is whole once it has both its size and its return code. */
static bool take(struct cxi_eq *eq, union event *event)
{
	volatile union event *next = (void *)eq->events + eq->rd_offset;
	size_t size = 8 << next->initiator.size;

	if (size == 8 || eq->rd_offset + size > eq->byte_size ||
	    !(next->bytes[size - 1] & RETURN_CODE))
		return false;

	atomic_thread_fence(memory_order_acquire);
	*event = (union event){ .bytes = {} };
	memcpy(event, (void *)next, size);
	memset((void *)next, 0, size);
	eq->rd_offset += size;
	if (eq->rd_offset == eq->byte_size)
		eq->rd_offset = SLOT;
	return true;
}

bool poll_event(struct cxi_eq *eq, union event *event)
{
	do {
		if (!take(eq, event))
			return false;
	} while (event->initiator.type == EVENT_NULL);

	atomic_thread_fence(memory_order_release);
	eq->sw_state = (eq->sw_state & ~EQ_READ_POINTER) | eq->rd_offset / SLOT;
	*eq->sw_state_addr = eq->sw_state;
	return true;
}

union event wait_event(struct cxi_eq *eq)
{
	union event event;

	POLL_UNTIL(poll_event(eq, &event));
	return event;
}

static unsigned int return_code(const union event *event)
{
	return event->bytes[(8 << event->initiator.size) - 1];
}

static union event wait_for(struct place at, struct cxi_eq *eq, enum event_type type,
			    enum event_size size, enum return_code code)
{
	double start = seconds();
	union event event;

	while (!poll_event(eq, &event)) {
		if (seconds() - start > PATIENCE_SECONDS - 1)
			test_fail(at.file, at.line, "no event of type %d came", type);
		keep_waiting(start, "an event");
	}
	if (event.initiator.type != type || event.initiator.size != size ||
	    return_code(&event) != code)
		test_fail(at.file, at.line,
			  "event type, size and code are %d, %d, %d, not %d, %d, %d",
			  event.initiator.type, event.initiator.size, return_code(&event),
			  type, size, code);
	return event;
}

static void compare(struct place at, const char *name, uint64_t got, uint64_t want)
{
	if (got != want)
		test_fail(at.file, at.line, "the event's %s is %#lx, not %#lx", name, got, want);
}

#define FIELD(name, value)	compare(at, #name, got.name, value)
#define SAME(name)		FIELD(name, want.name)

void expect_initiator_at(struct place at, struct cxi_eq *eq, struct initiator_event want)
{
	struct initiator_event got =
		wait_for(at, eq, want.type, EVENT_16, want.return_code).initiator;

	SAME(user_ptr);
	SAME(mlength);
	SAME(ptl_list);
	SAME(rendezvous);
	SAME(retry);
	SAME(tgt_error);
}

/* The timestamp and the statistics of the search are the device's own. */
void expect_target_at(struct place at, struct cxi_eq *eq, struct target_event want)
{
	struct target_event got =
		wait_for(at, eq, want.type, EVENT_64, want.return_code).target;

	SAME(header_data);
	SAME(initiator);
	SAME(ptlte_index);
	SAME(ptl_list);
	SAME(rendezvous);
	SAME(get_issued);
	SAME(auto_unlinked);
	SAME(match_bits);
	SAME(buffer_id);
	SAME(vni);
	SAME(mlength);
	SAME(rlength);
	SAME(remote_offset);
	SAME(start);
	SAME(atomic_type);
	SAME(atomic_op);
	SAME(cswap_op);
	SAME(rendezvous_id);
}

void expect_trigger_at(struct place at, struct cxi_eq *eq, const struct cxi_ct *ct,
		       uint64_t threshold)
{
	struct trigger_event got =
		wait_for(at, eq, EVENT_TRIGGERED_OP, EVENT_16, RC_OK).trigger;

	FIELD(ct, ct->ctn);
	FIELD(threshold, threshold);
}

void expect_entry_at(struct place at, struct cxi_eq *eq, enum event_type type,
		     const struct target_command *entry, enum return_code code)
{
	struct target_event got = wait_for(at, eq, type, EVENT_64, code).target;

	FIELD(ptlte_index, entry->ptlte_index);
	FIELD(ptl_list, entry->ptl_list);
	FIELD(buffer_id, entry->buffer_id);
}

void expect_failure_at(struct place at, struct cxi_eq *eq, struct cxi_cq *cq, uint8_t command,
		       enum return_code code)
{
	struct failure_event got =
		wait_for(at, eq, EVENT_COMMAND_FAILURE, EVENT_16, code).failure;

	FIELD(cq_id, cq->idx % TRANSMIT_QUEUES);
	FIELD(is_target, cq->idx >= TRANSMIT_QUEUES);
	FIELD(fail_command, command);
	FIELD(fail_loc, last_command_slot);

	POLL_UNTIL(queue_is_empty(cq));
	compare(at, "code in the status", queue_status(cq)->return_code, code);
	compare(at, "command in the status", queue_status(cq)->fail_command, command);
}

void expect_no_event_at(struct place at, struct cxi_eq *eq)
{
	union event event;

	usleep(QUIET_US);
	if (poll_event(eq, &event))
		test_fail(at.file, at.line, "an event of type %d came, with code %d",
			  event.initiator.type, return_code(&event));
}
