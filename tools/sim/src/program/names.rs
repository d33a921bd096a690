// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How commands name NICs, links and switches.

use crate::subnet::{PortId, Subnet};
use crate::topology::{NodeKind, NodePort};

/// Parses a NIC's number, written as `1` or `nic1`.
pub fn parse_nic(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_lowercase();
    text.strip_prefix("nic")
        .unwrap_or(&text)
        .parse()
        .map_err(|_| "a NIC is named as 1 or nic1")
}

/// Returns the number of a NIC, if the subnet has it.
pub fn check_nic(subnet: &Subnet, nic: usize) -> Result<usize, String> {
    match subnet.nics() - 1 {
        last if nic > last => Err(format!("there is no NIC {nic}: the last is {last}")),
        _ => Ok(nic),
    }
}

/// A link, named by one of its ends.
#[derive(Clone)]
pub enum LinkName {
    /// The NIC with this number.
    Nic(usize),
    /// A node's id, description or GUID, and the number of one of its ports.
    Port(String, u8),
}

impl LinkName {
    /// Parses a NIC's number or `SWITCH/PORT`. A description may have slashes of its own.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.rsplit_once('/') {
            None => (parse_nic(text).map(Self::Nic))
                .map_err(|_| "a NIC is named as 1 or nic1, and any other link as SWITCH/PORT"),
            Some((node, port)) => match port.trim().parse() {
                Ok(port @ 1..) => Ok(Self::Port(node.to_owned(), port)),
                _ => Err("in SWITCH/PORT, the port is a number from 1 to 254"),
            },
        }
    }

    /// Returns the port that it names, if the subnet has that port and a cable for it.
    pub fn resolve(&self, subnet: &Subnet) -> Result<PortId, String> {
        let id = match *self {
            Self::Nic(nic) => check_nic(subnet, nic)?,
            Self::Port(ref name, port) => {
                let node = subnet.topology().find(name)?;
                let last = subnet.topology().nodes[node].ports;
                let id = subnet.find_port(NodePort { node, port });
                id.ok_or(format!("{name:?} has no port {port}: the last is {last}"))?
            }
        };
        match subnet.peer(id) {
            Some(_) => Ok(id),
            None => Err(format!("{} has no cable", port_name(subnet, id))),
        }
    }
}

/// Returns a port's name, as `SWITCH/PORT` with its node's id.
pub fn port_name(subnet: &Subnet, port: PortId) -> String {
    let NodePort { node, port } = subnet.port(port).place;
    format!("{}/{port}", subnet.topology().nodes[node].id)
}

/// Returns port 0 of the switch with an id, description or GUID.
pub fn find_switch(subnet: &Subnet, name: &str) -> Result<PortId, String> {
    let node = subnet.topology().find(name)?;
    let is_switch = subnet.topology().nodes[node].kind == NodeKind::Switch;
    let port0 = subnet.find_port(NodePort { node, port: 0 });
    (port0.filter(|_| is_switch)).ok_or(format!("{name:?} is not a switch"))
}
