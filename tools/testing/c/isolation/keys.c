// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Keys: which can be registered, whose memory they reach, and when they stop reaching it. */

#include "witness.h"

#define WRITE		IBV_WR_RDMA_WRITE
#define READ		IBV_WR_RDMA_READ
#define READ_WRITE	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define WRITABLE	(IBV_ACCESS_LOCAL_WRITE | READ_WRITE)

static void enter_first_job(void)
{
	hold_services();
	job_enter(FIRST_JOB);
}

static int register_directly(struct ibv_pd *pd, uint64_t key, uint16_t vni,
			     struct cxiverbs_reg_mr_resp *response)
{
	struct cxiverbs_reg_mr request = { CXIVERBS_REG_MR_CHOSEN_KEY, vni, .key = key };
	uintptr_t buf = (uintptr_t)pages(PAGE);
	struct ib_uverbs_reg_mr in = {
		.start = buf,
		.length = PAGE,
		.hca_va = buf,
		.pd_handle = pd->handle,
		.access_flags = WRITABLE,
	};
	struct ib_uverbs_reg_mr_resp out;

	return uverbs_command(pd->context->cmd_fd, IB_USER_VERBS_CMD_REG_MR, SPAN(in), SPAN(out),
			      SPAN(request), SPAN(*response));
}

TEST(the_kernel_validates_keys)
{
	struct cxiverbs_reg_mr_resp got;
	struct ibv_pd *pd;
	uint64_t mds;

	enter_first_job();
	pd = MUST(ibv_alloc_pd(shared_context()));
	CHECK_OK(register_directly(pd, CXI_KEY_MAX, FIRST_JOB.vni, &got));
	CHECK_EQ(got.key, CXI_KEY_MAX);
	CHECK_EQ(got.wire_key, CXI_KEY_MAX << CXI_KEY_SHIFT | FIRST_JOB.vni);

	mds = counter("mds_in_use");
	COUNTS("key_too_wide", 1, CHECK_ERR(register_directly(pd, 1ULL << 48, 0, &got), EOPNOTSUPP));
	CHECK_ERR(register_directly(pd, (1ULL << 48) + 5, 0, &got), EOPNOTSUPP);
	COUNTS("key_zero", 1, CHECK_ERR(register_directly(pd, 0, 0, &got), EINVAL));
	COUNTS("key_in_use", 1, CHECK_ERR(register_directly(pd, CXI_KEY_MAX, 0, &got), EEXIST));
	COUNTS("service_wrong_vni", 1,
	       CHECK_ERR(register_directly(pd, 5, SECOND_JOB.vni, &got), EPERM));
	CHECK_EQ(counter("mds_in_use"), mds);

	CHECK_OK(register_directly(pd, 5, 0, &got));
	CHECK_OK(register_directly(MUST(ibv_alloc_pd(pd->context)), CXI_KEY_MAX, 0, &got));
}

TEST(two_jobs_use_one_key)
{
	struct end *end, *target;
	struct witness *w;
	struct ibv_mr *mr;

	hold_services();
	w = witness_start();
	job_enter(SECOND_JOB);
	end = ru_open((struct options){});
	target = ru_open((struct options){});
	mr = MUST(keyed_region(target->pd, target->buf, PAGE, WITNESS_KEY, WRITABLE, 0));
	CHECK_EQ(mr_keys(mr).wire_key ^ w->region.wire_key, FIRST_JOB.vni ^ SECOND_JOB.vni);

	fill(end->buf, PAGE, 1);
	TRANSFER(end, IBV_WC_SUCCESS, WRITE, target->self.qpn, WITNESS_KEY, .length = PAGE);
	CHECK_FILLED(target->buf, PAGE, 1);
	TRANSFER(end, IBV_WC_RETRY_EXC_ERR, WRITE, w->address.qpn, WITNESS_KEY, .length = PAGE);
	TRANSFER(end, IBV_WC_RETRY_EXC_ERR, READ, w->address.qpn, WITNESS_KEY, .length = PAGE);
	CHECK_FILLED(end->buf, PAGE, 1);
	witness_stop(w);
}

