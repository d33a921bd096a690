// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Matching a message with a posted receive, and completing that receive.

use super::target::{RequestError, Target};
use super::TGQ_LOOKAHEAD;
use crate::memory::Span;
use crate::nic::list::ReceiveEntry;
use crate::nic::{trace, Buffer, CompletionError, Nic, ReceiveClaim};
use crate::packet::{Header, Kind};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{HeaderKind, ReturnCode, Status};
use crate::proto::command::GRH_SIZE;
use crate::proto::counter::Counter;
use crate::proto::event::{DeviceBufferEvent, Event, TargetEvent};
use crate::proto::key::VNI_MASK;
use crate::proto::layout::Layout;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;

/// The bytes that a sender is charged for each receive that its message does not match.
pub(super) const SEARCH_COST: u64 = 32;
/// What a requester is told if its message's event is lost.
pub(super) const OVERRUN: CompletionError = CompletionError {
    status: Status::RemoteOperation,
    code: ReturnCode::Dropped,
    why: "the target's EQ has overrun",
};

impl Target {
    /// Returns how many bytes of its receive a message takes up, with a datagram's GRH.
    fn receive_length(&self, header: &Header) -> u32 {
        header.length + GRH_SIZE * u32::from(self.transport.is_datagram())
    }
}

/// Returns the extra event fields of a receive whose buffer is named by device address, if it is.
fn device_buffer_fields(receive: &ReceiveEntry) -> Option<DeviceBufferEvent> {
    match receive.buffer {
        Buffer::Device { addr, .. } => Some(DeviceBufferEvent {
            remote_offset: 0,
            start: addr,
        }),
        _ => None,
    }
}

impl Nic {
    /// Returns the position of the receive that a new message matches, executing waiting target
    /// commands if none does. Each receive passed over shortens the sender's turn.
    #[inline]
    pub(super) fn match_receive(&mut self, target: &Target, header: &Header) -> Option<usize> {
        // The key of a WRITE with immediate is its region's.
        let match_bits = if header.kind == Kind::Write {
            target.match_bits & VNI_MASK
        } else {
            target.match_bits
        };
        let find = |nic: &mut Self| {
            let list_pte = nic
                .ptes
                .get(target.list_pte)
                .filter(|list_pte| list_pte.state != PteState::Error)?;
            let position = list_pte.lists.match_receive(match_bits, header.slid);
            nic.receive_cost +=
                SEARCH_COST * position.unwrap_or(list_pte.lists.receives.len()) as u64;
            position
        };
        find(self).or_else(|| {
            // The list is searched again only if a command has been waiting to change it.
            self.process_tgq(target.list_pte, 1).then(|| {
                self.process_tgq(target.list_pte, TGQ_LOOKAHEAD - 1);
                find(self)
            })?
        })
    }

    /// Counts a message that found no receive, and returns the receiver-not-ready (RNR) error.
    pub(super) fn rnr_nak(&mut self, target: &Target) -> RequestError {
        trace!(
            self,
            "pte {}: match bits {:#x} match no receive",
            target.pte,
            target.match_bits
        );
        self.count(target.pte, Counter::RxNoReceive, 1);
        self.peers.sweep(self.now);
        RequestError::ReceiverNotReady(self.rnr_timer(target))
    }

    /// Reserves a receive for the later packets of a message.
    pub(super) fn claim_receive(
        &mut self,
        target: &Target,
        position: usize,
    ) -> Option<ReceiveClaim> {
        Some(
            self.ptes
                .get_mut(target.list_pte)?
                .lists
                .receives
                .get_mut(position)?
                .claim(),
        )
    }

    /// Returns the position of the receive that a message has reserved, unless it has been flushed.
    pub(super) fn claimed_receive(&self, target: &Target, claim: &ReceiveClaim) -> Option<usize> {
        self.ptes.get(target.list_pte)?.lists.find_claimed(claim)
    }

