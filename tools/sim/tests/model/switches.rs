// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Data across several switches: routes, faults, service levels, partitions and LMC.

use std::collections::BTreeSet;

use cxi_sim::proto::admin::{Multicast, Transport};
use cxi_sim::proto::code::Status;
use cxi_sim::proto::command::{AddressSlot, AddressVector};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::mad::attribute::{id, PortInfo};
use cxi_sim::proto::port::{SlToVlSet, ViolationQuery};
use cxi_sim::subnet::Subnet;
use cxi_sim::topology::Topology;

use crate::bed::*;

const FAT_TREE: &str = "fat-tree:leaves=3,spines=2,hosts=2";

/// WRITEs a page over an unreliable flow to NIC `to`, and says whether it arrives.
fn arrives(bed: &mut Bed, Flow { qp, from, to }: &Flow, nic: usize) -> bool {
    let before = bed.counter(nic, Counter::RxBytes);
    bed.post(qp, &[qp.write(from, to, PAGE as u32).encode()]);
    bed.run(10 * MILLISECOND);
    assert_eq!(bed.statuses(qp), [Status::Success]);
    bed.counter(nic, Counter::RxBytes) > before
}

/// Returns the nodes that have sent anything, by id.
fn senders(bed: &Bed) -> BTreeSet<String> {
    let ports = bed.cabled_ports().into_iter().map(|id| bed.port(id));
    let nodes = &bed.fabric.subnet().topology().nodes;
    let sending = ports.filter(|port| port.counters.xmit_bytes != 0);
    sending
        .map(|port| nodes[port.place.node].id.clone())
        .collect()
}

#[test]
fn static_routes_are_shortest_and_join_every_pair() {
    for (shape, nics, hops) in [
        ("fat-tree:k=4", 8, 8 * (4 + 6 * 6)),
        ("torus:3x3", 9, 9 * (4 * 3 + 4 * 4)),
        ("ring:5", 5, 5 * (2 * 3 + 2 * 4)),
    ] {
        let mut bed = Bed::with_shape(shape, nics);
        let pairs = (0..nics).flat_map(|from| (0..nics).map(move |to| (from, to)));
        for (from, to) in pairs.filter(|&(from, to)| from != to) {
            let flow = bed.flow(from, to, Transport::Uc, 0, PAGE);
            assert!(arrives(&mut bed, &flow, to), "{shape}: {from} to {to}");
        }
        let ports = bed.cabled_ports().into_iter();
        let crossed: u64 = ports
            .map(|id| bed.port(id).counters.unicast_xmit_packets)
            .sum();
        assert_eq!(crossed, hops, "{shape}");
    }
}

#[test]
fn static_routes_go_round_a_pulled_cable_and_a_switch_without_power() {
    let mut bed = Bed::with_shape(FAT_TREE, 2);
    let flow = bed.flow(0, 1, Transport::Uc, 0, PAGE);
    assert!(arrives(&mut bed, &flow, 1));
    let used = senders(&bed)
        .into_iter()
        .find(|id| id.starts_with("spine"))
        .unwrap();
    let other = if used == "spine0" { "spine1" } else { "spine0" };
    let (cable, power) = (bed.port_towards("leaf1", &used), bed.port_id(other, 0));
    for (plugged, powered, connected) in [
        (false, true, true),
        (false, false, false),
        (true, false, true),
    ] {
        bed.fabric.subnet_mut().set_cable(cable, plugged);
        bed.fabric.subnet_mut().set_power(power, powered);
        bed.run(0);
        assert_eq!(arrives(&mut bed, &flow, 1), connected);
    }
    let first = bed.port(bed.port_id("leaf0", 1));
    assert_eq!(first.switch_counters.dlid_mapping_errors, 1);
}

