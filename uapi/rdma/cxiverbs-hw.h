/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR BSD-2-Clause */
/*
 * What user space reads and writes in a CXI NIC's rings and doorbell page.
 *
 * Documentation/device-interface.rst gives the rules. "Ext" marks what the
 * device adds to Cassini's formats. Reserved fields are written as zero.
 *
 * tools/docs/header writes this file from src/proto.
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
	__le32 state;			/* Device: enum cxi_doorbell_state. */
	__le32 crowded;			/* Device: non-zero while waiters should yield. */
	__u8 reserved0[56];
	__u8 summary[64];		/* One for every CXI_BELLS_PER_SUMMARY bells. */
	__u8 reserved1[1920];
	__u8 bell[2048];
};

/* The page of BAR0 that every context maps. */
struct cxi_wake_page {
	__le32 wake;			/* Takes a group's number: poll its doorbells. */
	__le32 yield;			/* The same, and the writer offers its CPU. */
	__le32 clock_lo;		/* Device: the clock of timestamps, or 0 before 1.1. */
	__le32 clock_hi;
};

/* Command rings */

#define CXI_CMDQ_FIRST_SLOT	4

/* The ring's owner writes wr_ptr, and the device the rest. */
struct cxi_cmdq_header {
	__le16 rd_ptr16;		/* The low bits of the read pointer. */
	__le16 rejected;		/* The number of commands refused, modulo 2^16. */
	__u8 fail_command;		/* The first byte of the last command refused. */
	__u8 reserved0;
	__u8 return_code;		/* Why it was refused. */
	__u8 reserved1;
	__le32 rd_ptr;			/* Ext: written after the members above. */
	__u8 reserved2[52];
	__le32 wr_ptr;			/* Ext: the slot after the last command. */
	__u8 reserved3[188];
};

/* The first byte of a command: its type, size and opcode. */
enum cxi_command {
	CXI_CMD_PADDING = 0x00,		/* Fills a slot and does nothing. */
	CXI_CMD_NOOP = 0x07,		/* Does nothing. */
	/* Holds later commands back until all earlier ones have completed. */
	CXI_CMD_FENCE = 0x17,
	CXI_CMD_PUT = 0x15,		/* SEND or WRITE. */
	CXI_CMD_GET = 0x25,		/* READ. */
	CXI_CMD_ATOMIC = 0x49,		/* An atomic with no result. It has two slots. */
	/* An atomic that returns the old value. It has two slots. */
	CXI_CMD_FETCHING_ATOMIC = 0x59,
	CXI_CMD_APPEND = 0x87,		/* Links a list entry. */
	CXI_CMD_UNLINK = 0xb7,		/* Removes a persistent list entry. */
	CXI_CMD_FLUSH = 0xe5,		/* Ext: makes earlier writes to a region visible. */
	CXI_CMD_BIND = 0x37,		/* Ext: binds a window. */
	CXI_CMD_REGISTER = 0x47,	/* Ext: gives pages to a fast-registration MD. */
	/* Ext: invalidates a type 2 window or a fast-registration MD. */
	CXI_CMD_INVALIDATE = 0x57,
	CXI_CMD_TAG_APPEND = 0xc7,	/* Ext: links a tagged buffer. */
	/* Ext: removes a tagged buffer that no message has matched. */
	CXI_CMD_TAG_UNLINK = 0xd7,
	/* Ext: only says how many unexpected messages the owner has dealt with. */
	CXI_CMD_TAG_SYNC = 0xe7,
};

/* Ext: how a command names its buffer. */
enum cxi_buffer_mode {
	CXI_BUFFER_DEVICE = 0,		/* By LAC and device address, as on Cassini. */
	CXI_BUFFER_KEYED = 1,		/* By lkey and virtual address. */
	CXI_BUFFER_LIST = 2,		/* By a list of Sge in extension slots. */
	CXI_BUFFER_INLINE = 3,		/* The data is in extension slots. */
};

