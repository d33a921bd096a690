// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Queues and messages of the advertised sizes work when full, and larger ones are refused. */

#include "rig.h"

static struct cxidv_device_attr direct_attr(void)
{
	struct cxidv_device_attr attr;

	CHECK_OK(cxidv_query_device(shared_context(), &attr, sizeof(attr)));
	return attr;
}

static struct ibv_cq *new_cq(int cqe)
{
	return ibv_create_cq(shared_context(), cqe, NULL, NULL, 0);
}

/* Fills a list with bytes that follow each other. */
static struct ibv_sge *bytes(struct end *end, size_t offset, int count, struct ibv_sge *list)
{
	for (int i = 0; i < count; i++)
		list[i] = piece(end, offset + i, 1);
	return list;
}

/* Both queues are full of the largest commands before the first message moves. */
static void fill_and_drain(struct end *a, struct end *b, int depth, int sge)
{
	struct ibv_send_wr wr = {};
	struct ibv_sge list[sge];

	fill(a->buf, depth * sge, 1);
	set_state(a->qp, IBV_QPS_SQD);
	for (int i = 0; i < depth; i++) {
		CHECK_OK(try_receive(b, i, bytes(b, i * sge, sge, list), sge));
		wr = request(a, IBV_WR_SEND, i, bytes(a, i * sge, sge, list), 0);
		wr.num_sge = sge;
		CHECK_OK(post(a->qp, &wr));
	}
	CHECK_ERR(try_receive(b, 0, NULL, 0), ENOMEM);
	CHECK_ERR(post(a->qp, &wr), ENOMEM);

	set_state(a->qp, IBV_QPS_RTS);
	for (int i = 0; i < depth; i++)
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
	for (int i = 0; i < depth; i++)
		EXPECT(b->cq, i, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, depth * sge, 1);
}

TEST(max_qp_wr_and_max_sge)
{
	struct ibv_device_attr max = device_attr(shared_context());
	struct options o = { .depth = max.max_qp_wr, .sge = max.max_sge,
			     .size = max.max_qp_wr * max.max_sge };
	struct end *a, *b;

	CHECK(max.max_qp_wr >= 4096 && max.max_sge >= 8);
	o.cq = MUST(new_cq(o.depth));
	a = end_open(o);
	o.cq = MUST(new_cq(o.depth));
	b = end_open(o);
	pair_connect(a, b);
	fill_and_drain(a, b, o.depth, o.sge);

	const struct ibv_qp_cap too_large[] = {
		{ .max_send_wr = o.depth + 1 }, { .max_recv_wr = o.depth + 1 },
		{ .max_send_sge = o.sge + 1 }, { .max_recv_sge = o.sge + 1 },
		{ .max_inline_data = direct_attr().max_inline_data + 1 },
	};

	for (size_t i = 0; i < COUNT_OF(too_large); i++) {
		struct ibv_qp_init_attr attr = { .send_cq = a->cq, .recv_cq = a->cq,
						 .cap = too_large[i], .qp_type = IBV_QPT_RC };

		CHECK_NULL(ibv_create_qp(a->pd, &attr), EINVAL);
	}
}

TEST(max_srq_wr_and_max_srq_sge)
{
	struct ibv_device_attr max = device_attr(shared_context());
	struct ibv_srq_init_attr attr = { .attr = { max.max_srq_wr + 1, max.max_srq_sge } };
	struct options o = { .pd = MUST(ibv_alloc_pd(shared_context())),
			     .size = max.max_srq_wr * max.max_srq_sge };
	struct ibv_sge list[max.max_srq_sge];
	int sge = max.max_srq_sge;
	struct end *a, *b;

	CHECK(max.max_srq_wr >= 32768);
	CHECK_NULL(ibv_create_srq(o.pd, &attr), EINVAL);
	attr.attr = (struct ibv_srq_attr){ max.max_srq_wr, sge + 1 };
	CHECK_NULL(ibv_create_srq(o.pd, &attr), EINVAL);
	attr.attr.max_sge = sge;

	o.depth = 256;
	a = end_open(o);
	o.srq = MUST(ibv_create_srq(o.pd, &attr));
	b = end_open(o);
	pair_connect(a, b);
	for (int i = 0; i < max.max_srq_wr; i++)
		CHECK_OK(try_receive(b, i, bytes(b, i * sge, sge, list), sge));
	CHECK_ERR(try_receive(b, 0, NULL, 0), ENOMEM);

	fill(a->buf, o.size, 1);
	for (int sent = 0, done = 0; done < max.max_srq_wr; done++) {
		for (; sent < max.max_srq_wr && sent - done < (int)o.depth; sent++)
			post_op(a, IBV_WR_SEND, sent, sent * sge, sge);
		EXPECT(a->cq, done, IBV_WC_SUCCESS);
		EXPECT(b->cq, done, IBV_WC_SUCCESS);
	}
	CHECK_FILLED(b->buf, o.size, 1);
}

TEST(max_cqe)
{
	struct ibv_device_attr max = device_attr(shared_context());
	struct ibv_cq *cq = MUST(new_cq(max.max_cqe));
	int posted = 0;

	CHECK(max.max_cqe >= 65536);
	CHECK_NULL(new_cq(max.max_cqe + 1), EINVAL);

	while (posted < max.max_cqe) {
		struct end *end = end_open((struct options){ .cq = cq, .depth = max.max_qp_wr });

		end_connect(end, end->self);
		for (int i = 0; i < max.max_qp_wr && posted < max.max_cqe; i++)
			CHECK_OK(try_receive(end, posted++, NULL, 0));
		set_state(end->qp, IBV_QPS_ERR);
		usleep(QUIET_US);
	}

	CHECK(!readable(cq->context->async_fd, 100));
	for (int i = 0; i < max.max_cqe; i++)
		CHECK_EQ(wait_wc(cq).status, IBV_WC_WR_FLUSH_ERR);
	EXPECT_NONE(cq);
}

/* Every piece of the message is the same buffer. */
TEST(max_msg_sz)
{
	enum { PIECES = 16 };
	struct ibv_sge gather[PIECES], scatter[PIECES];
	struct ibv_port_attr port;
	struct ibv_send_wr wr;
	struct end *a, *b;
	uint32_t size;

	CHECK_OK(ibv_query_port(shared_context(), PORT, &port));
	CHECK_EQ(port.max_msg_sz, 1U << 31);
	size = port.max_msg_sz / PIECES;
	pair_open(&a, &b, (struct options){ .sge = PIECES, .size = size + PAGE });
	for (int i = 0; i < PIECES; i++) {
		gather[i] = piece(a, 0, size);
		scatter[i] = piece(b, 0, size);
	}
	fill(a->buf + size - PAGE, PAGE, 1);

	CHECK_OK(try_receive(b, 1, scatter, PIECES));
	wr = request(a, IBV_WR_SEND, 2, gather, 0);
	wr.num_sge = PIECES;
	RUN(a, &wr, IBV_WC_SUCCESS);
	CHECK_EQ(EXPECT(b->cq, 1, IBV_WC_SUCCESS).byte_len, port.max_msg_sz);
	CHECK_FILLED(b->buf + size - PAGE, PAGE, 1);

	gather[0].length++;
	RUN(a, &wr, IBV_WC_LOC_LEN_ERR);
	gather[0].length = UINT32_MAX;
	CHECK_ERR(post(a->qp, &wr), EINVAL);
}
