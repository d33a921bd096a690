// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* QPs in loopback, over one buffer. */

#include <linux/delay.h>

#include "rig.h"

#define PORT		1
#define CQ_ENTRIES	SZ_64K
#define REMOTE_ACCESS	(IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC)

/* Stores an object in the rig, or evaluates to the error that was returned in its place. */
#define KEEP(place, call) ({ \
	typeof(place) object = (call); \
	(place) = IS_ERR(object) ? NULL : object; \
	PTR_ERR_OR_ZERO(object); \
})

static void note_event(struct ib_event_handler *handler, struct ib_event *event)
{
	if (event->event == IB_EVENT_DEVICE_FATAL)
		WRITE_ONCE(container_of(handler, struct rig, events)->dead, true);
}

static struct rdma_ah_attr own_address(struct rig *rig)
{
	struct rdma_ah_attr address = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT };

	rdma_ah_set_dlid(&address, rig->lid);
	return address;
}

int rig_open(struct rig *rig, struct ib_device *device)
{
	struct ib_srq_init_attr srq = { .attr = { .max_wr = RIG_SRQ_DEPTH, .max_sge = 1 } };
	struct ib_cq_init_attr cq = { .cqe = CQ_ENTRIES };
	struct rdma_ah_attr address;
	struct ib_port_attr port;
	int err;

	memset(rig, 0, sizeof(*rig));
	rig->device = device;
	INIT_IB_EVENT_HANDLER(&rig->events, device, note_event);
	ib_register_event_handler(&rig->events);

	if (ib_uses_virt_dma(device)) {
		cq.cqe = device->attrs.max_cqe;
		rig->bytes = kzalloc(RIG_BYTES, GFP_KERNEL);
		rig->dma = (uintptr_t)rig->bytes;
		if (!rig->bytes)
			return -ENOMEM;
		return KEEP(rig->pd, ib_alloc_pd(device, 0)) ?:
		       KEEP(rig->cq, ib_create_cq(device, NULL, NULL, NULL, &cq));
	}

	rig->bytes = dma_alloc_coherent(device->dma_device, RIG_BYTES, &rig->dma, GFP_KERNEL);
	err = rig->bytes ? ib_query_port(device, PORT, &port) : -ENOMEM;
	if (err)
		return err;
	rig->lid = port.lid;
	address = own_address(rig);

	return KEEP(rig->pd, ib_alloc_pd(device, 0)) ?:
	       KEEP(rig->cq, ib_create_cq(device, NULL, NULL, NULL, &cq)) ?:
	       KEEP(rig->srq, ib_create_srq(rig->pd, &srq)) ?:
	       KEEP(rig->ah, rdma_create_ah(rig->pd, &address, RDMA_CREATE_AH_SLEEPABLE)) ?:
	       KEEP(rig->mr, ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, RIG_BYTES / PAGE_SIZE));
}

void rig_destroy_qps(struct rig *rig)
{
	while (rig->num_qps)
		ib_destroy_qp(rig->qps[--rig->num_qps]);
}

void rig_close(struct rig *rig)
{
	rig_destroy_qps(rig);
	if (rig->mr)
		ib_dereg_mr(rig->mr);
	if (rig->ah)
		rdma_destroy_ah(rig->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (rig->srq)
		ib_destroy_srq(rig->srq);
	if (rig->cq)
		ib_destroy_cq(rig->cq);
	if (rig->pd)
		ib_dealloc_pd(rig->pd);
	if (ib_uses_virt_dma(rig->device))
		kfree(rig->bytes);
	else if (rig->bytes)
		dma_free_coherent(rig->device->dma_device, RIG_BYTES, rig->bytes, rig->dma);
	ib_unregister_event_handler(&rig->events);
}

struct ib_qp *rig_qp(struct rig *rig, enum ib_qp_type type, struct ib_qp_cap cap)
{
	struct ib_qp_init_attr init = {
		.qp_type = type,
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.srq = cap.max_recv_wr ? NULL : rig->srq,
		.cap = cap,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
	};

	if (rig->num_qps == RIG_QPS || KEEP(rig->qps[rig->num_qps], ib_create_qp(rig->pd, &init)))
		return NULL;
	return rig->qps[rig->num_qps++];
}

int rig_move(struct rig *rig, struct ib_qp *qp, enum ib_qp_state state)
{
	bool reliable = qp->qp_type == IB_QPT_RC, connected = qp->qp_type != IB_QPT_UD;
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qkey = RIG_QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = own_address(rig),
		.path_mtu = IB_MTU_4096,
		.dest_qp_num = qp->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 14,
	};
	int mask = IB_QP_STATE;

	if (state == IB_QPS_INIT)
		mask |= IB_QP_PORT | IB_QP_PKEY_INDEX | (connected ? IB_QP_ACCESS_FLAGS : IB_QP_QKEY);
	if (state == IB_QPS_RTR && connected)
		mask |= IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
	if (state == IB_QPS_RTR && reliable)
		mask |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
	if (state == IB_QPS_RTS)
		mask |= IB_QP_SQ_PSN;
	if (state == IB_QPS_RTS && reliable)
		mask |= IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
	return ib_modify_qp(qp, &attr, mask);
}

