// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What an on-demand region costs, and what is counted for it. */

#include <sys/mman.h>

#include "rig.h"

#define TIB	(1UL << 40)
#define TOUCHED	256

static long free_kib(void)
{
	FILE *file;
	long kib;

	write_file("/proc/sys/vm/stat_refresh", "1");
	file = MUST(fopen("/proc/meminfo", "r"));
	CHECK_EQ(fscanf(file, "MemTotal: %*d kB MemFree: %ld", &kib), 1);
	fclose(file);
	return kib;
}

TEST(a_sparse_terabyte_costs_only_the_pages_touched)
{
	uint8_t *sparse = mmap(NULL, TIB, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct end *a = end_open((struct options){}), *b = end_open((struct options){});
	long before = free_kib(), used;

	CHECK(sparse != MAP_FAILED && !madvise(sparse, TIB, MADV_NOHUGEPAGE));
	end_page_on_demand(b, true);
	b->self.addr = (uintptr_t)sparse;
	pair_connect(a, b);
	for (size_t i = 0; i < TOUCHED; i++) {
		struct ibv_sge sge = piece(a, 0, PAGE);
		struct ibv_send_wr wr = request(a, IBV_WR_RDMA_WRITE, i, &sge, i * (TIB / TOUCHED));

		fill(a->buf, PAGE, i);
		RUN(a, &wr, IBV_WC_SUCCESS);
	}
	for (size_t i = 0; i < TOUCHED; i++)
		CHECK_FILLED(sparse + i * (TIB / TOUCHED), PAGE, i);

	/* Each has its page, two tables for the CPU and two for the device, and a record of 8 KiB. */
	used = before - free_kib();
	printf("%ld KiB for %d pages\n", used, TOUCHED);
	CHECK(used < TOUCHED * 96);
}

/* Faults 3 pages in, prefetches 5 and loses 2. Then it says "counted", and waits for a line. */
TEST(stays_to_be_counted)
{
	struct end *a = end_open((struct options){}), *b = end_open((struct options){});
	struct ibv_sge sge;

	end_page_on_demand(b, false);
	pair_connect(a, b);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 3 * PAGE);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	sge = piece(b, 8 * PAGE, 5 * PAGE);
	CHECK_OK(ibv_advise_mr(b->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			       &sge, 1));
	CHECK(!madvise(b->buf + PAGE, 4 * PAGE, MADV_DONTNEED));
	puts("counted");
	fflush(stdout);
	CHECK_EQ(getchar(), '\n');
}
