// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The packets that wait in a switch for the credits of a link to another switch.
//!
//! A packet that waits keeps the credits of the link by which it came. So congestion spreads
//! backwards, and routes that form a credit loop can stall for good. Only the switch's lifetime
//! limits end that, by discarding packets (IBTA volume 1, 18.2.5).

use std::collections::{BTreeMap, VecDeque};

use super::forward::Transit;
use super::Fabric;
use crate::packet::{Packet, SourceFault, DATA_VLS};
use crate::subnet::{Lane, PortId, Subnet};

/// A lane that has stalled discards every packet for this many times its HOQLife.
const STALL_LIVES: u64 = 8;

/// A burst that waits in a switch.
struct Waiting {
    packet: Packet<'static>,
    transit: Transit,
    since: u64,
}

/// The bursts that wait for one lane, in the order in which they came.
#[derive(Default)]
struct Queue {
    bursts: VecDeque<Waiting>,
    /// The bytes of those that hold no credits, and the number of the others.
    new_bytes: u64,
    holders: usize,
    /// When the first came to the head, and how many before it were discarded there in a row.
    head_since: u64,
    timeouts: u8,
}

/// Why a burst that waits is discarded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// It has been in the switch for too long.
    Lifetime,
    /// It has been at the head of its queue for too long, or its lane has stalled.
    HeadOfQueue,
    /// Its link has gone down.
    Inactive,
}

impl Queue {
    /// Returns when and why its first burst is discarded, if it has not left by then.
    fn expiry(&self, subnet: &Subnet, lane: Lane) -> Option<(u64, Reason)> {
        let (limits, since) = (subnet.lifetimes(lane.port), self.bursts.front()?.since);
        let in_switch = limits.in_switch.map(|it| (since + it, Reason::Lifetime));
        let at_head = (limits.at_head).map(|it| (self.head_since + it, Reason::HeadOfQueue));
        in_switch.into_iter().chain(at_head).min()
    }
}

/// The output queues of all switches.
#[derive(Default)]
pub(super) struct Queues {
    /// None is empty.
    lanes: BTreeMap<Lane, Queue>,
    /// The lanes that have stalled, and until when.
    stalled: BTreeMap<Lane, u64>,
    /// The lanes with a queue that may have got credits.
    woken: Vec<Lane>,
}

impl Queues {
    /// Whether no burst waits in any switch.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Returns the ports at which bursts wait.
    pub(super) fn ports(&self) -> impl Iterator<Item = PortId> + '_ {
        self.lanes.keys().map(|lane| lane.port)
    }

    /// Records that a lane may have got credits.
    pub(super) fn wake(&mut self, lane: Lane) {
        if self.lanes.contains_key(&lane) {
            self.woken.push(lane);
        }
    }

    /// Returns when a lifetime limit next discards a burst.
    pub(super) fn deadline(&self, subnet: &Subnet) -> Option<u64> {
        let expiries = self.lanes.iter();
        (expiries.filter_map(|(&lane, queue)| Some(queue.expiry(subnet, lane)?.0))).min()
    }
}

impl Fabric {
    /// Returns the bytes that senders may add to a lane, whatever its rate.
    ///
    /// Where bursts from other switches wait for it, senders queue up with them, as far as a
    /// switch's buffer goes. Otherwise they wait in their NICs, where no lifetime limit applies.
    pub(super) fn room(&self, lane: Lane) -> u64 {
        let (link, direction) = self.link_from(lane.port);
        match self.queues.lanes.get(&lane) {
            None => link.room(direction, lane.vl),
            Some(queue) if queue.holders == 0 => 0,
            Some(queue) => link.buffer().saturating_sub(queue.new_bytes),
        }
    }

    /// Whether a burst cannot go straight onto a lane at `time`.
    pub(super) fn must_queue(&self, lane: Lane, transit: &Transit, time: u64) -> bool {
        (transit.imported || self.subnet.is_between_switches(lane.port))
            && (self.queues.lanes.contains_key(&lane)
                || self.room(lane) == 0
                || self.has_stalled(lane, time))
    }

    /// Whether a lane discards every packet at `time`.
    fn has_stalled(&self, lane: Lane, time: u64) -> bool {
        let until = self.queues.stalled.get(&lane);
        until.is_some_and(|&until| time < until)
    }

