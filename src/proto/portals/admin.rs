// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin commands of the Portals objects.
//!
//! An object that another one names is `Busy` until that one is destroyed, and must be of the same
//! LNI. Commands in rings name objects without holding them.

use crate::proto::admin::{RingMemory, TrafficClass};
use crate::proto::layout::{codes, layout};
use crate::proto::memory::Table;

/// The offsets in one reply to `UnexpectedQuery`.
pub const OFFSETS_PER_QUERY: usize = 14;

codes! {
    /// The state of a Portals PTE.
    enum PortalState {
        /// It refuses every message, and counts them.
        Disabled = 1,
        /// It matches messages against its priority and overflow lists.
        Enabled = 2,
        /// It puts messages in the buffers of its request list, for software to match.
        SoftwareManaged = 3,
    }

    /// One of a PTE's lists.
    enum List {
        /// The entries that are tried first.
        Priority = 0,
        /// The buffers for messages that no priority entry expects.
        Overflow = 1,
        /// The buffers of a PTE that is managed by software.
        Request = 2,
        /// The headers of the messages in overflow buffers.
        Unexpected = 3,
    }
}

layout! {
    /// Creates an LNI: the owner of a process's Portals objects.
    struct LniCreate[8] {
        /// Its index.
        lni: u16 = 0:16,
        /// The account of its list entries, triggered operations and traffic.
        account: u16 = 16:16,
    }

    /// Destroys an LNI that has no objects. Its profiles go with it.
    struct LniDestroy[8] {
        /// The LNI.
        lni: u16 = 0:16,
    }

    /// Stops an LNI's traffic for good: it loses its profiles and its PTEs' addresses.
    struct LniRevoke[8] {
        /// The LNI.
        lni: u16 = 0:16,
    }

    /// Sets or clears one of an LNI's communication profiles. Clearing the last one with a VNI
    /// cancels what the LNI has under way there.
    struct ProfileSet[8] {
        /// The LNI.
        lni: u16 = 0:16,
        /// The number by which its commands name the profile.
        lcid: u8 = 16:4,
        /// The VNI, or 0 to clear it.
        vni: u16 = 32:16,
        /// The traffic class.
        traffic_class: TrafficClass = 48:8,
    }

    /// Lets an LNI's commands name memory: its byte n has the I/O virtual address
    /// `translation` << 38 plus n, in LAC 0.
    struct TranslationCreate[32] {
        /// Its index.
        translation: u32 = 0:24,
        /// Its owner.
        lni: u16 = 32:16,
        /// The device may read it.
        readable: bool = 48:1,
        /// The device may write it.
        writable: bool = 49:1,
        /// Its length, at most 2^38.
        length: u64 = 64:64,
        /// Its pages.
        table: Table = 128:128,
    }

    /// Destroys a translation. Transfers that still need it fail.
    struct TranslationDestroy[8] {
        /// The translation.
        translation: u32 = 0:24,
    }

    /// Creates a Portals event queue.
    struct EventsCreate[56] {
        /// Its index.
        eq: u16 = 0:16,
        /// Its owner.
        lni: u16 = 16:16,
        /// What its notifications carry.
        cookie: u32 = 32:32,
        /// Its ring, which must be zero.
        ring: RingMemory = 64:192,
        /// The address of its `SoftwareState`, a multiple of 8.
        software_state: u64 = 256:64,
        /// The vector of its notifications.
        vector: u8 = 320:8,
        /// Send `PortalsEvent` for its events.
        notify_events: bool = 328:1,
        /// Send `PortalsStatus` when its status slot is written.
        notify_status: bool = 329:1,
        /// Its initiator and trigger events have the long format.
        long_initiator: bool = 330:1,
        /// Do not write the status slot for a dropped event.
        drop_status_disable: bool = 331:1,
        /// The first fill level, in percent, at which the status slot is written.
        threshold_base: u8 = 336:7,
        /// By how much each further level is lower.
        threshold_delta: u8 = 344:7,
        /// The number of those levels, at most 4.
        threshold_count: u8 = 352:3,
        /// The slots that incoming messages may not take; at most the ring's less 4.
        reserved: u32 = 384:32,
    }

    /// Destroys a Portals event queue.
    struct EventsDestroy[8] {
        /// The queue.
        eq: u16 = 0:16,
    }

    /// Ends an event queue's ring with an `EqSwitch` event, and goes on in another. It gives
    /// `NoSpace` if the old ring has no room for that event, or the new one for the reserved slots.
    struct EventsResize[32] {
        /// The queue.
        eq: u16 = 0:16,
        /// The new ring, which must be zero.
        ring: RingMemory = 64:192,
    }

    /// Changes the slots of an event queue that incoming messages may not take.
    struct EventsReserve[8] {
        /// The queue.
        eq: u16 = 0:16,
        /// Their number; at most the ring's less 4.
        reserved: u32 = 32:32,
    }

    /// The options of a Portals PTE, as libcxi has them.
    struct PortalOptions[8] {
        /// Give a `Match` event when a message has found its entry.
        event_match: bool = 0:1,
        /// Take every message's remote offset as 0.
        clear_remote_offset: bool = 1:1,
        /// Become disabled when a message finds no entry, or no room for its header or event.
        /// With entries on its request list, a lack of list entries leaves it to software instead.
        flow_control: bool = 2:1,
        /// Use the long format for events. The device always does.
        long_events: bool = 3:1,
        /// Match ids are ranks, not NIDs. It changes nothing in the device.
        logical: bool = 6:1,
        /// Select entries by their match bits and match id. Otherwise the first one is taken.
        matching: bool = 7:1,
        /// Pass over an entry that must not truncate, and has too little room.
        space_check: bool = 8:1,
        /// Round locally managed offsets up to a multiple of 64.
        align_local_offsets: bool = 9:1,
        /// A message's VNI takes the place of its low 16 match bits.
        match_on_vni: bool = 16:1,
    }

    /// Creates a Portals PTE, which is disabled and has no address.
    struct PortalCreate[16] {
        /// Its index.
        pte: u16 = 0:16,
        /// Its owner.
        lni: u16 = 16:16,
        /// Its event queue, or 0.
        eq: u16 = 32:16,
        /// Its options.
        options: PortalOptions = 64:64,
    }

    /// Destroys a Portals PTE, with its entries and its addresses.
    struct PortalDestroy[8] {
        /// The PTE.
        pte: u16 = 0:16,
    }

    /// Gives a PTE an address, or takes one from it. It gives `Exists` if the address is taken,
    /// `NoSpace` if the device has too many, and `NotFound` if the PTE lacks the one to remove.
    struct PortalMap[8] {
        /// The PTE.
        pte: u16 = 0:16,
        /// The VNI.
        vni: u16 = 16:16,
        /// The process id.
        pid: u16 = 32:9,
        /// The portal index.
        index: u8 = 48:8,
        /// Remove the address.
        remove: bool = 56:1,
    }

    /// Reads a Portals PTE's state.
    struct PortalQuery[8] {
        /// The PTE.
        pte: u16 = 0:16,
    }

    /// The reply to `PortalQuery`.
    struct PortalInfo[16] {
        /// Its state.
        state: PortalState = 0:8,
        /// The messages that it has refused since it became disabled, modulo 2^24.
        drop_count: u32 = 32:24,
        /// The headers on its unexpected list.
        unexpected: u32 = 64:32,
    }

    /// Reads the remote offsets of the headers on a PTE's unexpected list, oldest first.
    struct UnexpectedQuery[8] {
        /// The PTE.
        pte: u16 = 0:16,
        /// The position of the first that is wanted.
        first: u32 = 32:32,
    }

    /// The reply to `UnexpectedQuery`.
    struct UnexpectedOffsets[112] {
        /// The offsets; 0 past the end of the list.
        offsets: [u64; 14] = 0:896,
    }

    /// Makes a disabled PTE managed by software, with a `StateChange` event. It gives `BadState` if
    /// the PTE is not disabled, or has another drop count.
    struct PortalTransition[8] {
        /// The PTE.
        pte: u16 = 0:16,
        /// Its drop count.
        drop_count: u32 = 32:24,
    }

    /// Fails the transfers that are under way in a list's entries with a buffer id. They touch
    /// memory no more, and end with `Canceled`. The entries stay linked, if they are.
    struct EntryInvalidate[8] {
        /// The PTE.
        pte: u16 = 0:16,
        /// The id.
        buffer_id: u16 = 16:16,
        /// The list.
        list: List = 32:2,
    }

    /// Creates a counting event, whose counts are 0.
    struct CounterCreate[16] {
        /// Its index, which is also that of its page in BAR4.
        ct: u16 = 0:16,
        /// Its owner.
        lni: u16 = 16:16,
        /// The address of its `CounterValue`, a multiple of 8, or 0 for none.
        writeback: u64 = 64:64,
    }

    /// Moves a counting event's write-back.
    struct CounterModify[16] {
        /// The counting event.
        ct: u16 = 0:16,
        /// The new address, as for `CounterCreate`.
        writeback: u64 = 64:64,
    }

    /// Destroys a counting event, with the operations that it would trigger.
    struct CounterDestroy[8] {
        /// The counting event.
        ct: u16 = 0:16,
    }

    /// Creates a Portals command queue.
    struct CommandsCreate[40] {
        /// Its index: below `TXQS` for a transmit queue, and from there on for a target queue.
        cmdq: u16 = 0:16,
        /// Its owner.
        lni: u16 = 16:16,
        /// The event queue for its commands that are refused, or 0.
        eq: u16 = 32:16,
        /// Its first communication profile, which need not be set yet.
        lcid: u8 = 48:4,
        /// It takes the commands of counting events.
        triggered: bool = 52:1,
        /// Its ring, of a multiple of 4 slots, and at least 8. The device writes it too.
        ring: RingMemory = 64:192,
        /// The address of its launch page: 4 KiB of zeros, which the device polls and writes.
        launch: u64 = 256:64,
    }

    /// Destroys a Portals command queue. Commands that it has not begun are dropped.
    struct CommandsDestroy[8] {
        /// The queue.
        cmdq: u16 = 0:16,
    }

    /// Reads a Portals command queue's state.
    struct CommandsQuery[8] {
        /// The queue.
        cmdq: u16 = 0:16,
    }

    /// The reply to `CommandsQuery`.
    struct CommandsInfo[8] {
        /// The operations that it has begun and that have not completed.
        outstanding: u32 = 0:32,
    }
}
