// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The QP state machine, retries and flushing. */

#include <rdma/cxiverbs-hw.h>

#include "rig.h"

static void reach(struct end *end, enum ibv_qp_state state)
{
	set_state(end->qp, IBV_QPS_RESET);
	for (enum ibv_qp_state s = IBV_QPS_INIT; s <= state && s <= IBV_QPS_RTS; s++)
		qp_step(end->qp, s, end->self, false);
	if (state > IBV_QPS_RTS)
		set_state(end->qp, state);
}

static bool allowed(enum ibv_qp_state from, enum ibv_qp_state to)
{
	switch (to) {
	case IBV_QPS_INIT:
		return from <= IBV_QPS_INIT;
	case IBV_QPS_RTR:
		return from == IBV_QPS_INIT;
	case IBV_QPS_RTS:
		return from >= IBV_QPS_RTR && from <= IBV_QPS_SQD;
	case IBV_QPS_SQD:
		return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
	case IBV_QPS_ERR:
		return from != IBV_QPS_RESET;
	default:
		return to == IBV_QPS_RESET;
	}
}

static void try_transition(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to)
{
	struct ibv_qp_attr attr = { .qp_state = to };
	int mask = IBV_QP_STATE;

	test_note("type %d, from %d to %d", end->options.type, from, to);
	reach(end, from);
	if (to >= IBV_QPS_INIT && to <= IBV_QPS_RTS && !(to == IBV_QPS_RTS && from >= to))
		mask = transition(end->qp, to, end->self, false, &attr);

	CHECK_ERR(ibv_modify_qp(end->qp, &attr, mask), allowed(from, to) ? 0 : EINVAL);
	CHECK_EQ(qp_state(end->qp), allowed(from, to) ? to : from);
}

TEST(every_transition)
{
	static const enum ibv_qp_type types[] = {
		IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_DRIVER,
	};

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		struct end *end = end_open((struct options){ .type = types[i] });

		for (int from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++)
			for (int to = IBV_QPS_RESET; from != IBV_QPS_SQE && to <= IBV_QPS_ERR; to++)
				try_transition(end, from, to);
	}
}

TEST(missing_and_bad_attributes)
{
	struct end *end = end_open((struct options){});
	struct ibv_qp_attr good, attr;

#define REFUSED(field, value) \
	(attr = good, attr.field = (value), CHECK_ERR(ibv_modify_qp(end->qp, &attr, mask), EINVAL))

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		int mask = transition(end->qp, state, end->self, false, &good);

		for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
			test_note("state %d without %#x", state, bit);
			if (mask & bit)
				CHECK_ERR(ibv_modify_qp(end->qp, &good, mask & ~bit), EINVAL);
		}

		test_note("state %d", state);
		if (state == IBV_QPS_INIT) {
			REFUSED(port_num, 2);
			REFUSED(pkey_index, device_attr(end->context).max_pkeys);
		} else if (state == IBV_QPS_RTR) {
			REFUSED(path_mtu, 0);
			REFUSED(path_mtu, IBV_MTU_4096 + 1);
			REFUSED(dest_qp_num, 1 << 24);
			REFUSED(min_rnr_timer, 32);
			REFUSED(ah_attr.sl, 16);
			REFUSED(max_dest_rd_atomic, device_attr(end->context).max_qp_rd_atom + 1);
		} else {
			REFUSED(timeout, 32);
			REFUSED(retry_cnt, 8);
			REFUSED(rnr_retry, 8);
			REFUSED(max_rd_atomic, device_attr(end->context).max_qp_init_rd_atom + 1);
		}
		CHECK_EQ(qp_state(end->qp), state - 1);
		CHECK_OK(ibv_modify_qp(end->qp, &good, mask));
	}
}

TEST(query_returns_what_was_set)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr got, want;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = 5, .sge = 3, .max_inline = 70,
					    .sig_all = true });
	transition(a->qp, IBV_QPS_RTS, b->self, false, &want);
	CHECK_OK(ibv_query_qp(a->qp, &got, (IBV_QP_DEST_QPN << 1) - 1, &init));

