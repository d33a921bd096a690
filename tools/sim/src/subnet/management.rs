// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Management packets at the switches and the passive adapters: who answers, and directed routes.
//!
//! A directed route may have a part before it and a part after it that are routed by LID. While a
//! packet is on the directed part, its destination is the permissive LID.

use super::{Owner, PortId, Subnet, SubnetEvent, Traffic};
use crate::packet::{self, Packet, Service};
use crate::proto::layout::Attribute;
use crate::proto::mad::trap::Trap;
use crate::proto::mad::{self, class, Header, Mad, INITIAL_PATH, PERMISSIVE_LID, RETURN_PATH};

const MAX_HOPS: u8 = 63;
/// The Q_Key of every QP1.
const GSI_QKEY: u32 = 0x8001_0000;

/// A management datagram (MAD) with the addresses from its packet headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MadPacket {
    /// The source LID.
    pub slid: u16,
    /// The destination LID.
    pub dlid: u16,
    /// The service level.
    pub sl: u8,
    /// The partition key.
    pub pkey: u16,
    /// The sending QP.
    pub source_qp: u32,
    /// The receiving QP.
    pub dest_qp: u32,
    /// The payload.
    pub mad: Mad,
}

impl MadPacket {
    /// Returns a datagram with its payload cut or filled to the size of a MAD.
    pub(crate) fn new(header: &packet::Header, payload: &[u8]) -> Self {
        let (mut mad, len) = ([0; mad::SIZE], payload.len().min(mad::SIZE));
        mad[..len].copy_from_slice(&payload[..len]);
        Self {
            slid: header.slid,
            dlid: header.dlid,
            sl: header.sl,
            pkey: header.pkey,
            source_qp: header.source_qp,
            dest_qp: header.dest_qp,
            mad,
        }
    }

    /// Returns the packet that carries a trap from the port with `slid`.
    pub(super) fn of_trap(slid: u16, Trap { dlid, sl, mad }: Trap) -> Self {
        Self {
            slid,
            dlid,
            sl,
            pkey: 0xffff,
            source_qp: 0,
            dest_qp: 0,
            mad,
        }
    }

    /// Returns it as it crosses a link.
    pub fn packet(&self) -> Packet<'_> {
        let header = packet::Header {
            sl: self.sl,
            dlid: self.dlid,
            slid: self.slid,
            service: Service::Ud,
            first: true,
            last: true,
            pkey: self.pkey,
            dest_qp: self.dest_qp,
            source_qp: self.source_qp,
            qkey: if self.dest_qp == 0 { 0 } else { GSI_QKEY },
            ..packet::Header::default()
        };
        let payload = self.mad.as_slice().into();
        Packet { header, payload }
    }

    /// Returns the packet that carries `mad` back to its sender, in the partition of `pkey`.
    pub(super) fn response(&self, pkey: u16, mad: Mad) -> Self {
        Self {
            slid: self.dlid,
            dlid: match self.dlid {
                PERMISSIVE_LID => PERMISSIVE_LID,
                _ => self.slid,
            },
            sl: self.sl,
            pkey,
            source_qp: self.dest_qp,
            dest_qp: self.source_qp,
            mad,
        }
    }

    /// Whether an adapter's port takes it. It drops an SMP that no agent there could answer.
    pub fn suits_adapter(&self) -> bool {
        let header = Header::decode(&self.mad);
        let at_end = match header.returning {
            true => header.hop_pointer <= 1,
            false => header.hop_pointer >= header.hop_count,
        };
        let passes_through = header.class == class::DIRECTED && !at_end;
        let malformed = header.base_version != mad::VERSION && !header.response;
        self.dest_qp != 0 || !(passes_through || malformed)
    }
}

