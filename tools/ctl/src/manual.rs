// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The manual page: one page, with a section for each command.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use crate::cli::Cli;

pub fn write(out: &mut dyn Write) -> io::Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let page = Man::new(cli.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    cli.get_subcommands()
        .try_for_each(|command| write_command(command, out))?;
    out.write_all(include_bytes!("manual.roff"))
}

fn write_command(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    if command.has_subcommands() {
        return command
            .get_subcommands()
            .try_for_each(|command| write_command(command, out));
    }
    let hide = |arg: clap::Arg| {
        let common = ["device", "help"].contains(&arg.get_id().as_str());
        arg.hide(common)
    };
    let page = Man::new(command.clone().mut_args(hide));
    let mut sections = Vec::new();
    page.render_synopsis_section(&mut sections)?;
    page.render_description_section(&mut sections)?;
    page.render_options_section(&mut sections)?;

    writeln!(
        out,
        ".SH \"{}\"",
        command.get_bin_name().unwrap_or_default().to_uppercase()
    )?;
    // The command's own sections become its paragraphs.
    for line in String::from_utf8_lossy(&sections).lines() {
        writeln!(
            out,
            "{}",
            if line.starts_with(".SH") { ".PP" } else { line }
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_a_section() {
        let mut page = Vec::new();
        super::write(&mut page).unwrap();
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
