// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Two processes move data both ways at once, and compare it byte for byte.
 *
 * With CXI_TEST_PEER unset the second is a child. Between two machines it is
 * "listen" on one, and that one's name on the other.
 */

#include <sys/socket.h>

#include "peer.h"
#include "rig.h"

#define HALF		(2 << 20)
#define GUARD		64

struct link {
	struct end *end;
	int fd;
	uint32_t seed;		/* differs between the two in its low bit */
};

/* Data leaves the first half of a buffer and arrives in the second, at odd offsets. */
static void move(struct link *link, enum ibv_wr_opcode opcode, uint32_t size)
{
	bool imm = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool receives = imm || opcode == IBV_WR_SEND, reads = opcode == IBV_WR_RDMA_READ;
	struct end *end = link->end;
	uint32_t grh = end->options.type == IBV_QPT_UD ? GRH_SIZE : 0;
	size_t out = size % 61, in = HALF + PAGE + size % 59;
	struct ibv_sge sge = piece(end, reads ? in : out, size);
	struct ibv_send_wr wr = request(end, opcode, 0, &sge, reads ? out : in);

	test_note("opcode %d with %u bytes", opcode, size);
	link->seed += 2;
	fill(end->buf + out, size, link->seed);
	memset(end->buf + in - GUARD - grh, 0, size + 2 * GUARD + grh);
	if (receives)
		post_receive(end, 1, in - grh, size + grh + GUARD);
	barrier(link->fd);

	wr.imm_data = link->seed;
	CHECK_OK(post(end->qp, &wr));
	for (int i = 0; i <= receives; i++) {
		struct ibv_wc wc = wait_wc(end->cq);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		if (wc.wr_id)
			CHECK_EQ(wc.byte_len, size + grh);
		if (wc.wr_id && imm)
			CHECK_EQ(wc.imm_data, link->seed ^ 1);
	}
	barrier(link->fd);

	CHECK_BYTES(end->buf + in - grh - GUARD, GUARD, 0);
	CHECK_FILLED(end->buf + in, size, link->seed ^ 1);
	CHECK_BYTES(end->buf + in + size, GUARD, 0);
}

static void exchange(enum ibv_qp_type type, uint32_t longest, const enum ibv_wr_opcode *opcodes,
		     size_t count)
{
	static const uint32_t sizes[] = { 0, 1, 7, 8, 63, 65, 4095, 4096, 4097, 65537, 1048583 };
	const char *name = getenv("CXI_TEST_PEER");
	struct link link = {};
	struct address peer;
	pid_t child = 0;
	int fds[2];

	if (name) {
		link.fd = tcp_peer(name);
		link.seed = !strcmp(name, "listen");
	} else {
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
		child = test_fork();
		link.seed = !child;
		link.fd = fds[!child];
		close(fds[!!child]);
	}

	link.end = end_open((struct options){ .type = type, .size = 2 * HALF });
	swap(link.fd, &link.end->self, &peer, sizeof(peer));
	CHECK_EQ(peer.lid != link.end->self.lid, !!name);
	end_connect(link.end, peer);

	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < COUNT_OF(sizes) && sizes[j] <= longest; j++)
			move(&link, opcodes[i], sizes[j]);
	if (child)
		test_join(child);
}

static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ,
};

TEST(exchange_rc)
{
	exchange(IBV_QPT_RC, HALF, opcodes, 5);
}

TEST(exchange_uc)
{
	exchange(IBV_QPT_UC, HALF, opcodes, 4);
}

TEST(exchange_ud)
{
	exchange(IBV_QPT_UD, 4096, opcodes, 2);
}

TEST(exchange_ru)
{
	exchange(IBV_QPT_DRIVER, HALF, opcodes, 2);
}
