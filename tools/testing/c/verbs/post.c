// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Posting: lists, inline data, ring wraps, full queues and requests that are refused. */

#include <pthread.h>

#include "rig.h"

#define MAX_SGE		16
#define MAX_INLINE	256

/* Cuts a range into count pieces of unequal lengths, the second of them empty. */
static int split(const struct end *end, size_t offset, uint32_t length, int count,
		 struct ibv_sge *list)
{
	for (int i = 0; i < count; i++) {
		uint32_t part = i == count - 1 ? length : i == 1 ? 0 : length / 3;

		list[i] = piece(end, offset, part);
		offset += part;
		length -= part;
	}
	return count;
}

static void post_with_builder(struct end *end, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf data[MAX_SGE];
	struct ibv_qp_ex *qp = end->qpx;

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, end->peer.rkey, end->peer.addr + PAGE);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, end->peer.rkey, end->peer.addr + PAGE);
	else
		ibv_wr_atomic_fetch_add(qp, end->peer.rkey, end->peer.addr + PAGE, 0);

	for (int i = 0; i < wr->num_sge; i++)
		data[i] = (struct ibv_data_buf){ (void *)wr->sg_list[i].addr,
						 wr->sg_list[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, data);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);

	if (end->options.type != IBV_QPT_RC)
		ibv_wr_set_ud_addr(qp, end->ah, end->peer.qpn, QKEY);
	CHECK_OK(ibv_wr_complete(qp));
}

/* Requests of every shape, over many times the depth, so that each kind of slot wraps. */
static void mix(enum ibv_qp_type type)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	uint32_t grh = type == IBV_QPT_UD ? GRH_SIZE : 0;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = type, .depth = 3, .sge = MAX_SGE,
					    .max_inline = MAX_INLINE });
	srand(1);
	for (int i = 0; i < 600; i++) {
		enum ibv_wr_opcode opcode = opcodes[rand() % (grh ? 2 : COUNT_OF(opcodes))];
		bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		bool inward = atomic || opcode == IBV_WR_RDMA_READ;
		bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
		uint32_t length = atomic ? 8 : rand() % (MAX_INLINE + 1);
		uint8_t *from = (inward ? b : a)->buf + PAGE, *to = (inward ? a : b)->buf + PAGE;
		struct ibv_sge gather[MAX_SGE], scatter[MAX_SGE];
		struct ibv_send_wr wr = request(a, opcode, i, gather, PAGE);
		struct ibv_wc wc;

		wr.num_sge = split(a, PAGE, length, 1 + rand() % MAX_SGE, gather);
		wr.imm_data = i;
		if (!inward && rand() % 2)
			wr.send_flags |= IBV_SEND_INLINE;
		test_note("request %d: opcode %d, %u bytes in %d pieces, flags %#x", i, opcode,
			  length, wr.num_sge, wr.send_flags);

		fill(from, length, i);
		memset(to, 0, 2 * MAX_INLINE);
		if (sends)
			CHECK_OK(try_receive(b, i, scatter, split(b, PAGE - grh, length + grh,
								  1 + rand() % MAX_SGE, scatter)));
		if (rand() % 2 || (type == IBV_QPT_DRIVER && !sends))
			post_with_builder(a, &wr);
		else
			CHECK_OK(post(a->qp, &wr));
		if (wr.send_flags & IBV_SEND_INLINE)
			memset(from, 0, length);

		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		if (sends) {
			wc = EXPECT(b->cq, i, IBV_WC_SUCCESS);
			CHECK_EQ(wc.byte_len, length + grh);
			CHECK_EQ(wc.wc_flags, opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
			CHECK(opcode == IBV_WR_SEND || wc.imm_data == wr.imm_data);
		}
		CHECK_FILLED(to, length, i);
		CHECK_BYTES(to + length, MAX_INLINE, 0);
	}
}

TEST(mixed_requests_wrap_rc)
{
	mix(IBV_QPT_RC);
}

