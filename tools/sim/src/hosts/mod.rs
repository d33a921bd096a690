// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One fabric on several hosts.
//!
//! Every host has the whole graph, and runs the nodes that the [`Placement`] gives it. A cable whose
//! ends are on two hosts is *cut*: its packets and credits travel as messages, in batches that a
//! [`Transport`] carries. The host that sends a packet applies the link's impairments.

pub(crate) mod message;
mod placement;

pub use placement::Placement;

/// The most bytes of a batch.
pub const MAX_BATCH: usize = 2 << 20;

/// What carries batches between the hosts, reliably and in order. No method waits.
pub trait Transport {
    /// Returns this host's number, from 0.
    fn host(&self) -> usize;

    /// Returns the number of hosts.
    fn hosts(&self) -> usize;

    /// Starts to send a batch. Returns a buffer for the next, whose contents do not matter.
    fn send(&mut self, host: usize, batch: Vec<u8>) -> Vec<u8>;

    /// Returns the next batch that has arrived, and the host that sent it. Of one that is longer
    /// than [`MAX_BATCH`], it returns nothing but the host.
    fn receive(&mut self) -> Option<(usize, &[u8])>;

    /// Whether a batch is under way, which moves only while [`Transport::receive`] is being called.
    fn is_busy(&self) -> bool;
}
