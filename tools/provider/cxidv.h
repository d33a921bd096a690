/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Direct verbs for cxiverbs devices: what CXI has beyond standard verbs.
 * See cxidv(7).
 *
 * Calls that return a pointer return NULL and set errno on failure. The others
 * return 0 or an errno value. An object of another provider is EOPNOTSUPP, and
 * so is an unknown comp_mask bit or flag. Input structures grow behind
 * comp_mask bits; output structures grow at their ends, and inlen is the size
 * that the caller knows.
 */
#ifndef CXIDV_H
#define CXIDV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The device */

/* Whether a device belongs to this provider. */
bool cxidv_is_supported(struct ibv_device *device);

enum cxidv_device_caps {
	CXIDV_DEVICE_CAP_RU = 1 << 0,
	CXIDV_DEVICE_CAP_IMM64 = 1 << 1,
	CXIDV_DEVICE_CAP_ATTACH = 1 << 2,
};

/* The device's CXI features and limits, from cxidv_query_device(). */
struct cxidv_device_attr {
	uint64_t comp_mask;
	uint64_t caps;			/* enum cxidv_device_caps */
	uint64_t max_key;
	uint32_t interface_version;	/* major << 16 | minor */
	uint32_t max_inline_data;
	uint32_t max_attached_mr;	/* on one QP */
	uint32_t reserved;
};

int cxidv_query_device(struct ibv_context *context,
		       struct cxidv_device_attr *attr, size_t inlen);

/* Services and VNIs */

/* The service and the VNI that cxidv_open_device() asks for. */
struct cxidv_context_attr {
	uint64_t comp_mask;
	uint32_t service_id;		/* 0: the caller's service that grants vni */
	uint32_t vni;			/* 0: the service's first */
};

/* Opens the device in the given service, whatever the environment selects. */
struct ibv_context *cxidv_open_device(struct ibv_device *device,
				      const struct cxidv_context_attr *attr);

enum cxidv_traffic_class {
	CXIDV_TC_BEST_EFFORT = 0,
	CXIDV_TC_LOW_LATENCY = 1,
	CXIDV_TC_BULK_DATA = 2,
	CXIDV_TC_DEDICATED_ACCESS = 3,
};

enum cxidv_pd_init_attr_mask {
	CXIDV_PD_INIT_ATTR_TRAFFIC_CLASS = 1 << 0,
};

/*
 * The service, VNI and traffic class that cxidv_alloc_pd() asks for. With service_id and vni
 * both 0 the PD has what its context selected.
 */
struct cxidv_pd_init_attr {
	uint64_t comp_mask;		/* enum cxidv_pd_init_attr_mask */
	uint32_t service_id;		/* 0: the caller's service that grants vni */
	uint32_t vni;			/* 0: the service's first */
	uint32_t traffic_class;		/* enum cxidv_traffic_class */
	uint32_t reserved;
};

struct ibv_pd *cxidv_alloc_pd(struct ibv_context *context,
			      const struct cxidv_pd_init_attr *attr);

/* A PD's service, VNI and traffic class, from cxidv_query_pd(). */
struct cxidv_pd_attr {
	uint64_t comp_mask;
	uint32_t service_id;
	uint32_t vni;
	uint32_t traffic_class;
	uint32_t reserved;
};

int cxidv_query_pd(struct ibv_pd *pd, struct cxidv_pd_attr *attr, size_t inlen);

/* The resource_type that a parent domain's allocator is given. */
enum cxidv_res_type {
	CXIDV_RES_TYPE_SQ = 1,
	CXIDV_RES_TYPE_RQ = 2,
	CXIDV_RES_TYPE_SRQ = 3,
	CXIDV_RES_TYPE_CQ = 4,
};

/* Regions */

enum cxidv_mr_flags {
	/* No QP serves the region until cxidv_attach_mr(). */
	CXIDV_MR_DETACHED = 1 << 0,
	/* Generate a key of 48 bits, not 32. Not with CXIDV_MR_INIT_ATTR_KEY. */
	CXIDV_MR_WIDE_KEY = 1 << 1,
};

enum cxidv_mr_init_attr_mask {
	CXIDV_MR_INIT_ATTR_KEY = 1 << 0,
	CXIDV_MR_INIT_ATTR_IOVA = 1 << 1,
	CXIDV_MR_INIT_ATTR_VNI = 1 << 2,
};

/* The memory, rights and remote key that cxidv_reg_mr() asks for. */
struct cxidv_mr_init_attr {
	uint64_t comp_mask;		/* enum cxidv_mr_init_attr_mask */
	void *addr;
	size_t length;
	uint32_t access;		/* enum ibv_access_flags */
	uint32_t flags;			/* enum cxidv_mr_flags */
	uint64_t key;			/* by default, generated */
	uint64_t iova;			/* by default, addr */
	uint32_t vni;			/* fail with EPERM unless it is the PD's */
	uint32_t reserved;
};

