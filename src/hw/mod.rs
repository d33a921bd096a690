// SPDX-License-Identifier: GPL-2.0

//! The device: its registers, queues, interrupts and objects. Nothing here knows a verbs type.
//!
//! A [`PciFunction`] lasts as long as the driver is bound. A [`Nic`] is one life of the device, from a
//! reset to its *death*: a fatal error, a missed deadline, an answer that breaks the interface, or
//! the end of the binding. A dead NIC has been reset or has lost bus mastering, so it touches no
//! memory, and it never comes back: recovery makes a new one.
//!
//! Each object on the device has an owner here. Dropping the owner destroys the object, or else
//! kills the NIC, and only then frees the memory that the object named. So a drop cannot fail.
//!
//! Lock order: watchers, counters, admin queue, the binding's lock, index pools; then, with
//! interrupts off, a notification queue and the listeners.

#![forbid(unsafe_code)]

mod admin;
mod cmdq;
mod debugfs;
mod domain;
mod eq;
mod function;
mod health;
mod index;
mod md;
mod nic;
mod notify;
mod page_table;
mod pte;
mod regs;
mod ring;

pub(crate) use self::{
    cmdq::{Cmdq, CommandRing, Doorbell},
    debugfs::DebugFiles,
    domain::{Domain, Group},
    eq::{Eq, EventRing},
    function::{PciFunction, DOORBELL_BAR, REGISTER_BAR},
    health::{DeviceListener, DeviceSubscription},
    md::{Md, MdSpec},
    nic::{Nic, StartedNic},
    notify::Listener,
    page_table::{PageList, PageTable},
    pte::{Pte, PteSpec},
    ring::Ring,
};
