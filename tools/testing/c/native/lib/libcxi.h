/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * What the tests use of HPE's libcxi, whose own header needs others that no
 * package has. A structure that the library allocates is declared only as far as
 * its last field that they read. Functions return 0 or a negative errno value.
 */
#ifndef LIBCXI_H
#define LIBCXI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DEFAULT_SERVICE	1
#define DEFAULT_VNI	1
#define PID_ANY		511

struct cxil_dev { unsigned int dev_id, nid, pid_bits; };
struct cxil_lni { unsigned int id; };
struct cxil_domain { unsigned int vni, pid; };
struct cxil_pte { unsigned int ptn; };
struct cxil_pte_map;
struct cxil_wait_obj;

int cxil_open_device(uint32_t number, struct cxil_dev **dev);
void cxil_close_device(struct cxil_dev *dev);
int cxil_alloc_lni(struct cxil_dev *dev, struct cxil_lni **lni, unsigned int service);
int cxil_destroy_lni(struct cxil_lni *lni);
int cxil_alloc_domain(struct cxil_lni *lni, unsigned int vni, unsigned int pid,
		      struct cxil_domain **domain);
int cxil_destroy_domain(struct cxil_domain *domain);
/* Returns the first PID. */
int cxil_reserve_domain(struct cxil_lni *lni, unsigned int vni, unsigned int pid,
			unsigned int count);

/* Communication profiles. */
enum { TC_LOW_LATENCY = 1, TC_BEST_EFFORT = 3, TRAFFIC_CLASSES = 5 };
enum { TC_TYPE_DEFAULT };
enum { TRIG_LCID, NON_TRIG_LCID };
struct cxi_cp { unsigned int vni, tc, tc_type, lcid; };

int cxil_alloc_cp(struct cxil_lni *lni, unsigned int vni, int tc, int tc_type, struct cxi_cp **cp);
int cxil_alloc_trig_cp(struct cxil_lni *lni, unsigned int vni, int tc, int tc_type, int lcid_kind,
		       struct cxi_cp **cp);
int cxil_modify_cp(struct cxil_lni *lni, struct cxi_cp *cp, unsigned int vni);
int cxil_destroy_cp(struct cxi_cp *cp);

/* Memory descriptors. */
enum { CXI_MAP_PIN = 1, CXI_MAP_WRITE = 4, CXI_MAP_READ = 8, CXI_MAP_DEVICE = 512 };
struct cxi_md { uint64_t iova, va, len; uint8_t lac; };

int cxil_map(struct cxil_lni *lni, void *va, size_t len, uint32_t flags, void *hints,
	     struct cxi_md **md);
int cxil_unmap(struct cxi_md *md);

/* Event queues. */
enum { CXI_EQ_TGT_LONG = 8, CXI_EQ_EC_DISABLE = 64 };

struct cxi_eq_attr {
	void *queue;
	size_t queue_len;
	uint64_t flags;
	unsigned int thresholds[3], ec_delay, cpu_affinity, reserved_slots;
};

struct cxi_eq {
	unsigned int byte_size;
	uint64_t sw_state;
	volatile uint64_t *sw_state_addr;
	uint64_t last_status_time[2];
	unsigned int rd_offset, prev_rd_offset, eqn;
	void *context;
	uint8_t *events;
};

int cxil_alloc_evtq(struct cxil_lni *lni, const struct cxi_md *md, const struct cxi_eq_attr *attr,
		    struct cxil_wait_obj *event_wait, struct cxil_wait_obj *status_wait,
		    struct cxi_eq **eq);
int cxil_destroy_evtq(struct cxi_eq *eq);
int cxil_alloc_wait_obj(struct cxil_lni *lni, struct cxil_wait_obj **wait);
int cxil_destroy_wait_obj(struct cxil_wait_obj *wait);
int cxil_get_wait_obj_fd(struct cxil_wait_obj *wait);
void cxil_clear_wait_obj(struct cxil_wait_obj *wait);

/* Command queues. The fields that end in 32 count half slots. */
enum { CXI_CQ_IS_TX = 2, CXI_CQ_TX_WITH_TRIG_CMDS = 8 };
struct cxi_cq_alloc_opts { unsigned int count, policy, stat_cnt_pool, flags, lcid, threshold_id; };

struct cxi_cq {
	unsigned int size;
	volatile uint64_t *wp_addr;
	/* The low-latency windows: for 64 bytes, and for 128 without and with a slot skipped. */
	volatile uint64_t *ll_64, *ll_128a, *ll_128u;
	void *ring;
	uint64_t rp32;
	unsigned int idx, size32;
	uint64_t wp32, hw_wp32;
};

int cxil_alloc_cmdq(struct cxil_lni *lni, struct cxi_eq *eq, const struct cxi_cq_alloc_opts *opts,
		    struct cxi_cq **cq);
int cxil_destroy_cmdq(struct cxi_cq *cq);

/* PTEs. Their options are a 64-bit word. */
enum { PTE_LONG_EVENTS = 1 << 3, PTE_MATCHING = 1 << 7 };

int cxil_alloc_pte(struct cxil_lni *lni, struct cxi_eq *eq, uint64_t *opts, struct cxil_pte **pte);
int cxil_destroy_pte(struct cxil_pte *pte);
int cxil_map_pte(struct cxil_pte *pte, struct cxil_domain *domain, unsigned int index,
		 bool is_multicast, struct cxil_pte_map **map);
int cxil_unmap_pte(struct cxil_pte_map *map);

/* Counting events. */
struct cxi_ct {
	volatile uint64_t *doorbell;
	unsigned int ctn;
	volatile uint64_t *wb;
};

int cxil_alloc_ct(struct cxil_lni *lni, uint64_t *wb, struct cxi_ct **ct);
int cxil_ct_wb_update(struct cxi_ct *ct, uint64_t *wb);
int cxil_destroy_ct(struct cxi_ct *ct);

/* Services. */
enum resource { RSRC_PTE, RSRC_TXQ, RSRC_TGQ, RSRC_EQ, RSRC_CT, RSRC_LE, RSRC_TLE, RSRC_AC, RSRCS };
enum { SVC_MEMBERS = 1, SVC_VNIS = 2, SVC_TCS = 4, SVC_LIMITS = 8, SVC_ENABLED = 16 };
enum { MEMBER_UID = 1 };

struct cxi_svc_desc {
	uint8_t flags, num_vld_vnis;
	uint16_t vnis[4];
	bool tcs[TRAFFIC_CLASSES];
	struct { uint32_t id, type; } members[2];
	struct { uint16_t max, res; } limits[RSRCS];
	unsigned int svc_id;
};

/* Returns the service's id. */
int cxil_alloc_svc(struct cxil_dev *dev, const struct cxi_svc_desc *desc, void *fail_info);
int cxil_get_svc(struct cxil_dev *dev, unsigned int id, struct cxi_svc_desc *desc);
int cxil_update_svc(struct cxil_dev *dev, const struct cxi_svc_desc *desc, void *fail_info);
int cxil_svc_enable(struct cxil_dev *dev, unsigned int id, bool enable);
int cxil_destroy_svc(struct cxil_dev *dev, unsigned int id);

#endif