TEST(mixed_requests_wrap_ud)
{
	mix(IBV_QPT_UD);
}

TEST(mixed_requests_wrap_ru)
{
	mix(IBV_QPT_DRIVER);
}

TEST(inline_pieces_are_summed)
{
	struct ibv_data_buf data[2];
	struct ibv_sge list[2];
	struct ibv_send_wr wr;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .sge = 2, .max_inline = 100 });
	list[0] = piece(a, 0, 60);
	wr = request(a, IBV_WR_RDMA_WRITE, 1, list, 0);
	wr.send_flags |= IBV_SEND_INLINE;
	wr.num_sge = 2;
	fill(a->buf, 200, 1);

	list[1] = piece(a, 60, 41);
	CHECK_ERR(post(a->qp, &wr), EINVAL);
	list[1].length = -60;
	CHECK_ERR(post(a->qp, &wr), EINVAL);

	data[0] = (struct ibv_data_buf){ a->buf, 60 };
	data[1] = (struct ibv_data_buf){ a->buf, SIZE_MAX - 30 };
	ibv_wr_start(a->qpx);
	ibv_wr_rdma_write(a->qpx, a->peer.rkey, a->peer.addr);
	ibv_wr_set_inline_data_list(a->qpx, 2, data);
	CHECK_ERR(ibv_wr_complete(a->qpx), EINVAL);
	EXPECT_NONE(a->cq);
	CHECK_BYTES(b->buf, 200, 0);

	list[1].length = 40;
	RUN(a, &wr, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 100, 1);
}

TEST(lengths_around_16_bits_and_no_buffer)
{
	struct ibv_send_wr wr;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .size = 1 << 17 });
	for (uint32_t length = 65535; length <= 65537; length++) {
		fill(a->buf, length, length);
		post_receive(b, length, 0, length);
		post_op(a, IBV_WR_SEND, length, 0, length);
		EXPECT(a->cq, length, IBV_WC_SUCCESS);
		CHECK_EQ(EXPECT(b->cq, length, IBV_WC_SUCCESS).byte_len, length);
		CHECK_FILLED(b->buf, length, length);
	}

	CHECK_OK(try_receive(b, 1, NULL, 0));
	wr = request(a, IBV_WR_SEND, 2, NULL, 0);
	RUN(a, &wr, IBV_WC_SUCCESS);
	CHECK_EQ(EXPECT(b->cq, 1, IBV_WC_SUCCESS).byte_len, 0);

	/* With no length there is no key or address to check. */
	a->peer.rkey = 0;
	a->peer.addr = 0;
	wr = request(a, IBV_WR_RDMA_READ, 3, NULL, 0);
	RUN(a, &wr, IBV_WC_SUCCESS);
	wr = request(a, IBV_WR_RDMA_WRITE, 4, NULL, 0);
	RUN(a, &wr, IBV_WC_SUCCESS);
}

TEST(a_chain_stops_at_its_bad_request)
{
	static const struct {
		int num_sge, opcode, flags;
	} faults[] = {
		{ 2, IBV_WR_RDMA_WRITE }, { -1, IBV_WR_RDMA_WRITE }, { 1, IBV_WR_TSO }, { 1, 99 },
		{ 1, -1 }, { 1, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE },
	};
	struct ibv_send_wr wr[3], *bad;
	struct ibv_sge sge[3];
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	fill(a->buf, 24, 1);
	for (int i = 0; i < 3; i++) {
		sge[i] = piece(a, 8 * i, 8);
		wr[i] = request(a, IBV_WR_RDMA_WRITE, i, &sge[i], 8 * i);
		wr[i].next = i < 2 ? &wr[i + 1] : NULL;
	}

	for (size_t i = 0; i < COUNT_OF(faults); i++) {
		struct ibv_send_wr good = wr[1];

		test_note("fault %zu", i);
		wr[1].num_sge = faults[i].num_sge;
		wr[1].opcode = faults[i].opcode;
		wr[1].send_flags |= faults[i].flags;
		CHECK_ERR(ibv_post_send(a->qp, wr, &bad), EINVAL);
		CHECK(bad == &wr[1]);
		EXPECT(a->cq, 0, IBV_WC_SUCCESS);
		wr[1] = good;
	}
	EXPECT_NONE(a->cq);
	CHECK_FILLED(b->buf, 8, 1);
	CHECK_BYTES(b->buf + 8, 16, 0);

	CHECK_ERR(try_receive(b, 0, sge, 2), EINVAL);
	CHECK_ERR(try_receive(b, 0, sge, -1), EINVAL);
}