int rig_connect(struct rig *rig, struct ib_qp *qp)
{
	return rig_move(rig, qp, IB_QPS_INIT) ?: rig_move(rig, qp, IB_QPS_RTR) ?:
	       rig_move(rig, qp, IB_QPS_RTS);
}

struct ib_qp *rig_loopback(struct rig *rig, enum ib_qp_type type, struct ib_qp_cap cap)
{
	struct ib_qp *qp = rig_qp(rig, type, cap);

	return qp && !rig_connect(rig, qp) ? qp : NULL;
}

int rig_register(struct rig *rig, struct ib_qp *qp)
{
	struct ib_reg_wr request = {
		.wr = { .opcode = IB_WR_REG_MR },
		.mr = rig->mr,
		.key = rig->mr->rkey,
		.access = IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
	};
	struct scatterlist list;

	sg_init_table(&list, 1);
	sg_dma_address(&list) = rig->dma;
	sg_dma_len(&list) = RIG_BYTES;
	if (ib_map_mr_sg(rig->mr, &list, 1, NULL, PAGE_SIZE) != 1)
		return -EINVAL;
	return ib_post_send(qp, &request.wr, NULL);
}

bool rig_poll(struct rig *rig, struct ib_wc *wc)
{
	unsigned long deadline = jiffies + 10 * HZ;

	while (ib_poll_cq(rig->cq, 1, wc) != 1) {
		if (time_after(jiffies, deadline))
			return false;
		fsleep(100);
	}
	return true;
}

int rig_receive(struct rig *rig, struct ib_qp *qp, u64 id, u32 offset, u32 length)
{
	struct ib_sge sge = { rig->dma + offset, length, rig->pd->local_dma_lkey };
	struct ib_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = !!length };

	return qp->srq ? ib_post_srq_recv(qp->srq, &wr, NULL) : ib_post_recv(qp, &wr, NULL);
}

void rig_request(struct rig *rig, struct ib_qp *qp, struct request *request,
		 enum ib_wr_opcode opcode, u32 length, u32 remote)
{
	memset(request, 0, sizeof(*request));
	request->sge = (struct ib_sge){ rig->dma, length, rig->pd->local_dma_lkey };
	request->wr.opcode = opcode;
	request->wr.send_flags = IB_SEND_SIGNALED;
	request->wr.sg_list = &request->sge;
	request->wr.num_sge = 1;

	if (qp->qp_type == IB_QPT_UD) {
		request->ud.ah = rig->ah;
		request->ud.remote_qpn = qp->qp_num;
		request->ud.remote_qkey = RIG_QKEY;
	} else if (opcode == IB_WR_ATOMIC_CMP_AND_SWP || opcode == IB_WR_ATOMIC_FETCH_AND_ADD) {
		request->atomic.remote_addr = rig->dma + remote;
		request->atomic.rkey = rig->mr->rkey;
	} else {
		request->rdma.remote_addr = rig->dma + remote;
		request->rdma.rkey = rig->mr ? rig->mr->rkey : 0;
	}
}
