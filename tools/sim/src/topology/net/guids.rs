// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Checking the GUIDs that a file gives, and choosing those that it leaves out.

use std::collections::HashMap;

use super::cables::other_end;
use super::records::{End, Records, StatedGuid};
use crate::topology::{Node, NodeKind, TopologyError};

/// Where the search for a GUID begins if the one that ibsim would choose is in use.
const FIRST_SPARE: u64 = 0x0243_5849_4000_0000;

/// The GUIDs in use.
struct Guids {
    /// The line that gives each, or 0 for one that was chosen.
    lines: HashMap<u64, usize>,
    /// Where the next search for an unused one begins.
    spare: u64,
}

impl Guids {
    /// Takes a GUID that the file gives.
    fn claim(&mut self, StatedGuid { guid, line }: StatedGuid) -> Result<u64, TopologyError> {
        if guid == 0 {
            return Err(TopologyError::at(line, "a GUID must not be zero"));
        }
        match self.lines.insert(guid, line) {
            None => Ok(guid),
            Some(other) => Err(TopologyError::at(
                line.max(other),
                format!(
                    "duplicate GUID {guid:#018x}, first used on line {}",
                    line.min(other)
                ),
            )),
        }
    }

    /// Takes `preferred` if it is unused, and otherwise another GUID.
    fn choose(&mut self, preferred: u64) -> u64 {
        let mut guid = preferred;
        while guid == 0 || self.lines.contains_key(&guid) {
            guid = self.spare;
            self.spare += 1;
        }
        self.lines.insert(guid, 0);
        guid
    }
}

/// Returns the nodes with all their GUIDs.
pub fn assign(records: &Records) -> Result<Vec<Node>, TopologyError> {
    let mut guids = Guids {
        lines: HashMap::new(),
        spare: FIRST_SPARE,
    };
    let mut nodes = (0..records.nodes.len())
        .map(|index| stated_node(records, index, &mut guids))
        .collect::<Result<Vec<_>, _>>()?;

    for (node, record) in nodes.iter_mut().zip(&records.nodes) {
        if node.guid == 0 {
            node.guid = guids.choose(record.default_guid);
        }
        node.system_guid = record.system_guid.unwrap_or(node.guid);
        if node.kind == NodeKind::Switch && node.port_guids == [0] {
            node.port_guids = vec![node.guid];
        }
    }
    // A written file has no GUIDs for ports without cables. Choosing those last gives them the same
    // ones when it is read back.
    for cabled in [true, false] {
        for (index, node) in nodes.iter_mut().enumerate() {
            for (guid, port) in node.port_guids.iter_mut().zip(1usize..) {
                if *guid == 0 && records.end(index, port).is_some() == cabled {
                    *guid = guids.choose(node.guid.wrapping_add(port as u64));
                }
            }
        }
    }
    Ok(nodes)
}

/// Returns a node with the GUIDs that the file gives it, and zero for the others.
fn stated_node(records: &Records, index: usize, guids: &mut Guids) -> Result<Node, TopologyError> {
    let record = &records.nodes[index];
    let stated_ports = if record.kind == NodeKind::Switch {
        vec![record.switch_port_guid]
    } else {
        (1..=record.ports.into())
            .map(|port| {
                records
                    .end(index, port)
                    .map_or(Ok(None), |end| port_guid(records, end))
            })
            .collect::<Result<_, _>>()?
    };

    let guid = record.guid.map(|stated| guids.claim(stated)).transpose()?;
    // Most switches and many adapters use their node GUID for a port too.
    let mut shareable = guid;
    let port_guids = stated_ports.into_iter().map(|stated| match stated {
        None => Ok(0),
        Some(stated) if shareable.take_if(|guid| *guid == stated.guid).is_some() => Ok(stated.guid),
        Some(stated) => guids.claim(stated),
    });
    Ok(Node {
        kind: record.kind,
        id: record.id.into(),
        description: record.description.clone(),
        guid: guid.unwrap_or(0),
        system_guid: 0,
        vendor_id: record.vendor_id,
        device_id: record.device_id,
        ports: record.ports,
        port_guids: port_guids.collect::<Result<_, _>>()?,
    })
}

/// Returns the GUID that a port has on its own line or on that of its cable's other end.
fn port_guid(records: &Records, end: &End) -> Result<Option<StatedGuid>, TopologyError> {
    let other = other_end(records, end).map_err(|cause| TopologyError::at(end.line, cause))?;
    let (guid, line) = match (end.text.guid, other.text.peer_guid) {
        (Some(own), Some(guid)) if own != guid => {
            let cause = format!(
                "the port's GUID is {own:#018x} here, but {guid:#018x} on line {}",
                other.line
            );
            return Err(TopologyError::at(end.line, cause));
        }
        (None, guid) => (guid, other.line),
        (own, _) => (own, end.line),
    };
    Ok(guid.map(|guid| StatedGuid { guid, line }))
}
