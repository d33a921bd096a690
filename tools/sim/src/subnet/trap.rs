// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The traps of the switches and the passive adapters.

use super::{MadPacket, Owner, PortId, Subnet, SubnetEvent};
use crate::packet::Header;
use crate::proto::mad::attribute::{BadKeyAtSwitch, LinkStateChange, NodeInfo, PortInfo};
use crate::proto::mad::trap::{RepeatedTrap, Trap, TrapKind, ViolationTraps};

/// Changes within this time make one trap, because a manager ignores a switch that sends too many.
const DELAY: u64 = 20_000_000;
/// In trap 259, all details but the GIDs are given.
const VALID_DETAILS: u16 = 0xfc00;

/// The traps that a switch has yet to send.
#[derive(Default)]
pub(super) struct SwitchTraps {
    pub link_state: RepeatedTrap,
    /// A link has changed since the last tick, which starts the [`DELAY`].
    link_changed: bool,
    violations: ViolationTraps,
    /// The latest packet that a port has refused.
    violation: BadKeyAtSwitch,
}

impl Subnet {
    /// Records that a port's link went down or came up. A switch that has a manager queues trap 128.
    pub(super) fn raise_link_trap(&mut self, port: PortId) {
        let managed = self.sm_lid(port) != 0;
        let Owner::Switch(index) = self.ports[port].owner else {
            return;
        };
        let switch = &mut self.switches[index];
        switch.port_state_change = true;
        if managed && !switch.traps.link_state.is_unsent() {
            switch.traps.link_state.raise();
            switch.traps.link_changed = true;
            self.trapping.insert(switch.port0);
        }
    }

    /// Queues trap 259 for a packet whose P_Key a switch's port has refused.
    pub(super) fn raise_pkey_trap(&mut self, port: PortId, header: &Header) {
        let (Owner::Switch(index), 1..) = (self.ports[port].owner, self.sm_lid(port)) else {
            return;
        };
        let switch = &mut self.switches[index];
        switch.traps.violations.raise();
        switch.traps.violation = BadKeyAtSwitch {
            valid: VALID_DETAILS,
            slid: header.slid,
            dlid: header.dlid,
            pkey: header.pkey,
            sl: header.sl,
            source_qp: header.source_qp,
            dest_qp: header.dest_qp,
            switch_lid: self.ports[switch.port0].info.lid,
            port: self.ports[port].place.port,
        };
        self.trapping.insert(switch.port0);
    }

    /// Sends the traps that are due, and returns when the next will be.
    pub(super) fn send_traps(&mut self, now: u64) -> Option<u64> {
        let mut deadline = None;
        for port in std::mem::take(&mut self.trapping) {
            let (trap, due) = match self.ports[port].owner {
                Owner::Switch(index) => self.next_switch_trap(index, now),
                _ => self
                    .with_agent(port, |agent, host| {
                        (agent.next_trap(host, now), agent.trap_deadline())
                    })
                    .unwrap_or_default(),
            };
            if let Some(trap) = trap {
                let packet = MadPacket::of_trap(self.ports[port].info.lid, trap);
                self.events.push_back(SubnetEvent::Send(port, packet));
            }
            if due.is_some() {
                self.trapping.insert(port);
            }
            deadline = deadline.into_iter().chain(due).min();
        }
        deadline
    }

    /// Returns a switch's trap that is due at `now`, if any, and when its next will be.
    fn next_switch_trap(&mut self, index: usize, now: u64) -> (Option<Trap>, Option<u64>) {
        let switch = &mut self.switches[index];
        let (lid, traps) = (self.ports[switch.port0].info.lid, &mut switch.traps);
        if std::mem::take(&mut traps.link_changed) {
            traps.link_state.send_at(now + DELAY);
        }
        let port = PortInfo {
            lid,
            ..switch.settings[0].info()
        };
        let trap = if let Some(transaction) = traps.link_state.take_due(now) {
            let (kind, details) = (TrapKind::LinkState, LinkStateChange { lid });
            Some(Trap::new(
                kind,
                NodeInfo::SWITCH,
                &port,
                transaction,
                &details,
            ))
        } else {
            traps.violations.take_due(now).map(|transaction| {
                let (kind, details) = (TrapKind::BadPkeyAtSwitch, &traps.violation);
                Trap::new(kind, NodeInfo::SWITCH, &port, transaction, details)
            })
        };
        let deadlines = [traps.link_state.deadline(), traps.violations.deadline()];
        (trap, deadlines.into_iter().flatten().min())
    }
}
