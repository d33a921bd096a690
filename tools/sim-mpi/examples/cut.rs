// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Measures a cut link beside bare MPI, without guests: `mpirun -n 2 cut`. Prints JSON.
//!
//! Each rank has a NIC and a switch. Its one thread is the NIC's driver too.

#[path = "../../sim/tests/model/bed/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod bed;

use std::time::{Duration, Instant};
use std::{fs, thread};

use bed::{hosts::place, Bed, Flow};
use cxi_sim::hosts::Transport;
use cxi_sim::proto::{admin, code::Status, layout::Layout, ring::Slot};
use cxi_sim::subnet::Subnet;
use cxi_sim::topology::Topology;
use cxi_sim_mpi::Mpi;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use serde_json::json;

const MIB: usize = 1 << 20;
/// Each figure is the median of so many turns, in which the model and bare MPI alternate.
const TURNS: usize = 9;
const PINGS: usize = 5000;
const MESSAGES: usize = 200;
/// The requests of a stream that are under way at once.
const DEPTH: usize = 8;

/// One of the two ranks.
struct Rank {
    bed: Bed,
    mpi: Mpi,
    /// For all that is not the model's.
    bare: SimpleCommunicator,
    start: Instant,
}

impl Rank {
    /// Does one round of what the model's thread does.
    fn poll(&mut self) {
        self.bed.now = self.start.elapsed().as_nanos() as u64;
        self.bed.fabric.poll(self.bed.now);
        self.bed.fabric.exchange(&mut self.mpi).unwrap();
    }

    /// Runs `work` on rank 0, while rank 1 serves its half of the fabric. Returns its seconds.
    fn with_model(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        let (start, host) = (Instant::now(), self.mpi.host());
        if host == 0 {
            work(self);
            self.bare.process_at_rank(1).send(&0u8);
        } else {
            while self.bare.any_process().immediate_probe().is_none() {
                (0..200).for_each(|_| self.poll());
            }
            self.bare.any_process().receive::<u8>();
        }
        start.elapsed().as_secs_f64()
    }

    /// Repeats a request, with `depth` under way, until `done` says so of the number completed.
    fn repeat(&mut self, flow: &Flow, request: Slot, depth: usize, done: impl Fn(usize) -> bool) {
        let (mut posted, mut completed) = (0, 0);
        while !done(completed) {
            while posted - completed < depth && !done(posted) {
                self.bed.post(&flow.qp, &[request]);
                posted += 1;
            }
            self.poll();
            for status in self.bed.statuses(&flow.qp) {
                assert_eq!(status, Status::Success);
                completed += 1;
            }
        }
    }

    /// Returns the seconds that a message of `len` bytes takes one way, in a bare ping-pong.
    fn ping_pong(&self, len: usize, rounds: usize) -> f64 {
        let (mut buffer, host) = (vec![1u8; len], self.mpi.host());
        let peer = self.bare.process_at_rank(1 - host as mpi::Rank);
        self.bare.barrier();
        let start = Instant::now();
        for half in 0..2 * rounds {
            match half % 2 == host {
                true => peer.send(&buffer[..]),
                false => _ = peer.receive_into(&mut buffer[..]),
            }
        }
        start.elapsed().as_secs_f64() / (2 * rounds) as f64
    }
}

/// Returns the process's resident memory in MiB.
fn resident() -> f64 {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 256.0
}

fn main() {
    let mpi = Mpi::start().unwrap();
    let subnet = Subnet::new(Topology::full_mesh(&[1, 1]), 2, true).unwrap();
    let placement = place(&subnet, 1, mpi.hosts()).unwrap();
    // Both ranks set up both NICs, so each knows the other's QPs and keys.
    let mut bed = Bed::with_subnet(subnet);
    let [rc, uc] = [admin::Transport::Rc, admin::Transport::Uc]
        .map(|transport| bed.flow(0, 1, transport, 0, MIB as u64));
    bed.fill(&rc.from, &vec![1; MIB]);
    bed.fill(&uc.from, &vec![1; MIB]);
    bed.fabric.distribute(&placement, mpi.host());
    let (bare, start) = (mpi.world().duplicate(), Instant::now());
    let mut rank = Rank {
        bed,
        mpi,
        bare,
        start,
    };

    let read = rc.qp.read(&rc.to, &rc.from, 8).encode();
    let write = |flow: &Flow| flow.qp.write(&flow.from, &flow.to, MIB as u32).encode();
    let turn = |_| {
        [
            rank.with_model(|it| it.repeat(&rc, read, 1, |n| n >= PINGS)) / (2 * PINGS) as f64,
            rank.ping_pong(8, PINGS),
            rank.with_model(|it| it.repeat(&rc, write(&rc), DEPTH, |n| n >= MESSAGES))
                / MESSAGES as f64,
            rank.ping_pong(MIB, MESSAGES / 2),
        ]
    };
    let turns: Vec<_> = (0..TURNS).map(turn).collect();
    let median = |column: usize| {
        let mut values: Vec<_> = turns.iter().map(|turn| turn[column]).collect();
        values.sort_by(f64::total_cmp);
        values[TURNS / 2]
    };

    // Rank 1 stops, and rank 0 goes on with a stream that needs no acknowledgements.
    let mut memory = Vec::new();
    if rank.mpi.host() == 1 {
        thread::sleep(Duration::from_secs(6));
    }
    rank.with_model(|it| {
        for seconds in [1, 4] {
            let end = Instant::now() + Duration::from_secs(seconds);
            it.repeat(&uc, write(&uc), DEPTH, |_| Instant::now() > end);
            memory.push(resident());
        }
    });
    if rank.mpi.host() == 0 {
        let (latency, bandwidth) = ([0, 1].map(|it| median(it) * 1e6), [2, 3].map(median));
        let bandwidth = bandwidth.map(f64::recip);
        let figures = json!({"latency": latency, "bandwidth": bandwidth, "memory": memory});
        println!("{figures}");
    }
    rank.bare.barrier();
}
