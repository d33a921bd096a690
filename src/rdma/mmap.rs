// SPDX-License-Identifier: GPL-2.0

//! What a process can map from the device file: a page of a BAR, or memory of the driver's.

use core::ptr::NonNull;

use kernel::{
    device::Device,
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    pci,
    prelude::*,
    sync::atomic::Atomic,
};

use super::bindings;

/// What `mmap` of the device file gives a process: a page of a BAR, or shared memory.
///
/// Nothing else can be mapped, and in particular no address that the driver works out:
///
/// ```compile_fail,E0308
/// fn mapping() -> Mapping<'static> {
///     Mapping::Memory(0xfee0_0000_usize)
/// }
/// ```
#[derive(Clone, Copy)]
pub enum Mapping<'a> {
    /// One page of a BAR, uncached. It gives `EINVAL` unless the device's parent is a PCI function
    /// that has such a page.
    Bar {
        /// The BAR's number.
        bar: u32,
        /// The page's offset in it.
        offset: u64,
    },
    /// Memory, from its start. A longer mapping gives `EINVAL`.
    Memory(&'a SharedMemory),
}

impl Mapping<'_> {
    /// Maps the BAR page or the shared memory into the process's `vma`.
    ///
    /// # Safety
    ///
    /// `context` and `vma` are the arguments of a running `mmap` operation, and `parent` is the
    /// parent of its device.
    pub(super) unsafe fn map(
        self,
        context: *mut bindings::ib_ucontext,
        parent: &Device,
        vma: *mut bindings::vm_area_struct,
    ) -> Result {
        to_result(match self {
            Self::Bar { bar, offset } => {
                let frame = bar_frames(parent, bar, offset, PAGE_SIZE as u64)?;
                let no_entry = core::ptr::null_mut();
                // SAFETY: The page lies in a BAR of the parent. The core checks that the area is
                // one shared page, and unmaps it before the device is unregistered.
                unsafe { bindings::rdma_user_mmap_bar(context, vma, frame, PAGE_SIZE, no_entry) }
            }
            // SAFETY: The memory is from `vmalloc_user`. The call checks the area's size, and takes
            // a reference to each page, so the mapping may outlive the memory's owner.
            Self::Memory(memory) => unsafe {
                bindings::remap_vmalloc_range(vma, memory.words.as_ptr().cast(), 0)
            },
        })
    }
}

/// Returns the first page frame of `size` bytes, whole pages, at `offset` in a BAR of `parent`. Gives
/// `EINVAL` unless the BAR has them all.
pub(super) fn bar_frames(parent: &Device, bar: u32, offset: u64, size: u64) -> Result<c_ulong> {
    let (start, length) = bar_range(parent, bar)?;
    let last = offset.checked_add(size.saturating_sub(PAGE_SIZE as u64));
    bar_frame(start, length, last.ok_or(EINVAL)?)?;
    bar_frame(start, length, offset)
}

/// Returns the physical address and the length of a BAR that has been assigned an address.
fn bar_range(parent: &Device, bar: u32) -> Result<(u64, u64)> {
    /// Higher numbers are those of the ROM and of other functions' BARs.
    const BARS: u32 = 6;
    let function: &pci::Device = parent.try_into()?;
    match function.resource_start(bar)? {
        start if start != 0 && bar < BARS => Ok((start, function.resource_len(bar)?)),
        _ => Err(EINVAL),
    }
}

/// Returns the number of the page frame at `offset` in a BAR, or `EINVAL` if there is none.
fn bar_frame(start: u64, length: u64, offset: u64) -> Result<c_ulong> {
    let size = PAGE_SIZE as u64;
    if offset / size >= length / size || (start | offset) % size != 0 {
        return Err(EINVAL);
    }
    Ok(((start + offset) >> PAGE_SHIFT) as c_ulong)
}

/// Zeroed pages that processes can map. They can change it at any time, so it is made of atomics.
///
/// ```compile_fail,E0594
/// fn overwrite(memory: &mut SharedMemory) {
///     memory.words()[0] = kernel::sync::atomic::Atomic::new(1);
/// }
/// ```
///
/// # Invariants
///
/// `words` are those of an allocation from `vmalloc_user`, which this owns.
pub struct SharedMemory {
    words: NonNull<[Atomic<u64>]>,
}

// SAFETY: The memory may be freed by any task.
unsafe impl Send for SharedMemory {}
// SAFETY: Every access to it is atomic.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Allocates `pages` pages, which must be at least one.
    pub fn new(pages: usize) -> Result<Self> {
        let size = pages.checked_mul(PAGE_SIZE).filter(|&size| size != 0);
        let size = size.ok_or(EINVAL)?;
        let first = NonNull::new(bindings::vmalloc_user(size)).ok_or(ENOMEM)?;
        // INVARIANT: The allocation has that many words.
        let words = NonNull::slice_from_raw_parts(first.cast(), size / size_of::<u64>());
        Ok(Self { words })
    }

    /// Returns the memory as atomic 64-bit words.
    pub fn words(&self) -> &[Atomic<u64>] {
        // SAFETY: By the invariant the words are allocated, and any bytes make an atomic.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: This owns the allocation. Pages that are still mapped stay until they are not.
        unsafe { bindings::vfree(self.words.as_ptr().cast()) }
    }
}

#[kunit_tests(cxiverbs_rdma_mmap)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pages_of_a_bar_are_mapped() {
        assert_eq!(bar_frame(0x10000, 0x2800, 0x1000), Ok(0x11));
        for offset in [0x1001, 0x2000, u64::MAX - 0xfff] {
            assert_eq!(bar_frame(0x10000, 0x2800, offset), Err(EINVAL));
        }
        assert_eq!(bar_frame(0x10800, 0x2000, 0), Err(EINVAL));
    }

    #[test]
    fn only_a_pci_function_has_bars() -> Result {
        let parent = kernel::faux::Registration::new(c"cxiverbs-mmap-test", None)?;
        let parent: &Device<kernel::device::Bound> = parent.as_ref().as_ref();
        assert_eq!(bar_range(parent, 0), Err(EINVAL));
        Ok(())
    }
}
