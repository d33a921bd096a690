// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Notification queues: what an interrupt is about.

use super::layout::{codes, layout};

/// The byte offset of the device's 32-bit count of entries written.
pub const PRODUCED: usize = 0;
/// The byte offset of the driver's 32-bit count of entries read.
pub const CONSUMED: usize = 64;
/// The byte offset of the entries. Number `n` is at `n` modulo the size of the queue.
pub const ENTRIES: usize = 128;
/// The greatest size of a queue.
pub const MAX_ENTRIES: u32 = 4096;

codes! {
    /// What a notification reports. All but the first go to vector 0.
    enum NotificationKind {
        /// An armed EQ has an event.
        Completion = 1,
        /// An EQ has overrun and takes no more events.
        EqOverrun = 2,
        /// A PTE is in error: its ring or EQ is broken, or its domain was revoked.
        PteFatal = 3,
        /// A PTE is in error after a peer's invalid request.
        PteInvalidRequest = 4,
        /// A PTE is in error after refusing a peer access to memory.
        PteAccess = 5,
        /// Communication Established: a connected PTE that is ready to receive has had a message.
        PteEstablished = 6,
        /// SQ Drained: a PTE's transmit queue has finished its last request.
        PteDrained = 7,
        /// Last WQE Reached: a PTE in error will take no more receives from its shared list.
        PteLastReceive = 8,
        /// SRQ Limit Reached: a shared PTE has fewer receives than its limit, which is now 0.
        SharedLimit = 9,
        /// A shared PTE's ring is broken.
        SharedFatal = 10,
        /// The port's state has changed other than by `PortSet`, or it has recorded a `Violation`.
        Port = 11,
        /// Path Migrated: a PTE's alternate path has become its path. Since version 1.3.
        PteMigrated = 12,
        /// Path Migration Request Failed: an `Armed` PTE was asked to migrate by a packet that did
        /// not come by its alternate path. Since version 1.3.
        PteMigrationFailed = 13,
        /// A Portals event queue has an event.
        PortalsEvent = 14,
        /// A Portals event queue's status slot was written.
        PortalsStatus = 15,
        /// A PTE is waiting for an absent page. The cookie names the fault. Since version 1.5.
        PageFault = 16,
    }
}

layout! {
    /// An entry of a notification queue.
    struct Notification[8] {
        /// What happened.
        kind: NotificationKind = 0:8,
        /// The EQ or PTE.
        index: u16 = 16:16,
        /// The value given when that was created, which tells it from an earlier one.
        cookie: u32 = 32:32,
    }
}
