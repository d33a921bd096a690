// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Each way in which a transport recovers from one lost packet.

use cxi_sim::link::PacketKind;
use cxi_sim::packet::Kind;
use cxi_sim::proto::admin::{DomainRevoke, MdDestroy, PteState, Transport};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::layout::Layout;

use crate::bed::*;
use crate::Random;

/// The test bed's ACK timeout.
const TIMEOUT: u64 = 4096 << 10;
const LEN: u32 = 5 * PAGE as u32;

#[test]
fn a_missing_packet_is_asked_for_and_all_after_it_are_sent_again() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, LEN.into());
    let (data, recording, start) = (Random(1).bytes(LEN as usize), bed.record(), bed.now);
    bed.fill(&from, &data);
    bed.lose(PacketKind::Write, 3);
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, LEN).encode()]), DONE);
    assert!(bed.contents(&to, LEN as usize) == data && bed.now == start);
    let psns: Vec<_> = recording.headers().iter().map(|it| it.psn).collect();
    assert_eq!(psns, [0, 1, 2, 3, 4, 2, 2, 3, 4, 4]);
    use Counter::*;
    let counts = [TxSequenceErrors, TxRetransmissions, TxAckTimeouts].map(|it| bed.counter(0, it));
    assert_eq!((counts, bed.counter(1, RxSequenceErrors)), ([1, 3, 0], 1));
}

#[test]
fn a_lost_ack_costs_a_timeout_and_no_second_receive() {
    for transport in [Transport::Rc, Transport::Ru] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(transport, 8);
        bed.push(1, b.tgq, &[b.receive(&to, 8).encode(); 2]);
        bed.lose(PacketKind::Ack, 1);
        let start = bed.now;
        assert_eq!(
            bed.execute(&a, &addressed(a.send(&from, 8), b.address())),
            DONE
        );
        assert_eq!((bed.now - start, bed.events(&b).len()), (TIMEOUT, 1));
        assert_eq!(bed.counter(0, Counter::TxAckTimeouts), 1);
        assert_eq!(bed.counter(1, Counter::RxDuplicates), 1);
    }
}

#[test]
fn a_read_is_run_again_from_its_missing_response() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, LEN.into());
    let recording = bed.record();
    bed.fill(&to, &[1; LEN as usize]);
    bed.impair(1, |link| link.delay = 1000);
    bed.lose(PacketKind::ReadResponse, 3);
    bed.post(&a, &[a.read(&to, &from, LEN).encode()]);
    bed.advance(1500);
    bed.fill(&to, &[2; LEN as usize]);
    bed.run(MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success]);
    assert!(bed.contents(&from, LEN as usize) == [&[1; 8192][..], &[2; 12_288]].concat());
    let headers = recording.headers();
    let requests = headers.iter().filter(|it| it.kind == Kind::ReadRequest);
    let requests = requests.map(|it| (it.psn, it.address - to.create.base, it.length));
    assert_eq!(
        requests.collect::<Vec<_>>(),
        [(0, 0, LEN), (2, 8192, 12_288)]
    );
    assert_eq!(bed.counter(1, Counter::RxMessages), 1);
}

#[test]
fn an_atomic_is_never_run_again() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    bed.fill(&to, &[5]);
    bed.lose(PacketKind::AtomicAck, 1);
    assert_eq!(bed.execute(&a, &a.add(&to, &from, 2)), DONE);
    assert_eq!(
        (bed.contents(&from, 1), bed.contents(&to, 1)),
        (vec![5], vec![7])
    );
    assert_eq!(bed.counter(1, Counter::RxDuplicates), 1);
}

#[test]
fn an_ack_does_not_complete_a_read_whose_response_is_missing() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    bed.fill(&to, b"data");
    bed.lose(PacketKind::ReadResponse, 1);
    bed.post(
        &a,
        &[
            a.read(&to, &from, 4).encode(),
            a.write(&from, &to, 0).encode(),
        ],
    );
    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::Success; 2]);
    assert_eq!(bed.contents(&from, 4), b"data");
}

#[test]
fn a_lost_nak_is_repeated_unless_the_domain_is_revoked() {
    for (revoked, status) in [(false, Status::RemoteAccess), (true, Status::RetryExceeded)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        let bad = DmaCommand {
            match_bits: 9 << 16,
            ..a.write(&from, &to, 8)
        };
        bed.lose(PacketKind::Nak, 1);
        bed.post(&a, &[bad.encode()]);
        bed.run(0);
        assert_eq!(bed.state(&b), PteState::Error);
        if revoked {
            let domain = b.job.index;
            bed.admin(1, DomainRevoke { domain }).unwrap();
        }
        bed.run(50 * MILLISECOND);
        assert_eq!(bed.statuses(&a), [status]);
    }
}

