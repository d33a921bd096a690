// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The responder: executes each request's packets once and in order, and answers them.
//!
//! This file keeps the order. [`execute`] does what a packet asks, with memory that [`region`] and
//! [`receive`] find, and [`reply`] sends the responses.

mod datagram;
mod execute;
mod peers;
mod receive;
mod region;
mod reply;
mod tagged;
mod target;

use std::collections::VecDeque;

pub(super) use datagram::HeldDatagrams;
pub(super) use peers::Peers;

use super::accept::Accepted;
use super::{trace, Nic};
use crate::memory::Span;
use crate::packet::{psn, Header, Kind, Mtu, Nak, Packet, Service, SourceFault, Syndrome};
use crate::proto::admin::Transport;
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::subnet::Port;
use execute::Inbound;
use reply::{Acknowledgement, Resource};
use target::{RequestError, Target};

/// How many waiting target commands are executed when a message finds no match, before it is
/// matched again. The entry that it needs may still be in the TGQ.
const TGQ_LOOKAHEAD: u32 = 1024;

/// Names one of a NIC's responders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResponderId {
    /// That of the connected PTE with this index.
    Connected(u16),
    /// That for the requester with this LID and QP number, which no PTE is connected to.
    Unconnected(u16, u32),
    /// The end of a Portals connection in this slot, which takes its turns as a responder does.
    Portals(u32),
}

/// A responder's state for one requester: the expected PSN, and the responses still to send.
#[derive(Default)]
pub(super) struct Responder {
    /// The PSN of the next new packet.
    expected: u32,
    /// The messages that it has executed.
    msn: u32,
    /// The run of PSNs that `expected` is in. See [`crate::packet::Extension::connection`].
    connection: Option<u32>,
    /// The message whose first packets have arrived, but not its last.
    inbound: Option<Inbound>,
    /// A NAK has asked for the expected packet, so those after it are dropped in silence.
    nak_sent: bool,
    /// The NAK that has ended the connection.
    failure: Option<Acknowledgement>,

    /// The latest READs and atomics, oldest first: to answer them, and their duplicates.
    resources: VecDeque<Box<Resource>>,
    /// The index of the first of them that has responses to send, or else their number.
    answering: usize,
    /// Its latest packet was a READ with data, whose checks have left its memory in the NIC's
    /// `spans`.
    checked_read: bool,
    /// The target of the READ, atomic or FLUSH that it has checked last.
    target: Target,
    /// The ACK or NAK to send after those answers. A later one replaces it, which coalesces ACKs.
    acknowledgement: Option<Acknowledgement>,
    /// The answer to the latest request that no PTE has taken, to send last.
    rejection: Option<Box<Header>>,
    /// The fields that all its responses have.
    route: Header,
    /// Its PTE's path or path migration state has changed, and it has yet to follow.
    pub(super) path_changed: bool,
    /// The fabric will give it a turn.
    scheduled: bool,
    /// When a packet last came for it.
    last_active: u64,
    /// That packet's [`crate::packet::Extension::ack_timeout`].
    ack_timeout: u8,
}

/// The MTU, READ depth and PSN handling with which a responder treats one request.
#[derive(Clone, Copy)]
struct Rules {
    /// The MTU that its packets must have, and that its responses get.
    mtu: Mtu,
    /// The most READs and atomics that may be unanswered.
    read_depth: u8,
    /// Whether the responder takes its first PSN from the requester's packets.
    adopts_psn: bool,
}

impl Responder {
    /// Creates a responder whose first packet must have PSN `expected`.
    pub(super) fn new(expected: u32) -> Box<Self> {
        Box::new(Self {
            expected,
            ..Self::default()
        })
    }

    /// Forgets the message that is arriving, which frees its receive for another.
    pub(super) fn abandon_message(&mut self) {
        self.inbound = None;
    }

    /// Resets the responder, and takes its expected PSN and connection number from a request.
    fn adopt(&mut self, header: &Header) {
        *self = Self {
            expected: header.psn,
            connection: Some(header.extension.connection),
            scheduled: self.scheduled,
            ..Self::default()
        };
    }

