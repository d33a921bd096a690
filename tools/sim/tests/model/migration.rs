// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Automatic path migration. The two paths differ in their SL and partition, so a path fails when a
//! port loses its P_Key.

use cxi_sim::link::PacketKind;
use cxi_sim::packet::{Header, Kind};
use cxi_sim::proto::admin::MigrationState::{self, Armed, Migrated, Rearm};
use cxi_sim::proto::admin::{
    AdminStatus, AlternatePath, Empty, PteAttributes, PteModify, PteQuery, PteState, Transport,
};
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::command::{AddressSlot, AddressVector};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind::{PteMigrated, PteMigrationFailed};

use crate::bed::*;
use crate::Random;

/// The P_Keys of every port. Path `n` has the one at index `n`, and SL `n`.
const PKEYS: [u16; 3] = [0xffff, 0x8001, 0x8002];
/// The ACK timeouts of the first path and of the others.
const TIMEOUTS: [u64; 2] = [4096 << 10, 4096 << 8];
const LEN: u32 = 5 * PAGE as u32;

/// Returns path `n` to `peer`.
fn path(peer: &Qp, n: u8) -> AlternatePath {
    AlternatePath {
        av: AddressVector {
            sl: n,
            ..peer.address().av
        },
        pkey_index: n,
        timeout: 8,
    }
}

/// Loads an alternate path into a QP that has `attributes`, and takes it to `Rearm`.
pub fn rearm(bed: &mut Bed, qp: &Qp, attributes: PteAttributes, alternate: AlternatePath) {
    let request = PteModify {
        pte: qp.index,
        keep_state: true,
        attributes,
        set_alternate: true,
        alternate,
        set_migration: true,
        migration: Rearm,
        ..Default::default()
    };
    bed.admin(qp.job.nic, request).unwrap();
}

/// Sets the path migration state of a QP that has `attributes`.
pub fn set_migration(
    bed: &mut Bed,
    qp: &Qp,
    attributes: PteAttributes,
    migration: MigrationState,
) -> Result<Empty, AdminStatus> {
    let request = PteModify {
        pte: qp.index,
        keep_state: true,
        attributes,
        set_migration: true,
        migration,
        ..Default::default()
    };
    bed.admin(qp.job.nic, request)
}

/// Queries the path migration states of QPs.
pub fn migration_states<const N: usize>(bed: &mut Bed, qps: [&Qp; N]) -> [MigrationState; N] {
    qps.map(|qp| {
        bed.admin(qp.job.nic, PteQuery { pte: qp.index })
            .unwrap()
            .migration
    })
}

/// Creates a [`Link`] whose QPs are in `Rearm`, on path 0 with path 1 as their alternate.
fn rearmed(transport: Transport) -> Link {
    let mut link = link(transport, LEN.into());
    for (qp, peer) in [(link.a, link.b), (link.b, link.a)] {
        link.bed.fabric.subnet_mut().port_mut(qp.job.nic).pkeys[..3].copy_from_slice(&PKEYS);
        rearm(&mut link.bed, &qp, Qp::attributes(&peer), path(&peer, 1));
    }
    link
}

/// As [`rearmed`], after a WRITE in each direction has armed both QPs.
fn armed(transport: Transport) -> Link {
    let mut link = rearmed(transport);
    let Link {
        bed,
        a,
        b,
        from,
        to,
    } = &mut link;
    assert_eq!(bed.execute(a, &[a.write(from, to, 8).encode()]), DONE);
    assert_eq!(bed.execute(b, &[b.write(to, from, 8).encode()]), DONE);
    assert_eq!(migration_states(bed, [a, b]), [Armed; 2]);
    link
}

/// Makes path `n` fail: NIC 1 drops what comes by it.
fn fail_path(bed: &mut Bed, n: usize) {
    bed.fabric.subnet_mut().port_mut(1).pkeys[n] = 0;
}

/// Returns the number of the path that each packet took, and its MigReq bit.
fn paths(headers: &[Header]) -> Vec<(u8, bool)> {
    assert!(headers
        .iter()
        .all(|it| it.pkey == PKEYS[usize::from(it.sl)]));
    headers.iter().map(|it| (it.sl, it.mig_req)).collect()
}

