// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How structures and codes are declared.
//!
//! A structure is an array of little-endian 64-bit words. `name: Type = first:width` puts a field
//! at an absolute bit offset. Encoding drops the bits of a value that exceed its width, so callers
//! validate first; decoding fails on a code that is not declared.

/// A structure with a fixed encoding.
pub trait Layout: Sized {
    /// Its size in words.
    const WORDS: usize;

    /// Decodes the structure from the start of `words`. Missing words read as zero.
    fn decode(words: &[u64]) -> Option<Self>;

    /// Sets the structure's bits in `words`, which start as zero.
    fn encode_into(&self, words: &mut [u64]);

    /// Encodes the structure at the start of `N` words.
    #[inline]
    fn encode<const N: usize>(&self) -> [u64; N] {
        const { assert!(Self::WORDS <= N) };
        let mut words = [0; N];
        self.encode_into(&mut words);
        words
    }
}

/// A type that a field can have.
pub trait Field: Sized {
    /// The greatest width that the type can fill.
    const BITS: usize;

    /// Reads the field.
    fn get(words: &[u64], first: usize, width: usize) -> Option<Self>;

    /// Sets the field's bits.
    fn put(&self, words: &mut [u64], first: usize, width: usize);
}

/// Whether a field lies in a structure of `words` words: inside one word, or on whole words.
pub const fn fits(first: usize, width: usize, words: usize) -> bool {
    let aligned = first % 64 + width <= 64 || (first % 64 == 0 && width % 64 == 0);
    width > 0 && aligned && first + width <= words * 64
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const BITS: usize = <$type>::BITS as usize;

            #[inline(always)]
            fn get(words: &[u64], first: usize, width: usize) -> Option<Self> {
                let word = words.get(first / 64).copied().unwrap_or(0);
                Self::try_from((word >> (first % 64)) & (u64::MAX >> (64 - width))).ok()
            }

            #[inline(always)]
            fn put(&self, words: &mut [u64], first: usize, width: usize) {
                if let Some(word) = words.get_mut(first / 64) {
                    *word |= (u64::from(*self) & (u64::MAX >> (64 - width))) << (first % 64);
                }
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl Field for bool {
    const BITS: usize = 1;

    #[inline(always)]
    fn get(words: &[u64], first: usize, width: usize) -> Option<Self> {
        u8::get(words, first, width).map(|bit| bit != 0)
    }

    #[inline(always)]
    fn put(&self, words: &mut [u64], first: usize, width: usize) {
        u8::from(*self).put(words, first, width);
    }
}

impl<T: Field + Copy + Default, const N: usize> Field for [T; N] {
    const BITS: usize = N * T::BITS;

    #[inline]
    fn get(words: &[u64], first: usize, _: usize) -> Option<Self> {
        let mut items = [T::default(); N];
        for (index, item) in items.iter_mut().enumerate() {
            *item = T::get(words, first + index * T::BITS, T::BITS)?;
        }
        Some(items)
    }

    #[inline]
    fn put(&self, words: &mut [u64], first: usize, _: usize) {
        for (index, item) in self.iter().enumerate() {
            item.put(words, first + index * T::BITS, T::BITS);
        }
    }
}

/// Declares structures, each with its size in bytes. One can be a field of another.
macro_rules! layout {
    ($($(#[$meta:meta])* struct $name:ident[$bytes:literal] {
        $($(#[$doc:meta])* $field:ident: $type:ty = $first:literal : $width:literal,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::proto::layout::{Field, Layout};

            $(assert!($crate::proto::layout::fits($first, $width, $bytes / 8));)*
            $(assert!($width <= <$type as Field>::BITS);)*

            impl Layout for $name {
                const WORDS: usize = $bytes / 8;

                #[inline(always)]
                fn decode(_words: &[u64]) -> Option<Self> {
                    Some(Self { $($field: Field::get(_words, $first, $width)?,)* })
                }

                #[inline(always)]
                fn encode_into(&self, _words: &mut [u64]) {
                    $(self.$field.put(_words, $first, $width);)*
                }
            }

            impl Field for $name {
                const BITS: usize = $bytes * 8;

                #[inline(always)]
                fn get(words: &[u64], first: usize, _: usize) -> Option<Self> {
                    Self::decode(words.get(first / 64..)?)
                }

                #[inline(always)]
                fn put(&self, words: &mut [u64], first: usize, _: usize) {
                    self.encode_into(words.get_mut(first / 64..).unwrap_or_default());
                }
            }
        };
    )*};
}
pub(crate) use layout;

/// Declares sets of one-byte codes. The first of each is its default.
macro_rules! codes {
    ($($(#[$meta:meta])* enum $name:ident {
        $(#[$first_doc:meta])* $first:ident = $first_value:literal,
        $($(#[$doc:meta])* $variant:ident = $value:literal,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $(#[$first_doc])*
            #[default]
            $first = $first_value,
            $($(#[$doc])* $variant = $value,)*
        }

        impl $name {
            /// Returns the code with this number.
            #[inline]
            pub const fn from_raw(raw: u8) -> Option<Self> {
                match raw {
                    $first_value => Some(Self::$first),
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl $crate::proto::layout::Field for $name {
            const BITS: usize = 8;

            #[inline(always)]
            fn get(words: &[u64], first: usize, width: usize) -> Option<Self> {
                Self::from_raw($crate::proto::layout::Field::get(words, first, width)?)
            }

            #[inline(always)]
            fn put(&self, words: &mut [u64], first: usize, width: usize) {
                $crate::proto::layout::Field::put(&(*self as u8), words, first, width);
            }
        }
    )*};
}
pub(crate) use codes;
