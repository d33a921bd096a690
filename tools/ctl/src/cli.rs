// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The command line. The help, the manual page and the completions are all made from this.

use std::ffi::OsString;

use anyhow::{bail, ensure, Result};
use clap::builder::{EnumValueParser, StringValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueHint};

use crate::abi;
use crate::input::{IdList, Trimmed};
use crate::member::{parse_gid, parse_uid, Cgroup, Member};
use crate::service::{ServiceSpec, TrafficClass, RESOURCES};
use crate::vni::{VniChoice, VniList, AUTO_STANDS_ALONE};

/// Manages the services that keep jobs on a CXI NIC apart
///
/// A service grants VNIs, traffic classes and resources to its members. Traffic never crosses from
/// one VNI to another. Changing services needs CAP_NET_ADMIN; without it, cxictl shows the services
/// of which the caller is a member.
#[derive(Parser)]
#[command(name = "cxictl", version)]
pub struct Cli {
    /// The NICs to act on, as cxi_0, cxi0 or a PCI address [default: all]
    #[arg(short, long, global = true, value_name = "NIC", value_delimiter = ',')]
    pub device: Vec<String>,

    #[command(subcommand)]
    pub command: Command,
}

/// The subcommands of `cxictl`.
#[derive(Subcommand)]
pub enum Command {
    /// Create, inspect and revoke services
    Service {
        #[command(flatten)]
        format: Format,
        #[command(subcommand)]
        command: ServiceCommand,
    },
    /// Run a command in a service that lasts as long as the run
    ///
    /// The command gets SLINGSHOT_VNIS, SLINGSHOT_DEVICES and SLINGSHOT_SVC_IDS. Runs with the
    /// same VNIs, user, classes and limits share one service, which goes when the last of them
    /// ends; a run with '--vni auto' has its own. Signals sent to cxictl are passed on, and if
    /// cxictl is killed, so is the command.
    ///
    /// The exit status is the command's, or 128 plus the signal that ended it. It is 125 if cxictl
    /// fails, 126 if the command cannot be executed and 127 if it is not found.
    Run(Run),
    /// Show each NIC's identity, port and limits
    Info(Format),
    /// Show each NIC's counters of traffic, refusals and resources in use
    Counters(Format),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Manpage,
}

/// The option that chooses between text and JSON.
#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// The subcommands of `cxictl service`.
#[derive(Subcommand)]
pub enum ServiceCommand {
    /// Create a service, which stays until it is deleted, and print its id
    ///
    /// If the NICs give it different ids, they are printed as a list, which the other commands
    /// take.
    Create(Create),
    /// List the services
    List,
    /// Show a service, with its limits, what it has in use, and its counters
    Show(Ids),
    /// Show each service's bytes and refusals
    Counters,
    /// Change a service's limits, also while jobs run in it
    ///
    /// Limits that are not named stay as they are, and 'unlimited' removes one. What is in use
    /// beyond a new limit stays, and the service gets no more until it is below it.
    Set(Set),
    /// Let a service admit its members again
    Enable(Ids),
    /// Revoke a service: its traffic stops, and it admits nobody until it is enabled
    Disable(Ids),
    /// Revoke a service and remove it
    Delete(Ids),
}

/// The argument of the commands that act on an existing service.
#[derive(Args)]
pub struct Ids {
    /// The service's id, or its id on each NIC, as in 2,3
    #[arg(value_name = "ID", value_parser = IdList::parser(|id| Ok(id.parse()?)))]
    pub ids: IdList,
}

/// The arguments of `cxictl service set`.
#[derive(Args)]
#[command(mut_group("limits", |group| group.required(true)))]
pub struct Set {
    #[command(flatten)]
    pub ids: Ids,
    #[command(flatten)]
    pub limits: LimitOptions,
}

/// The arguments of `cxictl service create`.
#[derive(Args)]
#[command(group(ArgGroup::new("members").required(true).multiple(true)))]
pub struct Create {
    #[command(flatten)]
    service_options: ServiceOptions,
    /// Admit these users, by number or name
    #[arg(long, group = "members", value_name = "USER", value_parser = IdList::parser(parse_uid))]
    uid: Vec<IdList>,
    /// Admit the members of these groups, by number or name
    #[arg(long, group = "members", value_name = "GROUP", value_parser = IdList::parser(parse_gid))]
    gid: Vec<IdList>,
    /// Admit a network namespace, by its name in 'ip netns' or a path such as /proc/PID/ns/net
    #[arg(long, group = "members", value_name = "NAMESPACE", value_parser = Trimmed(StringValueParser::new()))]
    netns: Vec<String>,
    /// Admit a cgroup and those below it, by its directory or its path in /proc/PID/cgroup
    #[arg(long, group = "members", value_name = "CGROUP", value_parser = Trimmed(StringValueParser::new()))]
    cgroup: Vec<String>,
    /// Admit every process
    #[arg(long, group = "members")]
    everyone: bool,
    /// Leave the service disabled
    #[arg(long)]
    pub disabled: bool,
}

