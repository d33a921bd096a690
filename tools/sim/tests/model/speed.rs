// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What the model does only for speed changes no result: the polled admin queue, long turns and the
//! copy thread.

use cxi_sim::memory::CopyThread;
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::regs::{ADMIN_POLL, ADMIN_POLL_TIME};

use crate::bed::*;
use crate::Random;

const MIB: u64 = 1 << 20;

/// Writes the command that creates a resource group, and returns the queue's new tail.
fn write_group_create(bed: &mut Bed, group: u16) -> u32 {
    let request = GroupCreate {
        group,
        privileged: false,
    };
    bed.write_admin(0, Opcode::GroupCreate as u8, request.encode())
}

#[test]
fn the_admin_queue_is_polled_only_on_request_and_for_a_while() {
    let mut bed = Bed::new(1);
    let tail = write_group_create(&mut bed, 1);
    bed.run(0);
    assert_eq!((bed.reply(0), bed.fabric.is_polling()), (None, false));
    bed.write_register(0, ADMIN_POLL, tail);
    assert_eq!(bed.reply(0), Some(AdminStatus::Ok));

    for group in 2..5 {
        bed.advance(ADMIN_POLL_TIME);
        let tail = write_group_create(&mut bed, group);
        bed.run(0);
        assert_eq!(bed.reply(0), Some(AdminStatus::Ok));
        // Run again, the command would give `Exists`.
        for late in [tail - 1, tail] {
            bed.write_register(0, ADMIN_POLL, late);
            assert_eq!(bed.reply(0), Some(AdminStatus::Ok));
        }
    }

    bed.now += ADMIN_POLL_TIME + 1;
    bed.run(0);
    write_group_create(&mut bed, 5);
    bed.run(0);
    assert_eq!((bed.reply(0), bed.fabric.is_polling()), (None, false));
}

#[test]
fn a_polled_admin_command_comes_after_earlier_doorbells() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    let tail = write_group_create(&mut bed, 99);
    bed.write_register(0, ADMIN_POLL, tail);
    let write = a.write(&from, &to, 8).encode();
    assert_eq!(bed.execute(&a, &[write]), DONE);

    bed.post(&a, &[write]);
    let destroy = MdDestroy { md: from.index() };
    bed.write_admin(0, Opcode::MdDestroy as u8, destroy.encode());
    bed.run(0);
    assert_eq!(bed.reply(0), Some(AdminStatus::Ok));
    assert_eq!(bed.statuses(&a), [Status::Success]);
}

#[test]
fn long_messages_keep_long_turns_until_a_short_one_competes() {
    let mut bed = Bed::new(4);
    let flows = [0, 2].map(|nic| bed.flow(nic, nic + 1, Transport::Rc, 0, 4 * MIB));
    let turns = |bed: &mut Bed, other: u64| {
        bed.advance(10 * MILLISECOND);
        for (flow, len) in flows.iter().zip([4 * MIB, other]) {
            let write = flow.qp.write(&flow.from, &flow.to, len as u32);
            bed.post(&flow.qp, &[write.encode()]);
        }
        (1..).find(|_| bed.fabric.poll(bed.now) && !bed.events(&flows[0].qp).is_empty())
    };
    // The first posts wake the doorbell pages, which polls the fabric too.
    turns(&mut bed, 4 * MIB);
    assert_eq!(turns(&mut bed, 4 * MIB), Some(4));
    assert_eq!(turns(&mut bed, 8), Some(1 + 96));
}

#[test]
fn the_copy_thread_moves_the_same_bytes_and_reports_the_same_faults() {
    let copy_thread = CopyThread::start().unwrap();
    copy_thread.set_enabled(true);
    // A region of at most 2 MiB has one table, from which this takes a page away.
    let run = |len: usize, source_hole: Option<u64>, destination_hole: Option<u64>| {
        let Link {
            mut bed,
            a,
            from,
            to,
            ..
        } = link(Transport::Rc, MIB);
        let data = Random(len as u64).bytes(len);
        bed.fill(&from, &data);
        bed.fill(&to, &vec![0xee; len + 1]);
        for (mr, hole) in [(from, source_hole), (to, destination_hole)] {
            if let Some(page) = hole {
                bed.guests[mr.nic].set(mr.create.table.root + page * 8, 0u64);
            }
        }
        let outcome = bed.execute(&a, &[a.write(&from, &to, len as u32).encode()]);
        let arrived = bed.contents(&to, len + 1);
        match outcome {
            (Status::Success, ReturnCode::Ok) => assert!(arrived == [&data[..], &[0xee]].concat()),
            _ => assert_eq!(arrived[len - 1..], [0xee; 2]),
        }
        outcome
    };
    for len in [131_072, 300_001, MIB as usize - 1] {
        assert_eq!(run(len, None, None), DONE);
    }
    for page in [1, 60] {
        for (source, destination) in [(Some(page), None), (None, Some(page))] {
            let outcomes = [false, true].map(|enabled| {
                copy_thread.set_enabled(enabled);
                run(300_001, source, destination)
            });
            assert!(outcomes[0] == outcomes[1] && outcomes[0] != DONE);
        }
    }
}

#[test]
fn a_long_message_does_not_wait_for_a_link_that_only_loses() {
    let mut bed = Bed::new(2);
    let flow = bed.flow(0, 1, Transport::Rc, 0, 4 * MIB);
    bed.impair(1, |link| link.loss = 1e-12);
    let write = flow.qp.write(&flow.from, &flow.to, 4 * MIB as u32);
    bed.post(&flow.qp, &[write.encode()]);
    while bed.statuses(&flow.qp).is_empty() {
        bed.now += 10_000;
        bed.fabric.poll(bed.now);
    }
    assert_eq!(bed.fabric.subnet().port(0).counters.xmit_wait, 0);
}
