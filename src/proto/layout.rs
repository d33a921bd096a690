// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The macros that declare bitfield structures and their codes, and the traits that encode them.
//!
//! In a structure, `name: Type = first:width` puts a field at an absolute bit offset. How bits are
//! counted depends on the structure's [`BitOrder`]: the device's own formats are [`LittleEndian`]
//! and implement [`Layout`], and InfiniBand's are [`BigEndian`] and implement [`Attribute`].
//!
//! Encoding drops the bits of a value that exceed its width, so callers validate first. Decoding
//! fails on a code that is not declared.

/// A byte and bit order: how a field's offset and width select bits of a buffer.
pub trait BitOrder {
    /// What a buffer is a slice of.
    type Unit;

    /// Reads a field. Bits beyond the end of the buffer read as zero.
    fn get(buffer: &[Self::Unit], first: usize, width: usize) -> u64;

    /// Writes the low `width` bits of `value` to a field, and changes no bit outside that field.
    fn put(buffer: &mut [Self::Unit], first: usize, width: usize, value: u64);
}

/// Returns a number whose low `width` bits are set.
#[inline(always)]
const fn mask(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}

/// The order of the device's formats: 64-bit words, with bit 0 the lowest of the first word.
///
/// Writing a field only sets bits, so the field must be zero before.
pub struct LittleEndian;

impl LittleEndian {
    /// Whether a field may have this position: inside one 64-bit word, or on whole words.
    pub const fn supports(first: usize, width: usize) -> bool {
        first % 64 + width <= 64 || (first % 64 == 0 && width % 64 == 0)
    }
}

impl BitOrder for LittleEndian {
    type Unit = u64;

    #[inline(always)]
    fn get(words: &[u64], first: usize, width: usize) -> u64 {
        (words.get(first / 64).copied().unwrap_or(0) >> (first % 64)) & mask(width)
    }

    #[inline(always)]
    fn put(words: &mut [u64], first: usize, width: usize, value: u64) {
        if let Some(word) = words.get_mut(first / 64) {
            *word |= (value & mask(width)) << (first % 64);
        }
    }
}

/// The order of the InfiniBand specification: bytes, with bit 0 the highest of the first byte.
///
/// Writing a field replaces what it held.
pub struct BigEndian;

impl BigEndian {
    /// Whether a field may have this position: it must span at most eight bytes, or be an array on
    /// whole bytes.
    pub const fn supports(first: usize, width: usize) -> bool {
        first % 8 + width <= 64 || (first % 8 == 0 && width % 8 == 0)
    }

    /// Returns the bytes that hold a field, as a number, and how many bits follow the field in it.
    fn covering_bytes(bytes: &[u8], first: usize, width: usize) -> (u64, usize) {
        let end = (first + width).div_ceil(8);
        let byte = |at| u64::from(bytes.get(at).copied().unwrap_or(0));
        let word = (first / 8..end).fold(0, |word, at| (word << 8) | byte(at));
        (word, end * 8 - first - width)
    }
}

impl BitOrder for BigEndian {
    type Unit = u8;

    fn get(bytes: &[u8], first: usize, width: usize) -> u64 {
        let (word, shift) = Self::covering_bytes(bytes, first, width);
        (word >> shift) & mask(width)
    }

    fn put(bytes: &mut [u8], first: usize, width: usize, value: u64) {
        let (word, shift) = Self::covering_bytes(bytes, first, width);
        let word = (word & !(mask(width) << shift)) | ((value & mask(width)) << shift);
        let last_to_first = (first / 8..(first + width).div_ceil(8)).rev();
        for (at, new) in last_to_first.zip(word.to_le_bytes()) {
            if let Some(byte) = bytes.get_mut(at) {
                *byte = new;
            }
        }
    }
}

/// A type that can be a field of a structure in the order `O`.
pub trait Field<O: BitOrder>: Sized {
    /// The greatest width that the type can fill.
    const BITS: usize;

    /// Reads the field, or returns `None` if its bits are not a value of the type.
    fn get(buffer: &[O::Unit], first: usize, width: usize) -> Option<Self>;

    /// Writes the field.
    fn put(&self, buffer: &mut [O::Unit], first: usize, width: usize);
}

