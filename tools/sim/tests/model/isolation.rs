// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What keeps one job from another.

use cxi_sim::nic::Fault;
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{HeaderKind, ReturnCode, Status};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::target::TargetCommand;

use crate::bed::*;

#[test]
fn each_rule_of_an_append_has_its_code_and_counter() {
    let Link { mut bed, b, to, .. } = link(Transport::Rc, 64);
    let other = bed.job(1, 43);
    let (their_qp, their_mr) = (
        bed.qp(other, Transport::Rc),
        bed.register(other, to.key.get(), 64),
    );
    let (region, receive) = (b.region(&to), b.receive(&to, 8));
    let refused = ReturnCode::PermViolation;
    for (command, code, counter) in [
        (
            TargetCommand {
                pte: their_qp.index,
                ..region
            },
            refused,
            Counter::CmdNotOwner,
        ),
        (
            TargetCommand {
                match_bits: to.key.bind(other.vni),
                ..region
            },
            refused,
            Counter::AppendWrongVni,
        ),
        (
            TargetCommand {
                match_bits: 43,
                ..receive
            },
            refused,
            Counter::AppendWrongVni,
        ),
        (
            TargetCommand {
                ignore_bits: 1,
                ..receive
            },
            refused,
            Counter::AppendIgnoreBits,
        ),
        (
            TargetCommand {
                ignore_bits: 1 << 63,
                ..region
            },
            refused,
            Counter::AppendIgnoreBits,
        ),
        (
            TargetCommand {
                lkey: their_mr.create.lkey,
                ..region
            },
            refused,
            Counter::CmdNotOwner,
        ),
        (
            TargetCommand {
                match_bits: region.match_bits + (1 << 16),
                ..region
            },
            refused,
            Counter::AppendWrongKey,
        ),
        (
            TargetCommand {
                length: 65,
                ..region
            },
            ReturnCode::AddrOutOfRange,
            Counter::AppendOutOfRange,
        ),
        (
            TargetCommand::unlink(b.index, to.key),
            ReturnCode::EntryNotFound,
            Counter::CmdInvalid,
        ),
    ] {
        let before = bed.counter(1, counter);
        assert_eq!(bed.append(&b, command), code, "{command:?}");
        assert_eq!(bed.counter(1, counter), before + 1, "{command:?}");
    }
    let info = bed.admin(1, PteQuery { pte: b.index }).unwrap();
    assert_eq!(
        (info.state, info.receives, info.regions, bed.events(&b)),
        (PteState::ReadyToSend, 0, 0, vec![])
    );
    assert_eq!(
        [bed.append(&b, region), bed.append(&b, region)],
        [ReturnCode::Ok, ReturnCode::ResourceBusy]
    );
    assert!((0..32).all(|_| bed.append(&b, receive) == ReturnCode::Ok));
    assert_eq!(bed.append(&b, receive), ReturnCode::NoSpace);
}

#[test]
fn another_vni_fails_at_once_and_leaves_the_target_alone() {
    let mut bed = Bed::new(2);
    let (ours, theirs) = (bed.job(0, 42), bed.job(1, 43));
    let (a, b) = bed.pair(ours, theirs, Transport::Rc);
    let (from, to) = (bed.register(ours, 5, 8), bed.register(theirs, 5, 8));
    bed.fill(&from, &[1; 8]);
    let (start, write) = (
        bed.now,
        DmaCommand {
            match_bits: to.key.bind(theirs.vni),
            ..a.write(&from, &to, 8)
        },
    );
    assert_eq!(
        bed.execute(&a, &[write.encode()]),
        (Status::RetryExceeded, ReturnCode::VniNotFound)
    );
    assert_eq!(
        (bed.now, bed.contents(&to, 8), bed.state(&b)),
        (start, vec![0; 8], PteState::ReadyToSend)
    );
    assert_eq!(
        (
            bed.counter(0, Counter::TxVniMismatch),
            bed.counter(1, Counter::RxVniMismatch)
        ),
        (1, 1)
    );
}

#[test]
fn a_connected_pte_accepts_only_its_peer_and_transport() {
    for transport in [Transport::Rc, Transport::Ru] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        let intruder = bed.qp(a.job, transport);
        bed.modify(&intruder, PteState::ReadyToSend, Qp::attributes(&b));
        let slots = addressed(intruder.write(&from, &to, 8), b.address());
        assert_eq!(
            bed.execute(&intruder, &slots),
            (Status::RetryExceeded, ReturnCode::NoMatchingConn)
        );
        assert_eq!(bed.counter(1, Counter::RxWrongPeer), 2);
        assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
    }
}

