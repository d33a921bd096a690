// SPDX-License-Identifier: GPL-2.0

//! Translations: the memory that an LNI's commands can name, by I/O virtual addresses.

use kernel::{num::casts::usize_as_u64, prelude::*, sync::Arc};

use super::Lni;
use crate::hw::index::{HwObject, Index};
use crate::hw::PageTable;
use crate::os::pages::{Pages, PinnedPages};
use crate::proto::memory::{device_address, Table};
use crate::proto::portals::admin::{TranslationCreate, TranslationDestroy};

/// A translation on the device, with the pages behind it.
pub(crate) struct Translation {
    index: Index<u32>,
    _table: PageTable,
    _lni: Arc<Lni>,
}

impl Translation {
    /// Lets the commands of `lni` read `pages` if `readable`, and write them if they were pinned
    /// for that. `executable` says that they may hold code.
    pub(crate) fn create(
        lni: &Arc<Lni>,
        pages: PinnedPages,
        readable: bool,
        executable: bool,
    ) -> Result<Self> {
        let (nic, writable) = (lni.nic(), pages.is_writable());
        let index = Index::new(nic, HwObject::Translation)?;
        let pages = Pages::Pinned(pages);
        let length = usize_as_u64(pages.size());
        let table = PageTable::of_pages(nic, pages)?;
        nic.submit(&TranslationCreate {
            translation: index.value,
            lni: lni.index(),
            readable,
            writable,
            length,
            table: Table {
                executable,
                ..table.descriptor()
            },
        })?;
        Ok(Self {
            index,
            _table: table,
            _lni: lni.clone(),
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u32 {
        self.index.value
    }

    /// Returns the I/O virtual address of its first byte.
    pub(crate) fn iova(&self) -> u64 {
        device_address(self.index())
    }
}

impl Drop for Translation {
    fn drop(&mut self) {
        let translation = self.index();
        self.index.nic.destroy(&TranslationDestroy { translation });
    }
}
