// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The second half of a rendezvous: the target gets what the put did not bring.
//!
//! The device begins that get itself if it can, and otherwise leaves it to the PTE's owner.

use super::initiator::{Data, Pending, Request};
use super::list::{Claim, Entry, Origin};
use super::stream::Message;
use crate::nic::Nic;
use crate::packet::portals::Operation;
use crate::proto::layout::Layout;
use crate::proto::portals::command::{Dfa, Reporting};
use crate::proto::portals::event::{EventKind, PortalEvent, RendezvousUserPtr};
use crate::proto::portals::{PID_BITS, RENDEZVOUS_INDEX};

/// The match bits that the get takes over from the put.
const KEPT_MATCH_BITS: u64 = 0xffff << 48;
/// Where a match id has its PID.
const PID_SHIFT: u32 = 32 - PID_BITS;

impl Nic {
    /// Reports that `entry` has taken a rendezvous, of which `eager` bytes have come, and begins
    /// the get of the rest of its `claim`.
    pub(super) fn fetch_rest(
        &mut self,
        entry: &Entry,
        put: &Message,
        origin: Origin,
        claim: &Claim,
        eager: u32,
    ) {
        let command = &entry.command;
        let Some(pte) = self.portals.ptes.get(command.pte) else {
            return;
        };
        let (lni, eq, eager) = (pte.lni, pte.eq, eager.min(claim.length));
        let (nid, pid) = (
            origin.nid.into(),
            (put.portals.initiator >> PID_SHIFT) as u16,
        );
        let (rendezvous_id, buffer_id) = (put.portals.rendezvous_id, command.buffer_id);
        let base = u64::from(put.portals.use_offset_for_get) * put.remote_offset;
        let mut get = Message {
            remote_offset: base + u64::from(eager),
            length: claim.length - eager,
            match_bits: (put.match_bits & KEPT_MATCH_BITS) | u64::from(rendezvous_id),
            header_data: put.header_data,
            ..Message::default()
        };
        (get.portals.operation, get.portals.pid) = (Operation::Get, pid);
        get.portals.index = RENDEZVOUS_INDEX;
        get.portals.initiator =
            (u32::from(put.portals.pid) << PID_SHIFT) | u32::from(origin.own_nid);
        let [user_ptr] = RendezvousUserPtr {
            nid,
            pid,
            pte: command.pte,
            rendezvous_id,
            buffer_id,
        }
        .encode();
        let start = claim.start + u64::from(eager);

        let profile = (self.portals.lnis.get(lni)).and_then(|lni| lni.profile_in(origin.vni));
        let request = profile.map(|profile| Request {
            lni,
            nid,
            profile,
            message: get,
            data: Data::None,
            first_operand: None,
            pending: Pending {
                eq,
                counting: entry.counting,
                reporting: Reporting {
                    count_reply: command.count_arrival,
                    ..Reporting::default()
                },
                user_ptr,
                result: start,
                ..Pending::default()
            },
        });
        let request = request.filter(|request| self.can_begin(request));
        let index_high = RENDEZVOUS_INDEX >> 5;
        let [dfa] = Dfa {
            pid,
            index_high,
            nid,
        }
        .encode();
        let event = PortalEvent {
            kind: EventKind::Rendezvous,
            initiator: dfa as u32,
            get_issued: request.is_some(),
            match_bits: get.match_bits,
            buffer_id,
            mlength: eager,
            remote_offset: get.remote_offset,
            start,
            ..put.event(command.pte, origin.vni)
        };
        self.post_long(eq, event);
        if let Some(mut request) = request {
            request.pending.transfer = Some(self.begin_transfer(command, 1));
            self.begin(request);
        }
    }
}
