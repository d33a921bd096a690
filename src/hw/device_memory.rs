// SPDX-License-Identifier: GPL-2.0

//! Allocating the device memory, which is in the second half of the doorbells' BAR.

use core::ops::Range;

use kernel::{prelude::*, sync::Arc};

use super::{Nic, PageTable};
use crate::proto::admin::DeviceMemoryClear;
use crate::proto::memory::{DEVICE_MEMORY_ADDRESS, SMALL_PAGE_SHIFT};
use crate::proto::regs::{DEVICE_MEMORY_SIZE, DOORBELLS_SIZE, PAGE_SIZE};

const PAGES: usize = DEVICE_MEMORY_SIZE / PAGE_SIZE;

/// Which pages of the device memory are in use.
pub(super) struct DeviceMemoryPool(KVec<bool>);

impl DeviceMemoryPool {
    /// Creates a pool in which every page is free.
    pub(super) fn new() -> Result<Self> {
        Ok(Self(KVec::from_elem(false, PAGES, GFP_KERNEL)?))
    }

    /// Takes the first `count` free pages that begin at a multiple of `alignment`, which is not 0.
    fn allocate(&mut self, count: usize, alignment: usize) -> Option<Range<usize>> {
        let starts = (0..=PAGES.checked_sub(count)?).step_by(alignment);
        let mut candidates = starts.map(|first| first..first + count);
        let pages =
            candidates.find(|it| self.0.get(it.clone()).is_some_and(|it| !it.contains(&true)))?;
        self.mark(pages.clone(), true);
        Some(pages)
    }

    /// Marks pages as used or as free.
    fn mark(&mut self, pages: Range<usize>, used: bool) {
        self.0.get_mut(pages).unwrap_or_default().fill(used);
    }
}

/// Consecutive pages of the device memory. Dropping it frees them.
pub(crate) struct DeviceMemory {
    nic: Arc<Nic>,
    pages: Range<usize>,
}

impl DeviceMemory {
    /// Allocates `count` zeroed pages at a multiple of `alignment` bytes, a power of two.
    pub(crate) fn allocate(nic: &Arc<Nic>, count: usize, alignment: usize) -> Result<Self> {
        let pages =
            (nic.device_memory.lock()).allocate(count, alignment.max(1).div_ceil(PAGE_SIZE));
        let this = Self {
            pages: pages.ok_or(ENOMEM)?,
            nic: nic.clone(),
        };
        nic.submit(&DeviceMemoryClear {
            first: this.pages.start.try_into()?,
            pages: count.try_into()?,
        })?;
        Ok(this)
    }

    /// Returns the offset of its first byte in [`super::DOORBELL_BAR`].
    pub(crate) fn bar_offset(&self) -> u64 {
        (DOORBELLS_SIZE + self.pages.start * PAGE_SIZE) as u64
    }

    /// Returns the table of a region of `length` bytes, not 0, from `offset` on.
    pub(crate) fn table(&self, offset: u64, length: u64) -> Result<PageTable> {
        let offset = usize::try_from(offset)?;
        let pages = self.pages.clone().skip(offset / PAGE_SIZE);
        let addresses = pages.map(|page| DEVICE_MEMORY_ADDRESS + (page * PAGE_SIZE) as u64);
        let offset = (offset % PAGE_SIZE).try_into()?;
        PageTable::new(&self.nic, SMALL_PAGE_SHIFT, offset, length, addresses)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        (self.nic.device_memory.lock()).mark(self.pages.clone(), false);
    }
}

#[kunit_tests(cxiverbs_device_memory)]
mod tests {
    use super::*;

    #[test]
    fn the_first_aligned_gap_is_taken() -> Result {
        let mut pool = DeviceMemoryPool::new()?;
        assert_eq!(pool.allocate(PAGES + 1, 1), None);
        assert_eq!(pool.allocate(1, 1), Some(0..1));
        assert_eq!(pool.allocate(2, 4), Some(4..6));
        assert_eq!(pool.allocate(4, 1), Some(6..10));
        assert_eq!(pool.allocate(3, 1), Some(1..4));
        assert_eq!(pool.allocate(PAGES - 9, 1), None);
        pool.mark(6..10, false);
        assert_eq!(pool.allocate(PAGES - 6, 1), Some(6..PAGES));
        Ok(())
    }
}
