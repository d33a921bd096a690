// SPDX-License-Identifier: GPL-2.0

//! The driver's details of an object, which `rdma resource -dd` shows to any user.

use kernel::{error::to_result, prelude::*};

use super::bindings;
use crate::os::callback::pointer_parameters;

/// The netlink message to which a driver adds its own attributes of an object, for `rdma resource`.
///
/// # Invariants
///
/// The pointer is to the message of a running `fill_*_entry` operation, which has it to itself.
#[repr(transparent)]
pub struct Details(*mut bindings::sk_buff);

pointer_parameters! {
    [] *mut bindings::sk_buff => Details;
}

impl Details {
    /// Adds a named 32-bit attribute. The error of a full message must be passed on.
    pub fn put(&mut self, name: &CStr, value: impl Into<u32>) -> Result {
        // SAFETY: The message is valid by the invariant, and the name is copied.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u32(self.0, name.as_char_ptr(), value.into())
        })
    }

    /// Adds the nested `RDMA_NLDEV_ATTR_DRIVER` attribute to the message; `describe` fills it.
    pub(super) fn nest(self, describe: impl FnOnce(&mut Self) -> Result) -> Result {
        self.nest_in(bindings::RDMA_NLDEV_ATTR_DRIVER, describe)
    }

    /// Adds named counters, for `rdma statistic`.
    pub(super) fn put_counters(self, counters: &[(&CStr, u64)]) -> Result {
        let kind = bindings::RDMA_NLDEV_ATTR_STAT_HWCOUNTERS | bindings::NLA_F_NESTED;
        self.nest_in(kind, |details| {
            counters.iter().try_for_each(|&(name, value)| {
                // SAFETY: The message is valid by the invariant, and the name is copied.
                to_result(unsafe {
                    bindings::rdma_nl_stat_hwcounter_entry(details.0, name.as_char_ptr(), value)
                })
            })
        })
    }

    /// Adds a nested attribute of type `kind` to the message; `describe` fills it.
    fn nest_in(mut self, kind: u32, describe: impl FnOnce(&mut Self) -> Result) -> Result {
        let (message, kind) = (self.0, kind as c_int);
        // SAFETY: The message is valid. After an error the core cancels the whole entry.
        let table = unsafe { bindings::nla_nest_start_noflag(message, kind) };
        if table.is_null() {
            return Err(EMSGSIZE);
        }
        describe(&mut self)?;
        // SAFETY: `table` was started in this message.
        unsafe { bindings::nla_nest_end(message, table) };
        Ok(())
    }
}
