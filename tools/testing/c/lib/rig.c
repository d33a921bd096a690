// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Verbs objects for tests. */

#include <poll.h>
#include <sys/mman.h>

#include "rig.h"

#define DEFAULT_SIZE	65536
#define DEFAULT_DEPTH	16
/* The kernel keeps counters for 10 ms, in ticks that can be as long. */
#define COUNTER_LIFE_US	25000

/* The first by name: one that has been registered again comes last in the list. */
struct ibv_device *find_device(void)
{
	struct ibv_device *first = NULL;

	for (struct ibv_device **device = MUST(ibv_get_device_list(NULL)); *device; device++)
		if (cxidv_is_supported(*device) &&
		    (!first || strcmp((*device)->name, first->name) < 0))
			first = *device;
	if (!first)
		FAIL("there is no CXI device");
	return first;
}

struct ibv_context *open_device(void)
{
	return MUST(ibv_open_device(find_device()));
}

struct ibv_context *shared_context(void)
{
	static struct ibv_context *context;
	static pid_t owner;

	if (owner != getpid()) {
		context = open_device();
		owner = getpid();
	}
	return context;
}

struct ibv_context *far_context(void)
{
	const char *name = getenv("CXI_TEST_FAR");

	if (!name)
		return shared_context();
	for (struct ibv_device **device = MUST(ibv_get_device_list(NULL)); *device; device++)
		if (!strcmp((*device)->name, name))
			return MUST(ibv_open_device(*device));
	FAIL("there is no device %s", name);
}

struct ibv_device_attr device_attr(struct ibv_context *context)
{
	struct ibv_device_attr attr;

	CHECK_OK(ibv_query_device(context, &attr));
	return attr;
}

uint16_t port_lid(struct ibv_context *context)
{
	struct ibv_port_attr attr;

	CHECK_OK(ibv_query_port(context, PORT, &attr));
	return attr.lid;
}

uint64_t counter_of(const char *device, const char *name)
{
	char path[2 * IBV_SYSFS_PATH_MAX], text[32];
	FILE *file;

	snprintf(path, sizeof(path), "%s/ports/%d/hw_counters/%s", device, PORT, name);
	usleep(COUNTER_LIFE_US);
	file = MUST(fopen(path, "r"));
	CHECK(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

uint64_t counter(const char *name)
{
	return counter_of(find_device()->ibdev_path, name);
}

static uint64_t send_ops(enum ibv_qp_type type)
{
	uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

	if (type == IBV_QPT_UD)
		return ops;

	ops |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type != IBV_QPT_DRIVER)
		ops |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV |
		       IBV_QP_EX_WITH_SEND_WITH_INV;
	if (type != IBV_QPT_UC)
		ops |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_FLUSH |
		       IBV_QP_EX_WITH_ATOMIC_WRITE;
	return ops;
}

static struct ibv_qp *create_qp(const struct end *end)
{
	const struct options *o = &end->options;
	struct cxidv_qp_init_attr ru = { .qp_type = CXIDV_QPT_RU };
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = o->srq,
		.cap = { o->depth, o->depth, o->sge, o->sge, o->max_inline },
		.qp_type = o->type,
		.sq_sig_all = o->sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
			     (o->create_flags ? IBV_QP_INIT_ATTR_CREATE_FLAGS : 0),
		.create_flags = o->create_flags,
		.pd = end->pd,
		.send_ops_flags = send_ops(o->type),
	};

	if (o->type == IBV_QPT_DRIVER)
		return MUST(cxidv_create_qp(end->context, &attr, &ru));
	return MUST(ibv_create_qp_ex(end->context, &attr));
}

struct end *end_open(struct options o)
{
	struct end *end = MUST(calloc(1, sizeof(*end)));
	struct ibv_cq_init_attr_ex cq_attr = {
		.channel = o.channel,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};

	o.type = o.type ?: IBV_QPT_RC;
	o.depth = o.depth ?: DEFAULT_DEPTH;
	o.sge = o.sge ?: 1;
	cq_attr.cqe = 2 * o.depth;

