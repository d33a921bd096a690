// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Automatic path migration of a kernel consumer's QP, which is its own peer. */

#include <linux/completion.h>

#include "rig.h"

#define ALTERNATE_SL	3
/* A unicast LID that no port has. */
#define NO_LID		0xbfff

static DECLARE_COMPLETION(migrated);

static void note_migration(struct ib_event *event, void *context)
{
	if (event->event == IB_EVENT_PATH_MIG)
		complete(&migrated);
}

/* Sends a message, and checks that it comes by the path with this SL. */
static int send_by(struct rig *rig, struct ib_qp *qp, u8 sl)
{
	struct request request;
	struct ib_wc wc;
	int i;

	rig_request(rig, qp, &request, IB_WR_SEND, 8, 0);
	CHECK(!rig_receive(rig, qp, 1, PAGE_SIZE, 8) && !ib_post_send(qp, &request.wr, NULL));
	for (i = 0; i < 2; i++) {
		CHECK(rig_poll(rig, &wc) && wc.status == IB_WC_SUCCESS);
		CHECK(wc.opcode != IB_WC_RECV || wc.sl == sl);
	}
	return 0;
}

int case_migration(struct rig *rig)
{
	struct ib_qp_init_attr init = {
		.event_handler = note_migration,
		.qp_type = IB_QPT_RC,
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
	};
	struct ib_qp *qp = ib_create_qp(rig->pd, &init);
	struct ib_qp_attr attr;

	CHECK(!IS_ERR(qp));
	rig->qps[rig->num_qps++] = qp;
	reinit_completion(&migrated);
	CHECK(!rig_connect(rig, qp) && !ib_query_qp(qp, &attr, IB_QP_AV, &init));

	attr.alt_ah_attr = attr.ah_attr;
	attr.alt_ah_attr.sl = ALTERNATE_SL;
	attr.alt_port_num = attr.port_num;
	attr.alt_timeout = attr.timeout;
	attr.path_mig_state = IB_MIG_REARM;
	CHECK(!ib_modify_qp(qp, &attr, IB_QP_ALT_PATH | IB_QP_PATH_MIG_STATE));
	CHECK(!send_by(rig, qp, 0) && !ib_query_qp(qp, &attr, IB_QP_PATH_MIG_STATE, &init));
	CHECK(attr.path_mig_state == IB_MIG_ARMED);

	rdma_ah_set_dlid(&attr.ah_attr, NO_LID);
	CHECK(!rig_move(rig, qp, IB_QPS_SQD) && !ib_modify_qp(qp, &attr, IB_QP_AV));
	attr.qp_state = IB_QPS_RTS;
	CHECK(!ib_modify_qp(qp, &attr, IB_QP_STATE));
	CHECK(!send_by(rig, qp, ALTERNATE_SL) && wait_for_completion_timeout(&migrated, 20 * HZ));

	CHECK(!ib_query_qp(qp, &attr, IB_QP_AV | IB_QP_PATH_MIG_STATE, &init));
	CHECK(attr.path_mig_state == IB_MIG_MIGRATED && attr.ah_attr.sl == ALTERNATE_SL);
	CHECK(rdma_ah_get_dlid(&attr.ah_attr) == rig->lid);
	return 0;
}
