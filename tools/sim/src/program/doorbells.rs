// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The memory of a NIC's BAR2, which the model shares with the guest's QEMU.

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::Arc;

use crate::proto::regs::BAR2_SIZE;
use vm_memory::{FileOffset, MmapRegion};

/// Creates the memfd behind BAR2, and maps it. It is sealed, so that no QEMU can shrink it.
pub fn create() -> io::Result<Arc<MmapRegion>> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: The name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"cxi-doorbells".as_ptr(), flags) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The descriptor is open, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(BAR2_SIZE as u64)?;
    // SAFETY: This command takes an integer.
    if unsafe { libc::fcntl(descriptor, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) } < 0 {
        return Err(io::Error::last_os_error());
    }
    MmapRegion::from_file(FileOffset::new(file, 0), BAR2_SIZE)
        .map(Arc::new)
        .map_err(io::Error::other)
}