/* Ext: whether a message's header_data holds immediate data or a key to invalidate. */
enum cxi_header_kind {
	CXI_HEADER_PLAIN = 0,		/* Nothing that verbs report. */
	CXI_HEADER_IMM32 = 1,		/* An immediate in its first four bytes. */
	CXI_HEADER_IMM64 = 2,		/* A 64-bit immediate. */
	CXI_HEADER_INVALIDATE = 3,	/* A logical key that the target invalidates. */
};

/* Access rights, numbered as in verbs. */
enum cxi_access {
	CXI_ACCESS_LOCAL_WRITE = 1 << 0,
	CXI_ACCESS_REMOTE_WRITE = 1 << 1,
	CXI_ACCESS_REMOTE_READ = 1 << 2,
	CXI_ACCESS_REMOTE_ATOMIC = 1 << 3,
	CXI_ACCESS_BIND = 1 << 4,
	CXI_ACCESS_FLUSH_GLOBAL = 1 << 8,
};

/* Ext: an entry of a gather or scatter list. */
struct cxi_sge {
	__aligned_le64 addr;		/* The virtual address. */
	__le32 length;			/* The length. An entry of length 0 is not checked. */
	__le32 lkey;			/* The MD. */
};

#define CXI_AV_GRH		(1 << 0)	/* Packets carry a global route header. */

/* Ext: the path to a port. */
struct cxi_av {
	__u8 dgid[16];			/* With grh, the destination's GID, in network order. */
	__le32 flow_label;		/* With grh, the flow label. */
	__le16 dlid;			/* The destination's LID. */
	__u8 sl;			/* The service level. */
	__u8 flags;			/* CXI_AV_* */
	__u8 traffic_class;		/* With grh, the traffic class. */
	__u8 hop_limit;			/* With grh, the hop limit. */
	__u8 sgid_index;		/* With grh, the index of the source's GUID. */
	/* The low bits of the source's LID, as many as the port's LMC. Since version 1.3. */
	__u8 src_path_bits;
	__le32 reserved;
};

/* Ext: the first extension slot of a command with CXI_DMA_ADDRESSED. */
struct cxi_address_slot {
	struct cxi_av av;		/* Unconnected transports: the path. */
	__le32 endpoint;		/* Unconnected transports: the destination's endpoint. */
	/* Datagrams: the Q_Key. With its top bit set, the PTE's own is sent. */
	__le32 qkey;
	__le32 shared_list;		/* XRC: the index of the target's shared PTE. */
	__le16 pkey_index;		/* GSI: the index of the P_Key. */
	__u8 reserved[18];
};

/* cxi_dma_cmd.slots and cxi_key_cmd.slots: the number of extension slots */
#define CXI_DMA_SLOTS_SHIFT	5
/* cxi_dma_cmd.flags and cxi_key_cmd.flags */
#define CXI_DMA_SEND_DISABLE	(1 << 3)
#define CXI_DMA_SUCCESS_DISABLE	(1 << 4)
#define CXI_DMA_MODE_SHIFT	14	/* Ext: enum cxi_buffer_mode. */
/* cxi_dma_cmd.ext_flags */
#define CXI_DMA_RDMA		(1 << 11)
#define CXI_DMA_SOLICITED	(1 << 12)
#define CXI_DMA_FENCE		(1 << 13)
#define CXI_DMA_ADDRESSED	(1 << 14)
/* cxi_dma_cmd.header_kind */
#define CXI_DMA_HEADER_SHIFT	20	/* Ext: enum cxi_header_kind. */
/* header_data of CXI_CMD_FLUSH */
#define CXI_FLUSH_GLOBAL	(1 << 0)
#define CXI_FLUSH_PERSISTENT	(1 << 1)
#define CXI_FLUSH_WHOLE_REGION	(1 << 8)

