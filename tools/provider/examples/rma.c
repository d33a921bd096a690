// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * One-sided access with a 48-bit key. Both ends know the key beforehand and
 * address the region from 0, so neither a key nor an address is exchanged.
 * Another job can use the same key at the same time: it is bound to the VNI.
 */

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common.h"

#define KEY 0xc0ffee123456ULL

/* The server: attaches a region to its QP, and checks what the client leaves in it. */
static void serve(const struct options *options, const struct endpoint *ep)
{
	unsigned int remote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	struct cxidv_mr_init_attr attr = {
		.comp_mask = CXIDV_MR_INIT_ATTR_KEY | CXIDV_MR_INIT_ATTR_IOVA,
		.length = options->size,
		.access = IBV_ACCESS_LOCAL_WRITE | remote,
		.flags = CXIDV_MR_DETACHED,
		.key = KEY,
		.iova = 0,
	};
	struct cxidv_mr_attr keys;
	struct completion done;
	struct ibv_mr *mr;

	/* An iova keeps its offset in the page. */
	check(posix_memalign(&attr.addr, getpagesize(), attr.length), "allocate a buffer");
	mr = check_ptr(cxidv_reg_mr(ep->pd, &attr), "register memory");
	check(cxidv_query_mr(mr, &keys, sizeof(keys)), "query the region");
	check(cxidv_attach_mr(ep->qp, mr, remote, NULL), "attach the region");

	post_receive(ep, NULL);
	send_qp_address(options, ep);
	done = wait_completion(ep);

	/* From here on no peer can change the memory. */
	check(cxidv_detach_mr(ep->qp, mr, NULL), "detach the region");
	check_pattern(mr->addr, mr->length, done.imm);
	printf("LID %u wrote %u bytes to key %#" PRIx64 ", wire key %#" PRIx64 ": all data correct\n",
	       done.lid, options->size, keys.key, keys.wire_key);
}

/* Gives the begun request its key, buffer and destination, posts it, and waits for it. */
static void transfer(const struct endpoint *ep, struct destination to, struct ibv_mr *mr)
{
	cxidv_wr_set_key(ep->qpx, KEY);
	ibv_wr_set_sge(ep->qpx, mr->lkey, (uintptr_t)mr->addr, mr->length);
	ibv_wr_set_ud_addr(ep->qpx, to.ah, to.qpn, 0);
	check(ibv_wr_complete(ep->qpx), "post a request");
	wait_completion(ep);
}

/* The client: writes the server's region and reads it back, again and again. */
static void access_server(const struct options *options, const struct endpoint *ep)
{
	void *buf = check_ptr(malloc(options->size), "allocate a buffer");
	struct ibv_mr *mr = check_ptr(ibv_reg_mr(ep->pd, buf, options->size,
						 IBV_ACCESS_LOCAL_WRITE), "register memory");
	struct destination server = receive_qp_address(options, ep);

	for (uint32_t i = 0; i < options->iterations; i++) {
		write_pattern(buf, options->size, i);
		ibv_wr_start(ep->qpx);
		ibv_wr_rdma_write(ep->qpx, 0, 0);
		transfer(ep, server, mr);

		memset(buf, 0, options->size);
		ibv_wr_start(ep->qpx);
		ibv_wr_rdma_read(ep->qpx, 0, 0);
		transfer(ep, server, mr);
		check_pattern(buf, options->size, i);
	}

	/* The immediate of a last WRITE tells the server what it should find. */
	write_pattern(buf, options->size, options->iterations);
	ibv_wr_start(ep->qpx);
	ibv_wr_rdma_write(ep->qpx, 0, 0);
	cxidv_wr_set_imm64(ep->qpx, options->iterations);
	transfer(ep, server, mr);

	printf("wrote and read back %u bytes %u times: all data correct\n", options->size,
	       options->iterations);
}

int main(int argc, char **argv)
{
	struct options options =
		parse_options(argc, argv, "Writes and reads a server's memory by a 48-bit key.");
	struct endpoint ep = open_endpoint(&options);

	if (options.server)
		access_server(&options, &ep);
	else
		serve(&options, &ep);
	return EXIT_SUCCESS;
}
