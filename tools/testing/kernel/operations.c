// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Each operation on each transport: the bytes that it moves, and its completions. */

#include <linux/random.h>

#include "rig.h"

/* Where in the buffer receives and remote accesses go. Requests take their data from its start. */
#define RECEIVED	SZ_4K
#define REMOTE		SZ_8K
#define IMMEDIATE	cpu_to_be32(0x01020304)
#define RECEIVE_ID	7

static const struct ib_qp_cap small = {
	.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1,
};

static void refill(struct rig *rig)
{
	memset(rig->bytes, 0, RIG_BYTES);
	get_random_bytes(rig->bytes, RECEIVED);
}

static int completes(struct rig *rig, struct ib_qp *qp, enum ib_wc_opcode opcode, struct ib_wc *wc)
{
	CHECK(rig_poll(rig, wc));
	CHECK(wc->status == IB_WC_SUCCESS);
	CHECK(wc->opcode == opcode && wc->qp == qp);
	return 0;
}

static int send_with_immediate(struct rig *rig, struct ib_qp *qp)
{
	u32 header = qp->qp_type == IB_QPT_UD ? GRH_BYTES : 0;
	struct request request;
	struct ib_wc wc;

	refill(rig);
	rig_request(rig, qp, &request, IB_WR_SEND_WITH_IMM, 1000, 0);
	request.wr.ex.imm_data = IMMEDIATE;
	CHECK(!rig_receive(rig, qp, RECEIVE_ID, RECEIVED, 1000 + header));
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(!completes(rig, qp, IB_WC_RECV, &wc));
	CHECK(wc.wr_id == RECEIVE_ID && wc.byte_len == 1000 + header);
	CHECK(wc.wc_flags == IB_WC_WITH_IMM && wc.ex.imm_data == IMMEDIATE);
	CHECK(!header || (wc.src_qp == qp->qp_num && wc.slid == rig->lid));
	CHECK(!memcmp(rig->bytes + RECEIVED + header, rig->bytes, 1000));
	return completes(rig, qp, IB_WC_SEND, &wc);
}

/* Writes 3000 bytes, for which a receive of `room` bytes must report `reported`. */
static int write_with_immediate(struct rig *rig, struct ib_qp *qp, u32 room, u32 reported)
{
	struct request request;
	struct ib_wc wc;

	refill(rig);
	rig_request(rig, qp, &request, IB_WR_RDMA_WRITE_WITH_IMM, 3000, REMOTE);
	request.wr.ex.imm_data = IMMEDIATE;
	CHECK(!rig_receive(rig, qp, RECEIVE_ID, RECEIVED, room));
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(!completes(rig, qp, IB_WC_RECV_RDMA_WITH_IMM, &wc));
	CHECK(wc.wr_id == RECEIVE_ID && wc.byte_len == reported);
	CHECK(wc.wc_flags == IB_WC_WITH_IMM && wc.ex.imm_data == IMMEDIATE);
	CHECK(!memcmp(rig->bytes + REMOTE, rig->bytes, 3000));
	CHECK(!memchr_inv(rig->bytes + RECEIVED, 0, SZ_4K));
	return completes(rig, qp, IB_WC_RDMA_WRITE, &wc);
}

static int connected_operations(struct rig *rig, struct ib_qp *qp)
{
	struct request request;
	struct ib_wc wc;

	CHECK(qp && !rig_register(rig, qp));
	CHECK(!send_with_immediate(rig, qp));
	CHECK(!write_with_immediate(rig, qp, 0, 3000));
	CHECK(!write_with_immediate(rig, qp, 4000, 3000));
	CHECK(!write_with_immediate(rig, qp, 64, 64));

	refill(rig);
	rig_request(rig, qp, &request, IB_WR_RDMA_WRITE, 100, REMOTE);
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(!completes(rig, qp, IB_WC_RDMA_WRITE, &wc));
	CHECK(!memcmp(rig->bytes + REMOTE, rig->bytes, 100) && !rig->bytes[REMOTE + 100]);

	rig_request(rig, qp, &request, IB_WR_SEND_WITH_INV, 8, 0);
	request.wr.ex.invalidate_rkey = rig->mr->rkey;
	CHECK(!rig_receive(rig, qp, RECEIVE_ID, RECEIVED, 8));
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(!completes(rig, qp, IB_WC_RECV, &wc));
	CHECK(wc.wc_flags == IB_WC_WITH_INVALIDATE && wc.ex.invalidate_rkey == rig->mr->rkey);
	CHECK(!completes(rig, qp, IB_WC_SEND, &wc));

	/* The key is gone, which only a reliable sender is told. */
	refill(rig);
	rig_request(rig, qp, &request, IB_WR_RDMA_WRITE, 100, REMOTE);
	CHECK(!ib_post_send(qp, &request.wr, NULL) && rig_poll(rig, &wc));
	CHECK(wc.status == (qp->qp_type == IB_QPT_RC ? IB_WC_REM_ACCESS_ERR : IB_WC_SUCCESS));
	CHECK(!memchr_inv(rig->bytes + REMOTE, 0, 100));
	return 0;
}

int case_rc(struct rig *rig)
{
	return connected_operations(rig, rig_loopback(rig, IB_QPT_RC, small));
}

/* A message that finds no receive is lost, and the next is delivered. */
static int loses_one(struct rig *rig, struct ib_qp *qp)
{
	struct request request;
	struct ib_wc wc;

	rig_request(rig, qp, &request, IB_WR_SEND, 8, 0);
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(!completes(rig, qp, IB_WC_SEND, &wc));
	return send_with_immediate(rig, qp);
}

