// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Packet sequence numbers (PSNs), which have 24 bits and wrap.

/// The greatest PSN.
pub const MAX: u32 = 0xff_ffff;
/// The most packets that may be unacknowledged. A responder takes as many PSNs before the one that
/// it expects for duplicates.
pub const WINDOW: u32 = 1 << 23;

/// Returns the PSN that comes `count` after `psn`.
#[inline]
pub fn add(psn: u32, count: u32) -> u32 {
    psn.wrapping_add(count) & MAX
}

/// Returns how far `psn` is ahead of `base`, which is negative if it is behind.
#[inline]
pub fn distance(base: u32, psn: u32) -> i32 {
    ((psn.wrapping_sub(base) << 8) as i32) >> 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_numbers_are_behind() {
        assert_eq!(add(MAX, 2), 1);
        assert_eq!((distance(MAX, 1), distance(1, MAX)), (2, -2));
        assert_eq!(distance(5, add(5, WINDOW - 1)), WINDOW as i32 - 1);
        assert_eq!(distance(5, add(5, WINDOW)), -(WINDOW as i32));
    }
}
