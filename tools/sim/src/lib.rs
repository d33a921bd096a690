// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A model of CXI NICs and the InfiniBand fabric between them.
//!
//! A NIC's objects have Portals' names. A portal table entry (PTE) is the device's side of a QP or
//! an SRQ. It has a transmit command queue (TXQ), which is the send queue, and a target command
//! queue (TGQ), which appends list entries: receives, and regions that peers may access. An event
//! queue (EQ) is a CQ, a memory descriptor (MD) is an MR or a window, and an endpoint is a QP
//! number. The initiator sends a request and the target serves it, as the IBTA's requester and
//! responder do. The virtual machine monitor (VMM) is the program that runs a guest, such as QEMU.
//!
//! The model has no socket and no QEMU in it: it works on plain memory and is told the time, in
//! nanoseconds. [`program`] serves it over vfio-user.
//!
//! ```
//! use std::sync::Arc;
//!
//! use cxi_sim::{fabric::Fabric, nic::Fault, proto::regs, subnet::Subnet};
//! use vm_memory::MmapRegion;
//!
//! let doorbells = Arc::new(MmapRegion::new(regs::BAR2_SIZE).unwrap());
//! let mut fabric = Fabric::new(Subnet::single_switch(1, true), vec![doorbells]);
//! assert_eq!(fabric.read_register(0, regs::MAGIC), regs::MAGIC_VALUE);
//!
//! fabric.inject(0, Fault::AllOnes);
//! assert_eq!(fabric.read_register(0, regs::MAGIC), u32::MAX);
//! ```

#![deny(clippy::print_stderr)]

pub mod capture;
pub mod engine;
pub mod fabric;
pub mod hosts;
pub mod link;
pub mod memory;
pub mod nic;
pub mod packet;
pub mod program;
#[path = "../../../src/proto/mod.rs"]
pub mod proto;
pub mod subnet;
pub mod topology;

/// A second, in the model's unit of time.
const SECOND: u64 = 1_000_000_000;

/// Writes a diagnostic to standard error. Unlike `eprintln!`, it does not panic on a closed pipe.
pub fn report(message: std::fmt::Arguments) {
    use std::io::Write;
    drop(std::io::stderr().write_all(format!("cxi-sim: {message}\n").as_bytes()));
}
