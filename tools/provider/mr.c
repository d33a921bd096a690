// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Memory regions and windows. The kernel validates keys and binds them to the VNI. */

#include <stdlib.h>

#include <infiniband/cmd_ioctl.h>
#include <rdma/ib_user_ioctl_cmds.h>

#include "cxiverbs.h"

/* Records the keys and the device address that the kernel gave a region. */
static void set_keys(struct cxiv_mr *mr, struct cxiverbs_reg_mr_resp resp)
{
	mr->attr.key = resp.key;
	mr->attr.wire_key = resp.wire_key;
	mr->attr.lkey64 = resp.lkey64;
	mr->attr.device_addr = resp.device_addr;
}

/* Registers memory with the kernel, with the driver data in cmd. */
static struct ibv_mr *register_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				  int access, struct cxiv_reg_mr *cmd)
{
	struct cxiv_mr *mr = calloc(1, sizeof(*mr));
	struct cxiv_reg_mr_resp resp = {};
	int err;

	if (!mr)
		return NULL;

	err = ibv_cmd_reg_mr(pd, addr, length, iova, access, &mr->vmr, &cmd->ibv_cmd, sizeof(*cmd),
			     &resp.ibv_resp, sizeof(resp));
	if (err) {
		free(mr);
		return cxiv_fail(err);
	}

	set_keys(mr, resp.drv_payload);
	mr->iova = iova;
	return &mr->vmr.ibv_mr;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			     int access)
{
	struct cxiv_reg_mr cmd = {};

	return register_mr(pd, addr, length, iova, access, &cmd);
}

/* ibv_reg_dmabuf_mr(). The library's own command differs among versions that look alike. */
static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
				    uint64_t iova, int fd, int access)
{
	DECLARE_COMMAND_BUFFER(cmd, UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, 9);
	struct cxiv_mr *mr = calloc(1, sizeof(*mr));
	struct ib_uverbs_attr *handle;
	int err;

	if (!mr)
		return NULL;

	fill_attr_in_obj(cmd, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, pd->handle);
	fill_attr_in_uint32(cmd, UVERBS_ATTR_REG_DMABUF_MR_FD, fd);
	fill_attr_in_uint32(cmd, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, access);
	fill_attr_in_uint64(cmd, UVERBS_ATTR_REG_DMABUF_MR_OFFSET, offset);
	fill_attr_in_uint64(cmd, UVERBS_ATTR_REG_DMABUF_MR_LENGTH, length);
	fill_attr_in_uint64(cmd, UVERBS_ATTR_REG_DMABUF_MR_IOVA, iova);
	fill_attr_out_ptr(cmd, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &mr->vmr.ibv_mr.lkey);
	fill_attr_out_ptr(cmd, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &mr->vmr.ibv_mr.rkey);
	handle = fill_attr_out_obj(cmd, UVERBS_ATTR_REG_DMABUF_MR_HANDLE);
	err = execute_ioctl(pd->context, cmd);
	if (err) {
		free(mr);
		return cxiv_fail(err);
	}

	mr->vmr.ibv_mr.handle = read_attr_obj(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, handle);
	mr->vmr.mr_type = IBV_MR_TYPE_DMABUF_MR;
	mr->iova = iova;
	return &mr->vmr.ibv_mr;
}

/* Checks the attributes of cxidv_reg_mr(), and turns them into the kernel's driver data. */
static int encode_request(const struct cxidv_mr_init_attr *attr, struct cxiverbs_reg_mr *req)
{
	if (!check_comp_mask(attr->comp_mask, CXIDV_MR_INIT_ATTR_KEY | CXIDV_MR_INIT_ATTR_IOVA |
					      CXIDV_MR_INIT_ATTR_VNI) ||
	    !check_comp_mask(attr->flags, CXIDV_MR_DETACHED | CXIDV_MR_WIDE_KEY))
		return EOPNOTSUPP;
	if (attr->reserved)
		return EINVAL;

	if (attr->flags & CXIDV_MR_DETACHED)
		req->flags |= CXIVERBS_REG_MR_DETACHED;
	if (attr->flags & CXIDV_MR_WIDE_KEY)
		req->flags |= CXIVERBS_REG_MR_WIDE_KEY;
	if (attr->comp_mask & CXIDV_MR_INIT_ATTR_KEY) {
		req->flags |= CXIVERBS_REG_MR_CHOSEN_KEY;
		req->key = attr->key;
	}
	if (attr->comp_mask & CXIDV_MR_INIT_ATTR_VNI) {
		if (!attr->vni || attr->vni > UINT16_MAX)
			return EINVAL;
		req->vni = attr->vni;
	}
	return 0;
}

