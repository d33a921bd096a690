// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The atomic operations. Their meanings are those that libfabric's cxi provider relies on. */

#include "reference.h"

static bool is_complex(enum atomic_type type)
{
	return type == FLOAT_COMPLEX || type == DOUBLE_COMPLEX;
}

static bool is_single(enum atomic_type type)
{
	return type == FLOAT || type == FLOAT_COMPLEX;
}

bool is_offered(struct operation o)
{
	if (o.op > AMO_SUM && o.op < AMO_LOR)
		return false;
	if (o.type == UINT128)
		return o.op == AMO_CSWAP && o.cswap == CSWAP_EQ;
	if (is_complex(o.type))
		return o.op == AMO_SUM || o.op == AMO_SWAP ||
		       (o.op == AMO_CSWAP && o.cswap <= CSWAP_NE);
	return o.type <= UINT64 || o.op <= AMO_SUM || o.op == AMO_SWAP || o.op == AMO_CSWAP;
}

static union value truncated(union value value, enum atomic_type type)
{
	memset(value.bytes + atomic_size(type), 0, sizeof(value) - atomic_size(type));
	return value;
}

union value random_value(enum atomic_type type)
{
	static const double reals[] = { 0, 1, -1, 0.1, -2.5, 3e10, -7e-10 };
	union value value = {};

	if (type <= UINT64) {
		uint64_t sign = 1ULL << (8 * atomic_size(type) - 1);
		uint64_t choices[] = { 0, 1, -1, sign, sign - 1, random_word(), random_word() };

		value.u64 = choices[random_below(COUNT_OF(choices))];
	} else if (type == UINT128) {
		/* Values that differ in one half only. */
		value.bytes[0] = random_below(2);
		value.bytes[15] = random_below(2);
	} else {
		for (int part = 0; part < 2; part++) {
			double real = reals[random_below(is_complex(type) ? 4 : COUNT_OF(reals))];

			if (is_single(type))
				value.f32[part] = real;
			else
				value.f64[part] = real;
		}
	}
	return truncated(value, type);
}

/* A long double holds every integer and every real of these types exactly. */
static long double number(union value value, enum atomic_type type)
{
	unsigned int unused = 64 - 8 * atomic_size(type);

	if (type > UINT64)
		return type == FLOAT ? value.f32[0] : value.f64[0];
	if (type == INT8 || type == INT16 || type == INT32 || type == INT64)
		return (int64_t)(value.u64 << unused) >> unused;
	return value.u64;
}

static bool holds(enum cswap_op relation, union value left, union value right,
		  enum atomic_type type)
{
	long double l, r;

	/* The values have no NaN and no negative zero, so equal ones have equal bytes. */
	if (relation <= CSWAP_NE)
		return !memcmp(&left, &right, sizeof(left)) == (relation == CSWAP_EQ);

	l = number(left, type);
	r = number(right, type);
	return relation == CSWAP_LE ? l <= r : relation == CSWAP_LT ? l < r :
	       relation == CSWAP_GE ? l >= r : l > r;
}

static uint64_t combine(enum atomic_op op, uint64_t target, uint64_t operand1, uint64_t operand2)
{
	switch (op) {
	case AMO_SUM:
		return target + operand1;
	case AMO_LOR:
		return target || operand1;
	case AMO_LAND:
		return target && operand1;
	case AMO_LXOR:
		return !target != !operand1;
	case AMO_BOR:
		return target | operand1;
	case AMO_BAND:
		return target & operand1;
	case AMO_BXOR:
		return target ^ operand1;
	case AMO_AXOR:
		return (target & ~operand2) ^ operand1;
	default:
		FAIL("operation %d is not one of integers", op);
	}
}

union value apply(struct operation o, union value target, union value operand1,
		  union value operand2)
{
	switch (o.op) {
	case AMO_MIN:
		return holds(CSWAP_LT, operand1, target, o.type) ? operand1 : target;
	case AMO_MAX:
		return holds(CSWAP_GT, operand1, target, o.type) ? operand1 : target;
	case AMO_SWAP:
		return operand1;
	case AMO_CSWAP:
		return holds(o.cswap, operand2, target, o.type) ? operand1 : target;
	default:
		break;
	}

	if (o.type <= UINT64)
		target.u64 = combine(o.op, target.u64, operand1.u64, operand2.u64);
	for (int part = 0; o.type > UINT64 && part < 2; part++) {
		if (is_single(o.type))
			target.f32[part] += operand1.f32[part];
		else
			target.f64[part] += operand1.f64[part];
	}
	return truncated(target, o.type);
}
