// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Managing a fabric of many switches and passive adapters.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cxi_sim::proto::layout::{Attribute, BigEndian, BitOrder};
use cxi_sim::proto::mad::attribute::{
    id, BadKey, BadKeyAtSwitch, NodeInfo, Notice, PortInfo, SwitchInfo,
};
use cxi_sim::proto::mad::performance::{self, CounterSelect};
use cxi_sim::proto::mad::{self, class, method};
use cxi_sim::proto::port::PortState;
use cxi_sim::subnet::{Discard, MadPacket, Traffic};
use cxi_sim::topology::NodePort;

use crate::agents::counters_request;
use crate::forwarding::next_traps;
use crate::subnet::*;

/// Two switches, with an adapter that has a port on each, and another that has only its second cabled.
const TWO_PORTS: &str = r#"
Hca 2 "first"
[1] "left"[1]
[2] "right"[1]

Hca 2 "both"
[1] "left"[2]
[2] "right"[2]

Hca 2 "second"
[2] "right"[4]

Switch 4 "left"
[1] "first"[1]
[2] "both"[1]
[3] "right"[3]

Switch 4 "right"
[1] "first"[2]
[2] "both"[2]
[3] "left"[3]
[4] "second"[2]
"#;

/// A cable, as the GUIDs and port numbers of its ends.
type Ends = BTreeSet<(u64, u8)>;

/// Finds each node's description and each cable by directed routes, as ibnetdiscover does.
fn discover(subnet: &mut Subnet) -> (BTreeMap<u64, String>, BTreeSet<Ends>) {
    let (mut nodes, mut cables) = (BTreeMap::new(), BTreeSet::new());
    let mut paths = VecDeque::from([(Vec::new(), None)]);
    while let Some((path, from)) = paths.pop_front() {
        let node = Node::Path(path.clone().leak());
        let info: NodeInfo = subnet.get(node, id::NODE_INFO, 0).unwrap();
        cables.extend(from.map(|from| Ends::from([from, (info.node_guid, info.local_port)])));
        let text: [u8; 64] = subnet.get(node, id::NODE_DESCRIPTION, 0).unwrap();
        let text = String::from_utf8_lossy(&text).replace('\0', "");
        if nodes.insert(info.node_guid, text).is_some() {
            continue;
        }
        let last = if info.node_type == NodeInfo::SWITCH {
            info.ports
        } else {
            path.is_empty().into()
        };
        for port in 1..=last {
            let state = subnet
                .get::<PortInfo>(node, id::PORT_INFO, port.into())
                .unwrap()
                .state;
            if state != PortState::Down as u8 {
                paths.push_back(([&path[..], &[port]].concat(), Some((info.node_guid, port))));
            }
        }
    }
    (nodes, cables)
}

/// Returns the LID of a node's port.
fn lid_of(subnet: &Subnet, node: &str, port: u8) -> u16 {
    subnet.model.port(port_of(subnet, node, port)).info.lid
}

/// Returns the id of a node's port.
fn port_of(subnet: &Subnet, node: &str, port: u8) -> usize {
    let node = subnet.model.topology().find(node).unwrap();
    subnet.model.find_port(NodePort { node, port }).unwrap()
}

#[test]
fn directed_routes_find_the_graph_that_was_loaded() {
    for spec in [
        "fat-tree:k=4",
        "dragonfly:groups=4,switches=3,hosts=2",
        "torus:3x4x2",
        "ring:100",
        TWO_PORTS,
    ] {
        let mut subnet = Subnet::with_topology(spec, 2, false);
        let topology = subnet.model.topology().clone();
        let nodes = topology
            .nodes
            .iter()
            .map(|it| (it.guid, it.description.clone()));
        let end = |end: NodePort| (topology.nodes[end.node].guid, end.port);
        let cables = topology
            .cables
            .iter()
            .map(|it| Ends::from(it.ends.map(end)));
        assert_eq!(
            discover(&mut subnet),
            (nodes.collect(), cables.collect()),
            "{spec}"
        );
    }
}

#[test]
fn a_route_may_begin_and_end_by_lid_many_switches_away() {
    let mut subnet = Subnet::with_topology("ring:9", 1, true);
    for (name, port) in [("host5", 1), ("switch5", 0)] {
        let start = Node::Lid(lid_of(&subnet, "switch2", 0));
        let mut request = edit(
            subnet.request(start, method::GET, id::NODE_INFO, 0),
            |header| {
                (header.class, header.hop_count, header.dr_slid) = (class::DIRECTED, 1, 1);
                header.dr_dlid = lid_of(&subnet, name, port);
            },
        );
        request.mad[mad::INITIAL_PATH + 1] = 2;
        let guid = subnet.model.node_guid(port_of(&subnet, name, port));
        assert_eq!(
            subnet.call::<NodeInfo>(request).map(|it| it.node_guid),
            Ok(guid)
        );
    }
}

#[test]
fn a_passive_adapter_answers_for_either_port() {
    let mut subnet = Subnet::with_topology(TWO_PORTS, 1, true);
    let lids = [1, 2].map(|port| lid_of(&subnet, "both", port));
    for (modifier, lid) in [(0, lids[0]), (1, lids[0]), (2, lids[1])] {
        let info: PortInfo = subnet
            .get(Node::Lid(lids[0]), id::PORT_INFO, modifier)
            .unwrap();
        assert_eq!((info.lid, info.local_port), (lid, 1));
    }
    assert!(subnet
        .get::<PortInfo>(Node::Lid(lids[0]), id::PORT_INFO, 3)
        .is_err());
}

