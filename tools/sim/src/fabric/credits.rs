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
struct Waiter {
    nic: usize,
    sender: Sender,
    /// The delay of its packet's path.
    path_delay: u64,
}

/// The senders that the fabric holds back.
#[derive(Default)]
pub(super) struct Parked {
    /// Those that wait for each lane, in the order in which they came. No queue is empty.
    lanes: BTreeMap<Lane, VecDeque<Waiter>>,
    /// The sender that has just come to the head of such a queue, and so need not join any.
    served: Option<(usize, Sender)>,
    /// Those whose packet has stalled a NIC: that NIC, their own, and themselves.
    paced: Vec<(usize, usize, Sender)>,
    /// Up to when the waiting has been added to the ports' counters.
    counted_until: u64,
}

impl Fabric {
    /// Returns the bytes for which a lane has credits.
    pub(super) fn lane_credit(&self, (hop, vl): Lane, path_delay: u64) -> u64 {
        if hop.direction == Direction::ToNic && self.nics[hop.link].is_stalled() {
            return 0;
        }
        self.links[hop.link].credit(hop.direction, vl, path_delay)
    }

    /// Returns the bytes for which a packet's path has credits. If it has none, or others are
    /// waiting for them, this parks the sender and returns `None`.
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
        let delays = hops
            .clone()
            .map(|hop| self.links[hop.link].settings().delay);
        let (path_delay, mut least) = (delays.sum(), u64::MAX);
        for lane in hops.map(|hop| (hop, vl)) {
            if self.is_transparent(lane.0) {
                continue;
            }
            let behind_others =
                self.parked.lanes.contains_key(&lane) && self.parked.served != Some((nic, sender));
            least = least.min(self.lane_credit(lane, path_delay));
            if least == 0 || behind_others {
                self.count_waiting();
                let waiters = self.parked.lanes.entry(lane).or_default();
                if !waiters
                    .iter()
                    .any(|it| (it.nic, it.sender) == (nic, sender))
                {
                    waiters.push_back(Waiter {
                        nic,
                        sender,
                        path_delay,
                    });
                }
                self.nics[nic].park(sender);
                return None;
            }
        }
        Some(least)
    }

    /// Parks a sender if the burst that it has just sent has stalled a NIC, and says whether.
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

    /// Whether a parked sender can go on.
    pub(super) fn can_unpark(&self) -> bool {
        let Parked { lanes, paced, .. } = &self.parked;
        paced.iter().any(|it| !self.nics[it.0].is_stalled())
            || (lanes.iter()).any(|(&lane, queue)| self.lane_credit(lane, queue[0].path_delay) > 0)
    }

    /// Gives a turn to the first sender of each lane that has credits again, and a time to each
    /// sender whose target is no longer stalled. Says whether any had a turn.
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
            if self.lane_credit(lane, self.parked.lanes[&lane][0].path_delay) == 0 {
                continue;
            }
            let mut waiters = self.parked.lanes.remove(&lane).unwrap_or_default();
            let first = waiters.pop_front();
            if !waiters.is_empty() {
                self.parked.lanes.insert(lane, waiters);
            }
            if let Some(Waiter { nic, sender, .. }) = first {
                self.parked.served = Some((nic, sender));
                self.resume(nic, sender);
                (self.parked.served, served) = (None, true);
            }
        }
        served
    }

    /// Gives a parked sender a turn.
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
