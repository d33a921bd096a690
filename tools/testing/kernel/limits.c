// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What the manual says that the kernel's consumers cannot have. */

#include "rig.h"

static const struct ib_qp_cap least = { .max_send_wr = 1, .max_send_sge = 1 };

static int post(struct rig *rig, struct ib_qp *qp, enum ib_wr_opcode opcode)
{
	struct request request;

	rig_request(rig, qp, &request, opcode, 8, 0);
	return ib_post_send(qp, &request.wr, NULL);
}

static int refused_posts(struct rig *rig)
{
	struct ib_qp *rc = rig_qp(rig, IB_QPT_RC, least);
	struct ib_qp *uc = rig_loopback(rig, IB_QPT_UC, least);
	struct ib_qp *ud = rig_loopback(rig, IB_QPT_UD, least);
	struct ib_wc wc;

	CHECK(rc && uc && ud);
	CHECK(post(rig, rc, IB_WR_SEND) == -EINVAL);
	CHECK(!rig_move(rig, rc, IB_QPS_INIT) && post(rig, rc, IB_WR_SEND) == -EINVAL);
	CHECK(!rig_move(rig, rc, IB_QPS_RTR) && post(rig, rc, IB_WR_SEND) == -EINVAL);
	CHECK(!rig_move(rig, rc, IB_QPS_RTS));
	CHECK(post(rig, rc, IB_WR_ATOMIC_WRITE) == -EINVAL && post(rig, rc, IB_WR_FLUSH) == -EINVAL);
	CHECK(post(rig, uc, IB_WR_RDMA_READ) == -EINVAL);
	CHECK(post(rig, uc, IB_WR_ATOMIC_FETCH_AND_ADD) == -EINVAL);
	CHECK(post(rig, ud, IB_WR_RDMA_WRITE) == -EINVAL);
	CHECK(post(rig, ud, IB_WR_SEND_WITH_INV) == -EINVAL);

	/* As ib_drain_sq() does. */
	CHECK(!rig_move(rig, ud, IB_QPS_ERR) && !post(rig, ud, IB_WR_RDMA_WRITE));
	CHECK(post(rig, ud, IB_WR_RDMA_WRITE) == -ENOMEM);
	CHECK(rig_poll(rig, &wc) && wc.qp == ud && wc.status == IB_WC_WR_FLUSH_ERR);
	return 0;
}

/* Evaluates to the error that creating an object gives, or else destroys it and evaluates to 0. */
#define ERROR_OF(call, destroy) ({ \
	typeof(call) object = (call); \
	if (!IS_ERR(object)) \
		destroy(object); \
	PTR_ERR_OR_ZERO(object); \
})

#define destroy_xrcd(xrcd) ib_dealloc_xrcd_user(xrcd, NULL)

int case_refusals(struct rig *rig)
{
	struct ib_cq_init_attr stamped = { .cqe = 1, .flags = IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION };
	struct ib_device *device = rig->device;
	struct ib_srq_attr larger = { .max_wr = 2 * RIG_SRQ_DEPTH };
	struct ib_qp_cap cap = least;

	CHECK(ERROR_OF(ib_alloc_xrcd_user(device, NULL, NULL), destroy_xrcd) == -EOPNOTSUPP);
	CHECK(ERROR_OF(ib_create_cq(device, NULL, NULL, NULL, &stamped), ib_destroy_cq) ==
	      -EOPNOTSUPP);
	CHECK(ERROR_OF(ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 512), ib_dereg_mr) == 0);
	CHECK(ERROR_OF(ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 513), ib_dereg_mr) == -EINVAL);
	CHECK(ib_modify_srq(rig->srq, &larger, IB_SRQ_MAX_WR) == -EOPNOTSUPP);
	CHECK(!rig_qp(rig, IB_QPT_XRC_INI, least) && !rig_qp(rig, IB_QPT_DRIVER, least));
	cap.max_inline_data = 257;
	CHECK(!rig_qp(rig, IB_QPT_RC, cap));
	return refused_posts(rig);
}

/* More than the device has of anything. */
#define TOO_MANY SZ_128K

/* Creates objects until that fails, destroys them, and reports how many there were. */
#define EXHAUST(name, call, destroy) \
	do { \
		int count = 0; \
		while (count < TOO_MANY - 1 && !IS_ERR(objects[count] = (call))) \
			count++; \
		report("%s %d, then error %d", name, count, PTR_ERR_OR_ZERO(objects[count])); \
		while (count--) \
			destroy(objects[count]); \
	} while (0)

int case_exhaust(struct rig *rig)
{
	void **objects __free(kvfree) = kvcalloc(TOO_MANY, sizeof(*objects), GFP_KERNEL);
	struct ib_srq_init_attr shallow = { .attr.max_wr = 1 }, deep = { .attr.max_wr = SZ_16K };
	struct ib_cq_init_attr cq = { .cqe = 1 };

	CHECK(objects);
	EXHAUST("domains", ib_alloc_pd(rig->device, 0), ib_dealloc_pd);
	EXHAUST("mds", ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 1), ib_dereg_mr);
	EXHAUST("eqs", ib_create_cq(rig->device, NULL, NULL, NULL, &cq), ib_destroy_cq);
	EXHAUST("ptes", ib_create_srq(rig->pd, &shallow), ib_destroy_srq);
	EXHAUST("les", ib_create_srq(rig->pd, &deep), ib_destroy_srq);
	return 0;
}
