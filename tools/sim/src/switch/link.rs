// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Links: the states of their two ends, and what takes them up and down.

use super::{Switch, SwitchEvent};
use crate::proto::admin::AdminStatus;
use crate::proto::mad::settings::{is_valid_transition, Transition, DEFAULT_PKEYS};
use crate::proto::mad::FIRST_MULTICAST_LID;
use crate::proto::port::{PhysState, PortCounters, PortInfo, PortSet, PortState, GUIDS, PKEYS};

/// The link-local subnet prefix.
pub(super) const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;

/// The bit of a P_Key that makes its holder a full member of the partition.
pub(crate) const FULL_MEMBER: u16 = 0x8000;

/// Whether two P_Keys match: they name the same partition, and at least one is a full member.
#[inline]
pub(crate) fn pkeys_match(a: u16, b: u16) -> bool {
    let partition = a & !FULL_MEMBER;
    partition != 0 && partition == b & !FULL_MEMBER && (a | b) & FULL_MEMBER != 0
}

/// A NIC's port, and the link from it to the switch.
#[derive(Clone, Debug, Default)]
pub struct Port {
    /// Its address and states. [`Switch::set_port`] changes them.
    pub info: PortInfo,
    /// Its P_Key table.
    pub pkeys: [u16; PKEYS],
    /// Its GUID table. Entry 0 is its own.
    pub guids: [u64; GUIDS],
    /// Its counters.
    pub counters: PortCounters,
    pub(super) switch_end: SwitchEnd,
    present: bool,
    unplugged: bool,
}

/// The switch's end of a link.
#[derive(Clone, Debug, Default)]
pub(super) struct SwitchEnd {
    pub state: PortState,
    pub phys_state: PhysState,
    pub counters: PortCounters,
}

impl Port {
    /// Whether a guest is attached to the port's NIC.
    pub fn present(&self) -> bool {
        self.present
    }

    /// Whether its cable has been pulled.
    pub fn unplugged(&self) -> bool {
        self.unplugged
    }

    /// Returns entry `index` of the port's GID table. An empty entry has a GUID of 0.
    #[inline]
    pub(crate) fn gid(&self, index: u8) -> [u8; 16] {
        let guid = self.guids.get(usize::from(index)).map_or(0, |guid| *guid);
        ((u128::from(self.info.gid_prefix) << 64) | u128::from(guid)).to_be_bytes()
    }

