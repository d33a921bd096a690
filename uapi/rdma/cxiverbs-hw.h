/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR BSD-2-Clause */
/*
 * What user space reads and writes in a CXI NIC's rings and doorbell page.
 *
 * Documentation/device-interface.rst gives the rules. "Ext" marks what the
 * device adds to Cassini's formats. Reserved fields are written as zero.
 */
#ifndef CXIVERBS_HW_H
#define CXIVERBS_HW_H

#include <linux/types.h>

#define CXI_PCI_VENDOR		0x1af4
#define CXI_PCI_DEVICE		0x10fc

/* Every ring is an array of slots. */
#define CXI_SLOT_SIZE		64
#define CXI_MAX_SGE		16
#define CXI_MAX_INLINE		256
#define CXI_MAX_MESSAGE		0x80000000U

/* Match bits are key << CXI_KEY_SHIFT | VNI. */
#define CXI_KEY_SHIFT		16
#define CXI_KEY_MAX		0xffffffffffffULL
#define CXI_MATCH_ID_ANY	0xffffffffU
#define CXI_LAC_MASK		0x7

/* Doorbells */

#define CXI_BELLS		2048
#define CXI_BELLS_PER_SUMMARY	32

/* Any other value means that the device is gone. */
enum cxi_doorbell_state {
	CXI_DOORBELL_POLLED = 1,
	CXI_DOORBELL_ASLEEP = 2,
};

/* A resource group's page of BAR2. */
struct cxi_doorbell_page {
	__le32 state;		/* device: enum cxi_doorbell_state */
	__le32 crowded;		/* device: non-zero while waiters should yield */
	__u8 reserved0[56];
	__u8 summary[CXI_BELLS / CXI_BELLS_PER_SUMMARY];
	__u8 reserved1[1920];
	__u8 bell[CXI_BELLS];
};

/* The trapped page that every context maps. The first two words take the group's number. */
struct cxi_wake_page {
	__le32 wake;
	__le32 yield;
	__le32 clock_lo;	/* device: the clock of timestamps, or 0 if it is not shown */
	__le32 clock_hi;
};

/* Command rings */

#define CXI_CMDQ_FIRST_SLOT	4

struct cxi_cmdq_header {
	/* Written by the device. */
	__le16 rd_ptr16;
	__le16 rejected;	/* commands refused so far, modulo 2^16 */
	__u8 fail_command;	/* first byte of the last one refused */
	__u8 reserved0;
	__u8 return_code;	/* why it was refused */
	__u8 reserved1;
	__le32 rd_ptr;		/* ext: written after the fields above */
	__u8 reserved2[52];
	/* Written by the owner. */
	__le32 wr_ptr;		/* ext */
	__u8 reserved3[188];
};

/* The first byte of a command: its type, size and opcode. */
enum cxi_command {
	CXI_CMD_PUT = 0x15,
	CXI_CMD_GET = 0x25,
	CXI_CMD_ATOMIC = 0x49,
	CXI_CMD_FETCHING_ATOMIC = 0x59,
	CXI_CMD_APPEND = 0x87,
	CXI_CMD_UNLINK = 0xb7,
	CXI_CMD_FLUSH = 0xe5,		/* ext */
	CXI_CMD_BIND = 0x37,		/* ext */
	CXI_CMD_REGISTER = 0x47,	/* ext, privileged groups only */
	CXI_CMD_INVALIDATE = 0x57,	/* ext */
};

/* Ext: how a command names its buffer. */
enum cxi_buffer_mode {
	CXI_BUFFER_DEVICE = 0,	/* a LAC and a device address */
	CXI_BUFFER_KEYED = 1,	/* an lkey and a virtual address */
	CXI_BUFFER_LIST = 2,	/* struct cxi_sge, in extension slots */
	CXI_BUFFER_INLINE = 3,	/* the data itself, in extension slots */
};

/* Ext: what header_data holds. */
enum cxi_header_kind {
	CXI_HEADER_PLAIN = 0,
	CXI_HEADER_IMM32 = 1,
	CXI_HEADER_IMM64 = 2,
	CXI_HEADER_INVALIDATE = 3,	/* a logical key */
};

enum cxi_access {
	CXI_ACCESS_LOCAL_WRITE = 1 << 0,
	CXI_ACCESS_REMOTE_WRITE = 1 << 1,
	CXI_ACCESS_REMOTE_READ = 1 << 2,
	CXI_ACCESS_REMOTE_ATOMIC = 1 << 3,
	CXI_ACCESS_BIND = 1 << 4,
	CXI_ACCESS_FLUSH_GLOBAL = 1 << 8,
};

struct cxi_sge {
	__aligned_le64 addr;
	__le32 length;
	__le32 lkey;
};

#define CXI_AV_GRH		(1 << 0)

struct cxi_av {
	__u8 dgid[16];
	__le32 flow_label;
	__le16 dlid;
	__u8 sl;
	__u8 flags;		/* CXI_AV_* */
	__u8 traffic_class;
	__u8 hop_limit;
	__u8 sgid_index;
	__u8 reserved[5];
};

