// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Connected transports: data, bounds, retries and errors.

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
fn a_bad_receive_fails_when_it_is_consumed() {
    for (lkey_error, len, sender, target) in [
        (1, 8, Status::RemoteOperation, Status::LocalProtection),
        (0, 7, Status::RemoteInvalid, Status::LocalLength),
    ] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        for receive in [
            b.receive(&to, 8),
            TargetCommand {
                lkey: to.create.lkey + lkey_error,
                ..b.receive(&to, len)
            },
            b.receive(&to, 8),
        ] {
            assert_eq!(bed.append(&b, receive), ReturnCode::Ok);
        }
        let unsignaled = DmaCommand {
            event_success_disable: true,
            ..a.send(&from, 8)
        }
        .encode();
        bed.post(&a, &[unsignaled; 4]);
        bed.run(0);
        assert_eq!(bed.statuses(&a), [sender, Status::Flushed, Status::Flushed]);
        bed.append(&b, b.receive(&to, 8));
        assert_eq!(
            bed.statuses(&b),
            [Status::Success, target, Status::Flushed, Status::Flushed]
        );
    }
}

#[test]
fn rnr_retries_are_counted_and_timed() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    bed.modify(
        &a,
        PteState::ReadyToSend,
        PteAttributes {
            rnr_retry: 7,
            ..Qp::attributes(&b)
        },
    );
    bed.post(&a, &[a.send(&from, 8).encode()]);
    bed.run(5000 * MILLISECOND);
    assert_eq!(bed.events(&a), []);
    bed.push(1, b.tgq, &[b.receive(&to, 8).encode()]);
    bed.run(10 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success]);

    bed.modify(
        &a,
        PteState::ReadyToSend,
        PteAttributes {
            rnr_retry: 3,
            ..Qp::attributes(&b)
        },
    );
    let (start, retries) = (bed.now, bed.counter(0, Counter::TxRnrRetries));
    assert_eq!(
        bed.execute(&a, &[a.send(&from, 8).encode()]),
        (Status::RnrRetryExceeded, ReturnCode::EntryNotFound)
    );
    assert_eq!(
        (
            bed.now - start,
            bed.counter(0, Counter::TxRnrRetries) - retries
        ),
        (3 * 640_000, 3)
    );
    assert_eq!(bed.state(&b), PteState::ReadyToSend);
}

#[test]
fn a_target_out_of_reach_is_waited_for_but_not_for_ever() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    bed.modify(&b, PteState::Init, Qp::attributes(&a));
    bed.post(&a, &[a.write(&from, &to, 8).encode()]);
    bed.run(4 * MILLISECOND);
    bed.modify(&b, PteState::ReadyToReceive, Qp::attributes(&a));
    bed.run(10 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success]);
    assert_eq!(
        bed.notifications(1),
        [(NotificationKind::PteEstablished, b.index)]
    );

    bed.fabric.disconnect(1);
    let start = bed.now;
    assert_eq!(
        bed.execute(&a, &[a.write(&from, &to, 8).encode()]),
        (Status::RetryExceeded, ReturnCode::Undeliverable)
    );
    assert_eq!(bed.now - start, 2 * (4096 << 10));
}

#[test]
fn a_sender_that_goes_leaves_a_shared_receive_to_the_next() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 1 << 20);
    let shared = bed.qp(b.job, Transport::Shared);
    let [first, second] = [(); 2].map(|()| {
        let (sender, target) = (
            bed.qp(a.job, Transport::Rc),
            bed.qp_with(b.job, Transport::Rc, |create| create.shared = shared.index),
        );
        bed.connect(&sender, &target);
        (sender, target)
    });
    bed.append(&shared, shared.receive(&to, 1 << 20));
    bed.admin(
        1,
        SharedModify {
            pte: shared.index,
            set_limit: true,
            limit: 1,
            ..Default::default()
        },
    )
    .unwrap();
    bed.post(&first.0, &[first.0.send(&from, 1 << 20).encode()]);
    bed.modify(&first.0, PteState::Reset, PteAttributes::default());
    assert_eq!(
        bed.execute(&second.0, &[second.0.send(&from, 8).encode()]),
        DONE
    );
    assert_eq!(
        (bed.statuses(&first.1), bed.statuses(&second.1)),
        (vec![], vec![Status::Success])
    );
    bed.modify(&second.1, PteState::Error, PteAttributes::default());
    assert_eq!(
        bed.notifications(1),
        [
            (NotificationKind::SharedLimit, shared.index),
            (NotificationKind::PteLastReceive, second.1.index)
        ]
    );
}

#[test]
fn an_xrc_request_takes_domain_and_eq_from_its_shared_pte() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let xrcd = bed.job(1, 42);
    let shared = bed.qp_with(b.job, Transport::Shared, |create| {
        create.xrc_domain = xrcd.index
    });
    let outsider = bed.qp(b.job, Transport::Shared);
    let (sender, target) = (
        bed.qp(a.job, Transport::XrcInitiator),
        bed.qp(xrcd, Transport::XrcTarget),
    );
    bed.connect(&sender, &target);
    let via = |shared: &Qp| AddressSlot {
        shared_list: shared.index.into(),
        ..Default::default()
    };
    bed.append(&shared, shared.receive(&to, 8));
    assert_eq!(
        bed.execute(&sender, &addressed(sender.send(&from, 8), via(&shared))),
        DONE
    );
    assert_eq!(bed.statuses(&shared), [Status::Success]);
    assert_eq!(
        bed.execute(
            &sender,
            &addressed(sender.write(&from, &to, 8), via(&shared))
        ),
        DONE
    );
    assert_eq!(
        bed.execute(
            &sender,
            &addressed(sender.write(&from, &to, 8), via(&outsider))
        )
        .0,
        Status::RemoteInvalid
    );
}

#[test]
fn unknown_and_privileged_commands_give_an_error_completion() {
    for (command, code) in [
        (0xff, ReturnCode::IllegalOp),
        (0xa0, ReturnCode::IllegalOp),
        (0x47, ReturnCode::OpViolation),
        (0x87, ReturnCode::OpViolation),
    ] {
        let Link { mut bed, a, .. } = link(Transport::Rc, 8);
        assert_eq!(
            bed.execute(&a, &[[command, 0, 0, 0, 0, 0, 0, 0]]),
            (Status::LocalOperation, code)
        );
    }
}

#[test]
fn uc_reports_only_local_failures() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Uc, 8);
    assert_eq!(bed.execute(&a, &[a.send(&from, 8).encode()]), DONE);
    assert_eq!(
        bed.execute(
            &a,
            &[DmaCommand {
                match_bits: 1 << 16,
                ..a.write(&from, &to, 8)
            }
            .encode()]
        ),
        DONE
    );
    assert_eq!(
        bed.execute(&a, &[a.send(&from, 9).encode()]),
        (Status::LocalProtection, ReturnCode::AddrOutOfRange)
    );
    assert_eq!(
        (bed.state(&a), bed.state(&b)),
        (PteState::SendError, PteState::ReadyToSend)
    );
}
