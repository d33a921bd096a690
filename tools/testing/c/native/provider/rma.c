// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* RMA and atomics on each kind of key, and fences. */

#include "party.h"

/* The provider gives each key below 100 a PTE of its own, and matches the others on one. */
#define OPTIMISED_KEY 7
#define ORDINARY_KEY 70000

static void write_and_read(uint64_t key, size_t size)
{
	test_note("%zu bytes", size);
	fill(initiator.buf, size, size);
	CHECK_FI(fi_write(initiator.ep, initiator.buf, size, NULL, initiator.peer, 5, key, NULL));
	success(&initiator, FI_RMA | FI_WRITE);
	CHECK_FILLED(target.buf + 5, size, size);
	CHECK_BYTES(target.buf + 5 + size, 64, 0);
	memset(initiator.buf, 0, size);
	CHECK_FI(fi_read(initiator.ep, initiator.buf, size, NULL, initiator.peer, 5, key, NULL));
	success(&initiator, FI_RMA | FI_READ);
	CHECK_FILLED(initiator.buf, size, size);
}

static void operate_atomically(uint64_t key)
{
	uint64_t *word = (void *)target.buf, operand = 5, compared = 42, old;
	double *real = (void *)target.buf + 8, addend = 0.25;

	*word = 32;
	*real = 1.5;
	CHECK_FI(fi_atomic(initiator.ep, &operand, 1, NULL, initiator.peer, 0, key, FI_UINT64,
			   FI_SUM, NULL));
	success(&initiator, FI_ATOMIC | FI_WRITE);
	CHECK_FI(fi_fetch_atomic(initiator.ep, &operand, 1, NULL, &old, NULL, initiator.peer, 0,
				 key, FI_UINT64, FI_SUM, NULL));
	success(&initiator, FI_ATOMIC | FI_READ);
	CHECK_EQ(old, 37);
	CHECK_FI(fi_compare_atomic(initiator.ep, &operand, 1, NULL, &compared, NULL, &old, NULL,
				   initiator.peer, 0, key, FI_UINT64, FI_CSWAP, NULL));
	success(&initiator, FI_ATOMIC | FI_READ);
	CHECK(old == 42 && *word == 5);
	CHECK_FI(fi_atomic(initiator.ep, &addend, 1, NULL, initiator.peer, 8, key, FI_DOUBLE,
			   FI_SUM, NULL));
	success(&initiator, FI_ATOMIC | FI_WRITE);
	CHECK(*real == 1.75);
}

static void check_write_fails(uint64_t key, uint64_t offset)
{
	memset(target.buf, 0, BUFFER_SIZE);
	CHECK_FI(fi_write(initiator.ep, initiator.buf, 64, NULL, initiator.peer, offset, key, NULL));
	CHECK(completion(&initiator).err);
	CHECK_BYTES(target.buf, BUFFER_SIZE, 0);
}

static void use_key(uint64_t wanted, int mr_mode)
{
	struct fid_mr *mr;
	uint64_t key;

	/* A cached key opens all of the process's registered memory, and outlives its region. */
	setenv("FI_CXI_PROV_KEY_CACHE", "0", 1);
	parties_open((struct setup){ .mr_mode = mr_mode });
	mr = expose(wanted, NULL);
	key = fi_mr_key(mr);
	for (size_t size = 1; size < BUFFER_SIZE; size = size * 6 + 1)
		write_and_read(key, size);
	operate_atomically(key);
	check_write_fails(key, BUFFER_SIZE - 63);
	CHECK_FI(fi_close(&mr->fid));
	check_write_fails(key, 0);
}

TEST(optimised_key)
{
	use_key(OPTIMISED_KEY, 0);
}

TEST(ordinary_key)
{
	use_key(ORDINARY_KEY, 0);
}

TEST(optimised_key_of_the_provider)
{
	use_key(0, FI_MR_PROV_KEY);
}

TEST(ordinary_key_of_the_provider)
{
	setenv("FI_CXI_OPTIMIZED_MRS", "0", 1);
	setenv("FI_CXI_MR_MATCH_EVENTS", "1", 1);
	use_key(0, FI_MR_PROV_KEY);
}

/* On closing a region, the provider invalidates its key as if that were a buffer id. */
TEST(closing_a_region_leaves_the_others)
{
	struct fid_mr *regions[200];

	parties_open((struct setup){});
	for (int i = 0; i < 200; i++)
		regions[i] = expose(100 + i, NULL);
	for (int i = 0; i < 199; i++) {
		CHECK_FI(fi_close(&regions[i]->fid));
		write_and_read(100 + i + 1, 8);
	}
}

/* A write of what a read has yet to bring is right only if the fence holds it back. */
TEST(fence)
{
	size_t half = BUFFER_SIZE / 2;
	struct iovec tail = { .iov_len = 4096 };
	struct fi_rma_iov remote = { .addr = half, .len = 4096, .key = OPTIMISED_KEY };
	struct fi_msg_rma fenced = {
		.msg_iov = &tail, .iov_count = 1, .rma_iov = &remote, .rma_iov_count = 1,
	};

	parties_open((struct setup){ .caps = FI_FENCE });
	expose(OPTIMISED_KEY, NULL);
	tail.iov_base = initiator.buf + half - 4096;
	fenced.addr = initiator.peer;
	for (int round = 0; round < 10; round++) {
		fill(target.buf + half - 4096, 4096, round);
		CHECK_FI(fi_read(initiator.ep, initiator.buf, half, NULL, initiator.peer, 0,
				 OPTIMISED_KEY, NULL));
		CHECK_FI(fi_writemsg(initiator.ep, &fenced, FI_FENCE | FI_COMPLETION));
		success(&initiator, FI_READ);
		success(&initiator, FI_WRITE);
		CHECK_FILLED(target.buf + half, 4096, round);
	}
}
