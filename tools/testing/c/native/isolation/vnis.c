// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A process gets only its service's VNIs, and its traffic stays in them. */

#include "victim.h"
#include "witness.h"

#define LENGTH 64

TEST(only_members_get_an_lni)
{
	struct cxiverbs_service terms = job_terms((struct job){ SECOND_JOB.uid, 44 });
	unsigned int theirs = hold_service(job_terms(FIRST_JOB));
	unsigned int ours = hold_service(job_terms(SECOND_JOB)), disabled;
	struct cxil_dev *dev;
	struct cxil_lni *lni;

	terms.flags |= CXIVERBS_SERVICE_DISABLED;
	disabled = hold_service(terms);
	job_enter(SECOND_JOB);
	CHECK_CXI(cxil_open_device(0, &dev));
	COUNTS("service_not_member", 1, CHECK_ERR(-cxil_alloc_lni(dev, &lni, theirs), EPERM));
	COUNTS("service_disabled", 1, CHECK_ERR(-cxil_alloc_lni(dev, &lni, disabled), EPERM));
	COUNTS("service_not_found", 1, CHECK_ERR(-cxil_alloc_lni(dev, &lni, disabled + 1), EPERM));
	CHECK_CXI(cxil_alloc_lni(dev, &lni, ours));
}

TEST(only_the_administrator_changes_services)
{
	unsigned int ours = hold_service(job_terms(SECOND_JOB));
	struct cxi_svc_desc desc;
	struct cxil_dev *dev;

	job_enter(SECOND_JOB);
	CHECK_CXI(cxil_open_device(0, &dev));
	CHECK_CXI(cxil_get_svc(dev, ours, &desc));
	desc.vnis[0] = FIRST_JOB.vni;
	CHECK_ERR(-cxil_alloc_svc(dev, &desc, NULL), EPERM);
	CHECK_ERR(-cxil_update_svc(dev, &desc, NULL), EOPNOTSUPP);
	CHECK_ERR(-cxil_svc_enable(dev, DEFAULT_SERVICE, false), EPERM);
	CHECK_ERR(-cxil_destroy_svc(dev, ours), EPERM);
}

/* Puts, gets and atomics, in every form, must all be refused with this code. */
static void cannot_reach(struct endpoint *ep, struct pte to, uint64_t match_bits,
			 enum return_code code)
{
	for (enum format form = FULL_DMA; form <= IMMEDIATE; form++) {
		for (enum cmd_op op = OP_PUT; op <= (form <= NO_MATCH ? OP_GET : OP_PUT); op++) {
			struct dma_command request = request_to(ep, to, op, 0, 0, LENGTH);

			request.match_bits = match_bits;
			send_request(ep, &request, form);
			EXPECT_INITIATOR(ep->eq, refusal(&request, code));
		}
	}
	for (int i = 0; i < 4; i++) {
		struct dma_atomic_command swap = atomic_to(ep, to, i % 2, AMO_SWAP, UINT64, 0, 0);

		swap.dma.match_bits = match_bits;
		emit_atomic(ep, &swap, i / 2 ? IMMEDIATE : FULL_DMA);
		ring(ep->txq);
		EXPECT_INITIATOR(ep->eq, refusal(&swap.dma, code));
	}
	CHECK_BYTES(ep->buf, LENGTH, 0);
}

TEST(no_call_gives_a_vni_that_the_service_lacks)
{
	const unsigned int vnis[] = {
		FIRST_JOB.vni, DEFAULT_VNI, 0, 44, 0x10000 + FIRST_JOB.vni, 0x10000 + SECOND_JOB.vni,
	};
	struct victim *v = victim_start(hold_service(job_terms(FIRST_JOB)));
	unsigned int ours = hold_service(job_terms(SECOND_JOB));
	struct cxil_domain *domain;
	struct endpoint *ep;
	struct cxi_cp *cp;

	job_enter(SECOND_JOB);
	ep = endpoint_open(0, ours, SECOND_JOB.vni);
	for (size_t i = 0; i < COUNT_OF(vnis); i++) {
		test_note("VNI %#x", vnis[i]);
		CHECK(cxil_alloc_cp(ep->lni, vnis[i], TC_BEST_EFFORT, TC_TYPE_DEFAULT, &cp) < 0);
		CHECK(cxil_modify_cp(ep->lni, ep->cp, vnis[i]) < 0);
		CHECK(cxil_alloc_domain(ep->lni, vnis[i], PID_ANY, &domain) < 0);
		CHECK(cxil_reserve_domain(ep->lni, vnis[i], PID_ANY, 1) < 0);
	}
	COUNTS("service_wrong_class", 1, CHECK(cxil_alloc_cp(ep->lni, SECOND_JOB.vni,
			TC_LOW_LATENCY, TC_TYPE_DEFAULT, &cp) < 0));
	cannot_reach(ep, v->portal, 0, RC_VNI_NOT_FOUND);
	victim_stop(v);
}

