/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* An endpoint: all that a process makes with libcxi to send and to receive, and its buffer. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include "queues.h"

#define BUFFER_SIZE	(256 * 1024)
#define COMMAND_SLOTS	256
#define EVENT_SLOTS	256
#define READ_WRITE	(CXI_MAP_PIN | CXI_MAP_READ | CXI_MAP_WRITE)

#define CHECK_CXI(call) CHECK_OK(-(call))

struct endpoint {
	struct cxil_dev *dev;
	struct cxil_lni *lni;
	struct cxi_cp *cp;
	struct cxil_domain *domain;
	/* txq, and ctq for the commands of counting events, report to eq; tgq to target_eq. */
	struct cxi_eq *eq, *target_eq;
	struct cxi_cq *txq, *ctq, *tgq;
	uint8_t *buf;
	struct cxi_md *md;
};

/* A PTE and its address. It means the same in any process. */
struct pte {
	uint16_t ptn;
	uint32_t dfa;
	uint8_t index_ext;
};

struct endpoint *endpoint_open(unsigned int device, unsigned int service, unsigned int vni);
/* Destroys the queues, so that they are unmapped, and closes the file with all the rest. */
void endpoint_close(struct endpoint *ep);
/* Two in the default service, on the devices that follow "--", or else on 0 and 1. */
void endpoints_open(struct endpoint **a, struct endpoint **b);

int try_eq(struct cxil_lni *lni, struct cxil_wait_obj *wait, struct cxi_eq **eq);
struct cxi_md *map(struct endpoint *ep, void *buf, size_t size, uint32_t flags);
/* The address by which commands name a byte of that memory. */
uint64_t iova(const struct cxi_md *md, const void *byte);
uint32_t match_id(const struct endpoint *ep);

/* The address of a portal index of the endpoint, which may have no PTE. */
struct pte portal_address(const struct endpoint *ep, unsigned int index);
/* Makes a PTE at that index, and enables it. */
struct pte portal_open(struct endpoint *ep, unsigned int index, uint64_t options);
void portal_set_state(struct endpoint *ep, struct pte portal, enum pte_state state);

/* The command that appends part of the buffer to the priority list, for any sender. */
struct target_command entry(const struct endpoint *ep, struct pte portal, size_t offset,
			    size_t length, enum entry_flags flags);
void submit_entry(struct endpoint *ep, enum cmd_op opcode, struct target_command entry);
#define LINK(ep, entry) (submit_entry(ep, OP_APPEND, entry), \
			 EXPECT_ENTRY((ep)->target_eq, EVENT_LINK, &(entry), RC_OK))

struct cxi_ct *counter_open(struct endpoint *ep);
struct ct_command ct_command(enum cmd_op opcode, const struct cxi_ct *ct, uint64_t value);
/* Has the counter written back, and returns its CT_VALUE(). */
uint64_t counter_read(struct endpoint *ep, struct cxi_ct *ct);

#endif
