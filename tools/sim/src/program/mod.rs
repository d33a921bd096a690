// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim`: serves the model to QEMU, and talks to a model that is running.

mod backing;
mod capture;
mod client;
mod config_space;
mod control;
mod dma;
mod doorbells;
mod function;
mod guests;
mod hosts;
mod link;
mod names;
mod serve;
mod signals;
mod socket;
mod status;
mod topology;
mod vfio_user;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use hosts::Connect;

/// The end of the manual page.
const SEE_ALSO: &str =
    ".SH SEE ALSO\n.BR cxictl (1),\n.BR qemu (1),\n.BR opensm (8),\n.BR ibnetdiscover (8)\n";

/// A model of CXI NICs and their InfiniBand fabric.
///
/// One process serves each NIC to QEMU on a vfio-user socket, and moves data between the guests'
/// memories. The other commands talk to such a process, through its control socket.
#[derive(Parser)]
#[command(name = "cxi-sim", version)]
struct Cli {
    /// The control socket; for `serve`, DIR/control.sock unless this names another
    ///
    /// The other commands take it from CXI_SIM_CONTROL if it is not given.
    #[arg(long, global = true, value_name = "PATH")]
    control: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

/// The subcommands of `cxi-sim`.
#[derive(Subcommand)]
enum Command {
    /// Run the model until a signal ends it
    Serve(serve::Options),
    #[command(flatten)]
    Control(control::Request),
    /// Write every packet to a capture file, until a signal ends it
    Capture(capture::Options),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Manpage,
}

/// Returns a function that puts `what` before an error's message.
fn context<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

/// Carries out the command, and prints its output.
fn run(cli: Cli, connect: Option<Connect>) -> io::Result<()> {
    let mut output = Vec::new();
    match cli.command {
        Command::Serve(options) => serve::run(&options, cli.control, connect)?,
        Command::Control(request) => output = client::run(&request, cli.control)?,
        Command::Capture(options) => capture::run(&options, cli.control)?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "cxi-sim", &mut output);
            // For bash, the generator spells the hyphen in a program's name in two ways.
            let script = String::from_utf8_lossy(&output).replace("cxi__subcmd__sim", "cxi__sim");
            output = script.into_bytes();
        }
        Command::Manpage => cxi_manpage::write(Cli::command(), SEE_ALSO, &mut output)?,
    }
    match io::stdout().write_all(&output) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Does what the process's command line says. `connect` is how the program reaches other hosts.
pub fn main(connect: Option<Connect>) -> ExitCode {
    let cli = Cli::parse_from(link::join_units(std::env::args_os()));
    match run(cli, connect) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            crate::report(format_args!("{error}"));
            ExitCode::FAILURE
        }
    }
}
