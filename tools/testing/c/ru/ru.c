// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Reliable unconnected QPs, in a job of an unprivileged user. */

#include "job.h"

#define PEERS	3
#define KEY	0xfedcba987654
#define LONG	(300 * 1024 + 1)

static void enter(void)
{
	hold_service(job_terms(FIRST_JOB));
	job_enter(FIRST_JOB);
}

/* A peer in a context of its own, which serves its buffer with KEY at address 0. */
static struct end *open_peer(void)
{
	struct end *peer = ru_open((struct options){ .context = open_device(), .size = LONG });

	MUST(keyed_region(peer->pd, peer->buf, peer->size, KEY, ALL_ACCESS, 0));
	return peer;
}

/* Starts polling a receive's completion, and checks where it came from. */
static struct ibv_cq_ex *received(struct end *at, const struct end *from,
				  enum ibv_wc_opcode opcode, uint32_t length)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)at->cq;
	struct ibv_poll_cq_attr attr = {};

	AWAIT(!ibv_start_poll(cq, &attr));
	CHECK_EQ(cq->status, IBV_WC_SUCCESS);
	CHECK_EQ(ibv_wc_read_opcode(cq), opcode);
	CHECK_EQ(ibv_wc_read_byte_len(cq), length);
	CHECK_EQ(ibv_wc_read_qp_num(cq), at->self.qpn);
	CHECK_EQ(ibv_wc_read_src_qp(cq), from->self.qpn);
	CHECK_EQ(ibv_wc_read_slid(cq), from->self.lid);
	CHECK_EQ(cxidv_wc_read_vni(cq), FIRST_JOB.vni);
	return cq;
}

TEST(one_qp_reaches_every_peer)
{
	struct end *end, *peers[PEERS];

	enter();
	end = open_peer();
	for (int i = 0; i < PEERS; i++) {
		peers[i] = open_peer();
		fill(end->buf, LONG, i);
		TRANSFER(end, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, peers[i]->self.qpn, KEY,
			 .length = LONG);
	}

	for (int i = 0; i < PEERS; i++) {
		CHECK_FILLED(peers[i]->buf, LONG, i);
		TRANSFER(end, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, peers[i]->self.qpn, KEY,
			 .length = LONG);
		CHECK_FILLED(end->buf, LONG, i);

		/* Unlike a datagram, a message may be long and has no room for a header. */
		memset(end->buf, 0, LONG);
		post_receive(end, 0, 0, LONG);
		TRANSFER(peers[i], IBV_WC_SUCCESS, IBV_WR_SEND, end->self.qpn, .length = LONG);
		ibv_end_poll(received(end, peers[i], IBV_WC_RECV, LONG));
		CHECK_FILLED(end->buf, LONG, i);
	}
}

TEST(immediates_of_32_and_64_bits)
{
	const uint64_t imm = 0x8877665544332211;
	struct end *end, *peer;

	enter();
	end = open_peer();
	peer = open_peer();
	for (int i = 0; i < 4; i++) {
		bool wide = i & 1, write = i & 2;
		struct ibv_cq_ex *cq;

		test_note("%s, %d bits", write ? "WRITE" : "SEND", wide ? 64 : 32);
		fill(end->buf, 100, i);
		post_receive(peer, 0, 0, 100);
		TRANSFER(end, IBV_WC_SUCCESS,
			 write ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM, peer->self.qpn,
			 write ? KEY : 0, PAGE, .length = 100, .imm = imm, .imm64 = wide);

		cq = received(peer, end, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, 100);
		CHECK_EQ(cxidv_wc_read_flags(cq), wide ? CXIDV_WC_WITH_IMM64 : 0);
		if (wide) {
			CHECK_EQ(cxidv_wc_read_imm64(cq), imm);
		} else {
			CHECK(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM);
			CHECK_EQ(be32toh(ibv_wc_read_imm_data(cq)), (uint32_t)imm);
		}
		ibv_end_poll(cq);
		CHECK_FILLED(peer->buf + write * PAGE, 100, i);
	}
}

TEST(all_48_bits_of_a_key_count)
{
	struct end *peer;

	enter();
	peer = open_peer();
	for (int bit = 0; bit < 48; bit++)
		TRANSFER(peer, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ, peer->self.qpn,
			 KEY ^ 1ULL << bit, .length = 1);
	TRANSFER(peer, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, peer->self.qpn, KEY, .length = 1);
}

