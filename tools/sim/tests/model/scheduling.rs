// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Doorbells, sleep and fairness.

use cxi_sim::nic::POLL_TIME;
use cxi_sim::proto::admin::{
    PteAttributes, PteModify, PteQuery, PteState, TrafficClass, Transport,
};
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::regs::doorbell;
use cxi_sim::proto::ring::cmdq;

use crate::bed::*;

#[test]
fn only_the_first_request_after_a_pause_needs_a_wake_up() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    for pauses in 1..=2 {
        for _ in 0..100 {
            assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
            bed.now += POLL_TIME - 1;
            bed.run(0);
        }
        assert_eq!(bed.counter(0, Counter::Wakeups), pauses);
        bed.now += 1;
        bed.run(0);
        assert_eq!(bed.guests[0].doorbell_state(a.job.index), doorbell::ASLEEP);
        assert_eq!(
            (bed.fabric.is_polling(), bed.fabric.deadline()),
            (false, None)
        );
    }
    bed.fabric.reset(0);
    assert_eq!(bed.guests[0].doorbell_state(a.job.index), 0);
}

#[test]
fn a_small_request_waits_for_no_large_one() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8 << 20);
    let (c, _) = bed.pair(a.job, b.job, Transport::Rc);
    bed.post(&a, &[a.write(&from, &to, 8 << 20).encode()]);
    bed.fabric.poll(bed.now);
    bed.post(&c, &[c.write(&from, &to, 8).encode()]);
    bed.fabric.poll(bed.now);
    assert_eq!(
        (bed.statuses(&c), bed.statuses(&a)),
        (vec![Status::Success], vec![])
    );
}

#[test]
fn a_long_message_alone_has_32_times_the_turns_of_the_traffic_class() {
    for (class, turns) in [
        (TrafficClass::BestEffort, 4),
        (TrafficClass::BulkData, 2),
        (TrafficClass::DedicatedAccess, 1),
    ] {
        let Link { mut bed, b, to, .. } = link(Transport::Rc, 4 << 20);
        let job = bed.job_with(0, 42, false, class);
        let ((a, _), from) = (
            bed.pair(job, b.job, Transport::Rc),
            bed.register(job, 5, 4 << 20),
        );
        bed.execute(&a, &[a.write(&from, &to, 8).encode()]);
        bed.post(&a, &[a.write(&from, &to, 4 << 20).encode()]);
        let taken = (1..).find(|_| bed.fabric.poll(bed.now) && !bed.events(&a).is_empty());
        assert_eq!(taken, Some(turns));
    }
}

#[test]
fn searching_a_long_list_takes_from_the_turn() {
    for transport in [Transport::Uc, Transport::Ud] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(transport, 64);
        let a = bed.qp(a.job, transport);
        let b = bed.qp_with(b.job, transport, |create| create.receives = 2048);
        bed.connect(&a, &b);
        let send = match transport {
            Transport::Ud => addressed(a.send(&from, 8), b.address()).to_vec(),
            _ => vec![a.send(&from, 8).encode()],
        };
        let sent_in_a_turn = |bed: &mut Bed| {
            bed.post(&a, &send.repeat(8));
            let mut turns = std::iter::repeat_with(|| {
                bed.fabric.poll(bed.now);
                bed.events(&a).len()
            });
            turns.find(|&sent| sent > 0)
        };
        assert_eq!(sent_in_a_turn(&mut bed), Some(8));

        let mut unmatched = b.receive(&to, 64);
        unmatched.match_id = 0x7fff;
        for _ in 0..2048 {
            assert_eq!(bed.append(&b, unmatched), ReturnCode::Ok);
        }
        // Each search costs as much as moving 64 KiB.
        assert_eq!(sent_in_a_turn(&mut bed), Some(2));
    }
}

#[test]
fn a_search_that_exceeds_its_turn_takes_from_the_next_ones() {
    // Returns how many attempts a SEND makes in 64 turns, if no timer holds it back.
    let attempts = |receives: u32| {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 64);
        let a = bed.qp(a.job, Transport::Rc);
        let b = bed.qp_with(b.job, Transport::Rc, |create| create.receives = receives);
        bed.connect(&a, &b);
        let for_ever = PteAttributes {
            rnr_retry: 7,
            ..Qp::attributes(&b)
        };
        bed.modify(&a, PteState::ReadyToSend, for_ever);
        let mut unmatched = b.receive(&to, 64);
        unmatched.match_id = 0x7fff;
        for _ in 0..receives {
            assert_eq!(bed.append(&b, unmatched), ReturnCode::Ok);
        }
        bed.post(&a, &[a.send(&from, 8).encode()]);
        let before = bed.counter(1, Counter::RxNoReceive);
        for _ in 0..64 {
            bed.now += 10 * MILLISECOND;
            bed.fabric.poll(bed.now);
        }
        bed.counter(1, Counter::RxNoReceive) - before
    };
    // A turn alone pays for 4,096 comparisons.
    assert_eq!([1, 16_384, 32_768].map(attempts), [64, 16, 8]);
}

#[test]
fn draining_finishes_one_request_and_starts_no_other() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8 << 20);
    bed.post(&a, &[a.write(&from, &to, 8 << 20).encode(); 2]);
    let attributes = Qp::attributes(&b);
    bed.admin(
        0,
        PteModify {
            pte: a.index,
            state: PteState::Drained,
            notify_drained: true,
            attributes,
            ..Default::default()
        },
    )
    .unwrap();
    assert!(bed.admin(0, PteQuery { pte: a.index }).unwrap().draining);
    bed.run(0);
    assert_eq!(
        (bed.statuses(&a), bed.notifications(0)),
        (
            vec![Status::Success],
            vec![(NotificationKind::PteDrained, a.index)]
        )
    );
    bed.modify(&a, PteState::ReadyToSend, attributes);
    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::Success]);
}

#[test]
fn a_write_pointer_outside_the_ring_is_fatal_to_its_pte() {
    for pointer in [0, cmdq::FIRST_SLOT - 1, SLOTS, u32::MAX] {
        let Link { mut bed, a, .. } = link(Transport::Rc, 8);
        bed.guests[0].set(a.txq + cmdq::WR_PTR as u64, pointer);
        bed.ring(a.job, 2 * a.index);
        bed.run(0);
        assert_eq!(
            (bed.notifications(0), bed.state(&a)),
            (vec![(NotificationKind::PteFatal, a.index)], PteState::Error)
        );
    }
}

#[test]
fn an_oversubscribed_host_is_still_reported_after_a_reset() {
    let mut bed = Bed::new(1);
    bed.fabric.set_oversubscribed(true);
    bed.fabric.reset(0);
    bed.start(0);
    let job = bed.job(0, 1);
    bed.ring(job, 1);
    assert_eq!(bed.guests[0].doorbell_word(job.index, doorbell::CROWDED), 1);
}
