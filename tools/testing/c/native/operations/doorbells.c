// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* How the device learns of a command, and how a process that sleeps learns of an event. */

#include <poll.h>

#include "request.h"

/* Long enough for the model to fall asleep. */
#define IDLE_US		400000
/* It must then notice a doorbell well within this time, even on a busy host. */
#define WAKE_SECONDS	1

static struct endpoint *a, *b;
static struct pte portal;
static struct target_command le;

static void open_portal(void)
{
	portal = portal_open(b, 0, 0);
	le = entry(b, portal, 0, PAGE, LE_PUT | LE_GET);
	LINK(b, le);
}

static void put_by(void (*doorbell)(struct cxi_cq *cq))
{
	struct dma_command put = request_to(a, portal, OP_PUT, 0, 64, 100);

	fill(a->buf, 100, put.header_data);
	emit_request(a, &put, FULL_DMA);
	doorbell(a->txq);
	EXPECT_INITIATOR(a->eq, completion(&put));
	EXPECT_TARGET(b->target_eq, arrival(a, &put, &le));
	CHECK_FILLED(b->buf + 64, 100, put.header_data);
}

/* The ring wraps twice, with commands of both sizes in even and odd slots. */
TEST(low_latency_doorbells)
{
	struct dma_atomic_command sum;
	struct target_event event;
	uint64_t sums = 0;

	endpoints_open(&a, &b);
	open_portal();
	sum = atomic_to(a, portal, false, AMO_SUM, UINT64, PAGE, 0);
	*(uint64_t *)(a->buf + PAGE) = 1;
	event = arrival(a, &sum.dma, &le);
	event.atomic_op = AMO_SUM;
	event.atomic_type = UINT64;

	for (int i = 0; i < 400; i++) {
		void (*doorbell)(struct cxi_cq *) = i % 37 == 36 ? ring : ring_low_latency;

		test_note("command %d, in slot %lu", i, a->txq->wp32 / 2);
		/* Later ones are all the same, so that a window gets the bytes that it had. */
		if (i < 300 && random_below(2)) {
			put_by(doorbell);
			continue;
		}
		emit_atomic(a, &sum, FULL_DMA);
		doorbell(a->txq);
		EXPECT_INITIATOR(a->eq, completion(&sum.dma));
		EXPECT_TARGET(b->target_eq, event);
		CHECK_EQ(*(uint64_t *)b->buf, ++sums);
	}
	EXPECT_NO_EVENT(a->eq);
}

TEST(a_command_waits_for_its_doorbell)
{
	struct dma_command put;

	endpoints_open(&a, &b);
	open_portal();
	put = request_to(a, portal, OP_PUT, 0, 0, 8);
	emit_request(a, &put, FULL_DMA);
	EXPECT_NO_EVENT(b->target_eq);
	ring(a->txq);
	EXPECT_INITIATOR(a->eq, completion(&put));
}

/* The model looks into rings before their doorbells, for commands that came by a window. */
TEST(a_slot_can_be_cleared_before_it_is_filled)
{
	endpoints_open(&a, &b);
	open_portal();
	memset(a->txq->ring + a->txq->wp32 * HALF_SLOT, 0, SLOT);
	EXPECT_NO_EVENT(a->eq);
	CHECK(queue_is_empty(a->txq));
	put_by(ring);
}

#define AFTER_IDLING(statement) ({			\
	double start_;					\
	usleep(IDLE_US);				\
	start_ = seconds();				\
	statement;					\
	CHECK(seconds() - start_ < WAKE_SECONDS);	\
})

TEST(an_idle_device_notices_each_kind_of_doorbell)
{
	struct target_command second;

	endpoints_open(&a, &b);
	open_portal();
	second = entry(b, portal, PAGE, PAGE, LE_PUT);
	AFTER_IDLING(put_by(ring));
	AFTER_IDLING(put_by(ring_low_latency));
	AFTER_IDLING(LINK(b, second));
}

static bool wakes(struct cxil_wait_obj *wait, int milliseconds)
{
	struct pollfd file = { cxil_get_wait_obj_fd(wait), POLLPRI | POLLERR };
	int ready = poll(&file, 1, milliseconds);

	CHECK(ready >= 0);
	cxil_clear_wait_obj(wait);
	return ready;
}

static void set_interrupts(struct cxi_eq *eq, bool enabled)
{
	eq->sw_state = (eq->sw_state & ~EQ_INTERRUPT_DISABLE) | (enabled ? 0 : EQ_INTERRUPT_DISABLE);
	*eq->sw_state_addr = eq->sw_state;
}

TEST(a_wait_object_wakes_for_events)
{
	struct cxil_wait_obj *wait, *other;

	endpoints_open(&a, &b);
	CHECK_CXI(cxil_alloc_wait_obj(b->lni, &wait));
	CHECK_CXI(cxil_alloc_wait_obj(b->lni, &other));
	CHECK_CXI(try_eq(b->lni, wait, &b->target_eq));
	open_portal();
	usleep(IDLE_US / 4);
	cxil_clear_wait_obj(wait);
	CHECK(!wakes(wait, 20));

	for (int i = 0; i < 20; i++) {
		struct dma_command put = request_to(a, portal, OP_PUT, 0, 0, 8);
		bool enabled = i % 5 != 3;

		test_note("put %d", i);
		set_interrupts(b->target_eq, enabled);
		send_request(a, &put, FULL_DMA);
		if (enabled)
			CHECK(wakes(wait, 1000 * PATIENCE_SECONDS));
		EXPECT_INITIATOR(a->eq, completion(&put));
		if (!enabled)
			CHECK(!wakes(wait, 20));
		EXPECT_TARGET(b->target_eq, arrival(a, &put, &le));
	}
	CHECK(!wakes(other, 0));
}
