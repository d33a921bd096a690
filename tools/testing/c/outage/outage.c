// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What a program sees when the link or the device goes. These cases need root, and restore both. */

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>

#include "rig.h"

static void write_driver_file(const char *name, const char *text)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/sys/bus/pci/drivers/cxiverbs/%s", name);
	fd = open(path, O_WRONLY);
	CHECK(fd >= 0);
	CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

TEST(the_provider_flushes_for_a_device_that_is_gone)
{
	char link[PATH_MAX], *address;
	struct ibv_send_wr wr;
	struct end *a, *b;

	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
	snprintf(link, sizeof(link), "%s/device", find_device()->ibdev_path);
	address = basename(MUST(realpath(link, NULL)));

	pair_open(&a, &b, (struct options){});
	/* The newest objects are destroyed first, so this region will go long before its QP. */
	CHECK_OK(ibv_dereg_mr(a->mr));
	for (int i = 0; i < 200; i++)
		MUST(ibv_reg_mr(a->pd, a->buf, 1, 0));
	a->mr = MUST(ibv_reg_mr(a->pd, a->buf, a->size, ALL_ACCESS));

	/* One request completes unpolled, and two wait for a receive. */
	post_receive(b, 1, 0, 8);
	for (int i = 0; i < 3; i++)
		post_op(a, IBV_WR_SEND, i, 0, 8);
	EXPECT(b->cq, 1, IBV_WC_SUCCESS);
	for (int i = 0; i < 16; i++)
		post_receive(a, 100 + i, 0, 8);

	write_driver_file("unbind", address);
	write_driver_file("bind", address);
	EXPECT_EVENT(a->context, IBV_EVENT_DEVICE_FATAL, NULL);

	EXPECT(a->cq, 0, IBV_WC_SUCCESS);
	/* Each queue keeps its order. Between the two there is none. */
	for (uint64_t send = 1, receive = 100; send < 3 || receive < 116;) {
		struct ibv_wc wc = wait_wc(a->cq);

		CHECK_EQ(wc.wr_id, wc.wr_id < 100 ? send++ : receive++);
		CHECK_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
		CHECK_EQ(wc.qp_num, a->qp->qp_num);
	}
	EXPECT_NONE(a->cq);

	wr = request(a, IBV_WR_RDMA_WRITE, 0, NULL, 0);
	wr.send_flags = 0;
	for (wr.wr_id = 0; wr.wr_id < 100; wr.wr_id++) {
		RUN(a, &wr, IBV_WC_WR_FLUSH_ERR);
		post_receive(b, wr.wr_id, 0, 8);
		EXPECT(b->cq, wr.wr_id, IBV_WC_WR_FLUSH_ERR);
	}

	CHECK_ERR(cxidv_attach_mr(a->qp, a->mr, IBV_ACCESS_REMOTE_READ, NULL), EIO);
	CHECK_NULL(ibv_alloc_pd(a->context), EIO);
	end_close(a);
	end_close(b);
	CHECK_OK(ibv_close_device(shared_context()));
}

/* Other port events may come with it. */
static void wait_for_port_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK(readable(context->async_fd, PATIENCE_SECONDS * 1000));
		CHECK_OK(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	CHECK_EQ(event.element.port_num, PORT);
}

TEST(the_link_going_down_and_up_is_two_events)
{
	struct ibv_context *context = shared_context();
	struct ibv_port_attr port;

	CHECK_EQ(system("cxi-sim link down 0"), 0);
	wait_for_port_event(context, IBV_EVENT_PORT_ERR);
	CHECK_OK(ibv_query_port(context, PORT, &port));
	CHECK_EQ(system("cxi-sim link up 0"), 0);
	CHECK_EQ(port.state, IBV_PORT_DOWN);

	wait_for_port_event(context, IBV_EVENT_PORT_ACTIVE);
	CHECK_OK(ibv_query_port(context, PORT, &port));
	CHECK_EQ(port.state, IBV_PORT_ACTIVE);
}
