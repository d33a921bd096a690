// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A packet's way: out of its NIC, over a link, through the switch, over a link, into a NIC.
//!
//! On perfect links it goes all the way in one call, and its data is copied only at the end. On any
//! other link it gets a copy of its data, and goes on when its time has come.

use super::{Fabric, TimedEvent};
use crate::link::{Direction, Fate};
use crate::nic::trace;
use crate::packet::{Header, Packet, SourceFault, MANAGEMENT_VL};
use crate::proto::port::{PortCounters, PortState};
use crate::switch::Traffic;

/// One direction of one NIC's link: from the NIC to the switch, or back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hop {
    pub(super) link: usize,
    pub(super) direction: Direction,
}

impl Hop {
    /// Returns the hop from a NIC to the switch.
    pub(super) fn from_nic(link: usize) -> Self {
        let direction = Direction::ToSwitch;
        Self { link, direction }
    }

    /// Returns the hop from the switch to a NIC.
    pub(super) fn to_nic(link: usize) -> Self {
        let direction = Direction::ToNic;
        Self { link, direction }
    }
}

/// A burst that is crossing a link.
pub(super) struct InFlight {
    packet: Packet<'static>,
    hop: Hop,
    /// The next hop, if it holds credits for that one too.
    reserved: Option<Hop>,
}

impl Fabric {
    /// Whether a packet from a NIC is for that NIC alone, and so never leaves it.
    #[inline]
    fn is_loopback(&self, from: usize, header: &Header) -> bool {
        header.dlid == self.switch.port(from).info.lid && header.dlid != 0
    }

    /// Returns the hops that a packet from a NIC needs credits for. The switch finds those of a
    /// multicast or management packet, and drops it at a port that has none.
    #[inline]
    pub(super) fn path(&self, from: usize, header: &Header) -> [Option<Hop>; 2] {
        if self.is_loopback(from, header) {
            return [None; 2];
        }
        let to = self.switch.route(from, header.dlid);
        [Some(Hop::from_nic(from)), to.map(Hop::to_nic)]
    }

    /// Whether packets cross a hop at once: it is idle, unimpaired, and leads to no stalled NIC.
    #[inline]
    pub(super) fn is_transparent(&self, hop: Hop) -> bool {
        self.links[hop.link].is_transparent(hop.direction) && !self.ends_in_stall(hop)
    }

    /// Returns the counters of the sending and of the receiving port of a hop.
    #[inline]
    fn counters_of(&mut self, hop: Hop) -> [&mut PortCounters; 2] {
        self.switch.port_mut(hop.link).link_counters(hop.direction)
    }

    /// Captures a NIC's burst and sends it to its destination, or discards it if there is no route.
    /// Its path must have credits.
    #[inline]
    pub(super) fn send(&mut self, from: usize, packet: &Packet) -> Result<(), SourceFault> {
        let header = &packet.header;
        self.capture(packet);
        let (port, traffic) = (self.switch.port(from), Traffic::of(packet));
        let (smp, active) = (header.is_smp(), port.info.state == PortState::Active);
        let loopback = self.is_loopback(from, header);
        let routed = match header.is_multicast() {
            _ if loopback => active || smp,
            _ if self.is_for_management(header) => port.carries(smp),
            true => active,
            false => self.switch.route(from, header.dlid).is_some(),
        };
        if !routed {
            let (nic, dlid) = (&self.nics[from], header.dlid);
            trace!(nic, "packet dropped: there is no route to lid {dlid}");
            self.switch.port_mut(from).counters.xmit_discards += traffic.packets;
            return Ok(());
        }
        if loopback {
            let counters = &mut self.switch.port_mut(from).counters;
            traffic.count_xmit(counters);
            traffic.count_rcv(counters);
            return match smp {
                true => self.submit_management(from, packet),
                false => self.arrive(from, packet),
            };
        }
        // The sender's own NIC copies a multicast datagram to its members.
        if header.is_multicast() && !smp {
            self.arrive(from, packet)?;
        }
        for Hop { link, direction } in self.path(from, header).into_iter().flatten() {
            if !self.links[link].is_transparent(direction) {
                self.links[link].book(direction, header.vl(), traffic.bytes, self.now);
            }
        }
        self.cross(Hop::from_nic(from), packet, traffic, self.now)
    }

