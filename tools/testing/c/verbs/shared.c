// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Shared receive queues and XRC. */

#include <fcntl.h>

#include "raw.h"

static struct ibv_srq *new_srq(uint32_t max_wr)
{
	struct ibv_srq_init_attr attr = { .attr = { max_wr, 1 } };

	return MUST(ibv_create_srq(MUST(ibv_alloc_pd(shared_context())), &attr));
}

/* b receives through the SRQ. */
static void open_shared(struct end **a, struct end **b, struct ibv_srq *srq, size_t size)
{
	*a = end_open((struct options){ .size = size, .depth = 64 });
	*b = end_open((struct options){ .size = size, .depth = 64, .pd = srq->pd, .srq = srq });
	pair_connect(*a, *b);
}

static void send_one(struct end *a, struct end *b, uint64_t wr_id)
{
	post_op(a, IBV_WR_SEND, 0, 0, 8);
	EXPECT(a->cq, 0, IBV_WC_SUCCESS);
	CHECK_EQ(EXPECT(b->cq, wr_id, IBV_WC_SUCCESS).qp_num, b->qp->qp_num);
}

/* One receive stays unpolled while the others are used many times over. */
TEST(srq_receives_complete_out_of_order)
{
	struct ibv_srq *srq = new_srq(3);
	struct end *a, *b, *c, *d;

	open_shared(&a, &b, srq, 0);
	open_shared(&c, &d, srq, 0);
	CHECK_ERR(ibv_post_recv(b->qp, &(struct ibv_recv_wr){}, &(struct ibv_recv_wr *){ NULL }),
		  EINVAL);

	fill(a->buf, 8, 99);
	post_receive(b, 99, 0, 8);
	post_op(a, IBV_WR_SEND, 0, 0, 8);
	EXPECT(a->cq, 0, IBV_WC_SUCCESS);

	post_receive(d, 0, 0, 8);
	for (int i = 0; i < 20; i++) {
		post_receive(d, i + 1, 8 * (i + 1), 8);
		CHECK_ERR(try_receive(d, 0, NULL, 0), ENOMEM);
		fill(c->buf, 8, i);
		send_one(c, d, i);
		CHECK_FILLED(d->buf + 8 * i, 8, i);
	}
	EXPECT(b->cq, 99, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 8, 99);
}

TEST(srq_limit)
{
	struct ibv_srq_attr attr = { .srq_limit = 9 };
	struct ibv_srq *srq = new_srq(8);
	struct end *a, *b;

	open_shared(&a, &b, srq, 0);
	for (int i = 0; i < 8; i++)
		post_receive(b, i, 0, 8);
	CHECK_ERR(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EINVAL);
	attr.srq_limit = 6;
	CHECK_OK(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));

	send_one(a, b, 0);
	send_one(a, b, 1);
	CHECK(!readable(b->context->async_fd, QUIET_US / 1000));
	send_one(a, b, 2);
	EXPECT_EVENT(b->context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	send_one(a, b, 3);
	CHECK(!readable(b->context->async_fd, QUIET_US / 1000));

	CHECK_OK(ibv_query_srq(srq, &attr));
	CHECK(attr.max_wr == 8 && attr.max_sge == 1 && attr.srq_limit == 0);
}

