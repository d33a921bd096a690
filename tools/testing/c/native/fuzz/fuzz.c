// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Runs at least CXI_TEST_CASES malformed calls and commands, made from CXI_TEST_SEED,
 * beside a verbs job that checks its data and a process of libcxi that must stay untouched.
 */

#include "damage.h"

void damage(struct span data)
{
	uint8_t before[data.size];

	memcpy(before, data.data, data.size);
	while (!memcmp(before, data.data, data.size))
		mutate(data);
}

static void learn(const struct witness *w, const struct victim *v, unsigned int service)
{
	const uint64_t values[] = {
		FIRST_JOB.vni, service, w->address.qpn, w->raw.qp.pte, w->raw.cq.eq,
		w->region.wire_key, w->region.device_addr, v->lni, v->portals_pid, v->eqn, v->ctn,
		v->portal.ptn, v->portal.dfa, v->entry.start, v->entry.buffer_id, 1ULL << 38,
		0xffff888000001000, /* in the kernel */
	};

	for (size_t i = 0; i < COUNT_OF(values); i++)
		mutate_learn(values[i]);
}

/* Keeps the tally's kind of damage going until it has had that many cases. */
#define RUN_CASES(name, cases, step) ({							\
	struct tally tally = {};							\
	double start = seconds();							\
	for (uint64_t round = 0; tally.accepted + tally.refused < (cases); round++) {	\
		test_note("round %lu of %s, seed %lu", round, name, seed);		\
		random_seed(seed * 1000003 + round);					\
		alarm(10 * PATIENCE_SECONDS);						\
		step;									\
	}										\
	printf("%s: %lu accepted, %lu refused, in %.0f s\n", name, tally.accepted,	\
	       tally.refused, seconds() - start);					\
	CHECK(tally.accepted > tally.refused / 20 && tally.refused > tally.accepted / 20); \
})

TEST(malformed_input_hurts_nobody_else)
{
	uint64_t seed = setting("CXI_TEST_SEED", 1), cases = setting("CXI_TEST_CASES", 2000);
	unsigned int theirs = hold_service(job_terms(FIRST_JOB)), ours;
	struct cxiverbs_service terms = job_terms(SECOND_JOB);
	struct witness *w = witness_start();
	struct victim *v = victim_start(theirs);

	/* Low enough that damaged calls meet them. */
	terms.limits[CXIVERBS_RESOURCE_CMDQS] = terms.limits[CXIVERBS_RESOURCE_PTES] = 12;
	terms.limits[CXIVERBS_RESOURCE_LES] = 200;
	ours = hold_service(terms);
	learn(w, v, theirs);
	RUN_CASES("services", cases / 50, damage_services(&tally, ours));

	job_enter(SECOND_JOB);
	RUN_CASES("calls", cases * 2 / 5 - cases / 50, damage_calls(&tally, ours));
	RUN_CASES("commands", cases - cases * 2 / 5, damage_commands(&tally, ours, v));

	victim_stop(v);
	witness_stop(w);
	printf("the verbs job: %lu rounds\n", w->rounds);
}
