// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Alternate paths and automatic path migration. The SL tells which path a message took. */

#include "rig.h"

#define LOAD_AND_REARM	(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define ALT_TIMEOUT	17
/* A unicast LID that no port has. */
#define NO_LID		0xbfff

static struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_OK(ibv_query_qp(end->qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
	return attr;
}

/* The attributes for LOAD_AND_REARM. The port has one LID, so its path bits change nothing. */
static struct ibv_qp_attr alternate(const struct end *end, uint8_t sl)
{
	return (struct ibv_qp_attr){
		.alt_ah_attr = { .dlid = end->peer.lid, .sl = sl, .src_path_bits = sl,
				 .port_num = PORT },
		.alt_port_num = PORT,
		.alt_timeout = ALT_TIMEOUT,
		.path_mig_state = IBV_MIG_REARM,
	};
}

static int modify(struct end *end, struct ibv_qp_attr attr, int mask)
{
	return ibv_modify_qp(end->qp, &attr, mask);
}

static int set_migration(struct end *end, enum ibv_mig_state state)
{
	return modify(end, (struct ibv_qp_attr){ .path_mig_state = state }, IBV_QP_PATH_MIG_STATE);
}

/* Sends a checked message, and returns the SL that it came by. */
static uint8_t send_one(struct end *from, struct end *to)
{
	static uint32_t seed;
	struct ibv_wc wc;

	fill(from->buf, 8, ++seed);
	post_receive(to, 1, PAGE, 8);
	post_op(from, IBV_WR_SEND, 2, 0, 8);
	EXPECT(from->cq, 2, IBV_WC_SUCCESS);
	wc = EXPECT(to->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(to->buf + PAGE, 8, seed);
	return wc.sl;
}

/* Each end gets a context of its own, and so its own events. */
static void open_ends(struct end **a, struct end **b, struct options options)
{
	options.context = open_device();
	*a = end_open(options);
	options.context = open_device();
	*b = end_open(options);
	pair_connect(*a, *b);
}

static void arm(struct end *a, struct end *b, uint8_t sl)
{
	CHECK_OK(modify(a, alternate(a, sl), LOAD_AND_REARM));
	CHECK_OK(modify(b, alternate(b, sl), LOAD_AND_REARM));
	CHECK_EQ(query(a).path_mig_state, IBV_MIG_REARM);
	send_one(a, b);
	send_one(b, a);
	CHECK_EQ(query(a).path_mig_state, IBV_MIG_ARMED);
	CHECK_EQ(query(b).path_mig_state, IBV_MIG_ARMED);
}

static void expect_migrated(struct end *end, uint8_t sl)
{
	struct ibv_qp_attr attr;

	EXPECT_EVENT(end->context, IBV_EVENT_PATH_MIG, end->qp);
	attr = query(end);
	CHECK_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
	CHECK_EQ(attr.ah_attr.dlid, end->peer.lid);
	CHECK_EQ(attr.ah_attr.sl, sl);
	CHECK_EQ(attr.ah_attr.src_path_bits, sl);
	CHECK_EQ(attr.timeout, ALT_TIMEOUT);
	CHECK_EQ(attr.alt_ah_attr.dlid, 0);
}

/* Points the primary path at no port, with a timeout of 1 ms. */
static void break_path(struct end *end)
{
	struct ibv_qp_attr attr = { .ah_attr = { .dlid = NO_LID, .port_num = PORT }, .timeout = 8 };

	set_state(end->qp, IBV_QPS_SQD);
	CHECK_OK(modify(end, attr, IBV_QP_AV | IBV_QP_TIMEOUT));
	set_state(end->qp, IBV_QPS_RTS);
}

TEST(migration_query_returns_the_alternate_path)
{
	struct end *end = end_open((struct options){});
	struct ibv_qp_attr want, got;

	CHECK(device_attr(end->context).device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
	end_connect(end, end->self);
	want = alternate(end, 3);
	want.alt_pkey_index = 5;
	want.alt_ah_attr.is_global = 1;
	want.alt_ah_attr.grh.hop_limit = 9;
	CHECK_OK(modify(end, want, IBV_QP_ALT_PATH));
	got = query(end);
	CHECK_EQ(got.path_mig_state, IBV_MIG_MIGRATED);
	CHECK_EQ(got.ah_attr.sl, 0);

#define SAME(field) CHECK_EQ(got.field, want.field)
	SAME(alt_ah_attr.dlid);
	SAME(alt_ah_attr.sl);
	SAME(alt_ah_attr.src_path_bits);
	SAME(alt_ah_attr.is_global);
	SAME(alt_ah_attr.grh.hop_limit);
	SAME(alt_ah_attr.port_num);
	SAME(alt_pkey_index);
	SAME(alt_port_num);
	SAME(alt_timeout);

	CHECK_OK(set_migration(end, IBV_MIG_REARM));
	set_state(end->qp, IBV_QPS_RESET);
	got = query(end);
	CHECK(got.path_mig_state == IBV_MIG_MIGRATED && !got.alt_ah_attr.dlid);
}

TEST(migration_refuses_bad_paths_and_states)
{
	static const enum ibv_qp_type unconnected[] = { IBV_QPT_UD, IBV_QPT_DRIVER };
	struct end *end = end_open((struct options){});
	struct ibv_qp_attr attr;

#define REFUSED(field, value) \
	(attr = alternate(end, 1), attr.field = (value), \
	 CHECK_ERR(modify(end, attr, LOAD_AND_REARM), EINVAL))

	end_connect(end, end->self);
	REFUSED(alt_port_num, 2);
	REFUSED(alt_ah_attr.port_num, 2);
	REFUSED(alt_ah_attr.sl, 16);
	REFUSED(alt_pkey_index, device_attr(end->context).max_pkeys);
	REFUSED(alt_timeout, 32);
	REFUSED(path_mig_state, IBV_MIG_ARMED);
	REFUSED(path_mig_state, IBV_MIG_ARMED + 1);
	/* None of those has loaded a path. */
	CHECK_ERR(set_migration(end, IBV_MIG_REARM), EINVAL);
	CHECK_OK(set_migration(end, IBV_MIG_MIGRATED));
	CHECK_OK(modify(end, alternate(end, 1), LOAD_AND_REARM));
	CHECK_ERR(set_migration(end, IBV_MIG_MIGRATED), EINVAL);
	CHECK(!readable(end->context->async_fd, QUIET_US / 1000));

	for (size_t i = 0; i < COUNT_OF(unconnected); i++) {
		end = end_open((struct options){ .type = unconnected[i] });
		end_connect(end, end->self);
		CHECK_ERR(modify(end, alternate(end, 1), IBV_QP_ALT_PATH), EINVAL);
		CHECK_ERR(set_migration(end, IBV_MIG_MIGRATED), EINVAL);
	}
}

TEST(migration_by_modify_qp_can_be_repeated)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };
	struct end *a, *b;

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		open_ends(&a, &b, (struct options){ .type = types[i] });
		for (uint8_t sl = 1; sl <= 3; sl++) {
			test_note("type %d, SL %d", types[i], sl);
			arm(a, b, sl);
			CHECK_EQ(send_one(a, b), sl - 1);
			CHECK_OK(set_migration(a, IBV_MIG_MIGRATED));
			expect_migrated(a, sl);
			CHECK_EQ(send_one(a, b), sl);
			expect_migrated(b, sl);
			CHECK_EQ(send_one(b, a), sl);
			CHECK_ERR(set_migration(a, IBV_MIG_REARM), EINVAL);
		}
	}
}