TEST(srq_resize_keeps_receives)
{
	struct ibv_srq_attr attr = { .max_wr = 3 };
	struct ibv_srq *srq = new_srq(4);
	struct end *a, *b;
	int posted, used = 0;

	open_shared(&a, &b, srq, 0);
	for (posted = 0; posted < 4; posted++)
		post_receive(b, posted, 0, 8);
	CHECK_ERR(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	send_one(a, b, used++);

	attr.max_wr = 100;
	CHECK_OK(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	while (posted < 101)
		post_receive(b, posted++, 0, 8);
	CHECK_ERR(try_receive(b, 0, NULL, 0), ENOMEM);
	while (used < 99)
		send_one(a, b, used++);

	attr.max_wr = 2;
	CHECK_OK(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	while (used < 120) {
		CHECK_ERR(try_receive(b, 0, NULL, 0), ENOMEM);
		send_one(a, b, used++);
		post_receive(b, posted++, 0, 8);
	}
	CHECK_OK(ibv_query_srq(srq, &attr));
	CHECK_EQ(attr.max_wr, 2);
}

TEST(a_qp_in_error_leaves_the_srq_alone)
{
	struct ibv_srq *srq = new_srq(4);
	struct end *a, *b, *c, *d;

	open_shared(&a, &b, srq, 0);
	open_shared(&c, &d, srq, 0);
	post_receive(d, 1, 0, 8);
	set_state(b->qp, IBV_QPS_ERR);
	EXPECT_EVENT(b->context, IBV_EVENT_QP_LAST_WQE_REACHED, b->qp);
	EXPECT_NONE(b->cq);
	send_one(c, d, 1);
	CHECK_ERR(ibv_destroy_srq(srq), EBUSY);
}

/* Whether a message had arrived, was arriving or had not begun. */
TEST(a_destroyed_qp_costs_the_srq_no_room)
{
	enum { SIZE = 16 << 20, DEPTH = 2 };
	struct ibv_srq *srq = new_srq(DEPTH);
	struct end *a, *b, *owner, *unused;

	open_shared(&unused, &owner, srq, SIZE);
	for (int round = 0; round < 8; round++) {
		struct ibv_sge sge = piece(unused, 0, round % 2 ? SIZE : 8);
		struct ibv_send_wr wr;
		int room = 0;

		a = end_open((struct options){ .pd = unused->pd });
		b = end_open((struct options){ .pd = srq->pd, .srq = srq });
		pair_connect(a, b);
		post_receive(owner, 0, 0, SIZE);
		wr = request(a, IBV_WR_SEND, 0, &sge, 0);
		CHECK_OK(post(a->qp, &wr));
		end_close(b);
		end_close(a);

		/* Full, it holds DEPTH receives that can all be used. */
		while (!try_receive(owner, 0, &(struct ibv_sge){ owner->self.addr, 8,
								 owner->mr->lkey }, 1))
			CHECK(++room <= DEPTH);
		for (int i = 0; i < DEPTH; i++)
			send_one(unused, owner, 0);
	}
}

TEST(srq_buffers_belong_to_its_pd)
{
	struct ibv_srq *srq = new_srq(4);
	struct end *a = end_open((struct options){}), *b = end_open((struct options){ .srq = srq });
	struct ibv_sge sge = piece(b, 0, 8);

	pair_connect(a, b);
	sge.lkey = MUST(ibv_reg_mr(srq->pd, b->buf, PAGE, ALL_ACCESS))->lkey;
	CHECK_OK(try_receive(b, 1, &sge, 1));
	send_one(a, b, 1);

	post_receive(b, 2, 0, 8);
	post_op(a, IBV_WR_SEND, 0, 0, 8);
	EXPECT(b->cq, 2, IBV_WC_LOC_PROT_ERR);
}

TEST(a_wild_write_pointer_is_an_srq_error)
{
	struct ibv_srq *srq = new_srq(4);
	struct cxidv_srq raw;

	CHECK_OK(cxidv_expose_srq(srq, &raw, sizeof(raw)));
	((struct cxi_cmdq_header *)raw.tgq.buf)->wr_ptr = raw.tgq.slots;
	raw_ring_bell(&raw.doorbell, raw.tgq.bell);
	EXPECT_EVENT(srq->context, IBV_EVENT_SRQ_ERR, srq);
	CHECK_OK(ibv_destroy_srq(srq));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, int fd, int oflags)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = fd,
		.oflags = oflags,
	};

	return ibv_open_xrcd(context, &attr);
}

/* An end whose receives, buffer and CQ are those of an XRC SRQ. */
static struct end *open_xrc_srq(struct ibv_xrcd *xrcd)
{
	struct end *end = end_open((struct options){ .context = xrcd->context });
	struct ibv_srq_init_attr_ex attr = {
		.attr = { 8, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = xrcd,
		.cq = end->cq,
	};

	end->options.srq = MUST(ibv_create_srq_ex(xrcd->context, &attr));
	CHECK_OK(ibv_get_srq_num(end->options.srq, &end->self.srqn));
	return end;
}

static struct ibv_qp *connect_xrc(struct end *a, struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = xrcd,
	};
	struct ibv_qp *target = MUST(ibv_create_qp_ex(xrcd->context, &attr));

	qp_step(target, IBV_QPS_INIT, a->self, false);
	qp_step(target, IBV_QPS_RTR, a->self, false);
	qp_step(target, IBV_QPS_RTS, a->self, false);
	end_connect(a, (struct address){ .qpn = target->qp_num, .lid = a->self.lid });
	return target;
}

static void check_xrc(struct end *a, struct end *b, uint32_t target_qpn)
{
	struct ibv_wc wc;

	a->peer = b->self;
	fill(a->buf, 200, b->self.srqn);
	post_receive(b, 1, 0, 100);
	post_op(a, IBV_WR_SEND, 2, 0, 100);
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);
	wc = EXPECT(b->cq, 1, IBV_WC_SUCCESS);
	CHECK(wc.opcode == IBV_WC_RECV && wc.byte_len == 100 && wc.qp_num == target_qpn);

	post_op(a, IBV_WR_RDMA_WRITE, 3, 100, 100);
	EXPECT(a->cq, 3, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 200, b->self.srqn);

	memset(a->buf, 0, 8);
	post_op(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 0, 8);
	EXPECT(a->cq, 4, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf, 8, b->self.srqn);
}

