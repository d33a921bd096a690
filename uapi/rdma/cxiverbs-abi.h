/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR BSD-2-Clause */
/*
 * The driver data that cxiverbs adds to uverbs commands.
 *
 * Structures grow only at their ends. The kernel refuses a request with an
 * unknown comp_mask bit or flag, a non-zero reserved field or a non-zero tail,
 * and writes zero to the reserved fields of a response.
 */
#ifndef CXIVERBS_ABI_H
#define CXIVERBS_ABI_H

#include <linux/types.h>

#define CXIVERBS_ABI_VERSION		1

#define CXIVERBS_DEFAULT_SERVICE	1
#define CXIVERBS_DEFAULT_VNI		1

enum cxiverbs_traffic_class {
	CXIVERBS_TC_BEST_EFFORT = 0,
	CXIVERBS_TC_LOW_LATENCY = 1,
	CXIVERBS_TC_BULK_DATA = 2,
	CXIVERBS_TC_DEDICATED_ACCESS = 3,
};

/*
 * A ring in the caller's memory: zeroed, page-aligned, of 64-byte slots with
 * its header. The kernel pins it. Both fields are zero for a ring that the
 * object lacks.
 */
struct cxiverbs_ring {
	__aligned_u64 addr;
	__u32 slots;
	__u32 reserved;
};

/*
 * service_id 0 selects the caller's service that grants vni, and vni 0 the
 * service's first VNI. With both 0 the context has the default service.
 */
struct cxiverbs_alloc_ucontext {
	__u32 comp_mask;
	__u32 service_id;
	__u16 vni;
	__u16 reserved[3];
};

struct cxiverbs_alloc_ucontext_resp {
	__u32 comp_mask;
	__u32 interface_version;	/* the device's: major << 16 | minor */
	__aligned_u64 doorbell_offset;	/* to mmap struct cxi_doorbell_page */
	__aligned_u64 wake_offset;	/* to mmap struct cxi_wake_page */
	__u32 group;
	__u32 max_ptes;			/* above every PTE index */
	__u32 max_qp_wr;
	__u32 max_srq_wr;
	__u32 max_cqe;
	__u32 max_attached;		/* regions attached to one QP */
};

/* With service_id and vni both 0 the PD has what its context selected. */
struct cxiverbs_alloc_pd {
	__u32 comp_mask;
	__u32 service_id;
	__u16 vni;
	__u8 traffic_class;		/* if CXIVERBS_ALLOC_PD_TRAFFIC_CLASS */
	__u8 reserved[5];
};

enum cxiverbs_alloc_pd_mask {
	CXIVERBS_ALLOC_PD_TRAFFIC_CLASS = 1 << 0,
};

struct cxiverbs_alloc_pd_resp {
	__u32 comp_mask;
	__u32 service_id;
	__u16 vni;
	__u8 traffic_class;
	__u8 reserved[5];
};

enum cxiverbs_reg_mr_flags {
	/* Use the given key. Otherwise key is 0 and the kernel generates one. */
	CXIVERBS_REG_MR_CHOSEN_KEY = 1 << 0,
	/* Generate a key of 48 bits, not 32. */
	CXIVERBS_REG_MR_WIDE_KEY = 1 << 1,
	/* Leave the region off the PD's list: only QPs that attach it serve it. */
	CXIVERBS_REG_MR_DETACHED = 1 << 2,
};

struct cxiverbs_reg_mr {
	__u32 flags;
	__u16 vni;			/* 0, or the PD's */
	__u16 reserved;
	__aligned_u64 key;
};

/* Also the response to re-registration. The standard rkey is 0 if key does not fit it. */
struct cxiverbs_reg_mr_resp {
	__aligned_u64 key;
	__aligned_u64 wire_key;		/* key << 16 | VNI */
	__aligned_u64 lkey64;		/* lkey << 3 | LAC */
	__aligned_u64 device_addr;	/* of the first byte, in that LAC */
};

/* Also the request to resize. The ring has at least cqe + CXI_EQ_SPARE_SLOTS slots. */
struct cxiverbs_create_cq {
	__u32 comp_mask;
	__u32 reserved;
	struct cxiverbs_ring ring;
};

struct cxiverbs_create_cq_resp {
	__u32 comp_mask;
	__u32 eq;
};

enum cxiverbs_qp_type {
	CXIVERBS_QPT_NONE = 0,
	CXIVERBS_QPT_RU = 1,		/* reliable unconnected */
};

struct cxiverbs_create_qp {
	__u32 comp_mask;
	__u32 driver_qp_type;		/* with IB_QPT_DRIVER: enum cxiverbs_qp_type */
	struct cxiverbs_ring txq;
	struct cxiverbs_ring tgq;	/* with an SRQ, it only attaches regions */
};

