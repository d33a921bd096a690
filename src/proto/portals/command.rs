// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The commands of Portals command queues, and the pages by which a process rings them.
//!
//! A ring is counted in halves of a slot, of 32 bytes. A command takes 1, 2, 4 or 8 of them, and is
//! aligned to its size.

use super::admin::List;
use crate::proto::layout::{codes, layout};

/// The offset in a launch page of the write pointer, a number of slots.
pub const WRITE_POINTER: u64 = 0;
/// The offsets in a launch page of the low-latency windows, which each have [`WINDOW_SLOTS`].
pub const WINDOWS: [u64; 3] = [0x400, 0x800, 0xc00];
/// The slots of a low-latency window.
pub const WINDOW_SLOTS: u32 = 16;

/// The offset in a counting event's page of the doorbell that adds to its successes.
pub const ADD_SUCCESS: usize = 0;
/// That of the doorbell that adds to its failures.
pub const ADD_FAILURE: usize = 64;
/// That of the doorbell that clears its successes.
pub const CLEAR_SUCCESS: usize = 128;
/// That of the doorbell that clears its failures.
pub const CLEAR_FAILURE: usize = 192;

codes! {
    /// The family of a Portals command, which gives its opcode a meaning.
    enum Family {
        /// A `TransferOpcode`, with its data in the command.
        Immediate = 0,
        /// A `TransferOpcode`, with its data in memory.
        Dma = 1,
        /// A `CounterOpcode`.
        Counter = 2,
        /// A `QueueOpcode`.
        Queue = 3,
    }

    /// What an immediate-data or DMA command does.
    enum TransferOpcode {
        /// Nothing.
        Noop = 0,
        /// Sends data.
        Put = 1,
        /// Fetches data.
        Get = 2,
        /// Sends the first part of the data, and has the target fetch the rest.
        RendezvousPut = 3,
        /// Combines an operand with the target's memory.
        Atomic = 4,
        /// Does that, and fetches the old value.
        FetchingAtomic = 5,
        /// A put of immediate data with match bits.
        SmallMessage = 7,
        /// A put without match bits.
        NoMatchPut = 8,
        /// A get without match bits.
        NoMatchGet = 9,
        /// Sets what the queue's later immediate-data commands lack.
        State = 10,
    }

    /// What a command of a counting event does.
    enum CounterOpcode {
        /// Nothing.
        Noop = 0,
        /// Sets the counts that it selects.
        Set = 1,
        /// Writes the counts back.
        Get = 2,
        /// Adds to the counts.
        Increment = 3,
        /// Drops the operations that `ct` would trigger.
        Cancel = 4,
        /// Starts the DMA command at byte 24 when `trigger` reaches `threshold`.
        TriggeredDma = 5,
        /// Does `Set` then.
        TriggeredSet = 6,
        /// Does `Increment` then.
        TriggeredIncrement = 7,
        /// Writes `trigger` back then, and gives a `TriggerEvent`.
        TriggeredEvent = 8,
    }

    /// What a command does to a transmit queue itself, or what a target command does.
    enum QueueOpcode {
        /// Nothing.
        Noop = 0,
        /// Waits until the queue's earlier operations have completed.
        Fence = 1,
        /// Selects the communication profile of the later ones.
        Profile = 2,
        /// Adds an entry to a list.
        Append = 8,
        /// Reports unexpected headers.
        Search = 9,
        /// Reports and removes them.
        SearchAndDelete = 10,
        /// Removes the oldest entry with a buffer id.
        Unlink = 11,
        /// Changes a PTE's state.
        SetState = 12,
    }

    /// How an atomic combines its operands with the target's value.
    enum AtomicOp {
        /// The lesser.
        Min = 0,
        /// The greater.
        Max = 1,
        /// The sum.
        Sum = 2,
        /// 1 if either is not zero, else 0.
        LogicalOr = 4,
        /// 1 if neither is zero, else 0.
        LogicalAnd = 5,
        /// The bits of either.
        BitwiseOr = 6,
        /// The bits of both.
        BitwiseAnd = 7,
        /// 1 if just one is zero, else 0.
        LogicalXor = 8,
        /// The bits of just one.
        BitwiseXor = 9,
        /// The first operand.
        Swap = 10,
        /// The first operand, if the second passes the `Comparison` with the target's value.
        CompareSwap = 11,
        /// The target's value without the second operand's bits, exclusive-or the first operand.
        AndXor = 12,
    }

    /// How a compare-and-swap's second operand must relate to the target's value.
    enum Comparison {
        /// Equal.
        Equal = 0,
        /// Not equal.
        NotEqual = 1,
        /// At most.
        LessOrEqual = 2,
        /// Less.
        Less = 3,
        /// At least.
        GreaterOrEqual = 4,
        /// Greater.
        Greater = 5,
    }

    /// The type of an atomic's operands.
    enum AtomicType {
        /// Signed, of 8 bits.
        I8 = 0,
        /// Unsigned, of 8 bits.
        U8 = 1,
        /// Signed, of 16 bits.
        I16 = 2,
        /// Unsigned, of 16 bits.
        U16 = 3,
        /// Signed, of 32 bits.
        I32 = 4,
        /// Unsigned, of 32 bits.
        U32 = 5,
        /// Signed, of 64 bits.
        I64 = 6,
        /// Unsigned, of 64 bits.
        U64 = 7,
        /// Floating-point, of 32 bits.
        Float = 8,
        /// Two of those.
        FloatComplex = 9,
        /// Floating-point, of 64 bits.
        Double = 10,
        /// Two of those.
        DoubleComplex = 11,
        /// Unsigned, of 128 bits.
        U128 = 12,
    }
}

