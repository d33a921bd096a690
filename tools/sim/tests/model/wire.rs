// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Packets as bytes: their opcodes, lengths and checksums.

use cxi_sim::packet::wire::{self, DecodeError};
use cxi_sim::packet::{Extension, Grh, Header, Kind, Nak, Packet, Service, Syndrome};
use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::{HeaderKind, Status};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::layout::Layout;

use crate::bed::*;

/// The example of IBTA volume 1, section 7.8.1.1: an RDMA WRITE of 14 bytes, with both its CRCs.
const EXAMPLE: &str = "7012375c000e17d20a2024870087b1b3000dec2a01710a1c015d400238f27a050000000e\
                       bb884d85fd5cfba4728bc0690ed400009625b75a45fa";

fn example() -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&EXAMPLE[at..at + 2], 16).unwrap();
    (0..EXAMPLE.len()).step_by(2).map(byte).collect()
}

#[test]
fn the_checksums_are_those_of_the_specification() {
    let bytes = example();
    let mut again = bytes[..bytes.len() - 6].to_vec();
    wire::append_checksums(&mut again);
    assert_eq!(again, bytes);
    let header = wire::decode(&bytes, Extension::default()).unwrap().header;
    assert_eq!(
        (header.kind, header.dest_qp, header.psn, header.length),
        (Kind::Write, 0x87_b1b3, 0x0d_ec2a, 14)
    );
}

#[test]
fn no_flipped_bit_and_no_cut_goes_unnoticed() {
    let bytes = example();
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let error = wire::decode(&damaged, Extension::default()).err();
        assert_eq!(error, Some(DecodeError::Checksum));
        assert!(wire::decode(&bytes[..bit / 8], Extension::default()).is_err());
    }
}

#[test]
fn every_packet_decodes_to_what_was_encoded() {
    use Kind::*;
    let kinds = [
        Send,
        Write,
        ReadRequest,
        CompareSwap,
        FetchAdd,
        AtomicWrite,
        Flush,
        ReadResponse,
        Acknowledge,
        AtomicAcknowledge,
    ];
    let extras = [HeaderKind::Plain, HeaderKind::Imm64, HeaderKind::Invalidate];
    let mut opcodes = std::collections::BTreeSet::new();
    for case in 0..kinds.len() * 4 * 3 * 8 {
        let (kind, case) = (kinds[case % kinds.len()], case / kinds.len());
        let header = Header {
            sl: 3,
            dlid: 5,
            slid: 6,
            grh: (case & 4 != 0).then_some(Grh {
                flow_label: 0xabcde,
                sgid: [1; 16],
                dgid: std::array::from_fn(|byte| byte as u8),
                ..Grh::default()
            }),
            service: [Service::Rc, Service::Uc, Service::Ud, Service::Xrc][case / 8 % 4],
            kind,
            first: case & 1 != 0,
            last: case & 2 != 0,
            psn: 0xfe_dcba,
            source_qp: 7,
            srq: 8,
            address: u64::MAX - 9,
            length: 8,
            operand: 0x0102_0304_0506_0708,
            compare: 11,
            syndrome: Syndrome::Nak(Nak::RemoteAccess),
            extension: Extension {
                match_bits: 0x1234_5678_9abc << 16,
                header_kind: extras[case / 32],
                header_data: 0x101,
                ..Extension::default()
            },
            ..Header::default()
        };
        let payload = &b"hello"[..5 * usize::from(matches!(kind, Send | Write | ReadResponse))];
        let Some(bytes) = wire::encode(&header, payload) else {
            continue;
        };
        let Ok(decoded) = wire::decode(&bytes, header.extension) else {
            assert!(matches!(header.service, Service::Uc | Service::Ud));
            continue;
        };
        opcodes.insert(bytes[if header.grh.is_some() { 48 } else { 8 }]);
        assert_eq!(
            wire::encode(&decoded.header, payload).as_ref(),
            Some(&bytes)
        );
        let payload = payload.into();
        assert_eq!(
            Packet { header, payload }.wire_bytes(),
            bytes.len() as u64 - 2
        );
        assert_eq!(decoded.wire_bytes(), bytes.len() as u64 - 2);
    }
    // 25 each for RC and XRC, 14 for UC and 2 for UD.
    assert_eq!(opcodes.len(), 66);
}

#[test]
fn messages_are_cut_at_the_path_mtu_and_counted_as_sent() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 4096);
    for (qp, peer) in [(&a, &b), (&b, &a)] {
        bed.configure(qp, peer, |modify| {
            modify.attributes.mtu = 3;
            (modify.send_psn, modify.receive_psn) = (0xff_fffe, 0xff_fffe);
        });
    }
    bed.append(&b, b.receive(&to, 4096));
    let recording = bed.record();
    let send = DmaCommand {
        header_kind: HeaderKind::Imm32,
        ..a.send(&from, 2049)
    };
    let requests = [send, a.write(&from, &to, 1024), a.read(&to, &from, 3000)];
    bed.post(&a, &requests.map(|request| request.encode()));
    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::Success; 3]);
    let packets = recording.packets();
    let psn = |packet: &[u8]| u32::from_be_bytes([0, packet[17], packet[18], packet[19]]);
    let seen = packets.iter().map(|it| (it[8], psn(it), it.len()));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (0x00, 0xff_fffe, 1050),
            (0x01, 0xff_ffff, 1050),
            (0x03, 0, 34),
            (0x0a, 1, 1066),
            (0x0c, 2, 42),
            // The first response acknowledges the SEND and the WRITE.
            (0x0d, 2, 1054),
            (0x0e, 3, 1050),
            (0x0f, 4, 982),
        ]
    );
    let counters = bed.fabric.subnet().port(0).counters;
    let bytes = |packets: &[Vec<u8>]| packets.iter().map(|it| it.len() as u64 - 2).sum::<u64>();
    assert_eq!(
        (counters.unicast_xmit_packets, counters.xmit_bytes),
        (5, bytes(&packets[..5]))
    );
    assert_eq!(counters.rcv_bytes, bytes(&packets[5..]));
}
