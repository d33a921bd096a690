// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What two ends must agree on: PSNs, the path MTU, READ depths and addresses.

use cxi_sim::link::PacketKind;
use cxi_sim::packet::{Kind, Nak, Syndrome};
use cxi_sim::proto::admin::{AdminStatus, PteModify, PteState, Transport};
use cxi_sim::proto::code::{Command, HeaderKind, Status};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;

use crate::bed::*;

#[test]
fn nothing_is_delivered_with_the_wrong_psn() {
    for (send_psn, counter) in [
        (105, Counter::RxSequenceErrors),
        (95, Counter::RxDuplicates),
    ] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        bed.configure(&a, &b, |modify| modify.send_psn = send_psn);
        bed.configure(&b, &a, |modify| modify.receive_psn = 100);
        bed.fill(&from, b"data");
        let (status, _) = bed.execute(&a, &[a.write(&from, &to, 4).encode()]);
        assert_eq!(status, Status::RetryExceeded);
        assert_eq!(bed.contents(&to, 4), [0; 4]);
        assert!(bed.counter(1, counter) > 0);
    }
}

#[test]
fn path_mtus_must_agree_for_a_message_that_fills_a_packet() {
    for (ours, theirs, len, write, read) in [
        (3, 1, 2048, Status::RemoteInvalid, Status::LocalLength),
        (3, 1, 257, Status::RemoteInvalid, Status::LocalLength),
        (1, 3, 257, Status::RemoteInvalid, Status::LocalLength),
        (3, 1, 256, Status::Success, Status::Success),
        (1, 3, 256, Status::Success, Status::Success),
    ] {
        for reads in [false, true] {
            let Link {
                mut bed,
                a,
                b,
                from,
                to,
            } = link(Transport::Rc, 2048);
            bed.configure(&a, &b, |modify| modify.attributes.mtu = ours);
            bed.configure(&b, &a, |modify| modify.attributes.mtu = theirs);
            let (request, status) = match reads {
                true => (a.read(&to, &from, len), read),
                false => (a.write(&from, &to, len), write),
            };
            let (result, _) = bed.execute(&a, &[request.encode()]);
            assert_eq!(result, status, "{ours} {theirs} {len} {reads}");
        }
    }
}

#[test]
fn an_rnr_nak_is_retried_after_the_responders_timer() {
    for rnr_retry in [2, 7] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        bed.configure(&a, &b, |modify| modify.attributes.rnr_retry = rnr_retry);
        bed.configure(&b, &a, |modify| modify.attributes.min_rnr_timer = 31);
        let start = bed.now;
        bed.post(&a, &[a.send(&from, 8).encode()]);
        bed.advance(MILLISECOND);
        bed.append(&b, b.receive(&to, 8));
        bed.ring(a.job, 2 * a.index);
        bed.run(1000 * MILLISECOND);
        assert_eq!(bed.statuses(&a), [Status::Success]);
        assert_eq!(bed.now - start, 491_520_000);
    }
}

#[test]
fn a_write_needs_a_receive_only_for_its_last_packet() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 3 * PAGE);
    let recording = bed.record();
    let write = DmaCommand {
        header_kind: HeaderKind::Imm32,
        ..a.write(&from, &to, 3 * PAGE as u32)
    };
    assert_eq!(
        bed.execute(&a, &[write.encode()]).0,
        Status::RnrRetryExceeded
    );
    let nak = recording.headers().pop().unwrap();
    assert_eq!((nak.syndrome, nak.psn), (Syndrome::ReceiverNotReady(12), 2));
    assert_eq!(bed.state(&b), PteState::ReadyToSend);
}

#[test]
fn uc_checks_neither_the_senders_qp_nor_a_first_packets_psn() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Uc, 8);
    let other = bed.qp(a.job, Transport::Uc);
    bed.configure(&other, &b, |modify| modify.send_psn = 77);
    bed.append(&b, b.receive(&to, 8));
    assert_eq!(bed.execute(&other, &[other.send(&from, 8).encode()]), DONE);
    assert_eq!(bed.statuses(&b), [Status::Success]);
}

#[test]
fn a_packet_for_another_gid_is_dropped() {
    for transport in [Transport::Rc, Transport::Uc, Transport::Ud] {
        for wrong in [None, Some(0), Some(15)] {
            let Link {
                mut bed,
                a,
                b,
                from,
                to,
            } = link(transport, 64);
            let mut address = b.address();
            (address.av.grh, address.av.dgid) = (true, bed.gid(1));
            if let Some(byte) = wrong {
                address.av.dgid[byte] ^= 0x40;
            }
            bed.configure(&a, &b, |modify| modify.attributes.av = address.av);
            bed.append(&b, b.receive(&to, 64));
            bed.execute(&a, &addressed(a.send(&from, 8), address));
            assert_eq!(bed.events(&b).is_empty(), wrong.is_some());
            assert_eq!(bed.counter(1, Counter::RxWrongGid) > 0, wrong.is_some());
        }
    }
}

#[test]
fn one_ack_covers_the_requests_of_a_turn() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    let recording = bed.record();
    bed.post(&a, &[a.write(&from, &to, 8).encode(); 20]);
    bed.run(0);
    assert_eq!(bed.statuses(&a), [Status::Success; 20]);
    let headers = recording.headers();
    let acks = headers.iter().filter(|it| it.kind == Kind::Acknowledge);
    assert_eq!(
        acks.map(|it| (it.psn, it.msn)).collect::<Vec<_>>(),
        [(19, 20)]
    );
}

