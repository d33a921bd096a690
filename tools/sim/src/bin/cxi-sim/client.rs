// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The commands that talk to a running model.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::control::Request;
use crate::{context, status};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Sends this process's command line to the control socket, and returns what to print. `request` is
/// the same command line, parsed.
pub fn run(request: &Request, control: Option<PathBuf>) -> io::Result<String> {
    let path = control
        .or_else(|| {
            env::var_os("CXI_SIM_CONTROL")
                .filter(|path| !path.is_empty())
                .map(Into::into)
        })
        .ok_or_else(|| {
            io::Error::other("name the control socket with --control or CXI_SIM_CONTROL")
        })?;
    let mut reply = send_request(&path, &request_line()).map_err(context(path.display()))?;
    if let Some(error) = reply["error"].as_str() {
        return Err(io::Error::other(error));
    }
    let result = reply["result"].take();
    Ok(match request {
        Request::Status { json: true } => format!("{result:#}\n"),
        Request::Status { json: false } => status::render(&result),
        Request::Link { .. } | Request::Fault { .. } => String::new(),
    })
}

/// Returns the command line without the program's name and `--control`.
fn request_line() -> String {
    let mut arguments = env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::new();
    while let Some(word) = arguments.next() {
        if word == "--control" {
            arguments.next();
        } else if !word.starts_with("--control=") {
            words.push(word);
        }
    }
    words.join(" ") + "\n"
}

/// Sends one line to the control socket at `path`, and returns the JSON reply.
fn send_request(path: &Path, line: &str) -> io::Result<Value> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => io::Error::other("no such socket; is `cxi-sim serve` running?"),
        // Connecting to anything that is not a socket gives this error too.
        ErrorKind::ConnectionRefused => io::Error::other(match path.metadata() {
            Ok(file) if file.is_dir() => {
                "it is a directory; `cxi-sim serve --dir DIR` listens on DIR/control.sock"
            }
            Ok(file) if !file.file_type().is_socket() => "it is not a socket",
            _ => "the socket is stale: nothing listens on it",
        }),
        ErrorKind::WouldBlock => io::Error::other(format!("no reply in {TIMEOUT:?}")),
        _ => error,
    };
    let mut stream = UnixStream::connect(path).map_err(explain)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(line.as_bytes())?;
    let mut reply = String::new();
    BufReader::new(stream)
        .read_line(&mut reply)
        .map_err(explain)?;
    let reply = serde_json::from_str(&reply).ok().filter(Value::is_object);
    reply.ok_or_else(|| {
        io::Error::other("no reply: this is not the control socket of a running cxi-sim")
    })
}
