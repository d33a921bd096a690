// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Round-robin scheduling of a NIC's command queues and responders. Idle queues cost nothing.

use std::collections::{BTreeSet, VecDeque};

use super::watch::Watches;
use super::{Nic, ResponderId, LIMITS};
use crate::proto::admin::TrafficClass;
use crate::proto::regs::doorbell::BELLS;

/// What the fabric gives a turn to: a command queue or a responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    /// The TXQ with this index.
    Requester(u16),
    Responder(ResponderId),
}

/// The command queues and responders that are waiting for a turn or for a time.
#[derive(Default)]
pub(super) struct Schedule {
    /// Low-latency queues that have just been rung.
    urgent: VecDeque<u16>,
    /// The other queues that have work, in round-robin order.
    ready: VecDeque<u16>,
    /// Queues whose turn ran out. They go behind those rung meanwhile.
    unfinished: Vec<u16>,
    /// The TXQs that wait for an ACK timeout, an RNR timer or their rate limit, by time.
    timers: BTreeSet<(u64, u16)>,
    /// The TXQ whose turn it is, and whether a response has come for it since it last looked.
    running: Option<u16>,
    answered: bool,
    /// The responders that have more to send, in round-robin order.
    responders: VecDeque<ResponderId>,
    /// When to try again to write the notifications that did not fit into their queues.
    pub(super) retry_notifications: Option<u64>,
    /// The EQs whose notification is held back, by when it must be sent.
    pub(super) moderated: BTreeSet<(u64, u16)>,
    /// The TXQs whose write pointers are polled.
    pub(super) watches: Watches,
    /// The latest poll gave a watched TXQ its turn, without a look at the doorbells.
    skipped_doorbells: bool,
    /// Scratch space for the group and number of each doorbell that a poll finds rung.
    rung: Vec<(u16, u16)>,
}

impl Schedule {
    /// Whether any command queue waits for its turn.
    #[inline(always)]
    fn has_ready_queues(&self) -> bool {
        !(self.urgent.is_empty() && self.ready.is_empty() && self.unfinished.is_empty())
    }

    /// Whether a timer is set, of a queue or of a notification.
    #[inline(always)]
    fn has_timers(&self) -> bool {
        !self.timers.is_empty() || !self.moderated.is_empty() || self.retry_notifications.is_some()
    }
}

/// What a command queue is waiting for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum QueueState {
    #[default]
    /// A doorbell or a response.
    Idle,
    /// Its turn.
    Ready,
    /// Either of those, or this time.
    Delayed(u64),
    /// The fabric, which has no credits for it or is pacing it.
    Parked,
}

impl Nic {
    /// Returns a watched TXQ that has a new command, and can have its turn before the doorbells are
    /// read because no queue is waiting. They are read at least on every other poll.
    #[inline(always)]
    pub(crate) fn next_watched(&mut self) -> Option<u16> {
        let schedule = &mut self.schedule;
        if std::mem::take(&mut schedule.skipped_doorbells) || schedule.has_ready_queues() {
            return None;
        }
        let cmdq = schedule.watches.moved(&self.memory, self.now)?;
        // An admin command that polling has found waits one poll, for earlier doorbells.
        let may_skip = self.cmdqs.get(cmdq)?.state == QueueState::Idle
            && self.is_executing()
            && !self.admin.is_polled();
        self.schedule.skipped_doorbells = may_skip;
        may_skip.then_some(cmdq)
    }

    /// Stops watching TXQs, so that the next poll reads the doorbells.
    pub(crate) fn forget_watches(&mut self) {
        self.schedule.watches = Watches::default();
    }

    /// Whether [`Nic::next_turns`] is sure to have nothing to do.
    #[inline(always)]
    pub(crate) fn has_no_turns(&self) -> bool {
        !self.schedule.has_ready_queues()
            && !self.schedule.has_timers()
            && self.doorbells.is_quiet(self.now)
    }

    /// Collects rung doorbells, expires timers and retries notifications. Then dequeues the command
    /// queues whose turn it is: at most one low-latency queue and one other.
    #[inline]
    pub(crate) fn next_turns(&mut self) -> [Option<u16>; 2] {
        if !self.is_executing() {
            return [None; 2];
        }
        // A doorbell is likely to be the latest TXQ's again. Its cache misses then overlap the
        // bell's.
        let prefetch = || self.schedule.watches.prefetch(&self.memory);
        self.doorbells
            .poll(self.now, &mut self.schedule.rung, prefetch);
        while let Some((group, bell)) = self.schedule.rung.pop() {
            for row in 0..LIMITS.cmdqs.div_ceil(BELLS.into()) as u16 {
                let cmdq = row * BELLS + bell;
                if (self.cmdqs.get(cmdq)).is_some_and(|context| context.group == group)
                    && !(self.schedule.watches).is_unchanged(cmdq, &self.memory, self.now)
                {
                    self.wake(cmdq);
                }
            }
        }
        if self.schedule.has_timers() {
            self.expire_timers();
        }
        let schedule = &mut self.schedule;
        while let Some(cmdq) = schedule.unfinished.pop() {
            schedule.ready.push_back(cmdq);
        }
        [schedule.urgent.pop_front(), schedule.ready.pop_front()].map(|turn| {
            turn.inspect(|&cmdq| (self.cmdqs).update(cmdq, |it| it.state = QueueState::Idle))
        })
    }

    /// Schedules the queues whose delay has ended, and sends the notifications that are due.
    #[inline(never)]
    fn expire_timers(&mut self) {
        while let Some(&(_, cmdq)) = self
            .schedule
            .timers
            .first()
            .filter(|timer| timer.0 <= self.now)
        {
            self.schedule.timers.pop_first();
            self.make_ready(cmdq);
        }
        if self
            .schedule
            .retry_notifications
            .take_if(|due| *due <= self.now)
            .is_some()
        {
            self.retry_notifications();
        }
        self.expire_moderation();
    }

