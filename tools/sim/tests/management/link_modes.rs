// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A link's width and speed: what its ports report, and what it trains to.

use cxi_sim::proto::mad::attribute::{id, MellanoxPortInfo, PortInfo};
use cxi_sim::proto::mad::Status;
use cxi_sim::proto::port::{PhysState, PortState};
use cxi_sim::subnet::Subnet as Model;

use crate::subnet::*;

/// Returns the active width, speed, extended speed and second extended speed in a port's PortInfo.
fn active(subnet: &mut Subnet, node: Node, port: u32) -> [u8; 4] {
    let info: PortInfo = subnet.get(node, id::PORT_INFO, port).unwrap();
    [
        info.width_active,
        info.speed_active,
        info.ext_speed_active,
        info.ext_speed2_active,
    ]
}

/// Has the switch's port to NIC 1 train again, and returns its state then.
fn retrain(subnet: &mut Subnet) -> u8 {
    let polling = |info: &mut PortInfo| info.phys_state = PhysState::Polling as u8;
    subnet.change_port(Node::Switch, 2, polling).unwrap().state
}

#[test]
fn every_kind_of_port_reports_its_cables_width_and_speed() {
    for (shape, expected) in [
        ("width=1x,speed=sdr", [1, 1, 0, 0]),
        ("width=8x,speed=ddr", [4, 2, 0, 0]),
        ("width=12x,speed=qdr", [8, 4, 0, 0]),
        ("speed=fdr", [2, 4, 1, 0]),
        ("speed=edr", [2, 4, 2, 0]),
        ("width=2x,speed=hdr", [16, 4, 4, 0]),
        ("speed=ndr", [2, 4, 8, 0]),
        ("speed=xdr", [2, 4, 8, 1]),
    ] {
        let mut subnet = Subnet::with_topology(&format!("ring:1,hosts=2,{shape}"), 1, false);
        for node in [Node::Nic(0), Node::Switch, Node::Path(&[1, 2])] {
            assert_eq!(active(&mut subnet, node, 1), expected, "{shape}");
            // A manager sets back what it has read.
            subnet.change_port(node, 1, |_| {}).unwrap();
        }
    }
}

#[test]
fn either_end_can_narrow_or_slow_a_link_when_it_next_trains() {
    /// An edit to a PortInfo.
    type Change = fn(&mut PortInfo);
    let cases: [(Change, [u8; 4], u16); 5] = [
        (|info| info.width_enabled = 1, [1, 4, 4, 0], 64),
        (|info| info.width_enabled = 17, [16, 4, 4, 0], 64),
        (|info| info.ext_speed_enabled = 3, [2, 4, 2, 0], 32),
        (|info| info.ext_speed_enabled = 30, [2, 4, 0, 0], 4),
        (|info| info.speed_enabled = 1, [2, 1, 0, 0], 1),
    ];
    for (node, port) in [(Node::Nic(1), 1), (Node::Switch, 2)] {
        for (change, expected, speed) in cases {
            let mut subnet = Subnet::managed(2);
            subnet.change_port(node, port, change).unwrap();
            assert_eq!(active(&mut subnet, Node::Switch, 2), [2, 4, 4, 0]);
            retrain(&mut subnet);
            assert_eq!(active(&mut subnet, Node::Switch, 2), expected);
            assert_eq!(active(&mut subnet, Node::Nic(1), 1), expected);
            assert_eq!(subnet.agents[1].active_speed(), speed);
            assert_eq!(subnet.model.cable_state(1).unwrap().1.impairments.len(), 1);

            let all = |info: &mut PortInfo| {
                (
                    info.width_enabled,
                    info.speed_enabled,
                    info.ext_speed_enabled,
                ) = (255, 15, 31)
            };
            subnet.change_port(node, port, all).unwrap();
            retrain(&mut subnet);
            assert_eq!(active(&mut subnet, Node::Nic(1), 1), [2, 4, 4, 0]);
        }
    }
}

#[test]
fn a_link_stays_down_while_its_ends_have_no_width_in_common() {
    let mut subnet = Subnet::managed(2);
    subnet
        .change_port(Node::Nic(1), 1, |info| info.width_enabled = 1)
        .unwrap();
    subnet
        .change_port(Node::Switch, 2, |info| info.width_enabled = 2)
        .unwrap();
    assert_eq!(retrain(&mut subnet), PortState::Down as u8);
    let info = subnet
        .change_port(Node::Switch, 2, |info| info.width_enabled = 3)
        .unwrap();
    assert_eq!((info.state, info.width_active), (PortState::Init as u8, 1));
}

#[test]
fn fdr10_is_in_the_attribute_of_another_vendors_node() {
    let text = "vendid=0x2c9\nCa 1 \"H-01\"\n[1] \"S-10\"[1] # lid 1 lmc 0 \"s\" lid 2 4xFDR10\n\n\
                vendid=0x2c9\nSwitch 1 \"S-10\"\n[1] \"H-01\"[1] # \"h\" lid 1 4xFDR10\n";
    let mut subnet = Subnet::with_topology(text, 1, false);
    for node in [Node::Nic(0), Node::Switch] {
        assert_eq!(active(&mut subnet, node, 1), [2, 4, 0, 0]);
        let info: MellanoxPortInfo = subnet.get(node, id::MELLANOX_PORT_INFO, 1).unwrap();
        assert!(info.fdr10_supported && info.fdr10_enabled && info.fdr10_active);
    }
}

#[test]
fn an_older_device_keeps_its_one_lid_width_and_speed() {
    let mut subnet = Subnet::of(Model::single_switch(2, false), false);
    assert_eq!(active(&mut subnet, Node::Nic(1), 1), [2, 4, 4, 0]);
    let changes: [fn(&mut PortInfo); 3] = [
        |info| (info.lid, info.lmc) = (4, 1),
        |info| info.width_enabled = 1,
        |info| info.ext_speed_enabled = 30,
    ];
    for change in changes {
        let refused = subnet.change_port(Node::Nic(1), 1, change);
        assert_eq!(refused, Err(Status::BadValue as u16));
    }
    subnet
        .change_port(Node::Nic(1), 1, |info| info.ext_speed_enabled = 31)
        .unwrap();
}
