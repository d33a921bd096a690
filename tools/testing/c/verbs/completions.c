// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Completion queues: fields, arming, resizing, overrun and clean-up. */

#include <pthread.h>
#include <rdma/cxiverbs-hw.h>
#include <time.h>

#include "rig.h"

static struct ibv_cq *new_cq(int cqe, struct ibv_comp_channel *channel, int vector)
{
	return MUST(ibv_create_cq(shared_context(), cqe, NULL, channel, vector));
}

/* Reads the next completion through the extended interface. */
static struct ibv_wc read_extended(struct ibv_cq *base, uint64_t *timestamp)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)base;
	double deadline = seconds() + PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		CHECK(seconds() < deadline);

	wc = (struct ibv_wc){
		.wr_id = cq->wr_id,
		.status = cq->status,
		.opcode = ibv_wc_read_opcode(cq),
		.vendor_err = ibv_wc_read_vendor_err(cq),
		.byte_len = ibv_wc_read_byte_len(cq),
		.imm_data = ibv_wc_read_imm_data(cq),
		.qp_num = ibv_wc_read_qp_num(cq),
		.src_qp = ibv_wc_read_src_qp(cq),
		.wc_flags = ibv_wc_read_wc_flags(cq),
		.slid = ibv_wc_read_slid(cq),
		.sl = ibv_wc_read_sl(cq),
		.dlid_path_bits = ibv_wc_read_dlid_path_bits(cq),
	};
	CHECK(ibv_wc_read_completion_ts(cq) > *timestamp);
	*timestamp = ibv_wc_read_completion_ts(cq);
	CHECK_EQ(cxidv_wc_read_vni(cq), 1);
	CHECK_EQ(cxidv_wc_read_flags(cq), 0);
	CHECK_ERR(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	return wc;
}

static void check_fields(struct end *a, struct end *b, enum ibv_wr_opcode opcode, bool extended)
{
	bool writes = opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint64_t id = 0xfedcba9876543210;
	static uint64_t sent_at, received_at;
	struct ibv_sge sge = piece(a, 0, 33);
	struct ibv_send_wr wr = request(a, opcode, id, &sge, 0);
	struct ibv_wc wc;

	/* The QP signals all. */
	wr.send_flags = 0;
	wr.imm_data = htobe32(0x01020304);
	post_receive(b, ~id, PAGE, 100);
	CHECK_OK(post(a->qp, &wr));

	wc = extended ? read_extended(a->cq, &sent_at) : EXPECT(a->cq, id, IBV_WC_SUCCESS);
	CHECK(wc.wr_id == id && !wc.status && !wc.vendor_err);
	CHECK_EQ(wc.opcode, writes ? IBV_WC_RDMA_WRITE : IBV_WC_SEND);
	CHECK_EQ(wc.qp_num, a->qp->qp_num);

	wc = extended ? read_extended(b->cq, &received_at) : EXPECT(b->cq, ~id, IBV_WC_SUCCESS);
	CHECK(wc.wr_id == ~id && !wc.status && !wc.vendor_err);
	CHECK_EQ(wc.opcode, writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, 33 + (a->options.type == IBV_QPT_UD ? GRH_SIZE : 0));
	CHECK_EQ(wc.wc_flags, opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
	CHECK(opcode == IBV_WR_SEND || wc.imm_data == wr.imm_data);
	CHECK_EQ(wc.qp_num, b->qp->qp_num);
	CHECK_EQ(wc.src_qp, a->qp->qp_num);
	CHECK_EQ(wc.slid, a->self.lid);
	CHECK(!wc.pkey_index && !wc.sl && !wc.dlid_path_bits);
}

TEST(every_field_on_every_transport)
{
	static const enum ibv_qp_type types[] = {
		IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_DRIVER,
	};
	struct ibv_pd *pd = MUST(ibv_alloc_pd(shared_context()));
	struct ibv_srq_init_attr attr = { .attr = { 4, 1 } };
	struct ibv_srq *srq = MUST(ibv_create_srq(pd, &attr));

	for (size_t i = 0; i < 4 * COUNT_OF(types); i++) {
		bool shared = i & 1, extended = i & 2;
		struct end *a, *b;

		test_note("type %d, SRQ %d, extended %d", types[i / 4], shared, extended);
		pair_open(&a, &b, (struct options){ .type = types[i / 4], .pd = pd, .sig_all = true,
						    .srq = shared ? srq : NULL });
		check_fields(a, b, IBV_WR_SEND, extended);
		check_fields(a, b, IBV_WR_SEND_WITH_IMM, extended);
		if (i / 4 < 2)
			check_fields(a, b, IBV_WR_RDMA_WRITE_WITH_IMM, extended);
	}
}

TEST(timestamps_count_the_advertised_clock)
{
	struct ibv_device_attr_ex attr;
	uint64_t first = 0, second = 0;
	double start, elapsed;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &attr));
	CHECK(attr.hca_core_clock && attr.completion_timestamp_mask);

	start = seconds();
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	read_extended(a->cq, &first);
	usleep(100000);
	post_op(a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	read_extended(a->cq, &second);

	elapsed = (second - first) / (attr.hca_core_clock * 1e3);
	CHECK(elapsed > 0.09 && elapsed < 1.1 * (seconds() - start));
}

