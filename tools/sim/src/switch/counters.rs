// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Counting packets at the ports that they pass.

use super::Port;
use crate::link::Direction;
use crate::packet::Packet;
use crate::proto::mad;
use crate::proto::port::PortCounters;

/// What a burst adds to a port's counters.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// Its packets.
    pub packets: u64,
    /// Their bytes, with headers.
    pub bytes: u64,
    /// Whether they are multicast.
    pub multicast: bool,
}

impl Traffic {
    /// One management datagram, with its LRH, BTH, DETH and invariant CRC.
    pub(super) const MAD: Self = Self {
        packets: 1,
        bytes: mad::SIZE as u64 + 32,
        multicast: false,
    };

    /// Returns the traffic of a burst.
    #[inline]
    pub(crate) fn of(packet: &Packet) -> Self {
        Self {
            packets: packet.count().into(),
            bytes: packet.wire_bytes(),
            multicast: packet.header.is_multicast(),
        }
    }

    /// Adds it to a port's transmit counters.
    #[inline]
    pub fn count_xmit(self, counters: &mut PortCounters) {
        counters.xmit_bytes += self.bytes;
        if self.multicast {
            counters.multicast_xmit_packets += self.packets;
        } else {
            counters.unicast_xmit_packets += self.packets;
        }
    }

    /// Adds it to a port's receive counters.
    #[inline]
    pub fn count_rcv(self, counters: &mut PortCounters) {
        counters.rcv_bytes += self.bytes;
        if self.multicast {
            counters.multicast_rcv_packets += self.packets;
        } else {
            counters.unicast_rcv_packets += self.packets;
        }
    }
}

impl Port {
    /// Returns the counters of the switch's end of its link.
    pub fn switch_counters(&self) -> &PortCounters {
        &self.switch_end.counters
    }

    /// Returns the counters of the sending and of the receiving end of its link.
    #[inline]
    pub fn link_counters(&mut self, direction: Direction) -> [&mut PortCounters; 2] {
        let (nic, switch) = (&mut self.counters, &mut self.switch_end.counters);
        match direction {
            Direction::ToSwitch => [nic, switch],
            Direction::ToNic => [switch, nic],
        }
    }
}
