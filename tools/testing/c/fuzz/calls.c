// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Damaged driver data, services and mappings. What is accepted is destroyed again. */

#include <sys/mman.h>

#include "fuzz.h"

#define CMD(name)	IB_USER_VERBS_CMD_##name
#define SLOTS		64
#define RING_SIZE	(SLOTS * CXI_SLOT_SIZE)
#define SCRATCH_SIZE	(16 * RING_SIZE)

/* The objects that the calls refer to, in a context that the provider does not know. */
static struct {
	int fd;
	struct cxiverbs_alloc_ucontext_resp context;
	uint32_t pd, cq;
	uint8_t *scratch;
} base;

enum treatment { INTACT, DAMAGED };

static struct cxiverbs_ring ring(int n)
{
	return (struct cxiverbs_ring){ (uintptr_t)base.scratch + n * RING_SIZE, SLOTS, 0 };
}

/* Damages content, length or address, and says whether the kernel must refuse the result. */
static bool damage(struct span *data, struct span *room)
{
	size_t tail = 1 + random_below(32);

	mutate(*data);
	switch (random_below(16)) {
	case 0:
		data->size = random_below(data->size + tail);
		return false;
	case 1:
		((uint8_t *)data->data)[data->size + random_below(tail)] = 1;
		data->size += tail;
		return true;
	case 2:
		room->size = random_below(room->size + tail);
		return false;
	case 3:
		data->data = (void *)PAGE;
		return true;
	case 4:
		room->data = (void *)PAGE;
		return room->size;
	default:
		return false;
	}
}

static bool call(enum treatment treatment, int fd, uint32_t command, struct span in,
		 struct span out, struct span data, struct span response)
{
	uint8_t request[128] = {}, reply[128];
	struct span sent = { request, data.size }, room = { reply, response.size };
	bool must_fail;
	int err;

	memcpy(request, data.data, data.size);
	must_fail = treatment == DAMAGED && damage(&sent, &room);
	err = uverbs_command(fd, command, in, out, sent, room);
	if (err ? treatment == INTACT || err == EIO || err == ETIMEDOUT : must_fail)
		FAIL("command %u gave %s", command, errno_name(err));
	if (!err && response.size)
		memcpy(response.data, reply, response.size);
	return !err;
}

static void release(uint32_t command, uint32_t handle)
{
	CHECK_OK(uverbs_command(base.fd, command, SPAN(handle), NOTHING, NOTHING, NOTHING));
}

/* The commands that destroy a CQ, a QP and an SRQ have one layout. */
static void release_queue(uint32_t command, uint32_t handle)
{
	struct ib_uverbs_destroy_cq in = { .cq_handle = handle };
	struct ib_uverbs_destroy_cq_resp out;

	CHECK_OK(uverbs_command(base.fd, command, SPAN(in), SPAN(out), NOTHING, NOTHING));
}

static bool get_context(enum treatment treatment, int fd, struct cxiverbs_alloc_ucontext_resp *resp)
{
	struct cxiverbs_alloc_ucontext data = { .vni = SECOND_JOB.vni };

	return call(treatment, fd, CMD(GET_CONTEXT), NOTHING, NOTHING, SPAN(data), SPAN(*resp));
}

static bool alloc_pd(enum treatment treatment, uint32_t *handle)
{
	struct cxiverbs_alloc_pd data = { .comp_mask = CXIVERBS_ALLOC_PD_TRAFFIC_CLASS };
	struct cxiverbs_alloc_pd_resp resp;
	struct ib_uverbs_alloc_pd_resp out;
	struct ib_uverbs_alloc_pd in = {};

	if (!call(treatment, base.fd, CMD(ALLOC_PD), SPAN(in), SPAN(out), SPAN(data), SPAN(resp)))
		return false;
	*handle = out.pd_handle;
	return true;
}

