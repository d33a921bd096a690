// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The PCI function: its identity, BAR0's registers and BAR2's doorbell pages and memory.

/// The PCI vendor id.
pub const PCI_VENDOR: u16 = 0x1af4;
/// The PCI device id.
pub const PCI_DEVICE: u16 = 0x10fc;
/// The number of MSI-X vectors. Vector 0 is for asynchronous events.
pub const VECTORS: usize = 8;

/// The size of BAR0.
pub const BAR0_SIZE: usize = 0x4000;
/// Reads as [`MAGIC_VALUE`].
pub const MAGIC: usize = 0x00;
/// The interface version, `major << 16 | minor`.
pub const VERSION: usize = 0x04;
/// The `STATUS_*` bits.
pub const STATUS: usize = 0x08;
/// Writing 1 resets the function.
pub const RESET: usize = 0x0c;
/// The low half of the admin queue's address.
pub const ADMIN_BASE_LO: usize = 0x10;
/// The high half of the admin queue's address.
pub const ADMIN_BASE_HI: usize = 0x14;
/// The admin queue's number of entries. Writing it starts the queue.
pub const ADMIN_ENTRIES: usize = 0x18;
/// The number of admin commands submitted, modulo 2^32.
pub const ADMIN_TAIL: usize = 0x1c;
/// As [`ADMIN_TAIL`], and the device then polls the queue for further commands. Since version 1.6.
pub const ADMIN_POLL: usize = 0x20;
/// Writing a group's number makes the device poll its doorbells. Begins the wake-up page.
pub const WAKE: usize = 0x1000;
/// As [`WAKE`], and the writer offers its CPU.
pub const YIELD: usize = 0x1004;
/// The low half of the clock that stamps events, in nanoseconds. Before version 1.1 it is 0.
pub const CLOCK_LO: usize = 0x1008;
/// The high half of that clock.
pub const CLOCK_HI: usize = 0x100c;
/// The MSI-X table.
pub const MSIX_TABLE: usize = 0x2000;
/// The MSI-X pending bits.
pub const MSIX_PBA: usize = 0x3000;

/// "CXIV", first letter lowest.
pub const MAGIC_VALUE: u32 = 0x5649_5843;
/// The major version that this module describes. A driver refuses any other.
pub const VERSION_MAJOR: u16 = 1;
/// The minor version. A later one only adds.
pub const VERSION_MINOR: u16 = 6;
/// The minor version that added on-demand paging, device memory, tag matching, moderation, rate
/// limits, counter sets and `block_loopback`.
pub const OFFLOADS_VERSION: u16 = 5;
/// The minor version that added [`ADMIN_POLL`].
pub const ADMIN_POLL_VERSION: u16 = 6;
/// How long the admin queue is polled after its last command, in nanoseconds.
pub const ADMIN_POLL_TIME: u64 = 2_000_000;

/// No reset is under way.
pub const STATUS_READY: u32 = 1 << 0;
/// The admin queue is running.
pub const STATUS_ADMIN: u32 = 1 << 1;
/// The device has failed and does nothing until it is reset.
pub const STATUS_FATAL: u32 = 1 << 2;

/// The size of a doorbell page and of the wake-up page.
pub const PAGE_SIZE: usize = 0x1000;
/// The number of doorbell pages. Page `n` belongs to group `n`.
pub const GROUPS: usize = 1024;
/// The size of the doorbell pages, with which BAR2 begins. Before version 1.5 it has no more.
pub const DOORBELLS_SIZE: usize = GROUPS * PAGE_SIZE;
/// The size of the device memory, which follows them.
pub const DEVICE_MEMORY_SIZE: usize = 4 << 20;
/// The size of BAR2.
pub const BAR2_SIZE: usize = DOORBELLS_SIZE + DEVICE_MEMORY_SIZE;

/// Offsets and values in a doorbell page.
pub mod doorbell {
    /// 32 bits: [`POLLED`] or [`ASLEEP`]. Anything else means that the device is gone.
    pub const STATE: usize = 0x000;
    /// 32 bits: non-zero while a process that waits for an event should yield.
    pub const CROWDED: usize = 0x004;
    /// One byte for every [`BELLS_PER_SUMMARY`] bells.
    pub const SUMMARY: usize = 0x040;
    /// One byte for every bell.
    pub const BELL: usize = 0x800;

    /// The device is polling this page.
    pub const POLLED: u32 = 1;
    /// The device looks at this page again only after a write to the wake-up page.
    pub const ASLEEP: u32 = 2;

    /// The number of bells.
    pub const BELLS: u16 = 2048;
    /// The number of bells that one summary byte stands for.
    pub const BELLS_PER_SUMMARY: u16 = 32;

    /// Returns the index of a command queue's doorbell byte in its doorbell page.
    pub const fn bell(cmdq: u16) -> u16 {
        cmdq % BELLS
    }
}