/// Implements [`Field`] for unsigned integer types.
macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl<O: BitOrder> Field<O> for $type {
            const BITS: usize = <$type>::BITS as usize;

            #[inline(always)]
            fn get(buffer: &[O::Unit], first: usize, width: usize) -> Option<Self> {
                Self::try_from(O::get(buffer, first, width)).ok()
            }

            #[inline(always)]
            fn put(&self, buffer: &mut [O::Unit], first: usize, width: usize) {
                O::put(buffer, first, width, u64::from(*self));
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl<O: BitOrder> Field<O> for bool {
    const BITS: usize = 1;

    #[inline(always)]
    fn get(buffer: &[O::Unit], first: usize, width: usize) -> Option<Self> {
        Some(O::get(buffer, first, width) != 0)
    }

    #[inline(always)]
    fn put(&self, buffer: &mut [O::Unit], first: usize, width: usize) {
        O::put(buffer, first, width, u64::from(*self));
    }
}

impl<O: BitOrder, T: Field<O> + Copy + Default, const N: usize> Field<O> for [T; N] {
    const BITS: usize = N * T::BITS;

    #[inline]
    fn get(buffer: &[O::Unit], first: usize, _: usize) -> Option<Self> {
        let mut items = [T::default(); N];
        for (index, item) in items.iter_mut().enumerate() {
            *item = T::get(buffer, first + index * T::BITS, T::BITS)?;
        }
        Some(items)
    }

    #[inline]
    fn put(&self, buffer: &mut [O::Unit], first: usize, _: usize) {
        for (index, item) in self.iter().enumerate() {
            item.put(buffer, first + index * T::BITS, T::BITS);
        }
    }
}

/// A structure declared with `layout!`. It is a [`Field`] too, so that structures can be nested.
pub trait Structure: Field<Self::Order> {
    /// The order that it was declared in.
    type Order: BitOrder;
}

/// Encoding and decoding for the device's little-endian structures.
pub trait Layout: Sized {
    /// The structure's size in 64-bit words.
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

impl<T: Structure<Order = LittleEndian>> Layout for T {
    const WORDS: usize = T::BITS / 64;

    #[inline(always)]
    fn decode(words: &[u64]) -> Option<Self> {
        T::get(words, 0, T::BITS)
    }

    #[inline(always)]
    fn encode_into(&self, words: &mut [u64]) {
        self.put(words, 0, T::BITS);
    }
}

/// Encoding and decoding for InfiniBand's big-endian headers and attributes, and for its tables.
///
/// Their fields are integers and flags, never codes, so any bytes decode.
pub trait Attribute {
    /// Decodes it from the start of `bytes`. Missing bytes read as zero.
    fn decode(bytes: &[u8]) -> Self;

    /// Encodes it at the start of `bytes`. Bits that are in no field stay as they are.
    fn encode(&self, bytes: &mut [u8]);
}

impl<T: Structure<Order = BigEndian> + Default> Attribute for T {
    fn decode(bytes: &[u8]) -> Self {
        T::get(bytes, 0, T::BITS).unwrap_or_default()
    }

    fn encode(&self, bytes: &mut [u8]) {
        self.put(bytes, 0, T::BITS);
    }
}

impl<T: Field<BigEndian> + Copy + Default, const N: usize> Attribute for [T; N] {
    fn decode(bytes: &[u8]) -> Self {
        Field::<BigEndian>::get(bytes, 0, N * T::BITS).unwrap_or([T::default(); N])
    }

    fn encode(&self, bytes: &mut [u8]) {
        Field::<BigEndian>::put(self, bytes, 0, N * T::BITS);
    }
}

/// Whether a field is not empty and lies inside a structure of `bytes` bytes.
pub const fn fits(first: usize, width: usize, bytes: usize) -> bool {
    width > 0 && first + width <= bytes * 8
}

/// Declares bitfield structures, each with its size in bytes.
///
/// They are [`LittleEndian`] unless the declarations follow `order = BigEndian;`. A field that does
/// not fit its type, its structure or its order fails to compile.
macro_rules! layout {
    (order = $order:ident; $($(#[$meta:meta])* struct $name:ident[$bytes:literal] {
        $($(#[$doc:meta])* $field:ident: $type:ty = $first:literal : $width:literal,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::proto::layout::{$order, BitOrder, Field, Structure};

            type Unit = <$order as BitOrder>::Unit;

            $(assert!($order::supports($first, $width));)*
            $(assert!($crate::proto::layout::fits($first, $width, $bytes));)*
            $(assert!($width <= <$type as Field<$order>>::BITS);)*

            impl Structure for $name {
                type Order = $order;
            }

            impl Field<$order> for $name {
                const BITS: usize = $bytes * 8;

                #[inline(always)]
                fn get(buffer: &[Unit], first: usize, _: usize) -> Option<Self> {
                    let _own = buffer.get(first / Unit::BITS as usize..)?;
                    Some(Self { $($field: Field::<$order>::get(_own, $first, $width)?,)* })
                }

                #[inline(always)]
                fn put(&self, buffer: &mut [Unit], first: usize, _: usize) {
                    let _own = buffer.get_mut(first / Unit::BITS as usize..).unwrap_or_default();
                    $(Field::<$order>::put(&self.$field, _own, $first, $width);)*
                }
            }
        };
    )*};
    ($(#[$meta:meta])* struct $($rest:tt)*) => {
        $crate::proto::layout::layout! { order = LittleEndian; $(#[$meta])* struct $($rest)* }
    };
}
pub(crate) use layout;

/// Declares enums of one-byte codes, which can be fields of little-endian structures. The first
/// variant of each is its default.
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
            /// Returns the variant with this number, if there is one.
            #[inline]
            pub const fn from_raw(raw: u8) -> Option<Self> {
                match raw {
                    $first_value => Some(Self::$first),
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        const _: () = {
            use $crate::proto::layout::{Field, LittleEndian};

            impl Field<LittleEndian> for $name {
                const BITS: usize = 8;

                #[inline(always)]
                fn get(words: &[u64], first: usize, width: usize) -> Option<Self> {
                    Self::from_raw(Field::<LittleEndian>::get(words, first, width)?)
                }

                #[inline(always)]
                fn put(&self, words: &mut [u64], first: usize, width: usize) {
                    Field::<LittleEndian>::put(&(*self as u8), words, first, width);
                }
            }
        };
    )*};
}
pub(crate) use codes;

#[cfg(test)]
mod tests;
