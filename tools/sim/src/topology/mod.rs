// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A fabric's graph: its nodes and the cables between their ports.
//!
//! A [`Topology`] comes from a net file, which is what `ibnetdiscover` writes and `ibsim` reads, or
//! from a shape, which is a regular graph's name and parameters. A [`Snapshot`] adds the state of a
//! running fabric, and is written as a net file, a Graphviz graph or JSON.
//!
//! ```
//! use cxi_sim::topology::{NodeKind, Topology};
//!
//! let topology = Topology::load("fat-tree:leaves=4,spines=2,hosts=4").unwrap();
//! let spine = &topology.nodes[topology.find("spine1").unwrap()];
//! assert_eq!((spine.kind, spine.ports), (NodeKind::Switch, 4));
//! ```

mod dot;
mod error;
mod find;
mod json;
mod limits;
mod load;
mod net;
mod rate;
mod shape;

use std::collections::BTreeMap;
use std::fmt;

pub use error::TopologyError;
pub use limits::{
    MAX_ADAPTERS, MAX_ADAPTER_PORTS, MAX_DESCRIPTION_BYTES, MAX_FILE_BYTES, MAX_NODE_PORTS,
    MAX_PORTS, MAX_SWITCHES,
};

/// What a node is, numbered as in NodeInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A channel adapter.
    Adapter = 1,
    /// A switch.
    Switch = 2,
    /// A router. It answers management packets, and forwards nothing.
    Router = 3,
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Adapter => "adapter",
            Self::Switch => "switch",
            Self::Router => "router",
        })
    }
}

/// A switch, an adapter or a router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// The name by which a file's cables refer to it. No other node has it.
    pub id: String,
    /// Its NodeDescription, of at most 64 bytes.
    pub description: String,
    /// Its node GUID.
    pub guid: u64,
    /// The GUID of the system that it is part of.
    pub system_guid: u64,
    /// Its vendor, in 24 bits.
    pub vendor_id: u32,
    /// The vendor's id of the device.
    pub device_id: u16,
    /// The number of its external ports, from 1 to 254.
    pub ports: u8,
    /// The GUID of each port, from port 1 on. A switch has just one, that of its port 0.
    pub port_guids: Vec<u64>,
}

/// A port of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodePort {
    /// The node's index in [`Topology::nodes`].
    pub node: usize,
    /// The port's number.
    pub port: u8,
}

/// A link's number of lanes. Each value is its bit in PortInfo's masks of widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// One lane.
    X1 = 1,
    /// Two.
    X2 = 16,
    /// Four.
    X4 = 2,
    /// Eight.
    X8 = 4,
    /// Twelve.
    X12 = 8,
}

/// A lane's speed, slowest first. Each value is the one that verbs gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    /// 2.5 Gbit/s.
    Sdr = 1,
    /// 5 Gbit/s.
    Ddr = 2,
    /// 10 Gbit/s.
    Qdr = 4,
    /// 10 Gbit/s, with the encoding of FDR.
    Fdr10 = 8,
    /// 14 Gbit/s.
    Fdr = 16,
    /// 25 Gbit/s.
    Edr = 32,
    /// 50 Gbit/s.
    Hdr = 64,
    /// 100 Gbit/s.
    Ndr = 128,
    /// 200 Gbit/s.
    Xdr = 256,
}

impl Width {
    /// Every width, narrowest first.
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];
}

impl Speed {
    /// Every speed, slowest first.
    pub const ALL: [Self; 9] = {
        use Speed::*;
        [Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr, Xdr]
    };
}

/// A cable between two external ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    /// Its ends.
    pub ends: [NodePort; 2],
    /// Its width.
    pub width: Width,
    /// Its speed.
    pub speed: Speed,
    /// Whether it is in its ports.
    pub plugged: bool,
}

/// A fabric's graph. No port has two cables, and no two nodes or ports have the same GUID, except
/// that one port of a node may have the node's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The nodes, in the order of the file.
    pub nodes: Vec<Node>,
    /// The cables. Files and shapes give each with its lower end first, in the order of those ends.
    pub cables: Vec<Cable>,
}

/// What a cable of a running fabric is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CableState {
    /// Whether its link is up.
    pub up: bool,
    /// What impairs it, in phrases such as `delay 3ms` and `narrow`.
    pub impairments: Vec<String>,
    /// The bytes that it has carried, in both directions together.
    pub bytes: u64,
}

/// A running fabric at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Its graph. A cable whose link is up has the width and speed that it has trained to.
    pub topology: Topology,
    /// The state of each of the graph's cables.
    pub cables: Vec<CableState>,
    /// The LID and LMC of each port that has a LID. A switch's is that of its port 0.
    pub lids: BTreeMap<NodePort, (u16, u8)>,
    /// The indices of the switches that have no power.
    pub powered_off: Vec<usize>,
    /// The index of each NIC's adapter.
    pub nics: Vec<usize>,
}

impl Snapshot {
    /// Returns each cable with its state. A cable that has no state is down.
    fn links(&self) -> impl Iterator<Item = (&Cable, &CableState)> {
        static DOWN: CableState = CableState {
            up: false,
            impairments: Vec::new(),
            bytes: 0,
        };
        let states = self.cables.iter().chain(std::iter::repeat(&DOWN));
        self.topology.cables.iter().zip(states)
    }
}
