/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Two endpoints of libfabric's cxi provider in one process, and waiting for their completions. */
#ifndef PARTY_H
#define PARTY_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "test.h"

#define BUFFER_SIZE (1 << 20)

/* Repeats a call while its queue is full. It must then succeed. */
#define CHECK_FI(call) ({						\
	long fi_result_;						\
	while ((fi_result_ = (call)) == -FI_EAGAIN)			\
		progress();						\
	if (fi_result_)							\
		FAIL("%s: %s", #call, fi_strerror(-fi_result_));	\
})

struct party {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	/* Counts its writes and atomics that return nothing. */
	struct fid_cntr *writes;
	fi_addr_t peer;
	uint8_t *buf;
};

struct setup {
	/* Besides messages, tags, RMA and atomics. */
	uint64_t caps;
	int mr_mode;
	enum fi_wait_obj wait;
};

extern struct party initiator, target;

/* Opens the two, and gives each the other's address. */
void parties_open(struct setup setup);

/* Lets the provider work for both. */
void progress(void);
/* Returns the next completion. Its err is 0 unless it is an error. */
struct fi_cq_err_entry completion(struct party *party);
/* Returns the next completion, which must be a success with these flags among its own. */
struct fi_cq_err_entry success(struct party *party, uint64_t flags);
/* Fails if either has a completion within a tenth of a second. */
void check_quiet(void);

struct fid_cntr *party_counter(struct party *party);
void await_count(struct fid_cntr *counter, uint64_t count);
/* Opens the target's buffer to remote access. The counter, if any, counts remote writes. */
struct fid_mr *expose(uint64_t key, struct fid_cntr *counter);

#endif
