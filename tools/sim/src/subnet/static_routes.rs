// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What the model does in place of a subnet manager: fixed LIDs, and shortest-path tables.

use std::collections::VecDeque;

use super::switch::{PortMask, NO_PORT};
use super::{Owner, PortId, Subnet};

/// Whether the model must write the forwarding tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It has written them, and they fit the links that are up.
    Current,
    /// A link between switches has changed since.
    Stale,
    /// They are a subnet manager's.
    Managed,
}

impl State {
    /// Returns the state of a subnet whose tables are empty.
    pub fn new(static_lids: bool) -> Self {
        match static_lids {
            true => Self::Stale,
            false => Self::Managed,
        }
    }

    /// Records that a switch, or a link between two, has gone down or come up.
    pub fn invalidate(&mut self) {
        if *self == Self::Current {
            *self = Self::Stale;
        }
    }

    /// Records that a subnet manager has written a table. Says whether that is new.
    pub fn give_up(&mut self) -> bool {
        std::mem::replace(self, Self::Managed) != Self::Managed
    }
}

/// A link out of a switch that is up: the port's number, and the index of the switch at the far end.
type Edge = (u8, usize);

/// Returns each switch's distance in hops from `origin`, or `u16::MAX` where no way leads.
fn distances(edges: &[Vec<Edge>], origin: usize) -> Vec<u16> {
    let mut distances = vec![u16::MAX; edges.len()];
    distances[origin] = 0;
    let mut queue = VecDeque::from([origin]);
    while let Some(switch) = queue.pop_front() {
        for &(_, next) in &edges[switch] {
            if distances[next] == u16::MAX {
                distances[next] = distances[switch] + 1;
                queue.push_back(next);
            }
        }
    }
    distances
}

impl Subnet {
    /// Returns the LID that a port starts with, or 0. NIC `n` has `n + 1`; the passive ports follow,
    /// and then the switches.
    pub(super) fn static_lid(&self, id: PortId) -> u16 {
        let port = &self.ports[id];
        let position = match port.owner {
            _ if !self.static_lids => return 0,
            Owner::Nic => id,
            Owner::Passive(index) => self.nics + index,
            Owner::Switch(index) if port.place.port == 0 => self.nics + self.agents.len() + index,
            Owner::Switch(_) => return 0,
        };
        position as u16 + 1
    }

    /// Returns the switch that a port's cable leads to, and the number of the port there.
    fn far_switch(&self, port: PortId) -> Option<(usize, u8)> {
        let peer = &self.ports[self.peer(port)?];
        match peer.owner {
            Owner::Switch(index) => Some((index, peer.place.port)),
            _ => None,
        }
    }

    /// Writes every switch's tables, if they are the model's to write and are out of date.
    pub(super) fn update_static_routes(&mut self) {
        if self.static_routes != State::Stale {
            return;
        }
        self.static_routes = State::Current;
        let edges_of = |ports: std::ops::RangeInclusive<PortId>| {
            let up = ports.filter(|&port| self.ports[port].is_up());
            up.filter_map(|port| Some((self.ports[port].place.port, self.far_switch(port)?.0)))
                .collect()
        };
        let edges: Vec<_> = (self.switches.iter().map(|it| edges_of(it.all_ports()))).collect();
        self.write_linear_tables(&edges);
        self.write_flood_tree(&edges);
    }

    /// Routes each LID by a shortest path. Where there are several, the LID chooses among them.
    fn write_linear_tables(&mut self, edges: &[Vec<Edge>]) {
        let top = self.nics + self.agents.len() + self.switches.len();
        for switch in &mut self.switches {
            (switch.linear, switch.linear_top) = (vec![NO_PORT; top + 1], top as u16);
        }
        let mut nearer = Vec::new();
        for target in 0..self.switches.len() {
            // The LIDs that are reached through it, each with the number of its last port.
            let lids: Vec<(usize, u8)> = (self.switches[target].all_ports())
                .map(|id| (self.peer(id).unwrap_or(id), self.ports[id].place.port))
                .map(|(owner, number)| (self.static_lid(owner).into(), number))
                .filter(|&(lid, _)| lid != 0)
                .collect();
            let distances = distances(edges, target);
            for (index, switch) in self.switches.iter_mut().enumerate() {
                nearer.clear();
                nearer
                    .extend((edges[index].iter()).filter(|it| distances[it.1] < distances[index]));
                for (order, &(lid, last)) in (target..).zip(&lids) {
                    switch.linear[lid] = match nearer.get(order % nearer.len().max(1)) {
                        Some(&&(number, _)) => number,
                        None if index == target => last,
                        None => NO_PORT,
                    };
                }
            }
        }
    }

    /// Makes multicast reach every NIC, along a tree that joins their switches.
    fn write_flood_tree(&mut self, edges: &[Vec<Edge>]) {
        let mut masks = vec![PortMask::default(); self.switches.len()];
        let mut add = |(switch, number): (usize, u8)| {
            masks[switch][usize::from(number / 16)] |= 1 << (number % 16)
        };
        // For each part of a fabric that has fallen apart, the distances from its tree's root.
        let mut trees: Vec<Vec<u16>> = Vec::new();
        for (mut switch, number) in (0..self.nics).filter_map(|nic| self.far_switch(nic)) {
            add((switch, number));
            let Some(tree) = trees.iter().find(|tree| tree[switch] != u16::MAX) else {
                trees.push(distances(edges, switch));
                continue;
            };
            while let Some(&(number, next)) =
                edges[switch].iter().find(|it| tree[it.1] < tree[switch])
            {
                let port = self.switches[switch].port0 + usize::from(number);
                add((switch, number));
                self.far_switch(port).into_iter().for_each(&mut add);
                switch = next;
            }
        }
        for (switch, mask) in self.switches.iter_mut().zip(masks) {
            switch.flood = mask;
        }
    }
}
