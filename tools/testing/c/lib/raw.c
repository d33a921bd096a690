// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Rings without the provider. Guests are little-endian, as the device is. */

#include "raw.h"

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)

struct raw raw_open(const struct end *end)
{
	struct raw raw;

	CHECK_OK(cxidv_expose_qp(end->qp, &raw.qp, sizeof(raw.qp)));
	CHECK_OK(cxidv_expose_cq(end->cq, &raw.cq, sizeof(raw.cq)));
	return raw;
}

void raw_ring_bell(const struct cxidv_doorbell *doorbell, uint32_t bell)
{
	struct cxi_doorbell_page *page = doorbell->page;
	struct cxi_wake_page *wake = doorbell->wake;

	STORE(page->bell[bell], 1);
	STORE(page->summary[bell / CXI_BELLS_PER_SUMMARY], 1);
	__builtin_ia32_mfence();
	if (LOAD(page->state) == CXI_DOORBELL_ASLEEP)
		STORE(wake->wake, doorbell->group);
}

void raw_submit(const struct cxidv_doorbell *doorbell, const struct cxidv_ring *ring,
		const void *slots, unsigned int count)
{
	struct cxi_cmdq_header *header = ring->buf;
	uint32_t next = header->wr_ptr;

	for (unsigned int i = 0; i < count; i++) {
		memcpy(ring->buf + next * CXI_SLOT_SIZE, slots + i * CXI_SLOT_SIZE, CXI_SLOT_SIZE);
		next = next + 1 < ring->slots ? next + 1 : CXI_CMDQ_FIRST_SLOT;
	}
	STORE(header->wr_ptr, next);
	raw_ring_bell(doorbell, ring->bell);
}

/* Sleeps now and then, for a device that needs this CPU. */
static void keep_waiting(unsigned int *spins, double *deadline)
{
	if (++*spins % 4096)
		return;

	*deadline = *deadline ?: seconds() + PATIENCE_SECONDS;
	if (seconds() > *deadline)
		FAIL("the device did not answer");
	usleep(100);
}

int raw_target(const struct raw *raw, const struct cxi_target_cmd *cmd)
{
	struct cxi_cmdq_header *header = raw->qp.tgq.buf;
	uint16_t rejected = LOAD(header->rejected);
	unsigned int spins = 0;
	double deadline = 0;

	raw_submit(&raw->qp.doorbell, &raw->qp.tgq, cmd, 1);
	while (LOAD(header->rd_ptr) != header->wr_ptr)
		keep_waiting(&spins, &deadline);
	return header->rejected == rejected ? CXI_RC_OK : header->return_code;
}

union cxi_event raw_event(const struct raw *raw)
{
	struct cxi_eq_header *header = raw->cq.ring.buf;
	union cxi_event *slot = (union cxi_event *)raw->cq.ring.buf + header->rd_ptr;
	unsigned int spins = 0;
	union cxi_event event;
	double deadline = 0;

	while (!LOAD(slot->initiator.valid))
		keep_waiting(&spins, &deadline);

	event = *slot;
	STORE(slot->initiator.valid, 0);
	STORE(header->rd_ptr,
	      header->rd_ptr + 1 < raw->cq.ring.slots ? header->rd_ptr + 1 : CXI_EQ_FIRST_SLOT);
	return event;
}

struct cxi_initiator_event raw_transmit(const struct raw *raw, const void *slots,
					unsigned int count)
{
	raw_submit(&raw->qp.doorbell, &raw->qp.txq, slots, count);
	return raw_event(raw).initiator;
}

struct cxidv_mr_attr mr_keys(struct ibv_mr *mr)
{
	struct cxidv_mr_attr attr;

	CHECK_OK(cxidv_query_mr(mr, &attr, sizeof(attr)));
	return attr;
}

struct cxi_target_cmd raw_receive(const struct raw *raw, struct ibv_mr *mr)
{
	struct cxidv_mr_attr keys = mr_keys(mr);

	return (struct cxi_target_cmd){
		.command = CXI_CMD_APPEND,
		.pte = raw->qp.pte,
		.flags = CXI_LE_OP_PUT | CXI_LE_USE_ONCE,
		.lac = keys.lkey64 & CXI_LAC_MASK,
		.start = keys.device_addr,
		.length = mr->length,
		.match_id = CXI_MATCH_ID_ANY,
		.match_bits = raw->qp.vni,
	};
}

struct cxi_target_cmd raw_region(const struct raw *raw, struct ibv_mr *mr)
{
	struct cxi_target_cmd cmd = raw_receive(raw, mr);
	struct cxidv_mr_attr keys = mr_keys(mr);

	cmd.flags = CXI_LE_OP_PUT | CXI_LE_OP_GET;
	cmd.buffer_id = keys.key;
	cmd.match_bits = keys.wire_key;
	return cmd;
}
