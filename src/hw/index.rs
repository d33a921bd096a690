// SPDX-License-Identifier: GPL-2.0

//! Allocating the indices that identify objects on the device. The driver chooses them.
//!
//! An [`Index`] comes from the [`IndexPool`] for its type of object. The pool also remembers how
//! each PTE and queue was created, so that they can be listed.

use core::ops::Range;

use kernel::{id_pool::IdPool, num::casts::u32_as_usize, prelude::*, rbtree::RBTree, sync::Arc};

use super::Nic;
use crate::proto::admin::{CmdqCreate, DeviceInfo, EqCreate, PteCreate, COUNTER_SETS};
use crate::proto::{key::Vni, portals, regs::doorbell, regs::GROUPS};

/// The lowest index of a resource group.
///
/// When the device is removed, the RDMA core replaces a process's doorbell page and its wake-up
/// page with the same dummy page. The group index that the process writes to wake the device then
/// reads back as the doorbell page's state, so it must differ from every valid state.
const FIRST_GROUP: u32 = doorbell::ASLEEP + 1;

/// The types of object on the device. Each has indices of its own.
#[derive(Clone, Copy)]
pub(super) enum HwObject {
    Group,
    Domain,
    Md,
    Eq,
    Pte,
    Cmdq,
    Lni,
    Translation,
    PortalsEq,
    PortalsPte,
    Ct,
    PortalsTxq,
    PortalsTgq,
    CounterSet,
}

/// The command that created a PTE or a queue, kept so that live objects can be listed.
#[derive(Clone, Copy)]
pub(super) enum ObjectInfo {
    /// A PTE, with the index of its group and its VNI.
    Pte(PteCreate, u16, Vni),
    Cmdq(CmdqCreate),
    Eq(EqCreate),
}

/// Allocates the indices of one type of object. It does so cyclically, so that a freed index is
/// reused as late as possible.
#[derive(Default)]
struct IndexPool {
    used: IdPool,
    range: Range<usize>,
    next: usize,
    /// How each object was created, by index. Only PTEs and queues have entries.
    records: RBTree<u32, ObjectInfo>,
}

impl IndexPool {
    /// Creates a pool in which every index of `range` is free.
    fn new(range: Range<usize>) -> Result<Self> {
        Ok(Self {
            used: IdPool::with_capacity(range.end, GFP_KERNEL)?,
            next: range.start,
            range,
            records: RBTree::new(),
        })
    }

    /// Allocates the next free index, wrapping around at the end of the range.
    fn allocate(&mut self) -> Option<usize> {
        let limit = self.range.end;
        let starts = [self.next, self.range.start].into_iter();
        let index = starts.filter(|&start| start < limit).find_map(|start| {
            let free = self.used.find_unused_id(start)?;
            (free.as_usize() < limit).then(|| free.acquire())
        })?;
        self.next = index + 1;
        Some(index)
    }
}

/// One [`IndexPool`] for each [`HwObject`].
#[derive(Default)]
pub(super) struct IndexPools([IndexPool; 14]);

impl IndexPools {
    /// Creates the pools. First lowers each limit in `info` to the number of indices that the
    /// device's commands and BARs can address.
    pub(super) fn new(info: &mut DeviceInfo) -> Result<Self> {
        let pool = |first: u32, limit: &mut u32, max: u32| {
            *limit = max.min(*limit);
            IndexPool::new(u32_as_usize(first)..u32_as_usize(*limit))
        };
        let fixed = |first, limit| IndexPool::new(u32_as_usize(first)..u32_as_usize(limit));
        // In the order of `HwObject`.
        Ok(Self([
            pool(FIRST_GROUP, &mut info.groups, GROUPS.try_into()?)?,
            pool(1, &mut info.domains, 1 << 16)?,
            pool(1, &mut info.mds, 1 << 24)?,
            pool(1, &mut info.eqs, 1 << 16)?,
            pool(1, &mut info.ptes, 1 << 16)?,
            pool(1, &mut info.cmdqs, 1 << 16)?,
            fixed(1, portals::LNIS)?,
            fixed(1, portals::TRANSLATIONS)?,
            fixed(1, portals::EQS)?,
            fixed(1, portals::PTES)?,
            fixed(1, portals::CTS)?,
            fixed(1, portals::TXQS)?,
            fixed(portals::TXQS, portals::TXQS + portals::TGQS)?,
            fixed(1, COUNTER_SETS)?,
        ]))
    }

    /// Returns the index and the creation command of the first PTE or queue of type `kind` whose
    /// index is at least `from`.
    fn record_from(&mut self, kind: HwObject, from: u32) -> Option<(u32, ObjectInfo)> {
        let cursor = self.pool(kind).records.cursor_lower_bound(&from)?;
        let (index, record) = cursor.current();
        Some((*index, *record))
    }

    /// Returns the pool for one type of object.
    #[expect(clippy::indexing_slicing, reason = "each kind has a pool")]
    fn pool(&mut self, kind: HwObject) -> &mut IndexPool {
        &mut self.0[kind as usize]
    }
}

impl Nic {
    /// Iterates over the commands that created the live PTEs or queues of type `kind`, in order of
    /// index. No lock is held between items.
    pub(super) fn records(&self, kind: HwObject) -> impl Iterator<Item = ObjectInfo> + '_ {
        let from = move |index| self.pools.lock().record_from(kind, index);
        core::iter::successors(from(0), move |(index, _)| from(index + 1)).map(|(_, record)| record)
    }
}

/// The allocated index of an object on the device. Dropping it frees the index.
pub(super) struct Index<T: Copy + Into<u32>> {
    pub(super) nic: Arc<Nic>,
    pub(super) value: T,
    kind: HwObject,
}

impl<T: Copy + Into<u32> + TryFrom<usize>> Index<T> {
    /// Allocates an index for an object of type `kind`, or fails with `ENOMEM`.
    pub(super) fn new(nic: &Arc<Nic>, kind: HwObject) -> Result<Self> {
        let value = nic.pools.lock().pool(kind).allocate().ok_or(ENOMEM)?;
        Ok(Self {
            nic: nic.clone(),
            value: value.try_into().map_err(|_| EOVERFLOW)?,
            kind,
        })
    }

    /// Remembers how the object was created, so that [`Nic::records`] lists it.
    pub(super) fn record(&self, record: ObjectInfo) -> Result {
        let mut pools = self.nic.pools.lock();
        let records = &mut pools.pool(self.kind).records;
        records.try_create_and_insert(self.value.into(), record, GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }
}

impl<T: Copy + Into<u32>> Drop for Index<T> {
    fn drop(&mut self) {
        let index = self.value.into();
        let mut pools = self.nic.pools.lock();
        let pool = pools.pool(self.kind);
        pool.records.remove(&index);
        pool.used.release_id(u32_as_usize(index));
    }
}

#[kunit_tests(cxiverbs_index)]
mod tests {
    use super::*;

    #[test]
    fn rotates_within_its_range() -> Result {
        let mut pool = IndexPool::new(1..4)?;
        assert_eq!([pool.allocate(), pool.allocate()], [Some(1), Some(2)]);
        pool.used.release_id(1);
        assert_eq!([pool.allocate(), pool.allocate()], [Some(3), Some(1)]);
        assert_eq!(pool.allocate(), None);
        assert_eq!(IndexPool::new(1..1)?.allocate(), None);
        Ok(())
    }
}
