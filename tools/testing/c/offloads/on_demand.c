// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* On-demand regions: each operation faults its pages in, and loses those that the process does. */

#include <sys/mman.h>

#include "rig.h"

#define SIZE	(4 << 20)
#define LENGTH	300000

static void open_pair(struct end **a, struct end **b, enum ibv_qp_type type, bool implicit)
{
	*a = end_open((struct options){ .type = type, .size = SIZE });
	*b = end_open((struct options){ .type = type, .size = SIZE, .context = far_context() });
	end_page_on_demand(*a, implicit);
	end_page_on_demand(*b, implicit);
	pair_connect(*a, *b);
}

static void each_rc_operation(bool implicit)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct end *a, *b;

	open_pair(&a, &b, IBV_QPT_RC, implicit);
	fill(a->buf + 7, LENGTH, 1);
	post_receive(b, 1, 7, LENGTH);
	post_op(a, IBV_WR_SEND, 2, 7, LENGTH);
	CHECK_EQ(EXPECT(b->cq, 1, IBV_WC_SUCCESS).byte_len, LENGTH);
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf + 7, LENGTH, 1);

	/* Across the end of a block of 2 MiB, wherever that is. */
	fill(a->buf + (1 << 19), 2 << 20, 2);
	post_op(a, IBV_WR_RDMA_WRITE, 3, 1 << 19, 2 << 20);
	EXPECT(a->cq, 3, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf + (1 << 19), 2 << 20, 2);

	fill(b->buf + (3 << 20), LENGTH, 3);
	post_op(a, IBV_WR_RDMA_READ, 4, 3 << 20, LENGTH);
	EXPECT(a->cq, 4, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf + (3 << 20), LENGTH, 3);

	/* An atomic that meets a fault at either end is executed once. */
	*(uint64_t *)(b->buf + SIZE - 8) = 40;
	sge = piece(a, SIZE - 8, 8);
	wr = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 5, &sge, SIZE - 8);
	wr.wr.atomic.compare_add = 2;
	RUN(a, &wr, IBV_WC_SUCCESS);
	CHECK_EQ(*(uint64_t *)(a->buf + SIZE - 8), 40);
	CHECK_EQ(*(uint64_t *)(b->buf + SIZE - 8), 42);

	ibv_wr_start(a->qpx);
	a->qpx->wr_id = 6;
	a->qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(a->qpx, a->peer.rkey, a->peer.addr + SIZE - 2 * PAGE, "12345678");
	a->qpx->wr_id = 7;
	ibv_wr_flush(a->qpx, a->peer.rkey, a->peer.addr + SIZE - 4 * PAGE, PAGE, IBV_FLUSH_GLOBAL,
		     IBV_FLUSH_RANGE);
	CHECK_OK(ibv_wr_complete(a->qpx));
	EXPECT(a->cq, 6, IBV_WC_SUCCESS);
	EXPECT(a->cq, 7, IBV_WC_SUCCESS);
	CHECK(!memcmp(b->buf + SIZE - 2 * PAGE, "12345678", 8));
}

TEST(on_demand_rc)
{
	each_rc_operation(false);
}

TEST(on_demand_implicit)
{
	each_rc_operation(true);
}

TEST(on_demand_datagrams_wait_for_their_pages)
{
	struct end *a, *b;

	open_pair(&a, &b, IBV_QPT_UD, false);
	for (int i = 0; i < 8; i++) {
		fill(a->buf + i * 4 * PAGE, PAGE, i);
		post_receive(b, i, i * 4 * PAGE, PAGE + GRH_SIZE);
	}
	for (int i = 0; i < 8; i++)
		post_op(a, IBV_WR_SEND, i, i * 4 * PAGE, PAGE);
	for (int i = 0; i < 8; i++) {
		EXPECT(b->cq, i, IBV_WC_SUCCESS);
		CHECK_FILLED(b->buf + i * 4 * PAGE + GRH_SIZE, PAGE, i);
	}
}

TEST(on_demand_pins_nothing)
{
	struct end *a, *b;
	long pinned;

	pair_open(&a, &b, (struct options){ .size = SIZE });
	pinned = pinned_kib();
	end_page_on_demand(b, false);
	a->peer = b->self;
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, SIZE);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_EQ(pinned_kib(), pinned - SIZE / 1024);
}

