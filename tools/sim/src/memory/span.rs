// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Walking the driver's page tables, and reading and writing through them.

use std::mem::take;
use std::ops::Range;
use std::sync::atomic::{fence, AtomicU64, Ordering};

use vm_memory::{Bytes, VolatileMemory, VolatileSlice, WriteVolatile};

use super::{DmaFault, Memory};
use crate::proto::memory::{
    Table, ENTRY_PRESENT, ENTRY_READ_ONLY, HUGE_PAGE_SHIFT, MAX_LEVELS, MAX_ON_DEMAND_LEVELS,
    SMALL_PAGE_SHIFT, TABLE_ENTRIES, TABLE_SHIFT,
};

const ADDRESS_MASK: u64 = !0xfff;
/// The most bytes that the VMM is given in one write.
const MAX_VMM_WRITE: u64 = 512 << 10;
/// Up to so many bytes are in too few pages to repay merging or batching those.
pub(super) const SHORT: u64 = 4096;
const INDEX_MASK: u64 = TABLE_ENTRIES as u64 - 1;

/// Whether the description of a page table is well formed, and large enough for `len` bytes.
pub(crate) fn is_valid_table(table: &Table, len: u64) -> bool {
    let Some(end) = len.checked_add(table.offset.into()) else {
        return false;
    };
    if table.levels == 0 {
        return !table.on_demand && table.root.checked_add(end).is_some();
    }
    let (max_levels, max_shift) = match table.on_demand {
        true => (MAX_ON_DEMAND_LEVELS, SMALL_PAGE_SHIFT),
        false => (MAX_LEVELS, HUGE_PAGE_SHIFT),
    };
    table.levels <= max_levels
        && (SMALL_PAGE_SHIFT..=max_shift).contains(&table.page_shift)
        && table.root & !ADDRESS_MASK == 0
        && u64::from(table.offset) < 1 << table.page_shift
        && end <= 1 << (u32::from(table.page_shift) + TABLE_SHIFT * u32::from(table.levels))
}

/// A range of the bytes that a page table maps. [`is_valid_table`] holds for its end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub(crate) table: Table,
    pub(crate) start: u64,
    pub(crate) len: u64,
}

/// Returns the bus address in a page table entry, if the entry is present and allows the access.
#[inline]
fn entry_address(entry: u64, write: bool) -> Result<u64, DmaFault> {
    if entry & (ENTRY_PRESENT | (ENTRY_READ_ONLY * u64::from(write))) != ENTRY_PRESENT {
        Err(DmaFault)
    } else {
        Ok(entry & ADDRESS_MASK)
    }
}

/// Reads an entry of a leaf table, and does [`entry_address`].
#[inline(always)]
fn page_address(entries: &VolatileSlice, index: usize, write: bool) -> Result<u64, DmaFault> {
    let word = entries.get_atomic_ref::<AtomicU64>(index * 8);
    entry_address(word.map_err(|_| DmaFault)?.load(Ordering::Relaxed), write)
}

/// Some bytes of a page table that lie under one of its leaf tables, or in contiguous memory.
pub(super) struct Leaf<'a> {
    /// The entries from the page of the next byte on, or `None` for contiguous memory.
    entries: Option<VolatileSlice<'a>>,
    /// The index in `entries` of the page of the next byte.
    index: usize,
    page_size: u64,
    /// The next byte's offset in its page, or its bus address in contiguous memory.
    offset: u64,
    len: u64,
}

impl Leaf<'_> {
    /// Whether it has no more bytes.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Drops its remaining bytes.
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// Takes as many of its bytes as are contiguous. Returns their bus address and number.
    #[inline(always)]
    pub(super) fn next_run(&mut self, write: bool) -> Result<(u64, u64), DmaFault> {
        let Some(entries) = &self.entries else {
            return Ok((self.offset, take(&mut self.len)));
        };
        let offset = take(&mut self.offset);
        let addr = page_address(entries, self.index, write)?
            .checked_add(offset)
            .ok_or(DmaFault)?;
        let mut run = self.page_size - offset;
        self.index += 1;
        // One long copy is faster than many of a page each.
        while run < self.len
            && page_address(entries, self.index, write) == Ok(addr.wrapping_add(run))
        {
            run += self.page_size;
            self.index += 1;
        }
        run = run.min(self.len);
        self.len -= run;
        Ok((addr, run))
    }
}

