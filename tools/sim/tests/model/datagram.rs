// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Datagrams and multicast.

use cxi_sim::proto::admin::{Multicast, PteState, Transport};
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::command::{AddressSlot, AddressVector};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::ring::Slot;

use crate::bed::*;

#[test]
fn a_datagram_follows_its_route_header() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ud, 8192);
    bed.fill(&from, b"data");
    bed.append(&b, b.receive(&to, 44));
    let av = AddressVector {
        grh: true,
        dgid: bed.gid(1),
        hop_limit: 3,
        flow_label: 0x12345,
        traffic_class: 0xab,
        sl: 5,
        ..b.address().av
    };
    assert_eq!(
        bed.execute(
            &a,
            &addressed(a.send(&from, 4), AddressSlot { av, ..b.address() })
        ),
        DONE
    );
    let port = bed.fabric.subnet().port(0);
    let sgid = [
        port.info.gid_prefix.to_be_bytes(),
        port.guids[0].to_be_bytes(),
    ]
    .concat();
    assert_eq!(
        bed.contents(&to, 44),
        [
            &[0x6a, 0xb1, 0x23, 0x45, 0, 28, 0x1b, 3],
            &sgid[..],
            &av.dgid,
            b"data"
        ]
        .concat()
    );
    let [Event::Target(event)] = bed.events(&b)[..] else {
        panic!()
    };
    assert_eq!(
        (event.mlength, event.grh, event.sl, event.source),
        (44, true, 5, a.endpoint())
    );
    assert_eq!(
        bed.execute(&a, &addressed(a.send(&from, 4097), b.address())),
        (Status::LocalLength, ReturnCode::Dropped)
    );
}

#[test]
fn no_datagram_is_sent_from_an_empty_gid_entry() {
    for (guid, outcome, delivered) in [
        (0x77, DONE, 1),
        (0, (Status::LocalOperation, ReturnCode::CmdInvalidArg), 0),
    ] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Ud, 64);
        bed.fabric.subnet_mut().port_mut(0).guids[5] = guid;
        bed.append(&b, b.receive(&to, 44));
        let mut address = b.address();
        (address.av.grh, address.av.sgid_index) = (true, 5);
        address.av.dgid = bed.gid(1);
        let send = addressed(a.send(&from, 4), address);
        assert_eq!(bed.execute(&a, &send), outcome);
        assert_eq!(bed.events(&b).len(), delivered);
    }
}

#[test]
fn no_datagram_stops_its_target() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ud, 64);
    assert_eq!(
        bed.execute(&a, &addressed(a.send(&from, 8), b.address())),
        DONE
    );
    bed.append(&b, b.receive(&to, 47));
    assert_eq!(
        bed.execute(
            &a,
            &addressed(
                a.send(&from, 7),
                AddressSlot {
                    qkey: 1,
                    ..b.address()
                }
            )
        ),
        DONE
    );
    assert_eq!(
        bed.execute(
            &a,
            &addressed(
                a.send(&from, 8),
                AddressSlot {
                    qkey: 1 << 31,
                    ..b.address()
                }
            )
        ),
        DONE
    );
    assert_eq!(
        (
            bed.counter(1, Counter::RxNoReceive),
            bed.counter(1, Counter::RxQkeyMismatch)
        ),
        (1, 1)
    );
    assert_eq!(
        (bed.statuses(&b), bed.state(&b)),
        (vec![Status::LocalLength], PteState::ReadyToSend)
    );
}

#[test]
fn multicast_reaches_the_members_in_the_senders_vni() {
    let Link {
        mut bed, a, from, ..
    } = link(Transport::Ud, 64);
    let listeners = [
        (0, 42, 0xff, 1),
        (1, 42, 0xff, 1),
        (1, 42, 0xfe, 0),
        (1, 43, 0xff, 0),
    ]
    .map(|(nic, vni, mgid, copies)| {
        let job = bed.job(nic, vni);
        let ((qp, _), mr) = (bed.pair(job, job, Transport::Ud), bed.register(job, 5, 64));
        for _ in 0..2 {
            bed.admin(
                nic,
                Multicast {
                    pte: qp.index,
                    attach: true,
                    mgid: [mgid; 16],
                },
            )
            .unwrap();
            bed.append(&qp, qp.receive(&mr, 64));
        }
        (qp, copies)
    });
    let av = AddressVector {
        dlid: 0xc001,
        grh: true,
        dgid: [0xff; 16],
        ..Default::default()
    };
    assert_eq!(
        bed.execute(
            &a,
            &addressed(
                a.send(&from, 8),
                AddressSlot {
                    av,
                    endpoint: 0xff_ffff,
                    ..a.address()
                }
            )
        ),
        DONE
    );
    for (qp, copies) in listeners {
        assert_eq!(bed.statuses(&qp), vec![Status::Success; copies]);
    }
    assert_eq!(bed.counter(1, Counter::RxVniMismatch), 1);
}

/// Returns a NIC whose QPs are all in one group, the first of them, and its datagram to that group.
fn group_of(members: usize) -> (Bed, Qp, [Slot; 2]) {
    let mut bed = Bed::new(1);
    let (job, mgid) = (bed.job(0, 42), [0xff; 16]);
    let mr = bed.register(job, 5, 64);
    let mut join = |_| {
        let qp = bed.qp(job, Transport::Ud);
        bed.connect(&qp, &qp);
        let (pte, attach) = (qp.index, true);
        bed.admin(0, Multicast { pte, attach, mgid }).unwrap();
        qp
    };
    let sender = (0..members).map(&mut join).collect::<Vec<_>>()[0];
    let address = AddressSlot {
        av: AddressVector {
            dlid: 0xc001,
            grh: true,
            dgid: mgid,
            ..Default::default()
        },
        endpoint: 0xff_ffff,
        ..sender.address()
    };
    (bed, sender, addressed(sender.send(&mr, 8), address))
}

#[test]
fn multicast_needs_an_active_port_even_to_loop_back() {
    let (mut bed, sender, datagram) = group_of(1);
    bed.fabric.subnet_mut().set_cable(0, false);
    assert_eq!(bed.execute(&sender, &datagram), DONE);
    let counts = bed.fabric.subnet().port(0).counters;
    assert_eq!((counts.xmit_discards, counts.xmit_bytes), (1, 0));
    assert_eq!(bed.counter(0, Counter::RxNoReceive), 0);
}

#[test]
fn a_datagram_to_a_large_group_is_a_whole_turn() {
    let (mut bed, sender, datagram) = group_of(64);
    bed.post(&sender, [datagram; 8].as_flattened());
    assert_eq!(bed.counter(0, Counter::RxNoReceive), 64);
    bed.run(0);
    assert_eq!(bed.statuses(&sender), [Status::Success; 8]);
}
