// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Crossing a link that is not transparent: one that is impaired, busy or cut, or leads to a stalled NIC.
//!
//! Only such a link has a [`Link`], so a large fabric of perfect ones costs nothing here.

use std::ops::Range;

use super::forward::Transit;
use super::{Fabric, TimedEvent};
use crate::hosts::message::Message;
use crate::link::{Channel, Direction, Fate, Link};
use crate::nic::trace;
use crate::packet::{Header, Packet, SourceFault, MANAGEMENT_VL};
use crate::subnet::{Lane, PortId, Traffic};

/// The credits that a burst has taken on a lane.
#[derive(Clone, Copy)]
pub(super) struct Credits {
    pub(super) lane: Lane,
    pub(super) bytes: u64,
}

/// A burst that is crossing a link. Its parts arrive together, but each has credits of its own, and
/// is passed on by itself.
pub(super) struct InFlight {
    packet: Packet<'static>,
    /// The packets in each part but the last.
    step: u32,
    lane: Lane,
    transit: Transit,
}

/// Returns the packets of each part of a burst that has `count`, with `step` in all but the last.
fn parts(count: u32, step: u32) -> impl Iterator<Item = Range<u32>> {
    (0..count.div_ceil(step))
        .map(move |part| part * step..count.min((part * step).saturating_add(step)))
}

impl Fabric {
    /// Returns a port's link, and the direction in which the port sends.
    #[inline]
    pub(super) fn link_from(&self, port: PortId) -> (&Link, Direction) {
        let Some(cable) = self.subnet.port(port).cable else {
            return (&self.perfect_link, Direction::Forward);
        };
        let link = self.links.get(cable.index);
        (link.unwrap_or(&self.perfect_link), cable.direction)
    }

    /// Does what [`Fabric::link_from`] does, for a change. A port without a cable has no link.
    #[inline(always)]
    pub(super) fn link_from_mut(&mut self, port: PortId) -> Option<(&mut Link, Direction)> {
        let cable = self.subnet.port(port).cable?;
        let create = || Link::new(self.subnet.is_between_switches(port));
        let link = self.links.get_or_create(cable.index, create);
        Some((link, cable.direction))
    }

    /// Changes the channel on which a port sends, and forgets its link if that is then unused.
    #[inline(always)]
    pub(super) fn change_channel(&mut self, port: PortId, change: impl FnOnce(&mut Channel)) {
        if let Some((link, direction)) = self.link_from_mut(port) {
            change(link.channel_mut(direction));
            self.forget_if_unused(port);
        }
    }

    /// Removes a port's [`Link`] if it is perfect and idle.
    #[inline(always)]
    fn forget_if_unused(&mut self, port: PortId) {
        if let Some(cable) = self.subnet.port(port).cable {
            self.links.remove_if_unused(cable.index);
        }
    }

    /// Returns a port's link.
    pub fn link(&self, port: PortId) -> &Link {
        self.link_from(port).0
    }

    /// Changes what a port's link does to packets. If it gets faster, so do those that are on it.
    /// Returns `None` if the port has no cable.
    pub fn change_link<R>(
        &mut self,
        port: PortId,
        change: impl FnOnce(&mut Link) -> R,
    ) -> Option<R> {
        let timing = |link: &Link| (link.settings().delay, link.settings().rate);
        let ends = [port, self.subnet.peer(port)?];
        let (link, _) = self.link_from_mut(port)?;
        let before = timing(link);
        let result = change(link);
        if timing(link) != before {
            link.reset_times();
            self.reschedule(ends);
            ends.into_iter().for_each(|end| self.serve_port(end));
        }
        self.forget_if_unused(port);
        Some(result)
    }

    /// Lets the bursts on the link between two ports arrive earlier, if its new settings allow.
    fn reschedule(&mut self, ends: [PortId; 2]) {
        let now = self.now;
        for (arrival, in_flight) in self.timers.take_arrivals(|it| ends.contains(&it.lane.port)) {
            let InFlight { packet, lane, .. } = &*in_flight;
            let arrival = self
                .link_from_mut(lane.port)
                .map_or(arrival, |(link, direction)| {
                    link.reschedule(direction, lane.vl, packet, now, arrival)
                });
            self.timers.add(arrival, TimedEvent::Arrive(in_flight));
        }
    }

    /// Whether packets cross a port's link at once: it is idle, unimpaired, and leads to no stalled
    /// NIC.
    #[inline(always)]
    pub(super) fn is_transparent(&self, port: PortId) -> bool {
        let clear = self.links.is_empty() || {
            let (link, direction) = self.link_from(port);
            link.is_transparent(direction)
        };
        clear && !self.ends_in_stall(port)
    }

