// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Ports with several LIDs: the path bits of what a NIC sends, and of what it receives.

use cxi_sim::proto::admin::{AlternatePath, MigrationState, PteAttributes, PteState, Transport};
use cxi_sim::proto::command::{AddressSlot, AddressVector};
use cxi_sim::proto::event::Event;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::mad::attribute::{id, SwitchInfo};

use crate::bed::*;
use crate::migration::{migration_states, rearm, set_migration};

/// The base LID of each NIC's port, which has an LMC of 2.
const LIDS: [u16; 2] = [8, 12];

/// Returns the path to NIC `to` that has these path bits at its source and its destination.
fn path(to: usize, src_path_bits: u8, dlid_path_bits: u16) -> AddressVector {
    AddressVector {
        dlid: LIDS[to] + dlid_path_bits,
        src_path_bits,
        ..Default::default()
    }
}

/// Creates a [`Link`] between ports with four LIDs each, from path bits 1 to path bits 2.
fn link_with_lmc(transport: Transport) -> Link {
    let mut link = link(transport, 64);
    for (nic, lid) in LIDS.into_iter().enumerate() {
        let info = &mut link.bed.fabric.subnet_mut().port_mut(nic).info;
        (info.lid, info.lmc) = (lid, 2);
    }
    let route = |ports: &mut [u8; 16]| ports[8..].copy_from_slice(&[1, 1, 1, 1, 2, 2, 2, 2]);
    link.bed.change("switch", id::LINEAR_FORWARDING, 0, route);
    let raise_top = |info: &mut SwitchInfo| info.linear_top = 15;
    link.bed.change("switch", id::SWITCH_INFO, 0, raise_top);
    for (qp, peer, av) in [
        (link.a, link.b, path(1, 1, 2)),
        (link.b, link.a, path(0, 2, 1)),
    ] {
        let attributes = PteAttributes {
            av,
            ..Qp::attributes(&peer)
        };
        link.bed.modify(&qp, PteState::ReadyToSend, attributes);
    }
    link
}

/// Takes the one event of a QP, and returns the sender's LID and the path bits that it sent to.
fn received(bed: &mut Bed, qp: &Qp) -> (u32, u8) {
    match bed.events(qp)[..] {
        [Event::Target(event)] => (event.initiator, event.dlid_path_bits),
        ref events => panic!("not one receive: {events:?}"),
    }
}

#[test]
fn each_transport_sends_from_its_path_bits_and_reports_those_it_was_sent_to() {
    for transport in [Transport::Rc, Transport::Uc, Transport::Ud, Transport::Ru] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link_with_lmc(transport);
        bed.append(&b, b.receive(&to, 64));
        let recording = bed.record();
        // The bits beyond the LMC do not count.
        let address = AddressSlot {
            av: path(1, 0x7d, 2),
            ..b.address()
        };
        assert_eq!(bed.execute(&a, &addressed(a.send(&from, 8), address)), DONE);
        assert_eq!(received(&mut bed, &b), (9, 2));
        for header in recording.headers() {
            let lids = if header.kind.is_response() {
                (14, 9)
            } else {
                (9, 14)
            };
            assert_eq!((header.slid, header.dlid), lids);
        }
    }
}

#[test]
fn a_port_with_one_lid_ignores_path_bits() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Ud, 64);
    bed.append(&a, a.receive(&from, 64));
    let mut address = a.address();
    address.av.src_path_bits = 0x7f;
    assert_eq!(bed.execute(&b, &addressed(b.send(&to, 8), address)), DONE);
    assert_eq!(received(&mut bed, &a), (2, 0));
}

#[test]
fn a_connection_migrates_only_to_the_lids_of_its_alternate_path() {
    use MigrationState::{Armed, Migrated};
    for (bits, state) in [((3, 0), Migrated), ((3, 1), Armed), ((2, 0), Armed)] {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link_with_lmc(Transport::Rc);
        let attributes = |av, peer| PteAttributes {
            av,
            ..Qp::attributes(peer)
        };
        let alternate = |av| AlternatePath {
            av,
            pkey_index: 0,
            timeout: 10,
        };
        let (ours, theirs) = (attributes(path(1, 1, 2), &b), attributes(path(0, 2, 1), &a));
        rearm(&mut bed, &a, ours, alternate(path(1, bits.0, bits.1)));
        rearm(&mut bed, &b, theirs, alternate(path(0, 0, 3)));
        let write = [a.write(&from, &to, 8).encode()];
        assert_eq!(bed.execute(&a, &write), DONE);

        set_migration(&mut bed, &a, ours, Migrated).unwrap();
        assert_eq!(bed.execute(&a, &write) == DONE, state == Migrated);
        assert_eq!(migration_states(&mut bed, [&b]), [state]);
    }
}
