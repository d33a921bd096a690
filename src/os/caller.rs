// SPDX-License-Identifier: GPL-2.0

//! Who the current task is, and what it may do.
//!
//! Every answer is in the terms of the initial user namespace, so a task gains nothing by making
//! a user namespace of its own and becoming root in it.

use kernel::task::Kuid;

use super::bindings;

/// Returns whether the task has `CAP_NET_ADMIN` in the initial user namespace.
pub(crate) fn is_net_admin() -> bool {
    bindings::caller_is_net_admin(true)
}

/// Like [`is_net_admin`], but writes no audit record. It is for deciding what a task may see.
pub(crate) fn is_net_admin_unaudited() -> bool {
    bindings::caller_is_net_admin(false)
}

/// Returns the current task's effective user id.
pub(crate) fn user() -> u32 {
    // The kernel's own number for a user is that of the initial namespace.
    Kuid::current_euid().into_raw().val
}

/// Returns whether the Unix group id `group` is the task's effective or a supplementary group.
pub(crate) fn is_in_group(group: u32) -> bool {
    bindings::caller_in_egroup(group)
}

/// Returns the cookie of the task's network namespace, or `None` if it is exiting and has none.
///
/// Unlike the namespace's address or inode number, the cookie is never given to another.
pub(crate) fn network_namespace() -> Option<u64> {
    Some(bindings::caller_net_cookie()).filter(|&cookie| cookie != 0)
}

/// Returns whether the task is in the control group (version 2) with this `id`, or one below it.
pub(crate) fn is_in_cgroup(id: u64) -> bool {
    bindings::caller_in_cgroup(id)
}

/// Returns whether any of `length` bytes at `address` are in an executable mapping of the task.
///
/// It may sleep.
pub(crate) fn can_execute(address: u64, length: u64) -> bool {
    bindings::caller_can_execute(address, length)
}
