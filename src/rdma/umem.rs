// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned and mapped for the device.

use core::{ops::Range, ptr::NonNull};

use kernel::{
    error::from_err_ptr,
    num::casts::usize_as_u64,
    page::PAGE_SIZE,
    prelude::*,
    scatterlist::{SGEntry, SGTable, SGTableIter},
    sync::Arc,
    types::NotThreadSafe,
};

use super::{
    bindings, dmabuf, odp, paging, revocable::RevocablePtr, Access, PageTable, PagedMemory,
};

/// Pins or mirrors the memory of the process that is calling an operation.
///
/// It cannot be passed to another thread, which would pin memory of its own or has none:
///
/// ```compile_fail,E0277
/// fn is_send<T: Send>() {}
/// const _: fn() = is_send::<UserMemory<'static>>;
/// ```
///
/// # Invariants
///
/// The current task is a process in a uverbs command during `'a`. The device's parent is bound until
/// the pointer has been revoked.
#[derive(Clone, Copy)]
pub struct UserMemory<'a>(&'a Arc<RevocablePtr<bindings::ib_device>>, NotThreadSafe);

impl<'a> UserMemory<'a> {
    /// Returns the means to pin the calling process's memory for `device`.
    ///
    /// # Safety
    ///
    /// The current task is a process in a uverbs command on `device` during `'a`.
    pub(super) unsafe fn new(device: &'a Arc<RevocablePtr<bindings::ib_device>>) -> Self {
        Self(device, NotThreadSafe)
    }

    /// Pins `length` bytes at `address`, against the process's `RLIMIT_MEMLOCK`.
    ///
    /// The device is to see them in pages of the greatest of `page_sizes` (powers of two, ORed
    /// together) that suits the memory.
    pub fn pin(self, address: u64, length: u64, access: Access, page_sizes: usize) -> Result<Umem> {
        let (address, length) = (address.try_into()?, length.try_into()?);
        let access = u32::from(access) as c_int;
        let raw = self.0.try_access(|device| {
            // SAFETY: The device is registered and the task has an address space, by the invariants.
            unsafe { bindings::ib_umem_get_va(device, address, length, access) }
        });
        let raw = from_err_ptr(raw.ok_or(ENODEV)?)?;
        // INVARIANT: The page size is set below, or this is dropped.
        let mut umem = Umem {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            page_size: 0,
            device: self.0.clone(),
        };
        // SAFETY: `raw` is valid and not shared yet.
        let best = unsafe { bindings::ib_umem_find_best_pgsz(raw, page_sizes, address as u64) };
        umem.page_size = best;
        if umem.page_size == 0 {
            return Err(EINVAL);
        }
        Ok(umem)
    }

    /// Mirrors `length` bytes at `address` in `table`, for on-demand paging. No page is mapped yet,
    /// and the process need not have any there.
    pub fn mirror(
        self,
        address: u64,
        length: u64,
        access: Access,
        table: Arc<dyn PageTable>,
    ) -> Result<PagedMemory> {
        odp::mirror(
            self.0,
            (address, length),
            paging::is_writable(access),
            table,
        )
    }

    /// Maps `length` bytes at `offset` of the process's dma-buf `fd` in `table`. When its exporter
    /// moves or revokes the buffer, they are all unmapped.
    pub fn attach_dmabuf(
        self,
        fd: c_int,
        offset: u64,
        length: u64,
        access: Access,
        table: Arc<dyn PageTable>,
    ) -> Result<PagedMemory> {
        dmabuf::attach(self.0, fd, (offset, length), access, table)
    }
}

/// A process's memory, pinned and mapped for DMA. The device must have stopped using it before it
/// is dropped, which may sleep.
///
/// Keep it in the state of an object. Releasing it needs the device, so one that outlives the
/// [`super::Registration`] is leaked with a warning, and its pages stay pinned.
///
/// # Invariants
///
/// `raw` is an `ib_umem` that this owns and no longer changes, `page_size` is what the core found
/// best for it, and `device` is that of the [`UserMemory`] that made it.
pub struct Umem {
    raw: NonNull<bindings::ib_umem>,
    page_size: usize,
    device: Arc<RevocablePtr<bindings::ib_device>>,
}

