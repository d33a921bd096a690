// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Flow control at the NICs: senders wait for credits, and take turns when those come back.
//!
//! A sender waits for the links at both ends of its path, and for the first impaired one between
//! them. So one slow link holds up nobody who does not cross it. Further on, packets wait in the
//! switches' [queues](super::queues). A NIC that is stalled gives no credits.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::{Fabric, TimedEvent};
use crate::nic::{Nic, Sender};
use crate::packet::Header;
use crate::subnet::{Lane, Relay};

/// A sender that waits for a lane's credits.
#[derive(Clone, Copy)]
struct Waiter {
    nic: usize,
    sender: Sender,
    /// It has already waited its turn for another lane of its path.
    waited_before: bool,
}

impl Waiter {
    /// Whether it is this sender of this NIC.
    fn is(&self, nic: usize, sender: Sender) -> bool {
        (self.nic, self.sender) == (nic, sender)
    }
}

/// The senders that get no turn: they wait for credits, or for a NIC that they have stalled.
#[derive(Default)]
pub(super) struct Parked {
    /// Those that wait for each lane, in the order in which they came. No queue is empty.
    lanes: BTreeMap<Lane, VecDeque<Waiter>>,
    /// The sender that has just come to the head of such a queue, until it has sent a burst.
    served: Option<Waiter>,
    /// Those whose packet has stalled a NIC: that NIC, their own, and themselves.
    paced: Vec<(usize, usize, Sender)>,
    /// Up to when the waiting has been added to the ports' counters.
    counted_until: u64,
}

impl Parked {
    /// Whether no sender waits.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.paced.is_empty()
    }
}

impl Fabric {
    /// Returns the lanes that a packet from a NIC must have credits for before it leaves. A multicast
    /// packet needs only those of its own link, and an SMP none.
    fn lanes_to_wait_for(&self, from: usize, header: &Header) -> [Option<Lane>; 3] {
        let mut lanes = [None; 3];
        let leaves = !self.is_loopback(from, header) && !header.is_smp();
        let mut next = self.subnet.first_lane(from, header).filter(|_| leaves);
        for hop in 0..self.subnet.max_hops() {
            let Some(lane) = next else { break };
            if !self.is_transparent(lane.port) {
                let place = match hop {
                    0 => 0,
                    _ if self.subnet.is_between_switches(lane.port) => 1,
                    _ => 2,
                };
                lanes[place].get_or_insert(lane);
            }
            if self.far_host(lane.port).is_some() {
                // The tables further on are not known here, but the last link's settings are.
                let last = self.last_lane(header, lane.vl);
                lanes[2] = lanes[2].or(last.filter(|it| !self.is_transparent(it.port)));
                break;
            }
            next = match self
                .subnet
                .peer(lane.port)
                .map(|it| self.subnet.relay(it, header))
            {
                Some(Relay::Forward(lane)) => Some(lane),
                _ => None,
            };
        }
        lanes
    }

    /// Uses up the rate of those lanes for a burst of `bytes` that leaves a NIC.
    pub(super) fn book_path(&mut self, from: usize, header: &Header, bytes: u64) {
        let now = self.now;
        for lane in self.lanes_to_wait_for(from, header).into_iter().flatten() {
            if let Some((link, direction)) = self.link_from_mut(lane.port) {
                link.book(direction, lane.vl, bytes, now);
            }
        }
    }

    /// Returns the bytes that senders may put on a lane now.
    pub(super) fn credit(&self, lane: Lane) -> u64 {
        let (link, direction) = self.link_from(lane.port);
        link.rate_credit(direction, lane.vl, self.now)
            .min(self.room(lane))
    }

    /// Returns when the first sender that waits for a lane gets a turn, if that is known.
    fn wake_time(&self, lane: Lane) -> Option<u64> {
        let (link, direction) = self.link_from(lane.port);
        let has_room = self.room(lane) != 0 && !self.ends_in_stall(lane.port);
        has_room.then(|| link.channel(direction).wake_time(lane.vl))
    }

    /// Returns the bytes for which a packet's path has credits. If it has none, or others are
    /// waiting for them, this suspends the sender until its turn for them, and returns `None`.
    #[inline(always)]
    pub(super) fn credit_or_park(
        &mut self,
        nic: usize,
        sender: Sender,
        header: &Header,
    ) -> Option<u64> {
        if self.links.is_empty() && !self.nics.iter().any(Nic::is_stalled) {
            return Some(u64::MAX);
        }
        self.look_for_credit(nic, sender, header)
    }

