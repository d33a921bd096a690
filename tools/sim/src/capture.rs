// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Packets as a capture file.
//!
//! Wireshark reads InfiniBand from ERF records, so each packet is one of those, in a pcap file. A
//! packet is recorded as it leaves the NIC or agent that made it, whatever becomes of it then.

use std::io::{self, Write};

use crate::packet::{wire, Packet};
use crate::proto::layout::{layout, Attribute};
use crate::SECOND;

const PCAP_MAGIC_NANOSECONDS: u32 = 0xa1b2_3c4d;
const LINKTYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
const ERF_HEADER: usize = 16;

layout! {
    order = BigEndian;

    /// The header of an Extensible Record Format (ERF) record, but for its timestamp.
    struct ErfHeader[16] {
        kind: u8 = 64:8,
        flags: u8 = 72:8,
        record_length: u16 = 80:16,
        wire_length: u16 = 112:16,
    }
}

/// Which packets a capture takes, and how much of each.
#[derive(Clone, Copy, Debug)]
pub struct CaptureOptions {
    /// Whether it takes all packets, and not only MADs.
    pub data: bool,
    /// The most bytes that it keeps of a packet.
    pub snap_length: u16,
    /// The nanoseconds from UNIX's epoch to the model's time 0.
    pub epoch: u64,
}

/// Writes packets to a pcap file that Wireshark can read.
pub struct Capture {
    file: Box<dyn Write + Send>,
    options: CaptureOptions,
}

impl Capture {
    /// Begins a capture, by writing the file's header.
    pub fn new(mut file: Box<dyn Write + Send>, options: CaptureOptions) -> io::Result<Self> {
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
        Ok(Self { file, options })
    }

    /// Whether it takes all packets, and not only MADs.
    pub(crate) fn takes_data(&self) -> bool {
        self.options.data
    }

    /// Appends each packet of a burst, if the capture takes such packets. One whose data cannot be
    /// read is never sent, and is left out.
    pub(crate) fn record(&mut self, burst: &Packet, now: u64) -> io::Result<()> {
        if !self.options.data && !burst.header.is_management() {
            return Ok(());
        }
        for index in 0..burst.count() {
            let Packet { header, payload } = burst.slice(index..index + 1);
            let payload = payload.into_bytes().ok();
            if let Some(bytes) = payload.and_then(|payload| wire::encode(&header, &payload)) {
                self.write_record(&bytes, now)?;
            }
        }
        Ok(())
    }

    /// Appends a packet with one write, so that the file is whole whenever the model ends.
    fn write_record(&mut self, packet: &[u8], now: u64) -> io::Result<()> {
        let time = self.options.epoch + now;
        let (seconds, nanoseconds) = (time / SECOND, time % SECOND);
        let kept = &packet[..packet.len().min(self.options.snap_length.into())];
        let mut erf = [0; ERF_HEADER];
        erf[..8].copy_from_slice(&((seconds << 32) | ((nanoseconds << 32) / SECOND)).to_le_bytes());
        ErfHeader {
            kind: ERF_INFINIBAND,
            flags: ERF_VARYING_LENGTH,
            record_length: (ERF_HEADER + kept.len()) as u16,
            wire_length: packet.len() as u16,
        }
        .encode(&mut erf);
        let header = [
            seconds as u32,
            nanoseconds as u32,
            (ERF_HEADER + kept.len()) as u32,
            (ERF_HEADER + packet.len()) as u32,
        ];
        self.file
            .write_all(&[header.map(u32::to_le_bytes).as_flattened(), &erf, kept].concat())
    }
}