impl Memory {
    /// Returns the bus address of the leaf table that has a page's entry.
    #[inline(always)]
    fn leaf_table(&self, table: &Table, page: u64) -> Result<u64, DmaFault> {
        let (mut address, mut level) = (table.root, u32::from(table.levels));
        while level > 1 {
            level -= 1;
            let index = (page >> (level * TABLE_SHIFT)) & INDEX_MASK;
            address = entry_address(self.load(address + index * 8)?, false)?;
        }
        Ok(address)
    }

    /// Does [`Memory::translate`], but stops at the end of a page. That is quicker for a few bytes.
    #[inline(always)]
    pub(crate) fn translate_page(
        &self,
        table: &Table,
        start: u64,
        len: u64,
        write: bool,
    ) -> Result<(u64, u64), DmaFault> {
        let byte = start + u64::from(table.offset);
        if table.levels == 0 {
            return Ok((table.root + byte, len));
        }
        let (page, page_size) = (byte >> table.page_shift, 1 << table.page_shift);
        let entry = self.load(self.leaf_table(table, page)? + (page & INDEX_MASK) * 8)?;
        let offset = byte & (page_size - 1);
        let addr = entry_address(entry, write)?.checked_add(offset);
        Ok((addr.ok_or(DmaFault)?, len.min(page_size - offset)))
    }

    /// Walks a page table down to the leaf table of its byte `start`. Returns as many of the `len`
    /// bytes from there as lie under it.
    #[inline(always)]
    fn leaf(&self, table: &Table, start: u64, len: u64) -> Result<Leaf, DmaFault> {
        let byte = start + u64::from(table.offset);
        if table.levels == 0 {
            return Ok(Leaf {
                entries: None,
                index: 0,
                page_size: 0,
                offset: table.root + byte,
                len,
            });
        }
        let page = byte >> table.page_shift;
        let leaf = self.leaf_table(table, page)?;
        let first = page & INDEX_MASK;
        let (pages, page_size) = (INDEX_MASK + 1 - first, 1 << table.page_shift);
        let offset = byte & (page_size - 1);
        Ok(Leaf {
            entries: Some(self.contiguous_slice(leaf + first * 8, pages * 8, false)?),
            index: 0,
            page_size,
            offset,
            len: len.min(pages * page_size - offset),
        })
    }

    /// Walks a page table. Returns the bus address of its byte `start`, and how many of the `len`
    /// bytes from there are contiguous.
    #[inline(always)]
    pub(crate) fn translate(
        &self,
        table: &Table,
        start: u64,
        len: u64,
        write: bool,
    ) -> Result<(u64, u64), DmaFault> {
        self.leaf(table, start, len)?.next_run(write)
    }
}

/// A scatter-gather list: spans of one guest's memory, read and written as one run of bytes.
#[derive(Clone, Copy)]
pub(crate) struct ScatterList<'a> {
    pub(crate) memory: &'a Memory,
    pub(crate) spans: &'a [Span],
}

