// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* As many objects as the device advertises can exist, and one more is refused. */

#include "rig.h"

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static void *buf;

static void *make_pd(void)
{
	return ibv_alloc_pd(shared_context());
}

static void *make_cq(void)
{
	return ibv_create_cq(shared_context(), 1, NULL, NULL, 0);
}

static void *make_mr(void)
{
	return ibv_reg_mr(pd, buf, 1, IBV_ACCESS_REMOTE_READ);
}

static void *make_mw(void)
{
	return ibv_alloc_mw(pd, IBV_MW_TYPE_1);
}

static void *make_ah(void)
{
	return ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = PORT });
}

static void *make_srq(void)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
}

static void *make_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 1, 1, 1, 1 },
		.qp_type = IBV_QPT_UD,
	};

	return ibv_create_qp(pd, &attr);
}

/* Returns the last object, whose destruction must make room for another. */
static void *exhaust(void *(*make)(void), int limit, int at_least)
{
	void *last = NULL;

	CHECK(limit >= at_least);
	for (int i = 0; i < limit; i++) {
		last = make();
		if (!last)
			FAIL("object %d of %d: %m", i + 1, limit);
	}
	CHECK_NULL(make(), ENOMEM);
	return last;
}

#define REACH(make, destroy, field, at_least) \
	(CHECK_OK(destroy(exhaust(make, device_attr(shared_context()).field, at_least))), \
	 MUST(make()))

TEST(max_pd)
{
	REACH(make_pd, ibv_dealloc_pd, max_pd, 1024);
}

TEST(max_cq)
{
	REACH(make_cq, ibv_destroy_cq, max_cq, 4096);
}

TEST(max_qp)
{
	pd = MUST(make_pd());
	cq = MUST(make_cq());
	REACH(make_qp, ibv_destroy_qp, max_qp, 4096);
}

TEST(max_srq)
{
	pd = MUST(make_pd());
	REACH(make_srq, ibv_destroy_srq, max_srq, 1);
}

TEST(max_mr)
{
	pd = MUST(make_pd());
	buf = pages(PAGE);
	REACH(make_mr, ibv_dereg_mr, max_mr, 65536);
}

TEST(max_mw)
{
	pd = MUST(make_pd());
	REACH(make_mw, ibv_dealloc_mw, max_mw, 1);
}

TEST(max_ah)
{
	pd = MUST(make_pd());
	REACH(make_ah, ibv_destroy_ah, max_ah, 1);
}

static int join(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x12, [14] = group >> 8, [15] = group } };

	return ibv_attach_mcast(qp, &gid, 0xc000 + group);
}

TEST(max_mcast_grp)
{
	int limit = device_attr(shared_context()).max_mcast_grp;
	struct ibv_qp *qp;

	pd = MUST(make_pd());
	cq = MUST(make_cq());
	qp = MUST(make_qp());
	for (int group = 0; group < limit; group++)
		CHECK_OK(join(qp, group));
	CHECK_ERR(join(qp, limit), ENOMEM);
}

TEST(max_mcast_qp_attach)
{
	int limit = device_attr(shared_context()).max_mcast_qp_attach;

	pd = MUST(make_pd());
	cq = MUST(make_cq());
	for (int i = 0; i < limit; i++)
		CHECK_OK(join(MUST(make_qp()), 0));
	CHECK_ERR(join(MUST(make_qp()), 0), ENOMEM);
}
