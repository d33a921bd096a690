// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim serve --hosts`: being one rank of several, and waiting for the others.

use std::io;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use super::context;
use crate::engine::Engine;
use crate::fabric::{Change, Fabric};
use crate::hosts::Transport;
use crate::subnet::MAX_NICS;

/// The program that has MPI, in the directory of the one that has not.
const MPI_PROGRAM: &str = "cxi-sim-mpi";
/// How long another host has to answer.
const PATIENCE: Duration = Duration::from_secs(20);

/// Starts the transport, in a program that has one.
pub type Connect = fn() -> Result<Box<dyn Transport>, String>;

/// The options that spread the model over hosts.
#[derive(clap::Args)]
#[group(id = "several_hosts")]
pub struct Options {
    /// Be one rank of an MPI job that has one on each of these hosts, in this order
    ///
    /// Each rank makes the sockets of its own NICs, and the first makes the control socket. Without
    /// --topology, each host has a switch, which is cabled to every other.
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_name)]
    pub hosts: Vec<String>,

    /// Keep so many consecutive NICs on one host, for one guest
    #[arg(long, value_name = "N", default_value_t = 1, requires = "hosts")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MAX_NICS as i64))]
    pub nics_per_guest: u8,
}

/// Parses a host's name, which is only ever shown.
fn parse_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a host needs a name"),
        name => Ok(name.to_owned()),
    }
}

impl Options {
    /// Joins the other hosts, if there are any. A program that cannot, runs the one that can.
    pub fn connect(&self, connect: Option<Connect>) -> io::Result<Option<Box<dyn Transport>>> {
        if self.hosts.is_empty() {
            return Ok(None);
        }
        let Some(connect) = connect else {
            let program = env::current_exe()?.with_file_name(MPI_PROGRAM);
            let mut command = process::Command::new(&program);
            let error = command.args(env::args_os().skip(1)).exec();
            return Err(context(format!("--hosts needs {}", program.display()))(
                error,
            ));
        };
        let transport = connect().map_err(io::Error::other)?;
        match (self.hosts.len(), transport.hosts()) {
            (hosts, ranks) if hosts == ranks => Ok(Some(transport)),
            (hosts, ranks) => Err(io::Error::other(format!(
                "{hosts} hosts need {hosts} ranks, not {ranks}: start this with mpirun -n {hosts}"
            ))),
        }
    }
}

/// Waits until every other host has answered a query or, with `None`, has greeted this one.
pub fn wait_for(engine: &Engine, query: Option<u64>) -> Result<(), String> {
    let start = Instant::now();
    while let Some(name) = engine.with(|fabric, _| fabric.silent_host(query).map(str::to_owned)) {
        if start.elapsed() > PATIENCE {
            return Err(format!("{name} has not answered in {PATIENCE:?}"));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Waits until every other host has acted on all that this one has told it. With `report`, this one
/// then has their ports' state and counters.
pub fn synchronise(engine: &Engine, report: bool) -> Result<(), String> {
    let query = engine.with(|fabric, _| fabric.query_hosts(report));
    wait_for(engine, Some(query))
}

/// Makes the change that `decide` returns, and waits until it has had its effect on every host.
pub fn apply(
    engine: &Engine,
    decide: impl FnOnce(&Fabric) -> Result<Change, String>,
) -> Result<(), String> {
    engine.with(|fabric, _| decide(fabric).map(|change| fabric.apply(change)))?;
    // The second round is for the far ends of the links that the change has taken down.
    synchronise(engine, false).and_then(|()| synchronise(engine, false))
}
