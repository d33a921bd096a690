/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Verbs objects for tests. A helper that cannot do its job fails the case. */
#ifndef RIG_H
#define RIG_H

#include <infiniband/cxidv.h>
#include <infiniband/verbs.h>

#include "test.h"

#define PORT		1
#define QKEY		0x11223344
#define GRH_SIZE	40
#define PAGE		4096
/* How long to wait for what must come, and for what must not. */
#define PATIENCE_SECONDS 20
#define QUIET_US	30000

#define REMOTE_ACCESS	(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
			 IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_ACCESS	(IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_MW_BIND | \
			 IBV_ACCESS_FLUSH_GLOBAL)

/* A field that is zero has the default in its comment. */
struct options {
	enum ibv_qp_type type;		/* RC; IBV_QPT_DRIVER is RU */
	struct ibv_pd *pd;		/* a new one, in context */
	struct ibv_context *context;	/* one that the process shares */
	struct ibv_cq *cq;		/* a new extended one, with room for both queues */
	struct ibv_comp_channel *channel;
	struct ibv_srq *srq;
	size_t size;			/* of the buffer: 64 KiB */
	uint32_t depth;			/* 16 */
	uint32_t sge;			/* 1 */
	uint32_t max_inline;
	uint32_t create_flags;
	bool sig_all;
	bool few_retries;		/* give up on a peer, or on a receive, within milliseconds */
};

/* What one end tells the other. */
struct address {
	uint64_t addr;
	uint32_t rkey;
	uint32_t qpn;
	uint32_t srqn;
	uint16_t lid;
};

/* A QP with what it needs, and a zeroed buffer that has every right. */
struct end {
	struct options options;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_mr *mr;
	uint8_t *buf;
	size_t size;
	struct address self;
	struct address peer;
	struct ibv_ah *ah;		/* to the peer's port */
};

/* A new context of the first CXI device. */
struct ibv_context *open_device(void);
struct ibv_device *find_device(void);
struct ibv_context *shared_context(void);
/* A new context of the device that CXI_TEST_FAR names, or else the shared one. */
struct ibv_context *far_context(void);
struct ibv_device_attr device_attr(struct ibv_context *context);
uint16_t port_lid(struct ibv_context *context);
/* One of the counters that `rdma statistic` shows, fresh from the device. */
uint64_t counter(const char *name);
/* The same, given the device's directory in sysfs. */
uint64_t counter_of(const char *device, const char *name);

/* Makes an end, with its QP in RESET. */
struct end *end_open(struct options options);
/* Empties its buffer, and registers that on demand: alone, or with the whole address space. */
void end_page_on_demand(struct end *end, bool implicit);
/* Takes its QP from RESET to RTS. */
void end_connect(struct end *end, struct address peer);
void pair_connect(struct end *a, struct end *b);
void pair_open(struct end **a, struct end **b, struct options options);
/* Resets both QPs and connects them again. */
void pair_reconnect(struct end *a, struct end *b);
void end_close(struct end *end);

/* The attributes, and their mask, that take a QP to INIT, RTR or RTS. */
int transition(struct ibv_qp *qp, enum ibv_qp_state state, struct address peer, bool few_retries,
	       struct ibv_qp_attr *attr);
void qp_step(struct ibv_qp *qp, enum ibv_qp_state state, struct address peer, bool few_retries);
void set_state(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state qp_state(struct ibv_qp *qp);

struct ibv_sge piece(const struct end *end, size_t offset, uint32_t length);
/* A signaled request to the peer, and to that offset in the peer's buffer. */
struct ibv_send_wr request(const struct end *end, enum ibv_wr_opcode opcode, uint64_t wr_id,
			   struct ibv_sge *sge, size_t remote_offset);
int post(struct ibv_qp *qp, struct ibv_send_wr *wr);
/* Posts a request for the same offset in both buffers. On RU it is a SEND. */
void post_op(struct end *end, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset,
	     uint32_t length);
/* Posts to the QP, or to its SRQ. */
int try_receive(struct end *end, uint64_t wr_id, struct ibv_sge *list, int num_sge);
void post_receive(struct end *end, uint64_t wr_id, size_t offset, uint32_t length);

struct ibv_wc wait_wc(struct ibv_cq *cq);
/* Waits for a completion, checks it and returns it. */
struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t wr_id,
			enum ibv_wc_status status);
#define EXPECT(...) expect_at(__FILE__, __LINE__, __VA_ARGS__)
/* Posts a request and checks how it ends. */
#define RUN(end, wr, status) \
	(CHECK_OK(post((end)->qp, wr)), EXPECT((end)->cq, (wr)->wr_id, status))
void expect_none_at(const char *file, int line, struct ibv_cq *cq);
#define EXPECT_NONE(cq) expect_none_at(__FILE__, __LINE__, cq)

bool readable(int fd, int milliseconds);
/* Waits for the next asynchronous event, checks its type and object, and acknowledges it. */
void expect_event_at(const char *file, int line, struct ibv_context *context,
		     enum ibv_event_type type, const void *object);
#define EXPECT_EVENT(...) expect_event_at(__FILE__, __LINE__, __VA_ARGS__)

#endif
