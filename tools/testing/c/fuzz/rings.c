// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Damaged commands and ring headers, on QPs that are their own peers. */

#include "fuzz.h"

#define SIZE		(4 * PAGE)
#define KEY		0x0f0f0f0f0f00
#define READ_ONLY_KEY	0x0e0e0e0e0e00
#define SEED		3
#define MAX_SLOTS	9
/* A command that names a slot too many, or a ring that is broken, is never consumed. */
#define WAIT_SECONDS	0.02

/* A page that is not registered, SIZE bytes that are, another such page, and a read-only one. */
static uint8_t *memory;
static struct ibv_pd *pd;
static struct ibv_mr *region;
static struct ibv_mw *window;

static struct target {
	struct end *end;
	struct raw raw;
} targets[4];

union slots {
	struct cxi_dma_cmd dma;
	struct cxi_key_cmd key;
	struct cxi_target_cmd entry;
	uint8_t slot[MAX_SLOTS][CXI_SLOT_SIZE];
};

static void set_up(void)
{
	struct ibv_mr *read_only;

	memory = arena(SIZE + 3 * PAGE);
	fill(memory + SIZE + 2 * PAGE, PAGE, SEED);
	pd = MUST(ibv_alloc_pd(shared_context()));
	region = MUST(keyed_region(pd, memory + PAGE, SIZE, KEY, ALL_ACCESS, 0));
	read_only = MUST(keyed_region(pd, memory + SIZE + 2 * PAGE, PAGE, READ_ONLY_KEY,
				      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND, 0));
	window = MUST(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	mutate_learn(read_only->lkey);
	mutate_learn(mr_keys(read_only).wire_key);
	mutate_learn(mr_keys(read_only).device_addr);
	mutate_learn((uint64_t)window->rkey << CXI_KEY_SHIFT);
	mutate_learn(SIZE);
}

void fuzz_ring_check(void)
{
	CHECK_BYTES(memory, PAGE, 0);
	CHECK_BYTES(memory + PAGE + SIZE, PAGE, 0);
	CHECK_FILLED(memory + SIZE + 2 * PAGE, PAGE, SEED);
}

static void open_target(struct target *t, enum ibv_qp_type type)
{
	t->end = end_open((struct options){
		.type = type, .pd = pd, .size = PAGE, .sge = CXI_MAX_SGE, .few_retries = true,
	});
	end_connect(t->end, t->end->self);
	t->raw = raw_open(t->end);
}

static void close_target(struct target *t)
{
	struct cxi_eq_header *header = t->raw.cq.ring.buf;

	/* The provider is about to tidy this ring, and may trust its own process. */
	set_state(t->end->qp, IBV_QPS_ERR);
	memset(header + 1, 0, (t->raw.cq.ring.slots - 1) * CXI_SLOT_SIZE);
	header->rd_ptr = CXI_EQ_FIRST_SLOT;
	end_close(t->end);
	t->end = NULL;
}

/* Writes a list of two pieces that add up to length. */
static void put_list(void *slot, uint32_t length)
{
	struct cxi_sge *list = slot;

	list[0] = (struct cxi_sge){ 0, length / 2, region->lkey };
	list[1] = (struct cxi_sge){ PAGE, length - length / 2, region->lkey };
}

static unsigned int valid_key_command(union slots *s)
{
	s->key = (struct cxi_key_cmd){
		.command = random_below(2) ? CXI_CMD_BIND : CXI_CMD_INVALIDATE,
		.access = CXI_ACCESS_REMOTE_WRITE | CXI_ACCESS_REMOTE_READ,
		.lkey = region->lkey,
		.match_bits = (uint64_t)window->rkey << CXI_KEY_SHIFT,
		.length = PAGE,
	};
	return 1;
}

static unsigned int valid_transmit(const struct target *t, union slots *s)
{
	static const uint8_t commands[] = {
		CXI_CMD_PUT, CXI_CMD_PUT, CXI_CMD_PUT, CXI_CMD_GET, CXI_CMD_ATOMIC,
		CXI_CMD_FETCHING_ATOMIC, CXI_CMD_FLUSH,
	};
	enum ibv_qp_type type = t->end->options.type;
	uint8_t command = type == IBV_QPT_UD || type == IBV_QPT_UC ? CXI_CMD_PUT : PICK(commands);
	bool atomic = command == CXI_CMD_ATOMIC || command == CXI_CMD_FETCHING_ATOMIC;
	bool send = type == IBV_QPT_UD || (command == CXI_CMD_PUT && random_below(2));
	unsigned int mode = random_below(command == CXI_CMD_PUT ? 4 : 3), count = 1;

	if (type != IBV_QPT_UD && type != IBV_QPT_DRIVER && !random_below(3))
		return valid_key_command(s);

	s->dma = (struct cxi_dma_cmd){
		.command = command,
		.flags = mode << CXI_DMA_MODE_SHIFT,
		.local_addr = mode == CXI_BUFFER_DEVICE ? mr_keys(region).device_addr : 0,
		.request_len = atomic ? 8 : random_below(mode == CXI_BUFFER_INLINE ? 64 : PAGE),
		.ext_flags = send ? 0 : CXI_DMA_RDMA,
		.lkey = mode == CXI_BUFFER_LIST ? 2 : region->lkey,
		.match_bits = send ? 0 : (uint64_t)KEY << CXI_KEY_SHIFT,
	};
	if (atomic)
		*(struct cxi_amo_slot *)s->slot[count++] = (struct cxi_amo_slot){
			.local_write_addr = s->dma.local_addr,
			.atomic_op = command == CXI_CMD_ATOMIC ? CXI_AMO_OP_SWAP : CXI_AMO_OP_SUM,
			.atomic_type = CXI_AMO_TYPE_U64,
		};
	if (type == IBV_QPT_UD || type == IBV_QPT_DRIVER) {
		s->dma.ext_flags |= CXI_DMA_ADDRESSED;
		*(struct cxi_address_slot *)s->slot[count++] = (struct cxi_address_slot){
			.av.dlid = t->end->self.lid, .endpoint = t->end->self.qpn, .qkey = QKEY,
		};
	}
	if (mode >= CXI_BUFFER_LIST)
		put_list(s->slot[count++], s->dma.request_len);
	s->dma.slots = (count - 1 - atomic) << CXI_DMA_SLOTS_SHIFT;
	return count;
}

static unsigned int valid_target(const struct target *t, union slots *s)
{
	s->entry = raw_region(&t->raw, region);
	switch (random_below(4)) {
	case 0:
		return 1;
	case 1:
		s->entry.command = CXI_CMD_UNLINK;
		return 1;
	case 2:
		s->entry = raw_receive(&t->raw, region);
		return 1;
	default:
		s->entry = raw_receive(&t->raw, region);
		s->entry.list = 1 << CXI_LE_SLOTS_SHIFT | CXI_BUFFER_LIST << CXI_LE_MODE_SHIFT;
		s->entry.lkey = 2;
		s->entry.length = 2 * PAGE;
		put_list(s->slot[1], 2 * PAGE);
		return 2;
	}
}

static bool consumed(const struct cxidv_ring *ring)
{
	struct cxi_cmdq_header *header = ring->buf;
	double deadline = seconds() + WAIT_SECONDS;

	for (int spins = 1; __atomic_load_n(&header->rd_ptr, __ATOMIC_ACQUIRE) != header->wr_ptr;
	     spins++) {
		if (spins % 4096)
			continue;
		if (seconds() > deadline)
			return false;
		usleep(50);
	}
	return true;
}

/* Consumes the events that have come, and says whether none of them reports a failure. */
static bool drain_events(const struct raw *raw)
{
	const struct cxi_eq_header *header = raw->cq.ring.buf;
	const union cxi_event *events = raw->cq.ring.buf;
	bool clean = true;

	while (__atomic_load_n(&events[header->rd_ptr].initiator.valid, __ATOMIC_ACQUIRE))
		clean &= raw_event(raw).initiator.status == IBV_WC_SUCCESS;
	return clean;
}

static void damage_header(const struct target *t)
{
	const struct cxidv_ring *rings[] = { &t->raw.qp.txq, &t->raw.qp.tgq, &t->raw.cq.ring };
	const struct cxidv_ring *ring = PICK(rings);
	uint32_t *pointer = ring == &t->raw.cq.ring ? &((struct cxi_eq_header *)ring->buf)->rd_ptr :
						      &((struct cxi_cmdq_header *)ring->buf)->wr_ptr;
	union slots s = {};

	raw_submit(&t->raw.qp.doorbell, &t->raw.qp.txq, &s, valid_transmit(t, &s));
	mutate((struct span){ ring->buf, 2 * CXI_SLOT_SIZE });
	mutate(SPAN(*pointer));
	raw_ring_bell(&t->raw.qp.doorbell, t->raw.qp.txq.bell);
	raw_ring_bell(&t->raw.qp.doorbell, t->raw.qp.tgq.bell);
	consumed(&t->raw.qp.txq);
}

bool fuzz_ring(void)
{
	static const enum ibv_qp_type types[COUNT_OF(targets)] = {
		IBV_QPT_DRIVER, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
	};
	/* Mostly RU, which a failed request does not stop. */
	size_t which = random_below(3) ? 0 : random_below(COUNT_OF(targets));
	struct target *t = &targets[which];
	bool transmit = random_below(3), alive, accepted;
	const struct cxi_cmdq_header *header;
	const struct cxidv_ring *ring;
	union slots s = {};
	unsigned int count;
	uint16_t rejected;

	if (!memory)
		set_up();
	if (!t->end)
		open_target(t, types[which]);

	if (!random_below(50)) {
		damage_header(t);
		close_target(t);
		return false;
	}

	count = transmit ? valid_transmit(t, &s) : valid_target(t, &s);
	mutate((struct span){ &s, (random_below(2) ? 1 : count) * CXI_SLOT_SIZE });
	if (!random_below(100))
		count = 1 + random_below(MAX_SLOTS);

	ring = transmit ? &t->raw.qp.txq : &t->raw.qp.tgq;
	header = ring->buf;
	rejected = header->rejected;
	raw_submit(&t->raw.qp.doorbell, ring, &s, count);
	alive = consumed(ring);
	accepted = drain_events(&t->raw) && alive && header->rejected == rejected;
	if (!alive || (!accepted && (which || qp_state(t->end->qp) != IBV_QPS_RTS)))
		close_target(t);
	return accepted;
}
