// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Local buffers: how commands name them, and the checks before each use.

use super::md::MappedRange;
use super::Nic;
use crate::memory::Span;
use crate::proto::admin::MdKind;
use crate::proto::code::{BufferMode, ReturnCode};
use crate::proto::command::{Sge, MAX_INLINE, MAX_SGE};
use crate::proto::key::split_lkey;
use crate::proto::layout::Layout;
use crate::proto::memory::{split_device_address, Access};

/// A local buffer as a command describes it, not yet checked against any MD.
#[derive(Clone, Debug)]
pub(crate) enum Buffer {
    Device { lac: u8, addr: u64, len: u64 },
    Keyed { lkey: u32, addr: u64, len: u64 },
    List(Box<[Sge]>),
    Inline(Box<[u8]>),
}

impl Default for Buffer {
    /// Returns one without bytes.
    #[inline]
    fn default() -> Self {
        let (lkey, addr, len) = (0, 0, 0);
        Self::Keyed { lkey, addr, len }
    }
}

impl Buffer {
    /// Decodes the buffer fields of a command, or returns `None` if its `extension` is too short.
    #[inline(always)]
    pub(super) fn decode(
        mode: BufferMode,
        lac: u8,
        lkey: u32,
        addr: u64,
        len: u64,
        extension: &[u64],
    ) -> Option<Self> {
        Some(match mode {
            BufferMode::Device => Self::Device { lac, addr, len },
            BufferMode::Keyed => Self::Keyed { lkey, addr, len },
            BufferMode::List if lkey as usize <= MAX_SGE => {
                let words = extension.get(..lkey as usize * Sge::WORDS)?;
                Self::List(
                    words
                        .chunks(Sge::WORDS)
                        .map(Sge::decode)
                        .collect::<Option<_>>()?,
                )
            }
            BufferMode::Inline if len <= MAX_INLINE as u64 => {
                let words = extension.get(..(len as usize).div_ceil(8))?;
                let mut bytes: Box<[u8]> = vec![0; len as usize].into();
                for (chunk, word) in bytes.chunks_mut(8).zip(words) {
                    chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
                }
                Self::Inline(bytes)
            }
            BufferMode::List | BufferMode::Inline => return None,
        })
    }

    /// Returns the buffer's total length in bytes.
    #[inline(always)]
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Device { len, .. } | Self::Keyed { len, .. } => *len,
            Self::List(list) => list.iter().map(|sge| u64::from(sge.length)).sum(),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }
}

impl Nic {
    /// Returns the kind and memory of MD `index`, if the domain may use it as a local buffer.
    /// Windows are for peers only.
    #[inline(always)]
    fn local_range(
        &self,
        domain: u16,
        index: u32,
        lkey: Option<u32>,
    ) -> Option<(MdKind, &MappedRange)> {
        let md = self.mds.get(index)?;
        let usable = md.domain == domain
            && lkey.is_none_or(|lkey| lkey == md.lkey)
            && !matches!(md.kind, MdKind::Window1 | MdKind::Window2);
        md.range
            .as_ref()
            .filter(|_| usable)
            .map(|range| (md.kind, range))
    }

    /// Returns the index and memory of the domain's memory region that has this lkey.
    pub(super) fn region_by_lkey(&self, domain: u16, lkey: u32) -> Option<(u32, &MappedRange)> {
        let (index, _) = split_lkey(lkey);
        let (kind, range) = self.local_range(domain, index, Some(lkey))?;
        (kind == MdKind::Region).then_some((index, range))
    }

    /// Checks the bounds and rights of the first `len` bytes of a buffer that is not a list.
    /// Returns the index and memory of its MD, and the offset of those bytes in that.
    #[inline(always)]
    pub(super) fn resolve_contiguous(
        &self,
        domain: u16,
        buffer: &Buffer,
        len: u64,
        access: Access,
    ) -> Result<(u32, &MappedRange, u64), ReturnCode> {
        let (index, range, offset) = match *buffer {
            Buffer::Device { lac: 0, addr, .. } => {
                let (index, offset) = split_device_address(addr);
                let (_, range) = self
                    .local_range(domain, index, None)
                    .ok_or(ReturnCode::InvalidAc)?;
                (index, range, range.holds(offset, len).then_some(offset))
            }
            Buffer::Keyed { lkey, addr, .. } => {
                let (index, _) = split_lkey(lkey);
                let (_, range) = self
                    .local_range(domain, index, Some(lkey))
                    .ok_or(ReturnCode::InvalidAc)?;
                (index, range, range.offset_of(addr, len))
            }
            _ => return Err(ReturnCode::InvalidAc),
        };
        let offset = offset.ok_or(ReturnCode::AddrOutOfRange)?;
        if range.access.contains(access) {
            Ok((index, range, offset))
        } else {
            Err(ReturnCode::PagePermError)
        }
    }

    /// Checks the bounds and rights of the first `len` bytes of any local buffer, and sets `spans`
    /// to their memory. Inline data has no spans.
    #[inline(always)]
    pub(crate) fn resolve(
        &self,
        domain: u16,
        buffer: &Buffer,
        len: u64,
        access: Access,
        spans: &mut Vec<Span>,
    ) -> Result<(), ReturnCode> {
        spans.clear();
        match buffer {
            Buffer::Inline(_) => {}
            Buffer::List(list) => return self.resolve_list(domain, list, len, access, spans),
            _ if len == 0 => {}
            _ => {
                let (_, range, offset) = self.resolve_contiguous(domain, buffer, len, access)?;
                spans.push(range.part(offset, len));
            }
        }
        Ok(())
    }

    /// Does [`Nic::resolve`] for a list, adding to `spans`.
    #[inline(never)]
    fn resolve_list(
        &self,
        domain: u16,
        list: &[Sge],
        mut len: u64,
        access: Access,
        spans: &mut Vec<Span>,
    ) -> Result<(), ReturnCode> {
        for sge in list {
            let part = len.min(sge.length.into());
            if part > 0 {
                let entry = Buffer::Keyed {
                    lkey: sge.lkey,
                    addr: sge.addr,
                    len: part,
                };
                let (_, range, offset) = self.resolve_contiguous(domain, &entry, part, access)?;
                spans.push(range.part(offset, part));
                len -= part;
            }
        }
        Ok(())
    }
}
