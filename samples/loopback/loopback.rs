// SPDX-License-Identifier: GPL-2.0

//! A sample RDMA driver: a device made of software, whose RC QPs each send to themselves.
//!
//! It has no hardware, no BAR and no management, and only the objects that a SEND needs. Consumers
//! in the kernel use its verbs. A process can open it, and map a page that counts the messages.

/// The only part of the `os` layer that the RDMA layer uses.
#[path = "../../src/os"]
mod os {
    pub(crate) mod callback;
}
#[path = "../../src/rdma/mod.rs"]
pub mod rdma;

#[forbid(unsafe_code)]
mod cq;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod qp;

use kernel::{faux, prelude::*};

module! {
    type: Loopback,
    name: "rdma_loopback",
    description: "Sample RDMA driver in Rust: a software loopback device",
    license: "GPL v2",
}

/// The module. The RDMA device lasts as long as its parent, which no bus has.
struct Loopback(#[expect(dead_code, reason = "only dropped")] faux::Registration);

impl kernel::Module for Loopback {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let parent = faux::Registration::new(c"rdma-loopback", None)?;
        device::register(parent.as_ref().as_ref())?;
        Ok(Self(parent))
    }
}
