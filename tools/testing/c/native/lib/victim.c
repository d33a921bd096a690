// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A process that waits, and then checks that it was left alone. */

#include "victim.h"

#define SEED		11
#define COUNT		5
#define PAUSE_US	20000

static void run(struct victim *v, unsigned int service)
{
	struct endpoint *ep = endpoint_open(0, service, FIRST_JOB.vni);
	struct ct_command trigger = ct_command(OP_TRIG_EVENT, NULL, 0);
	struct cxi_ct *ct = counter_open(ep);
	struct dma_command get;

	fill(ep->buf, BUFFER_SIZE, SEED);
	v->portal = portal_open(ep, VICTIM_INDEX, 0);
	v->entry = entry(ep, v->portal, 0, BUFFER_SIZE, LE_PUT | LE_GET);
	LINK(ep, v->entry);
	ct->doorbell[CT_ADD_SUCCESS] = COUNT;
	trigger.trig_ct = v->ctn = ct->ctn;
	trigger.eq = v->eqn = ep->eq->eqn;
	trigger.threshold = COUNT + 1;
	SUBMIT(ep->ctq, trigger);
	CHECK_EQ(counter_read(ep, ct), COUNT);
	*ct->wb = 0;
	v->lni = ep->lni->id;
	v->portals_pid = ep->domain->pid;

	for (v->ready = true; !v->stop; usleep(PAUSE_US))
		alarm(PATIENCE_SECONDS);

	CHECK_FILLED(ep->buf, BUFFER_SIZE, SEED);
	EXPECT_NO_EVENT(ep->eq);
	EXPECT_NO_EVENT(ep->target_eq);
	CHECK_EQ(*ct->wb, 0);
	CHECK_EQ(counter_read(ep, ct), COUNT);
	ct->doorbell[CT_ADD_SUCCESS] = 1;
	EXPECT_TRIGGER(ep->eq, ct, COUNT + 1);

	get = request_to(ep, v->portal, OP_GET, PAGE, 0, PAGE);
	send_request(ep, &get, FULL_DMA);
	EXPECT_INITIATOR(ep->eq, completion(&get));
	EXPECT_TARGET(ep->target_eq, arrival(ep, &get, &v->entry));
	CHECK_FILLED(ep->buf + PAGE, PAGE, SEED);
}

struct victim *victim_start(unsigned int service)
{
	struct victim *v = shared_pages(sizeof(*v));
	pid_t pid = job_fork(FIRST_JOB);

	if (!pid) {
		run(v, service);
		_exit(0);
	}
	v->pid = pid;
	AWAIT(v->ready);
	return v;
}

void victim_stop(struct victim *v)
{
	v->stop = true;
	test_join(v->pid);
}
