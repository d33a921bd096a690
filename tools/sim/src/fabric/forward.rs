// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A packet's way: out of its NIC, from switch to switch, and into an adapter.
//!
//! On perfect links it goes all the way in one call, and its data is copied only at the end. At any
//! other link it gets a copy of its data, and goes on when its time has come.

use std::collections::HashSet;

use super::crossing::Credits;
use super::Fabric;
use crate::nic::trace;
use crate::packet::{Header, Packet, Service, SourceFault};
use crate::proto::mad::PERMISSIVE_LID;
use crate::proto::port::PortState;
use crate::subnet::{Discard, Lane, MadPacket, Owner, PortId, Relay, Traffic};

/// What the fabric remembers about a burst that is on its way.
#[derive(Clone, Copy, Default)]
pub(super) struct Transit {
    /// The NIC that sent it, having waited for the credits of its path. Other packets are discarded
    /// where there are none.
    pub(super) sender: Option<usize>,
    /// The links that it has crossed.
    pub(super) hops: usize,
    /// The credits of the last impaired link between switches that it has crossed. It keeps them
    /// until it is on the next impaired link, or has arrived.
    pub(super) holds: Option<Credits>,
    /// It has come from another host, whose sender could not wait for the credits of this one's links.
    pub(super) imported: bool,
}

/// Whether an adapter's port takes an SMP.
#[inline(never)]
fn suits_adapter(smp: &Packet) -> Result<bool, SourceFault> {
    Ok(MadPacket::new(&smp.header, &smp.payload.clone().into_bytes()?).suits_adapter())
}

impl Fabric {
    /// Whether a packet from a NIC is for that NIC alone, and so never leaves it.
    #[inline]
    pub(super) fn is_loopback(&self, from: usize, header: &Header) -> bool {
        self.subnet.port(from).info.has_lid(header.dlid)
    }

    /// Captures a NIC's burst and sends it towards its destination, unless its port discards it. Its
    /// path must have credits.
    #[inline(always)]
    pub(super) fn send(&mut self, from: usize, packet: &Packet) -> Result<(), SourceFault> {
        let (header, traffic) = (&packet.header, Traffic::of(packet));
        debug_assert!(packet.is_well_formed(), "{header:?}");
        self.capture(packet);
        match self.follow_route(from, header, traffic) {
            Some(to) => self.arrive(to, packet),
            None => self.send_by_hops(from, packet),
        }
    }

    /// Sends a NIC's burst towards its destination, with a decision at each port.
    #[inline(never)]
    fn send_by_hops(&mut self, from: usize, packet: &Packet) -> Result<(), SourceFault> {
        let (header, traffic) = (&packet.header, Traffic::of(packet));
        if self.is_loopback(from, header) {
            let port = self.subnet.port_mut(from);
            if port.info.state == PortState::Active || header.is_smp() {
                traffic.count_xmit(port);
                traffic.count_rcv(port);
                return self.reach_nic(from, packet);
            }
        } else if let Some(lane) = self.subnet.first_lane(from, header) {
            // The sender's own NIC copies a multicast datagram to its members.
            if traffic.multicast && !header.is_smp() {
                self.arrive(from, packet)?;
            }
            if !self.links.is_empty() {
                self.book_path(from, header, traffic.bytes);
            }
            let mut transit = Transit {
                sender: Some(from),
                ..Transit::default()
            };
            return self.travel(lane, packet, traffic, &mut transit, self.now);
        }
        let (nic, sl) = (&self.nics[from], header.sl);
        trace!(
            nic,
            "packet dropped: the port is not active, or has no lane for SL {sl}"
        );
        self.subnet.port_mut(from).counters.xmit_discards += traffic.packets;
        Ok(())
    }

    /// Sends a burst on a lane at `time`, and from there as far as it can go at once.
    #[inline(always)]
    pub(super) fn travel(
        &mut self,
        mut lane: Lane,
        packet: &Packet,
        traffic: Traffic,
        transit: &mut Transit,
        time: u64,
    ) -> Result<(), SourceFault> {
        loop {
            transit.hops += 1;
            let Some(input) = self.cross_at_once(lane.port, traffic) else {
                return self.enter_link(lane, packet, transit, time);
            };
            match self.reach(input, packet, transit, time)? {
                Some(next) => lane = next,
                None => return Ok(()),
            }
        }
    }

    /// If a port's link is transparent, counts a burst at both its ends and returns the far one.
    #[inline(always)]
    fn cross_at_once(&mut self, port: PortId, traffic: Traffic) -> Option<PortId> {
        let peer = self
            .subnet
            .peer(port)
            .filter(|_| self.is_transparent(port))?;
        traffic.count_xmit(self.subnet.port_mut(port));
        traffic.count_rcv(self.subnet.port_mut(peer));
        Some(peer)
    }

    /// Hands a burst to the owner of the port `input`, at which it has arrived. Returns the lane on
    /// which a switch sends it on, if it has one.
    #[inline(always)]
    pub(super) fn reach(
        &mut self,
        input: PortId,
        packet: &Packet,
        transit: &Transit,
        time: u64,
    ) -> Result<Option<Lane>, SourceFault> {
        let header = &packet.header;
        if header.is_multicast() && !header.is_smp() {
            return self
                .multicast(input, packet, transit.hops, time)
                .map(|()| None);
        }
        if input < self.nics.len() {
            let addressed = self.is_addressed_to(input, header);
            return if addressed {
                self.reach_nic(input, packet)
            } else {
                Ok(())
            }
            .map(|()| None);
        }
        match self.subnet.relay(input, header) {
            Relay::Forward(lane) if transit.hops < self.subnet.max_hops() => return Ok(Some(lane)),
            Relay::Forward(_) => self.discard(input, packet, transit.sender, Discard::Looping),
            Relay::Discard(why) => self.discard(input, packet, transit.sender, why),
            Relay::Arrived => self.reach_agents(input, packet)?,
        }
        Ok(None)
    }