static void deliver(struct end *a, struct end *b, unsigned int flags)
{
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, 1, NULL, 0);

	wr.send_flags |= flags;
	post_receive(b, 2, 0, 8);
	RUN(a, &wr, IBV_WC_SUCCESS);
	EXPECT(b->cq, 2, IBV_WC_SUCCESS);
}

static bool notified(struct ibv_cq *cq, bool expected)
{
	struct ibv_cq *got;
	void *context;

	if (!readable(cq->channel->fd, expected ? PATIENCE_SECONDS * 1000 : QUIET_US / 1000))
		return false;

	CHECK_OK(ibv_get_cq_event(cq->channel, &got, &context));
	CHECK(got == cq);
	ibv_ack_cq_events(cq, 1);
	return true;
}

#define CHECK_NOTIFIED(cq, expected) CHECK_EQ(notified(cq, expected), expected)

TEST(arming_gives_one_notification)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(shared_context()));
	struct end *a = end_open((struct options){});
	struct end *b = end_open((struct options){ .channel = channel });

	pair_connect(a, b);
	deliver(a, b, IBV_SEND_SOLICITED);
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_NOTIFIED(b->cq, false);
	deliver(a, b, 0);
	CHECK_NOTIFIED(b->cq, true);
	deliver(a, b, 0);
	CHECK_NOTIFIED(b->cq, false);

	CHECK_OK(ibv_req_notify_cq(b->cq, 1));
	deliver(a, b, 0);
	CHECK_NOTIFIED(b->cq, false);
	CHECK_OK(ibv_resize_cq(b->cq, 100));
	deliver(a, b, IBV_SEND_SOLICITED);
	CHECK_NOTIFIED(b->cq, true);
	deliver(a, b, IBV_SEND_SOLICITED);
	CHECK_NOTIFIED(b->cq, false);

	/* The wider request holds. */
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_OK(ibv_req_notify_cq(b->cq, 1));
	deliver(a, b, 0);
	CHECK_NOTIFIED(b->cq, true);
}

static void *arm_while_polling(void *unused)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(shared_context()));
	struct end *a = end_open((struct options){});
	struct end *b = end_open((struct options){ .channel = channel });
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)b->cq;

	pair_connect(a, b);
	post_receive(b, 1, 0, 8);
	post_op(a, IBV_WR_SEND, 1, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		;
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_ERR(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);

	deliver(a, b, 0);
	CHECK_NOTIFIED(b->cq, true);
	return NULL;
}

/* A process with one thread takes no lock. */
TEST(a_second_thread_arms_in_the_middle_of_a_poll)
{
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, arm_while_polling, NULL));
	CHECK_OK(pthread_join(thread, NULL));
}

