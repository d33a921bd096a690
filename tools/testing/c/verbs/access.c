// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What a request may touch: ranges, rights and domains. And the atomics. */

#include "rig.h"

static const struct {
	enum ibv_wr_opcode opcode;
	unsigned int right;
} operations[] = {
	{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC },
	{ IBV_WR_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_FLUSH, IBV_ACCESS_FLUSH_GLOBAL },
};

#define OURS	0x11
#define THEIRS	0x22
#define SPAN	(3 * PAGE)

/* Runs an operation that would change a buffer, and checks that only an allowed one does. */
static void attempt(struct end *a, struct end *b, enum ibv_wr_opcode opcode, uint32_t rkey,
		    uint64_t addr, uint32_t length, bool allowed)
{
	uint64_t theirs = 0x0101010101010101 * THEIRS;
	struct ibv_qp_ex *qp = a->qpx;

	memset(a->buf, OURS, SPAN);
	memset(b->buf, THEIRS, SPAN);
	if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		CHECK_OK(try_receive(b, 2, NULL, 0));

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, rkey, addr);
	else if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		ibv_wr_rdma_write_imm(qp, rkey, addr, 0);
	else if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, rkey, addr);
	else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, rkey, addr, 1);
	else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		ibv_wr_atomic_cmp_swp(qp, rkey, addr, theirs, 1);
	else if (opcode == IBV_WR_ATOMIC_WRITE)
		ibv_wr_atomic_write(qp, rkey, addr, a->buf);
	else
		ibv_wr_flush(qp, rkey, addr, length, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	if (opcode != IBV_WR_ATOMIC_WRITE && opcode != IBV_WR_FLUSH)
		ibv_wr_set_sge(qp, a->mr->lkey, a->self.addr, length);
	CHECK_OK(ibv_wr_complete(qp));

	EXPECT(a->cq, 1, allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	if (allowed) {
		size_t offset = addr - b->self.addr;

		CHECK(opcode == IBV_WR_FLUSH || a->buf[0] != OURS || b->buf[offset] != THEIRS);
		CHECK_BYTES(b->buf, offset, THEIRS);
		CHECK_BYTES(b->buf + offset + length, SPAN - offset - length, THEIRS);
	} else {
		CHECK_BYTES(a->buf, SPAN, OURS);
		CHECK_BYTES(b->buf, SPAN, THEIRS);
		EXPECT_EVENT(b->context, IBV_EVENT_QP_ACCESS_ERR, b->qp);
	}
	pair_reconnect(a, b);
}

TEST(remote_ranges)
{
	struct end *a, *b;
	struct ibv_mr *mr;
	uint64_t start;

	pair_open(&a, &b, (struct options){});
	mr = MUST(ibv_reg_mr(b->pd, b->buf + PAGE + 8, 1000, ALL_ACCESS));
	start = (uintptr_t)mr->addr;

	const struct {
		uint64_t addr;
		uint32_t length;
		bool allowed;
	} ranges[] = {
		{ start, 1000, true }, { start + 999, 1, true }, { start + 992, 8, true },
		{ start, 1001, false }, { start + 999, 2, false }, { start + 1000, 1, false },
		{ start - 1, 1, false }, { start - 1, 2, false }, { start + 1000, 8, false },
		{ start - 8, 8, false }, { UINT64_MAX, 2, false }, { UINT64_MAX - 7, 8, false },
		{ start + (1ULL << 32), 8, false }, { start + (1ULL << 63), 8, false },
	};

	for (size_t i = 0; i < COUNT_OF(operations); i++) {
		enum ibv_wr_opcode opcode = operations[i].opcode;
		bool atomic = operations[i].right == IBV_ACCESS_REMOTE_ATOMIC ||
			      opcode == IBV_WR_ATOMIC_WRITE;

		for (size_t j = 0; j < COUNT_OF(ranges); j++) {
			test_note("opcode %d, range %zu", opcode, j);
			if (!atomic || ranges[j].length == 8)
				attempt(a, b, opcode, mr->rkey, ranges[j].addr, ranges[j].length,
					ranges[j].allowed);
		}
	}
}

TEST(an_empty_region_allows_nothing)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct end *a, *b;
	struct ibv_mr *mr;

	pair_open(&a, &b, (struct options){});
	mr = MUST(ibv_reg_mr(b->pd, b->buf, 0, ALL_ACCESS));
	for (size_t i = 0; i < COUNT_OF(operations); i++)
		attempt(a, b, operations[i].opcode, mr->rkey, b->self.addr, 8, false);

	sge = (struct ibv_sge){ b->self.addr, 1, mr->lkey };
	wr = request(b, IBV_WR_RDMA_WRITE, 1, &sge, 0);
	RUN(b, &wr, IBV_WC_LOC_PROT_ERR);
}

TEST(every_operation_against_every_right)
{
	static const unsigned int rights[] = {
		0, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC,
		IBV_ACCESS_FLUSH_GLOBAL,
	};
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	for (size_t i = 0; i < COUNT_OF(rights); i++) {
		unsigned int access = IBV_ACCESS_LOCAL_WRITE | rights[i];
		struct ibv_mr *mr = MUST(ibv_reg_mr(b->pd, b->buf, PAGE, access));
		struct ibv_qp_attr attr = { .qp_access_flags = rights[i] };

		for (size_t j = 0; j < COUNT_OF(operations); j++) {
			enum ibv_wr_opcode opcode = operations[j].opcode;
			bool allowed = operations[j].right == rights[i];

			test_note("opcode %d on an MR with %#x", opcode, rights[i]);
			attempt(a, b, opcode, mr->rkey, b->self.addr, 8, allowed);

			/* A QP that lets its peer write also lets it flush. */
			allowed |= opcode == IBV_WR_FLUSH && rights[i] == IBV_ACCESS_REMOTE_WRITE;
			test_note("opcode %d on a QP with %#x", opcode, rights[i]);
			CHECK_OK(ibv_modify_qp(b->qp, &attr, IBV_QP_ACCESS_FLAGS));
			attempt(a, b, opcode, b->mr->rkey, b->self.addr, 8, allowed);
		}
	}
}

