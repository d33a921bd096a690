// SPDX-License-Identifier: GPL-2.0

//! Counter sets, in which the device counts the traffic of some PTEs too.

use kernel::{prelude::*, sync::Arc};

use super::index::{HwObject, Index};
use super::{Nic, Pte};
use crate::proto::admin::{CounterSetBind, CounterSetCreate, CounterSetDestroy};
use crate::proto::counter::Counter;

/// A counter set on the device. It must outlive the binding of every PTE to it.
pub(crate) struct CounterSet(Index<u16>);

impl CounterSet {
    /// Creates a set in which every counter is zero.
    pub(crate) fn create(nic: &Arc<Nic>) -> Result<Self> {
        nic.require_offloads()?;
        let index = Index::new(nic, HwObject::CounterSet)?;
        nic.submit(&CounterSetCreate { set: index.value })?;
        Ok(Self(index))
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.0.value
    }

    /// Reads its counters, in the order of [`Counter::ALL`].
    pub(crate) fn counters(&self) -> Result<[u64; Counter::COUNT]> {
        self.0.nic.counters(self.index())
    }
}

impl Drop for CounterSet {
    fn drop(&mut self) {
        self.0.nic.destroy(&CounterSetDestroy { set: self.index() });
    }
}

impl Pte {
    /// Counts the PTE's traffic in `set`, or in none. Leaving a set cannot fail.
    pub(crate) fn count_in(&self, set: Option<&CounterSet>) -> Result {
        let request = CounterSetBind {
            pte: self.index(),
            set: set.map_or(0, CounterSet::index),
        };
        match set {
            Some(_) => self.nic().submit(&request).map(drop)?,
            None => self.nic().destroy(&request),
        }
        Ok(())
    }
}