struct cxiverbs_create_qp_resp {
	__u32 comp_mask;
	__u32 pte;
	__u16 txq_bell;
	__u16 tgq_bell;
	__u16 vni;
	__u16 reserved;
};

/* Also the request to modify, where the ring is given with IB_SRQ_MAX_WR only. */
struct cxiverbs_create_srq {
	__u32 comp_mask;
	__u32 reserved;
	struct cxiverbs_ring tgq;
};

struct cxiverbs_create_srq_resp {
	__u32 comp_mask;
	__u32 pte;			/* also the XRC SRQ number */
	__u16 tgq_bell;
	__u16 vni;
	__u32 reserved;
};

/* Driver-specific uverbs objects, methods and attributes have this bit in their ids. */
#define CXIVERBS_ID_BASE		(1U << 12)

enum cxiverbs_query_context_attrs {
	/* Out: struct cxiverbs_alloc_ucontext_resp */
	CXIVERBS_ATTR_QUERY_CONTEXT_RESP = CXIVERBS_ID_BASE,
};

/* An allocation of device memory, and where its context can mmap all its pages. */
struct cxiverbs_dm_info {
	__aligned_u64 offset;
	__aligned_u64 length;		/* as it was asked for */
};

/* The method of CXIVERBS_OBJECT_DM. */
enum cxiverbs_dm_methods {
	/* In: HANDLE. Out: INFO. */
	CXIVERBS_METHOD_DM_QUERY = CXIVERBS_ID_BASE,
};

enum cxiverbs_dm_attrs {
	CXIVERBS_ATTR_DM_INFO = CXIVERBS_ID_BASE,	/* struct cxiverbs_dm_info */
	CXIVERBS_ATTR_DM_HANDLE = CXIVERBS_ID_BASE + 30,	/* a UVERBS_OBJECT_DM */
};

/*
 * Services: what a job may use. Their methods need a context and no handle.
 *
 * Creating a PD, CQ or XRCD fails with EPERM unless the selected service
 * exists, is enabled, has the caller as a member, and grants the VNI and the
 * traffic class. Creating anything past one of its limits fails with EDQUOT.
 */

/* The kernel's own service. It can be queried, and neither selected nor changed. */
#define CXIVERBS_KERNEL_SERVICE		0

#define CXIVERBS_SERVICE_MAX_RANGES	32
#define CXIVERBS_SERVICE_MAX_MEMBERS	32
#define CXIVERBS_SERVICE_RESOURCES	16

struct cxiverbs_vni_range {
	__u16 first;
	__u16 last;
};

enum cxiverbs_member_type {
	CXIVERBS_MEMBER_EVERYONE = 1,	/* id is 0 */
	CXIVERBS_MEMBER_UID = 2,	/* the effective user */
	CXIVERBS_MEMBER_GID = 3,	/* the effective group or a supplementary one */
	CXIVERBS_MEMBER_NETNS = 4,	/* a network namespace, by its SO_NETNS_COOKIE */
	CXIVERBS_MEMBER_CGROUP = 5,	/* a cgroup v2 and those below it, by its inode number */
};

struct cxiverbs_member {
	__u32 type;			/* enum cxiverbs_member_type */
	__u32 reserved;
	__aligned_u64 id;
};

/*
 * Indices of limits and used. The others are reserved. The objects of /dev/cxiN
 * count too: LNIs as contexts, PIDs as domains, and mappings as regions.
 */
enum cxiverbs_resource {
	CXIVERBS_RESOURCE_CONTEXTS = 0,
	CXIVERBS_RESOURCE_DOMAINS = 1,	/* PDs and XRCDs */
	CXIVERBS_RESOURCE_PTES = 2,	/* QPs and SRQs */
	CXIVERBS_RESOURCE_CMDQS = 3,	/* their rings */
	CXIVERBS_RESOURCE_EQS = 4,	/* CQs */
	CXIVERBS_RESOURCE_LES = 5,	/* the receives and tags that QPs and SRQs have room for */
	CXIVERBS_RESOURCE_MRS = 6,	/* regions and windows */
	CXIVERBS_RESOURCE_TXQS = 7,	/* the command queues that transmit */
	CXIVERBS_RESOURCE_TGQS = 8,	/* the command queues of targets */
	CXIVERBS_RESOURCE_CTS = 9,	/* counting events */
	CXIVERBS_RESOURCE_TLES = 10,	/* triggered operations */
	CXIVERBS_RESOURCE_DM_PAGES = 11,	/* device memory, in pages of 4 KiB */
};