#[test]
fn a_qp_is_armed_once_its_peer_has_an_alternate_path() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let (recording, write) = (bed.record(), [a.write(&from, &to, 8).encode()]);
    let exchange = |bed: &mut Bed| {
        assert_eq!(bed.execute(&a, &write), DONE);
        // MigReq is the second bit of the BTH's second byte.
        let bits: Vec<_> = recording
            .packets()
            .iter()
            .map(|it| (it[9] >> 6) & 1)
            .collect();
        (bits, migration_states(bed, [&a, &b]))
    };
    assert_eq!(exchange(&mut bed), (vec![1, 1], [Migrated, Migrated]));
    rearm(&mut bed, &a, Qp::attributes(&b), path(&b, 1));
    assert_eq!(exchange(&mut bed), (vec![0, 1], [Rearm, Migrated]));
    rearm(&mut bed, &b, Qp::attributes(&a), path(&a, 1));
    assert_eq!(exchange(&mut bed), (vec![0, 0], [Armed, Armed]));
    assert!(bed.notifications(0).is_empty() && bed.notifications(1).is_empty());
}

#[test]
fn a_qp_whose_retries_run_out_migrates_and_so_does_its_peer() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    let (recording, start) = (bed.record(), bed.now);
    bed.fill(&from, b"migrated");
    fail_path(&mut bed, 0);
    // The first attempt on the new path is lost too, which takes a new retry and its own timeout.
    bed.lose(PacketKind::Write, 3);
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
    assert_eq!(bed.contents(&to, 8), b"migrated");
    assert_eq!(bed.now - start, 2 * TIMEOUTS[0] + TIMEOUTS[1]);
    assert_eq!(
        paths(&recording.headers()),
        [(0, false), (0, false), (1, true), (1, true), (1, true)]
    );
    for qp in [&a, &b] {
        assert_eq!(migration_states(&mut bed, [qp]), [Migrated]);
        assert_eq!(bed.notifications(qp.job.nic), [(PteMigrated, qp.index)]);
        assert_eq!(bed.counter(qp.job.nic, Counter::PathMigrations), 1);
    }
}

#[test]
fn a_request_fails_if_the_qp_is_not_armed_or_both_paths_have_failed() {
    for (link, state) in [
        (rearmed(Transport::Rc), Rearm),
        (armed(Transport::Rc), Migrated),
    ] {
        let Link {
            mut bed,
            a,
            from,
            to,
            ..
        } = link;
        fail_path(&mut bed, 0);
        if state == Migrated {
            fail_path(&mut bed, 1);
        }
        let (status, _) = bed.execute(&a, &[a.write(&from, &to, 8).encode()]);
        assert_eq!(status, Status::RetryExceeded);
        assert_eq!(migration_states(&mut bed, [&a]), [state]);
    }
}

#[test]
fn what_was_executed_on_the_old_path_is_answered_on_the_new_and_not_executed_again() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    let (inbox, word, old) = (
        bed.register(b.job, 0x333, 8),
        bed.register(b.job, 0x444, 8),
        bed.register(a.job, 0x555, 8),
    );
    let data = Random(1).bytes(LEN as usize);
    bed.fill(&to, &data);
    bed.fill(&word, &5u64.to_le_bytes());
    bed.push(1, b.tgq, &[b.receive(&inbox, 8).encode(); 2]);
    bed.impair(1, |link| link.delay = 1000);
    bed.post(&a, &[a.send(&from, 8).encode()]);
    bed.post(&a, &a.add(&word, &old, 1));
    bed.post(&a, &[a.read(&to, &from, LEN).encode()]);
    // The path fails when all has been executed, and no response has arrived.
    bed.advance(1500);
    assert_eq!(bed.statuses(&b), [Status::Success]);
    for nic in 0..2 {
        bed.fabric.subnet_mut().port_mut(nic).pkeys[0] = 0;
    }

    bed.run(50 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success; 3]);
    assert_eq!(migration_states(&mut bed, [&a, &b]), [Migrated; 2]);
    assert!(bed.events(&b).is_empty() && bed.contents(&from, LEN as usize) == data);
    let words = [&old, &word].map(|mr| bed.contents(mr, 8));
    assert_eq!(words, [5u64.to_le_bytes(), 6u64.to_le_bytes()]);
}

