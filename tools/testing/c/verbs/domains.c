// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Parent and thread domains, and imported objects. */

#include "rig.h"

struct allocator {
	int live;
	unsigned int types;
	bool refuse;
};

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
		      uint64_t type)
{
	struct allocator *allocator = context;

	if (allocator->refuse)
		return NULL;

	allocator->live++;
	allocator->types |= 1 << type;
	return memset(MUST(aligned_alloc(alignment, size)), 0xff, size);
}

static void release(struct ibv_pd *pd, void *context, void *buf, uint64_t type)
{
	((struct allocator *)context)->live--;
	free(buf);
}

static void check_traffic(struct end *a, struct end *b)
{
	for (int i = 0; i < 40; i++) {
		fill(a->buf, 100, i);
		post_receive(b, i, 0, 100);
		post_op(a, IBV_WR_SEND, i, 0, 100);
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
		EXPECT(b->cq, i, IBV_WC_SUCCESS);
		CHECK_FILLED(b->buf, 100, i);
	}
}

TEST(a_parent_domain_supplies_every_ring)
{
	struct ibv_context *context = shared_context();
	struct allocator allocator = {};
	struct ibv_parent_domain_init_attr attr = {
		.pd = MUST(ibv_alloc_pd(context)),
		.td = MUST(ibv_alloc_td(context, &(struct ibv_td_init_attr){})),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = release,
		.pd_context = &allocator,
	};
	struct ibv_pd *parent = MUST(ibv_alloc_parent_domain(context, &attr));
	struct ibv_cq_init_attr_ex cq_attr = {
		.cqe = 16,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD | IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
		.parent_domain = parent,
	};
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1 } };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(MUST(ibv_create_cq_ex(context, &cq_attr)));
	struct ibv_srq *srq = MUST(ibv_create_srq(parent, &srq_attr));
	struct end *a = end_open((struct options){ .pd = parent });
	struct end *b = end_open((struct options){ .pd = parent, .cq = cq, .srq = srq });

	CHECK_EQ(allocator.types, 1 << CXIDV_RES_TYPE_SQ | 1 << CXIDV_RES_TYPE_RQ |
				  1 << CXIDV_RES_TYPE_SRQ | 1 << CXIDV_RES_TYPE_CQ);
	pair_connect(a, b);
	CHECK_OK(ibv_resize_cq(cq, 100));
	check_traffic(a, b);

	allocator.refuse = true;
	CHECK_NULL(ibv_create_srq(parent, &srq_attr), ENOMEM);
	CHECK_ERR(ibv_resize_cq(cq, 200), ENOMEM);
	check_traffic(b, a);

	end_close(a);
	end_close(b);
	CHECK_OK(ibv_destroy_srq(srq));
	CHECK_ERR(ibv_dealloc_pd(parent), EBUSY);
	CHECK_OK(ibv_destroy_cq(cq));
	CHECK_EQ(allocator.live, 0);

	CHECK_ERR(ibv_dealloc_td(attr.td), EBUSY);
	CHECK_ERR(ibv_dealloc_pd(attr.pd), EBUSY);
	CHECK_OK(ibv_dealloc_pd(parent));
	CHECK_OK(ibv_dealloc_td(attr.td));
	CHECK_OK(ibv_dealloc_pd(attr.pd));
}

TEST(another_process_imports_a_pd_and_a_region)
{
	struct end *owner = end_open((struct options){});
	uint32_t pd_handle = owner->pd->handle, mr_handle = owner->mr->handle;
	pid_t child = test_fork();

	if (!child) {
		struct ibv_context *context = MUST(ibv_import_device(dup(owner->context->cmd_fd)));
		struct ibv_pd *pd = MUST(ibv_import_pd(context, pd_handle));
		struct ibv_mr *mr = MUST(ibv_import_mr(pd, mr_handle));
		struct end *a = end_open((struct options){});
		struct end *b = end_open((struct options){ .pd = pd });

		CHECK(mr->lkey == owner->mr->lkey && mr->length == owner->size);
		CHECK_NULL(ibv_import_mr(pd, mr_handle + 1000), ENOENT);
		pair_connect(a, b);
		check_traffic(a, b);

		a->peer.rkey = mr->rkey;
		a->peer.addr = owner->self.addr;
		fill(a->buf, PAGE, 7);
		post_op(a, IBV_WR_RDMA_WRITE, 1, 0, PAGE);
		EXPECT(a->cq, 1, IBV_WC_SUCCESS);

		ibv_unimport_mr(mr);
		end_close(b);
		ibv_unimport_pd(pd);
		CHECK_OK(ibv_close_device(context));
		_exit(0);
	}

	test_join(child);
	CHECK_FILLED(owner->buf, PAGE, 7);
	end_close(owner);
}
