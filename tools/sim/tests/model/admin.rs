// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin queue, the lifetimes of objects, and injected faults.

use cxi_sim::nic::{Fault, LIMITS};
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::{Attribute, Layout};
use cxi_sim::proto::mad;
use cxi_sim::proto::mad::attribute::{id, PortInfo};
use cxi_sim::proto::port::PortSet;
use cxi_sim::proto::regs;
use cxi_sim::subnet::MadPacket;

use crate::bed::*;

#[test]
fn an_object_outlasts_its_users_and_then_leaves_nothing() {
    let Link { mut bed, b, to, .. } = link(Transport::Rc, 8);
    let (index, job) = (b.index, b.job.index);
    bed.append(&b, b.region(&to));
    let steps: [(Opcode, u64); 7] = [
        (Opcode::CmdqDestroy, (2 * index).into()),
        (Opcode::CmdqDestroy, (2 * index + 1).into()),
        (Opcode::PteDestroy, index.into()),
        (Opcode::MdDestroy, to.index().into()),
        (Opcode::DomainDestroy, job.into()),
        (Opcode::EqDestroy, index.into()),
        (Opcode::GroupDestroy, job.into()),
    ];
    let mut destroy = |step: usize| {
        bed.submit(1, steps[step].0 as u8, [steps[step].1; 15]);
        bed.reply(1).unwrap()
    };
    for (step, still_needed) in [(0, 2), (1, 2), (2, 5), (3, 4), (4, 6), (5, 6)] {
        assert_eq!(
            [destroy(still_needed), destroy(step), destroy(step)],
            [AdminStatus::Busy, AdminStatus::Ok, AdminStatus::NotFound]
        );
    }
    assert_eq!(destroy(6), AdminStatus::Ok);
    assert!(Counter::ALL
        .iter()
        .all(|counter| bed.counter(1, *counter) == 0
            || !counter.name().to_bytes().ends_with(b"_in_use")));
}

#[test]
fn bad_commands_are_refused_and_change_nothing() {
    let Link { mut bed, b, to, .. } = link(Transport::Rc, 8);
    let other = bed.job(1, 43);
    let mr = bed.describe(b.job, 5, 8).create;
    let pte = PteCreate {
        pte: 99,
        domain: b.job.index,
        endpoint: 99,
        ..Default::default()
    };
    let before = bed.fabric.counters(1);
    for (create, status) in [
        (MdCreate { wire_key: 42, ..mr }, AdminStatus::Invalid),
        (
            MdCreate {
                wire_key: (5 << 16) | 43,
                ..mr
            },
            AdminStatus::Denied,
        ),
        (
            MdCreate {
                wire_key: to.create.wire_key,
                ..mr
            },
            AdminStatus::Exists,
        ),
        (
            MdCreate {
                lkey: to.create.lkey,
                ..mr
            },
            AdminStatus::Exists,
        ),
        (
            MdCreate {
                lkey: LIMITS.mds << 8,
                ..mr
            },
            AdminStatus::Invalid,
        ),
        (
            MdCreate {
                length: 512 * PAGE,
                ..mr
            },
            AdminStatus::Invalid,
        ),
        (
            MdCreate {
                base: u64::MAX - 6,
                ..mr
            },
            AdminStatus::Invalid,
        ),
        (
            MdCreate {
                replace: true,
                ..mr
            },
            AdminStatus::NotFound,
        ),
    ] {
        assert_eq!(bed.admin(1, create), Err(status), "{create:?}");
    }
    for (create, status) in [
        (
            PteCreate {
                endpoint: b.endpoint(),
                ..pte
            },
            AdminStatus::Exists,
        ),
        (PteCreate { endpoint: 1, ..pte }, AdminStatus::Invalid),
        (
            PteCreate {
                endpoint: 1,
                transport: Transport::Gsi,
                ..pte
            },
            AdminStatus::Denied,
        ),
        (
            PteCreate {
                domain: other.index,
                eq: b.index,
                ..pte
            },
            AdminStatus::Denied,
        ),
        (
            PteCreate {
                shared: b.index,
                ..pte
            },
            AdminStatus::Invalid,
        ),
        (
            PteCreate {
                receives: 65537,
                ..pte
            },
            AdminStatus::Invalid,
        ),
        (
            PteCreate {
                pte: LIMITS.ptes as u16,
                ..pte
            },
            AdminStatus::Invalid,
        ),
    ] {
        assert_eq!(bed.admin(1, create), Err(status), "{create:?}");
    }
    bed.submit(1, 0xee, [0; 15]);
    assert_eq!(
        (bed.reply(1), bed.fabric.counters(1)),
        (Some(AdminStatus::Unsupported), before)
    );
}

