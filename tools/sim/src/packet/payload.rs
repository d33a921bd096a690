// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A packet's data: bytes, or a reference to the sender's memory.

use std::borrow::Cow;
use std::ops::Range;

use crate::memory::{CopyFault, ScatterList};

/// A payload's data could not be read from the sender's memory. Its packet then counts as never
/// sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SourceFault;

/// The data of a burst of packets.
#[derive(Clone)]
pub struct Payload<'a>(Data<'a>);

/// Where a payload is.
#[derive(Clone)]
enum Data<'a> {
    Bytes(Cow<'a, [u8]>),
    /// These bytes of a buffer of the sender's.
    Memory(ScatterList<'a>, Range<u32>),
}

impl Default for Payload<'_> {
    #[inline]
    fn default() -> Self {
        Self(Data::Bytes(Cow::Borrowed(&[])))
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Data::Bytes(bytes.into()))
    }
}

impl From<Vec<u8>> for Payload<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Data::Bytes(bytes.into()))
    }
}

impl<'a> Payload<'a> {
    /// Refers to a range of a buffer, which is read when the payload is used.
    #[inline]
    pub(crate) fn in_memory(buffer: ScatterList<'a>, range: Range<u32>) -> Self {
        Self(Data::Memory(buffer, range))
    }

    /// Returns its length in bytes.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        match &self.0 {
            Data::Bytes(bytes) => bytes.len() as u32,
            Data::Memory(_, range) => range.end - range.start,
        }
    }

    /// Returns a range of its bytes, without copying them.
    #[inline(always)]
    pub(crate) fn slice(&self, part: Range<u32>) -> Payload<'_> {
        match &self.0 {
            Data::Bytes(bytes) => bytes[part.start as usize..part.end as usize].into(),
            Data::Memory(buffer, range) => {
                Payload::in_memory(*buffer, range.start + part.start..range.start + part.end)
            }
        }
    }

    /// Returns its bytes, reading them from the sender's memory if they are there.
    pub(crate) fn into_bytes(self) -> Result<Cow<'a, [u8]>, SourceFault> {
        let len = self.len() as usize;
        match self.0 {
            Data::Bytes(bytes) => Ok(bytes),
            Data::Memory(buffer, range) => {
                let mut bytes = vec![0; len];
                let read = buffer.read(range.start.into(), &mut bytes);
                read.map(|()| bytes.into()).map_err(|_| SourceFault)
            }
        }
    }

    /// Appends its bytes to a vector. If they cannot be read, that may gain some.
    pub(crate) fn append_to(&self, bytes: &mut Vec<u8>) -> Result<(), SourceFault> {
        match &self.0 {
            Data::Bytes(own) => bytes.extend_from_slice(own),
            Data::Memory(buffer, range) => {
                let read = buffer.append_to(range.start.into()..range.end.into(), bytes);
                read.map_err(|_| SourceFault)?;
            }
        }
        Ok(())
    }

    /// Copies it to `offset` of a buffer. The last byte becomes visible last.
    #[inline]
    pub(crate) fn copy_to(&self, to: &ScatterList, offset: u32) -> Result<(), CopyFault> {
        match &self.0 {
            Data::Bytes(bytes) => to
                .write(offset.into(), bytes)
                .map_err(|_| CopyFault::Destination),
            Data::Memory(from, range) => {
                from.copy_to(range.start.into(), to, offset.into(), self.len().into())
            }
        }
    }
}
