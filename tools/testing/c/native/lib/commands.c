// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The writer's side of a command ring. */

#include "queues.h"

#define SPIN_SECONDS	200e-6
#define SLEEP_US	100
#define FIRST_HALF	(2 * FIRST_COMMAND_SLOT)
#define WINDOW_SLOTS	16

unsigned int last_command_slot;

void keep_waiting(double start, const char *what)
{
	double waited = seconds() - start;

	if (waited > PATIENCE_SECONDS)
		FAIL("%s did not come true", what);
	/* The model may need this CPU's core. */
	if (waited > SPIN_SECONDS)
		usleep(SLEEP_US);
}

bool queue_is_empty(struct cxi_cq *cq)
{
	return 2 * queue_status(cq)->rd_ptr == cq->wp32;
}

/* A slot always stays free, since equal pointers mean an empty ring. */
static size_t free_bytes(struct cxi_cq *cq)
{
	size_t halves = cq->size32 - FIRST_HALF;
	size_t used = (cq->wp32 + halves - 2 * queue_status(cq)->rd_ptr) % halves;

	return (halves - used) * HALF_SLOT - SLOT;
}

static void append(struct cxi_cq *cq, const void *bytes, size_t length, size_t size)
{
	uint8_t whole[4 * SLOT] = {};

	memcpy(whole, bytes, length < size ? length : size);
	POLL_UNTIL(free_bytes(cq) >= size);
	memcpy(cq->ring + cq->wp32 * HALF_SLOT, whole, size);
	cq->wp32 += size / HALF_SLOT;
	if (cq->wp32 == cq->size32)
		cq->wp32 = FIRST_HALF;
}

static void pad(struct cxi_cq *cq, size_t alignment, uint8_t noop)
{
	while (cq->wp32 * HALF_SLOT % alignment)
		append(cq, &noop, 1, COMMAND_BYTES(noop));
}

void emit_aligned(struct cxi_cq *cq, const void *bytes, size_t length, size_t size)
{
	/* The commands of counting events have a NOOP of their own. */
	if (COMMAND_TYPE(*(uint8_t *)bytes) == TYPE_CT && cq->wp32 % 2 == 0)
		pad(cq, size, COMMAND(TYPE_CT, SIZE_64, OP_NOOP));
	pad(cq, size, COMMAND(TYPE_IDC, SIZE_32, OP_NOOP));
	last_command_slot = cq->wp32 / 2;
	append(cq, bytes, length, size);
}

void emit(struct cxi_cq *cq, const void *command, size_t length)
{
	emit_aligned(cq, command, length, COMMAND_BYTES(*(uint8_t *)command));
}

static void finish_slot(struct cxi_cq *cq)
{
	pad(cq, SLOT, COMMAND(TYPE_IDC, SIZE_32, OP_NOOP));
	atomic_thread_fence(memory_order_seq_cst);
}

void ring(struct cxi_cq *cq)
{
	finish_slot(cq);
	cq->hw_wp32 = cq->wp32;
	*cq->wp_addr = cq->wp32 / 2;
}

void ring_low_latency(struct cxi_cq *cq)
{
	size_t halves = cq->size32 - FIRST_HALF, slot = cq->hw_wp32 / 2, slots;
	volatile uint64_t *window;
	const uint64_t *words;

	finish_slot(cq);
	slots = (cq->wp32 + halves - cq->hw_wp32) % halves / 2;
	CHECK(slots == 1 || slots == 2 + slot % 2);
	window = slots == 1 ? cq->ll_64 : slots == 2 ? cq->ll_128a : cq->ll_128u;
	/* The first of three slots is padding, and is not pushed. */
	if (slots == 3) {
		slot = slot + 1 == cq->size ? FIRST_COMMAND_SLOT : slot + 1;
		slots = 2;
	}

	words = cq->ring + slot * SLOT;
	window += slot % WINDOW_SLOTS * SLOT / sizeof(*words);
	for (size_t i = 0; i < slots * SLOT / sizeof(*words); i++)
		window[i] = words[i];
	cq->hw_wp32 = cq->wp32;
}

void select_profile(struct cxi_cq *cq, unsigned int lcid)
{
	struct lcid_command command = {
		.command = COMMAND(TYPE_CQ, SIZE_64, OP_LCID),
		.lcid = lcid,
		.noop = COMMAND(TYPE_CQ, SIZE_64, OP_NOOP),
	};

	emit_aligned(cq, &command, sizeof(command), sizeof(command));
	ring(cq);
}
