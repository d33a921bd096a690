// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tables of objects under indices that the driver chooses.

use crate::proto::admin::AdminStatus;

/// Objects with indices from 1 to below a limit. It takes memory only up to the highest in use.
pub(super) struct Indexed<T> {
    entries: Vec<Option<Box<T>>>,
    limit: u32,
    count: u64,
}

impl<T> Indexed<T> {
    pub(super) fn new(limit: u32) -> Self {
        Self {
            entries: Vec::new(),
            limit,
            count: 0,
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub(super) fn get(&self, index: impl Into<u32>) -> Option<&T> {
        self.entries.get(index.into() as usize)?.as_deref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: impl Into<u32>) -> Option<&mut T> {
        self.entries.get_mut(index.into() as usize)?.as_deref_mut()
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
        let index = index as usize;
        if self.entries.len() <= index {
            self.entries.resize_with(index + 1, || None);
        }
        self.entries[index] = Some(Box::new(object));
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
        self.count -= 1;
        self.entries[index as usize]
            .take()
            .map(|object| *object)
            .ok_or(AdminStatus::NotFound)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..)
            .zip(&self.entries)
            .filter_map(|(index, entry)| Some((index, entry.as_deref()?)))
    }
}