	end->options = o;
	end->context = o.pd ? o.pd->context : o.context ?: shared_context();
	end->pd = o.pd ?: MUST(ibv_alloc_pd(end->context));
	end->cq = o.cq ?: ibv_cq_ex_to_cq(MUST(ibv_create_cq_ex(end->context, &cq_attr)));
	end->qp = create_qp(end);
	end->qpx = MUST(ibv_qp_to_qp_ex(end->qp));
	end->size = o.size ?: DEFAULT_SIZE;
	end->buf = pages(end->size);
	end->mr = MUST(ibv_reg_mr(end->pd, end->buf, end->size, ALL_ACCESS));
	end->self = (struct address){
		.addr = (uintptr_t)end->buf,
		.rkey = end->mr->rkey,
		.qpn = end->qp->qp_num,
		.lid = port_lid(end->context),
	};
	return end;
}

void end_page_on_demand(struct end *end, bool implicit)
{
	CHECK_OK(ibv_dereg_mr(end->mr));
	CHECK(!madvise(end->buf, end->size, MADV_NOHUGEPAGE));
	CHECK(!madvise(end->buf, end->size, MADV_DONTNEED));
	end->mr = MUST(ibv_reg_mr(end->pd, implicit ? NULL : end->buf, implicit ? SIZE_MAX : end->size,
				  ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	end->self.addr = (uintptr_t)end->buf;
	end->self.rkey = end->mr->rkey;
}

void end_close(struct end *end)
{
	if (end->qp)
		CHECK_OK(ibv_destroy_qp(end->qp));
	if (end->ah)
		CHECK_OK(ibv_destroy_ah(end->ah));
	if (end->mr)
		CHECK_OK(ibv_dereg_mr(end->mr));
	if (!end->options.cq)
		CHECK_OK(ibv_destroy_cq(end->cq));
	if (!end->options.pd)
		CHECK_OK(ibv_dealloc_pd(end->pd));
	munmap(end->buf, end->size);
	free(end);
}

int transition(struct ibv_qp *qp, enum ibv_qp_state state, struct address peer, bool few_retries,
	       struct ibv_qp_attr *attr)
{
	enum ibv_qp_type type = qp->qp_type;
	bool connected = type != IBV_QPT_UD && type != IBV_QPT_DRIVER;
	bool initiator = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	bool target = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	int mask = IBV_QP_STATE;

	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.path_mtu = IBV_MTU_4096,
		.qkey = QKEY,
		.dest_qp_num = peer.qpn,
		.qp_access_flags = REMOTE_ACCESS | IBV_ACCESS_FLUSH_GLOBAL,
		.ah_attr = { .dlid = peer.lid, .port_num = PORT },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.port_num = PORT,
		/* The link to a far device may lose packets, and each loss can cost a timeout. */
		.timeout = few_retries ? 8 : getenv("CXI_TEST_FAR") ? 14 : 18,
		.retry_cnt = few_retries ? 1 : 7,
		.rnr_retry = few_retries ? 1 : 7,
	};

	if (state == IBV_QPS_INIT)
		return mask | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);

	if (state == IBV_QPS_RTR) {
		if (connected)
			mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
		if (target || type == IBV_QPT_DRIVER)
			mask |= IBV_QP_MIN_RNR_TIMER;
		return mask | (target ? IBV_QP_MAX_DEST_RD_ATOMIC : 0);
	}

	if (initiator || type == IBV_QPT_DRIVER)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	if (type == IBV_QPT_XRC_RECV)
		mask |= IBV_QP_TIMEOUT;
	return mask | IBV_QP_SQ_PSN | (initiator ? IBV_QP_MAX_QP_RD_ATOMIC : 0);
}

void qp_step(struct ibv_qp *qp, enum ibv_qp_state state, struct address peer, bool few_retries)
{
	struct ibv_qp_attr attr;
	int mask = transition(qp, state, peer, few_retries, &attr);

	CHECK_OK(ibv_modify_qp(qp, &attr, mask));
}

void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	CHECK_OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init_attr;
	struct ibv_qp_attr attr;

	CHECK_OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init_attr));
	return attr.qp_state;
}

void end_connect(struct end *end, struct address peer)
{
	struct ibv_ah_attr ah_attr = { .dlid = peer.lid, .port_num = PORT };

	if (end->ah)
		CHECK_OK(ibv_destroy_ah(end->ah));
	end->ah = MUST(ibv_create_ah(end->pd, &ah_attr));
	end->peer = peer;
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		qp_step(end->qp, state, peer, end->options.few_retries);
}

void pair_connect(struct end *a, struct end *b)
{
	end_connect(a, b->self);
	end_connect(b, a->self);
}

void pair_open(struct end **a, struct end **b, struct options options)
{
	*a = end_open(options);
	*b = end_open(options);
	pair_connect(*a, *b);
}

