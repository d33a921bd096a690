// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The two sources of failure, and the counts that must not change. */

#include <fcntl.h>
#include <limits.h>

#include "unwind.h"

#define DEBUGFS "/sys/kernel/debug/"
#define MODULE_FIELD(field) "awk '$1 == \"cxiverbs\" { print " field " }' /proc/modules"
/* The most callers that the kernel looks at. */
#define ALL_FRAMES "32"
/* Enough to reach the driver from each allocator, but not from the core's management layer. */
#define OWN_SLAB_FRAMES "6"
#define OWN_PAGE_FRAMES "10"

static int fail_nth = -1;

static void set_fail_nth(unsigned int nth)
{
	char text[16];

	CHECK(pwrite(fail_nth, text, sprintf(text, "%u", nth), 0) > 0);
}

static void set_both(const char *name, unsigned long value)
{
	static const char * const allocators[] = { "failslab", "fail_page_alloc" };
	char path[80], text[24];

	sprintf(text, "%lu", value);
	for (size_t i = 0; i < COUNT_OF(allocators); i++) {
		sprintf(path, DEBUGFS "%s/%s", allocators[i], name);
		write_file(path, text);
	}
}

/* Returns the first number that a command prints, in hexadecimal. */
static unsigned long address_from(const char *command)
{
	FILE *output = MUST(popen(command, "r"));
	unsigned long address = 0;

	if (fscanf(output, "%lx", &address) != 1 || !address)
		FAIL("no address from %s", command);
	pclose(output);
	return address;
}

/* Counts the allocations that have an address of [start, end) among their nearest callers. */
static void choose_allocations(unsigned long start, unsigned long end, const char *slab_frames,
			       const char *page_frames)
{
	set_both("ignore-gfp-wait", 0);
	set_both("verbose", 0);
	write_file(DEBUGFS "fail_page_alloc/min-order", "0");
	set_both("require-start", start);
	set_both("require-end", end);
	write_file(DEBUGFS "failslab/stacktrace-depth", slab_frames);
	write_file(DEBUGFS "fail_page_alloc/stacktrace-depth", page_frames);
	fail_nth = open("/proc/thread-self/fail-nth", O_RDWR);
	CHECK(fail_nth >= 0);
}

static void arm_allocation(unsigned int nth)
{
	if (fail_nth < 0)
		choose_allocations(0, ULONG_MAX, ALL_FRAMES, ALL_FRAMES);
	set_fail_nth(nth);
}

static void arm_own_allocation(unsigned int nth)
{
	if (fail_nth < 0) {
		unsigned long start = address_from(MODULE_FIELD("$6"));

		choose_allocations(start, start + address_from(MODULE_FIELD("sprintf(\"%x\", $2)")),
				   OWN_SLAB_FRAMES, OWN_PAGE_FRAMES);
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
const struct injector own_allocations = { arm_own_allocation, disarm_allocation };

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