TEST(an_address_means_another_pte_in_another_vni)
{
	struct victim *v = victim_start(hold_service(job_terms(FIRST_JOB)));
	unsigned int ours = hold_service(job_terms(SECOND_JOB));
	struct target_command le;
	struct dma_command put;
	struct endpoint *ep;

	job_enter(SECOND_JOB);
	ep = endpoint_open(0, ours, SECOND_JOB.vni);
	portal_open(ep, VICTIM_INDEX + 1, 0);
	/* Where verbs have a key's VNI. */
	cannot_reach(ep, v->portal, FIRST_JOB.vni, RC_PTLTE_NOT_FOUND);

	if (ep->domain->pid != v->portals_pid)
		CHECK_CXI(cxil_alloc_domain(ep->lni, SECOND_JOB.vni, v->portals_pid, &ep->domain));
	le = entry(ep, portal_open(ep, VICTIM_INDEX, 0), PAGE, LENGTH, LE_PUT);
	LINK(ep, le);
	fill(ep->buf, LENGTH, 1);
	put = request_to(ep, v->portal, OP_PUT, 0, 0, LENGTH);
	send_request(ep, &put, FULL_DMA);
	EXPECT_INITIATOR(ep->eq, completion(&put));
	EXPECT_TARGET(ep->target_eq, arrival(ep, &put, &le));
	CHECK_FILLED(ep->buf + PAGE, LENGTH, 1);
	victim_stop(v);
}

TEST(a_pid_cannot_be_taken_from_its_owner)
{
	unsigned int service = hold_service(job_terms(FIRST_JOB));
	struct victim *v = victim_start(service);
	struct cxil_domain *domain;
	struct endpoint *ep;

	job_enter(FIRST_JOB);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	CHECK(ep->domain->pid != v->portals_pid);
	CHECK(cxil_alloc_domain(ep->lni, FIRST_JOB.vni, v->portals_pid, &domain) < 0);
	CHECK(cxil_reserve_domain(ep->lni, FIRST_JOB.vni, v->portals_pid, 1) < 0);
	victim_stop(v);
}

/* It has the QP's number and the region's key, and is even in their VNI. */
TEST(a_queue_pair_is_out_of_reach)
{
	unsigned int service = hold_service(job_terms(FIRST_JOB));
	struct witness *w = witness_start();
	struct endpoint *ep;
	struct pte qp;

	job_enter(FIRST_JOB);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	qp = portal_open(ep, 255, 0);
	qp.dfa = (qp.dfa & ~0xfff) | (w->address.qpn & 0xfff);
	qp.index_ext = w->address.qpn >> 12 & 0x1f;
	cannot_reach(ep, qp, w->region.wire_key, RC_PTLTE_NOT_FOUND);
	witness_stop(w);
}

TEST(disabling_a_service_stops_its_traffic_for_good)
{
	struct cxiverbs_service terms = job_terms((struct job){ 0, FIRST_JOB.vni });
	unsigned int revoked = hold_service(terms), sharing;
	struct target_command les[2];
	struct endpoint *ends[2];
	struct pte portals[2];
	struct dma_command put;
	struct cxi_cp *cp;

	terms.flags |= CXIVERBS_SERVICE_SHARE_VNIS;
	sharing = hold_service(terms);
	CHECK(sharing != revoked);
	for (int e = 0; e < 2; e++) {
		ends[e] = endpoint_open(0, e ? sharing : revoked, FIRST_JOB.vni);
		portals[e] = portal_open(ends[e], 0, 0);
		les[e] = entry(ends[e], portals[e], 0, LENGTH, LE_PUT | LE_GET | LE_SUCCESS_DISABLE);
		LINK(ends[e], les[e]);
	}
	put = request_to(ends[0], portals[1], OP_PUT, PAGE, 0, LENGTH);
	send_request(ends[0], &put, FULL_DMA);
	EXPECT_INITIATOR(ends[0]->eq, completion(&put));
	fill(ends[0]->buf, 2 * PAGE, 1);

	for (int enable = 0; enable < 2; enable++) {
		CHECK_CXI(cxil_svc_enable(ends[1]->dev, revoked, enable));
		send_request(ends[0], &put, FULL_DMA);
		CHECK(wait_event(ends[0]->eq).initiator.return_code != RC_OK);
		cannot_reach(ends[1], portals[0], 0, RC_PTLTE_NOT_FOUND);
		CHECK(cxil_alloc_cp(ends[0]->lni, FIRST_JOB.vni, TC_BEST_EFFORT, TC_TYPE_DEFAULT,
				    &cp) < 0);
		CHECK_FILLED(ends[0]->buf, 2 * PAGE, 1);
	}
}