TEST(on_demand_follows_the_address_space)
{
	struct end *a, *b;

	open_pair(&a, &b, IBV_QPT_RC, false);

	/* The device first has the zero page, which a write must leave alone. */
	fill(a->buf, PAGE, 1);
	post_op(a, IBV_WR_RDMA_READ, 1, 0, PAGE);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_BYTES(a->buf, PAGE, 0);
	for (int i = 2; i < 5; i++) {
		fill(a->buf, PAGE, i);
		post_op(a, IBV_WR_RDMA_WRITE, i, 0, PAGE);
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		CHECK_FILLED(b->buf, PAGE, i);
		CHECK_BYTES(b->buf + PAGE, PAGE, 0);
		CHECK(!madvise(b->buf, PAGE, MADV_DONTNEED));
	}

	/* Each was mapped for the device just before. */
	post_op(a, IBV_WR_RDMA_WRITE, 5, 0, 3 * PAGE);
	EXPECT(a->cq, 5, IBV_WC_SUCCESS);
	CHECK(!mprotect(b->buf, PAGE, PROT_READ) && !munmap(b->buf + 2 * PAGE, PAGE));
	fill(a->buf, PAGE, 6);
	post_op(a, IBV_WR_RDMA_WRITE, 6, 0, PAGE);
	EXPECT(a->cq, 6, IBV_WC_REM_ACCESS_ERR);
	CHECK_FILLED(b->buf, PAGE, 4);

	pair_reconnect(a, b);
	post_op(a, IBV_WR_RDMA_READ, 7, 0, 2 * PAGE);
	EXPECT(a->cq, 7, IBV_WC_SUCCESS);
	post_op(a, IBV_WR_RDMA_READ, 8, 0, 3 * PAGE);
	EXPECT(a->cq, 8, IBV_WC_REM_ACCESS_ERR);

	pair_reconnect(a, b);
	post_op(b, IBV_WR_RDMA_WRITE, 9, 2 * PAGE, 8);
	EXPECT(b->cq, 9, IBV_WC_LOC_PROT_ERR);
}

TEST(on_demand_advice)
{
	const int write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, wait = IBV_ADVISE_MR_FLAG_FLUSH;
	struct ibv_mr *read_only, *pinned;
	unsigned char resident;
	struct ibv_sge sge;
	struct end *a, *b;
	uint64_t faults;

	open_pair(&a, &b, IBV_QPT_RC, false);
	sge = piece(b, 0, LENGTH);
	CHECK_OK(ibv_advise_mr(b->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, wait, &sge, 1));
	CHECK(!mincore(b->buf, PAGE, &resident) && !resident);
	CHECK_OK(ibv_advise_mr(b->pd, write, wait, &sge, 1));
	fill(a->buf, LENGTH, 1);
	sge = piece(a, 0, LENGTH);
	CHECK_OK(ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, wait, &sge, 1));
	faults = counter("page_faults");
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, LENGTH);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, LENGTH, 1);
	CHECK_EQ(counter("page_faults"), faults);

	sge = piece(a, SIZE - PAGE, PAGE);
	CHECK_OK(ibv_advise_mr(a->pd, write, 0, &sge, 1));
	for (double end = seconds() + PATIENCE_SECONDS; !resident; usleep(1000))
		CHECK(!mincore(a->buf + SIZE - PAGE, PAGE, &resident) && seconds() < end);

	CHECK_ERR(ibv_advise_mr(b->pd, write, wait, &sge, 1), ENOENT);
	sge.length++;
	CHECK_ERR(ibv_advise_mr(a->pd, write, 0, &sge, 1), EFAULT);
	read_only = MUST(ibv_reg_mr(a->pd, a->buf, PAGE, IBV_ACCESS_ON_DEMAND));
	pinned = MUST(ibv_reg_mr(a->pd, a->buf, PAGE, IBV_ACCESS_LOCAL_WRITE));
	sge = (struct ibv_sge){ (uintptr_t)a->buf, PAGE, read_only->lkey };
	CHECK_ERR(ibv_advise_mr(a->pd, write, wait, &sge, 1), EPERM);
	sge.lkey = pinned->lkey;
	CHECK_ERR(ibv_advise_mr(a->pd, write, wait, &sge, 1), ENOENT);
	CHECK(!munmap(a->buf + PAGE, PAGE));
	sge = piece(a, PAGE, 1);
	CHECK_ERR(ibv_advise_mr(a->pd, write, wait, &sge, 1), EFAULT);
}

TEST(on_demand_comes_and_goes_with_reregistration)
{
	const int rights = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	for (int i = 0; i < 4; i++) {
		struct ibv_sge sge = piece(b, 0, 8);
		bool on_demand = i != 2;

		CHECK_OK(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				      rights | (on_demand ? IBV_ACCESS_ON_DEMAND : 0)));
		fill(a->buf, a->size, i);
		post_op(a, IBV_WR_RDMA_WRITE, i, 0, a->size);
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		CHECK_FILLED(b->buf, b->size, i);
		CHECK_ERR(ibv_advise_mr(b->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1),
			  on_demand ? 0 : ENOENT);
	}
}
