// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The forms of a request, and its events. */

#include "request.h"

#define LAC_MASK 7

struct dma_command request_to(const struct endpoint *from, struct pte to, enum cmd_op opcode,
			      size_t local_offset, size_t remote_offset, uint32_t length)
{
	return (struct dma_command){
		.command = COMMAND(TYPE_DMA, SIZE_64, opcode),
		.index_ext = to.index_ext,
		.flags = from->md->lac | SEND_DISABLE,
		.dfa = to.dfa,
		.remote_offset = remote_offset,
		.local_addr = iova(from->md, from->buf + local_offset),
		.request_len = length,
		.eq = from->eq->eqn,
		.initiator = match_id(from),
		.match_bits = random_word(),
		.header_data = random_word(),
		.user_ptr = random_word(),
	};
}

size_t atomic_size(enum atomic_type type)
{
	return type <= UINT64 ? 1 << type / 2 : type == FLOAT ? 4 : type <= DOUBLE ? 8 : 16;
}

struct dma_atomic_command atomic_to(const struct endpoint *from, struct pte to, bool fetching,
				    enum atomic_op op, enum atomic_type type, size_t local_offset,
				    size_t remote_offset)
{
	enum cmd_op opcode = fetching ? OP_FETCHING_ATOMIC : OP_ATOMIC;
	struct dma_atomic_command atomic = {
		.dma = request_to(from, to, opcode, local_offset, remote_offset, atomic_size(type)),
		.local_write_addr = iova(from->md, from->buf + local_offset + FETCHED_OFFSET),
		.atomic_op = op,
		.atomic_type = type,
		.write_lac = from->md->lac,
	};

	atomic.dma.command = COMMAND(TYPE_DMA, SIZE_128, opcode);
	return atomic;
}

static const void *local_data(const struct endpoint *from, const struct dma_command *request)
{
	return (void *)from->md->va + (request->local_addr - from->md->iova);
}

static void emit_cstate(struct endpoint *from, const struct dma_command *request)
{
	struct cstate_command state = {
		.command = COMMAND(TYPE_IDC, SIZE_32, OP_CSTATE),
		.length = sizeof(state),
		.flags = request->flags,
		.initiator = request->initiator,
		.index_ext = request->index_ext,
		.user_ptr = request->user_ptr,
		.ct = request->ct,
		.eq = request->eq,
	};

	emit(from->txq, &state, sizeof(state));
}

/* Fills in an IDC command's header, and writes it in the least size that is allowed. */
static void emit_idc(struct endpoint *from, const struct dma_command *request, enum cmd_op opcode,
		     struct idc_header *header, size_t length)
{
	enum command_size size = opcode == OP_SMALL_MESSAGE ? SIZE_64 : SIZE_32;

	while ((size_t)HALF_SLOT << size < length)
		size++;
	*header = (struct idc_header){
		.command = COMMAND(TYPE_IDC, size, opcode), .length = length, .dfa = request->dfa,
	};
	emit(from->txq, header, length);
}

static void emit_small_message(struct endpoint *from, struct dma_command *request)
{
	struct small_message_command message = {
		.match_bits = request->match_bits,
		.header_data = request->header_data,
		.user_ptr = request->user_ptr,
	};
	struct dma_command state = *request;

	/* The message's own user pointer must be the one that is reported. */
	state.user_ptr = ~state.user_ptr;
	emit_cstate(from, &state);
	memcpy(message.data, local_data(from, request), request->request_len);
	emit_idc(from, request, OP_SMALL_MESSAGE, &message.header,
		 offsetof(typeof(message), data) + request->request_len);
	request->remote_offset = 0;
}

static void emit_immediate_put(struct endpoint *from, struct dma_command *request)
{
	struct idc_put_command put = { .remote_offset = request->remote_offset };

	emit_cstate(from, request);
	memcpy(put.data, local_data(from, request), request->request_len);
	emit_idc(from, request, OP_PUT, &put.header,
		 offsetof(typeof(put), data) + request->request_len);
	request->match_bits = request->header_data = 0;
}

