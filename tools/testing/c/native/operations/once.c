// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Many requests at a time take effect exactly once, and in order, also on a link that loses some. */

#include "request.h"

#define ROUNDS	60
#define WINDOW	48
#define CELL	32

/* Each addition fetches the number of those before it. */
TEST(additions_happen_exactly_once)
{
	struct dma_atomic_command sums[WINDOW];
	struct target_command le;
	struct endpoint *a, *b;
	struct pte portal;
	uint64_t done = 0;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, 0);
	le = entry(b, portal, 0, PAGE, LE_PUT | LE_GET | LE_SUCCESS_DISABLE);
	LINK(b, le);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < WINDOW; i++) {
			*(uint64_t *)(a->buf + i * CELL) = 1;
			sums[i] = atomic_to(a, portal, i % 3, AMO_SUM, UINT64, i * CELL, 0);
			emit_atomic(a, &sums[i], random_below(2) ? FULL_DMA : IMMEDIATE);
		}
		ring(a->txq);
		for (int i = 0; i < WINDOW; i++, done++) {
			EXPECT_INITIATOR(a->eq, completion(&sums[i].dma));
			if (i % 3)
				CHECK_EQ(*(uint64_t *)(a->buf + i * CELL + FETCHED_OFFSET), done);
		}
	}
	EXPECT_NO_EVENT(a->eq);
	CHECK_EQ(*(uint64_t *)b->buf, done);
}

/* One entry packs them, so a message that came twice or out of turn would shift all later ones. */
static void send_window(struct endpoint *a, struct endpoint *b, struct pte portal,
			const struct target_command *le, struct dma_command *puts)
{
	size_t used = 0;

	LINK(b, *le);
	for (int i = 0; i < WINDOW; i++) {
		bool small = random_below(2);
		uint32_t length = random_below(small ? MAX_UNRESTRICTED_IDC : i % 8 ? 1000 : 15000);

		puts[i] = request_to(a, portal, OP_PUT, used, 0, length);
		fill(a->buf + used, length, puts[i].header_data);
		emit_request(a, &puts[i], small ? SMALL_MESSAGE : FULL_DMA);
		used += length;
	}
	ring(a->txq);
}

static void check_window(struct endpoint *a, struct endpoint *b, const struct target_command *le,
			 const struct dma_command *puts)
{
	uint8_t *data = b->buf + BUFFER_SIZE / 2;

	for (int i = 0; i < WINDOW; i++) {
		struct target_event event = arrival(a, &puts[i], le);

		event.start = iova(b->md, data);
		EXPECT_INITIATOR(a->eq, completion(&puts[i]));
		EXPECT_TARGET(b->target_eq, event);
		CHECK_FILLED(data, puts[i].request_len, puts[i].header_data);
		data += puts[i].request_len;
	}
	submit_entry(b, OP_UNLINK, *le);
	EXPECT_ENTRY(b->target_eq, EVENT_UNLINK, le, RC_OK);
}

TEST(messages_arrive_exactly_once_and_in_order_both_ways)
{
	struct dma_command puts[2][WINDOW];
	struct target_command les[2];
	struct endpoint *ends[2];
	struct pte portals[2];

	endpoints_open(&ends[0], &ends[1]);
	for (int e = 0; e < 2; e++) {
		portals[e] = portal_open(ends[e], 0, PTE_MATCHING);
		les[e] = entry(ends[e], portals[e], BUFFER_SIZE / 2, BUFFER_SIZE / 2,
			       LE_PUT | LE_MANAGE_LOCAL);
	}
	for (int round = 0; round < ROUNDS / 2; round++) {
		test_note("round %d", round);
		for (int e = 0; e < 2; e++)
			send_window(ends[!e], ends[e], portals[e], &les[e], puts[e]);
		for (int e = 0; e < 2; e++)
			check_window(ends[!e], ends[e], &les[e], puts[e]);
	}
	for (int e = 0; e < 2; e++) {
		EXPECT_NO_EVENT(ends[e]->eq);
		EXPECT_NO_EVENT(ends[e]->target_eq);
	}
}
