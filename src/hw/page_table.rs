// SPDX-License-Identifier: GPL-2.0

//! Page tables: how the device finds the pages of a region or a ring.

use kernel::prelude::*;

use super::Nic;
use crate::os::DmaMemory;
use crate::proto::memory::{
    Table, ENTRY_PRESENT, HUGE_PAGE_SHIFT, MAX_LENGTH, MAX_LEVELS, SMALL_PAGE_SHIFT, TABLE_ENTRIES,
};

/// One table of a tree.
trait TableNode {
    fn address(&self) -> u64;
    fn set(&mut self, index: usize, address: u64) -> Result;
}

/// A single table of [`TABLE_ENTRIES`] pages, as fast registration takes it.
pub(crate) struct PageList(DmaMemory);

impl PageList {
    pub(crate) fn new(nic: &Nic) -> Result<Self> {
        let size = TABLE_ENTRIES * size_of::<u64>();
        nic.function.allocate(size).map(Self)
    }

    /// Returns the table's own bus address.
    pub(crate) fn address(&self) -> u64 {
        self.0.address()
    }

    pub(crate) fn set(&self, index: usize, page: u64) -> Result {
        let offset = index.checked_mul(size_of::<u64>()).ok_or(ERANGE)?;
        self.0.write64(offset, page | ENTRY_PRESENT)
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

/// A tree of tables, lowest level first.
struct TableTree<N> {
    table: Table,
    nodes: KVVec<N>,
}

impl<N: TableNode> TableTree<N> {
    fn build(
        page_shift: u8,
        offset: u32,
        length: u64,
        mut pages: impl Iterator<Item = u64>,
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
        // Borrowed, since C sees its address, which would keep the adapters out of registers too.
        let mut pages = pages.by_ref().take(count).peekable();
        let root = *pages.peek().ok_or(EINVAL)?;
        let mut tree = Self {
            table: Table {
                root,
                offset,
                levels: 0,
                page_shift,
                executable: false,
            },
            nodes: KVVec::new(),
        };

        // Pages that follow each other on the bus, as an IOMMU lays them out, need no table.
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

    /// Adds the tables that hold `count` entries, each of which `next` gives.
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

/// The translation of a range of bytes. Its memory is charged to the task that makes it.
pub(crate) struct PageTable {
    tree: TableTree<PageList>,
    backing: Option<KBox<dyn Send + Sync>>,
}

impl PageTable {
    /// Stands for no memory.
    pub(super) const EMPTY: Table = Table {
        root: 0,
        offset: 0,
        levels: 0,
        page_shift: SMALL_PAGE_SHIFT,
        executable: false,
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

    /// Keeps `backing`, the owner of the pages, until the device can no longer reach them.
    pub(crate) fn backed_by(mut self, backing: impl Send + Sync + 'static) -> Result<Self> {
        self.backing = Some(KBox::new(backing, GFP_KERNEL_ACCOUNT)?);
        Ok(self)
    }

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

    /// A table whose address is its place in the tree.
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

    /// Finds a page as the device does.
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
