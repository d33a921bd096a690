// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Counting packets at the ports that they pass.

use super::Port;
use crate::packet::Packet;
use crate::proto::mad;
use crate::proto::port::SERVICE_LEVELS;

/// What a burst adds to a port's counters.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// Its packets.
    pub packets: u64,
    /// Their bytes, with headers.
    pub bytes: u64,
    /// Whether they are multicast.
    pub multicast: bool,
    /// Their service level.
    pub sl: u8,
}

impl Traffic {
    /// Returns the traffic of one management datagram, with its LRH, BTH, DETH and invariant CRC.
    pub(super) fn of_mad(sl: u8) -> Self {
        Self {
            packets: 1,
            bytes: mad::SIZE as u64 + 32,
            multicast: false,
            sl,
        }
    }

    /// Returns the traffic of a burst.
    #[inline(always)]
    pub(crate) fn of(packet: &Packet) -> Self {
        Self {
            packets: packet.count().into(),
            bytes: packet.wire_bytes(),
            multicast: packet.header.is_multicast(),
            sl: packet.header.sl,
        }
    }

    /// Adds it to a port's transmit counters.
    #[inline]
    pub fn count_xmit(self, port: &mut Port) {
        port.levels[usize::from(self.sl) % SERVICE_LEVELS].xmit_bytes += self.bytes;
        port.counters.xmit_bytes += self.bytes;
        if self.multicast {
            port.counters.multicast_xmit_packets += self.packets;
        } else {
            port.counters.unicast_xmit_packets += self.packets;
        }
    }

    /// Adds it to a port's receive counters.
    #[inline]
    pub fn count_rcv(self, port: &mut Port) {
        port.levels[usize::from(self.sl) % SERVICE_LEVELS].rcv_bytes += self.bytes;
        port.counters.rcv_bytes += self.bytes;
        if self.multicast {
            port.counters.multicast_rcv_packets += self.packets;
        } else {
            port.counters.unicast_rcv_packets += self.packets;
        }
    }
}
