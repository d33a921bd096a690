// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What the examples share. */

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

#define PORT		1
#define DEPTH		4
#define TIMEOUT_SECONDS 60

/* Ends the program with a message if error, an errno value, is not 0. */
void check(int error, const char *what)
{
	if (error)
		errx(EXIT_FAILURE, "cannot %s: %s", what, strerror(error));
}

/* Returns result, or ends the program with a message if it is NULL. */
void *check_ptr(void *result, const char *what)
{
	if (!result)
		err(EXIT_FAILURE, "cannot %s", what);
	return result;
}

/* Parses an option's number, from 1 to max. */
static uint32_t parse_count(const char *text, uint32_t max)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 0);

	if (*end || value < 1 || value > max)
		errx(2, "\"%s\" is not a number from 1 to %u", text, max);
	return value;
}

static __attribute__((noreturn)) void usage(int status, const char *program, const char *purpose)
{
	fprintf(status ? stderr : stdout,
		"Usage: %s [-d DEVICE] [-p TCP_PORT] [-s BYTES] [-n ITERATIONS] [SERVER]\n%s\n"
		"Without SERVER it is the server. Give both ends the same -s and -n.\n",
		program, purpose);
	exit(status);
}

struct options parse_options(int argc, char **argv, const char *purpose)
{
	struct options options = { .tcp_port = "18515", .size = 4096, .iterations = 1000 };
	int option;

	while ((option = getopt(argc, argv, "d:p:s:n:h")) != -1) {
		switch (option) {
		case 'd':
			options.device = optarg;
			break;
		case 'p':
			options.tcp_port = optarg;
			break;
		case 's':
			options.size = parse_count(optarg, 1U << 31);
			break;
		case 'n':
			options.iterations = parse_count(optarg, UINT32_MAX);
			break;
		default:
			usage(option == 'h' ? 0 : 2, argv[0], purpose);
		}
	}
	if (argc > optind + 1)
		usage(2, argv[0], purpose);

	options.server = argv[optind];
	return options;
}

/* Opens the CXI device with this name, or the first if name is NULL. */
static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = check_ptr(ibv_get_device_list(NULL), "list the devices");

	for (struct ibv_device **device = list; *device; device++) {
		struct ibv_context *context;

		if (!cxidv_is_supported(*device) ||
		    (name && strcmp(name, ibv_get_device_name(*device))))
			continue;

		/* The SLINGSHOT_* variables select the service and the VNI here. */
		context = check_ptr(ibv_open_device(*device), "open the device");
		ibv_free_device_list(list);
		return context;
	}
	errx(EXIT_FAILURE, "found no CXI device%s%s", name ? " named " : "", name ? name : "");
}

/* Opens the device, and creates an RU QP that is ready to send. */
struct endpoint open_endpoint(const struct options *options)
{
	struct cxidv_qp_init_attr ru = { .qp_type = CXIDV_QPT_RU };
	struct ibv_cq_init_attr_ex cq_attr = {
		.cqe = 2 * DEPTH,
		.wc_flags = IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_SLID,
	};
	struct ibv_qp_init_attr_ex qp_attr = {
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH,
			 .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_DRIVER,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_RDMA_READ,
	};
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT, .port_num = PORT };
	struct endpoint ep = { .context = open_device(options->device) };

	ep.pd = check_ptr(ibv_alloc_pd(ep.context), "allocate a PD");
	ep.cq = check_ptr(ibv_create_cq_ex(ep.context, &cq_attr), "create a CQ");
	qp_attr.pd = ep.pd;
	qp_attr.send_cq = ibv_cq_ex_to_cq(ep.cq);
	qp_attr.recv_cq = qp_attr.send_cq;
	ep.qp = check_ptr(cxidv_create_qp(ep.context, &qp_attr, &ru), "create an RU QP");
	ep.qpx = ibv_qp_to_qp_ex(ep.qp);

	/* No peer is named: the QP reaches all of its VNI. */
	check(ibv_modify_qp(ep.qp, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT),
	      "move the QP to INIT");
	state.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(ep.qp, &state, IBV_QP_STATE), "move the QP to RTR");
	state.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(ep.qp, &state, IBV_QP_STATE), "move the QP to RTS");
	return ep;
}

/* Creates the address handle for a peer's QP. */
struct destination make_destination(const struct endpoint *ep, uint16_t lid, uint32_t qpn)
{
	struct ibv_ah_attr attr = { .dlid = lid, .port_num = PORT };

	return (struct destination){ check_ptr(ibv_create_ah(ep->pd, &attr), "create an AH"), qpn };
}

