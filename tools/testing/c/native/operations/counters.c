// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Counting events: their doorbells and commands, what they count, and what they trigger. */

#include "request.h"

#define LENGTH 5000

static struct endpoint *a, *b;

static void command(enum cmd_op opcode, struct cxi_ct *ct, uint64_t value)
{
	struct ct_command c = ct_command(opcode, ct, value);

	SUBMIT(a->ctq, c);
}

/* Has the device run a command when a counter's successes reach a threshold. */
static void trigger(struct ct_command c, struct cxi_ct *on, uint64_t threshold)
{
	c.trig_ct = on->ctn;
	c.threshold = threshold;
	c.eq = COMMAND_OPCODE(c.command) == OP_TRIG_EVENT ? a->eq->eqn : 0;
	SUBMIT(a->ctq, c);
	POLL_UNTIL(queue_is_empty(a->ctq));
}

#define CHECK_COUNTS(ep, ct, success, failure) \
	CHECK_EQ(counter_read(ep, ct), CT_VALUE(success, failure))

TEST(each_store_to_a_counters_doorbell_counts)
{
	struct cxi_ct *ct, *other;

	endpoints_open(&a, &b);
	ct = counter_open(a);
	other = counter_open(a);
	CHECK_COUNTS(a, ct, 0, 0);
	for (int i = 0; i < 100; i++)
		ct->doorbell[CT_ADD_SUCCESS] = 3;
	ct->doorbell[CT_ADD_SUCCESS] = 1ULL << 40;
	CHECK_COUNTS(a, ct, (1ULL << 40) + 300, 0);

	/* A failure is written back without being asked for. */
	*ct->wb = 0;
	ct->doorbell[CT_ADD_FAILURE] = 5;
	POLL_UNTIL(*ct->wb);
	CHECK_EQ(*ct->wb, CT_WRITTEN | CT_VALUE((1ULL << 40) + 300, 5));

	ct->doorbell[CT_ZERO_SUCCESS] = 0;
	CHECK_COUNTS(a, ct, 0, 5);
	ct->doorbell[CT_ADD_SUCCESS] = 2;
	ct->doorbell[CT_ZERO_FAILURE] = 0;
	CHECK_COUNTS(a, ct, 2, 0);
	CHECK_COUNTS(a, other, 0, 0);
}

TEST(commands_set_and_increment_a_counter)
{
	volatile uint64_t *old;
	struct cxi_ct *ct;

	endpoints_open(&a, &b);
	ct = counter_open(a);
	command(OP_CT_SET, ct, CT_VALUE(1000, 9) | CT_SET_SUCCESS);
	CHECK_COUNTS(a, ct, 1000, 0);
	command(OP_CT_SET, ct, CT_VALUE(7, 3) | CT_SET_FAILURE);
	CHECK_COUNTS(a, ct, 1000, 3);
	command(OP_CT_INC, ct, CT_VALUE(24, 0) | CT_SET_SUCCESS);
	command(OP_CT_INC, ct, CT_VALUE(0, 2) | CT_SET_FAILURE);
	CHECK_COUNTS(a, ct, 1024, 5);

	old = ct->wb;
	CHECK_CXI(cxil_ct_wb_update(ct, pages(PAGE) + PAGE - 8));
	*old = 0;
	CHECK_COUNTS(a, ct, 1024, 5);
	CHECK_EQ(*old, 0);
}

TEST(counters_count_operations_bytes_and_failures)
{
	const struct {
		enum cmd_op opcode;
		enum request_flags flags;
		uint64_t counted;
	} cases[] = {
		{ OP_PUT, 0, 0 }, { OP_PUT, CT_ACK, 1 }, { OP_PUT, CT_SEND, 1 },
		{ OP_PUT, CT_SEND | CT_ACK, 2 }, { OP_PUT, CT_REPLY, 0 },
		{ OP_PUT, CT_ACK | CT_BYTES, LENGTH }, { OP_GET, CT_REPLY, 1 },
		{ OP_GET, CT_ACK, 0 }, { OP_GET, CT_REPLY | CT_BYTES, LENGTH },
	};
	struct cxi_ct *sent, *received[2];
	struct target_command les[2];
	struct dma_command request;
	struct pte portals[2];
	uint64_t total = 0;

	endpoints_open(&a, &b);
	sent = counter_open(a);
	for (int bytes = 0; bytes < 2; bytes++) {
		portals[bytes] = portal_open(b, bytes, PTE_MATCHING);
		received[bytes] = counter_open(b);
		les[bytes] = entry(b, portals[bytes], 0, LENGTH,
				   LE_PUT | LE_GET | LE_CT_COMM | (bytes ? LE_CT_BYTES : 0));
		les[bytes].ct = received[bytes]->ctn;
		LINK(b, les[bytes]);
	}

	for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
		test_note("case %zu", i / 2);
		request = request_to(a, portals[i % 2], cases[i / 2].opcode, 0, 0, LENGTH);
		request.flags |= cases[i / 2].flags;
		request.ct = sent->ctn;
		send_request(a, &request, FULL_DMA);
		EXPECT_INITIATOR(a->eq, completion(&request));
		EXPECT_TARGET(b->target_eq, arrival(a, &request, &les[i % 2]));
		total += cases[i / 2].counted;
		CHECK_COUNTS(a, sent, total, 0);
		CHECK_COUNTS(b, received[i % 2], (i / 2 + 1) * (i % 2 ? LENGTH : 1), 0);
	}

	request = request_to(a, portal_address(b, 9), OP_PUT, 0, 0, LENGTH);
	request.flags |= CT_ACK | CT_BYTES;
	request.ct = sent->ctn;
	send_request(a, &request, FULL_DMA);
	EXPECT_INITIATOR(a->eq, refusal(&request, RC_PTLTE_NOT_FOUND));
	CHECK_COUNTS(a, sent, total, 1);
}

