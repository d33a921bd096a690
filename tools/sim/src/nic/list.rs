// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A PTE's list entries, and Portals matching.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use super::md::View;
use super::Buffer;
use crate::proto::key::Key;
use crate::proto::target::MATCH_ID_ANY;

/// What every list entry has.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) buffer_id: u16,
    pub(super) match_id: u32,
    /// An operation that succeeds gives an event.
    pub(super) reports: bool,
}

impl Entry {
    pub(super) fn accepts(&self, nid: u16) -> bool {
        self.match_id == MATCH_ID_ANY || self.match_id == u32::from(nid)
    }
}

/// A message's hold on the receive that it is filling. Dropping it leaves the receive to others.
#[derive(Default)]
pub(crate) struct Claim(Arc<()>);

/// A use-once entry.
pub(super) struct Receive {
    pub(super) entry: Entry,
    pub(super) match_bits: u64,
    pub(super) ignore_bits: u64,
    pub(super) buffer: Buffer,
    pub(super) claimant: Weak<()>,
}

impl Receive {
    pub(super) fn claim(&mut self) -> Claim {
        let claim = Claim::default();
        self.claimant = Arc::downgrade(&claim.0);
        claim
    }
}

/// A persistent entry. It is unlinked before its MD changes.
pub(super) struct Region {
    pub(super) entry: Entry,
    pub(super) serial: u64,
    pub(super) md: u32,
    /// The part of the MD, with the rights that both it and the entry give.
    pub(super) view: View,
    /// The device address of the first byte.
    pub(super) start: u64,
}

pub(super) struct Lists {
    /// Oldest first.
    pub(super) receives: VecDeque<Receive>,
    /// The most receives.
    pub(super) reserved: u32,
    /// The driver is told when fewer receives than this remain.
    pub(super) limit: u32,
    /// Regions ignore no bit, so matching one is a look-up.
    regions: BTreeMap<Key, Region>,
    /// Their keys by `buffer_id` and age.
    by_id: BTreeMap<(u16, u64), Key>,
}

impl Lists {
    pub(super) fn new(reserved: u32) -> Self {
        Self {
            receives: VecDeque::new(),
            reserved,
            limit: 0,
            regions: BTreeMap::new(),
            by_id: BTreeMap::new(),
        }
    }

    /// Changes the most receives. Memory for more is given back, since other PTEs may now reserve it.
    pub(super) fn reserve(&mut self, receives: u32) {
        self.reserved = receives;
        self.receives.shrink_to(receives as usize);
    }

    /// Returns the position of the oldest free receive that matches.
    #[inline]
    pub(super) fn match_receive(&self, match_bits: u64, nid: u16) -> Option<usize> {
        self.receives.iter().position(|receive| {
            (receive.match_bits ^ match_bits) & !receive.ignore_bits == 0
                && receive.entry.accepts(nid)
                && receive.claimant.strong_count() == 0
        })
    }

    /// Returns the position of a claimed receive, unless it has been flushed.
    pub(super) fn find_claimed(&self, claim: &Claim) -> Option<usize> {
        self.receives
            .iter()
            .position(|receive| receive.claimant.as_ptr() == Arc::as_ptr(&claim.0))
    }

    #[inline]
    pub(super) fn region(&self, key: Key) -> Option<&Region> {
        self.regions.get(&key)
    }

    pub(super) fn regions(&self) -> impl ExactSizeIterator<Item = &Region> {
        self.regions.values()
    }

    pub(super) fn oldest_with_id(&self, buffer_id: u16) -> Option<Key> {
        self.by_id
            .range((buffer_id, 0)..=(buffer_id, u64::MAX))
            .next()
            .map(|(_, key)| *key)
    }

    pub(super) fn link(&mut self, key: Key, region: Region) {
        self.by_id
            .insert((region.entry.buffer_id, region.serial), key);
        self.regions.insert(key, region);
    }

    pub(super) fn unlink(&mut self, key: Key) -> Option<Region> {
        let region = self.regions.remove(&key)?;
        self.by_id.remove(&(region.entry.buffer_id, region.serial));
        Some(region)
    }
}

#[cfg(test)]
mod tests {
    use super::Lists;

    #[test]
    fn a_smaller_reservation_gives_memory_back() {
        let mut lists = Lists::new(1 << 16);
        lists.receives.reserve(1 << 16);
        lists.reserve(4);
        assert!(lists.receives.capacity() < 16);
    }
}
