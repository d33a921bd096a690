// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How many bytes a queue may move in one turn. Long turns cost least, and short ones keep a short
//! request from waiting behind a long one.

use crate::proto::admin::TrafficClass;

/// The bytes that a best-effort queue may move in one turn while short messages compete.
const QUANTUM: u64 = 32 << 10;
/// How many times larger the quantum is while none does, for a short and for a long message.
const SHORT_FACTOR: u64 = 4;
const LONG_FACTOR: u64 = 32;
/// A message of at least this many bytes is long.
const LONG: u32 = 256 << 10;
/// How long queues count as competing after the turn has passed from one to another.
const CONTENTION_WINDOW: u64 = 1_000_000;
/// How long no message counts as long after one has made a NIC wait for its VMM.
const STALL_WINDOW: u64 = 1_000_000_000;

/// Watches whose turns follow each other, to tell whether queues compete.
#[derive(Default)]
pub(super) struct Contention {
    /// The LID and QP number of the requester that had the last turn, and whether that began with a
    /// long message.
    last: Option<((u16, u32), bool)>,
    /// Until when queues count as competing.
    until: u64,
    /// Until when no message counts as long.
    short_until: u64,
}

impl Contention {
    /// Records that a burst has stalled its target. A VMM writes slowly, and a stall holds up every
    /// queue of that NIC, so turns stay short for a while.
    pub(super) fn note_stall(&mut self, now: u64) {
        self.short_until = now + STALL_WINDOW;
    }

    /// Records that the requester with a LID and QP number has the turn, and returns its quantum.
    /// `length` is that of the message with which the turn begins.
    #[inline]
    pub(super) fn begin_turn(
        &mut self,
        requester: (u16, u32),
        class: TrafficClass,
        length: u32,
        now: u64,
    ) -> u64 {
        let is_long = length >= LONG && now >= self.short_until;
        let last = self.last.replace((requester, is_long));
        if last.is_some_and(|(last, was_long)| last != requester && !(was_long && is_long)) {
            self.until = now + CONTENTION_WINDOW;
        }
        let quantum = match class {
            TrafficClass::BestEffort | TrafficClass::LowLatency => QUANTUM,
            TrafficClass::BulkData => 2 * QUANTUM,
            TrafficClass::DedicatedAccess => 4 * QUANTUM,
        };
        match is_long {
            _ if now < self.until => quantum,
            true => LONG_FACTOR * quantum,
            false => SHORT_FACTOR * quantum,
        }
    }
}
