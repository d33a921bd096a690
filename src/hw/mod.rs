// SPDX-License-Identifier: GPL-2.0

//! The device: its registers, queues, interrupts and objects. Nothing here knows a verbs type.
//!
//! The device's objects are:
//!
//! - [`Group`], a resource group, which owns domains, event queues and a doorbell page;
//! - [`Domain`], a protection domain in one virtual network (VNI);
//! - [`Md`], a memory descriptor (MD), which is a memory region or window;
//! - [`Pte`], a portal table entry (PTE), which is the endpoint behind a QP or an SRQ;
//! - [`Cmdq`], a PTE's queue of transmit commands (TXQ) or of target commands (TGQ), which post
//!   receives;
//! - [`Eq`], an event queue (EQ), where the device reports completions.
//!
//! [`portals`] has the objects of the Portals interface, which are numbered apart from these.
//!
//! A [`PciFunction`] lasts as long as the driver is bound. A [`Nic`] lasts from one reset until the
//! device is *dead*, which means that the driver has stopped it: after a fatal error, a timeout or
//! an invalid reply, or for unbinding or suspend. A dead NIC has been reset or has lost bus
//! mastering, so it does no DMA. It is never restarted: recovery creates a new [`Nic`].
//!
//! Dropping one of the objects above destroys it on the device, and only then frees the memory that
//! the device could reach through it. If the device refuses, the whole NIC is stopped instead. So a
//! drop cannot fail.
//!
//! Lock order: device listeners, fault handlers, counters or an LNI's, index pools, an on-demand
//! table's, admin queue, those of [`crate::os::pci::Device`]; then, with interrupts off, a
//! notification queue and the listeners of EQs and PTEs. Memory reclaim takes the locks from an
//! on-demand table's on, so nothing is allocated under those.

#![forbid(unsafe_code)]

mod admin;
mod cmdq;
mod counter_set;
mod debugfs;
mod device_memory;
mod domain;
mod eq;
mod fault;
mod function;
mod health;
mod index;
mod md;
mod nic;
mod notify;
mod on_demand;
mod page_table;
pub(crate) mod portals;
mod pte;
mod regs;
mod ring;

pub(crate) use self::{
    cmdq::{Cmdq, CommandRing, Doorbell},
    counter_set::CounterSet,
    debugfs::DebugFiles,
    device_memory::DeviceMemory,
    domain::{Domain, Group},
    eq::{Eq, EventRing},
    fault::{FaultHandler, FaultSubscription},
    function::{PciFunction, DOORBELL_BAR, REGISTER_BAR},
    health::{DeviceListener, DeviceSubscription},
    md::{Md, MdSpec},
    nic::{Nic, StartedNic},
    notify::Listener,
    on_demand::OnDemandTable,
    page_table::{PageList, PageTable},
    pte::{Pte, PteSpec},
    ring::Ring,
};