    /// Dequeues the responder whose turn it is, unless the NIC is not executing.
    #[inline]
    pub(crate) fn next_responder(&mut self) -> Option<ResponderId> {
        if !self.schedule.responders.is_empty() && self.is_executing() {
            self.schedule.responders.pop_front()
        } else {
            None
        }
    }

    /// Records which TXQ's turn it is, if any, and that no response has come for it yet.
    #[inline]
    pub(crate) fn set_running(&mut self, cmdq: Option<u16>) {
        (self.schedule.running, self.schedule.answered) = (cmdq, false);
    }

    /// Says whether a response has come for the TXQ whose turn it is, since this was last asked.
    #[inline]
    pub(crate) fn take_answered(&mut self) -> bool {
        std::mem::take(&mut self.schedule.answered)
    }

    /// Schedules a command queue after a doorbell or a response, unless the fabric has suspended
    /// it. If it is having its turn, this only tells it to look again.
    #[inline]
    pub(super) fn wake(&mut self, cmdq: u16) {
        if self.schedule.running == Some(cmdq) {
            self.schedule.answered = true;
        } else if (self.cmdqs.get(cmdq)).is_some_and(|it| it.state != QueueState::Parked) {
            self.make_ready(cmdq);
        }
    }

    /// Marks a TXQ as suspended at the end of its turn, until [`Nic::unpark`]. A responder needs no
    /// mark, since it is in no queue then.
    pub(crate) fn park(&mut self, sender: Sender) {
        if let Sender::Requester(cmdq) = sender {
            self.change_state(cmdq, QueueState::Idle, QueueState::Parked);
        }
    }

    /// Ends a sender's suspension, and says whether it may now have a turn. A queue may not if a
    /// change of its state has scheduled it meanwhile.
    pub(crate) fn unpark(&mut self, sender: Sender) -> bool {
        match sender {
            Sender::Requester(cmdq) => {
                self.change_state(cmdq, QueueState::Parked, QueueState::Idle)
            }
            Sender::Responder(_) => true,
        }
    }

    /// Gives a queue state `to` if it has state `from`, and says whether it had.
    fn change_state(&mut self, cmdq: u16, from: QueueState, to: QueueState) -> bool {
        let context = self.cmdqs.get_mut(cmdq).filter(|it| it.state == from);
        context.map(|context| context.state = to).is_some()
    }

    /// Schedules another turn for a sender that has more to do, after the others.
    pub(crate) fn requeue_sender(&mut self, sender: Sender) {
        match sender {
            Sender::Requester(cmdq) => self.requeue(cmdq, None),
            Sender::Responder(id) => self.schedule.responders.push_back(id),
        }
    }

    /// Queues a command queue for a turn, cancelling any delay.
    pub(super) fn make_ready(&mut self, cmdq: u16) {
        let Some(context) = self.cmdqs.get_mut(cmdq) else {
            return;
        };
        match std::mem::replace(&mut context.state, QueueState::Ready) {
            QueueState::Ready => return,
            QueueState::Delayed(time) => drop(self.schedule.timers.remove(&(time, cmdq))),
            QueueState::Idle | QueueState::Parked => {}
        }
        match context.class {
            TrafficClass::LowLatency => self.schedule.urgent.push_back(cmdq),
            _ => self.schedule.ready.push_back(cmdq),
        }
    }

    /// Schedules another turn for a queue that has more to do: after the others, or at time `at`.
    pub(super) fn requeue(&mut self, cmdq: u16, at: Option<u64>) {
        let Some(context) = self
            .cmdqs
            .get_mut(cmdq)
            .filter(|context| context.state == QueueState::Idle)
        else {
            return;
        };
        context.state = at.map_or(QueueState::Ready, QueueState::Delayed);
        match at {
            Some(time) => drop(self.schedule.timers.insert((time, cmdq))),
            None => self.schedule.unfinished.push(cmdq),
        }
    }

    /// Removes a destroyed queue from the schedule.
    pub(super) fn unschedule(&mut self, cmdq: u16, state: QueueState) {
        let schedule = &mut self.schedule;
        schedule.watches.stop(cmdq);
        match state {
            QueueState::Idle | QueueState::Parked => {}
            QueueState::Delayed(time) => drop(schedule.timers.remove(&(time, cmdq))),
            QueueState::Ready => {
                schedule.urgent.retain(|other| *other != cmdq);
                schedule.ready.retain(|other| *other != cmdq);
                schedule.unfinished.retain(|other| *other != cmdq);
            }
        }
    }

    /// Whether the NIC relies on being polled to see its doorbells.
    pub(crate) fn is_polling(&self) -> bool {
        self.is_executing()
            && (self.doorbells.is_polling() || self.portals.is_polling() || self.admin.is_polled())
    }

    /// Returns when the NIC next has work to do even if no doorbell is rung: 0 if it has some now,
    /// and `None` if it has none, or is stopped or stalled.
    pub(crate) fn deadline(&self) -> Option<u64> {
        let schedule = &self.schedule;
        let ready = schedule.has_ready_queues() || !schedule.responders.is_empty();
        let timer = schedule.timers.first().map(|timer| timer.0);
        [
            ready.then_some(0),
            timer,
            schedule.moderated.first().map(|timer| timer.0),
            schedule.retry_notifications,
            self.admin.deadline(),
            self.portals.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
        .filter(|_| self.is_executing())
    }

    /// Tells the guest whether the host is short of cores.
    pub(crate) fn set_oversubscribed(&mut self, oversubscribed: bool) {
        self.doorbells.set_oversubscribed(oversubscribed);
    }
}
