// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim topology`: the fabric as it is now, as a file or a drawing.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;

use crate::fabric::Fabric;
use crate::topology::Snapshot;
use serde_json::Value;

use super::{context, link};

/// What `cxi-sim topology` prints.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// The output of ibnetdiscover, which `serve --topology` reads
    Net,
    /// A graph for Graphviz
    Dot,
    /// That graph, drawn by Graphviz's dot
    Svg,
    /// The nodes and the links
    Json,
}

/// Returns the fabric's graph, with the state and the impairments of each link.
pub fn snapshot(fabric: &Fabric) -> Snapshot {
    let mut snapshot = fabric.subnet().snapshot();
    for (port, cable) in fabric.subnet().cable_ends().zip(&mut snapshot.cables) {
        cable
            .impairments
            .extend(link::impairments(fabric.link(port)));
    }
    snapshot
}

/// Returns the model's answer to `topology`. For SVG it is the graph, which the client draws.
pub fn render(snapshot: &Snapshot, format: Format) -> Value {
    match format {
        Format::Net => snapshot.to_net().into(),
        Format::Dot | Format::Svg => snapshot.to_dot().into(),
        Format::Json => snapshot.to_json(),
    }
}

/// Returns what to print for the model's answer.
pub fn output(result: &Value, format: Format) -> io::Result<Vec<u8>> {
    let text = result.as_str().unwrap_or_default();
    match format {
        Format::Net | Format::Dot => Ok(text.into()),
        Format::Svg => draw(text),
        Format::Json => Ok(format!("{result:#}\n").into()),
    }
}

/// Has Graphviz draw a graph, and returns the SVG.
fn draw(graph: &str) -> io::Result<Vec<u8>> {
    let mut dot = Command::new("dot")
        .arg("-Tsvg")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(context("SVG needs dot, from the package graphviz"))?;
    let input = dot.stdin.take();
    let output = thread::scope(|scope| {
        // If dot ends early, its status tells.
        scope.spawn(|| input.map(|mut input| input.write_all(graph.as_bytes())));
        dot.wait_with_output()
    })?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(context("dot failed")(output.status)),
    }
}
