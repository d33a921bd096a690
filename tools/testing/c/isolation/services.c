// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What the kernel grants a job, how much of it, and how it takes it back. */

#include <fcntl.h>
#include <sys/resource.h>

#include "witness.h"

static struct ibv_cq *small_cq(struct ibv_context *context)
{
	return ibv_create_cq(context, 16, NULL, NULL, 0);
}

static struct ibv_xrcd *private_xrcd(struct ibv_context *context)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	return ibv_open_xrcd(context, &attr);
}

static struct ibv_qp *qp_with_receives(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t receives)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, receives, 1, 1 }, .qp_type = IBV_QPT_RC,
	};

	return ibv_create_qp(pd, &attr);
}

static struct ibv_srq *srq_with_receives(struct ibv_pd *pd, uint32_t receives)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = receives, .max_sge = 1 } };

	return ibv_create_srq(pd, &attr);
}

static void check_shut_out(struct ibv_context *context, const char *name)
{
	COUNTS(name, 3, ({
		CHECK_NULL(ibv_alloc_pd(context), EPERM);
		CHECK_NULL(small_cq(context), EPERM);
		CHECK_NULL(private_xrcd(context), EPERM);
	}));
}

TEST(a_non_member_gets_a_context_and_nothing_in_it)
{
	struct cxidv_pd_init_attr attr = { .service_id = hold_service(job_terms(FIRST_JOB)) };

	job_enter((struct job){ SECOND_JOB.uid, FIRST_JOB.vni });
	check_shut_out(shared_context(), "service_not_member");
	CHECK_NULL(cxidv_alloc_pd(shared_context(), &attr), EPERM);

	/* It has kept the file that root opened, which is no privilege. */
	COUNTS("service_not_admin", 1,
	       CHECK_ERR(service_change(admin_fd(), CXIVERBS_METHOD_SERVICE_DESTROY,
					attr.service_id), EPERM));
}

TEST(a_pd_has_the_vni_and_class_that_it_asks_for)
{
	struct cxiverbs_service terms = job_terms(FIRST_JOB);
	struct cxidv_pd_init_attr ask = { .comp_mask = CXIDV_PD_INIT_ATTR_TRAFFIC_CLASS };
	struct cxidv_pd_attr got;
	struct end *a, *b;

	terms.ranges[0].last++;
	terms.traffic_classes |= 1 << CXIVERBS_TC_BULK_DATA;
	ask.service_id = hold_service(terms);
	job_enter(FIRST_JOB);

	ask.vni = FIRST_JOB.vni + 2;
	COUNTS("service_wrong_vni", 1, CHECK_NULL(cxidv_alloc_pd(shared_context(), &ask), EPERM));
	ask.vni = FIRST_JOB.vni + 1;
	ask.traffic_class = CXIDV_TC_LOW_LATENCY;
	COUNTS("service_wrong_class", 1, CHECK_NULL(cxidv_alloc_pd(shared_context(), &ask), EPERM));
	ask.traffic_class = CXIDV_TC_BULK_DATA;
	a = ru_open((struct options){ .pd = MUST(cxidv_alloc_pd(shared_context(), &ask)) });
	CHECK_OK(cxidv_query_pd(a->pd, &got, sizeof(got)));
	CHECK_EQ(got.service_id, ask.service_id);
	CHECK_EQ(got.vni, ask.vni);
	CHECK_EQ(got.traffic_class, CXIDV_TC_BULK_DATA);

	/* Two VNIs of one service, in one context, are as far apart as any. */
	b = ru_open((struct options){});
	TRANSFER(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, b->self.qpn, b->self.rkey,
		 b->self.addr, .length = 1);
}

TEST(a_newer_request_is_taken_only_if_its_tail_is_zero)
{
	struct { struct cxiverbs_service terms; uint64_t tail; } longer = { job_terms(FIRST_JOB), 1 };
	struct cxiverbs_service_status status;
	uint32_t id;

	CHECK_ERR(service_create(admin_fd(), SPAN(longer), &id), EOPNOTSUPP);
	CHECK_ERR(service_create(admin_fd(), (struct span){ &longer, sizeof(longer.terms) - 8 }, &id),
		  EINVAL);
	longer.tail = 0;
	CHECK_ERR(service_create(admin_fd(), SPAN(longer), NULL), EFAULT);
	CHECK_OK(service_create(admin_fd(), SPAN(longer), &id));

	memset(&longer, 0xff, sizeof(longer));
	CHECK_OK(service_query(admin_fd(), id, SPAN(longer), SPAN(status)));
	CHECK(!memcmp(&longer.terms, (struct cxiverbs_service[]){ job_terms(FIRST_JOB) },
		      sizeof(longer.terms)));
	CHECK_EQ(longer.tail, 0);
	CHECK_EQ(status.holders, 1);
}

