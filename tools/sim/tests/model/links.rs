// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Links: their delay, rate, loss and corruption, and their credits.

use std::num::NonZeroU64;

use cxi_sim::link::PacketKind;
use cxi_sim::packet::{Header, Kind};
use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::Status;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;

use crate::bed::*;

const MBIT: u64 = 1_000_000;

/// Connects a QP of `a`'s job to a new job on `nic`, with no ACK timeout. Returns it, and a region
/// there.
fn connect(bed: &mut Bed, job: Job, nic: usize, transport: Transport, sl: u8) -> (Qp, Mr) {
    let other = bed.job(nic, 42);
    let (a, b) = bed.pair(job, other, transport);
    bed.configure(&a, &b, |modify| {
        (modify.attributes.timeout, modify.attributes.av.sl) = (0, sl)
    });
    (a, bed.register(other, 1, 8 << 20))
}

/// Returns a test bed of three NICs, and a job and a region on the first.
fn three() -> (Bed, Job, Mr) {
    let mut bed = Bed::new(3);
    let job = bed.job(0, 42);
    let mr = bed.register(job, 1, 8 << 20);
    (bed, job, mr)
}

#[test]
fn the_delays_of_both_links_count_in_both_directions() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    bed.impair(0, |link| link.delay = 300_000);
    bed.impair(1, |link| link.delay = 700_000);
    let start = bed.now;
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
    assert_eq!(bed.now - start, 2 * MILLISECOND);
}

#[test]
fn a_link_carries_its_rate_whatever_its_delay() {
    for (link, delay, reads) in [(0, 0, false), (1, 0, true), (1, 20, false), (0, 20, true)] {
        let (mut bed, job, mr) = three();
        let (qp, remote) = connect(&mut bed, job, 1, Transport::Rc, 0);
        bed.impair(link, |link| link.rate = NonZeroU64::new(1000 * MBIT));
        bed.impair(0, |link| link.delay = delay * MILLISECOND);
        let request = match reads {
            true => qp.read(&remote, &mr, 8 << 20),
            false => qp.write(&mr, &remote, 8 << 20),
        };
        let start = bed.now;
        bed.post(&qp, &[request.encode()]);
        bed.run(1000 * MILLISECOND);
        assert_eq!(bed.statuses(&qp), [Status::Success]);
        // 2,048 packets of 4,120 bytes, at 8 ns a byte.
        let time = bed.now - start - 2 * delay * MILLISECOND;
        assert!(time.abs_diff(2048 * 4120 * 8) < 2000, "{time}");
    }
}

#[test]
fn a_slow_link_holds_little_and_slows_only_its_own_senders() {
    let (mut bed, job, mr) = three();
    let (flood, slow) = connect(&mut bed, job, 1, Transport::Uc, 0);
    let (other, fast) = connect(&mut bed, job, 2, Transport::Rc, 0);
    bed.impair(1, |link| link.rate = NonZeroU64::new(MBIT));
    bed.post(&flood, &[flood.write(&mr, &slow, 8 << 20).encode(); 4]);
    for _ in 0..10 {
        bed.advance(100 * MILLISECOND);
        let received = bed.fabric.subnet().port(1).counters.rcv_bytes;
        let waiting = bed.peer_counters(1).xmit_bytes - received;
        assert!(waiting < 2 * 4136, "{waiting}");
        bed.post(&other, &[other.write(&mr, &fast, 1 << 20).encode()]);
        bed.run(0);
        assert_eq!(bed.statuses(&other), [Status::Success]);
    }
    for waited in [bed.fabric.subnet().port(0).counters, bed.peer_counters(1)] {
        assert!(
            (850_000..=1_000_000).contains(&waited.xmit_wait),
            "{waited:?}"
        );
    }
    assert_eq!(bed.peer_counters(2).xmit_wait, 0);

    bed.impair(1, |link| *link = Default::default());
    bed.run(100 * MILLISECOND);
    assert_eq!(bed.statuses(&flood), [Status::Success; 4]);
    assert_eq!(bed.counter(1, Counter::RxMessages), 4);
}