TEST(every_completion_vector)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(shared_context()));

	CHECK(shared_context()->num_comp_vectors > 1);
	for (int vector = 0; vector < shared_context()->num_comp_vectors; vector++) {
		struct end *a = end_open((struct options){});
		struct end *b = end_open((struct options){ .cq = new_cq(4, channel, vector) });

		pair_connect(a, b);
		for (int i = 0; i < 50; i++) {
			CHECK_OK(ibv_req_notify_cq(b->cq, 0));
			deliver(a, b, 0);
			CHECK_NOTIFIED(b->cq, true);
		}
	}
}

/* Leaves count completions unpolled. */
static void complete(struct end *a, struct end *b, int first, int count)
{
	volatile uint8_t *flag = b->buf;
	double deadline = seconds() + PATIENCE_SECONDS;
	struct ibv_sge sge = piece(a, 0, 1);
	struct ibv_send_wr wr = request(a, IBV_WR_RDMA_WRITE, 0, &sge, 0);

	for (int i = 0; i < count; i++)
		post_op(a, IBV_WR_RDMA_WRITE, first + i, 0, 0);

	/* A later request shows that they are done. */
	a->buf[0] = *flag + 1;
	wr.send_flags = 0;
	CHECK_OK(post(a->qp, &wr));
	while (*flag != a->buf[0])
		CHECK(seconds() < deadline);
}

TEST(resizing_keeps_completions)
{
	struct end *a = end_open((struct options){ .cq = new_cq(20, NULL, 0), .depth = 1000 });
	struct end *b = end_open((struct options){});
	int next = 0;

	pair_connect(a, b);
	complete(a, b, 0, 15);
	while (next < 15)
		EXPECT(a->cq, next++, IBV_WC_SUCCESS);

	/* These wrap, and fill it. */
	complete(a, b, 15, 20);
	CHECK_ERR(ibv_resize_cq(a->cq, 19), EINVAL);
	CHECK_ERR(ibv_resize_cq(a->cq, 0), EINVAL);
	CHECK_ERR(ibv_resize_cq(a->cq, device_attr(a->context).max_cqe + 1), EINVAL);
	CHECK_EQ(a->cq->cqe, 20);

	CHECK_OK(ibv_resize_cq(a->cq, 300));
	CHECK_EQ(a->cq->cqe, 300);
	complete(a, b, 35, 280);
	while (next < 305)
		EXPECT(a->cq, next++, IBV_WC_SUCCESS);

	CHECK_OK(ibv_resize_cq(a->cq, 10));
	while (next < 315)
		EXPECT(a->cq, next++, IBV_WC_SUCCESS);

	/* And while the device writes it. */
	for (int round = 0; round < 20; round++) {
		CHECK_OK(ibv_resize_cq(a->cq, 100));
		for (int i = 0; i < 50; i++)
			post_op(a, IBV_WR_RDMA_WRITE, i, 0, a->size);
		CHECK_OK(ibv_resize_cq(a->cq, 50));
		for (int i = 0; i < 50; i++)
			EXPECT(a->cq, i, IBV_WC_SUCCESS);
	}
}

TEST(an_overrun_is_an_event)
{
	struct end *a = end_open((struct options){ .cq = new_cq(10, NULL, 0) });
	struct end *b = end_open((struct options){});

	pair_connect(a, b);
	complete(a, b, 0, 10);
	CHECK(!readable(a->context->async_fd, QUIET_US / 1000));

	post_op(a, IBV_WR_RDMA_WRITE, 10, 0, 8);
	EXPECT_EVENT(a->context, IBV_EVENT_CQ_ERR, a->cq);
	EXPECT_EVENT(a->context, IBV_EVENT_QP_FATAL, a->qp);
	CHECK_EQ(qp_state(a->qp), IBV_QPS_ERR);
	for (int i = 0; i < 10; i++)
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
}

