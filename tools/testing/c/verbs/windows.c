// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Memory windows of both types, and invalidation. */

#include "rig.h"

#define OFFSET	1000
#define LENGTH	500

static struct ibv_mw_bind_info range(struct end *b, unsigned int access)
{
	return (struct ibv_mw_bind_info){ b->mr, b->self.addr + OFFSET, LENGTH, access };
}

static uint32_t bind_window(struct end *b, struct ibv_mw *mw, struct ibv_mw_bind_info info,
			    enum ibv_wc_status status)
{
	struct ibv_mw_bind bind = { 7, IBV_SEND_SIGNALED, info };
	struct ibv_send_wr wr = request(b, IBV_WR_BIND_MW, 7, NULL, 0);
	struct ibv_wc wc;

	if (mw->type == IBV_MW_TYPE_1) {
		CHECK_OK(ibv_bind_mw(b->qp, mw, &bind));
	} else {
		mw->rkey = ibv_inc_rkey(mw->rkey);
		wr.bind_mw.mw = mw;
		wr.bind_mw.rkey = mw->rkey;
		wr.bind_mw.bind_info = info;
		CHECK_OK(post(b->qp, &wr));
	}

	wc = EXPECT(b->cq, 7, status);
	CHECK(status || wc.opcode == IBV_WC_BIND_MW);
	return mw->rkey;
}

