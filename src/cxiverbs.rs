// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for a CXI NIC.
//!
//! Dependencies point one way: `driver` to `verbs`, `verbs` to `hw` and `rdma`, and `hw` to `proto`
//! and `os`.

// Neither a process nor the device may be able to cause a panic.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod abi;
mod driver;
mod hw;
mod os;
#[allow(dead_code, unreachable_pub)]
mod proto;
pub mod rdma;
mod verbs;

// A process maps one doorbell page. A larger page would hold those of other processes too.
kernel::static_assert!(
    kernel::page::PAGE_SIZE == proto::regs::PAGE_SIZE,
    "cxiverbs needs a kernel with 4 KiB pages"
);

kernel::module_driver!(<T>, os::pci::Adapter<T>, {
    type: driver::Driver,
    name: "cxiverbs",
    description: "RDMA driver for a CXI NIC",
    license: "GPL v2",
});