TEST(a_transport_refuses_what_it_lacks)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UC });
	sge = piece(a, 0, 8);
	wr = request(a, IBV_WR_RDMA_READ, 1, &sge, 0);
	CHECK_ERR(post(a->qp, &wr), EINVAL);
	wr = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &sge, 0);
	CHECK_ERR(post(a->qp, &wr), EINVAL);

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UD });
	wr = request(a, IBV_WR_RDMA_WRITE, 1, NULL, 0);
	CHECK_ERR(post(a->qp, &wr), EINVAL);
	wr = request(a, IBV_WR_SEND, 1, NULL, 0);
	wr.wr.ud.ah = NULL;
	CHECK_ERR(post(a->qp, &wr), EINVAL);

	ibv_wr_start(a->qpx);
	ibv_wr_send(a->qpx);
	CHECK_ERR(ibv_wr_complete(a->qpx), EINVAL);
	EXPECT_NONE(a->cq);
}

static void build_writes(struct end *a, int count)
{
	ibv_wr_start(a->qpx);
	a->qpx->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < count; i++) {
		a->qpx->wr_id = i;
		ibv_wr_rdma_write(a->qpx, a->peer.rkey, a->peer.addr + i);
		ibv_wr_set_sge(a->qpx, a->mr->lkey, a->self.addr + i, 1);
	}
}

TEST(a_batch_is_all_or_nothing)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = 4 });
	fill(a->buf, 8, 1);

	build_writes(a, 3);
	ibv_wr_abort(a->qpx);
	build_writes(a, 5);
	CHECK_ERR(ibv_wr_complete(a->qpx), ENOMEM);
	EXPECT_NONE(a->cq);
	CHECK_BYTES(b->buf, 8, 0);

	build_writes(a, 4);
	CHECK_OK(ibv_wr_complete(a->qpx));
	for (int i = 0; i < 4; i++)
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 4, 1);
}

TEST(unsignaled_requests_hold_their_places)
{
	struct ibv_send_wr wr;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = 5 });
	wr = request(a, IBV_WR_RDMA_WRITE, 0, NULL, 0);
	for (int round = 0; round < 4; round++) {
		for (wr.wr_id = 0; wr.wr_id < 5; wr.wr_id++) {
			wr.send_flags = wr.wr_id == 4 ? IBV_SEND_SIGNALED | IBV_SEND_FENCE : 0;
			CHECK_OK(post(a->qp, &wr));
		}
		CHECK_ERR(post(a->qp, &wr), ENOMEM);
		EXPECT(a->cq, 4, IBV_WC_SUCCESS);
	}
	EXPECT_NONE(a->cq);
}

#define THREADS		4
#define ADDS		3000

static void *add_and_poll(void *arg)
{
	struct end *a = arg;
	struct ibv_sge sge = piece(a, 0, 8);
	struct ibv_send_wr wr = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, &sge, 0);

	wr.wr.atomic.compare_add = 1;
	for (int i = 0; i < ADDS; i++) {
		CHECK_OK(post(a->qp, &wr));
		EXPECT(a->cq, 0, IBV_WC_SUCCESS);
	}
	return NULL;
}

TEST(threads_share_a_qp_and_a_cq)
{
	pthread_t threads[THREADS];
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = THREADS });
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, add_and_poll, a));
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	CHECK_EQ(*(uint64_t *)b->buf, THREADS * ADDS);
	EXPECT_NONE(a->cq);
}