    /// Moves a burst over one direction of a link, starting at `time`: at once if the link allows,
    /// and otherwise by a timer.
    #[inline]
    pub(super) fn cross(
        &mut self,
        hop: Hop,
        packet: &Packet,
        traffic: Traffic,
        time: u64,
    ) -> Result<(), SourceFault> {
        if !self.is_transparent(hop) {
            return self.cross_later(hop, packet, time);
        }
        let [sending, receiving] = self.counters_of(hop);
        traffic.count_xmit(sending);
        traffic.count_rcv(receiving);
        self.reach(hop, packet, traffic, time)
    }

    /// Copies a burst onto a link that it cannot cross at once, split as far as the link needs.
    /// Each part is lost, or takes credits and gets a timer for its arrival.
    fn cross_later(&mut self, hop: Hop, burst: &Packet, time: u64) -> Result<(), SourceFault> {
        let (header, count) = (&burst.header, burst.count());
        let vl = header.vl();
        if vl == MANAGEMENT_VL && !self.has_room(hop, vl) {
            self.counters_of(hop)[0].vl15_dropped += 1;
            return Ok(());
        }
        let next = match hop.direction {
            Direction::ToSwitch if vl != MANAGEMENT_VL => self.path(hop.link, header)[1],
            _ => None,
        };
        let reserved = next.filter(|&next| !self.is_transparent(next));
        let step = self.links[hop.link].burst_limit(header.extension.mtu);
        // All its data is read first, so that a burst with a fault sends nothing.
        let parts = (0..count).step_by(step as usize).map(|first| {
            let end = first.saturating_add(step).min(count);
            burst.slice(first..end).into_owned()
        });
        for packet in parts.collect::<Result<Vec<_>, _>>()? {
            let traffic = Traffic::of(&packet);
            let fate = self.links[hop.link].transmit(hop.direction, &packet, time);
            let [sending, receiving] = self.counters_of(hop);
            if fate == Fate::Lost {
                sending.xmit_discards += traffic.packets;
            } else {
                traffic.count_xmit(sending);
            }
            let Fate::Arrives(arrival) = fate else {
                receiving.rcv_errors += u64::from(fate == Fate::Corrupted);
                let Header { kind, psn, .. } = packet.header;
                trace!(
                    self.nics[hop.link],
                    "link: {kind:?} with PSN {psn}: {fate:?}"
                );
                continue;
            };
            let channel = self.links[hop.link].channel_mut(hop.direction);
            channel.take_credits(vl, traffic.bytes);
            channel.crossing += 1;
            if let Some(Hop { link, direction }) = reserved {
                (self.links[link].channel_mut(direction)).take_credits(vl, traffic.bytes);
            }
            let in_flight = Box::new(InFlight {
                packet,
                hop,
                reserved,
            });
            self.timers.add(arrival, TimedEvent::Arrive(in_flight));
        }
        Ok(())
    }

    /// Whether a hop has room for a packet that has not waited for its credits.
    fn has_room(&self, hop: Hop, vl: u8) -> bool {
        self.links[hop.link].credit(hop.direction, vl, self.now) > 0
    }

    /// Lets the bursts on a link arrive earlier, if its new settings allow.
    pub(super) fn reschedule(&mut self, link: usize) {
        self.links[link].reset_times();
        for (arrival, in_flight) in self.timers.take_arrivals(|it| it.hop.link == link) {
            let InFlight { packet, hop, .. } = &*in_flight;
            let arrival = self.links[link].reschedule(hop.direction, packet, self.now, arrival);
            self.timers.add(arrival, TimedEvent::Arrive(in_flight));
        }
    }

    /// Passes on a burst that has reached the end of its link at `time`. One for a stalled NIC is
    /// held instead, with its credits, behind any others.
    pub(super) fn finish_crossing(&mut self, in_flight: Box<InFlight>, time: u64) {
        let Hop { link, direction } = in_flight.hop;
        let waits = self.nics[link].is_stalled() || !self.held[link].is_empty();
        if direction == Direction::ToNic && waits {
            self.held[link].push_back(*in_flight);
        } else {
            self.leave_link(*in_flight, time);
        }
    }

