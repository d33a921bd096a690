// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Flow control: senders wait for the credits of their path, and take turns when those come back.
//!
//! A packet takes credits for its whole path before it leaves, so it never waits in the switch in
//! front of packets for other ports. A NIC that is stalled gives no credits.

use std::collections::{BTreeMap, VecDeque};

use super::forward::Hop;
use super::{Fabric, TimedEvent};
use crate::link::Direction;
use crate::nic::Sender;
use crate::packet::{Header, MANAGEMENT_VL};

/// One virtual lane of one direction of a link.
type Lane = (Hop, u8);

/// A sender that waits for a lane's credits.
#[derive(Clone, Copy)]
struct Waiter {
    nic: usize,
    sender: Sender,
    /// It has already waited its turn for the other lane of its path.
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

impl Fabric {
    /// Whether a hop leads to a NIC that is stalled: waiting for its VMM to write guest memory.
    #[inline]
    pub(super) fn ends_in_stall(&self, hop: Hop) -> bool {
        hop.direction == Direction::ToNic && self.nics[hop.link].is_stalled()
    }

    /// Returns when the first sender that waits for a lane gets a turn, if that is known.
    fn wake_time(&self, (hop, vl): Lane) -> Option<u64> {
        let time = self.links[hop.link].channel(hop.direction).wake_time(vl);
        time.filter(|_| !self.ends_in_stall(hop))
    }

    /// Returns the bytes for which a packet's path has credits. If it has none, or others are
    /// waiting for them, this suspends the sender until its turn for them, and returns `None`.
    #[inline]
    pub(super) fn credit_or_park(
        &mut self,
        nic: usize,
        sender: Sender,
        header: &Header,
    ) -> Option<u64> {
        let path = self.path(nic, header);
        let hops = path.iter().flatten().copied();
        let vl = header.vl();
        if vl == MANAGEMENT_VL || hops.clone().all(|hop| self.is_transparent(hop)) {
            return Some(u64::MAX);
        }
        let served = self.parked.served.filter(|it| it.is(nic, sender));
        let mut least = u64::MAX;
        for hop in hops.filter(|&hop| !self.is_transparent(hop)) {
            let (link, lane) = (&self.links[hop.link], (hop, vl));
            let credit = match link.credit(hop.direction, vl, self.now) {
                _ if self.ends_in_stall(hop) => 0,
                _ if served.is_none() && self.parked.lanes.contains_key(&lane) => 0,
                // Two busy lanes may never have credits together. A sender that has had its turn at
                // both may send one packet ahead of the rate.
                0 if served.is_some_and(|it| it.waited_before) => {
                    link.channel(hop.direction).room(vl).min(1)
                }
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
    #[inline]
    pub(super) fn pace(&mut self, nic: usize, sender: Sender) -> bool {
        let Some(target) = self.stalled_target.take() else {
            return false;
        };
        // This starts the clock that measures the stall.
        self.nics[target].stall_time();
        self.parked.paced.push((target, nic, sender));
        self.nics[nic].park(sender);
        true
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
        if self.parked.lanes.is_empty() && self.parked.paced.is_empty() {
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
    /// packet waiting: the sender's, and the switch's if that is the port without credits.
    fn count_waiting(&mut self) {
        let now = self.now / 1000;
        let waited = now.saturating_sub(std::mem::replace(&mut self.parked.counted_until, now));
        if waited == 0 {
            return;
        }
        // One bit for each link, in each direction.
        let mut ports = [0u64; 2];
        for ((hop, _), waiters) in &self.parked.lanes {
            ports[hop.direction as usize] |= 1 << hop.link;
            for waiter in waiters {
                ports[Direction::ToSwitch as usize] |= 1 << waiter.nic;
            }
        }
        for direction in [Direction::ToSwitch, Direction::ToNic] {
            let waiting = |link: &usize| (ports[direction as usize] >> link) & 1 != 0;
            for link in (0..self.links.len()).filter(waiting) {
                let [sending, _] = self.switch.port_mut(link).link_counters(direction);
                sending.xmit_wait += waited;
            }
        }
    }
}
