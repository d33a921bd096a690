/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The provider's objects.
 *
 * A PTE (portal table entry) is the device's object behind a QP or an SRQ. A TXQ
 * and a TGQ are its rings of transmit and of target commands, and an EQ is the
 * ring of events behind a CQ. Each ring is an array of 64-byte slots.
 *
 * The data path is inlined throughout: under emulation a return is an indirect
 * branch, which is slow.
 *
 * Lock order: a context's pte_mutex, a CQ's lock, its arm_lock, a send or
 * receive queue's lock, a shared receive queue's retire_lock.
 */
#ifndef CXIV_CXIVERBS_H
#define CXIV_CXIVERBS_H

#include <pthread.h>

#include <ccan/list.h>
#include <infiniband/driver.h>

#include "abi.h"
#include "cxidv.h"
#include "lock.h"
#include "ring.h"

/* An open device: its doorbell pages, what the kernel said of it, and its QPs and SRQs. */
struct cxiv_context {
	struct verbs_context vctx;
	struct cxiv_doorbell db;
	struct cxiverbs_alloc_ucontext_resp info;
	int max_ah;
	atomic_int num_ah;
	pthread_mutex_t pte_mutex;
	struct cxiv_pte **ptes;		/* by index, to find an event's queues */
};

/* A thread domain: a promise that only one thread uses the queues that are created in it. */
struct cxiv_td {
	struct ibv_td ibtd;
	atomic_int users;
};

/* A protection domain or a parent domain. */
struct cxiv_pd {
	struct ibv_pd ibpd;
	atomic_int refs;		/* the caller's, and those of rings, AHs and parents */
	struct cxidv_pd_attr attr;	/* all zero if it was imported */
	struct ibv_parent_domain_init_attr parent;	/* all zero unless it is one */
};

/* A memory region, with the keys that cxidv_query_mr() reports. */
struct cxiv_mr {
	struct verbs_mr vmr;
	struct cxidv_mr_attr attr;	/* all zero if it was imported */
	uint64_t iova;
};

/* An address handle: the path, ready to be copied into a command's address slot. */
struct cxiv_ah {
	struct ibv_ah ibah;
	union {
		struct cxi_av av;
		__le64 word[sizeof(struct cxi_av) / sizeof(__le64)];
	};
};

/* Unread events that were moved out of a CQ's ring. They are older than those in it. */
struct cxiv_backlog {
	uint32_t count;
	struct list_head entries;	/* oldest first */
	struct list_head *buckets;	/* the same, by QP or SRQ; NULL until the first use */
};

/* A completion queue: an event ring, and the state of polling it. */
struct cxiv_cq {
	struct verbs_cq vcq;
	struct cxiv_lock lock;
	union cxiv_slot *next;		/* the slot of the oldest unread event */
	struct cxiv_ring ring;
	struct cxiv_pte **ptes;
	uint32_t max_ptes;
	uint32_t idle_polls;		/* empty polls since the last event or yield */
	struct cxiv_doorbell db;
	uint32_t eq;
	struct list_head senders;	/* the PTEs whose sends complete here */
	struct list_head receivers;	/* and those whose receives do */
	struct cxiv_backlog backlog;
	bool exposed;			/* the program may read the ring, so events stay in it */
	bool flushing_receives;		/* the device is gone, and receives are flushed next */

	/* The current completion of an extended CQ, and what struct ibv_wc lacks. */
	struct ibv_wc wc;
	uint64_t timestamp;
	uint64_t imm64;
	uint32_t vni;
	uint32_t dv_flags;
	struct ibv_wc_tm_info tm_info;

	/*
	 * Keeps a resize from freeing the ring while the CQ is being armed. Arming
	 * cannot take lock, which its caller may hold since ibv_start_poll().
	 */
	struct cxiv_lock arm_lock;
};

/* The send requests that are written to a TXQ but not yet submitted to the device. */
struct cxiv_batch {
	union cxiv_slot *cursor;	/* the next free slot */
	uint32_t head;			/* the next request's number */
	union cxiv_slot *cmd;		/* the latest request's first slot */
	union cxiv_slot *address;	/* and its address slot, until that is filled */
};

/*
 * A send queue. Requests are numbered, and complete in order. The ring holds
 * max_wr of the largest, so counting requests is enough to know there is room.
 */
struct cxiv_sq {
	struct cxiv_lock lock;
	uint32_t head;			/* the next number, written under lock */
	uint32_t tail;			/* the oldest outstanding, written under the CQ's lock */
	uint32_t max_wr;
	uint32_t mask;
	uint64_t *wr_id;		/* by number & mask */
	uint32_t opcodes;		/* a bit for each enum ibv_wr_opcode of the transport */
	uint32_t post_opcodes;		/* those that struct ibv_send_wr can express */
	uint32_t max_sge;
	uint32_t max_inline;
	uint32_t forced_flags;		/* IBV_SEND_SIGNALED, with sq_sig_all */
	uint16_t eq;
	bool addressed;			/* each request has an address slot: UD, RU and XRC */
	struct cxiv_cmdq txq;

	/* Between ibv_wr_start() and its end. */
	struct cxiv_batch batch;
	int err;
	union cxiv_slot scratch;	/* ibv_wr_set_*() write here if there is no request */
};

/* A command's user_ptr holds its number, and above that its enum ibv_wc_opcode. */
#define CXIV_USER_PTR_OPCODE_SHIFT 32

/* What the provider remembers of the receive that has one buffer_id. */
struct cxiv_receive {
	uint64_t wr_id;
	bool posted;
};

/*
 * A receive queue. Receives complete in any order, so each takes a buffer_id
 * from free_ids, a ring. Posting takes ids at the index posted, and polling
 * returns them at the index retired, so the two need no common lock.
 */