    /// Checks a receive's buffer, and sets `spans` to the part that the message fills. A buffer
    /// that is too short or not accessible completes in error.
    #[inline]
    pub(super) fn resolve_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        spans: &mut Vec<Span>,
    ) -> Result<(), RequestError> {
        let len = target.receive_length(header).into();
        let list_pte = self.ptes.get(target.list_pte);
        let Some((list_pte, receive)) =
            list_pte.and_then(|list_pte| Some((list_pte, list_pte.lists.receives.get(position)?)))
        else {
            return Err(self.rnr_nak(target));
        };
        if receive.buffer.len() < len {
            let failure = CompletionError {
                status: Status::LocalLength,
                code: ReturnCode::NoSpace,
                why: "the receive is too short",
            };
            self.complete_receive(target, header, position, Err(failure));
            return Err(self.refuse(
                target,
                Counter::RxInvalidRequest,
                CompletionError {
                    status: Status::RemoteInvalid,
                    ..failure
                },
                None,
            ));
        }
        self.resolve(
            list_pte.domain,
            &receive.buffer,
            len,
            Access::LOCAL_WRITE,
            spans,
        )
        .map_err(|code| self.fail_receive(target, header, position, code))
    }

    /// Completes a receive with a local protection error, and puts any PTE but an RU one in error.
    /// Returns the error for the requester.
    #[cold]
    pub(super) fn fail_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        code: ReturnCode,
    ) -> RequestError {
        let failure = CompletionError::protection(code);
        self.complete_receive(target, header, position, Err(failure));
        if target.transport != Transport::Ru {
            self.fail_target(target, None);
        }
        self.refuse(
            target,
            Counter::LocalProtectionErrors,
            CompletionError {
                status: Status::RemoteOperation,
                ..failure
            },
            None,
        )
    }

    /// Completes a receive whose data is in place, after any invalidation that the message asks
    /// for.
    #[inline]
    pub(super) fn finish_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
    ) -> Result<(), RequestError> {
        if let Err(failure) = self.invalidate_as_asked(target, header) {
            self.complete_receive(target, header, position, Err(failure));
            return Err(self.refuse_invalid(target, failure.code, failure.why));
        }
        let posted = self.complete_receive(target, header, position, Ok(()));
        posted.then_some(()).ok_or(OVERRUN.into())
    }

    /// Invalidates the key that a Send with Invalidate names. Other messages need nothing.
    #[inline]
    pub(super) fn invalidate_as_asked(
        &mut self,
        target: &Target,
        header: &Header,
    ) -> Result<(), CompletionError> {
        if header.extension.header_kind == HeaderKind::Invalidate {
            let key = header.extension.header_data;
            let md = self.find_invalidable(target.domain, key, Some(target.serial));
            self.invalidate_md(md.map_err(|failure| CompletionError {
                status: Status::RemoteInvalid,
                ..failure
            })?);
        }
        Ok(())
    }

    /// Unlinks a receive, posts its event with `result`, and checks the SRQ limit. Returns `false`
    /// if the EQ has overrun.
    #[inline]
    fn complete_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        result: Result<(), CompletionError>,
    ) -> bool {
        let Some(lists) = self
            .ptes
            .get_mut(target.list_pte)
            .map(|list_pte| &mut list_pte.lists)
        else {
            return false;
        };
        let Some(receive) = lists.receives.remove(position) else {
            return false;
        };
        trace!(
            self,
            "pte {}: match bits {:#x} match receive {} of pte {}",
            target.pte,
            target.match_bits,
            receive.entry.buffer_id,
            target.list_pte
        );
        let low = lists.receives.len() < lists.limit as usize;
        let mut event = TargetEvent {
            pte: target.list_pte,
            buffer_id: receive.entry.buffer_id,
            auto_unlinked: true,
            mlength: target.receive_length(header),
            grh: target.transport.is_datagram() && header.grh.is_some(),
            ..self.message_event(target, header)
        };
        if let Err(failure) = result {
            (event.status, event.return_code, event.mlength) = (failure.status, failure.code, 0);
        }
        let posted = match target.tag_event {
            Some(kind) => self.post_untagged_event(target, event, kind, header.solicited),
            None if result.is_ok() && !receive.entry.success_event => true,
            None => {
                let fields = device_buffer_fields(&receive);
                self.post_target_event(target.pte, target.eq, event, fields, header.solicited)
            }
        };
        if low {
            self.check_srq_limit(target.list_pte);
        }
        posted
    }

    /// Executes an SRQ's waiting target commands. If it still has fewer receives than its limit,
    /// this sends the SRQ Limit Reached event and clears the limit.
    fn check_srq_limit(&mut self, list_pte: u16) {
        self.process_tgq(list_pte, TGQ_LOOKAHEAD);
        let lists = self
            .ptes
            .get_mut(list_pte)
            .map(|list_pte| &mut list_pte.lists);
        if let Some(lists) = lists.filter(|lists| lists.receives.len() < lists.limit as usize) {
            lists.limit = 0;
            self.notify_pte(list_pte, NotificationKind::SharedLimit);
        }
    }

    /// Completes a receive with a flush error, because its PTE is in error. An SRQ's gets no event.
    pub(in crate::nic) fn flush_receive(&mut self, index: u16, receive: &ReceiveEntry) {
        let Some(pte) = self
            .ptes
            .get(index)
            .filter(|pte| pte.transport != Transport::Shared)
        else {
            return;
        };
        let event = TargetEvent {
            pte: index,
            buffer_id: receive.entry.buffer_id,
            auto_unlinked: true,
            vni: pte.profile.vni.get(),
            status: CompletionError::FLUSHED.status,
            return_code: CompletionError::FLUSHED.code,
            ..self.base_event(pte.endpoint)
        };
        self.post_target_event(index, pte.eq, event, device_buffer_fields(receive), true);
    }

    /// Posts a target event, with Cassini's `device_fields` if there are any. If the EQ has
    /// overrun, it puts the PTE in error and returns `false`.
    #[inline]
    pub(super) fn post_target_event(
        &mut self,
        pte: u16,
        eq: u16,
        event: TargetEvent,
        device_fields: Option<DeviceBufferEvent>,
        solicited: bool,
    ) -> bool {
        trace!(
            self,
            "pte {pte}: event {:?} of {} bytes on eq {eq}: {:?}",
            event.event_type,
            event.mlength,
            event.status
        );
        let mut slot = Event::Target(event).encode();
        if let Some(device_fields) = device_fields {
            let cassini = TargetEvent {
                source: 0,
                pkey_index: 0,
                sl: 0,
                header_kind: HeaderKind::Plain,
                rdma: false,
                grh: false,
                timestamp: 0,
                ..event
            };
            slot = Event::Target(cassini).encode();
            device_fields.encode_into(&mut slot);
        }
        let posted = eq == 0
            || self.post_pte_event(pte, eq, &slot, solicited || event.status != Status::Success);
        if !posted {
            self.fail_pte(pte, Some(NotificationKind::PteFatal));
        }
        posted
    }
}
