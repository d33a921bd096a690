// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The interface between the driver and the device: its formats, the checks that the driver makes
//! on what the device reports, and the logic of the management agents.
//!
//! This module is compiled into both the kernel module and the model, so it uses nothing but
//! `core`. `Documentation/device-interface.rst` gives the rules that go with these layouts.

#![forbid(unsafe_code)]

pub mod account;
pub mod admin;
pub mod code;
pub mod command;
pub mod counter;
pub mod event;
pub mod key;
pub mod layout;
pub mod mad;
pub mod memory;
pub mod notify;
pub mod paging;
pub mod port;
pub mod portals;
pub mod regs;
pub mod ring;
pub mod tag;
pub mod target;
pub mod validate;
