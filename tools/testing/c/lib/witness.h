/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * A well-behaved process of FIRST_JOB. It moves data and checks every byte until
 * it is stopped, and fails if anything else touches its queues or memory. It
 * publishes all its numbers, since isolation must not rest on their being secret.
 */
#ifndef WITNESS_H
#define WITNESS_H

#include "job.h"
#include "raw.h"

#define WITNESS_KEY	0xabcdef012345
/* What it leaves in the reserved bytes of its doorbell page. */
#define WITNESS_MARK	0x77

struct witness {
	pid_t pid;
	/* An RU QP with a receive posted, serving a region with WITNESS_KEY at address 0. */
	struct address address;
	struct raw raw;
	struct cxidv_mr_attr region;
	/* The RC QP that receives its traffic. */
	struct address busy;
	/* The bell of a TXQ that holds a command, and that it never rings. */
	uint32_t unrung_bell;
	atomic_ulong rounds;
	atomic_bool stop;
};

struct witness *witness_start(void);
/* Checks that its traffic is still going on, and that it has found nothing wrong. */
void witness_stop(struct witness *witness);

#endif