    /// Whether a port's link leads to a NIC that is stalled: waiting for its VMM to write guest
    /// memory.
    #[inline(always)]
    pub(super) fn ends_in_stall(&self, port: PortId) -> bool {
        let nic = self.subnet.peer(port).and_then(|peer| self.nics.get(peer));
        nic.is_some_and(|nic| nic.is_stalled())
    }

    /// Puts a burst on a link that is not transparent, or in the queue for it. One that has not
    /// waited for its credits is discarded if there are none.
    #[inline(never)]
    pub(super) fn enter_link(
        &mut self,
        lane: Lane,
        burst: &Packet,
        transit: &mut Transit,
        time: u64,
    ) -> Result<(), SourceFault> {
        let management = lane.vl == MANAGEMENT_VL;
        let cannot_wait = management || (transit.sender.is_none() && !transit.imported);
        let (link, direction) = self.link_from(lane.port);
        if cannot_wait && link.has_reserve(direction, lane.vl) {
            self.transmit(lane, burst, transit, time)
        } else if cannot_wait && self.credit(lane) == 0 {
            let counters = &mut self.subnet.port_mut(lane.port).counters;
            match management {
                true => counters.vl15_dropped += 1,
                false => counters.xmit_discards += 1,
            }
            Ok(())
        } else if !management && self.must_queue(lane, transit, time) {
            self.enqueue(lane, burst, transit, time)
        } else {
            self.transmit(lane, burst, transit, time)
        }
    }

    /// Copies a burst onto a link, split as far as the link needs. Each part is lost, or takes
    /// credits. Consecutive parts that arrive at the same time share a timer.
    pub(super) fn transmit(
        &mut self,
        lane: Lane,
        burst: &Packet,
        transit: &Transit,
        time: u64,
    ) -> Result<(), SourceFault> {
        let (link, direction) = self.link_from(lane.port);
        if let Some(host) = self
            .far_host(lane.port)
            .filter(|_| link.is_clear(direction))
        {
            return self.export_at_once(host, lane, burst, transit.hops);
        }
        let scripted = link.drops().to_vec();
        let step = link.burst_limit(burst.header.extension.mtu);
        // All its data is read first, so that a burst with a fault sends nothing.
        let burst = self.spare.copy(burst)?;
        let mut runs: Vec<(u64, Range<u32>)> = Vec::new();
        for part in parts(burst.count(), step) {
            let packet = burst.slice(part.clone());
            let Some(arrival) = self.transmit_part(lane, &packet, transit.sender, time) else {
                continue;
            };
            match runs.last_mut() {
                Some((time, run)) if (*time, run.end) == (arrival, part.start) => {
                    run.end = part.end
                }
                _ => runs.push((arrival, part)),
            }
        }
        let mut add = |arrival, packet| {
            let transit = Transit {
                holds: None,
                ..*transit
            };
            let in_flight = Box::new(InFlight {
                packet,
                step,
                lane,
                transit,
            });
            self.timers.add(arrival, TimedEvent::Arrive(in_flight));
        };
        match &runs[..] {
            [(arrival, run)] if *run == (0..burst.count()) => add(*arrival, burst),
            _ => {
                for (arrival, run) in runs {
                    add(arrival, self.spare.copy(&burst.slice(run))?);
                }
                self.spare.recycle(burst);
            }
        }
        let drops = self.link(lane.port).drops();
        if drops != scripted {
            self.broadcast(&Message::Drops(lane.port, drops.to_vec()));
        }
        self.forget_if_unused(lane.port);
        Ok(())
    }

    /// Has a link decide on one part of a burst. Unless that is lost, it takes its credits, and
    /// this returns when it arrives.
    #[inline]
    fn transmit_part(
        &mut self,
        lane: Lane,
        packet: &Packet,
        sender: Option<usize>,
        time: u64,
    ) -> Option<u64> {
        let (link, direction) = self.link_from_mut(lane.port)?;
        let fate = link.transmit(direction, lane.vl, packet, time);
        let Fate::Arrives(arrival) = fate else {
            self.count_loss(lane.port, packet, sender, fate);
            return None;
        };
        let (channel, traffic) = (link.channel_mut(direction), Traffic::of(packet));
        channel.take_credits(lane.vl, traffic.bytes);
        channel.crossing += 1;
        traffic.count_xmit(self.subnet.port_mut(lane.port));
        Some(arrival)
    }

    /// Counts and traces a packet that a port's link has lost or corrupted.
    fn count_loss(&mut self, port: PortId, packet: &Packet, sender: Option<usize>, fate: Fate) {
        if let (Fate::Corrupted, Some(peer)) = (fate, self.subnet.peer(port)) {
            Traffic::of(packet).count_xmit(self.subnet.port_mut(port));
            let counters = &mut self.subnet.port_mut(peer).counters;
            counters.symbol_errors += 1;
            counters.rcv_errors += 1;
        } else {
            self.subnet.port_mut(port).counters.xmit_discards += 1;
        }
        if let Some(nic) = sender.map(|nic| &self.nics[nic]) {
            let Header { kind, psn, .. } = packet.header;
            trace!(nic, "link: {kind:?} with PSN {psn}: {fate:?}");
        }
    }

