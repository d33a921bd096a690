// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a connection sends in its turn.

use super::Connection;
use crate::nic::portals::initiator::Data;
use crate::nic::portals::stream::{Message, Outgoing};
use crate::nic::{Burst, Nic};
use crate::packet::{psn, Extension, Header, Kind, Mtu, Service};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::subnet::Port;

impl Connection {
    /// Returns the header of a burst that has all of a message.
    #[inline]
    fn header(&self, port: &Port, message: &Message) -> Header {
        let mut portals = message.portals;
        (portals.expected, portals.gap) = (self.inbound.expected, self.inbound.owes_gap);
        Header {
            dlid: self.peer,
            slid: port.info.lid,
            service: Service::Portals,
            kind: if self.is_initiator() {
                Kind::Send
            } else {
                Kind::Acknowledge
            },
            first: true,
            last: true,
            pkey: port.pkeys[0],
            dest_qp: self.id,
            source_qp: self.id,
            address: message.remote_offset,
            length: message.length,
            extension: Extension {
                vni: Some(self.vni),
                match_bits: message.match_bits,
                header_data: message.header_data,
                return_code: message.code,
                ..Extension::default()
            },
            portals,
            ..Header::default()
        }
    }

    /// Notes that the data of the message at `index` cannot be read, so that it is sent without.
    fn abort(&mut self, index: usize, code: ReturnCode) {
        let messages = &mut self.outbound.messages;
        // Requests and their operations end at the same place.
        let operation = self.pending.len().checked_sub(messages.len() - index);
        if let Some(operation) = operation {
            self.pending[operation].fault = Some(code);
        }
        (
            messages[index].message.portals.aborted,
            messages[index].message.code,
        ) = (true, code);
    }
}

impl Nic {
    /// Gives `header` and `burst` the next packets of the connection in a slot, or ends its turn and
    /// returns `false`.
    #[inline(never)]
    pub(in crate::nic) fn next_portals_burst(
        &mut self,
        slot: u32,
        port: &Port,
        header: &mut Header,
        burst: &mut Burst,
    ) -> bool {
        let Some(mut connection) = self.portals.connections.take(slot) else {
            return false;
        };
        (connection.sending, burst.class) = (0, connection.class);
        let next = connection.outbound.next();
        let sends = next.is_some() || connection.inbound.owes_acknowledgement;
        match next {
            Some(next) => *header = self.message_burst(&mut connection, next, port, burst),
            None if sends => *header = connection.header(port, &Message::default()),
            None => {}
        }
        connection.scheduled = sends;
        self.portals.connections.put(slot, connection);
        sends
    }

    /// Takes `cost` and a connection's deficit out of the bytes that are `left` of its turn, and
    /// returns the rest. What those do not cover is its new deficit.
    #[inline]
    pub(crate) fn charge_connection(&mut self, slot: u32, cost: u64, left: u64) -> u64 {
        let Some(connection) = self.portals.connections.get_mut(slot) else {
            return left;
        };
        let owed = connection.deficit + cost;
        connection.deficit = owed.saturating_sub(left);
        left.saturating_sub(owed)
    }

    /// Gives `burst` the message at `index`, from the packet at `position` to its end, and returns
    /// the header.
    #[inline]
    fn message_burst(
        &self,
        connection: &mut Connection,
        (position, index): (u64, usize),
        port: &Port,
        burst: &mut Burst,
    ) -> Header {
        let outgoing = &connection.outbound.messages[index];
        if !outgoing.message.portals.aborted {
            if let Err(code) = self.find_data(connection.lni, outgoing, burst) {
                connection.abort(index, code);
            }
        }
        let Outgoing {
            message, packets, ..
        } = &connection.outbound.messages[index];
        let mut header = connection.header(port, message);
        let sent = (position - packets.start) as u32;
        (header.psn, header.first) = (position as u32 & psn::MAX, sent == 0);
        connection.sending = (packets.end - position) as u32;
        burst.data = sent * Mtu::MAX.bytes()..message.portals.payload;
        if message.portals.aborted {
            (header.length, burst.data) = (connection.sending, 0..0);
        }
        header
    }

    /// Puts a message's payload, or where that is, in `burst`. A request's is in memory of `lni`.
    #[inline]
    fn find_data(
        &self,
        lni: u16,
        outgoing: &Outgoing,
        burst: &mut Burst,
    ) -> Result<(), ReturnCode> {
        match outgoing.data {
            Data::None => {}
            Data::Inline(ref bytes) => burst.inline.extend_from_slice(bytes),
            Data::Memory(addr, len) => {
                let owner = match &outgoing.delivery {
                    Some(it) if !self.is_valid_transfer(&it.transfer) => Err(ReturnCode::Canceled),
                    Some(delivery) => Ok(delivery.lni),
                    None => Ok(lni),
                };
                burst.spans.push(self.translate(owner?, addr, len, false)?);
            }
        }
        Ok(())
    }

    /// Notes that so many packets of a connection's burst were sent, or none since its data could
    /// not be read.
    #[inline]
    pub(in crate::nic) fn record_portals_sent(&mut self, slot: u32, packets: Option<u32>) {
        let Some(mut connection) = self.portals.connections.take(slot) else {
            return;
        };
        let next = connection
            .outbound
            .next()
            .filter(|_| connection.sending != 0);
        match (packets, next) {
            (None, Some((_, index))) => connection.abort(index, ReturnCode::NoTranslation),
            (Some(packets), Some((_, index))) => {
                let aborted = connection.outbound.messages[index].message.portals.aborted;
                let count = if aborted { connection.sending } else { packets };
                let again = connection.outbound.record_sent(count.into(), self.now);
                self.counters[Counter::TxRetransmissions] += again;
            }
            (_, None) => {}
        }
        if packets.is_some() {
            (
                connection.inbound.owes_acknowledgement,
                connection.inbound.owes_gap,
            ) = (false, false);
        }
        self.portals.connections.put(slot, connection);
    }
}
