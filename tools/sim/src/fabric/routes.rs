// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A cache of the switches' decisions.
//!
//! While all links are perfect and the subnet does not change, a NIC's packets with the same DLID,
//! SL and P_Key pass the same ports. So they need only be counted there.

use super::Fabric;
use crate::packet::Header;
use crate::proto::port::PortState;
use crate::subnet::{PortId, Relay, Subnet, Traffic};

/// How many routes are kept.
const ROUTES: usize = 64;

/// The ports that a packet passes on its way from one NIC to another.
#[derive(Debug, Default, PartialEq)]
struct Route {
    /// The ends of each link, in order. A packet that loops back has one, from its port to itself.
    links: Vec<(PortId, PortId)>,
    /// The NIC that it reaches. With `None` it ends elsewhere, and `links` means nothing.
    to: Option<usize>,
}

impl Route {
    /// Works out the way of a unicast packet that is no SMP, in place of what it held.
    #[cold]
    fn trace(&mut self, subnet: &Subnet, from: usize, header: &Header) {
        self.links.clear();
        self.to = self.add_links(subnet, from, header);
    }

    /// Adds the links that a packet crosses, and returns the NIC that takes it.
    fn add_links(&mut self, subnet: &Subnet, from: usize, header: &Header) -> Option<usize> {
        let own = &subnet.port(from).info;
        if own.has_lid(header.dlid) {
            self.links.push((from, from));
            return (own.state == PortState::Active).then_some(from);
        }
        let mut lane = subnet.first_lane(from, header)?;
        while self.links.len() < subnet.max_hops() {
            let input = subnet.peer(lane.port)?;
            self.links.push((lane.port, input));
            match subnet.relay(input, header) {
                Relay::Forward(next) => lane = next,
                _ if input >= subnet.nics() => break,
                _ => return (subnet.port(input).info.has_lid(header.dlid)).then_some(input),
            }
        }
        None
    }
}

/// What decides a route: the cache's generation, the NIC, the DLID, the P_Key and the SL.
type Key = (u64, usize, u16, u16, u8);

/// The routes of the latest packets. Each has one place, which it may share with others.
pub(super) struct RouteCache {
    routes: Box<[(Key, Route); ROUTES]>,
    /// The number of the subnet's latest change, from 1.
    generation: u64,
}

impl Default for RouteCache {
    fn default() -> Self {
        Self {
            routes: Box::new(std::array::from_fn(|_| Default::default())),
            generation: 1,
        }
    }
}

impl RouteCache {
    /// Forgets every route. It must be called for each change of the subnet but of its counters.
    pub(super) fn invalidate(&mut self) {
        self.generation += 1;
    }

    /// Returns the route of a unicast packet that is no SMP.
    #[inline(always)]
    fn get(&mut self, subnet: &Subnet, from: usize, header: &Header) -> &Route {
        let key = (self.generation, from, header.dlid, header.pkey, header.sl);
        let (held, route) = &mut self.routes[(8 * from + usize::from(header.dlid)) % ROUTES];
        if *held != key {
            *held = key;
            route.trace(subnet, from, header);
        } else if cfg!(debug_assertions) {
            let mut fresh = Route::default();
            fresh.trace(subnet, from, header);
            assert_eq!(*route, fresh, "the subnet has changed unnoticed");
        }
        route
    }
}

impl Fabric {
    /// If nothing can keep a NIC's burst from reaching one NIC at once, counts it at the ports that
    /// it passes, and returns that NIC.
    #[inline(always)]
    pub(super) fn follow_route(
        &mut self,
        from: usize,
        header: &Header,
        traffic: Traffic,
    ) -> Option<usize> {
        if !self.links.is_empty() || traffic.multicast || header.is_smp() {
            return None;
        }
        let route = self.routes.get(&self.subnet, from, header);
        let to = route.to.filter(|&to| !self.nics[to].is_stalled())?;
        for &(output, input) in &route.links {
            traffic.count_xmit(self.subnet.port_mut(output));
            traffic.count_rcv(self.subnet.port_mut(input));
        }
        Some(to)
    }
}