#[test]
fn a_requester_keeps_to_its_read_depth_and_its_fences() {
    for (depth, fence, round_trips) in [(0, false, 6), (2, false, 3), (6, false, 1), (6, true, 6)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 8);
        bed.configure(&a, &b, |modify| modify.attributes.initiator_depth = depth);
        bed.impair(1, |link| link.delay = MILLISECOND);
        let read = DmaCommand {
            fence,
            ..a.read(&to, &from, 8)
        };
        let start = bed.now;
        bed.post(&a, &[read.encode(); 6]);
        bed.run(100 * MILLISECOND);
        assert_eq!(bed.statuses(&a), [Status::Success; 6]);
        assert_eq!(bed.now - start, round_trips * 2 * MILLISECOND);
    }
}

#[test]
fn a_fence_command_waits_for_every_request() {
    let Link {
        mut bed,
        a,
        from,
        to,
        ..
    } = link(Transport::Rc, 8);
    bed.impair(1, |link| link.delay = MILLISECOND);
    let (write, fence) = (
        a.write(&from, &to, 8).encode(),
        [Command::Fence as u64, 0, 0, 0, 0, 0, 0, 0],
    );
    let start = bed.now;
    bed.post(&a, &[write, write, fence, write]);
    bed.run(100 * MILLISECOND);
    assert_eq!(bed.statuses(&a), [Status::Success; 3]);
    assert_eq!(bed.now - start, 4 * MILLISECOND);
}

#[test]
fn more_reads_than_the_responder_has_resources_for_are_invalid() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    bed.configure(&b, &a, |modify| modify.attributes.responder_resources = 2);
    let recording = bed.record();
    bed.post(&a, &[a.read(&to, &from, 8).encode(); 4]);
    bed.run(0);
    use Status::*;
    assert_eq!(bed.statuses(&a), [Success, Success, RemoteInvalid, Flushed]);
    let nak = recording.headers().pop().unwrap();
    assert_eq!(
        (nak.syndrome, nak.psn),
        (Syndrome::Nak(Nak::InvalidRequest), 2)
    );
    assert_eq!(
        bed.notifications(1),
        [(NotificationKind::PteInvalidRequest, b.index)]
    );
}

#[test]
fn a_driver_that_gives_no_psns_or_mtu_works_with_any_peer() {
    for (ours, theirs) in [(0, 0), (0, 2), (2, 0)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Rc, 3 * PAGE);
        for round in 0..2 {
            for (qp, peer, mtu) in [(&a, &b, ours), (&b, &a, theirs)] {
                bed.configure(qp, peer, |modify| {
                    modify.attributes.mtu = mtu;
                    (modify.set_send_psn, modify.set_receive_psn) = (mtu != 0, mtu != 0);
                    (modify.send_psn, modify.receive_psn) = (500 + round, 9);
                });
            }
            let len = 3 * PAGE as u32;
            bed.lose(PacketKind::Any, 1 + round);
            bed.post(
                &a,
                &[
                    a.write(&from, &to, len).encode(),
                    a.read(&to, &from, len).encode(),
                ],
            );
            bed.run(50 * MILLISECOND);
            assert_eq!(bed.statuses(&a), [Status::Success; 2], "{ours} {theirs}");
            bed.modify(&a, PteState::Reset, Default::default());
        }
    }
}

#[test]
fn transport_attributes_out_of_range_are_refused() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let refusal = |bed: &mut Bed, change: fn(&mut PteModify)| {
        let mut modify = PteModify {
            pte: a.index,
            keep_state: true,
            attributes: Qp::attributes(&b),
            ..Default::default()
        };
        change(&mut modify);
        bed.admin(0, modify).err()
    };
    let invalid = Some(AdminStatus::Invalid);
    assert_eq!(refusal(&mut bed, |it| it.attributes.mtu = 6), invalid);
    assert_eq!(
        refusal(&mut bed, |it| it.attributes.initiator_depth = 129),
        invalid
    );
    assert_eq!(
        refusal(&mut bed, |it| it.attributes.responder_resources = 129),
        invalid
    );
    bed.impair(1, |link| link.delay = MILLISECOND);
    bed.post(&a, &[a.write(&from, &to, 8).encode()]);
    assert_eq!(
        refusal(&mut bed, |it| it.set_send_psn = true),
        Some(AdminStatus::BadState)
    );
}

#[test]
fn a_qp_that_is_connected_to_itself_learns_why_it_refused_a_request() {
    let Link {
        mut bed, a, from, ..
    } = link(Transport::Rc, 8);
    bed.configure(&a, &a, |_| {});
    bed.post(
        &a,
        &[8, 9, 8].map(|len| {
            let mut write = a.write(&from, &from, 8);
            write.remote_offset += len - 8;
            write.encode()
        }),
    );
    bed.run(0);
    use Status::*;
    assert_eq!(bed.statuses(&a), [Success, RemoteAccess, Flushed]);
    assert_eq!(
        bed.notifications(0),
        [(NotificationKind::PteAccess, a.index)]
    );
    assert_eq!(bed.state(&a), PteState::Error);
}
