// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Sleeping again and again at less cost, by setting each timer one sleep ahead.
//!
//! Linux programs the hardware's timer whenever its earliest timer changes: when a thread starts a
//! short sleep, and again when that ends. In a virtual machine each time costs an exit to the
//! hypervisor. A timer that is set behind another needs no programming of its own.
//!
//! A thread that wakes before its core's other thread has had as much time as it has just taken
//! does not preempt that thread, and waits for the scheduler's next tick, up to 4 ms later. So a
//! sleep is made at least as long as the work before it.

use std::time::Duration;

use vmm_sys_util::errno::Result;
use vmm_sys_util::timerfd::TimerFd;

/// About how long after its timer a thread runs, in nanoseconds.
const WAKEUP_LATENCY: u64 = 6_000;

/// The most that work lengthens a sleep to. After longer work the core is seldom shared evenly.
const MAX_REST: u64 = 200_000;

/// Timers that take turns to end a thread's sleeps.
pub(super) struct SleepTimers {
    /// The one for the next sleep, the one for the sleep after, and a spare.
    timers: [TimerFd; 3],
    /// When the first expires.
    due: u64,
}

impl SleepTimers {
    pub(super) fn new() -> Result<Self> {
        let timers = [TimerFd::new()?, TimerFd::new()?, TimerFd::new()?];
        Ok(Self { timers, due: 0 })
    }

    /// Sleeps until the period that began with the last wake-up ends, and sets the next to last
    /// `period`. If it has ended, or would take longer than that, this sleeps for `otherwise`.
    /// Neither may be 0. The thread has been `busy` for so long since its last sleep.
    pub(super) fn sleep(&mut self, now: u64, period: u64, otherwise: u64, busy: u64) -> Result<()> {
        let least = busy.min(MAX_REST);
        let [this, next, spare] = &mut self.timers;
        let is_set = (now + 1..=now + period).contains(&self.due);
        if !is_set || self.due + WAKEUP_LATENCY < now + least {
            if is_set {
                // Letting the earliest timer expire unread costs less than changing it.
                std::mem::swap(this, spare);
            }
            let time = if is_set { least } else { otherwise.max(least) };
            this.reset(Duration::from_nanos(time), None)?;
            self.due = now + time;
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
        let (mut timers, start) = (SleepTimers::new().unwrap(), Instant::now());
        let now = || start.elapsed().as_nanos() as u64;
        let mut sleep = |period: u64| {
            (timers.sleep(now(), period * MILLISECOND, MILLISECOND, 0)).unwrap();
            now() / MILLISECOND
        };
        sleep(20);
        assert!(sleep(60_000) >= 21);
        let shortened = sleep(20);
        assert!(shortened < 30_000);
        std::thread::sleep(Duration::from_millis(30));
        assert!((shortened + 31..30_000).contains(&sleep(60_000)));
    }

    #[test]
    fn a_sleep_is_as_long_as_the_work_before_it() {
        // The clock stands still, so that only the timers' settings matter.
        let due_after = |busy| {
            let mut timers = SleepTimers::new().unwrap();
            timers.sleep(0, 40_000, 10_000, 0).unwrap();
            timers.sleep(30_000, 40_000, 10_000, busy).unwrap();
            timers.due - 40_000
        };
        assert_eq!(due_after(20_000 + WAKEUP_LATENCY), 50_000);
        assert_eq!(due_after(70_000), 100_000);
        assert_eq!(due_after(MILLISECOND), 30_000 + MAX_REST);
    }
}
