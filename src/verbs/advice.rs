// SPDX-License-Identifier: GPL-2.0

//! `ibv_advise_mr`: finding a PD's on-demand regions by their lkeys, and prefetching their pages.

use core::ops::Range;

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

use super::paging::Paging;
use crate::proto::memory::SMALL_PAGE_SHIFT;
use crate::rdma::{Demand, Sge};

/// What advice needs to know of an on-demand or dma-buf region.
pub(super) struct Advisable {
    pub(super) paging: Arc<Paging>,
    /// The address by which requests name its first byte.
    pub(super) base: u64,
    /// The offset of that byte in its page.
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) writable: bool,
}

impl Advisable {
    /// Returns the numbers of the pages of a buffer, or `EFAULT` if it is not within the region.
    fn pages(&self, buffer: &Sge) -> Result<Range<u64>> {
        let start = buffer.addr.checked_sub(self.base).ok_or(EFAULT)?;
        let end = start.checked_add(buffer.length.into());
        let end = end.filter(|&end| end <= self.length).ok_or(EFAULT)?;
        let first = (self.offset + start) >> SMALL_PAGE_SHIFT;
        Ok(match buffer.length {
            0 => first..first,
            _ => first..(self.offset + end).div_ceil(1 << SMALL_PAGE_SHIFT),
        })
    }
}

/// Room for one region in [`Advisables`], so that adding it cannot fail.
pub(super) type Reservation = RBTreeNodeReservation<u32, Advisable>;

/// The regions of a PD that take advice, by their lkeys.
#[pin_data]
pub(super) struct Advisables {
    #[pin]
    regions: Mutex<RBTree<u32, Advisable>>,
}

impl Advisables {
    /// Creates an empty set.
    pub(super) fn new() -> Result<Arc<Self>> {
        let regions = new_mutex!(RBTree::new());
        Arc::pin_init(pin_init!(Self { regions <- regions }), GFP_KERNEL_ACCOUNT)
    }

    /// Adds a region until the result is dropped.
    pub(super) fn add(this: &Arc<Self>, room: Reservation, lkey: u32, region: Advisable) -> Listed {
        this.regions.lock().insert(room.into_node(lkey, region));
        Listed(this.clone(), lkey)
    }

    /// Returns the pages of a buffer, and what brings them in.
    fn find(&self, buffer: &Sge, demand: Demand) -> Result<(Arc<Paging>, Range<u64>)> {
        let regions = self.regions.lock();
        let region = regions.get(&buffer.lkey).ok_or(ENOENT)?;
        if demand == Demand::Write && !region.writable {
            return Err(EPERM);
        }
        Ok((region.paging.clone(), region.pages(buffer)?))
    }

    /// Brings in the pages of `buffers`, now if `wait` is set. If one of them is invalid, none is.
    pub(super) fn prefetch(&self, buffers: &[Sge], demand: Demand, wait: bool) -> Result {
        (buffers.iter()).try_for_each(|buffer| self.find(buffer, demand).map(drop))?;
        for buffer in buffers {
            let (paging, pages) = self.find(buffer, demand)?;
            match wait {
                true => paging.prefetch(pages, demand)?,
                false => Paging::prefetch_later(&paging, pages, demand),
            }
        }
        Ok(())
    }
}

/// Keeps a region in its PD's [`Advisables`].
pub(super) struct Listed(Arc<Advisables>, u32);

impl Drop for Listed {
    fn drop(&mut self) {
        let _region = self.0.regions.lock().remove(&self.1);
    }
}
