// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Noticing that more threads want to run than there are cores.
//!
//! A thread that spins then keeps the vCPU that it is waiting for off its core for a whole time slice.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::thread;

/// The time between looks at the host.
const INTERVAL: u64 = 1_000_000;
/// The number of looks that count, and how many of them must find a crowd for it to be one.
const HISTORY: u32 = 16;
const ENTER: u32 = 8;
const LEAVE: u32 = 2;

pub(super) struct Crowd {
    loadavg: Option<File>,
    cores: usize,
    next_look: u64,
    /// A bit for each of the last looks.
    history: u32,
    crowded: bool,
}

impl Crowd {
    pub(super) fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            cores,
            next_look: 0,
            history: 0,
            crowded: false,
        }
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Looks at the host if it is time to, and returns the new verdict if that changes it.
    #[inline]
    pub(super) fn update(&mut self, now: u64) -> Option<bool> {
        if now < self.next_look {
            return None;
        }
        self.next_look = now + INTERVAL;
        let crowd = self.runnable().is_none_or(|runnable| runnable > self.cores);
        self.history = ((self.history << 1) | u32::from(crowd)) % (1 << HISTORY);
        let crowded = self.history.count_ones() >= if self.crowded { LEAVE } else { ENTER };
        (std::mem::replace(&mut self.crowded, crowded) != crowded).then_some(crowded)
    }

    /// Returns the number of the host's threads that are running or ready to, this one among them.
    fn runnable(&self) -> Option<usize> {
        let mut text = [0; 128];
        let len = self.loadavg.as_ref()?.read_at(&mut text, 0).ok()?;
        let field = std::str::from_utf8(&text[..len]).ok()?.split(' ').nth(3)?;
        field.split('/').next()?.parse().ok()
    }
}
