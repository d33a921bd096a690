// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Shapes.

use cxi_sim::proto::regs::{PCI_DEVICE, PCI_VENDOR};
use cxi_sim::topology::{NodeKind, Speed, Topology, Width};

use crate::{assert_contains, checks, shape};

/// Returns the ids at the other ends of a node's cables, in the order of its ports.
fn peers(topology: &Topology, id: &str) -> String {
    let node = topology.find(id).unwrap();
    let mut peers = vec!["none"; topology.nodes[node].ports.into()];
    for [a, b] in topology.cables.iter().map(|cable| cable.ends) {
        for (end, peer) in [(a, b), (b, a)]
            .into_iter()
            .filter(|(end, _)| end.node == node)
        {
            peers[usize::from(end.port) - 1] = &topology.nodes[peer.node].id;
        }
    }
    peers.join(" ")
}

/// Returns the numbers of adapters, switches and cables.
fn counts(topology: &Topology) -> [usize; 3] {
    let adapters = topology
        .nodes
        .iter()
        .take_while(|node| node.kind == NodeKind::Adapter)
        .count();
    [
        adapters,
        topology.nodes.len() - adapters,
        topology.cables.len(),
    ]
}

#[test]
fn a_fat_tree_of_two_levels() {
    let tree = shape("fat-tree:leaves=3,spines=2,hosts=2,links=2");
    assert_eq!(counts(&tree), [6, 5, 18]);
    assert_eq!(
        peers(&tree, "leaf1"),
        "host1 host4 spine0 spine0 spine1 spine1"
    );
    assert_eq!(
        peers(&tree, "spine1"),
        "leaf0 leaf0 leaf1 leaf1 leaf2 leaf2"
    );
}

#[test]
fn a_fat_tree_of_three_levels() {
    let tree = shape("fat-tree:pods=2,leaves=3,spines=2,cores=4,hosts=1");
    assert_eq!(counts(&tree), [6, 14, 26]);
    assert_eq!(peers(&tree, "leaf4"), "host4 spine2 spine3");
    assert_eq!(peers(&tree, "spine3"), "leaf3 leaf4 leaf5 core2 core3");
    assert_eq!(peers(&tree, "core1"), "spine0 spine2");
}

#[test]
fn every_switch_of_a_k_ary_fat_tree_has_k_ports() {
    for (spec, expected) in [
        ("fat-tree:k=6", [54, 45, 162]),
        ("fat-tree:k=6,levels=2", [18, 9, 36]),
    ] {
        let tree = shape(spec);
        assert_eq!(counts(&tree), expected);
        assert!(tree.nodes[expected[0]..].iter().all(|node| node.ports == 6));
    }
}

#[test]
fn a_dragonfly_spreads_its_global_cables() {
    let dragonfly = shape("dragonfly:groups=4,switches=3,hosts=2");
    assert_eq!(counts(&dragonfly), [24, 12, 42]);
    assert_eq!(
        peers(&dragonfly, "group0-switch1"),
        "host1 host13 group0-switch0 group0-switch2 group2-switch1"
    );

    let dragonfly = shape("dragonfly:groups=5,switches=3,hosts=1,links=2");
    let mut between = [[0; 5]; 5];
    for cable in &dragonfly.cables[15..] {
        let [a, b] = cable.ends.map(|end| (end.node - 15) / 3);
        between[a][b] += 1;
    }
    for (group, row) in between.iter().enumerate() {
        assert_eq!(row[group], 3);
        assert!(row[group + 1..].iter().all(|&cables| cables == 2));
    }
    assert!(dragonfly.nodes[15..]
        .iter()
        .all(|node| matches!(node.ports, 5 | 6)));
}

#[test]
fn a_torus_uses_the_same_ports_on_every_switch() {
    let torus = shape("torus:3x4");
    assert_eq!(counts(&torus), [12, 12, 36]);
    assert_eq!(
        peers(&torus, "switch0-0"),
        "host0 switch1-0 switch2-0 switch0-1 switch0-3"
    );
    assert_eq!(
        peers(&torus, "switch2-3"),
        "host11 switch0-3 switch1-3 switch2-0 switch2-2"
    );
    assert_eq!(
        peers(&shape("torus:2x1x3"), "switch1-0-2"),
        "host5 switch0-0-2 switch1-0-0 switch1-0-1"
    );
    assert_eq!(
        peers(&shape("ring:5,hosts=2"), "switch4"),
        "host4 host9 switch0 switch3"
    );
    assert_eq!(counts(&shape("ring:2")), [2, 2, 3]);
    assert_eq!(counts(&shape("ring:1")), [1, 1, 1]);
    assert_eq!(counts(&shape("torus:2x2x2x2x2x2")), [64, 64, 256]);
}

#[test]
fn nodes_and_cables_have_fixed_values() {
    let ring = shape("ring:3");
    let (host, switch) = (&ring.nodes[1], &ring.nodes[5]);
    assert_eq!((&*host.id, &*host.description), ("host1", "host1"));
    assert_eq!([host.guid, host.system_guid], [0x0243584900000200; 2]);
    assert_eq!(host.port_guids, [0x0243584900000201]);
    assert_eq!([switch.guid, switch.port_guids[0]], [0x0243584980000200; 2]);
    assert_eq!(
        (host.vendor_id, host.device_id),
        (PCI_VENDOR.into(), PCI_DEVICE)
    );
    for (spec, rate) in [
        ("ring:3", (Width::X4, Speed::Hdr)),
        ("ring:3,width=12x,speed=fdr10", (Width::X12, Speed::Fdr10)),
    ] {
        assert!(shape(spec)
            .cables
            .iter()
            .all(|cable| (cable.width, cable.speed) == rate));
    }
}

