// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Requests that fail. Each gives its event though it asked for none, and the queue goes on. */

#include "request.h"

#define LENGTH 5000

static struct endpoint *a, *b;

/* Sends a request, which the target must refuse. */
static struct dma_command refused(struct pte to, enum cmd_op opcode, enum format form,
				  enum return_code code)
{
	struct dma_command request = request_to(a, to, opcode, 0, 0, form == FULL_DMA ? LENGTH : 8);

	test_note("opcode %d in form %d, for code %d", opcode, form, code);
	fill(a->buf, LENGTH, 1);
	request.flags |= SUCCESS_DISABLE;
	send_request(a, &request, form);
	EXPECT_INITIATOR(a->eq, refusal(&request, code));
	CHECK_FILLED(a->buf, LENGTH, 1);
	CHECK_BYTES(b->buf, LENGTH, 0);
	return request;
}

static void refused_in_each_form(struct pte to, enum return_code code)
{
	for (enum format form = FULL_DMA; form <= IMMEDIATE; form++)
		refused(to, OP_PUT, form, code);
	refused(to, OP_GET, FULL_DMA, code);
	refused(to, OP_GET, NO_MATCH, code);
}

static void a_put_works(struct pte to, const struct target_command *le)
{
	struct dma_command put = request_to(a, to, OP_PUT, 0, 0, LENGTH);

	fill(a->buf, LENGTH, 2);
	send_request(a, &put, FULL_DMA);
	EXPECT_INITIATOR(a->eq, completion(&put));
	EXPECT_TARGET(b->target_eq, arrival(a, &put, le));
	CHECK_FILLED(b->buf, LENGTH, 2);
}

TEST(addresses_without_a_pte)
{
	struct pte portal, other_pid;
	struct target_command le;

	endpoints_open(&a, &b);
	refused_in_each_form(portal_address(b, 7), RC_VNI_NOT_FOUND);

	portal = other_pid = portal_open(b, 7, 0);
	le = entry(b, portal, 0, LENGTH, LE_PUT | LE_GET);
	LINK(b, le);
	other_pid.dfa ^= 0x100;
	refused_in_each_form(other_pid, RC_PTLTE_NOT_FOUND);
	refused_in_each_form(portal_address(b, 8), RC_PTLTE_NOT_FOUND);
	refused_in_each_form(portal_address(b, 7 + 32), RC_PTLTE_NOT_FOUND);
	a_put_works(portal, &le);
}

TEST(a_disabled_pte)
{
	struct target_command le;
	struct pte portal;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, 0);
	le = entry(b, portal, 0, LENGTH, LE_PUT | LE_GET);
	LINK(b, le);
	portal_set_state(b, portal, PTE_DISABLED);
	refused_in_each_form(portal, RC_PT_DISABLED);
}

/* The target's event for a request that moved nothing. */
static struct target_event turned_away(const struct dma_command *request,
				       const struct target_command *le, enum return_code code)
{
	struct target_event event = arrival(a, request, le);

	event.mlength = event.start = event.auto_unlinked = 0;
	event.return_code = code;
	return event;
}

TEST(no_entry_matches)
{
	struct target_command none = {}, le;
	struct pte portal;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, PTE_MATCHING);
	none.ptlte_index = portal.ptn;
	for (enum cmd_op opcode = OP_PUT; opcode <= OP_GET; opcode++) {
		struct dma_command request = refused(portal, opcode, FULL_DMA, RC_ENTRY_NOT_FOUND);

		EXPECT_TARGET(b->target_eq, turned_away(&request, &none, RC_ENTRY_NOT_FOUND));
	}
	le = entry(b, portal, 0, LENGTH, LE_PUT);
	LINK(b, le);
	a_put_works(portal, &le);
}

TEST(an_entry_forbids_the_operation)
{
	endpoints_open(&a, &b);
	for (enum cmd_op opcode = OP_PUT; opcode <= OP_GET; opcode++) {
		struct pte portal = portal_open(b, opcode, PTE_MATCHING);
		struct target_command le =
			entry(b, portal, 0, LENGTH, opcode == OP_PUT ? LE_GET : LE_PUT);
		struct dma_command request;

		LINK(b, le);
		request = refused(portal, opcode, FULL_DMA, RC_OP_VIOLATION);
		EXPECT_TARGET(b->target_eq, turned_away(&request, &le, RC_OP_VIOLATION));
	}
}

TEST(an_entry_that_must_not_truncate)
{
	const enum entry_flags flags[] = { LE_USE_ONCE | LE_NO_TRUNCATE, 0 };

	endpoints_open(&a, &b);
	for (size_t i = 0; i < COUNT_OF(flags); i++) {
		struct pte portal = portal_open(b, i, PTE_MATCHING);
		struct target_command le = entry(b, portal, 0, LENGTH - 1, LE_PUT | flags[i]);
		struct dma_command request;

		LINK(b, le);
		request = refused(portal, OP_PUT, FULL_DMA, RC_NO_SPACE);
		EXPECT_TARGET(b->target_eq, turned_away(&request, &le, RC_NO_SPACE));
	}
}

TEST(gpu_memory_is_refused)
{
	struct cxi_md *md;

	endpoints_open(&a, &b);
	CHECK_ERR(-cxil_map(a->lni, a->buf, PAGE, READ_WRITE | CXI_MAP_DEVICE, NULL, &md),
		  EOPNOTSUPP);
}

TEST(bad_local_addresses)
{
	struct cxi_md *gone, *read_only, *write_only;
	uint8_t *memory = pages(3 * PAGE);
	struct target_command le;
	struct pte portal;
	uint64_t stale;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, PTE_MATCHING);
	le = entry(b, portal, 0, LENGTH, LE_PUT | LE_GET | LE_SUCCESS_DISABLE);
	LINK(b, le);
	fill(b->buf, LENGTH, 1);
	read_only = map(a, memory, PAGE, CXI_MAP_PIN | CXI_MAP_READ);
	write_only = map(a, memory + PAGE, PAGE, CXI_MAP_PIN | CXI_MAP_WRITE);
	gone = map(a, memory + 2 * PAGE, PAGE, READ_WRITE);
	stale = gone->iova;
	CHECK_CXI(cxil_unmap(gone));

	const struct {
		enum cmd_op opcode;
		uint64_t address;
		enum return_code code;
	} cases[] = {
		{ OP_PUT, stale, RC_NO_TRANSLATION },
		{ OP_GET, stale, RC_NO_TRANSLATION },
		{ OP_PUT, 0, RC_NO_TRANSLATION },
		{ OP_PUT, read_only->iova + PAGE - 99, RC_NO_TRANSLATION },
		{ OP_GET, write_only->iova + PAGE - 99, RC_NO_TRANSLATION },
		{ OP_PUT, write_only->iova, RC_PAGE_PERM_ERROR },
		{ OP_GET, read_only->iova, RC_PAGE_PERM_ERROR },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct dma_command request = request_to(a, portal, cases[i].opcode, 0, 0, 100);

		test_note("case %zu", i);
		request.local_addr = cases[i].address;
		send_request(a, &request, FULL_DMA);
		EXPECT_INITIATOR(a->eq, local_failure(&request, cases[i].code));
	}
	CHECK_BYTES(memory, 3 * PAGE, 0);
	CHECK_FILLED(b->buf, LENGTH, 1);
}
