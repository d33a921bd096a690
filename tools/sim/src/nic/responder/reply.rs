// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a responder sends: the answers to READs and atomics, then an ACK or a NAK.

use super::target::RequestError;
use super::{Responder, ResponderId, Rules};
use crate::memory::Span;
use crate::nic::accept::Accepted;
use crate::nic::{Burst, CompletionError, Nic};
use crate::packet::{packet_count, psn, Grh, Header, Kind, Mtu, Nak, Syndrome};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::MAX_MESSAGE;
use crate::subnet::{Port, FULL_MEMBER};

/// An ACK or a NAK that is to be sent.
#[derive(Clone, Copy)]
pub(super) struct Acknowledgement {
    pub(super) psn: u32,
    pub(super) syndrome: Syndrome,
    pub(super) code: ReturnCode,
}

/// A responder resource: a READ, an atomic or a FLUSH that is kept so that it can be answered, and
/// answered again.
#[derive(Default)]
pub(super) struct Resource {
    request: Header,
    mtu: Mtu,
    /// The number of its responses.
    packets: u32,
    /// The first response of the answer that is being sent, and the next. If that is `packets`,
    /// none is.
    first: u32,
    next: u32,
    /// Its last response has been sent at least once.
    answered: bool,
    /// The value that an atomic found.
    result: u64,
}

impl Resource {
    /// Returns the PSN of its next response.
    fn next_psn(&self) -> u32 {
        psn::add(self.request.psn, self.next)
    }
}

/// Returns the fields of a response that goes back the way its request came.
fn reverse_route(request: &Header) -> Header {
    Header {
        sl: request.sl,
        dlid: request.slid,
        slid: request.dlid,
        grh: request.grh.map(|grh| Grh {
            sgid: grh.dgid,
            dgid: grh.sgid,
            ..grh
        }),
        pkey: request.pkey,
        mig_req: request.mig_req,
        ..Header::default()
    }
}

/// Gives a header the service, QP numbers, VNI and connection number of a response to `request`.
#[inline(always)]
fn address_to(header: &mut Header, request: &Header) {
    header.service = request.service;
    (header.dest_qp, header.source_qp) = (request.source_qp, request.dest_qp);
    header.extension.vni = request.extension.vni;
    header.extension.unconnected = request.extension.unconnected;
    header.extension.connection = request.extension.connection;
}

impl Responder {
    /// Returns the index of the oldest READ, atomic or FLUSH that has responses to send.
    #[inline]
    fn unanswered(&self) -> Option<usize> {
        (self.answering < self.resources.len()).then_some(self.answering)
    }

    /// Finds the oldest resource that has responses to send, after a change of those from `index`
    /// on.
    #[inline]
    fn find_unanswered(&mut self, index: usize) {
        self.answering = self.answering.min(index);
        while (self.resources.get(self.answering)).is_some_and(|it| it.next >= it.packets) {
            self.answering += 1;
        }
    }

    /// Whether it has an ACK, a NAK, or the answer to a READ, an atomic or a FLUSH to send.
    #[inline]
    pub(super) fn has_response(&self) -> bool {
        self.acknowledgement.is_some() || self.unanswered().is_some()
    }

    /// Acts on a duplicate READ, atomic or FLUSH. A READ is run again from the PSN that the
    /// duplicate has; the others only get their old answer. Later answers stop, since the requester
    /// has gone back and will ask for them too.
    pub(super) fn answer_again(&mut self, duplicate: &Header) {
        let found = self
            .resources
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, it)| {
                let skipped = u32::try_from(psn::distance(it.request.psn, duplicate.psn)).ok()?;
                (skipped < it.packets && it.request.kind == duplicate.kind).then_some((at, skipped))
            });
        let Some((index, skipped)) = found else {
            return;
        };
        self.stop_answers(index);
        let resource = &mut self.resources[index];
        (resource.first, resource.next) = (skipped, skipped);
        self.find_unanswered(index);
    }

    /// Drops the unsent responses of the resources from `index` on.
    fn stop_answers(&mut self, index: usize) {
        for later in self.resources.range_mut(index..) {
            later.next = later.packets;
        }
        self.find_unanswered(index);
    }
}

