// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Where Portals packets enter a NIC.

use super::{Connection, WINDOW};
use crate::nic::portals::initiator::Outcome;
use crate::nic::portals::stream::{Arrival, Message};
use crate::nic::{trace, Nic, ResponderId};
use crate::packet::portals::Operation;
use crate::packet::{Header, Packet, SourceFault};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::subnet::{pkeys_match, Port};

impl Nic {
    /// Takes a burst, and returns its connection if that now needs a turn to send.
    #[inline]
    pub(in crate::nic) fn receive_portals(
        &mut self,
        burst: &Packet,
        port: &mut Port,
    ) -> Result<Option<ResponderId>, SourceFault> {
        let header = &burst.header;
        if !pkeys_match(port.pkeys[0], header.pkey) {
            trace!(
                self,
                "portals: packet from lid {} dropped for its P_Key",
                header.slid
            );
            self.counters[Counter::RxPkeyMismatch] += 1;
            if port.record_violation(header, false) {
                self.notify_port();
            }
            return Ok(None);
        }
        let slot = self.find_connection(header);
        let taken = slot.and_then(|slot| Some((slot, self.portals.connections.take(slot)?)));
        let Some((slot, mut connection)) = taken else {
            trace!(
                self,
                "portals: packet from lid {} dropped: no connection",
                header.slid
            );
            self.counters[Counter::RxWrongPeer] += 1;
            return Ok(None);
        };
        connection.last_heard = self.now;
        self.take_acknowledgement(&mut connection, header);
        let result = match header.portals.operation {
            Operation::Acknowledge => Ok(()),
            _ => self.take_packets(&mut connection, burst),
        };
        let turn = result.is_ok() && connection.claim_turn();
        self.portals.connections.put(slot, connection);
        result.map(|()| turn.then_some(ResponderId::Portals(slot)))
    }

    /// Returns the slot of a packet's connection. A request may make the NIC accept a new one.
    #[inline]
    fn find_connection(&mut self, header: &Header) -> Option<u32> {
        let vni = (header.extension.vni).filter(|_| self.is_running() && self.is_started())?;
        let (connections, id) = (&mut self.portals.connections, header.dest_qp);
        let initiator = (!header.kind.is_response()).then_some(header.slid);
        if let Some(slot) = connections.find(initiator, id) {
            return (connections.get(slot)?.vni == vni).then_some(slot);
        }
        let opens = header.psn == 0 && header.portals.operation != Operation::Acknowledge;
        let peer = initiator.filter(|_| opens && connections.can_accept(vni))?;
        let last_progress = self.now;
        Some(connections.insert(Connection {
            id,
            peer,
            vni,
            last_progress,
            ..Connection::default()
        }))
    }

    /// Takes what a packet says about the packets that this end has sent.
    #[inline]
    fn take_acknowledgement(&mut self, connection: &mut Connection, header: &Header) {
        if (connection.outbound).acknowledge(header.portals.expected, self.now) {
            connection.last_progress = self.now;
        }
        while let Some(outgoing) = connection.outbound.pop_acknowledged() {
            if let Some(delivery) = outgoing.delivery {
                let fault = outgoing
                    .message
                    .portals
                    .aborted
                    .then_some(outgoing.message.code);
                self.end_delivery(*delivery, fault);
            }
        }
        if header.portals.gap {
            self.counters[Counter::TxSequenceErrors] += 1;
            connection.outbound.go_back();
        }
    }

    /// Takes the packets of a burst that come next, if it has any.
    #[inline]
    fn take_packets(
        &mut self,
        connection: &mut Connection,
        burst: &Packet,
    ) -> Result<(), SourceFault> {
        let header = &burst.header;
        let aborted = header.portals.aborted;
        let count = if aborted {
            header.length
        } else {
            burst.count()
        };
        let seen = match connection.inbound.classify(header.psn, count) {
            Arrival::InOrder(seen) => seen,
            Arrival::Duplicate => {
                self.counters[Counter::RxDuplicates] += u64::from(count);
                return Ok(());
            }
            Arrival::Early => {
                self.counters[Counter::RxSequenceErrors] += u64::from(connection.inbound.owes_gap);
                return Ok(());
            }
        };
        let is_response = header.portals.operation == Operation::Response;
        // A correct peer acknowledges a response before it uses its place in the window again.
        let has_room = connection.outbound.messages.len() <= 2 * WINDOW;
        if connection.closed || is_response != connection.is_initiator() || !has_room {
            return Ok(());
        }
        let rest;
        let burst = if seen == 0 || aborted {
            burst
        } else {
            rest = burst.slice(seen..count);
            &rest
        };
        match is_response {
            true => self.take_response_burst(connection, burst)?,
            false => self.take_request_burst(connection, burst)?,
        }
        (connection.inbound).advance(count - seen, burst.payload.len(), header.last);
        connection.last_progress = self.now;
        Ok(())
    }

    /// Takes new packets of the response to a connection's oldest operation.
    #[inline]
    fn take_response_burst(
        &mut self,
        connection: &mut Connection,
        burst: &Packet,
    ) -> Result<(), SourceFault> {
        let header = &burst.header;
        if let Some(pending) = connection.pending.front_mut() {
            self.take_response(connection.lni, pending, connection.inbound.offset, burst)?;
        }
        if let Some(pending) = header
            .last
            .then(|| connection.pending.pop_front())
            .flatten()
        {
            let outcome = Outcome {
                code: header.extension.return_code,
                mlength: if header.portals.aborted {
                    0
                } else {
                    header.length
                },
                list: header.portals.list,
            };
            self.end_operation(connection.lni, pending, outcome);
        }
        Ok(())
    }

    /// Takes new packets of a request, and after its last one queues the response.
    #[inline]
    fn take_request_burst(
        &mut self,
        connection: &mut Connection,
        burst: &Packet,
    ) -> Result<(), SourceFault> {
        let header = &burst.header;
        let incoming = connection
            .incoming
            .get_or_insert_with(|| match header.portals.aborted {
                true => Err(ReturnCode::SourceError),
                false => self.match_request(header),
            });
        let mut data = Default::default();
        if let Ok(delivery) = incoming {
            data = self.deliver(delivery, connection.inbound.offset, burst)?;
        }
        let Some(incoming) = connection.incoming.take_if(|_| header.last) else {
            return Ok(());
        };
        let Outcome {
            code,
            mlength,
            list,
        } = match &incoming {
            Ok(delivery) => delivery.outcome(),
            Err(code) => (*code).into(),
        };
        let mut response = Message {
            length: mlength,
            code,
            ..Message::default()
        };
        (response.portals.operation, response.portals.list) = (Operation::Response, list);
        let unfinished = match incoming {
            Ok(it) if it.message.portals.operation == Operation::Get => Some(Box::new(it)),
            Ok(delivery) => {
                self.end_delivery(delivery, None);
                None
            }
            Err(_) => None,
        };
        connection.outbound.push(response, data, unfinished);
        Ok(())
    }
}
