// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Gathering a file's lines into a record for each node.

use std::collections::HashMap;

use super::masks::Masks;
use super::printable;
use super::syntax::{Line, NodeLine, PortLine, Setting};
use crate::topology::error::quote;
use crate::topology::limits::{Size, MAX_DESCRIPTION_BYTES};
use crate::topology::{NodeKind, NodePort, TopologyError};

/// A GUID that the file gives.
#[derive(Clone, Copy)]
pub struct StatedGuid {
    /// The GUID.
    pub guid: u64,
    /// The number of the line that gives it.
    pub line: usize,
}

/// What the file says of a node.
pub struct Record<'a> {
    /// What the node is.
    pub kind: NodeKind,
    /// Its id.
    pub id: &'a str,
    /// Its description.
    pub description: String,
    /// The number of the node's line.
    line: usize,
    /// Its GUID, from a setting or else from its id.
    pub guid: Option<StatedGuid>,
    /// The GUID that ibsim would give it.
    pub default_guid: u64,
    /// The GUID of its port 0, if it is a switch.
    pub switch_port_guid: Option<StatedGuid>,
    /// Its system GUID.
    pub system_guid: Option<u64>,
    /// Its vendor.
    pub vendor_id: u32,
    /// Its device id.
    pub device_id: u16,
    /// The number of its ports.
    pub ports: u8,
}

/// What the file says of one end of a cable.
pub struct End<'a> {
    /// The port.
    pub at: NodePort,
    /// The number of its line.
    pub line: usize,
    /// Its line.
    pub text: PortLine<'a>,
    /// The widths and speeds that it allows.
    pub masks: Masks,
}

/// What a file says.
#[derive(Default)]
pub struct Records<'a> {
    /// The nodes, in the file's order.
    pub nodes: Vec<Record<'a>>,
    /// The ends of cables, in the file's order.
    pub ends: Vec<End<'a>>,
    /// The index of each id's node.
    pub ids: HashMap<&'a str, usize>,
    /// The index of each cabled port's end.
    cabled: HashMap<(usize, u8), usize>,
}

impl Records<'_> {
    /// Returns the end at a node's port, if the file lists one.
    pub fn end(&self, node: usize, port: usize) -> Option<&End<'_>> {
        let index = self.cabled.get(&(node, u8::try_from(port).ok()?))?;
        Some(&self.ends[*index])
    }
}

/// The GUIDs for the nodes of one kind. ibsim numbers nodes and their ports consecutively, from the
/// last GUID that the file gave.
#[derive(Default)]
struct Numbering {
    /// The last GUID that was set, to which offsets are added.
    base: u64,
    /// The next node's GUID.
    next: u64,
    /// The line that set `next`, if no node has come since.
    line: Option<usize>,
    /// The port GUID on that line.
    port_guid: Option<u64>,
}

/// The state between the lines of a file.
#[derive(Default)]
pub struct Reader<'a> {
    /// What the lines so far have said.
    records: Records<'a>,
    /// Their size.
    size: Size,
    /// The node that a port's line would belong to.
    current: Option<usize>,
    /// The numbering of adapters, switches and routers, from when it is first needed.
    numberings: [Option<Numbering>; 3],
    /// The next node's vendor.
    vendor_id: u32,
    /// The next node's device id.
    device_id: u16,
    /// The next node's system GUID.
    system_guid: Option<u64>,
    /// The ports' default widths and speeds.
    masks: Masks,
}

impl<'a> Reader<'a> {
    /// Takes the line with the number `line`.
    pub fn read(&mut self, line: usize, text: Line<'a>) -> Result<(), String> {
        match text {
            Line::Ignored => Ok(()),
            Line::Setting(setting) => self.set(line, setting),
            Line::Node(node) => self.add_node(line, node),
            Line::Port(port) => self.add_end(line, port),
        }
    }