    /// Passes on each part of a burst that has reached the end of its link at `time`. One for a
    /// stalled NIC is held instead, with its credits, behind any others. Returns their number.
    pub(super) fn finish_crossing(&mut self, in_flight: InFlight, time: u64) -> usize {
        let InFlight {
            packet: burst,
            step,
            lane,
            transit,
        } = in_flight;
        let count = burst.count();
        for part in parts(count, step) {
            let packet = burst.slice(part);
            match self.holding_nic(lane) {
                Some(nic) => self.hold(nic, &packet, lane, transit),
                None => self.leave_link(&packet, lane, transit, time),
            }
        }
        self.spare.recycle(burst);
        count.div_ceil(step) as usize
    }

    /// Does the same for a burst that has crossed its link on another host.
    pub(super) fn finish_import(&mut self, burst: &Packet, lane: Lane, transit: Transit) {
        match self.holding_nic(lane) {
            Some(nic) => self.hold(nic, burst, lane, transit),
            None => self.pass_on(burst, lane, transit, self.now),
        }
    }

    /// Keeps a burst that has crossed a link until its NIC is no longer stalled.
    #[cold]
    fn hold(&mut self, nic: usize, burst: &Packet, lane: Lane, transit: Transit) {
        // The burst has its own data, which can always be read.
        if let Ok(packet) = burst.clone().into_owned() {
            self.held[nic].push_back(InFlight {
                step: packet.count(),
                packet,
                lane,
                transit,
            });
        }
    }

    /// Returns the NIC that a lane leads to, if bursts for it must be held.
    #[inline]
    fn holding_nic(&self, lane: Lane) -> Option<usize> {
        let nic = (self.subnet.peer(lane.port)).filter(|&it| it < self.nics.len());
        nic.filter(|&nic| self.nics[nic].is_stalled() || !self.held[nic].is_empty())
    }

    /// Gives a NIC the bursts that have waited for the end of its stall, until one stalls it again.
    pub(super) fn release_held(&mut self, nic: usize) {
        while !self.nics[nic].is_stalled() {
            let Some(held) = self.held[nic].pop_front() else {
                return;
            };
            self.leave_link(&held.packet, held.lane, held.transit, self.now);
        }
    }

    /// Takes a burst off its link, and passes it on, or has the host of the far end do that.
    fn leave_link(&mut self, packet: &Packet, lane: Lane, transit: Transit, time: u64) {
        if !self.subnet.is_remote(lane.port) {
            self.change_channel(lane.port, |channel| channel.crossing -= 1);
        }
        match self.far_host(lane.port) {
            // The packet has its own data, which can always be read.
            Some(host) => drop(self.export(host, lane, packet, transit.hops)),
            None => self.pass_on(packet, lane, transit, time),
        }
    }

    /// Passes a burst on from the end of its link, unless that has gone down meanwhile. Gives back
    /// its credits, unless it must wait in a switch that another switch or host has sent it to.
    fn pass_on(&mut self, packet: &Packet, lane: Lane, mut transit: Transit, time: u64) {
        let traffic = Traffic::of(packet);
        let credits = Credits {
            lane,
            bytes: traffic.bytes,
        };
        match self.subnet.is_between_switches(lane.port) || self.subnet.is_remote(lane.port) {
            true => transit.holds = Some(credits),
            false => self.return_credits(credits),
        }
        let carries = self.subnet.port(lane.port).carries(packet.header.is_smp());
        if let Some(input) = self.subnet.peer(lane.port).filter(|_| carries) {
            traffic.count_rcv(self.subnet.port_mut(input));
            // The packet has its own data, which can always be read.
            if let Ok(Some(next)) = self.reach(input, packet, &transit, time) {
                let _ = self.travel(next, packet, traffic, &mut transit, time);
            }
        }
        if let Some(credits) = transit.holds {
            self.return_credits(credits);
            self.serve_queues(time);
        }
    }

    /// Gives back a burst's credits. Call [`Fabric::serve_queues`] to let others use them.
    pub(super) fn return_credits(&mut self, credits: Credits) {
        let Credits { lane, bytes } = credits;
        if let Some(host) = self.subnet.port(lane.port).host {
            return self.free_credits(host, credits);
        }
        self.change_channel(lane.port, |channel| channel.return_credits(lane.vl, bytes));
        self.queues.wake(lane);
    }
}
