// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A service's limits hold for all its members together, whichever interface set or uses them. */

#include <sys/resource.h>

#include "request.h"

#define LIMIT 6

static int make_pte(struct endpoint *ep, void *object)
{
	return cxil_alloc_pte(ep->lni, ep->target_eq, &(uint64_t){ 0 }, object);
}

static int make_eq(struct endpoint *ep, void *object)
{
	return try_eq(ep->lni, NULL, object);
}

static int make_tgq(struct endpoint *ep, void *object)
{
	return cxil_alloc_cmdq(ep->lni, NULL, &(struct cxi_cq_alloc_opts){ .count = 64 }, object);
}

static int make_txq(struct endpoint *ep, void *object)
{
	struct cxi_cq_alloc_opts opts = { .count = 64, .flags = CXI_CQ_IS_TX };

	return cxil_alloc_cmdq(ep->lni, NULL, &opts, object);
}

static int make_ct(struct endpoint *ep, void *object)
{
	return cxil_alloc_ct(ep->lni, pages(PAGE), object);
}

static int make_md(struct endpoint *ep, void *object)
{
	return cxil_map(ep->lni, ep->buf, PAGE, READ_WRITE, NULL, object);
}

/* Two files of a job share what is left of a limit, and one gets what the other frees. */
static void reach_limit(unsigned int service, int left, int (*make)(struct endpoint *, void *))
{
	pid_t job = job_fork(FIRST_JOB);
	struct endpoint *ends[2];
	void *object;

	if (job) {
		test_join(job);
		return;
	}

	for (int e = 0; e < 2; e++)
		ends[e] = endpoint_open(0, service, FIRST_JOB.vni);
	for (int i = 0; i < left; i++)
		CHECK_CXI(make(ends[0], &object));
	for (int e = 0; e < 2; e++)
		COUNTS("service_over_limit", 1, CHECK_ERR(-make(ends[e], &object), EDQUOT));

	/* Closing the other file frees what an endpoint has, and no more. */
	endpoint_close(ends[1]);
	ends[1] = endpoint_open(0, service, FIRST_JOB.vni);
	CHECK_ERR(-make(ends[1], &object), EDQUOT);
	_exit(0);
}

static unsigned int limited_by_verbs(enum cxiverbs_resource resource, uint32_t limit)
{
	struct cxiverbs_service terms = job_terms(FIRST_JOB);

	terms.flags |= CXIVERBS_SERVICE_SHARE_VNIS;
	terms.limits[resource] = limit;
	return hold_service(terms);
}

TEST(limits_set_through_verbs_bind_libcxi)
{
	const struct {
		enum cxiverbs_resource resource;
		int in_endpoint;
		int (*make)(struct endpoint *ep, void *object);
	} cases[] = {
		{ CXIVERBS_RESOURCE_PTES, 0, make_pte },
		{ CXIVERBS_RESOURCE_EQS, 2, make_eq },
		{ CXIVERBS_RESOURCE_CMDQS, 3, make_txq },
		{ CXIVERBS_RESOURCE_CMDQS, 3, make_tgq },
		{ CXIVERBS_RESOURCE_MRS, 3, make_md },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		test_note("case %zu", i);
		reach_limit(limited_by_verbs(cases[i].resource, LIMIT + 2 * cases[i].in_endpoint),
			    LIMIT, cases[i].make);
	}
}

TEST(both_interfaces_draw_on_one_limit)
{
	unsigned int service = limited_by_verbs(CXIVERBS_RESOURCE_EQS, 3);
	struct endpoint *ep;
	struct cxi_eq *eq;
	struct ibv_cq *cq;

	job_enter(FIRST_JOB);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	cq = MUST(ibv_create_cq(shared_context(), 1, NULL, NULL, 0));
	CHECK_ERR(-make_eq(ep, &eq), EDQUOT);
	CHECK_OK(ibv_destroy_cq(cq));
	CHECK_CXI(make_eq(ep, &eq));
	CHECK_NULL(ibv_create_cq(shared_context(), 1, NULL, NULL, 0), EDQUOT);
	CHECK_CXI(cxil_destroy_evtq(eq));
	MUST(ibv_create_cq(shared_context(), 1, NULL, NULL, 0));
}

/* The service stays until it is destroyed. Its members are root and FIRST_JOB's user. */
static unsigned int limited_by_libcxi(struct cxil_dev *dev, enum resource resource, uint16_t limit)
{
	struct cxi_svc_desc desc = {
		.flags = SVC_MEMBERS | SVC_VNIS | SVC_LIMITS | SVC_ENABLED,
		.num_vld_vnis = 1,
		.vnis = { FIRST_JOB.vni },
		.members = { { 0, MEMBER_UID }, { FIRST_JOB.uid, MEMBER_UID } },
	};
	int id;

	for (enum resource r = 0; r < RSRCS; r++)
		desc.limits[r].max = r == resource ? limit : 64;
	/* HPE's driver wants triggered operations reserved in full. */
	desc.limits[RSRC_TLE].res = desc.limits[RSRC_TLE].max;
	id = cxil_alloc_svc(dev, &desc, NULL);
	CHECK(id > DEFAULT_SERVICE);
	return id;
}

