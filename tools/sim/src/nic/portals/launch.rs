// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Noticing commands: which queues are polled, and how far their owners have rung them.
//!
//! An owner rings with a plain store to its launch page, which wakes nothing. So every queue is
//! looked at now and then, in a *scan*, and one that has had commands lately is *busy*, and is
//! looked at in every poll.
//!
//! In place of a write pointer, the owner may store a copy of a slot in a low-latency window. So the
//! device *marks* each slot that it has read, and takes one as rung when it is no longer marked and
//! a window has its copy.

use std::sync::atomic::{AtomicU64, Ordering};

use vm_memory::VolatileMemory;

use crate::memory::{DmaFault, Memory};
use crate::nic::admin::{require, AdminResult};
use crate::nic::ring::Ring;
use crate::nic::{Nic, POLL_TIME};
use crate::proto::admin::{AdminStatus, RingMemory};
use crate::proto::portals::command::{WINDOWS, WINDOW_SLOTS, WRITE_POINTER};
use crate::proto::portals::MAX_COMMAND_SLOTS;
use crate::proto::regs::PAGE_SIZE;
use crate::proto::ring::cmdq::FIRST_SLOT;
use crate::proto::ring::{Slot, SLOT_SIZE, SLOT_WORDS};

/// The nanoseconds between scans while some queue is busy.
const BUSY_SCAN_TIME: u64 = 100_000;
/// The least and the most nanoseconds between scans while none is.
const IDLE_SCAN_TIME: u64 = 4_000_000;
const MAX_IDLE_SCAN_TIME: u64 = 10_000_000;
/// Between those, the time grows to this part of the time since a queue was last busy.
const REST_PER_SCAN: u64 = 50;
/// The least nanoseconds between scans for each queue, which bounds their share of the time.
const SCAN_TIME_PER_QUEUE: u64 = 4_000;
/// The most busy queues that one poll looks at.
const QUEUES_PER_POLL: usize = 16;
/// The first word of a marked slot, which begins no command.
const MARK: u64 = u64::MAX;
/// The most slots past the rung ones in which a scan looks for a window's copy.
const MAX_LOOKAHEAD: u32 = 4096;

/// A command ring with its launch page.
pub(super) struct Launch {
    /// The ring.
    pub(super) ring: Ring,
    /// Its slots.
    slots: u32,
    /// The address of the launch page.
    page: u64,
    /// The slot after the last that was rung.
    pub(super) rung: u32,
    /// How many marks it has had. Each differs, so that a copy of one matches no later slot.
    marks: u64,
}

impl Launch {
    /// Takes a new ring, and marks all its slots.
    pub(super) fn new(memory: &Memory, ring: RingMemory, page: u64) -> AdminResult<Self> {
        let sized = ring.slots % 4 == 0 && (8..=MAX_COMMAND_SLOTS).contains(&ring.slots);
        let mapped = memory.contiguous_slice(page, PAGE_SIZE as u64, true)?.len();
        let placed = page % PAGE_SIZE as u64 == 0 && mapped == PAGE_SIZE;
        require(sized && placed, AdminStatus::Invalid)?;
        let mut launch = Self {
            ring: Ring::new(memory, ring, FIRST_SLOT)?,
            slots: ring.slots,
            page,
            rung: FIRST_SLOT,
            marks: 0,
        };
        (FIRST_SLOT..ring.slots).try_for_each(|slot| launch.mark(memory, slot))?;
        // A window of zeros would pass for the copy of a slot that its owner has only cleared.
        for window in WINDOWS {
            for slot in 0..u64::from(WINDOW_SLOTS) {
                memory.store(page + window + slot * SLOT_SIZE as u64, MARK)?;
            }
        }
        Ok(launch)
    }

    /// Marks a slot as read.
    #[inline]
    pub(super) fn mark(&mut self, memory: &Memory, slot: u32) -> Result<(), DmaFault> {
        self.marks += 1;
        let mut words = [!self.marks; SLOT_WORDS];
        words[0] = MARK;
        self.ring.write(memory, slot, &words)
    }

    /// Takes the write pointer out of the launch page, if the owner has stored one that is valid.
    #[inline]
    fn take_write_pointer(&self, memory: &Memory) -> Result<Option<u32>, DmaFault> {
        let slice = memory.contiguous_slice(self.page + WRITE_POINTER, 8, true)?;
        let word: &AtomicU64 = slice.get_atomic_ref(0).map_err(|_| DmaFault)?;
        // Reading first leaves the cache line shared while nothing is rung.
        if word.load(Ordering::Acquire) == 0 {
            return Ok(None);
        }
        let slot = u32::from(word.swap(0, Ordering::AcqRel) as u16);
        Ok((FIRST_SLOT..self.slots).contains(&slot).then_some(slot))
    }

    /// Whether a window has a copy of a slot, which holds `words`.
    fn is_copied(&self, memory: &Memory, slot: u32, words: &Slot) -> bool {
        let offset = u64::from(slot % WINDOW_SLOTS) * SLOT_SIZE as u64;
        let copy = |window| memory.load_words(self.page + window + offset);
        WINDOWS.into_iter().any(|window| copy(window) == Ok(*words))
    }

