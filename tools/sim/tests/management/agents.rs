// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The agents' attributes, and what they refuse.

use cxi_sim::proto::layout::{Attribute, BigEndian, BitOrder};
use cxi_sim::proto::mad::attribute::{capability, id, PortInfo};
use cxi_sim::proto::mad::ca::{Event, Verdict};
use cxi_sim::proto::mad::performance::{CounterSelect, PORT_COUNTERS, PORT_COUNTERS_EXTENDED};
use cxi_sim::proto::mad::{self, class, method, Header, Status};
use cxi_sim::proto::port::PortState;
use cxi_sim::subnet::{MadPacket, Traffic};

use crate::subnet::{edit, lid, Node, Subnet, SECOND, SILENCE, SWITCH_LID};

const BAD_VALUE: u16 = Status::BadValue as u16;
/// The two kinds of node, each with the port that holds its LID.
const NODES: [(Node, u32); 2] = [(Node::Nic(1), 1), (Node::Switch, 0)];

#[test]
fn fields_lie_where_the_specification_puts_them() {
    let mut bytes = [0xff; 64];
    PortInfo {
        lid: 0x1234,
        state: 4,
        phys_state: 5,
        lmc: 2,
        subnet_timeout: 18,
        ..Default::default()
    }
    .encode(&mut bytes);
    assert_eq!(bytes[16..18], [0x12, 0x34]);
    assert_eq!(bytes[32..35], [0x04, 0x50, 0b0011_1010]);
    assert_eq!(bytes[51], 0b0111_0010);
}

#[test]
fn unsupported_requests_get_their_status() {
    let mut subnet = Subnet::managed(2);
    /// An edit to a MAD's header.
    type Change = fn(&mut Header);
    let cases: [(Change, Status); 8] = [
        (|header| header.class_version = 0, Status::BadVersion),
        (|header| header.method = 0x12, Status::BadMethod),
        (|header| header.method = method::SET, Status::BadAttribute),
        (|header| header.attribute = 0xff90, Status::BadAttribute),
        (
            |header| header.attribute = id::SM_INFO,
            Status::BadAttribute,
        ),
        (|header| header.modifier = 1, Status::BadValue),
        (
            |header| (header.attribute, header.modifier) = (id::PORT_INFO, 3),
            Status::BadValue,
        ),
        (
            |header| (header.attribute, header.modifier) = (id::PKEY_TABLE, 1),
            Status::BadValue,
        ),
    ];
    for (node, _) in NODES {
        for (change, status) in cases {
            let request = edit(subnet.request(node, method::GET, id::NODE_INFO, 0), change);
            assert_eq!(subnet.call::<[u8; 1]>(request), Err(status as u16));
        }
    }
    for (attribute, modifier) in [
        (id::LINEAR_FORWARDING, 768),
        (id::LINEAR_FORWARDING, u32::MAX),
        (id::MULTICAST_FORWARDING, 32),
        (id::MULTICAST_FORWARDING, 1 << 28),
        (id::SL_TO_VL, 3),
        (id::SL_TO_VL, 3 << 8),
        (id::VL_ARBITRATION, 2 << 16),
    ] {
        assert_eq!(
            subnet.set(Node::Switch, attribute, modifier, &[0u8]),
            Err(BAD_VALUE)
        );
    }
}

#[test]
fn states_come_one_step_at_a_time() {
    use PortState::{Active, Armed, Init};
    for (node, port) in [(Node::Nic(1), 1), (Node::Switch, 2)] {
        let mut subnet = Subnet::new(2, false);
        for (state, allowed) in [
            (Active, false),
            (Init, false),
            (Armed, true),
            (Armed, false),
            (Active, true),
            (Armed, false),
        ] {
            let expected = if allowed {
                Ok(state as u8)
            } else {
                Err(BAD_VALUE)
            };
            assert_eq!(
                subnet.enter(node, port, state).map(|info| info.state),
                expected
            );
        }
    }
}

#[test]
fn an_invalid_set_changes_nothing() {
    let mut subnet = Subnet::managed(2);
    let faults: [fn(&mut PortInfo); 8] = [
        |info| info.lid = 0xc000,
        |info| info.sm_lid = 0xffff,
        |info| info.lmc = 1,
        |info| info.neighbor_mtu = 6,
        |info| info.operational_vls = 5,
        |info| info.width_enabled = 8,
        |info| info.ext_speed_enabled = 8,
        |info| info.link_down_default = 3,
    ];
    for (node, port) in NODES {
        let before = subnet.get::<PortInfo>(node, id::PORT_INFO, port);
        for fault in faults {
            let result = subnet.change_port(node, port, |info| {
                (info.lid, info.m_key, info.sm_sl) = (77, 1, 3);
                fault(info);
            });
            assert_eq!(result, Err(BAD_VALUE));
            assert_eq!(subnet.get(node, id::PORT_INFO, port), before);
        }
    }
    assert_eq!(subnet.events[1], []);
}

