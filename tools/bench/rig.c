// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Opening a device, and connecting its QPs directly or through rdma_cm. */

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <sys/mman.h>

#include "rig.h"

#define DEPTH 16
#define REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

void rig_open(struct rig *rig, const char *device, const char *address)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct sockaddr_in local = { .sin_family = AF_INET };

	*rig = (struct rig){};
	while (list && *list && strcmp(ibv_get_device_name(*list), device))
		list++;
	if (!list || !*list)
		errx(1, "there is no device %s", device);

	if ((*list)->transport_type == IBV_TRANSPORT_IWARP) {
		if (!address || inet_pton(AF_INET, address, &local.sin_addr) != 1)
			errx(1, "%s needs its IPv4 address", device);
		rig->channel = rdma_create_event_channel();
		MUST(rig->channel);
		MUST(!rdma_create_id(rig->channel, &rig->listener, NULL, RDMA_PS_TCP));
		MUST(!rdma_bind_addr(rig->listener, (struct sockaddr *)&local));
		MUST(!rdma_listen(rig->listener, 1));
		rig->context = rig->listener->verbs;
	} else {
		rig->context = ibv_open_device(*list);
	}
	MUST(rig->context);
	rig->pd = ibv_alloc_pd(rig->context);
	MUST(rig->pd);
}

static struct ibv_qp_init_attr qp_attributes(struct rig *rig, struct ibv_cq *cq)
{
	cq = cq ?: ibv_create_cq(rig->context, 2 * DEPTH, NULL, NULL, 0);
	MUST(cq);
	return (struct ibv_qp_init_attr){
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = { DEPTH, DEPTH, 1, 1, 8 },
	};
}

struct ibv_qp *rig_qp(struct rig *rig, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = qp_attributes(rig, cq);
	struct ibv_qp *qp = ibv_create_qp(rig->pd, &init);

	MUST(qp);
	return qp;
}

struct ibv_ah_attr rig_address(struct rig *rig)
{
	struct ibv_ah_attr address = { .port_num = 1 };
	struct ibv_port_attr port;

	MUST(!ibv_query_port(rig->context, 1, &port));
	address.dlid = port.lid;
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		address.is_global = 1;
		address.grh = (struct ibv_global_route){ .sgid_index = 1, .hop_limit = 1 };
		MUST(!ibv_query_gid(rig->context, 1, 1, &address.grh.dgid));
	}
	return address;
}

void rig_connect(struct ibv_qp *qp, struct ibv_qp *peer, struct ibv_ah_attr address)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = REMOTE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = address,
	};

	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			    IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Returns the id that the next event is about. */
static struct rdma_cm_id *expect(struct rig *rig, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(rig->channel, &event));
	if (event->event != type)
		errx(1, "%s in place of %s", rdma_event_str(event->event), rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct pair connect_through_cm(struct rig *rig)
{
	struct rdma_conn_param param = { .responder_resources = 1, .initiator_depth = 1 };
	struct ibv_qp_init_attr init[] = { qp_attributes(rig, NULL), qp_attributes(rig, NULL) };
	struct rdma_cm_id *client, *server;

	MUST(!rdma_create_id(rig->channel, &client, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(rig->listener), 5000));
	MUST(!rdma_resolve_route(expect(rig, RDMA_CM_EVENT_ADDR_RESOLVED), 5000));
	MUST(!rdma_create_qp(expect(rig, RDMA_CM_EVENT_ROUTE_RESOLVED), rig->pd, &init[0]));
	MUST(!rdma_connect(client, &param));
	server = expect(rig, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(!rdma_create_qp(server, rig->pd, &init[1]));
	MUST(!rdma_accept(server, &param));
	expect(rig, RDMA_CM_EVENT_ESTABLISHED);
	expect(rig, RDMA_CM_EVENT_ESTABLISHED);
	return (struct pair){ { client->qp, server->qp } };
}

struct pair rig_pair(struct rig *rig)
{
	struct pair pair;

	if (rig->listener)
		return connect_through_cm(rig);

	pair = (struct pair){ { rig_qp(rig, NULL), rig_qp(rig, NULL) } };
	rig_connect(pair.qp[0], pair.qp[1], rig_address(rig));
	rig_connect(pair.qp[1], pair.qp[0], rig_address(rig));
	return pair;
}

void *rig_memory(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

struct ibv_mr *rig_register(struct rig *rig, void *memory, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(rig->pd, memory, length, IBV_ACCESS_LOCAL_WRITE | REMOTE);

	MUST(mr);
	return mr;
}