TEST(a_limit_reads_as_it_was_written)
{
	struct cxiverbs_service terms = job_terms(FIRST_JOB), stored;
	struct cxiverbs_service_status status;

	terms.limits[CXIVERBS_RESOURCE_PTES] = UINT32_MAX;
	terms.limits[CXIVERBS_RESOURCE_EQS] = UINT32_MAX - 1;
	CHECK_OK(service_query(admin_fd(), hold_service(terms), SPAN(stored), SPAN(status)));
	CHECK(!memcmp(&stored, &terms, sizeof(terms)));
}

/* Creates objects until the limit refuses one, and then shows that freeing one makes room. */
#define FILL(count, create, destroy) ({						\
	typeof(create) last_ = NULL;						\
	for (int i_ = 0; i_ < (count); i_++)					\
		last_ = MUST(create);						\
	COUNTS("service_over_limit", 1, CHECK_NULL(create, EDQUOT));		\
	CHECK_OK(destroy(last_));						\
	MUST(create);								\
})

static void fill_limit(enum cxiverbs_resource resource)
{
	struct ibv_context *context = shared_context();
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(small_cq(context));
	struct ibv_srq_attr larger = { .max_wr = 3 };
	void *buf = pages(PAGE);
	struct ibv_srq *srq;

	switch (resource) {
	case CXIVERBS_RESOURCE_CONTEXTS:
		FILL(5, ibv_open_device(context->device), ibv_close_device);
		break;
	case CXIVERBS_RESOURCE_DOMAINS:
		FILL(5, ibv_alloc_pd(context), ibv_dealloc_pd);
		CHECK_NULL(private_xrcd(context), EDQUOT);
		break;
	case CXIVERBS_RESOURCE_PTES:
		FILL(6, qp_with_receives(pd, cq, 1), ibv_destroy_qp);
		CHECK_NULL(srq_with_receives(pd, 1), EDQUOT);
		break;
	case CXIVERBS_RESOURCE_CMDQS:
		FILL(3, qp_with_receives(pd, cq, 1), ibv_destroy_qp);
		CHECK_NULL(srq_with_receives(pd, 1), EDQUOT);
		break;
	case CXIVERBS_RESOURCE_EQS:
		FILL(5, small_cq(context), ibv_destroy_cq);
		break;
	case CXIVERBS_RESOURCE_LES:
		srq = MUST(srq_with_receives(pd, 2));
		FILL(2, qp_with_receives(pd, cq, 2), ibv_destroy_qp);
		CHECK_ERR(ibv_modify_srq(srq, &larger, IBV_SRQ_MAX_WR), EDQUOT);
		break;
	case CXIVERBS_RESOURCE_MRS:
		FILL(6, ibv_reg_mr(pd, buf, PAGE, 0), ibv_dereg_mr);
		CHECK_NULL(ibv_alloc_mw(pd, IBV_MW_TYPE_2), EDQUOT);
		break;
	default:
		FAIL("verbs do not use resource %d", resource);
	}
}

static void check_unused(uint32_t id)
{
	struct cxiverbs_service_status status;
	struct cxiverbs_service terms;

	CHECK_OK(service_query(admin_fd(), id, SPAN(terms), SPAN(status)));
	CHECK_EQ(status.id, id);
	CHECK_BYTES(status.used, sizeof(status.used), 0);
}

TEST(a_job_at_each_limit_starves_no_other)
{
	hold_service(job_terms(FIRST_JOB));
	for (int resource = 0; resource <= CXIVERBS_RESOURCE_MRS; resource++) {
		struct cxiverbs_service terms = job_terms(SECOND_JOB);
		struct { atomic_bool full, done; } *step = shared_pages(sizeof(*step));
		pid_t greedy;
		uint32_t id;

		test_note("resource %d", resource);
		terms.limits[resource] = 6;
		id = hold_service(terms);
		greedy = job_fork(SECOND_JOB);
		if (!greedy) {
			fill_limit(resource);
			step->full = true;
			AWAIT(step->done);
			_exit(0);
		}

		AWAIT(step->full);
		witness_stop(witness_start());
		step->done = true;
		test_join(greedy);
		check_unused(id);
		CHECK_OK(service_change(admin_fd(), CXIVERBS_METHOD_SERVICE_DESTROY, id));
	}
}

