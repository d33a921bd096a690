// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The control socket.
//!
//! A request is one line: the words of a command, such as `link down 1`. Its reply is one line of
//! JSON, `{"result": ...}` or `{"error": "..."}`. A connection may carry any number of requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::engine::Engine;
use crate::fabric::Change;
use crate::nic::Fault;
use clap::{Args, Parser, Subcommand};
use serde_json::{json, Value};

use super::names::{check_nic, find_switch, parse_nic};
use super::{capture, hosts, link, status, topology};

const MAX_LINE: u64 = 1024;
const MAX_CONNECTIONS: usize = 256;

/// A command for a running model, from the command line or the control socket.
#[derive(Subcommand)]
pub enum Request {
    /// Show the switches, and each NIC's port and traffic
    Status {
        /// Print JSON, with every counter
        #[arg(long)]
        json: bool,
    },
    /// Pull a cable, or make a link slow or lossy
    #[command(subcommand)]
    Link(link::Command),
    /// Turn a switch off or on
    #[command(subcommand)]
    Switch(Power),
    /// Print or draw the fabric as it is now
    Topology {
        /// What to print
        #[arg(long, default_value = "net", ignore_case = true)]
        format: topology::Format,
    },
    /// Make a NIC misbehave
    Fault {
        /// The NIC's number, from 0
        #[arg(value_parser = parse_nic)]
        nic: usize,
        #[command(subcommand)]
        fault: Fault,
    },
}

/// What to do to a switch.
#[derive(Subcommand)]
pub enum Power {
    /// Take its power away
    Down(SwitchName),
    /// Give it back; the switch has forgotten its LID, its tables and its counters
    Up(SwitchName),
}

/// The argument that names a switch.
#[derive(Args)]
pub struct SwitchName {
    /// Its id in the topology, its description or its GUID
    switch: String,
}

/// One line from the control socket.
#[derive(Parser)]
#[command(name = "cxi-sim", no_binary_name = true)]
enum RequestLine {
    #[command(flatten)]
    Command(Request),
    #[command(flatten)]
    Capture(capture::Request),
}

/// Accepts connections to the control socket, and serves each in a thread of its own.
pub fn serve(engine: &Engine, listener: &UnixListener) {
    let connections = Arc::new(());
    for stream in listener.incoming() {
        let (engine, connection) = (engine.clone(), connections.clone());
        let started = stream.and_then(|stream| {
            thread::Builder::new().spawn(move || {
                // An error means that the client has gone.
                drop(if Arc::strong_count(&connection) > MAX_CONNECTIONS + 1 {
                    reply(
                        &stream,
                        Err(format!("more than {MAX_CONNECTIONS} connections")),
                    )
                } else {
                    serve_connection(&engine, &stream)
                });
            })
        });
        if let Err(error) = started {
            crate::report(format_args!("control socket: {error}"));
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Reads requests from one control connection and answers them, until it closes.
fn serve_connection(engine: &Engine, stream: &UnixStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut capture = capture::Stream::new(engine);
    loop {
        let mut line = Vec::new();
        let length = reader
            .by_ref()
            .take(MAX_LINE + 1)
            .read_until(b'\n', &mut line)? as u64;
        if length == 0 {
            return Ok(());
        }
        if length > MAX_LINE {
            return reply(
                stream,
                Err(format!("a request has at most {MAX_LINE} bytes")),
            );
        }
        let line = String::from_utf8_lossy(&line);
        let result = parse_line(&line).and_then(|line| match line {
            RequestLine::Command(request) => execute(engine, request),
            RequestLine::Capture(request) => capture.execute(request),
        });
        reply(stream, result)?;
    }
}

/// Writes a control request's result or error as one line of JSON.
pub fn reply(mut stream: &UnixStream, result: Result<Value, String>) -> io::Result<()> {
    let reply = result.map_or_else(
        |error| json!({"error": error}),
        |result| json!({"result": result}),
    );
    stream.write_all(format!("{reply}\n").as_bytes())
}

/// Parses a request, whose words may be quoted as for a shell.
fn parse_line(line: &str) -> Result<RequestLine, String> {
    let words = shlex::split(&line.replace('\r', " ")).ok_or("a quote is not closed")?;
    RequestLine::try_parse_from(link::join_units(words)).map_err(|error| {
        let message = error.to_string();
        message.trim_start_matches("error: ").trim_end().to_owned()
    })
}

/// Carries out a control request, and returns its result or the text of its error.
fn execute(engine: &Engine, request: Request) -> Result<Value, String> {
    match request {
        Request::Status { .. } => {
            hosts::synchronise(engine, true)?;
            return Ok(engine.with(|fabric, _| status::collect(fabric)));
        }
        Request::Topology { format } => {
            hosts::synchronise(engine, true)?;
            let snapshot = engine.with(|fabric, _| topology::snapshot(fabric));
            return Ok(topology::render(&snapshot, format));
        }
        Request::Link(command) => hosts::apply(engine, |fabric| link::change(fabric, command)),
        Request::Switch(Power::Down(SwitchName { switch })) => set_power(engine, &switch, false),
        Request::Switch(Power::Up(SwitchName { switch })) => set_power(engine, &switch, true),
        Request::Fault { nic, fault } => hosts::apply(engine, |fabric| {
            Ok(Change::Fault(check_nic(fabric.subnet(), nic)?, fault))
        }),
    }
    .map(|()| Value::Null)
}

/// Turns the switch that `name` names off or on.
fn set_power(engine: &Engine, name: &str, powered: bool) -> Result<(), String> {
    hosts::apply(engine, |fabric| {
        Ok(Change::Power(find_switch(fabric.subnet(), name)?, powered))
    })
}
