// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Connected transports: data, bounds and rights.

use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{BufferMode, Command, HeaderKind, ReturnCode, Status};
use cxi_sim::proto::command::*;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::Access;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::target::TargetCommand;

use crate::bed::*;
use crate::Random;

#[test]
fn data_arrives_whole_and_no_further() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 513 * PAGE);
    for len in [1, 4071, 4072, 4073, 131_073, 513 * PAGE as usize - 1] {
        let data = Random(len as u64).bytes(len);
        let write = a.write(&from, &to, len as u32);
        for (command, source, sink) in [
            (write, from, to),
            (a.send(&from, len as u32), from, to),
            (
                DmaCommand {
                    command: Command::Get,
                    ..write
                },
                to,
                from,
            ),
        ] {
            bed.fill(&source, &data);
            bed.fill(&sink, &vec![0xee; len + 1]);
            if !command.rdma {
                bed.append(&b, b.receive(&to, 513 * PAGE));
            }
            assert_eq!(bed.execute(&a, &[command.encode()]), DONE);
            assert!(
                bed.contents(&sink, len + 1) == [&data[..], &[0xee]].concat(),
                "{command:?}"
            );
            assert_eq!(bed.guests[sink.nic].get::<u8>(sink.address(-1)), 0);
        }
    }
}

#[test]
fn lists_and_inline_data_survive_the_ring_wrapping() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 64);
    let list = |mr: &Mr, parts: [(u64, u32); 4]| {
        let sges = parts.map(|(offset, length)| Sge {
            addr: mr.create.base + offset,
            length,
            lkey: if length == 0 { 0 } else { mr.create.lkey },
        });
        <[u64; 8]>::try_from(sges.map(|sge| sge.encode::<2>()).concat()).unwrap()
    };
    bed.fill(&from, b"abcdefgh");
    for round in 0..3 * SLOTS {
        let receive = TargetCommand {
            mode: BufferMode::List,
            lkey: 4,
            slots: 1,
            ..b.receive(&to, 0)
        };
        bed.push(
            1,
            b.tgq,
            &[
                receive.encode(),
                list(&to, [(4, 3), (0, 0), (0, 2), (9, 9)]),
            ],
        );
        let (mode, slot, expected) = match round % 2 {
            0 => (
                BufferMode::List,
                list(&from, [(6, 2), (0, 1), (0, 0), (2, 3)]),
                b"cd\0\0gha\0\0e",
            ),
            _ => (
                BufferMode::Inline,
                [u64::from_le_bytes(*b"12345678"); 8],
                b"45\0\0\x31\x32\x33\0\0\x36",
            ),
        };
        assert_eq!(
            bed.execute(
                &a,
                &[
                    DmaCommand {
                        mode,
                        lkey: 4,
                        slots: 1,
                        ..a.send(&from, 6)
                    }
                    .encode(),
                    slot
                ]
            ),
            DONE
        );
        assert_eq!(bed.contents(&to, 10), expected);
        assert_eq!(bed.statuses(&b), [Status::Success]);
    }
}

#[test]
fn a_range_must_lie_inside_its_region() {
    for (offset, len, allowed) in [
        (0, 64, true),
        (63, 1, true),
        (64, 0, true),
        (0, 65, false),
        (64, 1, false),
        (-1, 1, false),
        (-1, 2, false),
        (i64::MAX, 8, false),
        (-0x7f00_0000_0019, 2, false),
    ] {
        let Link {
            mut bed, a, b, to, ..
        } = link(Transport::Rc, 64);
        let from = bed.register(a.job, 5, 128);
        bed.fill(&from, &[1; 128]);
        let write = DmaCommand {
            remote_offset: to.create.base.wrapping_add_signed(offset),
            ..a.write(&from, &to, len)
        };
        let refused = (Status::RemoteAccess, ReturnCode::AddrOutOfRange);
        assert_eq!(
            bed.execute(&a, &[write.encode()]),
            if allowed { DONE } else { refused }
        );
        if !allowed {
            assert_eq!(bed.contents(&to, 128), [0; 128]);
            assert_eq!(
                bed.notifications(1),
                [(NotificationKind::PteAccess, b.index)]
            );
            assert_eq!(
                (bed.state(&a), bed.state(&b)),
                (PteState::Error, PteState::Error)
            );
        }
    }
}

