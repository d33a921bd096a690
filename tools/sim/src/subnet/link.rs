// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Links: the states of their two ends, and what takes them up and down.

use super::port::DEFAULT_GID_PREFIX;
use super::remote::Retrained;
use super::switch::Switch;
use super::{Owner, Port, PortId, Subnet, SubnetEvent};
use crate::proto::mad::link::QDR;
use crate::proto::mad::settings::{Transition, DEFAULT_PKEYS, DEFAULT_SL_TO_VL};
use crate::proto::port::{LinkInfo, LinkModes, PhysState, PortInfo, PortState};
use crate::topology::{Speed, Width};

/// Returns the widths and speeds that the ports of a cable support: its own, and the usual ones
/// below them.
pub(super) fn supported_modes(width: Width, speed: Speed) -> LinkModes {
    let narrower = Width::ALL.into_iter().take_while(|&it| it != width);
    let narrower = narrower.filter(|&it| it != Width::X2 || speed >= Speed::Hdr);
    let slower = Speed::ALL.into_iter().filter(|&it| it < speed);
    let slower = slower.filter(|&it| it != Speed::Fdr10);
    LinkModes {
        widths: narrower.fold(width as u8, |mask, it| mask | it as u8),
        speeds: slower.fold(speed as u16, |mask, it| mask | it as u16),
    }
}

/// Returns the best width and the best speed that both ends of a link have enabled.
fn negotiate(a: LinkModes, b: LinkModes) -> Option<LinkModes> {
    let (widths, mut speeds) = (a.widths & b.widths, a.speeds & b.speeds);
    // The higher speeds are reached through QDR.
    if speeds & QDR == 0 {
        speeds &= QDR - 1;
    }
    let width = Width::ALL.into_iter().rfind(|&it| widths & it as u8 != 0)?;
    Some(LinkModes {
        widths: width as u8,
        speeds: 1 << speeds.checked_ilog2()?,
    })
}

impl Subnet {
    /// Gives a port whose link is down the addresses, tables and counters that it starts with.
    pub(super) fn clear_port(&mut self, id: PortId, powered: bool) {
        let lid = self.static_lid(id);
        let old = &self.ports[id];
        let (node, number) = (&self.topology.nodes[old.place.node], old.place.port);
        let mut port = Port {
            place: old.place,
            owner: old.owner,
            cable: old.cable,
            info: PortInfo {
                gid_prefix: DEFAULT_GID_PREFIX,
                lid,
                ..PortInfo::default()
            },
            link: LinkInfo {
                enabled: old.link.supported,
                ..old.link
            },
            pkeys: DEFAULT_PKEYS,
            sl_to_vl: DEFAULT_SL_TO_VL,
            powered,
            ..Port::default()
        };
        port.guids[0] = match old.owner {
            Owner::Switch(_) => node.port_guids[0],
            _ => node.port_guids[usize::from(number) - 1],
        };
        if number == 0 {
            (port.info.state, port.info.phys_state) = (PortState::Active, PhysState::LinkUp);
        }
        self.ports[id] = port;
    }

    /// Resets a NIC's port: its addresses, tables and counters. Its link goes down, and comes up
    /// again if a guest is `present`.
    pub fn reset_port(&mut self, nic: usize, present: bool) {
        self.note_change(nic, Retrained::Yes);
        self.retrain(nic, false, |subnet| subnet.clear_port(nic, present));
    }

    /// Resets the port of a NIC that no driver has started since its last reset.
    ///
    /// A machine does that several times as it boots, so its peer does not count it as an error.
    pub fn reset_unused_port(&mut self, nic: usize, present: bool) {
        let peer = self.peer(nic);
        let before = peer.map(|peer| (peer, self.ports[peer].counters.link_downed));
        self.note_change(nic, Retrained::Uncounted);
        self.retrain(nic, false, |subnet| subnet.clear_port(nic, present));
        if let Some((peer, link_downed)) = before {
            self.ports[peer].counters.link_downed = link_downed;
        }
    }

    /// Whether a port has a cable that is plugged in.
    pub fn is_plugged(&self, port: PortId) -> bool {
        let cable = self.ports[port].cable;
        cable.is_some_and(|cable| self.topology.cables[cable.index].plugged)
    }

    /// Pulls a port's cable or puts it back.
    pub fn set_cable(&mut self, port: PortId, plugged: bool) {
        let cable = self.ports[port].cable;
        if let Some(cable) = cable.filter(|_| self.is_plugged(port) != plugged) {
            let plug = |subnet: &mut Self| subnet.topology.cables[cable.index].plugged = plugged;
            match self.is_remote(port) && self.is_remote(cable.peer) {
                true => plug(self),
                false => self.retrain(port, true, plug),
            }
        }
    }

