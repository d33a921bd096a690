// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Traffic into on-demand regions while their process changes its address space, and while its pages
 * are swapped out and moved. It needs root and swap.
 *
 * One region keeps its contents throughout, and all that is written there is checked. The other
 * keeps losing its pages while WRITEs stream into it, and each page that it has lost is watched.
 */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "rig.h"

#define SIZE		(32 * PAGE)
#define FILLER_SIZE	(4096 * PAGE)
#define DEFAULT_ROUNDS	12
#define CANARY		0xc5
#define WATCH_US	20000
#define ANONYMOUS	(MAP_PRIVATE | MAP_ANONYMOUS)

static struct end *checker, *kept, *writer, *losing;
static atomic_bool done;
static atomic_uint checked, written, refused;
/* Odd while the region may lack a page or the right to write it. */
static atomic_uint phase;

static struct ibv_wc sleep_for_wc(struct ibv_cq *cq)
{
	double end = seconds() + 3 * PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc)) {
		CHECK(seconds() < end);
		usleep(200);
	}
	return wc;
}

static void *check_traffic(void *unused)
{
	while (!done) {
		fill(checker->buf, SIZE, checked);
		post_op(checker, IBV_WR_RDMA_WRITE, 0, 0, SIZE);
		CHECK_EQ(sleep_for_wc(checker->cq).status, IBV_WC_SUCCESS);
		CHECK_FILLED(kept->buf, SIZE, checked);

		fill(kept->buf, SIZE, ~checked);
		post_op(checker, IBV_WR_RDMA_READ, 0, 0, SIZE);
		CHECK_EQ(sleep_for_wc(checker->cq).status, IBV_WC_SUCCESS);
		CHECK_FILLED(checker->buf, SIZE, ~checked);
		checked++;
	}
	return NULL;
}

/* Each WRITE has other bytes than the last, and none has the canary's. */
static void *stream(void *unused)
{
	while (!done) {
		unsigned int before = phase;
		struct ibv_wc wc;

		memset(writer->buf, (written + refused) % 128, SIZE);
		post_op(writer, IBV_WR_RDMA_WRITE, 0, 0, SIZE);
		wc = sleep_for_wc(writer->cq);
		if (wc.status == IBV_WC_SUCCESS) {
			written++;
			continue;
		}
		CHECK_EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
		CHECK(before % 2 || before != phase);
		pair_reconnect(writer, losing);
		refused++;
	}
	return NULL;
}

/* Waits for a whole attempt of a thread to be counted. */
static void await(atomic_uint *count)
{
	for (unsigned int before = *count; *count - before < 2;)
		usleep(500);
}

/* Checks that memory keeps what it has now, until traffic has been counted or else for a while. */
static void watch(const uint8_t *memory, atomic_uint *count)
{
	static uint8_t before[SIZE];

	memcpy(before, memory, SIZE);
	if (count)
		await(count);
	else
		usleep(WATCH_US);
	CHECK(!memcmp(before, memory, SIZE));
}

/* Takes pages from the allocator, which gives those first that were freed last, and watches them. */
static void watch_freed_pages(atomic_uint *count)
{
	static uint8_t fresh[SIZE] __attribute__((aligned(PAGE)));

	memset(fresh, CANARY, SIZE);
	await(count);
	CHECK_BYTES(fresh, SIZE, CANARY);
	CHECK(!madvise(fresh, SIZE, MADV_DONTNEED));
}

static void map_again(void)
{
	CHECK(mmap(losing->buf, SIZE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
	      losing->buf);
	phase++;
}

static void by_munmap(void)
{
	phase++;
	CHECK(!munmap(losing->buf, SIZE));
	watch_freed_pages(&refused);
	map_again();
}

static void by_mremap(void)
{
	uint8_t *moved = pages(SIZE);

	phase++;
	CHECK(mremap(losing->buf, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	watch(moved, &refused);
	map_again();
	watch(moved, &written);
	CHECK(!munmap(moved, SIZE));
}

static void by_madvise(void)
{
	CHECK(!madvise(losing->buf, SIZE, MADV_DONTNEED));
	watch_freed_pages(&written);
}

static void by_mprotect(void)
{
	phase++;
	CHECK(!mprotect(losing->buf, SIZE, PROT_READ));
	watch(losing->buf, &refused);
	CHECK(!mprotect(losing->buf, SIZE, PROT_READ | PROT_WRITE));
	phase++;
}

static void by_fork(void)
{
	pid_t child = test_fork();

	if (!child) {
		watch(losing->buf, NULL);
		watch(kept->buf, NULL);
		_exit(0);
	}
	test_join(child);
}

static void by_swapping(void)
{
	CHECK(!madvise(kept->buf, SIZE, MADV_PAGEOUT) && !madvise(losing->buf, SIZE, MADV_PAGEOUT));
	watch_freed_pages(&written);
	await(&checked);
}

/* Compaction moves nothing unless memory has holes. The region's next pages are taken from those. */
static void by_compaction(void)
{
	uint8_t *filler = pages(FILLER_SIZE);

	CHECK(!madvise(filler, FILLER_SIZE, MADV_NOHUGEPAGE));
	memset(filler, 1, FILLER_SIZE);
	for (size_t offset = 0; offset < FILLER_SIZE; offset += 8 * PAGE)
		CHECK(!madvise(filler + offset, 4 * PAGE, MADV_DONTNEED));
	by_madvise();
	write_file("/proc/sys/vm/compact_memory", "1");
	watch_freed_pages(&written);
	CHECK(!munmap(filler, FILLER_SIZE));
}

static void churn(bool implicit)
{
	void (*const ways[])(void) = {
		by_munmap, by_mremap, by_madvise, by_mprotect, by_fork, by_swapping,
	};
	int rounds = test_argc ? atoi(test_argv[0]) : DEFAULT_ROUNDS;
	pthread_t threads[2];

	checker = end_open((struct options){ .size = SIZE });
	kept = end_open((struct options){ .size = SIZE });
	writer = end_open((struct options){ .size = SIZE });
	losing = end_open((struct options){ .size = SIZE });
	/* Far from other mappings, so that none of those fills its place. */
	losing->buf = mmap((void *)(1UL << 44), SIZE, PROT_READ | PROT_WRITE,
			   ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	CHECK(losing->buf != MAP_FAILED);
	end_page_on_demand(checker, implicit);
	end_page_on_demand(kept, implicit);
	end_page_on_demand(losing, implicit);
	pair_connect(checker, kept);
	pair_connect(writer, losing);

	CHECK_OK(pthread_create(&threads[0], NULL, check_traffic, NULL));
	CHECK_OK(pthread_create(&threads[1], NULL, stream, NULL));
	for (int round = 0; round < rounds; round++) {
		for (size_t i = 0; i < COUNT_OF(ways); i++) {
			test_note("round %d, way %zu", round, i);
			await(&written);
			ways[i]();
		}
		if (round % 4 == 0)
			by_compaction();
	}
	done = true;
	for (int i = 0; i < 2; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	printf("%u checked, %u written, %u refused\n", checked, written, refused);
}

TEST(churn_explicit)
{
	churn(false);
}

TEST(churn_implicit)
{
	churn(true);
}
