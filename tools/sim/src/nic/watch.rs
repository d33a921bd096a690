// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Polling the write pointers of the TXQs that have just run out of commands.
//!
//! A program that waits for each completion posts again at once. Its write pointer shows that
//! sooner than its doorbell, whose two cache lines must first be fetched and cleared.

use crate::memory::Memory;

/// How many TXQs a NIC watches: both ends of a connection that loops back.
const WATCHED: usize = 2;
/// For how many nanoseconds after its turn a TXQ is watched.
const WATCH_TIME: u64 = 5_000;

/// Where a TXQ's next command will show.
#[derive(Clone, Copy, Default)]
pub(super) struct NextCommand {
    /// The bus addresses of the write pointer and of the command's slot.
    pub(super) pointer: u64,
    pub(super) slot: u64,
    /// The write pointer's value when the NIC last read it.
    pub(super) seen: u32,
}

/// A TXQ that is watched until a time.
#[derive(Clone, Copy, Default)]
struct Watch {
    cmdq: u16,
    next: NextCommand,
    until: u64,
}

impl Watch {
    /// Whether its owner has moved the write pointer. Its turn deals with one that is out of reach.
    #[inline(always)]
    fn has_moved(&self, memory: &Memory) -> bool {
        memory.prefetch(self.next.slot);
        memory.load(self.next.pointer) != Ok(self.next.seen)
    }
}

/// The TXQs that have had the latest turns, latest first.
#[derive(Default)]
pub(super) struct Watches([Watch; WATCHED]);

impl Watches {
    /// Starts to watch a TXQ whose turn has ended, in place of the one that has been watched longest.
    #[inline]
    pub(super) fn start(&mut self, cmdq: u16, next: NextCommand, now: u64) {
        let [latest, earlier] = &mut self.0;
        if latest.cmdq != cmdq {
            *earlier = *latest;
        }
        let until = now + WATCH_TIME;
        *latest = Watch { cmdq, next, until };
    }

    /// Stops watching a queue, so that its memory is not read again.
    #[inline]
    pub(super) fn stop(&mut self, cmdq: u16) {
        for watch in self.0.iter_mut().filter(|watch| watch.cmdq == cmdq) {
            watch.until = 0;
        }
    }

    /// Returns a watched TXQ that has a new command.
    #[inline(always)]
    pub(super) fn moved(&self, memory: &Memory, now: u64) -> Option<u16> {
        let mut watches = self.0.iter().filter(|watch| now < watch.until);
        watches.find(|it| it.has_moved(memory)).map(|it| it.cmdq)
    }

    /// Whether a TXQ is watched and has no new command, so that its doorbell is for those that it
    /// has fetched.
    #[inline]
    pub(super) fn is_unchanged(&self, cmdq: u16, memory: &Memory, now: u64) -> bool {
        (self.0.iter()).any(|it| it.cmdq == cmdq && now < it.until && !it.has_moved(memory))
    }

    /// Starts to bring the latest TXQ's next command into the host's cache.
    #[inline]
    pub(super) fn prefetch(&self, memory: &Memory) {
        let next = &self.0[0].next;
        memory.prefetch(next.pointer);
        memory.prefetch(next.slot);
    }
}
