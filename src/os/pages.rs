// SPDX-License-Identifier: GPL-2.0

//! Pages that a process and a device share: the process's own, pinned, or the driver's.

use core::mem::ManuallyDrop;

use kernel::{
    device::Device,
    error::to_result,
    mm::Mm,
    page::{Page, PAGE_SIZE},
    prelude::*,
    scatterlist::SGTable,
    sync::{aref::ARef, Arc},
};

use super::{binding::Binding, bindings, pci::raw_device};

/// The most pages that are pinned in one step, so that a range which is not mapped fails early.
const BATCH: usize = 512;
/// A process accesses the pages while the device does, so bounce buffers would be of no use.
const ATTRIBUTES: c_ulong = bindings::DMA_ATTR_REQUIRE_COHERENT as c_ulong;
const DIRECTION: bindings::dma_data_direction = bindings::dma_data_direction::DMA_BIDIRECTIONAL;

/// Pages of a process that stay in memory, and count against its `RLIMIT_MEMLOCK`.
///
/// # Invariants
///
/// This owns a pin on each of `pages`, and has added `charged` to the pinned pages of `mm`.
pub(crate) struct PinnedPages {
    pages: KVVec<*mut bindings::page>,
    writable: bool,
    charged: i64,
    mm: ARef<Mm>,
}

// SAFETY: Any task may unpin pages.
unsafe impl Send for PinnedPages {}
// SAFETY: Shared access only reads the list.
unsafe impl Sync for PinnedPages {}

impl PinnedPages {
    /// Pins `length` bytes, not 0, at `address` in the current task. Both are multiples of the page
    /// size.
    ///
    /// This takes the task's `mmap_lock`, and waits for as long as its page faults take.
    pub(crate) fn new(address: u64, length: u64, writable: bool) -> Result<Self> {
        let (address, length) = (usize::try_from(address)?, usize::try_from(length)?);
        if length == 0 || (address | length) % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }
        address.checked_add(length).ok_or(EINVAL)?;
        if !bindings::caller_can_do_mlock() {
            return Err(EPERM);
        }
        let count = length / PAGE_SIZE;
        let mut this = Self {
            pages: KVVec::new(),
            writable,
            charged: count.try_into()?,
            mm: ARef::from(&**current!().mm().ok_or(EFAULT)?),
        };
        // SAFETY: `this` has a reference to the address space.
        // INVARIANT: This adds what `drop` subtracts.
        let total = unsafe { bindings::pinned_vm_add(this.mm.as_raw(), this.charged) };
        if !bindings::caller_may_pin(total) {
            return Err(ENOMEM);
        }
        while this.pages.len() < count {
            let done = this.pages.len();
            this.pin(address + done * PAGE_SIZE, BATCH.min(count - done))?;
        }
        Ok(this)
    }

    /// Returns whether the process has allowed the pages to be written.
    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// Pins from 1 to `count` more pages, the first of which is at `address`.
    fn pin(&mut self, address: usize, count: usize) -> Result {
        self.pages
            .reserve(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        let flags = bindings::FOLL_LONGTERM | (bindings::FOLL_WRITE * u32::from(self.writable));
        let room = self.pages.spare_capacity_mut().as_mut_ptr().cast();
        bindings::cond_resched();
        // SAFETY: There is room for `count` pointers, and the task has an address space.
        let pinned =
            unsafe { bindings::pin_user_pages_fast(address, count.try_into()?, flags, room) };
        to_result(pinned)?;
        // SAFETY: The call has stored that many pointers.
        // INVARIANT: It has pinned each of their pages.
        unsafe { self.pages.inc_len(pinned.try_into()?) };
        (pinned != 0).then_some(()).ok_or(EFAULT)
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        for batch in self.pages.chunks_mut(BATCH) {
            let (pages, count) = (batch.as_mut_ptr(), batch.len());
            // SAFETY: By the invariant, this owns the pins.
            unsafe { bindings::unpin_user_pages_dirty_lock(pages, count, self.writable) };
            bindings::cond_resched();
        }
        // SAFETY: `self` has a reference to the address space.
        unsafe { bindings::pinned_vm_add(self.mm.as_raw(), -self.charged) };
    }
}

/// Zeroed pages that a process can map. Its mapping keeps them after this is dropped.
pub(crate) struct SharedPages(pub(super) KVVec<Page>);

