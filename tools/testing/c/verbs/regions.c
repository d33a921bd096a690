// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Registration: translation, overlap, re-registration, pinning and fork. */

#include <sys/mman.h>

#include "rig.h"

#define HUGE_PAGE	(2 << 20)
#define WINDOW		256

static void access_remote(struct end *a, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t addr,
			  uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = piece(a, 0, length);
	struct ibv_send_wr wr = request(a, opcode, 1, &sge, 0);

	wr.wr.rdma.rkey = rkey;
	wr.wr.rdma.remote_addr = addr;
	RUN(a, &wr, status);
}

/* Numbers every boundary between pages, and reads each back through the device. */
static void check_translation(uint8_t *buf, size_t num_pages, size_t offset)
{
	struct end *a, *b;
	struct ibv_mr *mr;

	test_note("%zu pages at offset %zu", num_pages, offset);
	pair_open(&a, &b, (struct options){ .depth = WINDOW });
	mr = MUST(ibv_reg_mr(b->pd, buf + offset, num_pages * PAGE - offset - 1, ALL_ACCESS));
	for (uint32_t page = 1; page < num_pages; page++)
		memcpy(buf + (size_t)page * PAGE - 4, (uint32_t[]){ ~page, page }, 8);

	for (uint32_t first = 1; first < num_pages; first += WINDOW) {
		uint32_t count = num_pages - first < WINDOW ? num_pages - first : WINDOW;
		uint32_t *got = (uint32_t *)a->buf;

		ibv_wr_start(a->qpx);
		for (uint32_t i = 0; i < count; i++) {
			a->qpx->wr_flags = i == count - 1 ? IBV_SEND_SIGNALED : 0;
			ibv_wr_rdma_read(a->qpx, mr->rkey,
					 (uintptr_t)buf + (size_t)(first + i) * PAGE - 4);
			ibv_wr_set_sge(a->qpx, a->mr->lkey, a->self.addr + 8 * i, 8);
		}
		CHECK_OK(ibv_wr_complete(a->qpx));
		EXPECT(a->cq, 0, IBV_WC_SUCCESS);
		for (uint32_t i = 0; i < count; i++)
			CHECK(got[2 * i] == ~(first + i) && got[2 * i + 1] == first + i);
	}
	CHECK_OK(ibv_dereg_mr(mr));
}

TEST(page_tables_of_each_depth)
{
	static const size_t counts[] = { 2, 511, 512, 513, 262145 };

	for (size_t i = 0; i < COUNT_OF(counts); i++) {
		uint8_t *buf = pages(counts[i] * PAGE);

		madvise(buf, counts[i] * PAGE, MADV_NOHUGEPAGE);
		check_translation(buf, counts[i], 1 + 1000 * i);
		munmap(buf, counts[i] * PAGE);
	}
}

