// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The damage that is done to a request. */

#include <sys/mman.h>

#include "fuzz.h"

static uint64_t learnt[32];
static size_t num_learnt;

void mutate_learn(uint64_t value)
{
	CHECK(num_learnt < COUNT_OF(learnt));
	learnt[num_learnt++] = value;
}

static uint64_t damage(uint64_t value, unsigned int bits)
{
	uint64_t bit = 1ULL << random_below(bits);

	switch (random_below(7)) {
	case 0:
		return value ^ bit;
	case 1:
		return value + random_below(9) - 4;
	case 2:
		return bit + random_below(3) - 1;
	case 3:
		return random_below(9) - 4;
	case 4:
		return random_word();
	default:
		return PICK(learnt);
	}
}

void mutate(struct span data)
{
	for (int changes = random_below(4); changes; changes--) {
		size_t width = 1 << random_below(4);
		uint64_t value = 0;
		void *field;

		if (width > data.size)
			continue;

		field = data.data + random_below(data.size / width) * width;
		memcpy(&value, field, width);
		value = damage(value, 8 * width);
		memcpy(field, &value, width);
	}
}

void *arena(size_t size)
{
	static char *next = (char *)0x123456000000;
	void *buf = mmap(next, size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	CHECK(buf == next);
	next += 0x1010101000;
	return buf;
}
