// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Malformed commands in the rings of an endpoint that sends to itself, and then
 * nonsense in its doorbells. Damage can make the device overwrite the endpoint's
 * own events, so those are only counted, and nothing waits for one.
 */

#include <sys/mman.h>

#include "damage.h"

#define ROUNDS		16
/* Two of them fit in a ring, however they are padded. */
#define BATCH		15
/* A fence can wait for a request that has gone to no NIC. Such a queue is abandoned. */
#define STALL_SECONDS	0.2

static struct endpoint *ep;
static struct pte portal;
static struct cxi_ct *ct;

union command {
	uint8_t bytes[4 * SLOT];
	struct dma_command dma;
	struct dma_atomic_command atomic;
	struct cstate_command state;
	struct idc_put_command put;
	struct idc_atomic_command idc_atomic;
	struct lcid_command lcid;
	struct ct_command ct;
	struct target_command target;
};

static struct dma_command valid_transfer(struct pte to)
{
	struct dma_command c = request_to(ep, to, OP_PUT + random_below(3), random_below(PAGE),
					  random_below(PAGE), random_below(3 * PAGE));

	c.flags |= random_word() & (CT_ACK | CT_REPLY | CT_BYTES | RESTRICTED);
	c.ct = ct->ctn;
	c.match_bits = random_below(4);
	return c;
}

static struct idc_header valid_header(enum command_size size, enum cmd_op opcode, struct pte to)
{
	return (struct idc_header){
		COMMAND(TYPE_IDC, size, opcode), size == SIZE_64 ? SLOT : 200, .dfa = to.dfa,
	};
}

static void valid_request(union command *c, struct pte to)
{
	switch (random_below(10)) {
	case 0:
		c->atomic = atomic_to(ep, to, random_below(2), AMO_SUM, random_below(UINT128), 0, 0);
		break;
	case 1:
		c->state = (struct cstate_command){
			COMMAND(TYPE_IDC, SIZE_32, OP_CSTATE), sizeof(c->state), SEND_DISABLE,
			.index_ext = to.index_ext, .eq = ep->eq->eqn,
		};
		break;
	case 2:
		c->put.header = valid_header(random_below(2) ? SIZE_64 : SIZE_256,
					     random_below(2) ? OP_PUT : OP_SMALL_MESSAGE, to);
		break;
	case 3:
		c->idc_atomic = (struct idc_atomic_command){
			valid_header(SIZE_64, OP_FETCHING_ATOMIC, to), .local_addr = ep->md->iova,
			.atomic_op = AMO_CSWAP, .atomic_type = UINT64,
		};
		break;
	case 4:
		c->dma = valid_transfer(to);
		c->dma.command = COMMAND(TYPE_DMA, SIZE_32, OP_NOMATCH_PUT + random_below(2));
		c->dma.flags |= RESTRICTED;
		break;
	case 5:
		c->lcid.command = COMMAND(TYPE_CQ, SIZE_64, random_below(2) ? OP_LCID : OP_NOOP);
		break;
	default:
		c->dma = valid_transfer(to);
	}
}

static void valid_counter_command(union command *c)
{
	c->ct = ct_command(OP_CT_SET + random_below(OP_TRIG_EVENT), ct,
			   random_below(8) | CT_SET_SUCCESS);
	c->ct.trig_ct = ct->ctn;
	c->ct.eq = ep->eq->eqn;
	c->ct.threshold = random_below(64);
	c->ct.embedded.dma = valid_transfer(portal);
}

static void valid_target_command(union command *c)
{
	enum cmd_op opcode = random_below(2) ? OP_APPEND : OP_APPEND + random_below(5);

	c->target = entry(ep, portal, random_below(PAGE), random_below(8 * PAGE),
			  LE_PUT | (random_word() & (LE_PUT - 1)));
	c->target.command = COMMAND(TYPE_CQ, SIZE_64, opcode);
	c->target.ptl_list = opcode == OP_SETSTATE ? PTE_ENABLED : random_below(UNEXPECTED_LIST);
	c->target.ct = ct->ctn;
	c->target.buffer_id = random_below(8);
	if (opcode == OP_SETSTATE)
		c->target.length = c->target.start = c->target.buffer_id = 0;
}

/* Writes a batch of damaged commands. Each keeps the room that it had before the damage. */
static void write_batch(struct cxi_cq *cq, const struct victim *v)
{
	for (int i = 0; i < BATCH; i++) {
		union command c = {};
		size_t size;

		if (cq == ep->txq)
			valid_request(&c, random_below(8) ? portal : v->portal);
		else if (cq == ep->ctq)
			valid_counter_command(&c);
		else
			valid_target_command(&c);

		size = COMMAND_BYTES(c.bytes[0]);
		/* Most of what the device must check is near the start. */
		damage((struct span){ &c, random_below(2) ? size : 8 });
		emit_aligned(cq, &c, size, size);
	}
	/* NOOPs, for a command that has become longer: the device would wait for its end. */
	emit_aligned(cq, &(uint8_t){ 0 }, 1, sizeof(union command));
	ring(cq);
}

/* Empties the event queues, and returns the number of commands that they say were refused. */
static unsigned int count_refusals(void)
{
	unsigned int refused = 0;
	union event event;

	while (poll_event(ep->eq, &event) || poll_event(ep->target_eq, &event))
		refused += event.failure.type == EVENT_COMMAND_FAILURE;
	return refused;
}

/* Gives each queue a batch, and counts the commands if the device reads them all. */
static bool run_batches(struct tally *tally, const struct victim *v)
{
	struct cxi_cq *queues[] = { ep->tgq, ep->txq, ep->ctq, ep->txq };
	unsigned int written = COUNT_OF(queues) * BATCH, refused = 0;
	double start;

	for (size_t i = 0; i < COUNT_OF(queues); i++)
		write_batch(queues[i], v);

	start = seconds();
	for (size_t i = 0; i < COUNT_OF(queues); i++) {
		while (!queue_is_empty(queues[i])) {
			if (seconds() - start > STALL_SECONDS)
				return false;
			refused += count_refusals();
			keep_waiting(start, "reading");
		}
	}

	/* A command that has become shorter leaves more behind it to be refused. */
	refused += count_refusals();
	refused = refused < written ? refused : written;
	tally->refused += refused;
	tally->accepted += written - refused;
	return true;
}

static void write_nonsense_to_doorbells(void)
{
	volatile uint64_t *pages[] = {
		ep->txq->wp_addr, ep->ctq->wp_addr, ep->tgq->wp_addr, ep->txq->ring, ep->tgq->ring,
		ep->eq->sw_state_addr, ep->target_eq->sw_state_addr, ct->doorbell,
	};

	for (int i = 0; i < 32; i++) {
		uint64_t value = random_below(2 * COMMAND_SLOTS);

		mutate(SPAN(value));
		PICK(pages)[random_below(2) ? 0 : random_below(PAGE / sizeof(value))] = value;
		usleep(100);
	}
}

void damage_commands(struct tally *tally, unsigned int service, const struct victim *v)
{
	ep = endpoint_open(0, service, SECOND_JOB.vni);
	/* Any of the options, but for those of Ethernet. */
	portal = portal_open(ep, VICTIM_INDEX + 1, random_word() & 0x7df);
	ct = counter_open(ep);

	for (int i = 0; i < ROUNDS && run_batches(tally, v); i++)
		;
	write_nonsense_to_doorbells();
	CHECK(!munmap((void *)ct->doorbell, PAGE));
	endpoint_close(ep);
}
