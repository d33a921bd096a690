// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The objects that a request is executed with, and how it is refused.

use crate::memory::{ScatterList, Span};
use crate::nic::accept::Accepted;
use crate::nic::paging::Side;
use crate::nic::{trace, CompletionError, Nic};
use crate::packet::{Header, Kind, SourceFault};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{HeaderKind, ReturnCode, Status};
use crate::proto::counter::Counter;
use crate::proto::event::TargetEvent;
use crate::proto::key::VNI_MASK;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;
use crate::proto::tag::TagEventKind;
use crate::SECOND;

/// Why a request's packets were not executed.
#[derive(Clone, Copy, Debug)]
pub(super) enum RequestError {
    /// No receive matched. It has the code of the PTE's RNR timer.
    ReceiverNotReady(u8),
    /// The PTE is waiting for an absent page. It has the same code.
    PageAbsent(u8),
    /// An error that no retry can cure.
    Failed(CompletionError),
    /// Their data is not in the requester's memory after all.
    Source(SourceFault),
}

impl From<CompletionError> for RequestError {
    fn from(failure: CompletionError) -> Self {
        Self::Failed(failure)
    }
}

/// The PTE that has accepted a request, with the domain, receive list and EQ that the request uses.
/// It is looked up again for each burst, since any of them may have gone.
#[derive(Default)]
pub(super) struct Target {
    pub(super) pte: u16,
    pub(super) serial: u64,
    /// The account of its traffic.
    pub(super) account: u16,
    pub(super) endpoint: u32,
    pub(super) transport: Transport,
    pub(super) access: Access,
    pub(super) pkey_index: u8,
    dlid_path_bits: u8,
    /// The request's, with the VNI filled in.
    pub(super) match_bits: u64,
    /// The domain of regions and keys.
    pub(super) domain: u16,
    /// The PTE that holds the receives, and the EQ of their events.
    pub(super) list_pte: u16,
    pub(super) eq: u16,
    /// That PTE matches tags.
    pub(super) matches_tags: bool,
    /// For a SEND to such a PTE that goes to a receive, what its event says.
    pub(super) tag_event: Option<TagEventKind>,
    /// The request is the PTE's own: it is an RC PTE that is connected to itself.
    is_requester: bool,
}

impl Nic {
    /// Sets `target` to that of a request that a PTE has accepted. An XRC request that names no SRQ
    /// of its domain is refused.
    #[inline(always)]
    pub(super) fn find_target(
        &mut self,
        accepted: Accepted,
        header: &Header,
        target: &mut Target,
    ) -> Result<(), RequestError> {
        let index = accepted.pte;
        let pte = self.ptes.get(index).ok_or(CompletionError::FLUSHED)?;
        let vni = pte.profile.vni.get();
        *target = Target {
            pte: index,
            serial: pte.serial,
            account: pte.profile.account,
            endpoint: pte.endpoint,
            transport: pte.transport,
            access: pte.attributes.access,
            pkey_index: accepted.pkey_index,
            dlid_path_bits: accepted.dlid_path_bits,
            match_bits: (header.extension.match_bits & !VNI_MASK) | u64::from(vni),
            domain: pte.domain,
            list_pte: if pte.shared == 0 { index } else { pte.shared },
            eq: pte.eq,
            matches_tags: pte.shares_tags,
            tag_event: None,
            is_requester: pte.transport == Transport::Rc
                && (header.slid, header.source_qp) == (header.dlid, pte.endpoint),
        };
        if target.matches_tags {
            target.eq = self.ptes.get(pte.shared).map_or(0, |shared| shared.eq);
        }
        if target.transport == Transport::XrcTarget {
            let shared = self
                .ptes
                .get(header.srq)
                .filter(|pte| pte.xrc_domain == target.domain && pte.state != PteState::Error);
            let Some(shared) = shared else {
                return Err(self.refuse_invalid(
                    target,
                    ReturnCode::PtlteNotFound,
                    "the XRC domain has no such shared PTE",
                ));
            };
            (target.domain, target.eq) = (shared.domain, shared.eq);
            target.list_pte = header.srq as u16;
        }
        Ok(())
    }

