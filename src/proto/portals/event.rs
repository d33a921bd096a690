// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The events of Portals event queues, and what else the device writes for their owner.

use super::admin::List;
use super::command::{AtomicOp, AtomicType, Comparison};
use crate::proto::code::ReturnCode;
use crate::proto::layout::{codes, layout};

codes! {
    /// What a Portals event reports.
    enum EventKind {
        /// A put has arrived.
        Put = 0,
        /// A get has been answered.
        Get = 1,
        /// An atomic has been done.
        Atomic = 2,
        /// A fetching atomic has been done.
        FetchAtomic = 3,
        /// An entry or a search has taken the header of an unexpected put.
        PutOverflow = 4,
        /// Likewise for a get.
        GetOverflow = 5,
        /// Likewise for an atomic.
        AtomicOverflow = 6,
        /// Likewise for a fetching atomic.
        FetchAtomicOverflow = 7,
        /// The data of a put or an atomic is no longer needed.
        Send = 8,
        /// A put or an atomic has ended.
        Ack = 9,
        /// A get or a fetching atomic has ended.
        Reply = 10,
        /// An append has ended.
        Link = 11,
        /// A search has found a header, or with `NoMatch` has ended.
        Search = 12,
        /// A PTE has a new state, or with `NoMatch` has kept its old one.
        StateChange = 13,
        /// An entry has left its list.
        Unlink = 14,
        /// The rest of a rendezvous is to be fetched.
        Rendezvous = 15,
        /// A command was refused.
        CommandFailure = 17,
        /// A counting event has reached a threshold.
        Triggered = 18,
        /// A message has found its entry.
        Match = 21,
        /// Further events are in the queue's new ring.
        EqSwitch = 30,
        /// Nothing. It fills the part of a slot before a shorter event.
        Null = 31,
    }

    /// Why the device has changed a PTE's state.
    enum StateReason {
        /// Its event queue was full.
        EqFull = 0,
        /// A message matched no entry.
        NoMatch = 1,
        /// There was no list entry for a message's header.
        UnexpectedFailed = 2,
        /// A message found no room on the request list.
        RequestFull = 3,
        /// As `UnexpectedFailed`, and software now manages it.
        HybridUnexpected = 4,
        /// There was no list entry for an append, and software now manages it.
        HybridAppend = 5,
    }
}