TEST(xrc_reaches_each_srq_of_its_domain)
{
	struct ibv_xrcd *xrcd = MUST(open_xrcd(shared_context(), -1, O_CREAT));
	struct end *a = end_open((struct options){ .type = IBV_QPT_XRC_SEND });
	struct end *stranger = open_xrc_srq(MUST(open_xrcd(shared_context(), -1, O_CREAT)));
	struct ibv_qp *target = connect_xrc(a, xrcd);

	check_xrc(a, open_xrc_srq(xrcd), target->qp_num);
	check_xrc(a, open_xrc_srq(xrcd), target->qp_num);
	CHECK_ERR(try_receive(a, 0, NULL, 0), EINVAL);
	CHECK_ERR(post(target, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }), EINVAL);
	CHECK_ERR(ibv_close_xrcd(xrcd), EBUSY);

	a->peer = stranger->self;
	post_receive(stranger, 1, 0, 8);
	post_op(a, IBV_WR_SEND, 2, 0, 8);
	EXPECT(a->cq, 2, IBV_WC_REM_INV_REQ_ERR);
	EXPECT_NONE(stranger->cq);
}

TEST(an_xrc_domain_outlives_the_context_that_made_it)
{
	struct end *a = end_open((struct options){ .type = IBV_QPT_XRC_SEND });
	struct ibv_context *maker = open_device();
	int fd = fileno(MUST(tmpfile()));
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = connect_xrc(a, MUST(open_xrcd(maker, fd, O_CREAT)))->qp_num,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp *target;
	struct end *b;

	CHECK_NULL(open_xrcd(a->context, fd, O_CREAT | O_EXCL), EINVAL);
	attr.xrcd = MUST(open_xrcd(a->context, fd, 0));
	target = MUST(ibv_open_qp(a->context, &attr));
	b = open_xrc_srq(attr.xrcd);
	CHECK_OK(ibv_close_device(maker));

	check_xrc(a, b, attr.qp_num);
	CHECK_OK(ibv_destroy_qp(target));
	CHECK_OK(ibv_destroy_srq(b->options.srq));
	CHECK_OK(ibv_close_xrcd(attr.xrcd));
}