#[test]
fn a_managers_tables_are_followed_whatever_they_say() {
    let mut bed = Bed::with_shape("ring:3", 2);
    let flow = bed.flow(0, 1, Transport::Uc, 0, PAGE);
    let route = |bed: &mut Bed, switch, next| {
        let port = bed.port(bed.port_towards(switch, next)).place.port;
        bed.change(switch, id::LINEAR_FORWARDING, 0, |ports: &mut [u8; 32]| {
            ports[2] = port
        });
    };
    route(&mut bed, "switch0", "switch2");
    assert!(arrives(&mut bed, &flow, 1));
    assert_eq!(
        Vec::from_iter(senders(&bed)),
        ["host0", "switch0", "switch1", "switch2"]
    );

    // The model no longer routes round a fault.
    let cable = bed.port_towards("switch2", "switch1");
    bed.fabric.subnet_mut().set_cable(cable, false);
    assert!(!arrives(&mut bed, &flow, 1));
    let port = bed.port(cable);
    assert_eq!(
        (
            port.counters.xmit_discards,
            port.switch_counters.inactive_discards
        ),
        (1, 1)
    );
    bed.fabric.subnet_mut().set_cable(cable, true);

    route(&mut bed, "switch1", "switch0");
    for delay in [0, 1000] {
        bed.impair(cable, |link| link.delay = delay);
        assert!(!arrives(&mut bed, &flow, 1));
    }
    let ports = bed.cabled_ports().into_iter();
    assert_eq!(
        ports
            .map(|id| bed.port(id).switch_counters.looping_errors)
            .sum::<u64>(),
        2
    );

    route(&mut bed, "switch2", "host2");
    assert!(!arrives(&mut bed, &flow, 1));
    assert_eq!(
        bed.port(bed.port_id("host2", 1))
            .counters
            .unicast_rcv_packets,
        1
    );
}

#[test]
fn a_level_mapped_to_lane_15_is_dropped_and_each_level_is_counted() {
    let mut bed = Bed::with_shape(FAT_TREE, 2);
    let flows = [2, 3, 12].map(|sl| bed.flow(0, 1, Transport::Uc, sl, PAGE));
    for output in 3..=4 {
        bed.change(
            "leaf0",
            id::SL_TO_VL,
            0x100 | output,
            |lanes: &mut [u8; 8]| lanes[1] = 0x7f,
        );
    }
    let lanes = [0, 0, 0, 0, 0, 0, 0xf0, 0];
    bed.admin(0, SlToVlSet { lanes }).unwrap();
    assert_eq!(
        flows.each_ref().map(|flow| arrives(&mut bed, flow, 1)),
        [true, false, false]
    );

    let (nic, leaf) = (bed.port(0), bed.port(bed.port_id("leaf0", 1)));
    assert_eq!(
        (
            nic.counters.xmit_discards,
            leaf.switch_counters.vl_mapping_errors
        ),
        (1, 1)
    );
    let packet = PAGE + 40;
    assert_eq!(
        [2, 3, 12].map(|sl| nic.levels[sl].xmit_bytes),
        [packet, packet, 0]
    );
    assert_eq!(
        [2, 3, 12].map(|sl| bed.port(1).levels[sl].rcv_bytes),
        [packet, 0, 0]
    );
}

#[test]
fn a_switchs_ports_enforce_partitions() {
    // The sender's P_Key, that of the first and the last switch port, and which of those refuses.
    for (sent, inbound, outbound, refused) in [
        (0x8005, 0x8005, 0x0005, [0, 0]),
        (0x0005, 0x0005, 0x8005, [0, 0]),
        (0x0005, 0x8005, 0x8005, [0, 0]),
        (0x8005, 0x0005, 0x8005, [1, 0]),
        (0x8005, 0x8006, 0x8005, [1, 0]),
        (0x0005, 0x0005, 0x0005, [0, 1]),
        (0x8005, 0x8005, 0xffff, [0, 1]),
    ] {
        let mut bed = Bed::with_shape(FAT_TREE, 2);
        let flow = bed.flow(0, 1, Transport::Uc, 0, PAGE);
        bed.fabric.subnet_mut().port_mut(0).pkeys[0] = sent;
        bed.fabric.subnet_mut().port_mut(1).pkeys[0] = 0x8005;
        for (leaf, pkey) in [("leaf0", inbound), ("leaf1", outbound)] {
            bed.change(leaf, id::PKEY_TABLE, 1 << 16, |table: &mut [u16; 1]| {
                *table = [pkey]
            });
        }
        assert!(arrives(&mut bed, &flow, 1));
        for leaf in ["leaf0", "leaf1"] {
            bed.change(leaf, id::PORT_INFO, 1, |info: &mut PortInfo| {
                (info.state, info.phys_state) = (0, 0);
                (info.enforce_inbound, info.enforce_outbound) = (true, true);
            });
        }
        assert_eq!(arrives(&mut bed, &flow, 1), refused == [0, 0]);
        let [first, last] =
            ["leaf0", "leaf1"].map(|it| bed.port(bed.port_id(it, 1)).switch_counters);
        assert_eq!(
            [first.rcv_constraint_errors, last.xmit_constraint_errors],
            refused
        );
    }
}

