// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A SEND to a PTE that matches tags: matching its tag, and filling the buffer that has matched.

use std::sync::Arc;

use super::receive::{OVERRUN, SEARCH_COST};
use super::target::{RequestError, Target};
use super::TGQ_LOOKAHEAD;
use crate::memory::{CopyFault, ScatterList, Span};
use crate::nic::rendezvous::TagHeaders;
use crate::nic::tags::TagClaim;
use crate::nic::{CompletionError, Nic};
use crate::packet::{Header, Packet, Payload, SourceFault};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::MAX_MESSAGE;
use crate::proto::counter::Counter;
use crate::proto::event::TargetEvent;
use crate::proto::memory::Access;
use crate::proto::tag::{
    TagEvent, TagEventKind, TmhOpcode, MAX_RENDEZVOUS_REQUEST, RVH_SIZE, TMH_SIZE,
};

/// A message with the buffer that its tag matches.
#[derive(Clone)]
pub(super) struct Matched {
    claim: TagClaim,
    headers: TagHeaders,
}

/// What a message's first bytes have decided.
#[derive(Clone)]
pub(super) enum Arrival {
    /// It has no tag, and goes to a receive.
    NoTag,
    /// Its tag matches no buffer, so it goes to a receive. The list counts these references.
    Unexpected {
        _arriving: Arc<()>,
    },
    Matched(Matched),
}

impl Arrival {
    /// Returns the kind of its first event.
    pub(super) fn event_kind(&self) -> TagEventKind {
        match self {
            Self::NoTag => TagEventKind::NoTag,
            Self::Unexpected { .. } => TagEventKind::Unexpected,
            Self::Matched(_) => TagEventKind::Matched,
        }
    }
}

const TOO_SHORT: CompletionError = CompletionError {
    status: Status::LocalLength,
    code: ReturnCode::NoSpace,
    why: "the tagged buffer is too short",
};
const INCOMPLETE: CompletionError = CompletionError {
    status: Status::RendezvousIncomplete,
    ..TOO_SHORT
};

impl Nic {
    /// Reads the headers in a message's first burst, and looks for its buffer. That stays on the
    /// list until the burst has been executed.
    pub(super) fn match_tag(
        &mut self,
        target: &Target,
        packet: &Packet,
    ) -> Result<Arrival, RequestError> {
        let (len, mut headers) = (packet.payload.len(), TagHeaders::default());
        let start = packet.payload.slice(0..len.min(TMH_SIZE + RVH_SIZE));
        let start = start.into_bytes().map_err(RequestError::Source)?;
        headers.0[..start.len()].copy_from_slice(&start);
        // A rendezvous request that the device cannot serve is left to the owner.
        let served = match headers.opcode().filter(|_| len >= TMH_SIZE) {
            Some(TmhOpcode::Eager) => true,
            Some(TmhOpcode::Rendezvous) => {
                (TMH_SIZE + RVH_SIZE..=MAX_RENDEZVOUS_REQUEST).contains(&len)
                    && headers.length() <= MAX_MESSAGE
            }
            _ => return Ok(Arrival::NoTag),
        };
        self.process_tgq(target.list_pte, TGQ_LOOKAHEAD);
        let list = self
            .tag_list(target.list_pte)
            .ok_or(CompletionError::FLUSHED)?;
        let (claim, compared) = list.find(headers.tag());
        let arrival = match claim.filter(|_| served) {
            Some(claim) => Arrival::Matched(Matched { claim, headers }),
            None => Arrival::Unexpected {
                _arriving: list.begin_unexpected(),
            },
        };
        self.receive_cost += SEARCH_COST * compared as u64;
        Ok(arrival)
    }

    /// Executes a burst of a message that has matched, `offset` bytes into it. Returns `matched`
    /// again if more of the message is to come.
    pub(super) fn execute_matched(
        &mut self,
        target: &Target,
        matched: Matched,
        packet: &Packet,
        offset: u32,
        spans: &mut Vec<Span>,
    ) -> Result<Option<Matched>, RequestError> {
        let (header, len) = (&packet.header, packet.payload.len());
        let room = matched.claim.buffer.len();
        let rendezvous = matched.headers.opcode() == Some(TmhOpcode::Rendezvous);
        let reads = rendezvous && u64::from(matched.headers.length()) <= room;
        // An eager message leaves its TMH behind. A rendezvous that does not fit gives the owner
        // its request instead.
        let (part, to) = match (rendezvous, header.first) {
            (true, _) if reads => (0..0, 0),
            (true, _) => (0..room.min(len.into()) as u32, 0),
            (false, true) => (TMH_SIZE..len, 0),
            (false, false) => (0..len, offset - TMH_SIZE),
        };
        let end = to + part.len() as u32;
        let mut result =
            self.fill_tagged(target, &matched, packet.payload.slice(part), to, spans)?;
        if header.last {
            result = result.and_then(|()| self.invalidate_as_asked(target, header));
        }

        if let Some(list) = self.tag_list(target.list_pte).filter(|_| header.first) {
            list.take(&matched.claim, target.endpoint);
            self.count(target.pte, Counter::TagMatches, 1);
        }
        let ends = result.is_err() || (header.last && !reads);
        let outcome = result.and(if rendezvous && !reads {
            Err(INCOMPLETE)
        } else {
            Ok(())
        });
        let length = if reads { matched.headers.length() } else { end };
        let posted = !(header.first || ends)
            || self.post_match_event(target, header, &matched, ends, outcome.map(|()| length));
        result.map_err(|failure| self.refuse_matched(target, failure))?;
        if !posted {
            return Err(OVERRUN.into());
        }
        if !header.last {
            return Ok(Some(matched));
        }
        self.count_served(target, (offset + len).into());
        if reads {
            self.begin_rendezvous(target.pte, matched.claim, matched.headers);
        }
        Ok(None)
    }

