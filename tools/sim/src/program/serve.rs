// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim serve`: sets the model up, starts a thread for each socket, and waits for a signal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{panic, process, thread};

use crate::capture::Capture;
use crate::engine::Engine;
use crate::fabric::Fabric;
use crate::hosts::Placement;
use crate::subnet::{Subnet, MAX_NICS};
use crate::topology::Topology;

use super::capture::SnapLength;
use super::dma::SHARED_MEMORY;
use super::guests::GuestConnections;
use super::hosts::{self, Connect};
use super::socket::Sockets;
use super::{context, control, doorbells, signals};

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

    #[command(flatten)]
    hosts: hosts::Options,
}

/// Returns the subnet that the options describe.
fn subnet(options: &Options) -> io::Result<Subnet> {
    let (nics, static_lids) = (options.nics.into(), options.static_lids);
    let (hosts, per_guest) = (
        options.hosts.hosts.len(),
        options.hosts.nics_per_guest.into(),
    );
    match &options.topology {
        Some(spec) => {
            let topology = Topology::load(spec).map_err(io::Error::other)?;
            Subnet::new(topology, nics, static_lids).map_err(context(spec))
        }
        None if hosts <= 1 => Ok(Subnet::single_switch(nics, static_lids)),
        None => {
            let guests = Placement::guests(nics, per_guest, hosts).map_err(io::Error::other)?;
            let count = |host| (guests / hosts + usize::from(host < guests % hosts)) * per_guest;
            let topology = Topology::full_mesh(&Vec::from_iter((0..hosts).map(count)));
            Subnet::new(topology, nics, static_lids).map_err(io::Error::other)
        }
    }
}

/// Runs `cxi-sim serve` until a signal ends the process. Returns only if it cannot start, or another
/// host is at fault.
pub fn run(
    options: &Options,
    control: Option<PathBuf>,
    connect: Option<Connect>,
) -> io::Result<()> {
    share_one_heap();
    let subnet = subnet(options)?;
    let (names, per_guest) = (&options.hosts.hosts, options.hosts.nics_per_guest.into());
    let placement = (!names.is_empty()).then(|| Placement::new(&subnet, per_guest, names.clone()));
    let placement = placement.transpose().map_err(io::Error::other)?;
    signals::block()?;
    let transport = options.hosts.connect(connect)?;
    let here = transport.as_ref().map_or(0, |transport| transport.host());
    // Whoever can connect to a socket can reach the guests, so what is made here is private.
    // SAFETY: `umask` takes no pointer and cannot fail.
    unsafe { libc::umask(0o077) };

    let doorbells = (0..options.nics).map(|_| doorbells::create());
    let doorbells = doorbells.collect::<io::Result<Vec<_>>>()?;
    let mut fabric = Fabric::new(subnet, doorbells.clone());
    if let Some(placement) = &placement {
        fabric.distribute(placement, here);
    }

    let dir = path::absolute(&options.dir)?;
    fs::create_dir_all(&dir).map_err(context(format!("cannot make {}", dir.display())))?;
    let nics = (0..doorbells.len()).filter(|&nic| !fabric.subnet().is_remote(nic));
    let paths: Vec<_> = (nics.map(|nic| (nic, dir.join(format!("nic{nic}.sock"))))).collect();
    let control = (here == 0).then(|| control.unwrap_or_else(|| dir.join("control.sock")));
    let mut sockets = Sockets::default();
    let listeners = paths
        .iter()
        .map(|(nic, path)| Ok((*nic, sockets.bind(path)?)))
        .collect::<io::Result<Vec<_>>>()?;
    let control_listener = control.as_ref().map(|it| sockets.bind(it)).transpose()?;

    let (sockets, guests) = (Arc::new(sockets), GuestConnections::new(doorbells.len()));
    exit_on_panic(&sockets, &guests);
    exit_on_signal(&sockets, &guests)?;

    if let Some(path) = options.pcap.as_ref().filter(|_| here == 0) {
        fabric.start_capture(open_capture(path, options)?);
    }
    if options.trace {
        // One write for each line. A trace that cannot be written must not stop the fabric.
        fabric.set_trace(Box::new(|line| {
            drop(io::stderr().write_all(format!("{line}\n").as_bytes()))
        }));
    }
    let engine = Engine::new(fabric);
    guests.listen(&engine, listeners, doorbells)?;
    let greeting = instructions(&paths, names.get(here), control.as_deref());
    let (controlled, ending) = (engine.clone(), (Arc::downgrade(&sockets), guests.clone()));
    thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            let ready = hosts::wait_for(&controlled, None).map_err(io::Error::other);
            if let Err(error) = ready.and_then(|()| io::stdout().write_all(greeting.as_bytes())) {
                crate::report(format_args!("{error}"));
                close(&ending.0, &ending.1);
                process::exit(1);
            }
            if let Some(listener) = control_listener {
                control::serve(&controlled, &listener);
            }
        })?;
    Err(io::Error::other(engine.run(transport)))
}

/// Has glibc give all threads one heap. They take turns in the model, so a heap for each would save
/// no waiting, and would keep what one has freed from the others.
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns what to print once the model is ready: how to attach a guest to each of the NICs with
/// these sockets, and the line that says so.
fn instructions(
    nics: &[(usize, PathBuf)],
    host: Option<&String>,
    control: Option<&Path>,
) -> String {
    let mut text = format!(
        "QEMU options for each guest, with its own size= and CPUs, but maxcpus at least 2:\n  \
         {SHARED_MEMORY} {ATOMIC_CPUS}\n"
    );
    let place = host.map(|name| format!(" on {name}")).unwrap_or_default();
    for (nic, path) in nics {
        let path = serde_json::Value::from(path.to_string_lossy())
            .to_string()
            .replace('\'', r"'\''");
        let device =
            format!(r#"{{"driver":"vfio-user-pci","socket":{{"type":"unix","path":{path}}}}}"#);
        text += &format!("and for NIC {nic}{place}:\n  -device '{device}'\n");
    }
    text += &format!("and for its kernel's command line:\n  {KERNEL_ARGUMENTS}\n");
    match control {
        Some(path) => text + &format!("ready{place}: CXI_SIM_CONTROL={}\n", path.display()),
        None => text + &format!("ready{place}\n"),
    }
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
fn exit_on_signal(sockets: &Arc<Sockets>, guests: &Arc<GuestConnections>) -> io::Result<()> {
    let (sockets, guests) = (Arc::downgrade(sockets), guests.clone());
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || -> io::Result<()> {
            signals::wait()?;
            close(&sockets, &guests);
            process::exit(0)
        })
        .map(drop)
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
        crate::report(format_args!("waiting for a reader of {}", path.display()));
    }
    let capture = File::create(path).and_then(|file| {
        let options = options.snap_length.options(options.pcap_data, 0);
        Capture::new(Box::new(file), options)
    });
    capture.map_err(context(format!("cannot write {}", path.display())))
}
