// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A page fault that lasts for as long as userfaultfd holds it, which needs root. */

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "rig.h"

static struct end *a, *b;

/* Has a WRITE from a fault on the first page of b. Returns the descriptor that holds the fault. */
static int stall(void)
{
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	struct uffdio_register range = { .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffd_msg message;

	CHECK(fd >= 0 && !ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	a = end_open((struct options){});
	b = end_open((struct options){});
	end_page_on_demand(b, false);
	pair_connect(a, b);
	range.range = (struct uffdio_range){ (uintptr_t)b->buf, PAGE };
	CHECK(!ioctl(fd, UFFDIO_REGISTER, &range));

	fill(a->buf, PAGE, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 100);
	CHECK(readable(fd, PATIENCE_SECONDS * 1000));
	CHECK_EQ(read(fd, &message, sizeof(message)), sizeof(message));
	CHECK_EQ(message.arg.pagefault.address, (uintptr_t)b->buf);
	EXPECT_NONE(a->cq);
	return fd;
}

TEST(a_fault_stalls_only_its_qp)
{
	uint64_t naks = counter("tx_rnr_retries");
	int fd = stall();
	struct uffdio_copy copy = { (uintptr_t)b->buf, (uintptr_t)pages(PAGE), PAGE };
	struct end *c = end_open((struct options){}), *d = end_open((struct options){ .pd = b->pd });

	/* Another QP faults another page of the same region in. */
	d->self.addr = b->self.addr;
	d->self.rkey = b->self.rkey;
	pair_connect(c, d);
	fill(c->buf + PAGE, PAGE, 2);
	post_op(c, IBV_WR_RDMA_WRITE, 2, PAGE, PAGE);
	EXPECT(c->cq, 2, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf + PAGE, PAGE, 2);
	EXPECT_NONE(a->cq);
	CHECK(counter("tx_rnr_retries") > naks);

	memset((void *)copy.src, 9, PAGE);
	CHECK(!ioctl(fd, UFFDIO_COPY, &copy));
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 100, 1);
	CHECK_BYTES(b->buf + 100, PAGE - 100, 9);
}

TEST(a_region_goes_during_a_fault)
{
	stall();
	CHECK_OK(ibv_dereg_mr(b->mr));
	EXPECT(a->cq, 1, IBV_WC_REM_ACCESS_ERR);
}

/* Says "stalled", and keeps the fault until the device has gone and a line has been read. */
TEST(stays_in_a_fault)
{
	stall();
	puts("stalled");
	fflush(stdout);
	CHECK_EQ(getchar(), '\n');
	EXPECT(a->cq, 1, IBV_WC_WR_FLUSH_ERR);
}