    /// Copies `data` to `offset` of a tagged buffer. The outer error has the burst sent again, and
    /// the inner one completes the buffer.
    fn fill_tagged(
        &mut self,
        target: &Target,
        matched: &Matched,
        data: Payload,
        offset: u32,
        spans: &mut Vec<Span>,
    ) -> Result<Result<(), CompletionError>, RequestError> {
        let (buffer, end) = (&matched.claim.buffer, u64::from(offset + data.len()));
        if buffer.len() < end {
            return Ok(Err(TOO_SHORT));
        }
        if let Err(code) = self.resolve(target.domain, buffer, end, Access::LOCAL_WRITE, spans) {
            return Ok(Err(CompletionError::protection(code)));
        }
        let memory = &*self.memory;
        match data.copy_to(&ScatterList { memory, spans }, offset) {
            Ok(()) => Ok(Ok(())),
            Err(CopyFault::Source) => Err(RequestError::Source(SourceFault)),
            Err(CopyFault::Destination) => match self.page_fault(target, spans, offset, true) {
                Some(absent) => Err(absent),
                None => Ok(Err(CompletionError::protection(ReturnCode::NoTranslation))),
            },
        }
    }

    /// Refuses a message whose buffer has completed with `failure`, as one to a receive is.
    fn refuse_matched(&mut self, target: &Target, failure: CompletionError) -> RequestError {
        let (counter, status) = match failure.status {
            Status::LocalProtection => (Counter::LocalProtectionErrors, Status::RemoteOperation),
            _ => (Counter::RxInvalidRequest, Status::RemoteInvalid),
        };
        self.refuse(target, counter, CompletionError { status, ..failure }, None)
    }

    /// Posts the event of a message's first burst, or of the one that `ends` the use of its buffer.
    fn post_match_event(
        &mut self,
        target: &Target,
        header: &Header,
        matched: &Matched,
        ends: bool,
        length: Result<u32, CompletionError>,
    ) -> bool {
        if let Some(list) = self.tag_list(target.list_pte).filter(|_| ends) {
            list.finish(&matched.claim);
        }
        let headers = if header.first {
            matched.headers
        } else {
            TagHeaders::default()
        };
        let event = TargetEvent {
            buffer_id: matched.claim.buffer_id,
            auto_unlinked: ends,
            match_bits: headers.tag(),
            mlength: length.unwrap_or(0),
            status: length.map_or_else(|failure| failure.status, |_| Status::Success),
            return_code: length.map_or_else(|failure| failure.code, |_| ReturnCode::Ok),
            ..self.message_event(target, header)
        };
        let fields = TagEvent {
            context: headers.context(),
            kind: match (header.first, ends && length.is_ok()) {
                (true, true) => TagEventKind::MatchedAndDelivered,
                (true, false) => TagEventKind::Matched,
                (false, _) => TagEventKind::Delivered,
            },
            ..TagEvent::default()
        };
        self.post_tag_event(target.pte, target.list_pte, event, fields, header.solicited)
    }

    /// Posts the event of a receive that has taken a message of `kind`, and counts an unexpected one.
    pub(super) fn post_untagged_event(
        &mut self,
        target: &Target,
        event: TargetEvent,
        kind: TagEventKind,
        solicited: bool,
    ) -> bool {
        let counts = kind == TagEventKind::Unexpected && event.status == Status::Success;
        self.count(target.pte, Counter::TagUnexpected, counts.into());
        let list = self.tag_list(target.list_pte).filter(|_| counts);
        let fields = TagEvent {
            kind,
            sync_required: list.is_some_and(|list| list.end_unexpected()),
            ..TagEvent::default()
        };
        let event = TargetEvent {
            match_bits: 0,
            ..event
        };
        self.post_tag_event(target.pte, target.list_pte, event, fields, solicited)
    }
}
