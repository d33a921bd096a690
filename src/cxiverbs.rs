// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for a CXI NIC.
//!
//! Dependencies point one way: from `driver` to the two front ends, `verbs` and `native`; from
//! those to `service`; from there to `hw`; and from any of them to `os`. Only `verbs` uses `rdma`.
//! All but `rdma` and `os` use the device's formats in `proto`.

// Neither a process nor the device may be able to cause a panic.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]
// Parts of the shared layers serve only the native front end.
#![cfg_attr(
    not(CONFIG_INFINIBAND_CXIVERBS_NATIVE),
    allow(dead_code, unused_imports)
)]

mod abi;
mod driver;
mod hw;
#[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
mod native;
mod os;
#[allow(dead_code, unreachable_pub)]
mod proto;
pub mod rdma;
mod service;
mod verbs;

// A process maps one doorbell page. A larger page would hold those of other processes too.
kernel::static_assert!(
    kernel::page::PAGE_SIZE == proto::regs::PAGE_SIZE,
    "cxiverbs needs a kernel with 4 KiB pages"
);

kernel::prelude::module! {
    type: driver::Module,
    name: "cxiverbs",
    description: "RDMA driver for a CXI NIC",
    license: "GPL v2",
}
