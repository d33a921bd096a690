// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Trap 144, by which a channel adapter tells the subnet manager that its capability mask or its
//! node description has changed (IBTA volume 1, 14.3.11).

use super::attribute::{id, LocalChanges, NodeInfo, Notice, PortInfo};
use super::{class, method, Header, Mad, DATA, SIZE, VERSION};
use crate::proto::layout::Attribute;

const LOCAL_CHANGES: u16 = 144;
const INFORMATIONAL: u8 = 4;
/// The least time between two traps, in nanoseconds. OpenSM ignores a port that sends too many.
const INTERVAL: u64 = 1_000_000_000;
/// How many times a trap is sent at most. A manager that starts later sweeps every port anyway.
const ATTEMPTS: u8 = 8;

/// A trap to send from QP0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trap {
    /// The subnet manager's LID.
    pub dlid: u16,
    /// The service level towards it.
    pub sl: u8,
    /// The SMP.
    pub mad: Mad,
}

/// The port's changes that the manager has not acknowledged with a TrapRepress. One trap reports
/// them all.
#[derive(Debug, Default)]
pub(super) struct PendingTrap {
    description: bool,
    /// Counts the changes, so that the TrapRepress for an earlier one does not end a later trap.
    transaction: u64,
    attempts_left: u8,
    not_before: u64,
}

impl PendingTrap {
    /// Queues a trap for a change of the node's `description`, or else of the capability mask.
    pub(super) fn add(&mut self, description: bool) {
        self.description = description || (self.description && self.attempts_left != 0);
        self.transaction = self.transaction.wrapping_add(1);
        self.attempts_left = ATTEMPTS;
    }

    /// Handles a TrapRepress: stops repeating the trap, if it is for the latest change.
    pub(super) fn repress(&mut self, header: &Header) {
        if header.transaction == self.transaction {
            self.attempts_left = 0;
        }
    }

    /// Returns the trap that is due at `now`, if any, and counts it as sent.
    pub(super) fn next_trap(&mut self, port: &PortInfo, now: u64) -> Option<Trap> {
        if now < self.not_before {
            return None;
        }
        self.attempts_left = self.attempts_left.checked_sub(1)?;
        self.not_before = now.saturating_add(INTERVAL);

        let mut mad = [0; SIZE];
        Header {
            base_version: VERSION,
            class: class::SUBNET,
            class_version: VERSION,
            method: method::TRAP,
            transaction: self.transaction,
            attribute: id::NOTICE,
            ..Header::default()
        }
        .encode(&mut mad);
        Notice {
            generic: true,
            severity: INFORMATIONAL,
            producer: NodeInfo::CA.into(),
            trap: LOCAL_CHANGES,
            issuer_lid: port.lid,
            ..Notice::default()
        }
        .encode(&mut mad[DATA..]);
        LocalChanges {
            lid: port.lid,
            other_changes: self.description,
            capabilities: port.capabilities,
            description_changed: self.description,
            capabilities2: port.capabilities2,
        }
        .encode(&mut mad[DATA..]);
        Some(Trap {
            dlid: port.sm_lid,
            sl: port.sm_sl,
            mad,
        })
    }
}
