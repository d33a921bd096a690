// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over the RDMA core, for the driver of an RDMA device.
//!
//! A driver implements [`Driver`] for its device, [`Port`], and one trait for each kind of object
//! that it has: [`Context`], [`Pd`], [`Xrcd`], [`Mr`], [`Mw`], [`Cq`], [`Qp`], [`Srq`], [`Ah`],
//! [`Dm`] and [`CounterSet`]. [`Unsupported`] stands for the others, and an operation that is left
//! out gives `EOPNOTSUPP`. A [`Registration`] then makes the device known to the core.
//! `samples/loopback` is a whole driver.
//!
//! - The core allocates each C object with room behind it. The driver's state is initialised in
//!   that room, pinned, and dropped when the core destroys the object.
//! - The driver data of a uverbs command is a [`DriverData`]. This layer copies it in and out, so
//!   that a driver cannot break the core's rules on lengths and padding.
//! - A process's memory is pinned as a [`Umem`], or is a [`PagedMemory`]: this layer then keeps the
//!   driver's [`PageTable`] in step with the process or with a dma-buf's exporter.
//! - Events go through handles ([`DeviceEvents`], [`CqHandle`], [`QpHandle`], [`SrqHandle`]),
//!   which may outlive their objects and then do nothing.
//! - The kernel's consumers post and poll through [`PostSend`], [`PostRecv`], [`Poll`] and
//!   [`FastReg`]. [`Completions::push`] checks each completion against its request.
//!
//! An operation may sleep unless its documentation says otherwise, and may run concurrently with
//! any other that takes `&self`.
//!
//! As elsewhere in the kernel crate, three things are left to the driver: not to sleep where it must
//! not, what it tells its device to do with memory, and not to leak the parent device beyond the
//! unloading of its module.
//!
//! The examples assume `use kernel::{prelude::*, sync::Arc};` and all of this module.
//!
//! C header: `include/rdma/ib_verbs.h`

mod ah;
mod bindings;
mod context;
mod counter_set;
mod counters;
mod cq;
mod details;
mod device;
mod device_attr;
mod dm;
mod dmabuf;
pub mod method;
mod mmap;
mod mr;
mod multicast;
mod mw;
mod object;
mod odp;
mod paging;
mod pd;
mod port;
mod qp;
mod qp_attr;
mod queue;
mod recv_wr;
mod registration;
mod revocable;
mod send_wr;
mod smp;
mod srq;
mod sysfs;
mod udata;
mod umem;
mod unsupported;
mod wc;
mod wr;

pub use ah::{Ah, AhAttr, Gid, GlobalRoute};
pub use context::Context;
pub use counter_set::CounterSet;
pub use cq::{Arm, Cq, CqAttr, CqHandle, Poll};
pub use details::Details;
pub use device::{DeviceEvents, Dma, Driver, DriverId, NodeType, PortEvent};
pub use device_attr::{
    Atomicity, Capabilities, Capability, DeviceAttr, OdpCaps, OdpOp, OdpOps, TagMatchingCaps,
};
pub use dm::{Dm, DmInfo};
pub use mmap::{Mapping, SharedMemory};
pub use mr::{Access, AccessFlag, FastReg, Keys, Mr, Range, Reregistration};
pub use mw::{Mw, MwType};
pub use paging::{Demand, PageTable, PagedMemory, Pager, PagingStatistics, PAGES_PER_BLOCK};
pub use pd::{Pd, Xrcd};
pub use port::{
    Mad, MadReply, MadRequest, Mtu, Port, PortAttr, PortChange, PortState, Protocol, MAD_SIZE,
};
pub use qp::{Qp, QpEvent, QpHandle, QpInit};
pub use qp_attr::{
    AlternatePath, MigrationState, QpAttr, QpCapacity, QpChange, QpField, QpFields, QpState, QpType,
};
pub use queue::{WrId, GRH_SIZE};
pub use recv_wr::{PostRecv, RecvList, RecvWr, VirtualRecv};
pub use registration::{Identity, Registration};
pub use send_wr::{Datagram, PostSend, RemoteAddr, SendList, SendOp, SendWr};
pub use srq::{Srq, SrqAttr, SrqEvent, SrqHandle, SrqInit};
pub use udata::{DriverData, User};
pub use umem::{Blocks, Umem, UserMemory};
pub use unsupported::Unsupported;
pub use wc::{Completion, Completions, DatagramSource, WcData, WcOpcode, WcStatus};
pub use wr::Sge;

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
