// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Every atomic operation on every type, in each form, against the reference. */

#include "reference.h"

/* So many go at once, each with its own values and its own cell of both buffers. */
#define LANES		12
#define CELL		64
#define UNTOUCHED	0xa5
/* The number of operations, comparisons and types that is_offered() allows together. */
#define OFFERED		165

static struct endpoint *a, *b;
static struct pte portal;
static struct target_command le;

struct lane {
	struct dma_atomic_command command;
	union value before, after;
	size_t target;
};

static void open_portal(void)
{
	endpoints_open(&a, &b);
	portal = portal_open(b, 1, 0);
	le = entry(b, portal, 0, PAGE, LE_PUT | LE_GET);
	LINK(b, le);
}

static struct lane start(struct operation o, enum format form, bool fetching, int number)
{
	size_t size = atomic_size(o.type), cell = number * CELL;
	struct lane lane = {
		.before = random_value(o.type),
		.target = cell + random_below(CELL / size) * size,
	};
	union value operand1 = random_value(o.type);
	union value operand2 = number % 4 ? random_value(o.type) : lane.before;

	lane.after = apply(o, lane.before, operand1, operand2);
	memcpy(b->buf + lane.target, &lane.before, size);
	memcpy(a->buf + cell, &operand1, size);
	lane.command = atomic_to(a, portal, fetching, o.op, o.type, cell, lane.target);
	lane.command.cswap_op = o.cswap;
	lane.command.dma.flags |= number % 3 ? 0 : RESTRICTED;
	memcpy(lane.command.operand2, &operand2, sizeof(operand2));
	emit_atomic(a, &lane.command, form);
	return lane;
}

static void finish(struct operation o, bool fetching, struct lane *lane, int number)
{
	struct target_event event = arrival(a, &lane->command.dma, &le);
	uint8_t *fetched = a->buf + number * CELL + FETCHED_OFFSET;
	size_t size = atomic_size(o.type);

	event.atomic_op = o.op;
	event.atomic_type = o.type;
	event.cswap_op = o.cswap;
	EXPECT_INITIATOR(a->eq, completion(&lane->command.dma));
	if (!(lane->command.dma.flags & RESTRICTED))
		EXPECT_TARGET(b->target_eq, event);

	if (memcmp(b->buf + lane->target, &lane->after, size))
		FAIL("%#lx did not become %#lx", lane->before.u64, lane->after.u64);
	memset(b->buf + lane->target, UNTOUCHED, size);
	CHECK_BYTES(b->buf + number * CELL, CELL, UNTOUCHED);

	if (fetching) {
		CHECK(!memcmp(fetched, &lane->before, size));
		memset(fetched, UNTOUCHED, size);
	}
	CHECK_BYTES(fetched, CELL - FETCHED_OFFSET, UNTOUCHED);
}

static void check(struct operation o, enum format form, bool fetching)
{
	struct lane lanes[LANES];

	test_note("operation %d, comparison %d, type %d", o.op, o.cswap, o.type);
	for (int i = 0; i < LANES; i++)
		lanes[i] = start(o, form, fetching, i);
	ring(a->txq);
	for (int i = 0; i < LANES; i++)
		finish(o, fetching, &lanes[i], i);
}

static void check_all(enum format form, bool fetching)
{
	struct operation o;
	int checked = 0;

	open_portal();
	random_seed(2 * form + fetching);
	memset(a->buf, UNTOUCHED, PAGE);
	memset(b->buf, UNTOUCHED, PAGE);
	for (o.type = INT8; o.type <= UINT128; o.type++)
		for (o.op = AMO_MIN; o.op <= AMO_AXOR; o.op++)
			for (o.cswap = 0; o.cswap <= (o.op == AMO_CSWAP ? CSWAP_GT : 0); o.cswap++)
				if (is_offered(o)) {
					check(o, form, fetching);
					checked++;
				}
	CHECK_EQ(checked, OFFERED);
	EXPECT_NO_EVENT(a->eq);
	EXPECT_NO_EVENT(b->target_eq);
}

TEST(dma_atomics)
{
	check_all(FULL_DMA, false);
}

TEST(fetching_dma_atomics)
{
	check_all(FULL_DMA, true);
}

TEST(immediate_atomics)
{
	check_all(IMMEDIATE, false);
}

TEST(fetching_immediate_atomics)
{
	check_all(IMMEDIATE, true);
}

TEST(bad_atomics_change_nothing)
{
	const struct {
		enum atomic_op op;
		enum atomic_type type;
		size_t offset;
		enum return_code code;
	} cases[] = {
		{ AMO_SUM, UINT64, 4, RC_AMO_ALIGN_ERROR },
		{ AMO_SUM, INT16, 1, RC_AMO_ALIGN_ERROR },
		{ AMO_BXOR, DOUBLE, 0, RC_AMO_INVAL_OP_ERROR },
		{ AMO_MAX, FLOAT_COMPLEX, 0, RC_AMO_INVAL_OP_ERROR },
	};

	open_portal();
	fill(a->buf, CELL, 1);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct dma_atomic_command atomic =
			atomic_to(a, portal, true, cases[i].op, cases[i].type, 0, cases[i].offset);

		test_note("case %zu", i);
		SUBMIT(a->txq, atomic);
		/* Only the target knows the alignment. */
		if (cases[i].code == RC_AMO_ALIGN_ERROR)
			EXPECT_INITIATOR(a->eq, refusal(&atomic.dma, cases[i].code));
		else
			EXPECT_INITIATOR(a->eq, local_failure(&atomic.dma, cases[i].code));
	}
	CHECK_FILLED(a->buf, CELL, 1);
	CHECK_BYTES(b->buf, PAGE, 0);
}
