// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What holds for every topology, and the parser's fuzz target.

use std::collections::HashSet;

use cxi_sim::topology::{NodeKind, Snapshot, Topology, MAX_DESCRIPTION_BYTES};

/// Asserts that a topology is consistent, and that its net file reads back as the same.
pub fn check(topology: &Topology) {
    let (mut ids, mut guids, mut ends) = (HashSet::new(), HashSet::from([0]), HashSet::new());
    for node in &topology.nodes {
        assert!(ids.insert(&node.id), "{node:?}");
        assert!(node.description.len() <= MAX_DESCRIPTION_BYTES, "{node:?}");
        assert!(
            (1..=254).contains(&node.ports) && node.system_guid != 0,
            "{node:?}"
        );
        let ports = if node.kind == NodeKind::Switch {
            1
        } else {
            node.ports
        };
        assert_eq!(node.port_guids.len(), usize::from(ports));
        assert!(
            node.port_guids.iter().all(|&guid| guids.insert(guid)),
            "{node:?}"
        );
        assert!(
            node.port_guids.contains(&node.guid) || guids.insert(node.guid),
            "{node:?}"
        );
    }
    for end in topology.cables.iter().flat_map(|cable| cable.ends) {
        assert!((1..=topology.nodes[end.node].ports).contains(&end.port));
        assert!(ends.insert((end.node, end.port)), "{end:?}");
    }
    let snapshot = Snapshot {
        topology: topology.clone(),
        ..Snapshot::default()
    };
    assert_eq!(Topology::parse(&snapshot.to_net()).as_ref(), Ok(topology));
}

/// Fuzzes the parser of net files. Returns whether it accepts the input.
pub fn fuzz(input: &[u8]) -> bool {
    let Ok(topology) = Topology::parse(&String::from_utf8_lossy(input)) else {
        return false;
    };
    check(&topology);
    let snapshot = Snapshot {
        topology,
        ..Snapshot::default()
    };
    drop((snapshot.to_dot(), snapshot.to_json()));
    true
}