#define SAME(field) CHECK_EQ(got.field, want.field)
	SAME(qp_state);
	SAME(path_mtu);
	SAME(dest_qp_num);
	SAME(qp_access_flags);
	SAME(ah_attr.dlid);
	SAME(ah_attr.port_num);
	SAME(max_rd_atomic);
	SAME(max_dest_rd_atomic);
	SAME(min_rnr_timer);
	SAME(port_num);
	SAME(timeout);
	SAME(retry_cnt);
	SAME(rnr_retry);
	CHECK(!memcmp(&got.cap, &(struct ibv_qp_cap){ 5, 5, 3, 3, 70 }, sizeof(got.cap)));
	CHECK(init.sq_sig_all && init.qp_type == IBV_QPT_RC && init.send_cq == a->cq);
}

TEST(posting_too_early)
{
	struct end *end = end_open((struct options){});
	struct ibv_send_wr wr = request(end, IBV_WR_SEND, 1, NULL, 0);

	for (int state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		reach(end, state);
		CHECK_ERR(post(end->qp, &wr), EINVAL);
		CHECK_ERR(try_receive(end, 2, NULL, 0), state == IBV_QPS_RESET ? EINVAL : 0);
	}
	EXPECT_NONE(end->cq);
}

TEST(reset_forgets_requests_and_completions)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = 4 });
	for (int round = 0; round < 5; round++) {
		/* Two that complete unpolled, and two that wait. */
		for (int i = 0; i < 4; i++) {
			post_receive(a, 100, 0, 8);
			if (i < 2)
				post_receive(b, 101, 0, 8);
			post_op(a, IBV_WR_SEND, 102, 0, 8);
		}
		usleep(QUIET_US);
		pair_reconnect(a, b);

		fill(b->buf, 8, round);
		post_receive(a, round, PAGE, 8);
		post_op(b, IBV_WR_SEND, round, 0, 8);
		EXPECT(a->cq, round, IBV_WC_SUCCESS);
		EXPECT(b->cq, round, IBV_WC_SUCCESS);
		CHECK_FILLED(a->buf + PAGE, 8, round);
	}
	EXPECT_NONE(a->cq);
	EXPECT_NONE(b->cq);
}

TEST(an_error_flushes_every_request_in_order)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(shared_context()));
	struct end *a = end_open((struct options){ .channel = channel });
	struct end *b = end_open((struct options){});
	struct ibv_sge sge = piece(a, 0, 8);
	struct ibv_send_wr wr[6];
	uint64_t next[2] = { 2, 100 };

	pair_connect(a, b);
	CHECK_OK(ibv_req_notify_cq(a->cq, 1));
	for (int i = 0; i < 3; i++)
		post_receive(a, 100 + i, 0, 8);
	for (int i = 0; i < 6; i++) {
		wr[i] = request(a, IBV_WR_RDMA_WRITE, i, &sge, i == 2 ? b->size : 0);
		wr[i].send_flags = 0;
		wr[i].next = i < 4 ? &wr[i + 1] : NULL;
	}
	CHECK_OK(post(a->qp, wr));
	CHECK(readable(channel->fd, PATIENCE_SECONDS * 1000));

	while (next[0] < 5 || next[1] < 103) {
		struct ibv_wc wc = wait_wc(a->cq);

		CHECK_EQ(wc.wr_id, next[wc.wr_id >= 100]++);
		CHECK_EQ(wc.status, wc.wr_id == 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
		CHECK_EQ(wc.qp_num, a->qp->qp_num);
	}

	/* Also what comes later, when the device has gone to sleep. */
	EXPECT_NONE(a->cq);
	RUN(a, &wr[5], IBV_WC_WR_FLUSH_ERR);
	EXPECT_NONE(a->cq);
	post_receive(a, 103, 0, 8);
	EXPECT(a->cq, 103, IBV_WC_WR_FLUSH_ERR);
}

TEST(moving_to_error_flushes)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	post_op(a, IBV_WR_SEND, 1, 0, 8);
	post_op(a, IBV_WR_SEND, 2, 0, 8);
	set_state(a->qp, IBV_QPS_ERR);
	EXPECT(a->cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT(a->cq, 2, IBV_WC_WR_FLUSH_ERR);

	post_receive(b, 3, 0, 8);
	set_state(b->qp, IBV_QPS_ERR);
	EXPECT(b->cq, 3, IBV_WC_WR_FLUSH_ERR);
	CHECK(!readable(a->context->async_fd, QUIET_US / 1000));
}

