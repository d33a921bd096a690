// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How management packets cross the switch: by LID, or along a directed route.
//!
//! A directed route may have a part before it and a part after it that are routed by LID. While a
//! packet is on the directed part, its destination is the permissive LID.

use super::Traffic;
use super::{MadPacket, Switch, SwitchEvent};
use crate::proto::layout::Attribute;
use crate::proto::mad::{self, class, Header, INITIAL_PATH, PERMISSIVE_LID, RETURN_PATH};

const MAX_HOPS: u8 = 63;

impl Switch {
    /// Routes a MAD that a NIC has sent: any from its QP0, and those from QP1 for the switch's own
    /// LID.
    pub fn submit(&mut self, packet: MadPacket, now: u64) {
        let from = packet.nic;
        let smp = packet.source_qp == 0;
        let port = &mut self.ports[from];
        if smp && packet.dlid == port.info.lid && packet.dlid != 0 {
            self.deliver(packet);
        } else if !port.carries(smp) {
            port.counters.xmit_discards += 1;
        } else if self.receive(packet, now).is_none() {
            let counters = &mut self.ports[from].switch_end.counters;
            *(if smp {
                &mut counters.vl15_dropped
            } else {
                &mut counters.xmit_discards
            }) += 1;
        }
    }

    /// Forwards or answers a MAD that has reached the switch. Returns `None` if it is dropped.
    fn receive(&mut self, packet: MadPacket, now: u64) -> Option<()> {
        let header = Header::decode(&packet.mad);
        let smp = packet.source_qp == 0;
        if header.is_smp() != smp || packet.dest_qp != u32::from(!smp) {
            return None;
        }
        let directed = header.class == class::DIRECTED;
        let for_switch = self.owns_lid(packet.dlid) || (smp && packet.dlid == PERMISSIVE_LID);
        if !for_switch {
            self.send_by_lid(packet)
        } else if directed {
            self.follow_route(packet, header, now)
        } else {
            self.answer_request(packet, now)
        }
    }

    /// Moves a directed-route SMP one hop along its initial or return path.
    fn follow_route(&mut self, mut packet: MadPacket, mut header: Header, now: u64) -> Option<()> {
        let (pointer, count) = (header.hop_pointer, header.hop_count);
        if count > MAX_HOPS || pointer > count + 1 {
            return None;
        }
        if header.returning {
            header.hop_pointer = pointer.checked_sub(1)?;
            header.encode(&mut packet.mad);
            return match header.hop_pointer {
                0 => self.leave_route(packet, header.dr_slid),
                hop => self.send_directed(packet, RETURN_PATH + usize::from(hop)),
            };
        }

        // The hop pointer is 0 exactly if the packet came by LID, to begin its directed part here.
        if (pointer == 0) == (packet.dlid == PERMISSIVE_LID) || pointer > count {
            return None;
        }
        if pointer != 0 {
            packet.mad[RETURN_PATH + usize::from(pointer)] = packet.nic as u8 + 1;
        }
        if pointer == count && (header.dr_dlid == PERMISSIVE_LID || self.owns_lid(header.dr_dlid)) {
            return self.answer_request(packet, now);
        }
        header.hop_pointer += 1;
        header.encode(&mut packet.mad);
        if pointer == count {
            self.leave_route(packet, header.dr_dlid)
        } else {
            self.send_directed(packet, INITIAL_PATH + usize::from(header.hop_pointer))
        }
    }

    /// Gives a MAD to the switch's agents, and sends any response back the way it came. Returns
    /// `None` if either is dropped.
    fn answer_request(&mut self, request: MadPacket, now: u64) -> Option<()> {
        Traffic::MAD.count_rcv(&mut self.agent.counters);
        let header = Header::decode(&request.mad);
        if !header.is_request() {
            return self.repress(&header);
        }
        let mad = self.respond(&request, &header, now)?;
        Traffic::MAD.count_xmit(&mut self.agent.counters);
        let response = MadPacket {
            slid: request.dlid,
            dlid: request.slid,
            source_qp: request.dest_qp,
            dest_qp: request.source_qp,
            mad,
            ..request
        };
        if request.dlid == PERMISSIVE_LID {
            self.send(
                request.nic,
                MadPacket {
                    dlid: PERMISSIVE_LID,
                    ..response
                },
            )
        } else {
            self.send_by_lid(response)
        }
    }

    /// Sends an SMP out of the port whose number is at `offset` in it.
    fn send_directed(&mut self, packet: MadPacket, offset: usize) -> Option<()> {
        let to = usize::from(packet.mad[offset]).checked_sub(1)?;
        self.send(
            to,
            MadPacket {
                slid: PERMISSIVE_LID,
                dlid: PERMISSIVE_LID,
                ..packet
            },
        )
    }

    /// Sends on by LID an SMP whose directed part ends at the switch.
    fn leave_route(&mut self, packet: MadPacket, dlid: u16) -> Option<()> {
        self.send_by_lid(MadPacket {
            slid: self.lid,
            dlid,
            ..packet
        })
    }

    /// Sends a packet out of the port that the linear forwarding table gives for its LID.
    pub(super) fn send_by_lid(&mut self, packet: MadPacket) -> Option<()> {
        let to = self.tables.lookup(packet.dlid)?;
        (self.ports.get(to)?.info.lid == packet.dlid).then_some(())?;
        self.send(to, packet)
    }

    /// Queues a MAD for NIC `to`, or returns `None` if the state of its link does not allow it.
    fn send(&mut self, to: usize, packet: MadPacket) -> Option<()> {
        self.ports
            .get(to)?
            .carries(packet.source_qp == 0)
            .then_some(())?;
        self.deliver(MadPacket { nic: to, ..packet });
        Some(())
    }

    /// Queues a MAD for its NIC, whose port drops an SMP that no agent there could answer.
    fn deliver(&mut self, packet: MadPacket) {
        let header = Header::decode(&packet.mad);
        let (pointer, count) = (header.hop_pointer, header.hop_count);
        let at_end = if header.returning {
            pointer <= 1
        } else {
            pointer >= count
        };
        let passes_through = header.class == class::DIRECTED && !at_end;
        let malformed = header.base_version != mad::VERSION && !header.response;
        if packet.dest_qp == 0 && (passes_through || malformed) {
            self.ports[packet.nic].counters.vl15_dropped += 1;
        } else {
            self.events.push_back(SwitchEvent::Deliver(packet));
        }
    }
}
