// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A transmit queue's turn: its requests in order, and when to try one again.

use super::datagram::MULTICAST_LIDS;
use super::{Fabric, REQUEST_COST};
use crate::nic::{trace, Failure, Message, Posted, Sender, Stop, Work};
use crate::proto::admin::{PteAttributes, TrafficClass, Transport};
use crate::proto::code::{ReturnCode, Status};
use crate::proto::counter::Counter;

/// The bytes in a turn of the ordinary length.
const TURN: u64 = 32 << 10;
/// How many times longer the turns of a queue are once no other has had one for [`ALONE_AFTER`].
const ALONE: u64 = 4;
const ALONE_AFTER: u64 = 1_000_000;
/// What a request takes from the turn for each receive that it passes over.
const SEARCH_COST: u64 = 32;

/// The shortest and, unless the target asks for more, the longest wait before another attempt.
const MIN_WAIT: u64 = 20_000;
const MAX_WAIT: u64 = 10_000_000;
const RNR_RETRY_FOR_EVER: u8 = 7;

enum Step {
    Done(Result<(), Failure>),
    /// Go on in the next turn, which is not before the time if there is one.
    Later(Option<u64>),
}

/// Returns the nanoseconds that InfiniBand's code for an RNR timer stands for.
fn rnr_wait(code: u8) -> u64 {
    10_000
        * match code {
            0 => 1 << 16,
            1 => 1,
            _ if code % 2 == 0 => 1 << (code / 2),
            _ => 3 << (code / 2 - 1),
        }
}

/// Returns how long a target may be out of reach, unless that is for ever.
fn patience(attributes: &PteAttributes) -> Option<u64> {
    (attributes.timeout != 0)
        .then(|| (4096 << attributes.timeout) * (u64::from(attributes.retry_count) + 1))
}

impl Fabric {
    pub(super) fn take_turn(&mut self, nic: usize, cmdq: u16) {
        let Some(sender) = self.nics[nic].begin_turn(cmdq) else {
            return;
        };
        let mut turn = None;
        if sender.deficit != 0 {
            let length = self.turn_length(&sender);
            turn = Some(length.saturating_sub(sender.deficit));
            self.nics[nic].set_deficit(&sender, sender.deficit.saturating_sub(length));
        }
        while turn != Some(0) && !self.nics[nic].is_stalled() {
            let Some(mut request) = self.nics[nic].next_request(&sender) else {
                return;
            };
            let budget = turn.get_or_insert_with(|| self.turn_length(&sender));
            self.passed = 0;
            let step = match &mut request.work {
                Err(failure) => Step::Done(Err(*failure)),
                Ok(Work::Nothing) => Step::Done(Ok(())),
                Ok(Work::Key(command)) => {
                    Step::Done(self.nics[nic].run_key_command(&sender, command))
                }
                Ok(Work::Message(message)) => self.attempt(&sender, message, budget),
            };
            let search = SEARCH_COST * self.passed as u64;
            if search > *budget {
                self.nics[nic].set_deficit(&sender, search - *budget);
            }
            match step {
                Step::Done(result) => self.nics[nic].complete(&sender, &request, result),
                Step::Later(at) => {
                    self.nics[nic].put_aside(&sender, request);
                    return self.nics[nic].resume(cmdq, at);
                }
            }
            *budget = budget.saturating_sub(REQUEST_COST + search);
        }
        self.nics[nic].resume(cmdq, None);
    }

    /// Returns the bytes that a queue with work to do may move in this turn.
    fn turn_length(&mut self, sender: &Sender) -> u64 {
        let (now, queue) = (self.nics[sender.nic].now, (sender.nic, sender.pte));
        if self
            .last_turn
            .replace(queue)
            .is_some_and(|last| last != queue)
        {
            self.contested_until = now + ALONE_AFTER;
        }
        let length = match sender.profile.class {
            TrafficClass::BestEffort | TrafficClass::LowLatency => TURN,
            TrafficClass::BulkData => 2 * TURN,
            TrafficClass::DedicatedAccess => 4 * TURN,
        };
        if now < self.contested_until {
            length
        } else {
            ALONE * length
        }
    }