impl Subnet {
    /// Acts on a packet from a QP0 or QP1 that has come to a switch or a passive adapter by the port
    /// `input`, and is addressed to it.
    pub fn receive(&mut self, input: PortId, packet: MadPacket, now: u64) {
        let (header, smp) = (Header::decode(&packet.mad), packet.source_qp == 0);
        let handled = match self.ports[input].owner {
            _ if header.is_smp() != smp || packet.dest_qp != u32::from(!smp) => None,
            _ if !smp && packet.dlid == PERMISSIVE_LID => None,
            Owner::Switch(_) if header.class == class::DIRECTED => {
                self.follow_route(input, packet, header, now)
            }
            Owner::Switch(_) => self.answer_at_switch(input, &packet, now),
            _ => self.answer_at_adapter(input, packet, now),
        };
        if handled.is_none() && smp {
            self.ports[input].counters.vl15_dropped += 1;
        }
    }

    /// Moves a directed-route SMP one hop along its initial or return path, from the switch that it
    /// has entered by `input`. Returns `None` if it is dropped.
    fn follow_route(
        &mut self,
        input: PortId,
        mut packet: MadPacket,
        mut header: Header,
        now: u64,
    ) -> Option<()> {
        let (pointer, count) = (header.hop_pointer, header.hop_count);
        if count > MAX_HOPS || pointer > count + 1 {
            return None;
        }
        if header.returning {
            header.hop_pointer = pointer.checked_sub(1)?;
            header.encode(&mut packet.mad);
            return match header.hop_pointer {
                0 => self.leave_route(input, packet, header.dr_slid),
                hop => self.send_directed(input, packet, RETURN_PATH + usize::from(hop)),
            };
        }

        // A packet comes by LID exactly if its directed part is still ahead of it, or behind it.
        let on_route = (1..=count).contains(&pointer);
        if on_route != (packet.dlid == PERMISSIVE_LID) {
            return None;
        }
        if on_route {
            packet.mad[RETURN_PATH + usize::from(pointer)] = self.ports[input].place.port;
        }
        let own = &self.ports[self.switch_of(input)?.port0].info;
        let ends_here = header.dr_dlid == PERMISSIVE_LID || own.has_lid(header.dr_dlid);
        if pointer > count || (pointer == count && ends_here) {
            return self.answer_at_switch(input, &packet, now);
        }
        header.hop_pointer += 1;
        header.encode(&mut packet.mad);
        if pointer == count {
            self.leave_route(input, packet, header.dr_dlid)
        } else {
            let offset = INITIAL_PATH + usize::from(header.hop_pointer);
            self.send_directed(input, packet, offset)
        }
    }

    /// Gives a MAD to the agents of the switch that it has entered by `input`, and sends any
    /// response back the way it came. Returns `None` if it is dropped.
    fn answer_at_switch(&mut self, input: PortId, request: &MadPacket, now: u64) -> Option<()> {
        let (port0, traffic) = (self.switch_of(input)?.port0, Traffic::of_mad(request.sl));
        traffic.count_rcv(&mut self.ports[port0]);
        let response = self.ask_switch_agents(input, request, now)?;
        if let Some(response) = response {
            traffic.count_xmit(&mut self.ports[port0]);
            let port = match request.dlid {
                PERMISSIVE_LID => input,
                _ => port0,
            };
            self.events.push_back(SubnetEvent::Send(port, response));
        }
        Some(())
    }

    /// Sends an SMP out of the switch's port whose number is at `offset` in it.
    fn send_directed(&mut self, input: PortId, mut packet: MadPacket, offset: usize) -> Option<()> {
        let output = self.switch_of(input)?.external_port(packet.mad[offset])?;
        self.ports[output].is_up().then_some(())?;
        (packet.slid, packet.dlid) = (PERMISSIVE_LID, PERMISSIVE_LID);
        self.events.push_back(SubnetEvent::Send(output, packet));
        Some(())
    }

    /// Sends on by LID an SMP whose directed part ends at the switch.
    fn leave_route(&mut self, input: PortId, mut packet: MadPacket, dlid: u16) -> Option<()> {
        let switch = self.switch_of(input)?;
        let port0 = switch.lookup(dlid).map(|_| switch.port0)?;
        (packet.slid, packet.dlid) = (self.ports[port0].info.lid, dlid);
        self.events.push_back(SubnetEvent::Send(port0, packet));
        Some(())
    }
}
