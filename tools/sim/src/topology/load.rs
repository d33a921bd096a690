// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The choice between a shape and a file.

use std::fs::File;
use std::io::{self, Read};

use super::limits::{check_file_size, MAX_FILE_BYTES};
use super::shape::{Shape, SHAPES};
use super::{Topology, TopologyError};

impl Topology {
    /// Builds the shape that `spec` describes, if it begins with a shape's name and a colon.
    /// Otherwise reads the net file whose path it is.
    pub fn load(spec: &str) -> Result<Self, TopologyError> {
        let shape = spec
            .split_once(':')
            .and_then(|(name, parameters)| Some((Shape::named(name)?, parameters)));
        match shape {
            Some((shape, parameters)) => shape.build(parameters).map_err(TopologyError::new),
            None => load_file(spec),
        }
        .map_err(|error| error.within(spec))
    }
}

/// Reads a net file, which may be a pipe and need not be valid UTF-8.
fn load_file(path: &str) -> Result<Topology, TopologyError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| TopologyError::new(explain(path, &error)))?;
    check_file_size(bytes.len()).map_err(TopologyError::new)?;
    Topology::parse(&String::from_utf8_lossy(&bytes))
}

/// Says why `path` cannot be read, and how to write a shape if it seems meant as one.
fn explain(path: &str, error: &io::Error) -> String {
    let missing = error.kind() == io::ErrorKind::NotFound;
    match Shape::named(path) {
        Some(shape) if missing => format!("no such file; for the shape, write {}", shape.usage()),
        None if missing && !path.contains(['/', '.']) => {
            let examples: Vec<_> = SHAPES.iter().map(|shape| shape.example).collect();
            format!(
                "no such file or shape; shapes look like {}",
                examples.join(" or ")
            )
        }
        _ => error.to_string(),
    }
}
