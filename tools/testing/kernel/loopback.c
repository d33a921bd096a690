// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The sample driver, and through it what the RDMA layer does for a device without DMA. */

#include <linux/random.h>

#include "rig.h"

#define RECEIVED	SZ_8K

static const struct ib_qp_cap small = {
	.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 2, .max_recv_sge = 2,
};

static int post_send(struct rig *rig, struct ib_qp *qp, u64 id, u32 length)
{
	struct request request;

	rig_request(rig, qp, &request, IB_WR_SEND, length, 0);
	request.wr.wr_id = id;
	return ib_post_send(qp, &request.wr, NULL);
}

static int completes(struct rig *rig, u64 id, enum ib_wc_status status, u32 length)
{
	struct ib_wc wc;

	CHECK(rig_poll(rig, &wc));
	CHECK(wc.wr_id == id && wc.status == status && wc.byte_len == length);
	return 0;
}

static void note_completion(struct ib_cq *cq, void *count)
{
	++*(int *)count;
}

/* Sends 1000 bytes into two buffers with a gap between them. */
int case_loopback_send(struct rig *rig)
{
	u32 lkey = rig->pd->local_dma_lkey;
	struct ib_sge buffers[] = {
		{ rig->dma + RECEIVED, 300, lkey },
		{ rig->dma + RECEIVED + 400, 900, lkey },
	};
	struct ib_recv_wr receive = { .wr_id = 1, .sg_list = buffers, .num_sge = 2 };
	u8 *received = rig->bytes + RECEIVED;
	static int events;
	struct ib_qp *qp;

	events = 0;
	rig->cq->comp_handler = note_completion;
	rig->cq->cq_context = &events;
	qp = rig_loopback(rig, IB_QPT_RC, small);
	get_random_bytes(rig->bytes, RECEIVED);

	CHECK(qp && !ib_post_recv(qp, &receive, NULL));
	CHECK(!ib_req_notify_cq(rig->cq, IB_CQ_NEXT_COMP) && events == 0);
	CHECK(!post_send(rig, qp, 2, 1000) && events == 1);
	CHECK(ib_req_notify_cq(rig->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) == 1);
	CHECK(!completes(rig, 1, IB_WC_SUCCESS, 1000) && !completes(rig, 2, IB_WC_SUCCESS, 1000));
	CHECK(!memcmp(received, rig->bytes, 300) && !memchr_inv(received + 300, 0, 100));
	CHECK(!memcmp(received + 400, rig->bytes + 300, 700) && !memchr_inv(received + 1100, 0, 200));
	return 0;
}

int case_loopback_errors(struct rig *rig)
{
	struct ib_sge stranger = { 8, 8, rig->pd->local_dma_lkey + 1 };
	struct ib_recv_wr receive = { .sg_list = &stranger, .num_sge = 1 };
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &stranger, .num_sge = 1 };
	struct ib_qp *qp = rig_loopback(rig, IB_QPT_RC, small);
	const struct ib_recv_wr *bad_receive = NULL;
	const struct ib_send_wr *bad_send = NULL;

	/* Under any other key, an address is not the kernel's. */
	CHECK(qp && ib_post_recv(qp, &receive, &bad_receive) == -EINVAL && bad_receive == &receive);
	CHECK(ib_post_send(qp, &send, &bad_send) == -EINVAL && bad_send == &send);

	memset(rig->bytes, 1, RECEIVED);
	CHECK(!rig_receive(rig, qp, 1, RECEIVED, 10) && !rig_receive(rig, qp, 2, RECEIVED, 100));
	CHECK(!post_send(rig, qp, 3, 11));
	CHECK(!completes(rig, 1, IB_WC_LOC_LEN_ERR, 0) && !completes(rig, 3, IB_WC_REM_INV_REQ_ERR, 0));
	CHECK(!completes(rig, 2, IB_WC_WR_FLUSH_ERR, 0));
	CHECK(!memchr_inv(rig->bytes + RECEIVED, 0, 100));

	qp = rig_loopback(rig, IB_QPT_RC, small);
	CHECK(qp && !post_send(rig, qp, 4, 8) && !completes(rig, 4, IB_WC_RNR_RETRY_EXC_ERR, 0));
	return 0;
}

/* The driver leaves a QP's completions in its CQ. The layer must neither report nor deliver them. */
int case_loopback_reset(struct rig *rig)
{
	struct ib_qp *qp = rig_loopback(rig, IB_QPT_RC, small);
	struct ib_wc wc;

	memset(rig->bytes, 1, RECEIVED);
	CHECK(qp && !rig_receive(rig, qp, 1, RECEIVED, 8) && !post_send(rig, qp, 2, 8));
	CHECK(!rig_move(rig, qp, IB_QPS_RESET) && !rig_connect(rig, qp));
	CHECK(!rig_receive(rig, qp, 3, RECEIVED + 8, 8) && !post_send(rig, qp, 4, 8));
	CHECK(!completes(rig, 3, IB_WC_SUCCESS, 8) && !completes(rig, 4, IB_WC_SUCCESS, 8));

	CHECK(!rig_receive(rig, qp, 5, RECEIVED, 8) && !post_send(rig, qp, 6, 8));
	rig_destroy_qps(rig);
	CHECK(ib_poll_cq(rig->cq, 1, &wc) == 0 && !memchr_inv(rig->bytes + RECEIVED, 0, 8));
	return 0;
}

int case_loopback_absent(struct rig *rig)
{
	struct ib_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct rdma_ah_attr address = { .port_num = 1 };
	struct ib_port_modify change = {};

	CHECK(PTR_ERR(ib_create_srq(rig->pd, &srq)) == -EOPNOTSUPP);
	CHECK(PTR_ERR(rdma_create_ah(rig->pd, &address, RDMA_CREATE_AH_SLEEPABLE)) == -EOPNOTSUPP);
	CHECK(PTR_ERR(ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 1)) == -EOPNOTSUPP);
	CHECK(PTR_ERR(ib_alloc_xrcd_user(rig->device, NULL, NULL)) == -EOPNOTSUPP);
	CHECK(ib_modify_port(rig->device, 1, 0, &change) == -EOPNOTSUPP);
	return 0;
}
