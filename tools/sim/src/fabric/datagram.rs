// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Datagrams: to one endpoint, to a multicast group, and to and from the switch's own agents.

use std::ops::RangeInclusive;

use super::transfer::local_dma_error;
use super::{Fabric, REQUEST_COST};
use crate::memory::ScatterList;
use crate::nic::{
    trace, Buffer, CompletionError, Initiator, Message, MessageHeader, TransferError,
};
use crate::proto::admin::Transport;
use crate::proto::code::{ReturnCode, Status};
use crate::proto::command::{AddressSlot, AddressVector, DmaCommand, GRH_SIZE};
use crate::proto::mad;
use crate::proto::memory::Access;
use crate::proto::port::PortState;
use crate::switch::{MadPacket, Port};

pub(super) const MULTICAST_LIDS: RangeInclusive<u16> = mad::FIRST_MULTICAST_LID..=0xfffe;
/// The destination QP number of every multicast datagram.
const MULTICAST_ENDPOINT: u32 = 0xff_ffff;
const GRH: usize = GRH_SIZE as usize;

/// Returns the global route header (GRH) of a datagram of `len` bytes.
fn build_grh(port: &Port, av: &AddressVector, len: u32) -> Result<[u8; GRH], CompletionError> {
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
        return Err(CompletionError {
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
    /// Sends a UD, SMI or GSI datagram. It fails only for local errors: a drop is not reported.
    pub(super) fn send_datagram(
        &mut self,
        initiator: &Initiator,
        message: &Message,
        budget: &mut u64,
    ) -> Result<(), CompletionError> {
        let Message {
            command,
            address,
            buffer,
            ..
        } = message;
        let (from, dlid, len) = (initiator.nic, address.av.dlid, command.request_len);
        self.resolve_local(initiator, buffer, len.into(), Access::NONE)?;
        self.payload.clear();
        self.payload
            .extend(build_grh(self.switch.port(from), &address.av, len)?);
        if let Buffer::Inline(bytes) = buffer {
            self.payload.extend(bytes);
        } else {
            self.payload.resize(GRH + len as usize, 0);
            let local = ScatterList {
                memory: &self.nics[from].memory,
                spans: &self.local,
            };
            local
                .read(&mut self.payload[GRH..])
                .map_err(local_dma_error)?;
        }

        let header = self.message_header(initiator, command, address);
        if initiator.transport != Transport::Ud || address.endpoint == 1 {
            let (packet, now) = (self.management_packet(from, &header), self.nics[from].now);
            if initiator.transport == Transport::Smi
                || (initiator.transport == Transport::Gsi && self.switch.owns_lid(dlid))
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
            self.switch.count_unicast(from, to, len.into());
            let _ = self.deliver(to, &header, address.endpoint);
        } else {
            trace!(
                self.nics[from],
                "pte {}: datagram dropped: there is no route",
                initiator.pte
            );
            self.switch.port_mut(from).counters.xmit_discards += 1;
        }
        Ok(())
    }

    /// Delivers the datagram in `payload` to each member of its multicast group. Each copy is
    /// charged against `budget` as a datagram of its own.
    fn multicast(&mut self, from: usize, header: &MessageHeader, budget: &mut u64) {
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
        self.switch.count_multicast(from, others, len);
        for to in (0..self.nics.len()).filter(|&to| to == from || (others >> to) & 1 != 0) {
            for endpoint in self.nics[to].multicast_endpoints(&av.dgid) {
                let _ = self.deliver(to, header, endpoint);
                *budget = budget.saturating_sub(REQUEST_COST + len);
            }
        }
    }

    /// Returns the datagram in `payload` as a MAD, for the switch or the capture file.
    fn management_packet(&self, nic: usize, header: &MessageHeader) -> MadPacket {
        let mut mad = [0; mad::SIZE];
        for (to, from) in mad.iter_mut().zip(&self.payload[GRH..]) {
            *to = *from;
        }
        let AddressSlot { av, endpoint, .. } = header.address;
        MadPacket {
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

    /// Delivers a MAD from the switch to QP0 or QP1 of a NIC.
    pub(super) fn deliver_management(&mut self, packet: MadPacket) {
        let command = DmaCommand {
            request_len: packet.mad.len() as u32,
            ..Default::default()
        };
        let av = AddressVector {
            dlid: packet.dlid,
            sl: packet.sl,
            ..Default::default()
        };
        let header = MessageHeader {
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

    /// Copies the datagram in `payload` into a receive of `endpoint` on NIC `to`. The target counts
    /// any error, so callers may ignore it.
    fn deliver(
        &mut self,
        to: usize,
        header: &MessageHeader,
        endpoint: u32,
    ) -> Result<(), TransferError> {
        let nic = &mut self.nics[to];
        let target = nic.accept(header, endpoint, self.switch.port_mut(to))?;
        let position = nic
            .match_receive(&target, header, &mut self.receives_searched)
            .ok_or_else(|| nic.rnr_nak(&target))?;
        nic.resolve_receive(&target, header, position, &mut self.remote)?;
        let start = if header.address.av.grh { 0 } else { GRH };
        let written = ScatterList {
            memory: &nic.memory,
            spans: &self.remote,
        }
        .write(start as u64, &mut self.payload[start..]);
        written
            .map_err(|_| nic.fail_receive(&target, header, position, ReturnCode::NoTranslation))?;
        nic.finish_receive(&target, header, position)?;
        nic.count_received(header.command.request_len.into());
        Ok(())
    }
}
