// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What the two ends of a connection must agree on, and what happens when they do not. */

#include "rig.h"

typedef void (*change_fn)(struct ibv_qp_attr *attr);

static void unchanged(struct ibv_qp_attr *attr)
{
}

/* Connects an end's QP again, with the attributes as `change` leaves them. */
static void reconnect(struct end *end, struct address peer, change_fn change)
{
	set_state(end->qp, IBV_QPS_RESET);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr;
		int mask = transition(end->qp, state, peer, end->options.few_retries, &attr);

		change(&attr);
		CHECK_OK(ibv_modify_qp(end->qp, &attr, mask));
	}
}

/* Checks how a WRITE between two RC QPs ends, and that only one that succeeds arrives. */
static void check_write(change_fn ours, change_fn theirs, uint32_t length,
			enum ibv_wc_status status)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .few_retries = true });
	reconnect(a, b->self, ours);
	reconnect(b, a->self, theirs);
	fill(a->buf, length, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, length);
	EXPECT(a->cq, 1, status);
	if (status == IBV_WC_SUCCESS)
		CHECK_FILLED(b->buf, length, 1);
	else
		CHECK_BYTES(b->buf, length, 0);
}

static void last_psn(struct ibv_qp_attr *attr)
{
	attr->sq_psn = 0xffffff;
	attr->rq_psn = 0xffffff;
}

static void later_psn(struct ibv_qp_attr *attr)
{
	attr->sq_psn = 1000;
}

TEST(psns_must_agree_and_wrap)
{
	check_write(last_psn, last_psn, 3 * PAGE, IBV_WC_SUCCESS);
	check_write(later_psn, unchanged, 8, IBV_WC_RETRY_EXC_ERR);
}

static void mtu_1024(struct ibv_qp_attr *attr)
{
	attr->path_mtu = IBV_MTU_1024;
}

static void mtu_256(struct ibv_qp_attr *attr)
{
	attr->path_mtu = IBV_MTU_256;
}

TEST(path_mtus_must_agree)
{
	check_write(mtu_256, mtu_256, 2048, IBV_WC_SUCCESS);
	check_write(mtu_1024, mtu_256, 2048, IBV_WC_REM_INV_REQ_ERR);
}

static void own_gid(struct ibv_qp_attr *attr)
{
	attr->ah_attr.is_global = 1;
	CHECK_OK(ibv_query_gid(shared_context(), PORT, 0, &attr->ah_attr.grh.dgid));
}

static void another_gid(struct ibv_qp_attr *attr)
{
	own_gid(attr);
	attr->ah_attr.grh.dgid.raw[15] ^= 0x80;
}

TEST(the_gid_must_be_the_ports)
{
	check_write(own_gid, own_gid, 8, IBV_WC_SUCCESS);
	check_write(another_gid, own_gid, 8, IBV_WC_RETRY_EXC_ERR);
}

static void rnr_491_ms(struct ibv_qp_attr *attr)
{
	attr->min_rnr_timer = 31;
}

TEST(an_rnr_timer_is_waited_out)
{
	struct end *a, *b;
	double start;

	pair_open(&a, &b, (struct options){});
	reconnect(b, a->self, rnr_491_ms);
	start = seconds();
	post_op(a, IBV_WR_SEND, 1, 0, 8);
	EXPECT_NONE(a->cq);
	post_receive(b, 2, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK(seconds() - start >= 0.491);
}

TEST(uc_takes_any_senders_qp_number)
{
	struct end *a, *b, *other = end_open((struct options){ .type = IBV_QPT_UC });

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UC });
	end_connect(other, b->self);
	post_receive(b, 1, 0, 8);
	post_op(other, IBV_WR_SEND, 2, 0, 8);
	EXPECT(b->cq, 1, IBV_WC_SUCCESS);
}
