// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* CQ moderation, rate limits, and a QP that does not hear its own multicast. */

#include "rig.h"

/* Arms b's CQ, sends it messages, and returns whether its event comes within that time. */
static bool notified(struct end *a, struct end *b, int messages, int milliseconds)
{
	struct ibv_cq *cq;
	void *context;
	bool came;

	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	for (int i = 0; i < messages; i++) {
		post_receive(b, i, 0, 8);
		post_op(a, IBV_WR_SEND, i, 0, 8);
	}
	came = readable(b->options.channel->fd, milliseconds);
	CHECK(readable(b->options.channel->fd, PATIENCE_SECONDS * 1000));
	CHECK(!ibv_get_cq_event(b->options.channel, &cq, &context));
	for (int i = 0; i < messages; i++) {
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		EXPECT(b->cq, i, IBV_WC_SUCCESS);
	}
	return came;
}

TEST(moderation_waits_for_the_count_or_the_period)
{
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { .cq_count = 4, .cq_period = 60000 } };
	struct end *a = end_open((struct options){});
	struct end *b = end_open((struct options){
		.channel = MUST(ibv_create_comp_channel(shared_context())),
	});
	bool early = false;
	double start;

	pair_connect(a, b);
	CHECK_OK(ibv_modify_cq(b->cq, &attr));
	start = seconds();
	notified(a, b, 3, 0);
	CHECK(seconds() - start >= 0.055);

	/* A busy host can make any one of these late. */
	for (int i = 0; i < 50 && !early; i++) {
		start = seconds();
		early = notified(a, b, 4, 40) && seconds() - start < 0.055;
	}
	CHECK(early);
}

TEST(rate_limit_holds_a_qp_back)
{
	struct ibv_qp_rate_limit_attr attr = { .rate_limit = 16000 };
	struct end *a = end_open((struct options){ .size = 1 << 20 });
	struct end *b = end_open((struct options){ .size = 1 << 20, .context = far_context() });
	double start;

	pair_connect(a, b);
	CHECK_OK(ibv_modify_qp_rate_limit(a->qp, &attr));
	fill(a->buf, a->size, 1);
	start = seconds();
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 1000000);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	test_note("it took %.3f s", seconds() - start);
	CHECK(seconds() - start >= 0.45);
	CHECK_FILLED(b->buf, 1000000, 1);

	/* This would take over two hours. Lifting the limit ends it. */
	CHECK_OK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){ .rate_limit = 1 }, IBV_QP_RATE_LIMIT));
	post_op(a, IBV_WR_RDMA_WRITE, 2, 0, 1000000);
	EXPECT_NONE(a->cq);
	attr.rate_limit = 0;
	CHECK_OK(ibv_modify_qp_rate_limit(a->qp, &attr));
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);

	attr.max_burst_sz = 1;
	CHECK_ERR(ibv_modify_qp_rate_limit(a->qp, &attr), EOPNOTSUPP);
}

TEST(multicast_loopback_can_be_blocked)
{
	struct ibv_ah_attr group = {
		.grh.dgid.raw = { 0xff, 0x12, [15] = 9 }, .dlid = 0xc009, .is_global = 1, .port_num = PORT,
	};
	struct end *ends[] = {
		end_open((struct options){ .type = IBV_QPT_UD }),
		end_open((struct options){ .type = IBV_QPT_UD,
					   .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB }),
	};

	pair_connect(ends[0], ends[1]);
	for (int i = 0; i < 2; i++) {
		CHECK_OK(ibv_attach_mcast(ends[i]->qp, &group.grh.dgid, group.dlid));
		post_receive(ends[i], 1, 0, PAGE);
	}
	ends[1]->ah = MUST(ibv_create_ah(ends[1]->pd, &group));
	ends[1]->peer.qpn = 0xffffff;
	post_op(ends[1], IBV_WR_SEND, 2, 0, 8);
	EXPECT(ends[0]->cq, 1, IBV_WC_SUCCESS);
	EXPECT(ends[1]->cq, 2, IBV_WC_SUCCESS);
	EXPECT_NONE(ends[1]->cq);
}
