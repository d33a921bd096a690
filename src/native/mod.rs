// SPDX-License-Identifier: GPL-2.0

//! The native front end: `/dev/cxiN` and its files in sysfs, as HPE's libcxi uses them.
//! `Documentation/libcxi-abi.rst` describes what it serves.
//!
//! A process creates objects by writing commands, and maps their queues. Its [`client::Client`] has
//! a table of each kind. An object is a struct of owners, as a verbs object is, and has a
//! [`table::Hold`] on each object that it needs, which cannot be freed meanwhile.
//!
//! No lock is held while a process's memory is copied or pinned, since its page faults can take for
//! ever. So the objects of all clients can be destroyed without waiting for any process.
//!
//! Lock order: a client's, then those of [`crate::service`], then the PID table's, then those of
//! [`crate::hw`].

#![forbid(unsafe_code)]

mod abi;
mod client;
mod cmdq;
mod command;
mod ct;
mod descriptor;
mod device;
mod domain;
mod eq;
mod lni;
mod md;
mod pids;
mod profile;
mod properties;
mod pte;
mod service;
mod table;
mod wait;

pub(crate) use device::{register_module, ModuleRegistration, Registration};

use kernel::prelude::*;

use crate::proto::key::Vni;

/// Refuses a command with `EINVAL` unless `condition` holds.
fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

/// Refuses a command with `EOPNOTSUPP` unless `condition` holds.
fn support(condition: bool) -> Result {
    condition.then_some(()).ok_or(EOPNOTSUPP)
}

/// Converts a command's VNI, or fails with `EINVAL`.
fn vni(number: u32) -> Result<Vni> {
    Vni::new(number.try_into()?).ok_or(EINVAL)
}
