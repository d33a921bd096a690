// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * One end of an RC connection whose path is going to fail.
 *
 *	cxi-test-migrate -- listen|SERVER PRIMARY ALTERNATE [SECONDS]
 *
 * PRIMARY and ALTERNATE are the path bits of the two paths, at both ends. Each end sends checked
 * traffic, and prints "armed" once both QPs are, and "migrated" on its event. It passes if both
 * ends migrate within SECONDS, and every message arrives once and in order.
 */
#include <stddef.h>

#include "peer.h"
#include "rig.h"

#define USAGE		"usage: cxi-test-migrate -- listen|SERVER PRIMARY ALTERNATE [SECONDS]"
#define DEFAULT_SECONDS	120
/* The rounds that are under way at once, and those that follow the migration of both ends. */
#define WINDOW		8
#define FINAL_ROUNDS	200
#define DATA_SIZE	(3 * PAGE + 100)
/* Four attempts of 268 ms on the primary path, and of 1.07 s on the alternate. */
#define RETRIES		3
#define TIMEOUT		16
#define ALT_TIMEOUT	18

/* How far an end has come. */
enum phase { REARMED, ARMED, MIGRATED, FINISHED };

/* The SEND of a round. */
struct message {
	uint32_t round;
	uint32_t phase;
	uint8_t pattern[PAGE];
};

/* A round WRITEs source to the peer's target, READs that back into echo, and SENDs a message. */
enum step { WRITE, READ, SEND, STEPS };
#define RECEIVE_ID	UINT64_MAX

/* The memory of one round. The buffer has WINDOW of these. */
struct slot {
	uint8_t source[DATA_SIZE], target[DATA_SIZE], echo[DATA_SIZE];
	struct message sent, received;
};

#define OFFSET(round, member) \
	((round) % WINDOW * sizeof(struct slot) + offsetof(struct slot, member))

struct stream {
	struct end *end;
	struct slot *slots;
	bool server;
	enum phase phase, peer_phase;
	bool announced;			/* "armed" has been printed */
	uint32_t posted, received;	/* in rounds */
	uint32_t final_rounds;
	uint64_t completed;		/* in steps */
};

static unsigned long argument(int index, unsigned long limit)
{
	char *end;
	unsigned long value = strtoul(test_argv[index], &end, 0);

	if (end == test_argv[index] || *end || value > limit)
		FAIL("%s is not a number from 0 to %lu", test_argv[index], limit);
	return value;
}

static void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

static struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT |
			      IBV_QP_PATH_MIG_STATE, &init));
	return attr;
}

static struct ibv_ah_attr path(const struct end *end, uint8_t bits)
{
	return (struct ibv_ah_attr){
		.dlid = end->peer.lid + bits,
		.src_path_bits = bits,
		.port_num = PORT,
	};
}

/* Takes the QP to RTS and to the Rearm state, in the steps that the connection manager takes. */
static void connect_paths(struct end *end, uint8_t primary, uint8_t alternate)
{
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr;
		int mask = transition(end->qp, state, end->peer, false, &attr);

		attr.ah_attr = path(end, primary);
		attr.timeout = TIMEOUT;
		attr.retry_cnt = RETRIES;
		attr.max_rd_atomic = WINDOW;
		attr.max_dest_rd_atomic = WINDOW;
		attr.alt_ah_attr = path(end, alternate);
		attr.alt_port_num = PORT;
		attr.alt_timeout = ALT_TIMEOUT;
		attr.path_mig_state = IBV_MIG_REARM;
		if (state == IBV_QPS_RTR)
			mask |= IBV_QP_ALT_PATH;
		if (state == IBV_QPS_RTS)
			mask |= IBV_QP_PATH_MIG_STATE;
		CHECK_OK(ibv_modify_qp(end->qp, &attr, mask));
	}
}

static uint32_t seed(uint32_t round, bool server)
{
	return 2 * round + server;
}

static void post_round(struct stream *s)
{
	uint32_t round = s->posted++;
	struct slot *slot = &s->slots[round % WINDOW];
	struct end *end = s->end;
	struct ibv_sge source = piece(end, OFFSET(round, source), DATA_SIZE);
	struct ibv_sge echo = piece(end, OFFSET(round, echo), DATA_SIZE);
	struct ibv_sge sent = piece(end, OFFSET(round, sent), sizeof(slot->sent));
	uint64_t id = (uint64_t)round * STEPS;
	struct ibv_send_wr wr[STEPS] = {
		request(end, IBV_WR_RDMA_WRITE, id + WRITE, &source, OFFSET(round, target)),
		request(end, IBV_WR_RDMA_READ, id + READ, &echo, OFFSET(round, target)),
		request(end, IBV_WR_SEND, id + SEND, &sent, 0),
	};

	if (s->phase == MIGRATED && s->peer_phase >= MIGRATED && ++s->final_rounds == FINAL_ROUNDS)
		s->phase = FINISHED;
	fill(slot->source, DATA_SIZE, seed(round, s->server));
	fill(slot->sent.pattern, PAGE, ~seed(round, s->server));
	slot->sent.round = round;
	slot->sent.phase = s->phase;
	wr[WRITE].next = &wr[READ];
	wr[READ].next = &wr[SEND];
	CHECK_OK(post(end->qp, wr));
}

