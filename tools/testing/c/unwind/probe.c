// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Probing fails cleanly, whichever of its steps fails. It includes the RDMA core's registration,
 * and so the PDs, CQs, QPs and regions that the core's management layer creates.
 */

#include <fcntl.h>

#include "unwind.h"

#define DRIVER		"/sys/bus/pci/drivers/cxiverbs/"
#define DEVICE		"/sys/class/infiniband/cxi_0"
#define PROBE_SECONDS	120

/* Tries every step, or a sample in which each is half as far again as the last. */
static void sweep(const struct injector *injector, bool sample)
{
	char *function = basename(MUST(realpath(DEVICE "/device", NULL)));
	unsigned int tried = 0, failures = 0, nth = 0;
	int bind = open(DRIVER "bind", O_WRONLY);
	struct holdings before = holdings();
	uint64_t ptes = counter("ptes_in_use");
	bool bound = true, reached;

	CHECK(bind >= 0);
	do {
		nth += sample ? 1 + nth / 2 : 1;
		test_note("step %u", nth);
		alarm(PROBE_SECONDS);
		if (bound)
			write_file(DRIVER "unbind", function);
		injector->arm(nth);
		bound = pwrite(bind, function, strlen(function), 0) > 0;
		reached = injector->disarm(!bound);
		CHECK(bound || reached);
		CHECK_EQ(access(DEVICE, F_OK) == 0, bound);
		/* The core goes on without a client that cannot start: uverbs, or QP0 and QP1. */
		reached |= bound && counter_of(DEVICE, "ptes_in_use") != ptes;
		tried++;
		failures += !bound;
	} while (reached);

	CHECK(failures > 0);
	CHECK_EQ(system("cxivm-port active"), 0);
	check_holdings(before);
	printf("# %u steps tried of fewer than %u, %u failures\n", tried - 1, nth, failures);
}

TEST(probe_own_allocations)
{
	sweep(&own_allocations, false);
}

TEST(probe_allocations_sampled)
{
	sweep(&allocations, true);
}

TEST(probe_allocations)
{
	sweep(&allocations, false);
}

TEST(probe_commands)
{
	sweep(&commands, false);
}