TEST(limits_set_through_libcxi_bind_it)
{
	const struct {
		enum resource resource;
		int in_endpoint;
		int (*make)(struct endpoint *ep, void *object);
	} cases[] = {
		{ RSRC_PTE, 0, make_pte }, { RSRC_TXQ, 2, make_txq }, { RSRC_TGQ, 1, make_tgq },
		{ RSRC_EQ, 2, make_eq }, { RSRC_CT, 0, make_ct },
	};
	struct cxil_dev *dev;

	CHECK_CXI(cxil_open_device(0, &dev));
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		unsigned int service =
			limited_by_libcxi(dev, cases[i].resource, LIMIT + 2 * cases[i].in_endpoint);

		test_note("case %zu", i);
		reach_limit(service, LIMIT, cases[i].make);
		CHECK_CXI(cxil_destroy_svc(dev, service));
	}
}

/* The kernel never sees these being made, so the device must count them. */
TEST(list_entries_and_unexpected_headers_are_limited)
{
	unsigned int service = limited_by_verbs(CXIVERBS_RESOURCE_LES, LIMIT);
	struct target_command le, overflow, extra;
	struct endpoint *ep, *other;
	struct dma_command put;
	struct pte portal;

	job_enter(FIRST_JOB);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	other = endpoint_open(0, service, FIRST_JOB.vni);
	portal = portal_open(ep, 0, PTE_MATCHING);
	extra = entry(other, portal_open(other, 0, PTE_MATCHING), 0, PAGE, LE_PUT);
	overflow = entry(ep, portal, 0, PAGE, LE_PUT | LE_SUCCESS_DISABLE);
	overflow.ptl_list = OVERFLOW_LIST;
	LINK(ep, overflow);
	le = entry(ep, portal, 0, PAGE, LE_PUT);
	le.ignore_bits = 0;
	for (int i = 1; i < LIMIT; i++)
		LINK(ep, le);
	submit_entry(other, OP_APPEND, extra);
	EXPECT_ENTRY(other->target_eq, EVENT_LINK, &extra, RC_NO_SPACE);

	submit_entry(ep, OP_UNLINK, le);
	EXPECT_ENTRY(ep->target_eq, EVENT_UNLINK, &le, RC_OK);
	put = request_to(other, portal, OP_PUT, 0, 0, 8);
	for (int i = 0; i < 2; i++) {
		send_request(other, &put, FULL_DMA);
		CHECK_EQ(wait_event(other->eq).initiator.return_code == RC_OK, i == 0);
	}

	endpoint_close(ep);
	LINK(other, extra);
}

TEST(triggered_operations_are_limited)
{
	const unsigned int limit = 8;
	struct ct_command trigger = ct_command(OP_TRIG_EVENT, NULL, 0);
	unsigned int service;
	struct cxil_dev *dev;
	struct endpoint *ep;
	struct cxi_ct *ct;

	CHECK_CXI(cxil_open_device(0, &dev));
	service = limited_by_libcxi(dev, RSRC_TLE, limit);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	ct = counter_open(ep);
	trigger.trig_ct = ct->ctn;
	trigger.eq = ep->eq->eqn;
	for (trigger.threshold = 1; trigger.threshold <= limit + 1; trigger.threshold++)
		SUBMIT(ep->ctq, trigger);
	EXPECT_FAILURE(ep->eq, ep->ctq, trigger.command, RC_NO_SPACE);

	ct->doorbell[CT_ADD_SUCCESS] = limit + 1;
	for (unsigned int i = 1; i <= limit; i++)
		EXPECT_TRIGGER(ep->eq, ct, i);
	EXPECT_NO_EVENT(ep->eq);
	endpoint_close(ep);
	CHECK_CXI(cxil_destroy_svc(dev, service));
}

TEST(pinned_memory_is_limited)
{
	const size_t size = 1 << 20;
	uint8_t *memory = pages(size);
	struct endpoint *ep;
	struct cxi_md *md, *more;
	struct rlimit limit;
	long before;

	job_enter(FIRST_JOB);
	ep = endpoint_open(0, DEFAULT_SERVICE, DEFAULT_VNI);
	before = pinned_kib();
	limit.rlim_cur = limit.rlim_max = before * 1024 + size;
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &limit));
	md = map(ep, memory, size, READ_WRITE);
	CHECK_EQ(pinned_kib(), before + size / 1024);
	CHECK_ERR(-cxil_map(ep->lni, memory, PAGE, READ_WRITE, NULL, &more), ENOMEM);
	CHECK_CXI(cxil_unmap(md));
	CHECK_EQ(pinned_kib(), before);

	/* Nor does the device write what the process may only read. */
	CHECK_ERR(-cxil_map(ep->lni, (void *)"constant", 1, READ_WRITE, NULL, &more), EINVAL);
}
