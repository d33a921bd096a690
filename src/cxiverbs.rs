// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for a CXI NIC.

use kernel::prelude::*;

mod abi;
mod os;
pub mod rdma;

module! {
    type: Cxiverbs,
    name: "cxiverbs",
    description: "RDMA driver for a CXI NIC",
    license: "GPL v2",
}

struct Cxiverbs;

impl kernel::Module for Cxiverbs {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