impl Create {
    /// Returns the service that the arguments describe, with its members.
    pub fn spec(&self) -> Result<ServiceSpec> {
        let mut spec = self.service_options.spec()?;
        let users = self.uid.iter().flat_map(|list| &list.0);
        spec.members.extend(users.copied().map(Member::user));
        let groups = self.gid.iter().flat_map(|list| &list.0);
        spec.members.extend(groups.copied().map(Member::group));
        spec.members
            .extend(self.everyone.then_some(Member::EVERYONE));
        for name in &self.netns {
            spec.members.insert(Member::network_namespace(name)?);
        }
        for name in &self.cgroup {
            spec.members.insert(Member::cgroup(&Cgroup::find(name)?));
        }
        Ok(spec)
    }
}

/// The arguments of `cxictl run`.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub service_options: ServiceOptions,
    /// Admit this user, by number or name, and run the command as that user [default: the caller]
    #[arg(long, value_name = "USER", value_parser = parse_uid, value_hint = ValueHint::Username)]
    pub uid: Option<u32>,
    /// Run the command in this cgroup, and admit that in place of the user
    #[arg(long, value_name = "CGROUP", value_parser = Trimmed(StringValueParser::new()))]
    pub cgroup: Option<String>,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD", value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

/// Parses the value of a `--max-*` option. It cannot be 0, which is the result for `unlimited`.
fn parse_limit(text: &str) -> Result<u32> {
    match text.trim().parse() {
        Ok(limit @ 1..) => Ok(limit),
        _ if text.trim().eq_ignore_ascii_case("unlimited") => Ok(0),
        _ => bail!(
            "a limit is 'unlimited', or from 1 to {} in plain digits",
            u32::MAX
        ),
    }
}

/// The options that `service create` and `run` share: VNIs, traffic classes and limits.
#[derive(Args)]
#[group(skip)]
pub struct ServiceOptions {
    /// The VNIs, from 1 to 65535, as in 42, 0x2a or 42-45,50. The first is the default. 'auto' is
    /// the lowest that no service on this machine's selected NICs has
    #[arg(long, required = true, value_name = "VNIS")]
    vni: Vec<VniChoice>,
    /// Allow VNIs that other services have, so that their jobs and this one reach each other
    #[arg(long)]
    share_vni: bool,
    /// The traffic classes
    #[arg(
        long,
        value_name = "CLASS",
        value_delimiter = ',',
        value_parser = Trimmed(EnumValueParser::<TrafficClass>::new()),
        ignore_case = true,
        default_value = "best-effort"
    )]
    tc: Vec<TrafficClass>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl ServiceOptions {
    /// Returns the service that the options describe, with no member yet. For `--vni auto` it has
    /// no VNI either.
    pub fn spec(&self) -> Result<ServiceSpec> {
        let is_auto = self.vni.contains(&VniChoice::Auto);
        ensure!(!is_auto || self.vni.len() == 1, AUTO_STANDS_ALONE);
        ensure!(
            !(is_auto && self.share_vni),
            "'auto' chooses a VNI that no other service has, so --share-vni does not go with it"
        );
        let lists = self.vni.iter().filter_map(|choice| match choice {
            VniChoice::Auto => None,
            VniChoice::List(list) => Some(list),
        });
        Ok(ServiceSpec {
            vnis: VniList::new(lists.flat_map(VniList::iter)),
            classes: self.tc.iter().copied().collect(),
            shares_vnis: self.share_vni,
            limits: self.limits.to_abi().limits,
            ..Default::default()
        })
    }
}

/// The options that limit a service's resources. 0 stands for `unlimited`.
#[derive(Args)]
#[group(id = "limits")]
pub struct LimitOptions {
    /// The most open contexts and LNIs
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_contexts: Option<u32>,
    /// The most PDs, XRC domains and PIDs
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_domains: Option<u32>,
    /// The most portal table entries: one for each QP and SRQ, and those of libcxi
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_ptes: Option<u32>,
    /// The most command queues: up to two for each QP, one for each SRQ, and those of libcxi
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_cmdqs: Option<u32>,
    /// The most event queues: one for each CQ, and those of libcxi
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_eqs: Option<u32>,
    /// The most list entries: the receives that QPs and SRQs have room for, and what libcxi's PTEs hold
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_les: Option<u32>,
    /// The most memory regions, windows and mappings
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_mrs: Option<u32>,
    /// The most command queues that transmit
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_txqs: Option<u32>,
    /// The most command queues of targets
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_tgqs: Option<u32>,
    /// The most counting events
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_cts: Option<u32>,
    /// The most triggered operations
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_tles: Option<u32>,
    /// The most device memory, in pages of 4 KiB
    #[arg(long, value_name = "N", value_parser = parse_limit)]
    max_dm_pages: Option<u32>,
}

