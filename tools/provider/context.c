// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The provider's entry: devices and contexts. */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <ccan/minmax.h>
#include <infiniband/cmd_ioctl.h>
#include <rdma/ib_user_ioctl_cmds.h>

#include "compat.h"
#include "cxiverbs.h"
#include "env.h"

#define NSEC_PER_SEC 1000000000
#define RATE_LIMIT_VERSION 0x10005

/* Copies value to a caller's output structure, cut or padded with zeros to inlen bytes. */
int cxiv_copy_out(void *out, size_t inlen, const void *value, size_t size)
{
	if (inlen < sizeof(uint64_t))
		return EINVAL;

	memset(out, 0, inlen);
	memcpy(out, value, min(inlen, size));
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t attr_size)
{
	struct ib_uverbs_ex_query_device_resp resp;
	size_t resp_size = sizeof(resp);
	uint64_t version;
	int err;

	err = ibv_cmd_query_device_any(context, input, attr, attr_size, &resp, &resp_size);
	if (err)
		return err;

	version = resp.base.fw_ver;
	snprintf(attr->orig_attr.fw_ver, sizeof(attr->orig_attr.fw_ver), "%u.%u.%u",
		 (uint16_t)(version >> 32), (uint16_t)(version >> 16), (uint16_t)version);

	/* The core has no place for these, so they go by the version of the device. */
	if (attr_size >= offsetofend(struct ibv_device_attr_ex, packet_pacing_caps) &&
	    to_cxiv_context(context)->info.interface_version >= RATE_LIMIT_VERSION)
		attr->packet_pacing_caps = (struct ibv_packet_pacing_caps){
			.qp_rate_limit_min = 1,
			.qp_rate_limit_max = UINT32_MAX,
			.supported_qpts = 1 << IBV_QPT_RC | 1 << IBV_QPT_UC | 1 << IBV_QPT_UD |
					  1 << IBV_QPT_XRC_SEND,
		};
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	struct ibv_query_port cmd;

	return ibv_cmd_query_port(context, port, attr, &cmd, sizeof(cmd));
}

/* Reads the clock that stamps completions. Each of these reads goes to the device. */
static uint64_t read_clock(const struct cxi_wake_page *page)
{
	uint32_t high = le32toh(mmio_read32_le(&page->clock_hi));
	uint32_t low = le32toh(mmio_read32_le(&page->clock_lo));
	uint32_t later = le32toh(mmio_read32_le(&page->clock_hi));

	/* If the low half wrapped in between, then there was a moment when it was 0. */
	return (uint64_t)later << 32 | (later == high ? low : 0);
}

/* ibv_query_rt_values_ex(): reads the device's clock. */
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	const struct cxiv_doorbell *db = &to_cxiv_context(context)->db;
	uint64_t clock;

	if (!check_comp_mask(values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK))
		return EINVAL;
	if (!values->comp_mask)
		return 0;

	clock = read_clock(db->wake);
	if (cxiv_device_gone(db) || clock == UINT64_MAX)
		return EIO;
	if (!clock)
		return EOPNOTSUPP;

	/* As with other providers, tv_nsec holds all the ticks if it is wide enough. */
	if (clock <= LONG_MAX)
		values->raw_clock = (struct timespec){ .tv_nsec = clock };
	else
		values->raw_clock = (struct timespec){ clock / NSEC_PER_SEC, clock % NSEC_PER_SEC };
	return 0;
}

static void free_context(struct ibv_context *context)
{
	struct cxiv_context *ctx = to_cxiv_context(context);

	if (ctx->db.wake)
		munmap(ctx->db.wake, sizeof(*ctx->db.wake));
	if (ctx->db.page)
		munmap(ctx->db.page, sizeof(*ctx->db.page));
	free(ctx->ptes);
	pthread_mutex_destroy(&ctx->pte_mutex);
	verbs_uninit_context(&ctx->vctx);
	free(ctx);
}

static const struct verbs_context_ops context_ops = {
	.free_context = free_context,
	.query_device_ex = query_device_ex,
	.query_port = query_port,
	.query_rt_values = query_rt_values,
};

/* Allocates and initialises a context's memory, without calling the kernel. */
static struct cxiv_context *new_context(struct ibv_device *device, int cmd_fd)
{
	struct cxiv_context *ctx;

	ctx = verbs_init_and_alloc_context(device, cmd_fd, ctx, vctx, RDMA_DRIVER_UNKNOWN);
	if (ctx)
		pthread_mutex_init(&ctx->pte_mutex, NULL);
	return ctx;
}

/* Maps one of the context's device pages. Returns NULL on failure. */
static void *map_page(struct cxiv_context *ctx, size_t size, uint64_t offset)
{
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
			  ctx->vctx.context.cmd_fd, offset);

	return page == MAP_FAILED ? NULL : page;
}

