// SPDX-License-Identifier: GPL-2.0

//! Page tables, through which the device finds the pages of a memory region or a ring.

use kernel::{num::casts::usize_as_u64, prelude::*};

use super::{Nic, OnDemandTable};
use crate::os::{pages::Pages, DmaMemory};
use crate::proto::memory::{
    Table, ENTRY_PRESENT, HUGE_PAGE_SHIFT, MAX_LENGTH, MAX_LEVELS, SMALL_PAGE_SHIFT, TABLE_ENTRIES,
};

/// One node of a multi-level page table. It is a trait so that tests need no DMA memory.
trait TableNode {
    /// Returns the table's own bus address.
    fn address(&self) -> u64;
    /// Points entry `index` at the page, or the lower table, at bus address `address`.
    fn set(&mut self, index: usize, address: u64) -> Result;
}

/// A table of [`TABLE_ENTRIES`] bus addresses in DMA memory: one node of a [`PageTable`], or the
/// page list of a fast registration.
pub(crate) struct PageList(DmaMemory);

impl PageList {
    /// Allocates a table in which no entry is present.
    pub(crate) fn new(nic: &Nic) -> Result<Self> {
        let size = TABLE_ENTRIES * size_of::<u64>();
        nic.function.allocate(size).map(Self)
    }

    /// Returns the table's own bus address.
    pub(crate) fn address(&self) -> u64 {
        self.0.address()
    }

    /// Stores the bus address `page` in entry `index`, and marks the entry present.
    pub(crate) fn set(&self, index: usize, page: u64) -> Result {
        let offset = index.checked_mul(size_of::<u64>()).ok_or(ERANGE)?;
        self.0.write64(offset, page | ENTRY_PRESENT)
    }

    /// Marks entry `index` absent, if there is such an entry.
    pub(super) fn clear(&self, index: usize) {
        let _ = self.0.write64(index.saturating_mul(size_of::<u64>()), 0);
    }
}

impl TableNode for PageList {
    fn address(&self) -> u64 {
        PageList::address(self)
    }

    fn set(&mut self, index: usize, address: u64) -> Result {
        PageList::set(self, index, address)
    }
}

/// A multi-level page table, built from the bottom up.
struct TableTree<N> {
    /// The root and the geometry, as the device is told them.
    table: Table,
    /// Every table of the tree, lowest level first.
    nodes: KVVec<N>,
}

impl<N: TableNode> TableTree<N> {
    /// Builds the page table for `length` bytes that begin `offset` bytes into the first of
    /// `pages`, with nodes from `allocate`. Contiguous pages need no node.
    fn build(
        page_shift: u8,
        offset: u32,
        length: u64,
        pages: impl Iterator<Item = u64>,
        allocate: impl Fn() -> Result<N>,
    ) -> Result<Self> {
        if ![SMALL_PAGE_SHIFT, HUGE_PAGE_SHIFT].contains(&page_shift) {
            return Err(EINVAL);
        }
        let page_size = 1 << page_shift;
        if u64::from(offset) >= page_size || length == 0 || length > MAX_LENGTH {
            return Err(EINVAL);
        }
        let count = usize::try_from((u64::from(offset) + length).div_ceil(page_size))?;
        let mut pages = pages.take(count).peekable();
        let root = *pages.peek().ok_or(EINVAL)?;
        let mut tree = Self {
            table: Table {
                root,
                offset,
                levels: 0,
                page_shift,
                ..PageTable::EMPTY
            },
            nodes: KVVec::new(),
        };

        // Pages with contiguous bus addresses, as an IOMMU usually gives, need no table.
        let contiguous = core::iter::successors(Some(root), |page| page.checked_add(page_size));
        let run = contiguous
            .clone()
            .take_while(|page| pages.next_if_eq(page).is_some())
            .count();
        if run == count {
            return Ok(tree);
        }

        let mut pages = Iterator::chain(contiguous.take(run), pages);
        tree.add_level(count, &allocate, |_| {
            pages.next().filter(|page| page % page_size == 0)
        })?;
        let mut level = 0..tree.nodes.len();
        while level.len() > 1 {
            let above = level.end;
            tree.add_level(level.len(), &allocate, |nodes| {
                Some(nodes.get(level.next()?)?.address())
            })?;
            level = above..tree.nodes.len();
        }
        Ok(tree)
    }

    /// Adds a level of tables with `count` entries in all. `next` returns each entry's address,
    /// given the tables so far.
    fn add_level(
        &mut self,
        count: usize,
        allocate: impl Fn() -> Result<N>,
        mut next: impl FnMut(&[N]) -> Option<u64>,
    ) -> Result {
        if self.table.levels == MAX_LEVELS {
            return Err(EINVAL);
        }
        self.table.levels += 1;
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        self.nodes.reserve(count.div_ceil(TABLE_ENTRIES), flags)?;
        for first in (0..count).step_by(TABLE_ENTRIES) {
            let mut node = allocate()?;
            for index in 0..TABLE_ENTRIES.min(count - first) {
                node.set(index, next(&self.nodes).ok_or(EINVAL)?)?;
            }
            self.table.root = node.address();
            self.nodes.push(node, flags)?;
        }
        Ok(())
    }
}