layout! {
    /// The fields that every Portals event has, which the other layouts leave out. Its last byte is
    /// a `ReturnCode`.
    struct EventStart[16] {
        /// It takes 8 bytes times 2 to this power.
        size: u8 = 112:2,
        /// What it reports.
        kind: EventKind = 114:5,
    }

    /// A `Send`, an `Ack` or a `Reply`.
    struct OperationEvent[16] {
        /// The command's, or a `RendezvousUserPtr`.
        user_ptr: u64 = 0:64,
        /// The bytes that were moved.
        mlength: u32 = 64:32,
        /// The list of the target's entry.
        list: List = 96:2,
        /// It is for a get that the device began, for a rendezvous.
        rendezvous: bool = 100:1,
        /// Its error is the target's.
        target_error: bool = 102:1,
    }

    /// The `user_ptr` of a get that the device began.
    struct RendezvousUserPtr[8] {
        /// The NIC that sent the put.
        nid: u32 = 0:20,
        /// The process that did.
        pid: u16 = 20:9,
        /// The PTE that took it.
        pte: u16 = 29:11,
        /// The put's.
        rendezvous_id: u8 = 40:8,
        /// The entry's.
        buffer_id: u16 = 48:16,
    }

    /// A `Triggered` event.
    struct TriggerEvent[16] {
        /// The command's.
        threshold: u64 = 0:48,
        /// The counting event that reached it.
        ct: u16 = 64:11,
    }

    /// What follows an `OperationEvent` or a `TriggerEvent` in the long format.
    struct EventTime[16] {
        /// The nanoseconds of its time.
        nanoseconds: u32 = 0:30,
        /// The seconds.
        seconds: u64 = 64:48,
    }

    /// A `CommandFailure`.
    struct FailureEvent[16] {
        /// The queue, among those of its kind.
        cmdq: u16 = 0:10,
        /// It is a target queue.
        is_target: bool = 10:1,
        /// The command's slot.
        slot: u16 = 16:16,
        /// The command's first byte.
        command: u8 = 32:8,
    }

    /// An event of a Portals PTE.
    struct PortalEvent[64] {
        /// The message's.
        header_data: u64 = 0:64,
        /// The message's; in `Rendezvous` the `Dfa` to get from, in `StateChange` a `NewState`.
        initiator: u32 = 64:32,
        /// The PTE.
        pte: u16 = 96:11,
        /// What it reports.
        kind: EventKind = 114:5,
        /// The entry's list.
        list: List = 120:2,
        /// The message is a rendezvous.
        rendezvous: bool = 122:1,
        /// The device has begun the get of the rendezvous.
        get_issued: bool = 123:1,
        /// The message has used the entry up.
        auto_unlinked: bool = 124:1,
        /// The message's; in `Rendezvous`, those of the get.
        match_bits: u64 = 128:64,
        /// The entry's, or 0.
        buffer_id: u16 = 192:16,
        /// The message's.
        vni: u16 = 208:16,
        /// The nanoseconds of its time.
        nanoseconds: u32 = 224:30,
        /// The low bits of the seconds.
        seconds: u8 = 254:2,
        /// The bytes that were moved.
        mlength: u32 = 256:32,
        /// The bytes that were asked for.
        rlength: u32 = 288:32,
        /// The message's; in `Rendezvous`, that of the get.
        remote_offset: u64 = 320:56,
        /// The I/O virtual address of the data; in `Rendezvous`, of the rest.
        start: u64 = 384:57,
        /// In `Link`, the list entries that the account holds.
        entries: u16 = 448:16,
        /// In `Link`, those that it may hold.
        entry_limit: u16 = 464:16,
        /// An atomic's type.
        operand_type: AtomicType = 480:4,
        /// Its operation.
        op: AtomicOp = 484:4,
        /// Its comparison.
        comparison: Comparison = 488:3,
        /// The message's.
        rendezvous_id: u8 = 496:8,
        /// The outcome.
        return_code: ReturnCode = 504:6,
    }

    /// The `initiator` of a `StateChange`.
    struct NewState[8] {
        /// The `PortalState`.
        state: u8 = 0:3,
        /// Why, if `automatic`.
        reason: StateReason = 8:4,
        /// The device changed it, and no command.
        automatic: bool = 16:1,
    }

    /// The first slot of a Portals event ring. It is whole if its two times agree.
    struct QueueStatus[64] {
        /// The nanoseconds of its time.
        first_nanoseconds: u32 = 0:30,
        /// The seconds.
        first_seconds: u64 = 64:48,
        /// The ring has reached a fill level.
        at_threshold: bool = 112:1,
        /// Which one.
        threshold: u8 = 116:2,
        /// An event was dropped, and the owner has not acknowledged that.
        dropped: bool = 120:1,
        /// What acknowledges it in `SoftwareState`.
        drop_sequence: bool = 124:1,
        /// The free slots.
        free: u32 = 128:26,
        /// Those of them that incoming messages may not take.
        reserved: u32 = 160:26,
        /// The next slot to be written.
        write_pointer: u32 = 192:26,
        /// The queue has been resized an odd number of times.
        second_ring: bool = 224:1,
        /// The nanoseconds again.
        nanoseconds: u32 = 416:30,
        /// The seconds again.
        seconds: u64 = 448:48,
    }

    /// What the owner of a Portals event queue tells the device.
    struct SoftwareState[8] {
        /// The first slot that it has not read and zeroed.
        read_pointer: u32 = 0:26,
        /// As in `QueueStatus`, for the ring that it reads.
        second_ring: bool = 31:1,
        /// Send no `PortalsEvent`.
        event_interrupt_disable: bool = 32:1,
        /// Send no `PortalsStatus`.
        status_interrupt_disable: bool = 33:1,
        /// The last of `QueueStatus` that it has seen.
        drop_sequence: bool = 40:1,
    }

    /// A counting event's write-back.
    struct CounterValue[8] {
        /// The successes.
        success: u64 = 0:48,
        /// The failures.
        failure: u8 = 48:7,
        /// Set by each write-back.
        written: bool = 63:1,
    }
}
