// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that a QP is attached to.
//!
//! The core counts an attachment for each pair of GID and LID, and destroys the QP only when each has
//! been detached. If one stayed, it would free what the QP's events refer to, and keep the QP. So
//! the layer keeps the pairs, and a driver cannot refuse to detach.

use kernel::prelude::*;

use super::Gid;

/// The GID and LID of each multicast group that a QP is attached to.
#[derive(Default)]
pub(super) struct McastGroups(KVec<(Gid, u16)>);

impl McastGroups {
    /// Calls `join` and records the multicast attachment, unless the QP has `limit` already.
    pub(super) fn attach(
        &mut self,
        gid: &Gid,
        lid: u16,
        limit: u32,
        join: impl FnOnce() -> Result,
    ) -> Result {
        if self.0.len() >= limit as usize {
            return Err(if limit == 0 { EOPNOTSUPP } else { ENOMEM });
        }
        self.0.reserve(1, GFP_KERNEL_ACCOUNT)?;
        join()?;
        Ok(self.0.push_within_capacity((*gid, lid))?)
    }

    /// Removes an attachment, and returns whether it was the last with its GID.
    pub(super) fn detach(&mut self, gid: &Gid, lid: u16) -> Result<bool> {
        let index = self.0.iter().position(|entry| *entry == (*gid, lid));
        self.0.remove(index.ok_or(EINVAL)?)?;
        Ok(self.0.iter().all(|(other, _)| other != gid))
    }
}

#[kunit_tests(cxiverbs_rdma_multicast)]
mod tests {
    use super::*;

    #[test]
    fn each_attachment_is_detached_once() {
        let (mut groups, gid) = (McastGroups::default(), [0xff; 16]);
        assert_eq!(groups.attach(&gid, 1, 0, || Ok(())), Err(EOPNOTSUPP));
        assert_eq!(groups.attach(&gid, 1, 2, || Err(EIO)), Err(EIO));
        let attached = [1, 2, 3].map(|lid| groups.attach(&gid, lid, 2, || Ok(())));
        assert_eq!(attached, [Ok(()), Ok(()), Err(ENOMEM)]);
        let detached = [1, 1, 2].map(|lid| groups.detach(&gid, lid));
        assert_eq!(detached, [Ok(false), Err(EINVAL), Ok(true)]);
    }
}
