// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Datagrams: to one endpoint, to a multicast group, and to and from the switch's own agents.

use std::ops::RangeInclusive;

use super::transfer::unmapped;
use super::{Fabric, REQUEST_COST};
use crate::memory::Spans;
use crate::nic::{trace, Buffer, Failure, Header, Message, Sender, Stop};
use crate::proto::admin::Transport;
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::{AddressSlot, AddressVector, DmaCommand, GRH_SIZE};
use crate::proto::mad;
use crate::proto::memory::Access;
use crate::proto::port::PortState;
use crate::switch::{Packet, Port};

pub(super) const MULTICAST_LIDS: RangeInclusive<u16> = mad::FIRST_MULTICAST_LID..=0xfffe;
const MULTICAST_ENDPOINT: u32 = 0xff_ffff;
const GRH: usize = GRH_SIZE as usize;

/// Returns the global route header of a datagram of `len` bytes.
fn route_header(port: &Port, av: &AddressVector, len: u32) -> Result<[u8; GRH], Failure> {
    /// The base and datagram transport headers and the invariant CRC.
    const OVERHEAD: u32 = 12 + 8 + 4;
    const NEXT_HEADER_BTH: u8 = 0x1b;
    let first = (6 << 28) | (u32::from(av.traffic_class) << 20) | av.flow_label;
    let guid = port
        .guids
        .get(usize::from(av.sgid_index))
        .copied()
        .unwrap_or(0);
    if av.grh && guid == 0 {
        return Err(Failure {
            status: Status::LocalOperation,
            code: ReturnCode::CmdInvalidArg,
            why: "the source's entry in the GID table is empty",
        });
    }
    let mut header = [0; GRH];
    header[..4].copy_from_slice(&first.to_be_bytes());
    header[4..6].copy_from_slice(&((len.next_multiple_of(4) + OVERHEAD) as u16).to_be_bytes());
    header[6..8].copy_from_slice(&[NEXT_HEADER_BTH, av.hop_limit]);
    header[8..16].copy_from_slice(&port.info.gid_prefix.to_be_bytes());
    header[16..24].copy_from_slice(&guid.to_be_bytes());
    header[24..].copy_from_slice(&av.dgid);
    Ok(header)
}

impl Fabric {
    /// Sends a datagram. What becomes of it is not the sender's to know.
    pub(super) fn send_datagram(
        &mut self,
        sender: &Sender,
        message: &Message,
        budget: &mut u64,
    ) -> Result<(), Failure> {
        let Message {
            command,
            address,
            buffer,
            ..
        } = message;
        let (from, dlid, len) = (sender.nic, address.av.dlid, command.request_len);
        self.resolve_local(sender, buffer, len.into(), Access::NONE)?;
        self.payload.clear();
        self.payload
            .extend(route_header(self.switch.port(from), &address.av, len)?);
        if let Buffer::Inline(bytes) = buffer {
            self.payload.extend(bytes);
        } else {
            self.payload.resize(GRH + len as usize, 0);
            let local = Spans {
                memory: &self.nics[from].memory,
                spans: &self.local,
            };
            local.read(&mut self.payload[GRH..]).map_err(unmapped)?;
        }

        let header = self.header(sender, command, address);
        if sender.transport != Transport::Ud || address.endpoint == 1 {
            let (packet, now) = (self.management_packet(from, &header), self.nics[from].now);
            if sender.transport == Transport::Smi
                || (sender.transport == Transport::Gsi && self.switch.owns_lid(dlid))
            {
                self.switch_mut().submit(packet, now);
                return Ok(());
            }
            self.switch.capture(&packet, now);
        }
        let active = self.switch.port(from).info.state == PortState::Active;
        if MULTICAST_LIDS.contains(&dlid) && active {
            self.multicast(from, &header, budget);
        } else if let Some(to) = self.switch.route(from, dlid) {
            self.switch.account(from, to, len.into());
            let _ = self.deliver(to, &header, address.endpoint);
        } else {
            trace!(
                self.nics[from],
                "pte {}: datagram dropped: there is no route",
                sender.pte
            );
            self.switch.port_mut(from).counters.xmit_discards += 1;
        }
        Ok(())
    }

    /// Each member takes as much from the sender's `budget` as a datagram of its own would.
    fn multicast(&mut self, from: usize, header: &Header, budget: &mut u64) {
        let av = &header.address.av;
        if !av.grh || header.address.endpoint != MULTICAST_ENDPOINT {
            trace!(
                self.nics[from],
                "multicast dropped: it needs a GRH and endpoint {MULTICAST_ENDPOINT:#x}"
            );
            return;
        }
        let len = header.command.request_len.into();
        let others = self.switch.route_multicast(from, av.dlid);
        self.switch.account_multicast(from, others, len);
        for to in (0..self.nics.len()).filter(|&to| to == from || (others >> to) & 1 != 0) {
            for endpoint in self.nics[to].multicast_endpoints(&av.dgid) {
                let _ = self.deliver(to, header, endpoint);
                *budget = budget.saturating_sub(REQUEST_COST + len);
            }
        }
    }

    fn management_packet(&self, nic: usize, header: &Header) -> Packet {
        let mut mad = [0; mad::SIZE];
        for (to, from) in mad.iter_mut().zip(&self.payload[GRH..]) {
            *to = *from;
        }
        let AddressSlot { av, endpoint, .. } = header.address;
        Packet {
            nic,
            slid: header.slid,
            dlid: av.dlid,
            sl: av.sl,
            pkey: header.pkey,
            source_qp: header.source,
            dest_qp: *endpoint,
            mad,
        }
    }

    /// Delivers a packet that has been through the switch's agents.
    pub(super) fn deliver_management(&mut self, packet: Packet) {
        let command = DmaCommand {
            request_len: packet.mad.len() as u32,
            ..Default::default()
        };
        let av = AddressVector {
            dlid: packet.dlid,
            sl: packet.sl,
            ..Default::default()
        };
        let header = Header {
            command: &command,
            address: &AddressSlot {
                av,
                ..Default::default()
            },
            transport: if packet.dest_qp == 0 {
                Transport::Smi
            } else {
                Transport::Gsi
            },
            vni: None,
            slid: packet.slid,
            source: packet.source_qp,
            pkey: packet.pkey,
        };
        self.payload.clear();
        self.payload.resize(GRH, 0);
        self.payload.extend(packet.mad);
        // Having no VNI, it must not reach a job's endpoint.
        let delivered =
            packet.dest_qp <= 1 && self.deliver(packet.nic, &header, packet.dest_qp).is_ok();
        if !delivered && packet.dest_qp == 0 {
            self.switch.port_mut(packet.nic).counters.vl15_dropped += 1;
        }
    }

    /// Puts the payload in a receive of `endpoint`. The target has counted whatever stops that.
    fn deliver(&mut self, to: usize, header: &Header, endpoint: u32) -> Result<(), Stop> {
        let nic = &mut self.nics[to];
        let target = nic.accept(header, endpoint, self.switch.port_mut(to))?;
        let position = nic
            .match_receive(&target, header, &mut self.passed)
            .ok_or_else(|| nic.not_ready(&target))?;
        nic.open_receive(&target, header, position, &mut self.remote)?;
        let start = if header.address.av.grh { 0 } else { GRH };
        let written = Spans {
            memory: &nic.memory,
            spans: &self.remote,
        }
        .write(start as u64, &mut self.payload[start..]);
        written
            .map_err(|_| nic.fail_receive(&target, header, position, ReturnCode::NoTranslation))?;
        nic.finish_receive(&target, header, position)?;
        nic.count_served(header.command.request_len.into());
        Ok(())
    }
}