    /// Puts a burst last in a lane's queue, with the credits that it holds.
    pub(super) fn enqueue(
        &mut self,
        lane: Lane,
        burst: &Packet,
        transit: &mut Transit,
        time: u64,
    ) -> Result<(), SourceFault> {
        if self.has_stalled(lane, time) {
            self.count_discard(lane.port, burst, Reason::HeadOfQueue);
            return Ok(());
        }
        let packet = burst.clone().into_owned()?;
        self.count_waiting();
        self.change_channel(lane.port, |channel| channel.crossing += 1);
        let queue = self.queues.lanes.entry(lane).or_insert_with(|| Queue {
            head_since: time,
            ..Queue::default()
        });
        match transit.holds {
            Some(_) => queue.holders += 1,
            None => queue.new_bytes += packet.wire_bytes(),
        }
        queue.bursts.push_back(Waiting {
            packet,
            transit: std::mem::take(transit),
            since: time,
        });
        Ok(())
    }

    /// Takes the first burst out of a lane's queue at `time`, and sends it or, with a reason,
    /// discards it. Gives back the credits that it held. Says whether there was one.
    fn dequeue(&mut self, lane: Lane, discard: Option<Reason>, time: u64) -> bool {
        self.count_waiting();
        let Some(queue) = self.queues.lanes.get_mut(&lane) else {
            return false;
        };
        let Some(Waiting {
            packet,
            transit,
            since,
        }) = queue.bursts.pop_front()
        else {
            return false;
        };
        match transit.holds {
            Some(_) => queue.holders -= 1,
            None => queue.new_bytes -= packet.wire_bytes(),
        }
        queue.head_since = time;
        queue.timeouts = match discard {
            Some(Reason::HeadOfQueue) => queue.timeouts.saturating_add(1),
            _ => 0,
        };
        if queue.bursts.is_empty() {
            self.queues.lanes.remove(&lane);
        }
        match discard {
            Some(reason) => self.count_discard(lane.port, &packet, reason),
            // The packet has its own data, which can always be read.
            None => drop(self.transmit(lane, &packet, &transit, time.max(since))),
        }
        self.change_channel(lane.port, |channel| channel.crossing -= 1);
        if let Some(credits) = transit.holds {
            self.return_credits(credits);
        }
        true
    }

    /// Counts a burst that a switch's port has not sent.
    fn count_discard(&mut self, port: PortId, burst: &Packet, reason: Reason) {
        let (port, packets) = (self.subnet.port_mut(port), u64::from(burst.count()));
        port.counters.xmit_discards += packets;
        *match reason {
            Reason::Lifetime => &mut port.switch_counters.lifetime_discards,
            Reason::HeadOfQueue => &mut port.switch_counters.head_of_queue_discards,
            Reason::Inactive => &mut port.switch_counters.inactive_discards,
        } += packets;
    }

    /// Sends the bursts that wait for lanes which have got credits by `time`, and then those that
    /// wait for the credits which these held.
    pub(super) fn serve_queues(&mut self, time: u64) {
        while let Some(lane) = self.queues.woken.pop() {
            loop {
                let (link, direction) = self.link_from(lane.port);
                if link.room(direction, lane.vl) == 0 || !self.dequeue(lane, None, time) {
                    break;
                }
            }
        }
    }

    /// Serves a port's queues after a change of its link. If that carries no data, they are emptied.
    pub(super) fn serve_port(&mut self, port: PortId) {
        for lane in (0..DATA_VLS).map(|vl| Lane { port, vl }) {
            if !self.subnet.port(port).carries(false) {
                self.queues.stalled.remove(&lane);
                while self.dequeue(lane, Some(Reason::Inactive), self.now) {}
            }
            self.queues.wake(lane);
        }
        self.serve_queues(self.now);
    }

    /// Discards the bursts that have outlived a limit. Says whether there were any.
    pub(super) fn expire_queues(&mut self) -> bool {
        let (now, mut expired) = (self.now, false);
        for lane in self.queues.lanes.keys().copied().collect::<Vec<_>>() {
            while let Some(queue) = self.queues.lanes.get(&lane) {
                let expiry = queue.expiry(&self.subnet, lane);
                let Some((_, reason)) = expiry.filter(|&(time, _)| time <= now) else {
                    break;
                };
                let limits = self.subnet.lifetimes(lane.port);
                let last = queue.timeouts.saturating_add(1) == limits.stall_count;
                expired |= self.dequeue(lane, Some(reason), now);
                if let Some(life) = limits
                    .at_head
                    .filter(|_| last && reason == Reason::HeadOfQueue)
                {
                    self.queues.stalled.insert(lane, now + STALL_LIVES * life);
                    while self.dequeue(lane, Some(reason), now) {}
                }
            }
        }
        self.serve_queues(now);
        expired
    }
}