/* PUT, GET and FLUSH, and the first slot of an atomic. */
struct cxi_dma_cmd {
	__u8 command;			/* The command. */
	__u8 slots;			/* See CXI_DMA_SLOTS_SHIFT. */
	__le16 flags;			/* CXI_DMA_*_DISABLE and the buffer's mode. */
	__le32 dfa;			/* Cassini's; this device does not use it. */
	__aligned_le64 remote_offset;	/* The address in the matched entry. Ext: the top 8 bits. */
	__aligned_le64 local_addr;	/* The buffer's address. Ext: the top 7 bits. */
	/* The length of the message; with a list, the sum of its lengths. */
	__le32 request_len;
	__le16 ext_flags;		/* CXI_DMA_RDMA and the flags after it. */
	/* The queue's EQ, or 0 for no event on success. Ext: the top 5 bits. */
	__le16 eq;
	__le32 header_kind;		/* See CXI_DMA_HEADER_SHIFT. */
	/* Ext, in place of Cassini's initiator: the buffer's lkey, or the length of its list. */
	__le32 lkey;
	/* The key, shifted left by 16. The device replaces the low 16 bits with the VNI. */
	__aligned_le64 match_bits;
	__aligned_le64 header_data;	/* Delivered in the target's event. */
	__aligned_le64 user_ptr;	/* Returned in the initiator's event. */
};

#define CXI_AMO_OP_SUM		2
#define CXI_AMO_OP_SWAP		10
#define CXI_AMO_OP_CSWAP	11
#define CXI_AMO_TYPE_U64	7

/* The second slot of an atomic. It does not count as an extension slot. */
struct cxi_amo_slot {
	/* In device mode, where the result goes; the buffer then holds the operand. */
	__aligned_le64 local_write_addr;
	__u8 atomic_op;			/* The operation. */
	__u8 atomic_type;		/* The operand type: 7. */
	__u8 cswap_op;			/* The comparison: 0, for equality. */
	__u8 reserved0;
	__u8 write_lac;			/* The result's address context: 0. */
	__u8 reserved1[3];
	__aligned_le64 compare;		/* The value to compare with. */
	__aligned_le64 reserved2;
	/* Ext: the operand in the other modes, where the buffer takes the result. */
	__aligned_le64 operand;
	__u8 reserved3[24];
};

/* Ext: BIND, INVALIDATE and, for privileged groups only, REGISTER. */
struct cxi_key_cmd {
	__u8 command;			/* The command. */
	__u8 slots;			/* See CXI_DMA_SLOTS_SHIFT. */
	__le16 flags;			/* CXI_DMA_*_DISABLE */
	__le16 access;			/* BIND, REGISTER: the rights. */
	/* REGISTER: the base-2 logarithm of the page size, from 12 to 21. */
	__u8 page_shift;
	__u8 reserved0;
	/* BIND, REGISTER: the address by which the first byte is then named. */
	__aligned_le64 base;
	/* BIND: the first byte's address in the region. REGISTER: a one-level page table. */
	__aligned_le64 addr;
	__le32 offset;			/* REGISTER: the first byte's offset in the first page. */
	__le16 reserved1;
	__le16 eq;			/* The queue's EQ, or 0 for no event on success. */
	__le32 reserved2;
	__le32 lkey;			/* BIND: the region. */
	/* The new key, or the one to invalidate, shifted left by 16. */
	__aligned_le64 match_bits;
	/* BIND, REGISTER: the length. Binding a type 1 window to 0 bytes unbinds it. */
	__aligned_le64 length;
	__aligned_le64 user_ptr;	/* Returned in the event. */
};

/* cxi_target_cmd.list */
#define CXI_LE_SLOTS_SHIFT	2	/* Ext: the number of extension slots that follow. */
#define CXI_LE_MODE_SHIFT	5	/* Ext: enum cxi_buffer_mode. */
/* cxi_target_cmd.flags */
#define CXI_LE_UNLINK_DISABLE	(1 << 3)
#define CXI_LE_SUCCESS_DISABLE	(1 << 4)
#define CXI_LE_COMM_DISABLE	(1 << 5)
#define CXI_LE_LINK_DISABLE	(1 << 6)
#define CXI_LE_USE_ONCE		(1 << 10)
#define CXI_LE_NO_TRUNCATE	(1 << 11)
#define CXI_LE_OP_GET		(1 << 13)
#define CXI_LE_OP_PUT		(1 << 14)

