// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Directed routes, alone and between parts that are routed by LID.

use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::mad::attribute::{id, NodeInfo};
use cxi_sim::proto::mad::{self, class, method, Header};
use cxi_sim::subnet::{MadPacket, SubnetEvent};

use crate::subnet::{edit, lid, Node, Subnet, SILENCE, SWITCH_LID};

const SWITCH_GUID: u64 = 0x0243_5849_0000_0000;

#[test]
fn every_node_is_found_before_any_has_a_lid() {
    let mut subnet = Subnet::new(64, false);
    let switch: NodeInfo = subnet.get(Node::Switch, id::NODE_INFO, 0).unwrap();
    assert_eq!(
        (switch.node_type, switch.ports, switch.local_port),
        (NodeInfo::SWITCH, 64, 1)
    );
    let mut guids = vec![switch.node_guid];
    for nic in 0..64 {
        let info: NodeInfo = subnet.get(Node::Nic(nic), id::NODE_INFO, 0).unwrap();
        assert_eq!(
            (info.node_type, info.node_guid),
            (NodeInfo::CA, subnet.model.node_guid(nic))
        );
        guids.extend([info.node_guid, info.port_guid]);
    }
    guids.sort();
    guids.dedup();
    assert_eq!(guids.len(), 129);
}

#[test]
fn a_route_may_begin_by_lid() {
    let mut subnet = Subnet::managed(3);
    for (hops, guid) in [(0, SWITCH_GUID), (1, subnet.model.node_guid(2))] {
        let request = subnet.request(Node::Lid(SWITCH_LID), method::GET, id::NODE_INFO, 0);
        let mut request = edit(request, |header| {
            (header.class, header.hop_count, header.dr_slid) = (class::DIRECTED, hops, lid(0));
        });
        request.mad[mad::INITIAL_PATH + 1] = 3;
        assert_eq!(
            subnet.call::<NodeInfo>(request).map(|info| info.node_guid),
            Ok(guid)
        );
    }
}

#[test]
fn a_route_may_end_by_lid() {
    let mut subnet = Subnet::managed(3);
    let request = subnet.request(Node::Switch, method::GET, id::NODE_INFO, 0);
    let request = edit(request, |header| header.dr_dlid = lid(2));
    assert_eq!(
        subnet.call::<NodeInfo>(request).unwrap().node_guid,
        subnet.model.node_guid(2)
    );
}

#[test]
fn a_bad_route_is_dropped_and_counted() {
    let mut subnet = Subnet::managed(3);
    subnet.model.set_cable(2, false);
    let good = subnet.request(Node::Nic(1), method::GET, id::NODE_INFO, 0);
    let through = |port| {
        let mut packet = good.clone();
        packet.mad[mad::INITIAL_PATH + 2] = port;
        packet
    };
    let bad = [
        through(0),
        through(3),
        through(4),
        edit(good.clone(), |header| header.hop_pointer = 0),
        edit(good.clone(), |header| header.hop_pointer = 3),
        edit(good.clone(), |header| header.hop_count = 64),
        edit(good.clone(), |header| {
            (header.hop_pointer, header.hop_count) = (255, 255)
        }),
        edit(good.clone(), |header| {
            (header.returning, header.hop_pointer) = (true, 0)
        }),
        edit(good.clone(), |header| header.class = class::PERFORMANCE),
        MadPacket {
            dest_qp: 1,
            ..good.clone()
        },
    ];
    for packet in bad.clone() {
        assert_eq!(subnet.call::<NodeInfo>(packet), Err(SILENCE));
    }
    assert_eq!(
        crate::agents::counter(&mut subnet, SWITCH_LID, 1, 176, 16),
        bad.len() as u64
    );
}

#[test]
fn a_nic_drops_what_it_cannot_answer() {
    let mut subnet = Subnet::managed(2);
    let good = subnet.request(Node::Nic(1), method::GET, id::NODE_INFO, 0);
    let beyond = edit(good.clone(), |header| header.hop_count = 3);
    let unknown = edit(good, |header| header.base_version = 2);
    for packet in [beyond, unknown.clone()] {
        assert!(!packet.suits_adapter());
        assert_eq!(subnet.call::<NodeInfo>(packet), Err(SILENCE));
    }
    let for_switch = edit(unknown, |header| header.hop_count = 1);
    assert_eq!(
        subnet.call::<NodeInfo>(for_switch),
        Err(mad::Status::BadVersion as u16)
    );
}

#[test]
fn no_hop_pointer_or_count_upsets_the_switch() {
    let mut subnet = Subnet::managed(2);
    let mut request = subnet.request(Node::Switch, method::GET, id::NODE_INFO, 0);
    request.mad[mad::INITIAL_PATH..].fill(2);
    for (returning, dlid) in [
        (false, 0xffff),
        (true, 0xffff),
        (false, SWITCH_LID),
        (true, SWITCH_LID),
    ] {
        for hops in 0..=u16::MAX {
            let [hop_pointer, hop_count] = hops.to_be_bytes();
            let mut packet = MadPacket {
                dlid,
                ..request.clone()
            };
            packet.mad[4] = u8::from(returning) << 7;
            packet.mad[6..8].copy_from_slice(&[hop_pointer, hop_count]);
            subnet
                .model
                .receive(subnet.model.peer(0).unwrap(), packet, 0);
            if let Some(SubnetEvent::Send(_, packet)) = subnet.model.next_event() {
                assert!(hop_count < 64 && Header::decode(&packet.mad).hop_pointer <= hop_count + 1);
            }
            assert_eq!(subnet.model.next_event(), None);
        }
    }
}
