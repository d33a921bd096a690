// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Device memory: copies, traffic, importing, and what the next owner finds. */

#include "rig.h"

#define RIGHTS (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

static struct ibv_dm *alloc_dm(struct ibv_context *context, size_t length)
{
	return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = length });
}

static size_t max_dm_size(void)
{
	struct ibv_device_attr_ex attr;

	CHECK_OK(ibv_query_device_ex(shared_context(), NULL, &attr));
	return attr.max_dm_size;
}

TEST(dm_carries_traffic)
{
	const size_t offset = 4100, length = 50004;
	struct end *a = end_open((struct options){});
	struct end *b = end_open((struct options){ .context = far_context() });
	struct ibv_dm *dm = MUST(alloc_dm(b->context, offset + length));
	struct ibv_mr *mr = MUST(ibv_reg_dm_mr(b->pd, dm, offset, length, RIGHTS));
	struct ibv_sge sge = { 0, length, mr->lkey };
	struct ibv_send_wr wr;

	b->self.addr = 0;
	b->self.rkey = mr->rkey;
	pair_connect(a, b);
	fill(a->buf, length, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, length);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_OK(ibv_memcpy_from_dm(b->buf, dm, 0, offset + length));
	CHECK_BYTES(b->buf, offset, 0);
	CHECK_FILLED(b->buf + offset, length, 1);

	fill(b->buf, length, 2);
	CHECK_OK(ibv_memcpy_to_dm(dm, offset, b->buf, length));
	wr = request(b, IBV_WR_RDMA_WRITE, 2, &sge, 0);
	RUN(b, &wr, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf, length, 2);

	post_op(a, IBV_WR_RDMA_READ, 3, 1, length);
	EXPECT(a->cq, 3, IBV_WC_REM_ACCESS_ERR);
	CHECK_ERR(ibv_free_dm(dm), EBUSY);
	CHECK_OK(ibv_dereg_mr(mr));
	CHECK_OK(ibv_free_dm(dm));
}

TEST(dm_is_zeroed_between_owners)
{
	size_t size = max_dm_size();
	uint8_t *buf = pages(size);

	for (int i = 0; i < 2; i++) {
		struct ibv_context *context = open_device();
		struct ibv_dm *dm = MUST(alloc_dm(context, size));

		CHECK_NULL(alloc_dm(shared_context(), 1), ENOMEM);
		CHECK_OK(ibv_memcpy_from_dm(buf, dm, 0, size));
		CHECK_BYTES(buf, size, 0);
		memset(buf, 0xa5, size);
		CHECK_OK(ibv_memcpy_to_dm(dm, 0, buf, size));
		CHECK_OK(ibv_free_dm(dm));
	}
}

TEST(dm_stays_taken_while_it_is_mapped)
{
	struct ibv_context *context = shared_context();
	struct ibv_dm *dm = MUST(alloc_dm(context, max_dm_size()));
	struct ibv_context *other = MUST(ibv_import_device(dup(context->cmd_fd)));
	struct ibv_dm *imported = MUST(ibv_import_dm(other, dm->handle));
	char text[8];

	CHECK_OK(ibv_memcpy_to_dm(dm, 8, "hello!!", 8));
	CHECK_OK(ibv_memcpy_from_dm(text, imported, 8, 8));
	CHECK(!strcmp(text, "hello!!"));
	CHECK(!ibv_import_dm(open_device(), dm->handle));

	CHECK_OK(ibv_free_dm(dm));
	CHECK_NULL(alloc_dm(context, 1), ENOMEM);
	ibv_unimport_dm(imported);
	MUST(alloc_dm(context, 1));
}

TEST(dm_refuses_bad_input)
{
	struct ibv_alloc_dm_attr aligned = { .length = 8, .log_align_req = 23 };
	struct end *end = end_open((struct options){});
	struct ibv_dm *dm = MUST(alloc_dm(end->context, 100));
	struct ibv_mr *mr = MUST(ibv_reg_dm_mr(end->pd, dm, 0, 100, RIGHTS));

	CHECK_NULL(alloc_dm(end->context, 0), EINVAL);
	CHECK_NULL(alloc_dm(end->context, max_dm_size() + 1), EINVAL);
	CHECK_NULL(ibv_alloc_dm(end->context, &aligned), EINVAL);
	CHECK_ERR(ibv_memcpy_to_dm(dm, 96, end->buf, 8), EFAULT);
	CHECK_ERR(ibv_memcpy_from_dm(end->buf, dm, -4, 8), EFAULT);
	CHECK_ERR(ibv_memcpy_to_dm(dm, 2, end->buf, 4), EINVAL);
	CHECK_ERR(ibv_memcpy_from_dm(end->buf, dm, 4, 2), EINVAL);
	CHECK_NULL(ibv_reg_dm_mr(end->pd, dm, 1, 100, RIGHTS), EINVAL);
	CHECK_NULL(ibv_reg_dm_mr(end->pd, dm, 0, 100, RIGHTS | IBV_ACCESS_ON_DEMAND), EINVAL);
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, end->buf, 8, 0));
}