/* APPEND and UNLINK. */
struct cxi_target_cmd {
	__u8 command;			/* The command. */
	__u8 list;			/* The priority list, 0, and CXI_LE_*_SHIFT. */
	__le16 pte;			/* The queue's own PTE. Ext: the top 5 bits. */
	__le16 flags;			/* CXI_LE_* */
	__le16 ct;			/* A counting event: 0. */
	__le16 buffer_id;		/* Returned in events, and names a region for UNLINK. */
	__u8 lac;			/* The buffer's address context: 0. */
	__u8 restart_seq;		/* Cassini's; this device does not use it. */
	__le32 lkey;			/* Ext: the buffer's lkey, or the length of its list. */
	__aligned_le64 start;		/* The buffer's address. Ext: the top 7 bits. */
	__aligned_le64 length;		/* The buffer's length, unless it is a list. */
	__le32 min_free;		/* Cassini's; this device does not use it. */
	/* The NID of the initiator to accept, or all ones for any. */
	__le32 match_id;
	__aligned_le64 match_bits;	/* The key, shifted left by 16, and the VNI. */
	__aligned_le64 ignore_bits;	/* The match bits that are not compared. */
	/* Ext: the address by which peers name a region's first byte. */
	__aligned_le64 base;
};

#define CXI_MAX_TAGS		32768
/* cxi_tag_cmd.flags */
#define CXI_TAG_SIGNALED	(1 << 0)

/* Ext: TAG_APPEND, TAG_UNLINK and TAG_SYNC, since version 1.5. */
struct cxi_tag_cmd {
	__u8 command;			/* TagAppend, TagUnlink or TagSync. */
	__u8 list;			/* See CXI_LE_*_SHIFT. */
	__le16 pte;			/* The queue's own PTE. */
	__le16 flags;			/* CXI_TAG_SIGNALED */
	__le16 reserved0;
	/* Returned in events, and names the buffer for TagUnlink. */
	__le16 buffer_id;
	__le16 reserved1;
	__le32 lkey;			/* The buffer's lkey, or the length of its list. */
	__aligned_le64 start;		/* The buffer's address. */
	__le32 length;			/* The buffer's length, unless it is a list. */
	__le32 reserved2;
	/* How many Unexpected events the owner has dealt with, modulo 2^32. */
	__le32 unexpected;
	__le32 reserved3;
	__aligned_le64 tag;		/* The tag. */
	__aligned_le64 ignore_bits;	/* The bits of a tag that are not compared. */
	__aligned_le64 user_ptr;	/* Returned in the header_data of the command's event. */
};

/* Event rings */

#define CXI_EQ_FIRST_SLOT	1
/* A ring of n slots holds n - CXI_EQ_SPARE_SLOTS events. */
#define CXI_EQ_SPARE_SLOTS	2

/* The device writes dropped, and the ring's owner the rest. */
struct cxi_eq_header {
	__u8 reserved0[15];
	__u8 dropped;			/* 1 once the ring has overrun. */
	__u8 reserved1[16];
	__le32 rd_ptr;			/* Ext: the slot of the oldest unread event. */
	__le32 reserved2;
	__le32 arm_any;			/* Ext: change it to ask for one notification. */
	__le32 arm_solicited;		/* Ext: the same, for a solicited event. */
	__u8 reserved3[16];
};

/* The type byte of an event holds a size code below the type. */
#define CXI_EVENT_TYPE_SHIFT	2
#define CXI_EVENT_TYPE_MASK	0x1f
#define CXI_EVENT_SIZE_32	2
#define CXI_EVENT_SIZE_64	3

/* The type of an event in an EQ: which operation ended, and on which side. */
enum cxi_event_type {
	CXI_EVENT_PUT = 0,		/* At the target: a SEND or a WRITE. */
	CXI_EVENT_GET = 1,		/* At the target: a READ. */
	CXI_EVENT_ATOMIC = 2,		/* At the target: an atomic. */
	CXI_EVENT_FETCH_ATOMIC = 3,	/* At the target: a fetching atomic. */
	/* At the initiator: a command that returns no data has ended. */
	CXI_EVENT_ACK = 9,
	/* At the initiator: a GET or a fetching atomic has ended. */
	CXI_EVENT_REPLY = 10,
	/* Ext: at a shared PTE that matches tags, a SEND or a TagCommand. */
	CXI_EVENT_TAG = 30,
	CXI_EVENT_NULL = 31,		/* Filler, which the reader skips. */
};