impl LimitOptions {
    /// Returns the limits that were given, and the mask of those.
    pub fn to_abi(&self) -> abi::cxiverbs_service_limits {
        let given: [_; RESOURCES.len()] = [
            self.max_contexts,
            self.max_domains,
            self.max_ptes,
            self.max_cmdqs,
            self.max_eqs,
            self.max_les,
            self.max_mrs,
            self.max_txqs,
            self.max_tgqs,
            self.max_cts,
            self.max_tles,
            self.max_dm_pages,
        ];
        let mut raw = abi::cxiverbs_service_limits::default();
        for ((_, index), limit) in RESOURCES.into_iter().zip(given) {
            raw.mask |= u32::from(limit.is_some()) << index;
            raw.limits[index] = limit.unwrap_or(0);
        }
        raw
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// Parses the options of `service create`. A tilde stands for a space within an argument.
    fn create(options: &str) -> Result<ServiceSpec> {
        let line = format!("cxictl service create {options}");
        match Cli::try_parse_from(line.split(' ').map(|word| word.replace('~', " ")))?.command {
            Command::Service {
                command: ServiceCommand::Create(create),
                ..
            } => create.spec(),
            _ => unreachable!(),
        }
    }

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn options_add_up() {
        let spec = create("--vni 50 --vni 0x2a-43 --uid 7,root --gid 8 --tc LOW_LATENCY,bulk-data")
            .unwrap();
        assert_eq!(spec.vnis.to_string(), "50,42-43");
        assert_eq!(
            spec.members,
            [Member::user(0), Member::user(7), Member::group(8)].into()
        );
        assert_eq!(
            spec.classes,
            [TrafficClass::LowLatency, TrafficClass::BulkData].into()
        );
    }

    #[test]
    fn white_space_around_a_value_is_ignored() {
        let clean = "--vni 42,43 --uid 7,root --gid 8,9 --tc low-latency,bulk-data --max-mrs 5";
        let typed = "--vni ~42,~43\r --uid 7~,~root\r --gid 8,\t9\r\n \
                     --tc ~Low-Latency,~bulk-data\r --max-mrs ~5\r";
        assert_eq!(create(typed).unwrap(), create(clean).unwrap());

        let cli = Cli::try_parse_from(["cxictl", "service", "show", " 2, 3\r"]).unwrap();
        assert!(matches!(cli.command, Command::Service {
            command: ServiceCommand::Show(Ids { ids }), ..
        } if ids.0 == [2, 3]));
    }

    #[test]
    fn a_thousands_separator_admits_nobody() {
        for members in ["--uid 1,000", "--uid 7,100,000\r", "--gid 1,001"] {
            let error = create(&format!("--vni 42 {members}")).unwrap_err();
            assert!(error.to_string().contains("may be one number"), "{error}");
        }
    }

    #[test]
    fn each_limit_lands_in_its_place() {
        for (name, index) in RESOURCES {
            let name = name.replace('_', "-");
            let limits = create(&format!("--vni 42 --everyone --max-{name} 5"))
                .unwrap()
                .limits;
            assert_eq!(
                (limits[index], limits.iter().sum::<u32>()),
                (5, 5),
                "{name}"
            );
        }
    }

    #[test]
    fn auto_stands_alone() {
        assert_eq!(
            create("--vni ~Auto\r --everyone").unwrap().vnis,
            VniList::default()
        );
        for vnis in ["auto,42", "42~auto", "auto --vni 42", "auto --share-vni"] {
            let error = create(&format!("--vni {vnis} --everyone")).unwrap_err();
            assert!(error.to_string().contains("'auto' chooses"), "{error}");
        }
    }

    #[test]
    fn set_changes_only_the_limits_that_it_names() {
        let set = |options: &str| {
            let line = format!("cxictl service set 2{options}");
            match Cli::try_parse_from(line.split(' ')).ok()?.command {
                Command::Service {
                    command: ServiceCommand::Set(set),
                    ..
                } => Some(set.limits.to_abi()),
                _ => unreachable!(),
            }
        };
        let raw = set(" --max-les 300 --max-ptes Unlimited").unwrap();
        assert_eq!((raw.mask, raw.limits[2], raw.limits[5]), (0b100100, 0, 300));
        assert!(set("").is_none() && set(" --max-les 0").is_none());
    }

    #[test]
    fn nothing_is_granted_by_omission() {
        for options in ["--vni 42", "--uid 1000", "--vni 42 --everyone --max-mrs 0"] {
            assert!(create(options).is_err(), "{options}");
        }
    }
}
