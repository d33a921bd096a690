// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Trap 128, by which the switch tells the subnet manager that a link has gone down or come up.

use super::{MadPacket, Switch};
use crate::proto::layout::Attribute;
use crate::proto::mad::attribute::{id, NodeInfo, Notice};
use crate::proto::mad::{self, class, method, Header};

const LINK_STATE_CHANGE: u16 = 128;
const URGENT: u8 = 1;

/// Changes within this time make one trap, because a manager ignores a switch that sends too many.
const DELAY: u64 = 20_000_000;
/// The time from a trap to its repetition.
const INTERVAL: u64 = 1_000_000_000;
/// How many times a trap is sent at most. A manager that starts later sweeps every port anyway.
const ATTEMPTS: u8 = 8;

/// The switch's latest link state trap, and when to send it again.
#[derive(Default)]
pub(super) struct TrapState {
    transaction: u64,
    attempts_left: u8,
    due: Option<u64>,
}

impl Switch {
    /// Records that a link went down or came up, and schedules a trap if the switch has a manager.
    pub(super) fn link_changed(&mut self) {
        self.agent.port_state_change = true;
        if self.agent.settings[0].info().sm_lid != 0 && self.trap.attempts_left != ATTEMPTS {
            let transaction = self.trap.transaction + 1;
            self.trap = TrapState {
                transaction,
                attempts_left: ATTEMPTS,
                due: None,
            };
        }
    }

    /// Sends the link state trap if it is due, and returns when it next will be. Call it after
    /// every change of the switch.
    #[inline]
    pub fn tick(&mut self, now: u64) -> Option<u64> {
        if self.trap.attempts_left != 0 && now >= *self.trap.due.get_or_insert(now + DELAY) {
            self.trap.attempts_left -= 1;
            self.trap.due = Some(now + INTERVAL);
            self.send_trap();
        }
        self.trap.due.filter(|_| self.trap.attempts_left != 0)
    }

    /// Handles a MAD that is not a request: a TrapRepress ends its trap. Returns `None` for any
    /// other.
    pub(super) fn repress(&mut self, header: &Header) -> Option<()> {
        let repress = header.is_smp() && !header.response && header.method == method::TRAP_REPRESS;
        if repress && header.transaction == self.trap.transaction {
            self.trap.attempts_left = 0;
        }
        repress.then_some(())
    }

    /// Sends trap 128 to the subnet manager.
    fn send_trap(&mut self) {
        let mut mad = [0; mad::SIZE];
        Header {
            base_version: mad::VERSION,
            class: class::SUBNET,
            class_version: mad::VERSION,
            method: method::TRAP,
            transaction: self.trap.transaction,
            attribute: id::NOTICE,
            ..Header::default()
        }
        .encode(&mut mad);
        Notice {
            generic: true,
            severity: URGENT,
            producer: NodeInfo::SWITCH.into(),
            trap: LINK_STATE_CHANGE,
            issuer_lid: self.lid,
            lid: self.lid,
        }
        .encode(&mut mad[mad::DATA..]);

        let manager = self.agent.settings[0].info();
        let packet = MadPacket {
            nic: 0,
            slid: self.lid,
            dlid: manager.sm_lid,
            sl: manager.sm_sl,
            pkey: 0xffff,
            source_qp: 0,
            dest_qp: 0,
            mad,
        };
        if self.send_by_lid(packet).is_none() {
            self.agent.counters.vl15_dropped += 1;
        }
    }
}
