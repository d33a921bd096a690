/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * A process of FIRST_JOB on the first NIC, whose buffer is open to its VNI. It
 * publishes all its numbers, since isolation must not rest on their being secret.
 */
#ifndef VICTIM_H
#define VICTIM_H

#include "request.h"

#define VICTIM_INDEX 3

struct victim {
	pid_t pid;
	unsigned int lni, portals_pid, eqn, ctn;
	struct pte portal;
	/* It covers the buffer. */
	struct target_command entry;
	atomic_bool ready, stop;
};

struct victim *victim_start(unsigned int service);
/* Checks that nothing has touched its memory, its queues, its counter, its PTE or its entry. */
void victim_stop(struct victim *victim);

#endif