    /// Turns the switch that a port is part of off or on. It forgets all that it has been told.
    pub fn set_power(&mut self, port: PortId, powered: bool) {
        let Owner::Switch(index) = self.ports[port].owner else {
            return;
        };
        let Switch { port0, ports, .. } = self.switches[index];
        if self.ports[port0].powered == powered {
            return;
        }
        // With every port off first, no link can come up before both its ends are cleared.
        for powered in [false, powered] {
            for port in self.switches[index].all_ports() {
                self.note_change(port, Retrained::Yes);
                self.retrain(port, true, |subnet| subnet.clear_port(port, powered));
            }
        }
        self.switches[index] = Switch::new(port0, ports);
        self.switches[index].port_state_change = powered;
        self.static_routes.invalidate();
    }

    /// Makes the changes of state that a port's agent has been asked for.
    pub(super) fn change_state(&mut self, port: PortId, transition: Transition) {
        self.note_change(port, Retrained::No);
        if transition.drops_link() {
            self.note_change(port, Retrained::Yes);
            self.retrain(port, port >= self.nics, |subnet| {
                let info = &mut subnet.ports[port].info;
                info.phys_state = transition.phys_state.unwrap_or(info.phys_state);
            });
        } else if let Some(state) = transition.state {
            self.ports[port].info.state = state;
            self.update_data_state(port);
        }
    }

    /// Sets the widths and speeds that a port's link may have. One that is up keeps those it has.
    pub(super) fn enable_modes(&mut self, port: PortId, enabled: LinkModes) {
        self.ports[port].link.enabled = enabled;
        self.note_change(port, Retrained::No);
        if !self.ports[port].is_up() {
            self.retrain(port, true, |_| {});
        }
    }

    /// Takes a port's link down, makes a `change`, and brings the link up if it can come up. Tells
    /// the other end, and with `tell_port` this one too.
    pub(super) fn retrain(
        &mut self,
        port: PortId,
        tell_port: bool,
        change: impl FnOnce(&mut Self),
    ) {
        let Some(peer) = self.peer(port) else {
            return change(self);
        };
        let was_up = self.ports[port].is_up();
        if was_up {
            for end in [port, peer] {
                let end = &mut self.ports[end];
                (end.info.state, end.info.phys_state) = (PortState::Down, PhysState::Polling);
                end.carries_data = false;
                end.counters.link_downed += 1;
            }
        }
        change(self);
        self.train(port);
        if !was_up && !self.ports[port].is_up() {
            return;
        }
        if self.is_between_switches(port) {
            self.static_routes.invalidate();
        }
        for (end, told) in [(port, tell_port), (peer, true)] {
            if self.is_remote(end) {
                continue;
            }
            self.note_change(end, Retrained::No);
            self.raise_link_trap(end);
            if told {
                self.events.push_back(SubnetEvent::LinkChanged(end));
            }
        }
    }

    /// Link training: brings a port's link up if its cable is in, and both ends have power, are
    /// polling, and have a width and a speed in common.
    pub(super) fn train(&mut self, port: PortId) {
        let Some(peer) = self.peer(port).filter(|_| self.is_plugged(port)) else {
            return;
        };
        let [a, b] = [port, peer].map(|end| &self.ports[end]);
        let polling = |end: &Port| end.powered && end.info.phys_state == PhysState::Polling;
        let active = negotiate(a.link.enabled, b.link.enabled);
        let Some(active) = active.filter(|_| polling(a) && polling(b)) else {
            return;
        };
        for end in [port, peer] {
            let end = &mut self.ports[end];
            end.link.active = active;
            end.info.phys_state = PhysState::LinkUp;
            end.info.state = match self.static_lids {
                true => PortState::Active,
                false => PortState::Init,
            };
        }
        self.update_data_state(port);
    }

    /// Works out whether data crosses a port's link. An armed switch port forwards as an active one
    /// does.
    pub(super) fn update_data_state(&mut self, port: PortId) {
        let Some(peer) = self.peer(port) else {
            return;
        };
        let carries = [port, peer].iter().all(|&end| {
            let Port { info, owner, .. } = &self.ports[end];
            info.state == PortState::Active
                || (info.state == PortState::Armed && matches!(owner, Owner::Switch(_)))
        });
        (self.ports[port].carries_data, self.ports[peer].carries_data) = (carries, carries);
    }

    /// Whether a port's cable joins two switches.
    #[inline]
    pub fn is_between_switches(&self, port: PortId) -> bool {
        let is_switch = |end| self.switch_of(end).is_some();
        is_switch(port) && self.peer(port).is_some_and(is_switch)
    }
}
