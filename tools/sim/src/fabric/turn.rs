// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One turn of a transmit queue or a responder: it sends packets until its quantum is used up, or
//! it has to wait.

use std::mem::take;

use super::Fabric;
use crate::nic::{Burst, Initiator, ResponderId, Sender, Step};
use crate::packet::{packet_count, Header, Kind, Packet, SourceFault};

/// The bytes that each request is charged against its queue's quantum, on top of its payload.
const REQUEST_COST: u64 = 2 << 10;

/// The bytes that are left of a turn. It is `None` until the turn has work, so that an idle queue
/// competes with none.
pub(super) type Budget = Option<u64>;

/// Why none of a burst was sent.
enum SendError {
    /// Its path has no credits. The sender has been parked.
    Parked,
    /// Its data could not be read.
    Source,
}

/// Returns the LID and QP number of the requester that a packet is from, or is a response to.
#[inline(always)]
fn requester(header: &Header) -> (u16, u32) {
    if header.kind.is_response() {
        (header.dlid, header.dest_qp)
    } else {
        (header.slid, header.source_qp)
    }
}

impl Fabric {
    /// Lets a command queue or responder do one turn's work, or requeues it if its NIC has stopped
    /// or is waiting for its VMM.
    pub(super) fn take_turn(&mut self, nic: usize, sender: Sender) {
        match sender {
            _ if !self.nics[nic].is_executing() => self.nics[nic].requeue_sender(sender),
            Sender::Responder(id) => {
                let mut budget = None;
                self.serve_responder(nic, id, &mut budget, false);
                self.serve_prompt_responders(&mut budget);
            }
            Sender::Requester(cmdq) => {
                if let Some(initiator) = self.nics[nic].begin_turn(cmdq) {
                    self.serve_requester(nic, &initiator);
                    self.nics[nic].set_running(None);
                }
            }
        }
    }

    /// Sends a queue's requests. The responders that they reach at once answer within the same
    /// turn and from the same budget, so that on a perfect link a request completes in its turn.
    #[inline]
    fn serve_requester(&mut self, nic: usize, initiator: &Initiator) {
        let sender = Sender::Requester(initiator.cmdq);
        let mut budget = None;
        if initiator.deficit != 0 {
            let length = self.requester_quantum(nic, initiator);
            budget = Some(length.saturating_sub(initiator.deficit));
            self.nics[nic].set_deficit(initiator, initiator.deficit.saturating_sub(length));
        }
        if let Some(most) = initiator.attributes.burst_limit() {
            let length = budget.unwrap_or_else(|| self.requester_quantum(nic, initiator));
            budget = Some(length.min(most));
        }
        while budget != Some(0) && !self.nics[nic].is_stalled() {
            let port = self.subnet.port(nic);
            let parked = match &self.nics[nic].next_step(initiator, port, &mut self.scratch) {
                Step::Send(burst) => self.send_request(nic, initiator, burst, &mut budget),
                Step::Executed => {
                    let left = budget.unwrap_or_else(|| self.requester_quantum(nic, initiator));
                    budget = Some(left.saturating_sub(REQUEST_COST));
                    false
                }
                Step::Wait => {
                    self.serve_prompt_responders(&mut budget);
                    if self.nics[nic].take_answered() {
                        continue;
                    }
                    return self.nics[nic].await_responses(initiator);
                }
            };
            if parked {
                return self.serve_prompt_responders(&mut budget);
            }
        }
        self.serve_prompt_responders(&mut budget);
        self.nics[nic].requeue_sender(sender);
    }

    /// Sends a TXQ's burst, or its first packets, and charges `budget`. Says whether the queue must
    /// now wait for credits or for a stalled NIC.
    #[inline(always)]
    fn send_request(
        &mut self,
        nic: usize,
        initiator: &Initiator,
        burst: &Burst,
        budget: &mut Budget,
    ) -> bool {
        let sender = Sender::Requester(initiator.cmdq);
        let is_first = self.prompt_responders.is_empty();
        let has_more = match self.send_burst(nic, sender, burst, budget) {
            Ok(packets) => self.nics[nic].record_request_sent(initiator, packets),
            Err(SendError::Source) => {
                self.nics[nic].fail_request_data(initiator, &self.scratch, burst.data.start);
                true
            }
            Err(SendError::Parked) => return true,
        };
        let (left, cost) = (budget.unwrap_or(0), take(&mut self.receive_cost));
        if cost > left {
            self.nics[nic].set_deficit(initiator, cost - left);
        }
        *budget = Some(left.saturating_sub(REQUEST_COST + cost));
        if self.pace(nic, sender) {
            return true;
        }
        // Responses wait for further requests, to be coalesced, only if there are known to be any.
        if !has_more {
            if let Some((nic, id)) = self.prompt_responders.pop() {
                self.serve_responder(nic, id, budget, is_first);
            }
            self.serve_prompt_responders(budget);
            self.nics[nic].take_answered();
        }
        false
    }

