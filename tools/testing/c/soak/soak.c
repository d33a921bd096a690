// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Mixed traffic for CXI_TEST_SECONDS, from two jobs with two threads each.
 * Threads sleep for their completions, check every byte, and keep replacing
 * their objects.
 */

#include <pthread.h>

#include "job.h"

#define THREADS		2
#define BATCH		8
/* Each request of a batch has a lane of both buffers to itself. The last word is for atomics. */
#define LANE		(192 * 1024)
#define SIZE		(BATCH * LANE + 8)
#define BATCHES		16

struct totals {
	atomic_ulong threads, requests, bytes, sleeps, connections, regions;
};

static struct totals *totals;
static double deadline;

struct link {
	struct end *from, *to;
	uint64_t sum;
};

/* Waits for a completion without polling for it, so that a lost wake-up is not hidden. */
static struct ibv_wc sleep_for_wc(struct ibv_cq *cq)
{
	struct ibv_cq *fired;
	struct ibv_wc wc;
	void *context;

	while (!ibv_poll_cq(cq, 1, &wc)) {
		CHECK_OK(ibv_req_notify_cq(cq, 0));
		if (ibv_poll_cq(cq, 1, &wc))
			break;

		if (!readable(cq->channel->fd, 3 * PATIENCE_SECONDS * 1000))
			FAIL("a %s was lost", ibv_poll_cq(cq, 1, &wc) ? "wake-up" : "completion");
		CHECK(!ibv_get_cq_event(cq->channel, &fired, &context));
		ibv_ack_cq_events(fired, 1);
		totals->sleeps++;
	}
	return wc;
}

static struct ibv_wc next_success(struct end *end, uint64_t wr_id)
{
	struct ibv_wc wc = sleep_for_wc(end->cq);

	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	CHECK_EQ(wc.wr_id, wr_id);
	return wc;
}

static struct transfer plan(const struct link *link, int lane)
{
	/* UD has the first two, UC the first four. */
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	enum ibv_qp_type type = link->from->options.type;
	size_t choice = random_below(type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : 6);
	uint32_t most = type == IBV_QPT_UD || random_below(16) ? PAGE : LANE - PAGE;
	struct transfer t = {
		.opcode = opcodes[choice],
		.qpn = link->to->self.qpn,
		.key = choice < 2 ? 0 : link->to->mr->rkey,
		.offset = lane * LANE + GRH_SIZE + 8 * random_below(256),
		.length = random_below(most + 1),
		.imm = (uint32_t)random_word(),
		.wr_id = lane,
	};

	t.addr = link->to->self.addr + t.offset;
	if (t.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		t.addr = link->to->self.addr + SIZE - 8;
		t.length = 8;
	}
	return t;
}