// SAFETY: An `ib_umem` may be released by any task.
unsafe impl Send for Umem {}
// SAFETY: Shared access only reads it.
unsafe impl Sync for Umem {}

impl Umem {
    /// Returns the size of its pages, a power of two. The first byte lies at the same offset in its
    /// page as it does in the process.
    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// Returns the bus addresses of its pages.
    pub fn blocks(&self) -> Blocks<'_> {
        // SAFETY: By the invariants, the memory is valid and can be divided into such pages.
        unsafe { Blocks::new(self.raw.as_ptr(), self.page_size) }
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the invariants, this owns the memory, which that device pinned.
        kernel::warn_on!(!unsafe { release(&self.device, self.raw) });
    }
}

/// Unpins and frees memory, unless its device is gone. Returns whether it did.
///
/// # Safety
///
/// Unless `device` has been revoked, it pinned `raw`, which is not used again.
pub(super) unsafe fn release(
    device: &RevocablePtr<bindings::ib_device>,
    raw: NonNull<bindings::ib_umem>,
) -> bool {
    // SAFETY: By the caller's promise. During the access the device is valid, and its parent bound.
    let release = |_| unsafe { bindings::ib_umem_release(raw.as_ptr()) };
    device.try_access(release).is_some()
}

/// The bus addresses of the pages of a [`Umem`], in order.
///
/// It reads each entry of the scatterlist once, however many pages that has.
pub struct Blocks<'a> {
    entries: SGTableIter<'a>,
    page_size: u64,
    /// From the next page to the end of the current entry.
    run: Range<u64>,
    remaining: usize,
}

impl Blocks<'_> {
    /// Iterates over the pages of `raw`.
    ///
    /// # Safety
    ///
    /// `raw` is mapped and unchanged while the result is used, and the core has found that it can be
    /// divided into pages of `page_size`.
    pub(super) unsafe fn new(raw: *mut bindings::ib_umem, page_size: usize) -> Self {
        // SAFETY: By the caller's promise.
        let (table, address, remaining) = unsafe {
            (
                SGTable::from_raw(&raw mut (*raw).sgt_append.sgt),
                (*raw).address,
                bindings::ib_umem_num_dma_blocks(raw, page_size),
            )
        };
        let (mut entries, page_size) = (table.iter(), usize_as_u64(page_size));
        let mut run = entries.next().map_or(0..0, bus_range);
        // The first entry starts with the CPU's page of the first byte, which may differ in size.
        run.start = (run.start + usize_as_u64(address % PAGE_SIZE)) & !(page_size - 1);
        Self {
            entries,
            page_size,
            run,
            remaining,
        }
    }
}

/// Returns the bus addresses of a scatterlist's entry.
fn bus_range(entry: &SGEntry) -> Range<u64> {
    let start = entry.dma_address();
    start..start.saturating_add(entry.dma_len())
}

impl Iterator for Blocks<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.remaining = self.remaining.checked_sub(1)?;
        while self.run.is_empty() {
            self.run = bus_range(self.entries.next()?);
            // An entry that starts within a page continues the last, which has given that page.
            self.run.start =
                self.run.start.checked_add(self.page_size - 1)? & !(self.page_size - 1);
        }
        let page = self.run.start;
        self.run.start = page.saturating_add(self.page_size);
        Some(page)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Blocks<'_> {}

#[kunit_tests(cxiverbs_rdma_umem)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_outlives_its_device_is_left_alone() -> Result {
        let device = RevocablePtr::new(core::ptr::null_mut())?;
        device.revoke();
        // SAFETY: The device has been revoked.
        let released = unsafe { release(&device, NonNull::dangling()) };
        assert!(!released);
        Ok(())
    }
}
