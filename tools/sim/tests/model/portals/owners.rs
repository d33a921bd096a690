// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What keeps processes apart, and what ends with them.

use cxi_sim::proto::account::AccountQuery;
use cxi_sim::proto::admin::AdminStatus;
use cxi_sim::proto::portals::TXQS;

use super::*;

#[test]
fn a_process_reaches_nothing_of_anothers() {
    let (mut bed, mut a, mut b) = pair();
    let mut other = bed.process(1, 43);
    let put = other.transfer(TransferOpcode::Put, other.dma(&b, 8));
    let stolen = DmaCommand {
        local_addr: b.iova(0),
        ..other.dma(&other, 8)
    };
    let stolen = other.transfer(TransferOpcode::Put, stolen);
    let with_their_queue = b.transfer(TransferOpcode::Put, other.dma(&other, 8));
    let to_a = other.transfer(TransferOpcode::Put, other.dma(&a, 8));
    for (slot, outcome) in [
        (put, (EventKind::Ack, ReturnCode::PtlteNotFound)),
        (to_a, (EventKind::Ack, ReturnCode::VniNotFound)),
        (stolen, (EventKind::Ack, ReturnCode::NoTranslation)),
        (
            with_their_queue,
            (EventKind::CommandFailure, ReturnCode::PermViolation),
        ),
    ] {
        bed.transmit(&mut other, &[slot]);
        assert_eq!(bed.outcomes(&mut other), [outcome]);
    }
    bed.target(&mut other, QueueOpcode::Unlink, b.entry());
    assert_eq!(
        bed.outcomes(&mut other),
        [(EventKind::CommandFailure, ReturnCode::PermViolation)]
    );
    assert_eq!(
        (bed.outcomes(&mut a), bed.outcomes(&mut b)),
        (vec![], vec![])
    );
    let refusals = [&other, &b].map(|it| {
        bed.admin(1, AccountQuery { account: it.index })
            .unwrap()
            .refusals
    });
    assert_eq!(refusals, [4, 0]);
}

#[test]
fn memory_that_is_taken_away_during_a_transfer_is_not_touched() {
    for opcode in [TransferOpcode::Put, TransferOpcode::Get] {
        for way in 0..4 {
            let (mut bed, mut a, mut b) = pair();
            bed.impair(1, |link| link.rate = std::num::NonZeroU64::new(100_000_000));
            bed.write_pattern(
                if opcode == TransferOpcode::Put {
                    &a
                } else {
                    &b
                },
                0,
                1 << 17,
                1,
            );
            let slot = a.transfer(opcode, a.dma(&b, 1 << 20));
            bed.transmit(&mut a, &[slot]);
            let translation = |it: &Process| TranslationDestroy {
                translation: it.index.into(),
            };
            match way {
                0 => bed.admin(0, translation(&a)),
                1 => bed.admin(1, translation(&b)),
                2 => bed.admin(
                    1,
                    EntryInvalidate {
                        pte: b.index,
                        ..Default::default()
                    },
                ),
                _ => bed.admin(0, LniRevoke { lni: a.index }),
            }
            .unwrap();
            let owner = if matches!(way, 0 | 3) { &a } else { &b };
            let marked = bed.write_pattern(owner, 0, 1 << 17, 2);
            bed.advance(SECOND);
            assert!(bed.words(owner, 0, 1 << 17) == marked, "{opcode:?} {way}");
            let last = [&a, &b].map(|it| bed.words(it, (1 << 20) - 8, 1));
            assert_ne!(last[0], last[1]);
            let [(_, code)] = bed.outcomes(&mut a)[..] else {
                panic!()
            };
            assert_ne!(code, ReturnCode::Ok);
            if way == 2 {
                let [(_, code)] = bed.outcomes(&mut b)[..] else {
                    panic!()
                };
                assert_eq!(code, ReturnCode::Canceled);
                // The entry is still linked.
                put_each(&mut bed, &mut a, &b, 0..1);
                bed.advance(SECOND);
                assert_eq!(bed.outcomes(&mut a), [ACKED]);
            }
        }
    }
}

#[test]
fn everything_can_be_destroyed_under_traffic_and_nothing_is_left() {
    let (mut bed, mut a, b) = pair();
    bed.impair(1, |link| link.delay = 3 * MILLISECOND);
    let slot = a.transfer(TransferOpcode::Get, a.dma(&b, 1 << 20));
    bed.transmit(&mut a, &[slot; 50]);
    for Process { nic, index, .. } in [a, b] {
        assert_eq!(
            bed.admin(nic, EventsDestroy { eq: index }),
            Err(AdminStatus::Busy)
        );
        for cmdq in [index, index + TXQS as u16] {
            bed.admin(nic, CommandsDestroy { cmdq }).unwrap();
        }
        bed.admin(nic, PortalDestroy { pte: index }).unwrap();
        bed.admin(nic, EventsDestroy { eq: index }).unwrap();
        bed.admin(nic, CounterDestroy { ct: index }).unwrap();
        assert_eq!(
            bed.admin(nic, LniDestroy { lni: index }),
            Err(AdminStatus::Busy)
        );
        bed.admin(
            nic,
            TranslationDestroy {
                translation: index.into(),
            },
        )
        .unwrap();
        bed.admin(nic, LniDestroy { lni: index }).unwrap();
        assert_eq!(bed.counter(nic, Counter::LesInUse), 0);
    }
    bed.advance(60 * SECOND);
    assert_eq!(bed.fabric.deadline(), None);
}
