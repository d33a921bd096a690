// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How the driver describes memory to the device.

use core::ops::{BitAnd, BitOr};

use super::layout::{layout, Field, LittleEndian};

/// The base-2 logarithm of the number of entries in a page table.
pub const TABLE_SHIFT: u32 = 9;
/// The number of 64-bit entries in a page table, which is 4 KiB in size and alignment.
pub const TABLE_ENTRIES: usize = 1 << TABLE_SHIFT;
/// The most levels that a table can have, unless it is on demand.
pub const MAX_LEVELS: u8 = 3;
/// The most levels of an on-demand table, which cover any process's address space.
pub const MAX_ON_DEMAND_LEVELS: u8 = 5;
/// Set in an entry that holds an address.
pub const ENTRY_PRESENT: u64 = 1;
/// Set in a page's entry if the device may only read it. The other bits below 12 are reserved.
/// Since version 1.5.
pub const ENTRY_READ_ONLY: u64 = 2;
/// The address by which a table names the first byte of the device memory. Since version 1.5.
pub const DEVICE_MEMORY_ADDRESS: u64 = 0xffff_ffff_0000_0000;
/// The base-2 logarithm of the smaller page size.
pub const SMALL_PAGE_SHIFT: u8 = 12;
/// The base-2 logarithm of the larger page size.
pub const HUGE_PAGE_SHIFT: u8 = 21;

const OFFSET_BITS: u32 = 38;
/// The greatest length of an MD that is not on demand.
pub const MAX_LENGTH: u64 = 1 << OFFSET_BITS;

/// Returns the device address of the first byte of the MD `md`.
pub const fn device_address(md: u32) -> u64 {
    (md as u64) << OFFSET_BITS
}

/// Splits a device address into its MD and the offset into that.
pub const fn split_device_address(address: u64) -> (u32, u64) {
    ((address >> OFFSET_BITS) as u32, address % MAX_LENGTH)
}

layout! {
    /// Where a range of bytes lies in host memory: the root of a page table, or contiguous memory.
    struct Table[16] {
        /// The bus address of the top table, or with no levels of the contiguous memory itself.
        root: u64 = 0:64,
        /// The offset of the first byte from the start of the first page.
        offset: u32 = 64:32,
        /// The number of levels, from 0 to 3; on demand, from 1 to 5.
        levels: u8 = 96:8,
        /// The base-2 logarithm of the page size: 12 or 21.
        page_shift: u8 = 104:8,
        /// A CPU may execute the bytes of this region. Since version 1.1.
        executable: bool = 112:1,
        /// Pages of a region, of 4 KiB, come and go: an absent one is a page fault, and no error.
        /// Since version 1.5.
        on_demand: bool = 113:1,
    }
}

/// The access rights of a memory region, window or PTE, as a set of bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(pub u16);

impl Access {
    /// No right but reading locally.
    pub const NONE: Self = Self(0);
    /// Receives, READ results and atomic results.
    pub const LOCAL_WRITE: Self = Self(1 << 0);
    /// A peer's PUT or atomic write.
    pub const REMOTE_WRITE: Self = Self(1 << 1);
    /// A peer's GET.
    pub const REMOTE_READ: Self = Self(1 << 2);
    /// A peer's other atomics.
    pub const REMOTE_ATOMIC: Self = Self(1 << 3);
    /// Binding windows.
    pub const BIND: Self = Self(1 << 4);
    /// A peer's flush to global visibility.
    pub const FLUSH_GLOBAL: Self = Self(1 << 8);
    /// Every right.
    pub const ALL: Self = Self(0x11f);

    /// Whether every right in `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether the device may change the memory under these rights.
    pub const fn writes(self) -> bool {
        self.0 & (Self::LOCAL_WRITE.0 | Self::REMOTE_WRITE.0 | Self::REMOTE_ATOMIC.0) != 0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Access {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Field<LittleEndian> for Access {
    const BITS: usize = 16;

    fn get(words: &[u64], first: usize, width: usize) -> Option<Self> {
        Field::<LittleEndian>::get(words, first, width)
            .map(Self)
            .filter(|access| Self::ALL.contains(*access))
    }

    fn put(&self, words: &mut [u64], first: usize, width: usize) {
        Field::<LittleEndian>::put(&self.0, words, first, width);
    }
}
