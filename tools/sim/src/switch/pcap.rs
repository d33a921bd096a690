// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Management packets as a capture file.
//!
//! Wireshark reads InfiniBand from ERF records, so each packet is one of those, in a pcap file.

use std::io::{self, Write};

use super::MadPacket;
use crate::proto::layout::{layout, Attribute};
use crate::proto::mad;
use crate::SECOND;

const PCAP_MAGIC_NANOSECONDS: u32 = 0xa1b2_3c4d;
const LINKTYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
const ERF_HEADER: usize = 16;

const NEXT_HEADER_BTH: u8 = 2;
const UD_SEND_ONLY: u8 = 0x64;
const GSI_QKEY: u32 = 0x8001_0000;
const HEADERS: usize = 28;
/// The headers, the MAD, and the two checksums, which are left zero.
const WIRE: usize = HEADERS + mad::SIZE + 4 + 2;

layout! {
    order = BigEndian;

    /// The header of an Extensible Record Format (ERF) record, but for its timestamp.
    struct ErfHeader[16] {
        kind: u8 = 64:8,
        flags: u8 = 72:8,
        record_length: u16 = 80:16,
        wire_length: u16 = 112:16,
    }

    /// A datagram's local route, base transport and datagram extended headers (LRH, BTH and DETH).
    struct PacketHeaders[28] {
        vl: u8 = 0:4,
        sl: u8 = 8:4,
        next_header: u8 = 14:2,
        dlid: u16 = 16:16,
        words: u16 = 37:11,
        slid: u16 = 48:16,
        opcode: u8 = 64:8,
        pkey: u16 = 80:16,
        dest_qp: u32 = 104:24,
        qkey: u32 = 160:32,
        source_qp: u32 = 200:24,
    }
}

/// Writes management packets to a pcap file that Wireshark can read.
pub struct Pcap {
    file: Box<dyn Write + Send>,
    epoch: u64,
}

impl Pcap {
    /// Begins a capture. The model's time 0 is `epoch` nanoseconds after that of UNIX.
    pub fn new(mut file: Box<dyn Write + Send>, epoch: u64) -> io::Result<Self> {
        let version = 2 | (4 << 16);
        let header = [
            PCAP_MAGIC_NANOSECONDS,
            version,
            0,
            0,
            u16::MAX.into(),
            LINKTYPE_ERF,
        ];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { file, epoch })
    }

    /// Appends a packet with one write, so that the file is whole whenever the model ends.
    pub(super) fn record(&mut self, packet: &MadPacket, now: u64) -> io::Result<()> {
        let time = self.epoch + now;
        let (seconds, nanoseconds) = (time / SECOND, time % SECOND);
        let mut erf = [0; ERF_HEADER + WIRE];
        erf[..8].copy_from_slice(&((seconds << 32) | ((nanoseconds << 32) / SECOND)).to_le_bytes());
        ErfHeader {
            kind: ERF_INFINIBAND,
            flags: ERF_VARYING_LENGTH,
            record_length: erf.len() as u16,
            wire_length: WIRE as u16,
        }
        .encode(&mut erf);

        let smp = packet.source_qp == 0;
        PacketHeaders {
            vl: if smp { 15 } else { 0 },
            sl: packet.sl,
            next_header: NEXT_HEADER_BTH,
            dlid: packet.dlid,
            words: (WIRE / 4) as u16,
            slid: packet.slid,
            opcode: UD_SEND_ONLY,
            pkey: packet.pkey,
            dest_qp: packet.dest_qp,
            qkey: if smp { 0 } else { GSI_QKEY },
            source_qp: packet.source_qp,
        }
        .encode(&mut erf[ERF_HEADER..]);
        erf[ERF_HEADER + HEADERS..][..mad::SIZE].copy_from_slice(&packet.mad);

        let header = [
            seconds as u32,
            nanoseconds as u32,
            erf.len() as u32,
            erf.len() as u32,
        ];
        self.file
            .write_all(&[header.map(u32::to_le_bytes).as_flattened(), &erf].concat())
    }
}
