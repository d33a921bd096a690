// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Malformed write() calls. A round goes through the life of every kind of object,
 * and follows each valid call with damaged copies of it.
 */

#include <sys/mman.h>

#include "calls.h"
#include "damage.h"

#define COPIES		16
#define MAX_CALL	256
#define RING_SIZE	PAGE
#define MEMORY_SIZE	(4 * PAGE)

static int fd;
static struct tally *tally;
/* All that a call points to is in arenas, so a damaged pointer cannot hit the test itself. */
static uint32_t *response;
static uint8_t *memory;
/* Until a damaged call has had the chance to disturb them, the valid ones must succeed. */
static bool rehearsing = true;

static int send_call(const void *bytes, size_t size)
{
	/* PTE_STATUS reads a pointer from its response. */
	memset(response, 0, MAX_CALL);
	return call(fd, bytes, size);
}

static void send_damaged(const uint32_t *valid, size_t size)
{
	uint32_t words[MAX_CALL / sizeof(*valid)] = {};
	const void *bytes = words;

	memcpy(words, valid, size);
	switch (random_below(16)) {
	case 0:
		size = random_below(2) ? random_below(size) : size + 1 + random_below(64);
		break;
	case 1:
		words[0] = (words[0] + 1 + random_below(CALLS + 4)) % (CALLS + 5);
		break;
	case 2:
		/* Its end is not mapped. */
		bytes = memcpy(memory + MEMORY_SIZE - size / 2, words, size / 2);
		break;
	default:
		damage((struct span){ words, size });
	}
	if (send_call(bytes, size))
		tally->refused++;
	else
		tally->accepted++;
}

/* Returns the response's first two words, of which one is the handle of what the call makes. */
static uint64_t step(const uint32_t *words, size_t size)
{
	int err = send_call(words, size);
	uint64_t handles = response[0] | (uint64_t)response[1] << 32;

	if (err && rehearsing)
		FAIL("call %u gave %s", words[0], errno_name(err));
	for (int i = 0; i < COPIES && !rehearsing; i++)
		send_damaged(words, size);
	return handles;
}

#define STEP(...)	step(WORDS(__VA_ARGS__))
/* For a call that has the address of its response in the usual place. */
#define ASK(call, ...)	STEP(call, 0, WIDE(response), __VA_ARGS__)

struct objects {
	uint32_t lni, domain, cp, md, wait, eq, cq, pte, address, ct;
};

static struct objects allocate(unsigned int service)
{
	const uint32_t vni = SECOND_JOB.vni;
	struct objects o;

