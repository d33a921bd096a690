// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The model's [`Transport`] over MPI: each host is a rank, and each batch a message.

mod transfer;

use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use cxi_sim::hosts::{Transport, MAX_BATCH};
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Equivalence, Source};
use mpi::Threading;
use transfer::Transfer;

/// The most buffers that are kept for later batches.
const SPARE_BUFFERS: usize = 32;

/// The transfers that are under way with one rank, oldest first.
#[derive(Default)]
struct Rank {
    sends: VecDeque<Transfer>,
    receives: VecDeque<Transfer>,
}

/// This process's part in an MPI job. Only the thread that has started it can use it.
pub struct Mpi {
    /// Never finalised: that would wait for every rank, and the job ends when any rank does.
    _universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
    ranks: Vec<Rank>,
    /// The batch that was last returned.
    received: Vec<u8>,
    /// Buffers that sends, and receives, have finished with. Those of receives keep their length.
    spare_sends: Vec<Vec<u8>>,
    spare_receives: Vec<Vec<u8>>,
}

/// Removes the first of `transfers` and returns its buffer, if it has finished.
fn pop_finished(transfers: &mut VecDeque<Transfer>) -> Option<Vec<u8>> {
    let buffer = transfers.front_mut()?.finish()?;
    transfers.pop_front();
    Some(buffer)
}

/// Keeps a buffer for later, unless enough are kept.
fn keep(spares: &mut Vec<Vec<u8>>, buffer: Vec<u8>) {
    if spares.len() < SPARE_BUFFERS && buffer.capacity() != 0 {
        spares.push(buffer);
    }
}

impl Mpi {
    /// Initialises MPI, which a process can do once.
    pub fn start() -> Result<Self, String> {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or("MPI has been initialised already")?;
        let world = universe.world();
        Ok(Self {
            _universe: ManuallyDrop::new(universe),
            ranks: (0..world.size()).map(|_| Rank::default()).collect(),
            world,
            received: Vec::new(),
            spare_sends: Vec::new(),
            spare_receives: Vec::new(),
        })
    }

    /// Returns the communicator of all ranks. Any message on it is taken for a batch, so other
    /// users need a duplicate.
    pub fn world(&self) -> &SimpleCommunicator {
        &self.world
    }

    /// Returns the rank and the bytes of a batch that has arrived whole.
    fn next_whole(&mut self) -> Option<(usize, Vec<u8>)> {
        let mut ranks = self.ranks.iter_mut().enumerate();
        ranks.find_map(|(host, rank)| Some((host, pop_finished(&mut rank.receives)?)))
    }
}

impl Transport for Mpi {
    fn host(&self) -> usize {
        self.world.rank() as usize
    }

    fn hosts(&self) -> usize {
        self.ranks.len()
    }

    fn send(&mut self, host: usize, batch: Vec<u8>) -> Vec<u8> {
        let to = self.world.process_at_rank(host as mpi::Rank);
        (self.ranks[host].sends).push_back(Transfer::send(&to, batch));
        self.spare_sends.pop().unwrap_or_default()
    }

    fn receive(&mut self) -> Option<(usize, &[u8])> {
        keep(&mut self.spare_receives, std::mem::take(&mut self.received));
        // A probe that finds nothing lets MPI read its sockets, so a second may find what has come.
        let probe = || self.world.any_process().immediate_matched_probe();
        if let Some((message, status)) = probe().or_else(probe) {
            let host = status.source_rank() as usize;
            let len = status.count(u8::equivalent_datatype()) as usize;
            if len > MAX_BATCH {
                std::mem::forget(message);
                return Some((host, &[]));
            }
            let mut buffer = self.spare_receives.pop().unwrap_or_default();
            buffer.resize(len, 0);
            (self.ranks[host].receives).push_back(Transfer::receive(message, buffer));
        }
        if let Some((host, batch)) = self.next_whole() {
            self.received = batch;
            return Some((host, &self.received));
        }
        for rank in &mut self.ranks {
            while let Some(buffer) = pop_finished(&mut rank.sends) {
                keep(&mut self.spare_sends, buffer);
            }
        }
        None
    }

    fn is_busy(&self) -> bool {
        (self.ranks.iter()).any(|rank| !rank.sends.is_empty() || !rank.receives.is_empty())
    }
}