#[test]
fn a_read_ends_when_its_region_goes() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 4 << 20);
    bed.post(&a, &[a.read(&to, &from, 4 << 20).encode()]);
    bed.admin(1, MdDestroy { md: to.index() }).unwrap();
    bed.guests[1].set(to.address((4 << 20) - 1), 7u8);
    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::RemoteAccess]);
    assert_eq!(bed.guests[0].get::<u8>(from.address((4 << 20) - 1)), 0);
}

#[test]
fn total_loss_fails_after_every_attempt_has_timed_out() {
    for (timeout, retry_count) in [(10, 0), (14, 7), (1, 3)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        bed.configure(&a, &b, |modify| {
            (modify.attributes.timeout, modify.attributes.retry_count) = (timeout, retry_count)
        });
        bed.impair(1, |link| link.loss = 100.0);
        let start = bed.now;
        bed.post(&a, &[a.write(&from, &to, 8).encode(); 2]);
        bed.run(1000 * MILLISECOND);
        assert_eq!(bed.statuses(&a), [Status::RetryExceeded, Status::Flushed]);
        assert_eq!(
            bed.now - start,
            (4096 << timeout) * (u64::from(retry_count) + 1)
        );
    }
}

#[test]
fn uc_drops_a_broken_message_whole_and_keeps_its_receive() {
    for lost in 1..=5 {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Uc, LEN.into());
        bed.append(&b, b.receive(&to, LEN.into()));
        bed.lose(PacketKind::Send, lost);
        bed.post(
            &a,
            &[a.send(&from, LEN).encode(), a.send(&from, LEN - 1).encode()],
        );
        bed.run(0);
        assert_eq!(bed.statuses(&a), [Status::Success; 2]);
        let [Event::Target(event)] = bed.events(&b)[..] else {
            panic!("not one receive")
        };
        assert_eq!((event.status, event.mlength), (Status::Success, LEN - 1));
    }
}

#[test]
fn an_ru_message_that_stops_half_way_gives_its_receive_back() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ru, 4 << 20);
    let other = bed.pair(a.job, b.job, Transport::Ru).0;
    bed.append(&b, b.receive(&to, 4 << 20));
    bed.post(&a, &addressed(a.send(&from, 4 << 20), b.address()));
    bed.modify(&a, PteState::Reset, Default::default());
    let send = addressed(other.send(&from, 8), b.address());
    assert_eq!(bed.execute(&other, &send).0, Status::RnrRetryExceeded);
    bed.advance(10_000 * MILLISECOND);
    assert_eq!(bed.execute(&other, &send), DONE);
}

#[test]
fn an_ru_responder_remembers_a_message_for_as_long_as_it_may_be_retried() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ru, 8);
    let other = bed.pair(a.job, b.job, Transport::Ru).0;
    // 275 s.
    bed.configure(&a, &b, |modify| modify.attributes.timeout = 26);
    bed.push(1, b.tgq, &[b.receive(&to, 8).encode(); 2]);
    bed.lose(PacketKind::Ack, 1);
    bed.post(&a, &addressed(a.send(&from, 8), b.address()));
    bed.run(0);
    bed.advance(270_000 * MILLISECOND);
    let write = addressed(other.write(&from, &to, 8), b.address());
    assert_eq!(bed.execute(&other, &write), DONE);
    bed.run(10_000 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success]);
    assert_eq!(bed.counter(1, Counter::RxDuplicates), 1);
    assert_eq!(bed.events(&b).len(), 1);
}

#[test]
fn a_responder_goes_on_after_a_retry_whose_data_has_gone() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ru, LEN.into());
    bed.lose(PacketKind::Write, 5);
    bed.post(&a, &addressed(a.write(&from, &to, LEN), b.address()));
    bed.run(0);
    bed.fabric
        .memory(0)
        .unmap(from.address(i64::from(LEN) - 1) / PAGE * PAGE, PAGE);
    bed.run(50 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::LocalProtection]);
    assert_eq!(
        bed.execute(&a, &addressed(a.write(&from, &to, 8), b.address())),
        DONE
    );
}
