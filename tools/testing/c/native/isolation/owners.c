// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * No command reaches another process's objects. The intruder is of the victim's
 * own job, user and VNI, so only ownership stands between them.
 */

#include "victim.h"

#define LENGTH	64
#define LCIDS	16
#define LACS	8

static struct victim *v;
static struct endpoint *ep;
/* The intruder's own, whose entry covers its second page. */
static struct pte portal;

static void start(void)
{
	unsigned int service = hold_service(job_terms(FIRST_JOB));
	struct target_command le;

	v = victim_start(service);
	job_enter(FIRST_JOB);
	ep = endpoint_open(0, service, FIRST_JOB.vni);
	portal = portal_open(ep, 0, 0);
	le = entry(ep, portal, PAGE, PAGE, LE_PUT | LE_GET | LE_SUCCESS_DISABLE);
	LINK(ep, le);
}

/* Nothing of the victim's has come, and the queue still works. */
static void finish(void)
{
	struct dma_command put = request_to(ep, portal, OP_PUT, 0, 0, LENGTH);

	CHECK_BYTES(ep->buf, BUFFER_SIZE, 0);
	fill(ep->buf, LENGTH, 1);
	send_request(ep, &put, FULL_DMA);
	EXPECT_INITIATOR(ep->eq, completion(&put));
	CHECK_FILLED(ep->buf + PAGE, LENGTH, 1);
	victim_stop(v);
}

#define FORBIDDEN(cq, eq, c) \
	(SUBMIT(cq, c), EXPECT_FAILURE(eq, cq, *(uint8_t *)&(c), RC_PERM_VIOLATION))

TEST(target_commands_reach_no_other_pte)
{
	struct target_command le;

	start();
	for (enum cmd_op opcode = OP_APPEND; opcode <= OP_SETSTATE; opcode++) {
		test_note("opcode %d", opcode);
		le = entry(ep, v->portal, 0, PAGE, LE_PUT | LE_GET);
		le.command = COMMAND(TYPE_CQ, SIZE_64, opcode);
		le.buffer_id = v->entry.buffer_id;
		le.ptl_list = opcode == OP_SETSTATE ? PTE_DISABLED : PRIORITY_LIST;
		FORBIDDEN(ep->tgq, ep->target_eq, le);
	}

	le = entry(ep, portal, 0, PAGE, LE_PUT | LE_CT_COMM);
	le.ct = v->ctn;
	FORBIDDEN(ep->tgq, ep->target_eq, le);
	finish();
}

TEST(requests_reach_no_other_event_queue_or_counter)
{
	start();
	for (int i = 0; i < 2 * (IMMEDIATE + 1); i++) {
		struct dma_command put = request_to(ep, portal, OP_PUT, 0, 0, LENGTH);
		struct failure_event event;

		test_note("form %d, naming the %s", i / 2, i % 2 ? "counter" : "event queue");
		put.flags |= i % 2 ? CT_ACK : 0;
		put.ct = i % 2 ? v->ctn : 0;
		put.eq = i % 2 ? put.eq : v->eqn;
		send_request(ep, &put, i / 2);
		event = wait_event(ep->eq).failure;
		CHECK_EQ(event.type, EVENT_COMMAND_FAILURE);
		CHECK_EQ(event.return_code, RC_PERM_VIOLATION);
		EXPECT_NO_EVENT(ep->eq);
	}
	finish();
}

TEST(counter_commands_reach_no_other_counter_or_event_queue)
{
	struct ct_command c;
	struct cxi_ct *own;

	start();
	own = counter_open(ep);
	for (enum cmd_op opcode = OP_CT_SET; opcode <= OP_TRIG_EVENT; opcode++) {
		test_note("opcode %d", opcode);
		c = ct_command(opcode, own, 1 | CT_SET_SUCCESS);
		c.embedded.dma = request_to(ep, portal, OP_PUT, 0, 0, LENGTH);
		if (opcode >= OP_TRIG_DMA) {
			c.trig_ct = v->ctn;
			FORBIDDEN(ep->ctq, ep->eq, c);
		}

		/* A threshold of 0 would fire at once. */
		c.trig_ct = own->ctn;
		if (opcode == OP_TRIG_DMA)
			c.embedded.dma.eq = v->eqn;
		else if (opcode == OP_TRIG_EVENT)
			c.eq = v->eqn;
		else
			c.ct = v->ctn;
		FORBIDDEN(ep->ctq, ep->eq, c);
	}
	finish();
}

