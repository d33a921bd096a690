// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Receiving datagrams. Nobody sends one again, so those that meet a page fault wait in the NIC.

use std::collections::{BTreeMap, VecDeque};

use super::target::RequestError;
use crate::memory::Span;
use crate::nic::accept::Accepted;
use crate::nic::Nic;
use crate::packet::{Packet, SourceFault};
use crate::proto::counter::Counter;

/// The most datagrams that wait for one PTE, and for all of a NIC's.
const MAX_HELD_PER_PTE: usize = 256;
const MAX_HELD: usize = 4096;

/// One PTE's datagrams, oldest first.
type Queue = VecDeque<(Accepted, Packet<'static>)>;

/// The datagrams that wait for page faults to end.
#[derive(Default)]
pub(in crate::nic) struct HeldDatagrams {
    /// By PTE. None is empty.
    queues: BTreeMap<u16, Queue>,
    count: usize,
}

impl HeldDatagrams {
    /// Adds a datagram to its PTE's queue, and returns whether there was room.
    fn hold(&mut self, accepted: Accepted, packet: Packet<'static>) -> bool {
        let queued = self.queues.get(&accepted.pte).map_or(0, Queue::len);
        let fits = queued < MAX_HELD_PER_PTE && self.count < MAX_HELD;
        if fits {
            self.queues
                .entry(accepted.pte)
                .or_default()
                .push_back((accepted, packet));
            self.count += 1;
        }
        fits
    }

    /// Removes and returns a PTE's datagrams.
    pub(in crate::nic) fn take(&mut self, pte: u16) -> Queue {
        let queue = self.queues.remove(&pte).unwrap_or_default();
        self.count -= queue.len();
        queue
    }
}

impl Nic {
    /// Executes a datagram, or holds it behind an absent page.
    #[inline]
    pub(super) fn receive_datagram(
        &mut self,
        accepted: Accepted,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        if !self
            .page_faults
            .datagrams
            .queues
            .contains_key(&accepted.pte)
        {
            match self.execute_datagram(accepted, packet, spans) {
                Err(RequestError::PageAbsent(_)) => {}
                Err(RequestError::Source(fault)) => return Err(fault),
                _ => return Ok(()),
            }
        }
        if !(self.page_faults.datagrams).hold(accepted, packet.clone().into_owned()?) {
            self.count(accepted.pte, Counter::RxPageFaultDrops, 1);
        }
        Ok(())
    }

    /// Tries a PTE's held datagrams again, in order, since its fault has ended.
    pub(in crate::nic) fn release_datagrams(&mut self, pte: u16) {
        let mut spans = Vec::new();
        for (accepted, packet) in self.page_faults.datagrams.take(pte) {
            // They have their own data, which can always be read.
            let _ = self.receive_datagram(accepted, &packet, &mut spans);
        }
    }
}
