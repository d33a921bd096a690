// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Counters, and the operations that they trigger. */

#include <rdma/fi_trigger.h>

#include "party.h"

#define KEY 7

TEST(counters_count_both_ends)
{
	struct fid_cntr *arrivals;

	parties_open((struct setup){ .caps = FI_RMA_EVENT });
	arrivals = party_counter(&target);
	expose(KEY, arrivals);
	for (int i = 0; i < 1000; i++)
		CHECK_FI(fi_inject_write(initiator.ep, &i, sizeof(i), initiator.peer, 4 * i, KEY));
	CHECK_FI(fi_cntr_wait(initiator.writes, 1000, 20000));
	await_count(arrivals, 1000);
	for (int i = 0; i < 1000; i++)
		CHECK_EQ(((int *)target.buf)[i], i);

	CHECK_FI(fi_write(initiator.ep, initiator.buf, 8, NULL, initiator.peer, 0, KEY + 1, NULL));
	CHECK(completion(&initiator).err);
	CHECK_EQ(fi_cntr_readerr(initiator.writes), 1);
	await_count(initiator.writes, 1000);
}

TEST(counters_are_set_and_awaited)
{
	struct fid_cntr *own;

	parties_open((struct setup){});
	own = party_counter(&initiator);
	CHECK_FI(fi_cntr_set(own, 40));
	CHECK_FI(fi_cntr_add(own, 2));
	CHECK_FI(fi_cntr_wait(own, 42, 20000));
	CHECK_EQ(fi_cntr_read(own), 42);
	CHECK_EQ(fi_cntr_wait(own, 43, 50), -FI_ETIMEDOUT);
}

static void defer(struct fid_cntr *trigger, uint64_t threshold, struct fid_cntr *done,
		  enum fi_op_type type, void *operation)
{
	struct fi_deferred_work *work = MUST(calloc(1, sizeof(*work)));

	work->triggering_cntr = trigger;
	work->threshold = threshold;
	work->completion_cntr = done;
	work->op_type = type;
	work->op.msg = operation;
	CHECK_FI(fi_control(&initiator.domain->fid, FI_QUEUE_WORK, work));
}

/* A write triggers an atomic, that a tagged send, and that an increment, all on the NIC. */
TEST(triggered_chain)
{
	struct fid_cntr *steps, *end;
	uint64_t operand = 3;

	parties_open((struct setup){ .caps = FI_TRIGGER });
	expose(KEY, NULL);
	steps = party_counter(&initiator);
	end = party_counter(&initiator);
	fill(initiator.buf, 4096, 1);

	struct iovec data = { initiator.buf, 4096 };
	struct fi_op_rma write = { initiator.ep, {
		.msg_iov = &data, .iov_count = 1, .addr = initiator.peer, .rma_iov_count = 1,
		.rma_iov = &(struct fi_rma_iov){ 4096, 4096, KEY } } };
	struct fi_op_atomic add = { initiator.ep, {
		.msg_iov = &(struct fi_ioc){ &operand, 1 }, .iov_count = 1, .addr = initiator.peer,
		.rma_iov = &(struct fi_rma_ioc){ 0, 1, KEY }, .rma_iov_count = 1,
		.datatype = FI_UINT64, .op = FI_SUM } };
	struct fi_op_tagged send = { initiator.ep, {
		.msg_iov = &data, .iov_count = 1, .addr = initiator.peer, .tag = 9 } };
	struct fi_op_cntr increment = { end, 10 };

	defer(steps, 5, NULL, FI_OP_CNTR_ADD, &increment);
	defer(steps, 4, steps, FI_OP_TSEND, &send);
	defer(steps, 3, steps, FI_OP_ATOMIC, &add);
	defer(steps, 2, steps, FI_OP_WRITE, &write);
	CHECK_FI(fi_trecv(target.ep, target.buf + 8192, 4096, NULL, FI_ADDR_UNSPEC, 9, 0, NULL));
	CHECK_FI(fi_cntr_add(steps, 1));
	check_quiet();
	CHECK_BYTES(target.buf, 3 * 4096, 0);

	CHECK_FI(fi_cntr_add(steps, 1));
	success(&target, FI_TAGGED | FI_RECV);
	await_count(end, 10);
	CHECK_EQ(*(uint64_t *)target.buf, 3);
	CHECK_FILLED(target.buf + 4096, 4096, 1);
	CHECK_FILLED(target.buf + 8192, 4096, 1);
}

TEST(flushed_work_never_runs)
{
	struct fid_cntr *trigger;

	parties_open((struct setup){ .caps = FI_TRIGGER });
	expose(KEY, NULL);
	trigger = party_counter(&initiator);
	fill(initiator.buf, 4096, 1);

	struct fi_op_rma write = { initiator.ep, {
		.msg_iov = &(struct iovec){ initiator.buf, 4096 }, .iov_count = 1,
		.addr = initiator.peer, .rma_iov_count = 1,
		.rma_iov = &(struct fi_rma_iov){ 0, 4096, KEY } } };

	defer(trigger, 1, NULL, FI_OP_WRITE, &write);
	CHECK_FI(fi_control(&initiator.domain->fid, FI_FLUSH_WORK, NULL));
	CHECK_FI(fi_cntr_add(trigger, 1));
	await_count(trigger, 1);
	check_quiet();
	CHECK_BYTES(target.buf, 4096, 0);
}
