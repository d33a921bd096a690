/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* What each atomic operation does, in plain C. */
#ifndef REFERENCE_H
#define REFERENCE_H

#include "request.h"

union value {
	uint8_t bytes[16];
	uint64_t u64;
	float f32[2];		/* the real part, then the imaginary */
	double f64[2];
};

struct operation {
	enum atomic_op op;
	enum cswap_op cswap;
	enum atomic_type type;
};

/* Whether Cassini has it, as HPE's tools say. */
bool is_offered(struct operation o);
/* Often one at an edge of the type's range. Bytes past the type's size are 0. */
union value random_value(enum atomic_type type);
/* The target's next value. */
union value apply(struct operation o, union value target, union value operand1,
		  union value operand2);

#endif
