// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Shared PTEs: SRQs and XRC.

use cxi_sim::proto::admin::{PteAttributes, PteState, SharedModify, Transport};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::command::AddressSlot;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::notify::NotificationKind;

use crate::bed::*;

#[test]
fn a_message_keeps_its_shared_receive_until_its_target_gives_it_up() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 4 << 20);
    let shared = bed.qp(b.job, Transport::Shared);
    let [first, second] = [(); 2].map(|()| {
        let (sender, target) = (
            bed.qp(a.job, Transport::Rc),
            bed.qp_with(b.job, Transport::Rc, |create| create.shared = shared.index),
        );
        bed.connect(&sender, &target);
        (sender, target)
    });
    bed.append(&shared, shared.receive(&to, 4 << 20));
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
    bed.post(&first.0, &[first.0.send(&from, 4 << 20).encode()]);
    bed.modify(&first.0, PteState::Reset, PteAttributes::default());
    let patient = PteAttributes {
        rnr_retry: 7,
        ..Qp::attributes(&second.1)
    };
    bed.modify(&second.0, PteState::ReadyToSend, patient);
    bed.post(&second.0, &[second.0.send(&from, 8).encode()]);
    bed.run(10 * MILLISECOND);
    assert_eq!(bed.statuses(&second.0), []);
    bed.modify(&first.1, PteState::Reset, PteAttributes::default());
    bed.run(MILLISECOND);
    assert_eq!(bed.statuses(&second.0), [Status::Success]);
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