int case_uc(struct rig *rig)
{
	struct ib_qp *qp = rig_loopback(rig, IB_QPT_UC, small);

	return connected_operations(rig, qp) ?: loses_one(rig, qp);
}

int case_ud(struct rig *rig)
{
	struct ib_qp *qp = rig_loopback(rig, IB_QPT_UD, small);

	CHECK(qp);
	return loses_one(rig, qp);
}

int case_atomics(struct rig *rig)
{
	static const struct {
		enum ib_wr_opcode opcode;
		enum ib_wc_opcode completion;
		u64 compare_add, swap, after;
	} steps[] = {
		{ IB_WR_ATOMIC_FETCH_AND_ADD, IB_WC_FETCH_ADD, 0x100000005, 9, 0x100000005 },
		{ IB_WR_ATOMIC_CMP_AND_SWP, IB_WC_COMP_SWAP, 5, 77, 0x100000005 },
		{ IB_WR_ATOMIC_CMP_AND_SWP, IB_WC_COMP_SWAP, 0x100000005, U64_MAX, U64_MAX },
		{ IB_WR_ATOMIC_FETCH_AND_ADD, IB_WC_FETCH_ADD, 3, 9, 2 },
	};
	u64 *result = (u64 *)rig->bytes, *word = (u64 *)(rig->bytes + REMOTE);
	struct ib_qp *qp = rig_loopback(rig, IB_QPT_RC, small);
	struct request request;
	struct ib_wc wc;
	size_t i;

	CHECK(qp && !rig_register(rig, qp));
	refill(rig);
	for (i = 0; i < ARRAY_SIZE(steps); i++) {
		u64 before = *word;

		rig_request(rig, qp, &request, steps[i].opcode, 8, REMOTE);
		request.atomic.compare_add = steps[i].compare_add;
		request.atomic.swap = steps[i].swap;
		CHECK(!ib_post_send(qp, &request.wr, NULL));
		CHECK(!completes(rig, qp, steps[i].completion, &wc));
		CHECK(wc.byte_len == 8 && *result == before && *word == steps[i].after);
	}

	rig_request(rig, qp, &request, IB_WR_ATOMIC_FETCH_AND_ADD, 8, REMOTE + 4);
	request.atomic.compare_add = 1;
	CHECK(!ib_post_send(qp, &request.wr, NULL) && rig_poll(rig, &wc));
	CHECK(wc.status == IB_WC_REM_INV_REQ_ERR && word[0] == 2 && word[1] == 0);
	return 0;
}

/* Posts the start of the buffer from two pieces of a copy, which is wiped at once. */
static int post_inline(struct rig *rig, struct ib_qp *qp, enum ib_wr_opcode opcode, u32 length)
{
	u8 copy[257];
	struct ib_sge pieces[] = {
		{ (uintptr_t)copy, length / 3 },
		{ (uintptr_t)copy + length / 3, length - length / 3 },
	};
	struct request request;
	int err;

	memcpy(copy, rig->bytes, sizeof(copy));
	rig_request(rig, qp, &request, opcode, 0, REMOTE);
	request.wr.send_flags |= IB_SEND_INLINE;
	request.wr.sg_list = pieces;
	request.wr.num_sge = ARRAY_SIZE(pieces);
	err = ib_post_send(qp, &request.wr, NULL);
	memzero_explicit(copy, sizeof(copy));
	return err;
}

static int inline_data(struct rig *rig, enum ib_qp_type type, u32 granted)
{
	u32 header = type == IB_QPT_UD ? GRH_BYTES : 0, length, i;
	struct ib_qp_cap cap = small;
	struct ib_qp *qp;
	struct ib_wc wc;
	u32 received;

	cap.max_send_sge = 2;
	cap.max_inline_data = granted;
	qp = rig_loopback(rig, type, cap);
	CHECK(qp);
	/* Each length fills the queue, so the longest commands must fit the ring and wrap in it. */
	for (length = 0; length <= granted; length += length % 64 == 1 ? 62 : 1) {
		refill(rig);
		for (i = 0; i < cap.max_send_wr; i++) {
			CHECK(!rig_receive(rig, qp, i, RECEIVED + 512 * i, 512));
			CHECK(!post_inline(rig, qp, IB_WR_SEND, length));
		}
		/* One ACK may complete several sends, so completions need not alternate. */
		for (i = 0, received = 0; i < 2 * cap.max_send_wr; i++) {
			CHECK(rig_poll(rig, &wc) && wc.status == IB_WC_SUCCESS && wc.qp == qp);
			if (wc.opcode == IB_WC_SEND)
				continue;
			CHECK(wc.opcode == IB_WC_RECV && wc.byte_len == length + header);
			CHECK(!memcmp(rig->bytes + RECEIVED + 512 * received++ + header, rig->bytes,
				      length));
		}
		CHECK(received == cap.max_send_wr);
	}
	CHECK(post_inline(rig, qp, IB_WR_SEND, granted + 1) == -EINVAL);
	CHECK(post_inline(rig, qp, IB_WR_RDMA_READ, 8) == -EINVAL);
	if (type == IB_QPT_RC) {
		CHECK(!rig_register(rig, qp) && !post_inline(rig, qp, IB_WR_RDMA_WRITE, granted));
		CHECK(!completes(rig, qp, IB_WC_RDMA_WRITE, &wc));
		CHECK(!memcmp(rig->bytes + REMOTE, rig->bytes, granted));
	}
	return 0;
}

int case_inline_data(struct rig *rig)
{
	return inline_data(rig, IB_QPT_RC, 256) ?: inline_data(rig, IB_QPT_UD, 256) ?:
	       inline_data(rig, IB_QPT_UC, 65);
}
