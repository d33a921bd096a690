// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A snapshot as JSON.

use std::collections::{HashMap, HashSet};

use serde_json::{json, Value};

use super::{NodePort, Snapshot};

impl Snapshot {
    /// Returns an object with the arrays `nodes` and `links`, in the topology's order.
    ///
    /// GUIDs are strings, since many readers of JSON round numbers of 64 bits. A node's `lids`
    /// lists each of its ports that has a LID, and its `lid` is the first of those or null.
    pub fn to_json(&self) -> Value {
        json!({ "nodes": self.json_nodes(), "links": self.json_links() })
    }

    /// Returns an object for each node.
    fn json_nodes(&self) -> Vec<Value> {
        let nics: HashMap<_, _> = self.nics.iter().zip(0usize..).collect();
        let powered_off: HashSet<_> = self.powered_off.iter().collect();
        let nodes = self.topology.nodes.iter().enumerate();
        nodes
            .map(|(index, node)| {
                let [first, last] = [0, u8::MAX].map(|port| NodePort { node: index, port });
                let lids: Vec<_> = self
                    .lids
                    .range(first..=last)
                    .map(|(end, (lid, lmc))| json!({ "port": end.port, "lid": lid, "lmc": lmc }))
                    .collect();
                json!({
                    "kind": node.kind.to_string(),
                    "id": node.id,
                    "description": node.description,
                    "guid": guid(node.guid),
                    "system_guid": guid(node.system_guid),
                    "ports": node.ports,
                    "port_guids": node.port_guids.iter().copied().map(guid).collect::<Vec<_>>(),
                    "lid": lids.first().map(|port| &port["lid"]),
                    "lids": lids,
                    "nic": nics.get(&index),
                    "powered": !powered_off.contains(&index),
                })
            })
            .collect()
    }

    /// Returns an object for each cable.
    fn json_links(&self) -> Vec<Value> {
        self.links()
            .map(|(cable, state)| {
                let ends = cable.ends.map(|end| {
                    let node = &self.topology.nodes[end.node];
                    json!({ "guid": guid(node.guid), "id": node.id, "port": end.port })
                });
                json!({
                    "ends": ends,
                    "width": cable.width.to_string(),
                    "speed": cable.speed.name(),
                    "plugged": cable.plugged,
                    "up": state.up,
                    "impairments": state.impairments,
                    "bytes": state.bytes,
                })
            })
            .collect()
    }
}

/// Returns a GUID as `0x` and 16 digits.
fn guid(guid: u64) -> String {
    format!("{guid:#018x}")
}
