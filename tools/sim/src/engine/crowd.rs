// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Noticing that more threads want to run than there are cores.
//!
//! A thread that spins then keeps the one that it is waiting for off its core for a whole time slice.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::thread;

/// The time between looks at the host.
const INTERVAL: u64 = 1_000_000;
/// How many of the last 16 looks must agree for a verdict to be given, and for it to be kept.
const GIVE: u32 = 10;
const KEEP: u32 = 5;

#[derive(Default)]
struct Verdict {
    looks: u16,
    holds: bool,
}

impl Verdict {
    fn add(&mut self, look: bool) {
        self.looks = (self.looks << 1) | u16::from(look);
        self.holds = self.looks.count_ones() >= if self.holds { KEEP } else { GIVE };
    }
}

pub(super) struct Crowd {
    loadavg: Option<File>,
    cores: usize,
    next_look: u64,
    model_shares: Verdict,
    guests_share: Verdict,
}

impl Crowd {
    pub(super) fn new() -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            next_look: 0,
            model_shares: Verdict::default(),
            guests_share: Verdict::default(),
        }
    }

    /// Whether the polling thread lacks a core of its own.
    pub(super) fn model_shares(&self) -> bool {
        self.model_shares.holds
    }

    /// Looks at the host if it is time to. `parked` vCPUs would be running if they had not yielded.
    ///
    /// Returns whether the other threads outnumber the cores by themselves, if that has changed.
    #[inline]
    pub(super) fn update(&mut self, now: u64, parked: usize) -> Option<bool> {
        if now < self.next_look {
            return None;
        }
        self.next_look = now + INTERVAL;
        let threads = self
            .runnable()
            .map_or(self.cores + 1, |count| count + parked);
        let before = self.guests_share.holds;
        self.model_shares.add(threads > self.cores);
        self.guests_share.add(threads > self.cores + 1);
        (self.guests_share.holds != before).then_some(!before)
    }

    /// Returns the number of the host's threads that are running or ready to, this one among them.
    fn runnable(&self) -> Option<usize> {
        let mut text = [0; 128];
        let len = self.loadavg.as_ref()?.read_at(&mut text, 0).ok()?;
        let field = std::str::from_utf8(&text[..len]).ok()?.split(' ').nth(3)?;
        field.split('/').next()?.parse().ok()
    }
}