/* The result of a command or a message: those of Cassini's return codes that this device has. */
enum cxi_return_code {
	CXI_RC_OK = 1,			/* Success. */
	/* The port is down, there is no route, or the partitions differ. */
	CXI_RC_UNDELIVERABLE = 2,
	CXI_RC_PT_DISABLED = 3,		/* The PTE's state does not allow it. */
	CXI_RC_DROPPED = 4,		/* The message is longer than the path allows. */
	/* It names a resource, VNI or key that is not the caller's. */
	CXI_RC_PERM_VIOLATION = 5,
	/* The operation is not allowed on this queue, entry or memory. */
	CXI_RC_OP_VIOLATION = 6,
	/* A Portals search found no header, or a drop count was wrong. */
	CXI_RC_NO_MATCH = 8,
	CXI_RC_NO_SPACE = 16,		/* The receive is too short, or the list is full. */
	CXI_RC_ENTRY_NOT_FOUND = 18,	/* No list entry matches. */
	CXI_RC_NO_MATCHING_CONN = 23,	/* The PTE has another peer or another transport. */
	/* The command lacks the address slot that its transport needs. */
	CXI_RC_INVALID_DFA_FORMAT = 24,
	CXI_RC_VNI_NOT_FOUND = 25,	/* The endpoint is not in the sender's VNI. */
	CXI_RC_PTLTE_NOT_FOUND = 26,	/* There is no such endpoint. */
	CXI_RC_PTLTE_SW_MANAGED = 27,	/* The Portals PTE is managed by software. */
	/* The sender could not read the data of a Portals message. */
	CXI_RC_SOURCE_ERROR = 28,
	CXI_RC_INVALID_AC = 33,		/* The lkey or device address names no MD of this domain. */
	CXI_RC_PAGE_PERM_ERROR = 34,	/* The MD lacks the right. */
	CXI_RC_NO_TRANSLATION = 36,	/* The page table or the IOMMU has no entry. */
	CXI_RC_AMO_INVAL_OP_ERROR = 40,	/* The atomic's operation or type is not supported. */
	CXI_RC_AMO_ALIGN_ERROR = 41,	/* The atomic's address is not a multiple of 8. */
	CXI_RC_ILLEGAL_OP = 46,		/* The command is unknown. */
	CXI_RC_CMD_ALIGN_ERROR = 49,	/* A Portals command is not aligned to its size. */
	CXI_RC_CMD_INVALID_ARG = 50,	/* A field of the command is out of range. */
	CXI_RC_ADDR_OUT_OF_RANGE = 52,	/* The range is not inside the MD or the list entry. */
	CXI_RC_CANCELED = 54,		/* The request was flushed. */
	CXI_RC_AMO_LENGTH_ERROR = 58,	/* The atomic's length is not 8. */
	CXI_RC_RESOURCE_BUSY = 60,	/* The key is in use. */
};

/* A 32-byte ACK or REPLY, then a 32-byte NULL_EVENT that carries the extensions. */
struct cxi_initiator_event {
	__aligned_le64 user_ptr;	/* From the command. */
	__le32 mlength;			/* The length of the message. */
	__le16 flags;			/* Cassini's; this device does not use it. */
	__u8 type;			/* See CXI_EVENT_TYPE_SHIFT. */
	__u8 reserved0;
	__le32 timestamp_ns;		/* The nanoseconds of the time. */
	__le16 pte;			/* Ext: the queue's PTE. */
	__le16 reserved1;
	__u8 timestamp_sec[6];		/* The seconds of the time. */
	__u8 reserved2;
	__u8 return_code;		/* The result. */
	__u8 reserved3[14];
	__u8 filler_type;		/* The type byte of the NULL_EVENT. */
	__u8 status;			/* Ext: numbered as enum ibv_wc_status. */
	__aligned_le64 timestamp;	/* Ext: the time in nanoseconds. */
	__le32 endpoint;		/* Ext: the queue's endpoint. */
	__u8 reserved4[3];
	__u8 valid;			/* Not zero, and written last. */
};