#[test]
fn a_qp_that_follows_its_peer_sends_again_without_waiting_for_its_timeout() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    bed.lose(PacketKind::Write, 1);
    bed.post(&b, &[b.write(&to, &from, 8).encode()]);
    bed.run(0);
    assert!(bed.events(&b).is_empty());

    let start = bed.now;
    set_migration(&mut bed, &a, Qp::attributes(&b), Migrated).unwrap();
    assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
    assert_eq!((bed.statuses(&b), bed.now), (vec![Status::Success], start));
}

#[test]
fn a_response_makes_a_qp_migrate_too() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    // This alternate path has the first one's partition, so that old requests are still accepted.
    for (qp, peer) in [(&a, &b), (&b, &a)] {
        let alternate = AlternatePath {
            pkey_index: 0,
            ..path(peer, 1)
        };
        rearm(&mut bed, qp, Qp::attributes(peer), alternate);
    }
    let write = [a.write(&from, &to, 8).encode()];
    assert_eq!(bed.execute(&a, &write), DONE);
    set_migration(&mut bed, &b, Qp::attributes(&a), Migrated).unwrap();
    assert_eq!(bed.execute(&a, &write), DONE);
    assert_eq!(bed.notifications(0), [(PteMigrated, a.index)]);
}

#[test]
fn responses_that_are_under_way_take_the_new_path() {
    let Link { mut bed, a, b, .. } = armed(Transport::Rc);
    let len = 1 << 20;
    let (source, sink) = (
        bed.register(b.job, 0x333, len),
        bed.register(a.job, 0x444, len),
    );
    let data = Random(2).bytes(len as usize);
    bed.fill(&source, &data);
    let recording = bed.record();
    bed.post(&a, &[a.read(&source, &sink, len as u32).encode()]);
    bed.fabric.poll(bed.now);
    set_migration(&mut bed, &b, Qp::attributes(&a), Migrated).unwrap();
    let before = recording.headers();
    assert!(before.iter().any(|it| it.kind == Kind::ReadResponse) && bed.events(&a).is_empty());

    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::Success]);
    assert!(bed.contents(&sink, len as usize) == data);
    let mut responses = recording.headers();
    responses.retain(|it| it.kind == Kind::ReadResponse);
    assert!(!responses.is_empty() && paths(&responses).iter().all(|it| *it == (1, true)));
}

#[test]
fn the_driver_makes_an_rc_or_uc_qp_migrate() {
    for transport in [Transport::Rc, Transport::Uc] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = armed(transport);
        let recording = bed.record();
        set_migration(&mut bed, &a, Qp::attributes(&b), Migrated).unwrap();
        assert_eq!(bed.notifications(0), [(PteMigrated, a.index)]);
        assert_eq!(bed.execute(&a, &[a.write(&from, &to, 8).encode()]), DONE);
        assert_eq!(bed.notifications(1), [(PteMigrated, b.index)]);
        assert_eq!(bed.execute(&b, &[b.write(&to, &from, 8).encode()]), DONE);
        assert!(paths(&recording.headers())
            .iter()
            .all(|it| *it == (1, true)));
    }
}

#[test]
fn an_xrc_connection_migrates() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = rearmed(Transport::Rc);
    let xrcd = bed.job(1, 42);
    let shared = bed.qp_with(b.job, Transport::Shared, |create| {
        create.xrc_domain = xrcd.index
    });
    let (a, b) = (
        bed.qp(a.job, Transport::XrcInitiator),
        bed.qp(xrcd, Transport::XrcTarget),
    );
    bed.connect(&a, &b);
    for (qp, peer) in [(&a, &b), (&b, &a)] {
        rearm(&mut bed, qp, Qp::attributes(peer), path(peer, 1));
    }
    let address = AddressSlot {
        shared_list: shared.index.into(),
        ..Default::default()
    };
    let write = addressed(a.write(&from, &to, 8), address);
    assert_eq!(bed.execute(&a, &write), DONE);
    assert_eq!(migration_states(&mut bed, [&a, &b]), [Armed; 2]);
    fail_path(&mut bed, 0);
    assert_eq!(bed.execute(&a, &write), DONE);
    assert_eq!(migration_states(&mut bed, [&a, &b]), [Migrated; 2]);
}

