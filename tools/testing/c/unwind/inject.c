// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The two sources of failure, and the counts that must not change. */

#include <fcntl.h>

#include "unwind.h"

#define DEBUGFS "/sys/kernel/debug/"

static int fail_nth = -1;

static void set_fail_nth(unsigned int nth)
{
	char text[16];

	CHECK(pwrite(fail_nth, text, sprintf(text, "%u", nth), 0) > 0);
}

static void arm_allocation(unsigned int nth)
{
	if (fail_nth < 0) {
		write_file(DEBUGFS "failslab/ignore-gfp-wait", "0");
		write_file(DEBUGFS "failslab/verbose", "0");
		write_file(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "0");
		write_file(DEBUGFS "fail_page_alloc/min-order", "0");
		write_file(DEBUGFS "fail_page_alloc/verbose", "0");
		fail_nth = open("/proc/thread-self/fail-nth", O_RDWR);
		CHECK(fail_nth >= 0);
	}
	set_fail_nth(nth);
}

static bool disarm_allocation(bool call_failed)
{
	char left[16] = "";

	CHECK(pread(fail_nth, left, sizeof(left) - 1, 0) > 0);
	set_fail_nth(0);
	return atoi(left) == 0;
}

const struct injector allocations = { arm_allocation, disarm_allocation };

static void arm_command(unsigned int nth)
{
	char command[64];

	sprintf(command, "cxi-sim fault 0 admin-refuse %u", nth);
	CHECK_EQ(system(command), 0);
}

static bool disarm_command(bool call_failed)
{
	if (!call_failed)
		CHECK_EQ(system("cxi-sim fault 0 clear"), 0);
	return call_failed;
}

const struct injector commands = { arm_command, disarm_command };

static const char * const counters[] = {
	"groups_in_use", "domains_in_use", "mds_in_use", "eqs_in_use", "ptes_in_use",
	"cmdqs_in_use", "les_in_use",
};

struct holdings holdings(void)
{
	struct holdings now = { .pinned_kib = pinned_kib() };

	_Static_assert(COUNT_OF(counters) == COUNT_OF(now.objects), "a count for each counter");
	for (size_t i = 0; i < COUNT_OF(counters); i++)
		now.objects[i] = counter(counters[i]);
	return now;
}

void check_holdings(struct holdings before)
{
	struct holdings now = holdings();

	CHECK_EQ(now.pinned_kib, before.pinned_kib);
	for (size_t i = 0; i < COUNT_OF(counters); i++) {
		test_note("%s", counters[i]);
		CHECK_EQ(now.objects[i], before.objects[i]);
	}
}
