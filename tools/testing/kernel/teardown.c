// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Resetting and destroying QPs that have unread completions on a CQ which they share. */

#include <linux/delay.h>

#include "rig.h"

#define DEPTH 64

static const struct ib_qp_cap deep = { .max_recv_wr = DEPTH, .max_recv_sge = 1 };

/* Gives a QP in error `count` more completions, with identifiers from `id`. */
static int flush(struct rig *rig, struct ib_qp *qp, u64 id, int count)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	while (count--)
		CHECK(!rig_receive(rig, qp, id++, 0, 0));
	/* The device takes in the receives before it answers. */
	return ib_query_qp(qp, &attr, IB_QP_STATE, &init);
}

static int flushed(struct rig *rig, struct ib_qp *qp, u64 id)
{
	struct ib_wc wc;

	CHECK(rig_poll(rig, &wc));
	CHECK(wc.qp == qp && wc.wr_id == id && wc.status == IB_WC_WR_FLUSH_ERR);
	return 0;
}

static int restart(struct rig *rig, struct ib_qp *qp)
{
	return rig_move(rig, qp, IB_QPS_RESET) ?: rig_move(rig, qp, IB_QPS_INIT) ?:
	       rig_move(rig, qp, IB_QPS_ERR);
}

/* A QP that is reset loses its own completions from before that, and no others. */
int case_discard(struct rig *rig)
{
	struct ib_qp *kept = rig_qp(rig, IB_QPT_RC, deep), *reset = rig_qp(rig, IB_QPT_RC, deep);
	struct ib_wc wc;
	int round, i;

	CHECK(kept && reset && !restart(rig, kept) && !restart(rig, reset));
	for (round = 0; round < 3; round++) {
		CHECK(!flush(rig, reset, 0, 2));
		for (i = 0; i < 8; i++)
			CHECK(!flush(rig, kept, i, 1) && !flush(rig, reset, 2 + i, 1));
		CHECK(!flushed(rig, reset, 0) && !restart(rig, reset));
		CHECK(!flushed(rig, kept, 0));
		CHECK(!flush(rig, reset, 50, 3) && !flush(rig, kept, 8, 1) && !restart(rig, reset));
		CHECK(!flush(rig, reset, 60, 1));
		for (i = 1; i <= 8; i++)
			CHECK(!flushed(rig, kept, i));
		CHECK(!flushed(rig, reset, 60) && !ib_poll_cq(rig->cq, 1, &wc));
	}

	/* What is discarded takes no room: this is more than the CQ holds, and nobody polls. */
	for (i = 0; i <= rig->cq->cqe / DEPTH; i++)
		CHECK(!flush(rig, reset, 0, DEPTH) && !restart(rig, reset));
	return flush(rig, kept, 9, 1) ?: flushed(rig, kept, 9);
}

/* An SRQ gets back the places of the receives whose completions were discarded. */
int case_discard_shared(struct rig *rig)
{
	struct ib_qp_cap cap = { .max_send_wr = RIG_SRQ_DEPTH, .max_send_sge = 1 };
	struct request request;
	struct ib_qp *qp;
	struct ib_wc wc;
	int round, i;

	for (round = 0; round < 3; round++) {
		qp = rig_loopback(rig, IB_QPT_RC, cap);
		CHECK(qp);
		rig->bytes[0] = 1;
		for (i = 1; i <= RIG_SRQ_DEPTH; i++) {
			rig->bytes[i] = 0;
			CHECK(!rig_receive(rig, qp, i, i, 1));
			rig_request(rig, qp, &request, IB_WR_SEND, 1, 0);
			CHECK(!ib_post_send(qp, &request.wr, NULL));
		}
		for (i = 0; !READ_ONCE(rig->bytes[RIG_SRQ_DEPTH]); i++) {
			CHECK(i < 10000);
			fsleep(1000);
		}
		CHECK(rig_receive(rig, qp, 0, 0, 1) == -ENOMEM);
		rig_destroy_qps(rig);
		CHECK(!ib_poll_cq(rig->cq, 1, &wc));
	}
	return 0;
}

/* Reports how long it takes to destroy many QPs, whose completions are `read` or not. */
static int time_teardown(struct rig *rig, bool read)
{
	struct ib_qp *qp;
	ktime_t start;
	int i, id;

	for (i = 0; i < RIG_QPS; i++) {
		qp = rig_qp(rig, IB_QPT_RC, deep);
		CHECK(qp && !restart(rig, qp) && !flush(rig, qp, 0, DEPTH));
		for (id = 0; read && id < DEPTH; id++)
			CHECK(!flushed(rig, qp, id));
	}
	start = ktime_get();
	rig_destroy_qps(rig);
	report("%s: %lld ms", read ? "read" : "unread", ktime_ms_delta(ktime_get(), start));
	return 0;
}

int case_time_teardown(struct rig *rig)
{
	return time_teardown(rig, true) ?: time_teardown(rig, false);
}
