// SPDX-License-Identifier: GPL-2.0

//! What a process can map through one open file, and taking it away again.
//!
//! Memory is mapped at once, and a mapping keeps its pages. A page of a BAR is mapped only when it
//! is touched, under the lock that also withdraws it. Once it is withdrawn, the process finds a
//! page of ordinary memory in its place, so that it neither reaches the device nor crashes.
//!
//! Lock order: the process's `mmap_lock`, then that of [`Mappings`].

use core::ptr::{self, NonNull};

use kernel::{
    mm::virt::{flags, VmaNew},
    new_mutex,
    num::casts::usize_as_u64,
    page::{Page, PAGE_SIZE},
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use super::callback::{callback, pointer_parameters};
use super::{bindings, pages::SharedPages};

/// The next free offset, in pages. Files of one inode share its list of mappings, so no offset is
/// used twice, even by different files.
static NEXT_OFFSET: Atomic<usize> = Atomic::new(1);

/// The page frame number of a page in a PCI function's memory BAR.
pub(crate) struct BarPage(pub(super) usize);

/// Something that a process can map, as a whole.
pub(crate) enum Region {
    Memory(Arc<SharedPages>),
    Bar(BarPage),
}

impl Region {
    /// Returns its size in bytes.
    fn size(&self) -> usize {
        match self {
            Self::Memory(pages) => pages.size(),
            Self::Bar(_) => PAGE_SIZE,
        }
    }
}

/// The part of [`Mappings`] that its lock protects.
///
/// # Invariants
///
/// `space` is the open file's `f_mapping`, or `None` once the file has been closed.
struct State {
    /// By their offsets, in pages.
    regions: RBTree<usize, Region>,
    space: Option<NonNull<bindings::address_space>>,
    /// Stands in for the withdrawn pages of BARs. It exists once one of those has been mapped.
    substitute: Option<Page>,
}

// SAFETY: Any task may use an `address_space`.
unsafe impl Send for State {}

/// The regions that the opener of a file can map.
#[pin_data]
pub(crate) struct Mappings {
    #[pin]
    state: Mutex<State>,
}

/// A page fault in a mapping of a BAR.
///
/// # Invariants
///
/// The fault is being handled during `'a`, in an area that [`Mappings::mmap`] has set up.
#[repr(transparent)]
struct Fault<'a>(
    *mut bindings::vm_fault,
    core::marker::PhantomData<&'a Mappings>,
);

pointer_parameters! {
    [] *mut bindings::vm_fault => Fault<'_>;
}

impl Mappings {
    const BAR_OPERATIONS: &'static bindings::vm_operations_struct =
        &bindings::vm_operations_struct {
            fault: callback(Self::fault),
            ..pin_init::zeroed()
        };

    /// Creates the empty set for a file whose `f_mapping` is `space`.
    ///
    /// # Safety
    ///
    /// `space` stays valid until [`Self::close`], or until the result is dropped.
    pub(super) unsafe fn new(space: *mut bindings::address_space) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            state <- new_mutex!(State {
                regions: RBTree::new(),
                space: NonNull::new(space),
                substitute: None,
            }),
        });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// Notes that the file has been closed, and so has no mapping left.
    pub(super) fn close(&self) {
        self.state.lock().space = None;
    }

    /// Lets the process map `region`, until the result is dropped.
    pub(crate) fn offer(this: &Arc<Self>, region: Region) -> Result<Offer> {
        let size = region.size();
        let first = NEXT_OFFSET.fetch_add(size / PAGE_SIZE, Relaxed);
        let offset = first.checked_mul(PAGE_SIZE).ok_or(ENOSPC)?.try_into()?;
        let regions = &mut this.state.lock().regions;
        regions.try_create_and_insert(first, region, GFP_KERNEL_ACCOUNT)?;
        Ok(Offer {
            mappings: this.clone(),
            first,
            offset,
            size,
        })
    }

    /// Serves `mmap`, which must be shared and of exactly one region. A child does not inherit it.
    ///
    /// # Safety
    ///
    /// `area` is a mapping of this set's file, and the file keeps `self` until it is closed.
    pub(super) unsafe fn mmap(&self, area: &VmaNew) -> Result {
        // SAFETY: The area is valid, and nothing else changes it during `mmap`.
        let first = unsafe { (*area.as_ptr()).vm_pgoff };
        let state = &mut *self.state.lock();
        let region = state.regions.get(&first).ok_or(EINVAL)?;
        if area.flags() & flags::SHARED == 0 || area.end() - area.start() != region.size() {
            return Err(EINVAL);
        }
        area.try_clear_mayexec()?;
        area.set_dontcopy();
        area.set_dontexpand();
        if let Region::Memory(pages) = region {
            let area = area.set_mixedmap();
            let mut addresses = (area.start()..).step_by(PAGE_SIZE).zip(&pages.0);
            return addresses.try_for_each(|(address, page)| area.vm_insert_page(address, page));
        }
        if state.substitute.is_none() {
            state.substitute = Some(Page::alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO)?);
        }
        area.set_io();
        area.set_dontdump();
        let this = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: The area is being set up. It holds the file, and with that `self` and the module.
        unsafe { bindings::vma_set_pfnmap(area.as_ptr(), Self::BAR_OPERATIONS, this) };
        Ok(())
    }

    /// Maps the page of a BAR that has been touched, or its substitute.
    fn fault(fault: Fault<'_>) -> bindings::vm_fault_t {
        // SAFETY: By the invariant of `Fault`, the area's private data is a live `Mappings`.
        let (this, offset) = unsafe {
            let fault = &(*fault.0).__bindgen_anon_1;
            (&*(*fault.vma).vm_private_data.cast::<Self>(), fault.pgoff)
        };
        let state = this.state.lock();
        match (state.regions.get(&offset), &state.substitute) {
            // SAFETY: The area is shared and maps page frames. This one is a BAR's, and the lock
            // keeps it from being withdrawn before it is in the page table.
            (Some(Region::Bar(page)), _) => unsafe { bindings::vmf_insert_io(fault.0, page.0) },
            // SAFETY: The area is as above. The page lasts as long as the file, which it holds.
            (_, Some(page)) => unsafe { bindings::vmf_insert_memory(fault.0, page.as_ptr()) },
            _ => bindings::vm_fault_reason_VM_FAULT_SIGBUS,
        }
    }
}

/// A region that a process can map. Once this is dropped it cannot, and if the region is a BAR's,
/// no earlier mapping reaches it either.
pub(crate) struct Offer {
    mappings: Arc<Mappings>,
    /// The offset in pages, and in bytes.
    first: usize,
    offset: i64,
    size: usize,
}

impl Offer {
    /// Returns the offset and the length to give to `mmap`.
    pub(crate) fn range(&self) -> [u64; 2] {
        [self.offset.unsigned_abs(), usize_as_u64(self.size)]
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let mut state = self.mappings.state.lock();
        let region = state.regions.remove(&self.first);
        if let (Some(Region::Bar(_)), Some(space)) = (region, state.space) {
            // SAFETY: By the invariant of `State`, the address space is valid under the lock.
            unsafe {
                bindings::unmap_mapping_range(space.as_ptr(), self.offset, PAGE_SIZE as i64, 1)
            };
        }
    }
}