#[test]
fn anothers_eq_memory_and_doorbell_are_out_of_reach() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ru, 8);
    let other = bed.job(0, 42);
    let (their_qp, their_mr) = (bed.qp(other, Transport::Ru), bed.register(other, 5, 8));
    let write = a.write(&from, &to, 8);
    assert_eq!(
        bed.execute(
            &a,
            &addressed(
                DmaCommand {
                    eq: their_qp.index,
                    ..write
                },
                b.address()
            )
        ),
        (Status::LocalOperation, ReturnCode::PermViolation)
    );
    assert_eq!(
        bed.execute(&a, &addressed(a.write(&their_mr, &to, 8), b.address())),
        (Status::LocalProtection, ReturnCode::InvalidAc)
    );

    bed.push(0, a.txq, &addressed(write, b.address()));
    bed.ring(other, 2 * a.index);
    bed.run(0);
    assert_eq!((bed.events(&a), bed.events(&their_qp)), (vec![], vec![]));
    assert_eq!(bed.execute(&a, &[]), DONE);
}

#[test]
fn deregistration_stops_a_transfer_under_way() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 4 << 20);
    bed.fill(&from, &vec![1; 4 << 20]);
    bed.post(&a, &[a.write(&from, &to, 4 << 20).encode()]);
    bed.admin(1, MdDestroy { md: to.index() }).unwrap();
    let written = bed.contents(&to, 4 << 20);
    assert_eq!((written[0], written[(4 << 20) - 1]), (1, 0));
    assert_eq!(
        bed.execute(&a, &[]),
        (Status::RemoteAccess, ReturnCode::EntryNotFound)
    );
    assert!(bed.contents(&to, 4 << 20) == written);
}

#[test]
fn a_revoked_domain_stays_in_error() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    bed.append(&b, b.receive(&to, 8));
    bed.admin(
        1,
        DomainRevoke {
            domain: b.job.index,
        },
    )
    .unwrap();
    assert_eq!(
        (bed.statuses(&b), bed.notifications(1)),
        (
            vec![Status::Flushed],
            vec![(NotificationKind::PteFatal, b.index)]
        )
    );
    assert_eq!(
        bed.execute(&a, &[a.write(&from, &to, 8).encode()]).0,
        Status::RetryExceeded
    );
    bed.modify(&b, PteState::Reset, PteAttributes::default());
    assert_eq!(
        bed.admin(
            1,
            PteModify {
                pte: b.index,
                state: PteState::Init,
                ..Default::default()
            }
        ),
        Err(AdminStatus::Denied)
    );
    assert_eq!(
        bed.admin(
            1,
            PteCreate {
                pte: 99,
                domain: b.job.index,
                endpoint: 99,
                ..Default::default()
            }
        ),
        Err(AdminStatus::Denied)
    );
}

#[test]
fn partitions_need_one_full_member() {
    for (ours, theirs, talk) in [
        (0x8001, 0x0001, true),
        (0x0001, 0x8001, true),
        (0x0001, 0x0001, false),
        (0x8001, 0x8002, false),
        (0x8000, 0x8000, false),
    ] {
        let Link {
            mut bed,
            a,
            from,
            to,
            ..
        } = link(Transport::Rc, 8);
        bed.fabric.subnet_mut().port_mut(0).pkeys[0] = ours;
        bed.fabric.subnet_mut().port_mut(1).pkeys[0] = theirs;
        assert_eq!(
            bed.execute(&a, &[a.write(&from, &to, 8).encode()]) == DONE,
            talk
        );
        assert_eq!(bed.counter(1, Counter::RxPkeyMismatch) == 0, talk);
    }
}

#[test]
fn a_write_with_immediate_reaches_no_region_that_its_own_matching_unlinked() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let attached = bed.register_with(b.job, 5, 8, |create| create.detached = true);
    assert_eq!(bed.append(&b, b.region(&attached)), ReturnCode::Ok);
    // Nothing is rung, so the device first sees these when it finds no receive.
    let unlink = TargetCommand::unlink(b.index, attached.key);
    bed.push(1, b.tgq, &[unlink.encode(), b.receive(&to, 8).encode()]);
    bed.fill(&from, &[1; 8]);
    let write = DmaCommand {
        header_kind: HeaderKind::Imm32,
        ..a.write(&from, &attached, 8)
    };
    assert_eq!(
        bed.execute(&a, &[write.encode()]),
        (Status::RemoteAccess, ReturnCode::EntryNotFound)
    );
    assert_eq!(bed.contents(&attached, 8), [0; 8]);
}

#[test]
fn a_yield_does_not_look_at_an_eq_whose_index_went_to_another_group() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
    for cmdq in [2 * a.index, 2 * a.index + 1] {
        bed.admin(0, CmdqDestroy { cmdq }).unwrap();
    }
    bed.admin(0, PteDestroy { pte: a.index }).unwrap();
    bed.admin(0, EqDestroy { eq: a.index }).unwrap();

    let other = bed.job_with(0, 43, true, TrafficClass::BestEffort);
    let create = EqCreate {
        eq: a.index,
        group: other.index,
        ring: contiguous(bed.guests[0].alloc(PAGE), SLOTS),
        ..Default::default()
    };
    bed.admin(0, create).unwrap();
    bed.fabric.inject(0, Fault::BadEvents);
    assert_eq!(
        [a.job, other].map(|job| bed.fabric.has_read_all_events(0, job.index.into())),
        [true, false]
    );
}
