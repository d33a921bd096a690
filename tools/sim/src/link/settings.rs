// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The ways in which a link is impaired.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::units::{MAX_DELAY, MAX_RATE, MIN_RATE};
use crate::SECOND;

/// How a link treats packets, in each of its two directions. The default is a perfect link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkSettings {
    /// How long a packet takes to cross, in nanoseconds.
    pub delay: u64,
    /// The bits that it carries in a second, headers included, if there is a limit.
    pub rate: Option<NonZeroU64>,
    /// The percentage of packets that vanish.
    pub loss: f64,
    /// The percentage of the others in which a bit is flipped.
    pub corruption: f64,
    /// The same seed makes the same choices for the same packets.
    pub seed: u64,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self {
            delay: 0,
            rate: None,
            loss: 0.0,
            corruption: 0.0,
            seed: 1,
        }
    }
}

impl LinkSettings {
    /// Whether each is within the limits that `link set` has for it.
    pub(crate) fn is_valid(&self) -> bool {
        let shares = [self.loss, self.corruption];
        self.delay <= MAX_DELAY
            && (self.rate).is_none_or(|rate| (MIN_RATE..=MAX_RATE).contains(&rate.get()))
            && shares.iter().all(|share| (0.0..=100.0).contains(share))
    }

    /// Returns the nanoseconds for which `bytes` occupy the link.
    pub(super) fn time_to_send(&self, bytes: u64) -> u64 {
        self.rate.map_or(0, |rate| bytes * 8 * SECOND / rate)
    }

    /// Returns the bytes that the link carries in `time` nanoseconds, rounded up, if it has a rate.
    pub(super) fn bytes_in(&self, time: u64) -> Option<u64> {
        let bits = u128::from(self.rate?.get()) * u128::from(time);
        Some(bits.div_ceil((8 * SECOND).into()) as u64)
    }

    /// Whether the settings are a perfect link's: no delay, rate limit, loss or corruption.
    pub fn is_clean(&self) -> bool {
        let seed = self.seed;
        *self
            == Self {
                seed,
                ..Self::default()
            }
    }
}
