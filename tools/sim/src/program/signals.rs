// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The signals that end a command, which one thread waits for.

use std::io;

use vmm_sys_util::signal;

use super::context;

const ENDING_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Blocks `ENDING_SIGNALS`. Threads that start later inherit that, so they reach only [`wait`].
pub fn block() -> io::Result<()> {
    for number in ENDING_SIGNALS {
        match signal::block_signal(number) {
            Ok(()) | Err(signal::Error::SignalAlreadyBlocked(_)) => {}
            Err(error) => return Err(context("cannot block signals")(error)),
        }
    }
    Ok(())
}

/// Waits for SIGHUP, SIGINT, SIGQUIT or SIGTERM.
pub fn wait() -> io::Result<()> {
    let signals = signal::create_sigset(&ENDING_SIGNALS)?;
    let mut number = 0;
    // SAFETY: Both pointers are to initialised variables that outlive the call.
    match unsafe { libc::sigwait(&signals, &mut number) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
