// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Transmit commands.

use super::code::{BufferMode, Command, HeaderKind};
use super::layout::{codes, layout};
use super::memory::Access;

/// The most entries in a gather or scatter list.
pub const MAX_SGE: usize = 16;
/// The most bytes of inline data.
pub const MAX_INLINE: usize = 256;
/// The longest message.
pub const MAX_MESSAGE: u32 = 1 << 31;
/// The longest datagram.
pub const MTU: u32 = 4096;
/// The bytes that a datagram's receive sets aside for a global route header.
pub const GRH_SIZE: u32 = 40;

/// In a flush's `header_data`: make the writes visible.
pub const FLUSH_GLOBAL: u64 = 1 << 0;
/// In a flush's `header_data`: make them persistent. No memory has that right.
pub const FLUSH_PERSISTENT: u64 = 1 << 1;
/// In a flush's `header_data`: ignore the range.
pub const FLUSH_WHOLE_REGION: u64 = 1 << 8;

/// Cassini's number for the one operand type that the device has.
pub const ATOMIC_TYPE_U64: u8 = 7;

codes! {
    /// The atomic operations.
    enum AtomicOp {
        /// Add.
        Sum = 2,
        /// Replace.
        Swap = 10,
        /// Replace if equal.
        CompareSwap = 11,
    }
}

layout! {
    /// The fields that every transmit command has, even an invalid one.
    struct CommandHeader[64] {
        /// The command. Bits 2 and 3 give its size: 1, 1, 2 or 4 slots.
        command: u8 = 0:8,
        /// Ext: the number of extension slots that follow.
        slots: u8 = 13:3,
        /// No event on success.
        event_success_disable: bool = 20:1,
        /// The queue's EQ, or 0 for no event on success. Ext: the top 5 bits.
        eq: u16 = 240:16,
        /// Returned in the event.
        user_ptr: u64 = 448:64,
    }

    /// A transmit command that moves data: PUT, GET, FLUSH, or the first slot of an atomic.
    struct DmaCommand[64] {
        /// The command.
        command: Command = 0:8,
        /// Ext: the number of extension slots that follow.
        slots: u8 = 13:3,
        /// The buffer's address context: 0.
        lac: u8 = 16:3,
        /// No event on success.
        event_success_disable: bool = 20:1,
        /// Ext: how the buffer is named.
        mode: BufferMode = 30:2,
        /// The address in the matched entry. Ext: the top 8 bits.
        remote_offset: u64 = 64:64,
        /// The buffer's address. Ext: the top 7 bits.
        local_addr: u64 = 128:64,
        /// The length of the message; with a list, the sum of its lengths.
        request_len: u32 = 192:32,
        /// A counting event: 0.
        ct: u16 = 224:11,
        /// Ext: an RDMA operation, which never matches a receive.
        rdma: bool = 235:1,
        /// Ext: the target's event is solicited.
        solicited: bool = 236:1,
        /// Ext: wait until earlier READs and atomics have completed.
        fence: bool = 237:1,
        /// Ext: the first extension slot is an `AddressSlot`.
        addressed: bool = 238:1,
        /// The queue's EQ, or 0 for no event on success. Ext: the top 5 bits.
        eq: u16 = 240:16,
        /// Ext: what `header_data` holds.
        header_kind: HeaderKind = 276:2,
        /// Ext, in place of Cassini's `initiator`: the buffer's lkey, or the length of its list.
        lkey: u32 = 288:32,
        /// The key, shifted left by 16. The device replaces the low 16 bits with the VNI.
        match_bits: u64 = 320:64,
        /// Delivered in the target's event.
        header_data: u64 = 384:64,
        /// Returned in the initiator's event.
        user_ptr: u64 = 448:64,
    }

    /// The second slot of an atomic command: its operation and operands.
    struct AtomicSlot[64] {
        /// In device mode, where the result goes; the buffer then holds the operand.
        local_write_addr: u64 = 0:57,
        /// The operation.
        op: AtomicOp = 64:4,
        /// The operand type: 7.
        operand_type: u8 = 72:4,
        /// The comparison: 0, for equality.
        cswap_op: u8 = 80:3,
        /// The result's address context: 0.
        write_lac: u8 = 96:3,
        /// The value to compare with.
        compare: u64 = 128:64,
        /// Ext: the operand in the other modes, where the buffer takes the result.
        operand: u64 = 256:64,
    }

    /// Ext: a transmit command that binds a window, fast-registers an MD or invalidates a key.
    struct KeyCommand[64] {
        /// The command.
        command: Command = 0:8,
        /// No event on success.
        event_success_disable: bool = 20:1,
        /// BIND, REGISTER: the rights.
        access: Access = 32:16,
        /// REGISTER: the base-2 logarithm of the page size, from 12 to 21.
        page_shift: u8 = 48:8,
        /// BIND, REGISTER: the address by which the first byte is then named.
        base: u64 = 64:64,
        /// BIND: the first byte's address in the region. REGISTER: a one-level page table.
        addr: u64 = 128:64,
        /// REGISTER: the first byte's offset in the first page.
        offset: u32 = 192:32,
        /// The queue's EQ, or 0 for no event on success.
        eq: u16 = 240:16,
        /// BIND: the region.
        lkey: u32 = 288:32,
        /// The new key, or the one to invalidate, shifted left by 16.
        match_bits: u64 = 320:64,
        /// BIND, REGISTER: the length. Binding a type 1 window to 0 bytes unbinds it.
        length: u64 = 384:64,
        /// Returned in the event.
        user_ptr: u64 = 448:64,
    }

    /// Ext: an entry of a gather or scatter list. A slot holds four.
    struct Sge[16] {
        /// The virtual address.
        addr: u64 = 0:64,
        /// The length. An entry of length 0 is not checked.
        length: u32 = 64:32,
        /// The MD.
        lkey: u32 = 96:32,
    }

    /// Ext: the path to a destination port: its LID, service level and global route.
    struct AddressVector[32] {
        /// With `grh`, the destination's GID, in network order.
        dgid: [u8; 16] = 0:128,
        /// With `grh`, the flow label.
        flow_label: u32 = 128:20,
        /// The destination's LID.
        dlid: u16 = 160:16,
        /// The service level.
        sl: u8 = 176:4,
        /// Packets carry a global route header.
        grh: bool = 184:1,
        /// With `grh`, the traffic class.
        traffic_class: u8 = 192:8,
        /// With `grh`, the hop limit.
        hop_limit: u8 = 200:8,
        /// With `grh`, the index of the source's GUID.
        sgid_index: u8 = 208:8,
        /// The low bits of the source's LID, as many as the port's LMC. Since version 1.3.
        src_path_bits: u8 = 216:7,
    }

    /// Ext: the slot that gives a request's destination on an unconnected or XRC transport.
    struct AddressSlot[64] {
        /// Unconnected transports: the path.
        av: AddressVector = 0:256,
        /// Unconnected transports: the destination's endpoint.
        endpoint: u32 = 256:24,
        /// Datagrams: the Q_Key. With its top bit set, the PTE's own is sent.
        qkey: u32 = 288:32,
        /// XRC: the index of the target's shared PTE.
        shared_list: u32 = 320:32,
        /// GSI: the index of the P_Key.
        pkey_index: u16 = 352:16,
    }
}

impl CommandHeader {
    /// Returns the number of slots that the command occupies.
    pub fn total_slots(&self) -> u32 {
        let base = match (self.command >> 2) & 3 {
            2 => 2,
            3 => 4,
            _ => 1,
        };
        base + u32::from(self.slots)
    }
}
