// SPDX-License-Identifier: GPL-2.0

//! Verbs: the policy that turns the RDMA core's objects into the device's, one file to an object.
//!
//! An object is a struct of owners from [`crate::hw`] and of [`quota::Charge`]s. Each undoes itself
//! on drop, so no error path has code, and the order of the fields is the order of teardown.
//!
//! Lock order: an object's own lock, then a service's, then those of [`crate::hw`].

#![forbid(unsafe_code)]

mod ah;
mod context;
mod cq;
mod datapath;
mod device;
mod domain;
mod key;
mod limits;
mod memory;
mod mr;
mod multicast;
mod mw;
mod port;
mod qp;
mod qp_state;
mod quota;
mod refusal;
mod service;
mod srq;

pub(crate) use device::{register, Registration};
pub(crate) use service::Services;

use kernel::prelude::*;

/// Refuses a request with `EINVAL` unless `condition` holds.
fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

/// Refuses a request with `EOPNOTSUPP` if it has a flag that is not `known`, or anything but zeros
/// in its `reserved` field: a later version may give those a meaning.
fn check_flags_and_reserved(
    flags: u32,
    known: u32,
    reserved: &(impl IntoBytes + zerocopy::Immutable),
) -> Result {
    let plain = flags & !known == 0 && reserved.as_bytes().iter().all(|&byte| byte == 0);
    plain.then_some(()).ok_or(EOPNOTSUPP)
}
