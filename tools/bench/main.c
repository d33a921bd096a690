// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The measurements that perftest lacks. Each prints lines of a name and a number. */

#include <endian.h>
#include <infiniband/cxidv.h>
#include <math.h>
#include <rdma/cxiverbs-hw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "rig.h"

#define MIB (1UL << 20)
#define GIB (1UL << 30)
#define SAMPLES 20000
#define QPS 4000
#define MRS 60000

static struct rig rig;
static int64_t samples[SAMPLES];

/* In nanoseconds. An emulated CPU is slow at floating point. */
static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int compare(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

/* In microseconds. */
static double percentile(int count, int percent)
{
	qsort(samples, count, sizeof(*samples), compare);
	return samples[count * percent / 100] / 1e3;
}

/* Takes samples for at most a second, and returns how many. */
#define SAMPLE(step)								\
	({									\
		int64_t first = now(), last = first;				\
		int n;								\
										\
		for (n = 0; n < SAMPLES && last - first < 1000000000; n++) {	\
			step;							\
			samples[n] = now() - last;				\
			last += samples[n];					\
		}								\
		n;								\
	})

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned int flags,
		 struct ibv_mr *local, struct ibv_mr *remote)
{
	struct ibv_sge sge = { (uintptr_t)local->addr, local->length, local->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { (uintptr_t)remote->addr, remote->rkey },
	};

	MUST(!ibv_post_send(qp, &wr, &bad));
}

static void post_receive(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(qp, &wr, &bad));
}

/* Returns whether there was a completion. */
static int poll_once(struct ibv_qp *qp, struct ibv_wc *wc)
{
	int count = ibv_poll_cq(qp->send_cq, 1, wc);

	if (count < 0 || (count && wc->status))
		errx(1, "a request failed: %s", count < 0 ? "poll" : ibv_wc_status_str(wc->status));
	return count;
}

static void wait_for(struct ibv_qp *qp, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;

	while (!poll_once(qp, &wc) || wc.opcode != opcode)
		;
}

static struct ibv_mr *region(size_t length)
{
	return rig_register(&rig, rig_memory(length), length);
}

static void send_one_way(struct ibv_qp *from, struct ibv_qp *to, struct ibv_mr *mr)
{
	post(from, IBV_WR_SEND, IBV_SEND_SIGNALED, mr, mr);
	post_receive(to, mr);
	wait_for(to, IBV_WC_RECV);
}

static void pingpong(void)
{
	struct pair pair = rig_pair(&rig);
	struct ibv_mr *mr = region(8);
	int count;

	for (int i = 0; i < 8; i++)
		post_receive(pair.qp[i % 2], mr);
	count = SAMPLE(send_one_way(pair.qp[0], pair.qp[1], mr);
		       send_one_way(pair.qp[1], pair.qp[0], mr));
	printf("one_way %.3f\n", percentile(count, 50) / 2);
}

static void read_once(struct ibv_qp *qp, struct ibv_mr *local, struct ibv_mr *remote)
{
	post(qp, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, local, remote);
	wait_for(qp, IBV_WC_RDMA_READ);
}

/*
 * Returns the lowest median of 50 short runs. Where the host has put the model and the vCPU changes
 * a run's figure twofold, and the pause lets it put them elsewhere.
 */
static double best_read(struct ibv_qp *qp, struct ibv_mr *local, struct ibv_mr *remote)
{
	double best = HUGE_VAL;

	for (int run = 0; run < 50; run++) {
		double median = percentile(SAMPLE(read_once(qp, local, remote)), 50);

		best = median < best ? median : best;
		usleep(30000);
	}
	return best;
}

/* The idle objects are in the reader's own PD, and each half of them is timed. */
static void crowd(void)
{
	struct ibv_mr *local = region(8), *remote = region(8);
	struct ibv_qp *qp = rig_pair(&rig).qp[0];
	char *memory = rig_memory(MRS * 64);
	int64_t start;

	printf("alone %.3f\n", best_read(qp, local, remote));
	for (int half = 1; half <= 2; half++) {
		start = now();
		for (int i = 0; i < QPS / 2; i++)
			rig_qp(&rig, qp->send_cq);
		printf("qps_%d %.3f\n", half, (now() - start) / 1e9);
	}
	for (int half = 1; half <= 2; half++) {
		start = now();
		for (int i = 0; i < MRS / 2; i++, memory += 64)
			rig_register(&rig, memory, 64);
		printf("mrs_%d %.3f\n", half, (now() - start) / 1e9);
	}
	printf("beside %.3f\n", best_read(qp, local, remote));
}

static void under_load(void)
{
	struct ibv_mr *local = region(8), *remote = region(8), *from = region(GIB), *to = region(GIB);
	struct ibv_qp *qp = rig_pair(&rig).qp[0], *bulk = rig_pair(&rig).qp[0];
	struct ibv_wc wc;
	int count;

	printf("alone %.3f\n", percentile(SAMPLE(read_once(qp, local, remote)), 50));
	/* The first write has the host map the pages. From then on two are always outstanding. */
	for (int i = 0; i < 3; i++)
		post(bulk, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, from, to);
	wait_for(bulk, IBV_WC_RDMA_WRITE);
	count = SAMPLE({
		read_once(qp, local, remote);
		if (poll_once(bulk, &wc))
			post(bulk, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, from, to);
	});
	printf("p99 %.3f\n", percentile(count, 99));
}

