// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Tag matching: eager and rendezvous messages, unexpected ones, and operations on the list. */

#include <endian.h>
#include <infiniband/tm_types.h>

#include "rig.h"

#define TAGS	600
#define SIZE	(1 << 20)
#define TAG	0xfedcba9876543210
#define MATCHED	(IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)

static struct end *sender, *receiver;
static struct ibv_cq_ex *cq;
static struct ibv_srq *srq;

static void open_ends(bool on_demand)
{
	struct ibv_context *context = far_context();
	struct ibv_cq_init_attr_ex cq_attr = {
		.cqe = 4 * TAGS,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO,
	};
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = MUST(ibv_alloc_pd(context)),
		.tm_cap = { .max_num_tags = TAGS, .max_ops = 2 * TAGS },
	};

	cq = MUST(ibv_create_cq_ex(context, &cq_attr));
	attr.cq = ibv_cq_ex_to_cq(cq);
	srq = MUST(ibv_create_srq_ex(context, &attr));
	sender = end_open((struct options){ .size = SIZE });
	receiver = end_open((struct options){ .pd = attr.pd, .srq = srq, .size = SIZE });
	if (on_demand) {
		end_page_on_demand(sender, false);
		end_page_on_demand(receiver, false);
	}
	pair_connect(sender, receiver);
}

static int post_tag_op(struct ibv_ops_wr *op)
{
	struct ibv_ops_wr *bad = NULL;
	int err = ibv_post_srq_ops(srq, op, &bad);

	CHECK(!err || bad == op);
	return err;
}

/* Waits for the SRQ's next completion, and checks it. Returns its length. */
static uint32_t expect(uint64_t wr_id, enum ibv_wc_status status, enum ibv_wc_opcode opcode,
		       unsigned int flags, uint64_t tag)
{
	double end = seconds() + PATIENCE_SECONDS;
	struct ibv_wc_tm_info info;
	uint32_t length;

	test_note("waiting for %lu", wr_id);
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		CHECK(seconds() < end);
	CHECK_EQ(cq->wr_id, wr_id);
	CHECK_EQ(cq->status, status);
	CHECK_EQ(ibv_wc_read_opcode(cq), opcode);
	CHECK_EQ(ibv_wc_read_wc_flags(cq), flags);
	ibv_wc_read_tm_info(cq, &info);
	CHECK_EQ(info.tag, tag);
	CHECK_EQ(info.priv, tag ? 77 : 0);
	length = ibv_wc_read_byte_len(cq);
	ibv_end_poll(cq);
	return length;
}

/* Adds a tagged buffer in two parts, without a completion. Returns its handle. */
static uint32_t add(uint64_t wr_id, uint64_t tag, uint64_t mask, size_t offset, uint32_t length)
{
	struct ibv_sge list[] = { piece(receiver, offset, 3), piece(receiver, offset + 3, length - 3) };
	struct ibv_ops_wr op = { .opcode = IBV_WR_TAG_ADD, .tm.add = { wr_id, list, 2, tag, mask } };

	CHECK_OK(post_tag_op(&op));
	return op.tm.handle;
}

/* Says how many unexpected messages were handled, and checks the flags of the answer. */
static void synchronize(uint32_t unexpected, unsigned int flags)
{
	struct ibv_ops_wr op = {
		.wr_id = 999,
		.opcode = IBV_WR_TAG_SYNC,
		.flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
		.tm.unexpected_cnt = unexpected,
	};

	CHECK_OK(post_tag_op(&op));
	expect(999, IBV_WC_SUCCESS, IBV_WC_TM_SYNC, flags, 0);
}

/* Sends `length` bytes that are filled with the seed 5: after the header, or for a rendezvous. */
static void post_tagged(enum ibv_tmh_op opcode, uint64_t tag, uint32_t length)
{
	struct ibv_tmh *tmh = (void *)sender->buf;
	struct ibv_rvh *rvh = (void *)(tmh + 1);
	bool rendezvous = opcode == IBV_TMH_RNDV;

	*tmh = (struct ibv_tmh){ .opcode = opcode, .app_ctx = htobe32(77), .tag = htobe64(tag) };
	*rvh = (struct ibv_rvh){ htobe64(sender->self.addr + PAGE), htobe32(sender->self.rkey),
				 htobe32(length) };
	fill(rendezvous ? sender->buf + PAGE : (void *)rvh, length, 5);
	post_op(sender, IBV_WR_SEND, 1, 0, sizeof(*tmh) + (rendezvous ? sizeof(*rvh) : length));
}

static void send_tagged(enum ibv_tmh_op opcode, uint64_t tag, uint32_t length)
{
	post_tagged(opcode, tag, length);
	EXPECT(sender->cq, 1, IBV_WC_SUCCESS);
}