TEST(a_drained_queue_waits)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	CHECK_OK(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	EXPECT_EVENT(a->context, IBV_EVENT_SQ_DRAINED, a->qp);

	fill(a->buf, 8, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT_NONE(a->cq);
	CHECK_BYTES(b->buf, 8, 0);
	post_op(b, IBV_WR_RDMA_READ, 2, PAGE, 8);
	EXPECT(b->cq, 2, IBV_WC_SUCCESS);

	set_state(a->qp, IBV_QPS_RTS);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 8, 1);
}

TEST(the_first_message_in_rtr_is_an_event)
{
	struct end *a = end_open((struct options){}), *b = end_open((struct options){});

	end_connect(a, b->self);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	qp_step(b->qp, IBV_QPS_INIT, a->self, false);
	EXPECT_NONE(a->cq);

	qp_step(b->qp, IBV_QPS_RTR, a->self, false);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	EXPECT_EVENT(b->context, IBV_EVENT_COMM_EST, b->qp);
	post_op(a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);
	CHECK(!readable(b->context->async_fd, QUIET_US / 1000));
}

TEST(a_send_error_leaves_an_unreliable_qp_receiving)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UD });
	post_op(a, IBV_WR_SEND, 1, 0, 4097);
	post_op(a, IBV_WR_SEND, 2, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_LOC_LEN_ERR);
	EXPECT(a->cq, 2, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(qp_state(a->qp), IBV_QPS_SQE);

	post_receive(a, 3, 0, 100);
	post_op(b, IBV_WR_SEND, 4, 0, 8);
	EXPECT(a->cq, 3, IBV_WC_SUCCESS);

	set_state(a->qp, IBV_QPS_RTS);
	post_op(a, IBV_WR_SEND, 5, 0, 8);
	EXPECT(a->cq, 5, IBV_WC_SUCCESS);
}

TEST(a_flood_waits_for_receives)
{
	enum { FLOOD = 1000 };
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = FLOOD });
	fill(a->buf, 8 * FLOOD, 1);
	for (int i = 0; i < FLOOD; i++)
		post_op(a, IBV_WR_SEND, i, 8 * i, 8);
	EXPECT_NONE(a->cq);

	for (int i = 0; i < FLOOD; i++)
		post_receive(b, i, 8 * i, 8);
	for (int i = 0; i < FLOOD; i++) {
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		EXPECT(b->cq, i, IBV_WC_SUCCESS);
	}
	CHECK_FILLED(b->buf, 8 * FLOOD, 1);
}

TEST(retries_are_bounded_and_harm_no_other_qp)
{
	struct end *a, *b, *c, *d;

	pair_open(&c, &d, (struct options){});
	pair_open(&a, &b, (struct options){ .few_retries = true, .pd = d->pd });
	post_op(a, IBV_WR_SEND, 1, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	CHECK_EQ(qp_state(b->qp), IBV_QPS_RTS);

	/* A peer that is connected to another. */
	fill(a->buf, 8, 1);
	set_state(a->qp, IBV_QPS_RESET);
	end_connect(a, d->self);
	post_op(a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	CHECK_EQ(EXPECT(a->cq, 2, IBV_WC_RETRY_EXC_ERR).vendor_err, CXI_RC_NO_MATCHING_CONN);
	CHECK_BYTES(d->buf, 8, 0);

	/* One that is gone. */
	pair_reconnect(a, b);
	end_close(b);
	post_op(a, IBV_WR_RDMA_WRITE, 3, 0, 8);
	CHECK_EQ(EXPECT(a->cq, 3, IBV_WC_RETRY_EXC_ERR).vendor_err, CXI_RC_PTLTE_NOT_FOUND);

	post_op(c, IBV_WR_RDMA_WRITE, 4, 0, 8);
	EXPECT(c->cq, 4, IBV_WC_SUCCESS);
}
