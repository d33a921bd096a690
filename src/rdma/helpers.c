// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the RDMA core's inline functions and macros, and kCFI trampolines. */

#include <linux/vmalloc.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>

#include "helper.h"
#include "rdma_device.h"
#include "rdma_restrack.h"

/*
 * The trampoline for req_notify_cq.
 *
 * Each of these three operations takes an enum. kCFI would refuse the core's call of a Rust
 * function, which takes an integer there, so the core calls a trampoline and that calls Rust.
 */
int HELPER(req_notify_cq_trampoline)(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return to_rust_ib_device(cq->device)->req_notify_cq(cq, flags);
}

/* The trampoline for modify_srq, whose mask is an enum. */
int HELPER(modify_srq_trampoline)(struct ib_srq *srq, struct ib_srq_attr *attr,
				  enum ib_srq_attr_mask mask, struct ib_udata *udata)
{
	return to_rust_ib_device(srq->device)->modify_srq(srq, attr, mask, udata);
}

/* The trampoline for alloc_mr, whose type is an enum. */
struct ib_mr *HELPER(alloc_mr_trampoline)(struct ib_pd *pd, enum ib_mr_type type, u32 max_pages)
{
	return to_rust_ib_device(pd->device)->alloc_mr(pd, type, max_pages);
}

struct ib_device *HELPER(ib_alloc_device)(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

struct ib_device *HELPER(rdma_device_to_ibdev)(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

void HELPER(ib_set_node_desc)(struct ib_device *device, const char *description)
{
	memcpy(device->node_desc, description, IB_DEVICE_NODE_DESC_MAX);
}

void *SAFE_HELPER(vmalloc_user)(unsigned long size)
{
	return vmalloc_user(size);
}

void HELPER(vfree)(const void *address)
{
	vfree(address);
}

int HELPER(remap_vmalloc_range)(struct vm_area_struct *vma, void *address, unsigned long first)
{
	return remap_vmalloc_range(vma, address, first);
}

/* Copies a request's driver data from user space. If there is none, it leaves to as it is. */
int HELPER(ib_copy_optional_udata_in)(struct ib_udata *udata, void *to, size_t size)
{
	return udata && udata->inlen ? _ib_copy_validate_udata_in(udata, to, size, size) : 0;
}

/* Waits for the work on the core's work queue, which delivers device and port events. */
void SAFE_HELPER(flush_ib_wq)(void)
{
	flush_workqueue(ib_wq);
}

int HELPER(ib_no_udata_io)(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct ib_ucontext *HELPER(rdma_udata_to_context)(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_udata *HELPER(uverbs_driver_udata)(struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}

struct ib_ucontext *HELPER(ib_uverbs_get_ucontext)(struct uverbs_attr_bundle *attrs)
{
	return ib_uverbs_get_ucontext(attrs);
}

int HELPER(uverbs_copy_from_or_zero)(void *to, const struct uverbs_attr_bundle *attrs, u16 id,
				     size_t size)
{
	return _uverbs_copy_from_or_zero(to, attrs, id, size);
}

unsigned long HELPER(vma_pgoff)(const struct vm_area_struct *vma)
{
	return vma->vm_pgoff;
}

/* Maps one page of device memory into a process, uncached. */
int HELPER(rdma_user_mmap_page)(struct ib_ucontext *context, struct vm_area_struct *vma,
				unsigned long pfn)
{
	return rdma_user_mmap_io(context, vma, pfn, PAGE_SIZE, pgprot_noncached(vma->vm_page_prot),
				 NULL);
}

struct ib_umem *HELPER(ib_umem_get_va)(struct ib_device *device, unsigned long addr, size_t size,
				       int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

size_t HELPER(ib_umem_num_dma_blocks)(struct ib_umem *umem, unsigned long page_size)
{
	return ib_umem_num_dma_blocks(umem, page_size);
}

void HELPER(rdma_umem_block_iter_start)(struct ib_block_iter *iter, struct ib_umem *umem,
					unsigned long page_size)
{
	__rdma_umem_block_iter_start(iter, umem, page_size);
}

dma_addr_t HELPER(rdma_block_iter_dma_address)(struct ib_block_iter *iter)
{
	return rdma_block_iter_dma_address(iter);
}

struct nlattr *HELPER(nla_nest_start_noflag)(struct sk_buff *message, int type)
{
	return nla_nest_start_noflag(message, type);
}

int HELPER(nla_nest_end)(struct sk_buff *message, struct nlattr *start)
{
	return nla_nest_end(message, start);
}
