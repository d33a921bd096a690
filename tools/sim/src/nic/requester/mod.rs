// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The requester: turns a transmit queue's requests into packets, and completes them in order.
//!
//! The fabric asks for a [`Burst`], sends as much of it as it can, and says how much that was.
//! [`response`] deals with what comes back, or fails to.

mod header;
mod rate;
mod response;
mod window;

pub(super) use window::SendWindow;

use super::paging::Side;
use super::pte::Pte;
use super::request::Work;
use super::txq::Txq;
use super::{Burst, CompletionError, Initiator, Nic};
use crate::memory::ScatterList;
use crate::packet::{Header, Kind};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{Command, ReturnCode};
use crate::proto::counter::Counter;
use crate::proto::notify::NotificationKind;
use crate::subnet::Port;

/// What a transmit queue can do next.
pub(crate) enum Step {
    /// Send the packets that it has given.
    Send,
    /// It has dealt with a request that needed no packet.
    Executed,
    /// It must wait for a request, a response or a time.
    Wait,
}

impl Nic {
    /// Returns the state of the requests that an initiator's TXQ has under way.
    #[inline]
    fn window(&mut self, initiator: &Initiator) -> Option<&mut SendWindow> {
        Some(&mut self.ptes.get_mut(initiator.pte)?.txq.as_mut()?.window)
    }

    /// Returns a new connection number, which tells a requester's packets from those that it sent
    /// before its PSNs started again.
    pub(super) fn next_connection(&mut self) -> u32 {
        self.connections = self.connections.wrapping_add(1);
        self.connections
    }

    /// Starts a TXQ's turn: completes or flushes what has ended, ends an expired RNR wait, and
    /// retries after an ACK timeout.
    #[inline]
    pub(super) fn begin_requests(&mut self, initiator: &Initiator) {
        let now = self.now;
        let is_idle = |pte: &Pte| {
            !pte.notify_drained && pte.txq.as_ref().is_some_and(|txq| txq.window.is_empty())
        };
        if !self.ptes.get(initiator.pte).is_some_and(is_idle) {
            self.retire(initiator);
        }
        let Some(window) = self.window(initiator) else {
            return;
        };
        window.resume_at.take_if(|time| *time <= now);
        if window.ack_deadline.is_some_and(|time| time <= now) {
            self.count(initiator.pte, Counter::TxAckTimeouts, 1);
            self.retry(initiator, "the ACK timeout expired");
        }
    }

    /// Advances a TXQ by one request: gives its packets to `header`, which is blank, and `burst`, or
    /// executes it locally, or says to wait.
    #[inline(always)]
    pub(crate) fn next_step(
        &mut self,
        initiator: &Initiator,
        port: &Port,
        header: &mut Header,
        burst: &mut Burst,
    ) -> Step {
        if !self.fill_window(initiator) {
            return Step::Wait;
        }
        let pte = self.ptes.get(initiator.pte);
        let Some((pte, txq)) = pte.and_then(|pte| Some((pte, pte.txq.as_ref()?))) else {
            return Step::Wait;
        };
        let window = &txq.window;
        let Some(current) = window.current() else {
            return Step::Wait;
        };
        if pte.is_flushing() {
            self.retire(initiator);
            return Step::Executed;
        }
        let result = match (&current.request.work, &current.result) {
            // It was executed before the queue went back.
            (_, Some(Ok(()))) | (Ok(Work::Noop), _) => Ok(()),
            (_, Some(Err(_))) | (Err(_), _) if !window.is_at_oldest() => return Step::Wait,
            (_, &Some(Err(failure))) | (&Err(failure), _) => Err(failure),
            (Ok(Work::Fence), _) if window.is_at_oldest() => Ok(()),
            (Ok(Work::Fence), _) => return Step::Wait,
            (&Ok(Work::Key(command)), _) => {
                // An earlier request may have to be sent again, from the memory that the key names.
                let waits = command.command == Command::Invalidate && !window.is_at_oldest();
                if waits || window.reads() > 0 {
                    return Step::Wait;
                }
                self.run_key_command(initiator, &command)
            }
            (Ok(Work::Message), _) => {
                let (message, attributes) = (&current.request.message, &initiator.attributes);
                let fenced = message.command.fence || attributes.is_implicit();
                let too_deep =
                    current.needs_response() && window.reads() >= attributes.read_depth();
                if window.resume_at.is_some()
                    || window.paced_until > self.now
                    || pte.faults.is_waiting(Side::Requester)
                    || too_deep
                    || (fenced && window.reads() > 0)
                    || !window.has_psns_for(current)
                {
                    return Step::Wait;
                }
                match self.build_request(initiator, port, (pte, window, current), header, burst) {
                    Ok(()) => return Step::Send,
                    Err(failure) if failure.code == ReturnCode::NoTranslation => {
                        self.fail_request_data(initiator, burst);
                        return Step::Executed;
                    }
                    Err(failure) => Err(failure),
                }
            }
        };
        self.end_request(initiator, result);
        Step::Executed
    }

