// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Portals event queues.
//!
//! Each event takes a slot. A shorter one is at the end of its slot, after null events, so that the
//! slot is free as soon as the owner has read it.

use super::Handle;
use crate::memory::Memory;
use crate::nic::admin::{require, AdminResult};
use crate::nic::ring::Ring;
use crate::nic::{trace, Nic};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::layout::Layout;
use crate::proto::notify::NotificationKind;
use crate::proto::portals::admin::{EventsCreate, EventsDestroy, EventsReserve, EventsResize};
use crate::proto::portals::event::{
    EventKind, EventStart, EventTime, PortalEvent, QueueStatus, SoftwareState,
};
use crate::proto::regs::VECTORS;
use crate::proto::ring::eq::FIRST_SLOT;
use crate::proto::ring::{Slot, SLOT_WORDS};
use crate::SECOND;

/// The slots of a ring that cannot be reserved.
const UNRESERVED_SLOTS: u32 = 4;
/// The most fill levels.
const MAX_THRESHOLDS: u8 = 4;

/// An event queue.
pub(super) struct EventQueue {
    /// What it was created with, but for a later ring and reservation.
    settings: EventsCreate,
    /// Its serial number.
    serial: u64,
    /// Its ring.
    ring: Ring,
    /// The next slot to write.
    write: u32,
    /// The owner's read pointer, when it was last looked at.
    read: u32,
    /// Whether it has been resized an odd number of times.
    second_ring: bool,
    /// What acknowledges its last dropped event.
    drop_sequence: bool,
    /// The slots that are kept for messages which are under way.
    promised: u32,
    /// The PTEs and command queues that name it.
    users: u32,
}

impl EventQueue {
    /// Returns what the owner has last told the device, and notes its read pointer.
    fn refresh(&mut self, memory: &Memory) -> SoftwareState {
        let word = memory.load(self.settings.software_state).unwrap_or(0);
        let state = SoftwareState::decode(&[word]).unwrap_or_default();
        let in_ring = (FIRST_SLOT..self.settings.ring.slots).contains(&state.read_pointer);
        if in_ring && state.second_ring == self.second_ring {
            self.read = state.read_pointer;
        }
        state
    }

    /// Returns the slots that were in use when the read pointer was last looked at.
    fn used(&self) -> u32 {
        self.ring.distance(self.read, self.write)
    }

    /// Whether `count` slots are free.
    fn has_free(&mut self, memory: &Memory, count: u32) -> bool {
        let enough = |eq: &Self| eq.ring.capacity() - eq.used() >= count;
        enough(self) || {
            self.refresh(memory);
            enough(self)
        }
    }

    /// Returns the fill level that the last event has reached, if it has reached one.
    fn threshold(&mut self, memory: &Memory) -> Option<u8> {
        let settings = self.settings;
        let slots = |level: u8| {
            let lower = level.saturating_mul(settings.threshold_delta);
            settings.ring.slots * u32::from(settings.threshold_base.saturating_sub(lower)) / 100
        };
        let lowest = slots(settings.threshold_count.checked_sub(1)?);
        if self.used() >= lowest {
            self.refresh(memory);
        }
        (0..settings.threshold_count).find(|&level| self.used() == slots(level))
    }

    /// Writes the status slot.
    fn write_status(&mut self, memory: &Memory, now: u64, threshold: Option<u8>) {
        let (seconds, nanoseconds) = (now / SECOND, (now % SECOND) as u32);
        let status = QueueStatus {
            first_nanoseconds: nanoseconds,
            first_seconds: seconds,
            at_threshold: threshold.is_some(),
            threshold: threshold.unwrap_or(0),
            dropped: self.refresh(memory).drop_sequence != self.drop_sequence,
            drop_sequence: self.drop_sequence,
            free: self.ring.capacity() - self.used(),
            reserved: self.settings.reserved,
            write_pointer: self.write,
            second_ring: self.second_ring,
            nanoseconds,
            seconds,
        };
        // A ring that is out of reach has no way to tell its owner.
        let _ = self.ring.write(memory, 0, &status.encode());
    }
}

/// Completes an event that takes all of `words`.
fn finish(words: &mut [u64], kind: EventKind, code: ReturnCode) {
    let size = words.len().ilog2() as u8;
    EventStart { size, kind }.encode_into(words);
    words[words.len() - 1] |= u64::from(code as u8) << 56;
}

