// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The memory of a ring.

use std::sync::atomic::Ordering;

use super::admin::{require, AdminResult};
use crate::memory::{is_valid_table, DmaFault, Memory};
use crate::proto::admin::{AdminStatus, RingMemory};
use crate::proto::memory::Table;
use crate::proto::ring::{next, Slot, MAX_SLOTS, SLOT_SIZE};

const SLOT: u64 = SLOT_SIZE as u64;

/// Why the NIC cannot read or write the next entry of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RingError {
    /// The ring's memory cannot be reached.
    DmaFault,
    /// The owner's pointer names a slot outside the ring, or in the middle of a command.
    BadPointer,
    /// An event ring has no free slot.
    Full,
}

impl From<DmaFault> for RingError {
    fn from(_: DmaFault) -> Self {
        Self::DmaFault
    }
}

impl From<RingError> for AdminStatus {
    fn from(_: RingError) -> Self {
        Self::Invalid
    }
}

/// A command or event ring in guest memory: header slots, then entries from slot `first` on.
pub(super) struct Ring {
    table: Table,
    first: u32,
    slots: u32,
    /// The bus addresses of the two slots that can hold pointers.
    header: [u64; 2],
}

impl Ring {
    /// Checks a ring's size, page table and alignment, and finds its header. It must have room for
    /// one entry beside the slot that stays free.
    pub(super) fn new(memory: &Memory, ring: RingMemory, first: u32) -> AdminResult<Self> {
        let RingMemory { table, slots } = ring;
        let sized = (first + 2..=MAX_SLOTS).contains(&slots);
        require(
            sized && is_valid_table(&table, u64::from(slots) * SLOT),
            AdminStatus::Invalid,
        )?;
        let mut ring = Self {
            table,
            first,
            slots,
            header: [0; 2],
        };
        ring.header = [ring.address(memory, 0)?, ring.address(memory, 1)?];
        require(ring.header[0] % SLOT == 0, AdminStatus::Invalid)?;
        Ok(ring)
    }

    /// Returns the bus address of a slot.
    #[inline(always)]
    pub(super) fn address(&self, memory: &Memory, slot: u32) -> Result<u64, DmaFault> {
        memory
            .translate_page(&self.table, u64::from(slot) * SLOT, SLOT, false)
            .map(|(addr, _)| addr)
    }

    /// Returns the bus address of a byte in the first two slots.
    #[inline]
    pub(super) fn header(&self, offset: usize) -> u64 {
        self.header[offset / SLOT_SIZE].wrapping_add((offset % SLOT_SIZE) as u64)
    }

    /// Reads the guest's read or write pointer at `offset` of the header, and checks its range.
    #[inline(always)]
    pub(super) fn pointer(&self, memory: &Memory, offset: usize) -> Result<u32, RingError> {
        Some(memory.load(self.header(offset))?)
            .filter(|slot| (self.first..self.slots).contains(slot))
            .ok_or(RingError::BadPointer)
    }

    /// Returns the slot after `slot`, wrapping around to the first entry.
    #[inline]
    pub(super) fn next(&self, slot: u32) -> u32 {
        next(slot, self.first, self.slots)
    }

    /// Returns the number of slots from `from` up to `to`.
    #[inline]
    pub(super) fn distance(&self, from: u32, to: u32) -> u32 {
        if to >= from {
            to - from
        } else {
            to + (self.slots - self.first) - from
        }
    }

    /// Returns the number of entries that the ring can hold.
    pub(super) fn capacity(&self) -> u32 {
        self.slots - self.first - 1
    }

    /// Copies a slot out of guest memory.
    #[inline(always)]
    pub(super) fn read(&self, memory: &Memory, slot: u32) -> Result<Slot, DmaFault> {
        memory.load_words(self.address(memory, slot)?)
    }

    /// Writes a slot, its last word last and sequentially consistent: no later [`Memory::load`]
    /// overtakes it.
    #[inline(always)]
    pub(super) fn write(&self, memory: &Memory, slot: u32, words: &Slot) -> Result<(), DmaFault> {
        memory.store_words_ordered(self.address(memory, slot)?, words, Ordering::SeqCst)
    }
}
