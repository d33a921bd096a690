// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Serves a transmit queue for one turn: executes its requests in order, and schedules retries.

use super::datagram::MULTICAST_LIDS;
use super::{Fabric, REQUEST_COST};
use crate::nic::{trace, CompletionError, Initiator, Message, PendingWrite, TransferError, Work};
use crate::proto::admin::{PteAttributes, TrafficClass, Transport};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::counter::Counter;

/// The bytes that a best-effort queue may move in one turn while other queues compete.
const QUANTUM: u64 = 32 << 10;
/// How many times larger the quantum is while no other queue competes.
const UNCONTENDED_FACTOR: u64 = 4;
/// How long queues count as competing after the turn has passed from one to another.
const CONTENTION_WINDOW: u64 = 1_000_000;
/// The bytes that a request is charged for each receive that it is compared with and does not
/// match.
const SEARCH_COST: u64 = 32;

/// The shortest wait before a retry, in nanoseconds.
const MIN_WAIT: u64 = 20_000;
/// The longest wait before a retry, unless the target's RNR timer asks for more.
const MAX_WAIT: u64 = 10_000_000;
/// The `rnr_retry` that means no limit.
const RNR_RETRY_FOR_EVER: u8 = 7;

/// How far a request got in this turn.
enum Progress {
    /// It has ended, and gets its completion.
    Done(Result<(), CompletionError>),
    /// It continues in a later turn, not before the given time if there is one.
    Deferred(Option<u64>),
}

/// Returns the nanoseconds that InfiniBand's code for an RNR NAK timer stands for.
fn rnr_timer_delay(code: u8) -> u64 {
    10_000
        * match code {
            0 => 1 << 16,
            1 => 1,
            _ if code % 2 == 0 => 1 << (code / 2),
            _ => 3 << (code / 2 - 1),
        }
}

/// Returns how long an unreachable target is retried: the local ACK timeout times the number of
/// attempts. `None` means for ever.
fn retry_timeout(attributes: &PteAttributes) -> Option<u64> {
    (attributes.timeout != 0)
        .then(|| (4096 << attributes.timeout) * (u64::from(attributes.retry_count) + 1))
}

impl Fabric {
    /// Executes a command queue's commands until it is empty, must wait, or has used its quantum.
    pub(super) fn take_turn(&mut self, nic: usize, cmdq: u16) {
        let Some(initiator) = self.nics[nic].begin_turn(cmdq) else {
            return;
        };
        let mut turn = None;
        if initiator.deficit != 0 {
            let length = self.quantum(&initiator);
            turn = Some(length.saturating_sub(initiator.deficit));
            self.nics[nic].set_deficit(&initiator, initiator.deficit.saturating_sub(length));
        }
        while turn != Some(0) && !self.nics[nic].is_stalled() {
            let Some(mut request) = self.nics[nic].next_request(&initiator) else {
                return;
            };
            let budget = turn.get_or_insert_with(|| self.quantum(&initiator));
            self.receives_searched = 0;
            let progress = match &mut request.work {
                Err(failure) => Progress::Done(Err(*failure)),
                Ok(Work::Noop) => Progress::Done(Ok(())),
                Ok(Work::Key(command)) => {
                    Progress::Done(self.nics[nic].run_key_command(&initiator, command))
                }
                Ok(Work::Message(message)) => self.try_send(&initiator, message, budget),
            };
            let search = SEARCH_COST * self.receives_searched as u64;
            if search > *budget {
                self.nics[nic].set_deficit(&initiator, search - *budget);
            }
            match progress {
                Progress::Done(result) => self.nics[nic].complete(&initiator, &request, result),
                Progress::Deferred(at) => {
                    self.nics[nic].defer_request(&initiator, request);
                    return self.nics[nic].requeue(cmdq, at);
                }
            }
            *budget = budget.saturating_sub(REQUEST_COST + search);
        }
        self.nics[nic].requeue(cmdq, None);
    }

    /// Returns the bytes that a queue with work to do may move in this turn.
    fn quantum(&mut self, initiator: &Initiator) -> u64 {
        let (now, queue) = (self.nics[initiator.nic].now, (initiator.nic, initiator.pte));
        if self
            .last_turn
            .replace(queue)
            .is_some_and(|last| last != queue)
        {
            self.contended_until = now + CONTENTION_WINDOW;
        }
        let length = match initiator.profile.class {
            TrafficClass::BestEffort | TrafficClass::LowLatency => QUANTUM,
            TrafficClass::BulkData => 2 * QUANTUM,
            TrafficClass::DedicatedAccess => 4 * QUANTUM,
        };
        if now < self.contended_until {
            length
        } else {
            UNCONTENDED_FACTOR * length
        }
    }

    /// Sends a message or its next piece, unless the NIC at either end is stalled.
    #[inline]
    fn try_send(
        &mut self,
        initiator: &Initiator,
        message: &mut Message,
        budget: &mut u64,
    ) -> Progress {
        let (from, dlid) = (initiator.nic, message.address.av.dlid);
        let targets = match self.switch.route(from, dlid) {
            Some(to) => to..to + 1,
            None if MULTICAST_LIDS.contains(&dlid) => 0..self.nics.len(),
            None => 0..0,
        };
        let stalled = |fabric: &Self| {
            let mut ends = targets.clone().chain([from]);
            ends.find(|&nic| fabric.nics[nic].is_stalled())
        };
        if let Some(progress) = self.wait_for_pending_write(message) {
            return progress;
        }
        if let Some(nic) = stalled(self) {
            return self.retry_stalled(nic);
        }

        let progress = self.send(initiator, message, budget);
        match (stalled(self), &progress) {
            (Some(nic), Progress::Done(Ok(())) | Progress::Deferred(None)) => {
                message.pending_write = Some(PendingWrite {
                    nic,
                    last: matches!(progress, Progress::Done(_)),
                    resume_at: None,
                });
                self.retry_stalled(nic)
            }
            _ => progress,
        }
    }

