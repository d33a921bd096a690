// SPDX-License-Identifier: GPL-2.0

//! On-demand paging: a range of a process's address space, mirrored in a device's page table.
//!
//! The core's `ib_umem_odp` allocates for the whole range at once. This records only the blocks
//! that have a page mapped, so one mirror can cover a whole address space.
//!
//! C header: `include/linux/hmm.h`

use core::{marker::PhantomPinned, ops::Range};

use kernel::{
    error::to_result,
    mm::Mm,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    types::{Opaque, ScopeGuard},
};

use super::{
    bindings,
    paging::{self, Source},
    revocable::RevocablePtr,
    Demand, PageTable, PagedMemory, Pager, PAGES_PER_BLOCK,
};
use crate::os::callback::{callback, pointer_parameters};

/// How often a block may change while it is being mapped, before that is given up.
const ATTEMPTS: usize = 64;

const VALID: c_ulong = bindings::HMM_PFN_VALID as c_ulong;
const WRITE: c_ulong = bindings::HMM_PFN_WRITE as c_ulong;

/// A page that the device may use.
///
/// # Invariants
///
/// `pfn` is from HMM, with `WRITE` exactly if the device may write the page. It is mapped for that DMA
/// at `address`, and the process has had the page since before then.
#[derive(Clone, Copy)]
struct Mapped {
    pfn: core::num::NonZero<c_ulong>,
    address: u64,
}

/// The pages of one block, by their place in it.
type Block = KVVec<Option<Mapped>>;

/// What the device has been given.
struct Mappings {
    table: Arc<dyn PageTable>,
    device: Arc<RevocablePtr<bindings::ib_device>>,
    /// By their numbers.
    blocks: RBTree<u64, Block>,
}

impl Mappings {
    /// Calls `f` with each mapped page in `pages`, and forgets the blocks that it leaves empty.
    fn for_each(&mut self, pages: &Range<u64>, mut f: impl FnMut(u64, &mut Option<Mapped>)) {
        let mut next = (self.blocks).cursor_lower_bound_mut(&(pages.start / PAGES_PER_BLOCK));
        while let Some(mut cursor) = next {
            let (number, block) = cursor.current_mut();
            let first = number * PAGES_PER_BLOCK;
            if first >= pages.end {
                return;
            }
            let wanted = (first..pages.end).zip(block.iter_mut());
            for (page, mapped) in wanted.skip(pages.start.saturating_sub(first) as usize) {
                if mapped.is_some() {
                    f(page, mapped);
                }
            }
            next = match block.iter().all(Option::is_none) {
                true => cursor.remove_current().0,
                false => cursor.move_next(),
            };
        }
    }

    /// Takes `pages` from the device, and returns how many it had. Does not allocate.
    fn unmap(&mut self, pages: &Range<u64>) -> u64 {
        let (table, device, mut count) = (self.table.clone(), self.device.clone(), 0);
        self.for_each(pages, |page, _| {
            table.unmap(page);
            count += 1;
        });
        if count != 0 {
            table.fence();
            self.for_each(pages, |_, mapped| release(&device, mapped));
        }
        count
    }

    /// Gives the device the valid ones of `pfns`, which are of one block from page `first` on, and
    /// returns how many it lacked. `spare` is taken if the block has no record. Does not allocate.
    ///
    /// # Safety
    ///
    /// HMM gave `pfns`, and no invalidation has begun since.
    unsafe fn map(
        &mut self,
        first: u64,
        pfns: &[c_ulong],
        spare: &mut Option<RBTreeNode<u64, Block>>,
    ) -> Result<u64> {
        let (number, start) = (first / PAGES_PER_BLOCK, (first % PAGES_PER_BLOCK) as usize);
        // No invalidation tells of a page that has become writable, which needs a new mapping.
        let known = self.blocks.get(&number).and_then(|it| it.get(start..));
        let mut outdated = (first..)
            .zip(pfns.iter().zip(known.unwrap_or_default()))
            .filter(|(_, (&pfn, old))| old.is_some_and(|old| pfn & !old.pfn.get() & WRITE != 0))
            .map(|(page, _)| page);
        if let Some(lowest) = outdated.next() {
            let highest = outdated.last().unwrap_or(lowest);
            self.unmap(&(lowest..highest + 1));
        }
        if self.blocks.get(&number).is_none() {
            self.blocks.insert(spare.take().ok_or(EAGAIN)?);
        }

        let block = self.blocks.get_mut(&number).ok_or(EAGAIN)?;
        let mut count = 0;
        for (page, (&pfn, slot)) in (first..).zip(pfns.iter().zip(block.iter_mut().skip(start))) {
            if pfn & VALID == 0 || slot.is_some() {
                continue;
            }
            let (pfn, mut address) = (core::num::NonZero::new(pfn).ok_or(EFAULT)?, 0);
            // SAFETY: The device is valid during the access, and the page by the caller's promise.
            let map = |raw| unsafe { bindings::hmm_pfn_dma_map(raw, pfn.get(), &mut address) };
            to_result(self.device.try_access(map).ok_or(ENODEV)?)?;
            // INVARIANT: It was just mapped, and an invalidation will find it here.
            *slot = Some(Mapped { pfn, address });
            (self.table.map(page, address, pfn.get() & WRITE != 0))
                .inspect_err(|_| release(&self.device, slot))?;
            count += 1;
        }
        Ok(count)
    }
}

