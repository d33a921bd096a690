// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What all shapes have in common: their nodes' order and GUIDs, and their hosts.

use super::parameters::Parameters;
use crate::proto::regs::{PCI_DEVICE, PCI_VENDOR};
use crate::topology::limits::{Size, MAX_NODE_PORTS};
use crate::topology::{Cable, Node, NodeKind, NodePort, Speed, Topology, Width};

/// The GUID after which those of adapters begin.
const ADAPTER_GUIDS: u64 = 0x0243_5849_0000_0000;
/// The GUID of a shape's first switch.
const SWITCH_GUIDS: u64 = 0x0243_5849_8000_0000;
/// The distance between the GUIDs of consecutive nodes.
const GUID_STEP: u64 = 256;

/// The counts of a shape, which are known before it is built.
pub struct Plan {
    /// The switches.
    pub switches: usize,
    /// The edge switches, which are the first ones.
    pub edge_switches: usize,
    /// The hosts on each edge switch.
    pub hosts: usize,
    /// The ports of the switch that has the most.
    pub radix: usize,
    /// The cables between switches.
    pub cables: usize,
}

/// A shape that has its nodes and its hosts' cables, and is being given the other cables.
pub struct Builder {
    /// The graph so far. Each switch has as many ports as its cables need.
    topology: Topology,
    /// The index of the first switch.
    first_switch: usize,
    /// The cables' width.
    width: Width,
    /// The cables' speed.
    speed: Speed,
}

impl Builder {
    /// Checks a plan against the limits, and makes its nodes. `name` names each switch by number.
    pub fn new(
        plan: Plan,
        parameters: &Parameters,
        name: impl Fn(usize) -> String,
    ) -> Result<Self, String> {
        let adapters = plan.edge_switches.saturating_mul(plan.hosts);
        Size {
            adapters,
            switches: plan.switches,
            node_ports: plan.radix,
            adapter_ports: adapters,
            ports: plan.cables.saturating_add(adapters).saturating_mul(2),
        }
        .check()?;

        let hosts = (0..adapters).map(|host| adapter(host, format!("host{host}")));
        let switches = (0..plan.switches)
            .map(|number| switch(SWITCH_GUIDS + GUID_STEP * number as u64, name(number)));
        let mut builder = Self {
            topology: Topology {
                nodes: hosts.chain(switches).collect(),
                cables: Vec::new(),
            },
            first_switch: adapters,
            width: parameters.width,
            speed: parameters.speed,
        };
        // Guests take the first adapters, which should therefore be on different switches.
        for node in 0..adapters {
            let port = builder.add_port(node % plan.edge_switches);
            builder.cable(NodePort { node, port: 1 }, port);
        }
        Ok(builder)
    }

    /// Gives a switch another port, and returns it.
    pub fn add_port(&mut self, switch: usize) -> NodePort {
        let node = self.first_switch + switch;
        let ports = &mut self.topology.nodes[node].ports;
        *ports += 1;
        NodePort { node, port: *ports }
    }

    /// Adds a cable between two ports.
    pub fn cable(&mut self, a: NodePort, b: NodePort) {
        self.topology.cables.push(Cable {
            ends: [a.min(b), a.max(b)],
            width: self.width,
            speed: self.speed,
            plugged: true,
        });
    }

    /// Adds `count` cables between new ports of two switches.
    pub fn connect(&mut self, a: usize, b: usize, count: usize) {
        for _ in 0..count {
            let (a, b) = (self.add_port(a), self.add_port(b));
            self.cable(a, b);
        }
    }

    /// Returns the topology.
    pub fn finish(mut self) -> Topology {
        self.topology
            .cables
            .sort_unstable_by_key(|cable| cable.ends);
        self.topology
    }
}

impl Topology {
    /// Returns adapters on one switch, at 4X HDR. Adapter n has cable n, to port n + 1.
    ///
    /// # Panics
    ///
    /// Panics unless `adapters` is from 1 to [`MAX_NODE_PORTS`].
    pub fn single_switch(adapters: usize) -> Self {
        assert!(
            (1..=MAX_NODE_PORTS).contains(&adapters),
            "a switch cannot have {adapters} ports"
        );
        let ports = adapters as u8;
        let switch = Node {
            description: "cxi-sim switch".into(),
            ports,
            ..switch(ADAPTER_GUIDS, "switch".into())
        };
        let nics = (0..adapters).map(|nic| adapter(nic, format!("nic{nic}")));
        let cables = (1..=ports).enumerate().map(|(node, port)| Cable {
            ends: [
                NodePort { node, port: 1 },
                NodePort {
                    node: adapters,
                    port,
                },
            ],
            width: Width::X4,
            speed: Speed::Hdr,
            plugged: true,
        });
        Self {
            nodes: nics.chain([switch]).collect(),
            cables: cables.collect(),
        }
    }

    /// Returns a switch for each of `counts`, with that many adapters and a cable to every other
    /// switch. The adapters are those of [`Topology::single_switch`], and have no description.
    pub fn full_mesh(counts: &[usize]) -> Self {
        let adapters = counts.iter().sum();
        let nic = |number| Node {
            description: String::new(),
            ..adapter(number, format!("nic{number}"))
        };
        let leaf = |number| {
            let guid = SWITCH_GUIDS + GUID_STEP * number as u64;
            switch(guid, format!("switch{number}"))
        };
        let mut nodes: Vec<_> =
            ((0..adapters).map(nic).chain((0..counts.len()).map(leaf))).collect();
        let switches = adapters..nodes.len();
        let leaves = (switches.clone().zip(counts)).flat_map(|(leaf, &count)| vec![leaf; count]);
        let trunks = (switches.clone()).flat_map(|a| (a + 1..switches.end).map(move |b| (a, b)));
        let mut cables = Vec::new();
        for (a, b) in leaves.enumerate().chain(trunks) {
            let ends = [a, b].map(|node| {
                nodes[node].ports += u8::from(node >= adapters);
                let port = nodes[node].ports;
                NodePort { node, port }
            });
            cables.push(Cable {
                ends,
                width: Width::X4,
                speed: Speed::Hdr,
                plugged: true,
            });
        }
        Self { nodes, cables }
    }
}

/// Returns the adapter with a number.
fn adapter(number: usize, name: String) -> Node {
    let guid = ADAPTER_GUIDS + GUID_STEP * (number as u64 + 1);
    Node {
        kind: NodeKind::Adapter,
        ports: 1,
        port_guids: vec![guid + 1],
        ..switch(guid, name)
    }
}

/// Returns a switch that has no ports yet.
fn switch(guid: u64, name: String) -> Node {
    Node {
        kind: NodeKind::Switch,
        id: name.clone(),
        description: name,
        guid,
        system_guid: guid,
        vendor_id: PCI_VENDOR.into(),
        device_id: PCI_DEVICE,
        ports: 0,
        port_guids: vec![guid],
    }
}