    /// Holds a message back until the VMM has written its previous piece. Returns `None` once the
    /// next piece may be sent.
    #[inline]
    fn wait_for_pending_write(&mut self, message: &mut Message) -> Option<Progress> {
        let pending_write = message.pending_write.as_mut()?;
        let nic = &mut self.nics[pending_write.nic];
        if pending_write.resume_at.is_none() && nic.is_stalled() {
            return Some(self.retry_stalled(pending_write.nic));
        }
        let time = *pending_write
            .resume_at
            .get_or_insert_with(|| nic.next_resume_time());
        if time > nic.now {
            return Some(Progress::Deferred(Some(time)));
        }
        message
            .pending_write
            .take()?
            .last
            .then_some(Progress::Done(Ok(())))
    }

    /// Defers a request because `nic` is stalled, for longer as the stall goes on.
    fn retry_stalled(&mut self, nic: usize) -> Progress {
        let nic = &mut self.nics[nic];
        Progress::Deferred(Some(nic.now + (nic.stall_time() / 4).max(MIN_WAIT)))
    }

    /// Sends a message or its next piece, and applies the transport's rules to any error.
    #[inline]
    fn send(&mut self, initiator: &Initiator, message: &mut Message, budget: &mut u64) -> Progress {
        if initiator.transport.is_datagram() {
            *budget = budget.saturating_sub(message.command.request_len.into());
            return Progress::Done(self.send_datagram(initiator, message, budget));
        }
        match self.transfer(initiator, message, budget) {
            Ok(true) => Progress::Done(Ok(())),
            Ok(false) => Progress::Deferred(None),
            Err(TransferError::Failed(failure)) if failure.status == Status::LocalProtection => {
                Progress::Done(Err(failure))
            }
            Err(_) if initiator.transport == Transport::Uc => Progress::Done(Ok(())),
            Err(TransferError::Failed(failure)) => Progress::Done(Err(failure)),
            Err(TransferError::Unreachable(code, why)) => {
                self.retry_unreachable(initiator, message, code, why)
            }
            Err(TransferError::ReceiverNotReady(timer)) => {
                self.retry_after_rnr(initiator, message, timer)
            }
        }
    }

    /// Schedules a retry of a message that reached no PTE, or fails it after [`retry_timeout`].
    fn retry_unreachable(
        &mut self,
        initiator: &Initiator,
        message: &mut Message,
        code: ReturnCode,
        why: &'static str,
    ) -> Progress {
        let nic = &mut self.nics[initiator.nic];
        (message.bytes_done, message.claim) = (0, None);
        let waited = nic
            .now
            .saturating_sub(*message.unreachable_since.get_or_insert(nic.now));
        let left = retry_timeout(&initiator.attributes).map_or(u64::MAX, |retry_timeout| {
            retry_timeout.saturating_sub(waited)
        });
        if left == 0 {
            return Progress::Done(Err(CompletionError {
                status: Status::RetryExceeded,
                code,
                why,
            }));
        }
        trace!(nic, "pte {}: will try again: {why}", initiator.pte);
        nic.counters[Counter::TxRetries] += 1;
        // A retry uses no link bandwidth here, so it need not wait for a whole ACK timeout.
        Progress::Deferred(Some(nic.now + waited.clamp(MIN_WAIT, MAX_WAIT).min(left)))
    }

    /// Schedules a retry after a receiver-not-ready (RNR) NAK, or fails the message if its RNR
    /// retries are used up.
    fn retry_after_rnr(
        &mut self,
        initiator: &Initiator,
        message: &mut Message,
        timer: u8,
    ) -> Progress {
        let nic = &mut self.nics[initiator.nic];
        let wait = match initiator.attributes.rnr_retry {
            // No count can run out, so the target's timer is replaced by exponential back-off.
            RNR_RETRY_FOR_EVER => (MIN_WAIT << message.rnr_retries.min(16)).min(MAX_WAIT),
            limit if message.rnr_retries < limit.into() => rnr_timer_delay(timer),
            _ => {
                let why = "the target has no receive";
                return Progress::Done(Err(CompletionError {
                    status: Status::RnrRetryExceeded,
                    code: ReturnCode::EntryNotFound,
                    why,
                }));
            }
        };
        message.rnr_retries = message.rnr_retries.saturating_add(1);
        nic.counters[Counter::TxRnrRetries] += 1;
        Progress::Deferred(Some(nic.now + wait))
    }
}

#[cfg(test)]
mod tests {
    use super::rnr_timer_delay;

    #[test]
    fn rnr_timer_codes_are_infinibands() {
        let microseconds =
            [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| rnr_timer_delay(code) / 1000);
        assert_eq!(
            microseconds,
            [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]
        );
    }
}
