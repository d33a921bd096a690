// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Topologies: net files, shapes, names of nodes, and what a snapshot is written as.

mod checks;
mod files;
mod find;
mod mutations;
mod output;
mod refusals;
mod shapes;

use cxi_sim::topology::Topology;

/// A file with every kind of line that `ibnetdiscover` writes.
const SITE: &str = include_str!("data/site.net");

/// Returns the topology of a valid file, having checked that it is consistent and reads back.
#[track_caller]
fn parse(text: &str) -> Topology {
    let topology = Topology::parse(text).unwrap();
    checks::check(&topology);
    topology
}

/// Returns the topology of a valid shape, having checked that it is consistent and reads back.
#[track_caller]
fn shape(spec: &str) -> Topology {
    let topology = Topology::load(spec).unwrap();
    checks::check(&topology);
    topology
}

/// Asserts that `text` contains `part`.
#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
