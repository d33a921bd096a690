// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The commands that talk to a running model.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::control::Request;
use super::{context, status, topology};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Sends this process's command line to the control socket, and returns what to print. `request` is
/// the same command line, parsed.
pub fn run(request: &Request, control: Option<PathBuf>) -> io::Result<Vec<u8>> {
    let result = Connection::open(control)?.request(&request_line()?)?;
    Ok(match request {
        Request::Status { json: true } => format!("{result:#}\n").into(),
        Request::Status { json: false } => status::render(&result).into(),
        Request::Topology { format } => topology::output(&result, *format)?,
        Request::Link(_) | Request::Switch(_) | Request::Fault { .. } => Vec::new(),
    })
}

/// Returns the command line without the program's name and `--control`.
fn request_line() -> io::Result<String> {
    let mut arguments = env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::new();
    while let Some(word) = arguments.next() {
        if word == "--control" {
            arguments.next();
        } else if !word.starts_with("--control=") {
            // A value may have come with a line's end, which must not end the request.
            words.push(word.trim().replace(['\r', '\n'], " "));
        }
    }
    shlex::try_join(words.iter().map(String::as_str)).map_err(io::Error::other)
}

/// A connection to the control socket.
pub struct Connection {
    path: PathBuf,
    stream: BufReader<UnixStream>,
}

impl Connection {
    /// Connects to the socket that `--control` names, or else `CXI_SIM_CONTROL`.
    pub fn open(control: Option<PathBuf>) -> io::Result<Self> {
        let path = control
            .or_else(|| {
                env::var_os("CXI_SIM_CONTROL")
                    .filter(|path| !path.is_empty())
                    .map(Into::into)
            })
            .ok_or_else(|| {
                io::Error::other("name the control socket with --control or CXI_SIM_CONTROL")
            })?;
        let stream = UnixStream::connect(&path).map_err(|error| explain(&path, error))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let stream = BufReader::new(stream);
        Ok(Self { path, stream })
    }

    /// Sends one request line, and returns its result. An error reply becomes an error.
    pub fn request(&mut self, line: &str) -> io::Result<Value> {
        let mut reply = String::new();
        (self
            .stream
            .get_mut()
            .write_all(format!("{line}\n").as_bytes()))
        .and_then(|()| self.stream.read_line(&mut reply))
        .map_err(|error| explain(&self.path, error))?;
        let reply = serde_json::from_str(&reply).ok().filter(Value::is_object);
        let mut reply = reply
            .ok_or("no reply: this is not the control socket of a running cxi-sim")
            .map_err(context(self.path.display()))?;
        match reply["error"].as_str() {
            Some(error) => Err(io::Error::other(error)),
            None => Ok(reply["result"].take()),
        }
    }
}

/// Returns an error about the control socket at `path` that says what to do.
fn explain(path: &Path, error: io::Error) -> io::Error {
    let message = match error.kind() {
        ErrorKind::NotFound => "no such socket; is `cxi-sim serve` running?".into(),
        // Connecting to anything that is not a socket gives this error too.
        ErrorKind::ConnectionRefused => String::from(match path.metadata() {
            Ok(file) if file.is_dir() => {
                "it is a directory; `cxi-sim serve --dir DIR` listens on DIR/control.sock"
            }
            Ok(file) if !file.file_type().is_socket() => "it is not a socket",
            _ => "the socket is stale: nothing listens on it",
        }),
        ErrorKind::WouldBlock => format!("no reply in {TIMEOUT:?}"),
        _ => error.to_string(),
    };
    context(path.display())(message)
}
