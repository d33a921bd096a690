// SPDX-License-Identifier: GPL-2.0

//! BAR0's registers.

use kernel::{io::register, prelude::*};

use crate::proto::regs;

/// Declares registers, and checks at compile time that each offset equals the constant of the same
/// name in [`crate::proto::regs`].
macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident @ $offset:literal { $($fields:tt)* })*) => {$(
        register! { $(#[$doc])* pub(super) $name(u32) @ $offset { $($fields)* } }
        static_assert!($offset == regs::$name);
    )*};
}

registers! {
    /// A constant that identifies the device.
    MAGIC @ 0x00 {
        31:0 value;
    }

    /// The version of the device interface.
    VERSION @ 0x04 {
        /// Changes when the interface changes incompatibly.
        31:16 major;
        /// Rises when the interface gains something.
        15:0 minor;
    }

    /// The device's state. A removed device reads as all ones, which includes `fatal`.
    STATUS @ 0x08 {
        /// The device does nothing until it is reset.
        2:2 fatal => bool;
        /// The admin queue is running.
        1:1 admin => bool;
        /// No reset is under way.
        0:0 ready => bool;
    }

    /// Resets the device, which destroys every object.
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

    /// As [`ADMIN_TAIL`], and the device then polls the queue for further commands.
    ADMIN_POLL @ 0x20 {
        31:0 value;
    }

    /// Makes the device poll a resource group's doorbells.
    WAKE @ 0x1000 {
        15:0 group;
    }
}
