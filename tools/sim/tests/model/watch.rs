// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The polling of a TXQ's write pointer just after its turn.

use cxi_sim::proto::admin::{PteState, Transport};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::ring::{cmdq, Slot};

use crate::bed::*;

/// Returns a link whose QP `a` has just completed a WRITE, and that WRITE.
fn after_a_write() -> (Link, [Slot; 1]) {
    let mut link = link(Transport::Rc, 8);
    let write = [link.a.write(&link.from, &link.to, 8).encode()];
    link.bed.post(&link.a, &write);
    link.bed.run(0);
    assert_eq!(link.bed.statuses(&link.a), [Status::Success]);
    (link, write)
}

/// Whether the fabric runs out of work within a few polls.
fn falls_idle(bed: &mut Bed) -> bool {
    (0..8).any(|_| !bed.fabric.poll(bed.now))
}

#[test]
fn a_request_needs_no_doorbell_only_just_after_the_last() {
    for (pause, completions) in [(4_999, 1), (5_000, 0)] {
        let (Link { mut bed, a, .. }, write) = after_a_write();
        bed.now += pause;
        bed.push(0, a.txq, &write);
        bed.run(0);
        assert_eq!(bed.statuses(&a).len(), completions);
        bed.ring(a.job, 2 * a.index);
        bed.run(0);
        assert_eq!(bed.statuses(&a).len(), 1 - completions);
    }
}

#[test]
fn a_watched_queue_holds_up_a_doorbell_for_one_poll() {
    let (Link { mut bed, a, b, .. }, write) = after_a_write();
    let (other, _) = bed.pair(a.job, b.job, Transport::Rc);
    let from = bed.register(a.job, 5, 8);
    let to = bed.register(b.job, 6, 8);
    bed.post(&a, &write);
    bed.run(0);
    bed.post(&other, &[other.write(&from, &to, 8).encode()]);
    for _ in 0..3 {
        bed.post(&a, &write);
        bed.fabric.poll(bed.now);
    }
    assert_eq!(bed.statuses(&other), [Status::Success]);
}

#[test]
fn a_queue_that_may_not_send_is_not_watched() {
    let (Link { mut bed, a, b, .. }, write) = after_a_write();
    bed.modify(&a, PteState::Drained, Qp::attributes(&b));
    bed.post(&a, &write);
    assert!(falls_idle(&mut bed));
    assert_eq!(bed.statuses(&a), []);
}

#[test]
fn a_bad_write_pointer_of_a_watched_queue_is_reported_once() {
    let (Link { mut bed, a, .. }, _) = after_a_write();
    bed.guests[0].set(a.txq + cmdq::WR_PTR as u64, u32::MAX);
    assert!(falls_idle(&mut bed));
    let fatal = (NotificationKind::PteFatal, a.index);
    assert_eq!(bed.notifications(0), [fatal]);
}