    /// Gives a NIC the bursts that have waited for the end of its stall, until one stalls it again.
    pub(super) fn release_held(&mut self, nic: usize) {
        while !self.nics[nic].is_stalled() {
            let Some(in_flight) = self.held[nic].pop_front() else {
                return;
            };
            self.leave_link(in_flight, self.now);
        }
    }

    /// Gives back a burst's credits, and passes it on unless its link has gone down meanwhile.
    fn leave_link(&mut self, in_flight: InFlight, time: u64) {
        let InFlight {
            packet,
            hop,
            reserved,
        } = in_flight;
        let (header, traffic) = (&packet.header, Traffic::of(&packet));
        for held in [Some(hop), reserved].into_iter().flatten() {
            let channel = self.links[held.link].channel_mut(held.direction);
            channel.return_credits(header.vl(), traffic.bytes);
        }
        self.links[hop.link].channel_mut(hop.direction).crossing -= 1;
        if self.switch.port(hop.link).carries(header.is_smp()) {
            traffic.count_rcv(self.counters_of(hop)[1]);
            // The packet has its own data, which can always be read.
            let _ = self.reach(hop, &packet, traffic, time);
        }
    }

    /// Hands a burst to the switch or the NIC at the far end of a hop.
    #[inline]
    fn reach(
        &mut self,
        hop: Hop,
        packet: &Packet,
        traffic: Traffic,
        time: u64,
    ) -> Result<(), SourceFault> {
        match hop.direction {
            Direction::ToSwitch => self.forward(hop.link, packet, traffic, time),
            Direction::ToNic => self.arrive(hop.link, packet),
        }
    }

    /// Switches a burst from NIC `from`: to the switch's management, a multicast group's ports or
    /// one port. With no route, it is discarded.
    fn forward(
        &mut self,
        from: usize,
        packet: &Packet,
        traffic: Traffic,
        time: u64,
    ) -> Result<(), SourceFault> {
        let header = &packet.header;
        if self.is_for_management(header) {
            return self.submit_management(from, packet);
        }
        if header.is_multicast() {
            let members = self.switch.route_multicast(from, header.dlid);
            for to in (0..self.nics.len()).filter(|to| (members >> to) & 1 != 0) {
                self.cross_or_discard(Hop::to_nic(to), packet, time)?;
            }
        } else if let Some(to) = self.switch.route(from, header.dlid) {
            return self.cross(Hop::to_nic(to), packet, traffic, time);
        } else {
            self.counters_of(Hop::to_nic(from))[0].xmit_discards += traffic.packets;
        }
        Ok(())
    }

    /// Takes a packet that holds no credits over a hop, or discards it if the hop has no room.
    pub(super) fn cross_or_discard(
        &mut self,
        hop: Hop,
        packet: &Packet,
        time: u64,
    ) -> Result<(), SourceFault> {
        let vl = packet.header.vl();
        if vl == MANAGEMENT_VL || self.has_room(hop, vl) {
            return self.cross(hop, packet, Traffic::of(packet), time);
        }
        self.counters_of(hop)[0].xmit_discards += 1;
        Ok(())
    }

    /// Has a NIC receive a burst. Records the cost to the sender, whether the NIC is now stalled,
    /// and any responder that must answer.
    #[inline]
    pub(super) fn arrive(&mut self, to: usize, packet: &Packet) -> Result<(), SourceFault> {
        let nic = &mut self.nics[to];
        let responder = nic.receive(packet, self.switch.port_mut(to));
        self.receive_cost += std::mem::take(&mut nic.receive_cost);
        if nic.is_stalled() {
            self.stalled_target = Some(to);
        }
        if let Some(id) = responder? {
            self.prompt_responders.push((to, id));
        }
        Ok(())
    }

    /// Writes a burst to each capture that takes it. A capture that cannot be written ends.
    #[inline]
    pub(super) fn capture(&mut self, packet: &Packet) {
        if self.captures.is_empty() {
            return;
        }
        self.captures.retain(|_, capture| {
            let written = capture.record(packet, self.now);
            written
                .map_err(|error| crate::report(format_args!("the capture ends here: {error}")))
                .is_ok()
        });
    }
}
