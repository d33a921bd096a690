// SPDX-License-Identifier: GPL-2.0

//! The indices of the device's objects, which the driver chooses.

use kernel::{id_pool::IdPool, num::casts::u32_as_usize, prelude::*, sync::Arc};

use super::Nic;
use crate::proto::{admin::DeviceInfo, regs::GROUPS};

/// A kind of object.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Group,
    Domain,
    Md,
    Eq,
    Pte,
    Cmdq,
}

/// Hands out the numbers from 1 to below a limit in rotation, so that one is reused late.
#[derive(Default)]
struct Pool {
    used: IdPool,
    limit: usize,
    next: usize,
}

impl Pool {
    fn new(limit: usize) -> Result<Self> {
        Ok(Self {
            used: IdPool::with_capacity(limit, GFP_KERNEL)?,
            limit,
            next: 1,
        })
    }

    fn take(&mut self) -> Option<usize> {
        let limit = self.limit;
        let starts = [self.next, 1].into_iter();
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
pub(super) struct Pools([Pool; 6]);

impl Pools {
    /// Lowers the device's limits to what its commands and BARs can hold, and makes their pools.
    pub(super) fn new(info: &mut DeviceInfo) -> Result<Self> {
        let pool = |limit: &mut u32, most: u32| {
            *limit = most.min(*limit);
            Pool::new(u32_as_usize(*limit))
        };
        // In the order of `Kind`.
        Ok(Self([
            pool(&mut info.groups, GROUPS.try_into()?)?,
            pool(&mut info.domains, 1 << 16)?,
            pool(&mut info.mds, 1 << 24)?,
            pool(&mut info.eqs, 1 << 16)?,
            pool(&mut info.ptes, 1 << 16)?,
            pool(&mut info.cmdqs, 1 << 16)?,
        ]))
    }

    fn of(&mut self, kind: Kind) -> &mut Pool {
        &mut self.0[kind as usize]
    }
}

/// An index that is in use until this is dropped.
pub(super) struct Index<T: Copy + Into<u32>> {
    pub(super) nic: Arc<Nic>,
    pub(super) value: T,
    kind: Kind,
}

impl<T: Copy + Into<u32> + TryFrom<usize>> Index<T> {
    /// Takes a free index, or fails with `ENOMEM`.
    pub(super) fn new(nic: &Arc<Nic>, kind: Kind) -> Result<Self> {
        let value = nic.pools.lock().of(kind).take().ok_or(ENOMEM)?;
        Ok(Self {
            nic: nic.clone(),
            value: value.try_into().map_err(|_| EOVERFLOW)?,
            kind,
        })
    }
}

impl<T: Copy + Into<u32>> Drop for Index<T> {
    fn drop(&mut self) {
        let index = u32_as_usize(self.value.into());
        self.nic.pools.lock().of(self.kind).used.release_id(index);
    }
}

#[kunit_tests(cxiverbs_index)]
mod tests {
    use super::*;

    #[test]
    fn rotates_below_the_limit_and_skips_zero() -> Result {
        let mut pool = Pool::new(4)?;
        assert_eq!([pool.take(), pool.take()], [Some(1), Some(2)]);
        pool.used.release_id(1);
        assert_eq!([pool.take(), pool.take()], [Some(3), Some(1)]);
        assert_eq!(pool.take(), None);
        assert_eq!(Pool::new(0)?.take(), None);
        Ok(())
    }
}
