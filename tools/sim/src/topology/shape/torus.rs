// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tori, and rings, which are tori of one dimension.

use super::builder::{Builder, Plan};
use super::parameters::{Parameters, HOSTS, SIZE};
use super::Shape;
use crate::topology::Topology;

/// The most dimensions.
const MAX_DIMENSIONS: usize = 6;

/// The torus.
pub const TORUS: Shape = Shape {
    name: "torus",
    example: "torus:4x4,hosts=1",
    keys: &[SIZE, HOSTS],
    positional: &[SIZE],
    build: |parameters| build(parameters.list(SIZE).unwrap_or(&[4, 4]), parameters),
};

/// The ring.
pub const RING: Shape = Shape {
    name: "ring",
    example: "ring:4,hosts=1",
    build: |parameters| match parameters.list(SIZE).unwrap_or(&[4]) {
        lengths @ [_] => build(lengths, parameters),
        _ => Err(parameters.refuse("the size of a ring is one number")),
    },
    ..TORUS
};

/// Builds a torus with dimensions of the given lengths. The last coordinate changes fastest.
///
/// After its hosts' ports, a switch has two for each dimension: to the next switch, then to the
/// previous one. A dimension of length 2 takes one port, and one of length 1 none.
fn build(lengths: &[usize], parameters: &Parameters) -> Result<Topology, String> {
    if lengths.len() > MAX_DIMENSIONS {
        return Err(parameters.refuse(format!("size has more than {MAX_DIMENSIONS} dimensions")));
    }
    let hosts = parameters.get(HOSTS).unwrap_or(1);
    let switches = lengths.iter().copied().fold(1, usize::saturating_mul);
    let degree: usize = lengths.iter().map(|length| (length - 1).min(2)).sum();
    let plan = Plan {
        switches,
        edge_switches: switches,
        hosts,
        radix: hosts + degree,
        cables: switches.saturating_mul(degree) / 2,
    };
    let stride = |dimension: usize| lengths[dimension + 1..].iter().product::<usize>();
    let coordinate =
        |switch: usize, dimension: usize| switch / stride(dimension) % lengths[dimension];
    let mut builder = Builder::new(plan, parameters, |switch| {
        let coordinates: Vec<_> = (0..lengths.len())
            .map(|dimension| coordinate(switch, dimension).to_string())
            .collect();
        format!("switch{}", coordinates.join("-"))
    })?;

    for (dimension, &length) in lengths.iter().enumerate() {
        let next = |switch: usize| match coordinate(switch, dimension) {
            last if last == length - 1 => switch - last * stride(dimension),
            _ => switch + stride(dimension),
        };
        if length > 2 {
            let ports: Vec<_> = (0..switches)
                .map(|switch| builder.add_port(switch))
                .collect();
            for (switch, port) in ports.into_iter().enumerate() {
                let peer = builder.add_port(next(switch));
                builder.cable(port, peer);
            }
        } else {
            for switch in (0..switches).filter(|&switch| switch < next(switch)) {
                builder.connect(switch, next(switch), 1);
            }
        }
    }
    Ok(builder.finish())
}
