// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The geometry of command rings and event rings.

use super::code::ReturnCode;
use super::layout::layout;

/// The size of a slot in bytes.
pub const SLOT_SIZE: usize = 64;
/// The size of a slot in words.
pub const SLOT_WORDS: usize = 8;
/// The most slots that a ring can have.
pub const MAX_SLOTS: u32 = 1 << 19;

/// The 64 bytes of one slot of a command or event ring, as words.
pub type Slot = [u64; SLOT_WORDS];

/// Returns the slot after `slot`, in a ring that wraps from `slots` to `first`.
#[inline]
pub const fn next(slot: u32, first: u32, slots: u32) -> u32 {
    if slot.saturating_add(1) < slots {
        slot + 1
    } else {
        first
    }
}

/// A command ring's header.
pub mod cmdq {
    /// The first slot that holds commands.
    pub const FIRST_SLOT: u32 = 4;
    /// The byte offset of the [`CommandStatus`](super::CommandStatus).
    pub const STATUS: usize = 0;
    /// The byte offset of the device's 32-bit read pointer.
    pub const RD_PTR: usize = 8;
    /// The byte offset of the owner's 32-bit write pointer.
    pub const WR_PTR: usize = 64;
}

/// An event ring's header.
pub mod eq {
    /// The first slot that holds events.
    pub const FIRST_SLOT: u32 = 1;
    /// A ring holds this many events fewer than it has slots.
    pub const SPARE_SLOTS: u32 = 2;
    /// The offset of the byte that the device sets when the ring overruns.
    pub const DROPPED: usize = 15;
    /// The byte offset of the owner's 32-bit read pointer.
    pub const RD_PTR: usize = 32;
    /// The byte offset of the 32-bit word that the owner changes to be told of the next event.
    pub const ARM_ANY: usize = 40;
    /// As [`ARM_ANY`], for the next solicited event or error.
    pub const ARM_SOLICITED: usize = 44;
}

layout! {
    /// The first word of a command ring, where the device reports its progress and rejections.
    struct CommandStatus[8] {
        /// The low bits of the read pointer.
        rd_ptr: u16 = 0:16,
        /// The number of commands refused, modulo 2^16.
        rejected: u16 = 16:16,
        /// The first byte of the last command refused.
        fail_command: u8 = 32:8,
        /// Why it was refused.
        return_code: ReturnCode = 48:6,
    }
}
