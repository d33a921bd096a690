// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The length of the polling thread's shortest sleep, which depends on what sleeping costs the host.
//!
//! In a virtual machine, setting a timer and switching threads twice can take 15 µs. A sleep of
//! about that length leaves no time to a vCPU on the same core. And a thread that takes more than
//! half of a shared core is made to wait for the other's whole time slice. So the sleep grows until
//! the thread uses less than that.

/// The bounds of the shortest sleep, and the step by which it changes, in nanoseconds.
const SHORTEST: u64 = 12_000;
const LONGEST: u64 = 32_000;
const STEP: u64 = 500;
/// The percentage of a core that the thread aims at. The scheduler would hold it to 50 by itself.
const SHARE: u64 = 45;
/// How many sleeps between two samples show that the thread is mostly sleeping and waking.
const MANY: u32 = 8;

/// Adapts the shortest sleep to the share of a core that the thread uses.
pub(super) struct Nap {
    length: u64,
    /// The time and the thread's CPU time at the last sample, and the sleeps since.
    sampled: (u64, u64),
    sleeps: u32,
    /// Whether the thread shares its core.
    shares: bool,
}

impl Nap {
    pub(super) fn new() -> Self {
        Self {
            length: (SHORTEST + LONGEST) / 2,
            sampled: (0, 0),
            sleeps: 0,
            shares: false,
        }
    }

    /// Counts a sleep, and returns the least that it should last, in nanoseconds.
    pub(super) fn begin(&mut self) -> u64 {
        self.sleeps += 1;
        if self.shares {
            self.length
        } else {
            SHORTEST
        }
    }

    /// Takes a sample of the thread's CPU time. The length applies only while it `shares` its core.
    pub(super) fn sample(&mut self, now: u64, cpu_time: u64, shares: bool) {
        self.shares = shares;
        let (then, used) = std::mem::replace(&mut self.sampled, (now, cpu_time));
        if std::mem::take(&mut self.sleeps) >= MANY && shares {
            self.length = match 100 * (cpu_time - used) > SHARE * (now - then) {
                true => (self.length + STEP).min(LONGEST),
                false => (self.length - STEP).max(SHORTEST),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the length that it settles at when each sleep costs `cost` of CPU time.
    fn settled(cost: u64, shares: bool) -> u64 {
        let (mut nap, mut now, mut cpu_time) = (Nap::new(), 0, 0);
        for _ in 0..100 {
            for _ in 0..20 {
                now += nap.begin().max(cost);
                cpu_time += cost;
            }
            nap.sample(now, cpu_time, shares);
        }
        nap.begin()
    }

    #[test]
    fn the_length_follows_the_cost_of_sleeping() {
        assert_eq!(settled(2_000, true), SHORTEST);
        assert!(settled(12_600, true).abs_diff(28_000) <= STEP);
        assert_eq!(settled(40_000, true), LONGEST);
        assert_eq!(settled(40_000, false), SHORTEST);
    }
}
