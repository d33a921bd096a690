// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Event rings and notifications.

use std::sync::atomic::Ordering;

use cxi_sim::nic::{Fault, FuzzTarget};
use cxi_sim::proto::admin::{
    AdminStatus, DomainRevoke, EqResize, PteState, TrafficClass, Transport,
};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::ring::eq;

use crate::bed::*;

#[test]
fn each_arming_gives_one_notification() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    for (arming, solicited, notified) in [
        (None, true, false),
        (Some(eq::ARM_SOLICITED), false, false),
        (None, true, true),
        (None, true, false),
        (Some(eq::ARM_ANY), false, true),
        (None, false, false),
    ] {
        if let Some(word) = arming {
            bed.guests[1].set(b.eq + word as u64, 1u32);
        }
        bed.append(&b, b.receive(&to, 8));
        let before = bed.guests[1].interrupts.load(Ordering::Relaxed);
        assert_eq!(
            bed.execute(
                &a,
                &[DmaCommand {
                    solicited,
                    ..a.send(&from, 8)
                }
                .encode()]
            ),
            DONE
        );
        assert_eq!(
            bed.notifications(1),
            vec![(NotificationKind::Completion, b.index); notified.into()]
        );
        assert_eq!(
            bed.guests[1].interrupts.load(Ordering::Relaxed) - before,
            u32::from(notified)
        );
    }
}

#[test]
fn a_ring_holds_its_depth_and_one_more_overruns_it() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    for count in 1..=SLOTS - 1 {
        assert_eq!(bed.notifications(0), [], "after {count} events");
        bed.post(&a, &[a.write(&from, &to, 8).encode()]);
        bed.run(0);
    }
    assert_eq!(
        bed.notifications(0),
        [
            (NotificationKind::EqOverrun, a.index),
            (NotificationKind::PteFatal, a.index)
        ]
    );
    assert_eq!(
        (bed.statuses(&a), bed.state(&a)),
        (vec![Status::Success; SLOTS as usize - 2], PteState::Error)
    );
}

#[test]
fn resizing_keeps_unread_events_in_order() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    let write = |user_ptr| {
        DmaCommand {
            user_ptr,
            ..a.write(&from, &to, 8)
        }
        .encode()
    };
    for _ in 0..SLOTS - 3 {
        bed.execute(&a, &[write(0)]);
    }
    bed.post(&a, &[1, 2, 3, 4].map(write));
    let moved = Qp {
        eq: bed.guests[0].alloc(PAGE),
        ..a
    };
    assert_eq!(
        bed.admin(
            0,
            EqResize {
                eq: a.index,
                ring: contiguous(moved.eq, 5)
            }
        ),
        Err(AdminStatus::Invalid)
    );
    bed.admin(
        0,
        EqResize {
            eq: a.index,
            ring: contiguous(moved.eq, SLOTS),
        },
    )
    .unwrap();
    bed.post(&a, &[write(5)]);
    bed.run(0);
    let pointers = bed.events(&moved).into_iter().map(|event| {
        if let Event::Initiator(event) = event {
            event.user_ptr
        } else {
            0
        }
    });
    assert_eq!(pointers.collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
}

#[test]
fn a_full_notification_queue_loses_nothing() {
    let mut bed = Bed::new(1);
    let job = bed.job(0, 1);
    let expected: Vec<_> = (0..3 * NQ_ENTRIES)
        .map(|_| (NotificationKind::PteFatal, bed.qp(job, Transport::Rc).index))
        .collect();
    bed.admin(0, DomainRevoke { domain: job.index }).unwrap();
    let mut seen = Vec::new();
    for _ in 0..4 {
        seen.extend(bed.notifications(0));
        bed.run(MILLISECOND);
    }
    assert_eq!((seen, bed.fabric.deadline()), (expected, None));
}

#[test]
fn a_notification_waits_for_a_nic_that_has_left_the_bus() {
    let mut bed = Bed::new(1);
    bed.fabric.inject(0, Fault::AllOnes);
    bed.fabric.subnet_mut().set_cable(0, false);
    bed.run(10 * MILLISECOND);
    let raised = |bed: &Bed| bed.guests[0].interrupts.load(Ordering::Relaxed);
    assert_eq!((raised(&bed), bed.fabric.deadline()), (0, None));
    bed.fabric.inject(0, Fault::Clear);
    bed.run(MILLISECOND);
    assert_eq!(raised(&bed), 1);
}

#[test]
fn the_fuzzer_corrupts_the_send_completions_of_the_kernel_only() {
    for privileged in [false, true] {
        let mut bed = Bed::new(2);
        let left = bed.job_with(0, 42, privileged, TrafficClass::BestEffort);
        let right = bed.job(1, 42);
        let (a, b) = bed.pair(left, right, Transport::Rc);
        let (from, to) = (bed.register(left, 0x111, 8), bed.register(right, 0x222, 8));
        let fault = Fault::Fuzz {
            reports: FuzzTarget::Events,
            one_in: 1,
            seed: 1,
        };
        bed.fabric.inject(0, fault);
        // One corruption may hit only a field that is not compared here.
        let intact = (0..16).all(|_| {
            bed.append(&b, b.receive(&to, 8));
            bed.post(&a, &[a.send(&from, 8).encode()]);
            bed.run(50 * MILLISECOND);
            matches!(bed.events(&a)[..], [Event::Initiator(event)]
                if (event.status, event.mlength, event.pte) == (Status::Success, 8, a.index))
        });
        assert_eq!(intact, !privileged);
    }
}