    /// Serves the responders that packets have just given something to send.
    #[inline(always)]
    pub(super) fn serve_prompt_responders(&mut self, budget: &mut Budget) {
        while let Some((nic, id)) = self.prompt_responders.pop() {
            self.serve_responder(nic, id, budget, false);
        }
    }

    /// Sends a responder's responses. Only those with data need any of the budget.
    ///
    /// `at_once` says that its NIC has done nothing since it received the responder's latest
    /// request.
    #[inline(never)]
    fn serve_responder(
        &mut self,
        nic: usize,
        id: ResponderId,
        budget: &mut Budget,
        mut at_once: bool,
    ) {
        let sender = Sender::Responder(id);
        while self.nics[nic].is_executing() {
            let port = self.subnet.port(nic);
            let scratch = &mut self.scratch;
            let Some(burst) = &self.nics[nic].next_response(id, port, scratch, take(&mut at_once))
            else {
                return;
            };
            let is_free = burst.header.kind.is_response() && burst.data.is_empty();
            let connection = match id {
                ResponderId::Portals(slot) if burst.header.kind == Kind::Send => Some(slot),
                _ => None,
            };
            if let Some(slot) = connection {
                let left = budget.unwrap_or_else(|| self.quantum_for(burst, self.links.is_empty()));
                *budget = Some(self.nics[nic].charge_connection(slot, 0, left));
            }
            if *budget == Some(0) && !is_free {
                break;
            }
            let packets = match self.send_burst(nic, sender, burst, budget) {
                Ok(packets) => Some(packets),
                Err(SendError::Source) => None,
                Err(SendError::Parked) => return,
            };
            // One that is about to be suspended stays scheduled, even with nothing more to send.
            let stays = self.stalled_target.is_some();
            let scheduled = self.nics[nic].record_response_sent(id, packets, &self.scratch, stays);
            let cost = take(&mut self.receive_cost);
            *budget = budget.map(|left| match connection {
                Some(slot) => self.nics[nic].charge_connection(slot, REQUEST_COST + cost, left),
                None => left.saturating_sub(cost),
            });
            if self.pace(nic, sender) || !scheduled {
                return;
            }
        }
        self.nics[nic].requeue_sender(sender);
    }

    /// Sends as many packets of a burst as the budget and the credits of its path allow, and at
    /// least one if there are any credits. Returns how many.
    #[inline(always)]
    fn send_burst(
        &mut self,
        nic: usize,
        sender: Sender,
        burst: &Burst,
        budget: &mut Budget,
    ) -> Result<u32, SendError> {
        let scratch = take(&mut self.scratch);
        let memory = self.source_memory[nic].take();
        let memory = memory.unwrap_or_else(|| self.nics[nic].memory.clone());
        let whole = burst.packet(&memory, &scratch);
        let sent = match self.credit_or_park(nic, sender, &whole.header) {
            Some(credit) => {
                let left = match *budget {
                    None if burst.header.kind.is_response() && burst.data.is_empty() => 0,
                    None => *budget.insert(self.quantum_for(burst, credit == u64::MAX)),
                    Some(left) => left,
                };
                let (mtu, most) = (burst.header.extension.mtu, left.min(credit));
                let allowed = (most & !u64::from(mtu.bytes() - 1)).max(mtu.bytes().into());
                let len = allowed.min(burst.data.len() as u64) as u32;
                let packets = packet_count(len, mtu);
                (self.stalled_target, self.receive_cost) = (None, 0);
                let sent = match len as usize == burst.data.len() {
                    true => self.send(nic, &whole),
                    false => self.send_part(nic, &whole, packets),
                };
                *budget = budget.map(|left| left.saturating_sub(len.into()));
                sent.map(|()| packets).map_err(|_| SendError::Source)
            }
            None => Err(SendError::Parked),
        };
        (self.scratch, self.source_memory[nic]) = (scratch, Some(memory));
        sent
    }

    /// Sends the first `packets` packets of a burst.
    #[inline(never)]
    fn send_part(&mut self, nic: usize, whole: &Packet, packets: u32) -> Result<(), SourceFault> {
        let mut part = whole.slice(0..packets);
        // Each burst is acknowledged, so that a long message shows progress before its timeout.
        part.header.ack_request = whole.header.ack_request;
        self.send(nic, &part)
    }

    /// Returns the bytes that the requester of a burst may move in this turn.
    #[inline(always)]
    fn quantum_for(&mut self, burst: &Burst, needs_no_credits: bool) -> u64 {
        // A long turn would use up a link's credits, and so count as waiting though the link is fast.
        let length = if needs_no_credits { burst.data.end } else { 0 };
        let requester = requester(&burst.header);
        (self.contention).begin_turn(requester, burst.class, length, self.now)
    }

    /// Returns the bytes that a TXQ with work may move in this turn.
    fn requester_quantum(&mut self, nic: usize, initiator: &Initiator) -> u64 {
        let requester = (self.subnet.port(nic).info.lid, initiator.endpoint);
        (self.contention).begin_turn(requester, initiator.profile.class, 0, self.now)
    }
}