#[test]
fn a_new_alternate_path_can_be_armed_after_a_migration() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    let write = [a.write(&from, &to, 8).encode()];
    fail_path(&mut bed, 0);
    assert_eq!(bed.execute(&a, &write), DONE);
    for (qp, peer) in [(&a, &b), (&b, &a)] {
        let AlternatePath {
            av,
            pkey_index,
            timeout,
        } = path(peer, 1);
        let attributes = PteAttributes {
            av,
            pkey_index,
            timeout,
            ..Qp::attributes(peer)
        };
        // The old alternate path is used up.
        assert_eq!(
            set_migration(&mut bed, qp, attributes, Rearm),
            Err(AdminStatus::BadState)
        );
        rearm(&mut bed, qp, attributes, path(peer, 2));
    }
    assert_eq!(bed.execute(&a, &write), DONE);
    let recording = bed.record();
    fail_path(&mut bed, 1);
    assert_eq!(bed.execute(&a, &write), DONE);
    assert_eq!(
        paths(&recording.headers()),
        [(1, false), (1, false), (2, true), (2, true)]
    );
    assert_eq!(bed.notifications(1), [(PteMigrated, b.index); 2]);
}

#[test]
fn attributes_from_before_a_migration_do_not_undo_it() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = armed(Transport::Rc);
    let write = [a.write(&from, &to, 8).encode()];
    let stale = PteModify {
        pte: a.index,
        keep_state: true,
        unless_migrated: true,
        attributes: Qp::attributes(&b),
        ..Default::default()
    };
    assert_eq!(bed.admin(0, stale), Ok(Empty {}));
    fail_path(&mut bed, 0);
    assert_eq!(bed.execute(&a, &write), DONE);
    assert_eq!(bed.admin(0, stale), Err(AdminStatus::BadState));
    assert_eq!(bed.execute(&a, &write), DONE);
}

#[test]
fn a_request_to_migrate_by_another_path_is_dropped_and_reported_once() {
    let changes: [fn(&mut AlternatePath, [u8; 16]); 3] = [
        |path, _| path.av.dlid += 1,
        |path, _| path.pkey_index = 2,
        |path, gid| (path.av.grh, path.av.dgid) = (true, gid),
    ];
    for change in changes {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = armed(Transport::Uc);
        let (mut ours, mut theirs) = (path(&b, 1), path(&a, 1));
        (ours.pkey_index, theirs.pkey_index) = (0, 0);
        change(&mut theirs, bed.gid(0));
        rearm(&mut bed, &a, Qp::attributes(&b), ours);
        rearm(&mut bed, &b, Qp::attributes(&a), theirs);
        let write = [a.write(&from, &to, 8).encode()];
        assert_eq!(bed.execute(&a, &write), DONE);
        assert_eq!(bed.execute(&b, &[b.write(&to, &from, 8).encode()]), DONE);

        set_migration(&mut bed, &a, Qp::attributes(&b), Migrated).unwrap();
        bed.fill(&from, &[1; 8]);
        for _ in 0..100 {
            assert_eq!(bed.execute(&a, &write), DONE);
        }
        assert_eq!(bed.contents(&to, 8), [0; 8]);
        assert_eq!(bed.counter(1, Counter::RxWrongPath), 100);
        assert_eq!(bed.notifications(1), [(PteMigrationFailed, b.index)]);
        assert_eq!(migration_states(&mut bed, [&b]), [Armed]);
    }
}

