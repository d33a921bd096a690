// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim serve`: sets the model up, starts a thread for each socket, and waits for a signal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::{panic, process};

use cxi_sim::capture::Capture;
use cxi_sim::engine::Engine;
use cxi_sim::fabric::Fabric;
use cxi_sim::subnet::{Subnet, MAX_NICS};
use cxi_sim::topology::Topology;

use crate::capture::SnapLength;
use crate::dma::SHARED_MEMORY;
use crate::guests::GuestConnections;
use crate::socket::Sockets;
use crate::{context, control, doorbells, signals};

/// TCG makes locked instructions atomic on the host, where the model's atomics run, only for a
/// guest that can have several CPUs.
const ATOMIC_CPUS: &str = "-smp 1,maxcpus=2";
/// TCG does not see the model write a page, and would run what it translated from the page's last
/// use. Zeroing a page as it is allocated makes TCG drop that.
const KERNEL_ARGUMENTS: &str = "init_on_alloc=1";

/// The options of `cxi-sim serve`.
#[derive(clap::Args)]
pub struct Options {
    /// Where to make the sockets nic0.sock, nic1.sock, ...; made if it is missing
    #[arg(long)]
    dir: PathBuf,

    /// The number of NICs, at most 64
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MAX_NICS as i64))]
    nics: u8,

    /// The fabric, in place of one switch; the NICs are its first adapters
    ///
    /// A file that ibnetdiscover has written or that ibsim reads, or a shape such as
    /// fat-tree:leaves=4,spines=2,hosts=4, dragonfly:groups=4,switches=3,hosts=2 or
    /// torus:4x4,hosts=1.
    #[arg(long, value_name = "FILE|SHAPE")]
    topology: Option<String>,

    /// Bring ports up active, NIC n with LID n + 1, without a subnet manager
    #[arg(long)]
    static_lids: bool,

    /// Print each command, match and event, and the reason for each refusal
    #[arg(long)]
    trace: bool,

    /// Write the management traffic to a capture file for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Write every other packet to that file too
    #[arg(long, requires = "pcap")]
    pcap_data: bool,

    #[command(flatten)]
    snap_length: SnapLength,
}

/// Runs `cxi-sim serve` until a signal ends the process. Returns only if it cannot start.
pub fn run(options: &Options, control: Option<PathBuf>) -> io::Result<()> {
    let (nics, static_lids) = (options.nics.into(), options.static_lids);
    let subnet = match &options.topology {
        None => Subnet::single_switch(nics, static_lids),
        Some(spec) => {
            let topology = Topology::load(spec).map_err(io::Error::other)?;
            Subnet::new(topology, nics, static_lids).map_err(context(spec))?
        }
    };
    signals::block()?;
    // Whoever can connect to a socket can reach the guests, so what is made here is private.
    // SAFETY: `umask` takes no pointer and cannot fail.
    unsafe { libc::umask(0o077) };

    let dir = path::absolute(&options.dir)?;
    fs::create_dir_all(&dir).map_err(context(format!("cannot make {}", dir.display())))?;
    let paths: Vec<_> = (0..options.nics)
        .map(|nic| dir.join(format!("nic{nic}.sock")))
        .collect();
    let control = control.unwrap_or_else(|| dir.join("control.sock"));
    let mut sockets = Sockets::default();
    let listeners = paths
        .iter()
        .map(|path| sockets.bind(path))
        .collect::<io::Result<Vec<_>>>()?;
    let control_listener = sockets.bind(&control)?;

    let (sockets, guests) = (Arc::new(sockets), GuestConnections::new(paths.len()));
    exit_on_panic(&sockets, &guests);
    let waiting = exit_on_signal(&sockets, &guests)?;

    let doorbells = paths
        .iter()
        .map(|_| doorbells::create())
        .collect::<io::Result<Vec<_>>>()?;
    let mut fabric = Fabric::new(subnet, doorbells.clone());
    if let Some(path) = &options.pcap {
        fabric.start_capture(open_capture(path, options)?);
    }
    if options.trace {
        // One write for each line. A trace that cannot be written must not stop the fabric.
        fabric.set_trace(Box::new(|line| {
            drop(io::stderr().write_all(format!("{line}\n").as_bytes()))
        }));
    }
    let engine = Engine::start(fabric);
    for (nic, (listener, doorbells)) in listeners.into_iter().zip(doorbells).enumerate() {
        guests.listen(&engine, nic, listener, doorbells)?;
    }
    let controlled = engine.clone();
    thread::Builder::new()
        .name("control".into())
        .spawn(move || control::serve(&controlled, &control_listener))?;

    let mut output = io::stdout();
    writeln!(
        output,
        "QEMU options for each guest, with its own size= and CPUs, but maxcpus at least 2:\n  \
         {SHARED_MEMORY} {ATOMIC_CPUS}"
    )?;
    for (nic, path) in paths.iter().enumerate() {
        let path = serde_json::Value::from(path.to_string_lossy())
            .to_string()
            .replace('\'', r"'\''");
        let device =
            format!(r#"{{"driver":"vfio-user-pci","socket":{{"type":"unix","path":{path}}}}}"#);
        writeln!(output, "and for NIC {nic}:\n  -device '{device}'")?;
    }
    writeln!(
        output,
        "and for its kernel's command line:\n  {KERNEL_ARGUMENTS}"
    )?;
    writeln!(output, "ready: CXI_SIM_CONTROL={}", control.display())?;

    waiting.join().expect("a panic ends the process")
}

/// Makes a panic in any thread close the sockets and end the process.
fn exit_on_panic(sockets: &Arc<Sockets>, guests: &Arc<GuestConnections>) {
    let (sockets, guests, report) = (Arc::downgrade(sockets), guests.clone(), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        close(&sockets, &guests);
        process::abort();
    }));
}

/// Starts the thread that ends the process on a signal.
///
/// It takes no lock of the model's, whose threads may be blocked on a pipe that nothing reads.
fn exit_on_signal(
    sockets: &Arc<Sockets>,
    guests: &Arc<GuestConnections>,
) -> io::Result<JoinHandle<io::Result<()>>> {
    let (sockets, guests) = (Arc::downgrade(sockets), guests.clone());
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            signals::wait()?;
            close(&sockets, &guests);
            process::exit(0)
        })
}

/// Removes the socket files and closes the guests' connections, before the process exits.
fn close(sockets: &Weak<Sockets>, guests: &GuestConnections) {
    if let Some(sockets) = sockets.upgrade() {
        sockets.remove();
    }
    guests.close();
}

/// Creates or truncates the capture file that `--pcap` names, and writes its header.
fn open_capture(path: &Path, options: &Options) -> io::Result<Capture> {
    if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        cxi_sim::report(format_args!("waiting for a reader of {}", path.display()));
    }
    let capture = File::create(path).and_then(|file| {
        let options = options.snap_length.options(options.pcap_data, 0);
        Capture::new(Box::new(file), options)
    });
    capture.map_err(context(format!("cannot write {}", path.display())))
}
