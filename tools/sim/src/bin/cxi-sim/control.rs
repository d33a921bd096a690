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

use clap::{Parser, Subcommand};
use cxi_sim::engine::Engine;
use cxi_sim::fabric::Fabric;
use cxi_sim::nic::Fault;
use serde_json::{json, Value};

use crate::{capture, link, status};

const MAX_LINE: u64 = 1024;
const MAX_CONNECTIONS: usize = 256;

/// A command for a running model, from the command line or the control socket.
#[derive(Subcommand)]
pub enum Request {
    /// Show the switch, and each NIC's port and traffic
    Status {
        /// Print JSON, with every counter
        #[arg(long)]
        json: bool,
    },
    /// Pull a NIC's cable, or make its link slow or lossy
    #[command(subcommand)]
    Link(link::Command),
    /// Make a NIC misbehave
    Fault {
        /// The NIC's number, from 0
        #[arg(value_parser = parse_nic)]
        nic: usize,
        #[command(subcommand)]
        fault: Fault,
    },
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

/// Parses a NIC's number, written as `1` or `nic1`.
pub fn parse_nic(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_lowercase();
    text.strip_prefix("nic")
        .unwrap_or(&text)
        .parse()
        .map_err(|_| "a NIC is named as 1 or nic1")
}

/// Returns the number of a NIC, if the fabric has it.
pub fn check_nic(fabric: &Fabric, nic: usize) -> Result<usize, String> {
    match fabric.switch().nics() - 1 {
        last if nic > last => Err(format!("there is no NIC {nic}: the last is {last}")),
        _ => Ok(nic),
    }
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
            cxi_sim::report(format_args!("control socket: {error}"));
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
        let words = link::join_units(line.split_whitespace().map(String::from));
        let result = RequestLine::try_parse_from(words)
            .map_err(|error| {
                error
                    .to_string()
                    .trim_start_matches("error: ")
                    .trim_end()
                    .to_owned()
            })
            .and_then(|line| match line {
                RequestLine::Command(request) => engine.with(|fabric, _| execute(fabric, request)),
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

/// Carries out a control request, and returns its result or the text of its error.
fn execute(fabric: &mut Fabric, request: Request) -> Result<Value, String> {
    match request {
        Request::Status { .. } => return Ok(status::collect(fabric)),
        Request::Link(command) => link::execute(fabric, command)?,
        Request::Fault { nic, fault } => fabric.inject(check_nic(fabric, nic)?, fault),
    }
    Ok(Value::Null)
}