impl<'a> ScatterList<'a> {
    /// Returns the host memory at `offset`: as many of `len` bytes as are contiguous, and at least
    /// 1.
    #[inline(always)]
    pub(super) fn contiguous_slice(
        &self,
        offset: u64,
        len: u64,
        write: bool,
    ) -> Result<VolatileSlice<'a>, DmaFault> {
        let (table, start, len) = self.locate(offset, len)?;
        let (addr, len) = match len {
            ..=SHORT => self.memory.translate_page(table, start, len, write)?,
            _ => self.memory.translate(table, start, len, write)?,
        };
        self.memory.contiguous_slice(addr, len, write)
    }

    /// Returns the bus address of the byte at `offset`, and how many of `len` bytes are contiguous
    /// from there.
    #[inline(always)]
    fn translate(&self, offset: u64, len: u64, write: bool) -> Result<(u64, u64), DmaFault> {
        self.leaf(offset, len)?.next_run(write)
    }

    /// Returns as many of the `len` bytes at `offset` as lie in one span and under one leaf table.
    #[inline(always)]
    pub(super) fn leaf(&self, offset: u64, len: u64) -> Result<Leaf<'a>, DmaFault> {
        let (table, start, len) = self.locate(offset, len)?;
        self.memory.leaf(table, start, len)
    }

    /// Returns the page table of the byte at `offset`, its number in that, and how many of the `len`
    /// bytes from there lie in its span.
    #[inline(always)]
    fn locate(&self, mut offset: u64, len: u64) -> Result<(&'a Table, u64, u64), DmaFault> {
        for span in self.spans {
            if offset < span.len {
                return Ok((&span.table, span.start + offset, len.min(span.len - offset)));
            }
            offset -= span.len;
        }
        Err(DmaFault)
    }

    /// Whether a span may hold guest code, so that the VMM must write it. The VMM then writes every
    /// span, to keep their order.
    #[inline]
    pub(super) fn needs_vmm(&self) -> bool {
        self.spans.iter().any(|span| span.table.executable) && self.memory.vmm.is_some()
    }

    /// Has the VMM write `bytes` at `offset`. The last byte goes in a write of its own, after the
    /// others.
    #[cold]
    pub(super) fn write_through_vmm(&self, mut offset: u64, bytes: &[u8]) -> Result<(), DmaFault> {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
        for mut rest in [body, last] {
            while !rest.is_empty() {
                let (addr, len) =
                    self.translate(offset, MAX_VMM_WRITE.min(rest.len() as u64), true)?;
                let len = self.memory.contiguous_slice(addr, len, true)?.len();
                self.memory.post_write(addr, &rest[..len]);
                (offset, rest) = (offset + len as u64, &rest[len..]);
            }
        }
        Ok(())
    }

    /// Copies `bytes` to `offset`. The last becomes visible last.
    pub(crate) fn write(&self, mut offset: u64, mut bytes: &[u8]) -> Result<(), DmaFault> {
        if self.needs_vmm() {
            return self.write_through_vmm(offset, bytes);
        }
        while let Some((&last, body)) = bytes.split_last() {
            let to = self.contiguous_slice(offset, bytes.len() as u64, true)?;
            if to.len() == bytes.len() {
                to.copy_from(body);
                fence(Ordering::Release);
                return (to.store(last, body.len(), Ordering::Release)).map_err(|_| DmaFault);
            }
            to.copy_from(bytes);
            (offset, bytes) = (offset + to.len() as u64, &bytes[to.len()..]);
        }
        Ok(())
    }

    /// Fills `bytes` from `offset` on.
    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), DmaFault> {
        let mut done = 0;
        while done < bytes.len() {
            let from =
                self.contiguous_slice(offset + done as u64, (bytes.len() - done) as u64, false)?;
            done += from.copy_to(&mut bytes[done..]);
        }
        Ok(())
    }

    /// Appends the bytes of `range` to `bytes`.
    pub(crate) fn append_to(&self, range: Range<u64>, bytes: &mut Vec<u8>) -> Result<(), DmaFault> {
        let mut offset = range.start;
        while offset < range.end {
            let from = self.contiguous_slice(offset, range.end - offset, false)?;
            offset += bytes.write_volatile(&from).map_err(|_| DmaFault)? as u64;
        }
        Ok(())
    }

    /// Writes the first 8 bytes atomically, or returns `false` if they are not an aligned word.
    pub(crate) fn store(&self, value: u64) -> Result<bool, DmaFault> {
        let (addr, len) = self.translate(0, 8, true)?;
        let slice = self.memory.contiguous_slice(addr, len, true)?;
        let Ok(word) = slice.get_atomic_ref::<AtomicU64>(0) else {
            return Ok(false);
        };
        if self.needs_vmm() {
            self.memory.post_write(addr, &value.to_le_bytes());
        } else {
            word.store(value, Ordering::SeqCst);
        }
        Ok(true)
    }

    /// Calls `operation` on the first 8 bytes, or returns `None` if they are not an aligned word.
    pub(crate) fn atomic(
        &self,
        operation: impl FnOnce(&AtomicU64) -> u64,
    ) -> Result<Option<u64>, DmaFault> {
        Ok(self
            .contiguous_slice(0, 8, true)?
            .get_atomic_ref(0)
            .ok()
            .map(operation))
    }
}
