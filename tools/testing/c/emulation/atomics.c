// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The NIC's atomics against the locked instructions of an emulated CPU. */

#include "rig.h"

#define DEPTH	256
#define BATCHES	200

/* The CPU counts in the low half of a word and the NIC in the high half. */
TEST(fetch_and_add_loses_nothing_to_the_cpu)
{
	uint64_t *word, by_cpu = 0, overlaps = 0;
	struct ibv_send_wr wrs[DEPTH];
	struct ibv_sge sge;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = DEPTH });
	CHECK_EQ(device_attr(a->context).atomic_cap, IBV_ATOMIC_GLOB);
	word = (uint64_t *)b->buf;
	sge = piece(a, 0, 8);
	for (int i = 0; i < DEPTH; i++) {
		wrs[i] = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, i, &sge, 0);
		wrs[i].wr.atomic.compare_add = 1ULL << 32;
		if (i < DEPTH - 1) {
			wrs[i].send_flags = 0;
			wrs[i].next = &wrs[i + 1];
		}
	}

	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t first, last = 0;
		struct ibv_send_wr *bad;

		CHECK_OK(ibv_post_send(a->qp, wrs, &bad));
		first = __atomic_load_n(word, __ATOMIC_SEQ_CST);
		for (int i = 0; i < 20000; i++, by_cpu++)
			last = __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST);
		overlaps += first >> 32 != last >> 32;
		EXPECT(a->cq, DEPTH - 1, IBV_WC_SUCCESS);
	}
	CHECK_EQ(*word >> 32, BATCHES * DEPTH);
	CHECK_EQ((uint32_t)*word, by_cpu);
	CHECK(overlaps);
}