struct cxiv_rq {
	struct cxiv_lock lock;
	uint32_t posted;
	uint32_t retired;
	uint32_t max_wr;
	uint32_t max_sge;
	uint32_t mask;
	uint16_t *free_ids;
	struct cxiv_receive *receives;	/* by buffer_id */
	struct cxiv_cmdq tgq;
	struct cxiv_lock retire_lock;	/* for an SRQ, whose receives several CQs retire */
};

/* A portal table entry: the part of a QP or an SRQ that polling needs, found by its index. */
struct cxiv_pte {
	uint16_t index;
	uint16_t vni;
	uint32_t endpoint;		/* the QPN; 0 for an SRQ */
	struct cxiv_sq *sq;		/* NULL for an SRQ */
	struct cxiv_cq *send_cq;	/* either can be NULL */
	struct cxiv_cq *recv_cq;
	struct list_node sender;
	struct list_node receiver;
	struct cxiv_rq rq;
	struct cxiv_rq *tags;		/* NULL unless it is an SRQ that matches tags */
};

/* A queue pair. Its receive queue is in pte. */
struct cxiv_qp {
	struct verbs_qp vqp;
	struct cxiv_sq sq;
	struct cxiv_pte pte;
};

/* The slots that a tag-matching SRQ's ring has for operations on its tagged buffers. */
#define CXIV_TAG_SLOTS 256

/* A shared receive queue: basic, XRC or tag-matching. */
struct cxiv_srq {
	struct verbs_srq vsrq;
	struct cxiv_pte pte;
	struct cxiv_rq tags;		/* only its ids: the handles of tagged buffers */
	uint32_t unexpected;		/* the unexpected messages that the program has handled */
};

#define to_cxiv_context(p)	container_of(p, struct cxiv_context, vctx.context)
#define to_cxiv_td(p)		container_of(p, struct cxiv_td, ibtd)
#define to_cxiv_pd(p)		container_of(p, struct cxiv_pd, ibpd)
#define to_cxiv_mr(p)		container_of(p, struct cxiv_mr, vmr.ibv_mr)
#define to_cxiv_ah(p)		container_of(p, struct cxiv_ah, ibah)
#define to_cxiv_cq(p)		container_of(p, struct cxiv_cq, vcq.cq)
#define to_cxiv_cq_ex(p)	container_of(p, struct cxiv_cq, vcq.cq_ex)
#define to_cxiv_qp(p)		container_of(p, struct cxiv_qp, vqp.qp)
#define to_cxiv_qp_ex(p)	container_of(p, struct cxiv_qp, vqp.qp_ex)
#define to_cxiv_srq(p)		container_of(p, struct cxiv_srq, vsrq.srq)

/* Sets errno and returns NULL, as a verb that returns a pointer does when it fails. */
static inline void *cxiv_fail(int err)
{
	errno = err;
	return NULL;
}

/* Whether a context belongs to this provider, and so may be cast to struct cxiv_context. */
static inline bool cxiv_is_ours(struct ibv_context *context)
{
	return cxidv_is_supported(context->device);
}

/* context.c */
int cxiv_copy_out(void *out, size_t inlen, const void *value, size_t size);

/* pd.c */
extern const struct verbs_context_ops cxiv_pd_ops;
struct cxiv_pd *cxiv_pd_get(struct ibv_pd *ibpd);
void cxiv_pd_put(struct cxiv_pd *pd);

/* Whether a PD, which may be NULL, is a parent domain with a thread domain. */
static inline bool cxiv_pd_single_threaded(struct ibv_pd *ibpd)
{
	return ibpd && to_cxiv_pd(ibpd)->parent.td;
}

/* mr.c, dm.c, ah.c, qp.c, srq.c, tags.c */
extern const struct verbs_context_ops cxiv_mr_ops;
extern const struct verbs_context_ops cxiv_dm_ops;
extern const struct verbs_context_ops cxiv_ah_ops;
extern const struct verbs_context_ops cxiv_qp_ops;
extern const struct verbs_context_ops cxiv_srq_ops;
extern const struct verbs_context_ops cxiv_tag_ops;

/* cq.c */
extern const struct verbs_context_ops cxiv_cq_ops;

/* backlog.c */
bool cxiv_backlog_pop(struct cxiv_backlog *backlog, union cxiv_slot *event);
void cxiv_backlog_free(struct cxiv_backlog *backlog);
void cxiv_cq_purge(struct cxiv_cq *cq, const struct cxiv_pte *pte);

/* poll.c */
extern const struct verbs_context_ops cxiv_poll_ops;
void cxiv_cq_set_poll_ops(struct ibv_cq_ex *ibcq);

/* pte.c */
int cxiv_pte_add(struct cxiv_context *ctx, struct cxiv_pte *pte, uint32_t index);
void cxiv_pte_remove(struct cxiv_context *ctx, struct cxiv_pte *pte);
void cxiv_pte_reset(struct cxiv_pte *pte);

/* recv.c */
extern const struct verbs_context_ops cxiv_recv_ops;
uint32_t cxiv_rq_ring_size(uint32_t max_wr, uint32_t max_sge);
int cxiv_rq_init(struct cxiv_rq *rq, struct ibv_pd *pd, uint64_t resource_type,
		 uint32_t max_wr, uint32_t max_sge, uint32_t extra_slots);
int cxiv_rq_reserve(struct cxiv_rq *rq, uint32_t max_wr);
void cxiv_rq_reset(struct cxiv_rq *rq);
void cxiv_rq_free(struct cxiv_rq *rq);

/* send.c */
extern const struct verbs_context_ops cxiv_send_ops;

/* wr.c */
void cxiv_qp_set_wr_ops(struct ibv_qp_ex *ibqp);

#endif
