// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Device memory, which a process maps and copies to and from. */

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <infiniband/cmd_ioctl.h>

#include "cxiverbs.h"

/* Device memory is copied in words of this size, and only in whole ones. */
#define WORD sizeof(uint32_t)

/* An allocation of device memory, mapped whole. */
struct cxiv_dm {
	struct verbs_dm vdm;
	void *memory;
	size_t length;
};

#define to_cxiv_dm(p) container_of(p, struct cxiv_dm, vdm.dm)

/* Checks that a copy is aligned and within the allocation, and that the device is there. */
static int check_copy(struct cxiv_dm *dm, uint64_t offset, size_t length)
{
	if (offset > dm->length || length > dm->length - offset)
		return EFAULT;
	if (offset % WORD || length % WORD)
		return EINVAL;
	return cxiv_device_gone(&to_cxiv_context(dm->vdm.dm.context)->db) ? EIO : 0;
}

static int memcpy_to_dm(struct ibv_dm *ibdm, uint64_t offset, const void *from, size_t length)
{
	struct cxiv_dm *dm = to_cxiv_dm(ibdm);
	int err = check_copy(dm, offset, length);

	for (size_t i = 0; !err && i < length; i += WORD) {
		__le32 word;

		memcpy(&word, from + i, WORD);
		mmio_write32_le(dm->memory + offset + i, word);
	}
	return err;
}

static int memcpy_from_dm(void *to, struct ibv_dm *ibdm, uint64_t offset, size_t length)
{
	struct cxiv_dm *dm = to_cxiv_dm(ibdm);
	int err = check_copy(dm, offset, length);

	for (size_t i = 0; !err && i < length; i += WORD) {
		__le32 word = mmio_read32_le(dm->memory + offset + i);

		memcpy(to + i, &word, WORD);
	}
	return err;
}

/* Asks the kernel for an allocation's length and place, and maps it. */
static int map_dm(struct cxiv_dm *dm)
{
	DECLARE_COMMAND_BUFFER(cmd, CXIVERBS_OBJECT_DM, CXIVERBS_METHOD_DM_QUERY, 2);
	struct ibv_context *context = dm->vdm.dm.context;
	struct cxiverbs_dm_info info;
	int err;

	fill_attr_in_obj(cmd, CXIVERBS_ATTR_DM_HANDLE, dm->vdm.handle);
	fill_attr_out_ptr(cmd, CXIVERBS_ATTR_DM_INFO, &info);
	err = execute_ioctl(context, cmd);
	if (err)
		return err;

	dm->memory = mmap(NULL, info.length, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd,
			  info.offset);
	if (dm->memory == MAP_FAILED)
		return errno;

	dm->length = info.length;
	dm->vdm.dm.memcpy_to_dm = memcpy_to_dm;
	dm->vdm.dm.memcpy_from_dm = memcpy_from_dm;
	return 0;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct cxiv_dm *dm;
	int err;

	if (attr->comp_mask)
		return cxiv_fail(EINVAL);

	dm = calloc(1, sizeof(*dm));
	if (!dm)
		return NULL;

	err = ibv_cmd_alloc_dm(context, attr, &dm->vdm, NULL);
	if (err)
		goto err_free;

	err = map_dm(dm);
	if (!err)
		return &dm->vdm.dm;

	ibv_cmd_free_dm(&dm->vdm);
err_free:
	free(dm);
	return cxiv_fail(err);
}

static struct ibv_dm *import_dm(struct ibv_context *context, uint32_t handle)
{
	struct cxiv_dm *dm = calloc(1, sizeof(*dm));
	int err;

	if (!dm)
		return NULL;

	dm->vdm.handle = handle;
	dm->vdm.dm.handle = handle;
	dm->vdm.dm.comp_mask = IBV_DM_MASK_HANDLE;
	dm->vdm.dm.context = context;
	err = map_dm(dm);
	if (err) {
		free(dm);
		return cxiv_fail(err);
	}
	return &dm->vdm.dm;
}

static void unimport_dm(struct ibv_dm *ibdm)
{
	struct cxiv_dm *dm = to_cxiv_dm(ibdm);

	munmap(dm->memory, dm->length);
	free(dm);
}

static int free_dm(struct ibv_dm *ibdm)
{
	int err = ibv_cmd_free_dm(&to_cxiv_dm(ibdm)->vdm);

	if (!err)
		unimport_dm(ibdm);
	return err;
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibdm, uint64_t offset,
				size_t length, unsigned int access)
{
	struct cxiv_mr *mr = calloc(1, sizeof(*mr));
	int err;

	if (!mr)
		return NULL;

	err = ibv_cmd_reg_dm_mr(pd, &to_cxiv_dm(ibdm)->vdm, offset, length, access, &mr->vmr, NULL);
	if (err) {
		free(mr);
		return cxiv_fail(err);
	}
	return &mr->vmr.ibv_mr;
}

const struct verbs_context_ops cxiv_dm_ops = {
	.alloc_dm = alloc_dm,
	.free_dm = free_dm,
	.import_dm = import_dm,
	.reg_dm_mr = reg_dm_mr,
	.unimport_dm = unimport_dm,
};
