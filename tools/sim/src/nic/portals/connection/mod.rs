// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Connections: the reliable streams between an LNI and another NIC, in one VNI.
//!
//! An LNI opens one when it first sends there, and its first packet makes the other NIC accept it.
//! Requests go one way and responses the other. Neither end says when it closes: the initiator
//! forgets an idle connection long before the target does, so the target knows every duplicate.

mod receive;
mod send;
mod table;

use std::collections::VecDeque;

pub(super) use table::Connections;

use super::initiator::{Pending, Request};
use super::stream::{Inbound, Outbound};
use super::target::Incoming;
use crate::nic::{trace, Nic, ResponderId, Sender};
use crate::packet::psn;
use crate::proto::admin::TrafficClass;
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::SECOND;

/// The most operations that are under way on one connection.
const WINDOW: usize = 256;
/// The most operations that one LNI has under way.
const OPERATIONS_PER_LNI: u32 = 4096;
/// The most connections that one LNI has open.
const CONNECTIONS_PER_LNI: u32 = 4096;
/// How long a connection that has work to do may make no progress before it fails.
const GIVE_UP_TIME: u64 = 10 * SECOND;
/// How long an initiator keeps an idle connection.
const INITIATOR_IDLE_TIME: u64 = 5 * SECOND;
/// How long a target keeps a connection on which nothing arrives.
const TARGET_IDLE_TIME: u64 = 30 * SECOND;
/// The most timeouts that are handled in one poll.
const TIMERS_PER_POLL: usize = 64;

/// One end of a connection.
#[derive(Default)]
struct Connection {
    /// The LNI that opened it, at the initiator's end; at the target's, 0.
    lni: u16,
    /// Its number, which the initiator chose.
    id: u32,
    /// The other end's LID.
    peer: u16,
    /// Its VNI.
    vni: u16,
    /// The class of its latest request.
    class: TrafficClass,
    /// What it sends.
    outbound: Outbound,
    /// What it receives.
    inbound: Inbound,
    /// At the initiator, the operations that wait for responses, oldest first.
    pending: VecDeque<Pending>,
    /// At the target, the request of which a part has arrived.
    incoming: Option<Incoming>,
    /// When something new last arrived or was acknowledged, or its idleness ended.
    last_progress: u64,
    /// When anything last arrived.
    last_heard: u64,
    /// Whether it has failed or was canceled. It then only acknowledges what it had taken.
    closed: bool,
    /// Whether it has a turn to send coming, or is in one.
    scheduled: bool,
    /// The burst that it is sending: its packets, or 0 if it only acknowledges.
    sending: u32,
    /// What its requests have cost beyond their turns, which comes out of its next ones.
    deficit: u64,
    /// The time of its entry among the timers.
    timer: Option<u64>,
}

impl Connection {
    /// Whether this is the initiator's end.
    #[inline]
    fn is_initiator(&self) -> bool {
        self.lni != 0
    }

    /// Whether it waits for anything from the other end.
    #[inline]
    fn is_busy(&self) -> bool {
        !(self.pending.is_empty() && self.outbound.messages.is_empty() && self.incoming.is_none())
    }

    /// Returns when it fails for lack of progress, or is forgotten.
    #[inline]
    fn end_time(&self) -> u64 {
        match (self.is_busy(), self.is_initiator()) {
            (true, _) => self.last_progress + GIVE_UP_TIME,
            (false, true) => self.last_progress + INITIATOR_IDLE_TIME,
            (false, false) => self.last_heard + TARGET_IDLE_TIME,
        }
    }

    /// Returns when something next happens to it by itself.
    #[inline]
    fn deadline(&self) -> u64 {
        let end = self.end_time();
        self.outbound.deadline().map_or(end, |time| time.min(end))
    }

    /// Whether it has something to send and no turn coming. If so, the caller must give it one.
    #[inline]
    fn claim_turn(&mut self) -> bool {
        let wanted = self.inbound.owes_acknowledgement || self.outbound.next().is_some();
        wanted && !std::mem::replace(&mut self.scheduled, true)
    }
}

