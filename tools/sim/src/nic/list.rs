// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A PTE's list entries, and Portals matching.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use super::md::MappedRange;
use super::Buffer;
use crate::proto::key::Key;
use crate::proto::target::MATCH_ID_ANY;

/// Whether a message's match bits are an entry's, but for those that the entry ignores.
#[inline]
pub(super) fn bits_match(entry: u64, ignored: u64, message: u64) -> bool {
    (entry ^ message) & !ignored == 0
}

/// The fields that receives and regions, the two kinds of Portals list entry, have in common.
#[derive(Clone, Copy)]
pub(super) struct ListEntry {
    pub(super) buffer_id: u16,
    pub(super) match_id: u32,
    /// An operation that succeeds gives an event.
    pub(super) success_event: bool,
}

impl ListEntry {
    /// Whether the entry matches messages from the initiator with this NID, which is its LID.
    pub(super) fn accepts(&self, nid: u16) -> bool {
        self.match_id == MATCH_ID_ANY || self.match_id == u32::from(nid)
    }
}

/// Reserves a receive for the message that is filling it packet by packet. Dropping it frees the
/// receive for other messages.
#[derive(Default)]
pub(crate) struct ReceiveClaim(Arc<()>);

/// A posted receive: a list entry that the first matching message consumes.
pub(super) struct ReceiveEntry {
    pub(super) entry: ListEntry,
    pub(super) match_bits: u64,
    pub(super) ignore_bits: u64,
    pub(super) buffer: Buffer,
    /// Alive while a [`ReceiveClaim`] reserves this receive.
    pub(super) claimant: Weak<()>,
}

impl ReceiveEntry {
    /// Reserves the receive until the returned claim is dropped.
    pub(super) fn claim(&mut self) -> ReceiveClaim {
        let claim = ReceiveClaim::default();
        self.claimant = Arc::downgrade(&claim.0);
        claim
    }
}

/// A persistent list entry, which lets peers access a memory region through one PTE. It is unlinked
/// before its MD changes.
pub(super) struct RegionEntry {
    pub(super) entry: ListEntry,
    pub(super) serial: u64,
    pub(super) md: u32,
    /// The part of the MD, with the rights that both it and the entry give.
    pub(super) range: MappedRange,
    /// The device address of the first byte.
    pub(super) start: u64,
}

/// The list entries of one PTE: its posted receives and its regions.
pub(super) struct PteLists {
    /// Oldest first.
    pub(super) receives: VecDeque<ReceiveEntry>,
    /// The most receives that the PTE may hold.
    pub(super) reserved: u32,
    /// The SRQ limit: the driver is notified when fewer receives than this remain.
    pub(super) limit: u32,
    /// Regions ignore no bit, so matching one is a look-up.
    regions: BTreeMap<Key, RegionEntry>,
    /// Their keys by `buffer_id` and age.
    by_id: BTreeMap<(u16, u64), Key>,
}

impl PteLists {
    /// Creates empty lists with room for `reserved` receives.
    pub(super) fn new(reserved: u32) -> Self {
        Self {
            receives: VecDeque::new(),
            reserved,
            limit: 0,
            regions: BTreeMap::new(),
            by_id: BTreeMap::new(),
        }
    }

    /// Sets how many receives the PTE may hold. Spare memory is freed, since other PTEs may now
    /// reserve those entries.
    pub(super) fn reserve(&mut self, receives: u32) {
        self.reserved = receives;
        self.receives.shrink_to(receives as usize);
    }

    /// Returns the position of the oldest unclaimed receive that accepts these match bits from the
    /// initiator with LID `nid`.
    #[inline]
    pub(super) fn match_receive(&self, match_bits: u64, nid: u16) -> Option<usize> {
        self.receives.iter().position(|receive| {
            bits_match(receive.match_bits, receive.ignore_bits, match_bits)
                && receive.entry.accepts(nid)
                && receive.claimant.strong_count() == 0
        })
    }

    /// Returns the position of a claimed receive, unless it has been flushed.
    pub(super) fn find_claimed(&self, claim: &ReceiveClaim) -> Option<usize> {
        self.receives
            .iter()
            .position(|receive| receive.claimant.as_ptr() == Arc::as_ptr(&claim.0))
    }

    /// Returns the region entry with this remote key.
    #[inline]
    pub(super) fn region(&self, key: Key) -> Option<&RegionEntry> {
        self.regions.get(&key)
    }

    /// Whether it has any region entry.
    #[inline]
    pub(super) fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    /// Returns every region entry.
    pub(super) fn regions(&self) -> impl ExactSizeIterator<Item = &RegionEntry> {
        self.regions.values()
    }

    /// Returns the remote key of the oldest region entry that has this `buffer_id`.
    pub(super) fn oldest_with_id(&self, buffer_id: u16) -> Option<Key> {
        self.by_id
            .range((buffer_id, 0)..=(buffer_id, u64::MAX))
            .next()
            .map(|(_, key)| *key)
    }

    /// Adds a region entry under its remote key.
    pub(super) fn link(&mut self, key: Key, region: RegionEntry) {
        self.by_id
            .insert((region.entry.buffer_id, region.serial), key);
        self.regions.insert(key, region);
    }

    /// Removes and returns the region entry with this remote key.
    pub(super) fn unlink(&mut self, key: Key) -> Option<RegionEntry> {
        let region = self.regions.remove(&key)?;
        self.by_id.remove(&(region.entry.buffer_id, region.serial));
        Some(region)
    }
}

#[cfg(test)]
mod tests {
    use super::PteLists;

    #[test]
    fn a_smaller_reservation_gives_memory_back() {
        let mut lists = PteLists::new(1 << 16);
        lists.receives.reserve(1 << 16);
        lists.reserve(4);
        assert!(lists.receives.capacity() < 16);
    }
}
