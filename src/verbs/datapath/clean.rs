// SPDX-License-Identifier: GPL-2.0

//! Finding one QP's unread events without reading those of the other QPs on its CQ each time.
//!
//! Each event that has been looked at is linked to the one before it of the same QP. Polling does
//! nothing for this: a chain simply ends where it reaches an event that has been read.

use kernel::{num::casts::u32_as_usize, prelude::*};

use crate::hw::EventRing;
use crate::proto::event::Event;

/// The links between the unread events of one ring.
pub(super) struct EventChains {
    /// By position, modulo the ring's capacity: how far back the same QP's last event is, or 0.
    distances: KVVec<u32>,
    /// The position of the first event that has not been looked at.
    linked: u64,
}

impl EventChains {
    pub(super) fn new(ring: &EventRing) -> Result<Self> {
        Ok(Self {
            distances: KVVec::from_elem(0, u32_as_usize(ring.capacity()), GFP_KERNEL)?,
            linked: 0,
        })
    }

    fn distance(&mut self, position: u64) -> Result<&mut u32> {
        let index = usize::try_from(position)?.checked_rem(self.distances.len());
        index
            .and_then(|index| self.distances.get_mut(index))
            .ok_or(ERANGE)
    }

    /// Links the events that have arrived since the last call.
    ///
    /// `swap_last_event` notes an event's position as its QP's latest, and returns the one it replaces.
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

    /// Erases the chain that ends at `last_event`, and shows each of its events to `erased`.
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
            let distance = u64::from(*self.distance(position)?);
            next = position.checked_sub(distance).filter(|_| distance != 0);
        }
        // A consumer that has discarded every completion need not poll to make room for more.
        while ring.unread().start < self.linked
            && ring.peek()?.and_then(|slot| Event::decode(&slot)) == Some(Event::Null)
        {
            ring.advance()?;
        }
        Ok(())
    }
}