/// Returns the slot of an event of 16 bytes, which has 32 if it is given a time.
fn short_slot(event: [u64; 2], kind: EventKind, code: ReturnCode, time: Option<u64>) -> Slot {
    let mut slot = [0; SLOT_WORDS];
    let (null, mut own) = slot.split_at_mut(SLOT_WORDS / 2);
    finish(null, EventKind::Null, ReturnCode::Ok);
    if let Some(time) = time {
        let (seconds, nanoseconds) = (time / SECOND, (time % SECOND) as u32);
        EventTime {
            seconds,
            nanoseconds,
        }
        .encode_into(&mut own[2..]);
    } else {
        finish(&mut own[..2], EventKind::Null, ReturnCode::Ok);
        own = &mut own[2..];
    }
    own[..2].copy_from_slice(&event);
    finish(own, kind, code);
    slot
}

/// Checks that a ring is large enough for its reserved slots.
fn check_reserved(slots: u32, reserved: u32, status: AdminStatus) -> AdminResult<()> {
    require(reserved <= slots.saturating_sub(UNRESERVED_SLOTS), status)
}

impl Nic {
    /// Executes `EventsCreate`.
    pub(super) fn create_events(&mut self, request: EventsCreate) -> AdminResult {
        check_reserved(request.ring.slots, request.reserved, AdminStatus::Invalid)?;
        let valid = usize::from(request.vector) < VECTORS
            && request.threshold_count <= MAX_THRESHOLDS
            && request.threshold_base <= 100;
        require(valid, AdminStatus::Invalid)?;
        self.memory.load::<u64>(request.software_state)?;
        let eq = EventQueue {
            settings: request,
            serial: self.next_serial(),
            ring: Ring::new(&self.memory, request.ring, FIRST_SLOT)?,
            write: FIRST_SLOT,
            read: FIRST_SLOT,
            second_ring: false,
            drop_sequence: false,
            promised: 0,
            users: 0,
        };
        let lni = self.portals.lnis.lookup_mut(request.lni)?;
        self.portals.eqs.insert(request.eq, eq)?;
        lni.objects += 1;
        Ok(Empty {})
    }

    /// Executes `EventsDestroy`.
    pub(super) fn destroy_events(&mut self, request: EventsDestroy) -> AdminResult {
        let eq = self.portals.eqs.remove(request.eq, |eq| eq.users > 0)?;
        self.disown(eq.settings.lni)
    }

    /// Executes `EventsResize`.
    pub(super) fn resize_events(&mut self, request: EventsResize) -> AdminResult {
        let ring = Ring::new(&self.memory, request.ring, FIRST_SLOT)?;
        let eq = self.portals.eqs.lookup_mut(request.eq)?;
        check_reserved(
            request.ring.slots,
            eq.settings.reserved,
            AdminStatus::NoSpace,
        )?;
        require(eq.has_free(&self.memory, 1), AdminStatus::NoSpace)?;
        let (index, serial) = (request.eq, eq.serial);
        let last = short_slot([0; 2], EventKind::EqSwitch, ReturnCode::Ok, None);
        self.post_slot(Handle { index, serial }, &last);
        let eq = self.portals.eqs.lookup_mut(request.eq)?;
        (eq.settings.ring, eq.ring, eq.second_ring) = (request.ring, ring, !eq.second_ring);
        (eq.read, eq.write) = (FIRST_SLOT, FIRST_SLOT);
        Ok(Empty {})
    }

    /// Executes `EventsReserve`.
    pub(super) fn reserve_events(&mut self, request: EventsReserve) -> AdminResult {
        let settings = &mut self.portals.eqs.lookup_mut(request.eq)?.settings;
        check_reserved(settings.ring.slots, request.reserved, AdminStatus::NoSpace)?;
        settings.reserved = request.reserved;
        Ok(Empty {})
    }

    /// Returns the event queue that an LNI means by an index, if it is that LNI's or none.
    #[inline]
    pub(super) fn own_eq(&self, lni: u16, index: u16) -> Option<Handle> {
        if index == 0 {
            return Some(Handle::default());
        }
        let eq = (self.portals.eqs.get(index)).filter(|eq| eq.settings.lni == lni)?;
        let serial = eq.serial;
        Some(Handle { index, serial })
    }

    /// Returns an event queue, if it still exists.
    #[inline]
    fn eq_mut(&mut self, eq: Handle) -> Option<(&mut EventQueue, &Memory)> {
        let queue = self.portals.eqs.get_mut(eq.index)?;
        (queue.serial == eq.serial).then_some((queue, &self.memory))
    }

