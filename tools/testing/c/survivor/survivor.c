// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * One end of a connection that is going to be broken. It prints its address,
 * reads its peer's, and on a further line of input starts checked traffic. It
 * prints "running" once that has worked, and goes on until a request fails.
 */
#include <inttypes.h>
#include <pthread.h>

#include "rig.h"

#define HALF		(128 * 1024)
#define IDLE_RECEIVES	4
#define RECEIVE_ID	100

/* A round writes SOURCE to the peer's TARGET, and reads that back into ECHO. */
enum { SOURCE, ECHO = HALF, TARGET = 2 * HALF, SIZE = 3 * HALF };

static struct end *meet_peer(struct ibv_comp_channel *channel)
{
	struct end *end = end_open((struct options){ .size = SIZE, .few_retries = true,
						     .channel = channel });
	struct address peer = {};
	char line[100];

	printf("address %" PRIu64 " %u %u %u\n", end->self.addr, end->self.rkey, end->self.qpn,
	       end->self.lid);
	fflush(stdout);
	MUST(fgets(line, sizeof(line), stdin));
	if (sscanf(line, "%" SCNu64 " %u %u %hu", &peer.addr, &peer.rkey, &peer.qpn,
		   &peer.lid) != 4)
		FAIL("not an address: %s", line);
	end_connect(end, peer);
	for (int i = 0; i < IDLE_RECEIVES; i++)
		post_receive(end, RECEIVE_ID + i, 0, 1);
	puts("connected");
	fflush(stdout);
	MUST(fgets(line, sizeof(line), stdin));
	return end;
}

/* Returns the first error. Every request completes exactly once, in its queue's order. */
static enum ibv_wc_status run_until_error(struct end *end)
{
	struct ibv_sge source = piece(end, SOURCE, HALF), echo = piece(end, ECHO, HALF);
	struct ibv_send_wr write = request(end, IBV_WR_RDMA_WRITE, 0, &source, TARGET);
	struct ibv_send_wr read = request(end, IBV_WR_RDMA_READ, 1, &echo, TARGET);
	enum ibv_wc_status error = IBV_WC_SUCCESS;
	unsigned int receives = 0;

	write.next = &read;
	for (uint32_t round = 1; !error; round++) {
		unsigned int sends = 0;

		fill(end->buf + SOURCE, HALF, round);
		CHECK_OK(post(end->qp, &write));
		while (sends < 2 || (error && receives < IDLE_RECEIVES)) {
			struct ibv_wc wc = wait_wc(end->cq);

			if (wc.wr_id < RECEIVE_ID) {
				CHECK_EQ(wc.wr_id, sends++);
				error = error ?: wc.status;
			} else {
				CHECK_EQ(wc.wr_id, RECEIVE_ID + receives++);
				CHECK_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
			}
		}
		if (!error)
			CHECK_FILLED(end->buf + ECHO, HALF, round);
		if (!error && round == 1) {
			puts("running");
			fflush(stdout);
		}
	}
	EXPECT_NONE(end->cq);
	return error;
}

TEST(loses_its_peer)
{
	struct end *end = meet_peer(NULL), *a, *b;
	enum ibv_wc_status error = run_until_error(end);

	/* A peer on its way out can lose its region before its QP. */
	if (error != IBV_WC_REM_ACCESS_ERR)
		CHECK_EQ(error, IBV_WC_RETRY_EXC_ERR);
	end_close(end);

	pair_open(&a, &b, (struct options){});
	fill(a->buf, a->size, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, a->size);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, b->size, 1);
}

static void *sleep_on_channel(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	/* Its CQ is never armed, but a dead device wakes it once. */
	while (!ibv_get_cq_event(channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	return NULL;
}

TEST(loses_its_device)
{
	struct ibv_context *context = shared_context();
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(context));
	struct ibv_async_event event;
	pthread_t sleeper;
	struct end *end;

	CHECK_OK(pthread_create(&sleeper, NULL, sleep_on_channel, channel));
	end = meet_peer(channel);
	run_until_error(end);

	do {
		CHECK(readable(context->async_fd, PATIENCE_SECONDS * 1000));
		CHECK_EQ(ibv_get_async_event(context, &event), 0);
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	CHECK_OK(pthread_join(sleeper, NULL));
	CHECK_NULL(ibv_alloc_pd(context), EIO);
	CHECK_EQ(ibv_close_device(context), 0);
}
