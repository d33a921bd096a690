// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Every call that creates, registers or resizes fails cleanly, whichever of its steps fails. */

#include <fcntl.h>
#include <sys/mman.h>

#include "unwind.h"

/* Enough scattered pages for two levels of tables. */
#define REGION_SIZE (600 * PAGE)

static struct ibv_device *device;
static struct ibv_context *context;
static struct ibv_pd *pd, *other_pd;
static struct ibv_xrcd *xrcd;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *ud;
static struct ibv_mr *mr;
static char *buf;
static const union ibv_gid group = { .raw = { 0xff, 0x12 } };

static void *make_context(void)
{
	return ibv_open_device(device);
}

static int undo_context(void *object)
{
	return ibv_close_device(object);
}

static void *make_pd(void)
{
	return ibv_alloc_pd(context);
}

static int undo_pd(void *object)
{
	return ibv_dealloc_pd(object);
}

static void *make_xrcd(void)
{
	return ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	});
}

static int undo_xrcd(void *object)
{
	return ibv_close_xrcd(object);
}

static void *make_mr(void)
{
	return ibv_reg_mr(pd, buf, REGION_SIZE, ALL_ACCESS);
}

static int undo_mr(void *object)
{
	return ibv_dereg_mr(object);
}

static void *make_on_demand_mr(void)
{
	struct ibv_mr *region = ibv_reg_mr(pd, buf, REGION_SIZE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	struct ibv_sge all = { (uintptr_t)buf, REGION_SIZE, region ? region->lkey : 0 };

	/* This builds the page table, or some of it. */
	if (region)
		ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &all,
			      1);
	return region;
}

/* All of it, so that the next step fails if any is lost. */
static void *make_dm(void)
{
	return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 4 << 20 });
}

static int undo_dm(void *object)
{
	return ibv_free_dm(object);
}

static void *make_rereg(void)
{
	int what = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD;

	return ibv_rereg_mr(mr, what, other_pd, buf, REGION_SIZE, 0) ? NULL : mr;
}

static int undo_rereg(void *object)
{
	int what = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD;

	return ibv_rereg_mr(mr, what, pd, buf, PAGE, 0);
}

static void *make_mw(void)
{
	return ibv_alloc_mw(pd, IBV_MW_TYPE_2);
}

static int undo_mw(void *object)
{
	return ibv_dealloc_mw(object);
}

static void *make_cq(void)
{
	return ibv_create_cq(context, 256, NULL, NULL, 0);
}

static int undo_cq(void *object)
{
	return ibv_destroy_cq(object);
}

static void *make_cq_resize(void)
{
	errno = ibv_resize_cq(cq, 1024);
	return errno ? NULL : cq;
}

static int undo_cq_resize(void *object)
{
	return ibv_resize_cq(cq, 256);
}

static void *make_srq(void)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 256, 1 } });
}

static void *make_xrc_srq(void)
{
	return ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
		.attr = { 256, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = xrcd,
		.cq = cq,
	});
}

static int undo_srq(void *object)
{
	return ibv_destroy_srq(object);
}

static void *make_srq_resize(void)
{
	errno = ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 1024 }, IBV_SRQ_MAX_WR);
	return errno ? NULL : srq;
}

static int undo_srq_resize(void *object)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 256 }, IBV_SRQ_MAX_WR);
}

static void *create_qp(enum ibv_qp_type type, struct ibv_srq *shared)
{
	return ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq,
		.recv_cq = cq,
		.srq = shared,
		.cap = { 256, 256, 1, 1 },
		.qp_type = type,
	});
}

static void *make_qp(void)
{
	return create_qp(IBV_QPT_RC, NULL);
}

static void *make_qp_with_srq(void)
{
	return create_qp(IBV_QPT_UD, srq);
}

static void *make_xrc_target(void)
{
	return ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = xrcd,
	});
}

static int undo_qp(void *object)
{
	return ibv_destroy_qp(object);
}

static void *make_multicast(void)
{
	errno = ibv_attach_mcast(ud, &group, 0xc000);
	return errno ? NULL : ud;
}

static int undo_multicast(void *object)
{
	return ibv_detach_mcast(ud, &group, 0xc000);
}

static void set_up(void)
{
	device = find_device();
	context = shared_context();
	buf = pages(REGION_SIZE);
	CHECK_EQ(madvise(buf, REGION_SIZE, MADV_NOHUGEPAGE), 0);
	for (int offset = REGION_SIZE - PAGE; offset >= 0; offset -= PAGE)
		buf[offset] = 1;
	pd = MUST(make_pd());
	other_pd = MUST(make_pd());
	xrcd = MUST(make_xrcd());
	cq = MUST(make_cq());
	srq = MUST(make_srq());
	ud = MUST(create_qp(IBV_QPT_UD, NULL));
	mr = MUST(ibv_reg_mr(pd, buf, PAGE, IBV_ACCESS_LOCAL_WRITE));
}

/* Fails step 1, then step 2, and so on, until the call has no such step. */
static void fail_each_step(const struct injector *injector, void *(*make)(void),
			   int (*undo)(void *))
{
	unsigned int steps = 0, failures = 0;
	bool reached;

	do {
		void *object;
		int err;

		test_note("step %u", ++steps);
		injector->arm(steps);
		object = make();
		err = errno;
		reached = injector->disarm(!object);
		if (object)
			CHECK_OK(undo(object));
		else if (injector == &commands)
			CHECK_ERR(err, ENOMEM);
		CHECK(object || reached);
		failures += !object;
	} while (reached);

	CHECK(failures > 0);
	printf("# %u steps, %u failures\n", steps - 1, failures);
}

static void sweep(const struct injector *injector, void *(*make)(void), int (*undo)(void *))
{
	struct holdings before;

	set_up();
	before = holdings();
	/* Some allocations happen only once, and would shift the others past their turn. */
	if (injector != &commands)
		fail_each_step(injector, make, undo);
	fail_each_step(injector, make, undo);
	check_holdings(before);
}

#define SWEEP(name, undo)						\
	static void sweep_##name(const struct injector *injector)	\
	{								\
		sweep(injector, make_##name, undo_##undo);		\
	}								\
	TEST(allocations_in_##name)					\
	{								\
		sweep_##name(&allocations);				\
	}								\
	TEST(commands_in_##name)					\
	{								\
		sweep_##name(&commands);				\
	}

SWEEP(context, context)
SWEEP(pd, pd)
SWEEP(xrcd, xrcd)
SWEEP(mr, mr)
SWEEP(on_demand_mr, mr)
SWEEP(dm, dm)
SWEEP(rereg, rereg)
SWEEP(mw, mw)
SWEEP(cq, cq)
SWEEP(cq_resize, cq_resize)
SWEEP(srq, srq)
SWEEP(xrc_srq, srq)
SWEEP(srq_resize, srq_resize)
SWEEP(qp, qp)
SWEEP(qp_with_srq, qp)
SWEEP(xrc_target, qp)
SWEEP(multicast, multicast)
