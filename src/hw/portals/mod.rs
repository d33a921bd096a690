// SPDX-License-Identifier: GPL-2.0

//! The device's Portals objects, which a process drives with Cassini's own commands.
//!
//! - An [`Lni`], a logical network interface, owns the others.
//! - A [`Profile`] is a VNI and a traffic class in which the LNI may send.
//! - A [`Translation`] is memory that its commands may name.
//! - A [`Pte`] has lists of buffers, and receives at each of its [`Address`]es.
//! - A [`Cmdq`] takes commands, an [`Eq`] reports events, and a [`Ct`] counts them.
//!
//! Each keeps its LNI. Any other object that one names when it is created must outlive it.

mod cmdq;
mod ct;
mod eq;
mod lni;
mod pte;
mod translation;

pub(crate) use self::{
    cmdq::{Cmdq, CmdqSpec},
    ct::{Ct, Writeback},
    eq::Eq,
    lni::{Lni, Profile},
    pte::{Address, Pte},
    translation::Translation,
};

use kernel::prelude::*;

use super::{Nic, PageTable, Ring};
use crate::os::pages::{DmaPages, Pages};
use crate::proto::ring::SLOT_SIZE;

/// Makes a ring of all the slots in `pages`.
fn ring(nic: &Nic, pages: Pages) -> Result<Ring> {
    let slots = (pages.size() / SLOT_SIZE).try_into()?;
    Ok(Ring::new(PageTable::of_pages(nic, pages)?, slots))
}

/// Maps one page for the device, and returns it with its bus address.
fn page(nic: &Nic, page: Pages) -> Result<(DmaPages, u64)> {
    let page = nic.function.map(page)?;
    let address = page.addresses().next().ok_or(EINVAL)?;
    Ok((page, address))
}
