// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The data path makes no system call, and a busy queue makes next to no trapped access. */

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "rig.h"

#define REQUESTS	100000
#define WINDOW		2048
#define BATCH		16

/* From here on, any system call but exit kills the process. */
static void forbid_system_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog program = { COUNT_OF(code), code };

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* Sends each request's number, inline and as a WRITE's immediate in turn. */
static void stream(struct end *a, struct end *b)
{
	uint64_t posted = 0, sent = 0, received = 0, *inbox = (uint64_t *)b->buf;
	struct ibv_wc wc[BATCH];
	int n;

	while (sent < REQUESTS || received < REQUESTS) {
		for (n = 0; n < BATCH && posted < REQUESTS && posted - sent < WINDOW &&
			    posted - received < WINDOW; n++, posted++) {
			size_t offset = posted % WINDOW * sizeof(posted);
			struct ibv_sge sge = { (uintptr_t)&posted, sizeof(posted) };
			struct ibv_send_wr wr =
				request(a, posted % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM,
					posted, &sge, offset);

			wr.send_flags |= IBV_SEND_INLINE;
			post_receive(b, posted, offset, sizeof(posted));
			CHECK_OK(post(a->qp, &wr));
		}

		n = ibv_poll_cq(a->cq, BATCH, wc);
		for (int i = 0; i < n; i++, sent++)
			CHECK(wc[i].status == IBV_WC_SUCCESS && wc[i].wr_id == sent);

		n = ibv_poll_cq(b->cq, BATCH, wc);
		for (int i = 0; i < n; i++, received++)
			CHECK(wc[i].status == IBV_WC_SUCCESS && wc[i].wr_id == received &&
			      inbox[received % WINDOW] == received);
	}
}

TEST(no_system_call)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = WINDOW, .max_inline = 8 });
	forbid_system_calls();
	CHECK_OK(ibv_req_notify_cq(b->cq, 1));
	stream(a, b);
	_exit(0);
}

/*
 * The first request wakes the device. The rest need no trap, but the host can
 * stop either side at any moment, and then the queue is not busy: allow for that.
 */
TEST(no_trapped_access)
{
	uint64_t wakeups, yields;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .depth = WINDOW, .max_inline = 8 });
	wakeups = counter("wakeups");
	yields = counter("yields");
	stream(a, b);
	wakeups = counter("wakeups") - wakeups;
	yields = counter("yields") - yields;

	printf("# %lu wake-ups and %lu yields in %d requests\n", wakeups, yields, REQUESTS);
	CHECK(wakeups + yields < REQUESTS / 100);
}

/* Each request finds the device at another point on its way to sleep. */
TEST(no_wake_up_is_lost)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	for (int i = 0; i < 600; i++) {
		double until = seconds() + i * 4e-6;

		while (seconds() < until)
			;
		post_op(a, IBV_WR_RDMA_WRITE, i, 0, 8);
		EXPECT(a->cq, i, IBV_WC_SUCCESS);
	}
}
