// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Event queues (EQs), the device's completion queues: creating them, and writing events to them.

use super::admin::{require, AdminResult};
use super::moderation::Moderation;
use super::ring::{Ring, RingError};
use super::{trace, Nic};
use crate::memory::Memory;
use crate::proto::admin::{AdminStatus, Empty, EqCreate, EqDestroy, EqResize};
use crate::proto::counter::Counter;
use crate::proto::notify::NotificationKind;
use crate::proto::ring::eq::{ARM_ANY, DROPPED, FIRST_SLOT, RD_PTR};
use crate::proto::ring::Slot;

/// An event queue: the ring to which the NIC writes completions, and its arming state.
pub(super) struct Eq {
    pub(super) group: u16,
    /// The PTEs and TXQs that report to it.
    pub(super) refcount: u32,
    cookie: u32,
    vector: usize,
    ring: Ring,
    write: u32,
    /// The owner's read pointer when it was last looked at.
    read: u32,
    /// Both arming words at the last notification.
    armed: u64,
    overrun: bool,
    pub(super) moderation: Moderation,
}

impl Eq {
    /// Writes an event, and says whether the queue is armed for it, so that an interrupt is due.
    #[inline]
    fn push(&mut self, memory: &Memory, event: &Slot, solicited: bool) -> Result<bool, RingError> {
        let next = self.ring.next(self.write);
        if next == self.read {
            self.read = self.ring.pointer(memory, RD_PTR)?;
            if next == self.read {
                return Err(RingError::Full);
            }
        }
        self.ring.write(memory, self.write, event)?;
        self.write = next;

        // The owner arms and then polls. So either it finds the event, or this finds the arming.
        let words: u64 = memory.load(self.ring.header(ARM_ANY))?;
        let changed = words ^ self.armed;
        let fire = changed as u32 != 0 || (solicited && changed != 0);
        if fire {
            self.armed = words;
        }
        Ok(fire)
    }
}

impl Nic {
    /// Executes `EqCreate`: creates a resource group's EQ on a ring in guest memory.
    pub(super) fn create_eq(&mut self, request: EqCreate) -> AdminResult {
        let EqCreate { group, cookie, .. } = request;
        let vector = usize::from(request.vector);
        require(
            self.notifications.get(vector).is_some_and(Option::is_some),
            AdminStatus::NotFound,
        )?;
        let ring = Ring::new(&self.memory, request.ring, FIRST_SLOT)?;
        let owner = self.groups.lookup_mut(group)?;
        require(self.eqs.get(request.eq).is_none(), AdminStatus::Exists)?;
        self.memory.store(ring.header(RD_PTR), FIRST_SLOT)?;
        let eq = Eq {
            group,
            refcount: 0,
            cookie,
            vector,
            ring,
            write: FIRST_SLOT,
            read: FIRST_SLOT,
            armed: 0,
            overrun: false,
            moderation: Moderation::default(),
        };
        self.eqs.insert(request.eq, eq)?;
        owner.refcount += 1;
        Ok(Empty {})
    }

    /// Executes `EqDestroy`, unless a PTE or TXQ still reports to the queue.
    pub(super) fn destroy_eq(&mut self, request: EqDestroy) -> AdminResult {
        let eq = self.eqs.remove(request.eq, |eq| eq.refcount > 0)?;
        if let Some(time) = eq.moderation.deadline() {
            self.schedule.moderated.remove(&(time, request.eq));
        }
        self.groups.update(eq.group, |group| {
            group.refcount -= 1;
            // The index may go to another group.
            if group.latest_eq == request.eq {
                group.latest_eq = 0;
            }
        });
        Ok(Empty {})
    }

    /// Executes `EqResize`: moves the unread events and the arming words to a new ring.
    pub(super) fn resize_eq(&mut self, request: EqResize) -> AdminResult {
        let memory = &self.memory;
        let eq = self.eqs.lookup_mut(request.eq)?;
        require(!eq.overrun, AdminStatus::BadState)?;
        let ring = Ring::new(memory, request.ring, FIRST_SLOT)?;
        let mut from = eq.ring.pointer(memory, RD_PTR)?;
        let unread = eq.ring.distance(from, eq.write);
        require(unread <= ring.capacity(), AdminStatus::Invalid)?;
        for to in FIRST_SLOT..FIRST_SLOT + unread {
            ring.write(memory, to, &eq.ring.read(memory, from)?)?;
            from = eq.ring.next(from);
        }
        memory.store(ring.header(RD_PTR), FIRST_SLOT)?;
        memory.store::<u64>(ring.header(ARM_ANY), memory.load(eq.ring.header(ARM_ANY))?)?;
        (eq.ring, eq.read, eq.write) = (ring, FIRST_SLOT, FIRST_SLOT + unread);
        Ok(Empty {})
    }

    /// Whether a resource group has read its latest event, and so may be waiting for another.
    pub(crate) fn has_read_all_events(&self, group: u32) -> bool {
        // The VMM cannot do its writes while it waits for a parked vCPU.
        let group = self.groups.get(group).filter(|_| !self.is_stalled());
        group.is_some_and(|group| {
            let latest = self.eqs.get(group.latest_eq);
            latest.is_none_or(|eq| eq.ring.pointer(&self.memory, RD_PTR) == Ok(eq.write))
        })
    }

    /// Tells the driver that an armed EQ has an event.
    pub(super) fn notify_completion(&mut self, index: u16) {
        if let Some(&Eq { vector, cookie, .. }) = self.eqs.get(index) {
            self.notify_on(vector, NotificationKind::Completion, index, cookie);
        }
    }

    /// Writes an event to EQ `index`, and notifies the driver if the EQ is armed or overruns. While
    /// the VMM has writes to finish, the event is held back. Returns `false` if the EQ has overrun.
    #[inline]
    pub(super) fn post_event(&mut self, index: u16, event: &Slot, solicited: bool) -> bool {
        let Some(eq) = self.eqs.get_mut(index).filter(|eq| !eq.overrun) else {
            return false;
        };
        if self.memory.has_pending_writes() {
            self.stall.events.push((index, *event, solicited));
            return true;
        }
        let cookie = eq.cookie;
        self.groups
            .update(eq.group, |group| group.latest_eq = index);
        match eq.push(&self.memory, event, solicited) {
            Ok(due) if eq.moderation.is_on() => self.moderate_event(index, due),
            Ok(false) => {}
            Ok(true) => self.notify_completion(index),
            Err(_) => {
                eq.overrun = true;
                // The notification tells the owner even if the ring is out of reach.
                let _ = self.memory.store(eq.ring.header(DROPPED), 1u8);
                trace!(
                    self,
                    "eq {index}: overrun: it is full, unmapped, or has a bad read pointer"
                );
                self.counters[Counter::EqOverruns] += 1;
                self.notify_on(0, NotificationKind::EqOverrun, index, cookie);
                return false;
            }
        }
        true
    }
}