TEST(migration_when_retries_run_out_outlasts_modify_qp)
{
	struct ibv_qp_attr attr = { .min_rnr_timer = 13 };
	struct end *a, *b;

	open_ends(&a, &b, (struct options){ .few_retries = true });
	for (uint8_t sl = 1; sl <= 15; sl++) {
		struct ibv_wc wc;

		arm(a, b, sl);
		break_path(a);
		/* The migration falls among changes, each of which gives the device a path. */
		post_op(a, IBV_WR_RDMA_WRITE, 3, 0, 8);
		while (!ibv_poll_cq(a->cq, 1, &wc))
			CHECK_OK(modify(a, attr, IBV_QP_MIN_RNR_TIMER));
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);

		CHECK_OK(modify(b, attr, IBV_QP_MIN_RNR_TIMER));
		expect_migrated(a, sl);
		expect_migrated(b, sl);
		CHECK_EQ(send_one(a, b), sl);
		CHECK_EQ(send_one(b, a), sl);
	}
}

TEST(migration_by_another_path_is_one_error_event)
{
	struct ibv_qp_attr attr;
	struct end *a, *b;

	open_ends(&a, &b, (struct options){ .type = IBV_QPT_UC });
	arm(a, b, 1);
	attr = alternate(b, 1);
	attr.alt_ah_attr.dlid = NO_LID;
	CHECK_OK(modify(b, attr, IBV_QP_ALT_PATH));
	CHECK_OK(set_migration(a, IBV_MIG_MIGRATED));
	for (int i = 0; i < 10; i++) {
		post_op(a, IBV_WR_RDMA_WRITE, 3, 0, 8);
		EXPECT(a->cq, 3, IBV_WC_SUCCESS);
	}
	EXPECT_EVENT(b->context, IBV_EVENT_PATH_MIG_ERR, b->qp);
	CHECK(!readable(b->context->async_fd, QUIET_US / 1000));
	CHECK_EQ(query(b).path_mig_state, IBV_MIG_ARMED);

	/* With the right path it follows. */
	CHECK_OK(modify(b, alternate(b, 1), IBV_QP_ALT_PATH));
	CHECK_EQ(send_one(a, b), 1);
	expect_migrated(b, 1);
}
