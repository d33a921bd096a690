// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The responders for requesters that no PTE is connected to: those of the RU transport.
//!
//! Such a requester sends one message at a time, so one responder for each is enough. Nothing tells
//! the NIC that a requester has gone, so it is forgotten once no retry can come.

use std::collections::BTreeMap;

use super::Responder;
use crate::SECOND;

/// The most requesters that a NIC remembers. Past that, it forgets the less recent half.
const MAX_PEERS: usize = 1 << 16;
/// How long a message that has stopped half way keeps its receive.
const MESSAGE_LIFETIME: u64 = 10 * SECOND;
/// The most ACK timeouts after which a requester gives up.
const MAX_ATTEMPTS: u64 = 8;
/// How long a retry may be under way: longer than a link's longest delay.
const PACKET_LIFETIME: u64 = 90 * SECOND;

/// A requester's LID and QP number.
type Peer = (u16, u32);

/// A NIC's responders for requesters that no PTE is connected to, by LID and QP number.
#[derive(Default)]
pub(in crate::nic) struct Peers {
    responders: BTreeMap<Peer, Box<Responder>>,
    /// When to look next for messages that have stopped.
    next_sweep: u64,
}

impl Responder {
    /// Whether it has responses to send, or its requester's last message may still be repeated.
    fn is_needed(&self, now: u64) -> bool {
        let retries = MAX_ATTEMPTS * (4096 << self.ack_timeout.min(31));
        self.scheduled || now < self.last_active + retries + PACKET_LIFETIME
    }
}

impl Peers {
    /// Removes and returns a requester's responder, and sweeps the others.
    pub(super) fn take(&mut self, peer: Peer, now: u64) -> Option<Box<Responder>> {
        let responder = self.responders.remove(&peer);
        self.sweep(now);
        responder
    }

    /// Frees the receives of partial messages that have had no packet for `MESSAGE_LIFETIME`, and
    /// the responders that are no longer needed. It looks at most once a second.
    pub(super) fn sweep(&mut self, now: u64) {
        if now >= self.next_sweep {
            self.next_sweep = now + SECOND;
            self.responders.retain(|_, it| it.is_needed(now));
            let stopped = |it: &&mut Box<Responder>| it.last_active + MESSAGE_LIFETIME <= now;
            (self.responders.values_mut().filter(stopped)).for_each(|it| it.abandon_message());
        }
    }

    /// Stores a requester's responder. At `MAX_PEERS`, it first forgets the less recent half.
    pub(super) fn put(&mut self, peer: Peer, responder: Box<Responder>) {
        if self.responders.len() >= MAX_PEERS {
            let mut times: Vec<_> = self.responders.values().map(|it| it.last_active).collect();
            let median = *times.select_nth_unstable(MAX_PEERS / 2).1;
            self.responders.retain(|_, it| it.last_active > median);
        }
        self.responders.insert(peer, responder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requesters_that_come_and_go_take_no_more_memory_with_time() {
        let mut peers = Peers::default();
        for qp in 0..1000 {
            let now = u64::from(qp) * SECOND;
            let mut responder = peers.take((1, qp), now).unwrap_or_default();
            (responder.last_active, responder.ack_timeout) = (now, 14);
            peers.put((1, qp), responder);
            assert_eq!(peers.responders.len(), 91.min(qp as usize + 1));
        }
    }

    #[test]
    fn the_least_recent_requesters_are_forgotten() {
        let mut peers = Peers::default();
        for qp in 0..3 * MAX_PEERS as u32 {
            let mut responder = Responder::new(0);
            responder.last_active = qp.into();
            peers.put((1, qp), responder);
            assert!(peers.responders.len() <= MAX_PEERS);
            assert!(peers
                .responders
                .contains_key(&(1, qp.saturating_sub(30_000))));
        }
    }
}
