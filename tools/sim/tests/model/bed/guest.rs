// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A guest: its memory, and its view of the doorbell pages.

use std::sync::atomic::AtomicU32;
use std::sync::Arc;

use cxi_sim::proto::regs;
use vm_memory::{ByteValued, MmapRegion, VolatileMemory};

pub(super) const RAM: u64 = 0x1_0000_0000;
pub(super) const RAM_SIZE: u64 = 64 << 20;
pub const PAGE: u64 = 4096;

/// The bus address of every NIC's admin queue. Its notification queue follows.
pub(super) const ADMIN: u64 = RAM;
pub(super) const NQ: u64 = RAM + PAGE;

/// A test's stand-in for a guest: its RAM, its doorbell pages and a count of its interrupts.
pub struct Guest {
    pub(super) ram: Arc<MmapRegion>,
    pub(super) bar: Arc<MmapRegion>,
    pub interrupts: Arc<AtomicU32>,
    free: u64,
    pub(super) tail: u32,
}

impl Guest {
    /// Creates a guest whose memory is all zero.
    pub(super) fn boot() -> Self {
        let region = |size| Arc::new(MmapRegion::new(size).unwrap());
        Self {
            ram: region(RAM_SIZE as usize),
            bar: region(regs::BAR2_SIZE),
            interrupts: Arc::default(),
            free: NQ + PAGE,
            tail: 0,
        }
    }

    /// Allocates whole pages for `len` bytes, and returns their bus address.
    pub fn alloc(&mut self, len: u64) -> u64 {
        self.free += len.next_multiple_of(PAGE);
        self.free - len.next_multiple_of(PAGE)
    }

    /// Reads a value from RAM.
    pub fn get<T: ByteValued>(&self, addr: u64) -> T {
        self.ram.get_ref((addr - RAM) as usize).unwrap().load()
    }

    /// Writes a value to RAM.
    pub fn set<T: ByteValued>(&self, addr: u64, value: T) {
        let place = self.ram.get_ref((addr - RAM) as usize);
        place.unwrap().store(value);
    }

    /// Reads the 32-bit word at `offset` of a group's doorbell page.
    pub fn doorbell_word(&self, group: u16, offset: usize) -> u32 {
        let offset = usize::from(group) * regs::PAGE_SIZE + offset;
        self.bar.get_ref(offset).unwrap().load()
    }

    /// Reads whether the NIC polls a group's doorbell page.
    pub fn doorbell_state(&self, group: u16) -> u32 {
        self.doorbell_word(group, regs::doorbell::STATE)
    }
}