/*
 * Registers a region, which can have a chosen or 48-bit remote key, or be detached. The
 * result's rkey is 0 if the key has more than 32 bits. Free it with ibv_dereg_mr().
 */
struct ibv_mr *cxidv_reg_mr(struct ibv_pd *pd, const struct cxidv_mr_init_attr *attr);

/* A region's keys and device address, from cxidv_query_mr(). */
struct cxidv_mr_attr {
	uint64_t comp_mask;
	uint64_t key;			/* what peers name it by */
	uint64_t wire_key;		/* key << 16 | VNI */
	uint64_t lkey64;		/* lkey << 3 | LAC */
	uint64_t device_addr;		/* of the first byte, in that LAC */
};

/* Gives a region's keys and device address, also for one from ibv_reg_mr(). */
int cxidv_query_mr(struct ibv_mr *mr, struct cxidv_mr_attr *attr, size_t inlen);

/*
 * Attaching lets peers reach a region through one QP, and detaching ends that.
 * Both wait for the device. If verdict is not NULL it receives the device's
 * return code (enum cxi_return_code), or 0 if the device gave none. access is
 * IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE or both, which also allows
 * atomics. It can only narrow the region's rights.
 */
int cxidv_attach_mr(struct ibv_qp *qp, struct ibv_mr *mr, unsigned int access,
		    uint32_t *verdict);
int cxidv_detach_mr(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t *verdict);

/* Names a verdict, or the vendor_err of a completion. */
const char *cxidv_return_code_str(uint32_t code);

/* Reliable unconnected QPs */

enum cxidv_qp_type {
	CXIDV_QPT_RU = 1,
};

struct cxidv_qp_init_attr {
	uint64_t comp_mask;
	uint32_t qp_type;		/* enum cxidv_qp_type */
	uint32_t reserved;
};

/*
 * Creates a reliable unconnected (RU) QP.
 * attr->qp_type is IBV_QPT_DRIVER. Post with the ibv_wr_* calls, naming each
 * request's destination with ibv_wr_set_ud_addr(), whose Q_Key is ignored.
 */
struct ibv_qp *cxidv_create_qp(struct ibv_context *context,
			       struct ibv_qp_init_attr_ex *attr,
			       const struct cxidv_qp_init_attr *cxi_attr);

/*
 * Setters for the request being built, on a QP of any type. The first replaces
 * its rkey. The second gives a SEND or WRITE a 64-bit immediate, in host order.
 */
void cxidv_wr_set_key(struct ibv_qp_ex *qp, uint64_t key);
void cxidv_wr_set_imm64(struct ibv_qp_ex *qp, uint64_t imm);

/*
 * Readers for the current completion of any extended CQ. ibv_wc_read_slid() and
 * ibv_wc_read_src_qp() name the source of a receive.
 */
enum cxidv_wc_flags {
	CXIDV_WC_WITH_IMM64 = 1 << 0,
};

unsigned int cxidv_wc_read_flags(struct ibv_cq_ex *cq);
uint64_t cxidv_wc_read_imm64(struct ibv_cq_ex *cq);
uint32_t cxidv_wc_read_vni(struct ibv_cq_ex *cq);

/* Raw queues, in the formats of <rdma/cxiverbs-hw.h> */

/* The memory of a command or event ring, for direct access. */
struct cxidv_ring {
	void *buf;			/* header included; NULL if the object lacks the ring */
	uint32_t slots;			/* header included */
	uint32_t bell;			/* command rings only */
};

/* A context's doorbell page and wake-up page, and its resource group. */
struct cxidv_doorbell {
	void *page;			/* struct cxi_doorbell_page */
	void *wake;			/* struct cxi_wake_page */
	uint32_t group;
	uint32_t reserved;
};

/* A QP's rings and device indices, from cxidv_expose_qp(). */
struct cxidv_qp {
	uint64_t comp_mask;
	struct cxidv_doorbell doorbell;
	struct cxidv_ring txq;
	struct cxidv_ring tgq;
	uint32_t pte;
	uint32_t vni;
	uint32_t send_eq;
	uint32_t recv_eq;
};

/* An SRQ's ring and device indices, from cxidv_expose_srq(). */
struct cxidv_srq {
	uint64_t comp_mask;
	struct cxidv_doorbell doorbell;
	struct cxidv_ring tgq;
	uint32_t pte;
	uint32_t vni;
};

/* A CQ's event ring and its EQ's index, from cxidv_expose_cq(). */
struct cxidv_cq {
	uint64_t comp_mask;
	struct cxidv_ring ring;
	uint32_t eq;
	uint32_t reserved;
};

/* These give an object's rings for direct access. A resize makes what they returned stale. */
int cxidv_expose_qp(struct ibv_qp *qp, struct cxidv_qp *out, size_t inlen);
int cxidv_expose_srq(struct ibv_srq *srq, struct cxidv_srq *out, size_t inlen);
int cxidv_expose_cq(struct ibv_cq *cq, struct cxidv_cq *out, size_t inlen);

#ifdef __cplusplus
}
#endif

#endif /* CXIDV_H */
