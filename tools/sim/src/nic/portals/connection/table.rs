// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC's connections, by slot, by their names and by their timers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Connection;

/// The most connections that a NIC has accepted.
const MAX_ACCEPTED: usize = 1 << 16;
/// The most in one VNI, so that no job can use them all.
const MAX_ACCEPTED_PER_VNI: usize = 1 << 13;

/// A NIC's connections. One is taken out of its slot while the NIC works on it.
#[derive(Default)]
pub(in crate::nic::portals) struct Connections {
    /// The connections.
    slots: Vec<Option<Box<Connection>>>,
    /// The slots that have none.
    free: Vec<u32>,
    /// The slot of each by its number, and its initiator's LID unless that is this NIC's end.
    by_id: BTreeMap<(Option<u16>, u32), u32>,
    /// The slot of each that an LNI may send on, by that LNI, the VNI and the target's LID.
    opened: BTreeMap<(u16, u16, u16), u32>,
    /// How many have been accepted in each VNI.
    accepted: HashMap<u16, usize>,
    /// How many have been accepted in all.
    accepted_total: usize,
    /// For each, a time that is no later than its deadline.
    timers: BTreeSet<(u64, u32)>,
}

/// Returns a connection's key in `by_id`.
fn name(connection: &Connection) -> (Option<u16>, u32) {
    let initiator = (!connection.is_initiator()).then_some(connection.peer);
    (initiator, connection.id)
}

impl Connections {
    /// Returns the time of the first timer.
    #[inline]
    pub(in crate::nic::portals) fn deadline(&self) -> Option<u64> {
        self.timers.first().map(|timer| timer.0)
    }

    /// Returns the slot of a connection that `initiator` has opened, or else this NIC.
    #[inline]
    pub(super) fn find(&self, initiator: Option<u16>, id: u32) -> Option<u32> {
        self.by_id.get(&(initiator, id)).copied()
    }

    /// Returns the slot of the connection on which an LNI sends to `peer`.
    #[inline]
    pub(super) fn opened_by(&self, lni: u16, vni: u16, peer: u16) -> Option<u32> {
        self.opened.get(&(lni, vni, peer)).copied()
    }

    /// Returns the slots of all on which an LNI sends in one VNI, or in any.
    pub(super) fn all_opened_by(&self, lni: u16, vni: Option<u16>) -> Vec<u32> {
        let keys = (lni, vni.unwrap_or(0), 0)..=(lni, vni.unwrap_or(u16::MAX), u16::MAX);
        self.opened.range(keys).map(|(_, slot)| *slot).collect()
    }

    /// Keeps an LNI from sending on a connection again.
    pub(super) fn forget_opener(&mut self, connection: &Connection) {
        (self.opened).remove(&(connection.lni, connection.vni, connection.peer));
    }

    /// Whether another connection can be accepted in a VNI.
    pub(super) fn can_accept(&self, vni: u16) -> bool {
        let in_vni = self.accepted.get(&vni).copied().unwrap_or(0);
        self.accepted_total < MAX_ACCEPTED && in_vni < MAX_ACCEPTED_PER_VNI
    }

    /// Adds a connection, and returns its slot. It gets its timer when it is first put back.
    pub(super) fn insert(&mut self, connection: Connection) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.by_id.insert(name(&connection), slot);
        if connection.is_initiator() {
            (self.opened).insert((connection.lni, connection.vni, connection.peer), slot);
        } else {
            *self.accepted.entry(connection.vni).or_default() += 1;
            self.accepted_total += 1;
        }
        self.slots[slot as usize] = Some(Box::new(connection));
        slot
    }

    /// Frees the slot of a closed connection, which [`Self::take_due`] has returned.
    pub(super) fn remove(&mut self, slot: u32, connection: &Connection) {
        self.by_id.remove(&name(connection));
        self.free.push(slot);
        if !connection.is_initiator() {
            self.accepted
                .entry(connection.vni)
                .and_modify(|count| *count -= 1);
            self.accepted_total -= 1;
        }
    }

    /// Returns the connection in a slot.
    #[inline]
    pub(super) fn get(&self, slot: u32) -> Option<&Connection> {
        self.slots.get(slot as usize)?.as_deref()
    }

    /// The same, for a change that does not move its deadline.
    #[inline]
    pub(super) fn get_mut(&mut self, slot: u32) -> Option<&mut Connection> {
        self.slots.get_mut(slot as usize)?.as_deref_mut()
    }

    /// Takes the connection out of a slot.
    #[inline]
    pub(super) fn take(&mut self, slot: u32) -> Option<Box<Connection>> {
        self.slots.get_mut(slot as usize)?.take()
    }

    /// Takes out a connection whose timer has expired.
    #[inline]
    pub(super) fn take_due(&mut self, now: u64) -> Option<(u32, Box<Connection>)> {
        self.deadline().filter(|&time| time <= now)?;
        let (_, slot) = self.timers.pop_first()?;
        let mut connection = self.take(slot)?;
        connection.timer = None;
        Some((slot, connection))
    }

    /// Puts a connection back. Its timer is moved only if it would be late, which is seldom.
    #[inline]
    pub(super) fn put(&mut self, slot: u32, mut connection: Box<Connection>) {
        let deadline = connection.deadline();
        if connection.timer.is_none_or(|time| time > deadline) {
            if let Some(time) = connection.timer.replace(deadline) {
                self.timers.remove(&(time, slot));
            }
            self.timers.insert((deadline, slot));
        }
        self.slots[slot as usize] = Some(connection);
    }
}
