// SPDX-License-Identifier: GPL-2.0

//! The driver's details of an object, which `rdma resource -dd` shows to any user.

use kernel::{error::to_result, prelude::*};

use super::{bindings, object::status};

/// The table of details in a netlink message.
///
/// # Invariants
///
/// The pointer is to a message that this has to itself.
pub struct Details(*mut bindings::sk_buff);

impl Details {
    /// Adds a number. The error of a full message must be passed on.
    pub fn put(&mut self, name: &CStr, value: impl Into<u32>) -> Result {
        // SAFETY: The message is valid by the invariant, and the name is copied.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u32(self.0, name.as_char_ptr(), value.into())
        })
    }

    /// Adds the table that `describe` fills to `message`.
    ///
    /// # Safety
    ///
    /// `message` is the argument of a running `fill_res_*_entry` operation.
    pub(super) unsafe fn fill(
        message: *mut bindings::sk_buff,
        describe: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        status(|| {
            let kind = bindings::RDMA_NLDEV_ATTR_DRIVER as c_int;
            // SAFETY: The message is valid. After an error the core cancels the whole entry.
            let table = unsafe { bindings::nla_nest_start_noflag(message, kind) };
            if table.is_null() {
                return Err(EMSGSIZE);
            }
            // INVARIANT: The operation has the message to itself, and `describe` only borrows this.
            describe(&mut Self(message))?;
            // SAFETY: `table` was started in this message.
            unsafe { bindings::nla_nest_end(message, table) };
            Ok(())
        })
    }
}
