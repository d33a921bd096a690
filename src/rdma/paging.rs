// SPDX-License-Identifier: GPL-2.0

//! Memory that is not pinned: the device is given pages when it asks, and loses them at any time.

use core::ops::Range;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{bindings, c_enum};

/// The number of pages that one [`PageTable::reserve`] makes room for.
pub const PAGES_PER_BLOCK: u64 = 512;

/// The device's view of a [`PagedMemory`], in pages of the CPU's size. Page 0 holds the first byte.
///
/// All but [`Self::reserve`] run under memory reclaim. They may sleep, but must not allocate, nor
/// take a lock that is held across an allocation.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::{Atomic, Release};
///
/// /// A table for up to 16 pages, of a device that reads an entry at each use.
/// struct MyTable([Atomic<u64>; 16]);
///
/// impl PageTable for MyTable {
///     fn map(&self, page: u64, address: u64, writable: bool) -> Result {
///         let entry = self.0.get(page as usize).ok_or(EFAULT)?;
///         entry.store(address | u64::from(writable), Release);
///         Ok(())
///     }
///
///     fn unmap(&self, page: u64) {
///         self.0.get(page as usize).inspect(|entry| entry.store(0, Release));
///     }
///
///     fn fence(&self) {
///         // A real driver waits for its device here.
///     }
/// }
/// ```
pub trait PageTable: Send + Sync {
    /// Allocates what is needed to map any page of the block that `page` is in.
    fn reserve(&self, _page: u64) -> Result {
        Ok(())
    }

    /// Lets the device use an absent page at a bus address. If what was reserved for it has been
    /// freed again, this gives `EAGAIN`.
    fn map(&self, page: u64, address: u64, writable: bool) -> Result;

    /// Makes a page absent, if it is not.
    fn unmap(&self, page: u64);

    /// Returns once the device no longer uses any absent page.
    fn fence(&self);
}

c_enum! {
    /// What pages are wanted for.
    pub enum Demand {
        /// Reading.
        Read = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH,
        /// Reading and writing.
        Write = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE,
        /// Whatever the process can do with them now: none is brought in.
        Present = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
    }
}

/// The pages of a region that were mapped and unmapped, for `rdma statistic mr`.
#[derive(Clone, Copy)]
pub struct PagingStatistics {
    /// Mapped because the device asked.
    pub faults: u64,
    /// Mapped on the process's advice.
    pub prefetches: u64,
    /// Taken from the device.
    pub invalidations: u64,
}

/// Where the pages of a [`PagedMemory`] come from.
pub(super) trait Source: Send + Sync {
    /// Does the work of [`Pager::populate`].
    fn populate(&self, pages: Range<u64>, demand: Demand) -> Result<u64>;

    /// Unmaps every page for good, and drops the table.
    fn close(&self);

    /// Returns the count of the pages that have been unmapped.
    fn invalidations(&self) -> &Atomic<u64>;
}

/// Keeps a [`PageTable`] in step with memory that is not pinned. Dropping it unmaps every page and
/// drops the table, without waiting for a page that a [`Pager`] has asked of the process.
///
/// Like a [`super::Umem`], it belongs in the state of an object.
pub struct PagedMemory(pub(super) Pager);

impl PagedMemory {
    /// Returns the means to bring its pages in.
    pub fn pager(&self) -> Pager {
        self.0.clone()
    }
}

impl Drop for PagedMemory {
    fn drop(&mut self) {
        self.0 .0.close();
    }
}

/// Maps the pages of a [`PagedMemory`], from any task. It may outlive that, and the device.
#[derive(Clone)]
pub struct Pager(pub(super) Arc<dyn Source>);

impl Pager {
    /// Maps those of `pages` that the device lacks, and returns how many it has mapped. It may wait
    /// for as long as the process likes, as with userfaultfd.
    ///
    /// The errors are `EFAULT` if one of the pages is not mapped in the process, `EPERM` if the process
    /// may not use it so, `EBUSY` if they keep changing, and `ENODEV` once the memory is dropped.
    /// Pages may have been mapped even then.
    pub fn populate(&self, pages: Range<u64>, demand: Demand) -> Result<u64> {
        self.0.populate(pages, demand)
    }

    /// Returns how many pages have been taken from the device.
    pub fn invalidations(&self) -> u64 {
        self.0.invalidations().load(Relaxed)
    }
}

/// Divides `pages` where blocks end.
pub(super) fn blocks(pages: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let from = move |start: u64| {
        let end = (start | (PAGES_PER_BLOCK - 1)).saturating_add(1);
        (start < pages.end).then_some(start..end.min(pages.end))
    };
    core::iter::successors(from(pages.start), move |block| from(block.end))
}

/// Returns whether a region with these rights needs pages that can be written.
pub(super) fn is_writable(access: super::Access) -> bool {
    bindings::ib_access_writable(u32::from(access) as c_int)
}

#[kunit_tests(cxiverbs_rdma_paging)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_divided_where_blocks_end() {
        assert!(blocks(510..1025).eq([510..512, 512..1024, 1024..1025]));
        assert_eq!(blocks(7..7).count(), 0);
        assert_eq!(blocks(u64::MAX - 1..u64::MAX).count(), 1);
    }
}
