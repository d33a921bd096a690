// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Runs CXI_TEST_CASES cases of bad input, made from CXI_TEST_SEED, beside a well-behaved job. */

#include "fuzz.h"

static struct kind {
	const char *name;
	bool (*run)(void);
	unsigned int percent;
	unsigned long accepted, refused;
} services = { "services", fuzz_service, .percent = 5 }, kinds[] = {
	{ "driver data", fuzz_driver_data, .percent = 35 },
	{ "mappings", fuzz_mapping, .percent = 10 },
	{ "rings", fuzz_ring, .percent = 50 },
};

static void run(struct kind *kind, uint64_t seed, uint64_t cases)
{
	for (uint64_t i = 0; i < cases * kind->percent / 100; i++) {
		test_note("case %lu of %s, seed %lu", i, kind->name, seed);
		/* Each case has numbers of its own, whatever the timing did to those before it. */
		random_seed((seed * 100 + kind->percent) * 1000003 + i);
		alarm(10 * PATIENCE_SECONDS);
		if (kind->run())
			kind->accepted++;
		else
			kind->refused++;
	}

	printf("%s: %lu accepted, %lu refused\n", kind->name, kind->accepted, kind->refused);
	/* Damage that always or never mattered would test little. */
	CHECK(kind->accepted > kind->refused / 20 && kind->refused > kind->accepted / 20);
}

static void learn(const struct witness *w)
{
	const uint64_t values[] = {
		FIRST_JOB.vni, w->address.qpn, w->address.addr, w->address.rkey, w->raw.qp.pte,
		w->raw.cq.eq, w->raw.qp.doorbell.group, w->unrung_bell, WITNESS_KEY,
		w->region.wire_key, w->region.lkey64 >> 3, w->region.device_addr, w->busy.qpn,
		w->busy.addr, (uint64_t)w->busy.rkey << CXI_KEY_SHIFT,
	};

	for (size_t i = 0; i < COUNT_OF(values); i++)
		mutate_learn(values[i]);
}

TEST(bad_input_hurts_nobody_else)
{
	uint64_t seed = setting("CXI_TEST_SEED", 1), cases = setting("CXI_TEST_CASES", 2000);
	struct witness *w;

	hold_services();
	w = witness_start();
	learn(w);
	run(&services, seed, cases);

	job_enter(SECOND_JOB);
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		run(&kinds[i], seed, cases);

	fuzz_ring_check();
	witness_stop(w);
	printf("the other job: %lu rounds\n", w->rounds);
}