/* With small pages, which are the most work. */
static void registration(void)
{
	void *memory;

	MUST(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	memory = rig_memory(GIB);
	for (size_t mib = 256; mib <= 1024; mib *= 4) {
		for (int i = 0; i < 3; i++) {
			int64_t start = now();
			struct ibv_mr *mr = rig_register(&rig, memory, mib * MIB);

			samples[i] = now() - start;
			MUST(!ibv_dereg_mr(mr));
		}
		printf("mib_%zu %.3f\n", mib, percentile(3, 50) / 1e3);
	}
}

static void control(void)
{
	struct ibv_ah_attr address = rig_address(&rig);
	struct ibv_qp *peer = rig_qp(&rig, NULL);
	void *page = rig_memory(4096);
	const int rounds = 501;

	for (int i = 0; i < rounds; i++) {
		int64_t start = now();
		struct ibv_qp *qp = rig_qp(&rig, peer->send_cq);

		rig_connect(qp, peer, address);
		samples[i] = now() - start;
		MUST(!ibv_destroy_qp(qp));
	}
	printf("qp %.3f\n", percentile(rounds, 50));
	for (int i = 0; i < rounds; i++) {
		int64_t start = now();
		struct ibv_mr *mr = rig_register(&rig, page, 4096);

		samples[i] = now() - start;
		MUST(!ibv_dereg_mr(mr));
	}
	printf("mr %.3f\n", percentile(rounds, 50));
}

static void on_demand(void)
{
	const size_t sizes[] = { 4096, 64ULL * GIB };
	void *memory = mmap(NULL, sizes[1], PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	const int rounds = 201;

	MUST(memory != MAP_FAILED);
	/* The first region of a process also subscribes to its address space. */
	MUST(ibv_reg_mr(rig.pd, memory, 1, IBV_ACCESS_ON_DEMAND));
	for (int size = 0; size < 2; size++) {
		for (int i = 0; i < rounds; i++) {
			int64_t start = now();
			struct ibv_mr *mr = ibv_reg_mr(rig.pd, memory, sizes[size],
						       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);

			samples[i] = now() - start;
			MUST(mr && !ibv_dereg_mr(mr));
		}
		printf("%s %.3f\n", size ? "large" : "small", percentile(rounds, 50));
	}
}

/* Rings for a slot of padding, and waits until the device has read it. */
static void ring_once(const struct cxidv_qp *qp)
{
	volatile struct cxi_doorbell_page *page = qp->doorbell.page;
	volatile struct cxi_wake_page *wake = qp->doorbell.wake;
	volatile struct cxi_cmdq_header *header = qp->txq.buf;
	uint32_t next = le32toh(header->wr_ptr) + 1;

	next = htole32(next < qp->txq.slots ? next : CXI_CMDQ_FIRST_SLOT);
	header->wr_ptr = next;
	page->bell[qp->txq.bell] = 1;
	page->summary[qp->txq.bell / CXI_BELLS_PER_SUMMARY] = 1;
	while (header->rd_ptr != next)
		if (le32toh(page->state) == CXI_DOORBELL_ASLEEP)
			wake->wake = htole32(qp->doorbell.group);
}

static void doorbell(void)
{
	struct cxidv_qp qp = {};

	MUST(!cxidv_expose_qp(rig_pair(&rig).qp[0], &qp, sizeof(qp)));
	printf("round_trip %.3f\n", percentile(SAMPLE(ring_once(&qp)), 50));
}

/* For the host. */
static void copy(void)
{
	static const size_t sizes[] = { 64 << 10, MIB };

	for (int i = 0; i < 2; i++) {
		void *from = rig_memory(sizes[i]), *to = rig_memory(sizes[i]);
		int count = SAMPLE(memcpy(to, from, sizes[i]); asm volatile("" ::: "memory"));

		printf("kib_%zu %.1f\n", sizes[i] >> 10,
		       sizes[i] * 1e6 / MIB / percentile(count, 50));
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} measurements[] = {
		{ "pingpong", pingpong }, { "crowd", crowd }, { "under-load", under_load },
		{ "register", registration }, { "doorbell", doorbell },
		{ "on-demand", on_demand }, { "control", control },
	};

	if (argc == 2 && !strcmp(argv[1], "memcpy")) {
		copy();
		return 0;
	}
	for (size_t i = 0; i < sizeof(measurements) / sizeof(*measurements); i++) {
		if ((argc == 3 || argc == 4) && !strcmp(argv[1], measurements[i].name)) {
			rig_open(&rig, argv[2], argv[3]);
			measurements[i].run();
			return 0;
		}
	}
	errx(2, "usage: cxi-bench pingpong|crowd|under-load|register|doorbell DEVICE [ADDRESS]\n"
		"       cxi-bench on-demand|control DEVICE\n"
		"       cxi-bench memcpy");
}
