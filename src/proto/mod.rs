// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Everything that passes between the driver and the device, as plain data.
//!
//! This module is compiled into both the kernel module and the model, so it uses nothing but
//! `core`. `Documentation/device-interface.rst` gives the rules that go with these layouts.

#![forbid(unsafe_code)]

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
pub mod port;
pub mod regs;
pub mod ring;
pub mod target;
pub mod validate;