#[test]
fn the_gids_of_a_global_alternate_path_must_match() {
    for (right, kind) in [(true, PteMigrated), (false, PteMigrationFailed)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = rearmed(Transport::Rc);
        for (qp, peer) in [(&a, &b), (&b, &a)] {
            let mut global = path(peer, 1);
            (global.av.grh, global.av.dgid) = (true, bed.gid(peer.job.nic));
            global.av.dgid[15] ^= u8::from(!right && qp.index == b.index);
            rearm(&mut bed, qp, Qp::attributes(peer), global);
        }
        let write = [a.write(&from, &to, 8).encode()];
        assert_eq!(bed.execute(&a, &write), DONE);
        fail_path(&mut bed, 0);
        assert_eq!(bed.execute(&a, &write) == DONE, right);
        assert_eq!(bed.notifications(1), [(kind, b.index)]);
    }
}

#[test]
fn a_stranger_neither_arms_a_qp_nor_makes_it_migrate() {
    // Its VNI and path, and whether its request to migrate is reported.
    for (vni, n, reported) in [(43, 1, false), (42, 2, false), (42, 1, true)] {
        for state in [Rearm, Armed] {
            let link = if state == Armed { armed } else { rearmed };
            let Link { mut bed, b, to, .. } = link(Transport::Rc);
            let job = bed.job(0, vni);
            let (stranger, from) = (bed.qp(job, Transport::Rc), bed.register(job, 0x333, 8));
            let AlternatePath { av, pkey_index, .. } = path(&b, n);
            let attributes = PteAttributes {
                av,
                pkey_index,
                ..Qp::attributes(&b)
            };
            bed.modify(&stranger, PteState::ReadyToSend, attributes);
            if state == Rearm {
                rearm(&mut bed, &stranger, attributes, path(&b, 0));
            }
            let (status, _) = bed.execute(&stranger, &[stranger.write(&from, &to, 8).encode()]);
            assert_eq!(status, Status::RetryExceeded);
            assert_eq!(migration_states(&mut bed, [&b]), [state]);
            let failure = (reported && state == Armed).then_some((PteMigrationFailed, b.index));
            assert_eq!(bed.notifications(1), Vec::from_iter(failure));
        }
    }
}

#[test]
fn the_answer_of_another_vni_does_not_arm_a_qp() {
    let mut bed = Bed::new(2);
    let (left, right) = (bed.job(0, 42), bed.job(1, 43));
    let ((a, b), from) = (
        bed.pair(left, right, Transport::Rc),
        bed.register(left, 0x111, 8),
    );
    rearm(&mut bed, &a, Qp::attributes(&b), path(&b, 0));
    let result = bed.execute(&a, &[a.send(&from, 8).encode()]);
    assert_eq!(result, (Status::RetryExceeded, ReturnCode::VniNotFound));
    assert_eq!(migration_states(&mut bed, [&a]), [Rearm]);
}

#[test]
fn invalid_paths_and_states_are_refused_and_a_reset_forgets_the_path() {
    let Link { mut bed, a, b, .. } = rearmed(Transport::Rc);
    let attributes = Qp::attributes(&b);
    assert_eq!(
        set_migration(&mut bed, &a, attributes, Armed),
        Err(AdminStatus::Invalid)
    );
    assert_eq!(
        set_migration(&mut bed, &a, attributes, Migrated),
        Err(AdminStatus::BadState)
    );
    let (good, mut bad_pkey, mut bad_gid) = (path(&b, 1), path(&b, 1), path(&b, 1));
    (bad_pkey.pkey_index, bad_gid.av.sgid_index) = (32, 8);
    let [ud, ru] = [Transport::Ud, Transport::Ru].map(|transport| bed.qp(a.job, transport));
    for (qp, alternate) in [(a, bad_pkey), (a, bad_gid), (ud, good), (ru, good)] {
        let request = PteModify {
            pte: qp.index,
            set_alternate: true,
            alternate,
            ..Default::default()
        };
        assert_eq!(bed.admin(0, request), Err(AdminStatus::Invalid));
    }
    assert_eq!(migration_states(&mut bed, [&a]), [Rearm]);

    bed.modify(&a, PteState::Reset, attributes);
    assert_eq!(migration_states(&mut bed, [&a]), [Migrated]);
    assert_eq!(
        set_migration(&mut bed, &a, attributes, Rearm),
        Err(AdminStatus::BadState)
    );
}
