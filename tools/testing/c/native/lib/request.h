/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Requests, and the events that they must give. A test describes a request as a
 * full DMA command, and can then send it in any form that has room for it.
 */
#ifndef REQUEST_H
#define REQUEST_H

#include "endpoint.h"

enum format { FULL_DMA, NO_MATCH, SMALL_MESSAGE, IMMEDIATE };

/* Its match bits, header data and user pointer are random. It gives no SEND event. */
struct dma_command request_to(const struct endpoint *from, struct pte to, enum cmd_op opcode,
			      size_t local_offset, size_t remote_offset, uint32_t length);
/* Its operand is at local_offset, and what it fetches goes 16 bytes after that. */
struct dma_atomic_command atomic_to(const struct endpoint *from, struct pte to, bool fetching,
				    enum atomic_op op, enum atomic_type type, size_t local_offset,
				    size_t remote_offset);
size_t atomic_size(enum atomic_type type);
#define FETCHED_OFFSET 16

/* These write the commands, and clear the request's fields that the form does not carry. */
void emit_request(struct endpoint *from, struct dma_command *request, enum format form);
void emit_atomic(struct endpoint *from, struct dma_atomic_command *atomic, enum format form);
/* The same, and rings. */
void send_request(struct endpoint *from, struct dma_command *request, enum format form);

/* The ACK or REPLY of a request that succeeds in full. */
struct initiator_event completion(const struct dma_command *request);
/* That of one which fails, at the target or before it leaves. */
struct initiator_event refusal(const struct dma_command *request, enum return_code code);
struct initiator_event local_failure(const struct dma_command *request, enum return_code code);
/* The target's event for a request that fits an entry. */
struct target_event arrival(const struct endpoint *from, const struct dma_command *request,
			    const struct target_command *entry);

#endif
