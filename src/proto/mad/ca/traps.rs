// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The traps that an adapter's agent sends: for changes of its own, and for wrong keys.

use super::{Agent, Host};
use crate::proto::mad::attribute::{BadKey, LocalChanges, PortInfo};
use crate::proto::mad::trap::{Trap, TrapKind};
use crate::proto::port::{PortState, ViolationQuery};

impl Agent {
    /// Queues trap 144 for a change of the node's `description`, or else of the capability mask.
    /// Until an SMP has asked about the node, no manager can miss a change.
    pub(super) fn raise_local_change(&mut self, description: bool) {
        if self.discovered {
            let unreported = self.description_changed && self.change_trap.deadline().is_some();
            self.description_changed = description || unreported;
            self.change_trap.raise();
        }
    }

    /// Returns when [`Agent::next_trap`] next has a trap, unless the port changes first. A trap
    /// waits until the port has a link and knows its manager.
    pub fn trap_deadline(&self) -> Option<u64> {
        if self.last_port.state == PortState::Down || self.settings.info().sm_lid == 0 {
            return None;
        }
        let deadlines = [self.change_trap.deadline(), self.violation_traps.deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// Returns a trap that is due at `now`, in nanoseconds, if any, and counts it as sent. Call it
    /// regularly.
    pub fn next_trap(&mut self, host: &impl Host, now: u64) -> Option<Trap> {
        self.trap_deadline()?;
        let producer = self.identity.node_type;
        let port = PortInfo {
            lid: self.last_port.lid,
            ..self.settings.info()
        };
        if let Some(transaction) = self.change_trap.take_due(now) {
            let details = LocalChanges {
                lid: port.lid,
                other_changes: self.description_changed,
                capabilities: self.capabilities(),
                description_changed: self.description_changed,
                capabilities2: self.link.supported.capabilities2(),
            };
            let kind = TrapKind::LocalChanges;
            return Some(Trap::new(kind, producer, &port, transaction, &details));
        }
        let transaction = self.violation_traps.take_due(now)?;
        let violation = host.execute(&ViolationQuery {}).filter(|it| it.valid)?;
        let kind = match violation.is_qkey {
            true => TrapKind::BadQkey,
            false => TrapKind::BadPkey,
        };
        let details = BadKey {
            slid: violation.slid,
            dlid: violation.dlid,
            key: violation.key,
            sl: violation.sl,
            source_qp: violation.source_qp,
            dest_qp: violation.dest_qp,
            sgid: violation.sgid,
            dgid: violation.dgid,
        };
        Some(Trap::new(kind, producer, &port, transaction, &details))
    }
}
