// SPDX-License-Identifier: GPL-2.0

//! BAR0's registers.

use kernel::{io::register, prelude::*};

use crate::proto::regs;

/// Declares registers, and holds each to the offset of its name in the device interface.
macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident @ $offset:literal { $($fields:tt)* })*) => {$(
        register! { $(#[$doc])* pub(super) $name(u32) @ $offset { $($fields)* } }
        static_assert!($offset == regs::$name);
    )*};
}

registers! {
    /// Identifies the device.
    MAGIC @ 0x00 {
        31:0 value;
    }

    /// The version of the device interface.
    VERSION @ 0x04 {
        /// Another one is incompatible.
        31:16 major;
        /// A later one only adds.
        15:0 minor;
    }

    /// The device's state. One that is gone reads as all ones, and so as failed.
    STATUS @ 0x08 {
        /// The device does nothing until it is reset.
        2:2 fatal => bool;
        /// The admin queue is running.
        1:1 admin => bool;
        /// No reset is under way.
        0:0 ready => bool;
    }

    /// Destroys every object.
    RESET @ 0x0c {
        0:0 start => bool;
    }

    /// The low half of the admin queue's address.
    ADMIN_BASE_LO @ 0x10 {
        31:0 value;
    }

    /// The high half of the admin queue's address.
    ADMIN_BASE_HI @ 0x14 {
        31:0 value;
    }

    /// The admin queue's size. Writing it starts the queue.
    ADMIN_ENTRIES @ 0x18 {
        31:0 value;
    }

    /// The number of admin commands submitted.
    ADMIN_TAIL @ 0x1c {
        31:0 value;
    }

    /// Makes the device poll a group's doorbells.
    WAKE @ 0x1000 {
        15:0 group;
    }
}
