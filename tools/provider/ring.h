/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Rings, and the doorbells that announce commands. */
#ifndef CXIV_RING_H
#define CXIV_RING_H

#include <stdatomic.h>
#include <stdbool.h>

#include <infiniband/verbs.h>
#include <rdma/cxiverbs-abi.h>
#include <util/compiler.h>
#include <util/mmio.h>
#include <util/udma_barrier.h>
#include <util/util.h>

#include "encode.h"

/* One access to memory that the device or another thread shares. */
#define cxiv_read(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#define cxiv_write(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELAXED)

struct cxiv_pd;

/* The memory of a command or event ring: an array of slots that begins with a header. */
struct cxiv_ring {
	union {
		union cxiv_slot *base;	/* NULL if there is no ring */
		struct cxi_cmdq_header *cmdq;
		struct cxi_eq_header *eq;
	};
	union cxiv_slot *end;
	struct cxiv_pd *pd;		/* referenced, or NULL */
	uint64_t resource_type;		/* 0 unless the memory is from pd's allocator */
};

int cxiv_ring_alloc(struct cxiv_ring *ring, struct ibv_pd *pd, uint64_t resource_type,
		    uint32_t slots);
void cxiv_ring_free(struct cxiv_ring *ring);

/* Returns the number of slots in a ring, with those of its header. */
static inline uint32_t cxiv_ring_slots(const struct cxiv_ring *ring)
{
	return ring->end - ring->base;
}

/* Returns a ring's address and size as the kernel takes them. */
static inline struct cxiverbs_ring cxiv_ring_abi(const struct cxiv_ring *ring)
{
	return (struct cxiverbs_ring){
		.addr = (uintptr_t)ring->base,
		.slots = cxiv_ring_slots(ring),
	};
}

/* A context's doorbell page and wake-up page, and the number of its resource group. */
struct cxiv_doorbell {
	struct cxi_doorbell_page *page;
	struct cxi_wake_page *wake;
	uint32_t group;
};

/* Orders earlier stores before later loads, for the device too. */
static __always_inline void cxiv_full_barrier(void)
{
#if defined(__x86_64__) || defined(__i386__)
	/* QEMU drops the ordering of a locked instruction when it emulates one CPU. */
	asm volatile("mfence" ::: "memory");
#else
	udma_to_device_barrier();
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Whether the device has been removed or reset, after which it completes nothing. */
static __always_inline bool cxiv_device_gone(const struct cxiv_doorbell *db)
{
	uint32_t state = le32toh(cxiv_read(db->page->state));

	return state != CXI_DOORBELL_POLLED && state != CXI_DOORBELL_ASLEEP;
}

/* Whether the host is short of CPUs, so that the device wants pollers to call cxiv_yield(). */
static __always_inline bool cxiv_should_yield(const struct cxiv_doorbell *db)
{
	return cxiv_read(db->page->crowded);
}

/* Wakes the device if it has stopped polling the doorbell page. Call it after submitting. */
static __always_inline void cxiv_wake(const struct cxiv_doorbell *db)
{
	cxiv_full_barrier();
	if (unlikely(cxiv_read(db->page->state) == htole32(CXI_DOORBELL_ASLEEP)))
		mmio_write32(&db->wake->wake, db->group);
}

/* Lets the host use this virtual CPU's core for the device's work. */
static __always_inline void cxiv_yield(const struct cxiv_doorbell *db)
{
	mmio_write32(&db->wake->yield, db->group);
}

/* A command ring. Its write pointer is kept in its header alone. */
struct cxiv_cmdq {
	struct cxiv_ring ring;
	uint8_t *bell;
	uint8_t *summary;
	struct cxiv_doorbell db;
};

void cxiv_cmdq_set_doorbell(struct cxiv_cmdq *q, const struct cxiv_doorbell *db, uint16_t bell);
int cxiv_cmdq_wait_until_empty(const struct cxiv_cmdq *q);

/* Returns a command ring's size in slots: command_slots, its header and one that stays free. */
static inline uint32_t cxiv_cmdq_size(uint32_t command_slots)
{
	return CXI_CMDQ_FIRST_SLOT + command_slots + 1;
}

/* Returns how many extension slots a list of num_sge buffers needs. A single one needs none. */
static __always_inline uint32_t cxiv_list_slots(uint32_t num_sge)
{
	return num_sge > 1 ? DIV_ROUND_UP(num_sge, CXIV_SGES_PER_SLOT) : 0;
}

/* Returns the slot at which the next command goes. */
static __always_inline union cxiv_slot *cxiv_cmdq_first_free(const struct cxiv_cmdq *q)
{
	return q->ring.base + le32toh(q->ring.cmdq->wr_ptr);
}

/* Returns the slot at the cursor, and moves the cursor on. */
static __always_inline union cxiv_slot *cxiv_cmdq_take(const struct cxiv_cmdq *q,
						       union cxiv_slot **cursor)
{
	union cxiv_slot *slot = *cursor;

	*cursor = likely(slot + 1 != q->ring.end) ? slot + 1 : q->ring.base + CXI_CMDQ_FIRST_SLOT;
	return slot;
}

/* Writes a gather or scatter list at the cursor, and returns the sum of its lengths. */
static __always_inline uint64_t cxiv_cmdq_put_list(const struct cxiv_cmdq *q,
						   union cxiv_slot **cursor,
						   const struct ibv_sge *list, uint32_t num_sge)
{
	union cxiv_slot *slot = NULL;
	uint64_t length = 0;
	uint32_t i;

	for (i = 0; i < num_sge; i++) {
		if (i % CXIV_SGES_PER_SLOT == 0)
			slot = cxiv_cmdq_take(q, cursor);
		slot->sge[i % CXIV_SGES_PER_SLOT] = (struct cxi_sge){
			.addr = htole64(list[i].addr),
			.length = htole32(list[i].length),
			.lkey = htole32(list[i].lkey),
		};
		length += list[i].length;
	}
	return length;
}

/* Submits every slot before the cursor: advances the write pointer and rings the doorbell. */
static __always_inline void cxiv_cmdq_submit(const struct cxiv_cmdq *q,
					     const union cxiv_slot *cursor)
{
	struct cxi_cmdq_header *header = q->ring.cmdq;
	uint32_t wr_ptr = cursor - q->ring.base;

	udma_to_device_barrier();
	cxiv_write(header->wr_ptr, htole32(wr_ptr));
	udma_to_device_barrier();
	cxiv_write(*q->bell, 1);
	udma_to_device_barrier();
	cxiv_write(*q->summary, 1);
}

#endif