impl Nic {
    /// Whether an operation may begin now, and need not wait for earlier ones to end.
    #[inline]
    pub(super) fn can_begin(&self, request: &Request) -> bool {
        let Some(lni) = self.portals.lnis.get(request.lni) else {
            return true;
        };
        let connections = &self.portals.connections;
        let open = connections.opened_by(request.lni, request.profile.vni, request.nid as u16);
        let has_room = match open.and_then(|slot| connections.get(slot)) {
            Some(connection) => connection.pending.len() < WINDOW,
            None => lni.connections < CONNECTIONS_PER_LNI,
        };
        has_room && lni.outstanding < OPERATIONS_PER_LNI
    }

    /// Queues an operation's request on its connection, which is opened if need be.
    #[inline]
    pub(super) fn send_request(&mut self, request: Request) {
        let (lni, vni, peer) = (request.lni, request.profile.vni, request.nid as u16);
        let open = self.portals.connections.opened_by(lni, vni, peer);
        let slot = open.unwrap_or_else(|| self.open_connection(lni, vni, peer));
        let Some(mut connection) = self.portals.connections.take(slot) else {
            return;
        };
        if !connection.is_busy() {
            connection.last_progress = self.now;
        }
        connection.class = request.profile.class;
        connection.pending.push_back(request.pending);
        (connection.outbound).push(request.message, request.data, None);
        self.put_connection(slot, connection);
    }

    /// Opens a connection, and returns its slot.
    fn open_connection(&mut self, lni: u16, vni: u16, peer: u16) -> u32 {
        let id = loop {
            self.connections = self.connections.wrapping_add(1);
            let id = self.connections & psn::MAX;
            if self.portals.connections.find(None, id).is_none() {
                break id;
            }
        };
        (self.portals.lnis).update(lni, |lni| lni.connections += 1);
        let connection = Connection {
            lni,
            id,
            peer,
            vni,
            ..Connection::default()
        };
        self.portals.connections.insert(connection)
    }

    /// Puts a connection back in its slot, and gives it a turn if it needs one.
    #[inline]
    fn put_connection(&mut self, slot: u32, mut connection: Box<Connection>) {
        if connection.claim_turn() {
            self.requeue_sender(Sender::Responder(ResponderId::Portals(slot)));
        }
        self.portals.connections.put(slot, connection);
    }

    /// Ends all that is under way on a connection with `code`, and lets nothing more begin on it.
    fn close_connection(&mut self, connection: &mut Connection, code: ReturnCode) {
        if std::mem::replace(&mut connection.closed, true) {
            return;
        }
        if connection.is_initiator() {
            self.portals.connections.forget_opener(connection);
            (self.portals.lnis).update(connection.lni, |lni| lni.connections -= 1);
        }
        for pending in std::mem::take(&mut connection.pending) {
            self.end_operation(connection.lni, pending, code.into());
        }
        let gets = connection.outbound.abandon().into_iter();
        let put = connection.incoming.take().and_then(|it| it.ok());
        for delivery in gets.filter_map(|it| Some(*it.delivery?)).chain(put) {
            self.end_delivery(delivery, Some(code));
        }
    }

    /// Cancels an LNI's operations in one VNI, or in all.
    pub(super) fn cancel_connections(&mut self, lni: u16, vni: Option<u16>) {
        for slot in self.portals.connections.all_opened_by(lni, vni) {
            if let Some(mut connection) = self.portals.connections.take(slot) {
                self.close_connection(&mut connection, ReturnCode::Canceled);
                self.portals.connections.put(slot, connection);
            }
        }
    }

    /// Handles the connections whose time has come, and returns whether any has more to send.
    #[inline]
    pub(super) fn run_connection_timers(&mut self) -> bool {
        let mut worked = false;
        for _ in 0..TIMERS_PER_POLL {
            let Some((slot, mut connection)) = self.portals.connections.take_due(self.now) else {
                break;
            };
            if connection.end_time() <= self.now {
                let was_busy = connection.is_busy();
                if was_busy {
                    trace!(
                        self,
                        "portals: the connection with lid {} has failed",
                        connection.peer
                    );
                }
                self.close_connection(&mut connection, ReturnCode::Undeliverable);
                if !was_busy {
                    self.portals.connections.remove(slot, &connection);
                    continue;
                }
            } else if connection.deadline() <= self.now {
                self.counters[Counter::TxAckTimeouts] += 1;
                connection.outbound.time_out();
                worked = true;
            }
            self.put_connection(slot, connection);
        }
        worked
    }
}
