// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What a process takes counts against its limits and its control group. Run as root. */

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "rig.h"

#define KIB	1024L
#define MIB	(KIB * KIB)
#define USER	1000
#define CGROUPS	"/sys/fs/cgroup/"
#define GROUP	CGROUPS "cxi-test/"

static void limit_locked_memory(rlim_t bytes)
{
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }), 0);
	CHECK_EQ(setuid(USER), 0);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t sends,
				uint32_t receives)
{
	return ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { sends, receives, 1, 1 },
		.qp_type = IBV_QPT_RC,
	});
}

static struct ibv_srq *create_srq(struct ibv_pd *pd, uint32_t receives)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { receives, 1 } });
}

TEST(regions_count_as_locked_memory)
{
	char *buf = pages(MIB + PAGE);
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	limit_locked_memory(MIB);
	pd = MUST(ibv_alloc_pd(shared_context()));
	CHECK_NULL(ibv_reg_mr(pd, buf, MIB + 1, 0), ENOMEM);
	mr = MUST(ibv_reg_mr(pd, buf, MIB, 0));
	CHECK_EQ(pinned_kib(), KIB);
	CHECK_NULL(ibv_reg_mr(pd, buf, 1, 0), ENOMEM);
	CHECK_OK(ibv_dereg_mr(mr));

	mr = MUST(ibv_reg_mr(pd, buf, 1, 0));
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buf, MIB + 1, 0));
	CHECK_EQ(pinned_kib(), PAGE / KIB);
	CHECK_OK(ibv_dereg_mr(mr));
	CHECK_EQ(pinned_kib(), 0);
}

TEST(rings_count_as_locked_memory)
{
	/* Slots have 64 bytes, so this many fill the limit, and a ring also has a header. */
	const uint32_t deep = 8192;
	struct ibv_srq *srq;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	long pinned;

	limit_locked_memory(deep * 64);
	pd = MUST(ibv_alloc_pd(shared_context()));
	cq = MUST(ibv_create_cq(pd->context, 1, NULL, NULL, 0));
	srq = MUST(create_srq(pd, 1));
	pinned = pinned_kib();
	CHECK(pinned > 0);

	CHECK_NULL(ibv_create_cq(pd->context, deep, NULL, NULL, 0), ENOMEM);
	CHECK_ERR(ibv_resize_cq(cq, deep), ENOMEM);
	CHECK_NULL(create_srq(pd, deep), ENOMEM);
	CHECK_ERR(ibv_modify_srq(srq, &(struct ibv_srq_attr){ deep }, IBV_SRQ_MAX_WR), ENOMEM);
	CHECK_NULL(create_qp(pd, cq, deep, 1), ENOMEM);
	CHECK_NULL(create_qp(pd, cq, 1, deep), ENOMEM);
	CHECK_EQ(pinned_kib(), pinned);
	MUST(create_qp(pd, cq, 1, 1));
}

TEST(a_limit_of_zero_allows_no_pinning)
{
	struct ibv_pd *pd;

	limit_locked_memory(0);
	pd = MUST(ibv_alloc_pd(shared_context()));
	CHECK_NULL(ibv_reg_mr(pd, pages(PAGE), 1, 0), EPERM);
	CHECK_NULL(ibv_create_cq(pd->context, 1, NULL, NULL, 0), EPERM);
}

/* Moves this process to a control group that nothing has used. */
static void enter_group(void)
{
	write_file(CGROUPS "cgroup.subtree_control", "+rdma +memory");
	rmdir(GROUP);
	CHECK_EQ(mkdir(GROUP, 0755), 0);
	write_file(GROUP "cgroup.procs", "0");
}

/* Returns the number in the first line of a file that matches a format. */
static long scan(const char *path, const char *format)
{
	FILE *file = MUST(fopen(path, "r"));
	char line[256];
	long value;

	do
		MUST(fgets(line, sizeof(line), file));
	while (sscanf(line, format, &value) != 1);
	fclose(file);
	return value;
}

TEST(the_rdma_controller_limits_contexts_and_objects)
{
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;

	enter_group();
	write_file(GROUP "rdma.max", "cxi_0 hca_handle=1 hca_object=3");
	context = open_device();
	CHECK(!ibv_open_device(find_device()));

	pd = MUST(ibv_alloc_pd(context));
	cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	qp = MUST(create_qp(pd, cq, 1, 1));
	CHECK_EQ(scan(GROUP "rdma.current", "cxi_0 hca_handle=1 hca_object=%ld"), 3);
	CHECK_NULL(ibv_alloc_pd(context), EAGAIN);
	CHECK_NULL(ibv_create_cq(context, 1, NULL, NULL, 0), EAGAIN);
	CHECK_NULL(create_qp(pd, cq, 1, 1), EAGAIN);
	CHECK_NULL(create_srq(pd, 1), EAGAIN);
	CHECK_NULL(ibv_reg_mr(pd, pages(PAGE), 1, 0), EAGAIN);
	CHECK_NULL(ibv_alloc_mw(pd, IBV_MW_TYPE_1), EAGAIN);

	CHECK_OK(ibv_destroy_qp(qp));
	MUST(create_srq(pd, 1));
	CHECK_OK(ibv_close_device(context));
	CHECK_EQ(scan(GROUP "rdma.current", "cxi_0 hca_handle=0 hca_object=%ld"), 0);
}

static long kernel_memory(void)
{
	return scan(GROUP "memory.stat", "kernel %ld");
}

TEST(the_drivers_memory_is_charged_to_the_caller)
{
	/* An IOMMU lays pages out in a row, so that a region needs no table. */
	bool has_tables = access("/sys/class/infiniband/cxi_0/device/iommu_group", F_OK);
	const long regions = 500, size = 4 * PAGE, domains = 4000, domain_size = 200;
	const long least = has_tables * regions * PAGE + domains * domain_size;
	int file = memfd_create("page", 0);
	char *buf = pages(size);
	struct ibv_pd *pd;
	long before, charged;

	/* One page over and over is never in a row, so a region of it needs a table. */
	CHECK_EQ(ftruncate(file, PAGE), 0);
	for (char *page = buf; page < buf + size; page += PAGE)
		CHECK(mmap(page, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == page);
	enter_group();
	pd = MUST(ibv_alloc_pd(open_device()));
	before = kernel_memory();
	for (long i = 0; i < regions; i++)
		MUST(ibv_reg_mr(pd, buf, size, 0));
	for (long i = 0; i < domains; i++)
		MUST(ibv_alloc_pd(pd->context));
	charged = kernel_memory() - before;
	test_note("%ld bytes charged", charged);
	/* The statistics lag by a few batches of pages. */
	CHECK(charged >= least * 3 / 4);
	CHECK_OK(ibv_close_device(pd->context));
	CHECK(kernel_memory() - before <= charged / 2);
}

/* The RDMA core cuts each to 24 bits, and warns. The caller counts the warnings. */
TEST(wide_psns)
{
	struct end *end = end_open((struct options){});
	struct ibv_qp_attr attr = { .rq_psn = 1 << 24, .sq_psn = 1 << 24 };

	qp_step(end->qp, IBV_QPS_INIT, end->self, false);
	for (int i = 0; i < 500; i++)
		CHECK_ERR(ibv_modify_qp(end->qp, &attr, IBV_QP_RQ_PSN | IBV_QP_SQ_PSN), EINVAL);
}
