// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxictl` manages the services that keep jobs on a CXI NIC apart.

#![warn(clippy::undocumented_unsafe_blocks)]

mod abi;
mod cli;
mod input;
mod manager;
mod member;
mod nic;
mod output;
mod run;
mod service;
mod uverbs;
mod vni;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use cli::{Cli, Command, Ids, ServiceCommand};
use manager::ServiceManager;
use nic::Nic;
use output::Output;
use uverbs::Change;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let failed = if matches!(cli.command, Command::Run(_)) {
        run::FAILED
    } else {
        1
    };
    ExitCode::from(execute(cli).unwrap_or_else(|error| {
        eprintln!("cxictl: {error:#}");
        failed
    }))
}

/// Carries out a command and returns the status to exit with.
fn execute(cli: Cli) -> Result<u8> {
    let nics = || Nic::select(Path::new("/sys"), &cli.device);
    let mut text = Vec::new();
    match cli.command {
        Command::Run(args) => return run::run(&nics()?, &args),
        Command::Service { format, command } => {
            text = service(&nics()?, command)?.render(format.json).into()
        }
        Command::Info(format) => text = Output::info(&nics()?)?.render(format.json).into(),
        Command::Counters(format) => text = Output::counters(&nics()?)?.render(format.json).into(),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "cxictl", &mut text)
        }
        Command::Manpage => write_manpage(&mut text)?,
    }
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        written => written.map(|()| 0).context("cannot write the result"),
    }
}

/// Carries out a `cxictl service` command on the selected NICs.
fn service(nics: &[Nic], command: ServiceCommand) -> Result<Output> {
    let manager = ServiceManager::open(nics)?;
    let change = |Ids { ids }, change| Ok(Output::changed(&manager.change(&ids.0, change)?));
    match command {
        ServiceCommand::Create(args) => {
            let mut spec = args.spec()?;
            let ids = manager.create(&mut spec, !args.disabled)?;
            Ok(Output::created(nics, &ids, &spec.vnis))
        }
        ServiceCommand::List => Ok(Output::list(&manager.list()?)),
        ServiceCommand::Show(Ids { ids }) => Ok(Output::show(&manager.get(&ids.0)?)),
        ServiceCommand::Counters => Ok(Output::service_counters(&manager.list()?)),
        ServiceCommand::Set(set) => change(set.ids, Change::SetLimits(set.limits.to_abi())),
        ServiceCommand::Enable(ids) => change(ids, Change::Enable),
        ServiceCommand::Disable(ids) => change(ids, Change::Disable),
        ServiceCommand::Delete(ids) => change(ids, Change::Delete),
    }
}

/// Writes the manual page: the command line's definition, then the sections in `manual.roff`.
fn write_manpage(out: &mut dyn Write) -> io::Result<()> {
    cxi_manpage::write(Cli::command(), include_str!("manual.roff"), out)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_a_section() {
        let mut page = Vec::new();
        super::write_manpage(&mut page).unwrap();
        let page = String::from_utf8(page).unwrap();
        for part in [
            "CXICTL SERVICE CREATE",
            "CXICTL RUN",
            "CXICTL COUNTERS",
            r"max\-ptes",
        ] {
            assert!(page.contains(part), "{part}");
        }
    }
}