impl Nic {
    /// Gives `route` the address fields of the responses to a request: a connected PTE's own path,
    /// or for RU the request's, reversed.
    #[inline(always)]
    pub(super) fn set_response_route(
        &self,
        route: &mut Header,
        accepted: Accepted,
        request: &Header,
        port: &Port,
    ) {
        match (self.ptes.get(accepted.pte)).filter(|pte| pte.transport != Transport::Ru) {
            Some(pte) => pte.set_route(route, port),
            None => {
                *route = reverse_route(request);
                route.pkey = port.pkeys[usize::from(accepted.pkey_index)];
            }
        }
        address_to(route, request);
    }

    /// Queues the answer to a reliable request that no PTE has taken. For one to another VNI, which
    /// no retry can cure, that is a NAK.
    pub(in crate::nic) fn answer_rejected(
        &mut self,
        request: &Header,
        code: ReturnCode,
    ) -> Option<ResponderId> {
        let mut answer = Header {
            kind: match code {
                ReturnCode::VniNotFound => Kind::Acknowledge,
                _ => Kind::Rejection,
            },
            first: true,
            last: true,
            psn: request.psn,
            syndrome: Syndrome::Nak(Nak::InvalidRequest),
            // Two limited members of a partition would not hear each other.
            pkey: request.pkey | FULL_MEMBER,
            ..reverse_route(request)
        };
        address_to(&mut answer, request);
        answer.extension.return_code = code;
        let id = ResponderId::Unconnected(request.slid, request.source_qp);
        let mut responder = self.take_responder(id).unwrap_or_default();
        (responder.rejection, responder.last_active) = (Some(Box::new(answer)), self.now);
        let scheduled = std::mem::replace(&mut responder.scheduled, true);
        self.put_responder(id, responder);
        (!scheduled).then_some(id)
    }

    /// Checks a READ, or executes an atomic or a FLUSH, and keeps it as a responder resource from
    /// which to be answered. Returns the number of PSNs that it takes.
    pub(super) fn execute_with_resource(
        &mut self,
        responder: &mut Responder,
        accepted: Accepted,
        rules: Rules,
        header: &Header,
        spans: &mut Vec<Span>,
    ) -> Result<u32, RequestError> {
        self.find_target(accepted, header, &mut responder.target)?;
        if responder.inbound.is_some() {
            return Err(self.refuse_sequence(&responder.target));
        }
        let mut spare = None;
        while responder.resources.len() >= rules.read_depth.into() {
            if !responder.resources[0].answered {
                let why = "more READs and atomics are unanswered than the PTE has resources for";
                return Err(self.refuse_invalid(&responder.target, ReturnCode::NoSpace, why));
            }
            spare = responder.resources.pop_front();
            responder.find_unanswered(responder.answering.saturating_sub(1));
        }
        let (target, mut packets, mut result) = (&responder.target, 1, 0);
        match header.kind {
            Kind::ReadRequest if header.length > MAX_MESSAGE => {
                let why = "the READ is too long";
                return Err(self.refuse_invalid(target, ReturnCode::Dropped, why));
            }
            Kind::ReadRequest if header.length == 0 => {}
            Kind::ReadRequest => {
                self.find_region(target, header, spans)?;
                responder.checked_read = true;
                packets = packet_count(header.length, rules.mtu);
            }
            // Every write is visible as soon as it is done.
            Kind::Flush => {
                self.find_region(target, header, spans)?;
                self.count_served(target, 0);
            }
            _ => result = self.execute_atomic(target, header, spans)?,
        }
        let mut resource = spare.unwrap_or_default();
        resource.request = *header;
        // The request is accepted again before an answer, and must not ask to migrate then.
        resource.request.mig_req = false;
        (resource.mtu, resource.packets, resource.result) = (rules.mtu, packets, result);
        (resource.first, resource.next, resource.answered) = (0, 0, false);
        responder.resources.push_back(resource);
        Ok(packets)
    }

