// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Keeping a NIC to one guest at a time.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

/// How long a guest that connects may wait for the last one to go.
pub const HANDOVER: Duration = Duration::from_secs(1);

/// Who has the NIC. While it is taken, only `turn_away` accepts connections.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Seat {
    taken: bool,
    guests: u64,
}

impl Seat {
    /// Records that a new guest has the NIC.
    pub fn take(&mut self) {
        self.taken = true;
        self.guests += 1;
    }

    /// Records that the guest has gone.
    pub fn leave(&mut self) {
        self.taken = false;
    }
}

/// Refuses a guest that connects while another has the NIC, and would otherwise wait unanswered.
pub fn turn_away(nic: usize, listener: &UnixListener, seat: &Mutex<Seat>) {
    let waiting = |timeout| {
        let mut poll = libc::pollfd {
            fd: listener.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: `poll` is one initialised entry.
        unsafe { libc::poll(&mut poll, 1, timeout) > 0 }
    };
    loop {
        waiting(-1);
        let before = *seat.lock().unwrap();
        thread::sleep(HANDOVER);
        let seat = seat.lock().unwrap();
        if seat.taken && *seat == before && waiting(0) {
            cxi_sim::report(format_args!(
                "nic{nic} is in use: refusing a second guest; give each its own NIC"
            ));
            drop(listener.accept());
        }
    }
}
