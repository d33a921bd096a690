// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxictl run`: holds a service for as long as a command runs.
//!
//! Only cxictl has the contexts that hold the service, so the kernel lets go of it however cxictl
//! ends, and the command can neither prolong nor manage it.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{kill, signal, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Gid, Pid, Uid, User};

use crate::cli::Run;
use crate::manager::ServiceManager;
use crate::member::{Cgroup, Member};
use crate::nic::Nic;
use crate::output::join;
use crate::vni::VniList;

/// The exit status when cxictl itself fails. This and the next two are as in `env` and `timeout`.
pub const FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The Unix group of a user who is not in the user database.
const NO_GROUP: Gid = Gid::from_raw(65534);

const FORWARDED: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// Does `cxictl run`: creates a service that lasts while the command runs, names it in the
/// command's `SLINGSHOT_*` variables, and returns the status to exit with.
pub fn run(nics: &[Nic], args: &Run) -> Result<u8> {
    let uid = args.uid.map_or(Uid::effective(), Uid::from_raw);
    let cgroup = args.cgroup.as_deref().map(Cgroup::find).transpose()?;
    let mut spec = args.service_options.spec()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);

    // The variable names the default VNI, so the order need not keep runs from sharing a service.
    let typed = spec.vnis.clone();
    spec.vnis = typed.sorted();
    spec.members.insert(
        cgroup
            .as_ref()
            .map_or(Member::user(uid.as_raw()), Member::cgroup),
    );
    spec.held = true;
    let manager = ServiceManager::open(nics)?;
    let ids = manager.create(&mut spec, true)?;
    let vnis = VniList::new(typed.iter().chain(spec.vnis.iter()));
    command.env("SLINGSHOT_VNIS", vnis.to_string());
    command.env(
        "SLINGSHOT_DEVICES",
        join(nics.iter().map(|nic| &nic.slingshot_name)),
    );
    command.env("SLINGSHOT_SVC_IDS", join(ids));

    if let Some(cgroup) = cgroup {
        enter_cgroup(&mut command, &cgroup)?;
    }
    if uid != Uid::effective() {
        become_user(&mut command, uid)?;
    }
    let signals = redirect_signals(&mut command)?;
    match command.spawn() {
        Ok(child) => supervise(child, &signals),
        Err(error) => {
            eprintln!(
                "cxictl: cannot run {:?} as user {uid}: {error}",
                args.command[0]
            );
            Ok(if error.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            })
        }
    }
}

/// Makes the command run in `cgroup`.
fn enter_cgroup(command: &mut Command, cgroup: &Cgroup) -> Result<()> {
    let path = cgroup.directory.join("cgroup.procs");
    let file = File::options().write(true).open(&path);
    let mut file = file.with_context(|| format!("cannot write to {}", path.display()))?;
    // SAFETY: The closure only makes a system call.
    unsafe { command.pre_exec(move || file.write_all(b"0")) };
    Ok(())
}

/// Makes the command run as `uid`, with that user's Unix groups and none of the caller's. Also sets
/// `HOME`, `USER` and `LOGNAME`, if the user is in the user database.
fn become_user(command: &mut Command, uid: Uid) -> Result<()> {
    let (gid, groups) = match User::from_uid(uid).context("cannot read the user database")? {
        Some(user) => {
            command
                .env("HOME", &user.dir)
                .env("USER", &user.name)
                .env("LOGNAME", &user.name);
            (
                user.gid,
                unistd::getgrouplist(&CString::new(user.name)?, user.gid)?,
            )
        }
        None => (NO_GROUP, Vec::new()),
    };
    let switch = move || {
        unistd::setgroups(&groups)?;
        unistd::setresgid(gid, gid, gid)?;
        Ok(unistd::setresuid(uid, uid, uid)?)
    };
    // SAFETY: The closure only makes system calls.
    unsafe { command.pre_exec(switch) };
    Ok(())
}

/// Redirects signals to the returned signalfd, and makes the command die with cxictl.
///
/// A change of user clears the parent-death signal, so this comes after [`become_user`].
fn redirect_signals(command: &mut Command) -> Result<SignalFd> {
    // SAFETY: No handler is installed. An inherited SIG_IGN would discard the command's status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let taken = SigSet::from_iter(FORWARDED) | Signal::SIGCHLD;
    let inherited = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;

    let parent = Pid::this();
    let prepare = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() != parent {
            return Err(Errno::ESRCH.into());
        }
        Ok(inherited.thread_set_mask()?)
    };
    // SAFETY: The closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC)?)
}

/// Forwards signals to the command until it ends, and returns the status to exit with.
fn supervise(mut child: Child, signals: &SignalFd) -> Result<u8> {
    let pid = Pid::from_raw(child.id().try_into()?);
    let leads_session = unistd::getsid(None)? == Pid::this();
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(FAILED));
        }
        let Some(received) = signals.read_signal()? else {
            continue;
        };
        let signal = Signal::try_from(i32::try_from(received.ssi_signo)?)?;

        // A terminal signals the whole process group, except that it tells only the session's
        // leader of a hang-up.
        let has_it =
            received.ssi_code == libc::SI_KERNEL && !(signal == Signal::SIGHUP && leads_session);
        if FORWARDED.contains(&signal) && !has_it {
            // A command that cannot be signalled is still to be waited for.
            let _ = kill(pid, signal);
        }
    }
}
