// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Shapes: regular topologies, described by a name and parameters such as `torus:4x4,hosts=2`.
//!
//! A host is an adapter with one port, and an edge switch is one that has hosts.

mod builder;
mod dragonfly;
mod fat_tree;
mod parameters;
mod torus;

use super::Topology;
use parameters::{Key, Parameters};

/// Every shape.
pub const SHAPES: [Shape; 4] = [
    fat_tree::FAT_TREE,
    dragonfly::DRAGONFLY,
    torus::TORUS,
    torus::RING,
];

/// A family of topologies.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Its name, as [`normalize`] returns it.
    name: &'static str,
    /// An example, which shows the defaults.
    pub example: &'static str,
    /// Its keys, other than those of the cables' width and speed.
    keys: &'static [Key],
    /// The keys that numbers without a key stand for, in order.
    positional: &'static [Key],
    /// Builds it.
    build: fn(&Parameters) -> Result<Topology, String>,
}

impl Shape {
    /// Returns the shape with a name.
    pub fn named(name: &str) -> Option<Self> {
        let name = normalize(name);
        SHAPES.into_iter().find(|shape| shape.name == name)
    }

    /// Builds the topology for the text after the colon.
    pub fn build(&self, parameters: &str) -> Result<Topology, String> {
        (self.build)(&Parameters::parse(self, parameters)?)
    }

    /// Returns an example and the keys.
    pub fn usage(&self) -> String {
        let keys: Vec<_> = self.all_keys().map(Key::name).collect();
        format!("{} (the keys are {})", self.example, keys.join(", "))
    }

    /// Returns every key that it takes.
    fn all_keys(&self) -> impl Iterator<Item = Key> {
        self.keys
            .iter()
            .copied()
            .chain([parameters::WIDTH, parameters::SPEED])
    }
}

/// Returns a shape's name or a key in lower case, without blanks, hyphens and underscores.
fn normalize(name: &str) -> String {
    name.replace([' ', '\t', '-', '_'], "").to_ascii_lowercase()
}
