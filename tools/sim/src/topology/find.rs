// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Finding the node that a user names.

use super::error::quote;
use super::{Node, Topology};

/// The most nodes that the message for an ambiguous name lists.
const LISTED: usize = 4;

impl Topology {
    /// Returns the index of the node that `name` stands for.
    ///
    /// The first of these that any node matches decides: its id, its description, its GUID or a
    /// port's, and its id or description regardless of case and of runs of white space. It is an
    /// error if several nodes match.
    pub fn find(&self, name: &str) -> Result<usize, String> {
        let (guid, folded) = (parse_guid(name), fold(name));
        let rules: [&dyn Fn(&Node) -> bool; 4] = [
            &|node| node.id == name,
            &|node| node.description == name,
            &|node| guid.is_some_and(|guid| node.guid == guid || node.port_guids.contains(&guid)),
            &|node| fold(&node.id) == folded || fold(&node.description) == folded,
        ];
        for rule in rules {
            let matches: Vec<_> = (0..self.nodes.len())
                .filter(|&index| rule(&self.nodes[index]))
                .collect();
            match matches[..] {
                [] => {}
                [index] => return Ok(index),
                _ => return Err(self.ambiguous(name, &matches)),
            }
        }
        Err(format!(
            "no node has the id, description or GUID {}",
            quote(name)
        ))
    }

    /// Returns the message for a name that several nodes match.
    fn ambiguous(&self, name: &str, matches: &[usize]) -> String {
        let mut listed: Vec<_> = matches
            .iter()
            .take(LISTED)
            .map(|&index| &self.nodes[index])
            .map(|node| format!("{:#018x} {}", node.guid, quote(&node.description)))
            .collect();
        if matches.len() > LISTED {
            listed.push("...".into());
        }
        format!(
            "{} matches {} nodes; name one by its GUID: {}",
            quote(name),
            matches.len(),
            listed.join(", ")
        )
    }
}

/// Returns `text` in lower case, with one space between its words.
fn fold(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase()
}

/// Reads a GUID written like `0x2c90300001234`, `0002:c903:0000:1234` or `S-0002c90300001234`.
fn parse_guid(name: &str) -> Option<u64> {
    let name = name.trim().to_ascii_lowercase().replace(':', "");
    let number = ["s-", "h-", "r-"]
        .iter()
        .find_map(|kind| name.strip_prefix(kind))
        .unwrap_or(&name);
    u64::from_str_radix(number.strip_prefix("0x").unwrap_or(number), 16).ok()
}