/* Ext: the first extension slot of a command with CXI_DMA_ADDRESSED. */
struct cxi_address_slot {
	struct cxi_av av;	/* UD and RU */
	__le32 endpoint;	/* UD and RU: the destination's QPN */
	__le32 qkey;		/* UD */
	__le32 shared_list;	/* XRC: the destination's SRQ number */
	__le16 pkey_index;	/* GSI */
	__u8 reserved[18];
};

/* cxi_dma_cmd.slots and cxi_key_cmd.slots: the number of extension slots */
#define CXI_DMA_SLOTS_SHIFT		5
/* cxi_dma_cmd.flags and cxi_key_cmd.flags */
#define CXI_DMA_SEND_DISABLE		(1 << 3)
#define CXI_DMA_SUCCESS_DISABLE		(1 << 4)
#define CXI_DMA_MODE_SHIFT		14	/* ext: enum cxi_buffer_mode */
/* cxi_dma_cmd.ext_flags */
#define CXI_DMA_RDMA			(1 << 11)
#define CXI_DMA_SOLICITED		(1 << 12)
#define CXI_DMA_FENCE			(1 << 13)
#define CXI_DMA_ADDRESSED		(1 << 14)
/* cxi_dma_cmd.header_kind */
#define CXI_DMA_HEADER_SHIFT		20	/* ext: enum cxi_header_kind */
/* header_data of CXI_CMD_FLUSH */
#define CXI_FLUSH_GLOBAL		(1 << 0)
#define CXI_FLUSH_PERSISTENT		(1 << 1)
#define CXI_FLUSH_WHOLE_REGION		(1 << 8)

/* PUT, GET and FLUSH, and the first slot of an atomic. */
struct cxi_dma_cmd {
	__u8 command;
	__u8 slots;
	__le16 flags;
	__le32 dfa;
	__aligned_le64 remote_offset;
	__aligned_le64 local_addr;
	__le32 request_len;
	__le16 ext_flags;
	__le16 eq;
	__le32 header_kind;
	__le32 lkey;		/* ext: with CXI_BUFFER_LIST, the number of entries */
	__aligned_le64 match_bits;
	__aligned_le64 header_data;
	__aligned_le64 user_ptr;
};

#define CXI_AMO_OP_SUM		2
#define CXI_AMO_OP_SWAP		10
#define CXI_AMO_OP_CSWAP	11
#define CXI_AMO_TYPE_U64	7

/* The second slot of an atomic. It does not count as an extension slot. */
struct cxi_amo_slot {
	__aligned_le64 local_write_addr;
	__u8 atomic_op;
	__u8 atomic_type;
	__u8 cswap_op;
	__u8 reserved0;
	__u8 write_lac;
	__u8 reserved1[3];
	__aligned_le64 compare;
	__aligned_le64 reserved2;
	__aligned_le64 operand;		/* ext: what is added or swapped in */
	__u8 reserved3[24];
};

/* Ext: BIND, REGISTER and INVALIDATE. */
struct cxi_key_cmd {
	__u8 command;
	__u8 slots;
	__le16 flags;
	__le16 access;		/* enum cxi_access */
	__u8 page_shift;	/* REGISTER */
	__u8 reserved0;
	__aligned_le64 base;		/* the address by which peers name the first byte */
	__aligned_le64 addr;		/* BIND: in the region; REGISTER: of the page table */
	__le32 offset;		/* REGISTER: into the first page */
	__le16 reserved1;
	__le16 eq;
	__le32 reserved2;
	__le32 lkey;		/* BIND: the region */
	__aligned_le64 match_bits;
	__aligned_le64 length;
	__aligned_le64 user_ptr;
};

/* cxi_target_cmd.list */
#define CXI_LE_SLOTS_SHIFT		2	/* ext: number of extension slots */
#define CXI_LE_MODE_SHIFT		5	/* ext: enum cxi_buffer_mode */
/* cxi_target_cmd.flags */
#define CXI_LE_UNLINK_DISABLE		(1 << 3)
#define CXI_LE_SUCCESS_DISABLE		(1 << 4)
#define CXI_LE_COMM_DISABLE		(1 << 5)
#define CXI_LE_LINK_DISABLE		(1 << 6)
#define CXI_LE_USE_ONCE			(1 << 10)
#define CXI_LE_NO_TRUNCATE		(1 << 11)
#define CXI_LE_OP_GET			(1 << 13)
#define CXI_LE_OP_PUT			(1 << 14)

/* APPEND and UNLINK. */
struct cxi_target_cmd {
	__u8 command;
	__u8 list;
	__le16 pte;
	__le16 flags;
	__le16 ct;
	__le16 buffer_id;
	__u8 lac;
	__u8 restart_seq;
	__le32 lkey;		/* ext: with CXI_BUFFER_LIST, the number of entries */
	__aligned_le64 start;
	__aligned_le64 length;
	__le32 min_free;
	__le32 match_id;
	__aligned_le64 match_bits;
	__aligned_le64 ignore_bits;
	__aligned_le64 base;		/* ext: the address by which peers name the first byte */
};

