// SPDX-License-Identifier: GPL-2.0

//! Communication profiles: the VNIs and traffic classes in which an LNI may send.

use kernel::{num::casts::u32_as_usize, prelude::*};

use super::{abi, client::Client, require, support, table::Hold};
use crate::hw::portals as hw;

/// The last type of traffic class, which is for hardware collectives. Those before it differ only
/// in how Slingshot's switches treat their packets.
const COLLECTIVE_LEAF: u32 = 3;
/// The number of purposes: for triggered operations, for others, and for both.
const PURPOSES: u32 = 3;

/// A communication profile. No two share an LCID, so each can be changed on its own.
pub(super) struct Profile {
    hw: hw::Profile,
    lni: Hold,
}

/// Creates a profile with a VNI and a traffic class of the LNI's service.
pub(super) fn alloc(client: &Client, command: abi::ProfileAlloc) -> Result {
    require(command.class_type <= COLLECTIVE_LEAF)?;
    support(command.class_type != COLLECTIVE_LEAF)?;
    let class = abi::TRAFFIC_CLASSES.get(u32_as_usize(command.class));
    let (&class, vni) = (class.ok_or(EOPNOTSUPP)?, super::vni(command.vni)?);
    client.create(
        command.header.response,
        |all| &mut all.profiles,
        |objects| {
            let handle = objects.profiles.new_handle()?;
            let (lni, hold) = objects.lnis.hold(command.lni)?;
            let grant = lni.grant.with(vni, Some(class))?;
            let hw = hw::Profile::create(&lni.hw, grant.vni(), grant.traffic_class())?;
            let response = [handle, hw.lcid().into()];
            Ok((handle, Profile { hw, lni: hold }, response))
        },
    )
}

/// Like [`alloc`]. The device lets triggered operations use any profile.
pub(super) fn alloc_triggered(client: &Client, command: abi::TriggeredProfileAlloc) -> Result {
    require(command.purpose < PURPOSES)?;
    alloc(client, command.profile)
}

/// Moves a profile to another VNI of the LNI's service.
pub(super) fn modify(client: &Client, command: abi::SetValue) -> Result {
    let vni = super::vni(command.value)?;
    client.with(|objects| {
        let Profile { hw, lni } = objects.profiles.get_mut(command.handle)?;
        let grant = &objects.lnis.get(lni.handle)?.grant;
        hw.set_vni(grant.with(vni, Some(hw.traffic_class()))?.vni())
    })
}
