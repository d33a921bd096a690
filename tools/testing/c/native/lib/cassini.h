/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Cassini's commands and events, as far as the tests use them. They are written
 * from HPE's public definitions and share nothing with src/proto, so that each
 * checks the other. A field here includes the reserved bits above it.
 */
#ifndef CASSINI_H
#define CASSINI_H

#include <stdint.h>

/* Both kinds of ring are made of slots. Commands take half a slot, or 1, 2 or 4. */
#define SLOT		64
#define HALF_SLOT	32
/* A command ring's first slots hold its status, and so does an event ring's first. */
#define FIRST_COMMAND_SLOT 4

enum command_type { TYPE_IDC, TYPE_DMA, TYPE_CT, TYPE_CQ };
enum command_size { SIZE_32, SIZE_64, SIZE_128, SIZE_256 };

enum cmd_op {
	/* IDC (immediate data) and DMA commands */
	OP_PUT = 1, OP_GET, OP_RENDEZVOUS_PUT, OP_ATOMIC, OP_FETCHING_ATOMIC,
	OP_SMALL_MESSAGE = 7, OP_NOMATCH_PUT, OP_NOMATCH_GET, OP_CSTATE,
	/* Commands to a transmit queue itself, and those of a target queue */
	OP_NOOP = 0, OP_FENCE, OP_LCID,
	OP_APPEND = 8, OP_SEARCH, OP_SEARCH_AND_DELETE, OP_UNLINK, OP_SETSTATE,
	/* Commands of counting events (CTs) */
	OP_CT_SET = 1, OP_CT_GET, OP_CT_INC, OP_CT_CANCEL,
	OP_TRIG_DMA, OP_TRIG_SET, OP_TRIG_INC, OP_TRIG_EVENT,
};

/* The first byte of every command. */
#define COMMAND(type, size, opcode) ((type) | (size) << 2 | (opcode) << 4)
#define COMMAND_TYPE(command)	((command) & 3)
#define COMMAND_BYTES(command)	((size_t)HALF_SLOT << ((command) >> 2 & 3))
#define COMMAND_OPCODE(command)	((command) >> 4)

/* The low three bits of these flags are the LAC: the context of the local address. */
enum request_flags {
	SEND_DISABLE	= 1 << 3,
	SUCCESS_DISABLE	= 1 << 4,
	CT_SEND		= 1 << 5,
	CT_REPLY	= 1 << 6,
	CT_ACK		= 1 << 7,
	CT_BYTES	= 1 << 8,
	RESTRICTED	= 1 << 10,
};

/* A no-match command is its first half. */
struct dma_command {
	uint8_t command, index_ext;
	uint16_t flags;
	uint32_t dfa;
	uint64_t remote_offset, local_addr;
	uint32_t request_len;
	uint16_t ct, eq;
	uint32_t rendezvous, initiator;
	uint64_t match_bits, header_data, user_ptr;
};

enum atomic_op {
	AMO_MIN, AMO_MAX, AMO_SUM, AMO_LOR = 4, AMO_LAND, AMO_BOR, AMO_BAND, AMO_LXOR, AMO_BXOR,
	AMO_SWAP, AMO_CSWAP, AMO_AXOR,
};

enum cswap_op { CSWAP_EQ, CSWAP_NE, CSWAP_LE, CSWAP_LT, CSWAP_GE, CSWAP_GT };

enum atomic_type {
	INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64,
	FLOAT, FLOAT_COMPLEX, DOUBLE, DOUBLE_COMPLEX, UINT128,
};

/* Its first operand is at the local address. */
struct dma_atomic_command {
	struct dma_command dma;
	uint64_t local_write_addr;
	uint8_t atomic_op, atomic_type, cswap_op, reserved;
	uint32_t write_lac;
	uint8_t operand2[16];
};

/* What the IDC commands that follow it have no room for. */
struct cstate_command {
	uint8_t command, length;
	uint16_t flags;
	uint32_t initiator;
	uint64_t index_ext, user_ptr;
	uint32_t reserved;
	uint16_t ct, eq;
};

#define MAX_RESTRICTED_IDC	224
#define MAX_UNRESTRICTED_IDC	192

struct idc_header {
	uint8_t command, length;	/* of header and payload */
	uint16_t reserved;
	uint32_t dfa;
};

struct idc_put_command {
	struct idc_header header;
	uint64_t remote_offset;
	uint8_t data[MAX_RESTRICTED_IDC];
};

struct small_message_command {
	struct idc_header header;
	uint64_t match_bits, header_data, user_ptr;
	uint8_t data[MAX_UNRESTRICTED_IDC];
};

struct idc_atomic_command {
	struct idc_header header;
	uint64_t remote_offset, local_addr;
	uint8_t atomic_op, atomic_type, cswap_op, reserved[5];
	uint8_t operand1[16], operand2[16];
};

/* For one operand of at most 8 bytes, and no reply. */
struct small_atomic_command {
	struct idc_header header;
	uint64_t remote_offset;
	uint8_t atomic_op, atomic_type, reserved[6];
	uint8_t operand1[8];
};

/* The NOOP must follow. */
struct lcid_command {
	uint8_t command, reserved1[3];
	uint8_t lcid, reserved2[59];
	uint8_t noop, reserved3[63];
};