#[test]
fn a_long_link_holds_no_more_than_its_limit() {
    let (mut bed, job, mr) = three();
    let (flood, remote) = connect(&mut bed, job, 1, Transport::Uc, 0);
    bed.impair(1, |link| link.delay = 1000 * MILLISECOND);
    bed.post(&flood, &[flood.write(&mr, &remote, 8 << 20).encode(); 12]);
    bed.advance(999 * MILLISECOND);
    let sent = bed.fabric.subnet().port(0).counters.xmit_bytes;
    assert!(sent.abs_diff(64 << 20) < 8192, "{sent}");
}

#[test]
fn senders_share_a_lane_in_turn_and_another_lane_has_its_own_credits() {
    let (mut bed, job, mr) = three();
    bed.impair(1, |link| link.rate = NonZeroU64::new(10 * MBIT));
    let flows = [0, 0, 0].map(|sl| connect(&mut bed, job, 1, Transport::Rc, sl));
    let (other, remote) = connect(&mut bed, job, 1, Transport::Rc, 1);
    let recording = bed.record();
    for (qp, remote) in &flows {
        bed.post(qp, &[qp.write(&mr, remote, 8 << 20).encode()]);
    }
    bed.advance(1000 * MILLISECOND);
    let headers = recording.headers();
    let sent = flows.map(|(qp, _)| {
        let is_ours = |it: &&Header| it.kind == Kind::Write && it.dest_qp == qp.endpoint() + 1;
        headers.iter().filter(is_ours).count()
    });
    assert!(
        sent.iter().all(|count| (95..110).contains(count)),
        "{sent:?}"
    );
    bed.post(&other, &[other.write(&mr, &remote, 8).encode()]);
    bed.run(0);
    assert_eq!(recording.headers().pop().map(|it| it.sl), Some(1));
}

#[test]
fn packets_keep_their_order_when_a_delay_is_taken_away() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    bed.impair(0, |link| link.delay = MILLISECOND);
    bed.post(&a, &[a.write(&from, &to, 8).encode()]);
    bed.advance(1000);
    bed.impair(0, |link| *link = Default::default());
    bed.post(&a, &[a.write(&from, &to, 8).encode()]);
    bed.run(10 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success; 2]);
    assert_eq!(bed.counter(1, Counter::RxSequenceErrors), 0);
}

#[test]
fn loss_and_corruption_have_their_share_and_their_counters() {
    let counts = |seed| {
        let (mut bed, job, mr) = three();
        let (qp, remote) = connect(&mut bed, job, 1, Transport::Uc, 0);
        bed.impair(1, |link| {
            (link.loss, link.corruption, link.seed) = (10.0, 5.0, seed)
        });
        bed.post(&qp, &[qp.write(&mr, &remote, 8 << 20).encode()]);
        bed.run(0);
        let port = bed.fabric.subnet().port(1);
        let (lost, damaged) = (bed.peer_counters(1).xmit_discards, port.counters.rcv_errors);
        assert_eq!(lost + damaged + port.counters.unicast_rcv_packets, 2048);
        assert_eq!(port.counters.symbol_errors, damaged);
        assert!((160..250).contains(&lost) && (60..125).contains(&damaged));
        (lost, damaged)
    };
    assert!(counts(1) == counts(1) && counts(1) != counts(2));
}

#[test]
fn a_scripted_drop_takes_only_the_nth_of_its_kind() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ud, 64);
    bed.push(1, b.tgq, &[b.receive(&to, 64).encode(); 4]);
    bed.lose(PacketKind::Ack, 1);
    bed.lose(PacketKind::Datagram, 3);
    let arrived = [(); 4].map(|()| {
        bed.execute(&a, &addressed(a.send(&from, 8), b.address()));
        bed.events(&b).len()
    });
    assert_eq!(
        (arrived, bed.fabric.link(1).drops().len()),
        ([1, 1, 0, 1], 1)
    );
}