TEST(a_profile_that_was_not_given_cannot_be_selected)
{
	struct cxi_cq_alloc_opts opts = { .count = 64, .flags = CXI_CQ_IS_TX };
	struct dma_command put;
	struct cxi_cq *cq;
	struct cxi_cp *cp;

	start();
	put = request_to(ep, v->portal, OP_PUT, 0, 0, LENGTH);
	for (opts.lcid = 0; opts.lcid < LCIDS; opts.lcid++) {
		if (opts.lcid == ep->cp->lcid)
			continue;

		test_note("LCID %u", opts.lcid);
		select_profile(ep->txq, opts.lcid);
		EXPECT_FAILURE(ep->eq, ep->txq, COMMAND(TYPE_CQ, SIZE_64, OP_LCID),
			       RC_PERM_VIOLATION);
		CHECK_ERR(-cxil_alloc_cmdq(ep->lni, ep->eq, &opts, &cq), EINVAL);
	}

	/* Nor does a queue keep a profile that has been destroyed. */
	CHECK_CXI(cxil_alloc_cp(ep->lni, FIRST_JOB.vni, TC_BEST_EFFORT, TC_TYPE_DEFAULT, &cp));
	select_profile(ep->txq, cp->lcid);
	POLL_UNTIL(queue_is_empty(ep->txq));
	CHECK_CXI(cxil_destroy_cp(cp));
	FORBIDDEN(ep->txq, ep->eq, put);
	select_profile(ep->txq, ep->cp->lcid);
	finish();
}

TEST(local_addresses_reach_no_other_memory)
{
	start();
	for (unsigned int i = 0; i < 4 * LACS; i++) {
		struct dma_atomic_command c = atomic_to(ep, portal, true, AMO_SWAP, UINT64, 0, 0);
		unsigned int lac = i / 4;

		test_note("case %u in LAC %u", i % 4, lac);
		if (i % 4 < 2)
			c.dma = request_to(ep, portal, i % 4 ? OP_GET : OP_PUT, 0, 0, LENGTH);
		if (i % 4 < 3) {
			c.dma.local_addr = v->entry.start;
			c.dma.flags = SEND_DISABLE | lac;
		} else {
			c.local_write_addr = v->entry.start;
			c.write_lac = lac;
		}
		if (lac == ep->md->lac) {
			SUBMIT(ep->txq, c);
			EXPECT_INITIATOR(ep->eq, local_failure(&c.dma, RC_NO_TRANSLATION));
		} else {
			FORBIDDEN(ep->txq, ep->eq, c);
		}
	}
	finish();
}

/* Whether the append or the transfer is what fails, no byte moves. */
static void entry_is_useless(uint64_t start, uint64_t length, uint64_t offset)
{
	static unsigned int index;
	struct pte own = portal_open(ep, ++index, 0);
	struct target_command le = entry(ep, own, 0, length, LE_PUT | LE_GET);
	union event event;

	le.start = start;
	SUBMIT(ep->tgq, le);
	wait_event(ep->target_eq);
	for (enum cmd_op opcode = OP_PUT; opcode <= OP_GET; opcode++) {
		struct dma_command request = request_to(ep, own, opcode, 0, offset, LENGTH);

		send_request(ep, &request, FULL_DMA);
		event = wait_event(ep->eq);
		CHECK_EQ(event.initiator.user_ptr, request.user_ptr);
		CHECK(event.initiator.return_code != RC_OK);
		CHECK(wait_event(ep->target_eq).target.return_code != RC_OK);
	}
}

TEST(entries_reach_no_other_memory)
{
	const uint64_t longest = (1ULL << 56) - 1;
	uint64_t own;

	start();
	own = iova(ep->md, ep->buf);
	entry_is_useless(v->entry.start, PAGE, 0);
	entry_is_useless(0, longest, v->entry.start);
	entry_is_useless(own, longest, BUFFER_SIZE);
	entry_is_useless(own, longest, (v->entry.start - own) % (longest + 1));
	finish();
}

TEST(unmapped_memory_is_out_of_reach_of_its_old_entry)
{
	uint8_t *memory = pages(PAGE);
	struct target_command le;
	struct pte second;
	struct cxi_md *md;

	start();
	second = portal_open(ep, 1, 0);
	md = map(ep, memory, PAGE, READ_WRITE);
	le = entry(ep, second, 0, PAGE, LE_PUT | LE_GET);
	le.start = md->iova;
	LINK(ep, le);
	fill(memory, PAGE, 1);
	CHECK_CXI(cxil_unmap(md));

	for (enum cmd_op opcode = OP_PUT; opcode <= OP_GET; opcode++) {
		struct dma_command request = request_to(ep, second, opcode, 0, 0, LENGTH);

		send_request(ep, &request, FULL_DMA);
		EXPECT_INITIATOR(ep->eq, refusal(&request, RC_NO_TRANSLATION));
	}
	CHECK_FILLED(memory, PAGE, 1);
	finish();
}