static bool create_cq(enum treatment treatment, int n, uint32_t *handle)
{
	struct ib_uverbs_create_cq in = { .cqe = SLOTS / 2, .comp_channel = -1 };
	struct cxiverbs_create_cq data = { .ring = ring(n) };
	struct cxiverbs_create_cq_resp resp;
	struct ib_uverbs_create_cq_resp out;

	if (!call(treatment, base.fd, CMD(CREATE_CQ), SPAN(in), SPAN(out), SPAN(data), SPAN(resp)))
		return false;
	*handle = out.cq_handle;
	return true;
}

static bool create_srq(enum treatment treatment, uint32_t *handle)
{
	struct ib_uverbs_create_srq in = { .pd_handle = base.pd, .max_wr = 8, .max_sge = 1 };
	struct cxiverbs_create_srq data = { .tgq = ring(1) };
	struct cxiverbs_create_srq_resp resp;
	struct ib_uverbs_create_srq_resp out;

	if (!call(treatment, base.fd, CMD(CREATE_SRQ), SPAN(in), SPAN(out), SPAN(data), SPAN(resp)))
		return false;
	*handle = out.srq_handle;
	return true;
}

static bool context_case(void)
{
	struct cxiverbs_alloc_ucontext_resp resp;
	int fd = uverbs_open();
	bool accepted = get_context(DAMAGED, fd, &resp);

	close(fd);
	return accepted;
}

static bool pd_case(void)
{
	uint32_t handle;

	if (!alloc_pd(DAMAGED, &handle))
		return false;
	release(CMD(DEALLOC_PD), handle);
	return true;
}

static bool mr_case(void)
{
	struct cxiverbs_reg_mr data = { CXIVERBS_REG_MR_CHOSEN_KEY, .key = WITNESS_KEY };
	struct ib_uverbs_reg_mr in = {
		.start = (uintptr_t)base.scratch,
		.length = SCRATCH_SIZE,
		.pd_handle = base.pd,
		.access_flags = ALL_ACCESS,
	};
	struct cxiverbs_reg_mr_resp resp;
	struct ib_uverbs_reg_mr_resp out;

	/* The range and the rights reach the driver unchecked too. */
	if (!random_below(4))
		mutate(SPAN(in));
	if (!call(DAMAGED, base.fd, CMD(REG_MR), SPAN(in), SPAN(out), SPAN(data), SPAN(resp)))
		return false;
	release(CMD(DEREG_MR), out.mr_handle);
	return true;
}

static bool cq_case(void)
{
	uint32_t handle;

	if (!create_cq(DAMAGED, 1, &handle))
		return false;
	release_queue(CMD(DESTROY_CQ), handle);
	return true;
}

static bool resize_cq_case(void)
{
	struct cxiverbs_create_cq data = { .ring = ring(2) };
	struct ib_uverbs_resize_cq in = { .cqe = 1 + random_below(SLOTS) };
	struct ib_uverbs_resize_cq_resp out;
	bool accepted;

	create_cq(INTACT, 1, &in.cq_handle);
	mutate((struct span){ base.scratch + RING_SIZE, sizeof(struct cxi_eq_header) });
	accepted = call(DAMAGED, base.fd, CMD(RESIZE_CQ), SPAN(in), SPAN(out), SPAN(data), NOTHING);
	release_queue(CMD(DESTROY_CQ), in.cq_handle);
	return accepted;
}

static bool qp_case(void)
{
	static const uint8_t types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_DRIVER };
	struct cxiverbs_create_qp data = { .txq = ring(1), .tgq = ring(2) };
	struct ib_uverbs_create_qp in = {
		.pd_handle = base.pd,
		.send_cq_handle = base.cq,
		.recv_cq_handle = base.cq,
		.max_send_wr = 8,
		.max_recv_wr = 8,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.qp_type = PICK(types),
	};
	struct cxiverbs_create_qp_resp resp;
	struct ib_uverbs_create_qp_resp out;

	if (in.qp_type == IBV_QPT_DRIVER)
		data.driver_qp_type = CXIVERBS_QPT_RU;
	if (!random_below(4))
		mutate(SPAN(in));
	if (!call(DAMAGED, base.fd, CMD(CREATE_QP), SPAN(in), SPAN(out), SPAN(data), SPAN(resp)))
		return false;
	release_queue(CMD(DESTROY_QP), out.qp_handle);
	return true;
}