    /// Counts a message that a target has served.
    #[inline(always)]
    pub(super) fn count_served(&mut self, target: &Target, bytes: u64) {
        self.count_received(target.account, bytes);
        self.count_in_set(target.pte, Counter::RxMessages, 1);
        self.count_in_set(target.pte, Counter::RxBytes, bytes);
    }

    /// Returns the code of the time that a target asks its peer to wait after an RNR NAK.
    pub(super) fn rnr_timer(&self, target: &Target) -> u8 {
        (self.ptes.get(target.pte)).map_or(0, |pte| pte.attributes.min_rnr_timer)
    }

    /// Examines `spans`, which had a DMA fault at or after `offset`. Returns the error that has the
    /// request tried again if a page is absent and may yet come.
    #[cold]
    pub(super) fn page_fault(
        &mut self,
        target: &Target,
        spans: &[Span],
        offset: u32,
        write: bool,
    ) -> Option<RequestError> {
        let memory = &*self.memory;
        let absent = ScatterList { memory, spans }.absent_pages(offset, write);
        self.wait_for_pages(target.pte, Side::Responder, absent)
            .then(|| RequestError::PageAbsent(self.rnr_timer(target)))
    }

    /// Counts a message that a PTE has accepted but cannot execute, and returns its error. An RC or
    /// XRC PTE goes into error, with notification `event`.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        target: &Target,
        counter: Counter,
        failure: CompletionError,
        event: Option<NotificationKind>,
    ) -> RequestError {
        trace!(self, "pte {}: message refused with {failure}", target.pte);
        self.count_failure(target.account, counter);
        self.count_in_set(target.pte, counter, 1);
        if matches!(target.transport, Transport::Rc | Transport::XrcTarget) {
            self.fail_target(target, event);
        }
        RequestError::Failed(failure)
    }

    /// Puts a target's PTE in error. One that is its own requester goes there on its NAK instead,
    /// so that the request gets its status and is not flushed.
    pub(super) fn fail_target(&mut self, target: &Target, event: Option<NotificationKind>) {
        match event {
            _ if !target.is_requester => self.fail_pte(target.pte, event),
            Some(event) => self.notify_pte(target.pte, event),
            None => {}
        }
    }

    /// Refuses a message with a remote invalid request error.
    pub(super) fn refuse_invalid(
        &mut self,
        target: &Target,
        code: ReturnCode,
        why: &'static str,
    ) -> RequestError {
        let failure = CompletionError {
            status: Status::RemoteInvalid,
            code,
            why,
        };
        self.refuse(
            target,
            Counter::RxInvalidRequest,
            failure,
            Some(NotificationKind::PteInvalidRequest),
        )
    }

    /// Returns a successful target event with only the time and the endpoint filled in.
    pub(in crate::nic) fn base_event(&self, endpoint: u32) -> TargetEvent {
        TargetEvent {
            timestamp_ns: (self.now % SECOND) as u32,
            timestamp_sec: (self.now / SECOND % 4) as u8,
            timestamp: self.now,
            endpoint,
            ..Default::default()
        }
    }

    /// Returns a successful target event for a message, without the list entry's fields.
    #[inline]
    pub(super) fn message_event(&self, target: &Target, header: &Header) -> TargetEvent {
        let extension = &header.extension;
        TargetEvent {
            header_data: extension.header_data,
            initiator: header.slid.into(),
            match_bits: target.match_bits,
            vni: (target.match_bits & VNI_MASK) as u16,
            mlength: header.length,
            rlength: header.length,
            source: header.source_qp,
            pkey_index: target.pkey_index,
            sl: header.sl,
            dlid_path_bits: target.dlid_path_bits,
            header_kind: extension.header_kind,
            rdma: header.kind == Kind::Write && extension.header_kind != HeaderKind::Plain,
            ..self.base_event(target.endpoint)
        }
    }
}