    /// Sends a message or its next piece, unless it has to wait for a stalled NIC.
    #[inline]
    fn attempt(&mut self, sender: &Sender, message: &mut Message, budget: &mut u64) -> Step {
        let (from, dlid) = (sender.nic, message.address.av.dlid);
        let targets = match self.switch.route(from, dlid) {
            Some(to) => to..to + 1,
            None if MULTICAST_LIDS.contains(&dlid) => 0..self.nics.len(),
            None => 0..0,
        };
        let stalled = |fabric: &Self| {
            let mut ends = targets.clone().chain([from]);
            ends.find(|&nic| fabric.nics[nic].is_stalled())
        };
        if let Some(step) = self.wait_for_posted(message) {
            return step;
        }
        if let Some(nic) = stalled(self) {
            return self.retry_stalled(nic);
        }

        let step = self.send(sender, message, budget);
        match (stalled(self), &step) {
            (Some(nic), Step::Done(Ok(())) | Step::Later(None)) => {
                message.posted = Some(Posted {
                    nic,
                    last: matches!(step, Step::Done(_)),
                    resume_at: None,
                });
                self.retry_stalled(nic)
            }
            _ => step,
        }
    }

    /// Returns what becomes of a message that has a posted piece, unless it can send the next.
    #[inline]
    fn wait_for_posted(&mut self, message: &mut Message) -> Option<Step> {
        let posted = message.posted.as_mut()?;
        let nic = &mut self.nics[posted.nic];
        if posted.resume_at.is_none() && nic.is_stalled() {
            return Some(self.retry_stalled(posted.nic));
        }
        let time = *posted
            .resume_at
            .get_or_insert_with(|| nic.next_resume_time());
        if time > nic.now {
            return Some(Step::Later(Some(time)));
        }
        message.posted.take()?.last.then_some(Step::Done(Ok(())))
    }

    fn retry_stalled(&mut self, nic: usize) -> Step {
        let nic = &mut self.nics[nic];
        Step::Later(Some(nic.now + (nic.stall_time() / 4).max(MIN_WAIT)))
    }

    #[inline]
    fn send(&mut self, sender: &Sender, message: &mut Message, budget: &mut u64) -> Step {
        if sender.transport.is_datagram() {
            *budget = budget.saturating_sub(message.command.request_len.into());
            return Step::Done(self.send_datagram(sender, message, budget));
        }
        match self.transfer(sender, message, budget) {
            Ok(true) => Step::Done(Ok(())),
            Ok(false) => Step::Later(None),
            Err(Stop::Failed(failure)) if failure.status == Status::LocalProtection => {
                Step::Done(Err(failure))
            }
            Err(_) if sender.transport == Transport::Uc => Step::Done(Ok(())),
            Err(Stop::Failed(failure)) => Step::Done(Err(failure)),
            Err(Stop::Unreachable(code, why)) => self.retry_unreachable(sender, message, code, why),
            Err(Stop::NoReceive(timer)) => self.retry_not_ready(sender, message, timer),
        }
    }

    fn retry_unreachable(
        &mut self,
        sender: &Sender,
        message: &mut Message,
        code: ReturnCode,
        why: &'static str,
    ) -> Step {
        let nic = &mut self.nics[sender.nic];
        (message.moved, message.claim) = (0, None);
        let waited = nic
            .now
            .saturating_sub(*message.unreachable_since.get_or_insert(nic.now));
        let left = patience(&sender.attributes)
            .map_or(u64::MAX, |patience| patience.saturating_sub(waited));
        if left == 0 {
            return Step::Done(Err(Failure {
                status: Status::RetryExceeded,
                code,
                why,
            }));
        }
        trace!(nic, "pte {}: will try again: {why}", sender.pte);
        nic.counters[Counter::TxRetries] += 1;
        // Attempts cost no wire, so they need not be a whole timeout apart.
        Step::Later(Some(nic.now + waited.clamp(MIN_WAIT, MAX_WAIT).min(left)))
    }

    fn retry_not_ready(&mut self, sender: &Sender, message: &mut Message, timer: u8) -> Step {
        let nic = &mut self.nics[sender.nic];
        let wait = match sender.attributes.rnr_retry {
            // With no limit only promptness and the cost of waiting matter.
            RNR_RETRY_FOR_EVER => (MIN_WAIT << message.rnr_retries.min(16)).min(MAX_WAIT),
            limit if message.rnr_retries < limit.into() => rnr_wait(timer),
            _ => {
                let why = "the target has no receive";
                return Step::Done(Err(Failure {
                    status: Status::RnrRetryExceeded,
                    code: ReturnCode::EntryNotFound,
                    why,
                }));
            }
        };
        message.rnr_retries = message.rnr_retries.saturating_add(1);
        nic.counters[Counter::TxRnrRetries] += 1;
        Step::Later(Some(nic.now + wait))
    }
}

#[cfg(test)]
mod tests {
    use super::rnr_wait;

    #[test]
    fn rnr_timer_codes_are_infinibands() {
        let microseconds = [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| rnr_wait(code) / 1000);
        assert_eq!(
            microseconds,
            [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]
        );
    }
}
