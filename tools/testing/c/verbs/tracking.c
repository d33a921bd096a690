// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* An object that could not be destroyed is still listed by `rdma resource`. */

#include "uverbs.h"

/* The number of objects of a kind that are listed for this process. */
static int listed(const char *kind)
{
	char command[64], owner[32], line[1024];
	FILE *output;
	int count = 0;

	test_note("rdma resource show %s", kind);
	snprintf(command, sizeof(command), "rdma resource show %s", kind);
	snprintf(owner, sizeof(owner), " pid %d ", getpid());
	output = MUST(popen(command, "r"));
	while (fgets(line, sizeof(line), output))
		count += !!strstr(line, owner);
	CHECK_EQ(pclose(output), 0);
	return count;
}

TEST(a_busy_region_stays_listed)
{
	struct ibv_mw_bind bind = { 7, IBV_SEND_SIGNALED };
	struct end *a, *b;
	struct ibv_mw *mw;

	pair_open(&a, &b, (struct options){});
	mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
	bind.bind_info = (struct ibv_mw_bind_info){ b->mr, b->self.addr, 8, IBV_ACCESS_REMOTE_READ };
	CHECK_OK(ibv_bind_mw(b->qp, mw, &bind));
	EXPECT(b->cq, 7, IBV_WC_SUCCESS);

	CHECK_ERR(ibv_dereg_mr(b->mr), EBUSY);
	CHECK_ERR(ibv_dereg_mr(b->mr), EBUSY);
	CHECK_EQ(listed("mr"), 2);
	CHECK_OK(ibv_dealloc_mw(mw));
	CHECK_OK(ibv_dereg_mr(b->mr));
	CHECK_EQ(listed("mr"), 1);
}

TEST(an_object_stays_listed_when_the_driver_refuses_to_destroy_it)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct end *end = end_open((struct options){});
	struct ibv_context *context = end->context;
	struct {
		const char *kind;
		uint32_t command, handle;
		int count;
	} objects[] = {
		{ "mr", IB_USER_VERBS_CMD_DEREG_MR, end->mr->handle, 1 },
		{ "qp", IB_USER_VERBS_CMD_DESTROY_QP, end->qp->handle, 1 },
		{ "pd", IB_USER_VERBS_CMD_DEALLOC_PD, MUST(ibv_alloc_pd(context))->handle, 2 },
		{ "cq", IB_USER_VERBS_CMD_DESTROY_CQ,
		  MUST(ibv_create_cq(context, 1, NULL, NULL, 0))->handle, 2 },
		{ "srq", IB_USER_VERBS_CMD_DESTROY_SRQ, MUST(ibv_create_srq(end->pd, &attr))->handle, 1 },
	};

	for (size_t i = 0; i < COUNT_OF(objects); i++) {
		/* These commands have a response before the handle, or else only the handle. */
		bool responds = objects[i].command != IB_USER_VERBS_CMD_DEREG_MR &&
				objects[i].command != IB_USER_VERBS_CMD_DEALLOC_PD;
		uint64_t response, unknown = 1;
		struct ib_uverbs_destroy_qp request = { (uintptr_t)&response, objects[i].handle };

		CHECK_ERR(uverbs_command(context->cmd_fd, objects[i].command,
					 responds ? SPAN(request) : SPAN(objects[i].handle),
					 responds ? SPAN(response) : NOTHING, SPAN(unknown), NOTHING),
			  EOPNOTSUPP);
		CHECK_EQ(listed(objects[i].kind), objects[i].count);
	}
}
