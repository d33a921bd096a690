// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the RDMA core's inline functions and macros, and kCFI trampolines. */

#include <linux/dma-buf.h>
#include <linux/hmm.h>
#include <linux/memcontrol.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/vmalloc.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

#include "helper.h"
#include "rdma_device.h"
#include "rdma_restrack.h"

/*
 * The trampoline for req_notify_cq.
 *
 * Each of these four operations takes an enum. kCFI would refuse the core's call of a Rust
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

/* The trampoline for advise_mr, whose advice is an enum. */
int HELPER(advise_mr_trampoline)(struct ib_pd *pd, enum ib_uverbs_advise_mr_advice advice,
				 u32 flags, struct ib_sge *list, u32 count,
				 struct uverbs_attr_bundle *attrs)
{
	return to_rust_ib_device(pd->device)->advise_mr(pd, advice, flags, list, count);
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

void *HELPER(uverbs_attr_get_obj)(const struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_attr_get_obj(attrs, id);
}

unsigned long HELPER(vma_pgoff)(const struct vm_area_struct *vma)
{
	return vma->vm_pgoff;
}

/* Maps pages of a BAR into a process, uncached. entry may be NULL. */
int HELPER(rdma_user_mmap_bar)(struct ib_ucontext *context, struct vm_area_struct *vma,
			       unsigned long pfn, size_t size, struct rdma_user_mmap_entry *entry)
{
	return rdma_user_mmap_io(context, vma, pfn, size, pgprot_noncached(vma->vm_page_prot),
				 entry);
}

bool SAFE_HELPER(ib_access_writable)(int access)
{
	return ib_access_writable(access);
}

struct ib_umem_dmabuf *HELPER(ib_umem_dmabuf_attach)(struct ib_device *device, unsigned long offset,
						     size_t size, int fd, int access,
						     const struct dma_buf_attach_ops *ops)
{
	if (ib_uses_virt_dma(device))
		return ERR_PTR(-EOPNOTSUPP);
	return ib_umem_dmabuf_get(device, offset, size, fd, access, ops);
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

struct nlattr *HELPER(nla_nest_start_noflag)(struct sk_buff *message, int type)
{
	return nla_nest_start_noflag(message, type);
}

int HELPER(nla_nest_end)(struct sk_buff *message, struct nlattr *start)
{
	return nla_nest_end(message, start);
}

bool SAFE_HELPER(mmu_notifier_range_blockable)(unsigned int flags)
{
	return flags & MMU_NOTIFIER_RANGE_BLOCKABLE;
}

void HELPER(mmu_interval_set_seq)(struct mmu_interval_notifier *notifier, unsigned long sequence)
{
	mmu_interval_set_seq(notifier, sequence);
}

bool HELPER(mmu_interval_read_retry)(struct mmu_interval_notifier *notifier, unsigned long sequence)
{
	return mmu_interval_read_retry(notifier, sequence);
}

#define HMM_PFN_DIRECTION(pfn) ((pfn) & HMM_PFN_WRITE ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE)

/* Maps a page from HMM for a device's DMA, without a bounce buffer. */
int HELPER(hmm_pfn_dma_map)(struct ib_device *device, unsigned long pfn, u64 *address)
{
	if (ib_uses_virt_dma(device) || is_pci_p2pdma_page(hmm_pfn_to_page(pfn)))
		return -EOPNOTSUPP;
	*address = dma_map_phys(device->dma_device, hmm_pfn_to_phys(pfn), PAGE_SIZE,
				HMM_PFN_DIRECTION(pfn), DMA_ATTR_REQUIRE_COHERENT);
	return dma_mapping_error(device->dma_device, *address);
}

/* Undoes hmm_pfn_dma_map(), and marks a page that the device could write as dirty. */
void HELPER(hmm_pfn_dma_unmap)(struct ib_device *device, unsigned long pfn, u64 address)
{
	dma_unmap_phys(device->dma_device, address, PAGE_SIZE, HMM_PFN_DIRECTION(pfn),
		       DMA_ATTR_REQUIRE_COHERENT);
	if (pfn & HMM_PFN_WRITE)
		set_page_dirty(hmm_pfn_to_page(pfn));
}

/* Charges this task's allocations to mm's control group. memcg_leave() takes the result. */
void *HELPER(memcg_enter)(struct mm_struct *mm)
{
	return set_active_memcg(get_mem_cgroup_from_mm(mm));
}

void HELPER(memcg_leave)(void *previous)
{
	mem_cgroup_put(set_active_memcg(previous));
}

bool SAFE_HELPER(fatal_signal_pending)(void)
{
	return fatal_signal_pending(current);
}