#[test]
fn the_m_key_protects_until_its_lease_ends() {
    for (node, port) in NODES {
        let mut subnet = Subnet::managed(2);
        for (protection, seen) in [(0, Ok(0x5ec)), (1, Ok(0)), (2, Err(SILENCE))] {
            subnet.m_key = 0x5ec;
            let protect = |info: &mut PortInfo| {
                (info.m_key, info.m_key_protection, info.m_key_lease) = (0x5ec, protection, 5)
            };
            let info = subnet.change_port(node, port, protect).unwrap();
            assert_eq!(
                (info.m_key, info.m_key_violations),
                (0x5ec, protection.into())
            );
            subnet.m_key = 1;
            assert_eq!(
                subnet
                    .get::<PortInfo>(node, id::PORT_INFO, port)
                    .map(|info| info.m_key),
                seen
            );
            assert_eq!(subnet.set(node, id::PKEY_TABLE, 0, &[0u16]), Err(SILENCE));
        }
        subnet.now += 5 * SECOND - 1;
        assert_eq!(
            subnet.get::<PortInfo>(node, id::PORT_INFO, port),
            Err(SILENCE)
        );
        subnet.now += 1;
        let info: PortInfo = subnet.get(node, id::PORT_INFO, port).unwrap();
        assert_eq!(
            (info.m_key, info.m_key_protection, info.m_key_violations),
            (0x5ec, 0, 5)
        );
    }
}

#[test]
fn changes_reach_the_device_and_the_ports_users() {
    let mut subnet = Subnet::managed(2);
    let (node, own) = (Node::Nic(1), subnet.model.port(1).guids[0]);
    for _ in 0..2 {
        assert_eq!(
            subnet.set(node, id::PKEY_TABLE, 0, &[0x7fffu16, 0x8005]),
            Ok([0x7fff, 0x8005])
        );
        assert_eq!(
            subnet.set(node, id::GUID_INFO, 0, &[1u64, 0, 3]),
            Ok([own, 0, 3])
        );
        subnet
            .change_port(node, 1, |info| {
                (info.lid, info.sm_lid, info.gid_prefix) = (9, 8, 7)
            })
            .unwrap();
    }
    assert!(
        subnet
            .change_port(node, 1, |info| info.client_reregister = true)
            .unwrap()
            .client_reregister
    );
    assert!(
        !subnet
            .get::<PortInfo>(node, id::PORT_INFO, 1)
            .unwrap()
            .client_reregister
    );

    use Event::{ClientReregister, GidChange, LidChange, PkeyChange, SmChange};
    assert_eq!(
        subnet.events[1],
        [
            PkeyChange,
            GidChange,
            SmChange,
            GidChange,
            LidChange,
            ClientReregister
        ]
    );
    let (port, agent) = (subnet.model.port(1), &subnet.agents[1]);
    assert_eq!(
        (port.info.lid, port.pkeys[1], port.guids[2]),
        (9, 0x8005, 3)
    );
    assert_eq!([1, 32].map(|index| agent.pkey(index)), [Some(0x8005), None]);
    let gid = |index| agent.gid(index).map(u128::from_be_bytes);
    assert_eq!([1, 2, 8].map(gid), [Some(0), Some((7 << 64) | 3), None]);
}

#[test]
fn quality_of_service_tables_are_kept() {
    let mut subnet = Subnet::managed(2);
    for (node, attribute, modifier, other) in [
        (Node::Nic(1), id::VL_ARBITRATION, 1 << 16, 3 << 16),
        (
            Node::Switch,
            id::VL_ARBITRATION,
            (3 << 16) | 1,
            (3 << 16) | 2,
        ),
        (Node::Switch, id::SL_TO_VL, 0x0102, 0x0201),
    ] {
        subnet.set(node, attribute, modifier, &[5u8; 8]).unwrap();
        assert_eq!(subnet.get(node, attribute, modifier), Ok([5u8; 8]));
        assert_ne!(
            subnet.get::<[u8; 8]>(node, attribute, other).unwrap(),
            [5; 8]
        );
    }
    subnet
        .set(Node::Nic(1), id::SL_TO_VL, 0, &[5u8; 8])
        .unwrap();
    assert_eq!(subnet.get(Node::Nic(1), id::SL_TO_VL, 0), Ok([5u8; 8]));
}

#[test]
fn what_is_not_the_agents_is_passed_on() {
    let mut subnet = Subnet::managed(2);
    subnet.agents[1].modify_capabilities(capability::SM, 0);
    let changes: [fn(&mut Header); 4] = [
        |header| header.attribute = id::SM_INFO,
        |header| header.response = true,
        |header| header.method = method::TRAP,
        |header| header.class = 0x07,
    ];
    for change in changes {
        let request = edit(
            subnet.request(Node::Nic(1), method::GET, id::NODE_INFO, 0),
            change,
        );
        assert_eq!(subnet.process(1, &request.mad).0, Verdict::Pass);
    }
}

