// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Which queue has the next turn. Only queues with something to do are looked at.

use std::collections::{BTreeSet, VecDeque};

use super::{Nic, LIMITS};
use crate::proto::admin::TrafficClass;
use crate::proto::regs::doorbell::BELLS;

#[derive(Default)]
pub(super) struct Schedule {
    /// Low-latency queues that have just been rung.
    urgent: VecDeque<u16>,
    ready: VecDeque<u16>,
    /// Queues whose turn ran out. They go behind those rung meanwhile.
    unfinished: Vec<u16>,
    /// The TXQs that wait to try a request again, by time.
    timers: BTreeSet<(u64, u16)>,
    pub(super) retry_notifications: Option<u64>,
    rung: Vec<(u16, u16)>,
}

/// A command queue's place in the schedule.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    Idle,
    Ready,
    Until(u64),
}

impl Nic {
    /// Looks at the doorbells and the clock, and returns the command queues whose turn it is.
    #[inline]
    pub(crate) fn next_turns(&mut self) -> [Option<u16>; 2] {
        if !self.is_executing() {
            return [None; 2];
        }
        self.doorbells.poll(self.now, &mut self.schedule.rung);
        while let Some((group, bell)) = self.schedule.rung.pop() {
            for cmdq in (bell..LIMITS.cmdqs as u16).step_by(BELLS.into()) {
                if self
                    .cmdqs
                    .get(cmdq)
                    .is_some_and(|owner| owner.group == group && owner.place == Place::Idle)
                {
                    self.make_ready(cmdq);
                }
            }
        }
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
        let schedule = &mut self.schedule;
        while let Some(cmdq) = schedule.unfinished.pop() {
            schedule.ready.push_back(cmdq);
        }
        let turns = [schedule.urgent.pop_front(), schedule.ready.pop_front()];
        for cmdq in turns.into_iter().flatten() {
            self.cmdqs.update(cmdq, |owner| owner.place = Place::Idle);
        }
        turns
    }

    /// Gives a queue a turn soon, even if it is waiting for a time.
    pub(super) fn make_ready(&mut self, cmdq: u16) {
        let Some(owner) = self.cmdqs.get_mut(cmdq) else {
            return;
        };
        match std::mem::replace(&mut owner.place, Place::Ready) {
            Place::Ready => return,
            Place::Until(time) => drop(self.schedule.timers.remove(&(time, cmdq))),
            Place::Idle => {}
        }
        match owner.class {
            TrafficClass::LowLatency => self.schedule.urgent.push_back(cmdq),
            _ => self.schedule.ready.push_back(cmdq),
        }
    }

    /// Ends the turn of a queue that has more to do, at once or at a time.
    pub(crate) fn resume(&mut self, cmdq: u16, at: Option<u64>) {
        let Some(owner) = self
            .cmdqs
            .get_mut(cmdq)
            .filter(|owner| owner.place == Place::Idle)
        else {
            return;
        };
        owner.place = at.map_or(Place::Ready, Place::Until);
        match at {
            Some(time) => drop(self.schedule.timers.insert((time, cmdq))),
            None => self.schedule.unfinished.push(cmdq),
        }
    }

    /// Forgets a queue that was destroyed.
    pub(super) fn unschedule(&mut self, cmdq: u16, place: Place) {
        let schedule = &mut self.schedule;
        match place {
            Place::Idle => {}
            Place::Until(time) => drop(schedule.timers.remove(&(time, cmdq))),
            Place::Ready => {
                schedule.urgent.retain(|other| *other != cmdq);
                schedule.ready.retain(|other| *other != cmdq);
                schedule.unfinished.retain(|other| *other != cmdq);
            }
        }
    }

    /// Whether the NIC relies on being polled to see its doorbells.
    pub(crate) fn is_polling(&self) -> bool {
        self.is_executing() && self.doorbells.is_polling()
    }

    /// Returns when the NIC has something to do that no doorbell will announce.
    pub(crate) fn deadline(&self) -> Option<u64> {
        let schedule = &self.schedule;
        let ready = !(schedule.urgent.is_empty()
            && schedule.ready.is_empty()
            && schedule.unfinished.is_empty());
        let timer = schedule.timers.first().map(|timer| timer.0);
        [
            ready.then_some(0),
            timer,
            schedule.retry_notifications,
            self.admin.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
        .filter(|_| self.is_executing())
    }

    pub(crate) fn set_crowded(&mut self, crowded: bool) {
        self.doorbells.set_crowded(crowded);
    }
}
