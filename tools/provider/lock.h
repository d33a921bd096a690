/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The data path's lock. It costs neither a call nor a locked instruction while
 * the process has one thread, or where the caller has promised to use one.
 */
#ifndef CXIV_LOCK_H
#define CXIV_LOCK_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 32)
#include <sys/single_threaded.h>
#define CXIV_ONE_THREAD (&__libc_single_threaded)
#else
#define CXIV_ONE_THREAD ("")
#endif

#include <util/compiler.h>

#include "encode.h"

#define CXIV_LOCK_SPINS 128

/* A spinlock. */
struct cxiv_lock {
	const char *single_threaded;	/* points to non-zero while only one thread can lock */
	atomic_uint held;
};

/* Initialises a lock. single_threaded is the caller's promise that one thread uses it. */
static inline void cxiv_lock_init(struct cxiv_lock *lock, bool single_threaded)
{
	lock->single_threaded = single_threaded ? "\1" : CXIV_ONE_THREAD;
	atomic_init(&lock->held, 0);
}

/* The slow path of cxiv_lock(): spins until it has the lock. */
static __attribute__((noinline, cold, unused)) void cxiv_lock_wait(struct cxiv_lock *lock)
{
	unsigned int spins = 0;

	while (atomic_load_explicit(&lock->held, memory_order_relaxed) ||
	       atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)) {
		/* The holder may be waiting for this CPU. */
		if (++spins % CXIV_LOCK_SPINS == 0)
			sched_yield();
	}
}

static __always_inline void cxiv_lock(struct cxiv_lock *lock)
{
	/* The only thread still sets held, since it may start another before it unlocks. */
	if (likely(*lock->single_threaded))
		atomic_store_explicit(&lock->held, 1, memory_order_relaxed);
	else if (unlikely(atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)))
		cxiv_lock_wait(lock);
}

static __always_inline void cxiv_unlock(struct cxiv_lock *lock)
{
	atomic_store_explicit(&lock->held, 0, memory_order_release);
}

#endif
