// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Page faults that end with their region.

use cxi_sim::proto::admin::{MdCreate, Transport};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::ENTRY_PRESENT;
use cxi_sim::proto::notify::NotificationKind;

use crate::bed::*;

/// Registers two pages on demand, the first of which is absent.
fn absent_region(bed: &mut Bed, job: Job) -> Mr {
    let mr = bed.register_with(job, 0x333, 2 * PAGE, |it| it.table.on_demand = true);
    let (guest, entry) = (&bed.guests[job.nic], mr.create.table.root);
    guest.set(entry, guest.get::<u64>(entry) & !ENTRY_PRESENT);
    mr
}

/// Returns the command that replaces an MD by `create`.
fn replacing(create: MdCreate) -> MdCreate {
    MdCreate {
        replace: true,
        ..create
    }
}

#[test]
fn faults_that_have_ended_leave_no_backlog_of_notifications() {
    let Link { mut bed, a, to, .. } = link(Transport::Rc, 64);
    let from = absent_region(&mut bed, a.job);
    bed.post(&a, &[a.write(&from, &to, 8).encode()]);
    let rounds = 4 * u64::from(NQ_ENTRIES);
    for _ in 0..rounds {
        bed.admin(0, replacing(from.create)).unwrap();
        bed.run(MILLISECOND);
    }
    assert_eq!(bed.counter(0, Counter::PageFaults), 1 + rounds);
    // The queue was full. Behind it waits only the fault that has not ended.
    bed.notifications(0);
    bed.run(10 * MILLISECOND);
    assert_eq!(
        bed.notifications(0),
        [(NotificationKind::PageFault, a.index)]
    );
}

#[test]
fn a_waiting_datagram_goes_to_the_region_that_replaces_its_own() {
    let Link {
        mut bed,
        a,
        b,
        from,
        ..
    } = link(Transport::Ud, 64);
    let to = absent_region(&mut bed, b.job);
    bed.fill(&from, b"data");
    bed.append(&b, b.receive(&to, 44));
    let send = addressed(a.send(&from, 4), b.address());
    assert_eq!(bed.execute(&a, &send), DONE);
    assert_eq!(bed.statuses(&b), []);

    let (guest, entry) = (&bed.guests[1], to.create.table.root);
    guest.set(entry, guest.get::<u64>(entry) | ENTRY_PRESENT);
    bed.admin(1, replacing(to.create)).unwrap();
    bed.run(MILLISECOND);
    assert_eq!(bed.statuses(&b), [Status::Success]);
    assert_eq!(&bed.contents(&to, 44)[40..], b"data");
}
