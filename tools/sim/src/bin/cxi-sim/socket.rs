// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The sockets' files: making them where nothing else lives, and removing them at the end.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::{fs, panic, process};

use crate::context;

/// The sockets that this process has made. Dropping it removes them.
#[derive(Default)]
pub struct Sockets(Vec<PathBuf>);

impl Sockets {
    /// Listens at `path`, replacing a socket that nothing listens on, but nothing else.
    pub fn bind(&mut self, path: &Path) -> io::Result<UnixListener> {
        let listener = clear(path)
            .and_then(|()| UnixListener::bind(path))
            .map_err(context(format!("cannot listen on {}", path.display())))?;
        self.0.push(path.into());
        Ok(listener)
    }

    /// Makes a panic in any thread remove the sockets and end the process.
    pub fn remove_on_panic(&self) {
        let (paths, report) = (self.0.clone(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            drop(Self(paths.clone()));
            process::abort();
        }));
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        // Someone may have removed them already.
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

fn clear(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(());
    };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("it exists and is not a socket"));
    }
    // A live stream socket rejects a datagram socket for its type, and its owner sees nothing.
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            cxi_sim::report(format_args!(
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