layout! {
    /// The first bytes of every Portals command.
    struct CommandStart[8] {
        /// Its family.
        family: Family = 0:2,
        /// It takes 32 bytes times 2 to this power.
        size: u8 = 2:2,
        /// Its opcode.
        opcode: u8 = 4:4,
        /// In an immediate-data command, its bytes with the data.
        length: u8 = 8:8,
        /// In `Profile`, the profile.
        lcid: u8 = 32:4,
    }

    /// How an operation reports its end. A DMA command has these fields, and so has `State`.
    struct Reporting[32] {
        /// Give no `Send` event.
        event_send_disable: bool = 19:1,
        /// Give no event at all unless it fails.
        event_success_disable: bool = 20:1,
        /// Count its `Send`.
        count_send: bool = 21:1,
        /// Count its `Reply`.
        count_reply: bool = 22:1,
        /// Count its `Ack`.
        count_ack: bool = 23:1,
        /// Count the bytes of a success, and not 1.
        count_bytes: bool = 24:1,
        /// It has no match bits, and gives the target no event if it succeeds.
        restricted: bool = 26:1,
        /// It is part of a collective, which the device refuses.
        reduction: bool = 27:1,
        /// The get of a rendezvous starts from `remote_offset`, and not from 0.
        use_offset_for_get: bool = 29:1,
        /// The counting event, or 0.
        ct: u16 = 224:11,
        /// The event queue, or 0.
        eq: u16 = 240:11,
    }

    /// A DMA command, with its `Reporting`. One without match bits has only the first 32 bytes.
    struct DmaCommand[64] {
        /// The low 5 bits of the portal index.
        index_low: u8 = 8:5,
        /// The address context of `local_addr`, which must be 0.
        lac: u8 = 16:3,
        /// The destination.
        dfa: u32 = 32:32,
        /// Where in the target's entry the data is.
        remote_offset: u64 = 64:56,
        /// The I/O virtual address of the local data, or of an atomic's first operand.
        local_addr: u64 = 128:57,
        /// The length.
        length: u32 = 192:32,
        /// In a rendezvous, the length of the part that is sent.
        eager_length: u32 = 256:20,
        /// In a rendezvous, the low match bits of the target's get.
        rendezvous_id: u8 = 280:8,
        /// What the target compares with an entry's match id. The device does not check it.
        initiator: u32 = 288:32,
        /// The match bits.
        match_bits: u64 = 320:64,
        /// For the target's event.
        header_data: u64 = 384:64,
        /// For the initiator's events.
        user_ptr: u64 = 448:64,
    }

    /// What follows the `DmaCommand` of an atomic.
    struct DmaAtomic[32] {
        /// Where the old value goes.
        result_addr: u64 = 0:57,
        /// The operation.
        op: AtomicOp = 64:4,
        /// The type.
        operand_type: AtomicType = 72:4,
        /// The comparison.
        comparison: Comparison = 80:3,
        /// The address context of `result_addr`.
        result_lac: u8 = 96:3,
        /// The second operand.
        second: [u64; 2] = 128:128,
    }

    /// The `State` command, with its `Reporting`.
    struct StateCommand[32] {
        /// The address context of a fetching atomic's result.
        result_lac: u8 = 16:3,
        /// As in `DmaCommand`.
        initiator: u32 = 32:32,
        /// As in `DmaCommand`.
        index_low: u8 = 64:5,
        /// As in `DmaCommand`. A small message has its own.
        user_ptr: u64 = 128:64,
    }

    /// An immediate-data put, whose data follows, or the start of an immediate-data atomic.
    struct ImmediatePut[16] {
        /// The destination.
        dfa: u32 = 32:32,
        /// Where in the target's entry the data goes.
        remote_offset: u64 = 64:56,
    }

    /// A small message, whose data follows.
    struct SmallMessage[32] {
        /// The destination.
        dfa: u32 = 32:32,
        /// The match bits.
        match_bits: u64 = 64:64,
        /// For the target's event.
        header_data: u64 = 128:64,
        /// For the initiator's events.
        user_ptr: u64 = 192:64,
    }

    /// What follows the `ImmediatePut` of an atomic of 64 bytes.
    struct ImmediateAtomic[48] {
        /// Where the old value goes.
        result_addr: u64 = 0:57,
        /// The operation.
        op: AtomicOp = 64:4,
        /// The type.
        operand_type: AtomicType = 72:4,
        /// The comparison.
        comparison: Comparison = 80:3,
        /// The first operand.
        first: [u64; 2] = 128:128,
        /// The second operand.
        second: [u64; 2] = 256:128,
    }

    /// What follows the `ImmediatePut` of an atomic of 32 bytes, which fetches nothing.
    struct SmallAtomic[16] {
        /// The operation.
        op: AtomicOp = 0:4,
        /// The type.
        operand_type: AtomicType = 8:4,
        /// The operand.
        first: u64 = 64:64,
    }

    /// A destination fabric address (DFA).
    struct Dfa[8] {
        /// The process id.
        pid: u16 = 0:9,
        /// The high 3 bits of the portal index.
        index_high: u8 = 9:3,
        /// The NIC, whose id (NID) is its port's LID.
        nid: u32 = 12:20,
    }

    /// A command of a counting event.
    struct CounterCommand[24] {
        /// The counting event that it changes or reads.
        ct: u16 = 16:11,
        /// The counting event that triggers it.
        trigger: u16 = 32:11,
        /// The event queue of a triggered event, or 0.
        eq: u16 = 48:11,
        /// The successes to set or add.
        success: u64 = 64:48,
        /// The failures to set or add.
        failure: u8 = 112:7,
        /// Set the successes.
        set_success: bool = 126:1,
        /// Set the failures.
        set_failure: bool = 127:1,
        /// The sum of successes and failures at which it is triggered.
        threshold: u64 = 128:48,
    }

    /// A list entry, or what a search or an unlink looks for.
    struct EntryCommand[64] {
        /// The list.
        list: List = 8:2,
        /// The PTE.
        pte: u16 = 16:11,
        /// Count the bytes of a success, and not 1.
        count_bytes: bool = 32:1,
        /// Count the unexpected messages that it takes.
        count_overflow: bool = 33:1,
        /// Count the messages that it takes as they arrive.
        count_arrival: bool = 34:1,
        /// Give no `Unlink` event when it is used up.
        event_unlink_disable: bool = 35:1,
        /// Give no event for a message that succeeds, unless that is a rendezvous.
        event_success_disable: bool = 36:1,
        /// Give no event for a message that arrives, even if it fails.
        event_arrival_disable: bool = 37:1,
        /// Give no `Link` event unless the append fails.
        event_link_disable: bool = 38:1,
        /// An overflow entry keeps no headers.
        unexpected_header_disable: bool = 41:1,
        /// It takes one message.
        use_once: bool = 42:1,
        /// It refuses a message that is too long, in place of cutting that short.
        no_truncate: bool = 43:1,
        /// Each message goes after the last, whatever its remote offset.
        manage_local: bool = 44:1,
        /// It allows gets and fetching atomics.
        op_get: bool = 45:1,
        /// It allows puts and atomics.
        op_put: bool = 46:1,
        /// The counting event, or 0.
        ct: u16 = 48:11,
        /// What its events carry.
        buffer_id: u16 = 64:16,
        /// The address context of `start`, which must be 0.
        lac: u8 = 80:3,
        /// Append even though an earlier append to this list failed.
        restart_sequence: bool = 88:1,
        /// The I/O virtual address of its memory.
        start: u64 = 128:57,
        /// The length of that.
        length: u64 = 192:56,
        /// With `manage_local`, it is used up when less than this is left.
        min_free: u32 = 256:24,
        /// The initiators that it takes: a PID in the high 9 bits, and a NID or a rank in the
        /// others. Each part may be all ones, for any.
        match_id: u32 = 288:32,
        /// The match bits.
        match_bits: u64 = 320:64,
        /// Those of them that do not matter.
        ignore_bits: u64 = 384:64,
    }

    /// The `SetState` command.
    struct SetStateCommand[24] {
        /// The new `PortalState`.
        state: u8 = 8:3,
        /// The PTE.
        pte: u16 = 16:11,
        /// To leave `Disabled`, this must be the PTE's drop count.
        drop_count: u32 = 128:24,
    }
}

impl AtomicType {
    /// Returns the bytes of one operand.
    pub const fn size(self) -> u32 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::Float => 4,
            Self::I64 | Self::U64 | Self::FloatComplex | Self::Double => 8,
            Self::DoubleComplex | Self::U128 => 16,
        }
    }
}