TEST(keys_of_another_pd_or_of_nothing)
{
	struct end *a, *b;
	struct ibv_mr *mr;
	uint32_t stale;

	pair_open(&a, &b, (struct options){});
	mr = MUST(ibv_reg_mr(b->pd, b->buf, PAGE, ALL_ACCESS));
	stale = mr->rkey;
	CHECK_OK(ibv_dereg_mr(mr));
	mr = MUST(ibv_reg_mr(a->pd, b->buf, PAGE, ALL_ACCESS));

	for (size_t i = 0; i < COUNT_OF(operations); i++) {
		test_note("opcode %d", operations[i].opcode);
		attempt(a, b, operations[i].opcode, mr->rkey, b->self.addr, 8, false);
		attempt(a, b, operations[i].opcode, stale, b->self.addr, 8, false);
		attempt(a, b, operations[i].opcode, 0, b->self.addr, 8, false);
	}
}

TEST(bad_local_buffers)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	fill(b->buf, 8, 1);

	const struct ibv_sge bad[] = {
		piece(a, a->size - 7, 8),
		piece(a, -1, 8),
		{ UINT64_MAX - 3, 8, a->mr->lkey },
		{ a->self.addr, 8, a->mr->lkey ^ 1 },
		{ a->self.addr, 8, 0 },
		{ a->self.addr, 8, MUST(ibv_reg_mr(b->pd, a->buf, PAGE, ALL_ACCESS))->lkey },
		{ a->self.addr, 8, MUST(ibv_reg_mr(a->pd, a->buf, PAGE, 0))->lkey },
	};

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		bool read_only = i == COUNT_OF(bad) - 1;
		struct ibv_sge sge = bad[i];
		struct ibv_send_wr wr;

		test_note("buffer %zu", i);
		wr = request(a, IBV_WR_RDMA_WRITE, 1, &sge, PAGE);
		RUN(a, &wr, read_only ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
		pair_reconnect(a, b);
		wr = request(a, IBV_WR_RDMA_READ, 2, &sge, 0);
		RUN(a, &wr, IBV_WC_LOC_PROT_ERR);
		pair_reconnect(a, b);
		wr = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 3, &sge, 0);
		RUN(a, &wr, IBV_WC_LOC_PROT_ERR);
		pair_reconnect(a, b);

		CHECK_OK(try_receive(a, 4, &sge, 1));
		post_op(b, IBV_WR_SEND, 5, 0, 8);
		EXPECT(a->cq, 4, IBV_WC_LOC_PROT_ERR);
		EXPECT(b->cq, 5, IBV_WC_REM_OP_ERR);
		pair_reconnect(a, b);
	}
	CHECK_BYTES(a->buf, a->size, 0);
}

TEST(a_receive_that_is_too_short)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	fill(a->buf, 101, 1);
	post_receive(b, 1, 0, 100);
	post_op(a, IBV_WR_SEND, 2, 0, 101);
	EXPECT(b->cq, 1, IBV_WC_LOC_LEN_ERR);
	EXPECT(a->cq, 2, IBV_WC_REM_INV_REQ_ERR);
	CHECK_EQ(b->buf[100], 0);
	CHECK_EQ(qp_state(b->qp), IBV_QPS_ERR);
}

TEST(atomics)
{
	uint64_t *result, *target, value = 0x0102030405060708;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	result = (uint64_t *)a->buf;
	target = (uint64_t *)b->buf;
	sge = piece(a, 0, 8);

	*target = UINT64_MAX - 1;
	wr = request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &sge, 0);
	wr.wr.atomic.compare_add = 7;
	CHECK_EQ(RUN(a, &wr, IBV_WC_SUCCESS).opcode, IBV_WC_FETCH_ADD);
	CHECK(*result == UINT64_MAX - 1 && *target == 5);

	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.swap = 1ULL << 40;
	CHECK_EQ(RUN(a, &wr, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
	CHECK(*result == 5 && *target == 5);
	wr.wr.atomic.compare_add = 5;
	CHECK_EQ(RUN(a, &wr, IBV_WC_SUCCESS).byte_len, 8);
	CHECK(*result == 5 && *target == 1ULL << 40);

	ibv_wr_start(a->qpx);
	a->qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(a->qpx, a->peer.rkey, a->peer.addr, &value);
	ibv_wr_flush(a->qpx, a->peer.rkey, 0, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR);
	CHECK_OK(ibv_wr_complete(a->qpx));
	CHECK_EQ(EXPECT(a->cq, 0, IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
	CHECK_EQ(EXPECT(a->cq, 0, IBV_WC_SUCCESS).opcode, IBV_WC_FLUSH);
	CHECK_EQ(*target, value);

	wr.wr.atomic.remote_addr += 4;
	RUN(a, &wr, IBV_WC_REM_INV_REQ_ERR);
	EXPECT_EVENT(b->context, IBV_EVENT_QP_REQ_ERR, b->qp);
	CHECK(target[0] == value && !target[1]);
}
