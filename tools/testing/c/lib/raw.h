/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * A QP's rings, written and read without the provider, as the device interface
 * describes. Nothing may poll the end's CQ with verbs.
 */
#ifndef RAW_H
#define RAW_H

#include <rdma/cxiverbs-hw.h>

#include "rig.h"

struct raw {
	struct cxidv_qp qp;
	struct cxidv_cq cq;
};

struct raw raw_open(const struct end *end);

void raw_ring_bell(const struct cxidv_doorbell *doorbell, uint32_t bell);
/* Copies slots to a command ring and announces them. */
void raw_submit(const struct cxidv_doorbell *doorbell, const struct cxidv_ring *ring,
		const void *slots, unsigned int count);
/* Executes a target command, and returns the device's verdict: an enum cxi_return_code. */
int raw_target(const struct raw *raw, const struct cxi_target_cmd *cmd);
/* Executes a transmit command of so many slots, and returns its event. */
struct cxi_initiator_event raw_transmit(const struct raw *raw, const void *slots,
					unsigned int count);
/* Waits for the next event and consumes it. */
union cxi_event raw_event(const struct raw *raw);

/* Cassini's entries for all of a region, with every extension zero. */
struct cxi_target_cmd raw_receive(const struct raw *raw, struct ibv_mr *mr);
struct cxi_target_cmd raw_region(const struct raw *raw, struct ibv_mr *mr);

struct cxidv_mr_attr mr_keys(struct ibv_mr *mr);

#endif
