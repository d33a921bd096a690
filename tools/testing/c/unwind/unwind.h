/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Making each step of a call fail in turn. */
#ifndef UNWIND_H
#define UNWIND_H

#include "rig.h"

struct injector {
	/* Makes the nth step from now on fail. */
	void (*arm)(unsigned int nth);
	/* Returns whether that step was reached, given how the call ended. */
	bool (*disarm)(bool call_failed);
};

/* The kernel's allocations for this thread, those of them that the driver asks for itself, */
extern const struct injector allocations, own_allocations;
/* and the device's admin commands. */
extern const struct injector commands;

/* What the device and this process hold. */
struct holdings {
	uint64_t objects[7];
	long pinned_kib;
};

struct holdings holdings(void);
void check_holdings(struct holdings before);

#endif
