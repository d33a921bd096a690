/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* What the cases of the test consumer share: QPs in loopback, over one buffer. */
#ifndef RIG_H
#define RIG_H

#include <rdma/ib_verbs.h>

#define report(format, ...) pr_info("cxi_test_consumer: " format "\n", ##__VA_ARGS__)

/* Ends the calling function unless the condition holds. rig_close() then frees what it made. */
#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			report("%s:%d: failed: %s", __func__, __LINE__, #condition); \
			return -EINVAL; \
		} \
	} while (0)

#define RIG_BYTES	SZ_16K
#define RIG_QPS		1000
#define RIG_SRQ_DEPTH	16
#define RIG_QKEY	0x1234
#define GRH_BYTES	40

struct rig {
	struct ib_device *device;
	struct ib_event_handler events;
	bool dead;
	u16 lid;

	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_srq *srq;
	struct ib_ah *ah;
	struct ib_mr *mr;
	struct ib_qp *qps[RIG_QPS];
	int num_qps;

	u8 *bytes;
	dma_addr_t dma;
};

/*
 * Makes a PD, a CQ, an SRQ, a region, and an address handle for the port itself. For the sample
 * driver, which has no DMA, it makes only the first two.
 */
int rig_open(struct rig *rig, struct ib_device *device);
void rig_close(struct rig *rig);
void rig_destroy_qps(struct rig *rig);

/* Each returns NULL if it fails. The QP uses the SRQ if `cap` has no receives. */
struct ib_qp *rig_qp(struct rig *rig, enum ib_qp_type type, struct ib_qp_cap cap);
struct ib_qp *rig_loopback(struct rig *rig, enum ib_qp_type type, struct ib_qp_cap cap);

/* Makes one transition. A connected QP becomes its own peer. */
int rig_move(struct rig *rig, struct ib_qp *qp, enum ib_qp_state state);
int rig_connect(struct rig *rig, struct ib_qp *qp);

/* Opens the buffer to peers, under rig->mr->rkey and at the addresses from rig->dma. */
int rig_register(struct rig *rig, struct ib_qp *qp);

/* Waits for the next completion, and returns whether it came. */
bool rig_poll(struct rig *rig, struct ib_wc *wc);

/* Posts a receive of a part of the buffer, or with no buffer if `length` is 0. */
int rig_receive(struct rig *rig, struct ib_qp *qp, u64 id, u32 offset, u32 length);

/* A signaled request with one local buffer, in whichever structure it needs. */
struct request {
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_atomic_wr atomic;
		struct ib_ud_wr ud;
	};
	struct ib_sge sge;
};

/* Describes a request for the first `length` bytes of the buffer, to or from `remote` in it. */
void rig_request(struct rig *rig, struct ib_qp *qp, struct request *request,
		 enum ib_wr_opcode opcode, u32 length, u32 remote);

int case_rc(struct rig *rig);
int case_uc(struct rig *rig);
int case_ud(struct rig *rig);
int case_atomics(struct rig *rig);
int case_inline_data(struct rig *rig);
int case_refusals(struct rig *rig);
int case_migration(struct rig *rig);
int case_exhaust(struct rig *rig);
int case_discard(struct rig *rig);
int case_discard_shared(struct rig *rig);
int case_time_teardown(struct rig *rig);
int case_fuzz(struct rig *rig);
int case_loopback_send(struct rig *rig);
int case_loopback_errors(struct rig *rig);
int case_loopback_reset(struct rig *rig);
int case_loopback_absent(struct rig *rig);

#endif
