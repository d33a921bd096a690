// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The members of a service, and how users, groups and network namespaces are named.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{fmt, io, thread};

use anyhow::{anyhow, bail, Context, Result};
use nix::sched::{setns, CloneFlags};
use nix::unistd::{Group, User};

use crate::abi;

/// One member of a service: a user, a Unix group, a network namespace, or everyone.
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

    /// Reads a service's member as the kernel gives it: a user, a group, a network namespace or
    /// everyone.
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
            _ => "unknown",
        }
    }

    /// Returns the id of its user, Unix group or network namespace. `EVERYONE` has none.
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
