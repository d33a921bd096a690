// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The InfiniBand subnet: every port, link and switch, and the management agents of all but the NICs.
//!
//! It holds what a subnet manager can see and set, and moves no packet. The fabric asks it where a
//! packet goes next, and hands it the management packets that a switch or a passive adapter must act
//! on. A *passive* adapter is one that no NIC stands for.

mod build;
mod commands;
mod counters;
mod link;
mod management;
mod passive;
mod port;
mod relay;
mod remote;
mod snapshot;
mod static_routes;
mod switch;
mod switch_agent;
mod trap;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::proto::mad::ca;
use crate::topology::{NodePort, Topology};
pub use counters::Traffic;
pub use management::MadPacket;
pub(crate) use port::{pkeys_match, FULL_MEMBER};
pub use port::{Attachment, Owner, Port};
pub use relay::{Discard, Lane, Lifetimes, Relay};
pub(crate) use remote::{PortNews, Report};
use switch::Switch;

/// The greatest number of NICs.
pub const MAX_NICS: usize = 64;

/// Names a port of the subnet. NIC `n`'s is `n`.
pub type PortId = usize;

/// What the subnet has for the fabric to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a packet")]
pub enum SubnetEvent {
    /// This port's link has gone down or come up, other than at the request of its NIC.
    LinkChanged(PortId),
    /// A MAD leaves by this port. From a switch's port 0, it goes on by its LID.
    Send(PortId, MadPacket),
}

/// The subnet's nodes, ports and links.
pub struct Subnet {
    topology: Topology,
    /// The NICs' ports, then those of each node in turn.
    ports: Vec<Port>,
    /// For each node, the index that its port 0 has or would have, and its NIC.
    nodes: Vec<(PortId, Option<usize>)>,
    nics: usize,
    switches: Vec<Switch>,
    /// The agents of the passive ports. One is `None` only while it runs.
    agents: Vec<Option<Box<ca::Agent>>>,

    built_in: bool,
    static_lids: bool,
    static_routes: static_routes::State,
    /// The passive ports and the switches' ports 0 that may have a trap to send.
    trapping: BTreeSet<PortId>,
    events: VecDeque<SubnetEvent>,
    /// If there are other hosts, the ports that they must be told of, and whether they must be told
    /// that the static routes have ended.
    changed: Option<BTreeMap<PortId, remote::Retrained>>,
    newly_managed: bool,
}

impl Subnet {
    /// Returns the graph that it was built from, with the cables that are in now.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether it is the one switch of [`Subnet::single_switch`].
    pub fn is_built_in(&self) -> bool {
        self.built_in
    }

    /// Returns the number of NICs.
    pub fn nics(&self) -> usize {
        self.nics
    }

    /// Returns a port.
    #[inline]
    pub fn port(&self, port: PortId) -> &Port {
        &self.ports[port]
    }

    /// Returns a port, to change its tables and counters.
    #[inline]
    pub fn port_mut(&mut self, port: PortId) -> &mut Port {
        &mut self.ports[port]
    }

    /// Returns the port at the other end of a port's cable.
    #[inline]
    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.ports[port].cable.map(|cable| cable.peer)
    }

    /// Returns the id of a node's port, if the node has it. Only a switch has a port 0.
    pub fn find_port(&self, NodePort { node, port }: NodePort) -> Option<PortId> {
        let id = match *self.nodes.get(node)? {
            (_, Some(nic)) if port == ca::PORT => nic,
            (base, _) => base.wrapping_add(port.into()),
        };
        let place = self.ports.get(id)?.place;
        (place == NodePort { node, port }).then_some(id)
    }

    /// Returns the GUID of the node that a port is part of.
    pub fn node_guid(&self, port: PortId) -> u64 {
        self.topology.nodes[self.ports[port].place.node].guid
    }

    /// Returns port 0 of each switch.
    pub fn switches(&self) -> impl Iterator<Item = PortId> + '_ {
        self.switches.iter().map(|switch| switch.port0)
    }

    /// Returns the LID of the subnet manager that last configured a port's switch, or 0.
    pub fn sm_lid(&self, port: PortId) -> u16 {
        self.switch_of(port)
            .map_or(0, |switch| switch.settings[0].info().sm_lid)
    }

    /// Returns the switch that a port is part of.
    #[inline]
    fn switch_of(&self, port: PortId) -> Option<&Switch> {
        match self.ports[port].owner {
            Owner::Switch(index) => Some(&self.switches[index]),
            _ => None,
        }
    }

    /// Does what is due at `now`, and returns when something next will be. Call it after every
    /// change of the subnet.
    pub fn tick(&mut self, now: u64) -> Option<u64> {
        self.update_static_routes();
        self.send_traps(now)
    }

    /// Whether it has an event.
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Removes and returns the oldest event.
    #[inline]
    pub fn next_event(&mut self) -> Option<SubnetEvent> {
        self.events.pop_front()
    }
}
