// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How often the polling thread wakes on a shared core, which depends on what sleeping costs the host.
//!
//! In a virtual machine, a timer's interrupt and two switches of threads can take 20 µs. Waking
//! about that often leaves no time to a vCPU on the same core. And a thread that takes more than
//! half of a shared core is made to wait for the other's whole time slice. So the period grows until
//! the thread uses less than that.

/// The bounds of the period, in nanoseconds.
const SHORTEST: u64 = 16_000;
const LONGEST: u64 = 100_000;
/// The period before any sample.
const FIRST: u64 = 40_000;
/// Each sample takes the period this fraction of the way to the one that it asks for.
const SMOOTHING: u64 = 8;
/// The percentage of a core that the thread aims at. The scheduler would hold it to 50 by itself.
const SHARE: u64 = 44;
/// How many sleeps between two samples show that the thread is mostly sleeping and waking.
const MANY: u64 = 8;
/// A shorter sleep ends before the core has been given up.
const SHORTEST_SLEEP: u64 = 12_000;
/// No longer sleep is asked of a thread that keeps to no period.
const LONGEST_SLEEP: u64 = 32_000;

/// Adapts the period of the thread's wake-ups to the share of a core that it uses.
pub(super) struct Nap {
    period: u64,
    /// The thread's CPU time at the last sample, and the sleeps since.
    cpu_time: u64,
    sleeps: u64,
    /// Whether the thread shares its core.
    shares: bool,
}

impl Nap {
    pub(super) fn new() -> Self {
        Self {
            period: FIRST,
            cpu_time: 0,
            sleeps: 0,
            shares: false,
        }
    }

    /// Returns the least time from one wake-up to the next, if the thread shares its core.
    pub(super) fn period(&self) -> Option<u64> {
        self.shares.then_some(self.period)
    }

    /// Counts a sleep, and returns the least that it should last if it keeps to no period.
    pub(super) fn begin(&mut self) -> u64 {
        self.sleeps += 1;
        (self.period().unwrap_or(0) / 2).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
    }

    /// Takes a sample of the thread's CPU time, and of whether it `shares` its core.
    pub(super) fn sample(&mut self, cpu_time: u64, shares: bool) {
        self.shares = shares;
        let used = cpu_time - std::mem::replace(&mut self.cpu_time, cpu_time);
        let sleeps = std::mem::take(&mut self.sleeps);
        // The time that has passed would mislead: a thread that is made to wait seems to use less.
        if sleeps >= MANY && shares {
            let wanted = (100 * used / (SHARE * sleeps)).clamp(SHORTEST, LONGEST);
            self.period = ((SMOOTHING - 1) * self.period + wanted) / SMOOTHING;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the period and the sleep, in µs, that it settles at when each sleep costs `cost` ns.
    fn settled(cost: u64, shares: bool) -> (Option<u64>, u64) {
        let (mut nap, mut cpu_time) = (Nap::new(), 0);
        for _ in 0..100 {
            for _ in 0..20 {
                nap.begin();
                cpu_time += cost;
            }
            nap.sample(cpu_time, shares);
        }
        let microseconds = |time: u64| (time + 500) / 1000;
        (nap.period().map(microseconds), microseconds(nap.begin()))
    }

    #[test]
    fn the_period_follows_the_cost_of_sleeping() {
        assert_eq!(settled(2_000, true), (Some(16), 12));
        assert_eq!(settled(13_200, true), (Some(30), 15));
        assert_eq!(settled(60_000, true), (Some(100), 32));
        assert_eq!(settled(40_000, false), (None, 12));
    }
}
