// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for a CXI NIC.
//!
//! Dependencies point one way: from `driver` to `verbs`, from there to `hw` and `rdma`, and from any
//! of those to `os`. All but `rdma` and `os` use the device's formats in `proto`.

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

kernel::module_driver!(<T>, os::pci_driver::Adapter<T>, {
    type: driver::Driver,
    name: "cxiverbs",
    description: "RDMA driver for a CXI NIC",
    license: "GPL v2",
});
