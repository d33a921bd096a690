// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Dragonflies: local cables join each pair of switches in a group, and global cables each pair of
//! groups.

use super::builder::{Builder, Plan};
use super::parameters::{Key, Parameters, HOSTS, LINKS};
use super::Shape;
use crate::topology::Topology;

/// The groups.
const GROUPS: Key = Key(&["groups", "group"]);
/// The switches in each group.
const SWITCHES: Key = Key(&["switches", "switch", "routers", "switchespergroup"]);

/// The shape.
pub const DRAGONFLY: Shape = Shape {
    name: "dragonfly",
    example: "dragonfly:groups=4,switches=3,hosts=2",
    keys: &[GROUPS, SWITCHES, HOSTS, LINKS],
    positional: &[GROUPS, SWITCHES, HOSTS],
    build,
};

/// Builds a dragonfly. A switch's ports are for hosts, then local cables, then global cables.
fn build(parameters: &Parameters) -> Result<Topology, String> {
    let groups = parameters.get(GROUPS).unwrap_or(4);
    let switches = parameters.get(SWITCHES).unwrap_or(3);
    let hosts = parameters.get(HOSTS).unwrap_or(2);
    let links = parameters.get(LINKS).unwrap_or(1);
    let global_ports = (groups - 1) * links;
    let plan = Plan {
        switches: groups * switches,
        edge_switches: groups * switches,
        hosts,
        radix: hosts + (switches - 1) + global_ports.div_ceil(switches),
        cables: groups * (switches * (switches - 1) + global_ports) / 2,
    };
    let mut builder = Builder::new(plan, parameters, |switch| {
        format!("group{}-switch{}", switch / switches, switch % switches)
    })?;
    for group in 0..groups {
        for (a, b) in pairs(switches) {
            builder.connect(group * switches + a, group * switches + b, 1);
        }
    }
    // A group's switches take its global cables in turn, beginning with those to the next group.
    let switch = |group: usize, peer: usize, link: usize| {
        let distance = (peer + groups - group) % groups;
        group * switches + ((distance - 1) * links + link) % switches
    };
    for (a, b) in pairs(groups) {
        for link in 0..links {
            builder.connect(switch(a, b, link), switch(b, a, link), 1);
        }
    }
    Ok(builder.finish())
}

/// Returns each pair of different numbers below `count` once.
fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |a| (a + 1..count).map(move |b| (a, b)))
}