/// Returns a performance management request for the counters in `selection`.
pub fn counters_request(
    subnet: &Subnet,
    lid: u16,
    method: u8,
    attribute: u16,
    selection: CounterSelect,
) -> MadPacket {
    let request = subnet.request(Node::Lid(lid), method, attribute, 0);
    let mut request = edit(request, |header| header.class = class::PERFORMANCE);
    selection.encode(&mut request.mad[mad::DATA..]);
    MadPacket {
        source_qp: 1,
        dest_qp: 1,
        ..request
    }
}

/// Sends a request to the NIC's agent or the switch that has its LID, and returns the response's
/// data.
fn ask(subnet: &mut Subnet, request: MadPacket) -> Result<[u8; 192], u16> {
    match (0..subnet.agents.len()).find(|&nic| lid(nic) == request.dlid) {
        Some(nic) => Ok(Attribute::decode(
            &subnet.process(nic, &request.mad).1.unwrap()[mad::DATA..],
        )),
        None => subnet.call(request),
    }
}

/// Reads a counter, by its place in whichever attribute has counters of its width.
pub fn counter(subnet: &mut Subnet, lid: u16, port: u8, first: usize, width: usize) -> u64 {
    let attribute = if width == 64 {
        PORT_COUNTERS_EXTENDED
    } else {
        PORT_COUNTERS
    };
    let request = counters_request(
        subnet,
        lid,
        method::GET,
        attribute,
        CounterSelect {
            port,
            ..Default::default()
        },
    );
    BigEndian::get(&ask(subnet, request).unwrap(), first, width)
}

/// Counts packets from NIC 1 at both ends of its link.
fn count(subnet: &mut Subnet, packets: u64, bytes: u64) {
    let traffic = Traffic {
        packets,
        bytes,
        multicast: false,
        sl: 3,
    };
    let peer = subnet.model.peer(1).unwrap();
    traffic.count_xmit(subnet.model.port_mut(1));
    traffic.count_rcv(subnet.model.port_mut(peer));
}

#[test]
fn counters_count_saturate_and_clear() {
    // What NIC 1 sends, as its own port and as the switch's count it: bit, 32 bits, 64 bits.
    for (lid, port, select, narrow, wide) in
        [(lid(1), 1, 12, 192, 64), (SWITCH_LID, 2, 13, 224, 128)]
    {
        let mut subnet = Subnet::managed(3);
        let before = counter(&mut subnet, lid, port, wide, 64);
        count(&mut subnet, 3, 8196 + 3 * 24);
        assert_eq!(
            counter(&mut subnet, lid, port, wide, 64) - before,
            (8196 + 3 * 24) / 4
        );

        count(&mut subnet, (1 << 22) + 1, 1 << 34);
        assert_eq!(
            counter(&mut subnet, lid, port, narrow, 32),
            u64::from(u32::MAX)
        );
        let selection = CounterSelect {
            port,
            counters: 1 << select,
            more_counters: 0,
        };
        let clear = counters_request(&subnet, lid, method::SET, PORT_COUNTERS, selection);
        ask(&mut subnet, clear).unwrap();
        count(&mut subnet, 1, 24);
        assert_eq!(counter(&mut subnet, lid, port, narrow, 32), 6);
        assert!(counter(&mut subnet, lid, port, narrow + 64, 32) > 1 << 22);
        assert!(counter(&mut subnet, lid, port, wide, 64) > 1 << 32);
    }
}

#[test]
fn the_switchs_performance_agent_refuses_another_base_version() {
    let mut subnet = Subnet::managed(2);
    let all = CounterSelect::default();
    let request = counters_request(&subnet, SWITCH_LID, method::GET, PORT_COUNTERS, all);
    let request = edit(request, |header| header.base_version = 2);
    assert_eq!(ask(&mut subnet, request), Err(Status::BadVersion as u16));
}

#[test]
fn the_switchs_counters_need_a_port_and_a_partition() {
    let mut subnet = Subnet::managed(2);
    subnet
        .set(Node::Switch, id::PKEY_TABLE, 0, &[0x7fffu16])
        .unwrap();
    for (port, pkey, status) in [
        (2, 0xffff, None),
        (3, 0xffff, Some(BAD_VALUE)),
        (2, 0x7fff, Some(SILENCE)),
        (2, 0x8000, Some(SILENCE)),
    ] {
        let request = counters_request(
            &subnet,
            SWITCH_LID,
            method::GET,
            PORT_COUNTERS,
            CounterSelect {
                port,
                ..Default::default()
            },
        );
        assert_eq!(
            ask(&mut subnet, MadPacket { pkey, ..request }).err(),
            status
        );
    }
}