impl SharedPages {
    /// Allocates `count` pages, charged to the caller's control group.
    pub(crate) fn new(count: usize) -> Result<Arc<Self>> {
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        let mut pages = KVVec::with_capacity(count, flags)?;
        for _ in 0..count {
            pages.push(Page::alloc_page(flags | __GFP_ZERO)?, flags)?;
        }
        Ok(Arc::new(Self(pages), flags)?)
    }

    /// Returns their size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.0.len() * PAGE_SIZE
    }
}

/// Pages of either kind, to be mapped for a device.
pub(crate) enum Pages {
    Pinned(PinnedPages),
    Shared(Arc<SharedPages>),
}

impl Pages {
    /// Returns their size in bytes.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Pinned(pinned) => pinned.pages.len() * PAGE_SIZE,
            Self::Shared(shared) => shared.size(),
        }
    }

    /// Builds a scatterlist of the pages, in segments that `device` can map.
    fn scatterlist(&self, device: &Device) -> Result<Scatterlist> {
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        let mut pointers = KVVec::new();
        let pages = match self {
            Self::Pinned(pinned) => &pinned.pages,
            Self::Shared(shared) => {
                for page in &shared.0 {
                    pointers.push(page.as_ptr(), flags)?;
                }
                &pointers
            }
        };
        if pages.is_empty() {
            return Err(EINVAL);
        }
        let (first, count) = (pages.as_ptr().cast_mut(), pages.len().try_into()?);
        let mut table = bindings::sg_table::default();
        // SAFETY: The call only reads the `count` pointers, which are of pages that `self` holds.
        // The device is valid.
        to_result(unsafe {
            bindings::sg_alloc_table_from_pages(&mut table, first, count, raw_device(device))
        })?;
        Ok(Scatterlist(table))
    }
}

/// An allocated `sg_table`, which is freed on drop.
struct Scatterlist(bindings::sg_table);

// SAFETY: Any task may free a scatterlist.
unsafe impl Send for Scatterlist {}
// SAFETY: Shared access only reads it.
unsafe impl Sync for Scatterlist {}

impl Drop for Scatterlist {
    fn drop(&mut self) {
        // SAFETY: The table was allocated, and is not used again.
        unsafe { bindings::sg_free_table(&mut self.0) };
    }
}

/// [`Pages`] that are mapped for DMA. The device must have stopped using them before this is
/// dropped, which may sleep.
///
/// The mapping belongs to the device's binding, so pages that outlive that are never freed.
///
/// # Invariants
///
/// `list` is of `pages`, and is mapped for the device of `binding`.
pub(crate) struct DmaPages {
    list: Scatterlist,
    pages: Option<ManuallyDrop<Pages>>,
    binding: Arc<Binding>,
}

impl DmaPages {
    /// Maps `pages` for the device to read and write.
    pub(super) fn new(binding: &Arc<Binding>, pages: Pages) -> Result<Self> {
        let list = binding.with_bound(|device| {
            let mut list = pages.scatterlist(device)?;
            let device = raw_device(device);
            // SAFETY: The device is bound, and `Self` keeps the pages until they are unmapped.
            to_result(unsafe {
                bindings::dma_map_sgtable(device, &mut list.0, DIRECTION, ATTRIBUTES)
            })?;
            Ok(list)
        })?;
        Ok(Self {
            list,
            pages: Some(ManuallyDrop::new(pages)),
            binding: binding.clone(),
        })
    }

    /// Returns the bus address of each page, in order.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        // SAFETY: The table is valid, and nothing changes it while `self` is borrowed.
        let table = unsafe { SGTable::from_raw((&raw const self.list.0).cast_mut()) };
        table.iter().flat_map(|segment| {
            let (start, length) = (segment.dma_address(), segment.dma_len());
            (0..length)
                .step_by(PAGE_SIZE)
                .map(move |offset| start + offset)
        })
    }
}

impl Drop for DmaPages {
    fn drop(&mut self) {
        let unmapped = self.binding.with_bound(|device| {
            let (device, table) = (raw_device(device), &mut self.list.0);
            // SAFETY: By the invariant the table is mapped for this device, which is bound.
            unsafe { bindings::dma_unmap_sgtable(device, table, DIRECTION, ATTRIBUTES) };
            Ok(())
        });
        if !kernel::warn_on!(unmapped.is_err()) {
            drop(self.pages.take().map(ManuallyDrop::into_inner));
        }
    }
}