    /// Whether a unicast packet is for an adapter's port. A table that is wrong can bring it others.
    #[inline]
    fn is_addressed_to(&self, port: PortId, header: &Header) -> bool {
        self.subnet.port(port).info.has_lid(header.dlid)
            || (header.dlid == PERMISSIVE_LID && header.is_smp())
    }

    /// Counts and traces a burst that a switch has discarded.
    #[cold]
    fn discard(&mut self, input: PortId, packet: &Packet, sender: Option<usize>, why: Discard) {
        let (header, packets) = (&packet.header, packet.count().into());
        if let Some(nic) = sender.map(|nic| &self.nics[nic]) {
            let (dlid, place) = (header.dlid, self.subnet.port(input).place);
            let switch = &self.subnet.topology().nodes[place.node].id;
            trace!(nic, "packet to lid {dlid} dropped at {switch:?}: {why}");
        }
        self.subnet_mut().count_discard(input, header, why, packets);
    }

    /// Copies a multicast datagram that has arrived at `input` along the switches' tables, as far as
    /// it can go at once. Tables that form a loop bring it to no switch twice.
    #[inline(never)]
    fn multicast(
        &mut self,
        input: PortId,
        packet: &Packet,
        hops: usize,
        time: u64,
    ) -> Result<(), SourceFault> {
        let (traffic, mut visited) = (Traffic::of(packet), HashSet::new());
        let mut copies = vec![(input, hops)];
        while let Some((input, hops)) = copies.pop() {
            match self.subnet.port(input).owner {
                Owner::Nic => self.arrive(input, packet)?,
                Owner::Passive(_) => {}
                Owner::Switch(index)
                    if hops >= self.subnet.max_hops() || !visited.insert(index) =>
                {
                    self.discard(input, packet, None, Discard::Looping)
                }
                Owner::Switch(_) => {
                    let hops = hops + 1;
                    for copy in self.subnet.relay_multicast(input, &packet.header) {
                        match copy.map(|lane| (lane, self.cross_at_once(lane.port, traffic))) {
                            Ok((_, Some(next))) => copies.push((next, hops)),
                            Ok((lane, None)) => {
                                let mut transit = Transit {
                                    hops,
                                    ..Transit::default()
                                };
                                self.enter_link(lane, packet, &mut transit, time)?;
                            }
                            Err(why) => self.discard(input, packet, None, why),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives a switch or a passive adapter a burst that goes no further. Only a MAD has an effect.
    #[inline(never)]
    fn reach_agents(&mut self, input: PortId, packet: &Packet) -> Result<(), SourceFault> {
        let (header, now) = (&packet.header, self.now);
        let passive = matches!(self.subnet.port(input).owner, Owner::Passive(_));
        if passive && !self.is_addressed_to(input, header) {
            return Ok(());
        }
        if header.service == Service::Ud && header.source_qp <= 1 {
            let packet = MadPacket::new(header, &packet.payload.clone().into_bytes()?);
            self.subnet_mut().receive(input, packet, now);
        } else if passive {
            self.subnet_mut().check_pkey(input, header);
        }
        Ok(())
    }

    /// Gives a NIC a unicast burst that is addressed to it, unless its port drops it.
    #[inline(always)]
    fn reach_nic(&mut self, nic: usize, packet: &Packet) -> Result<(), SourceFault> {
        let header = &packet.header;
        if header.is_smp() && !suits_adapter(packet)? {
            self.subnet.port_mut(nic).counters.vl15_dropped += 1;
            return Ok(());
        }
        self.arrive(nic, packet)
    }

    /// Has a NIC receive a burst. Records the cost to the sender, whether the NIC is now stalled,
    /// and any responder that must answer.
    #[inline(always)]
    pub(super) fn arrive(&mut self, to: usize, packet: &Packet) -> Result<(), SourceFault> {
        let nic = &mut self.nics[to];
        let responder = nic.receive(packet, self.subnet.port_mut(to));
        self.receive_cost += std::mem::take(&mut nic.receive_cost);
        if nic.is_stalled() {
            self.stalled_target = Some(to);
        }
        if let Some(id) = responder? {
            self.prompt_responders.push((to, id));
        }
        Ok(())
    }

    /// Captures a MAD that a switch or a passive adapter has made or changed, and sends it from one
    /// of its ports.
    pub(super) fn send_management(&mut self, port: PortId, mad: &MadPacket) {
        let (packet, now, mut transit) = (mad.packet(), self.now, Transit::default());
        self.capture(&packet);
        // The packet has its own data, which can always be read.
        let lane = match self.subnet.port(port).place.port {
            0 => self.reach(port, &packet, &transit, now).unwrap_or_default(),
            _ => self.subnet.first_lane(port, &packet.header),
        };
        if let Some(lane) = lane {
            let _ = self.travel(lane, &packet, Traffic::of(&packet), &mut transit, now);
        }
    }

    /// Writes a burst to each capture that takes it. A capture that cannot be written ends.
    #[inline(always)]
    pub(super) fn capture(&mut self, packet: &Packet) {
        if self.hosts.capturing.is_some() {
            self.forward_to_captures(packet);
        }
        if !self.captures.is_empty() {
            self.write_captures(packet);
        }
    }

    /// Does [`Fabric::capture`] for the captures of this host.
    #[cold]
    fn write_captures(&mut self, packet: &Packet) {
        self.captures.retain(|_, capture| {
            let written = capture.record(packet, self.now);
            written
                .map_err(|error| crate::report(format_args!("the capture ends here: {error}")))
                .is_ok()
        });
    }
}
