// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The Portals objects of a NIC, which HPE's libcxi uses, and the operations between them.
//!
//! A transmit command becomes an operation on a [`connection`] to the target's NIC. There the
//! request is matched against a PTE's lists and executed, and a response completes the operation.
//! Each direction of a connection is a reliable [`stream`], so nothing is executed twice.

mod atomic;
mod cmdq;
mod connection;
mod ct;
mod eq;
mod initiator;
mod launch;
mod list;
mod lni;
mod matching;
mod pte;
mod rendezvous;
mod search;
mod stream;
mod target;
mod tgq;
mod transmit;

use std::collections::{BTreeMap, VecDeque};

use super::admin::AdminResult;
use super::object_table::ObjectTable;
use super::Nic;
use crate::proto::admin::{Body, Opcode};
use crate::proto::counter::Counter;
use crate::proto::portals::{CTS, EQS, LNIS, PTES, TGQS, TRANSLATIONS, TXQS};
use crate::proto::ring::Slot;

/// Names an object in a way that no later one with its index answers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Handle {
    /// Its index, or 0 for no object.
    index: u16,
    /// Its serial number.
    serial: u64,
}

/// A NIC's Portals objects.
pub(super) struct Portals {
    /// The LNIs.
    lnis: ObjectTable<lni::Lni>,
    /// Their memory.
    translations: ObjectTable<lni::Translation>,
    /// The event queues.
    eqs: ObjectTable<eq::EventQueue>,
    /// The PTEs.
    ptes: ObjectTable<pte::Pte>,
    /// The PTE at each address.
    addresses: BTreeMap<pte::Address, u16>,
    /// The counting events.
    cts: ObjectTable<ct::CountingEvent>,
    /// The command queues.
    cmdqs: ObjectTable<cmdq::CommandQueue>,
    /// Which of them are polled, and when.
    polling: launch::Polling,
    /// The operations that have been triggered and not yet begun, oldest first.
    triggered: VecDeque<ct::Trigger>,
    /// The connections.
    connections: connection::Connections,
    /// The list entries and unexpected headers of all PTEs.
    les: u32,
    /// The triggered operations that have not begun.
    tles: u32,
    /// The events that wait for a stall to end.
    held: Vec<(Handle, Slot)>,
}

impl Default for Portals {
    fn default() -> Self {
        Self {
            lnis: ObjectTable::new(LNIS),
            translations: ObjectTable::new(TRANSLATIONS),
            eqs: ObjectTable::new(EQS),
            ptes: ObjectTable::new(PTES),
            addresses: BTreeMap::new(),
            cts: ObjectTable::new(CTS),
            cmdqs: ObjectTable::new(TXQS + TGQS),
            polling: launch::Polling::default(),
            triggered: VecDeque::new(),
            connections: connection::Connections::default(),
            les: 0,
            tles: 0,
            held: Vec::new(),
        }
    }
}

impl Portals {
    /// Whether a command queue is in use, so that the model should poll without sleeping long.
    pub(super) fn is_polling(&self) -> bool {
        self.polling.has_busy_queues()
    }

    /// Returns when [`Nic::run_portals`] next has something to do.
    pub(super) fn deadline(&self) -> Option<u64> {
        let scan = self.polling.deadline();
        scan.into_iter().chain(self.connections.deadline()).min()
    }

    /// Returns how many objects of each kind there are, with the counter that they add to.
    pub(super) fn in_use(&self) -> [(Counter, u64); 7] {
        [
            (Counter::LnisInUse, self.lnis.count()),
            (Counter::MdsInUse, self.translations.count()),
            (Counter::EqsInUse, self.eqs.count()),
            (Counter::PtesInUse, self.ptes.count()),
            (Counter::CmdqsInUse, self.cmdqs.count()),
            (Counter::CtsInUse, self.cts.count()),
            (Counter::LesInUse, self.les.into()),
        ]
    }
}

impl Nic {
    /// Runs what is due: timeouts, triggered operations and commands. Returns whether there was any.
    #[inline]
    pub(crate) fn run_portals(&mut self) -> bool {
        let portals = &self.portals;
        let unused = portals.lnis.count() == 0 && portals.connections.deadline().is_none();
        if unused || !self.is_executing() {
            return false;
        }
        self.run_connection_timers() | self.run_triggered() | self.poll_command_queues()
    }

    /// Executes an admin command, if it is one of the Portals objects'.
    pub(super) fn dispatch_portals(
        &mut self,
        opcode: Opcode,
        body: &Body,
    ) -> Option<AdminResult<Body>> {
        Some(match opcode {
            Opcode::LniCreate => self.run_handler(body, Self::create_lni),
            Opcode::LniDestroy => self.run_handler(body, Self::destroy_lni),
            Opcode::LniRevoke => self.run_handler(body, Self::revoke_lni),
            Opcode::ProfileSet => self.run_handler(body, Self::set_profile),
            Opcode::TranslationCreate => self.run_handler(body, Self::create_translation),
            Opcode::TranslationDestroy => self.run_handler(body, Self::destroy_translation),
            Opcode::EventsCreate => self.run_handler(body, Self::create_events),
            Opcode::EventsDestroy => self.run_handler(body, Self::destroy_events),
            Opcode::EventsResize => self.run_handler(body, Self::resize_events),
            Opcode::EventsReserve => self.run_handler(body, Self::reserve_events),
            Opcode::PortalCreate => self.run_handler(body, Self::create_portal),
            Opcode::PortalDestroy => self.run_handler(body, Self::destroy_portal),
            Opcode::PortalMap => self.run_handler(body, Self::map_portal),
            Opcode::PortalQuery => self.run_handler(body, Self::query_portal),
            Opcode::UnexpectedQuery => self.run_handler(body, Self::query_unexpected),
            Opcode::PortalTransition => self.run_handler(body, Self::transition_portal),
            Opcode::EntryInvalidate => self.run_handler(body, Self::invalidate_entry),
            Opcode::CounterCreate => self.run_handler(body, Self::create_counter),
            Opcode::CounterModify => self.run_handler(body, Self::modify_counter),
            Opcode::CounterDestroy => self.run_handler(body, Self::destroy_counter),
            Opcode::CommandsCreate => self.run_handler(body, Self::create_commands),
            Opcode::CommandsDestroy => self.run_handler(body, Self::destroy_commands),
            Opcode::CommandsQuery => self.run_handler(body, Self::query_commands),
            _ => return None,
        })
    }
}
