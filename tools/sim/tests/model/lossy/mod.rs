// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The transport's property: over any links, each request of a random mix takes effect exactly once
//! and in order, or fails with the status that the specification gives.
//!
//! A seed fixes everything. `CXI_SEED=N` runs only that one.

mod flow;
mod requests;

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;

use cxi_sim::link::LinkSettings;
use cxi_sim::proto::code::Status;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::event::Event;

use crate::bed::*;
use crate::Random;
use flow::Flow;

/// Returns random settings. A `harsh` link may lose so much that requests fail.
fn settings(random: &mut Random, harsh: bool) -> LinkSettings {
    let shares: &[f64] = if harsh {
        &[0.0, 5.0, 20.0]
    } else {
        &[0.0, 0.5, 2.0]
    };
    LinkSettings {
        delay: random.pick(&[0, 0, 1000, 200_000]),
        rate: NonZeroU64::new(random.pick(&[0, 0, 1_000_000_000, 100_000_000_000])),
        loss: random.pick(shares),
        corruption: random.pick(&shares[..2]),
        seed: random.word(),
    }
}

/// Runs several flows between two NICs to their ends, and checks each. Returns all their events,
/// and the counters of both NICs.
fn run(seed: u64, mut bed: Bed) -> (Vec<Event>, [[u64; Counter::COUNT]; 2]) {
    eprintln!("CXI_SEED={seed}");
    let random = &mut Random(seed);
    let harsh = random.below(3) == 0;
    let mut flows: Vec<_> = (0..1 + random.below(3))
        .map(|_| Flow::new(&mut bed, random, harsh))
        .collect();
    for step in 0.. {
        assert!(step < 20_000, "a request has not completed");
        if step == 0 || random.below(40) == 0 {
            (0..2).for_each(|nic| bed.impair(nic, |link| *link = settings(random, harsh)));
        }
        flows
            .iter_mut()
            .for_each(|flow| flow.step(&mut bed, random));
        if flows.iter().all(Flow::is_finished) {
            break;
        }
        bed.advance(random.pick(&[0, 10_000, MILLISECOND]));
    }
    bed.advance(1000 * MILLISECOND);
    assert_eq!(bed.deadline(), None, "the fabric does not come to rest");
    let events = flows.iter_mut().flat_map(|flow| flow.check(&mut bed));
    let events = events.collect();
    (events, [0, 1].map(|nic| bed.fabric_of(nic).counters(nic)))
}

/// Runs these seeds, and checks that together they reach every way of recovering and of failing.
fn run_all(seeds: Range<u64>, bed: fn(u64) -> Bed) {
    let run = |seed| run(seed, bed(seed));
    if let Ok(seed) = std::env::var("CXI_SEED") {
        run(seed.parse().expect("CXI_SEED is a number"));
        return;
    }
    let (mut statuses, mut counted) = (BTreeSet::new(), [0; Counter::COUNT]);
    for (events, counters) in seeds.map(run) {
        statuses.extend(events.iter().filter_map(|event| match event {
            Event::Initiator(event) => Some(event.status as u8),
            _ => None,
        }));
        (0..Counter::COUNT).for_each(|at| counted[at] += counters[0][at] + counters[1][at]);
    }
    use {Counter::*, Status::*};
    let expected = [
        Success,
        Flushed,
        RemoteInvalid,
        RemoteAccess,
        RetryExceeded,
        RnrRetryExceeded,
    ];
    assert_eq!(statuses, expected.map(|status| status as u8).into());
    for counter in [TxAckTimeouts, TxSequenceErrors, TxRnrRetries, RxDuplicates] {
        assert!(counted[counter as usize] > 100, "{counter:?}");
    }
}

#[test]
fn each_request_takes_effect_once_and_in_order_or_fails() {
    run_all(0..150, |_| Bed::new(2));
}

#[test]
fn each_request_takes_effect_once_across_hosts() {
    // The cut is between two switches, or at a NIC.
    run_all(0..150, |seed| match seed % 2 {
        0 => Bed::on_hosts("torus:3,hosts=1", 2, 2),
        _ => Bed::with_cut_nic(),
    });
}

#[test]
#[ignore = "it takes minutes"]
fn each_request_takes_effect_once_with_many_seeds() {
    run_all(150..5000, |_| Bed::new(2));
}

#[test]
fn a_seed_repeats_exactly() {
    let run = |seed| run(seed, Bed::new(2));
    assert!((0..5).all(|seed| run(seed) == run(seed)));
    assert!(run(1) != run(2));
}
