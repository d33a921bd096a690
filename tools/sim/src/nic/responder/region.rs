// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Matching an RDMA operation with a memory region, and checking its range and rights.

use super::{MessageHeader, Target, TransferError, TGQ_LOOKAHEAD};
use crate::memory::Span;
use crate::nic::md::MappedRange;
use crate::nic::{trace, CompletionError, Nic, Operation};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::{AtomicOp, FLUSH_PERSISTENT, FLUSH_WHOLE_REGION};
use crate::proto::counter::Counter;
use crate::proto::event::{DeviceBufferEvent, EventType, TargetEvent};
use crate::proto::key::Key;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;

impl Nic {
    /// Returns the memory that the message's key names, from the PTE's own list or else its domain.
    #[inline]
    fn match_region(&self, target: &Target, nid: u16) -> Option<MappedRange> {
        let key = Key::from_match_bits(target.match_bits)?;
        if let Some(region) = self
            .ptes
            .get(target.pte)?
            .lists
            .region(key)
            .filter(|region| region.entry.accepts(nid))
        {
            return Some(region.range);
        }
        let (_, md) = self.key_owner(target.domain, key.get()..=key.get())?;
        md.range.filter(|_| {
            md.key == key
                && !md.detached
                && md
                    .bound_pte
                    .is_none_or(|bound_pte| bound_pte == target.serial)
        })
    }

    /// Checks the key, rights and range of an RDMA operation whose length is not 0, and returns the
    /// memory that it accesses.
    #[inline]
    pub(crate) fn find_region(
        &mut self,
        target: &Target,
        header: &MessageHeader,
        operation: Operation,
    ) -> Result<Span, TransferError> {
        let command = header.command;
        let range = self.match_region(target, header.slid).or_else(|| {
            self.process_tgq(target.pte, TGQ_LOOKAHEAD);
            self.match_region(target, header.slid)
        });
        let Some(range) = range else {
            return Err(self.refuse_access(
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
            range.span.len,
            range.base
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
        if !(range.access & target.access).contains(needed) || flush_flags & FLUSH_PERSISTENT != 0 {
            return Err(self.refuse_access(
                target,
                Counter::RxAccessDenied,
                ReturnCode::OpViolation,
                "the region or the PTE lacks the right",
            ));
        }
        if flush_flags & FLUSH_WHOLE_REGION != 0 {
            return Ok(range.span);
        }
        range
            .at_address(command.remote_offset, command.request_len.into())
            .ok_or_else(|| {
                self.refuse_access(
                    target,
                    Counter::RxOutOfRange,
                    ReturnCode::AddrOutOfRange,
                    "the range is not inside the region",
                )
            })
    }

    /// Refuses an operation that had a DMA fault on its region's pages.
    pub(crate) fn refuse_dma_fault(&mut self, target: &Target) -> TransferError {
        self.refuse_access(
            target,
            Counter::RxAccessDenied,
            ReturnCode::NoTranslation,
            "the region's pages are not mapped",
        )
    }

    /// Refuses an operation with a remote access error.
    fn refuse_access(
        &mut self,
        target: &Target,
        counter: Counter,
        code: ReturnCode,
        why: &'static str,
    ) -> TransferError {
        let failure = CompletionError {
            status: Status::RemoteAccess,
            code,
            why,
        };
        self.refuse(target, counter, failure, Some(NotificationKind::PteAccess))
    }

    /// Posts the target event of a finished RDMA operation, if the region's list entry asks for
    /// one.
    #[inline]
    pub(crate) fn post_region_event(
        &mut self,
        target: &Target,
        header: &MessageHeader,
        operation: Operation,
    ) {
        let region = Key::from_match_bits(target.match_bits)
            .and_then(|key| self.ptes.get(target.pte)?.lists.region(key));
        let Some(region) =
            region.filter(|region| region.entry.success_event && region.entry.accepts(header.slid))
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
        let remote_offset = header.command.remote_offset.wrapping_sub(region.range.base);
        let device_fields = DeviceBufferEvent {
            remote_offset,
            start: region.start.wrapping_add(remote_offset),
        };
        self.post_target_event(
            target.pte,
            target.eq,
            event,
            Some(device_fields),
            header.command.solicited,
        );
    }
}