    /// Whether a GID is one of its GUIDs, after its subnet's prefix or the link-local one.
    pub(crate) fn has_gid(&self, gid: [u8; 16]) -> bool {
        let gid = u128::from_be_bytes(gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.info.gid_prefix, DEFAULT_GID_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    /// Whether the link's state lets a packet cross. An SMP needs only a link that is up.
    #[inline]
    pub(crate) fn carries(&self, smp: bool) -> bool {
        self.carries_data() || (smp && self.is_up())
    }

    /// Whether the link is up: the port is in any state but `Down`.
    fn is_up(&self) -> bool {
        self.info.state != PortState::Down
    }

    /// Whether data crosses the link. An armed switch port forwards as an active one does.
    #[inline]
    pub(super) fn carries_data(&self) -> bool {
        self.info.state == PortState::Active
            && matches!(self.switch_end.state, PortState::Armed | PortState::Active)
    }
}

impl Switch {
    /// Applies a NIC's `PortSet` command: changes its port's GID prefix, LID or states.
    pub fn set_port(&mut self, nic: usize, set: &PortSet) -> Result<(), AdminStatus> {
        let (info, new) = (&mut self.ports[nic].info, &set.info);
        if (set.set_lid && new.lid >= FIRST_MULTICAST_LID)
            || (set.set_phys_state && new.phys_state == PhysState::LinkUp)
            || (set.set_state && new.state == PortState::Init)
        {
            return Err(AdminStatus::Invalid);
        }
        if set.set_state && !is_valid_transition(info.state, new.state) {
            return Err(AdminStatus::BadState);
        }

        if set.set_gid_prefix {
            info.gid_prefix = new.gid_prefix;
        }
        if set.set_lid {
            info.lid = new.lid;
        }
        if set.set_phys_state || (set.set_state && new.state == PortState::Down) {
            self.take_down(nic);
            if set.set_phys_state {
                self.ports[nic].info.phys_state = new.phys_state;
            }
            self.train(nic);
        } else if set.set_state {
            info.state = new.state;
        }
        Ok(())
    }

    /// Resets a NIC's port: its addresses, P_Keys and counters. Its link goes down, and comes up
    /// again if a guest is `present`.
    pub fn reset_port(&mut self, nic: usize, present: bool) {
        self.take_down(nic);
        let mut guids = [0; GUIDS];
        guids[0] = self.node_guid(nic) + 1;
        let port = &mut self.ports[nic];
        port.info = PortInfo {
            gid_prefix: DEFAULT_GID_PREFIX,
            lid: if self.static_lids { nic as u16 + 1 } else { 0 },
            ..PortInfo::default()
        };
        port.pkeys = DEFAULT_PKEYS;
        port.guids = guids;
        port.counters = PortCounters::default();
        port.present = present;
        self.train(nic);
    }

    /// Resets the port of a NIC that no driver has started since its last reset.
    ///
    /// A machine does that several times as it boots, so the switch does not count it as an error.
    pub fn reset_unused_port(&mut self, nic: usize, present: bool) {
        let link_downed = self.ports[nic].switch_end.counters.link_downed;
        self.reset_port(nic, present);
        self.ports[nic].switch_end.counters.link_downed = link_downed;
    }

    /// Pulls a NIC's cable or puts it back.
    pub fn set_cable(&mut self, nic: usize, plugged: bool) {
        if self.ports[nic].unplugged == plugged {
            self.ports[nic].unplugged = !plugged;
            self.retrain(nic, None);
        }
    }

    /// Changes the state of the switch's end of a link.
    pub(super) fn set_switch_end(&mut self, nic: usize, transition: Transition) {
        if transition.drops_link() {
            self.retrain(nic, transition.phys_state);
        } else if let Some(state) = transition.state {
            self.ports[nic].switch_end.state = state;
        }
    }

    /// Takes a link down, and up again if it can come up, and tells the NIC.
    fn retrain(&mut self, nic: usize, switch_phys_state: Option<PhysState>) {
        let was_up = self.ports[nic].is_up();
        self.take_down(nic);
        if let Some(phys_state) = switch_phys_state {
            self.ports[nic].switch_end.phys_state = phys_state;
        }
        self.train(nic);
        if was_up || self.ports[nic].is_up() {
            self.events.push_back(SwitchEvent::PortChanged(nic));
        }
    }

    /// Takes a link down if it is up, counts that at both ends, and schedules a trap.
    fn take_down(&mut self, nic: usize) {
        let port = &mut self.ports[nic];
        if !port.is_up() {
            return;
        }
        (port.info.state, port.switch_end.state) = (PortState::Down, PortState::Down);
        for phys_state in [&mut port.info.phys_state, &mut port.switch_end.phys_state] {
            if *phys_state == PhysState::LinkUp {
                *phys_state = PhysState::Polling;
            }
        }
        port.counters.link_downed += 1;
        port.switch_end.counters.link_downed += 1;
        self.link_changed();
    }

    /// Link training: brings a link up if both ends are polling, the cable is in and the NIC has a
    /// guest.
    fn train(&mut self, nic: usize) {
        let port = &mut self.ports[nic];
        let polling = [port.info.phys_state, port.switch_end.phys_state] == [PhysState::Polling; 2];
        if !polling || !port.present || port.unplugged {
            return;
        }
        let state = if self.static_lids {
            PortState::Active
        } else {
            PortState::Init
        };
        (port.info.state, port.switch_end.state) = (state, state);
        (port.info.phys_state, port.switch_end.phys_state) = (PhysState::LinkUp, PhysState::LinkUp);
        self.link_changed();
    }
}
