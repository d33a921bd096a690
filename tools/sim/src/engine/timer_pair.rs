// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Sleeping again and again at less cost, by setting each timer one sleep ahead.
//!
//! Linux programs the hardware's timer whenever its earliest timer changes: when a thread starts a
//! short sleep, and again when that ends. In a virtual machine each time costs an exit to the
//! hypervisor. A timer that is set behind another needs no programming of its own.

use std::time::Duration;

use vmm_sys_util::errno::Result;
use vmm_sys_util::timerfd::TimerFd;

/// Two timers, which take turns to end a thread's sleeps.
pub(super) struct TimerPair {
    /// The one for the next sleep, and the one for the sleep after.
    timers: [TimerFd; 2],
    /// When the first expires.
    due: u64,
}

impl TimerPair {
    pub(super) fn new() -> Result<Self> {
        let timers = [TimerFd::new()?, TimerFd::new()?];
        Ok(Self { timers, due: 0 })
    }

    /// Sleeps until the period that began with the last wake-up ends, and sets the next to last
    /// `period`. If it has ended, or would take longer than that, this sleeps for `otherwise`.
    /// Neither may be 0.
    pub(super) fn sleep(&mut self, now: u64, period: u64, otherwise: u64) -> Result<()> {
        let [this, next] = &mut self.timers;
        if !(now + 1..=now + period).contains(&self.due) {
            this.reset(Duration::from_nanos(otherwise), None)?;
            self.due = now + otherwise;
        }
        next.reset(Duration::from_nanos(self.due + period - now), None)?;
        self.due += period;
        self.timers.swap(0, 1);
        self.timers[1].wait().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    #[test]
    fn a_sleep_ends_with_its_period_unless_that_is_over_or_too_long() {
        let (mut timers, start) = (TimerPair::new().unwrap(), Instant::now());
        let now = || start.elapsed().as_nanos() as u64;
        let mut sleep = |period: u64| {
            (timers.sleep(now(), period * MILLISECOND, MILLISECOND)).unwrap();
            now() / MILLISECOND
        };
        sleep(20);
        assert!(sleep(60_000) >= 21);
        let shortened = sleep(20);
        assert!(shortened < 30_000);
        std::thread::sleep(Duration::from_millis(30));
        assert!((shortened + 31..30_000).contains(&sleep(60_000)));
    }
}
