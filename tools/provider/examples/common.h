/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* What the examples share: options, an RU QP, and a TCP connection to find the peer. */
#ifndef COMMON_H
#define COMMON_H

#include <infiniband/cxidv.h>

/* An example's command line. */
struct options {
	const char *device;	/* NULL for the first */
	const char *server;	/* NULL on the server */
	const char *tcp_port;
	uint32_t size;
	uint32_t iterations;
};

/* An open device with one RU QP, whose sends and receives complete on one CQ. */
struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
};

/* All that a peer needs to reach an RU QP. */
struct destination {
	struct ibv_ah *ah;
	uint32_t qpn;
};

/* What the examples use of a work completion. lid and qpn are a message's sender. */
struct completion {
	enum ibv_wc_opcode opcode;
	uint64_t imm;
	uint32_t lid;
	uint32_t qpn;
	uint32_t vni;
};

/* Each of these ends the program with a message if it fails. */
void check(int error, const char *what);
void *check_ptr(void *result, const char *what);

struct options parse_options(int argc, char **argv, const char *purpose);
struct endpoint open_endpoint(const struct options *options);
struct destination make_destination(const struct endpoint *ep, uint16_t lid, uint32_t qpn);
void post_receive(const struct endpoint *ep, struct ibv_mr *mr);
struct completion wait_completion(const struct endpoint *ep);

/* The server waits for a client and tells it, over TCP, its LID and QPN. */
void send_qp_address(const struct options *options, const struct endpoint *ep);
struct destination receive_qp_address(const struct options *options, const struct endpoint *ep);

/* These write and check data that differs from one iteration to the next. */
void write_pattern(uint8_t *buf, size_t size, uint64_t iteration);
void check_pattern(const uint8_t *buf, size_t size, uint64_t iteration);

#endif
