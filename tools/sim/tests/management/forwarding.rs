// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Links and tables decide where data goes, and the manager hears when a link changes.

use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::mad::attribute::{id, LinkStateChange, Notice, SwitchInfo};
use cxi_sim::proto::mad::ca::Event;
use cxi_sim::proto::mad::{self, method, Header};
use cxi_sim::proto::port::{PhysState, PortState};
use cxi_sim::subnet::MadPacket;

use crate::subnet::{edit, lid, Node, Subnet, SECOND, SILENCE, SWITCH_LID};

#[test]
fn the_linear_table_decides() {
    let mut subnet = Subnet::managed(3);
    assert_eq!(subnet.route(0, lid(2)), Some(2));
    for wrong in [0, 2, 4, 0xff] {
        subnet.forward(lid(2), wrong);
        assert_eq!(subnet.route(0, lid(2)), None);
        assert_eq!(
            subnet.get::<[u8; 1]>(Node::Lid(lid(2)), id::NODE_INFO, 0),
            Err(SILENCE)
        );
    }
    subnet.forward(lid(2), 3);
    let info = SwitchInfo {
        linear_top: lid(1),
        ..Default::default()
    };
    subnet.set(Node::Switch, id::SWITCH_INFO, 0, &info).unwrap();
    assert_eq!(
        [lid(1), lid(2), 0, 0xc000].map(|lid| subnet.route(0, lid)),
        [Some(1), None, None, None]
    );
}

#[test]
fn multicast_reaches_members_only_on_all_64_ports() {
    let mut subnet = Subnet::managed(64);
    let (block, entry) = (3, 7);
    let mlid = 0xc000 + block as u16 * 32 + entry as u16;
    let members = [1, 15, 16, 17, 40, 63, 64];
    for position in 0..5 {
        let mut masks = [0u16; 32];
        masks[entry] = members
            .iter()
            .filter(|&port| port / 16 == position)
            .map(|port| 1 << (port % 16))
            .sum();
        let modifier = (position << 28) | block;
        assert_eq!(
            subnet.set(Node::Switch, id::MULTICAST_FORWARDING, modifier, &masks),
            Ok(masks)
        );
    }
    let all: u64 = members.iter().map(|port| 1 << (port - 1)).sum();
    assert_eq!(subnet.route_multicast(5, mlid), all);
    assert_eq!(subnet.route_multicast(16, mlid), all & !(1 << 16));
    assert_eq!(
        [mlid + 1, 0xfffe, 5].map(|mlid| subnet.route_multicast(5, mlid)),
        [0; 3]
    );

    subnet.model.set_cable(39, false);
    assert_eq!(subnet.route_multicast(5, mlid), all & !(1 << 39));
    assert_eq!(subnet.route_multicast(39, mlid), 0);
    // Of the last position, only port 64 exists.
    assert_eq!(
        subnet.set(
            Node::Switch,
            id::MULTICAST_FORWARDING,
            4 << 28,
            &[0xffffu16]
        ),
        Ok([1])
    );
}

#[test]
fn static_lids_need_no_manager() {
    let mut subnet = Subnet::new(3, true);
    assert_eq!(subnet.route(0, 3), Some(2));
    assert_eq!(subnet.route_multicast(1, 0xc123), 0b101);
    // The agent sees the port active both times, and still reports the bounce.
    subnet.model.set_cable(2, false);
    subnet.model.set_cable(2, true);
    subnet.settle();
    assert_eq!(subnet.events[2], [Event::Error, Event::Active]);
    subnet.model.reset_port(2, false);
    assert_eq!(subnet.route(0, 3), None);
    assert_eq!(subnet.model.tick(0), None);
}

#[test]
fn data_needs_an_active_port_at_each_end() {
    let mut subnet = Subnet::managed(2);
    subnet.enter(Node::Switch, 2, PortState::Down).unwrap();
    assert_eq!(subnet.events[1], [Event::Error]);
    assert_eq!(subnet.model.port(1).info.state, PortState::Init);
    for (node, port, state) in [
        (Node::Nic(1), 1, PortState::Armed),
        (Node::Switch, 2, PortState::Armed),
        (Node::Nic(1), 1, PortState::Active),
    ] {
        assert_eq!(
            [subnet.route(0, lid(1)), subnet.route(1, lid(0))],
            [None; 2]
        );
        subnet.enter(node, port, state).unwrap();
    }
    assert_eq!(subnet.route(0, lid(1)), Some(1));
    assert_eq!(subnet.events[1], [Event::Error, Event::Active]);
}

#[test]
fn a_disabled_switch_port_stays_down() {
    let mut subnet = Subnet::managed(2);
    subnet
        .change_port(Node::Switch, 2, |info| {
            info.phys_state = PhysState::Disabled as u8
        })
        .unwrap();
    subnet.model.reset_port(1, true);
    assert_eq!(subnet.model.port(1).info.state, PortState::Down);
    subnet
        .change_port(Node::Switch, 2, |info| {
            info.phys_state = PhysState::Polling as u8
        })
        .unwrap();
    assert_eq!(subnet.model.port(1).info.state, PortState::Init);
}

/// Runs the clock to the switch's next deadline, and returns what the manager then gets.
pub fn next_traps(subnet: &mut Subnet) -> Option<Vec<MadPacket>> {
    subnet.now = subnet.model.tick(subnet.now)?;
    subnet.model.tick(subnet.now);
    Some(subnet.settle())
}

#[test]
fn a_link_change_is_trapped_until_repressed() {
    let mut subnet = Subnet::managed(3);
    assert_eq!(next_traps(&mut subnet), None);
    subnet.model.set_cable(1, false);
    subnet.model.reset_port(2, false);
    let [trap] = next_traps(&mut subnet).unwrap().try_into().unwrap();
    let notice = Notice::decode(&trap.mad[mad::DATA..]);
    assert_eq!(
        (trap.dlid, Header::decode(&trap.mad).method),
        (lid(0), method::TRAP)
    );
    assert_eq!(
        (
            notice.generic,
            notice.trap,
            LinkStateChange::decode(&trap.mad[mad::DATA..]).lid
        ),
        (true, 128, SWITCH_LID)
    );
    assert_eq!(next_traps(&mut subnet), Some(vec![trap.clone()]));

    let reply = MadPacket {
        slid: trap.dlid,
        dlid: trap.slid,
        ..trap
    };
    subnet.send(
        0,
        edit(reply, |header| header.method = method::TRAP_REPRESS),
    );
    assert_eq!(next_traps(&mut subnet), None);

    let info: SwitchInfo = subnet.get(Node::Switch, id::SWITCH_INFO, 0).unwrap();
    assert!(info.port_state_change);
    let unchanged = SwitchInfo {
        port_state_change: false,
        ..info
    };
    assert_eq!(
        subnet.set(Node::Switch, id::SWITCH_INFO, 0, &unchanged),
        Ok(info)
    );
    assert_eq!(
        subnet.set(Node::Switch, id::SWITCH_INFO, 0, &info),
        Ok(unchanged)
    );
}

#[test]
fn a_trap_that_nobody_represses_ends() {
    let mut subnet = Subnet::managed(2);
    subnet.model.set_cable(1, false);
    assert_eq!(
        std::iter::from_fn(|| next_traps(&mut subnet))
            .take(100)
            .count(),
        8
    );
    assert!(subnet.now < 10 * SECOND);
}