#define REGIONS 5000

static uint64_t colliding_key(int i)
{
	return (uint64_t)(i + 1) * 0x10001 << 16 | 0xbeef;
}

/* Writes a region's own number to it. */
static void probe(struct end *end, struct end *target, int i, bool attached)
{
	uint64_t *word = (uint64_t *)target->buf + i;

	test_note("region %d", i);
	*(uint64_t *)end->buf = i + 1;
	TRANSFER(end, attached ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR, WRITE, target->self.qpn,
		 colliding_key(i), (uintptr_t)word % PAGE, .length = sizeof(*word));
	CHECK_EQ(*word, attached ? i + 1 : 0);
	*word = 0;
}

TEST(keys_that_share_their_low_bits)
{
	static struct ibv_mr *mrs[REGIONS];
	struct end *end, *target;
	uint32_t verdict;

	enter_first_job();
	end = ru_open((struct options){});
	target = ru_open((struct options){});
	post_receive(target, 9, target->size - 1, 1);
	for (int i = 0; i < REGIONS; i++) {
		mrs[i] = MUST(keyed_region(target->pd, target->buf + 8 * i, 8, colliding_key(i),
					   WRITABLE, CXIDV_MR_DETACHED));
		CHECK_OK(cxidv_attach_mr(target->qp, mrs[i], READ_WRITE, NULL));
	}

	/* The stride visits each once. Every one must have outlasted the detaches before its own. */
	for (int n = 0, i = 17; n < REGIONS; n++, i = (i + 1237) % REGIONS) {
		probe(end, target, i, true);
		CHECK_OK(cxidv_detach_mr(target->qp, mrs[i], NULL));
		probe(end, target, i, false);
	}
	CHECK_BYTES(target->buf, target->size, 0);
	CHECK_ERR(cxidv_detach_mr(target->qp, mrs[0], &verdict), ENOENT);
	CHECK_EQ(verdict, CXI_RC_ENTRY_NOT_FOUND);

	TRANSFER(end, IBV_WC_SUCCESS, IBV_WR_SEND, target->self.qpn, .length = 1);
	EXPECT(target->cq, 9, IBV_WC_SUCCESS);
}

TEST(an_attached_region_is_served_by_its_qp_alone)
{
	struct end *a, *b;
	struct ibv_mr *mr;

	enter_first_job();
	a = ru_open((struct options){});
	b = ru_open((struct options){ .pd = a->pd });
	mr = MUST(keyed_region(a->pd, pages(PAGE), PAGE, 5, WRITABLE, CXIDV_MR_DETACHED));
	TRANSFER(a, IBV_WC_REM_ACCESS_ERR, WRITE, b->self.qpn, 5, .length = 1);
	CHECK_OK(cxidv_attach_mr(b->qp, mr, READ_WRITE, NULL));
	CHECK_ERR(cxidv_attach_mr(b->qp, mr, READ_WRITE, NULL), EEXIST);
	TRANSFER(a, IBV_WC_SUCCESS, WRITE, b->self.qpn, 5, .length = 1);
	COUNTS("rx_bad_key", 1, TRANSFER(b, IBV_WC_REM_ACCESS_ERR, WRITE, a->self.qpn, 5, .length = 1));
}

