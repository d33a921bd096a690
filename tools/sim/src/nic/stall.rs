// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Waiting for the VMM to write executable memory.
//!
//! Those writes finish later, like posted writes on a bus. Until they have, the NIC is *stalled*:
//! it executes no command, gives no credits for packets and holds back its events. So nothing that
//! the guest can see overtakes the data, and no memory is given back while a write to it is under
//! way.

use super::Nic;
use crate::proto::ring::Slot;

/// The cap on a stall's measured length, and so on the delays that are derived from it.
const MAX_STALL_TIME: u64 = 10_000_000;

/// A NIC's state while it waits for the VMM to finish writes: timing, and the events held back.
#[derive(Default)]
pub(super) struct Stall {
    since: Option<u64>,
    /// How long the last one lasted.
    length: u64,
    /// The earliest time that [`Nic::next_resume_time`] has not given away.
    next_resume: u64,
    /// Each event's EQ, its contents, and whether it is solicited.
    pub(super) events: Vec<(u16, Slot, bool)>,
}

impl Nic {
    /// Whether the NIC is waiting for the VMM to finish a write.
    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        self.memory.has_pending_writes()
    }

    /// Returns how long the NIC has been waiting for the VMM's writes, up to a limit. The first
    /// call starts the clock.
    pub(crate) fn stall_time(&mut self) -> u64 {
        let since = *self.stall.since.get_or_insert(self.now);
        self.now.saturating_sub(since).min(MAX_STALL_TIME)
    }

    /// Allots the time at which a sender that made the NIC wait for its VMM may go on. Such senders
    /// take turns, with as long a pause between two stalls as a stall lasts, so that other queues
    /// are never shut out.
    pub(crate) fn next_resume_time(&mut self) -> u64 {
        let stall = &mut self.stall;
        let time = stall.next_resume.max(self.now + stall.length);
        stall.next_resume = time + 2 * stall.length;
        time
    }

    /// Records that the VMM has finished a write. After the last, posts the events that were held
    /// back.
    pub(crate) fn finish_write(&mut self) {
        self.memory.finish_write();
        if self.is_stalled() {
            return;
        }
        self.stall.length = self.stall_time();
        self.stall.since = None;
        for (eq, event, solicited) in std::mem::take(&mut self.stall.events) {
            self.post_event(eq, &event, solicited);
        }
        self.post_held_portals_events();
    }
}
