// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How attributes are declared.
//!
//! `name: Type = first:width` counts bits as the InfiniBand specification does, from the most
//! significant bit of the first byte.

/// A big-endian structure.
pub trait Attribute {
    /// Reads it from the start of `bytes`. Missing bytes read as zero.
    fn decode(bytes: &[u8]) -> Self;

    /// Writes it at the start of `bytes`. Bits that are in no field stay as they are.
    fn encode(&self, bytes: &mut [u8]);
}

/// A type that a field can have.
pub trait Field: Copy + Default + Into<u64> {
    /// The greatest width that the type can fill.
    const BITS: usize;

    /// Returns the value that has the low bits of `raw`.
    fn truncate(raw: u64) -> Self;
}

impl Field for bool {
    const BITS: usize = 1;

    fn truncate(raw: u64) -> Self {
        raw & 1 != 0
    }
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const BITS: usize = <$type>::BITS as usize;

            fn truncate(raw: u64) -> Self {
                raw as Self
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

/// Returns the bytes that hold a field, as a number, and how many bits follow the field in it.
fn window(bytes: &[u8], first: usize, width: usize) -> (u64, usize) {
    let end = (first + width).div_ceil(8);
    let byte = |at| u64::from(bytes.get(at).copied().unwrap_or(0));
    (
        (first / 8..end).fold(0, |word, at| (word << 8) | byte(at)),
        end * 8 - first - width,
    )
}

/// Whether a field spans at most eight bytes, as every field must.
pub const fn fits(first: usize, width: usize) -> bool {
    width > 0 && first % 8 + width <= 64
}

/// Reads a field.
pub fn get(bytes: &[u8], first: usize, width: usize) -> u64 {
    let (word, shift) = window(bytes, first, width);
    (word >> shift) & (u64::MAX >> (64 - width))
}

/// Writes a field.
pub fn put(bytes: &mut [u8], first: usize, width: usize, value: u64) {
    let (word, shift) = window(bytes, first, width);
    let mask = (u64::MAX >> (64 - width)) << shift;
    let word = (word & !mask) | ((value << shift) & mask);
    for (at, new) in (first / 8..(first + width).div_ceil(8))
        .rev()
        .zip(word.to_le_bytes())
    {
        if let Some(byte) = bytes.get_mut(at) {
            *byte = new;
        }
    }
}

/// A table.
impl<T: Field, const N: usize> Attribute for [T; N] {
    fn decode(bytes: &[u8]) -> Self {
        core::array::from_fn(|index| T::truncate(get(bytes, index * T::BITS, T::BITS)))
    }

    fn encode(&self, bytes: &mut [u8]) {
        for (index, &item) in self.iter().enumerate() {
            put(bytes, index * T::BITS, T::BITS, item.into());
        }
    }
}

/// Declares big-endian structures.
macro_rules! attributes {
    ($($(#[$meta:meta])* struct $name:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty = $first:literal : $width:literal,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::proto::mad::wire::{fits, get, put, Attribute, Field};

            $(assert!($width <= <$type as Field>::BITS && fits($first, $width));)*

            impl Attribute for $name {
                fn decode(bytes: &[u8]) -> Self {
                    Self { $($field: Field::truncate(get(bytes, $first, $width)),)* }
                }

                fn encode(&self, bytes: &mut [u8]) {
                    $(put(bytes, $first, $width, self.$field.into());)*
                }
            }
        };
    )*};
}
pub(crate) use attributes;