#define BIG (1 << 20)

struct revocation {
	atomic_bool streaming, revoked, shut_out, enabled;
};

static void be_revoked(struct revocation *step, bool for_good)
{
	struct end *idle = ru_open((struct options){ .context = open_device() }), *a, *b;
	struct ibv_qp_attr attr;
	struct ibv_wc wc;

	post_receive(idle, 1, 0, 1);
	pair_open(&a, &b, (struct options){ .size = BIG });
	memset(a->buf, 0xff, BIG);
	do {
		post_op(a, IBV_WR_RDMA_WRITE, 1, 0, BIG);
		wc = wait_wc(a->cq);
		step->streaming = true;
	} while (wc.status == IBV_WC_SUCCESS);

	AWAIT(step->revoked);
	EXPECT(idle->cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT_EVENT(idle->context, IBV_EVENT_QP_FATAL, idle->qp);
	CHECK_EQ(qp_state(a->qp), IBV_QPS_ERR);
	CHECK_EQ(qp_state(b->qp), IBV_QPS_ERR);
	check_shut_out(a->context, for_good ? "service_not_found" : "service_disabled");
	step->shut_out = true;

	/* Whoever has the VNI now, nothing that was revoked can use it again. */
	AWAIT(step->enabled);
	set_state(a->qp, IBV_QPS_RESET);
	CHECK(ibv_modify_qp(a->qp, &attr, transition(a->qp, IBV_QPS_INIT, b->self, false, &attr)));
	CHECK_NULL(qp_with_receives(a->pd, a->cq, 1), EPERM);
	CHECK_NULL(ibv_reg_mr(a->pd, a->buf, PAGE, 0), EPERM);
	end_close(a);
	end_close(b);

	a = ru_open((struct options){ .few_retries = true });
	TRANSFER(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_READ, idle->self.qpn, idle->self.rkey,
		 idle->self.addr, .length = 1);
	TRANSFER(a, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, a->self.qpn, a->self.rkey, a->self.addr,
		 .length = 1);
}

static void revoke_in_use(enum cxiverbs_service_methods method)
{
	bool for_good = method == CXIVERBS_METHOD_SERVICE_DESTROY;
	struct revocation *step = shared_pages(sizeof(*step));
	uint32_t id = hold_service(job_terms(SECOND_JOB));
	struct witness *w;
	pid_t child;

	hold_service(job_terms(FIRST_JOB));
	w = witness_start();
	child = job_fork(SECOND_JOB);
	if (!child) {
		be_revoked(step, for_good);
		_exit(0);
	}

	AWAIT(step->streaming);
	CHECK_OK(service_change(admin_fd(), method, id));
	step->revoked = true;
	AWAIT(step->shut_out);
	if (for_good)
		id = hold_service(job_terms(SECOND_JOB));
	else
		CHECK_OK(service_change(admin_fd(), CXIVERBS_METHOD_SERVICE_ENABLE, id));
	step->enabled = true;
	test_join(child);
	check_unused(id);
	witness_stop(w);
}

TEST(disabling_a_service_stops_its_traffic)
{
	revoke_in_use(CXIVERBS_METHOD_SERVICE_DISABLE);
}

TEST(deleting_a_service_stops_its_traffic)
{
	revoke_in_use(CXIVERBS_METHOD_SERVICE_DESTROY);
}

TEST(an_administrator_gets_a_context_when_users_have_taken_all)
{
	atomic_int *opened = shared_pages(sizeof(*opened));
	pid_t greedy = test_fork();
	uint32_t id;

	if (!greedy) {
		struct rlimit files = { 2048, 2048 };
		int count = 0;

		CHECK(!setrlimit(RLIMIT_NOFILE, &files));
		job_enter(SECOND_JOB);
		while (!uverbs_get_context(uverbs_open()))
			count++;
		*opened = count;
		AWAIT(!*opened);
		_exit(0);
	}

	AWAIT(*opened);
	CHECK_EQ(*opened, 1008);
	id = hold_service(job_terms(FIRST_JOB));
	CHECK_OK(service_change(admin_fd(), CXIVERBS_METHOD_SERVICE_DESTROY, id));
	*opened = 0;
	test_join(greedy);
}
