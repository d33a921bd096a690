// SPDX-License-Identifier: GPL-2.0

//! Counting events (CTs).

use kernel::{num::casts::usize_as_u64, page::PAGE_SIZE, prelude::*, sync::Arc};

use super::Lni;
use crate::hw::index::{HwObject, Index};
use crate::hw::Nic;
use crate::os::mmap::BarPage;
use crate::os::pages::{DmaPages, Pages, PinnedPages};
use crate::proto::portals::admin::{CounterCreate, CounterDestroy, CounterModify};

/// The eight bytes of a process's memory to which the device writes a counting event's counts.
pub(crate) struct Writeback {
    page: PinnedPages,
    offset: u64,
}

impl Writeback {
    /// Pins the current task's memory at `address`, which must be a multiple of 8.
    pub(crate) fn pin(address: u64) -> Result<Self> {
        let page_size = usize_as_u64(PAGE_SIZE);
        let offset = address % page_size;
        if offset % 8 != 0 {
            return Err(EINVAL);
        }
        let page = PinnedPages::new(address - offset, page_size, true)?;
        Ok(Self { page, offset })
    }

    /// Maps `this` for the device, and returns its page and its bus address, or 0 for none.
    fn map(this: Option<Self>, nic: &Nic) -> Result<(Option<DmaPages>, u64)> {
        let Some(Self { page, offset }) = this else {
            return Ok((None, 0));
        };
        let (page, address) = super::page(nic, Pages::Pinned(page))?;
        Ok((Some(page), address + offset))
    }
}

/// A counting event on the device.
pub(crate) struct Ct {
    index: Index<u16>,
    writeback: Option<DmaPages>,
    _lni: Arc<Lni>,
}

impl Ct {
    /// Creates a counting event of `lni`.
    pub(crate) fn create(lni: &Arc<Lni>, writeback: Option<Writeback>) -> Result<Self> {
        let nic = lni.nic();
        let index = Index::new(nic, HwObject::Ct)?;
        let (page, writeback) = Writeback::map(writeback, nic)?;
        nic.submit(&CounterCreate {
            ct: index.value,
            lni: lni.index(),
            writeback,
        })?;
        Ok(Self {
            index,
            writeback: page,
            _lni: lni.clone(),
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns its doorbell page, which the next counting event with this index gets too. So no
    /// mapping of the page may outlast `self`.
    pub(crate) fn doorbell(&self) -> Result<BarPage> {
        self.index.nic.function.counter_doorbell(self.index())
    }

    /// Makes the device write its counts somewhere else, or nowhere.
    pub(crate) fn set_writeback(&mut self, writeback: Option<Writeback>) -> Result {
        let (ct, nic) = (self.index(), &self.index.nic);
        let (page, writeback) = Writeback::map(writeback, nic)?;
        nic.submit(&CounterModify { ct, writeback })?;
        self.writeback = page;
        Ok(())
    }
}

impl Drop for Ct {
    fn drop(&mut self) {
        self.index.nic.destroy(&CounterDestroy { ct: self.index() });
    }
}
