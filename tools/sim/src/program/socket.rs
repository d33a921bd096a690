// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The sockets' files: making them where nothing else lives, and removing them at the end.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use super::context;

/// The sockets that this process has made. Dropping it removes them.
#[derive(Default)]
pub struct Sockets(Vec<PathBuf>);

impl Sockets {
    /// Listens at `path`, replacing a socket that nothing listens on, but nothing else.
    pub fn bind(&mut self, path: &Path) -> io::Result<UnixListener> {
        let listener = self
            .check_unused(path)
            .and_then(|()| remove_stale_socket(path))
            .and_then(|()| UnixListener::bind(path))
            .map_err(context(format!("cannot listen on {}", path.display())))?;
        self.0.push(path.into());
        Ok(listener)
    }

    /// Fails if `path` is a socket that this process has made already.
    fn check_unused(&self, path: &Path) -> io::Result<()> {
        let resolved = path.canonicalize().ok();
        if resolved.is_some() && self.0.iter().any(|own| own.canonicalize().ok() == resolved) {
            return Err(io::Error::other("it is the socket of one of the NICs"));
        }
        Ok(())
    }

    /// Removes the sockets' files.
    pub fn remove(&self) {
        // Someone may have removed them already.
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Removes a socket at `path` that nothing listens on. Fails if anything else is there.
fn remove_stale_socket(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(());
    };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("it exists and is not a socket"));
    }
    // A live stream socket rejects a datagram socket for its type, and its owner sees nothing.
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            crate::report(format_args!(
                "replacing {}, which is stale: nothing listens on it",
                path.display()
            ));
            fs::remove_file(path)
        }
        Err(error) if error.raw_os_error() != Some(libc::EPROTOTYPE) => Err(error),
        _ => Err(io::Error::other(
            "it is in use, perhaps by another cxi-sim; choose another --dir",
        )),
    }
}