enum cxiverbs_service_flags {
	/* It admits nobody until it is enabled. */
	CXIVERBS_SERVICE_DISABLED = 1 << 0,
	/* Its VNIs may be ones that other services have. */
	CXIVERBS_SERVICE_SHARE_VNIS = 1 << 1,
	/*
	 * The calling context holds it, and it is destroyed when the last
	 * context that holds it is closed. If an equal service is held
	 * already, the context joins its holders and gets its id.
	 */
	CXIVERBS_SERVICE_HELD = 1 << 2,
	/* With HELD: it is always a new service, which no other context joins. */
	CXIVERBS_SERVICE_EXCLUSIVE = 1 << 4,
	/* This, shifted left by a resource, allows none of it. Its limit is then 0. */
	CXIVERBS_SERVICE_NONE_OF = 1 << 16,
};

/*
 * The entries past each count are reserved. A service that is being set up
 * through /dev/cxiN can be reported with no range or no member.
 */
struct cxiverbs_service {
	__u32 flags;			/* enum cxiverbs_service_flags */
	__u32 traffic_classes;		/* 1 << class for each; the lowest is the default */
	__u32 num_ranges;		/* at least 1 */
	__u32 num_members;		/* at least 1 */
	__u32 limits[CXIVERBS_SERVICE_RESOURCES];	/* 0 for none */
	/* They do not overlap, and the first VNI of the first is the default. */
	struct cxiverbs_vni_range ranges[CXIVERBS_SERVICE_MAX_RANGES];
	/* A process that matches any of them is a member. */
	struct cxiverbs_member members[CXIVERBS_SERVICE_MAX_MEMBERS];
};

struct cxiverbs_service_status {
	__u32 id;
	__u32 holders;			/* with CXIVERBS_SERVICE_HELD */
	__u32 used[CXIVERBS_SERVICE_RESOURCES];
};

/* The device's counts start again from 0 when it is reset. */
struct cxiverbs_service_counters {
	__aligned_u64 tx_bytes;
	__aligned_u64 rx_bytes;
	__aligned_u64 device_refusals;
	__aligned_u64 driver_refusals;
};

/* What is in use beyond a new limit stays, and nothing more is given. */
struct cxiverbs_service_limits {
	__u32 mask;			/* 1 << resource for each that changes */
	__u32 limits[CXIVERBS_SERVICE_RESOURCES];	/* 0 for none, and outside the mask */
};

enum cxiverbs_objects {
	CXIVERBS_OBJECT_SERVICE = CXIVERBS_ID_BASE,
	CXIVERBS_OBJECT_DM,
};

/*
 * All but the query need CAP_NET_ADMIN in the initial user namespace. An id
 * that does not exist is ENOENT. The device never gives out an id twice.
 */
enum cxiverbs_service_methods {
	/*
	 * In: SPEC. Out: ID. EADDRINUSE if another service has one of the VNIs,
	 * ENOSPC if there are too many services.
	 */
	CXIVERBS_METHOD_SERVICE_CREATE = CXIVERBS_ID_BASE,
	/* In: ID. It also revokes. EINVAL for the kernel's and the default service. */
	CXIVERBS_METHOD_SERVICE_DESTROY,
	/* In: ID. EINVAL for the kernel's service. */
	CXIVERBS_METHOD_SERVICE_ENABLE,
	/*
	 * In: ID. It also revokes: the QPs of every PD and XRCD in the service are
	 * in error, for good, when it returns. EINVAL for the kernel's service.
	 */
	CXIVERBS_METHOD_SERVICE_DISABLE,
	/*
	 * In: ID. Out: SPEC and STATUS of the first service with at least that
	 * id. Without CAP_NET_ADMIN, only the caller's services are seen.
	 * COUNTERS is optional.
	 */
	CXIVERBS_METHOD_SERVICE_QUERY,
	/* In: ID, LIMITS. EINVAL for the kernel's service. */
	CXIVERBS_METHOD_SERVICE_SET_LIMITS,
};

enum cxiverbs_service_attrs {
	CXIVERBS_ATTR_SERVICE_ID = CXIVERBS_ID_BASE,	/* __u32 */
	CXIVERBS_ATTR_SERVICE_SPEC,			/* struct cxiverbs_service */
	CXIVERBS_ATTR_SERVICE_STATUS,			/* struct cxiverbs_service_status */
	CXIVERBS_ATTR_SERVICE_COUNTERS,			/* struct cxiverbs_service_counters */
	CXIVERBS_ATTR_SERVICE_LIMITS,			/* struct cxiverbs_service_limits */
};

#endif /* CXIVERBS_ABI_H */
