// SPDX-License-Identifier: GPL-2.0

//! A page table whose pages come and go. It has nodes only on the paths to pages that are present.
//!
//! Only [`OnDemandTable::reserve`] allocates, and not under the table's lock. So the rest may run
//! under memory reclaim.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        barrier::{dma_mb, Write},
        Arc, Mutex,
    },
};

use super::{Nic, PageList};
use crate::proto::memory::{
    Table, ENTRY_READ_ONLY, MAX_ON_DEMAND_LEVELS, SMALL_PAGE_SHIFT, TABLE_ENTRIES, TABLE_SHIFT,
};
use crate::proto::paging::TableFence;

/// Names a node by its level, which is 0 for those of pages, and its number in that level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeId(u8, u64);

impl NodeId {
    /// Returns the node of `level` on the path to `page`, and the index of that path's entry in it.
    fn on_path(page: u64, level: u8) -> (Self, usize) {
        let entry = page >> (u32::from(level) * TABLE_SHIFT);
        let index = entry as usize % TABLE_ENTRIES;
        (Self(level, entry >> TABLE_SHIFT), index)
    }
}

/// A node, with the driver's own record of its present entries: the device could change the entries.
struct Node {
    entries: PageList,
    present: [u64; TABLE_ENTRIES / 64],
}

impl Node {
    /// Allocates a node without present entries.
    fn new(nic: &Nic) -> Result<Self> {
        Ok(Self {
            entries: PageList::new(nic)?,
            present: Default::default(),
        })
    }

    /// Sets an entry to an address and its flags.
    fn set(&mut self, index: usize, entry: u64) -> Result {
        *self.present.get_mut(index / 64).ok_or(ERANGE)? |= 1 << (index % 64);
        self.entries.set(index, entry)
    }

    /// Makes an entry absent, and returns whether all are.
    fn clear(&mut self, index: usize) -> bool {
        if let Some(word) = self.present.get_mut(index / 64) {
            *word &= !(1 << (index % 64));
            self.entries.clear(index);
        }
        self.present.iter().all(|&word| word == 0)
    }
}

/// The page table of an on-demand region.
#[pin_data]
pub(crate) struct OnDemandTable {
    #[pin]
    nodes: Mutex<RBTree<NodeId, Node>>,
    descriptor: Table,
    nic: Arc<Nic>,
}

/// Returns how many levels a table for `pages` has, if the device allows that many.
fn levels_for(pages: u64) -> Option<u8> {
    (1..=MAX_ON_DEMAND_LEVELS).find(|&levels| pages <= 1 << (u32::from(levels) * TABLE_SHIFT))
}

impl OnDemandTable {
    /// Creates an empty table for `length` bytes that begin `offset` bytes into the first page.
    pub(crate) fn new(nic: &Arc<Nic>, offset: u32, length: u64) -> Result<Arc<Self>> {
        nic.require_offloads()?;
        let end = length.checked_add(offset.into()).ok_or(EINVAL)?;
        let levels = levels_for(end.div_ceil(1 << SMALL_PAGE_SHIFT)).ok_or(EINVAL)?;
        let root = Node::new(nic)?;
        let descriptor = Table {
            root: root.entries.address(),
            offset,
            levels,
            page_shift: SMALL_PAGE_SHIFT,
            executable: false,
            on_demand: true,
        };
        let mut nodes = RBTree::new();
        nodes.try_create_and_insert(NodeId(levels - 1, 0), root, GFP_KERNEL_ACCOUNT)?;
        let this = pin_init!(Self {
            nodes <- new_mutex!(nodes),
            descriptor,
            nic: nic.clone(),
        });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// Returns the table's root and geometry, as admin commands take them.
    pub(super) fn descriptor(&self) -> Table {
        self.descriptor
    }

    /// Returns the device that it is for.
    pub(super) fn nic(&self) -> &Arc<Nic> {
        &self.nic
    }

    /// Allocates the nodes on the path to `page`. Gives `EAGAIN` if one is freed again meanwhile.
    pub(crate) fn reserve(&self, page: u64) -> Result {
        for level in (0..self.descriptor.levels - 1).rev() {
            let (id, _) = NodeId::on_path(page, level);
            if self.nodes.lock().get(&id).is_some() {
                continue;
            }
            let node = Node::new(&self.nic)?;
            let address = node.entries.address();
            let node = RBTreeNode::new(id, node, GFP_KERNEL_ACCOUNT)?;
            // The device must see the node's zeros before its address.
            dma_mb(Write);

            let mut nodes = self.nodes.lock();
            if nodes.get(&id).is_none() {
                let (parent, index) = NodeId::on_path(page, level + 1);
                nodes.get_mut(&parent).ok_or(EAGAIN)?.set(index, address)?;
                nodes.insert(node);
            }
        }
        Ok(())
    }

    /// Makes a page present at a bus address. Gives `EAGAIN` unless its nodes are reserved.
    pub(crate) fn map(&self, page: u64, address: u64, writable: bool) -> Result {
        let (leaf, index) = NodeId::on_path(page, 0);
        let entry = address | if writable { 0 } else { ENTRY_READ_ONLY };
        (self.nodes.lock().get_mut(&leaf).ok_or(EAGAIN)?).set(index, entry)
    }

    /// Makes a page absent, and frees the nodes that this leaves empty. The device may go on using
    /// the page until [`Self::fence`].
    pub(crate) fn unmap(&self, page: u64) {
        let mut nodes = self.nodes.lock();
        let mut unlinked = [const { None }; MAX_ON_DEMAND_LEVELS as usize];
        for (level, slot) in (0..self.descriptor.levels).zip(&mut unlinked) {
            let (id, index) = NodeId::on_path(page, level);
            let is_empty = nodes.get_mut(&id).is_some_and(|node| node.clear(index));
            if !is_empty || level + 1 == self.descriptor.levels {
                break;
            }
            *slot = nodes.remove_node(&id);
        }
        drop(nodes);
        if unlinked.iter().any(Option::is_some) {
            self.fence();
        }
    }

    /// Returns once the device no longer uses an absent page. A device that refuses is stopped.
    pub(crate) fn fence(&self) {
        self.nic.destroy(&TableFence {});
    }
}

#[kunit_tests(cxiverbs_on_demand)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_the_fewest_levels_that_cover_it() {
        let levels = [1, 512, 513, 1 << 18, 1 << 45, (1 << 45) + 1].map(levels_for);
        assert_eq!(levels, [Some(1), Some(1), Some(2), Some(2), Some(5), None]);
    }

    #[test]
    fn a_path_has_one_entry_in_each_level() {
        let page = (3 << 18) | (5 << 9) | 7;
        assert!(NodeId::on_path(page, 0) == (NodeId(0, (3 << 9) | 5), 7));
        assert!(NodeId::on_path(page, 1) == (NodeId(1, 3), 5));
        assert!(NodeId::on_path(page, 2) == (NodeId(2, 0), 3));
    }
}