    /// Fetches a TXQ's next request if all earlier ones have been sent. Says whether there is then
    /// anything to send.
    #[inline(always)]
    fn fill_window(&mut self, initiator: &Initiator) -> bool {
        let Some(window) = self.window(initiator) else {
            return false;
        };
        if window.has_work() {
            return true;
        }
        // Each RU message is a connection of its own, which ends before the next begins.
        let unconnected = initiator.transport == Transport::Ru;
        if window.is_full() || (unconnected && !window.is_empty()) || !self.fetch_request(initiator)
        {
            return false;
        }
        if unconnected {
            let connection = self.next_connection();
            if let Some(window) = self.window(initiator) {
                window.connection = connection;
            }
        }
        true
    }

    /// Records that the first `packets` packets of a TXQ's burst have left the port. That starts
    /// the ACK timeout or, if the transport is unreliable, completes a request that is wholly sent.
    /// Says whether the queue is known to have more to send.
    #[inline]
    pub(crate) fn record_request_sent(&mut self, initiator: &Initiator, packets: u32) -> bool {
        let Some(pte) = self.ptes.get_mut(initiator.pte) else {
            return false;
        };
        // The initiator's copy of the timeout is out of date if the PTE has migrated in this turn.
        let deadline = pte.attributes.ack_deadline(self.now);
        let Some(Txq { window, ring, .. }) = &mut pte.txq else {
            return false;
        };
        let Some(current) = window.current() else {
            return false;
        };
        let psns = match current.message() {
            Some(message) if message.kind == Kind::ReadRequest => {
                (current.psns.end - window.next_psn()) as u32
            }
            _ => packets,
        };
        if pte.attributes.rate_limit != 0 {
            let bytes = current.bytes_in(window.next_psn(), packets);
            window.pace(pte.attributes.rate_limit, bytes, self.now);
        }
        let again = window.record_sent(psns);
        let has_more = window.has_work() || ring.has_seen_more();
        if initiator.transport.is_reliable() {
            window.ack_deadline = window.ack_deadline.or(deadline);
        } else {
            window.acknowledge(window.next_psn(), None);
            self.retire(initiator);
        }
        if again {
            self.count(initiator.pte, Counter::TxRetransmissions, packets.into());
        }
        has_more
    }

    /// Deals with the current request, whose data in `burst` could not be read:
    /// it waits for an absent page, or else fails.
    #[cold]
    pub(crate) fn fail_request_data(&mut self, initiator: &Initiator, burst: &Burst) {
        let (memory, spans) = (&*self.memory, &burst.spans);
        let absent = ScatterList { memory, spans }.absent_pages(burst.data.start, false);
        if !self.wait_for_pages(initiator.pte, Side::Requester, absent) {
            let failure = CompletionError::protection(ReturnCode::NoTranslation);
            self.end_request(initiator, Err(failure));
        }
    }

    /// Gives the current request its result. It completes once all before it have.
    fn end_request(&mut self, initiator: &Initiator, result: Result<(), CompletionError>) {
        if let Some(window) = self.window(initiator) {
            window.end_current(result);
        }
        self.retire(initiator);
    }

    /// Completes a TXQ's oldest requests, as far as they have ended, or flushes all in an error
    /// state. Notifies the driver if it is waiting for the queue to drain.
    #[inline]
    fn retire(&mut self, initiator: &Initiator) {
        let mut completed = None;
        while let Some(pte) = self.ptes.get_mut(initiator.pte) {
            let flush = pte.is_flushing().then_some(CompletionError::FLUSHED);
            let Some(window) = pte.txq.as_mut().map(|txq| &mut txq.window) else {
                return;
            };
            if let Some(completed) = completed.take() {
                window.recycle(completed);
            }
            if let Some((oldest, result)) = window.pop(flush) {
                self.complete(initiator, &completed.insert(oldest).request, result);
                continue;
            }
            let drained = pte.state == PteState::Drained && window.is_empty();
            if drained && std::mem::take(&mut pte.notify_drained) {
                self.notify_pte(initiator.pte, NotificationKind::PteDrained);
            }
            return;
        }
    }

    /// Ends the turn of a TXQ that must wait, and schedules its next by its timers.
    #[inline]
    pub(crate) fn await_responses(&mut self, initiator: &Initiator) {
        let pte = self.ptes.get(initiator.pte);
        let Some((pte, txq)) = pte.and_then(|pte| Some((pte, pte.txq.as_ref()?))) else {
            return;
        };
        // In another state it may have left commands in its ring.
        if txq.window.is_empty() && pte.state == PteState::ReadyToSend {
            let next = txq.ring.next_command(&self.memory);
            self.schedule.watches.start(initiator.cmdq, next, self.now);
        }
        if let Some(time) = txq.window.next_timer(self.now) {
            self.requeue(initiator.cmdq, Some(time));
        }
    }
}