/* cxi_target_event.initiator */
#define CXI_INITIATOR_NID_MASK	0xfffff
/* cxi_target_event.ext_flags */
#define CXI_TARGET_HEADER_MASK	0x3	/* enum cxi_header_kind */
/* Ext: a WRITE with immediate consumed the receive. */
#define CXI_TARGET_RDMA		(1 << 2)
/* Ext: the buffer begins with a global route header. */
#define CXI_TARGET_GRH		(1 << 3)
#define CXI_TARGET_UNLINKED	(1 << 4)	/* In list. */

/* The event of a receive whose mode is not CXI_BUFFER_DEVICE. */
struct cxi_target_event {
	__aligned_le64 header_data;	/* From the command. */
	/* The sender's NID, which is its LID, stamped by the device. */
	__le32 initiator;
	__le16 pte;			/* The PTE that held the entry. Ext: the top 5 bits. */
	__u8 type;			/* See CXI_EVENT_TYPE_SHIFT. */
	__u8 list;			/* The list, and Cassini's flags. */
	__aligned_le64 match_bits;	/* The message's match bits. */
	__le16 buffer_id;		/* From the entry. */
	__le16 vni;			/* The message's VNI. */
	__le32 timestamp_low;		/* Cassini's form of the time. */
	/* The bytes delivered; for a datagram, with the 40 before it. */
	__le32 mlength;
	__le32 rlength;			/* The length of the message. */
	__le32 source;			/* Ext: the sender's endpoint, stamped by the device. */
	__u8 pkey_index;		/* Ext: the index of the P_Key that matched. */
	__u8 sl;			/* Ext: the service level. */
	__u8 ext_flags;			/* CXI_TARGET_* */
	__u8 status;			/* Ext: numbered as enum ibv_wc_status. */
	__aligned_le64 timestamp;	/* Ext: the time in nanoseconds. */
	/* Ext, in place of Cassini's lpe_stat: the endpoint that the message was sent to. */
	__le32 endpoint;
	/* Ext: the path bits of the LID that the message was sent to. Since version 1.3. */
	__u8 dlid_path_bits;
	__u8 reserved[2];
	__u8 return_code;		/* Not zero, and written last. */
};

/* What a Tag event reports. */
enum cxi_tag_event_kind {
	CXI_TAG_KIND_NO_TAG = 0,	/* A receive has taken a message without a tag. */
	/* A receive has taken a message that matched no tagged buffer. */
	CXI_TAG_KIND_UNEXPECTED = 1,
	CXI_TAG_KIND_MATCHED = 2,	/* A message has matched a tagged buffer. */
	/* The data of a message that had matched is in its buffer, or will never be. */
	CXI_TAG_KIND_DELIVERED = 3,
	CXI_TAG_KIND_MATCHED_AND_DELIVERED = 4,	/* Both at once. */
	CXI_TAG_KIND_APPENDED = 5,	/* TagAppend was executed. */
	CXI_TAG_KIND_UNLINKED = 6,	/* TagUnlink was executed. */
	CXI_TAG_KIND_SYNCHRONIZED = 7,	/* TagSync was executed. */
};

/* cxi_tag_event.flags */
#define CXI_TAG_EVENT_KIND_MASK	0xf
#define CXI_TAG_EVENT_SYNC_REQUIRED	(1 << 4)
#define CXI_TAG_EVENT_UNSIGNALED	(1 << 5)

/* Ext: what a cxi_target_event of type CXI_EVENT_TAG has besides. */
struct cxi_tag_event {
	__u8 reserved0[36];
	/* In place of rlength: the user data of a message that has just matched. */
	__le32 context;
	__u8 reserved1[21];
	__u8 flags;			/* CXI_TAG_EVENT_* */
	__le16 reserved2;
};

/* A slot of an event ring. */
union cxi_event {
	struct cxi_initiator_event initiator;
	struct cxi_target_event target;
};

#endif /* CXIVERBS_HW_H */
