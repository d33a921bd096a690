/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Generated bad input. Each case takes a valid request and damages it, so that
 * it gets past the first checks, and returns whether it was accepted all the same.
 */
#ifndef FUZZ_H
#define FUZZ_H

#include "witness.h"

#define PICK(array) ((array)[random_below(COUNT_OF(array))])

/* Adds a number that damage may plant, such as another job's key. */
void mutate_learn(uint64_t value);
/* Changes up to three fields. */
void mutate(struct span data);

/*
 * Zeroed memory far from all else. A damaged address then names either that or
 * nothing, and the device cannot be made to overwrite the test itself.
 */
void *arena(size_t size);

bool fuzz_service(void);
bool fuzz_driver_data(void);
bool fuzz_mapping(void);
bool fuzz_ring(void);
/* Checks the memory that no ring gave the right to change. */
void fuzz_ring_check(void);

#endif