static void emit_no_match(struct endpoint *from, struct dma_command *request)
{
	bool get = COMMAND_OPCODE(request->command) == OP_GET;
	struct dma_command half = *request;

	half.command = COMMAND(TYPE_DMA, SIZE_32, get ? OP_NOMATCH_GET : OP_NOMATCH_PUT);
	half.flags |= RESTRICTED;
	emit(from->txq, &half, HALF_SLOT);
	request->initiator = request->match_bits = request->header_data = request->user_ptr = 0;
}

void emit_request(struct endpoint *from, struct dma_command *request, enum format form)
{
	if (form == FULL_DMA)
		emit(from->txq, request, sizeof(*request));
	else if (form == NO_MATCH)
		emit_no_match(from, request);
	else if (form == SMALL_MESSAGE)
		emit_small_message(from, request);
	else
		emit_immediate_put(from, request);
}

void send_request(struct endpoint *from, struct dma_command *request, enum format form)
{
	emit_request(from, request, form);
	ring(from->txq);
}

static void emit_immediate_atomic(struct endpoint *from, struct dma_atomic_command *atomic)
{
	struct dma_command *request = &atomic->dma;
	enum cmd_op opcode = COMMAND_OPCODE(request->command);
	struct idc_atomic_command full = {
		.remote_offset = request->remote_offset,
		.local_addr = atomic->local_write_addr,
		.atomic_op = atomic->atomic_op,
		.atomic_type = atomic->atomic_type,
		.cswap_op = atomic->cswap_op,
	};
	struct small_atomic_command small = {
		.remote_offset = request->remote_offset,
		.atomic_op = atomic->atomic_op,
		.atomic_type = atomic->atomic_type,
	};

	memcpy(full.operand1, local_data(from, request), request->request_len);
	memcpy(full.operand2, atomic->operand2, sizeof(full.operand2));
	memcpy(small.operand1, full.operand1, sizeof(small.operand1));
	request->flags = (request->flags & ~LAC_MASK) | atomic->write_lac;
	emit_cstate(from, request);
	if (opcode == OP_ATOMIC && atomic->atomic_op < AMO_CSWAP &&
	    request->request_len <= sizeof(small.operand1))
		emit_idc(from, request, opcode, &small.header, sizeof(small));
	else
		emit_idc(from, request, opcode, &full.header, sizeof(full));
	request->match_bits = request->header_data = 0;
}

void emit_atomic(struct endpoint *from, struct dma_atomic_command *atomic, enum format form)
{
	if (form == FULL_DMA)
		emit(from->txq, atomic, sizeof(*atomic));
	else
		emit_immediate_atomic(from, atomic);
}

struct initiator_event completion(const struct dma_command *request)
{
	enum cmd_op opcode = COMMAND_OPCODE(request->command);

	return (struct initiator_event){
		.type = opcode == OP_GET || opcode == OP_FETCHING_ATOMIC ? EVENT_REPLY : EVENT_ACK,
		.user_ptr = request->user_ptr,
		.mlength = request->request_len,
		.return_code = RC_OK,
	};
}

struct initiator_event local_failure(const struct dma_command *request, enum return_code code)
{
	struct initiator_event event = completion(request);

	event.mlength = 0;
	event.return_code = code;
	return event;
}

struct initiator_event refusal(const struct dma_command *request, enum return_code code)
{
	struct initiator_event event = local_failure(request, code);

	event.tgt_error = 1;
	return event;
}

struct target_event arrival(const struct endpoint *from, const struct dma_command *request,
			    const struct target_command *entry)
{
	static const enum event_type types[] = {
		[OP_PUT] = EVENT_PUT, [OP_GET] = EVENT_GET, [OP_ATOMIC] = EVENT_ATOMIC,
		[OP_FETCHING_ATOMIC] = EVENT_FETCH_ATOMIC,
	};

	return (struct target_event){
		.type = types[COMMAND_OPCODE(request->command)],
		.header_data = request->header_data,
		.initiator = request->initiator,
		.ptlte_index = entry->ptlte_index,
		.ptl_list = entry->ptl_list,
		.auto_unlinked = !!(entry->flags & LE_USE_ONCE),
		.match_bits = request->match_bits,
		.buffer_id = entry->buffer_id,
		.vni = from->cp->vni,
		.mlength = request->request_len,
		.rlength = request->request_len,
		.remote_offset = request->remote_offset,
		.start = entry->start + request->remote_offset,
		.return_code = RC_OK,
	};
}
