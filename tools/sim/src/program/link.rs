// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim link`: pulling a cable, impairing a link, and losing a chosen packet.

use std::num::NonZeroU64;

use crate::fabric::{Change, Fabric};
use crate::link::{units, Link, LinkSettings, PacketKind, ScriptedDrop, MAX_SCRIPTED_DROPS};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::{json, Value};

use super::names::LinkName;

/// The options whose values have a unit.
const OPTIONS_WITH_UNITS: [&str; 4] = ["--delay", "--rate", "--loss", "--corrupt"];

/// What to do to a link.
#[derive(Subcommand)]
pub enum Command {
    /// Pull a cable
    Down(LinkArgument),
    /// Put it back
    Up(LinkArgument),
    /// Impair both directions of a link; settings that are not named stay as they are
    Set {
        #[command(flatten)]
        link: LinkArgument,
        #[command(flatten)]
        changes: Changes,
    },
    /// Make a link perfect again, and cancel its drops
    Clear(LinkArgument),
    /// Lose one packet of a kind, in whichever direction it crosses the link
    Drop {
        #[command(flatten)]
        link: LinkArgument,
        /// The packets that count
        #[arg(ignore_case = true)]
        kind: PacketKind,
        /// Which of them from now, counting from 1
        #[arg(long, value_name = "N", default_value_t = 1)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        nth: u32,
    },
}

/// The argument that names a link.
#[derive(Args)]
pub struct LinkArgument {
    /// The number of the NIC that it leads to, or SWITCH/PORT with a switch's id, description or
    /// GUID
    #[arg(value_parser = LinkName::parse)]
    link: LinkName,
}

/// A rate, or `None` for no limit. The alias keeps `clap` from reading it as an optional value.
type Rate = Option<NonZeroU64>;

/// The options of `link set`.
#[derive(Args)]
#[command(group(ArgGroup::new("setting").required(true).multiple(true)))]
pub struct Changes {
    /// How long a packet takes to cross, up to 60s: 3ms, 250us
    #[arg(
        long,
        group = "setting",
        value_name = "TIME",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = units::parse_delay)]
    delay: Option<u64>,
    /// What it carries, headers included, from 1kbit to 10Tbit: 200mbit, 25Gbit, unlimited
    #[arg(long, group = "setting", allow_hyphen_values = true)]
    #[arg(value_parser = units::parse_rate)]
    rate: Option<Rate>,
    /// The share of packets that vanish: 0.5%
    #[arg(
        long,
        group = "setting",
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = units::parse_percentage)]
    loss: Option<f64>,
    /// The share of packets in which a bit is flipped: 0.5%
    #[arg(
        long,
        group = "setting",
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = units::parse_percentage)]
    corrupt: Option<f64>,
    /// The same seed picks the same packets, counting from this command; 1 at first
    #[arg(long, group = "setting", value_name = "N")]
    seed: Option<u64>,
}

/// Joins each value of `link set` to a unit that follows it as a word of its own, as in `3 ms`.
pub fn join_units<T: AsRef<std::ffi::OsStr> + From<String>>(
    words: impl IntoIterator<Item = T>,
) -> Vec<T> {
    let text = |word: &T| word.as_ref().to_string_lossy().into_owned();
    let mut joined: Vec<T> = Vec::new();
    for word in words {
        let mut before = joined.iter().rev().map(text);
        let (value, option) = (before.next().unwrap_or_default(), before.next());
        let has_option = OPTIONS_WITH_UNITS
            .iter()
            .any(|name| option.as_deref() == Some(name) || value.starts_with(&format!("{name}=")));
        let unit = text(&word);
        let is_unit = unit.starts_with(|first: char| first.is_alphabetic() || first == '%')
            && LinkName::parse(&unit).is_err();
        if has_option && is_unit && value.ends_with(|last: char| last.is_ascii_digit()) {
            joined.pop();
            joined.push(format!("{value} {unit}").into());
        } else {
            joined.push(word);
        }
    }
    joined
}

/// Returns the change that a `cxi-sim link` command asks for.
pub fn change(fabric: &Fabric, command: Command) -> Result<Change, String> {
    use Command::*;
    let (Down(link) | Up(link) | Clear(link) | Set { link, .. } | Drop { link, .. }) = &command;
    let port = link.link.resolve(fabric.subnet())?;
    Ok(match command {
        Down(_) => Change::Cable(port, false),
        Up(_) => Change::Cable(port, true),
        Clear(_) => Change::Clear(port),
        Set { changes, .. } => {
            let old = fabric.link(port).settings();
            let settings = LinkSettings {
                delay: changes.delay.unwrap_or(old.delay),
                rate: changes.rate.unwrap_or(old.rate),
                loss: changes.loss.unwrap_or(old.loss),
                corruption: changes.corrupt.unwrap_or(old.corruption),
                seed: changes.seed.unwrap_or(old.seed),
            };
            Change::Set(port, settings)
        }
        Drop { .. } if fabric.link(port).drops().len() >= MAX_SCRIPTED_DROPS => {
            return Err(format!(
                "the link has {MAX_SCRIPTED_DROPS} drops waiting already, which is the limit"
            ));
        }
        Drop { kind, nth, .. } => Change::Drop(port, ScriptedDrop { kind, nth }),
    })
}

/// Describes a link's settings and scripted drops, as [`describe`] does.
pub fn impairments(link: &Link) -> Vec<String> {
    match link.settings().is_clean() && link.drops().is_empty() {
        true => Vec::new(),
        false => describe(&collect(link)),
    }
}

/// Returns a link's settings and pending scripted drops, as the JSON of `status`.
pub fn collect(link: &Link) -> Value {
    let settings = link.settings();
    let drops = link.drops().iter().map(|drop| {
        let kind = drop.kind.to_possible_value();
        json!({"kind": kind.as_ref().map(|kind| kind.get_name()), "nth": drop.nth})
    });
    json!({
        "delay_ns": settings.delay,
        "rate_bits_per_second": settings.rate,
        "loss_percent": settings.loss,
        "corrupt_percent": settings.corruption,
        "seed": settings.seed,
        "drops": drops.collect::<Value>(),
    })
}

/// Describes the JSON from [`collect`] in phrases such as `delay 3ms`. A perfect link has none.
pub fn describe(link: &Value) -> Vec<String> {
    let number = |key: &str| link[key].as_u64().filter(|&number| number != 0);
    let share = |key: &str| link[key].as_f64().filter(|&percent| percent != 0.0);
    let (loss, corrupt) = (share("loss_percent"), share("corrupt_percent"));
    let settings = [
        number("delay_ns").map(|delay| format!("delay {}", units::show_delay(delay))),
        number("rate_bits_per_second").map(|rate| format!("rate {}", units::show_rate(rate))),
        loss.map(|percent| format!("loss {percent}%")),
        corrupt.map(|percent| format!("corrupt {percent}%")),
        loss.or(corrupt).map(|_| format!("seed {}", link["seed"])),
    ];
    let drops = link["drops"].as_array().into_iter().flatten().map(|drop| {
        let kind = drop["kind"].as_str().unwrap_or_default();
        format!("drop {kind} number {}", drop["nth"])
    });
    settings.into_iter().flatten().chain(drops).collect()
}
