// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Compares the number of the host's threads that want to run with the number of its cores.
//!
//! When there are more, a thread that spins keeps the one that it is waiting for off its core for a
//! whole time slice.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::thread;

/// The time between two samples of the host's load, in nanoseconds.
const SAMPLE_INTERVAL: u64 = 1_000_000;
/// The same while no recent sample has found too many threads. Each holds up requests for some µs.
const CALM_INTERVAL: u64 = 4_000_000;

/// Smooths a noisy series of true or false samples into a flag that seldom changes. It takes `SET`
/// true ones of the last 16 to become active, and `HOLD` to stay so.
#[derive(Default)]
struct Hysteresis<const SET: u32, const HOLD: u32> {
    /// The last 16 samples, the newest in bit 0.
    samples: u16,
    active: bool,
}

impl<const SET: u32, const HOLD: u32> Hysteresis<SET, HOLD> {
    /// Records a sample and updates the flag.
    fn add(&mut self, sample: bool) {
        self.samples = (self.samples << 1) | u16::from(sample);
        self.active = self.samples.count_ones() >= if self.active { HOLD } else { SET };
    }
}

/// Samples `/proc/loadavg` to tell whether spinning would take a core from a thread that needs it.
pub(super) struct LoadMonitor {
    loadavg: Option<File>,
    cores: usize,
    next_sample: u64,
    /// The runnable threads outnumber the cores.
    model_oversubscribed: Hysteresis<10, 5>,
    /// They do so even without the polling thread. A vCPU that yields because of this wakes several
    /// threads for a moment, so nearly every sample must agree, or it would keep itself true.
    guests_oversubscribed: Hysteresis<14, 12>,
    /// A core is left over for the copy thread.
    spare_core: Hysteresis<16, 14>,
}

impl LoadMonitor {
    pub(super) fn new() -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            next_sample: 0,
            model_oversubscribed: Hysteresis::default(),
            guests_oversubscribed: Hysteresis::default(),
            spare_core: Hysteresis::default(),
        }
    }

    /// Whether the polling thread lacks a core of its own.
    pub(super) fn model_oversubscribed(&self) -> bool {
        self.model_oversubscribed.active
    }

    /// Whether the other threads outnumber the cores by themselves.
    pub(super) fn guests_oversubscribed(&self) -> bool {
        self.guests_oversubscribed.active
    }

    /// Whether the copy thread can run without taking a core from another.
    pub(super) fn has_spare_core(&self) -> bool {
        self.spare_core.active
    }

    /// Whether it is time for [`Self::sample`].
    pub(super) fn is_due(&self, now: u64) -> bool {
        now >= self.next_sample
    }

    /// Samples the host's load. `parked` vCPUs, which wait after a write to `YIELD`, count as
    /// runnable.
    ///
    /// Returns whether the other threads outnumber the cores by themselves, if that has changed.
    pub(super) fn sample(&mut self, now: u64, parked: usize) -> Option<bool> {
        let threads = self.runnable_threads();
        let change = self.record(threads.map_or(self.cores + 1, |count| count + parked));
        let is_calm = self.model_oversubscribed.samples == 0;
        self.next_sample = now
            + if is_calm {
                CALM_INTERVAL
            } else {
                SAMPLE_INTERVAL
            };
        change
    }

    /// Does [`Self::sample`] with the number of `threads` that want to run.
    fn record(&mut self, threads: usize) -> Option<bool> {
        let before = self.guests_oversubscribed.active;
        self.model_oversubscribed.add(threads > self.cores);
        self.guests_oversubscribed.add(threads > self.cores + 1);
        // While the copy thread works it is among them. It needs a core beside the polling thread's
        // and one that is kept for a guest that wakes.
        let needed = threads + 1 + usize::from(!self.spare_core.active);
        self.spare_core.add(needed <= self.cores);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the monitor of a host with `cores`, after many rounds of each series of samples.
    fn after(cores: usize, series: &[&[usize]]) -> LoadMonitor {
        let mut monitor = LoadMonitor {
            cores,
            ..LoadMonitor::new()
        };
        for samples in series {
            for &threads in samples.iter().cycle().take(64) {
                monitor.record(threads);
            }
        }
        monitor
    }

    #[test]
    fn yielding_does_not_keep_itself_on() {
        assert!(after(2, &[&[4, 5]]).guests_oversubscribed.active);
        // Two vCPUs and the model, and in every other sample a thread that serves a trapped write.
        let monitor = after(2, &[&[4, 5], &[3, 4]]);
        assert!(!monitor.guests_oversubscribed.active && monitor.model_oversubscribed());
    }

    #[test]
    fn the_copy_thread_leaves_a_core_free() {
        assert!(!after(2, &[&[1]]).has_spare_core());
        assert!(!after(4, &[&[3]]).has_spare_core());
        assert!(after(4, &[&[2], &[3]]).has_spare_core());
        assert!(!after(4, &[&[2], &[4]]).has_spare_core());
    }
}
