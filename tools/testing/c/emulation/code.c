// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Code that the NIC writes over code that has already run. An emulated CPU must see the change. */

#include <sys/mman.h>

#include "rig.h"

#define ROUNDS	50
#define RWX	(PROT_READ | PROT_WRITE | PROT_EXEC)

/* The 8 bytes of x86-64's "mov $value, %eax; ret; nop; nop". */
static uint64_t returning(uint32_t value)
{
	return 0x9090c300000000b8 | (uint64_t)value << 8;
}

static uint32_t call(void *code)
{
	return ((uint32_t (*)(void))code)();
}

/* Gives an end a region of its own buffer that is executable. */
static void make_executable(struct end *end, struct end *peer)
{
	CHECK(!mprotect(end->buf, end->size, RWX));
	end->mr = MUST(ibv_reg_mr(end->pd, end->buf, end->size, ALL_ACCESS));
	peer->peer.rkey = end->mr->rkey;
}

/* Each round, `deliver` takes the function at the start of a's buffer to that offset in b's. */
static void replace_code(struct end *a, struct end *b, size_t offset,
			 void (*deliver)(struct end *a, struct end *b))
{
	*(uint64_t *)(b->buf + offset) = returning(0);
	CHECK_EQ(call(b->buf + offset), 0);
	for (uint32_t round = 1; round <= ROUNDS; round++) {
		*(uint64_t *)a->buf = returning(round);
		deliver(a, b);
		CHECK_EQ(call(b->buf + offset), round);
	}
}

static void replace_code_on(enum ibv_qp_type type, void (*deliver)(struct end *, struct end *))
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = type });
	make_executable(b, a);
	replace_code(a, b, type == IBV_QPT_UD ? GRH_SIZE : 0, deliver);
}

static void by_write(struct end *a, struct end *b)
{
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
}

static void by_read(struct end *a, struct end *b)
{
	post_op(b, IBV_WR_RDMA_READ, 1, 0, 8);
	EXPECT(b->cq, 1, IBV_WC_SUCCESS);
}

/* The code runs as soon as the receive completes, whatever the sender has heard. */
static void by_send(struct end *a, struct end *b)
{
	struct ibv_sge sge = piece(a, 0, 8);
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, 1, &sge, 0);
	struct ibv_wc wc;

	post_receive(b, 2, 0, GRH_SIZE + 8);
	while (ibv_poll_cq(a->cq, 1, &wc) > 0)
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	CHECK_OK(post(a->qp, &wr));
	EXPECT(b->cq, 2, IBV_WC_SUCCESS);
}

static void by_atomic_write(struct end *a, struct end *b)
{
	ibv_wr_start(a->qpx);
	a->qpx->wr_id = 1;
	a->qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(a->qpx, a->peer.rkey, a->peer.addr, a->buf);
	CHECK_OK(ibv_wr_complete(a->qpx));
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
}

/* The code runs as soon as the message's last byte, pages after it, has changed. */
static void by_polled_write(struct end *a, struct end *b)
{
	uint8_t flag = ++a->buf[a->size - 1];
	double deadline = seconds() + PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (ibv_poll_cq(a->cq, 1, &wc) > 0)
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, a->size);
	while (__atomic_load_n(&b->buf[b->size - 1], __ATOMIC_ACQUIRE) != flag)
		CHECK(seconds() < deadline);
}

TEST(code_from_a_write)
{
	replace_code_on(IBV_QPT_RC, by_write);
	replace_code_on(IBV_QPT_RC, by_polled_write);
}

TEST(code_from_a_read)
{
	replace_code_on(IBV_QPT_RC, by_read);
}

TEST(code_from_a_send)
{
	replace_code_on(IBV_QPT_RC, by_send);
	replace_code_on(IBV_QPT_UD, by_send);
}

TEST(code_from_an_atomic_write)
{
	replace_code_on(IBV_QPT_RC, by_atomic_write);
}

TEST(code_in_a_region_that_is_partly_executable_and_reregistered)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	CHECK(!mprotect(b->buf + PAGE, PAGE, RWX));
	CHECK_OK(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
	a->peer.addr += PAGE;
	replace_code(a, b, PAGE, by_write);
}

TEST(a_long_message_to_executable_memory_arrives_whole)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .size = 2 << 20 });
	make_executable(b, a);
	fill(a->buf + 1, a->size - 2, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 1, a->size - 2);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf + 1, b->size - 2, 1);
	CHECK(!b->buf[0] && !b->buf[b->size - 1]);
}