static bool has_immediate(struct transfer t)
{
	return t.opcode == IBV_WR_SEND_WITH_IMM || t.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void start(struct link *link, struct transfer t)
{
	struct end *source = t.opcode == IBV_WR_RDMA_READ ? link->to : link->from;
	size_t header = link->to->options.type == IBV_QPT_UD ? GRH_SIZE : 0;

	fill(source->buf + t.offset, t.length, t.imm);
	link->from->buf[t.offset + t.length] = source == link->from;
	link->to->buf[t.offset + t.length] = source == link->to;
	if (t.opcode == IBV_WR_SEND || has_immediate(t))
		post_receive(link->to, t.wr_id, t.offset - header, header + t.length);
	transfer_post(link->from, t);
}

static void finish(struct link *link, struct transfer t)
{
	struct end *sink = t.opcode == IBV_WR_RDMA_READ ? link->from : link->to;

	next_success(link->from, t.wr_id);
	if (t.opcode == IBV_WR_SEND || has_immediate(t)) {
		struct ibv_wc wc = next_success(link->to, t.wr_id);

		CHECK_EQ(wc.byte_len, t.length + (sink->options.type == IBV_QPT_UD) * GRH_SIZE);
		CHECK(!has_immediate(t) || be32toh(wc.imm_data) == t.imm);
	}

	if (t.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		CHECK_EQ(*(uint64_t *)(link->from->buf + t.offset), link->sum);
		link->sum += t.imm;
	} else {
		CHECK_FILLED(sink->buf + t.offset, t.length, t.imm);
		CHECK_EQ(sink->buf[t.offset + t.length], 0);
	}
	totals->requests++;
	totals->bytes += t.length;
}

static void run_batch(struct link *link)
{
	struct transfer batch[BATCH];
	int count = 1 + random_below(BATCH);

	for (int lane = 0; lane < count; lane++) {
		batch[lane] = plan(link, lane);
		start(link, batch[lane]);
	}
	for (int lane = 0; lane < count; lane++)
		finish(link, batch[lane]);
}

static void replace_region(struct end *end)
{
	CHECK_OK(ibv_dereg_mr(end->mr));
	end->mr = MUST(ibv_reg_mr(end->pd, end->buf, end->size, ALL_ACCESS));
	totals->regions++;
}

static struct end *open_end(struct ibv_context *context, enum ibv_qp_type type)
{
	return end_open((struct options){
		.type = type,
		.context = context,
		.channel = MUST(ibv_create_comp_channel(context)),
		.size = SIZE,
	});
}

static void close_end(struct end *end)
{
	struct ibv_comp_channel *channel = end->options.channel;
	struct ibv_wc wc;

	CHECK_EQ(ibv_poll_cq(end->cq, 1, &wc), 0);
	end_close(end);
	CHECK_OK(ibv_destroy_comp_channel(channel));
}

static void run_link(struct ibv_context *near, struct ibv_context *far)
{
	static const enum ibv_qp_type types[] = {
		IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_DRIVER, IBV_QPT_UC, IBV_QPT_UD,
	};
	enum ibv_qp_type type = types[random_below(COUNT_OF(types))];
	struct link link = { open_end(near, type), open_end(far, type), 0 };

	pair_connect(link.from, link.to);
	for (int i = 0; i < BATCHES; i++) {
		run_batch(&link);
		switch (random_below(4 * BATCHES)) {
		case 0:
			replace_region(link.from);
			break;
		case 1:
			replace_region(link.to);
			break;
		case 2:
			pair_reconnect(link.from, link.to);
			break;
		case 3:
			CHECK_OK(ibv_resize_cq(link.to->cq, BATCH << random_below(6)));
			break;
		case 4:
			/* Long enough for the device to fall asleep, if the others let it. */
			usleep(random_below(20000));
			break;
		}
	}
	close_end(link.from);
	close_end(link.to);
	totals->connections++;
}

/* One end of each link is in the job's lasting context, and the other in a passing one. */
static void *work(void *lasting)
{
	struct ibv_context *near = lasting;

	random_seed(setting("CXI_TEST_SEED", 1) << 8 | totals->threads++);
	do {
		struct ibv_context *far = MUST(ibv_open_device(near->device));

		for (int i = 0; i < 4; i++)
			run_link(near, far);
		CHECK(!ibv_close_device(far));
	} while (seconds() < deadline);
	return NULL;
}

static pid_t start_job(struct job job)
{
	pthread_t threads[THREADS];
	pid_t child = job_fork(job);

	if (child)
		return child;

	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, work, shared_context()));
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	CHECK(!readable(shared_context()->async_fd, 0));
	_exit(0);
}

TEST(mixed_traffic_with_churn)
{
	uint64_t duration = setting("CXI_TEST_SECONDS", 5);
	pid_t first, second;

	alarm(duration + 10 * PATIENCE_SECONDS);
	totals = shared_pages(sizeof(*totals));
	deadline = seconds() + duration;
	hold_services();
	first = start_job(FIRST_JOB);
	second = start_job(SECOND_JOB);
	test_join(first);
	test_join(second);

	printf("%lu requests, %lu MiB, %lu wake-ups, %lu connections, %lu regions replaced\n",
	       totals->requests, totals->bytes >> 20, totals->sleeps, totals->connections,
	       totals->regions);
	CHECK(totals->requests && totals->sleeps);
}
