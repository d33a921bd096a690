// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Target commands: list entries and their removal.

use super::code::{BufferMode, Command};
use super::key::{Key, Vni};
use super::layout::layout;

/// The `match_id` that accepts every initiator.
pub const MATCH_ID_ANY: u32 = u32::MAX;

layout! {
    /// A target command: APPEND or UNLINK of a receive or a region.
    struct TargetCommand[64] {
        /// The command.
        command: Command = 0:8,
        /// The list: 0, the priority list.
        list: u8 = 8:2,
        /// Ext: the number of extension slots that follow.
        slots: u8 = 10:3,
        /// Ext: how the buffer is named. A region's is not a list.
        mode: BufferMode = 13:2,
        /// The queue's own PTE. Ext: the top 5 bits.
        pte: u16 = 16:16,
        /// No event when an operation on the entry succeeds.
        event_success_disable: bool = 36:1,
        /// No event for any operation on the entry.
        event_comm_disable: bool = 37:1,
        /// A receive, which the first match unlinks. Otherwise a region.
        use_once: bool = 42:1,
        /// The device keeps the offset: 0.
        manage_local: bool = 44:1,
        /// GET is allowed. Not on a receive.
        op_get: bool = 45:1,
        /// PUT is allowed. A fetching atomic needs both.
        op_put: bool = 46:1,
        /// A counting event: 0.
        ct: u16 = 48:11,
        /// Returned in events, and names a region for UNLINK.
        buffer_id: u16 = 64:16,
        /// The buffer's address context: 0.
        lac: u8 = 80:3,
        /// Ext: the buffer's lkey, or the length of its list.
        lkey: u32 = 96:32,
        /// The buffer's address. Ext: the top 7 bits.
        start: u64 = 128:64,
        /// The buffer's length, unless it is a list.
        length: u64 = 192:56,
        /// The NID of the initiator to accept, or all ones for any.
        match_id: u32 = 288:32,
        /// The key, shifted left by 16, and the VNI.
        match_bits: u64 = 320:64,
        /// The match bits that are not compared.
        ignore_bits: u64 = 384:64,
        /// Ext: the address by which peers name a region's first byte.
        base: u64 = 448:64,
    }
}

/// A buffer as Cassini's commands name it: by address context (LAC) and device address.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceBuffer {
    /// The local key, with the LAC in its low 3 bits.
    pub lkey64: u64,
    /// The device address.
    pub start: u64,
    /// The length.
    pub length: u64,
}

impl TargetCommand {
    /// Returns an APPEND with the fields that receives and regions have in common.
    fn append(pte: u16, buffer: DeviceBuffer, match_bits: u64) -> Self {
        Self {
            command: Command::Append,
            pte,
            op_put: true,
            lac: (buffer.lkey64 & 7) as u8,
            start: buffer.start,
            length: buffer.length,
            match_id: MATCH_ID_ANY,
            match_bits,
            ..Self::default()
        }
    }

    /// Returns the command that appends a receive.
    pub fn receive(pte: u16, vni: Vni, buffer: DeviceBuffer) -> Self {
        Self {
            use_once: true,
            ..Self::append(pte, buffer, vni.get().into())
        }
    }

    /// Returns the command that appends a region, which peers can then read and write by `key`.
    pub fn region(pte: u16, key: Key, vni: Vni, buffer: DeviceBuffer) -> Self {
        Self {
            op_get: true,
            buffer_id: key.buffer_id(),
            ..Self::append(pte, buffer, key.bind(vni))
        }
    }

    /// Returns the command that unlinks a region by its `buffer_id` alone.
    pub fn unlink(pte: u16, key: Key) -> Self {
        Self {
            command: Command::Unlink,
            pte,
            buffer_id: key.buffer_id(),
            ..Self::default()
        }
    }
}