    /// Queues an ACK of every packet that has been executed, unless a NAK says as much.
    fn acknowledge(&mut self) {
        if self
            .acknowledgement
            .is_none_or(|it| it.syndrome == Syndrome::Ack)
        {
            self.acknowledgement = Some(self.failure.unwrap_or(Acknowledgement {
                psn: psn::add(self.expected, psn::MAX),
                syndrome: Syndrome::Ack,
                code: ReturnCode::Ok,
            }));
        }
    }

    /// Queues a NAK that asks for the expected packet again.
    fn ask_again(&mut self, syndrome: Syndrome) {
        self.nak_sent = true;
        self.acknowledgement = Some(Acknowledgement {
            psn: self.expected,
            syndrome,
            code: ReturnCode::Ok,
        });
    }
}

impl Nic {
    /// Executes a request's packets that a PTE has accepted, and queues any response. Returns its
    /// responder if that needs a turn.
    #[inline]
    pub(super) fn receive_request(
        &mut self,
        accepted: Accepted,
        packet: &Packet,
        port: &Port,
        spans: &mut Vec<Span>,
    ) -> Result<Option<ResponderId>, SourceFault> {
        let header = &packet.header;
        if header.service == Service::Ud {
            return self
                .receive_datagram(accepted, packet, spans)
                .map(|()| None);
        }
        let Some(pte) = self.ptes.get(accepted.pte) else {
            return Ok(None);
        };
        let (attributes, unconnected) = (&pte.attributes, pte.transport == Transport::Ru);
        let implicit = attributes.is_implicit() || header.extension.implicit;
        let rules = Rules {
            mtu: match implicit {
                true => header.extension.mtu,
                false => attributes.path_mtu(pte.transport),
            },
            read_depth: attributes.peer_read_depth(),
            adopts_psn: implicit || unconnected,
        };
        let id = match unconnected {
            true => ResponderId::Unconnected(header.slid, header.source_qp),
            false => ResponderId::Connected(accepted.pte),
        };

        let mut responder = self.take_responder(id).unwrap_or_default();
        responder.checked_read = false;
        let result = if header.service == Service::Uc {
            self.receive_unreliable(&mut responder, accepted, rules, packet, spans)
        } else {
            self.receive_reliable(&mut responder, accepted, rules, packet, spans)
        };
        (responder.last_active, responder.ack_timeout) = (self.now, header.extension.ack_timeout);
        // A packet that was not sent after all, or that was ignored as another connection's, must
        // not change where the responses go.
        let ours = !rules.adopts_psn || responder.connection == Some(header.extension.connection);
        let responds = result.is_ok() && ours && responder.has_response();
        if responds {
            self.set_response_route(&mut responder.route, accepted, header, port);
        }
        let needs_turn = responds && !std::mem::replace(&mut responder.scheduled, true);
        self.put_responder(id, responder);
        result.map(|()| needs_turn.then_some(id))
    }

    /// Removes a responder from its PTE or from `peers`, so that it can be used along with the NIC.
    #[inline(always)]
    fn take_responder(&mut self, id: ResponderId) -> Option<Box<Responder>> {
        match id {
            ResponderId::Connected(pte) => self.ptes.get_mut(pte)?.responder.take(),
            ResponderId::Unconnected(lid, qp) => self.peers.take((lid, qp), self.now),
            ResponderId::Portals(_) => None,
        }
    }

    /// Puts back what [`Nic::take_responder`] removed.
    #[inline(always)]
    fn put_responder(&mut self, id: ResponderId, responder: Box<Responder>) {
        match id {
            ResponderId::Connected(pte) => {
                (self.ptes).update(pte, |pte| pte.responder = Some(responder))
            }
            ResponderId::Unconnected(lid, qp) => self.peers.put((lid, qp), responder),
            ResponderId::Portals(_) => {}
        }
    }

