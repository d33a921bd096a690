// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The manual page, made from the command line's definition, with a section for each command.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;

/// Writes the page.
pub fn render(command: Command, page: &mut Vec<u8>) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_description_section(page)?;
    man.render_options_section(page)?;
    writeln!(page, ".SH COMMANDS")?;
    command
        .get_subcommands()
        .try_for_each(|command| describe(command, page))?;
    writeln!(
        page,
        ".SH SEE ALSO\n.BR cxictl (1),\n.BR qemu (1),\n.BR opensm (8)"
    )
}

fn describe(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let usage = command.clone().render_usage().to_string();
    writeln!(page, ".SS {}", escape(usage.trim_start_matches("Usage: ")))?;
    if let Some(about) = command.get_long_about().or(command.get_about()) {
        writeln!(page, "{}", escape(&about.to_string()))?;
    }
    for argument in command
        .get_arguments()
        .filter(|it| !it.is_global_set() && it.get_id() != "help")
    {
        let help = argument
            .get_long_help()
            .or(argument.get_help())
            .cloned()
            .unwrap_or_default();
        writeln!(
            page,
            ".TP\n.B {}\n{}",
            escape(&argument.to_string()),
            escape(&help.to_string())
        )?;
    }
    command
        .get_subcommands()
        .try_for_each(|command| describe(command, page))
}

fn escape(text: &str) -> String {
    text.replace('-', "\\-")
}
