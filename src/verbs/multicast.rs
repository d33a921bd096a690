// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that a QP is attached to.
//!
//! The RDMA core counts an attachment for each pair of GID and LID, and destroys the QP only when
//! each has been detached. The device knows a group by its GID alone, so the pairs are kept here.

use kernel::prelude::*;

use crate::hw;
use crate::rdma::Gid;

/// The GID and LID of each multicast group that a QP is attached to.
#[derive(Default)]
pub(super) struct McastGroups(KVec<(Gid, u16)>);

impl McastGroups {
    /// Records an attachment, and makes `pte` join the group `gid`.
    pub(super) fn attach(&mut self, pte: &hw::Pte, gid: &Gid, lid: u16) -> Result {
        if self.0.len() >= pte.nic().info().multicast_groups.into() {
            return Err(ENOMEM);
        }
        self.0.reserve(1, GFP_KERNEL_ACCOUNT)?;
        pte.multicast(*gid, true)?;
        Ok(self.0.push_within_capacity((*gid, lid))?)
    }

    /// Removes an attachment. `pte` leaves the group when no other attachment has the same GID.
    pub(super) fn detach(&mut self, pte: &hw::Pte, gid: &Gid, lid: u16) -> Result {
        let index = self.0.iter().position(|entry| *entry == (*gid, lid));
        self.0.remove(index.ok_or(EINVAL)?)?;
        if self.0.iter().all(|(other, _)| other != gid) {
            // If a failing device refuses, the PTE still leaves the group when it is destroyed.
            let _ = pte.multicast(*gid, false);
        }
        Ok(())
    }
}