/* A counting event's value, in a command and as it is written back. */
#define CT_VALUE(success, failure) ((uint64_t)(success) | (uint64_t)(failure) << 48)
#define CT_SET_SUCCESS	(1ULL << 62)
#define CT_SET_FAILURE	(1ULL << 63)
#define CT_WRITTEN	(1ULL << 63)

/* The 64-bit words of a counting event's doorbell page. */
enum ct_doorbell { CT_ADD_SUCCESS, CT_ADD_FAILURE = 8, CT_ZERO_SUCCESS = 16, CT_ZERO_FAILURE = 24 };

struct ct_command {
	uint8_t command, reserved;
	uint16_t ct, trig_ct, eq;
	uint64_t value, threshold;
	struct dma_atomic_command embedded;	/* of OP_TRIG_DMA */
};

enum list { PRIORITY_LIST, OVERFLOW_LIST, REQUEST_LIST, UNEXPECTED_LIST };

enum entry_flags {
	LE_CT_BYTES		= 1 << 0,
	LE_CT_OVERFLOW		= 1 << 1,
	LE_CT_COMM		= 1 << 2,
	LE_UNLINK_DISABLE	= 1 << 3,
	LE_SUCCESS_DISABLE	= 1 << 4,
	LE_COMM_DISABLE		= 1 << 5,
	LE_LINK_DISABLE		= 1 << 6,
	LE_HEADER_DISABLE	= 1 << 9,
	LE_USE_ONCE		= 1 << 10,
	LE_NO_TRUNCATE		= 1 << 11,
	LE_MANAGE_LOCAL		= 1 << 12,
	LE_GET			= 1 << 13,
	LE_PUT			= 1 << 14,
};

enum pte_state { PTE_DISABLED = 1, PTE_ENABLED };

#define MATCH_ID_ANY UINT32_MAX

/* It describes a list entry (LE). In OP_SETSTATE, ptl_list is the PTE's new state. */
struct target_command {
	uint8_t command, ptl_list;
	uint16_t ptlte_index, flags, ct, buffer_id;
	uint8_t lac, reserved1[5];
	uint64_t start, length;
	uint32_t min_free, match_id;
	uint64_t match_bits, ignore_bits, reserved2;
};

/* At the start of a command ring. */
struct queue_status {
	uint16_t rd_ptr, rejected_writes;
	uint8_t fail_command, reserved, return_code, flags;
};

enum event_type {
	EVENT_PUT, EVENT_GET, EVENT_ATOMIC, EVENT_FETCH_ATOMIC, EVENT_PUT_OVERFLOW,
	EVENT_SEND = 8, EVENT_ACK, EVENT_REPLY, EVENT_LINK, EVENT_SEARCH, EVENT_STATE_CHANGE,
	EVENT_UNLINK, EVENT_COMMAND_FAILURE = 17, EVENT_TRIGGERED_OP, EVENT_NULL = 31,
};

enum event_size { NO_EVENT, EVENT_16, EVENT_32, EVENT_64 };

enum return_code {
	RC_OK = 1, RC_UNDELIVERABLE, RC_PT_DISABLED, RC_PERM_VIOLATION = 5, RC_OP_VIOLATION,
	RC_NO_MATCH = 8, RC_NO_SPACE = 16, RC_ENTRY_NOT_FOUND = 18, RC_VNI_NOT_FOUND = 25,
	RC_PTLTE_NOT_FOUND, RC_PAGE_PERM_ERROR = 34, RC_NO_TRANSLATION = 36,
	RC_AMO_INVAL_OP_ERROR = 40, RC_AMO_ALIGN_ERROR, RC_CANCELED = 54,
};

struct initiator_event {
	uint64_t user_ptr;
	uint32_t mlength;
	uint16_t ptl_list:4, rendezvous:1, retry:1, tgt_error:10;
	uint8_t size:2, type:6;
	uint8_t return_code;
};

struct target_event {
	uint64_t header_data;
	uint32_t initiator;		/* in EVENT_STATE_CHANGE, the new state */
	uint16_t ptlte_index;
	uint8_t size:2, type:6;
	uint8_t ptl_list:2, rendezvous:1, get_issued:1, auto_unlinked:4;
	uint64_t match_bits;
	uint16_t buffer_id, vni;
	uint32_t timestamp, mlength, rlength;
	uint64_t remote_offset, start;
	uint32_t statistics;
	uint8_t atomic_type:4, atomic_op:4;
	uint8_t cswap_op, rendezvous_id, return_code;
};

struct trigger_event {
	uint64_t threshold;
	uint16_t ct;
	uint8_t reserved[4];
	uint8_t size:2, type:6;
	uint8_t return_code;
};

struct failure_event {
	uint16_t cq_id:10, is_target:6;
	uint16_t fail_loc;
	uint8_t fail_command, reserved[9];
	uint8_t size:2, type:6;
	uint8_t return_code;
};

/* All have their size and type in the same byte, and their return code in their last. */
union event {
	struct initiator_event initiator;
	struct target_event target;
	struct trigger_event trigger;
	struct failure_event failure;
	uint8_t bytes[SLOT];
};

/* In the word that acknowledges events, whose low bits are the next slot to read. */
#define EQ_READ_POINTER		((1ULL << 26) - 1)
#define EQ_INTERRUPT_DISABLE	(1ULL << 32)

#endif