#[test]
fn a_port_with_an_lmc_answers_at_each_of_its_lids() {
    let mut subnet = Subnet::managed(2);
    let set = |subnet: &mut Subnet, lid| {
        subnet.change_port(Node::Nic(1), 1, |info| (info.lid, info.lmc) = (lid, 2))
    };
    assert!(set(&mut subnet, 34).is_err());
    assert_eq!(set(&mut subnet, 32).map(|info| info.lmc), Ok(2));
    (31..=36).for_each(|lid| subnet.forward(lid, 2));
    let reached = [31, 32, 33, 35, 36].map(|lid| subnet.route(0, lid).is_some());
    assert_eq!(reached, [false, true, true, true, false]);
}

#[test]
fn a_switch_forgets_everything_with_its_power_and_its_neighbours_tell() {
    let mut subnet = Subnet::with_topology("fat-tree:leaves=2,spines=2,hosts=1", 2, true);
    let [spine, leaf] = ["spine0", "leaf0"].map(|name| lid_of(&subnet, name, 0));
    for lid in [spine, leaf] {
        subnet
            .change_port(Node::Lid(lid), 0, |info| info.sm_lid = 1)
            .unwrap();
    }
    let port0 = port_of(&subnet, "spine0", 0);
    subnet.model.set_power(port0, false);
    let traps = next_traps(&mut subnet).unwrap();
    let notices = traps
        .iter()
        .map(|trap| Notice::decode(&trap.mad[mad::DATA..]));
    assert_eq!(
        Vec::from_iter(notices.map(|it| (it.trap, it.issuer_lid))),
        [(128, leaf)]
    );
    assert_eq!(discover(&mut subnet).0.len(), 5);

    subnet.model.set_power(port0, true);
    subnet.model.tick(subnet.now);
    assert_eq!(discover(&mut subnet).0.len(), 6);
    let info: PortInfo = subnet.get(Node::Lid(spine), id::PORT_INFO, 0).unwrap();
    assert_eq!(info.sm_lid, 0);
}

#[test]
fn wrong_pkeys_are_trapped_at_most_once_a_second() {
    let mut subnet = Subnet::with_topology("ring:3", 1, true);
    let [switch, host] =
        [("switch1", 0), ("host1", 1)].map(|(name, port)| lid_of(&subnet, name, port));
    subnet
        .change_port(Node::Lid(switch), 0, |info| info.sm_lid = 1)
        .unwrap();
    subnet
        .change_port(Node::Lid(host), 1, |info| info.sm_lid = 1)
        .unwrap();
    let info: SwitchInfo = subnet.get(Node::Lid(switch), id::SWITCH_INFO, 0).unwrap();
    assert!(info.partition_enforcement_cap == 32 && info.inbound_enforcement_cap);

    let request = counters_request(
        &subnet,
        host,
        method::GET,
        performance::PORT_COUNTERS,
        Default::default(),
    );
    let request = MadPacket {
        pkey: 0x8007,
        ..request
    };
    let edge = port_of(&subnet, "switch1", 1);
    for round in 0..2 {
        for _ in 0..50 {
            assert_eq!(subnet.call::<[u8; 1]>(request.clone()), Err(SILENCE));
            let header = request.packet().header;
            subnet
                .model
                .count_discard(edge, &header, Discard::InboundPartition, 1);
        }
        assert_eq!(
            subnet.model.tick(subnet.now),
            (round == 1).then_some(SECOND)
        );
        subnet.now = round * SECOND;
        subnet.model.tick(subnet.now);
        let [by_host, by_switch] = subnet.settle().try_into().unwrap();
        let [by_host, by_switch] = [&by_host.mad[mad::DATA..], &by_switch.mad[mad::DATA..]];
        assert_eq!(
            [by_host, by_switch].map(|it| Notice::decode(it).trap),
            [257, 259]
        );
        let (key, at_switch) = (BadKey::decode(by_host), BadKeyAtSwitch::decode(by_switch));
        assert_eq!(
            (key.slid, key.dlid, key.key, key.source_qp),
            (1, host, 0x8007, 1)
        );
        assert_eq!(
            (at_switch.pkey, at_switch.switch_lid, at_switch.port),
            (0x8007, switch, 1)
        );
    }
}

#[test]
fn each_service_level_has_counters_that_clear() {
    let mut subnet = Subnet::with_topology("ring:3", 1, true);
    for (name, own, port) in [("switch1", 0, 2), ("host2", 1, 1)] {
        let (lid, id) = (lid_of(&subnet, name, own), port_of(&subnet, name, port));
        let traffic = |bytes| Traffic {
            packets: 1,
            bytes,
            multicast: false,
            sl: 9,
        };
        traffic(400).count_xmit(subnet.model.port_mut(id));
        traffic(80).count_rcv(subnet.model.port_mut(id));
        for (attribute, words) in [
            (performance::PORT_XMIT_DATA_SL, 100),
            (performance::PORT_RCV_DATA_SL, 20),
        ] {
            for (counters, expected) in [(1 << 8, words), (1 << 9, 0)] {
                let selection = CounterSelect {
                    port,
                    counters,
                    more_counters: 0,
                };
                let request = counters_request(&subnet, lid, method::SET, attribute, selection);
                let data: [u8; 72] = subnet.call(request).unwrap();
                assert_eq!(BigEndian::get(&data, 32 + 9 * 32, 32), expected);
            }
        }
    }
}
