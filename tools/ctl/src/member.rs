// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The members of a service, and how users, groups, network namespaces and cgroups are named.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{fmt, io, thread};

use anyhow::{anyhow, bail, ensure, Context, Result};
use nix::sched::{setns, CloneFlags};
use nix::sys::statfs::{statfs, CGROUP2_SUPER_MAGIC};
use nix::unistd::{Group, User};

use crate::abi;

/// One member of a service: a user, a Unix group, a network namespace, a cgroup, or everyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    kind: abi::cxiverbs_member_type,
    id: u64,
}

impl Member {
    pub const EVERYONE: Self = Self {
        kind: abi::CXIVERBS_MEMBER_EVERYONE,
        id: 0,
    };

    /// Returns the member that admits the processes of one user.
    pub fn user(uid: u32) -> Self {
        Self {
            kind: abi::CXIVERBS_MEMBER_UID,
            id: uid.into(),
        }
    }

    /// Returns the member that admits the processes in one Unix group.
    pub fn group(gid: u32) -> Self {
        Self {
            kind: abi::CXIVERBS_MEMBER_GID,
            id: gid.into(),
        }
    }

    /// Returns the member that admits the network namespace which `ip netns` calls `name`, or which
    /// is at that path.
    pub fn network_namespace(name: &str) -> Result<Self> {
        let path = Path::new(if name.contains('/') { "" } else { "/run/netns" }).join(name);
        let id = File::open(&path)
            .and_then(namespace_cookie)
            .with_context(|| format!("cannot enter the network namespace {}", path.display()))?;
        Ok(Self {
            kind: abi::CXIVERBS_MEMBER_NETNS,
            id,
        })
    }

    /// Returns the member that admits the processes in a cgroup, and in those below it.
    pub fn cgroup(cgroup: &Cgroup) -> Self {
        Self {
            kind: abi::CXIVERBS_MEMBER_CGROUP,
            id: cgroup.id,
        }
    }

    /// Reads a service's member as the kernel gives it.
    pub fn from_abi(member: &abi::cxiverbs_member) -> Self {
        Self {
            kind: member.type_,
            id: member.id,
        }
    }

    /// Converts to the ABI structure.
    pub fn to_abi(self) -> abi::cxiverbs_member {
        abi::cxiverbs_member {
            type_: self.kind,
            reserved: 0,
            id: self.id,
        }
    }

    /// Returns the name of its kind, as cxictl prints it.
    pub fn kind(self) -> &'static str {
        match self.kind {
            abi::CXIVERBS_MEMBER_EVERYONE => "everyone",
            abi::CXIVERBS_MEMBER_UID => "uid",
            abi::CXIVERBS_MEMBER_GID => "gid",
            abi::CXIVERBS_MEMBER_NETNS => "netns",
            abi::CXIVERBS_MEMBER_CGROUP => "cgroup",
            _ => "unknown",
        }
    }

    /// Returns the id of its user, Unix group, network namespace or cgroup. `EVERYONE` has none.
    pub fn id(self) -> Option<u64> {
        (self != Self::EVERYONE).then_some(self.id)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        self.id().map_or(Ok(()), |id| write!(f, ":{id}"))
    }
}

/// A control group of the unified hierarchy (cgroup v2).
pub struct Cgroup {
    pub directory: PathBuf,
    /// The inode number of its directory, which no later cgroup gets.
    id: u64,
}

impl Cgroup {
    /// Finds a cgroup by its directory, or by its path as `/proc/PID/cgroup` shows it.
    pub fn find(name: &str) -> Result<Self> {
        let path = name.strip_prefix("0::").unwrap_or(name);
        // An empty variable in a script must not admit the whole machine.
        ensure!(!path.is_empty(), "the name of a cgroup is missing");
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let below = mounts.map(|mount| mount.join(path.trim_start_matches('/')));
        let absolute = path.starts_with('/').then(|| PathBuf::from(path));
        let found = absolute.into_iter().chain(below).find_map(|directory| {
            let unified = statfs(&directory).ok()?.filesystem_type() == CGROUP2_SUPER_MAGIC;
            let id = directory
                .metadata()
                .ok()
                .filter(|it| unified && it.is_dir())?
                .ino();
            Some(Self { directory, id })
        });
        found.ok_or_else(|| {
            anyhow!(
                "there is no cgroup '{name}'; give its directory in a cgroup2 file system, or its \
                 path as in /proc/PID/cgroup"
            )
        })
    }
}

/// Parses a Unix user's number or name, and returns the user id.
pub fn parse_uid(text: &str) -> Result<u32> {
    parse_id(text, "user", |name| {
        Ok(User::from_name(name)?.map(|user| user.uid.as_raw()))
    })
}

/// Parses a Unix group's number or name, and returns the group id.
pub fn parse_gid(text: &str) -> Result<u32> {
    parse_id(text, "group", |name| {
        Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()))
    })
}

/// Parses a Unix user or group id, or looks a name up with `find`. `what` names the kind in errors.
fn parse_id(text: &str, what: &str, find: impl Fn(&str) -> Result<Option<u32>>) -> Result<u32> {
    let text = text.trim();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return find(text)?.ok_or_else(|| anyhow!("no {what} is called '{text}'"));
    }
    match text.parse() {
        Ok(id) if id != u32::MAX => Ok(id),
        _ => bail!("a {what}'s number is at most {}", u32::MAX - 1),
    }
}

/// Returns a network namespace's cookie: the kernel's id for it, which is never reused.
fn namespace_cookie(namespace: File) -> io::Result<u64> {
    // Only a socket in the namespace reveals the cookie, so a short-lived thread enters to make
    // one.
    let entering = thread::spawn(move || {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        UnixDatagram::unbound()
    });
    let socket = entering.join().expect("the thread does not panic")?;

    let mut cookie = 0u64;
    let mut size = size_of_val(&cookie) as libc::socklen_t;
    // SAFETY: The kernel writes at most `size` bytes to `cookie`, which has as many.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &mut size,
        )
    };
    nix::errno::Errno::result(status)?;
    Ok(cookie)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_and_groups() {
        assert_eq!(parse_uid(" 1000 ").unwrap(), 1000);
        assert_eq!(parse_uid("root").unwrap(), 0);
        assert_eq!(parse_gid("root").unwrap(), 0);
        for refused in ["", "-1", "4294967295", "4294967296", "no such user"] {
            assert!(parse_uid(refused).is_err(), "{refused:?}");
        }
    }
}