    /// Executes UC packets. Any first packet starts a message, and one with a gap is dropped whole.
    #[inline(never)]
    fn receive_unreliable(
        &mut self,
        responder: &mut Responder,
        accepted: Accepted,
        rules: Rules,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        let header = &packet.header;
        let expected = psn::add(header.psn, packet.count());
        let before = std::mem::replace(&mut responder.expected, expected);
        let gap = before != header.psn;
        if gap && !(rules.adopts_psn && header.first) {
            trace!(self, "pte {}: packets are missing", accepted.pte);
            self.count(accepted.pte, Counter::RxSequenceErrors, 1);
        }
        if gap || header.first {
            responder.abandon_message();
        }
        if !header.first && responder.inbound.is_none() {
            return Ok(());
        }
        match self.execute_data(&mut responder.inbound, accepted, rules.mtu, packet, spans) {
            Err(RequestError::Source(fault)) => {
                responder.expected = before;
                return Err(fault);
            }
            Err(error) => {
                let absent = matches!(error, RequestError::PageAbsent(_));
                self.count(accepted.pte, Counter::RxPageFaultDrops, absent.into());
                responder.abandon_message();
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// Executes the packets of a reliable burst that are the next in sequence, and answers all.
    #[inline]
    fn receive_reliable(
        &mut self,
        responder: &mut Responder,
        accepted: Accepted,
        rules: Rules,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        let (header, count) = (&packet.header, packet.count());
        if rules.adopts_psn && responder.connection != Some(header.extension.connection) {
            // In the Error state, a PTE only repeats what it has said.
            let failed = self.ptes.get(accepted.pte).is_none_or(|it| it.repeats_nak);
            if failed || !header.extension.oldest {
                return Ok(());
            }
            responder.adopt(header);
        }
        let distance = psn::distance(responder.expected, header.psn);
        if distance > 0 {
            if !responder.nak_sent && responder.failure.is_none() {
                trace!(self, "pte {}: packets are missing", accepted.pte);
                self.count(accepted.pte, Counter::RxSequenceErrors, 1);
                responder.ask_again(Syndrome::Nak(Nak::Sequence));
            }
            return Ok(());
        }

        let duplicates = distance.unsigned_abs().min(count);
        if duplicates > 0 {
            self.count(accepted.pte, Counter::RxDuplicates, duplicates.into());
            match header.kind.response() {
                Some(_) => responder.answer_again(header),
                None => responder.acknowledge(),
            }
        }
        match responder.failure {
            _ if duplicates == count => Ok(()),
            Some(failure) => {
                responder.acknowledgement = Some(failure);
                Ok(())
            }
            None if duplicates == 0 => self.receive_next(responder, accepted, rules, packet, spans),
            None => {
                let new = packet.slice(duplicates..count);
                self.receive_next(responder, accepted, rules, &new, spans)
            }
        }
    }

    /// Executes a reliable burst that begins with the expected PSN, and queues its response.
    #[inline]
    fn receive_next(
        &mut self,
        responder: &mut Responder,
        accepted: Accepted,
        rules: Rules,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        let (header, count) = (&packet.header, packet.count());
        let executed = if header.kind.response().is_some() {
            self.execute_with_resource(responder, accepted, rules, header, spans)
        } else {
            self.execute_data(&mut responder.inbound, accepted, rules.mtu, packet, spans)
                .map(|()| count)
        };
        match executed {
            Ok(psns) => {
                responder.expected = psn::add(responder.expected, psns);
                responder.msn = psn::add(responder.msn, header.last.into());
                responder.nak_sent = false;
                // A NAK that has not left is out of date, and a response implies an ACK.
                let owed = responder.acknowledgement.take().is_some() || header.ack_request;
                if owed && header.kind.response().is_none() {
                    responder.acknowledge();
                }
            }
            Err(RequestError::ReceiverNotReady(timer)) => {
                // A WRITE needs a receive only for its last packet, which has the immediate.
                if header.kind == Kind::Write && count > 1 {
                    let body = packet.slice(0..count - 1);
                    self.receive_next(responder, accepted, rules, &body, spans)?;
                }
                if responder.failure.is_none() {
                    responder.ask_again(Syndrome::ReceiverNotReady(timer));
                }
            }
            Err(RequestError::PageAbsent(timer)) => {
                responder.ask_again(Syndrome::ReceiverNotReady(timer))
            }
            Err(RequestError::Failed(failure)) => {
                self.end_connection(responder, accepted.pte, header.psn, failure)
            }
            Err(RequestError::Source(fault)) => return Err(fault),
        }
        Ok(())
    }
}
