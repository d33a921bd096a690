// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The files that back a guest's memory.
//!
//! Each is mapped once and whole. Behind an IOMMU a guest maps and unmaps single pages all the
//! time, and those then only refer to this mapping.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use vm_memory::{FileOffset, MmapRegion};

/// A file's device and inode numbers.
type FileId = (u64, u64);

/// The guest memory files that one QEMU has sent, and the model's mapping of each.
pub struct BackingFiles {
    /// QEMU's process, if the model can see it.
    qemu: Option<libc::pid_t>,
    mapped: Vec<(FileId, Weak<MmapRegion>)>,
    private: Vec<FileId>,
}

impl BackingFiles {
    /// Starts with no file, for the QEMU at the other end of `socket`.
    pub fn new(socket: &UnixStream) -> Self {
        Self {
            qemu: peer_process(socket),
            mapped: Vec::new(),
            private: Vec::new(),
        }
    }

    /// Returns a mapping of `file` that has `size` bytes at `offset`, or `None` if QEMU maps the
    /// file privately (`share=off`), so that it does not hold what the guest writes.
    pub fn region(
        &mut self,
        file: File,
        offset: u64,
        size: u64,
    ) -> io::Result<Option<Arc<MmapRegion>>> {
        let metadata = file.metadata()?;
        let end = offset
            .checked_add(size)
            .filter(|&end| end <= metadata.len());
        let end = end.ok_or_else(|| io::Error::other("it lies beyond the end of its file"))?;

        let id = (metadata.dev(), metadata.ino());
        let mut known = self
            .mapped
            .iter()
            .filter(|it| it.0 == id)
            .filter_map(|it| it.1.upgrade());
        if let Some(region) = known.find(|region| end <= region.size() as u64) {
            return Ok(Some(region));
        }
        if self.private.contains(&id) {
            return Ok(None);
        }
        if self.qemu.is_some_and(|qemu| maps_privately(qemu, id)) {
            self.private.push(id);
            return Ok(None);
        }
        let region = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
        let region = Arc::new(region.map_err(io::Error::other)?);
        self.mapped.retain(|it| it.1.strong_count() != 0);
        self.mapped.push((id, Arc::downgrade(&region)));
        Ok(Some(region))
    }
}

/// Returns the process at the other end of a socket, if it is in this PID namespace.
fn peer_process(socket: &UnixStream) -> Option<libc::pid_t> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: The kernel writes at most `size` bytes of `peer`. Both outlive the call.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            value,
            &mut size,
        )
    };
    Some(peer.pid).filter(|&pid| pid != 0)
}

/// Whether `/proc` shows that a process has a private, writable mapping of a file.
fn maps_privately(process: libc::pid_t, (device, inode): FileId) -> bool {
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let (major, minor) = (libc::major(device), libc::minor(device));
    let file = format!(" {major:02x}:{minor:02x} {inode} ");
    String::from_utf8_lossy(&maps)
        .lines()
        .any(|line| line.contains(" rw-p ") && line.contains(&file))
}
