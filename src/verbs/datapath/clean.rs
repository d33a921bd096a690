// SPDX-License-Identifier: GPL-2.0

//! Removing the unpolled events of one QP from a CQ, when the QP is reset or destroyed.
//!
//! Scanning the whole ring for each QP would take quadratic time when many QPs share a CQ. So each
//! event is scanned once, and linked to the previous event of the same QP. Polling need not update
//! the links: a chain ends where it reaches an event that has been polled.

use kernel::{num::casts::u32_as_usize, prelude::*};

use crate::hw::EventRing;
use crate::proto::event::Event;

/// In place of a distance, marks an event that the driver has erased.
const ERASED: u32 = u32::MAX;

/// Links each unread event of a ring to the previous one of the same QP, so that one QP's events
/// can be erased without scanning the ring again.
pub(super) struct EventChains {
    /// For each event, how many positions back the same QP's previous event is, 0 for none, or
    /// [`ERASED`]. Indexed by position, modulo the ring's capacity.
    distances: KVVec<u32>,
    /// The position of the first event that has not been linked.
    linked: u64,
}

impl EventChains {
    /// Allocates a link for each event that `ring` can hold.
    pub(super) fn new(ring: &EventRing) -> Result<Self> {
        Ok(Self {
            distances: KVVec::from_elem(0, u32_as_usize(ring.capacity()), GFP_KERNEL)?,
            linked: 0,
        })
    }

    /// Returns the entry that says how far before the event at `position` its QP's previous one is.
    fn distance(&mut self, position: u64) -> Result<&mut u32> {
        let index = usize::try_from(position)?.checked_rem(self.distances.len());
        index
            .and_then(|index| self.distances.get_mut(index))
            .ok_or(ERANGE)
    }

    /// Returns whether the driver has erased the next event of `ring`. The ring cannot say, since
    /// the device too can write a null event.
    pub(super) fn is_next_erased(&mut self, ring: &EventRing) -> Result<bool> {
        let position = ring.unread().start;
        Ok(position < self.linked && *self.distance(position)? == ERASED)
    }

    /// Links each event that has arrived since the last call to the previous one of its QP.
    ///
    /// `swap_last_event` records an event's position as its QP's newest, and returns the previous
    /// one.
    pub(super) fn extend(
        &mut self,
        ring: &EventRing,
        mut swap_last_event: impl FnMut(&Event, u64) -> Option<u64>,
    ) -> Result {
        let unread = ring.unread();
        for position in self.linked.max(unread.start)..unread.end {
            let Some(slot) = ring.get(position)? else {
                break;
            };
            let before = Event::decode(&slot).and_then(|event| swap_last_event(&event, position));
            let before = before.filter(|before| unread.contains(before));
            *self.distance(position)? = (position - before.unwrap_or(position)).try_into()?;
            self.linked = position + 1;
        }
        Ok(())
    }

    /// Turns the event at `last_event` and the earlier unread ones of its QP into null events.
    /// Calls `erased` with each first.
    pub(super) fn erase(
        &mut self,
        ring: &mut EventRing,
        last_event: Option<u64>,
        mut erased: impl FnMut(&Event),
    ) -> Result {
        let mut next = last_event;
        while let Some(position) = next.filter(|position| ring.unread().contains(position)) {
            let event = ring.get(position)?.and_then(|slot| Event::decode(&slot));
            erased(&event.ok_or(EPROTO)?);
            ring.erase(position)?;
            let distance = u64::from(core::mem::replace(self.distance(position)?, ERASED));
            next = position.checked_sub(distance).filter(|_| distance != 0);
        }
        // Consume those at the head of the ring, so that their slots are free without a poll.
        while self.is_next_erased(ring)? {
            ring.advance()?;
        }
        Ok(())
    }
}
