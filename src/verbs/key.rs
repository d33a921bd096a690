// SPDX-License-Identifier: GPL-2.0

//! Choosing the keys of regions and windows. The device keeps them unique within a domain.

use core::ops::RangeInclusive;

use kernel::prelude::*;

use super::refusal::Refusal;
use super::require;
use super::service::Grant;
use crate::proto::key::{Key, KeyError, TAG_MASK};
use crate::{abi, os};

/// With every MD in one domain, fewer than 1 in 1,000 keys are taken.
const MAX_ATTEMPTS: usize = 8;

/// Where a key comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeySource {
    /// It is unpredictable and has 32 bits, as stock verbs need.
    Narrow,
    /// It is unpredictable and has more than 32 bits.
    Wide,
    /// The caller chose it.
    Chosen(Key),
}

impl KeySource {
    /// Validates the key and the VNI that a registration asks for.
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

    /// Makes a key from a random number.
    fn key(self, random: u64) -> Result<Key> {
        let range: RangeInclusive<u64> = match self {
            // A window owns every key that differs from its own in the tag, and 0 is not a key.
            Self::Narrow => TAG_MASK + 1..=u32::MAX.into(),
            Self::Wide => 1 << u32::BITS..=Key::MAX,
            Self::Chosen(key) => return Ok(key),
        };
        let key = range.start() + random % (range.end() - range.start() + 1);
        Key::new(key).or(Err(EINVAL))
    }

    /// Calls `create` with a key, and again with another while it says that a generated one is taken.
    fn retry_on_collision<T>(self, mut create: impl FnMut(Key) -> Result<T>) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            match create(self.key(os::random())?) {
                Err(EEXIST) if !matches!(self, Self::Chosen(_)) => {}
                result => return result,
            }
        }
        Err(ENOMEM)
    }

    /// Creates something that has a key. A chosen key that is taken is counted, and gives `EEXIST`.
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
