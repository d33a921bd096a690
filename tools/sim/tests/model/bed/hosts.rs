// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Test beds of several hosts, whose batches travel through queues in memory.

use std::collections::VecDeque;

use cxi_sim::fabric::Fabric;
use cxi_sim::hosts::{Placement, Transport};
use cxi_sim::subnet::Subnet;
use cxi_sim::topology::Topology;

use super::Bed;

/// One host's end of the transport.
#[derive(Default)]
pub struct Queues {
    /// The batches that it has sent, each with its receiver, and those for it, with their senders.
    pub sent: Vec<(usize, Vec<u8>)>,
    pub arriving: VecDeque<(usize, Vec<u8>)>,
    /// The bytes that it has ever sent.
    pub total: usize,
    /// Whether the host does nothing.
    pub stopped: bool,
    received: Vec<u8>,
    place: (usize, usize),
}

impl Transport for Queues {
    fn host(&self) -> usize {
        self.place.0
    }

    fn hosts(&self) -> usize {
        self.place.1
    }

    fn send(&mut self, host: usize, batch: Vec<u8>) -> Vec<u8> {
        self.total += batch.len();
        self.sent.push((host, batch));
        Vec::new()
    }

    fn receive(&mut self) -> Option<(usize, &[u8])> {
        let host;
        (host, self.received) = self.arriving.pop_front()?;
        Some((host, &self.received))
    }

    fn is_busy(&self) -> bool {
        false
    }
}

/// The fabrics of all hosts but the first, and the transports of all.
#[derive(Default)]
pub struct Hosts {
    others: Vec<Fabric>,
    pub queues: Vec<Queues>,
}

/// Returns the placement of a subnet on hosts that are called `a`, `b` and so on.
pub fn place(subnet: &Subnet, per_guest: usize, hosts: usize) -> Result<Placement, String> {
    let names = ('a'..).take(hosts).map(String::from);
    Placement::new(subnet, per_guest, names.collect())
}

impl Bed {
    /// Does what [`Bed::with_shape`] does, spread over `hosts`.
    pub fn on_hosts(shape: &str, nics: usize, hosts: usize) -> Self {
        let topology = Topology::load(shape).unwrap();
        Self::distributed(|| Subnet::new(topology.clone(), nics, true).unwrap(), hosts)
    }

    /// Creates two NICs on one switch, the second of which is on a host of its own.
    pub fn with_cut_nic() -> Self {
        let bed = Self::distributed(|| Subnet::single_switch(2, true), 2);
        assert_eq!(
            [0, 1, bed.port_id("switch", 0)].map(|it| bed.host_of(it)),
            [0, 1, 0]
        );
        bed
    }

    /// Creates a test bed of any subnet, spread over `hosts`.
    pub fn distributed(subnet: impl Fn() -> Subnet, hosts: usize) -> Self {
        let mut bed = Self::without_drivers(subnet());
        let placement = place(bed.fabric.subnet(), 1, hosts).unwrap();
        for host in 0..hosts {
            if host != 0 {
                let bars = bed.guests.iter().map(|guest| guest.bar.clone());
                bed.hosts.others.push(Fabric::new(subnet(), bars.collect()));
            }
            bed.fabric_at_mut(host).distribute(&placement, host);
            bed.hosts.queues.push(Queues {
                place: (host, hosts),
                ..Queues::default()
            });
        }
        (0..bed.guests.len()).for_each(|nic| bed.attach(nic));
        bed.run(0);
        bed
    }

    /// Returns the host that runs a port.
    pub fn host_of(&self, port: usize) -> usize {
        let host = self.fabric.subnet().port(port).host;
        host.filter(|_| !self.hosts.others.is_empty()).unwrap_or(0)
    }

    /// Returns a host's fabric.
    pub fn fabric_at(&self, host: usize) -> &Fabric {
        (host.checked_sub(1)).map_or(&self.fabric, |other| &self.hosts.others[other])
    }

    fn fabric_at_mut(&mut self, host: usize) -> &mut Fabric {
        (host.checked_sub(1)).map_or(&mut self.fabric, |other| &mut self.hosts.others[other])
    }

    /// Returns the fabric that runs a port.
    pub fn fabric_of(&mut self, port: usize) -> &mut Fabric {
        self.fabric_at_mut(self.host_of(port))
    }

    /// Has a host exchange batches once, and says whether it had any.
    pub fn exchange(&mut self, host: usize) -> Result<bool, String> {
        let mut queues = std::mem::take(&mut self.hosts.queues[host]);
        let worked = self.fabric_at_mut(host).exchange(&mut queues);
        for (to, batch) in queues.sent.drain(..) {
            self.hosts.queues[to].arriving.push_back((host, batch));
        }
        self.hosts.queues[host] = queues;
        worked
    }

    /// Returns the hosts that have not been stopped. A bed that is not distributed has none.
    fn running(&self) -> Vec<usize> {
        let hosts = 0..self.hosts.queues.len();
        (hosts.filter(|&host| !self.hosts.queues[host].stopped)).collect()
    }

    /// Polls every host once, and says whether any had work.
    pub(super) fn poll_hosts(&mut self) -> bool {
        let now = self.now;
        self.running().into_iter().fold(false, |worked, host| {
            worked | self.fabric_at_mut(host).poll(now) | self.exchange(host).unwrap()
        })
    }

    /// Returns when some host next has something to do.
    pub fn deadline(&self) -> Option<u64> {
        let hosts = [0].into_iter().chain(self.running());
        (hosts.filter_map(|host| self.fabric_at(host).deadline())).min()
    }
}