/// Ends the DMA mapping of a page that the device no longer uses.
fn release(device: &RevocablePtr<bindings::ib_device>, mapped: &mut Option<Mapped>) {
    if let Some(Mapped { pfn, address }) = mapped.take() {
        // SAFETY: The device is valid during the access. By the invariants of `Mapped` it mapped
        // the page, which the process still has.
        let unmap = |raw| unsafe { bindings::hmm_pfn_dma_unmap(raw, pfn.get(), address) };
        kernel::warn_on!(device.try_access(unmap).is_none());
    }
}

/// Mirrors whole pages of an address space.
///
/// # Invariants
///
/// While `subscribed` is true, `notifier` is inserted in `mm` for these pages, with [`Self::OPS`].
#[repr(C)]
#[pin_data(PinnedDrop)]
struct Mirror {
    #[pin]
    notifier: Opaque<bindings::mmu_interval_notifier>,
    subscribed: Atomic<bool>,
    mm: ARef<Mm>,
    /// The numbers of the pages in the address space.
    pages: Range<u64>,
    writable: bool,
    invalidations: Atomic<u64>,
    /// The table again, for allocating. No invalidation takes this lock.
    #[pin]
    table: Mutex<Option<Arc<dyn PageTable>>>,
    /// Invalidations take this lock, so nothing is allocated under it.
    #[pin]
    mappings: Mutex<Option<Mappings>>,
    #[pin]
    _pin: PhantomPinned,
}

pointer_parameters! {
    [] *mut bindings::mmu_interval_notifier => &Mirror;
}

// SAFETY: The notifier may be removed by any task, and the rest is `Send`.
unsafe impl Send for Mirror {}
// SAFETY: The memory manager synchronises access to the notifier, and the rest is `Sync`.
unsafe impl Sync for Mirror {}

impl Mirror {
    const OPS: &bindings::mmu_interval_notifier_ops = &bindings::mmu_interval_notifier_ops {
        invalidate: callback(Self::invalidate),
        invalidate_start: None,
        invalidate_finish: None,
    };

    /// Takes the pages in `range` from the device. Refuses a caller that may not sleep.
    fn invalidate(&self, range: &bindings::mmu_notifier_range, sequence: c_ulong) -> bool {
        if !bindings::mmu_notifier_range_blockable(range.flags) {
            return false;
        }
        let mut mappings = self.mappings.lock();
        // SAFETY: This is the notifier's callback, with the lock under which the number is read.
        unsafe { bindings::mmu_interval_set_seq(self.notifier.get(), sequence) };
        let own = |page: usize| (page as u64).saturating_sub(self.pages.start);
        let pages = own(range.start >> PAGE_SHIFT)..own(range.end.div_ceil(PAGE_SIZE));
        let count = (*mappings).as_mut().map_or(0, |it| it.unmap(&pages));
        self.invalidations.add(count, Relaxed);
        true
    }

    /// Looks up `pfns` from page `first` on, and returns the number that tells whether they changed.
    fn look_up(&self, first: u64, pfns: &mut [c_ulong], demand: Demand) -> Result<c_ulong> {
        let start = ((self.pages.start + first) as usize) << PAGE_SHIFT;
        let mut range = bindings::hmm_range {
            notifier: self.notifier.get(),
            start,
            end: start + (pfns.len() << PAGE_SHIFT),
            hmm_pfns: pfns.as_mut_ptr(),
            default_flags: match demand {
                Demand::Read => VALID,
                Demand::Write => VALID | WRITE,
                Demand::Present => 0,
            },
            ..Default::default()
        };
        pfns.fill(0);
        let _user = self.mm.mmget_not_zero().ok_or(EFAULT)?;
        let timeout = kernel::time::msecs_to_jiffies(bindings::HMM_RANGE_DEFAULT_TIMEOUT);
        // SAFETY: The notifier is inserted, its address space has a user, and there is an entry
        // for each page.
        to_result(unsafe { bindings::hmm_range_fault_unlocked_timeout(&mut range, timeout) })?;
        if !self.writable {
            pfns.iter_mut().for_each(|pfn| *pfn &= !WRITE);
        }
        Ok(range.notifier_seq)
    }

