// SPDX-License-Identifier: GPL-2.0

//! Who has each process id (PID) of a NIC. A message is addressed to a PID within its VNI.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

use super::require;
use crate::hw::portals::Lni;
use crate::proto::{key::Vni, portals::PID_ANY};
use crate::service::{Charge, Grant, Quota, Resource};

/// The most PIDs that are taken on a NIC, in all VNIs.
const MAX_PIDS: u32 = 1 << 14;

/// A PID that an LNI has taken.
struct Entry {
    /// The LNI's index.
    owner: u16,
    /// It is only reserved, and has no domain yet.
    reserved: bool,
    _charge: Charge,
}

/// The PIDs that are taken, by VNI and PID.
type Taken = RBTree<(u16, u16), Entry>;

/// A NIC's table of PIDs.
#[pin_data]
pub(super) struct Pids {
    #[pin]
    taken: Mutex<Taken>,
    quota: Arc<Quota>,
}

impl Pids {
    /// Creates a table in which all PIDs are free.
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            taken <- new_mutex!(RBTree::new()),
            quota: Quota::for_device(MAX_PIDS)?,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Reserves `count` consecutive PIDs in the VNI of `grant` for `lni`, and returns the first.
    ///
    /// That is `first`, or the lowest that will do if `first` is [`PID_ANY`].
    pub(super) fn reserve(&self, lni: &Lni, grant: &Grant, first: u16, count: u16) -> Result<u16> {
        self.take(lni, grant, first, count, true)
    }

    /// Takes one PID for a domain: `pid` if it is free or `lni` has reserved it, or the lowest free
    /// one for [`PID_ANY`].
    pub(super) fn acquire(&self, lni: &Lni, grant: &Grant, pid: u16) -> Result<u16> {
        if let Some(entry) = self.taken.lock().get_mut(&(grant.vni().get(), pid)) {
            if entry.reserved && entry.owner == lni.index() {
                entry.reserved = false;
                return Ok(pid);
            }
        }
        self.take(lni, grant, pid, 1, false)
    }

    /// Takes `count` consecutive free PIDs, and charges each as a domain. It takes all or none.
    fn take(
        &self,
        lni: &Lni,
        grant: &Grant,
        first: u16,
        count: u16,
        reserved: bool,
    ) -> Result<u16> {
        require((1..=PID_ANY).contains(&count))?;
        let quota = grant.quota(Resource::Domains)?;
        let mut parts = KVec::new();
        for _ in 0..count {
            let charge = Charge::new(Some(quota), Some(&self.quota), 1)?;
            let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
            parts.push((charge, node), GFP_KERNEL_ACCOUNT)?;
        }

        let mut taken = self.taken.lock();
        // A revocation releases the LNI's PIDs under this lock, after it has marked the LNI.
        if lni.is_revoked() {
            return Err(EPERM);
        }
        let (vni, owner) = (grant.vni().get(), lni.index());
        let first = find_free(first, count, |pid| taken.get(&(vni, pid)).is_none())?;
        for (pid, (_charge, node)) in (first..).zip(parts) {
            let entry = Entry {
                owner,
                reserved,
                _charge,
            };
            taken.insert(node.into_node((vni, pid), entry));
        }
        Ok(first)
    }

    /// Frees a PID, unless `lni` has lost it in a revocation.
    pub(super) fn release(&self, lni: &Lni, vni: Vni, pid: u16) {
        let (mut taken, key) = (self.taken.lock(), (vni.get(), pid));
        if taken
            .get(&key)
            .is_some_and(|entry| entry.owner == lni.index())
        {
            taken.remove(&key);
        }
    }

    /// Frees all the PIDs of `lni`.
    pub(super) fn release_all(&self, lni: &Lni) {
        let mut taken = self.taken.lock();
        let mut cursor = taken.cursor_front_mut();
        while let Some(at) = cursor {
            cursor = match at.current().1.owner == lni.index() {
                true => at.remove_current().0,
                false => at.move_next(),
            };
        }
    }
}

/// Returns the first of `count` consecutive PIDs that are free: `first`, or the lowest such for
/// [`PID_ANY`].
fn find_free(first: u16, count: u16, is_free: impl Fn(u16) -> bool) -> Result<u16> {
    if first != PID_ANY {
        let end = first.checked_add(count).filter(|&end| end <= PID_ANY);
        return (first..end.ok_or(EINVAL)?)
            .all(is_free)
            .then_some(first)
            .ok_or(EEXIST);
    }
    let mut start = 0;
    for pid in 0..PID_ANY {
        if !is_free(pid) {
            start = pid + 1;
        } else if pid + 1 - start == count {
            return Ok(start);
        }
    }
    Err(ENOSPC)
}

#[kunit_tests(cxiverbs_native_pids)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_pids_avoids_those_that_are_taken() {
        let find = |first, count| find_free(first, count, |pid| pid != 0 && pid != 3);
        assert_eq!([find(PID_ANY, 2), find(PID_ANY, 3)], [Ok(1), Ok(4)]);
        assert_eq!(
            [find(PID_ANY, 507), find(PID_ANY, 508)],
            [Ok(4), Err(ENOSPC)]
        );
        assert_eq!([find(1, 2), find(1, 3)], [Ok(1), Err(EEXIST)]);
        assert_eq!([find(510, 1), find(510, 2)], [Ok(510), Err(EINVAL)]);
        assert_eq!(find(u16::MAX, 1), Err(EINVAL));
    }
}
