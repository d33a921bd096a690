// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The cut links: bursts that leave for another host or come from one, and their credits.
//!
//! A burst keeps the credits of a cut lane until the other host has passed it on. So what waits for
//! a host that has stopped is bounded, and its senders wait as they would for a slow link.

use std::collections::BTreeMap;

use super::crossing::Credits;
use super::forward::Transit;
use super::Fabric;
use crate::hosts::message::Message;
use crate::link::{CUT_BUFFER, MAX_LANE_BURSTS, MAX_LANE_BYTES};
use crate::packet::{Header, Packet, SourceFault, DATA_VLS, MANAGEMENT_VL};
use crate::subnet::{Lane, PortId, Traffic};

/// The longest that credits wait for a batch that goes their way, in nanoseconds.
const CREDIT_DELAY: u64 = 1_000_000;
/// The credits that are worth a batch of their own.
const PROMPT_BYTES: u64 = CUT_BUFFER / 8;
const PROMPT_BURSTS: u32 = 256;

/// An amount of credits.
#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    bursts: u32,
}

/// The credits of the cut lanes on which one other host sends to this one.
#[derive(Default)]
pub(super) struct Incoming {
    /// For each lane, what its bursts still hold, and what is to be given back.
    lanes: BTreeMap<Lane, (Amount, Amount)>,
    /// When that must be sent at the latest.
    pub(super) due: Option<u64>,
}

impl Incoming {
    /// Appends the credits that are to be given back to a batch.
    pub(super) fn write_credits(&mut self, batch: &mut Vec<u8>) {
        if self.due.take().is_none() {
            return;
        }
        for (&lane, (_, freed)) in self.lanes.iter_mut().filter(|it| it.1 .1.bursts != 0) {
            let Amount { bytes, bursts } = std::mem::take(freed);
            Message::Credits {
                lane,
                bytes,
                bursts,
            }
            .write(batch);
        }
    }
}

impl Fabric {
    /// Returns the other host that a port's cable leads to.
    #[inline]
    pub(super) fn far_host(&self, port: PortId) -> Option<usize> {
        self.subnet.port(self.subnet.peer(port)?).host
    }

    /// Returns the lane, on another host, by which a packet would reach its NIC.
    pub(super) fn last_lane(&self, header: &Header, vl: u8) -> Option<Lane> {
        let nic = (0..self.nics.len()).find(|&it| self.subnet.port(it).info.has_lid(header.dlid));
        let port = self.subnet.peer(nic?)?;
        Some(Lane { port, vl })
    }

    /// Sends a burst on a cut lane that neither impairs it nor has an earlier one to send.
    pub(super) fn export_at_once(
        &mut self,
        host: usize,
        lane: Lane,
        burst: &Packet,
        hops: usize,
    ) -> Result<(), SourceFault> {
        self.export(host, lane, burst, hops)?;
        let traffic = Traffic::of(burst);
        traffic.count_xmit(self.subnet.port_mut(lane.port));
        if let Some((link, direction)) = self.link_from_mut(lane.port) {
            (link.channel_mut(direction)).take_credits(lane.vl, traffic.bytes);
        }
        Ok(())
    }

    /// Gives a burst that has crossed a cut lane to the `host` of its far end.
    pub(super) fn export(
        &mut self,
        host: usize,
        lane: Lane,
        burst: &Packet,
        hops: usize,
    ) -> Result<(), SourceFault> {
        let message = Message::Burst {
            lane,
            hops,
            header: burst.header,
            len: burst.payload.len(),
        };
        message.write_with(burst, self.batch_for(host))
    }

    /// Whether `port` can send on the lane `vl` from the host `from` to the host `to`. `None` is this
    /// host.
    fn is_cut_lane(&self, Lane { port, vl }: Lane, from: Option<usize>, to: Option<usize>) -> bool {
        (vl < DATA_VLS || vl == MANAGEMENT_VL)
            && self.subnet.has_cable(port)
            && (self.subnet.port(port).host, self.far_host(port)) == (from, to)
    }

    /// Passes on a burst from `host`, or counts it as a receive error if it is malformed. Returns
    /// `None` if that host has no such lane, or no credits for it.
    pub(super) fn import(
        &mut self,
        host: usize,
        lane: Lane,
        hops: usize,
        burst: &Packet,
    ) -> Option<()> {
        let possible = self.is_cut_lane(lane, Some(host), None) && hops <= self.subnet.max_hops();
        possible.then_some(())?;
        // Without a valid MTU, not even its size is known.
        burst.header.extension.mtu.is_valid().then_some(())?;
        let (held, _) = self.peers[host].incoming.lanes.entry(lane).or_default();
        // A link may split the last burst that it has credits for into many.
        (held.bytes < 2 * MAX_LANE_BYTES && held.bursts < 2 * MAX_LANE_BURSTS).then_some(())?;
        let bytes = burst.wire_bytes();
        (held.bytes, held.bursts) = (held.bytes + bytes, held.bursts + 1);
        if !burst.is_well_formed() || (lane.vl == MANAGEMENT_VL) != burst.header.is_smp() {
            let input = self.subnet.peer(lane.port)?;
            self.subnet.port_mut(input).counters.rcv_errors += 1;
            self.free_credits(host, Credits { lane, bytes });
            return Some(());
        }
        let transit = Transit {
            hops,
            imported: true,
            ..Transit::default()
        };
        self.finish_import(burst, lane, transit);
        Some(())
    }

    /// Records that a burst from `host` no longer needs its credits.
    pub(super) fn free_credits(&mut self, host: usize, Credits { lane, bytes }: Credits) {
        let incoming = &mut self.peers[host].incoming;
        let (held, freed) = incoming.lanes.entry(lane).or_default();
        (held.bytes, held.bursts) = (held.bytes - bytes, held.bursts - 1);
        (freed.bytes, freed.bursts) = (freed.bytes + bytes, freed.bursts + 1);
        if freed.bytes >= PROMPT_BYTES || freed.bursts >= PROMPT_BURSTS {
            incoming.due = Some(0);
        }
        incoming.due.get_or_insert(self.now + CREDIT_DELAY);
    }

    /// Takes back credits from `host`. Returns `None` if it never had them.
    pub(super) fn regain_credits(
        &mut self,
        host: usize,
        lane: Lane,
        bytes: u64,
        bursts: u32,
    ) -> Option<()> {
        self.is_cut_lane(lane, None, Some(host)).then_some(())?;
        let (link, direction) = self.link_from_mut(lane.port)?;
        (link.channel_mut(direction)).regain_credits(lane.vl, bytes, bursts)?;
        self.queues.wake(lane);
        self.serve_queues(self.now);
        Some(())
    }
}
