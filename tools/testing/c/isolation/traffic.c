// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Ordinary traffic that is addressed to another job. */

#include "witness.h"

static struct witness *start(struct job job)
{
	struct witness *w;

	hold_services();
	w = witness_start();
	job_enter(job);
	return w;
}

TEST(reliable_requests_to_another_vni_fail_at_once)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct witness *w = start(SECOND_JOB);
	uint64_t sent = counter("tx_vni_mismatch"), received = counter("rx_vni_mismatch");
	struct end *ru = ru_open((struct options){});
	struct end *rc = end_open((struct options){});

	for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
		struct ibv_wc wc;

		test_note("opcode %d", opcodes[i]);
		wc = TRANSFER(ru, IBV_WC_RETRY_EXC_ERR, opcodes[i], w->address.qpn,
			      opcodes[i] == IBV_WR_SEND ? 0 : WITNESS_KEY, .length = 8, .imm = 1);
		CHECK_EQ(wc.vendor_err, CXI_RC_VNI_NOT_FOUND);

		end_connect(rc, w->busy);
		post_op(rc, opcodes[i], 1, 0, 8);
		CHECK_EQ(EXPECT(rc->cq, 1, IBV_WC_RETRY_EXC_ERR).vendor_err, CXI_RC_VNI_NOT_FOUND);
		set_state(rc->qp, IBV_QPS_RESET);
	}
	CHECK_BYTES(ru->buf, PAGE, 0);
	CHECK_BYTES(rc->buf, PAGE, 0);
	CHECK_EQ(counter("tx_vni_mismatch") - sent, 2 * COUNT_OF(opcodes));
	CHECK_EQ(counter("rx_vni_mismatch") - received, 2 * COUNT_OF(opcodes));
	witness_stop(w);
}

TEST(a_connected_qp_accepts_only_its_peer)
{
	struct witness *w = start(FIRST_JOB);
	struct end *rc = end_open((struct options){ .few_retries = true });
	uint64_t refused = counter("rx_wrong_peer");

	end_connect(rc, w->busy);
	memset(rc->buf, 0xff, rc->size);
	post_op(rc, IBV_WR_RDMA_WRITE, 1, 0, rc->size);
	EXPECT(rc->cq, 1, IBV_WC_RETRY_EXC_ERR);
	CHECK(counter("rx_wrong_peer") > refused);
	witness_stop(w);
}

#define MLID		0xc001
#define MULTICAST_QPN	0xffffff

static const union ibv_gid mgid = { .raw = { 0xff, 0x12, [15] = 1 } };

static struct end *join_group(void)
{
	struct end *end = end_open((struct options){ .type = IBV_QPT_UD });

	end_connect(end, end->self);
	CHECK_OK(ibv_attach_mcast(end->qp, &mgid, MLID));
	post_receive(end, 1, 0, PAGE);
	return end;
}

TEST(datagrams_and_multicast_stay_in_their_vni)
{
	struct ibv_ah_attr group = {
		.grh.dgid = mgid, .dlid = MLID, .is_global = 1, .port_num = PORT,
	};
	struct { atomic_uint qpn, sent; } *shared = shared_pages(sizeof(*shared));
	struct end *sender, *member;
	pid_t outsider;

	hold_services();
	outsider = job_fork(FIRST_JOB);
	if (!outsider) {
		member = join_group();
		shared->qpn = member->self.qpn;
		AWAIT(shared->sent);
		EXPECT_NONE(member->cq);
		CHECK_BYTES(member->buf, PAGE, 0);
		CHECK_EQ(qp_state(member->qp), IBV_QPS_RTS);
		_exit(0);
	}

	job_enter(SECOND_JOB);
	member = join_group();
	sender = end_open((struct options){ .type = IBV_QPT_UD });
	end_connect(sender, member->self);
	fill(sender->buf, 100, 1);
	AWAIT(shared->qpn);
	COUNTS("rx_vni_mismatch", 1,
	       TRANSFER(sender, IBV_WC_SUCCESS, IBV_WR_SEND, shared->qpn, .length = 100));

	sender->ah = MUST(ibv_create_ah(sender->pd, &group));
	TRANSFER(sender, IBV_WC_SUCCESS, IBV_WR_SEND, MULTICAST_QPN, .length = 100);
	EXPECT(member->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(member->buf + GRH_SIZE, 100, 1);
	shared->sent = 1;
	test_join(outsider);
}
