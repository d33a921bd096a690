// SPDX-License-Identifier: GPL-2.0

//! A client's objects of one kind, by the handles that the process knows them by.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Keeps an object from being freed, for another that needs it.
pub(super) struct Hold {
    pub(super) handle: u32,
    count: Arc<Atomic<usize>>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

/// Objects by their handles, each with the number of [`Hold`]s on it. No handle is 0. An unknown
/// one gives `EINVAL`.
pub(super) struct Table<T> {
    entries: RBTree<u32, (T, Arc<Atomic<usize>>)>,
    last_handle: u32,
}

impl<T> Table<T> {
    /// Creates an empty table.
    pub(super) fn new() -> Self {
        Self {
            entries: RBTree::new(),
            last_handle: 0,
        }
    }

    /// Returns a handle that the table has never had, for an object with no index on the device.
    pub(super) fn new_handle(&mut self) -> Result<u32> {
        self.last_handle = self.last_handle.checked_add(1).ok_or(ENOSPC)?;
        Ok(self.last_handle)
    }

    /// Adds `object` under a handle that is free.
    pub(super) fn insert(&mut self, handle: u32, object: T) -> Result {
        let entry = (object, Arc::new(Atomic::new(0), GFP_KERNEL_ACCOUNT)?);
        self.entries
            .try_create_and_insert(handle, entry, GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }

    /// Returns an object.
    pub(super) fn get(&self, handle: u32) -> Result<&T> {
        Ok(&self.entries.get(&handle).ok_or(EINVAL)?.0)
    }

    /// Returns an object, to change it.
    pub(super) fn get_mut(&mut self, handle: u32) -> Result<&mut T> {
        Ok(&mut self.entries.get_mut(&handle).ok_or(EINVAL)?.0)
    }

    /// Returns an object, and a hold on it.
    pub(super) fn hold(&self, handle: u32) -> Result<(&T, Hold)> {
        let (object, count) = self.entries.get(&handle).ok_or(EINVAL)?;
        count.add(1, Relaxed);
        let count = count.clone();
        Ok((object, Hold { handle, count }))
    }

    /// Destroys an object, or fails with `EBUSY` if another holds it.
    pub(super) fn free(&mut self, handle: u32) -> Result {
        let (_, count) = self.entries.get(&handle).ok_or(EINVAL)?;
        if count.load(Relaxed) != 0 {
            return Err(EBUSY);
        }
        self.entries.remove(&handle);
        Ok(())
    }
}

/// An object that belongs to an LNI, and that other objects of that LNI can name.
pub(super) trait Owned {
    /// Returns its hold on its LNI.
    fn lni(&self) -> &Hold;
}

impl<T: Owned> Table<T> {
    /// Like [`Self::hold`], but only for an object of the LNI with the handle `lni`.
    pub(super) fn hold_in(&self, lni: u32, handle: u32) -> Result<(&T, Hold)> {
        let (object, hold) = self.hold(handle)?;
        super::require(object.lni().handle == lni).map(|()| (object, hold))
    }

    /// Like [`Self::hold_in`], for an argument in which 0 stands for none.
    pub(super) fn hold_optional(
        &self,
        lni: u32,
        handle: u32,
    ) -> Result<(Option<&T>, Option<Hold>)> {
        let held = (handle != 0).then(|| self.hold_in(lni, handle));
        Ok(held.transpose()?.unzip())
    }
}

#[kunit_tests(cxiverbs_native_table)]
mod tests {
    use super::*;

    #[test]
    fn an_object_stays_while_it_is_held() -> Result {
        let mut table = Table::new();
        let handle = table.new_handle()?;
        table.insert(handle, 7)?;
        let holds = [table.hold(handle)?.1, table.hold(handle)?.1];
        for hold in holds {
            assert_eq!(table.free(handle), Err(EBUSY));
            drop(hold);
        }
        assert_eq!(table.free(handle), Ok(()));
        assert_eq!(table.free(handle), Err(EINVAL));
        assert!(table.new_handle()? != handle);
        Ok(())
    }
}
