// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Which host runs which node.

use std::collections::BTreeMap;

use crate::subnet::Subnet;

/// The hosts, and the host of each node of a topology.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The hosts' names.
    pub names: Vec<String>,
    /// For each node, the index of its host.
    pub nodes: Vec<usize>,
}

/// Returns the guests of each leaf switch. While those are fewer groups than `hosts`, the largest is
/// halved.
fn groups(subnet: &Subnet, per_guest: usize, hosts: usize) -> Vec<Vec<usize>> {
    let leaf = |guest: usize| Some(subnet.port(subnet.peer(guest * per_guest)?).place.node);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for guest in 0..subnet.nics() / per_guest {
        match groups.iter_mut().find(|it| leaf(it[0]) == leaf(guest)) {
            Some(group) => group.push(guest),
            None => groups.push(vec![guest]),
        }
    }
    while groups.len() < hosts {
        let largest = (0..groups.len()).rev().max_by_key(|&it| groups[it].len());
        let largest = largest.unwrap_or_default();
        let half = groups[largest].len().div_ceil(2);
        let rest = groups[largest].split_off(half);
        groups.insert(largest + 1, rest);
    }
    groups
}

impl Placement {
    /// Checks that `nics` make whole guests of `per_guest` each, and that every host can have one.
    /// Returns the number of guests.
    pub fn guests(nics: usize, per_guest: usize, hosts: usize) -> Result<usize, String> {
        match nics / per_guest {
            _ if nics % per_guest != 0 => Err(format!(
                "{nics} NICs cannot be divided among guests of {per_guest} each"
            )),
            guests if guests < hosts => Err(format!(
                "{hosts} hosts need at least as many guests, not {guests}"
            )),
            guests => Ok(guests),
        }
    }

    /// Spreads a subnet over the hosts with these `names`, in the order of its NICs, and about
    /// evenly. Each guest has `per_guest` NICs. The guests of a leaf switch stay together, unless a
    /// host would then have none. Every other node goes to the host of a nearest guest.
    pub fn new(subnet: &Subnet, per_guest: usize, names: Vec<String>) -> Result<Self, String> {
        let hosts = names.len();
        let guests = Self::guests(subnet.nics(), per_guest, hosts)?;
        let groups = groups(subnet, per_guest, hosts);
        let mut nodes = vec![None; subnet.topology().nodes.len()];
        let (mut host, mut placed, mut latest) = (0, 0, Vec::new());
        for (index, group) in groups.iter().enumerate() {
            let even = (2 * placed + group.len()) * hosts / (2 * guests);
            let must_move_on = groups.len() - index < hosts - host;
            host += usize::from(index > 0 && (even > host || must_move_on));
            placed += group.len();
            for nic in (group.iter()).flat_map(|it| it * per_guest..(it + 1) * per_guest) {
                latest.push((subnet.port(nic).place.node, host));
            }
        }

        let mut neighbours = vec![Vec::new(); nodes.len()];
        for cable in &subnet.topology().cables {
            let [a, b] = cable.ends.map(|end| end.node);
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        while !latest.is_empty() {
            (latest.iter()).for_each(|&(node, host)| nodes[node] = Some(host));
            let mut next = BTreeMap::<usize, Vec<usize>>::new();
            for (node, host) in latest {
                for &neighbour in neighbours[node].iter().filter(|&&it| nodes[it].is_none()) {
                    next.entry(neighbour).or_default().push(host);
                }
            }
            // The spines of a tree are as near to every host, and are shared out among them.
            let choose = |(node, hosts): (usize, Vec<usize>)| (node, hosts[node % hosts.len()]);
            latest = next.into_iter().map(choose).collect();
        }
        let nodes = nodes.into_iter().map(Option::unwrap_or_default).collect();
        Ok(Self { names, nodes })
    }
}
