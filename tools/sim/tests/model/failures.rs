// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Requests that do not succeed at once: retries, errors and flushing.

use cxi_sim::proto::admin::{PteAttributes, PteState, Transport};
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;
use cxi_sim::proto::target::TargetCommand;

use crate::bed::*;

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