#[test]
fn list_entries_run_out_when_they_are_reserved() {
    let mut bed = Bed::new(1);
    let domain = bed.job(0, 1).index;
    let create = |pte: u16| PteCreate {
        pte,
        domain,
        transport: Transport::Shared,
        receives: 1 << 16,
        ..Default::default()
    };
    let created = (1..)
        .take_while(|pte| bed.admin(0, create(*pte)).is_ok())
        .count();
    assert_eq!(
        (created << 16, bed.reply(0)),
        (LIMITS.les as usize, Some(AdminStatus::NoSpace))
    );
}

#[test]
fn memory_that_the_iommu_has_unmapped_is_not_touched() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 2 * PAGE);
    bed.fill(&from, &[1; 8192]);
    bed.fabric
        .memory(1)
        .unmap(to.address(5000) / PAGE * PAGE, PAGE);
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, 4000).encode()]), DONE);
    assert_eq!(
        bed.execute(&a, &[a.write(&from, &to, 8192).encode()]),
        (Status::RemoteAccess, ReturnCode::NoTranslation)
    );
    assert_eq!(bed.contents(&to, 8192)[4072..], [0; 4120]);
}

#[test]
fn injected_faults_do_what_they_say() {
    let mut bed = Bed::new(1);
    let create = |bed: &mut Bed, group: u16| {
        bed.submit(
            0,
            Opcode::GroupCreate as u8,
            GroupCreate {
                group,
                privileged: false,
            }
            .encode(),
        );
        (bed.reply(0), bed.counter(0, Counter::GroupsInUse))
    };
    bed.fabric.inject(0, Fault::AdminLate { milliseconds: 5 });
    assert_eq!(create(&mut bed, 1), (None, 0));
    bed.run(5 * MILLISECOND);
    assert_eq!(bed.reply(0), Some(AdminStatus::Ok));
    bed.fabric.inject(0, Fault::AdminLate { milliseconds: 5 });
    assert_eq!(create(&mut bed, 1), (None, 1));
    bed.fabric.inject(0, Fault::Clear);
    bed.run(0);
    assert!(bed.reply(0).is_some());
    for (fault, group, expected) in [
        (Fault::AdminMissing, 2, (None, 2)),
        (Fault::AdminWrong, 3, (None, 3)),
        (
            Fault::AdminRefuse { nth: 1 },
            4,
            (Some(AdminStatus::NoSpace), 3),
        ),
        (Fault::Fatal, 4, (None, 3)),
    ] {
        bed.fabric.inject(0, fault);
        assert_eq!(create(&mut bed, group), expected, "{fault:?}");
    }
    assert_ne!(
        bed.fabric.read_register(0, regs::STATUS) & regs::STATUS_FATAL,
        0
    );
    bed.fabric.write_register(0, regs::RESET, 1, bed.now);
    assert_eq!(
        (
            bed.fabric.read_register(0, regs::STATUS),
            bed.counter(0, Counter::GroupsInUse)
        ),
        (regs::STATUS_READY, 0)
    );
    bed.fabric.inject(0, Fault::AllOnes);
    assert_eq!(bed.fabric.read_register(0, regs::MAGIC), u32::MAX);
}

#[test]
fn a_late_command_that_bounces_the_link_is_trapped() {
    let mut bed = Bed::new(1);
    let mut mad = [0; mad::SIZE];
    let header = mad::Header {
        base_version: mad::VERSION,
        class: mad::class::SUBNET,
        class_version: mad::VERSION,
        method: mad::method::SET,
        attribute: id::PORT_INFO,
        ..Default::default()
    };
    let info = PortInfo {
        lid: 2,
        sm_lid: 1,
        neighbor_mtu: 5,
        ..Default::default()
    };
    Attribute::encode(&header, &mut mad);
    Attribute::encode(&info, &mut mad[mad::DATA..]);
    let packet = MadPacket {
        slid: 1,
        dlid: 2,
        sl: 0,
        pkey: 0xffff,
        source_qp: 0,
        dest_qp: 0,
        mad,
    };
    bed.tell_switch(0, packet);

    let bounce = PortSet {
        set_state: true,
        ..Default::default()
    };
    bed.fabric.inject(0, Fault::AdminLate { milliseconds: 5 });
    bed.submit(0, Opcode::PortSet as u8, bounce.encode());
    bed.run(100 * MILLISECOND);
    // The response to the Set, and the trap.
    assert_eq!(bed.fabric.subnet().port(0).counters.unicast_rcv_packets, 2);
}
