// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over the RDMA core, for the driver of an InfiniBand channel adapter.
//!
//! A driver implements [`Driver`] for its device, and one trait for each kind of object:
//! [`Context`], [`Pd`], [`Xrcd`], [`Mr`], [`Mw`], [`Cq`], [`Qp`], [`Srq`] and [`Ah`]. A
//! [`Registration`] then makes the device known to the core.
//!
//! - The core allocates each C object with room behind it. The driver's state is initialised in
//!   that room, pinned, and dropped when the core destroys the object.
//! - The driver data of a uverbs command is a [`Payload`]. This layer copies it in and out, so
//!   that a driver cannot break the core's rules on lengths and padding.
//! - Events go through handles ([`DeviceEvents`], [`CqHandle`], [`QpHandle`], [`SrqHandle`]),
//!   which may outlive their objects and then do nothing.
//! - The kernel's consumers post and poll through [`PostSend`], [`PostRecv`], [`Poll`] and
//!   [`FastReg`].
//!
//! An operation may sleep unless its documentation says otherwise, and may run concurrently with
//! any other that takes `&self`.
//!
//! C header: `include/rdma/ib_verbs.h`

mod ah;
mod bindings;
mod context;
mod cq;
mod details;
mod device;
mod device_attr;
mod gate;
pub mod method;
mod mr;
mod mw;
mod object;
mod pd;
mod port;
mod qp;
mod qp_attr;
mod registration;
mod smp;
mod srq;
mod sysfs;
mod udata;
mod umem;
mod wc;
mod wr;

pub use ah::{Ah, AhAttr, Gid, GlobalRoute};
pub use context::{BarPage, Context};
pub use cq::{Arm, Cq, CqAttr, CqHandle, Poll};
pub use details::Details;
pub use device::{DeviceEvents, Driver, PortEvent};
pub use device_attr::{Atomicity, Capabilities, Capability, DeviceAttr};
pub use mr::{Access, FastReg, Keys, Mr, Range, Reregistration, Right};
pub use mw::{Mw, MwType};
pub use pd::{Pd, Xrcd};
pub use port::{Mad, MadReply, MadRequest, Mtu, Port, PortAttr, PortChange, PortState, MAD_SIZE};
pub use qp::{Qp, QpEvent, QpHandle, QpInit};
pub use qp_attr::{QpAttr, QpCapacity, QpChange, QpField, QpFields, QpState, QpType};
pub use registration::{Identity, Registration};
pub use srq::{Srq, SrqAttr, SrqEvent, SrqHandle, SrqInit};
pub use udata::{Payload, User};
pub use umem::{Blocks, Pinner, Umem};
pub use wc::{Completion, Completions, Source, WcData, WcOpcode, WcStatus};
pub use wr::{
    Datagram, PostRecv, PostSend, RecvList, RecvWr, Remote, SendList, SendOp, SendWr, Sge, WrId,
};

/// Declares an enum with the values of a C enum, and its checked conversion from an integer.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $value:ident,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $name {
            $($(#[$doc])* $variant = $crate::rdma::bindings::$value,)*
        }

        impl TryFrom<u32> for $name {
            type Error = ::kernel::error::Error;

            fn try_from(value: u32) -> ::kernel::error::Result<Self> {
                match value {
                    $($crate::rdma::bindings::$value => Ok(Self::$variant),)*
                    _ => Err(::kernel::error::code::EINVAL),
                }
            }
        }
    };
}
use c_enum;