TEST(events_are_triggered_in_the_order_of_their_thresholds)
{
	struct ct_command event = ct_command(OP_TRIG_EVENT, NULL, 0);
	struct cxi_ct *ct;

	endpoints_open(&a, &b);
	ct = counter_open(a);
	trigger(event, ct, 30);
	trigger(event, ct, 10);
	trigger(event, ct, 20);
	ct->doorbell[CT_ADD_SUCCESS] = 9;
	EXPECT_NO_EVENT(a->eq);

	/* libfabric waits for a counter by the write-back that comes with this event. */
	*ct->wb = 0;
	ct->doorbell[CT_ADD_SUCCESS] = 1;
	EXPECT_TRIGGER(a->eq, ct, 10);
	POLL_UNTIL(*ct->wb);
	CHECK_EQ(*ct->wb, CT_WRITTEN | 10);

	ct->doorbell[CT_ADD_SUCCESS] = 100;
	EXPECT_TRIGGER(a->eq, ct, 20);
	EXPECT_TRIGGER(a->eq, ct, 30);
	trigger(event, ct, 110);
	EXPECT_TRIGGER(a->eq, ct, 110);

	trigger(event, ct, 111);
	command(OP_CT_CANCEL, ct, 0);
	CHECK_EQ(wait_event(a->eq).trigger.return_code, RC_CANCELED);
	ct->doorbell[CT_ADD_SUCCESS] = 1;
	EXPECT_NO_EVENT(a->eq);
}

TEST(a_counter_triggers_changes_to_another)
{
	struct cxi_ct *first, *second;

	endpoints_open(&a, &b);
	first = counter_open(a);
	second = counter_open(a);
	trigger(ct_command(OP_TRIG_SET, second, 50 | CT_SET_SUCCESS), first, 1);
	trigger(ct_command(OP_TRIG_INC, second, 7 | CT_SET_SUCCESS), first, 2);
	trigger(ct_command(OP_TRIG_EVENT, NULL, 0), second, 57);
	CHECK_COUNTS(a, second, 0, 0);
	first->doorbell[CT_ADD_SUCCESS] = 1;
	POLL_UNTIL(counter_read(a, second) == 50);
	EXPECT_NO_EVENT(a->eq);
	first->doorbell[CT_ADD_SUCCESS] = 1;
	EXPECT_TRIGGER(a->eq, second, 57);
	CHECK_COUNTS(a, second, 57, 0);
}

/* One doorbell starts a put, whose ACK starts an atomic on its data, whose ACK starts a get. */
TEST(a_chain_of_triggered_transfers)
{
	struct ct_command steps[3];
	struct target_command le;
	struct pte portal;
	struct cxi_ct *ct;
	uint64_t *words;

	endpoints_open(&a, &b);
	words = (uint64_t *)a->buf;
	ct = counter_open(a);
	portal = portal_open(b, 0, PTE_MATCHING);
	le = entry(b, portal, 0, LENGTH, LE_PUT | LE_GET);
	LINK(b, le);

	for (int i = 0; i < 3; i++)
		steps[i] = ct_command(OP_TRIG_DMA, NULL, 0);
	steps[0].embedded.dma = request_to(a, portal, OP_PUT, 0, 0, 8);
	steps[1].embedded = atomic_to(a, portal, false, AMO_SUM, UINT64, 8, 0);
	steps[2].embedded.dma = request_to(a, portal, OP_GET, 16, 0, 8);
	for (int i = 2; i >= 0; i--) {
		steps[i].embedded.dma.flags |= CT_ACK | CT_REPLY;
		steps[i].embedded.dma.ct = ct->ctn;
		trigger(steps[i], ct, i + 1);
	}
	EXPECT_NO_EVENT(b->target_eq);

	/* They read their data when they start. */
	words[0] = 1000;
	words[1] = 234;
	ct->doorbell[CT_ADD_SUCCESS] = 1;
	for (int i = 0; i < 3; i++) {
		struct target_event event = arrival(a, &steps[i].embedded.dma, &le);

		event.atomic_op = steps[i].embedded.atomic_op;
		event.atomic_type = steps[i].embedded.atomic_type;
		EXPECT_INITIATOR(a->eq, completion(&steps[i].embedded.dma));
		EXPECT_TARGET(b->target_eq, event);
	}
	CHECK_EQ(words[2], 1234);
	CHECK_COUNTS(a, ct, 4, 0);
}