#[test]
fn length_0_checks_no_key_and_an_immediate_takes_a_receive() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let empty = DmaCommand {
        match_bits: 0,
        lkey: 0,
        ..a.write(&from, &to, 0)
    };
    bed.append(
        &b,
        TargetCommand {
            buffer_id: 9,
            lkey: 0,
            ..b.receive(&to, 8)
        },
    );
    assert_eq!(bed.execute(&a, &[empty.encode()]), DONE);
    assert_eq!(
        bed.execute(
            &a,
            &[DmaCommand {
                command: Command::Get,
                ..empty
            }
            .encode()]
        ),
        DONE
    );
    assert_eq!(bed.events(&b), []);
    let write = DmaCommand {
        header_kind: HeaderKind::Imm32,
        header_data: 77,
        ..a.write(&from, &to, 8)
    };
    assert_eq!(bed.execute(&a, &[write.encode()]), DONE);
    let [Event::Target(event)] = bed.events(&b)[..] else {
        panic!()
    };
    assert_eq!(
        (
            event.buffer_id,
            event.header_data,
            event.rdma,
            event.mlength
        ),
        (9, 77, true, 8)
    );
    assert_eq!(
        (event.initiator, event.source, event.endpoint),
        (1, a.endpoint(), b.endpoint())
    );
}

/// Returns the two slots of a fetching atomic on the first word of `to`.
fn atomic(a: &Qp, from: &Mr, to: &Mr, op: AtomicOp, compare: u64, operand: u64) -> [[u64; 8]; 2] {
    let slot = AtomicSlot {
        op,
        operand_type: ATOMIC_TYPE_U64,
        compare,
        operand,
        ..Default::default()
    };
    [
        DmaCommand {
            command: Command::FetchingAtomic,
            ..a.write(from, to, 8)
        }
        .encode(),
        slot.encode(),
    ]
}

#[test]
fn atomics_return_the_old_value() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 16);
    for (op, compare, operand, old, new) in [
        (AtomicOp::Sum, 0, 5, 0u64, 5u64),
        (AtomicOp::CompareSwap, 4, 9, 5, 5),
        (AtomicOp::CompareSwap, 5, 9, 5, 9),
        (AtomicOp::Sum, 0, u64::MAX, 9, 8),
    ] {
        assert_eq!(
            bed.execute(&a, &atomic(&a, &from, &to, op, compare, operand)),
            DONE
        );
        assert_eq!(
            (bed.contents(&from, 8), bed.contents(&to, 8)),
            (old.to_le_bytes().into(), new.to_le_bytes().into())
        );
    }
    let mut misaligned = atomic(&a, &from, &to, AtomicOp::Sum, 0, 1);
    misaligned[0][1] += 4;
    assert_eq!(
        bed.execute(&a, &misaligned),
        (Status::RemoteInvalid, ReturnCode::AmoAlignError)
    );
}

#[test]
fn rights_are_what_region_and_pte_both_allow() {
    let rights = [
        Access::REMOTE_WRITE,
        Access::REMOTE_READ,
        Access::REMOTE_ATOMIC,
        Access::FLUSH_GLOBAL,
    ];
    for (operation, region, pte) in (0..64).map(|case| (case / 16, case / 4 % 4, case % 4)) {
        let Link {
            mut bed,
            a,
            b,
            from,
            ..
        } = link(Transport::Rc, 8);
        let to = bed.register_with(b.job, 5, 8, |create| create.access = rights[region]);
        bed.modify(
            &b,
            PteState::ReadyToSend,
            PteAttributes {
                access: rights[pte],
                ..Qp::attributes(&a)
            },
        );
        let slots = match [
            Command::Put,
            Command::Get,
            Command::FetchingAtomic,
            Command::Flush,
        ][operation]
        {
            Command::FetchingAtomic => atomic(&a, &from, &to, AtomicOp::Sum, 0, 1).to_vec(),
            command => vec![DmaCommand {
                command,
                header_data: FLUSH_GLOBAL,
                ..a.write(&from, &to, 8)
            }
            .encode()],
        };
        let allowed = region == operation && pte == operation;
        assert_eq!(
            bed.execute(&a, &slots),
            if allowed {
                DONE
            } else {
                (Status::RemoteAccess, ReturnCode::OpViolation)
            }
        );
    }
}

#[test]
fn a_flush_counts_as_a_message_of_no_bytes() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    let flush = DmaCommand {
        command: Command::Flush,
        header_data: FLUSH_GLOBAL | FLUSH_WHOLE_REGION,
        ..a.write(&from, &to, u32::MAX)
    };
    assert_eq!(bed.execute(&a, &[flush.encode()]), DONE);
    let sent = [Counter::TxMessages, Counter::TxBytes].map(|it| bed.counter(0, it));
    let served = [Counter::RxMessages, Counter::RxBytes].map(|it| bed.counter(1, it));
    assert_eq!((sent, served), ([1, 0], [1, 0]));
}
