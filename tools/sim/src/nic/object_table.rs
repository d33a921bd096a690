// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tables of objects under indices that the driver chooses.

use crate::proto::admin::AdminStatus;

const BLOCK: usize = 64;

/// The table's entries for [`BLOCK`] consecutive indices, which are allocated together.
type Block<T> = [Option<Box<T>>; BLOCK];

/// Returns the block of an index, and its offset in that block.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    (index as usize / BLOCK, index as usize % BLOCK)
}

/// A NIC's objects of one kind, under the indices that the driver chose, from 1 to below a limit.
///
/// Drivers hand out indices in rotation, so only the blocks that hold an object take memory.
pub(super) struct ObjectTable<T> {
    blocks: Vec<Option<Box<Block<T>>>>,
    limit: u32,
    count: u64,
}

impl<T> ObjectTable<T> {
    /// Creates an empty table for indices below `limit`.
    pub(super) fn new(limit: u32) -> Self {
        Self {
            blocks: Vec::new(),
            limit,
            count: 0,
        }
    }

    /// Returns the number of objects.
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Returns the object with this index, if there is one.
    #[inline(always)]
    pub(super) fn get(&self, index: impl Into<u32>) -> Option<&T> {
        let (block, offset) = locate(index.into());
        self.blocks.get(block)?.as_ref()?[offset].as_deref()
    }

    /// As [`Self::get`], to change the object.
    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: impl Into<u32>) -> Option<&mut T> {
        let (block, offset) = locate(index.into());
        self.blocks.get_mut(block)?.as_mut()?[offset].as_deref_mut()
    }

    /// As `get`, but fails with the admin status `NotFound`.
    pub(super) fn lookup(&self, index: impl Into<u32>) -> Result<&T, AdminStatus> {
        self.get(index).ok_or(AdminStatus::NotFound)
    }

    /// As `get_mut`, but fails with the admin status `NotFound`.
    pub(super) fn lookup_mut(&mut self, index: impl Into<u32>) -> Result<&mut T, AdminStatus> {
        self.get_mut(index).ok_or(AdminStatus::NotFound)
    }

    /// Changes an object, if there is one.
    #[inline(always)]
    pub(super) fn update(&mut self, index: impl Into<u32>, change: impl FnOnce(&mut T)) {
        if let Some(object) = self.get_mut(index) {
            change(object);
        }
    }

    /// Adds an object, unless its index is out of range or in use.
    pub(super) fn insert(&mut self, index: impl Into<u32>, object: T) -> Result<(), AdminStatus> {
        let index = index.into();
        if !(1..self.limit).contains(&index) {
            return Err(AdminStatus::Invalid);
        }
        if self.get(index).is_some() {
            return Err(AdminStatus::Exists);
        }
        let (block, offset) = locate(index);
        if block >= self.blocks.len() {
            self.blocks.resize_with(block + 1, || None);
        }
        let block = self.blocks[block].get_or_insert_with(|| Box::new([const { None }; BLOCK]));
        block[offset] = Some(Box::new(object));
        self.count += 1;
        Ok(())
    }

    /// Removes an object unless it is `busy`.
    pub(super) fn remove(
        &mut self,
        index: impl Into<u32>,
        busy: impl FnOnce(&T) -> bool,
    ) -> Result<T, AdminStatus> {
        let index = index.into();
        if busy(self.lookup(index)?) {
            return Err(AdminStatus::Busy);
        }
        let (block, offset) = locate(index);
        let block = &mut self.blocks[block];
        let object = block.as_mut().and_then(|block| block[offset].take());
        block.take_if(|block| block.iter().all(Option::is_none));
        self.count -= 1;
        object.map(|object| *object).ok_or(AdminStatus::NotFound)
    }

    /// Returns each object with its index, in rising order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..)
            .step_by(BLOCK)
            .zip(&self.blocks)
            .filter_map(|(first, block)| Some((first..).zip(block.as_deref()?)))
            .flatten()
            .filter_map(|(index, entry)| Some((index, entry.as_deref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotating_through_every_index_leaves_no_memory_behind() {
        let mut table = ObjectTable::new(1000);
        table.insert(1u32, 1).unwrap();
        for index in 2..1000u32 {
            table.insert(index, index).unwrap();
            assert!(table.iter().eq([(1, &1), (index, &index)]));
            assert_eq!(table.remove(index, |_| false), Ok(index));
        }
        assert_eq!(table.insert(1000u32, 0), Err(AdminStatus::Invalid));
        assert_eq!(table.blocks.iter().flatten().count(), 1);
    }
}
