// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Matching an RDMA operation with a region, and checking its range and rights.

use super::{Header, Stop, Target, CATCH_UP};
use crate::memory::Span;
use crate::nic::md::View;
use crate::nic::{trace, Failure, Nic, Operation};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::{AtomicOp, FLUSH_PERSISTENT, FLUSH_WHOLE_REGION};
use crate::proto::counter::Counter;
use crate::proto::event::{DeviceBufferEvent, EventType, TargetEvent};
use crate::proto::key::Key;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;

impl Nic {
    /// Returns what the key reaches through the PTE's own list, or else its domain's.
    #[inline]
    fn match_region(&self, target: &Target, nid: u16) -> Option<View> {
        let key = Key::from_match_bits(target.match_bits)?;
        if let Some(region) = self
            .ptes
            .get(target.pte)?
            .lists
            .region(key)
            .filter(|region| region.entry.accepts(nid))
        {
            return Some(region.view);
        }
        let (_, md) = self.key_owner(target.domain, key.get()..=key.get())?;
        md.view.filter(|_| {
            md.key == key && !md.detached && md.binder.is_none_or(|binder| binder == target.serial)
        })
    }

    /// Returns the bytes that an operation of non-zero length may touch.
    #[inline]
    pub(crate) fn find_region(
        &mut self,
        target: &Target,
        header: &Header,
        operation: Operation,
    ) -> Result<Span, Stop> {
        let command = header.command;
        let view = self.match_region(target, header.slid).or_else(|| {
            self.take_in(target.pte, CATCH_UP);
            self.match_region(target, header.slid)
        });
        let Some(view) = view else {
            return Err(self.deny(
                target,
                Counter::RxBadKey,
                ReturnCode::EntryNotFound,
                "no region has the key",
            ));
        };
        trace!(
            self,
            "pte {}: match bits {:#x} match a region of {} bytes at {:#x}",
            target.pte,
            target.match_bits,
            view.span.len,
            view.base
        );

        let needed = match operation {
            Operation::Send | Operation::Write => Access::REMOTE_WRITE,
            Operation::Read => Access::REMOTE_READ,
            Operation::Atomic { slot, fetch: false } if slot.op == AtomicOp::Swap => {
                Access::REMOTE_WRITE
            }
            Operation::Atomic { .. } => Access::REMOTE_ATOMIC,
            Operation::Flush => Access::FLUSH_GLOBAL,
        };
        let flush_flags = if operation == Operation::Flush {
            command.header_data
        } else {
            0
        };
        if !(view.access & target.access).contains(needed) || flush_flags & FLUSH_PERSISTENT != 0 {
            return Err(self.deny(
                target,
                Counter::RxAccessDenied,
                ReturnCode::OpViolation,
                "the region or the PTE lacks the right",
            ));
        }
        if flush_flags & FLUSH_WHOLE_REGION != 0 {
            return Ok(view.span);
        }
        view.at_address(command.remote_offset, command.request_len.into())
            .ok_or_else(|| {
                self.deny(
                    target,
                    Counter::RxOutOfRange,
                    ReturnCode::AddrOutOfRange,
                    "the range is not inside the region",
                )
            })
    }

    /// Refuses an operation on a region whose pages turn out to be out of reach.
    pub(crate) fn refuse_unmapped(&mut self, target: &Target) -> Stop {
        self.deny(
            target,
            Counter::RxAccessDenied,
            ReturnCode::NoTranslation,
            "the region's pages are not mapped",
        )
    }

    fn deny(
        &mut self,
        target: &Target,
        counter: Counter,
        code: ReturnCode,
        why: &'static str,
    ) -> Stop {
        let failure = Failure {
            status: Status::RemoteAccess,
            code,
            why,
        };
        self.refuse(target, counter, failure, Some(NotificationKind::PteAccess))
    }

    /// Gives the event for a finished operation, if the region's list entry asks for one.
    #[inline]
    pub(crate) fn report_region(&mut self, target: &Target, header: &Header, operation: Operation) {
        let region = Key::from_match_bits(target.match_bits)
            .and_then(|key| self.ptes.get(target.pte)?.lists.region(key));
        let Some(region) =
            region.filter(|region| region.entry.reports && region.entry.accepts(header.slid))
        else {
            return;
        };
        let event_type = match operation {
            Operation::Send | Operation::Write => EventType::Put,
            Operation::Read => EventType::Get,
            Operation::Atomic { fetch: false, .. } => EventType::Atomic,
            Operation::Atomic { fetch: true, .. } => EventType::FetchAtomic,
            Operation::Flush => return,
        };
        let event = TargetEvent {
            event_type,
            pte: target.pte,
            buffer_id: region.entry.buffer_id,
            ..self.message_event(target, header)
        };
        let remote_offset = header.command.remote_offset.wrapping_sub(region.view.base);
        let place = DeviceBufferEvent {
            remote_offset,
            start: region.start.wrapping_add(remote_offset),
        };
        self.post_target_event(
            target.pte,
            target.eq,
            event,
            Some(place),
            header.command.solicited,
        );
    }
}
