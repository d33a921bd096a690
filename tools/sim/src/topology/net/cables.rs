// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Pairing the ends that a file lists into cables.

use super::records::{no_such_port, End, Records};
use crate::topology::error::quote;
use crate::topology::{Cable, TopologyError};

/// Returns the cables, in the order of their lower ends.
pub fn connect(records: &Records) -> Result<Vec<Cable>, TopologyError> {
    let mut cables = Vec::with_capacity(records.ends.len() / 2);
    for end in &records.ends {
        let other = other_end(records, end).map_err(|cause| TopologyError::at(end.line, cause))?;
        if end.at < other.at {
            let (width, speed) = end.masks.agree(other.masks);
            cables.push(Cable {
                ends: [end.at, other.at],
                width,
                speed,
                plugged: end.text.plugged,
            });
        }
    }
    cables.sort_unstable_by_key(|cable| cable.ends);
    Ok(cables)
}

/// Returns the end that `end` names, which must name `end` in turn, as in ibsim.
pub fn other_end<'a>(records: &'a Records, end: &End) -> Result<&'a End<'a>, String> {
    let (id, port) = (end.text.peer, end.text.peer_port);
    let Some(&node) = records.ids.get(id) else {
        return Err(format!("dangling port: there is no node {}", quote(id)));
    };
    let peer = &records.nodes[node];
    if !(1..=peer.ports.into()).contains(&port) {
        return Err(format!("dangling port: {}", no_such_port(peer, port)));
    }
    let name = || format!("port {port} of {}", quote(id));
    let Some(other) = records.end(node, port) else {
        return Err(format!(
            "dangling port: {} has no line for this cable",
            name()
        ));
    };
    if other.at == end.at {
        return Err(format!("{} is cabled to itself", name()));
    }
    let (back_id, back_port) = (other.text.peer, other.text.peer_port);
    if (back_id, back_port) != (records.nodes[end.at.node].id, end.at.port.into()) {
        return Err(format!(
            "dangling port: line {} cables {} to port {back_port} of {} instead",
            other.line,
            name(),
            quote(back_id)
        ));
    }
    if other.text.plugged != end.text.plugged {
        return Err(format!(
            "only one end of the cable is marked unplugged; the other is on line {}",
            other.line
        ));
    }
    Ok(other)
}
