// SPDX-License-Identifier: GPL-2.0

//! The memory of command rings and event rings. A ring is an array of fixed-size *slots*.

use kernel::{
    num::casts::{u32_as_usize, usize_as_u64},
    prelude::*,
    sync::Arc,
};

use super::{Nic, PageTable};
use crate::os::DmaMemory;
use crate::proto::admin::RingMemory;
use crate::proto::memory::SMALL_PAGE_SHIFT;
use crate::proto::ring::{Slot, MAX_SLOTS, SLOT_SIZE};

/// The kernel's rings are allocated in chunks of this size, to avoid high-order allocations.
const CHUNK_SIZE: usize = 32 << 10;
const PAGE_SIZE: usize = 1 << SMALL_PAGE_SHIFT;

/// A ring's page table and size: what the device needs to use it. It keeps the pages alive.
pub(crate) struct Ring {
    table: PageTable,
    slots: u32,
}

impl Ring {
    /// Makes a ring of `slots` slots from the page table of its memory, which must be zeroed.
    pub(crate) fn new(table: PageTable, slots: u32) -> Self {
        Self { table, slots }
    }

    /// Returns the ring's location and size, as admin commands take them.
    pub(super) fn descriptor(&self) -> RingMemory {
        RingMemory {
            table: self.table.descriptor(),
            slots: self.slots,
        }
    }
}

/// The DMA memory of a ring that the kernel reads or writes itself, addressed by slot.
pub(super) struct RingBuffer {
    chunks: KVec<DmaMemory>,
    count: u32,
}

impl RingBuffer {
    /// Allocates a ring of `count` slots, and returns the driver's view of it and the device's. Its
    /// memory lasts until both are dropped.
    pub(super) fn new(nic: &Nic, count: u32) -> Result<(Arc<Self>, Ring)> {
        if count > MAX_SLOTS {
            return Err(EINVAL);
        }
        let size = u32_as_usize(count) * SLOT_SIZE;
        let mut chunks = KVec::with_capacity(size.div_ceil(CHUNK_SIZE), GFP_KERNEL_ACCOUNT)?;
        for start in (0..size).step_by(CHUNK_SIZE) {
            let chunk = nic.function.allocate(CHUNK_SIZE.min(size - start))?;
            chunks.push(chunk, GFP_KERNEL_ACCOUNT)?;
        }
        let slots = Arc::new(Self { chunks, count }, GFP_KERNEL_ACCOUNT)?;
        let pages = slots.chunks.iter().flat_map(|chunk| {
            let offsets = (0..usize_as_u64(CHUNK_SIZE)).step_by(PAGE_SIZE);
            offsets.map(|offset| chunk.address() + offset)
        });
        let table = PageTable::new(nic, SMALL_PAGE_SHIFT, 0, usize_as_u64(size), pages)?;
        let ring = Ring::new(table.backed_by(slots.clone())?, count);
        Ok((slots, ring))
    }

    /// Returns the number of slots, including those of the header.
    pub(super) fn count(&self) -> u32 {
        self.count
    }

    /// Returns the chunk that holds a slot, and the slot's offset there.
    pub(super) fn locate(&self, slot: u32) -> Result<(&DmaMemory, usize)> {
        let offset = u32_as_usize(slot) * SLOT_SIZE;
        let chunk = self.chunks.get(offset / CHUNK_SIZE).ok_or(ERANGE)?;
        Ok((chunk, offset % CHUNK_SIZE))
    }

    /// Returns the memory that begins with the ring's header.
    pub(super) fn header(&self) -> Result<&DmaMemory> {
        self.chunks.first().ok_or(ERANGE)
    }

    /// Copies `contents` into slot number `slot`.
    pub(super) fn write(&self, slot: u32, contents: &Slot) -> Result {
        let (chunk, offset) = self.locate(slot)?;
        chunk.write_words(offset, contents)
    }
}