TEST(a_failed_request_leaves_the_others_and_both_qps_alone)
{
	struct end *end, *good, *bad, *gone, *rc;
	uint32_t gone_qpn;

	enter();
	end = ru_open((struct options){ .few_retries = true });
	good = open_peer();
	bad = open_peer();
	rc = end_open((struct options){});
	end_connect(rc, end->self);
	gone = ru_open((struct options){});
	gone_qpn = gone->self.qpn;
	end_close(gone);

	const struct {
		struct transfer transfer;
		enum ibv_wc_status status;
	} failures[] = {
		{ { IBV_WR_SEND, gone_qpn, .length = 1 }, IBV_WC_RETRY_EXC_ERR },
		{ { IBV_WR_SEND, rc->self.qpn, .length = 1 }, IBV_WC_RETRY_EXC_ERR },
		{ { IBV_WR_SEND, bad->self.qpn, .length = 2 }, IBV_WC_REM_INV_REQ_ERR },
		{ { IBV_WR_SEND, bad->self.qpn, .length = 1 }, IBV_WC_RNR_RETRY_EXC_ERR },
		{ { IBV_WR_RDMA_WRITE, bad->self.qpn, 1, .length = 1 }, IBV_WC_REM_ACCESS_ERR },
		{ { IBV_WR_RDMA_READ, bad->self.qpn, KEY, LONG, .length = 1 },
		  IBV_WC_REM_ACCESS_ERR },
		{ { IBV_WR_RDMA_WRITE, bad->self.qpn, KEY, .offset = end->size, .length = 1 },
		  IBV_WC_LOC_PROT_ERR },
	};

	fill(end->buf, 100, 1);
	post_receive(bad, 5, 0, 1);
	for (size_t i = 0; i < COUNT_OF(failures); i++) {
		test_note("failure %zu", i);
		memset(good->buf, 0, 100);
		transfer_post(end, failures[i].transfer);
		transfer_post(end, (struct transfer){ IBV_WR_RDMA_WRITE, good->self.qpn, KEY,
						      .length = 100, .wr_id = 1 });
		EXPECT(end->cq, 0, failures[i].status);
		EXPECT(end->cq, 1, IBV_WC_SUCCESS);
		CHECK_FILLED(good->buf, 100, 1);
	}

	EXPECT(bad->cq, 5, IBV_WC_LOC_LEN_ERR);
	CHECK_BYTES(bad->buf, LONG, 0);
	CHECK_EQ(qp_state(end->qp), IBV_QPS_RTS);
	CHECK_EQ(qp_state(bad->qp), IBV_QPS_RTS);
	TRANSFER(end, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, bad->self.qpn, KEY, .length = 1);
}

TEST(a_message_waits_for_its_receive)
{
	struct end *end, *peer;

	enter();
	end = open_peer();
	peer = open_peer();
	fill(end->buf, 100, 1);
	transfer_post(end, (struct transfer){ IBV_WR_SEND, peer->self.qpn, .length = 100 });
	EXPECT_NONE(end->cq);
	post_receive(peer, 1, 0, 100);
	EXPECT(end->cq, 0, IBV_WC_SUCCESS);
	EXPECT(peer->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(peer->buf, 100, 1);
}

TEST(long_messages_from_several_peers_do_not_mix)
{
	struct end *end, *peers[PEERS];

	enter();
	end = ru_open((struct options){ .size = PEERS * LONG });
	for (int i = 0; i < PEERS; i++) {
		peers[i] = open_peer();
		fill(peers[i]->buf, LONG, peers[i]->self.qpn);
		transfer_post(peers[i], (struct transfer){ IBV_WR_SEND, end->self.qpn,
							   .length = LONG });
	}
	for (int i = 0; i < PEERS; i++)
		post_receive(end, i, i * LONG, LONG);

	for (int i = 0; i < PEERS; i++) {
		struct ibv_wc wc = wait_wc(end->cq);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_FILLED(end->buf + wc.wr_id * LONG, LONG, wc.src_qp);
		EXPECT(peers[i]->cq, 0, IBV_WC_SUCCESS);
	}
}