    /// Maps pages of one block from `first` on, one for each of `pfns`.
    fn populate_block(&self, first: u64, pfns: &mut [c_ulong], demand: Demand) -> Result<u64> {
        let (number, mut spare) = (first / PAGES_PER_BLOCK, None);
        for _ in 0..ATTEMPTS {
            let known = (self.mappings.lock().as_ref().ok_or(ENODEV)?.blocks)
                .get(&number)
                .is_some();
            let sequence = self.look_up(first, pfns, demand)?;
            if pfns.iter().all(|pfn| pfn & VALID == 0) {
                return Ok(0);
            }
            self.table.lock().as_ref().ok_or(ENODEV)?.reserve(first)?;
            if !known && spare.is_none() {
                let block = Block::from_elem(None, PAGES_PER_BLOCK as usize, GFP_KERNEL_ACCOUNT)?;
                spare = Some(RBTreeNode::new(number, block, GFP_KERNEL_ACCOUNT)?);
            }

            let mut mappings = self.mappings.lock();
            // SAFETY: The notifier is inserted, and this is the lock under which it sets the number.
            if unsafe { bindings::mmu_interval_read_retry(self.notifier.get(), sequence) } {
                continue;
            }
            let mappings = (*mappings).as_mut().ok_or(ENODEV)?;
            // SAFETY: No invalidation has begun since the look-up, and the lock holds the next back.
            match unsafe { mappings.map(first, pfns, &mut spare) } {
                Err(EAGAIN) => {}
                result => return result,
            }
        }
        Err(EBUSY)
    }
}

impl Source for Mirror {
    fn populate(&self, pages: Range<u64>, demand: Demand) -> Result<u64> {
        if pages.end > self.pages.end - self.pages.start {
            return Err(EFAULT);
        }
        if demand == Demand::Write && !self.writable {
            return Err(EPERM);
        }
        let room = pages.end.saturating_sub(pages.start).min(PAGES_PER_BLOCK);
        let mut pfns = KVec::from_elem(0, room as usize, GFP_KERNEL)?;

        // The records are the process's cost, whichever task allocates them.
        // SAFETY: The address space is valid.
        let previous = unsafe { bindings::memcg_enter(self.mm.as_raw().cast()) };
        // SAFETY: This undoes the call above, in the same task.
        let _charged = ScopeGuard::new(|| unsafe { bindings::memcg_leave(previous) });
        paging::blocks(pages).try_fold(0, |count, block| {
            kernel::task::might_sleep();
            if bindings::fatal_signal_pending() {
                return Err(EINTR);
            }
            let pfns = pfns.get_mut(..(block.end - block.start) as usize);
            Ok(count + self.populate_block(block.start, pfns.ok_or(EINVAL)?, demand)?)
        })
    }

    fn close(&self) {
        let _table = self.table.lock().take();
        let mut mappings = self.mappings.lock();
        if let Some(mappings) = (*mappings).as_mut() {
            mappings.unmap(&(0..u64::MAX));
        }
        let _closed = mappings.take();
        drop(mappings);
    }

    fn invalidations(&self) -> &Atomic<u64> {
        &self.invalidations
    }
}

#[pinned_drop]
impl PinnedDrop for Mirror {
    fn drop(self: Pin<&mut Self>) {
        if self.subscribed.load(Relaxed) {
            // SAFETY: The notifier is inserted. This waits for its callbacks, which hold no
            // reference count and so do not come here.
            unsafe { bindings::mmu_interval_notifier_remove(self.notifier.get()) };
        }
    }
}

/// Mirrors `length` bytes at `address` of the current process in `table`, with no page mapped yet.
pub(super) fn mirror(
    device: &Arc<RevocablePtr<bindings::ib_device>>,
    (address, length): (u64, u64),
    writable: bool,
    table: Arc<dyn PageTable>,
) -> Result<PagedMemory> {
    let end = address.checked_add(length).filter(|_| length != 0);
    let end = end.and_then(|end| end.checked_next_multiple_of(PAGE_SIZE as u64));
    let pages = address >> PAGE_SHIFT..end.ok_or(EINVAL)? >> PAGE_SHIFT;
    let [start, end] = [pages.start, pages.end].map(|page| (page as usize) << PAGE_SHIFT);
    let current = current!();
    let mm: &Mm = current.mm().ok_or(EINVAL)?;
    let mappings = Mappings {
        table: table.clone(),
        device: device.clone(),
        blocks: RBTree::new(),
    };
    let mirror = pin_init!(Mirror {
        notifier: Opaque::zeroed(),
        // INVARIANT: The notifier is not inserted yet.
        subscribed: Atomic::new(false),
        mm: ARef::from(mm),
        pages,
        writable,
        invalidations: Atomic::new(0),
        table <- new_mutex!(Some(table)),
        mappings <- new_mutex!(Some(mappings)),
        _pin: PhantomPinned,
    });
    let mirror = Arc::pin_init(mirror, GFP_KERNEL_ACCOUNT)?;
    let (notifier, mm) = (mirror.notifier.get(), mm.as_raw().cast());
    // SAFETY: The address space is the caller's. The notifier is the start of a pinned `Mirror`,
    // which removes it before it is freed, and the operations are static.
    to_result(unsafe {
        bindings::mmu_interval_notifier_insert(notifier, mm, start, end - start, Mirror::OPS)
    })?;
    mirror.subscribed.store(true, Relaxed);
    Ok(PagedMemory(Pager(mirror)))
}
