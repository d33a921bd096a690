// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC's counters, and the counter sets in which some PTEs' traffic is counted too.

use std::ops::{Index, IndexMut};

use super::admin::{require, AdminResult};
use super::object_table::ObjectTable;
use super::Nic;
use crate::proto::admin::{
    AdminStatus, CounterSetBind, CounterSetCreate, CounterSetDestroy, Empty, QueryCounters,
    COUNTER_SETS,
};
use crate::proto::counter::Counter;

/// A NIC's counters, indexed by [`Counter`]. Most `*_in_use` ones are computed only when read.
pub(crate) struct Counters([u64; Counter::COUNT]);

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self([0; Counter::COUNT])
    }
}

/// A counter set.
#[derive(Default)]
struct CounterSet {
    counters: Counters,
    /// The PTEs that are bound to it.
    ptes: u32,
}

/// A NIC's counter sets.
pub(super) struct CounterSets {
    sets: ObjectTable<CounterSet>,
    /// What they have counted together, with those that are gone.
    total: Counters,
}

impl Default for CounterSets {
    fn default() -> Self {
        Self {
            sets: ObjectTable::new(COUNTER_SETS),
            total: Counters::default(),
        }
    }
}

impl Nic {
    /// Adds to one of the NIC's counters, on behalf of a PTE.
    #[inline]
    pub(super) fn count(&mut self, pte: u16, counter: Counter, amount: u64) {
        self.counters[counter] += amount;
        self.count_in_set(pte, counter, amount);
    }

    /// Adds to a counter of a PTE's set, if it has one. The caller adds to the NIC's.
    #[inline]
    pub(super) fn count_in_set(&mut self, pte: u16, counter: Counter, amount: u64) {
        let CounterSets { sets, total } = &mut self.counter_sets;
        if sets.count() == 0 {
            return;
        }
        if let Some(set) = (self.ptes.get(pte)).and_then(|pte| sets.get_mut(pte.counter_set)) {
            set.counters[counter] += amount;
            total[counter] += amount;
        }
    }

    /// Returns every counter, in the order of [`Counter::ALL`].
    pub(crate) fn read_counters(&self) -> [u64; Counter::COUNT] {
        let mut counters = Counters(self.counters.0);
        counters[Counter::GroupsInUse] = self.groups.count();
        counters[Counter::DomainsInUse] = self.domains.count();
        counters[Counter::MdsInUse] = self.mds.count();
        counters[Counter::EqsInUse] = self.eqs.count();
        counters[Counter::PtesInUse] = self.ptes.count();
        counters[Counter::CmdqsInUse] = self.cmdqs.count();
        for (counter, count) in self.portals.in_use() {
            counters[counter] += count;
        }
        counters.0
    }

    /// Executes `QueryCounters`: writes the counters of the NIC or of a set to guest memory.
    pub(super) fn query_counters(&mut self, request: QueryCounters) -> AdminResult {
        require(request.count <= 512, AdminStatus::Invalid)?;
        let mut values = self.read_counters();
        if request.set != 0 {
            values = self.counter_sets.sets.lookup(request.set)?.counters.0;
        } else if request.outside_sets {
            values = std::array::from_fn(|at| values[at] - self.counter_sets.total.0[at]);
        }
        let values = values.into_iter().chain(std::iter::repeat(0));
        for (index, value) in (0..u64::from(request.count)).zip(values) {
            self.memory
                .store(request.addr.wrapping_add(index * 8), value)?;
        }
        Ok(Empty {})
    }

    /// Executes `CounterSetCreate`.
    pub(super) fn create_counter_set(&mut self, request: CounterSetCreate) -> AdminResult {
        (self.counter_sets.sets).insert(request.set, CounterSet::default())?;
        Ok(Empty {})
    }

    /// Executes `CounterSetDestroy`.
    pub(super) fn destroy_counter_set(&mut self, request: CounterSetDestroy) -> AdminResult {
        (self.counter_sets.sets).remove(request.set, |set| set.ptes > 0)?;
        Ok(Empty {})
    }

    /// Executes `CounterSetBind`.
    pub(super) fn bind_counter_set(&mut self, request: CounterSetBind) -> AdminResult {
        let pte = self.ptes.lookup_mut(request.pte)?;
        if request.set != 0 {
            self.counter_sets.sets.lookup_mut(request.set)?.ptes += 1;
        }
        let old = std::mem::replace(&mut pte.counter_set, request.set);
        self.leave_counter_set(old);
        Ok(Empty {})
    }

    /// Records that a PTE is no longer bound to `set`, which may be 0.
    pub(super) fn leave_counter_set(&mut self, set: u16) {
        self.counter_sets.sets.update(set, |set| set.ptes -= 1);
    }
}
