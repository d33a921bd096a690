// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fabric's queue of timed events.

use std::collections::BTreeMap;

use super::crossing::InFlight;
use crate::nic::Sender;

/// What the fabric does when one of its timers expires.
pub(super) enum TimedEvent {
    /// A burst reaches the other end of its link.
    Arrive(Box<InFlight>),
    /// A sender of this NIC, which had stalled its target, goes on.
    Resume(usize, Sender),
}

/// The fabric's pending timers, by time. Those of one time expire in the order of their adding.
#[derive(Default)]
pub(super) struct Timers {
    events: BTreeMap<(u64, u64), TimedEvent>,
    added: u64,
}

impl Timers {
    /// Schedules `event` for `time`.
    pub(super) fn add(&mut self, time: u64, event: TimedEvent) {
        self.added += 1;
        self.events.insert((time, self.added), event);
    }

    /// Removes the arrivals of the bursts that `select` picks, and returns them in order.
    pub(super) fn take_arrivals(
        &mut self,
        select: impl Fn(&InFlight) -> bool,
    ) -> Vec<(u64, Box<InFlight>)> {
        let mut taken = Vec::new();
        for (key, event) in std::mem::take(&mut self.events) {
            match event {
                TimedEvent::Arrive(burst) if select(&burst) => taken.push((key.0, burst)),
                event => drop(self.events.insert(key, event)),
            }
        }
        taken
    }

    /// Whether no timer is set.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Returns when the earliest timer expires.
    #[inline]
    pub(super) fn deadline(&self) -> Option<u64> {
        self.events.first_key_value().map(|((time, _), _)| *time)
    }

    /// Removes and returns the first event, with its time, if that is no later than `now`.
    #[inline]
    pub(super) fn pop_due(&mut self, now: u64) -> Option<(u64, TimedEvent)> {
        let first = self.events.first_entry().filter(|it| it.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }
}