#[test]
fn a_nic_records_the_first_wrong_pkey_until_it_is_read() {
    let mut bed = Bed::new(2);
    let flow = bed.flow(0, 1, Transport::Uc, 6, PAGE);
    for pkey in [0x8005, 0x8006] {
        bed.fabric.subnet_mut().port_mut(0).pkeys[0] = pkey;
        assert!(!arrives(&mut bed, &flow, 1));
    }
    let first = bed.admin(1, ViolationQuery {}).unwrap();
    assert_eq!(
        (
            first.valid,
            first.is_qkey,
            first.key,
            first.sl,
            first.slid,
            first.source_qp
        ),
        (true, false, 0x8005, 6, 1, flow.qp.endpoint())
    );
    assert!(!bed.admin(1, ViolationQuery {}).unwrap().valid);
    assert_eq!(bed.port(1).counters.pkey_violations, 2);
}

#[test]
fn multicast_reaches_each_nic_once_in_a_fabric_with_loops() {
    for delay in [0, 1000] {
        let mut bed = Bed::with_shape("torus:3x3", 7);
        for port in bed.cabled_ports() {
            bed.impair(port, |link| link.delay = delay);
        }
        let mgid = [0xff; 16];
        let members = [0, 1, 2, 3, 4, 5, 6].map(|nic| {
            let job = bed.job(nic, 42);
            let qp = bed.qp(job, Transport::Ud);
            bed.connect(&qp, &qp);
            let (pte, attach) = (qp.index, true);
            bed.admin(nic, Multicast { pte, attach, mgid }).unwrap();
            (qp, bed.register(job, 5, 64))
        });
        for (qp, mr) in &members {
            let av = AddressVector {
                dlid: 0xc001,
                grh: true,
                dgid: mgid,
                ..Default::default()
            };
            let address = AddressSlot {
                av,
                endpoint: 0xff_ffff,
                ..qp.address()
            };
            assert_eq!(bed.execute(qp, &addressed(qp.send(mr, 8), address)), DONE);
        }
        bed.run(MILLISECOND);
        assert!((0..7).all(|nic| bed.counter(nic, Counter::RxNoReceive) == 7));
    }
}

#[test]
fn two_nics_work_back_to_back() {
    let text = "Hca 1 \"a\"\n[1] \"b\"[2]\n\nHca 2 \"b\"\n[2] \"a\"[1]\n";
    let subnet = Subnet::new(Topology::parse(text).unwrap(), 2, true).unwrap();
    let mut bed = Bed::with_subnet(subnet);
    let Flow { qp, from, to } = bed.flow(0, 1, Transport::Rc, 0, PAGE);
    assert_eq!(bed.execute(&qp, &[qp.read(&to, &from, 8).encode()]), DONE);
    assert_eq!(bed.port(1).place.port, 1);
}

#[test]
fn more_nics_than_adapters_are_refused() {
    let error = Subnet::new(Topology::load("ring:3").unwrap(), 4, true).err();
    assert_eq!(
        error.unwrap(),
        "4 NICs need as many adapters, and the topology has 3"
    );
}
