// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Measures the model without guests: `alone [FIGURE [COUNT]]`. Prints JSON.
//!
//! Two NICs share a switch. In all figures but one, the thread that polls the fabric is their
//! driver too, so that the driver's work is included and no cache line moves between cores. With a
//! `COUNT`, for a profiler, there is one turn of so many requests.

#[path = "../tests/model/bed/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod bed;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use bed::{Bed, Flow, Mr, Qp};
use cxi_sim::fabric::Fabric;
use cxi_sim::link::LinkSettings;
use cxi_sim::memory::CopyThread;
use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::{code::Status, layout::Layout, ring::Slot};
use cxi_sim::subnet::Subnet;
use serde_json::{Map, Value};

const MIB: usize = 1 << 20;
/// Each figure is the median of so many turns, in which all figures alternate.
const TURNS: usize = 9;
/// The small and the large requests of one turn.
const SMALL: usize = 64_000;
const LARGE: usize = 200;
/// The requests that a stream of small WRITEs posts together. Only the last is signaled.
const BATCH: usize = 64;

/// Takes one sample of a figure, from a number of requests.
type Measure = fn(&mut Bench, usize) -> f64;

/// Every figure: a name that ends with its unit, and the requests of one turn.
const FIGURES: [(&str, usize, Measure); 11] = [
    ("idle_poll_ns", SMALL, Bench::idle_poll),
    ("read_ns", SMALL, Bench::read),
    ("read_across_cores_ns", SMALL, Bench::read_across_cores),
    ("send_ns", SMALL, Bench::send),
    ("writes_per_s", SMALL, Bench::small_writes),
    ("perfect_mib_per_s", LARGE, |it, count| {
        it.large_writes(count, |_| {})
    }),
    // With any loss, a link decides on each packet, and the responder gets each by itself.
    ("lossy_mib_per_s", LARGE, |it, count| {
        it.large_writes(count, |link| link.loss = 1e-12)
    }),
    ("delayed_mib_per_s", LARGE, |it, count| {
        it.large_writes(count, |link| (link.loss, link.delay) = (1e-12, 10_000))
    }),
    ("two_streams_mib_per_s", LARGE, |it, count| {
        it.two_streams(count, false)
    }),
    ("two_threads_mib_per_s", LARGE, |it, count| {
        it.two_streams(count, true)
    }),
    ("memcpy_mib_per_s", LARGE, |_, count| memcpy(count)),
];

/// Two connected RC QPs with an MTU of 4096, and a region at each.
struct Bench {
    bed: Bed,
    qp: Qp,
    peer: Qp,
    from: Mr,
    to: Mr,
    start: Instant,
    /// Another fabric, with a stream between each two of its four NICs.
    streams: (Bed, [Flow; 2]),
    copy_thread: CopyThread,
}

impl Bench {
    /// Creates the fabric and its QPs, which never time out.
    fn new() -> Self {
        let mut bed = Bed::new(2);
        bed.slots = 256;
        let jobs = [0, 1].map(|nic| bed.job(nic, 42));
        let (qp, peer) = bed.pair(jobs[0], jobs[1], Transport::Rc);
        bed.configure(&qp, &peer, |modify| modify.attributes.timeout = 0);
        let [from, to] = jobs.map(|job| bed.register(job, job.index.into(), MIB as u64));
        bed.fill(&from, &vec![1; MIB]);
        let mut other = Bed::new(4);
        let flows = [0, 2].map(|nic| other.flow(nic, nic + 1, Transport::Rc, 0, MIB as u64));
        (flows.iter()).for_each(|flow| other.fill(&flow.from, &vec![1; MIB]));
        Self {
            streams: (other, flows),
            copy_thread: CopyThread::start().unwrap(),
            bed,
            qp,
            peer,
            from,
            to,
            start: Instant::now(),
        }
    }

    /// Does one round of what the model's thread does.
    fn poll(&mut self) {
        self.bed.now = self.start.elapsed().as_nanos() as u64;
        self.bed.fabric.poll(self.bed.now);
    }

    /// Posts `requests`, which give one completion, `count` times, with `depth` such posts under
    /// way. Returns the seconds that each takes.
    fn repeat(&mut self, requests: &[Slot], depth: usize, count: usize) -> f64 {
        let (start, mut posted, mut completed) = (Instant::now(), 0, 0);
        while completed < count {
            while posted < count.min(completed + depth) {
                self.bed.post(&self.qp, requests);
                posted += 1;
            }
            self.poll();
            completed += completions(&self.bed, &self.qp);
        }
        start.elapsed().as_secs_f64() / count as f64
    }

    /// Returns the nanoseconds of a poll that finds no work in a doorbell page of each NIC, without
    /// reading the clock.
    fn idle_poll(&mut self, count: usize) -> f64 {
        for qp in [self.qp, self.peer] {
            self.bed.post(&qp, &[]);
        }
        let start = Instant::now();
        for _ in 0..count {
            self.bed.fabric.poll(black_box(self.bed.now));
        }
        start.elapsed().as_secs_f64() / count as f64 * 1e9
    }

    /// Returns the nanoseconds from posting a READ of 8 bytes to taking its completion.
    fn read(&mut self, count: usize) -> f64 {
        let read = self.qp.read(&self.to, &self.from, 8).encode();
        self.repeat(&[read], 1, count) * 1e9
    }

