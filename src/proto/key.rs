// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Remote and local keys, and the binding of a remote key to a VNI.

use core::num::{NonZeroU16, NonZeroU64};

/// A virtual network identifier. 0 is not one.
pub type Vni = NonZeroU16;

/// The width of a VNI, which is at the low end of match bits.
pub const VNI_BITS: u32 = 16;
/// The match bits that hold the VNI.
pub const VNI_MASK: u64 = (1 << VNI_BITS) - 1;
/// The bits of a key that the user of a window or a fast-registration MD chooses.
pub const TAG_MASK: u64 = 0xff;

/// Why a number is not a valid remote key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    /// Key 0 is what receives match.
    Zero,
    /// It has more than 48 bits.
    TooWide,
}

/// A remote key as programs know it, before it is bound to a VNI: from 1 to [`Key::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(NonZeroU64);

impl Key {
    /// The greatest key.
    pub const MAX: u64 = u64::MAX >> VNI_BITS;

    /// Makes a remote key of a number, which must be nonzero and have at most 48 bits.
    pub const fn new(key: u64) -> Result<Self, KeyError> {
        match NonZeroU64::new(key) {
            None => Err(KeyError::Zero),
            Some(_) if key > Self::MAX => Err(KeyError::TooWide),
            Some(key) => Ok(Self(key)),
        }
    }

    /// Returns the remote key in the top 48 of the match bits, unless it is 0.
    pub fn from_match_bits(match_bits: u64) -> Option<Self> {
        NonZeroU64::new(match_bits >> VNI_BITS).map(Self)
    }

    /// Returns the key as a number.
    pub const fn get(self) -> u64 {
        self.0.get()
    }

    /// Returns the match bits that an initiator writes. The device fills in the VNI.
    pub const fn match_bits(self) -> u64 {
        self.get() << VNI_BITS
    }

    /// Returns the wire key: this key shifted left by 16, with `vni` in the low bits.
    pub const fn bind(self, vni: Vni) -> u64 {
        self.match_bits() | vni.get() as u64
    }

    /// Returns the `buffer_id` of the list entry of this key's region: the key's low 16 bits.
    pub const fn buffer_id(self) -> u16 {
        self.get() as u16
    }
}

/// Returns the match bits that an initiator writes for a 32-bit rkey, which may be 0.
pub const fn match_bits(rkey: u32) -> u64 {
    (rkey as u64) << VNI_BITS
}

/// Returns the local key of an MD: its index `md` shifted left by 8, and `tag` as the low byte.
pub const fn lkey(md: u32, tag: u8) -> u32 {
    (md << 8) | tag as u32
}

/// Splits a local key into its MD and its tag.
pub const fn split_lkey(lkey: u32) -> (u32, u8) {
    (lkey >> 8, lkey as u8)
}

/// Returns Cassini's form of a local key, with the LAC in its low 3 bits. Every MD is in LAC 0.
pub const fn lkey64(lkey: u32) -> u64 {
    (lkey as u64) << 3
}
