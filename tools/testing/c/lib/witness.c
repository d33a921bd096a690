// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A well-behaved job that checks its data. */

#include "witness.h"

#define SEED		7
#define LENGTH		5000
/* It leaves most of the CPU to what is being tested. */
#define PAUSE_US	5000

static void exchange(struct end *a, struct end *b, uint32_t round)
{
	fill(a->buf, LENGTH, round);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, LENGTH);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, LENGTH, round);

	fill(b->buf, LENGTH, ~round);
	post_op(a, IBV_WR_RDMA_READ, 2, 0, LENGTH);
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf, LENGTH, ~round);

	memset(b->buf, 0, LENGTH);
	post_receive(b, 3, 0, LENGTH);
	post_op(a, IBV_WR_SEND, 4, 0, LENGTH);
	EXPECT(a->cq, 4, IBV_WC_SUCCESS);
	CHECK_EQ(EXPECT(b->cq, 3, IBV_WC_SUCCESS).byte_len, LENGTH);
	CHECK_FILLED(b->buf, LENGTH, ~round);
}

/* Writes a command and the write pointer, and leaves the bell alone. */
static struct cxi_cmdq_header *stage_command(struct witness *w)
{
	struct raw raw = raw_open(ru_open((struct options){ .context = open_device() }));
	struct cxi_cmdq_header *header = raw.qp.txq.buf;

	memset(raw.qp.txq.buf + header->wr_ptr * CXI_SLOT_SIZE, 0, CXI_SLOT_SIZE);
	header->wr_ptr++;
	w->unrung_bell = raw.qp.txq.bell;
	return header;
}

static void run(struct witness *w)
{
	struct cxi_cmdq_header *unrung = stage_command(w);
	struct end *idle = ru_open((struct options){}), *a, *b;
	struct cxi_doorbell_page *page;
	struct ibv_mr *region;

	fill(idle->buf, idle->size, SEED);
	region = MUST(keyed_region(idle->pd, idle->buf, idle->size, WITNESS_KEY, ALL_ACCESS, 0));
	post_receive(idle, 0, 0, idle->size);
	pair_open(&a, &b, (struct options){});

	w->address = idle->self;
	w->raw = raw_open(idle);
	w->region = mr_keys(region);
	w->busy = b->self;
	page = w->raw.qp.doorbell.page;
	memset(page->reserved1, WITNESS_MARK, sizeof(page->reserved1));

	for (; !w->stop; w->rounds++) {
		exchange(a, b, w->rounds);
		usleep(PAUSE_US);
	}

	CHECK_FILLED(idle->buf, idle->size, SEED);
	CHECK_BYTES(b->buf + LENGTH, b->size - LENGTH, 0);
	CHECK_BYTES(page->reserved1, sizeof(page->reserved1), WITNESS_MARK);
	CHECK(unrung->rd_ptr != unrung->wr_ptr);
	EXPECT_NONE(idle->cq);
	CHECK_EQ(qp_state(idle->qp), IBV_QPS_RTS);
	CHECK(!readable(idle->context->async_fd, 0));

	/* Its region and its receive are still linked. */
	TRANSFER(idle, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, idle->self.qpn, WITNESS_KEY, .length = 1);
	transfer_post(idle, (struct transfer){ IBV_WR_SEND, idle->self.qpn, .length = 1 });
	EXPECT(idle->cq, 0, IBV_WC_SUCCESS);
	EXPECT(idle->cq, 0, IBV_WC_SUCCESS);
}

struct witness *witness_start(void)
{
	struct witness *w = shared_pages(sizeof(*w));
	pid_t pid = job_fork(FIRST_JOB);

	if (!pid) {
		run(w);
		_exit(0);
	}
	w->pid = pid;
	AWAIT(w->rounds);
	return w;
}

void witness_stop(struct witness *w)
{
	unsigned long rounds = w->rounds;

	AWAIT(w->rounds > rounds + 1);
	w->stop = true;
	test_join(w->pid);
}