TEST(huge_pages)
{
	uint8_t *buf = mmap(NULL, 3 * HUGE_PAGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

	CHECK(buf != MAP_FAILED);
	check_translation(buf, 3 * HUGE_PAGE / PAGE, 0);
	check_translation(buf + 5 * PAGE, 2 * HUGE_PAGE / PAGE, 77);
}

TEST(a_chosen_iova)
{
	static const uint64_t bases[] = { 0, 0x7000, 1ULL << 63, -2ULL * PAGE };
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	for (size_t i = 0; i < COUNT_OF(bases); i++) {
		uint64_t iova = bases[i] + 40;
		struct ibv_mr *mr = MUST(ibv_reg_mr_iova(b->pd, b->buf + 40, PAGE, iova,
							 ALL_ACCESS));
		struct ibv_sge sge = { iova + 3, 100, mr->lkey };
		struct ibv_send_wr wr = request(b, IBV_WR_RDMA_WRITE, 1, &sge, PAGE);

		test_note("iova %#lx", iova);
		fill(a->buf, 100, i);
		access_remote(a, IBV_WR_RDMA_WRITE, mr->rkey, iova + 3, 100, IBV_WC_SUCCESS);
		CHECK_FILLED(b->buf + 43, 100, i);
		RUN(b, &wr, IBV_WC_SUCCESS);
		CHECK_FILLED(a->buf + PAGE, 100, i);

		access_remote(a, IBV_WR_RDMA_WRITE, mr->rkey, (uintptr_t)mr->addr, 1,
			      IBV_WC_REM_ACCESS_ERR);
		pair_reconnect(a, b);
	}
}

TEST(overlapping_regions_are_independent)
{
	struct ibv_mr *first, *second;
	struct end *a, *b;
	uint8_t *buf = pages(3 * PAGE);

	pair_open(&a, &b, (struct options){});
	first = MUST(ibv_reg_mr(b->pd, buf, 2 * PAGE, ALL_ACCESS));
	second = MUST(ibv_reg_mr(b->pd, buf + PAGE, 2 * PAGE, ALL_ACCESS));
	CHECK(first->rkey != second->rkey && first->lkey != second->lkey);
	CHECK_OK(ibv_dereg_mr(first));

	fill(a->buf, 2 * PAGE, 1);
	access_remote(a, IBV_WR_RDMA_WRITE, second->rkey, (uintptr_t)buf + PAGE, 2 * PAGE,
		      IBV_WC_SUCCESS);
	CHECK_FILLED(buf + PAGE, 2 * PAGE, 1);
}

TEST(reregistration)
{
	uint8_t *old = pages(PAGE), *new = pages(2 * PAGE);
	struct end *a, *b;
	struct ibv_mr *mr;
	uint32_t rkey;

	pair_open(&a, &b, (struct options){});
	mr = MUST(ibv_reg_mr(b->pd, old, PAGE, ALL_ACCESS));
	rkey = mr->rkey;
	fill(a->buf, 2 * PAGE, 1);

	CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new, 2 * PAGE, 0));
	CHECK_EQ(mr->rkey, rkey);
	access_remote(a, IBV_WR_RDMA_WRITE, rkey, (uintptr_t)new, 2 * PAGE, IBV_WC_SUCCESS);
	CHECK_FILLED(new, 2 * PAGE, 1);
	CHECK_BYTES(old, PAGE, 0);

	/* One that fails changes nothing. */
	munmap(old, PAGE);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, old, PAGE, 0),
		 IBV_REREG_MR_ERR_CMD);
	access_remote(a, IBV_WR_RDMA_READ, rkey, (uintptr_t)new, 8, IBV_WC_SUCCESS);

	CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			      IBV_ACCESS_REMOTE_READ));
	access_remote(a, IBV_WR_RDMA_READ, rkey, (uintptr_t)new, 8, IBV_WC_SUCCESS);
	access_remote(a, IBV_WR_RDMA_WRITE, rkey, (uintptr_t)new, 8, IBV_WC_REM_ACCESS_ERR);
	pair_reconnect(a, b);

	CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, a->pd, NULL, 0, 0));
	access_remote(b, IBV_WR_RDMA_READ, rkey, (uintptr_t)new, 8, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 8, 1);
	access_remote(a, IBV_WR_RDMA_READ, rkey, (uintptr_t)new, 8, IBV_WC_REM_ACCESS_ERR);
	CHECK_OK(ibv_dereg_mr(mr));
}

TEST(reregistration_cannot_make_read_only_memory_writable)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(shared_context()));
	uint8_t *buf = pages(PAGE);
	struct ibv_mr *mr;

	buf[0] = 1;
	CHECK(!mprotect(buf, PAGE, PROT_READ));
	mr = MUST(ibv_reg_mr(pd, buf, PAGE, IBV_ACCESS_REMOTE_READ));
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS),
		 IBV_REREG_MR_ERR_CMD);
	CHECK_OK(ibv_dereg_mr(mr));
}

TEST(deregistration_during_rnr_unpins)
{
	long baseline = pinned_kib();
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .size = 1 << 20 });
	CHECK(pinned_kib() >= baseline + 2048);
	fill(a->buf, PAGE, 1);
	post_op(a, IBV_WR_SEND, 1, 0, PAGE);
	EXPECT_NONE(a->cq);

	CHECK_OK(ibv_dereg_mr(a->mr));
	a->mr = NULL;
	post_receive(b, 2, 0, PAGE);
	EXPECT(a->cq, 1, IBV_WC_LOC_PROT_ERR);
	CHECK_BYTES(b->buf, PAGE, 0);

	end_close(a);
	end_close(b);
	CHECK_EQ(pinned_kib(), baseline);
}

static void send_and_check(struct end *a, struct end *b, uint32_t seed)
{
	post_receive(b, seed, 0, 2 * PAGE);
	EXPECT(a->cq, seed, IBV_WC_SUCCESS);
	EXPECT(b->cq, seed, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 2 * PAGE, seed);
}

/* The parent forks with a request in flight; the child does the same in a context of its own. */
static void fork_under_traffic(void)
{
	struct end *a, *b;
	pid_t child;

	pair_open(&a, &b, (struct options){});
	for (uint32_t round = 0; round < 4; round++) {
		fill(a->buf, 2 * PAGE, round);
		post_op(a, IBV_WR_SEND, round, 0, 2 * PAGE);

		child = test_fork();
		if (!child) {
			pair_open(&a, &b, (struct options){});
			fill(a->buf, 2 * PAGE, round);
			post_op(a, IBV_WR_SEND, round, 0, 2 * PAGE);
		}
		send_and_check(a, b, round);
		if (!child)
			_exit(0);
		test_join(child);
	}
}

TEST(fork)
{
	fork_under_traffic();
}

TEST(fork_with_fork_init)
{
	CHECK_OK(ibv_fork_init());
	fork_under_traffic();
}
