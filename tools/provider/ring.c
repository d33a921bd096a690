// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The memory of rings, which the kernel pins. A parent domain's allocator can supply it. */

#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cxiverbs.h"

#define TIMEOUT_SECONDS	10
#define SPINS		256

/* Returns the size of a ring's memory, in whole pages. */
static size_t ring_bytes(uint32_t slots)
{
	return align((size_t)slots * CXI_SLOT_SIZE, getpagesize());
}

/* Returns a ring's memory to the allocator that it came from, and drops its PD. */
static void free_memory(struct cxiv_ring *ring)
{
	struct cxiv_pd *pd = ring->pd;

	if (ring->resource_type)
		pd->parent.free(&pd->ibpd, pd->parent.pd_context, ring->base, ring->resource_type);
	else
		munmap(ring->base, ring_bytes(cxiv_ring_slots(ring)));
	if (pd)
		cxiv_pd_put(pd);
	*ring = (struct cxiv_ring){};
}

/* Allocates a zeroed ring, from pd's allocator if it has one. pd may be NULL. */
int cxiv_ring_alloc(struct cxiv_ring *ring, struct ibv_pd *pd, uint64_t resource_type,
		    uint32_t slots)
{
	const struct ibv_parent_domain_init_attr *parent = pd ? &to_cxiv_pd(pd)->parent : NULL;
	size_t bytes = ring_bytes(slots);
	void *buf = IBV_ALLOCATOR_USE_DEFAULT;

	if (parent && parent->alloc)
		buf = parent->alloc(pd, parent->pd_context, bytes, getpagesize(), resource_type);
	if (!buf)
		return ENOMEM;

	if (buf == IBV_ALLOCATOR_USE_DEFAULT) {
		resource_type = 0;
		buf = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (buf == MAP_FAILED)
			return ENOMEM;
	} else {
		memset(buf, 0, bytes);
	}

	ring->base = buf;
	ring->end = ring->base + slots;
	ring->pd = pd ? cxiv_pd_get(pd) : NULL;
	ring->resource_type = resource_type;

	if (ibv_dontfork_range(buf, bytes)) {
		free_memory(ring);
		return ENOMEM;
	}
	return 0;
}

/* Frees a ring, if it was allocated. */
void cxiv_ring_free(struct cxiv_ring *ring)
{
	if (!ring->base)
		return;

	ibv_dofork_range(ring->base, ring_bytes(cxiv_ring_slots(ring)));
	free_memory(ring);
}

/* Points a command ring at the byte of the doorbell page that the kernel assigned to it. */
void cxiv_cmdq_set_doorbell(struct cxiv_cmdq *q, const struct cxiv_doorbell *db, uint16_t bell)
{
	bell %= CXI_BELLS;
	q->db = *db;
	q->bell = &db->page->bell[bell];
	q->summary = &db->page->summary[bell / CXI_BELLS_PER_SUMMARY];
}

static time_t monotonic_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec;
}

/* Spins until the device has executed all of a command ring. Returns 0, EIO or ETIMEDOUT. */
int cxiv_cmdq_wait_until_empty(const struct cxiv_cmdq *q)
{
	struct cxi_cmdq_header *header = q->ring.cmdq;
	time_t deadline = monotonic_seconds() + TIMEOUT_SECONDS;
	unsigned int spins = 0;

	while (cxiv_read(header->rd_ptr) != header->wr_ptr) {
		if (cxiv_device_gone(&q->db))
			return EIO;
		if (++spins % SPINS)
			continue;

		if (monotonic_seconds() > deadline)
			return ETIMEDOUT;
		if (cxiv_should_yield(&q->db))
			cxiv_yield(&q->db);
	}
	udma_from_device_barrier();
	return 0;
}