struct ibv_mr *cxidv_reg_mr(struct ibv_pd *pd, const struct cxidv_mr_init_attr *attr)
{
	struct cxiv_reg_mr cmd = {};
	bool pinned = !(attr->access & IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *mr;
	uint64_t iova;
	int err;

	if (!cxiv_is_ours(pd->context))
		return cxiv_fail(EOPNOTSUPP);

	err = encode_request(attr, &cmd.drv_payload);
	if (err)
		return cxiv_fail(err);

	/* From here on, what libibverbs does around reg_mr(). */
	if (pinned && ibv_dontfork_range(attr->addr, attr->length))
		return NULL;

	iova = attr->comp_mask & CXIDV_MR_INIT_ATTR_IOVA ? attr->iova : (uintptr_t)attr->addr;
	mr = register_mr(pd, attr->addr, attr->length, iova, attr->access, &cmd);
	if (!mr) {
		err = errno;
		if (pinned)
			ibv_dofork_range(attr->addr, attr->length);
		return cxiv_fail(err);
	}

	mr->pd = pd;
	mr->addr = attr->addr;
	mr->length = attr->length;
	return mr;
}

int cxidv_query_mr(struct ibv_mr *ibmr, struct cxidv_mr_attr *attr, size_t inlen)
{
	struct cxiv_mr *mr = to_cxiv_mr(ibmr);

	if (!cxiv_is_ours(ibmr->context) || !mr->attr.key)
		return EOPNOTSUPP;

	return cxiv_copy_out(attr, inlen, &mr->attr, sizeof(mr->attr));
}

static int rereg_mr(struct verbs_mr *vmr, int flags, struct ibv_pd *pd, void *addr, size_t length,
		    int access)
{
	struct cxiv_mr *mr = to_cxiv_mr(&vmr->ibv_mr);
	struct cxiv_rereg_mr_resp resp = {};
	struct cxiv_rereg_mr cmd = {};
	int err;

	err = ibv_cmd_rereg_mr(vmr, flags, addr, length, (uintptr_t)addr, access, pd, &cmd.ibv_cmd,
			       sizeof(cmd), &resp.ibv_resp, sizeof(resp));
	if (err)
		return err;

	set_keys(mr, resp.drv_payload);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		mr->iova = (uintptr_t)addr;
	return 0;
}

static void unimport_mr(struct ibv_mr *mr)
{
	free(to_cxiv_mr(mr));
}

static int dereg_mr(struct verbs_mr *vmr)
{
	int err = ibv_cmd_dereg_mr(vmr);

	if (!err)
		free(to_cxiv_mr(&vmr->ibv_mr));
	return err;
}

static struct ibv_mr *import_mr(struct ibv_pd *pd, uint32_t handle)
{
	struct cxiv_mr *mr = calloc(1, sizeof(*mr));
	int err;

	if (!mr)
		return NULL;

	err = ibv_cmd_query_mr(pd, &mr->vmr, handle);
	if (err) {
		free(mr);
		return cxiv_fail(err);
	}
	return &mr->vmr.ibv_mr;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *mw = calloc(1, sizeof(*mw));
	struct ib_uverbs_alloc_mw_resp resp;
	struct ibv_alloc_mw cmd;
	int err;

	if (!mw)
		return NULL;

	err = ibv_cmd_alloc_mw(pd, type, mw, &cmd, sizeof(cmd), &resp, sizeof(resp));
	if (err) {
		free(mw);
		return cxiv_fail(err);
	}
	return mw;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	int err = ibv_cmd_dealloc_mw(mw);

	if (!err)
		free(mw);
	return err;
}

const struct verbs_context_ops cxiv_mr_ops = {
	.advise_mr = ibv_cmd_advise_mr,
	.alloc_mw = alloc_mw,
	.dealloc_mw = dealloc_mw,
	.dereg_mr = dereg_mr,
	.import_mr = import_mr,
	.reg_dmabuf_mr = reg_dmabuf_mr,
	.reg_mr = reg_mr,
	.rereg_mr = rereg_mr,
	.unimport_mr = unimport_mr,
};