    /// Does [`Fabric::credit_or_park`] in a fabric where some link may need credits.
    #[inline(never)]
    fn look_for_credit(&mut self, nic: usize, sender: Sender, header: &Header) -> Option<u64> {
        let served = self.parked.served.filter(|it| it.is(nic, sender));
        let mut least = u64::MAX;
        for lane in self.lanes_to_wait_for(nic, header).into_iter().flatten() {
            let credit = match self.credit(lane) {
                _ if self.ends_in_stall(lane.port) => 0,
                _ if served.is_none() && self.parked.lanes.contains_key(&lane) => 0,
                // Two busy lanes may never have credits together. A sender that has had its turn at
                // both may send one packet ahead of the rate.
                0 if served.is_some_and(|it| it.waited_before) => self.room(lane).min(1),
                credit => credit,
            };
            if credit == 0 {
                self.join_queue(lane, nic, sender, served.is_some());
                return None;
            }
            least = least.min(credit);
        }
        if served.is_some() {
            self.parked.served = None;
        }
        Some(least)
    }

    /// Suspends a sender, and puts it last among those that wait for a virtual lane's credits.
    fn join_queue(&mut self, lane: Lane, nic: usize, sender: Sender, waited_before: bool) {
        self.count_waiting();
        let waiters = self.parked.lanes.entry(lane).or_default();
        if !waiters.iter().any(|it| it.is(nic, sender)) {
            waiters.push_back(Waiter {
                nic,
                sender,
                waited_before,
            });
        }
        self.nics[nic].park(sender);
    }

    /// Suspends a sender if its latest burst has left a NIC waiting for its VMM to write memory.
    /// Says whether it did.
    #[inline(always)]
    pub(super) fn pace(&mut self, nic: usize, sender: Sender) -> bool {
        let target = self.stalled_target.take();
        (target.inspect(|&target| self.wait_for_stall(target, nic, sender))).is_some()
    }

    /// Suspends a sender until the stall of the NIC `target` has ended.
    #[cold]
    fn wait_for_stall(&mut self, target: usize, nic: usize, sender: Sender) {
        // This starts the clock that measures the stall.
        self.nics[target].stall_time();
        self.contention.note_stall(self.now);
        self.parked.paced.push((target, nic, sender));
        self.nics[nic].park(sender);
    }

    /// Returns when a sender that waits for credits or a stalled NIC can next go on, if known.
    pub(super) fn parked_deadline(&self) -> Option<u64> {
        let Parked { lanes, paced, .. } = &self.parked;
        let unstalled = paced.iter().any(|it| !self.nics[it.0].is_stalled());
        let times = lanes.keys().filter_map(|&lane| self.wake_time(lane));
        times.chain(unstalled.then_some(0)).min()
    }

    /// Gives a turn to the first waiting sender of each virtual lane that has credits again, and
    /// sets a timer for each sender whose target is no longer stalled. Says whether any had a turn.
    #[inline]
    pub(super) fn serve_parked(&mut self) -> bool {
        if self.parked.is_empty() {
            return false;
        }
        for (target, nic, sender) in std::mem::take(&mut self.parked.paced) {
            if self.nics[target].is_stalled() {
                self.parked.paced.push((target, nic, sender));
            } else {
                let time = self.nics[target].next_resume_time();
                self.timers.add(time, TimedEvent::Resume(nic, sender));
            }
        }
        self.count_waiting();
        let mut served = false;
        for lane in self.parked.lanes.keys().copied().collect::<Vec<_>>() {
            if self.wake_time(lane).is_none_or(|time| time > self.now) {
                continue;
            }
            let mut waiters = self.parked.lanes.remove(&lane).unwrap_or_default();
            let first = waiters.pop_front();
            if !waiters.is_empty() {
                self.parked.lanes.insert(lane, waiters);
            }
            if let Some(Waiter { nic, sender, .. }) = first {
                self.parked.served = first;
                self.resume(nic, sender);
                (self.parked.served, served) = (None, true);
            }
        }
        served
    }

    /// Gives a suspended sender a turn, unless it has been scheduled by other means meanwhile.
    pub(super) fn resume(&mut self, nic: usize, sender: Sender) {
        if self.nics[nic].unpark(sender) {
            self.take_turn(nic, sender);
        }
    }

    /// Adds the microseconds since this was last called to the PortXmitWait of each port that has a
    /// packet waiting: a sender's own, the one that it waits for, and each that has a queue.
    pub(super) fn count_waiting(&mut self) {
        let now = self.now / 1000;
        let waited = now.saturating_sub(std::mem::replace(&mut self.parked.counted_until, now));
        if waited == 0 {
            return;
        }
        let mut ports: HashSet<_> = self.queues.ports().collect();
        for (lane, waiters) in &self.parked.lanes {
            ports.insert(lane.port);
            ports.extend(waiters.iter().map(|waiter| waiter.nic));
        }
        for port in ports {
            self.subnet.port_mut(port).counters.xmit_wait += waited;
        }
    }
}
