// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Traffic on a device that lies. Any verb may fail, and any request may end with an error. But no
 * completion may be one that would mislead a consumer about its own memory.
 */

#include <linux/delay.h>

#include "rig.h"

#define MESSAGES	RIG_SRQ_DEPTH
#define ROOM		256
#define RUN_TIME	(2 * HZ)

struct posted {
	/* NULL for a receive of the SRQ, which any QP of the SRQ may use. */
	struct ib_qp *qp;
	enum ib_wc_opcode opcode;
	u32 length;
	bool pending;
};

/* By identifier. Receives may stay on the SRQ from round to round, so none is used twice. */
static struct posted posted[SZ_8K];
static u32 num_posted, num_checked, num_failed;

static int check_message(const struct ib_wc *wc, const struct posted *receive)
{
	bool datagram = wc->qp->qp_type == IB_QPT_UD;

	CHECK(wc->byte_len <= receive->length);
	CHECK(wc->opcode == IB_WC_RECV || (wc->opcode == IB_WC_RECV_RDMA_WITH_IMM && !datagram &&
					   wc->wc_flags & IB_WC_WITH_IMM));
	CHECK(!datagram || wc->byte_len >= GRH_BYTES);
	CHECK(!(wc->wc_flags & (datagram ? IB_WC_WITH_INVALIDATE : IB_WC_GRH)));
	CHECK(wc->pkey_index < wc->qp->device->attrs.max_pkeys);
	return 0;
}

static int check_completion(const struct ib_wc *wc)
{
	struct posted *request;

	CHECK(wc->wr_id < num_posted);
	request = &posted[wc->wr_id];
	CHECK(request->pending);
	CHECK(request->qp ? wc->qp == request->qp : !!wc->qp->srq);
	request->pending = false;
	num_checked++;
	if (wc->status != IB_WC_SUCCESS) {
		num_failed++;
		return 0;
	}
	if (request->opcode == IB_WC_RECV)
		return check_message(wc, request);
	CHECK(wc->opcode == request->opcode && wc->byte_len == request->length);
	return 0;
}

static void post_message(struct rig *rig, struct ib_qp *qp, int number)
{
	bool writes = qp->qp_type == IB_QPT_RC && number % 2;
	struct request request;

	posted[num_posted] = (struct posted){ qp->srq ? NULL : qp, IB_WC_RECV, ROOM, true };
	if (!rig_receive(rig, qp, num_posted, SZ_4K, ROOM))
		num_posted++;

	rig_request(rig, qp, &request, writes ? IB_WR_RDMA_WRITE_WITH_IMM : IB_WR_SEND, number, SZ_8K);
	request.wr.wr_id = num_posted;
	posted[num_posted] = (struct posted){ qp, writes ? IB_WC_RDMA_WRITE : IB_WC_SEND, number, true };
	if (!ib_post_send(qp, &request.wr, NULL))
		num_posted++;
}

/* Checks completions until no QP has a request left or the time is up. */
static int collect(struct rig *rig, u32 first, unsigned long time)
{
	unsigned long deadline = jiffies + time;
	struct ib_wc wc;
	bool dead;

	do {
		fsleep(1000);
		dead = READ_ONCE(rig->dead);
		while (ib_poll_cq(rig->cq, 1, &wc) == 1)
			CHECK(!check_completion(&wc));
		while (first < num_posted && !(posted[first].pending && posted[first].qp))
			first++;
		/* The driver flushes what a stopped device held. */
		CHECK(!dead || first == num_posted);
	} while (first < num_posted && time_before(jiffies, deadline));
	return 0;
}

static int check_state(struct rig *rig, struct ib_qp *qp)
{
	struct ib_qp_init_attr init;
	struct ib_srq_attr shared;
	struct ib_qp_attr attr;

	CHECK(ib_query_qp(qp, &attr, IB_QP_STATE, &init) || attr.qp_state == IB_QPS_RTS ||
	      attr.qp_state == IB_QPS_ERR || (attr.qp_state == IB_QPS_SQE && qp->qp_type != IB_QPT_RC));
	CHECK(ib_query_srq(rig->srq, &shared) || shared.srq_limit == 0);
	return 0;
}

static int run_round(struct rig *rig, enum ib_qp_type type, bool shares, unsigned long time)
{
	struct ib_qp_cap cap = {
		.max_send_wr = MESSAGES + 1,
		.max_send_sge = 1,
		.max_recv_wr = shares ? 0 : MESSAGES,
		.max_recv_sge = 1,
	};
	struct ib_qp *qp = rig_loopback(rig, type, cap);
	u32 first = num_posted;
	int i;

	if (!qp)
		return 0;
	/* The registration, which has identifier 0 and completes only if it fails. */
	posted[0] = (struct posted){ qp, IB_WC_REG_MR, 0, type == IB_QPT_RC };
	if (type == IB_QPT_RC)
		rig_register(rig, qp);
	for (i = 0; i < MESSAGES; i++)
		post_message(rig, qp, i);
	CHECK(!collect(rig, first, time));
	for (i = 0; i < 4; i++)
		CHECK(!check_state(rig, qp));
	return 0;
}

int case_fuzz(struct rig *rig)
{
	static const enum ib_qp_type types[] = { IB_QPT_UD, IB_QPT_RC, IB_QPT_UC };
	unsigned long end = jiffies + RUN_TIME;
	int round, err = 0;

	num_posted = 1;
	num_checked = 0;
	num_failed = 0;
	for (round = 0; !err && !READ_ONCE(rig->dead) && time_before(jiffies, end) &&
	     num_posted + 2 * MESSAGES < ARRAY_SIZE(posted); round++) {
		/* After a while, wait for the driver to stop the device, and to flush it. */
		err = run_round(rig, types[round % 3], round % 4 == 3, round < 24 ? HZ / 200 : HZ);
		rig_destroy_qps(rig);
	}
	report("checked %u completions, %u of them errors", num_checked, num_failed);
	return err;
}
