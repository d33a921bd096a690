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

/// What a transmit queue does after one step of its turn.
enum Next {
    /// It takes another.
    Step,
    /// It waits for a request, a response or a time.
    Wait,
    /// The fabric has suspended it.
    Parked,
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
            match self.step_requester(nic, initiator, &mut budget) {
                Next::Step => {}
                Next::Wait => {
                    self.serve_prompt_responders(&mut budget);
                    if !self.nics[nic].take_answered() {
                        return self.nics[nic].await_responses(initiator);
                    }
                }
                Next::Parked => return self.serve_prompt_responders(&mut budget),
            }
        }
        self.serve_prompt_responders(&mut budget);
        self.nics[nic].requeue_sender(sender);
    }

    /// Takes the place where a NIC describes its bursts, which must be put back in `bursts`.
    #[inline(always)]
    fn take_burst(&mut self, nic: usize) -> Box<Burst> {
        (self.bursts[nic].take()).unwrap_or_else(|| Burst::new(&self.nics[nic].memory))
    }

    /// Executes a TXQ's next request, or sends its burst or the first packets of that, and charges
    /// `budget`.
    // Within the turn's loop, the compiler would prepare for every kind of request before the first.
    #[inline(never)]
    fn step_requester(&mut self, nic: usize, initiator: &Initiator, budget: &mut Budget) -> Next {
        let sender = Sender::Requester(initiator.cmdq);
        let is_first = self.prompt_responders.is_empty();
        let mut burst = self.take_burst(nic);
        let has_more = {
            let (mut packet, port) = (Packet::default(), self.subnet.port(nic));
            match self.nics[nic].next_step(initiator, port, &mut packet.header, &mut burst) {
                Step::Send => {
                    packet.payload = burst.payload();
                    match self.send_burst(nic, sender, &packet, &burst, budget) {
                        Ok(packets) => Ok(self.nics[nic].record_request_sent(initiator, packets)),
                        Err(SendError::Source) => {
                            self.nics[nic].fail_request_data(initiator, &burst);
                            Ok(true)
                        }
                        Err(SendError::Parked) => Err(Next::Parked),
                    }
                }
                Step::Executed => {
                    let left = budget.unwrap_or_else(|| self.requester_quantum(nic, initiator));
                    *budget = Some(left.saturating_sub(REQUEST_COST));
                    Err(Next::Step)
                }
                Step::Wait => Err(Next::Wait),
            }
        };
        self.bursts[nic] = Some(burst);
        let has_more = match has_more {
            Ok(has_more) => has_more,
            Err(next) => return next,
        };
        let (left, cost) = (budget.unwrap_or(0), take(&mut self.receive_cost));
        if cost > left {
            self.nics[nic].set_deficit(initiator, cost - left);
        }
        *budget = Some(left.saturating_sub(REQUEST_COST + cost));
        if self.pace(nic, sender) {
            return Next::Parked;
        }
        // Responses wait for further requests, to be coalesced, only if there are known to be any.
        if !has_more {
            if let Some((nic, id)) = self.prompt_responders.pop() {
                self.serve_responder(nic, id, budget, is_first);
            }
            self.serve_prompt_responders(budget);
            self.nics[nic].take_answered();
        }
        Next::Step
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
    #[inline]
    fn serve_responder(
        &mut self,
        nic: usize,
        id: ResponderId,
        budget: &mut Budget,
        mut at_once: bool,
    ) {
        let mut burst = self.take_burst(nic);
        while self.step_responder(nic, id, &mut burst, budget, take(&mut at_once)) {}
        self.bursts[nic] = Some(burst);
    }

    /// Sends a responder's next burst, or its first packets. Says whether its turn goes on.
    #[inline(never)]
    fn step_responder(
        &mut self,
        nic: usize,
        id: ResponderId,
        burst: &mut Burst,
        budget: &mut Budget,
        at_once: bool,
    ) -> bool {
        let (sender, adapter) = (Sender::Responder(id), &mut self.nics[nic]);
        if !adapter.is_executing() {
            adapter.requeue_sender(sender);
            return false;
        }
        let (mut packet, port) = (Packet::default(), self.subnet.port(nic));
        if !adapter.next_response(id, port, (&mut packet.header, burst), at_once) {
            return false;
        }
        packet.payload = burst.payload();
        let header = &packet.header;
        let is_free = header.kind.is_response() && burst.data.is_empty();
        let connection = match id {
            ResponderId::Portals(slot) if header.kind == Kind::Send => Some(slot),
            _ => None,
        };
        if let Some(slot) = connection {
            let left =
                budget.unwrap_or_else(|| self.quantum_for(header, burst, self.links.is_empty()));
            *budget = Some(self.nics[nic].charge_connection(slot, 0, left));
        }
        if *budget == Some(0) && !is_free {
            self.nics[nic].requeue_sender(sender);
            return false;
        }
        let packets = match self.send_burst(nic, sender, &packet, burst, budget) {
            Ok(packets) => Some(packets),
            Err(SendError::Source) => None,
            Err(SendError::Parked) => return false,
        };
        // One that is about to be suspended stays scheduled, even with nothing more to send.
        let stays = self.stalled_target.is_some();
        let scheduled = self.nics[nic].record_response_sent(id, packets, burst, stays);
        let cost = take(&mut self.receive_cost);
        *budget = budget.map(|left| match connection {
            Some(slot) => self.nics[nic].charge_connection(slot, REQUEST_COST + cost, left),
            None => left.saturating_sub(cost),
        });
        !self.pace(nic, sender) && scheduled
    }

    /// Sends as many packets of a burst as the budget and the credits of its path allow, and at
    /// least one if there are any credits. Returns how many.
    #[inline(never)]
    fn send_burst(
        &mut self,
        nic: usize,
        sender: Sender,
        whole: &Packet,
        burst: &Burst,
        budget: &mut Budget,
    ) -> Result<u32, SendError> {
        let (header, whole_len) = (&whole.header, whole.payload.len());
        let credit = (self.credit_or_park(nic, sender, header)).ok_or(SendError::Parked)?;
        let left = match *budget {
            None if header.kind.is_response() && whole_len == 0 => 0,
            None => *budget.insert(self.quantum_for(header, burst, credit == u64::MAX)),
            Some(left) => left,
        };
        (self.stalled_target, self.receive_cost) = (None, 0);
        let (mtu, most) = (header.extension.mtu, left.min(credit));
        let (len, sent) = if whole_len <= mtu.bytes() || u64::from(whole_len) <= most {
            (whole_len, self.send(nic, whole))
        } else {
            let len = (most as u32 & !(mtu.bytes() - 1)).max(mtu.bytes());
            (len, self.send_part(nic, whole, packet_count(len, mtu)))
        };
        *budget = budget.map(|left| left.saturating_sub(len.into()));
        sent.map_err(|SourceFault| SendError::Source)?;
        Ok(packet_count(len, mtu))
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
    fn quantum_for(&mut self, header: &Header, burst: &Burst, needs_no_credits: bool) -> u64 {
        // A long turn would use up a link's credits, and so count as waiting though the link is fast.
        let length = if needs_no_credits { burst.data.end } else { 0 };
        let requester = requester(header);
        (self.contention).begin_turn(requester, burst.class, length, self.now)
    }

    /// Returns the bytes that a TXQ with work may move in this turn.
    fn requester_quantum(&mut self, nic: usize, initiator: &Initiator) -> u64 {
        let requester = (self.subnet.port(nic).info.lid, initiator.endpoint);
        (self.contention).begin_turn(requester, initiator.profile.class, 0, self.now)
    }
}
