// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs), where the device reports completions, and the reader for those that the
//! kernel owns.

use core::ops::Range;

use kernel::{
    prelude::*,
    sync::{
        barrier::{dma_mb, mb, Full, Read},
        Arc,
    },
};

use super::index::{HwObject, Index, ObjectInfo};
use super::notify::Subscription;
use super::ring::RingBuffer;
use super::{Group, Listener, Nic, Ring};
use crate::proto::admin::{EqCreate, EqDestroy, EqModerate, EqResize};
use crate::proto::event::Event;
use crate::proto::ring::{eq, Slot, SLOT_SIZE};

/// The offset in a slot of the word that says whether it is valid.
const LAST_WORD: usize = SLOT_SIZE - size_of::<u64>();

/// An event queue on the device. It must outlive the PTEs and command queues that report to it.
pub(crate) struct Eq {
    // Dropped before `index`, since the next owner of the index subscribes under the same key.
    _subscription: Subscription,
    index: Index<u16>,
    ring: Ring,
    _group: Arc<Group>,
}

impl Eq {
    /// Creates an EQ on `ring`, whose notifications reach `listener` through the completion
    /// interrupt `vector`, numbered from 0.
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
        let index = Index::new(nic, HwObject::Eq)?;
        let vector = vector + 1;
        let subscription = Subscription::eq(nic, index.value, vector, listener)?;
        let request = EqCreate {
            eq: index.value,
            group: group.index(),
            cookie: subscription.cookie,
            ring: ring.descriptor(),
            vector,
        };
        index.record(ObjectInfo::Eq(request))?;
        nic.submit(&request)?;
        Ok(Self {
            _subscription: subscription,
            index,
            ring,
            _group: group.clone(),
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Holds each completion notification back for `count` events, or for `period` microseconds.
    pub(crate) fn moderate(&self, count: u16, period: u16) -> Result {
        let (nic, eq) = (&self.index.nic, self.index());
        nic.require_offloads()?;
        nic.submit(&EqModerate { eq, count, period }).map(drop)
    }

    /// Moves the queue, with its unread events, to another ring.
    pub(crate) fn resize(&mut self, ring: Ring) -> Result {
        self.index.nic.submit(&EqResize {
            eq: self.index(),
            ring: ring.descriptor(),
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

/// The driver's reader of an event queue's ring. Nothing here sleeps but [`EventRing::new`].
///
/// An event's *position* is the number of events before it, since the ring was created.
pub(crate) struct EventRing {
    slots: Arc<RingBuffer>,
    /// The position of the next event.
    read: u64,
    /// How often the ring has been armed. The device takes a change of this count as a request.
    arms: u32,
}

impl EventRing {
    /// Allocates a ring for `capacity` events. Returns its reader, and the [`Ring`] to create the
    /// event queue with.
    pub(crate) fn new(nic: &Nic, capacity: u32) -> Result<(Self, Ring)> {
        let (slots, ring) = RingBuffer::new(nic, capacity.saturating_add(eq::SPARE_SLOTS))?;
        let this = Self {
            slots,
            read: 0,
            arms: 0,
        };
        Ok((this, ring))
    }

    /// Returns the most events that the ring can hold.
    pub(crate) fn capacity(&self) -> u32 {
        self.slots.count() - eq::SPARE_SLOTS
    }

    /// Returns the range of event numbers (positions) that the ring can hold now, from the next one
    /// to read. The device may not have written them yet.
    pub(crate) fn unread(&self) -> Range<u64> {
        self.read..self.read + u64::from(self.capacity())
    }

    /// Returns the number of the slot that holds the event at `position`.
    fn slot(&self, position: u64) -> u32 {
        let slots = u64::from(self.slots.count() - eq::FIRST_SLOT);
        eq::FIRST_SLOT + (position % slots) as u32
    }

    /// Returns a copy of the event at an unread position, if the device has written one.
    pub(crate) fn get(&self, position: u64) -> Result<Option<Slot>> {
        let (chunk, offset) = self.slots.locate(self.slot(position))?;
        if !Event::is_valid(chunk.read64(offset + LAST_WORD)?) {
            return Ok(None);
        }
        dma_mb(Read);
        chunk.read_words(offset).map(Some)
    }

    /// Returns the next event without consuming it.
    pub(crate) fn peek(&self) -> Result<Option<Slot>> {
        self.get(self.read)
    }

    /// Consumes the next event, which gives its slot back to the device.
    pub(crate) fn advance(&mut self) -> Result {
        let (chunk, offset) = self.slots.locate(self.slot(self.read))?;
        chunk.write64(offset + LAST_WORD, 0)?;
        self.read += 1;
        dma_mb(Full);
        let next = self.slot(self.read);
        self.slots.header()?.write32(eq::RD_PTR, next)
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

    /// Overwrites an unread event with a null event, which polling skips.
    pub(crate) fn erase(&mut self, position: u64) -> Result {
        self.slots.write(self.slot(position), &Event::Null.encode())
    }
}