    /// Moves `rung` to where the owner has rung, but not up to `read`, the first slot in use.
    ///
    /// A later copy may have replaced a slot's own, so that a `thorough` look goes further.
    #[inline]
    pub(super) fn poll(
        &mut self,
        memory: &Memory,
        read: u32,
        thorough: bool,
    ) -> Result<(), DmaFault> {
        let room = self.ring.capacity() - self.ring.distance(read, self.rung);
        // A command of two slots may come after one of padding, which has no copy.
        let lookahead = room.min(if thorough { MAX_LOOKAHEAD } else { 3 });
        let (mut slot, mut copied) = (self.rung, self.rung);
        let mut pointer = self.take_write_pointer(memory)?;
        for _ in 0..lookahead * u32::from(pointer.is_none()) {
            let words = self.ring.read(memory, slot)?;
            if words[0] == MARK {
                break;
            }
            let is_copied = self.is_copied(memory, slot, &words);
            slot = self.ring.next(slot);
            if is_copied {
                copied = slot;
            }
        }
        if copied != self.rung {
            // A write pointer from before that copy must not be taken for a later one.
            pointer = self.take_write_pointer(memory)?;
        }
        let distance = |slot: &u32| self.ring.distance(self.rung, *slot);
        let rung = pointer.into_iter().chain([copied]);
        let furthest = rung.filter(|it| distance(it) <= room).max_by_key(distance);
        self.rung = furthest.unwrap_or(self.rung);
        Ok(())
    }
}

/// Which command queues are polled, and when.
#[derive(Default)]
pub(super) struct Polling {
    /// Every queue.
    queues: Vec<u16>,
    /// The busy ones, each with the time of its last command.
    busy: Vec<(u16, u64)>,
    /// The position in `busy` of the next to look at.
    next: usize,
    /// The time of the last scan at which some queue was busy.
    last_busy: u64,
    /// The time of the next scan.
    next_scan: u64,
    /// Whether the next poll has something else to do.
    wanted: bool,
}

impl Polling {
    /// Adds a new queue, which is about to be used.
    pub(super) fn add(&mut self, cmdq: u16, now: u64) {
        self.queues.push(cmdq);
        self.set_busy(cmdq, now);
    }

    /// Removes a queue.
    pub(super) fn remove(&mut self, cmdq: u16) {
        self.queues.retain(|&other| other != cmdq);
        self.busy.retain(|&(other, _)| other != cmdq);
    }

    /// Makes a queue busy.
    fn set_busy(&mut self, cmdq: u16, now: u64) {
        match self.busy.iter_mut().find(|it| it.0 == cmdq) {
            Some(busy) => busy.1 = now,
            None => self.busy.push((cmdq, now)),
        }
        self.next_scan = self.next_scan.min(now + self.scan_time(now));
    }

    /// Returns the time between scans.
    fn scan_time(&self, now: u64) -> u64 {
        let least = SCAN_TIME_PER_QUEUE * self.queues.len() as u64;
        let rest = now.saturating_sub(self.last_busy);
        least.max(match self.busy.is_empty() {
            true => (rest / REST_PER_SCAN).clamp(IDLE_SCAN_TIME, MAX_IDLE_SCAN_TIME),
            false => BUSY_SCAN_TIME,
        })
    }

    /// Asks for a poll at once.
    pub(super) fn poll_now(&mut self) {
        self.wanted = true;
    }

    /// Whether any queue is busy.
    pub(super) fn has_busy_queues(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Returns the time by which there must be another poll.
    pub(super) fn deadline(&self) -> Option<u64> {
        let scan = (!self.queues.is_empty()).then_some(self.next_scan);
        self.wanted.then_some(0).or(scan)
    }
}

impl Nic {
    /// Runs the commands of the queues that are due for a look, and returns whether there were any.
    pub(super) fn poll_command_queues(&mut self) -> bool {
        let (now, mut worked) = (self.now, false);
        self.portals.polling.wanted = false;
        if self.portals.polling.next_scan <= now {
            for position in 0..self.portals.polling.queues.len() {
                let cmdq = self.portals.polling.queues[position];
                if self.run_commands(cmdq, true) {
                    self.portals.polling.set_busy(cmdq, now);
                    worked = true;
                }
            }
            let polling = &mut self.portals.polling;
            if polling.has_busy_queues() {
                polling.last_busy = now;
            }
            (polling.busy).retain(|&(_, last)| now.saturating_sub(last) < POLL_TIME);
            polling.next_scan = now + polling.scan_time(now);
        }
        for _ in 0..self.portals.polling.busy.len().min(QUEUES_PER_POLL) {
            let polling = &mut self.portals.polling;
            polling.next = (polling.next + 1) % polling.busy.len();
            let (position, cmdq) = (polling.next, polling.busy[polling.next].0);
            if self.run_commands(cmdq, false) {
                self.portals.polling.busy[position].1 = now;
                worked = true;
            }
        }
        worked
    }
}
