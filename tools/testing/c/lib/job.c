// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Jobs, and the requests that pass between them. */

#include <grp.h>
#include <sys/mman.h>

#include "job.h"

static int admin = -1;

int admin_fd(void)
{
	if (admin < 0) {
		admin = uverbs_open();
		CHECK_OK(uverbs_get_context(admin));
	}
	return admin;
}

struct cxiverbs_service job_terms(struct job job)
{
	return (struct cxiverbs_service){
		.flags = CXIVERBS_SERVICE_HELD,
		.traffic_classes = 1 << CXIVERBS_TC_BEST_EFFORT,
		.num_ranges = 1,
		.num_members = 1,
		.ranges = { { job.vni, job.vni } },
		.members = { { .type = CXIVERBS_MEMBER_UID, .id = job.uid } },
	};
}

uint32_t hold_service(struct cxiverbs_service terms)
{
	uint32_t id;

	CHECK_OK(service_create(admin_fd(), SPAN(terms), &id));
	return id;
}

void hold_services(void)
{
	hold_service(job_terms(FIRST_JOB));
	hold_service(job_terms(SECOND_JOB));
}

void job_enter(struct job job)
{
	char vni[8];

	snprintf(vni, sizeof(vni), "%u", job.vni);
	CHECK(!setenv("SLINGSHOT_VNIS", vni, 1));
	CHECK(!setgroups(0, NULL));
	CHECK(!setresgid(job.uid, job.uid, job.uid));
	CHECK(!setresuid(job.uid, job.uid, job.uid));
}

/* A change of user ends the parent-death signal, but the child fails once its service has gone. */
pid_t job_fork(struct job job)
{
	pid_t child = test_fork();

	if (!child) {
		close(admin);
		job_enter(job);
	}
	return child;
}

void *shared_pages(size_t size)
{
	void *buf = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(buf != MAP_FAILED);
	return buf;
}

struct ibv_mr *keyed_region(struct ibv_pd *pd, void *buf, size_t size, uint64_t key,
			    uint32_t access, uint32_t flags)
{
	struct cxidv_mr_init_attr attr = {
		.comp_mask = CXIDV_MR_INIT_ATTR_KEY | CXIDV_MR_INIT_ATTR_IOVA,
		.addr = buf,
		.length = size,
		.access = access,
		.flags = flags,
		.key = key,
		.iova = (uintptr_t)buf % PAGE,
	};

	return cxidv_reg_mr(pd, &attr);
}

struct end *ru_open(struct options options)
{
	struct end *end;

	options.type = IBV_QPT_DRIVER;
	end = end_open(options);
	end_connect(end, end->self);
	return end;
}

void transfer_post(struct end *end, struct transfer t)
{
	struct ibv_qp_ex *qp = end->qpx;

	ibv_wr_start(qp);
	qp->wr_id = t.wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	switch (t.opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htobe32(t.imm));
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, 0, t.addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, 0, t.addr, htobe32(t.imm));
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, 0, t.addr);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, 0, t.addr, t.imm);
		break;
	default:
		FAIL("opcode %d is not a transfer's", t.opcode);
	}

	if (t.key)
		cxidv_wr_set_key(qp, t.key);
	if (t.imm64)
		cxidv_wr_set_imm64(qp, t.imm);
	if (end->options.type == IBV_QPT_DRIVER || end->options.type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, end->ah, t.qpn, QKEY);
	ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->buf + t.offset, t.length);
	CHECK_OK(ibv_wr_complete(qp));
}

uint64_t setting(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);
	uint64_t value;
	char *end;

	if (!text)
		return otherwise;

	value = strtoull(text, &end, 0);
	if (end == text || *end)
		FAIL("%s is not a number", variable);
	return value;
}

static _Thread_local uint64_t random_state;

void random_seed(uint64_t seed)
{
	random_state = seed;
}

/* SplitMix64, which gives unrelated numbers for neighbouring seeds. */
uint64_t random_word(void)
{
	uint64_t word = random_state += 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

uint64_t random_below(uint64_t limit)
{
	return random_word() % limit;
}