TEST(a_read_only_region_refuses_writes)
{
	/* The region is read-only, or its entry is. */
	static const uint32_t rights[][2] = {
		{ IBV_ACCESS_REMOTE_READ, READ_WRITE },
		{ WRITABLE | IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_READ },
	};
	struct end *end;

	enter_first_job();
	end = ru_open((struct options){});
	for (uint64_t key = 1; key <= COUNT_OF(rights); key++) {
		const uint32_t *access = rights[key - 1];
		uint32_t qpn = end->self.qpn;
		void *buf = pages(PAGE);
		struct ibv_mr *mr;

		fill(buf, PAGE, key);
		mr = MUST(keyed_region(end->pd, buf, PAGE, key, access[0], CXIDV_MR_DETACHED));
		CHECK_OK(cxidv_attach_mr(end->qp, mr, access[1], NULL));
		COUNTS("rx_access_denied", 1,
		       TRANSFER(end, IBV_WC_REM_ACCESS_ERR, WRITE, qpn, key, .length = PAGE));
		TRANSFER(end, IBV_WC_REM_ACCESS_ERR, IBV_WR_ATOMIC_FETCH_AND_ADD, qpn, key,
			 .length = 8, .imm = 1);
		TRANSFER(end, IBV_WC_SUCCESS, READ, qpn, key, .length = PAGE);
		CHECK_FILLED(end->buf, PAGE, key);
	}
}

/* Long enough that the device moves it in several pieces. */
#define STREAM_SIZE	(2 << 20)
#define STREAM_KEY	0x123456789abc
#define STREAM_DEPTH	4
#define ROUNDS		10

struct stream {
	uint32_t qpn;
	atomic_ulong refused;
	atomic_bool stop;
};

static void write_without_pause(struct stream *stream)
{
	struct end *end = ru_open((struct options){ .size = STREAM_SIZE });
	struct transfer t = { WRITE, .key = STREAM_KEY, .length = STREAM_SIZE };

	memset(end->buf, 0xff, STREAM_SIZE);
	AWAIT((t.qpn = __atomic_load_n(&stream->qpn, __ATOMIC_ACQUIRE)));
	for (int i = 1; i < STREAM_DEPTH; i++)
		transfer_post(end, t);

	while (!stream->stop) {
		struct ibv_wc wc;

		transfer_post(end, t);
		wc = wait_wc(end->cq);
		CHECK(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_REM_ACCESS_ERR);
		stream->refused += wc.status != IBV_WC_SUCCESS;
	}
}

static void withdraw_under_fire(bool attach, bool detach)
{
	struct stream *stream = shared_pages(sizeof(*stream));
	struct end *target;
	pid_t writer;

	hold_services();
	writer = job_fork(FIRST_JOB);
	if (!writer) {
		write_without_pause(stream);
		_exit(0);
	}
	job_enter(FIRST_JOB);
	target = ru_open((struct options){ .size = STREAM_SIZE });
	__atomic_store_n(&stream->qpn, target->self.qpn, __ATOMIC_RELEASE);

	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_mr *mr = MUST(keyed_region(target->pd, target->buf, STREAM_SIZE,
						      STREAM_KEY, WRITABLE,
						      attach ? CXIDV_MR_DETACHED : 0));
		unsigned long refused;

		if (attach)
			CHECK_OK(cxidv_attach_mr(target->qp, mr, READ_WRITE, NULL));
		AWAIT(__atomic_load_n(target->buf, __ATOMIC_RELAXED));
		CHECK_OK(detach ? cxidv_detach_mr(target->qp, mr, NULL) : ibv_dereg_mr(mr));

		/* From the end, which a write under way has yet to reach. */
		for (size_t at = STREAM_SIZE; at; at -= PAGE)
			memset(target->buf + at - PAGE, 0, PAGE);
		refused = stream->refused;
		AWAIT(stream->refused > refused + STREAM_DEPTH);
		CHECK_BYTES(target->buf, STREAM_SIZE, 0);
		if (detach)
			CHECK_OK(ibv_dereg_mr(mr));
	}
	stream->stop = true;
	test_join(writer);
}

TEST(no_byte_changes_after_a_detach)
{
	withdraw_under_fire(true, true);
}

TEST(no_byte_changes_after_a_deregistration)
{
	withdraw_under_fire(false, false);
}

TEST(no_byte_changes_after_deregistering_an_attached_region)
{
	withdraw_under_fire(true, false);
}
