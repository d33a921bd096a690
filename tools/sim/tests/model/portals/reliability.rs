// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Operations are done once and in order, whatever the links lose.

use cxi_sim::link::PacketKind;

use super::*;

/// Returns the two slots of a fetch-and-add of the word at `operand`, whose result goes to `result`.
fn fetch_add(from: &Process, to: &Process, operand: u64, result: u64) -> [[u64; 8]; 2] {
    let dma = DmaCommand {
        local_addr: from.iova(operand),
        ..from.dma(to, 8)
    };
    let mut first = from.transfer(TransferOpcode::FetchingAtomic, dma);
    first[0] ^= 0b1100;
    let atomic = DmaAtomic {
        result_addr: from.iova(result),
        op: AtomicOp::Sum,
        operand_type: AtomicType::U64,
        ..Default::default()
    };
    [first, atomic.encode()]
}

#[test]
fn atomics_puts_and_gets_are_exact_over_lossy_switches() {
    for seed in 0..30 {
        let mut bed = Bed::with_shape("fat-tree:2,2,1", 2);
        let (mut a, mut b) = (bed.process(0, 42), bed.process(1, 42));
        let entry = b.entry();
        bed.target(&mut b, QueueOpcode::Append, entry);
        for port in bed.cabled_ports() {
            bed.impair(port, |link| {
                (link.seed, link.loss, link.delay) = (
                    seed + port as u64,
                    1.0 + (seed % 3) as f64,
                    seed % 4 * 300_000,
                );
                link.rate = std::num::NonZeroU64::new(seed % 2 * 500_000_000);
            });
        }
        bed.guests[0].set(a.memory, 1u64);
        let (mut random, mut slots, mut parts) = (crate::Random(seed), Vec::new(), Vec::new());
        for round in 0..40 {
            let (offset, words) = ((round + 1) << 15, random.below(4096) as u64);
            parts.push((offset, bed.write_pattern(&a, offset, words, round)));
            let dma = |local| DmaCommand {
                local_addr: a.iova(local),
                remote_offset: offset,
                ..a.dma(&b, 8 * words as u32)
            };
            slots.extend(fetch_add(&a, &b, 0, 8 + 8 * round));
            slots.push(a.transfer(TransferOpcode::Put, dma(offset)));
            slots.push(a.transfer(TransferOpcode::Get, dma(MEMORY / 2 + offset)));
        }
        bed.transmit(&mut a, &slots);
        while bed.counter(1, Counter::RxMessages) < 120 && bed.now < 20 * SECOND {
            bed.advance(100 * MILLISECOND);
        }
        let replied = (EventKind::Reply, ReturnCode::Ok);
        assert_eq!(
            bed.outcomes(&mut a),
            [replied, ACKED, replied].repeat(40),
            "seed {seed}"
        );
        assert_eq!(bed.portals_events(&mut b).len(), 120);
        assert!(bed.words(&a, 8, 40).into_iter().eq(0..40) && bed.words(&b, 0, 1) == [40]);
        for (offset, data) in parts {
            assert!(bed.words(&a, MEMORY / 2 + offset, data.len() as u64) == data);
        }
        assert_ne!(bed.counter(0, Counter::TxRetransmissions), 0);
    }
}

#[test]
fn each_packet_of_an_atomic_can_be_lost() {
    for kind in [
        PacketKind::Atomic,
        PacketKind::ReadResponse,
        PacketKind::Ack,
    ] {
        let (mut bed, mut a, b) = pair();
        bed.guests[0].set(a.memory, 5u64);
        bed.lose(kind, 1);
        let slots = fetch_add(&a, &b, 0, 8);
        bed.transmit(&mut a, &slots);
        bed.advance(50 * MILLISECOND);
        assert_eq!(bed.outcomes(&mut a), [(EventKind::Reply, ReturnCode::Ok)]);
        assert_eq!(bed.words(&b, 0, 1), [5]);
        assert_ne!(
            bed.counter(0, Counter::TxAckTimeouts) + bed.counter(1, Counter::TxAckTimeouts),
            0
        );
    }
}

#[test]
fn a_silent_peer_fails_after_ten_seconds_and_can_come_back() {
    let (mut bed, mut a, mut b) = pair();
    put_each(&mut bed, &mut a, &b, 0..1);
    bed.impair(1, |link| link.loss = 100.0);
    put_each(&mut bed, &mut a, &b, 0..2);
    bed.advance(9900 * MILLISECOND);
    assert_eq!(bed.outcomes(&mut a), [ACKED]);
    bed.advance(200 * MILLISECOND);
    assert_eq!(
        bed.outcomes(&mut a),
        [(EventKind::Ack, ReturnCode::Undeliverable); 2]
    );
    bed.impair(1, |link| link.loss = 0.0);
    // The connection is new after a failure, after the initiator's idle time and after the target's.
    for idle in [0, 6, 31] {
        bed.advance(idle * SECOND);
        put_each(&mut bed, &mut a, &b, 0..1);
        assert_eq!(bed.outcomes(&mut a), [ACKED]);
    }
    assert_eq!(bed.outcomes(&mut b), [ARRIVED; 4]);
}

#[test]
fn its_packets_decode_as_they_were_encoded() {
    let (mut bed, mut a, b) = pair();
    let recording = bed.record();
    let put = DmaCommand {
        match_bits: 7 << 60,
        header_data: 9,
        ..a.dma(&b, 5000)
    };
    let put = a.transfer(TransferOpcode::Put, put);
    bed.transmit(&mut a, &[put]);
    let headers = recording.headers();
    let seen = headers
        .iter()
        .map(|it| (it.psn, it.first, it.last, it.portals.expected, it.length));
    assert!(seen.eq([
        (0, true, false, 0, 5000),
        (1, false, true, 0, 5000),
        (0, true, true, 2, 5000),
        (0, true, true, 1, 0)
    ]));
    let extension = headers[1].extension;
    assert_eq!(
        (extension.vni, extension.match_bits, extension.header_data),
        (Some(42), 7 << 60, 9)
    );
}
