// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Building a subnet from a topology.

use std::collections::{BTreeSet, VecDeque};

use super::link::supported_modes;
use super::switch::Switch;
use super::{static_routes, Attachment, Owner, Port, PortId, Subnet, MAX_NICS};
use crate::link::Direction;
use crate::proto::mad::ca;
use crate::proto::port::{LinkInfo, LinkModes, NodeIdentity};
use crate::topology::{NodeKind, NodePort, Speed, Topology, Width};

/// Returns the widths and speeds of a port whose link can run at `width` and `speed`.
fn link_info(width: Width, speed: Speed) -> LinkInfo {
    let supported = supported_modes(width, speed);
    LinkInfo {
        supported,
        enabled: supported,
        active: LinkModes {
            widths: width as u8,
            speeds: speed as u16,
        },
    }
}

/// Makes an adapter's first cabled port its port 1, which is the only one that a NIC can be.
fn move_cable_to_port_1(topology: &mut Topology, node: usize) {
    let ends = topology.cables.iter_mut().flat_map(|it| &mut it.ends);
    let first = ends.filter(|it| it.node == node).min_by_key(|it| it.port);
    if let Some(end) = first.filter(|end| end.port != ca::PORT) {
        let adapter = &mut topology.nodes[node];
        crate::report(format_args!(
            "a NIC is always port 1, so port {} of {:?} changes numbers with it",
            end.port, adapter.id
        ));
        adapter.port_guids.swap(0, usize::from(end.port) - 1);
        end.port = ca::PORT;
    }
}

impl Subnet {
    /// Creates a subnet whose first `nics` adapters are NICs, as yet without guests. The other
    /// links are up. Fails if the topology has too few adapters.
    ///
    /// With `static_lids` it needs no subnet manager: NIC `n` has LID `n + 1`, a link that comes up
    /// is active, and the switches have tables.
    pub fn new(mut topology: Topology, nics: usize, static_lids: bool) -> Result<Self, String> {
        let is_adapter = |node: &usize| topology.nodes[*node].kind == NodeKind::Adapter;
        let adapters = (0..topology.nodes.len()).filter(is_adapter);
        let adapters: Vec<_> = adapters.take(nics.min(MAX_NICS)).collect();
        if adapters.len() < nics {
            return Err(format!(
                "{nics} NICs need as many adapters, and the topology has {}",
                adapters.len()
            ));
        }
        for &node in &adapters {
            move_cable_to_port_1(&mut topology, node);
        }
        let mut subnet = Self {
            topology,
            ports: Vec::new(),
            nodes: Vec::new(),
            nics,
            switches: Vec::new(),
            agents: Vec::new(),
            built_in: false,
            static_lids,
            static_routes: static_routes::State::new(static_lids),
            trapping: BTreeSet::new(),
            events: VecDeque::new(),
            changed: None,
            newly_managed: false,
        };
        subnet.add_ports(&adapters);
        subnet.add_cables();
        for port in 0..subnet.ports.len() {
            subnet.clear_port(port, port >= nics);
        }
        (0..subnet.ports.len()).for_each(|port| subnet.train(port));
        subnet.start_passive_agents();
        subnet.update_static_routes();
        Ok(subnet)
    }

    /// Creates the subnet that there is without a topology: one switch, with NIC `n` on its port
    /// `n + 1`.
    ///
    /// # Panics
    ///
    /// If `nics` exceeds [`MAX_NICS`].
    pub fn single_switch(nics: usize, static_lids: bool) -> Self {
        let subnet = Self::new(Topology::single_switch(nics), nics, static_lids);
        Self {
            built_in: true,
            ..subnet.expect("there are no more NICs than MAX_NICS")
        }
    }

    /// Creates every port and switch. `nics` has the node of each NIC.
    fn add_ports(&mut self, nics: &[usize]) {
        let new_port = |node, port, owner| Port {
            place: NodePort { node, port },
            owner,
            link: link_info(Width::X4, Speed::Hdr),
            ..Port::default()
        };
        let nodes = &self.topology.nodes;
        let count = nodes.iter().map(|node| usize::from(node.ports) + 1).sum();
        self.ports.reserve_exact(count);
        (self.ports).extend(nics.iter().map(|&it| new_port(it, ca::PORT, Owner::Nic)));
        for (index, node) in nodes.iter().enumerate() {
            let (next, nic) = (self.ports.len(), nics.iter().position(|&it| it == index));
            let first = match node.kind {
                NodeKind::Switch => 0,
                _ => 1 + u8::from(nic.is_some()),
            };
            self.nodes.push((next.wrapping_sub(first.into()), nic));
            if node.kind == NodeKind::Switch {
                self.switches.push(Switch::new(next, node.ports));
            }
            for number in first..=node.ports {
                let owner = if node.kind == NodeKind::Switch {
                    Owner::Switch(self.switches.len() - 1)
                } else {
                    self.agents.push(None);
                    Owner::Passive(self.agents.len() - 1)
                };
                self.ports.push(new_port(index, number, owner));
            }
        }
    }

    /// Attaches each cable to its two ports, which then support its width and speed.
    fn add_cables(&mut self) {
        for (index, cable) in self.topology.cables.iter().enumerate() {
            let [Some(a), Some(b)] = cable.ends.map(|end| self.find_port(end)) else {
                continue;
            };
            for (port, peer, direction) in [(a, b, Direction::Forward), (b, a, Direction::Reverse)]
            {
                self.ports[port].link = link_info(cable.width, cable.speed);
                self.ports[port].cable = Some(Attachment {
                    index,
                    direction,
                    peer,
                });
            }
        }
    }

    /// Returns what the node that a port is part of says about itself.
    pub(super) fn node_identity(&self, port: PortId) -> NodeIdentity {
        let node = &self.topology.nodes[self.ports[port].place.node];
        // Without a topology, a NIC's driver describes it by the host's name.
        let text = match self.built_in && port < self.nics {
            true => "",
            false => &node.description,
        };
        let mut bytes = text.bytes();
        let word = |_| u64::from_le_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0)));
        NodeIdentity {
            system_guid: node.system_guid,
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            ports: node.ports,
            description_words: std::array::from_fn(word),
        }
    }
}
