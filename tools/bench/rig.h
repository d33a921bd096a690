/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Connected RC QPs in one process, on any RDMA device. Every failure ends the program. */
#ifndef RIG_H
#define RIG_H

#include <err.h>
#include <infiniband/verbs.h>

#define MUST(condition)					\
	do {						\
		if (!(condition))			\
			err(1, "%s", #condition);	\
	} while (0)

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	/* On iWARP, which connects only through rdma_cm. */
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
};

/* Each QP has a CQ of its own. */
struct pair {
	struct ibv_qp *qp[2];
};

/* An iWARP device is found by its interface's IPv4 address. */
void rig_open(struct rig *rig, const char *device, const char *address);
struct ibv_qp *rig_qp(struct rig *rig, struct ibv_cq *cq);
/* The port's own address, and taking a QP to RTS with a peer there. Neither is for iWARP. */
struct ibv_ah_attr rig_address(struct rig *rig);
void rig_connect(struct ibv_qp *qp, struct ibv_qp *peer, struct ibv_ah_attr address);
struct pair rig_pair(struct rig *rig);
/* Returns memory whose pages are all present. */
void *rig_memory(size_t length);
struct ibv_mr *rig_register(struct rig *rig, void *memory, size_t length);

#endif
