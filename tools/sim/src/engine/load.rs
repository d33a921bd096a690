// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Detects that the host is oversubscribed: more threads want to run than there are cores.
//!
//! A thread that spins then keeps the one that it is waiting for off its core for a whole time
//! slice.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::thread;

/// The time between two samples of the host's load, in nanoseconds.
const SAMPLE_INTERVAL: u64 = 1_000_000;
/// How many of the last 16 samples must be true for a [`Hysteresis`] to become active.
const SET_THRESHOLD: u32 = 10;
/// How many of them must be true for it to stay active.
const HOLD_THRESHOLD: u32 = 5;

/// Smooths a noisy series of true or false samples into a flag that seldom changes.
#[derive(Default)]
struct Hysteresis {
    /// The last 16 samples, the newest in bit 0.
    samples: u16,
    active: bool,
}

impl Hysteresis {
    /// Records a sample and updates the flag.
    fn add(&mut self, sample: bool) {
        self.samples = (self.samples << 1) | u16::from(sample);
        self.active = self.samples.count_ones()
            >= if self.active {
                HOLD_THRESHOLD
            } else {
                SET_THRESHOLD
            };
    }
}

/// Samples `/proc/loadavg` to tell whether spinning would take a core from a thread that needs it.
pub(super) struct LoadMonitor {
    loadavg: Option<File>,
    cores: usize,
    next_sample: u64,
    /// The runnable threads outnumber the cores.
    model_oversubscribed: Hysteresis,
    /// They do so even without the polling thread.
    guests_oversubscribed: Hysteresis,
}

impl LoadMonitor {
    pub(super) fn new() -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            next_sample: 0,
            model_oversubscribed: Hysteresis::default(),
            guests_oversubscribed: Hysteresis::default(),
        }
    }

    /// Whether the polling thread lacks a core of its own.
    pub(super) fn model_oversubscribed(&self) -> bool {
        self.model_oversubscribed.active
    }

    /// Samples the host's load if that is due. `parked` vCPUs, which wait after a write to `YIELD`,
    /// count as runnable.
    ///
    /// Returns whether the other threads outnumber the cores by themselves, if that has changed.
    #[inline]
    pub(super) fn update(&mut self, now: u64, parked: usize) -> Option<bool> {
        if now < self.next_sample {
            return None;
        }
        self.next_sample = now + SAMPLE_INTERVAL;
        let threads = self
            .runnable_threads()
            .map_or(self.cores + 1, |count| count + parked);
        let before = self.guests_oversubscribed.active;
        self.model_oversubscribed.add(threads > self.cores);
        self.guests_oversubscribed.add(threads > self.cores + 1);
        (self.guests_oversubscribed.active != before).then_some(!before)
    }

    /// Returns the number of the host's threads that are running or ready to, this one among them.
    fn runnable_threads(&self) -> Option<usize> {
        let mut text = [0; 128];
        let len = self.loadavg.as_ref()?.read_at(&mut text, 0).ok()?;
        let field = std::str::from_utf8(&text[..len]).ok()?.split(' ').nth(3)?;
        field.split('/').next()?.parse().ok()
    }
}
