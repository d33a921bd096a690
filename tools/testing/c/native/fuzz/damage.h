/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Malformed input for libcxi's interface: valid calls and commands, damaged. */
#ifndef DAMAGE_H
#define DAMAGE_H

#include "../../fuzz/fuzz.h"
#include "victim.h"

/* Damage that always or never mattered would test little. */
struct tally {
	unsigned long accepted, refused;
};

/* Like mutate(), but something does change. */
void damage(struct span data);

/* Each of these adds some cases to the tally, with objects that it makes and then abandons. */
void damage_calls(struct tally *tally, unsigned int service);
void damage_commands(struct tally *tally, unsigned int service, const struct victim *victim);
/* This one needs root. */
void damage_services(struct tally *tally, unsigned int service);

#endif