void pair_reconnect(struct end *a, struct end *b)
{
	set_state(a->qp, IBV_QPS_RESET);
	set_state(b->qp, IBV_QPS_RESET);
	pair_connect(a, b);
}

struct ibv_sge piece(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buf + offset, length, end->mr->lkey };
}

struct ibv_send_wr request(const struct end *end, enum ibv_wr_opcode opcode, uint64_t wr_id,
			   struct ibv_sge *sge, size_t remote_offset)
{
	struct ibv_send_wr wr = {
		.wr_id = wr_id,
		.sg_list = sge,
		.num_sge = !!sge,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.qp_type.xrc.remote_srqn = end->peer.srqn,
	};

	if (end->options.type == IBV_QPT_UD || end->options.type == IBV_QPT_DRIVER) {
		wr.wr.ud.ah = end->ah;
		wr.wr.ud.remote_qpn = end->peer.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = end->peer.addr + remote_offset;
		wr.wr.atomic.rkey = end->peer.rkey;
	} else {
		wr.wr.rdma.remote_addr = end->peer.addr + remote_offset;
		wr.wr.rdma.rkey = end->peer.rkey;
	}
	return wr;
}

int post(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad = NULL;
	int err = ibv_post_send(qp, wr, &bad);

	CHECK(!err || bad);
	return err;
}

void post_op(struct end *end, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset,
	     uint32_t length)
{
	struct ibv_sge sge = piece(end, offset, length);
	struct ibv_send_wr wr = request(end, opcode, wr_id, &sge, offset);

	CHECK_OK(post(end->qp, &wr));
}

int try_receive(struct end *end, uint64_t wr_id, struct ibv_sge *list, int num_sge)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = list, .num_sge = num_sge };
	struct ibv_recv_wr *bad = NULL;
	int err = end->options.srq ? ibv_post_srq_recv(end->options.srq, &wr, &bad) :
				     ibv_post_recv(end->qp, &wr, &bad);

	CHECK(!err || bad == &wr);
	return err;
}

void post_receive(struct end *end, uint64_t wr_id, size_t offset, uint32_t length)
{
	struct ibv_sge sge = piece(end, offset, length);

	CHECK_OK(try_receive(end, wr_id, &sge, 1));
}

static bool poll_patiently(struct ibv_cq *cq, struct ibv_wc *wc)
{
	double deadline = 0;

	for (unsigned int polls = 1;; polls++) {
		int n = ibv_poll_cq(cq, 1, wc);

		CHECK(n == 0 || n == 1);
		if (n)
			return true;

		/* Most completions come soon, and the clock is slow to read in a guest. */
		if (polls < 4096)
			continue;
		/* The model or the peer may be waiting for this CPU of the host. */
		usleep(1000);
		deadline = deadline ?: seconds() + PATIENCE_SECONDS;
		if (seconds() > deadline)
			return false;
	}
}

struct ibv_wc wait_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	if (!poll_patiently(cq, &wc))
		FAIL("no completion came");
	return wc;
}

struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t wr_id,
			enum ibv_wc_status status)
{
	struct ibv_wc wc;

	memset(&wc, 0xa5, sizeof(wc));
	if (!poll_patiently(cq, &wc))
		test_fail(file, line, "request %llu did not complete", (unsigned long long)wr_id);
	if (wc.wr_id != wr_id || wc.status != status)
		test_fail(file, line, "request %llu ended with \"%s\" (%s), not %llu with \"%s\"",
			  (unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status),
			  cxidv_return_code_str(wc.vendor_err), (unsigned long long)wr_id,
			  ibv_wc_status_str(status));
	return wc;
}

void expect_none_at(const char *file, int line, struct ibv_cq *cq)
{
	struct ibv_wc wc;

	usleep(QUIET_US);
	if (ibv_poll_cq(cq, 1, &wc))
		test_fail(file, line, "request %llu ended with \"%s\", but none should have",
			  (unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status));
}

bool readable(int fd, int milliseconds)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };

	return poll(&watch, 1, milliseconds) == 1;
}

void expect_event_at(const char *file, int line, struct ibv_context *context,
		     enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	if (!readable(context->async_fd, PATIENCE_SECONDS * 1000))
		test_fail(file, line, "\"%s\" did not come", ibv_event_type_str(type));
	CHECK_OK(ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);

	if (event.event_type != type)
		test_fail(file, line, "\"%s\" came, not \"%s\"",
			  ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	if (object && event.element.qp != object)
		test_fail(file, line, "\"%s\" names another object", ibv_event_type_str(type));
}