    /// Does the same while another thread polls the fabric, so that the rings' cache lines move
    /// between cores as they do with a guest. The clock stands still, so that no page falls asleep.
    /// Both threads spin, so this needs two idle cores.
    fn read_across_cores(&mut self, count: usize) -> f64 {
        let read = self.qp.read(&self.to, &self.from, 8).encode();
        self.repeat(&[read], 1, 1);
        let none = Fabric::new(Subnet::single_switch(1, true), Vec::new());
        let mut fabric = std::mem::replace(&mut self.bed.fabric, none);
        let (now, done) = (self.bed.now, AtomicBool::new(false));
        let time = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    fabric.poll(now);
                }
            });
            let start = Instant::now();
            for _ in 0..count {
                self.bed.post(&self.qp, &[read]);
                while completions(&self.bed, &self.qp) == 0 {}
            }
            done.store(true, Ordering::Relaxed);
            start.elapsed()
        });
        self.bed.fabric = fabric;
        time.as_secs_f64() / count as f64 * 1e9
    }

    /// Returns the nanoseconds from posting a receive and a SEND of 8 bytes to taking both their
    /// completions.
    fn send(&mut self, count: usize) -> f64 {
        let send = self.qp.send(&self.from, 8).encode();
        let (receive, peer) = (self.peer.receive(&self.to, 8).encode(), self.peer);
        let start = Instant::now();
        for _ in 0..count {
            self.bed.push(peer.job.nic, peer.tgq, &[receive]);
            self.bed.post(&self.qp, &[send]);
            let mut completed = 0;
            while completed < 2 {
                self.poll();
                completed += completions(&self.bed, &self.qp) + completions(&self.bed, &peer);
            }
        }
        start.elapsed().as_secs_f64() / count as f64 * 1e9
    }

    /// Returns the WRITEs of 8 bytes that complete in a second, with two batches under way.
    fn small_writes(&mut self, count: usize) -> f64 {
        let write = self.qp.write(&self.from, &self.to, 8);
        let unsignaled = DmaCommand {
            event_success_disable: true,
            ..write
        };
        let mut batch = [unsignaled.encode(); BATCH];
        batch[BATCH - 1] = write.encode();
        BATCH as f64 / self.repeat(&batch, 2, count / BATCH)
    }

    /// Returns the WRITEs of 1 MiB that complete in a second, one at a time, after `impair` has
    /// changed the sender's link.
    fn large_writes(&mut self, count: usize, impair: fn(&mut LinkSettings)) -> f64 {
        let write = self.qp.write(&self.from, &self.to, MIB as u32).encode();
        self.bed.impair(0, impair);
        let seconds = self.repeat(&[write], 1, count);
        self.bed.impair(0, |link| *link = LinkSettings::default());
        seconds.recip()
    }

    /// Returns the WRITEs of 1 MiB that two streams complete in a second, with or without the copy
    /// thread.
    fn two_streams(&mut self, count: usize, with_thread: bool) -> f64 {
        let (bed, flows) = &mut self.streams;
        self.copy_thread.set_enabled(with_thread);
        let start = Instant::now();
        for _ in 0..count {
            for flow in &*flows {
                let write = flow.qp.write(&flow.from, &flow.to, MIB as u32);
                bed.post(&flow.qp, &[write.encode()]);
            }
            let mut completed = 0;
            while completed < flows.len() {
                bed.now = self.start.elapsed().as_nanos() as u64;
                bed.fabric.poll(bed.now);
                completed += completions(bed, &flows[0].qp) + completions(bed, &flows[1].qp);
            }
        }
        self.copy_thread.set_enabled(false);
        (flows.len() * count) as f64 / start.elapsed().as_secs_f64()
    }
}

/// Takes a QP's completions, which must be successes, and returns their number.
fn completions(bed: &Bed, qp: &Qp) -> usize {
    std::iter::from_fn(|| bed.next_status(qp))
        .inspect(|status| assert_eq!(*status, Status::Success))
        .count()
}

/// Returns how often in a second the host copies 1 MiB.
fn memcpy(count: usize) -> f64 {
    let (from, mut to) = (vec![1u8; MIB], vec![2u8; MIB]);
    let start = Instant::now();
    for _ in 0..count {
        black_box(&mut to).copy_from_slice(black_box(&from));
    }
    count as f64 / start.elapsed().as_secs_f64()
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let only = arguments.next();
    let given = arguments.next().map(|count| count.parse().unwrap());
    let mut figures: Vec<_> = (FIGURES.into_iter())
        .filter(|(name, ..)| only.as_ref().is_none_or(|only| only == name))
        .map(|figure| (figure, Vec::new()))
        .collect();
    let mut bench = Bench::new();
    for _ in 0..given.map_or(TURNS, |_| 1) {
        for ((_, count, measure), samples) in &mut figures {
            samples.push(measure(&mut bench, given.unwrap_or(*count)));
        }
    }
    let medians = figures.into_iter().map(|((name, ..), mut samples)| {
        samples.sort_by(f64::total_cmp);
        (name.into(), samples[samples.len() / 2].into())
    });
    println!("{}", Value::Object(medians.collect::<Map<_, _>>()));
}
