// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Matching an RDMA operation with a memory region, and checking its range and rights.

use super::target::{RequestError, Target};
use super::TGQ_LOOKAHEAD;
use crate::memory::Span;
use crate::nic::md::{MappedRange, Md};
use crate::nic::{trace, CompletionError, Nic};
use crate::packet::{Header, Kind};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::{FLUSH_PERSISTENT, FLUSH_WHOLE_REGION};
use crate::proto::counter::Counter;
use crate::proto::event::{DeviceBufferEvent, EventType, TargetEvent};
use crate::proto::key::Key;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;

impl Nic {
    /// Returns the memory that a request's rkey names, from the PTE's own list or else its domain.
    #[inline(always)]
    fn match_region(&self, target: &Target, nid: u16) -> Option<&MappedRange> {
        let key = Key::from_match_bits(target.match_bits)?;
        let pte = self.ptes.get(target.pte)?;
        if let Some(region) = (pte.lists.region(key)).filter(|region| region.entry.accepts(nid)) {
            return Some(&region.range);
        }
        // No two MDs of a domain have the same key.
        let has_key = |md: &&Md| md.domain == target.domain && md.key == key;
        let md = self
            .mds
            .get(pte.latest_md.get())
            .filter(has_key)
            .or_else(|| {
                let (index, md) = self.key_owner(target.domain, key.get()..=key.get())?;
                pte.latest_md.set(index);
                Some(md).filter(has_key)
            })?;
        let reachable = !md.detached && md.bound_pte.is_none_or(|serial| serial == target.serial);
        md.range.as_ref().filter(|_| reachable)
    }

    /// Checks the remote key, rights and range of an RDMA operation, and sets `spans` to the memory
    /// that it accesses. A failed check refuses the request, which ends a reliable connection.
    #[inline(always)]
    pub(super) fn find_region(
        &mut self,
        target: &Target,
        header: &Header,
        spans: &mut Vec<Span>,
    ) -> Result<(), RequestError> {
        spans.clear();
        let mut range = self.match_region(target, header.slid);
        if range.is_none() {
            self.process_tgq(target.pte, TGQ_LOOKAHEAD);
            range = self.match_region(target, header.slid);
        }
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

        let (needed, flush_flags) = match header.kind {
            Kind::ReadRequest => (Access::REMOTE_READ, 0),
            Kind::CompareSwap | Kind::FetchAdd => (Access::REMOTE_ATOMIC, 0),
            Kind::Flush => (Access::FLUSH_GLOBAL, header.extension.header_data),
            _ => (Access::REMOTE_WRITE, 0),
        };
        if !(range.access & target.access).contains(needed) || flush_flags & FLUSH_PERSISTENT != 0 {
            return Err(self.refuse_access(
                target,
                Counter::RxAccessDenied,
                ReturnCode::OpViolation,
                "the region or the PTE lacks the right",
            ));
        }
        let (address, len) = match flush_flags & FLUSH_WHOLE_REGION {
            0 => (header.address, header.length.into()),
            _ => (range.base, range.span.len),
        };
        let Some(offset) = range.offset_of(address, len) else {
            return Err(self.refuse_access(
                target,
                Counter::RxOutOfRange,
                ReturnCode::AddrOutOfRange,
                "the range is not inside the region",
            ));
        };
        spans.push(range.part(offset, len));
        Ok(())
    }

    /// Refuses an operation that had a DMA fault on its region's pages.
    pub(super) fn refuse_dma_fault(&mut self, target: &Target) -> RequestError {
        self.refuse_access(
            target,
            Counter::RxAccessDenied,
            ReturnCode::NoTranslation,
            "the region's pages are not mapped",
        )
    }

    /// Refuses an operation with a remote access error.
    #[cold]
    fn refuse_access(
        &mut self,
        target: &Target,
        counter: Counter,
        code: ReturnCode,
        why: &'static str,
    ) -> RequestError {
        let failure = CompletionError {
            status: Status::RemoteAccess,
            code,
            why,
        };
        self.refuse(target, counter, failure, Some(NotificationKind::PteAccess))
    }

    /// Posts the target event of a finished RDMA operation, if the region's list entry asks for
    /// one.
    #[inline(always)]
    pub(super) fn post_region_event(&mut self, target: &Target, header: &Header) {
        if (self.ptes.get(target.pte)).is_some_and(|pte| pte.lists.has_regions()) {
            self.post_entry_event(target, header);
        }
    }

    /// Does that for a PTE that has region entries.
    fn post_entry_event(&mut self, target: &Target, header: &Header) {
        let region = Key::from_match_bits(target.match_bits)
            .and_then(|key| self.ptes.get(target.pte)?.lists.region(key));
        let Some(region) =
            region.filter(|region| region.entry.success_event && region.entry.accepts(header.slid))
        else {
            return;
        };
        let event_type = match header.kind {
            Kind::Send | Kind::Write => EventType::Put,
            Kind::ReadRequest => EventType::Get,
            Kind::Flush => return,
            _ if header.extension.discard_result => EventType::Atomic,
            _ => EventType::FetchAtomic,
        };
        let event = TargetEvent {
            event_type,
            pte: target.pte,
            buffer_id: region.entry.buffer_id,
            ..self.message_event(target, header)
        };
        let remote_offset = header.address.wrapping_sub(region.range.base);
        let device_fields = DeviceBufferEvent {
            remote_offset,
            start: region.start.wrapping_add(remote_offset),
        };
        self.post_target_event(
            target.pte,
            target.eq,
            event,
            Some(device_fields),
            header.solicited,
        );
    }
}