    /// Ends a connection with a NAK for the packet with PSN `psn`. The responder executes nothing
    /// further, but goes on answering for what came before, in case a response is lost.
    #[cold]
    pub(super) fn end_connection(
        &mut self,
        responder: &mut Responder,
        pte: u16,
        psn: u32,
        failure: CompletionError,
    ) {
        let reason = match failure.status {
            Status::RemoteInvalid => Nak::InvalidRequest,
            Status::RemoteAccess => Nak::RemoteAccess,
            _ => Nak::RemoteOperation,
        };
        responder.abandon_message();
        responder.failure = Some(Acknowledgement {
            psn,
            syndrome: Syndrome::Nak(reason),
            code: failure.code,
        });
        responder.acknowledgement = responder.failure;
        if let Some(pte) = self.ptes.get_mut(pte) {
            pte.repeats_nak = pte.state == PteState::Error && pte.transport != Transport::Ru;
            let shared = pte.shared;
            self.flush_abandoned_tags(shared);
        }
    }

    /// Gives `header` and `burst` the packets that a responder would send next, and says whether
    /// there are any. With none, it is no longer scheduled.
    ///
    /// `at_once` says that the NIC has done nothing since the responder's latest packet came.
    #[inline(always)]
    pub(crate) fn next_response(
        &mut self,
        id: ResponderId,
        port: &Port,
        (header, burst): (&mut Header, &mut Burst),
        at_once: bool,
    ) -> bool {
        burst.clear();
        if let ResponderId::Portals(slot) = id {
            return self.next_portals_burst(slot, port, header, burst);
        }
        let Some(mut responder) = self.take_responder(id) else {
            return false;
        };
        if responder.path_changed {
            self.follow_path(&mut responder, id, port);
        }
        let checked = std::mem::take(&mut responder.checked_read) && at_once;
        let answer = (responder.unanswered()).and_then(|index| {
            let pte = if checked && index + 1 == responder.resources.len() {
                // Nothing can have changed the result of the checks that the READ has just passed.
                std::mem::swap(&mut burst.spans, &mut self.spans);
                responder.target.pte
            } else {
                self.check_again(&mut responder, index, port, burst)?
            };
            burst.class = self.ptes.get(pte)?.profile.class;
            Some(index)
        });
        let sends = responder.next_burst(answer, header, burst);
        responder.scheduled = sends;
        self.put_responder(id, responder);
        sends
    }

    /// Moves a responder to its PTE's present path. The requests that it keeps are made to look as
    /// if they had come by that path, so that they are still accepted and answered.
    #[cold]
    fn follow_path(&self, responder: &mut Responder, id: ResponderId, port: &Port) {
        responder.path_changed = false;
        let ResponderId::Connected(index) = id else {
            return;
        };
        let Some(pte) = self.ptes.get(index) else {
            return;
        };
        let route = &mut responder.route;
        pte.set_route(route, port);
        for request in responder.resources.iter_mut().map(|it| &mut it.request) {
            (request.slid, request.dlid) = (route.dlid, route.slid);
            (request.grh, request.pkey) = (None, route.pkey | FULL_MEMBER);
        }
    }

    /// Checks the request of the resource at `index` again, and returns the PTE that accepts it. A
    /// READ's memory goes to `burst`. Answers end if it would now be dropped or refused.
    #[inline(never)]
    fn check_again(
        &mut self,
        responder: &mut Responder,
        index: usize,
        port: &Port,
        burst: &mut Burst,
    ) -> Option<u16> {
        let request = &responder.resources[index].request;
        let Ok(accepted) = self.accept(request, request.dest_qp, port) else {
            responder.resources.clear();
            responder.answering = 0;
            return None;
        };
        if request.kind != Kind::ReadRequest {
            return Some(accepted.pte);
        }
        let mut checked = self.find_target(accepted, request, &mut responder.target);
        if checked.is_ok() && request.length > 0 {
            checked = self.find_region(&responder.target, request, &mut burst.spans);
        }
        if let Err(error) = checked {
            self.fail_answer(responder, accepted.pte, index, error);
            return None;
        }
        Some(accepted.pte)
    }