	o.lni = STEP(LNI_ALLOC, service, WIDE(response));
	ASK(DOMAIN_RESERVE, o.lni, vni, PID_ANY, 2);
	o.domain = ASK(DOMAIN_ALLOC, o.lni, vni, PID_ANY, 0);
	ASK(TRIG_CP_ALLOC, o.lni, vni, TC_BEST_EFFORT, TC_TYPE_DEFAULT, TRIG_LCID, 0);
	o.cp = ASK(CP_ALLOC, o.lni, vni, TC_BEST_EFFORT, TC_TYPE_DEFAULT);
	/* The ten words at its end are hints. */
	o.md = ASK(ATU_MAP, o.lni, 0, WIDE(memory), WIDE(2 * RING_SIZE), READ_WRITE, 0,
		   0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
	o.wait = ASK(WAIT_ALLOC, o.lni, 0) >> 32;
	o.eq = ASK(EQ_ALLOC, o.lni, o.md, o.wait, 0, WIDE(memory), WIDE(RING_SIZE),
		   WIDE(CXI_EQ_TGT_LONG), 90, 10, 2, 0, 0, 4);
	o.cq = ASK(CQ_ALLOC, o.lni, o.eq, 64, 0, 0, random_below(2) * CXI_CQ_IS_TX, 0, 0);
	o.pte = ASK(PTE_ALLOC, o.lni, o.eq, WIDE(PTE_MATCHING));
	o.address = ASK(PTE_MAP, o.pte, o.domain, 5, false);
	o.ct = ASK(CT_ALLOC, o.lni, 0, WIDE(memory + 2 * RING_SIZE));
	return o;
}

static void use(struct objects o, unsigned int service)
{
	ASK(CQ_ACK_COUNTER, o.cq, 0);
	ASK(PTE_STATUS, o.pte, 0);
	STEP(PTE_LE_INVALIDATE, o.pte, 1, PRIORITY_LIST);
	ASK(PTE_TRANSITION_SM, o.pte, 0);
	STEP(CT_WB_UPDATE, o.ct, WIDE(memory + 2 * RING_SIZE + 8));
	STEP(EQ_ADJUST_RESERVED_FC, o.eq, 1, 0, WIDE(response));
	STEP(EQ_RESIZE, o.eq, WIDE(memory + RING_SIZE), WIDE(RING_SIZE), o.md, 0);
	STEP(EQ_RESIZE_COMPLETE, o.eq);
	STEP(INBOUND_WAIT);
	STEP(DEV_INFO_GET, 0, WIDE(response));
	ASK(SVC_GET, service, 0);
	ASK(SVC_RSRC_GET, service, 0);
	ASK(SVC_LIST_GET, 4, 0, WIDE(memory + 3 * PAGE));
	ASK(SVC_RSRC_LIST_GET, 4, 0, WIDE(memory + 3 * PAGE));

	/* Whether these succeed depends on how the profile and the memory were made. */
	for (int i = 0; i < COPIES && !rehearsing; i++) {
		send_damaged(WORDS(CP_MODIFY, o.cp, SECOND_JOB.vni));
		send_damaged(WORDS(ATU_UPDATE_MD, o.md, WIDE(memory), WIDE(PAGE), READ_WRITE, 0));
	}
}

static void release(struct objects o)
{
	STEP(CT_FREE, o.ct);
	ASK(PTE_UNMAP, o.address, 0);
	ASK(PTE_FREE, o.pte, 0);
	STEP(CQ_FREE, o.cq);
	STEP(EQ_FREE, o.eq);
	ASK(WAIT_FREE, o.wait, 0);
	STEP(ATU_UNMAP, o.md);
	STEP(CP_FREE, o.cp);
	STEP(DOMAIN_FREE, o.domain);
	for (int i = 0; i < COPIES && !rehearsing; i++)
		send_damaged(WORDS(LNI_FREE, o.lni));
}

static void open_file(struct tally *counts)
{
	if (!memory) {
		response = arena(PAGE);
		memory = arena(MEMORY_SIZE);
	}
	tally = counts;
	fd = open_cxi0();
}

void damage_calls(struct tally *counts, unsigned int service)
{
	struct objects objects;

	open_file(counts);
	objects = allocate(service);
	use(objects, service);
	if (rehearsing || random_below(2))
		release(objects);
	close(fd);
	rehearsing = false;
}

/* Only the description is damaged: root could rightly destroy the other job's service. */
void damage_services(struct tally *counts, unsigned int service)
{
	struct {
		uint64_t opcode;
		void *response;
		struct cxi_svc_desc desc;
	} create = { SVC_ALLOC };

	open_file(counts);
	CHECK_OK(send_call(WORDS(SVC_GET, 0, WIDE(response), service, 0)));
	create.response = response;
	memcpy(&create.desc, response, sizeof(create.desc));
	create.desc.vnis[0] = 100;
	for (int i = 0; i < COPIES; i++) {
		typeof(create) damaged = create;

		/* Most of the limits' values are valid, so damage to them says little. */
		damage(i % 4 ? (struct span){ &damaged.desc, offsetof(struct cxi_svc_desc, limits) } :
			       SPAN(damaged.desc));
		if (send_call(&damaged, sizeof(damaged))) {
			tally->refused++;
		} else {
			tally->accepted++;
			CHECK_OK(CALL(fd, SVC_DESTROY, response[0]));
		}
	}
	close(fd);
}
