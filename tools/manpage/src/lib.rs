// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Generates a program's manual page from its `clap` definition, with a section for each command.

use std::io::{self, Write};

use clap::{Arg, Command};
use clap_mangen::Man;

/// Writes the manual page of `program` as roff. `epilogue` is roff too, and ends the page.
pub fn write(program: Command, epilogue: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let page = Man::new(program.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    write_subcommands(&program, &program, out)?;
    out.write_all(epilogue.as_bytes())
}

/// Writes the sections of all commands below `parent`.
///
/// A command that only groups others, and has no positional argument to describe, gets no section.
fn write_subcommands(program: &Command, parent: &Command, out: &mut dyn Write) -> io::Result<()> {
    for command in parent.get_subcommands() {
        if !command.has_subcommands() || command.get_positionals().next().is_some() {
            write_section(program, command, out)?;
        }
        write_subcommands(program, command, out)?;
    }
    Ok(())
}

/// Writes one command's synopsis, description and options, without the program's own options.
fn write_section(program: &Command, command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let hide_inherited = |arg: Arg| {
        let inherited = program
            .get_arguments()
            .any(|it| it.get_id() == arg.get_id());
        arg.hide(inherited)
    };
    let page = Man::new(
        command
            .clone()
            .mut_args(hide_inherited)
            .bin_name(invocation(command)),
    );
    let mut sections = Vec::new();
    page.render_synopsis_section(&mut sections)?;
    page.render_description_section(&mut sections)?;
    page.render_options_section(&mut sections)?;

    let title = command.get_bin_name().unwrap_or_default().to_uppercase();
    writeln!(out, ".SH \"{title}\"")?;
    // What would be sections on a page of the command's own become paragraphs.
    for line in String::from_utf8_lossy(&sections).lines() {
        let line = if line.starts_with(".SH") { ".PP" } else { line };
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// Returns the words that lead to a command, with its parents' arguments: `cxi-sim fault <NIC>
/// clear`.
fn invocation(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let words = usage.trim_start_matches("Usage:").split_whitespace();
    let parents = words.take_while(|&word| word != command.get_name());
    parents
        .chain([command.get_name()])
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the page of a program with a group `list`, and a group `fault` that has an argument.
    fn page() -> String {
        let fault = Command::new("fault").arg(Arg::new("NIC").required(true));
        let clear = Command::new("clear").arg(Arg::new("seed").long("seed"));
        let program = Command::new("tool")
            .arg(Arg::new("socket").long("socket").global(true))
            .subcommand(Command::new("list").subcommand(Command::new("all")))
            .subcommand(fault.subcommand(clear));
        let mut page = Vec::new();
        write(program, ".SH END\n", &mut page).unwrap();
        String::from_utf8(page).unwrap()
    }

    #[test]
    fn a_group_has_a_section_only_for_its_own_argument() {
        let page = page();
        let titles: Vec<_> = page
            .lines()
            .filter_map(|line| line.strip_prefix(".SH \""))
            .collect();
        assert_eq!(
            titles,
            ["TOOL LIST ALL\"", "TOOL FAULT\"", "TOOL FAULT CLEAR\""]
        );
        assert!(page.ends_with(".SH END\n"));
    }

    #[test]
    fn a_section_has_its_parents_arguments_and_no_global_option() {
        let page = page();
        let (_, section) = page.split_once("TOOL FAULT CLEAR").unwrap();
        assert!(section.contains("tool fault <NIC> clear"), "{section}");
        assert!(
            section.contains("seed") && !section.contains("socket"),
            "{section}"
        );
    }
}