/* Event rings */

#define CXI_EQ_FIRST_SLOT	1
/* A ring of n slots holds n - CXI_EQ_SPARE_SLOTS events. */
#define CXI_EQ_SPARE_SLOTS	2

struct cxi_eq_header {
	__u8 reserved0[15];
	__u8 dropped;		/* device: 1 once the ring has overrun */
	__u8 reserved1[16];
	/* Ext, written by the owner. */
	__le32 rd_ptr;
	__le32 reserved2;
	__le32 arm_any;		/* change it to ask for one notification */
	__le32 arm_solicited;
	__u8 reserved3[16];
};

/* The type byte of an event holds a size code below the type. */
#define CXI_EVENT_TYPE_SHIFT	2
#define CXI_EVENT_TYPE_MASK	0x1f
#define CXI_EVENT_SIZE_32	2
#define CXI_EVENT_SIZE_64	3

enum cxi_event_type {
	CXI_EVENT_PUT = 0,
	CXI_EVENT_GET = 1,
	CXI_EVENT_ATOMIC = 2,
	CXI_EVENT_FETCH_ATOMIC = 3,
	CXI_EVENT_ACK = 9,
	CXI_EVENT_REPLY = 10,
	CXI_EVENT_NULL = 31,
};

enum cxi_return_code {
	CXI_RC_OK = 1,
	CXI_RC_UNDELIVERABLE = 2,
	CXI_RC_PT_DISABLED = 3,
	CXI_RC_DROPPED = 4,
	CXI_RC_PERM_VIOLATION = 5,
	CXI_RC_OP_VIOLATION = 6,
	CXI_RC_NO_SPACE = 16,
	CXI_RC_ENTRY_NOT_FOUND = 18,
	CXI_RC_NO_MATCHING_CONN = 23,
	CXI_RC_INVALID_DFA_FORMAT = 24,
	CXI_RC_VNI_NOT_FOUND = 25,
	CXI_RC_PTLTE_NOT_FOUND = 26,
	CXI_RC_INVALID_AC = 33,
	CXI_RC_PAGE_PERM_ERROR = 34,
	CXI_RC_NO_TRANSLATION = 36,
	CXI_RC_AMO_INVAL_OP_ERROR = 40,
	CXI_RC_AMO_ALIGN_ERROR = 41,
	CXI_RC_ILLEGAL_OP = 46,
	CXI_RC_CMD_INVALID_ARG = 50,
	CXI_RC_ADDR_OUT_OF_RANGE = 52,
	CXI_RC_CANCELED = 54,
	CXI_RC_AMO_LENGTH_ERROR = 58,
	CXI_RC_RESOURCE_BUSY = 60,
};

/* A 32-byte ACK or REPLY, then a 32-byte NULL_EVENT that carries the extensions. */
struct cxi_initiator_event {
	__aligned_le64 user_ptr;
	__le32 mlength;
	__le16 flags;
	__u8 type;
	__u8 reserved0;
	__le32 timestamp_ns;
	__le16 pte;		/* ext */
	__le16 reserved1;
	__u8 timestamp_sec[6];
	__u8 reserved2;
	__u8 return_code;
	__u8 reserved3[14];
	__u8 filler_type;
	__u8 status;		/* ext: numbered as enum ibv_wc_status */
	__aligned_le64 timestamp;	/* ext: nanoseconds */
	__le32 endpoint;	/* ext: the QPN */
	__u8 reserved4[3];
	__u8 valid;		/* non-zero, written last */
};

/* cxi_target_event.initiator */
#define CXI_INITIATOR_NID_MASK		0xfffff
/* cxi_target_event.ext_flags */
#define CXI_TARGET_HEADER_MASK		0x3	/* enum cxi_header_kind */
#define CXI_TARGET_RDMA			(1 << 2)
#define CXI_TARGET_GRH			(1 << 3)

/* The event of a receive whose mode is not CXI_BUFFER_DEVICE. */
struct cxi_target_event {
	__aligned_le64 header_data;
	__le32 initiator;
	__le16 pte;		/* the one that held the receive */
	__u8 type;
	__u8 list;
	__aligned_le64 match_bits;
	__le16 buffer_id;
	__le16 vni;
	__le32 timestamp_low;
	__le32 mlength;
	__le32 rlength;
	__le32 source;		/* ext: the sender's QPN */
	__u8 pkey_index;	/* ext */
	__u8 sl;		/* ext */
	__u8 ext_flags;
	__u8 status;		/* ext: numbered as enum ibv_wc_status */
	__aligned_le64 timestamp;	/* ext: nanoseconds */
	__le32 endpoint;	/* ext: the QPN */
	__u8 reserved[3];
	__u8 return_code;	/* non-zero, written last */
};

union cxi_event {
	struct cxi_initiator_event initiator;
	struct cxi_target_event target;
};

#endif /* CXIVERBS_HW_H */
