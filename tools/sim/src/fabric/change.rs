// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The changes that users make to a running fabric, on whichever host.

use serde::{Deserialize, Serialize};

use super::Fabric;
use crate::hosts::message::Message;
use crate::link::{Link, LinkSettings, ScriptedDrop, MAX_SCRIPTED_DROPS};
use crate::nic::Fault;
use crate::subnet::PortId;

/// A change to a fabric.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Puts a port's cable in, or pulls it.
    Cable(PortId, bool),
    /// Turns the switch with this port 0 on or off.
    Power(PortId, bool),
    /// Gives a port's link these settings.
    Set(PortId, LinkSettings),
    /// Makes a port's link perfect.
    Clear(PortId),
    /// Adds a scripted drop to a port's link, if that has room for one.
    Drop(PortId, ScriptedDrop),
    /// Injects a fault into a NIC.
    Fault(usize, Fault),
}

impl Fabric {
    /// Makes a change, and has any other hosts make it. Of several hosts, only host 0 may.
    pub fn apply(&mut self, change: Change) {
        self.broadcast(&Message::Change(change));
        self.apply_here(change);
    }

    /// Makes this host's part of a change. Every host knows every cable and every link's settings.
    pub(super) fn apply_here(&mut self, change: Change) {
        match change {
            Change::Cable(port, plugged) => self.subnet_mut().set_cable(port, plugged),
            Change::Power(port, _) | Change::Fault(port, _) if self.subnet.is_remote(port) => {}
            Change::Power(port0, powered) => self.subnet_mut().set_power(port0, powered),
            Change::Set(port, settings) => _ = self.change_link(port, |link| link.set(settings)),
            Change::Clear(port) => _ = self.change_link(port, Link::clear),
            Change::Drop(port, drop) => _ = self.change_link(port, |link| link.add_drop(drop)),
            Change::Fault(nic, fault) => self.inject(nic, fault),
        }
    }

    /// Whether a change names what the fabric has, with values that a command could give.
    pub(super) fn is_possible(&self, change: Change) -> bool {
        match change {
            Change::Cable(port, _) | Change::Clear(port) => self.subnet.has_cable(port),
            Change::Power(port0, _) => self.subnet.switches().any(|it| it == port0),
            Change::Set(port, settings) => self.subnet.has_cable(port) && settings.is_valid(),
            Change::Drop(port, drop) => self.are_possible_drops(port, &[drop]),
            Change::Fault(_, Fault::Fuzz { one_in: 0, .. }) => false,
            Change::Fault(nic, _) => nic < self.nics.len(),
        }
    }

    /// Whether a port has a link that could have these scripted drops.
    pub(super) fn are_possible_drops(&self, port: PortId, drops: &[ScriptedDrop]) -> bool {
        self.subnet.has_cable(port) && drops.len() <= MAX_SCRIPTED_DROPS
    }
}
