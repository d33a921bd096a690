/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Writing commands to libcxi's command queues, and reading and checking its events. */
#ifndef QUEUES_H
#define QUEUES_H

#include "cassini.h"
#include "job.h"
#include "libcxi.h"

/* Lets the device work for a while. Fails if that has gone on for too long since the start. */
void keep_waiting(double start, const char *what);

/* Like AWAIT(), for what the device does within microseconds. */
#define POLL_UNTIL(condition) ({				\
	for (double start_ = seconds(); !(condition);)		\
		keep_waiting(start_, #condition);		\
})

static inline volatile struct queue_status *queue_status(struct cxi_cq *cq)
{
	return cq->ring;
}

/* Where in its ring the latest command was written. */
extern unsigned int last_command_slot;

/* Whether the device has read all that was written. */
bool queue_is_empty(struct cxi_cq *cq);
/* Writes bytes at the next multiple of a size, of which they take up the whole. */
void emit_aligned(struct cxi_cq *cq, const void *bytes, size_t length, size_t size);
/* Writes a command, whose first byte gives its size. */
void emit(struct cxi_cq *cq, const void *command, size_t length);
void ring(struct cxi_cq *cq);
/* Pushes the one command that is waiting through a low-latency window, with no doorbell. */
void ring_low_latency(struct cxi_cq *cq);
#define SUBMIT(cq, command) (emit(cq, &(command), sizeof(command)), ring(cq))
void select_profile(struct cxi_cq *cq, unsigned int lcid);

/* Takes and acknowledges the next event, if there is one. */
bool poll_event(struct cxi_eq *eq, union event *event);
union event wait_event(struct cxi_eq *eq);

/* The check in a test that a failure is blamed on. */
struct place {
	const char *file;
	int line;
};

#define HERE ((struct place){ __FILE__, __LINE__ })

/* These wait for an event, and compare every field but its size with the one that is given. */
void expect_initiator_at(struct place at, struct cxi_eq *eq, struct initiator_event want);
void expect_target_at(struct place at, struct cxi_eq *eq, struct target_event want);
void expect_trigger_at(struct place at, struct cxi_eq *eq, const struct cxi_ct *ct,
		       uint64_t threshold);
/* For the event that answers a target command, and names its entry. */
void expect_entry_at(struct place at, struct cxi_eq *eq, enum event_type type,
		     const struct target_command *entry, enum return_code code);
/* For the refusal of the latest command, which has this first byte. The status must show it too. */
void expect_failure_at(struct place at, struct cxi_eq *eq, struct cxi_cq *cq, uint8_t command,
		       enum return_code code);
/* Gives the device some time, after which the queue must have no event. */
void expect_no_event_at(struct place at, struct cxi_eq *eq);

#define EXPECT_INITIATOR(...)	expect_initiator_at(HERE, __VA_ARGS__)
#define EXPECT_TARGET(...)	expect_target_at(HERE, __VA_ARGS__)
#define EXPECT_TRIGGER(...)	expect_trigger_at(HERE, __VA_ARGS__)
#define EXPECT_ENTRY(...)	expect_entry_at(HERE, __VA_ARGS__)
#define EXPECT_FAILURE(...)	expect_failure_at(HERE, __VA_ARGS__)
#define EXPECT_NO_EVENT(...)	expect_no_event_at(HERE, __VA_ARGS__)

#endif
