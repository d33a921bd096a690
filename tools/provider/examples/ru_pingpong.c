// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Ping-pong over reliable unconnected QPs. The server is never told who its
 * client is: it answers the source that each completion names.
 */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"

/* An immediate holds the iteration, below bits that 32 could not carry. */
#define PING	(0x50494e47ULL << 32)
#define PONG	(0x504f4e47ULL << 32)

/* Allocates and registers a buffer. */
static struct ibv_mr *new_buffer(const struct endpoint *ep, size_t size)
{
	void *buf = check_ptr(calloc(1, size), "allocate a buffer");

	return check_ptr(ibv_reg_mr(ep->pd, buf, size, IBV_ACCESS_LOCAL_WRITE), "register memory");
}

/* Sends mr, filled with the pattern for imm, with that 64-bit immediate. */
static void send_to(const struct endpoint *ep, struct destination to, struct ibv_mr *mr,
		    uint64_t imm)
{
	write_pattern(mr->addr, mr->length, imm ^ imm >> 32);
	ibv_wr_start(ep->qpx);
	ibv_wr_send(ep->qpx);
	cxidv_wr_set_imm64(ep->qpx, imm);
	ibv_wr_set_sge(ep->qpx, mr->lkey, (uintptr_t)mr->addr, mr->length);
	ibv_wr_set_ud_addr(ep->qpx, to.ah, to.qpn, 0);
	check(ibv_wr_complete(ep->qpx), "post a send");
}

/* Waits for a message and for so many sends, checks its data, and posts the next receive. */
static struct completion receive(const struct endpoint *ep, struct ibv_mr *mr, uint64_t imm,
				 int sends)
{
	struct completion message = {};

	for (int i = 0; i <= sends; i++) {
		struct completion done = wait_completion(ep);

		if (done.opcode == IBV_WC_RECV)
			message = done;
	}

	if (message.imm != imm)
		errx(EXIT_FAILURE, "a message came out of turn");
	check_pattern(mr->addr, mr->length, imm ^ imm >> 32);
	post_receive(ep, mr);
	return message;
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv, "Exchanges messages over RU QPs.");
	struct endpoint ep = open_endpoint(&options);
	struct ibv_mr *out = new_buffer(&ep, options.size), *in = new_buffer(&ep, options.size);
	struct destination peer = {};
	struct completion last = {};

	post_receive(&ep, in);
	if (options.server) {
		peer = receive_qp_address(&options, &ep);
		for (uint32_t i = 0; i < options.iterations; i++) {
			send_to(&ep, peer, out, PING | i);
			last = receive(&ep, in, PONG | i, 1);
		}
	} else {
		send_qp_address(&options, &ep);
		for (uint32_t i = 0; i < options.iterations; i++) {
			last = receive(&ep, in, PING | i, i > 0);
			if (!peer.ah)
				peer = make_destination(&ep, last.lid, last.qpn);
			send_to(&ep, peer, out, PONG | i);
		}
		wait_completion(&ep);
	}

	printf("%u round trips of %u bytes with LID %u, QPN %u in VNI %u: all data correct\n",
	       options.iterations, options.size, last.lid, last.qpn, last.vni);
	return EXIT_SUCCESS;
}
