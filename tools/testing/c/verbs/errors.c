// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Bad input gets the errno of the manual, and leaves nothing allocated. */

#include <sys/mman.h>

#include "rig.h"

static uint64_t in_use(void)
{
	return counter("domains_in_use") + counter("mds_in_use") + counter("eqs_in_use") +
	       counter("ptes_in_use") + counter("cmdqs_in_use") + counter("les_in_use");
}

static void bad_regions(struct end *end)
{
	uint8_t *hole = pages(3 * PAGE);
	struct ibv_pd *pd = end->pd;

	CHECK(!munmap(hole + PAGE, PAGE) && !mprotect(hole, PAGE, PROT_READ));
	CHECK_NULL(ibv_reg_mr(pd, end->buf, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, end->buf, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, end->buf, PAGE, 1 << 15), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, end->buf, 1UL << 56, IBV_ACCESS_ON_DEMAND), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, end->buf, SIZE_MAX, 0), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, end->buf, device_attr(end->context).max_mr_size + 1, 0), EINVAL);
	CHECK_NULL(ibv_reg_mr_iova(pd, end->buf, 2 * PAGE, -1ULL * PAGE, 0), EINVAL);
	CHECK_NULL(ibv_reg_mr(pd, NULL, PAGE, 0), EFAULT);
	CHECK_NULL(ibv_reg_mr(pd, hole, 3 * PAGE, 0), EFAULT);
	CHECK_NULL(ibv_reg_mr(pd, hole, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK_NULL(ibv_alloc_mw(pd, 3), EINVAL);

	CHECK_OK(ibv_dereg_mr(MUST(ibv_reg_mr(pd, end->buf, PAGE, IBV_ACCESS_RELAXED_ORDERING))));
}

static void bad_cqs(struct ibv_context *context)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_CVLAN };

	CHECK_NULL(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	CHECK_NULL(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	CHECK_NULL(ibv_create_cq(context, 1, NULL, NULL, -1), EINVAL);
	CHECK_NULL(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	CHECK_NULL(ibv_create_cq_ex(context, &attr), EOPNOTSUPP);

	attr.wc_flags = 0;
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	attr.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	CHECK_NULL(ibv_create_cq_ex(context, &attr), EOPNOTSUPP);
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
	CHECK_NULL(ibv_create_cq_ex(context, &attr), EINVAL);
}

static void bad_qps(struct end *end, struct ibv_cq *foreign)
{
	struct ibv_qp_init_attr_ex attr, good = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
			     IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = end->pd,
	};

#define REFUSED(field, value, err) \
	(attr = good, attr.field = (value), CHECK_NULL(ibv_create_qp_ex(end->context, &attr), err))
	REFUSED(send_cq, NULL, EINVAL);
	REFUSED(recv_cq, NULL, EINVAL);
	REFUSED(recv_cq, foreign, EINVAL);
	REFUSED(pd, NULL, EINVAL);
	REFUSED(cap.max_send_wr, UINT32_MAX, EINVAL);
	REFUSED(cap.max_recv_wr, UINT32_MAX, EINVAL);
	REFUSED(qp_type, IBV_QPT_XRC_RECV, EINVAL);
	REFUSED(qp_type, IBV_QPT_RAW_PACKET, EOPNOTSUPP);
	REFUSED(qp_type, IBV_QPT_DRIVER, EOPNOTSUPP);
	REFUSED(send_ops_flags, IBV_QP_EX_WITH_RDMA_READ, EOPNOTSUPP);
	REFUSED(send_ops_flags, IBV_QP_EX_WITH_TSO, EOPNOTSUPP);
	REFUSED(create_flags, IBV_QP_CREATE_SCATTER_FCS, EOPNOTSUPP);
	REFUSED(comp_mask, IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_RX_HASH, EOPNOTSUPP);
	CHECK_OK(ibv_destroy_qp(MUST(ibv_create_qp_ex(end->context, &good))));
}

static void bad_others(struct end *end)
{
	struct ibv_srq_init_attr_ex srq = {
		.comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE,
		.pd = end->pd,
	};
	struct ibv_ah_attr ah = { .dlid = 1, .port_num = 2 };
	struct ibv_port_attr port;

	CHECK_NULL(ibv_create_srq_ex(end->context, &srq), EINVAL);
	srq.attr.max_wr = 1;
	srq.srq_type = IBV_SRQT_XRC;
	CHECK_NULL(ibv_create_srq_ex(end->context, &srq), EINVAL);
	srq.srq_type = IBV_SRQT_TM;
	CHECK_NULL(ibv_create_srq_ex(end->context, &srq), EINVAL);

	CHECK_NULL(ibv_create_ah(end->pd, &ah), EINVAL);
	CHECK_OK(ibv_query_port(end->context, PORT, &port));
	ah = (struct ibv_ah_attr){ .grh.sgid_index = port.gid_tbl_len, .is_global = 1,
				   .port_num = PORT };
	CHECK_NULL(ibv_create_ah(end->pd, &ah), EINVAL);
	CHECK_ERR(ibv_query_port(end->context, 2, &port), EINVAL);

	CHECK_NULL(ibv_reg_dmabuf_mr(end->pd, 0, PAGE, 0, -1, 0), EBADF);
}

TEST(bad_input_leaves_nothing)
{
	struct ibv_cq *foreign = MUST(ibv_create_cq(open_device(), 1, NULL, NULL, 0));
	uint64_t baseline = (shared_context(), in_use());
	struct end *end = end_open((struct options){});

	bad_regions(end);
	bad_cqs(end->context);
	bad_qps(end, foreign);
	bad_others(end);
	end_close(end);
	CHECK_EQ(in_use(), baseline);
}

TEST(an_object_in_use_is_busy_and_still_works)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(shared_context()));
	struct end *end = end_open((struct options){ .channel = channel });
	struct ibv_pd *pd = MUST(ibv_alloc_pd(end->context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, end->buf, PAGE, 0));
	struct ibv_ah *ah;

	CHECK_ERR(ibv_dealloc_pd(pd), EBUSY);
	CHECK_OK(ibv_dereg_mr(mr));
	ah = MUST(ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = PORT }));
	CHECK_ERR(ibv_dealloc_pd(pd), EBUSY);
	CHECK_OK(ibv_destroy_ah(ah));
	CHECK_OK(ibv_dealloc_pd(pd));

	CHECK_ERR(ibv_dealloc_pd(end->pd), EBUSY);
	CHECK_ERR(ibv_destroy_cq(end->cq), EBUSY);
	CHECK_ERR(ibv_destroy_comp_channel(channel), EBUSY);
	end_connect(end, end->self);
	post_op(end, IBV_WR_RDMA_READ, 1, 0, 8);
	EXPECT(end->cq, 1, IBV_WC_SUCCESS);
	end_close(end);
	CHECK_OK(ibv_destroy_comp_channel(channel));
}

TEST(output_structures_can_grow)
{
	struct {
		struct cxidv_device_attr attr;
		uint8_t later[16];
	} out;

	memset(&out, 0xff, sizeof(out));
	CHECK_ERR(cxidv_query_device(shared_context(), &out.attr, 4), EINVAL);
	CHECK_OK(cxidv_query_device(shared_context(), &out.attr, 16));
	CHECK(!out.attr.comp_mask && out.attr.caps & CXIDV_DEVICE_CAP_RU);
	CHECK_EQ(out.attr.max_key, UINT64_MAX);

	CHECK_OK(cxidv_query_device(shared_context(), &out.attr, sizeof(out)));
	CHECK_EQ(out.attr.max_key, (1ULL << 48) - 1);
	CHECK_EQ(out.attr.interface_version >> 16, 1);
	CHECK_BYTES(out.later, sizeof(out.later), 0);
}
