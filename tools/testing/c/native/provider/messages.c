// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What MPI does not use of messages: multi-receive buffers, match completions, and sleeping. */

#include <pthread.h>
#include <time.h>

#include "party.h"

/* As immediate data, eager, and as a rendezvous. */
static const size_t sizes[] = { 100, 5000, 60000 };

static void send_part(size_t offset, size_t size)
{
	fill(initiator.buf + offset, size, offset);
	CHECK_FI(fi_send(initiator.ep, initiator.buf + offset, size, NULL, initiator.peer, NULL));
}

/* One buffer takes six messages, of which `early` come before it, and is then released. */
static void multi_receive(int early)
{
	size_t total = 2 * (sizes[0] + sizes[1] + sizes[2]), offset = 0, received = 0, least = 64;
	struct iovec buffer = { .iov_len = total + least - 1 };
	struct fi_msg receive = { .msg_iov = &buffer, .iov_count = 1, .addr = FI_ADDR_UNSPEC };

	parties_open((struct setup){ .caps = FI_MULTI_RECV });
	CHECK_FI(fi_setopt(&target.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
			   sizeof(least)));
	buffer.iov_base = target.buf;
	for (int i = 0; i <= 6; i++) {
		for (double end = seconds() + 0.1; i == early && seconds() < end;)
			progress();
		if (i == early)
			CHECK_FI(fi_recvmsg(target.ep, &receive, FI_MULTI_RECV | FI_COMPLETION));
		if (i < 6)
			send_part(offset, sizes[i % 3]);
		offset += sizes[i % 3];
	}
	for (int i = 0; i < 6; i++) {
		struct fi_cq_err_entry entry = success(&target, FI_MSG | FI_RECV);

		CHECK_FILLED(entry.buf, entry.len, (uint8_t *)entry.buf - target.buf);
		CHECK_EQ(!!(entry.flags & FI_MULTI_RECV), i == 5);
		received += entry.len;
		success(&initiator, FI_SEND);
	}
	CHECK_EQ(received, total);
	check_quiet();
}

TEST(multi_receive_expected)
{
	multi_receive(0);
}

TEST(multi_receive_partly_unexpected)
{
	multi_receive(4);
}

TEST(multi_receive_unexpected)
{
	multi_receive(6);
}

TEST(multi_receive_in_software)
{
	setenv("FI_CXI_RX_MATCH_MODE", "software", 1);
	multi_receive(4);
}

TEST(match_completion_waits_for_the_receive)
{
	struct iovec data = { .iov_len = 1000 };
	struct fi_msg send = { .msg_iov = &data, .iov_count = 1 };

	parties_open((struct setup){});
	data.iov_base = initiator.buf;
	send.addr = initiator.peer;
	fill(initiator.buf, 1000, 1);
	CHECK_FI(fi_sendmsg(initiator.ep, &send, FI_MATCH_COMPLETE | FI_COMPLETION));
	check_quiet();
	CHECK_FI(fi_recv(target.ep, target.buf, 1000, NULL, FI_ADDR_UNSPEC, NULL));
	success(&initiator, FI_SEND);
	success(&target, FI_RECV);
	CHECK_FILLED(target.buf, 1000, 1);
}

static void *send_later(void *unused)
{
	usleep(500000);
	CHECK_EQ(fi_inject(initiator.ep, "wake", 5, initiator.peer), 0);
	return NULL;
}

static double thread_seconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec + used.tv_nsec / 1e9;
}

TEST(a_wait_object_sleeps_until_a_message_comes)
{
	struct fi_cq_tagged_entry entry;

	parties_open((struct setup){ .wait = FI_WAIT_FD });
	for (int round = 0; round < 3; round++) {
		double start, used;
		pthread_t sender;

		CHECK_FI(fi_recv(target.ep, target.buf, 64, NULL, FI_ADDR_UNSPEC, NULL));
		start = seconds();
		used = thread_seconds();
		CHECK_OK(pthread_create(&sender, NULL, send_later, NULL));
		CHECK_EQ(fi_cq_sread(target.cq, &entry, 1, NULL, 20000), 1);
		CHECK(seconds() - start < 10 && entry.len == 5);
		CHECK(thread_seconds() - used < (seconds() - start) / 4);
		CHECK_OK(pthread_join(sender, NULL));
	}
	CHECK_EQ(fi_cq_sread(target.cq, &entry, 1, NULL, 100), -FI_EAGAIN);
}