static void check_request(struct stream *s, const struct ibv_wc *wc)
{
	uint32_t round = s->completed / STEPS;

	CHECK_EQ(wc->wr_id, s->completed++);
	if (wc->wr_id % STEPS == READ)
		CHECK_FILLED(s->slots[round % WINDOW].echo, DATA_SIZE, seed(round, s->server));
}

static void check_message(struct stream *s, const struct ibv_wc *wc)
{
	uint32_t round = s->received++;
	struct message *message = &s->slots[round % WINDOW].received;

	CHECK_EQ(wc->byte_len, sizeof(*message));
	CHECK_EQ(message->round, round);
	CHECK_FILLED(message->pattern, PAGE, ~seed(round, !s->server));
	CHECK(s->peer_phase != FINISHED);
	s->peer_phase = message->phase;
	post_receive(s->end, RECEIVE_ID, OFFSET(round, received), sizeof(*message));
}

/* Handles the asynchronous events that have come. Those of the port do not matter. */
static void check_events(struct stream *s)
{
	struct ibv_context *context = s->end->context;
	struct ibv_async_event event;

	while (readable(context->async_fd, 0)) {
		CHECK_OK(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
		if (event.element.qp != s->end->qp)
			continue;
		if (event.event_type != IBV_EVENT_PATH_MIG || s->phase >= MIGRATED)
			FAIL("\"%s\" came", ibv_event_type_str(event.event_type));
		s->phase = MIGRATED;
		test_note("the traffic after its migration");
		say("migrated");
	}
}

static void check_armed(struct stream *s)
{
	if (s->phase == REARMED && query(s->end).path_mig_state == IBV_MIG_ARMED)
		s->phase = ARMED;
	if (!s->announced && s->phase >= ARMED && s->peer_phase >= ARMED) {
		s->announced = true;
		test_note("the traffic before its migration");
		say("armed");
	}
}

/* Runs until both ends have sent their last round, and this end's has completed. */
static void run(struct stream *s)
{
	while (s->phase != FINISHED || s->peer_phase != FINISHED ||
	       s->completed < (uint64_t)s->posted * STEPS) {
		struct ibv_wc wc[(STEPS + 1) * WINDOW];
		int count;

		while (s->phase != FINISHED && s->posted - s->completed / STEPS < WINDOW)
			post_round(s);

		count = ibv_poll_cq(s->end->cq, COUNT_OF(wc), wc);
		CHECK(count >= 0);
		for (int i = 0; i < count; i++) {
			if (wc[i].status)
				FAIL("a request ended with \"%s\"", ibv_wc_status_str(wc[i].status));
			if (wc[i].wr_id == RECEIVE_ID)
				check_message(s, &wc[i]);
			else
				check_request(s, &wc[i]);
		}
		check_armed(s);
		check_events(s);
	}
}

TEST(migrates)
{
	struct stream s = {};
	uint8_t primary, alternate;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;
	uint32_t peer_posted;
	int fd;

	if (test_argc != 3 && test_argc != 4)
		FAIL(USAGE);
	CHECK_OK(ibv_query_port(shared_context(), PORT, &port));
	primary = argument(1, (1 << port.lmc) - 1);
	alternate = argument(2, (1 << port.lmc) - 1);
	alarm(test_argc == 4 ? argument(3, UINT16_MAX) ?: DEFAULT_SECONDS : DEFAULT_SECONDS);

	test_note("connecting");
	s.server = !strcmp(test_argv[0], "listen");
	s.end = end_open((struct options){ .size = WINDOW * sizeof(struct slot),
					   .depth = STEPS * WINDOW });
	s.slots = (struct slot *)s.end->buf;
	fd = tcp_peer(test_argv[0]);
	swap(fd, &s.end->self, &s.end->peer, sizeof(s.end->peer));
	connect_paths(s.end, primary, alternate);
	for (int i = 0; i < WINDOW; i++)
		post_receive(s.end, RECEIVE_ID, OFFSET(i, received), sizeof(struct message));
	barrier(fd);

	test_note("arming");
	run(&s);

	swap(fd, &s.posted, &peer_posted, sizeof(peer_posted));
	CHECK_EQ(s.received, peer_posted);
	EXPECT_NONE(s.end->cq);
	check_events(&s);
	attr = query(s.end);
	CHECK_EQ(attr.qp_state, IBV_QPS_RTS);
	CHECK_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
	CHECK_EQ(attr.ah_attr.dlid, s.end->peer.lid + alternate);
	CHECK_EQ(attr.ah_attr.src_path_bits, alternate);
	CHECK_EQ(attr.timeout, ALT_TIMEOUT);
	printf("%u rounds sent, %u received\n", s.posted, s.received);
}
