// SPDX-License-Identifier: GPL-2.0

//! Event queues, and reading those that the kernel owns.

use kernel::{
    prelude::*,
    sync::{
        barrier::{dma_mb, mb, Full, Read},
        Arc,
    },
};

use super::index::{Index, Kind, Record};
use super::notify::{Subject, Subscription};
use super::ring::Slots;
use super::{Group, Listener, Nic, Ring};
use crate::proto::admin::{EqCreate, EqDestroy, EqResize};
use crate::proto::event::Event;
use crate::proto::ring::{self, eq, SLOT_SIZE, SLOT_WORDS};

/// The offset in a slot of the word that says whether it is valid.
const LAST_WORD: usize = SLOT_SIZE - size_of::<u64>();

/// An event queue. It must outlive the PTEs and command queues that report to it.
pub(crate) struct Eq {
    // Ends before the index is free for another subscriber.
    _subscription: Subscription,
    index: Index<u16>,
    ring: Ring,
    _group: Arc<Group>,
}

impl Eq {
    /// Creates a queue that notifies through a completion vector, numbered from 0.
    pub(crate) fn create(
        group: &Arc<Group>,
        ring: Ring,
        vector: u8,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let nic = group.nic();
        if vector >= nic.completion_vectors() {
            return Err(EINVAL);
        }
        let index = Index::new(nic, Kind::Eq)?;
        let subscription = Subscription::new(nic, Subject::Eq(index.value), listener)?;
        let request = EqCreate {
            eq: index.value,
            group: group.index(),
            cookie: subscription.cookie,
            ring: ring.describe(),
            vector: vector + 1,
        };
        index.record(Record::Eq(request))?;
        nic.submit(&request)?;
        Ok(Self {
            _subscription: subscription,
            index,
            ring,
            _group: group.clone(),
        })
    }

    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Moves the queue, with its unread events, to another ring.
    pub(crate) fn resize(&mut self, ring: Ring) -> Result {
        self.index.nic.submit(&EqResize {
            eq: self.index(),
            ring: ring.describe(),
        })?;
        self.ring = ring;
        Ok(())
    }
}

impl Drop for Eq {
    fn drop(&mut self) {
        self.index.nic.destroy(&EqDestroy { eq: self.index() });
    }
}

/// The reading end of an event ring. Nothing here sleeps but [`EventRing::new`].
pub(crate) struct EventRing {
    slots: Arc<Slots>,
    read: u32,
    arms: u32,
}

impl EventRing {
    /// Allocates a ring that holds `capacity` events.
    pub(crate) fn new(nic: &Nic, capacity: u32) -> Result<(Self, Ring)> {
        let (slots, ring) = Slots::new(nic, capacity.saturating_add(eq::SPARE_SLOTS))?;
        let this = Self {
            slots,
            read: eq::FIRST_SLOT,
            arms: 0,
        };
        Ok((this, ring))
    }

    /// Returns the most events that the ring can hold.
    pub(crate) fn capacity(&self) -> u32 {
        self.slots.count() - eq::SPARE_SLOTS
    }

    fn after(&self, slot: u32) -> u32 {
        ring::next(slot, eq::FIRST_SLOT, self.slots.count())
    }

    /// Returns a slot's event, if it has one. One that makes no sense reads as null.
    fn event(&self, slot: u32) -> Result<Option<Event>> {
        let (piece, offset) = self.slots.locate(slot)?;
        if !Event::is_valid(piece.read64(offset + LAST_WORD)?) {
            return Ok(None);
        }
        dma_mb(Read);
        let words = piece.read_words::<SLOT_WORDS>(offset)?;
        Ok(Some(Event::decode(&words).unwrap_or(Event::Null)))
    }

    /// Returns the next event without taking it.
    pub(crate) fn peek(&self) -> Result<Option<Event>> {
        self.event(self.read)
    }

    /// Gives the next event's slot back to the device.
    pub(crate) fn advance(&mut self) -> Result {
        let (piece, offset) = self.slots.locate(self.read)?;
        piece.write64(offset + LAST_WORD, 0)?;
        self.read = self.after(self.read);
        dma_mb(Full);
        self.slots.header()?.write32(eq::RD_PTR, self.read)
    }

    /// Asks to be notified of the next event, or of the next solicited event or error.
    ///
    /// An event that raised no notification is visible once this returns.
    pub(crate) fn arm(&mut self, solicited_only: bool) -> Result {
        let word = match solicited_only {
            true => eq::ARM_SOLICITED,
            false => eq::ARM_ANY,
        };
        self.arms = self.arms.wrapping_add(1);
        self.slots.header()?.write32(word, self.arms)?;
        mb(Full);
        Ok(())
    }

    /// Turns the unread events that `stale` picks into null events.
    pub(crate) fn scrub(&mut self, mut stale: impl FnMut(&Event) -> bool) -> Result {
        let mut slot = self.read;
        for _ in 0..self.capacity() {
            let Some(event) = self.event(slot)? else {
                break;
            };
            if stale(&event) {
                self.slots.write(slot, &Event::Null.encode())?;
            }
            slot = self.after(slot);
        }
        Ok(())
    }
}