/* Posts a receive into mr. If mr is NULL, it has no buffer and takes only an immediate. */
void post_receive(const struct endpoint *ep, struct ibv_mr *mr)
{
	struct ibv_sge sge = {};
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = !!mr }, *bad;

	if (mr)
		sge = (struct ibv_sge){ (uintptr_t)mr->addr, mr->length, mr->lkey };
	check(ibv_post_recv(ep->qp, &wr, &bad), "post a receive");
}

/* Polls for the next completion, which must be a success. */
struct completion wait_completion(const struct endpoint *ep)
{
	time_t deadline = time(NULL) + TIMEOUT_SECONDS;
	struct ibv_poll_cq_attr attr = {};
	struct ibv_cq_ex *cq = ep->cq;
	struct completion done = {};
	int error;

	while ((error = ibv_start_poll(cq, &attr)) == ENOENT)
		if (time(NULL) > deadline)
			errx(EXIT_FAILURE, "the peer has been silent for %d s", TIMEOUT_SECONDS);
	check(error, "poll the CQ");

	if (cq->status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "a request failed: %s (%s)", ibv_wc_status_str(cq->status),
		     cxidv_return_code_str(ibv_wc_read_vendor_err(cq)));

	done.opcode = ibv_wc_read_opcode(cq);
	done.vni = cxidv_wc_read_vni(cq);
	if (done.opcode & IBV_WC_RECV) {
		done.lid = ibv_wc_read_slid(cq);
		done.qpn = ibv_wc_read_src_qp(cq);
	}
	if (cxidv_wc_read_flags(cq) & CXIDV_WC_WITH_IMM64)
		done.imm = cxidv_wc_read_imm64(cq);
	ibv_end_poll(cq);
	return done;
}

/* Returns the TCP connection to the peer: a client connects, and a server accepts. */
static FILE *open_tcp(const struct options *options)
{
	struct addrinfo *found, hints = {
		.ai_flags = AI_PASSIVE,
		.ai_family = AF_INET,
		.ai_socktype = SOCK_STREAM,
	};
	int error = getaddrinfo(options->server, options->tcp_port, &hints, &found);
	int fd = socket(AF_INET, SOCK_STREAM, 0), listener = fd, one = 1;

	if (error)
		errx(EXIT_FAILURE, "cannot resolve the address: %s", gai_strerror(error));

	if (options->server) {
		if (connect(fd, found->ai_addr, found->ai_addrlen))
			err(EXIT_FAILURE, "cannot connect to %s", options->server);
	} else {
		if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &one, sizeof(one)) ||
		    bind(listener, found->ai_addr, found->ai_addrlen) || listen(listener, 1))
			err(EXIT_FAILURE, "cannot listen on port %s", options->tcp_port);
		fd = accept(listener, NULL, NULL);
		close(listener);
	}
	freeaddrinfo(found);
	return check_ptr(fdopen(fd, "r+"), "accept a client");
}

/* Waits for a client over TCP, and tells it this end's LID, QPN and options. */
void send_qp_address(const struct options *options, const struct endpoint *ep)
{
	FILE *client = open_tcp(options);
	struct ibv_port_attr port;

	check(ibv_query_port(ep->context, PORT, &port), "query the port");
	fprintf(client, "%u %u %u %u\n", port.lid, ep->qp->qp_num, options->size,
		options->iterations);
	if (fclose(client))
		err(EXIT_FAILURE, "cannot write to the client");
}

/* Reads the server's LID and QPN over TCP, checks that its options match, and creates an AH. */
struct destination receive_qp_address(const struct options *options, const struct endpoint *ep)
{
	unsigned int lid, qpn, size, iterations;
	FILE *server = open_tcp(options);

	if (fscanf(server, "%u %u %u %u", &lid, &qpn, &size, &iterations) != 4)
		errx(EXIT_FAILURE, "the server did not say where its QP is");
	if (size != options->size || iterations != options->iterations)
		errx(EXIT_FAILURE, "the server runs with -s %u -n %u", size, iterations);

	fclose(server);
	return make_destination(ep, lid, qpn);
}

/* Returns the byte that the test data has at an offset. */
static uint8_t pattern(size_t offset, uint64_t iteration)
{
	return offset + offset / 251 + iteration * 7 + 1;
}

void write_pattern(uint8_t *buf, size_t size, uint64_t iteration)
{
	for (size_t i = 0; i < size; i++)
		buf[i] = pattern(i, iteration);
}

void check_pattern(const uint8_t *buf, size_t size, uint64_t iteration)
{
	for (size_t i = 0; i < size; i++)
		if (buf[i] != pattern(i, iteration))
			errx(EXIT_FAILURE, "byte %zu is wrong in iteration %" PRIu64, i, iteration);
}
