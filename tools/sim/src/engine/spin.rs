// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How long the polling thread spins after some work, on a core that it shares.
//!
//! A guest on another core may answer a message in less time than a sleep costs, so waiting for the
//! answer saves a whole sleep. A guest on this core cannot answer at all until the thread sleeps.
//! As in KVM's halt polling, the thread therefore waits only where that has lately been of use.

/// The bounds of a spin, in nanoseconds.
const SHORTEST: u64 = 2_000;
const LONGEST: u64 = 24_000;
/// The spins between two sleeps that can wait for an answer. Seldom does a second one come.
const POLICIES: [Policy; 2] = [
    Policy {
        otherwise: SHORTEST,
        probe: 64,
    },
    Policy {
        otherwise: 0,
        probe: 256,
    },
];
/// The highest score. So many spins in a row without an answer end the waiting.
const MAX_SCORE: u8 = 8;
/// Each answer takes the usual delay this fraction of the way to its own.
const SMOOTHING: u64 = 4;

/// How to spin while no answers come.
struct Policy {
    /// The nanoseconds of most spins.
    otherwise: u64,
    /// One spin in so many is the longest, to notice when answers begin.
    probe: u32,
}

/// What came of the first spin after each sleep, or of the second.
#[derive(Clone, Copy, Default)]
struct History {
    spins: u32,
    /// One up for each spin that found work, and one down for each that did not.
    score: u8,
    /// The nanoseconds that an answer usually takes.
    delay: u64,
}

impl History {
    /// Returns the length of the next spin.
    fn time(&self, policy: &Policy) -> u64 {
        match self.score {
            0 if self.spins % policy.probe == 0 => LONGEST,
            0 => policy.otherwise,
            _ => (2 * self.delay).clamp(SHORTEST, LONGEST),
        }
    }

    /// Notes a spin, which found work after `delay` or not at all.
    fn record(&mut self, delay: Option<u64>) {
        self.spins = self.spins.wrapping_add(1);
        let Some(delay) = delay.map(|delay| delay.min(LONGEST)) else {
            self.score = self.score.saturating_sub(1);
            return;
        };
        let usual = if self.score == 0 { delay } else { self.delay };
        self.delay = ((SMOOTHING - 1) * usual + delay) / SMOOTHING;
        self.score = MAX_SCORE.min(self.score + 1);
    }
}

/// What the thread is doing.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// It has found no work since it woke.
    #[default]
    Woken,
    Working,
    /// It has found none since this time.
    Spinning(u64),
}

/// Chooses the length of each spin.
#[derive(Default)]
pub(super) struct Spin {
    histories: [History; POLICIES.len()],
    /// The spins that have found work since the last sleep.
    answered: usize,
    phase: Phase,
}

impl Spin {
    /// Notes whether the poll that began at `now` has `worked`, and returns whether to poll again.
    pub(super) fn goes_on(&mut self, now: u64, worked: bool) -> bool {
        let history = self.histories.get_mut(self.answered);
        match (self.phase, worked) {
            (Phase::Woken, false) => return false,
            (Phase::Working, false) => self.phase = Phase::Spinning(now),
            (Phase::Spinning(start), false) => {
                let time = history.map(|history| history.time(&POLICIES[self.answered]));
                return now - start < time.unwrap_or(SHORTEST);
            }
            (Phase::Spinning(start), true) => {
                if let Some(history) = history {
                    history.record(Some(now - start));
                    self.answered += 1;
                }
                self.phase = Phase::Working;
            }
            (_, true) => self.phase = Phase::Working,
        }
        true
    }

    /// Notes that the thread is going to sleep.
    pub(super) fn stop(&mut self) {
        let history = self.histories.get_mut(self.answered);
        if let (Phase::Spinning(_), Some(history)) = (self.phase, history) {
            history.record(None);
        }
        (self.answered, self.phase) = (0, Phase::Woken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: u64 = 500;

    /// Wakes to work, which an answer follows after each of `delays`. Returns how many answers were
    /// found, and the nanoseconds spent in vain after the last work.
    fn wake(spin: &mut Spin, delays: &[u64]) -> (usize, u64) {
        let (mut found, mut last_work, mut now) = (0, 0, 0);
        assert!(spin.goes_on(now, true));
        loop {
            now += POLL;
            let worked = delays.get(found).is_some_and(|it| now >= last_work + it);
            if worked {
                (found, last_work) = (found + 1, now);
            }
            if !spin.goes_on(now, worked) {
                spin.stop();
                return (found, now - last_work - POLL);
            }
        }
    }

    /// Returns the means of [`wake`] over many wakes, after some in which to learn.
    fn settled(spin: &mut Spin, delays: &[u64]) -> (f64, u64) {
        let mut wakes = std::iter::repeat_with(|| wake(spin, delays));
        let (found, in_vain): (Vec<_>, Vec<_>) = wakes.by_ref().skip(300).take(512).unzip();
        let found = found.iter().sum::<usize>() as f64 / 512.0;
        (found, in_vain.iter().sum::<u64>() / 512)
    }

    #[test]
    fn it_waits_for_answers_only_while_they_come() {
        let mut spin = Spin::default();
        // Without answers a spin is short, or after an answer one poll, but for the probes.
        let little = SHORTEST + (LONGEST - SHORTEST) / 64;
        let hardly_any = POLL + (LONGEST - POLL) / 256;
        assert_eq!(settled(&mut spin, &[]), (0.0, little));
        assert_eq!(settled(&mut spin, &[4_000]), (1.0, hardly_any));
        assert_eq!(settled(&mut spin, &[15_000]), (1.0, hardly_any));
        assert_eq!(settled(&mut spin, &[15_000, 9_000]), (2.0, SHORTEST));
        assert_eq!(settled(&mut spin, &[30_000]), (0.0, little));
    }

    #[test]
    fn a_missing_answer_costs_twice_the_usual_delay() {
        let mut spin = Spin::default();
        settled(&mut spin, &[3_000 + POLL]);
        assert_eq!(wake(&mut spin, &[]), (0, 6_000));
    }

    #[test]
    fn a_wake_without_work_does_not_spin() {
        assert!(!Spin::default().goes_on(0, false));
    }
}