TEST(destroying_a_cq_as_it_overruns)
{
	uint64_t baseline = (shared_context(), counter("eqs_in_use"));

	for (int round = 0; round < 60; round++) {
		struct ibv_cq *cq = new_cq(8, NULL, 0);
		struct end *a = end_open((struct options){ .cq = cq, .size = PAGE });

		end_connect(a, a->self);
		for (int i = 0; i < 16; i++)
			post_op(a, IBV_WR_RDMA_WRITE, i, 0, 0);
		end_close(a);
		CHECK_OK(ibv_destroy_cq(cq));
	}

	/* No event may name an object that is gone. */
	CHECK(!readable(shared_context()->async_fd, QUIET_US / 1000));
	CHECK_EQ(counter("eqs_in_use"), baseline);
}

TEST(destroying_a_qp_takes_only_its_completions)
{
	struct ibv_cq *cq = new_cq(24, NULL, 0);
	struct end *keep = end_open((struct options){ .cq = cq, .depth = 32 });
	struct end *sink = end_open((struct options){});
	int posted = 0, polled = 0;

	pair_connect(keep, sink);
	for (int round = 0; round < 12; round++) {
		struct end *doomed = end_open((struct options){ .cq = cq });

		end_connect(doomed, doomed->self);
		complete(keep, sink, posted++, 1);
		for (int i = 0; i < 7; i++) {
			post_receive(doomed, -1, 0, 8);
			post_op(doomed, IBV_WR_SEND, -1, 0, 8);
			complete(keep, sink, posted++, 1);
		}
		EXPECT(cq, polled++, IBV_WC_SUCCESS);
		end_close(doomed);

		/* Their room is free again at once. */
		complete(keep, sink, posted, 10);
		for (posted += 10; polled < posted; polled++)
			CHECK_EQ(EXPECT(cq, polled, IBV_WC_SUCCESS).qp_num, keep->qp->qp_num);
	}
	EXPECT_NONE(cq);
}

static uint64_t read_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	CHECK_OK(ibv_query_rt_values_ex(context, &values));
	CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_sec * 1000000000ULL + values.raw_clock.tv_nsec;
}

TEST(the_clock_that_stamps_completions_can_be_read)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	for (int round = 0; round < 3; round++) {
		uint64_t stamp, before;

		/* Long enough for the device to fall idle. */
		usleep(100000);
		before = read_clock(a->context);
		stamp = before - 1;
		post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
		read_extended(a->cq, &stamp);
		CHECK(before <= stamp && stamp <= read_clock(a->context));
		before = read_clock(a->context);
		usleep(100000);
		CHECK(read_clock(a->context) - before > 90000000);
	}
}

/* Returns the CPU time that it takes to reset half of some QPs, and then to destroy them all. */
static double time_teardown(int count)
{
	struct ibv_context *context = shared_context();
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, count * 16, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 16, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp **qps = MUST(calloc(count, sizeof(*qps)));
	struct ibv_recv_wr wr = {}, *bad;
	struct timespec start, end;

	for (int i = 0; i < count; i++) {
		qps[i] = MUST(ibv_create_qp(pd, &init));
		qp_step(qps[i], IBV_QPS_INIT, (struct address){}, false);
		for (int posted = 0; posted < 16; posted++)
			CHECK_OK(ibv_post_recv(qps[i], &wr, &bad));
		set_state(qps[i], IBV_QPS_ERR);
	}

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	for (int i = 0; i < count; i += 2)
		set_state(qps[i], IBV_QPS_RESET);
	for (int i = 0; i < count; i++)
		CHECK_OK(ibv_destroy_qp(qps[i]));
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
	EXPECT_NONE(cq);
	return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}

TEST(unread_completions_do_not_slow_teardown)
{
	double few, many;
	int attempts = 3;

	/* A guest counts the time that it waits for a core of the host as its own. */
	do {
		few = time_teardown(400);
		many = time_teardown(4000);
		printf("# 400 QPs: %.2f s, 4000 QPs: %.2f s\n", few, many);
	} while (many >= 25 * few && --attempts);
	CHECK(many < 25 * few);
}