TEST(tags_match_in_order_with_all_their_bits)
{
	open_ends(false);
	add(1, TAG ^ 1ULL << 63, -1, 0, 100);
	add(2, TAG ^ 1, -1, 0, 100);
	add(3, TAG & ~0xffULL, ~0xffULL, PAGE, 100);
	add(4, TAG, -1, 2 * PAGE, 100);
	for (int id = 3; id <= 4; id++) {
		send_tagged(IBV_TMH_EAGER, TAG, 90);
		CHECK_EQ(expect(id, IBV_WC_SUCCESS, IBV_WC_TM_RECV, MATCHED, TAG), 90);
		CHECK_FILLED(receiver->buf + (id - 2) * PAGE, 90, 5);
	}
	CHECK_BYTES(receiver->buf, PAGE, 0);
}

TEST(tags_wait_until_unexpected_messages_are_handled)
{
	open_ends(false);
	for (int i = 0; i < 3; i++)
		post_receive(receiver, 10 + i, i * PAGE, PAGE);
	send_tagged(IBV_TMH_NO_TAG, TAG, 50);
	CHECK_EQ(expect(10, IBV_WC_SUCCESS, IBV_WC_TM_NO_TAG, 0, 0), 66);
	send_tagged(IBV_TMH_EAGER, TAG, 50);

	/* The buffer may be for that message, so the next must not overtake it. */
	add(1, TAG, -1, 4 * PAGE, 100);
	send_tagged(IBV_TMH_EAGER, TAG, 50);
	expect(11, IBV_WC_SUCCESS, IBV_WC_TM_RECV, 0, 0);
	expect(12, IBV_WC_SUCCESS, IBV_WC_TM_RECV, IBV_WC_TM_SYNC_REQ, 0);
	CHECK_FILLED(receiver->buf + 2 * PAGE + sizeof(struct ibv_tmh), 50, 5);
	synchronize(1, IBV_WC_TM_SYNC_REQ);
	synchronize(2, 0);
	send_tagged(IBV_TMH_EAGER, TAG, 50);
	expect(1, IBV_WC_SUCCESS, IBV_WC_TM_RECV, MATCHED, TAG);
}

static void rendezvous(bool on_demand)
{
	unsigned int completed = 0;

	open_ends(on_demand);
	add(1, TAG, -1, 5, 500000);
	add(2, TAG, -1, 600000, 1000);
	post_receive(sender, 7, SIZE - PAGE, PAGE);
	post_tagged(IBV_TMH_RNDV, TAG, 400000);
	expect(1, IBV_WC_SUCCESS, IBV_WC_TM_RECV, IBV_WC_TM_MATCH, TAG);
	CHECK_EQ(expect(1, IBV_WC_SUCCESS, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID, 0), 400000);
	CHECK_FILLED(receiver->buf + 5, 400000, 5);
	/* If the request's ACK is lost, the FIN arrives before the request completes. */
	for (int i = 0; i < 2; i++) {
		struct ibv_wc wc = wait_wc(sender->cq);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		completed |= 1 << wc.wr_id;
	}
	CHECK_EQ(completed, 1 << 1 | 1 << 7);
	CHECK_EQ(sender->buf[SIZE - PAGE], IBV_TMH_FIN);

	/* A buffer that is too short gets the request, for the program to finish. */
	send_tagged(IBV_TMH_RNDV, TAG, 1001);
	expect(2, IBV_WC_TM_RNDV_INCOMPLETE, IBV_WC_TM_RECV, IBV_WC_TM_MATCH, TAG);
	CHECK(!memcmp(receiver->buf + 600000, sender->buf, 32));
}

TEST(tags_rendezvous)
{
	rendezvous(false);
}

TEST(tags_rendezvous_on_demand)
{
	rendezvous(true);
}

TEST(tags_are_limited_and_removed)
{
	struct ibv_ops_wr op = { .opcode = IBV_WR_TAG_ADD };
	uint32_t handles[TAGS];

	open_ends(false);
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < TAGS; i++)
			handles[i] = add(i, TAG + i, -1, 0, 100);
		op = (struct ibv_ops_wr){ .opcode = IBV_WR_TAG_ADD };
		CHECK_ERR(post_tag_op(&op), ENOMEM);
		send_tagged(IBV_TMH_EAGER, TAG + TAGS - 1, 10);
		expect(TAGS - 1, IBV_WC_SUCCESS, IBV_WC_TM_RECV, MATCHED, TAG + TAGS - 1);

		/* Only the first is signaled, and only the last fails. */
		for (int i = 0; i < TAGS; i++) {
			op = (struct ibv_ops_wr){ .wr_id = i, .opcode = IBV_WR_TAG_DEL,
						  .flags = i ? 0 : IBV_OPS_SIGNALED,
						  .tm.handle = handles[i] };
			CHECK_OK(post_tag_op(&op));
		}
		expect(0, IBV_WC_SUCCESS, IBV_WC_TM_DEL, 0, 0);
		expect(TAGS - 1, IBV_WC_TM_ERR, IBV_WC_TM_DEL, 0, 0);
	}
	op.tm.handle = 1 << 16;
	CHECK_ERR(post_tag_op(&op), EINVAL);
}
