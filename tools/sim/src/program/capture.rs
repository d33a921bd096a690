// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim capture`: a capture that lasts as long as one connection to the control socket.
//!
//! The model keeps the records in a buffer, and the command fetches them and writes the file. So
//! the file is the user's own, in a guest too, and a slow disk never holds the fabric up.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::capture::{Capture, CaptureOptions};
use crate::engine::Engine;
use crate::fabric::CaptureId;
use base64::prelude::{Engine as _, BASE64_STANDARD};
use serde_json::{json, Value};

use super::client::Connection;
use super::{context, hosts, signals};

/// The most bytes of records that wait to be fetched. Packets that do not fit are left out.
const BUFFER_BYTES: usize = 32 << 20;
/// About the most bytes of records in one reply.
const REPLY_BYTES: usize = 256 << 10;
/// The most captures that run at once.
const MAX_CAPTURES: usize = 8;
/// How long the command waits when the model has no record for it.
const PAUSE: Duration = Duration::from_millis(20);

/// How many connections have started a capture, and so may hold a full buffer.
static BUFFERS: AtomicUsize = AtomicUsize::new(0);

/// The option that limits what is kept of each packet.
#[derive(clap::Args)]
pub struct SnapLength {
    /// Keep only the first BYTES of each packet; 0 keeps all
    #[arg(long, short, value_name = "BYTES", default_value_t = 0)]
    snaplen: u32,
}

impl SnapLength {
    /// Returns the options of a capture that starts at the model's time `now`.
    pub fn options(&self, data: bool, now: u64) -> CaptureOptions {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let snap_length = u16::try_from(self.snaplen).ok().filter(|&len| len != 0);
        CaptureOptions {
            data,
            snap_length: snap_length.unwrap_or(u16::MAX),
            epoch: (time.as_nanos() as u64).saturating_sub(now),
        }
    }
}

/// The arguments of `cxi-sim capture`.
#[derive(clap::Args)]
pub struct Options {
    /// The capture file, for Wireshark; - for standard output
    file: PathBuf,
    #[command(flatten)]
    snap_length: SnapLength,
}

/// The requests by which `cxi-sim capture` drives the model.
#[derive(clap::Subcommand)]
pub enum Request {
    /// Start this connection's capture
    #[command(name = "capture-start")]
    Start(SnapLength),
    /// Fetch its next records
    #[command(name = "capture-read")]
    Read,
    /// Add no more records
    #[command(name = "capture-stop")]
    Stop,
}

/// The records of a capture that have not been fetched.
#[derive(Default)]
struct Records {
    waiting: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many were added, with the file's header, and how many did not fit.
    added: u64,
    dropped: u64,
}

/// The in-memory file that a [`Capture`] writes to: one record with each write, dropped when full.
#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Records>>);

impl Buffer {
    fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Buffer {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let mut records = self.lock();
        if records.bytes + record.len() > BUFFER_BYTES {
            records.dropped += 1;
        } else {
            records.added += 1;
            records.bytes += record.len();
            records.waiting.push_back(record.to_vec());
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The model's side of one connection's capture. Dropping it ends the capture.
pub struct Stream<'a> {
    engine: &'a Engine,
    id: Option<CaptureId>,
    buffer: Buffer,
    /// Whether it counts in [`BUFFERS`].
    counted: bool,
}

impl<'a> Stream<'a> {
    /// Creates a connection's capture, not yet started.
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            id: None,
            buffer: Buffer::default(),
            counted: false,
        }
    }

    /// Starts, reads or stops this connection's capture, and returns the reply's result.
    pub fn execute(&mut self, request: Request) -> Result<Value, String> {
        match request {
            Request::Start(snap_length) => {
                self.start(&snap_length)?;
                hosts::synchronise(self.engine, false)?;
            }
            Request::Read => return Ok(self.read()),
            Request::Stop => {
                hosts::synchronise(self.engine, false)?;
                self.stop();
            }
        }
        Ok(Value::Null)
    }

    /// Starts the capture, in place of any earlier one of this connection.
    fn start(&mut self, snap_length: &SnapLength) -> Result<(), String> {
        self.stop();
        if !self.counted {
            let one_more = |buffers| (buffers < MAX_CAPTURES).then_some(buffers + 1);
            (BUFFERS.fetch_update(Relaxed, Relaxed, one_more))
                .map_err(|_| format!("{MAX_CAPTURES} captures are running, the most"))?;
            self.counted = true;
        }
        self.buffer = Buffer::default();
        self.engine.with(|fabric, now| {
            let file = Box::new(self.buffer.clone());
            let capture = Capture::new(file, snap_length.options(true, now));
            self.id = Some(fabric.start_capture(capture.map_err(|error| error.to_string())?));
            Ok(())
        })
    }

    /// Removes the next records from the buffer. Returns them in base 64, and how many packets were
    /// kept and left out.
    fn read(&mut self) -> Value {
        let (mut records, mut data) = (self.buffer.lock(), Vec::new());
        while data.len() < REPLY_BYTES && !records.waiting.is_empty() {
            data.extend(records.waiting.pop_front().unwrap_or_default());
        }
        records.bytes -= data.len();
        let (packets, dropped) = (records.added.saturating_sub(1), records.dropped);
        drop(records);
        json!({"data": BASE64_STANDARD.encode(data), "packets": packets, "dropped": dropped})
    }

    /// Adds no more records. Those in the buffer can still be read.
    fn stop(&mut self) {
        if let Some(id) = self.id.take() {
            self.engine.with(|fabric, _| fabric.stop_capture(id));
        }
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        self.stop();
        BUFFERS.fetch_sub(self.counted.into(), Relaxed);
    }
}

/// Writes a running model's packets to a file, until a signal comes.
pub fn run(options: &Options, control: Option<PathBuf>) -> io::Result<()> {
    let mut model = Connection::open(control)?;
    let unwritable = || context(format!("cannot write {}", options.file.display()));
    let mut file: Box<dyn Write> = match options.file.to_str() {
        Some("-") => Box::new(io::stdout()),
        _ => Box::new(File::create(&options.file).map_err(unwritable())?),
    };
    signals::block()?;
    let signal = thread::Builder::new().spawn(signals::wait)?;
    let snaplen = options.snap_length.snaplen;
    model.request(&format!("capture-start --snaplen {snaplen}"))?;
    crate::report(format_args!("capturing; Ctrl-C or SIGTERM ends it"));
    loop {
        let stopping = signal.is_finished();
        if stopping {
            model.request("capture-stop")?;
        }
        let reply = model.request("capture-read")?;
        let data = BASE64_STANDARD.decode(reply["data"].as_str().unwrap_or_default());
        let data = data.map_err(io::Error::other)?;
        match file.write_all(&data).and_then(|()| file.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.map_err(unwritable())?,
        }
        if data.is_empty() && stopping {
            let (packets, dropped) = (&reply["packets"], &reply["dropped"]);
            crate::report(format_args!(
                "{packets} packets captured, {dropped} left out because the file fell behind"
            ));
            return Ok(());
        } else if data.is_empty() {
            thread::sleep(PAUSE);
        }
    }
}
