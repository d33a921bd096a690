// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tables of objects under indices that the driver chooses.

use crate::proto::admin::AdminStatus;

const BLOCK: usize = 64;

/// The places of neighbouring indices.
type Block<T> = [Option<Box<T>>; BLOCK];

/// Returns the block of an index, and its place there.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    (index as usize / BLOCK, index as usize % BLOCK)
}

/// Objects with indices from 1 to below a limit.
///
/// Drivers hand out indices in rotation, so only the blocks that hold an object take memory.
pub(super) struct Indexed<T> {
    blocks: Vec<Option<Box<Block<T>>>>,
    limit: u32,
    count: u64,
}

impl<T> Indexed<T> {
    pub(super) fn new(limit: u32) -> Self {
        Self {
            blocks: (0..=locate(limit).0).map(|_| None).collect(),
            limit,
            count: 0,
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub(super) fn get(&self, index: impl Into<u32>) -> Option<&T> {
        let (block, place) = locate(index.into());
        self.blocks.get(block)?.as_ref()?[place].as_deref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: impl Into<u32>) -> Option<&mut T> {
        let (block, place) = locate(index.into());
        self.blocks.get_mut(block)?.as_mut()?[place].as_deref_mut()
    }

    /// As `get`, for an index in an admin command.
    pub(super) fn named(&self, index: impl Into<u32>) -> Result<&T, AdminStatus> {
        self.get(index).ok_or(AdminStatus::NotFound)
    }

    /// As `get_mut`, for an index in an admin command.
    pub(super) fn named_mut(&mut self, index: impl Into<u32>) -> Result<&mut T, AdminStatus> {
        self.get_mut(index).ok_or(AdminStatus::NotFound)
    }

    /// Changes an object, if there is one.
    pub(super) fn update(&mut self, index: impl Into<u32>, change: impl FnOnce(&mut T)) {
        if let Some(object) = self.get_mut(index) {
            change(object);
        }
    }

    pub(super) fn insert(&mut self, index: impl Into<u32>, object: T) -> Result<(), AdminStatus> {
        let index = index.into();
        if !(1..self.limit).contains(&index) {
            return Err(AdminStatus::Invalid);
        }
        if self.get(index).is_some() {
            return Err(AdminStatus::Exists);
        }
        let (block, place) = locate(index);
        let block = self.blocks[block].get_or_insert_with(|| Box::new([const { None }; BLOCK]));
        block[place] = Some(Box::new(object));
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
        if busy(self.named(index)?) {
            return Err(AdminStatus::Busy);
        }
        let (block, place) = locate(index);
        let block = &mut self.blocks[block];
        let object = block.as_mut().and_then(|block| block[place].take());
        block.take_if(|block| block.iter().all(Option::is_none));
        self.count -= 1;
        object.map(|object| *object).ok_or(AdminStatus::NotFound)
    }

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
        let mut table = Indexed::new(1000);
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
