// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Regions of a dma-buf: from udmabuf, and from an exporter that moves and revokes it. */

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "../../exporter/exporter.h"
#include "rig.h"

#define RIGHTS	(IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)
#define OFFSET	(PAGE + 24)
#define IOVA	(0x7000000 + 24)

static struct end *a, *b;

/* Connects a to a region of b's that has `length` bytes of a dma-buf, and closes that. */
static struct ibv_mr *connect_to(int fd, size_t length)
{
	struct ibv_mr *mr;

	CHECK(fd >= 0);
	a = end_open((struct options){ .size = 4 << 20 });
	b = end_open((struct options){ .context = far_context() });
	CHECK_NULL(ibv_reg_dmabuf_mr(b->pd, OFFSET, 1 << 30, IOVA, fd, RIGHTS), EINVAL);
	CHECK_NULL(ibv_reg_dmabuf_mr(b->pd, OFFSET, 0, IOVA, fd, RIGHTS), EINVAL);
	CHECK_NULL(ibv_reg_dmabuf_mr(b->pd, OFFSET, length, IOVA + 1, fd, RIGHTS), EINVAL);
	mr = MUST(ibv_reg_dmabuf_mr(b->pd, OFFSET, length, IOVA, fd, RIGHTS));
	close(fd);
	b->self.addr = IOVA;
	b->self.rkey = mr->rkey;
	pair_connect(a, b);
	return mr;
}

TEST(dmabuf_from_udmabuf)
{
	const size_t size = 3 << 20, length = size - OFFSET - 5000;
	struct udmabuf_create create = { memfd_create("buffer", MFD_ALLOW_SEALING), .size = size };
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct ibv_mr *mr;
	uint8_t *memory;

	CHECK(!ftruncate(create.memfd, size) && !fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, create.memfd, 0);
	mr = connect_to(ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create), length);

	fill(a->buf, length, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, length);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_BYTES(memory, OFFSET, 0);
	CHECK_FILLED(memory + OFFSET, length, 1);
	CHECK_BYTES(memory + OFFSET + length, 5000, 0);

	fill(memory + OFFSET, length, 2);
	sge = (struct ibv_sge){ IOVA, length, mr->lkey };
	wr = request(b, IBV_WR_RDMA_WRITE, 2, &sge, 0);
	RUN(b, &wr, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf, length, 2);

	post_op(a, IBV_WR_RDMA_READ, 3, 1, length);
	EXPECT(a->cq, 3, IBV_WC_REM_ACCESS_ERR);
	CHECK_NULL(ibv_reg_dmabuf_mr(b->pd, 0, PAGE, 0, create.memfd, RIGHTS), EINVAL);
	CHECK_OK(ibv_dereg_mr(mr));
}

TEST(dmabuf_that_moves_and_is_revoked)
{
	const size_t length = EXPORTER_SIZE - OFFSET;
	int exporter = open("/dev/cxi-test-exporter", O_RDWR);
	struct ibv_mr *mr = connect_to(ioctl(exporter, EXPORTER_EXPORT), length);

	/* Each move finds out whether the pages that the one before left were written. */
	for (int i = 0; i < 50; i++) {
		fill(a->buf, length, i);
		for (int id = 0; id < 8; id++)
			post_op(a, IBV_WR_RDMA_WRITE, id, 0, length);
		CHECK(!ioctl(exporter, EXPORTER_MOVE));
		for (int id = 0; id < 8; id++)
			EXPECT(a->cq, id, IBV_WC_SUCCESS);
		CHECK_EQ(pread(exporter, b->buf, length, OFFSET), length);
		CHECK_FILLED(b->buf, length, i);
	}

	CHECK(!ioctl(exporter, EXPORTER_REVOKE));
	fill(a->buf, length, 99);
	post_op(a, IBV_WR_RDMA_WRITE, 9, 0, length);
	EXPECT(a->cq, 9, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ioctl(exporter, EXPORTER_MOVE));
	CHECK_EQ(pread(exporter, b->buf, length, OFFSET), length);
	CHECK_FILLED(b->buf, length, 49);
	CHECK_OK(ibv_dereg_mr(mr));
}
