// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Multicast groups, and the datagram PTEs that are in them.

use super::admin::{require, AdminResult};
use super::{Nic, LIMITS};
use crate::proto::admin::{AdminStatus, Empty, Multicast, Transport};

impl Nic {
    /// Executes `Multicast`: attaches a UD PTE to a multicast group, or detaches it.
    pub(super) fn change_multicast(&mut self, request: Multicast) -> AdminResult {
        let Multicast { pte, attach, mgid } = request;
        require(
            self.ptes.lookup(pte)?.transport == Transport::Ud,
            AdminStatus::Invalid,
        )?;
        if attach {
            let room = match self.multicast.get(&mgid) {
                Some(members) => {
                    members.contains(&pte) || members.len() < LIMITS.multicast_members.into()
                }
                None => self.multicast.len() < LIMITS.multicast_groups.into(),
            };
            require(room, AdminStatus::NoSpace)?;
            self.multicast.entry(mgid).or_default().insert(pte);
        } else {
            let members = self.multicast.get_mut(&mgid).ok_or(AdminStatus::NotFound)?;
            require(members.remove(&pte), AdminStatus::NotFound)?;
            if members.is_empty() {
                self.multicast.remove(&mgid);
            }
        }
        Ok(Empty {})
    }

    /// Takes a PTE out of every multicast group.
    pub(super) fn leave_multicast(&mut self, pte: u16) {
        self.multicast
            .retain(|_, members| !members.remove(&pte) || !members.is_empty());
    }

    /// Returns the endpoints in a multicast group, but for a `sender` on this NIC that blocks its
    /// own datagrams.
    pub(super) fn multicast_endpoints(&self, mgid: &[u8; 16], sender: Option<u32>) -> Vec<u32> {
        let members = self.multicast.get(mgid).into_iter().flatten();
        members
            .filter_map(|&pte| self.ptes.get(pte))
            .filter(|pte| !pte.block_loopback || Some(pte.endpoint) != sender)
            .map(|pte| pte.endpoint)
            .collect()
    }
}