#[test]
fn a_single_switch_has_a_port_for_each_nic() {
    let topology = Topology::single_switch(3);
    checks::check(&topology);
    checks::check(&Topology::single_switch(254));
    assert_eq!(peers(&topology, "cxi-sim switch"), "nic0 nic1 nic2");
    assert_eq!(
        (&*topology.nodes[3].id, topology.nodes[3].guid),
        ("switch", 0x0243584900000000)
    );
    assert_eq!(topology.nodes[2].port_guids, [0x0243584900000301]);
    assert_eq!(
        topology.cables[2].ends.map(|end| (end.node, end.port)),
        [(2, 1), (3, 3)]
    );
}

#[test]
fn spellings_and_defaults() {
    for (spec, same) in [
        ("fat-tree:leaves=4,spines=2,hosts=4", "fat-tree:"),
        ("fat-tree:leaves=5,spines=3,hosts=2", "fattree:5,3,2"),
        ("fat-tree:5,3,2", "FAT_TREE: 5 X 3 x 2"),
        (
            "fat-tree:5,3,2",
            "Fat-Tree: Nodes = 2 , leafs=5, spines=3, width=4,",
        ),
        (
            "fat-tree:pods=4,leaves=2,spines=2,cores=4,hosts=2",
            "fat-tree:radix=4",
        ),
        ("fat-tree:pods=2,cores=2", "fat-tree:levels=3"),
        (
            "dragonfly:groups=4,routers=3,adapters=2,links=1",
            "dragonfly:",
        ),
        ("dragonfly:groups=2,switches=5,hosts=1", "dragonfly:2x5x1"),
        ("torus:4x4,hosts=1", "torus:"),
        ("torus:3,5", "torus:dims=3x5"),
        ("torus:5", "ring:switches=5"),
        ("ring:4", "ring:"),
    ] {
        assert_eq!(shape(spec), shape(same), "{same}");
    }
}

#[test]
fn bad_parameters_are_refused_with_the_valid_keys() {
    for (spec, cause) in [
        ("fat-tree:leafes=4", "unknown key \"leafes\""),
        ("fat-tree:leaves=4,leafs=4", "leaves is given twice"),
        ("fat-tree:4,leaves=4", "leaves is given twice"),
        ("fat-tree:spines=0", "spines must be at least 1"),
        ("fat-tree:hosts=-1", "hosts must be a positive number"),
        ("fat-tree:hosts", "\"hosts\" is not key=value"),
        ("fat-tree:1,2,3,4", "too many numbers"),
        ("fat-tree:k=5", "k must be even"),
        ("fat-tree:k=4,hosts=1", "k determines hosts"),
        ("fat-tree:cores=2", "cores needs pods"),
        ("fat-tree:pods=2,cores=3", "multiple of spines"),
        ("fat-tree:levels=4", "levels must be 2 or 3"),
        ("fat-tree:levels=2,pods=2", "need levels=3"),
        ("dragonfly:spines=2", "unknown key \"spines\""),
        ("torus:4x0", "size must be at least 1"),
        ("torus:4x", "size must be a positive number"),
        ("torus:1x1x1x1x1x1x1", "more than 6 dimensions"),
        ("ring:4x4", "one number"),
        ("ring:speed=sdr,speed=sdr", "speed is given twice"),
    ] {
        let error = Topology::load(spec).unwrap_err().to_string();
        for part in [spec, cause, "the keys are"] {
            assert_contains(&error, part);
        }
    }
}

#[test]
fn bad_rates_and_large_shapes_are_refused() {
    for (spec, cause) in [
        ("ring:width=3", "1X, 2X, 4X, 8X, 12X"),
        ("ring:speed=fast", "SDR, DDR"),
        ("ring:99999999999999999999999", "size is too large"),
        ("ring:4097", "too many switches"),
        ("ring:4001,hosts=5", "too many adapters"),
        ("ring:3,hosts=253", "too many ports on one node"),
        (
            "torus:20000x20000x20000x20000x20000x20000",
            "too many switches",
        ),
        (
            "fat-tree:20000,20000,20000,pods=20000,links=20000",
            "too many switches",
        ),
        ("fat-tree:255,1,1", "too many ports on one node"),
        ("fat-tree:1,1,1,pods=255", "too many ports on one node"),
        ("fat-tree:k=44", "too many adapters"),
        ("dragonfly:255,1,1", "too many ports on one node"),
        ("dragonfly:64,64,1", "too many ports in all"),
    ] {
        assert_contains(&Topology::load(spec).unwrap_err().to_string(), cause);
    }
}

#[test]
fn shapes_at_the_limits_are_built() {
    assert_eq!(counts(&shape("fat-tree:200,8,100")), [20_000, 208, 21_600]);
    assert_eq!(counts(&shape("ring:4096")), [4096, 4096, 8192]);
    assert_eq!(shape("ring:3,hosts=252").nodes[756].ports, 254);
}