/* Maps the doorbell pages and installs the verbs, once the kernel has filled ctx->info. */
static int init_context(struct cxiv_context *ctx)
{
	struct ibv_device_attr_ex attr;
	int err;

	ctx->db.group = ctx->info.group;
	ctx->db.page = map_page(ctx, sizeof(*ctx->db.page), ctx->info.doorbell_offset);
	if (!ctx->db.page)
		return errno;
	ctx->db.wake = map_page(ctx, sizeof(*ctx->db.wake), ctx->info.wake_offset);
	if (!ctx->db.wake)
		return errno;

	ctx->ptes = calloc(ctx->info.max_ptes, sizeof(*ctx->ptes));
	if (!ctx->ptes)
		return ENOMEM;

	err = query_device_ex(&ctx->vctx.context, NULL, &attr, sizeof(attr));
	if (err)
		return err;
	ctx->max_ah = attr.orig_attr.max_ah;

	verbs_set_ops(&ctx->vctx, &context_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_ah_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_cq_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_dm_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_mr_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_pd_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_poll_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_qp_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_recv_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_send_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_srq_ops);
	verbs_set_ops(&ctx->vctx, &cxiv_tag_ops);
	return 0;
}

/* Puts the service and the VNI to ask for in req: from attr, or else from the environment. */
static int select_service(struct ibv_device *device, const struct cxidv_context_attr *attr,
			  struct cxiverbs_alloc_ucontext *req)
{
	struct cxiv_selection env;
	int err;

	if (attr) {
		req->service_id = attr->service_id;
		req->vni = attr->vni;
		return 0;
	}

	err = cxiv_select_from_env(ibv_get_sysfs_path(), device->name, &env);
	if (env.variable) {
		/* Not a debug message: errno cannot say which variable it is. */
		fprintf(stderr, "%s: %s=\"%s\" %s\n", device->name, env.variable,
			getenv(env.variable), env.problem);
	}

	req->service_id = env.service_id;
	req->vni = env.vni;
	return err;
}

/* Opens the device. private_data is the attributes of cxidv_open_device(), or NULL. */
static struct verbs_context *alloc_context(struct ibv_device *device, int cmd_fd,
					   void *private_data)
{
	struct cxiv_context *ctx = new_context(device, cmd_fd);
	struct cxiv_get_context_resp resp = {};
	struct cxiv_get_context cmd = {};
	int err;

	if (!ctx)
		return NULL;

	err = select_service(device, private_data, &cmd.drv_payload);
	if (err)
		goto err_free;

	err = cxiv_cmd_get_context(&ctx->vctx, &cmd.ibv_cmd, sizeof(cmd), &resp.ibv_resp,
				   sizeof(resp));
	if (err)
		goto err_free;

	ctx->info = resp.drv_payload;
	err = init_context(ctx);
	if (err)
		goto err_free;
	return &ctx->vctx;

err_free:
	free_context(&ctx->vctx.context);
	return cxiv_fail(err);
}

/* ibv_import_device(): makes a context for a descriptor that is open already. */
static struct verbs_context *import_context(struct ibv_device *device, int cmd_fd)
{
	DECLARE_COMMAND_BUFFER_LINK(attrs, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, 1,
				    NULL);
	struct cxiv_context *ctx = new_context(device, cmd_fd);
	int err;

	if (!ctx)
		return NULL;

	fill_attr_out_ptr(attrs, CXIVERBS_ATTR_QUERY_CONTEXT_RESP, &ctx->info);
	err = ibv_cmd_query_context(&ctx->vctx.context, attrs);
	if (!err)
		err = init_context(ctx);
	if (err) {
		free_context(&ctx->vctx.context);
		return cxiv_fail(err);
	}
	return &ctx->vctx;
}

static struct verbs_device *alloc_device(struct verbs_sysfs_dev *sysfs_dev)
{
	return calloc(1, sizeof(struct verbs_device));
}

static void uninit_device(struct verbs_device *device)
{
	free(device);
}

static const struct verbs_match_ent match_table[] = {
	VERBS_PCI_MATCH(CXI_PCI_VENDOR, CXI_PCI_DEVICE, NULL),
	{}
};

static const struct verbs_device_ops device_ops = {
	.name = "cxidv",
	.match_min_abi_version = CXIVERBS_ABI_VERSION,
	.match_max_abi_version = CXIVERBS_ABI_VERSION,
	.match_table = match_table,
	.alloc_device = alloc_device,
	.uninit_device = uninit_device,
	.alloc_context = alloc_context,
	.import_context = import_context,
};
PROVIDER_DRIVER(cxidv, device_ops);

bool cxidv_is_supported(struct ibv_device *device)
{
	return verbs_get_device(device)->ops == &device_ops;
}

struct ibv_context *cxidv_open_device(struct ibv_device *device,
				      const struct cxidv_context_attr *attr)
{
	struct cxidv_context_attr copy = *attr;

	if (!cxidv_is_supported(device) || copy.comp_mask)
		return cxiv_fail(EOPNOTSUPP);
	if (copy.vni > UINT16_MAX)
		return cxiv_fail(EINVAL);

	return verbs_open_device(device, &copy);
}

int cxidv_query_device(struct ibv_context *context, struct cxidv_device_attr *attr, size_t inlen)
{
	struct cxidv_device_attr value = {
		.caps = CXIDV_DEVICE_CAP_RU | CXIDV_DEVICE_CAP_IMM64 | CXIDV_DEVICE_CAP_ATTACH,
		.max_key = CXI_KEY_MAX,
		.max_inline_data = CXI_MAX_INLINE,
	};

	if (!cxiv_is_ours(context))
		return EOPNOTSUPP;

	value.interface_version = to_cxiv_context(context)->info.interface_version;
	value.max_attached_mr = to_cxiv_context(context)->info.max_attached;
	return cxiv_copy_out(attr, inlen, &value, sizeof(value));
}