    /// Stops answering the READ with the resource at `index`. If a page is absent, the requester
    /// is told to ask again later, and otherwise the connection ends.
    #[cold]
    fn fail_answer(
        &mut self,
        responder: &mut Responder,
        pte: u16,
        index: usize,
        why: RequestError,
    ) {
        let psn = responder.resources[index].next_psn();
        if let RequestError::PageAbsent(timer) = why {
            responder.stop_answers(index);
            responder.acknowledgement = Some(Acknowledgement {
                psn,
                syndrome: Syndrome::ReceiverNotReady(timer),
                code: ReturnCode::Ok,
            });
            return;
        }
        responder.resources.truncate(index + 1);
        responder.stop_answers(index);
        if let RequestError::Failed(failure) = why {
            self.end_connection(responder, pte, psn, failure);
        }
    }

    /// Records that the first `packets` packets of a responder's burst have left the port, or with
    /// `None`, that its data in `burst` could not be read. The responder is still scheduled if it
    /// may have more to send or if it `stays`, and this says whether it is.
    #[inline]
    pub(crate) fn record_response_sent(
        &mut self,
        id: ResponderId,
        packets: Option<u32>,
        burst: &Burst,
        stays: bool,
    ) -> bool {
        if let ResponderId::Portals(slot) = id {
            self.record_portals_sent(slot, packets);
            return true;
        }
        let Some(mut responder) = self.take_responder(id) else {
            return false;
        };
        match responder.unanswered() {
            None if responder.acknowledgement.take().is_some() => {}
            None => responder.rejection = None,
            Some(index) => self.record_answer_sent(&mut responder, index, packets, burst),
        }
        let scheduled = stays || responder.has_response() || responder.rejection.is_some();
        responder.scheduled = scheduled;
        self.put_responder(id, responder);
        scheduled
    }

    /// Does [`Nic::record_response_sent`] for the READ, atomic or FLUSH at `index`. A READ is
    /// counted and gets its event when its data has first been sent.
    #[inline]
    fn record_answer_sent(
        &mut self,
        responder: &mut Responder,
        index: usize,
        packets: Option<u32>,
        burst: &Burst,
    ) {
        let resource = &mut responder.resources[index];
        resource.next += packets.unwrap_or(0);
        let is_sent = resource.next == resource.packets;
        let finished = is_sent && !resource.answered;
        resource.answered |= finished;
        let (request, target) = (&resource.request, &responder.target);
        if request.kind == Kind::ReadRequest && packets.is_none() {
            let (pte, offset) = (target.pte, resource.next * resource.mtu.bytes());
            let error = (self.page_fault(target, &burst.spans, offset, false))
                .unwrap_or_else(|| self.refuse_dma_fault(target));
            return self.fail_answer(responder, pte, index, error);
        }
        if request.kind == Kind::ReadRequest && finished {
            if request.length > 0 {
                self.post_region_event(target, request);
            }
            self.count_served(target, request.length.into());
        }
        if is_sent {
            responder.find_unanswered(index);
        }
    }
}

impl Responder {
    /// Gives `header` and `burst` the unsent responses of the resource with the index in `answer`,
    /// or else its ACK, its NAK or its answer to a request that no PTE has taken. Says whether it
    /// has any of those.
    #[inline(always)]
    fn next_burst(&self, answer: Option<usize>, header: &mut Header, burst: &mut Burst) -> bool {
        *header = self.route;
        (header.first, header.last, header.msn) = (true, true, self.msn);
        match (answer, self.acknowledgement, &self.rejection) {
            (Some(index), ..) => {
                let resource = &self.resources[index];
                let request = &resource.request;
                let Some(kind) = request.kind.response() else {
                    return false;
                };
                (header.kind, header.psn) = (kind, resource.next_psn());
                header.first = resource.next == resource.first;
                (header.operand, header.extension.mtu) = (resource.result, resource.mtu);
                if request.kind == Kind::ReadRequest {
                    burst.data = resource.next * resource.mtu.bytes()..request.length;
                }
            }
            (None, Some(acknowledgement), _) => {
                (header.kind, header.psn) = (Kind::Acknowledge, acknowledgement.psn);
                header.syndrome = acknowledgement.syndrome;
                header.extension.return_code = acknowledgement.code;
            }
            (None, None, Some(rejection)) => *header = **rejection,
            (None, None, None) => return false,
        }
        true
    }
}
