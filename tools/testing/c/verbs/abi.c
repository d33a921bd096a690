// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The compatibility rules of the uverbs ABI, through commands that go around the provider. */

#include <rdma/cxiverbs-abi.h>
#include <rdma/ib_user_verbs.h>

#include "rig.h"

#define POISON		0xa5
/* What a later provider might add to a request or a response. */
#define TAIL		8
#define RING_SLOTS	64

/* Every one of these core requests starts with the address of its response. */
struct command {
	uint32_t number;
	const void *core;
	size_t core_size, core_response_size;
	const void *request;		/* starts with comp_mask */
	size_t request_size, response_size;
	size_t reserved_at;		/* the response is reserved from here on */
};

static int execute(const struct command *c, size_t spoil_at, uint8_t *response)
{
	size_t core_end = sizeof(struct ib_uverbs_cmd_hdr) + c->core_size;
	size_t in = core_end + c->request_size + TAIL;
	size_t out = c->core_response_size + c->response_size + TAIL;
	struct ib_uverbs_cmd_hdr header = { c->number, in / 4, out / 4 };
	uint64_t address = (uintptr_t)response;
	uint8_t buf[256] = {};

	memcpy(buf, &header, sizeof(header));
	memcpy(buf + sizeof(header), c->core, c->core_size);
	memcpy(buf + sizeof(header), &address, sizeof(address));
	memcpy(buf + core_end, c->request, c->request_size);
	if (spoil_at != SIZE_MAX)
		buf[core_end + spoil_at] = 0x80;

	memset(response, POISON, out);
	return write(shared_context()->cmd_fd, buf, in) < 0 ? errno : 0;
}

static void check(struct command c)
{
	uint8_t response[256], *driver = response + c.core_response_size;

	test_note("command %u", c.number);
	CHECK_ERR(execute(&c, 3, response), EOPNOTSUPP);
	CHECK_ERR(execute(&c, c.request_size, response), EOPNOTSUPP);
	/* Each request ends in a reserved field. */
	CHECK(execute(&c, c.request_size - 1, response));

	CHECK_OK(execute(&c, SIZE_MAX, response));
	CHECK_BYTES(driver, sizeof(uint32_t), 0);
	CHECK_BYTES(driver + c.reserved_at, c.response_size + TAIL - c.reserved_at, 0);
}

#define COMMAND(name, core, core_response, request, response, reserved_at)		\
	((struct command){ IB_USER_VERBS_CMD_##name, &(core), sizeof(core),		\
			   sizeof(struct core_response), &(request), sizeof(request),	\
			   sizeof(struct response), reserved_at })

static struct cxiverbs_ring ring(void)
{
	return (struct cxiverbs_ring){ .addr = (uintptr_t)pages(PAGE), .slots = RING_SLOTS };
}

TEST(reserved_fields_are_checked_and_read_zero)
{
	struct end *end = end_open((struct options){});
	struct ib_uverbs_alloc_pd pd = {};
	struct ib_uverbs_create_cq cq = { .cqe = 8, .comp_channel = -1 };
	struct ib_uverbs_create_srq srq = { .pd_handle = end->pd->handle, .max_wr = 1,
					    .max_sge = 1 };
	struct ib_uverbs_create_qp qp = {
		.pd_handle = end->pd->handle,
		.send_cq_handle = end->cq->handle,
		.recv_cq_handle = end->cq->handle,
		.qp_type = IBV_QPT_RC,
	};
	struct cxiverbs_alloc_pd pd_request = {};
	struct cxiverbs_create_cq cq_request = { .ring = ring() };
	struct cxiverbs_create_srq srq_request = { .tgq = ring() };
	struct cxiverbs_create_qp qp_request = { .txq = ring(), .tgq = ring() };

	check(COMMAND(ALLOC_PD, pd, ib_uverbs_alloc_pd_resp, pd_request, cxiverbs_alloc_pd_resp,
		      offsetof(struct cxiverbs_alloc_pd_resp, reserved)));
	check(COMMAND(CREATE_CQ, cq, ib_uverbs_create_cq_resp, cq_request, cxiverbs_create_cq_resp,
		      sizeof(struct cxiverbs_create_cq_resp)));
	check(COMMAND(CREATE_SRQ, srq, ib_uverbs_create_srq_resp, srq_request,
		      cxiverbs_create_srq_resp,
		      offsetof(struct cxiverbs_create_srq_resp, reserved)));
	check(COMMAND(CREATE_QP, qp, ib_uverbs_create_qp_resp, qp_request, cxiverbs_create_qp_resp,
		      offsetof(struct cxiverbs_create_qp_resp, reserved)));
}