static void use(struct end *a, enum ibv_wr_opcode opcode, uint32_t rkey, size_t offset,
		uint32_t length, bool allowed)
{
	struct ibv_sge sge = piece(a, 0, length);
	struct ibv_send_wr wr = request(a, opcode, 1, &sge, offset);

	wr.wr.rdma.rkey = rkey;
	RUN(a, &wr, allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

/* The same through new QPs in the same domains, which a refusal may then break. */
static void use_elsewhere(struct end *a, struct end *b, enum ibv_wr_opcode opcode, uint32_t rkey,
			  size_t offset, uint32_t length, bool allowed)
{
	struct end *c = end_open((struct options){ .pd = a->pd });
	struct end *d = end_open((struct options){ .pd = b->pd });

	pair_connect(c, d);
	c->peer.addr = b->self.addr;
	use(c, opcode, rkey, offset, length, allowed);
	end_close(c);
	end_close(d);
}

TEST(window_type_1)
{
	struct ibv_mw_bind_info info;
	uint32_t first, second;
	struct end *a, *b;
	struct ibv_mw *mw;

	pair_open(&a, &b, (struct options){});
	mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
	use_elsewhere(a, b, IBV_WR_RDMA_READ, mw->rkey, OFFSET, 1, false);

	/* Its rights replace the region's. */
	info = range(b, IBV_ACCESS_REMOTE_WRITE);
	info.mr = MUST(ibv_reg_mr(b->pd, b->buf, PAGE,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	first = bind_window(b, mw, info, IBV_WC_SUCCESS);
	fill(a->buf, LENGTH, 1);
	use(a, IBV_WR_RDMA_WRITE, first, OFFSET, LENGTH, true);
	CHECK_FILLED(b->buf + OFFSET, LENGTH, 1);
	use_elsewhere(a, b, IBV_WR_RDMA_WRITE, first, OFFSET, 1, true);
	use_elsewhere(a, b, IBV_WR_RDMA_READ, first, OFFSET, 1, false);
	use_elsewhere(a, b, IBV_WR_RDMA_WRITE, first, OFFSET - 1, 1, false);
	use_elsewhere(a, b, IBV_WR_RDMA_WRITE, first, OFFSET + 1, LENGTH, false);
	CHECK_ERR(ibv_dereg_mr(info.mr), EBUSY);
	use(a, IBV_WR_RDMA_WRITE, first, OFFSET, LENGTH, true);

	second = bind_window(b, mw, range(b, IBV_ACCESS_REMOTE_READ), IBV_WC_SUCCESS);
	CHECK_OK(ibv_dereg_mr(info.mr));
	use_elsewhere(a, b, IBV_WR_RDMA_READ, first, OFFSET, 1, false);
	use(a, IBV_WR_RDMA_READ, second, OFFSET, LENGTH, true);

	bind_window(b, mw, (struct ibv_mw_bind_info){}, IBV_WC_SUCCESS);
	use_elsewhere(a, b, IBV_WR_RDMA_READ, second, OFFSET, 1, false);
	use_elsewhere(a, b, IBV_WR_RDMA_READ, mw->rkey, OFFSET, 1, false);

	second = bind_window(b, mw, range(b, IBV_ACCESS_REMOTE_READ), IBV_WC_SUCCESS);
	CHECK_OK(ibv_dealloc_mw(mw));
	use(a, IBV_WR_RDMA_READ, second, OFFSET, 1, false);
	end_close(b);
}

TEST(window_type_2)
{
	struct ibv_send_wr wr;
	struct end *a, *b;
	struct ibv_mw *mw;
	struct ibv_wc wc;
	uint32_t rkey;

	pair_open(&a, &b, (struct options){});
	mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_2));
	rkey = bind_window(b, mw, range(b, REMOTE_ACCESS), IBV_WC_SUCCESS);
	use(a, IBV_WR_RDMA_WRITE, rkey, OFFSET, LENGTH, true);
	use_elsewhere(a, b, IBV_WR_RDMA_WRITE, rkey, OFFSET, 1, false);

	wr = request(b, IBV_WR_LOCAL_INV, 2, NULL, 0);
	wr.invalidate_rkey = rkey;
	CHECK_EQ(RUN(b, &wr, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);

	rkey = bind_window(b, mw, range(b, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED), IBV_WC_SUCCESS);
	a->peer.addr = 0;
	fill(a->buf, LENGTH, 2);
	use(a, IBV_WR_RDMA_WRITE, rkey, 0, LENGTH, true);
	CHECK_FILLED(b->buf + OFFSET, LENGTH, 2);

	post_receive(b, 3, 0, 8);
	wr = request(a, IBV_WR_SEND_WITH_INV, 4, NULL, 0);
	wr.invalidate_rkey = rkey;
	RUN(a, &wr, IBV_WC_SUCCESS);
	wc = EXPECT(b->cq, 3, IBV_WC_SUCCESS);
	CHECK_EQ(wc.wc_flags, IBV_WC_WITH_INV);
	CHECK_EQ(wc.invalidated_rkey, rkey);
	use(a, IBV_WR_RDMA_WRITE, rkey, 0, 1, false);
}

TEST(binds_that_fail)
{
	struct ibv_mw_bind_info bad[5];
	struct ibv_send_wr wr;
	struct end *a, *b;
	struct ibv_mw *mw;

	pair_open(&a, &b, (struct options){});
	mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_2));
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		bad[i] = range(b, IBV_ACCESS_REMOTE_WRITE);
	bad[0].mr = MUST(ibv_reg_mr(b->pd, b->buf, PAGE, IBV_ACCESS_LOCAL_WRITE));
	bad[1].mr = MUST(ibv_reg_mr(b->pd, b->buf, PAGE, IBV_ACCESS_MW_BIND));
	bad[2].mr = MUST(ibv_reg_mr(a->pd, b->buf, PAGE, ALL_ACCESS));
	bad[3].length = b->size - OFFSET + 1;
	bad[4].length = -OFFSET;

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		test_note("bind %zu", i);
		bind_window(b, mw, bad[i], IBV_WC_MW_BIND_ERR);
		pair_reconnect(a, b);
	}

	test_note("a bound window");
	bind_window(b, mw, range(b, REMOTE_ACCESS), IBV_WC_SUCCESS);
	bind_window(b, mw, range(b, REMOTE_ACCESS), IBV_WC_MW_BIND_ERR);
	pair_reconnect(a, b);

	wr = request(b, IBV_WR_BIND_MW, 1, NULL, 0);
	wr.bind_mw.mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
	wr.bind_mw.bind_info = range(b, REMOTE_ACCESS);
	CHECK_ERR(post(b->qp, &wr), EINVAL);
}

TEST(a_region_cannot_be_invalidated)
{
	struct ibv_send_wr wr;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	wr = request(b, IBV_WR_LOCAL_INV, 1, NULL, 0);
	wr.invalidate_rkey = b->mr->rkey;
	RUN(b, &wr, IBV_WC_MW_BIND_ERR);
	pair_reconnect(a, b);

	post_receive(b, 2, 0, 8);
	wr.opcode = IBV_WR_SEND_WITH_INV;
	RUN(a, &wr, IBV_WC_REM_INV_REQ_ERR);
	pair_reconnect(a, b);
	use(a, IBV_WR_RDMA_WRITE, b->mr->rkey, 0, 8, true);
}