static bool srq_case(void)
{
	uint32_t handle;

	if (!create_srq(DAMAGED, &handle))
		return false;
	release_queue(CMD(DESTROY_SRQ), handle);
	return true;
}

static bool resize_srq_case(void)
{
	struct ib_uverbs_modify_srq in = { .attr_mask = IBV_SRQ_MAX_WR };
	struct cxiverbs_create_srq data = { .tgq = ring(2) };
	bool accepted;

	create_srq(INTACT, &in.srq_handle);
	in.max_wr = random_below(SLOTS);
	mutate((struct span){ base.scratch + RING_SIZE, 2 * CXI_SLOT_SIZE });
	accepted = call(DAMAGED, base.fd, CMD(MODIFY_SRQ), SPAN(in), NOTHING, SPAN(data), NOTHING);
	release_queue(CMD(DESTROY_SRQ), in.srq_handle);
	return accepted;
}

static void make_base(void)
{
	if (base.scratch)
		return;

	base.scratch = arena(SCRATCH_SIZE);
	base.fd = uverbs_open();
	get_context(INTACT, base.fd, &base.context);
	alloc_pd(INTACT, &base.pd);
	create_cq(INTACT, 0, &base.cq);
}

bool fuzz_driver_data(void)
{
	static bool (*const cases[])(void) = {
		context_case, pd_case, mr_case, cq_case, resize_cq_case, qp_case, qp_case, srq_case,
		resize_srq_case,
	};

	make_base();
	return PICK(cases)();
}

bool fuzz_service(void)
{
	struct cxiverbs_service terms = job_terms((struct job){ 2000, 1000 }), stored;
	struct cxiverbs_service_status status;
	struct span parts[] = {
		SPAN(terms), { &terms, 4 * sizeof(uint32_t) }, SPAN(terms.limits),
		SPAN(terms.ranges[0]), SPAN(terms.members[0]),
	};
	uint32_t id;

	mutate(PICK(parts));
	if (service_create(admin_fd(), SPAN(terms), &id))
		return false;

	CHECK_OK(service_query(admin_fd(), id, SPAN(stored), SPAN(status)));
	CHECK(!memcmp(&stored, &terms, sizeof(terms)));
	CHECK_OK(service_change(admin_fd(), CXIVERBS_METHOD_SERVICE_DESTROY, id));
	return true;
}

/* Reads and writes a device page anywhere, in any width. */
static void scribble(uint8_t *page, int protection)
{
	if (protection & PROT_READ)
		CHECK(((struct cxi_doorbell_page *)page)->reserved1[0] != WITNESS_MARK ||
		      ((struct cxi_doorbell_page *)page)->reserved1[999] != WITNESS_MARK);
	if (protection & PROT_WRITE) {
		mutate((struct span){ page, PAGE });
		mutate((struct span){ page, 2 * CXI_SLOT_SIZE });
		mutate((struct span){ page, sizeof(struct cxi_wake_page) });
	}
}

bool fuzz_mapping(void)
{
	static const int sharing[] = { MAP_SHARED, MAP_SHARED, MAP_SHARED, MAP_PRIVATE };
	struct { uint64_t offset, length; } range = { .length = PAGE };
	int protection = random_below(8), flags = PICK(sharing);
	void *page;

	make_base();
	range.offset = random_below(2) ? base.context.doorbell_offset : base.context.wake_offset;
	mutate(SPAN(range));
	range.offset &= -PAGE;
	page = mmap(NULL, range.length, protection, flags, base.fd, range.offset);
	if (page == MAP_FAILED)
		return false;

	CHECK(range.offset == base.context.doorbell_offset ||
	      range.offset == base.context.wake_offset);
	CHECK(range.length <= PAGE && flags == MAP_SHARED);
	scribble(page, protection);
	CHECK(!munmap(page, PAGE));
	return true;
}