    /// Counts a new user of an event queue, or with -1 one that has gone.
    pub(super) fn add_eq_users(&mut self, eq: Handle, count: i32) {
        if let Some((eq, _)) = self.eq_mut(eq) {
            eq.users = eq.users.saturating_add_signed(count);
        }
    }

    /// Whether a command can be given `count` events without taking a slot that is promised.
    pub(super) fn has_event_room(&mut self, eq: Handle, count: u32) -> bool {
        (self.eq_mut(eq)).is_none_or(|(eq, memory)| eq.has_free(memory, eq.promised + count))
    }

    /// Keeps `count` slots for an incoming message, if there are so many besides the reserved ones.
    /// One more is always left, for the event which says that its PTE was disabled.
    #[inline]
    pub(super) fn promise_events(&mut self, eq: Handle, count: u32) -> bool {
        let Some((eq, memory)) = self.eq_mut(eq).filter(|_| count != 0) else {
            return true;
        };
        let room = eq.has_free(memory, eq.settings.reserved.max(1) + eq.promised + count);
        eq.promised += count * u32::from(room);
        room
    }

    /// Gives back what [`Nic::promise_events`] kept.
    #[inline]
    pub(super) fn release_events(&mut self, eq: Handle, count: u32) {
        if let Some((eq, _)) = self.eq_mut(eq) {
            eq.promised -= count;
        }
    }

    /// Posts an event that is not a PTE's.
    #[inline]
    pub(super) fn post_short<E: Layout + std::fmt::Debug>(
        &mut self,
        eq: Handle,
        kind: EventKind,
        event: E,
        code: ReturnCode,
    ) {
        let Some((queue, _)) = self.eq_mut(eq) else {
            return;
        };
        let long = queue.settings.long_initiator && kind != EventKind::CommandFailure;
        trace!(
            self,
            "portals eq {}: {kind:?} {code:?} {event:x?}",
            eq.index
        );
        let slot = short_slot(event.encode(), kind, code, long.then_some(self.now));
        self.post_slot(eq, &slot);
    }

    /// Posts an event of a PTE.
    pub(super) fn post_long(&mut self, eq: Handle, mut event: PortalEvent) {
        event.nanoseconds = (self.now % SECOND) as u32;
        event.seconds = (self.now / SECOND % 4) as u8;
        trace!(self, "portals eq {}: {event:x?}", eq.index);
        let mut slot = event.encode();
        finish(&mut slot, event.kind, event.return_code);
        self.post_slot(eq, &slot);
    }

    /// Writes a slot to an event queue, or drops it if there is no room.
    fn post_slot(&mut self, eq: Handle, slot: &Slot) {
        if self.is_stalled() {
            return self.portals.held.push((eq, *slot));
        }
        let now = self.now;
        let Some((queue, memory)) = self.eq_mut(eq) else {
            return;
        };
        let settings = queue.settings;
        let written =
            queue.has_free(memory, 1) && queue.ring.write(memory, queue.write, slot).is_ok();
        let mut threshold = None;
        if written {
            queue.write = queue.ring.next(queue.write);
            threshold = queue.threshold(memory);
        } else {
            queue.drop_sequence = !queue.refresh(memory).drop_sequence;
        }
        let has_status = threshold.is_some() || !(written || settings.drop_status_disable);
        if has_status {
            queue.write_status(memory, now, threshold);
        }
        if settings.notify_events || settings.notify_status {
            // The owner enables its interrupts and then looks at the ring.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            let state = queue.refresh(memory);
            let (vector, cookie) = (settings.vector.into(), settings.cookie);
            if written && settings.notify_events && !state.event_interrupt_disable {
                self.notify_on(vector, NotificationKind::PortalsEvent, eq.index, cookie);
            }
            if has_status && settings.notify_status && !state.status_interrupt_disable {
                self.notify_on(vector, NotificationKind::PortalsStatus, eq.index, cookie);
            }
        }
        if !written {
            trace!(
                self,
                "portals eq {}: full, so the event is dropped",
                eq.index
            );
            self.counters[Counter::EqOverruns] += 1;
        }
    }

    /// Posts the events that a stall has held back.
    pub(in crate::nic) fn post_held_portals_events(&mut self) {
        for (eq, slot) in std::mem::take(&mut self.portals.held) {
            self.post_slot(eq, &slot);
        }
    }
}
