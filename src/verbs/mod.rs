// SPDX-License-Identifier: GPL-2.0

//! The verbs: each object of the RDMA core, implemented with the device's objects in a file of its
//! own.
//!
//! A verbs object is a struct of objects from [`crate::hw`] and of [`Charge`]s. Each of
//! those releases itself on drop, so error paths need no code, and the order of the fields is the
//! order of teardown.
//!
//! A *process* uses the device through uverbs and has its own rings. A *kernel consumer*, such as
//! IPoIB or NVMe, posts and polls through [`datapath`].
//!
//! Lock order: an object's own lock, then a service's, then those of [`crate::hw`].
//!
//! [`Charge`]: crate::service::Charge

#![forbid(unsafe_code)]

mod advice;
mod ah;
mod context;
mod counter_set;
mod cq;
mod datapath;
mod device;
mod dm;
mod domain;
mod key;
mod limits;
mod memory;
mod migration;
mod mr;
mod mw;
mod paging;
mod port;
mod qp;
mod qp_state;
mod service;
mod srq;
mod user_region;

pub(crate) use device::{register, Registration};

use kernel::prelude::*;

/// Refuses a request with `EINVAL` unless `condition` holds.
fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

/// Refuses a request with `EOPNOTSUPP` if it has a flag that is not `known`, or anything but zeros
/// in its `reserved` field. A later version of the ABI may give those a meaning.
fn check_flags_and_reserved(
    flags: u32,
    known: u32,
    reserved: &(impl IntoBytes + zerocopy::Immutable),
) -> Result {
    let plain = flags & !known == 0 && reserved.as_bytes().iter().all(|&byte| byte == 0);
    plain.then_some(()).ok_or(EOPNOTSUPP)
}
