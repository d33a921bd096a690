// SPDX-License-Identifier: GPL-2.0

//! Choosing the remote keys of memory regions and windows. The device keeps them unique within a
//! domain.

use core::ops::RangeInclusive;

use kernel::prelude::*;

use super::require;
use crate::proto::key::{Key, KeyError, TAG_MASK};
use crate::service::{Grant, Refusal};
use crate::{abi, os};

/// How many random keys are tried. Even with every MD in one domain, fewer than 1 in 1,000 keys are
/// in use.
const MAX_ATTEMPTS: usize = 8;

/// How the remote key of a new region or window is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeySource {
    /// A random key of 32 bits, which fits the `rkey` of standard verbs.
    Narrow,
    /// A random key of 33 to 48 bits.
    Wide,
    /// The key that the caller asked for.
    Chosen(Key),
}

impl KeySource {
    /// Returns how a registration wants its rkey chosen. Refuses a VNI other than the grant's, and
    /// a chosen rkey that is 0 or has more than 48 bits.
    pub(super) fn from_request(request: &abi::cxiverbs_reg_mr, grant: &Grant) -> Result<Self> {
        grant.check_vni(request.vni)?;
        let wide = request.flags & abi::CXIVERBS_REG_MR_WIDE_KEY != 0;
        if request.flags & abi::CXIVERBS_REG_MR_CHOSEN_KEY == 0 {
            require(request.key == 0)?;
            return Ok(if wide { Self::Wide } else { Self::Narrow });
        }
        require(!wide)?;
        Key::new(request.key).map(Self::Chosen).map_err(|error| {
            grant.refuse(match error {
                KeyError::Zero => Refusal::KeyZero,
                KeyError::TooWide => Refusal::KeyTooWide,
            })
        })
    }

    /// Returns the rkey that the caller chose, or else maps `random` to one of the right width.
    fn key(self, random: u64) -> Result<Key> {
        let range: RangeInclusive<u64> = match self {
            // The low byte of a key is its tag, which binding a window may set to anything. The
            // other bytes must not all be 0, or that could give 0, which is not a key.
            Self::Narrow => TAG_MASK + 1..=u32::MAX.into(),
            Self::Wide => 1 << u32::BITS..=Key::MAX,
            Self::Chosen(key) => return Ok(key),
        };
        let key = range.start() + random % (range.end() - range.start() + 1);
        Key::new(key).or(Err(EINVAL))
    }

    /// Calls `create` with an rkey. While that is a random one and is in use, tries another, up to
    /// `MAX_ATTEMPTS` in all.
    fn retry_on_collision<T>(self, mut create: impl FnMut(Key) -> Result<T>) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            match create(self.key(os::random())?) {
                Err(EEXIST) if !matches!(self, Self::Chosen(_)) => {}
                result => return result,
            }
        }
        Err(ENOMEM)
    }

    /// Picks an rkey, and calls `create` with it to create a region or window.
    ///
    /// A random key that is in use is replaced. A chosen one gives `EEXIST`, and counts as a
    /// refusal.
    pub(super) fn create<T>(
        self,
        grant: &Grant,
        create: impl FnMut(Key) -> Result<T>,
    ) -> Result<T> {
        self.retry_on_collision(create)
            .map_err(|error| match error {
                EEXIST => grant.refuse(Refusal::KeyInUse),
                error => error,
            })
    }
}

#[kunit_tests(cxiverbs_key)]
mod tests {
    use super::*;

    #[test]
    fn generated_keys_have_their_width() -> Result {
        for random in [0, 1, 0xffff_feff, 0xffff_ff00, Key::MAX, u64::MAX] {
            assert!((0x100..=0xffff_ffff).contains(&KeySource::Narrow.key(random)?.get()));
            assert!((1 << 32..1 << 48).contains(&KeySource::Wide.key(random)?.get()));
        }
        Ok(())
    }

    #[test]
    fn only_a_generated_key_is_tried_again() -> Result {
        let calls = |source: KeySource, taken| {
            let mut calls = 0;
            source.retry_on_collision(|_| {
                calls += 1;
                (calls > taken).then_some(calls).ok_or(EEXIST)
            })
        };
        assert_eq!(calls(KeySource::Narrow, 3), Ok(4));
        assert_eq!(calls(KeySource::Wide, MAX_ATTEMPTS), Err(ENOMEM));
        assert_eq!(
            calls(KeySource::Chosen(KeySource::Wide.key(0)?), 1),
            Err(EEXIST)
        );
        Ok(())
    }
}