    /// Returns what the file has said.
    pub fn finish(self) -> Result<Records<'a>, TopologyError> {
        if self.records.nodes.is_empty() {
            return Err(TopologyError::new(
                "no node: expected lines such as Switch 8 \"id\" or Ca 1 \"id\"",
            ));
        }
        Ok(self.records)
    }

    /// Returns the numbering of a kind. Adapters begin at 0x100000 and switches at 0x200000, as in
    /// ibsim, and routers at 0x300000.
    fn numbering(&mut self, kind: NodeKind) -> &mut Numbering {
        let base = (kind as u64) << 20;
        self.numberings[kind as usize - 1].get_or_insert(Numbering {
            base,
            next: base,
            ..Numbering::default()
        })
    }

    /// Takes a setting, which ends the current record.
    fn set(&mut self, line: usize, setting: Setting) -> Result<(), String> {
        self.current = None;
        match setting {
            Setting::Vendor(id) => {
                let id = u32::try_from(id).ok().filter(|id| id >> 24 == 0);
                self.vendor_id = id.ok_or("vendid has more than 24 bits")?;
            }
            Setting::Device(id) => {
                self.device_id = u16::try_from(id).map_err(|_| "devid has more than 16 bits")?;
            }
            // A node that is not part of a system reports zero.
            Setting::SystemGuid(guid) => self.system_guid = (guid != 0).then_some(guid),
            Setting::Guid(kind, guid, port_guid) => {
                *self.numbering(kind) = Numbering {
                    base: guid,
                    next: guid,
                    line: Some(line),
                    port_guid,
                };
            }
            Setting::GuidOffset(kind, offset) => {
                let numbering = self.numbering(kind);
                let guid = numbering.base.checked_add(offset);
                numbering.next = guid.ok_or("the GUID has more than 64 bits")?;
                (numbering.line, numbering.port_guid) = (Some(line), None);
            }
            Setting::Default(letter, mask) => self.masks.set(letter, mask)?,
        }
        Ok(())
    }

    /// Counts a node against the limits, and returns the number of its ports.
    fn count(&mut self, node: &NodeLine) -> Result<u8, String> {
        let ports = u8::try_from(node.ports).unwrap_or(u8::MAX);
        if ports == 0 {
            return Err(format!("{} has no ports", quote(node.id)));
        }
        self.size.node_ports = ports.into();
        self.size.ports += usize::from(ports);
        if node.kind == NodeKind::Switch {
            self.size.switches += 1;
        } else {
            self.size.adapters += 1;
            self.size.adapter_ports += usize::from(ports);
        }
        self.size.check().map(|()| ports)
    }

    /// Begins a node's record.
    fn add_node(&mut self, line: usize, node: NodeLine<'a>) -> Result<(), String> {
        let ports = self.count(&node)?;
        let index = self.records.nodes.len();
        if let Some(first) = self.records.ids.insert(node.id, index) {
            let first = self.records.nodes[first].line;
            return Err(format!(
                "duplicate id {}, first used on line {first}",
                quote(node.id)
            ));
        }

        let numbering = self.numbering(node.kind);
        let default_guid = numbering.next;
        let numbered_ports = if node.kind == NodeKind::Switch {
            0
        } else {
            ports
        };
        numbering.next = default_guid.wrapping_add(1 + u64::from(numbered_ports));
        let set = numbering.line.take().map(|line| StatedGuid {
            guid: default_guid,
            line,
        });
        let switch_port_guid = set
            .zip(numbering.port_guid.take())
            .map(|(set, guid)| StatedGuid { guid, ..set });

        self.records.nodes.push(Record {
            kind: node.kind,
            id: node.id,
            description: printable(truncate(node.description.unwrap_or(node.id))),
            line,
            guid: set.or_else(|| guid_in_id(node.id).map(|guid| StatedGuid { guid, line })),
            default_guid,
            switch_port_guid,
            system_guid: self.system_guid.take(),
            vendor_id: std::mem::take(&mut self.vendor_id),
            device_id: self.device_id,
            ports,
        });
        self.current = Some(index);
        Ok(())
    }

    /// Adds one end of a cable to the current record.
    fn add_end(&mut self, line: usize, text: PortLine<'a>) -> Result<(), String> {
        let node = self
            .current
            .ok_or("a port's line must follow a Switch, Ca or Rt line")?;
        let Record { id, ports, .. } = self.records.nodes[node];
        let port = u8::try_from(text.port)
            .ok()
            .filter(|port| (1..=ports).contains(port));
        let port = port.ok_or_else(|| no_such_port(&self.records.nodes[node], text.port))?;
        if let Some(first) = self
            .records
            .cabled
            .insert((node, port), self.records.ends.len())
        {
            let first = self.records.ends[first].line;
            return Err(format!(
                "port {port} of {} is used twice, first on line {first}",
                quote(id)
            ));
        }
        let masks = self.masks.of_port(&text)?;
        self.records.ends.push(End {
            at: NodePort { node, port },
            line,
            text,
            masks,
        });
        Ok(())
    }
}

/// Returns the message for a port that a node lacks.
pub fn no_such_port(node: &Record, port: usize) -> String {
    format!(
        "{} has no port {port}: its ports are 1 to {}",
        quote(node.id),
        node.ports
    )
}

/// Returns the GUID in an id such as `S-0002c90200400000`.
fn guid_in_id(id: &str) -> Option<u64> {
    let digits = id
        .strip_prefix(['S', 'H', 'R', 's', 'h', 'r'])?
        .strip_prefix('-')?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 16)
}

/// Returns the characters of `text` that fit in a NodeDescription.
fn truncate(text: &str) -> &str {
    let mut prefixes = (0..=MAX_DESCRIPTION_BYTES)
        .rev()
        .filter_map(|end| text.get(..end));
    prefixes.next().unwrap_or_default()
}
