// SPDX-License-Identifier: GPL-2.0

//! The indices of the device's objects, which the driver chooses.

use core::ops::Range;

use kernel::{id_pool::IdPool, num::casts::u32_as_usize, prelude::*, rbtree::RBTree, sync::Arc};

use super::Nic;
use crate::proto::admin::{CmdqCreate, DeviceInfo, EqCreate, PteCreate};
use crate::proto::{key::Vni, regs::doorbell, regs::GROUPS};

/// Once a process has lost its device, one plain page stands in for its doorbell page and its wake-up
/// page. A group's number, written to the one, must not read as a live state in the other.
const FIRST_GROUP: u32 = doorbell::ASLEEP + 1;

/// A kind of object.
#[derive(Clone, Copy)]
pub(super) enum HwObject {
    Group,
    Domain,
    Md,
    Eq,
    Pte,
    Cmdq,
}

/// How an object was created.
#[derive(Clone, Copy)]
pub(super) enum ObjectInfo {
    /// With its group and its VNI.
    Pte(PteCreate, u16, Vni),
    Cmdq(CmdqCreate),
    Eq(EqCreate),
}

/// Hands out the numbers of a range in rotation, so that one is reused late.
#[derive(Default)]
struct IndexPool {
    used: IdPool,
    range: Range<usize>,
    next: usize,
    /// How the objects were created, for the kinds that are ever listed.
    records: RBTree<u32, ObjectInfo>,
}

impl IndexPool {
    fn new(range: Range<usize>) -> Result<Self> {
        Ok(Self {
            used: IdPool::with_capacity(range.end, GFP_KERNEL)?,
            next: range.start,
            range,
            records: RBTree::new(),
        })
    }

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

/// A pool for each kind.
#[derive(Default)]
pub(super) struct IndexPools([IndexPool; 6]);

impl IndexPools {
    /// Lowers the device's limits to what its commands and BARs can hold, and makes their pools.
    pub(super) fn new(info: &mut DeviceInfo) -> Result<Self> {
        let pool = |first: u32, limit: &mut u32, max: u32| {
            *limit = max.min(*limit);
            IndexPool::new(u32_as_usize(first)..u32_as_usize(*limit))
        };
        // In the order of `HwObject`.
        Ok(Self([
            pool(FIRST_GROUP, &mut info.groups, GROUPS.try_into()?)?,
            pool(1, &mut info.domains, 1 << 16)?,
            pool(1, &mut info.mds, 1 << 24)?,
            pool(1, &mut info.eqs, 1 << 16)?,
            pool(1, &mut info.ptes, 1 << 16)?,
            pool(1, &mut info.cmdqs, 1 << 16)?,
        ]))
    }

    /// Returns the first record of a kind at an index or above it.
    fn record_from(&mut self, kind: HwObject, from: u32) -> Option<(u32, ObjectInfo)> {
        let cursor = self.pool(kind).records.cursor_lower_bound(&from)?;
        let (index, record) = cursor.current();
        Some((*index, *record))
    }

    #[expect(clippy::indexing_slicing, reason = "each kind has a pool")]
    fn pool(&mut self, kind: HwObject) -> &mut IndexPool {
        &mut self.0[kind as usize]
    }
}

impl Nic {
    /// Returns the records of a kind, by index. No lock is held between them.
    pub(super) fn records(&self, kind: HwObject) -> impl Iterator<Item = ObjectInfo> + '_ {
        let from = move |index| self.pools.lock().record_from(kind, index);
        core::iter::successors(from(0), move |(index, _)| from(index + 1)).map(|(_, record)| record)
    }
}

/// An index that is in use until this is dropped.
pub(super) struct Index<T: Copy + Into<u32>> {
    pub(super) nic: Arc<Nic>,
    pub(super) value: T,
    kind: HwObject,
}

impl<T: Copy + Into<u32> + TryFrom<usize>> Index<T> {
    /// Takes a free index, or fails with `ENOMEM`.
    pub(super) fn new(nic: &Arc<Nic>, kind: HwObject) -> Result<Self> {
        let value = nic.pools.lock().pool(kind).allocate().ok_or(ENOMEM)?;
        Ok(Self {
            nic: nic.clone(),
            value: value.try_into().map_err(|_| EOVERFLOW)?,
            kind,
        })
    }

    /// Adds the object to [`Nic::records`].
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