/// The device's mapping of a range of bytes to pages. The memory of its tables is charged to the
/// memory control group of the task that creates it.
pub(crate) struct PageTable {
    tree: TableTree<PageList>,
    backing: Option<KBox<dyn Send + Sync>>,
}

impl PageTable {
    /// The descriptor for an MD that has no pages.
    pub(super) const EMPTY: Table = Table {
        root: 0,
        offset: 0,
        levels: 0,
        page_shift: SMALL_PAGE_SHIFT,
        executable: false,
        on_demand: false,
    };

    /// Maps `length` bytes, not 0, that begin `offset` bytes into the first of `pages`.
    ///
    /// `pages` are bus addresses, of 4 KiB or 2 MiB pages as `page_shift` says.
    pub(crate) fn new(
        nic: &Nic,
        page_shift: u8,
        offset: u32,
        length: u64,
        pages: impl Iterator<Item = u64>,
    ) -> Result<Self> {
        Ok(Self {
            tree: TableTree::build(page_shift, offset, length, pages, || PageList::new(nic))?,
            backing: None,
        })
    }

    /// Stands for `table`, which the backing must keep.
    pub(crate) fn on_demand(table: &OnDemandTable) -> Self {
        Self {
            tree: TableTree {
                table: table.descriptor(),
                nodes: KVVec::new(),
            },
            backing: None,
        }
    }

    /// Maps all of `pages` for the device, and keeps them until it can no longer reach them.
    pub(super) fn of_pages(nic: &Nic, pages: Pages) -> Result<Self> {
        let length = usize_as_u64(pages.size());
        let pages = nic.function.map(pages)?;
        let table = Self::new(nic, SMALL_PAGE_SHIFT, 0, length, pages.addresses())?;
        table.backed_by(pages)
    }

    /// Keeps `backing`, the owner of the pages, until the device can no longer reach them.
    pub(crate) fn backed_by(mut self, backing: impl Send + Sync + 'static) -> Result<Self> {
        self.backing = Some(KBox::new(backing, GFP_KERNEL_ACCOUNT)?);
        Ok(self)
    }

    /// Returns the table's root and geometry, as admin commands take them.
    pub(super) fn descriptor(&self) -> Table {
        self.tree.table
    }
}

#[kunit_tests(cxiverbs_table)]
#[expect(clippy::indexing_slicing, reason = "a test")]
mod tests {
    use core::cell::Cell;

    use super::*;
    use crate::proto::memory::TABLE_SHIFT;

    /// A table in ordinary memory, whose address is its index in [`TableTree::nodes`].
    struct FakeTable(u64, KVec<u64>);

    impl TableNode for FakeTable {
        fn address(&self) -> u64 {
            self.0
        }

        fn set(&mut self, index: usize, address: u64) -> Result {
            assert_eq!(index, self.1.len());
            self.1.push_within_capacity(address).map_err(|_| ERANGE)
        }
    }

    /// Builds a tree of [`FakeTable`]s.
    fn build(
        shift: u8,
        offset: u32,
        length: u64,
        pages: impl Iterator<Item = u64>,
    ) -> Result<TableTree<FakeTable>> {
        let made = Cell::new(0);
        TableTree::build(shift, offset, length, pages, || {
            let entries = KVec::with_capacity(TABLE_ENTRIES, GFP_KERNEL)?;
            Ok(FakeTable(made.replace(made.get() + 1), entries))
        })
    }

    /// Looks up the address of page number `page`, as the device does.
    fn walk(tree: &TableTree<FakeTable>, page: usize) -> u64 {
        let levels = (0..u32::from(tree.table.levels)).rev();
        levels.fold(tree.table.root, |node, level| {
            tree.nodes[node as usize].1[(page >> (level * TABLE_SHIFT)) % TABLE_ENTRIES]
        })
    }

    #[test]
    fn every_page_is_found_at_every_depth() -> Result {
        // The first two pages are adjacent, the others are not.
        let address = |page: usize| (page.max(1) as u64 * 2 + page.min(1) as u64) << 12;
        for (count, levels) in [(3, 1), (511, 1), (512, 1), (513, 2), (262_145, 3)] {
            let length = ((count as u64 - 1) << 12) - 76;
            let tree = build(12, 77, length, (0..).map(address))?;
            assert_eq!((tree.table.levels, tree.table.offset), (levels, 77));
            assert!((0..count).all(|page| walk(&tree, page) == address(page)));
        }
        Ok(())
    }

    #[test]
    fn contiguous_pages_need_no_table() -> Result {
        let tree = build(21, 5, 3 << 21, (7..).map(|page| page << 21))?;
        assert_eq!((tree.table.root, tree.table.levels), (7 << 21, 0));
        assert!(tree.nodes.is_empty());
        Ok(())
    }

    #[test]
    fn bad_ranges_are_refused() {
        let refused = |shift, offset, length, pages: &[u64]| {
            build(shift, offset, length, pages.iter().copied()).err() == Some(EINVAL)
        };
        assert!(refused(13, 0, 1, &[0]));
        assert!(refused(12, 4096, 1, &[0, 0x1000]));
        assert!(refused(12, 0, 0, &[0]));
        assert!(refused(12, 1, u64::MAX, &[0]));
        assert!(refused(12, 1, 8192, &[0, 0x1000]));
        assert!(refused(12, 0, 8192, &[0, 0x2008]));
    }
}
