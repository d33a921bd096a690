// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The Portals interface: the objects, commands and events that HPE's libcxi uses.
//!
//! Its commands and events are Cassini's, with no addition. Their indices have 11 bits, so its
//! objects are numbered apart from those of verbs. Each limit here is one more than the last index;
//! index 0 means none.

pub mod admin;
pub mod command;
pub mod event;

/// The first minor version of the device interface that has these objects, and accounts.
pub const MINOR_VERSION: u16 = 4;

/// The limit on logical network interfaces (LNIs).
pub const LNIS: u32 = 1024;
/// The limit on translations.
pub const TRANSLATIONS: u32 = 1 << 16;
/// The limit on event queues.
pub const EQS: u32 = 2048;
/// The limit on portal table entries.
pub const PTES: u32 = 2048;
/// The limit on counting events.
pub const CTS: u32 = 2048;
/// The limit on transmit queues.
pub const TXQS: u32 = 1024;
/// The limit on target queues, which are numbered after the transmit queues, from `TXQS` on.
pub const TGQS: u32 = 512;
/// The list entries and unexpected headers of all PTEs.
pub const LES: u32 = 1 << 16;
/// The triggered operations of all counting events.
pub const TLES: u32 = 2048;
/// The addresses of all PTEs.
pub const PORTALS: u32 = 2560;
/// The communication profiles of one LNI, which commands name from 0 on by their LCID.
pub const LCIDS: u8 = 16;

/// The bits of a process id (PID).
pub const PID_BITS: u32 = 9;
/// The PID that matches any other. Those below it can be given out.
pub const PID_ANY: u16 = 511;
/// The portal indices of one PID.
pub const INDICES: u32 = 256;
/// The index to which the device sends the get of a rendezvous.
pub const RENDEZVOUS_INDEX: u8 = 255;
/// The most slots of a command ring.
pub const MAX_COMMAND_SLOTS: u32 = 1 << 16;

/// The size of BAR4, which has a page of doorbells for each counting event, by its index.
pub const BAR4_SIZE: usize = CTS as usize * super::regs::PAGE_SIZE;
