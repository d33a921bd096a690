// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Making endpoints, and their PTEs, list entries and counting events. */

#include <sys/mman.h>

#include "endpoint.h"

/* A portal index has its low bits in a command's index_ext, and the rest in the DFA. */
#define INDEX_EXT_BITS	5
#define DFA_NID_SHIFT	12

struct cxi_md *map(struct endpoint *ep, void *buf, size_t size, uint32_t flags)
{
	struct cxi_md *md;

	CHECK_CXI(cxil_map(ep->lni, buf, size, flags, NULL, &md));
	return md;
}

uint64_t iova(const struct cxi_md *md, const void *byte)
{
	return md->iova + ((uintptr_t)byte - md->va);
}

int try_eq(struct cxil_lni *lni, struct cxil_wait_obj *wait, struct cxi_eq **eq)
{
	struct cxi_eq_attr attr = {
		.queue = pages(EVENT_SLOTS * SLOT),
		.queue_len = EVENT_SLOTS * SLOT,
		.flags = CXI_EQ_TGT_LONG | CXI_EQ_EC_DISABLE,
	};
	struct cxi_md *md;

	CHECK_CXI(cxil_map(lni, attr.queue, attr.queue_len, READ_WRITE, NULL, &md));
	return cxil_alloc_evtq(lni, md, &attr, wait, NULL, eq);
}

static struct cxi_cq *queue_open(struct endpoint *ep, struct cxi_eq *eq, unsigned int flags)
{
	struct cxi_cq_alloc_opts opts = {
		.count = COMMAND_SLOTS, .flags = flags, .lcid = ep->cp->lcid,
	};
	struct cxi_cq *cq;

	CHECK_CXI(cxil_alloc_cmdq(ep->lni, eq, &opts, &cq));
	return cq;
}

struct endpoint *endpoint_open(unsigned int device, unsigned int service, unsigned int vni)
{
	struct endpoint *ep = MUST(calloc(1, sizeof(*ep)));

	CHECK_CXI(cxil_open_device(device, &ep->dev));
	CHECK_CXI(cxil_alloc_lni(ep->dev, &ep->lni, service));
	CHECK_CXI(cxil_alloc_trig_cp(ep->lni, vni, TC_BEST_EFFORT, TC_TYPE_DEFAULT, TRIG_LCID,
				     &ep->cp));
	CHECK_CXI(cxil_alloc_domain(ep->lni, vni, PID_ANY, &ep->domain));
	CHECK_CXI(try_eq(ep->lni, NULL, &ep->eq));
	CHECK_CXI(try_eq(ep->lni, NULL, &ep->target_eq));
	ep->txq = queue_open(ep, ep->eq, CXI_CQ_IS_TX);
	ep->ctq = queue_open(ep, ep->eq, CXI_CQ_IS_TX | CXI_CQ_TX_WITH_TRIG_CMDS);
	ep->tgq = queue_open(ep, ep->target_eq, 0);
	ep->buf = pages(BUFFER_SIZE);
	ep->md = map(ep, ep->buf, BUFFER_SIZE, READ_WRITE);
	return ep;
}

void endpoint_close(struct endpoint *ep)
{
	CHECK_CXI(cxil_destroy_cmdq(ep->txq));
	CHECK_CXI(cxil_destroy_cmdq(ep->ctq));
	CHECK_CXI(cxil_destroy_cmdq(ep->tgq));
	/* A mapping would keep the file open. */
	CHECK(!munmap((void *)ep->eq->sw_state_addr, PAGE));
	CHECK(!munmap((void *)ep->target_eq->sw_state_addr, PAGE));
	cxil_close_device(ep->dev);
	CHECK(!munmap(ep->buf, BUFFER_SIZE));
	free(ep);
}

void endpoints_open(struct endpoint **a, struct endpoint **b)
{
	*a = endpoint_open(test_argc > 0 ? atoi(test_argv[0]) : 0, DEFAULT_SERVICE, DEFAULT_VNI);
	*b = endpoint_open(test_argc > 1 ? atoi(test_argv[1]) : 1, DEFAULT_SERVICE, DEFAULT_VNI);
}

uint32_t match_id(const struct endpoint *ep)
{
	return ep->domain->pid << (32 - ep->dev->pid_bits) | ep->dev->nid;
}

struct pte portal_address(const struct endpoint *ep, unsigned int index)
{
	return (struct pte){
		.dfa = ep->dev->nid << DFA_NID_SHIFT |
		       index >> INDEX_EXT_BITS << ep->dev->pid_bits | ep->domain->pid,
		.index_ext = index % (1 << INDEX_EXT_BITS),
	};
}

struct pte portal_open(struct endpoint *ep, unsigned int index, uint64_t options)
{
	struct pte portal = portal_address(ep, index);
	struct cxil_pte_map *address;
	struct cxil_pte *pte;

	options |= PTE_LONG_EVENTS;
	CHECK_CXI(cxil_alloc_pte(ep->lni, ep->target_eq, &options, &pte));
	CHECK_CXI(cxil_map_pte(pte, ep->domain, index, false, &address));
	portal.ptn = pte->ptn;
	portal_set_state(ep, portal, PTE_ENABLED);
	return portal;
}

void portal_set_state(struct endpoint *ep, struct pte portal, enum pte_state state)
{
	submit_entry(ep, OP_SETSTATE,
		     (struct target_command){ .ptl_list = state, .ptlte_index = portal.ptn });
	EXPECT_TARGET(ep->target_eq, (struct target_event){
		.type = EVENT_STATE_CHANGE, .initiator = state, .ptlte_index = portal.ptn,
		.return_code = RC_OK });
}

struct target_command entry(const struct endpoint *ep, struct pte portal, size_t offset,
			    size_t length, enum entry_flags flags)
{
	static uint16_t buffer_id = 0x8100;

	return (struct target_command){
		.command = COMMAND(TYPE_CQ, SIZE_64, OP_APPEND),
		.ptlte_index = portal.ptn,
		.flags = flags,
		.buffer_id = ++buffer_id,
		.lac = ep->md->lac,
		.start = iova(ep->md, ep->buf + offset),
		.length = length,
		.match_id = MATCH_ID_ANY,
		.ignore_bits = UINT64_MAX,
	};
}

void submit_entry(struct endpoint *ep, enum cmd_op opcode, struct target_command entry)
{
	entry.command = COMMAND(TYPE_CQ, SIZE_64, opcode);
	SUBMIT(ep->tgq, entry);
}

struct cxi_ct *counter_open(struct endpoint *ep)
{
	struct cxi_ct *ct;

	CHECK_CXI(cxil_alloc_ct(ep->lni, pages(PAGE) + 8, &ct));
	return ct;
}

struct ct_command ct_command(enum cmd_op opcode, const struct cxi_ct *ct, uint64_t value)
{
	return (struct ct_command){
		.command = COMMAND(TYPE_CT, opcode == OP_TRIG_DMA ? SIZE_128 : SIZE_64, opcode),
		.ct = ct ? ct->ctn : 0,
		.value = value,
	};
}

uint64_t counter_read(struct endpoint *ep, struct cxi_ct *ct)
{
	struct ct_command get = ct_command(OP_CT_GET, ct, 0);

	/* An earlier command may write the counter back too. */
	POLL_UNTIL(queue_is_empty(ep->ctq));
	*ct->wb = 0;
	SUBMIT(ep->ctq, get);
	POLL_UNTIL(*ct->wb & CT_WRITTEN);
	return *ct->wb & ~CT_WRITTEN;
}
