// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A transmit queue's rate limit, which spaces out the data of its requests.

use super::window::{Outstanding, SendWindow};
use crate::packet::Kind;
use crate::proto::admin::PteAttributes;

/// The nanoseconds that a byte takes at one kilobit a second.
const BYTE_TIME: u64 = 8_000_000;
/// A burst has the data of at most this many nanoseconds. A queue that has had its turn late may
/// also catch up by this much.
const BURST_TIME: u64 = 1_000_000;

impl PteAttributes {
    /// Returns the most bytes that the PTE may send in one turn, if it has a rate limit.
    #[inline]
    pub(crate) fn burst_limit(&self) -> Option<u64> {
        let rate = u64::from(self.rate_limit);
        (rate != 0).then(|| (rate * BURST_TIME).div_ceil(BYTE_TIME))
    }
}

impl Outstanding {
    /// Returns the data in `packets` of its packets, from the one with PSN `psn` on.
    #[inline]
    pub(super) fn bytes_in(&self, psn: u64, packets: u32) -> u32 {
        let sent = (self.message()).filter(|it| matches!(it.kind, Kind::Send | Kind::Write));
        sent.map_or(0, |message| {
            (message.data_len() - self.offset(psn)).min(packets.saturating_mul(self.mtu.bytes()))
        })
    }
}

impl SendWindow {
    /// Holds later packets back for as long as `bytes` take at `rate`, which is not 0.
    pub(super) fn pace(&mut self, rate: u32, bytes: u32, now: u64) {
        let time = (u64::from(bytes) * BYTE_TIME).div_ceil(rate.into());
        self.paced_until = self.paced_until.max(now.saturating_sub(BURST_TIME)) + time;
    }

    /// Returns when the queue needs a turn even if nothing arrives.
    #[inline]
    pub(super) fn next_timer(&self, now: u64) -> Option<u64> {
        let paced = (self.paced_until > now).then_some(self.paced_until);
        (self
            .resume_at
            .or(self.ack_deadline)
            .into_iter()
            .chain(paced))
        .min()
    }
}
