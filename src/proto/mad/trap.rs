// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Traps, by which an agent tells the subnet manager of an event (IBTA volume 1, 14.3).

use super::attribute::{id, Notice, PortInfo};
use super::{class, method, Header, Mad, DATA, SIZE, VERSION};
use crate::proto::layout::Attribute;

/// The least time between two traps of a kind, in nanoseconds. OpenSM ignores a port that sends too
/// many.
pub const INTERVAL: u64 = 1_000_000_000;
/// How many times a trap is sent at most. A manager that starts later sweeps every port anyway.
const ATTEMPTS: u8 = 8;

/// What a trap reports. Each value is the trap's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrapKind {
    /// A link of a switch has gone down or come up.
    LinkState = 128,
    /// A port's capability mask or its node's description has changed.
    LocalChanges = 144,
    /// An adapter has refused a packet's P_Key.
    BadPkey = 257,
    /// An adapter has refused a datagram's Q_Key.
    BadQkey = 258,
    /// A switch's external port has refused a packet's P_Key.
    BadPkeyAtSwitch = 259,
}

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

impl Trap {
    /// Returns a trap from `port` of a node of type `producer`, with the `details` of its kind.
    pub fn new(
        kind: TrapKind,
        producer: u8,
        port: &PortInfo,
        transaction: u64,
        details: &impl Attribute,
    ) -> Self {
        const URGENT: u8 = 1;
        const SECURITY: u8 = 2;
        const INFORMATIONAL: u8 = 4;
        let mut mad = [0; SIZE];
        Header {
            base_version: VERSION,
            class: class::SUBNET,
            class_version: VERSION,
            method: method::TRAP,
            transaction,
            attribute: id::NOTICE,
            ..Header::default()
        }
        .encode(&mut mad);
        Notice {
            generic: true,
            severity: match kind {
                TrapKind::LinkState => URGENT,
                TrapKind::LocalChanges => INFORMATIONAL,
                _ => SECURITY,
            },
            producer: producer.into(),
            trap: kind as u16,
            issuer_lid: port.lid,
        }
        .encode(&mut mad[DATA..]);
        details.encode(&mut mad[DATA..]);
        Self {
            dlid: port.sm_lid,
            sl: port.sm_sl,
            mad,
        }
    }
}

/// The schedule of a trap that is repeated until the manager answers with a TrapRepress. One trap
/// reports all changes until then.
#[derive(Clone, Debug, Default)]
pub struct RepeatedTrap {
    /// Counts the changes, so that the TrapRepress for an earlier one does not end a later trap.
    transaction: u64,
    attempts_left: u8,
    not_before: u64,
}

impl RepeatedTrap {
    /// Queues the trap for a new change.
    pub fn raise(&mut self) {
        self.transaction = self.transaction.wrapping_add(1);
        self.attempts_left = ATTEMPTS;
    }

    /// Whether it is queued, and has not been sent yet.
    pub fn is_unsent(&self) -> bool {
        self.attempts_left == ATTEMPTS
    }

    /// Moves the time of its next sending to `time`.
    pub fn send_at(&mut self, time: u64) {
        self.not_before = time;
    }

    /// Handles a TrapRepress: stops repeating the trap, if it is for the latest change.
    pub fn repress(&mut self, header: &Header) {
        if header.transaction == self.transaction {
            self.attempts_left = 0;
        }
    }

    /// Returns when it is next due, if it is queued.
    pub fn deadline(&self) -> Option<u64> {
        (self.attempts_left != 0).then_some(self.not_before)
    }

    /// Returns the transaction of the trap if it is due at `now`, and counts it as sent.
    pub fn take_due(&mut self, now: u64) -> Option<u64> {
        self.deadline().filter(|&due| due <= now)?;
        self.attempts_left -= 1;
        self.not_before = now.saturating_add(INTERVAL);
        Some(self.transaction)
    }
}

/// The schedule of the traps for wrong keys. Each is sent once, and at most one in an [`INTERVAL`].
#[derive(Clone, Debug, Default)]
pub struct ViolationTraps {
    queued: bool,
    not_before: u64,
}

impl ViolationTraps {
    /// Queues a trap.
    pub fn raise(&mut self) {
        self.queued = true;
    }

    /// Returns when the next is due, if one is queued.
    pub fn deadline(&self) -> Option<u64> {
        self.queued.then_some(self.not_before)
    }

    /// Returns a transaction for the trap if it is due at `now`, and counts it as sent.
    pub fn take_due(&mut self, now: u64) -> Option<u64> {
        self.deadline().filter(|&due| due <= now)?;
        (self.queued, self.not_before) = (false, now.saturating_add(INTERVAL));
        // The top bit keeps its TrapRepress from ending a `RepeatedTrap`.
        Some(now | (1 << 63))
    }
}