#[test]
fn a_long_link_delays_nobody_who_shares_only_a_slow_one_with_it() {
    for towards in [false, true] {
        let (mut bed, job, mr) = three();
        let (near, far) = if towards { (2, 1) } else { (1, 2) };
        let sender = bed.job(near, 42);
        let data = bed.register(sender, 9, 8 << 20);
        let (stream, sink) = connect(&mut bed, sender, far, Transport::Uc, 0);
        let (qp, remote) = connect(&mut bed, job, 2, Transport::Rc, 0);
        bed.impair(1, |link| link.delay = 1000 * MILLISECOND);
        bed.impair(2, |link| link.rate = NonZeroU64::new(100 * MBIT));
        bed.post(&stream, &[stream.write(&data, &sink, 8 << 20).encode(); 4]);
        for _ in 0..30 {
            bed.post(&qp, &[qp.write(&mr, &remote, 8).encode()]);
            bed.advance(50 * MILLISECOND);
            assert_eq!(bed.statuses(&qp), [Status::Success]);
        }
    }
}

#[test]
fn a_sender_that_needs_two_busy_lanes_gets_its_turns() {
    let (mut bed, job, mr) = three();
    let third = bed.job(2, 42);
    let data = bed.register(third, 9, 8 << 20);
    let streams = [
        (connect(&mut bed, job, 2, Transport::Uc, 0), mr),
        (connect(&mut bed, third, 1, Transport::Uc, 0), data),
    ];
    let (qp, remote) = connect(&mut bed, job, 1, Transport::Uc, 0);
    bed.impair(0, |link| link.rate = NonZeroU64::new(10 * MBIT));
    bed.impair(1, |link| link.rate = NonZeroU64::new(7 * MBIT));
    for ((stream, sink), source) in &streams {
        bed.post(stream, &[stream.write(source, sink, 8 << 20).encode()]);
    }
    bed.advance(20 * MILLISECOND);
    bed.post(&qp, &[qp.write(&mr, &remote, 40 * PAGE as u32).encode()]);
    bed.advance(1000 * MILLISECOND);
    assert_eq!(bed.statuses(&qp), [Status::Success]);
}

#[test]
fn clearing_a_link_delivers_what_is_on_it() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Uc, PAGE);
    bed.push(1, b.tgq, &[b.receive(&to, PAGE).encode(); 3]);
    bed.impair(1, |link| {
        (link.delay, link.rate) = (60_000 * MILLISECOND, NonZeroU64::new(1000))
    });
    bed.post(&a, &[a.send(&from, PAGE as u32).encode(); 3]);
    bed.advance(MILLISECOND);
    bed.impair(1, |link| *link = Default::default());
    bed.run(0);
    assert_eq!(bed.statuses(&b), [Status::Success; 3]);
}

#[test]
fn data_that_cannot_be_read_fails_its_own_request_on_any_link() {
    for impaired in [None, Some(0), Some(1)] {
        let Link {
            mut bed,
            a,
            from,
            to,
            ..
        } = link(Transport::Rc, 4 * PAGE);
        if let Some(nic) = impaired {
            bed.impair(nic, |link| link.rate = NonZeroU64::new(100 * MBIT));
        }
        let third_page = from.address(2 * PAGE as i64) / PAGE * PAGE;
        bed.fabric.memory(0).unmap(third_page, PAGE);
        bed.post(
            &a,
            &[8, 4 * PAGE as u32].map(|len| a.write(&from, &to, len).encode()),
        );
        bed.run(50 * MILLISECOND);
        assert_eq!(bed.statuses(&a), [Status::Success, Status::LocalProtection]);
    }
}
