// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Walking the driver's page tables, and copying through them.

use std::ops::Range;
use std::sync::atomic::{fence, AtomicU64, Ordering};

use vm_memory::{Bytes, VolatileMemory, VolatileSlice, WriteVolatile};

use super::{DmaFault, Memory};
use crate::proto::memory::{
    Table, ENTRY_PRESENT, ENTRY_READ_ONLY, HUGE_PAGE_SHIFT, MAX_LEVELS, MAX_ON_DEMAND_LEVELS,
    SMALL_PAGE_SHIFT, TABLE_ENTRIES, TABLE_SHIFT,
};

const ADDRESS_MASK: u64 = !0xfff;
const PREFETCH_LINES: usize = 4;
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

impl Memory {
    /// Walks a page table. Returns the bus address of its byte `start`, and how many of the `len`
    /// bytes from there are contiguous.
    #[inline]
    pub(crate) fn translate(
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
        let page = byte >> table.page_shift;
        let mut leaf = table.root;
        for level in (1..u32::from(table.levels)).rev() {
            let index = (page >> (level * TABLE_SHIFT)) & INDEX_MASK;
            leaf = entry_address(self.load(leaf + index * 8)?, false)?;
        }
        let first = page & INDEX_MASK;
        let entries =
            self.contiguous_slice(leaf + first * 8, (INDEX_MASK + 1 - first) * 8, false)?;
        let entry = |index: usize| {
            entry_address(
                entries
                    .load(index * 8, Ordering::Relaxed)
                    .map_err(|_| DmaFault)?,
                write,
            )
        };

        let size = 1 << table.page_shift;
        let addr = entry(0)?.checked_add(byte & (size - 1)).ok_or(DmaFault)?;
        let mut run = size - (byte & (size - 1));
        // One long copy is faster than many of a page each.
        let mut next = 1;
        while run < len && entry(next) == Ok(addr.wrapping_add(run)) {
            run += size;
            next += 1;
        }
        Ok((addr, run.min(len)))
    }
}

/// Copies `from` to `to`, which is not empty. A CPU that sees the last byte sees all the others.
#[inline]
fn copy_last_byte_last(from: VolatileSlice, to: VolatileSlice) -> Result<(), DmaFault> {
    let (body, tail) = to.split_at(to.len() - 1).map_err(|_| DmaFault)?;
    let byte: u8 = from
        .load(body.len(), Ordering::Relaxed)
        .map_err(|_| DmaFault)?;
    from.copy_to_volatile_slice(body);
    fence(Ordering::Release);
    tail.store(byte, 0, Ordering::Release).map_err(|_| DmaFault)
}

/// Starts to bring both ends of `slice` into the cache; a copy may begin at either.
#[inline]
fn prefetch(slice: &VolatileSlice) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..PREFETCH_LINES {
        use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
        let start = slice.ptr_guard().as_ptr();
        for offset in [line * 64, slice.len().wrapping_sub(line * 64 + 1)] {
            // SAFETY: Every x86-64 CPU has the instruction, and it faults on no address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset).cast()) };
        }
    }
}

/// Which side of a copy had a DMA fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyFault {
    Source,
    Destination,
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
    #[inline]
    fn contiguous_slice(
        &self,
        offset: u64,
        len: u64,
        write: bool,
    ) -> Result<VolatileSlice<'a>, DmaFault> {
        let (addr, len) = self.translate(offset, len, write)?;
        self.memory.contiguous_slice(addr, len, write)
    }

    /// Returns the bus address of the byte at `offset`, and how many of `len` bytes are contiguous
    /// from there.
    #[inline]
    fn translate(&self, mut offset: u64, len: u64, write: bool) -> Result<(u64, u64), DmaFault> {
        for span in self.spans {
            if offset < span.len {
                let len = len.min(span.len - offset);
                return self
                    .memory
                    .translate(&span.table, span.start + offset, len, write);
            }
            offset -= span.len;
        }
        Err(DmaFault)
    }

    /// Whether a span may hold guest code, so that the VMM must write it. The VMM then writes every
    /// span, to keep their order.
    #[inline]
    fn needs_vmm(&self) -> bool {
        self.spans.iter().any(|span| span.table.executable) && self.memory.vmm.is_some()
    }

    /// Has the VMM write `bytes` at `offset`. The last byte goes in a write of its own, after the
    /// others.
    #[cold]
    fn write_through_vmm(&self, mut offset: u64, bytes: &[u8]) -> Result<(), DmaFault> {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
        for mut rest in [body, last] {
            while !rest.is_empty() {
                let (addr, len) = self.translate(offset, rest.len() as u64, true)?;
                let len = self.memory.contiguous_slice(addr, len, true)?.len();
                self.memory.post_write(addr, &rest[..len]);
                (offset, rest) = (offset + len as u64, &rest[len..]);
            }
        }
        Ok(())
    }

    /// Copies `len` bytes at `start` to `to_start` of `to`. The last becomes visible last.
    pub(crate) fn copy_to(
        &self,
        start: u64,
        to: &ScatterList,
        to_start: u64,
        len: u64,
    ) -> Result<(), CopyFault> {
        let run_at = |done| {
            let from = self
                .contiguous_slice(start + done, len - done, false)
                .map_err(|_| CopyFault::Source)?;
            let to = to
                .contiguous_slice(to_start + done, from.len() as u64, true)
                .map_err(|_| CopyFault::Destination)?;
            Ok((from, to))
        };
        if len == 0 {
            return Ok(());
        }
        if to.needs_vmm() {
            let mut bytes = vec![0; len as usize];
            self.read(start, &mut bytes)
                .map_err(|_| CopyFault::Source)?;
            return to
                .write_through_vmm(to_start, &bytes)
                .map_err(|_| CopyFault::Destination);
        }
        let ((mut from, mut to), mut done) = (run_at(0)?, 0);
        loop {
            done += to.len() as u64;
            if done == len {
                return copy_last_byte_last(from, to).map_err(|_| CopyFault::Destination);
            }
            // The CPU does not prefetch across pages, so the next ones are asked for in advance.
            let next = run_at(done)?;
            prefetch(&next.0);
            prefetch(&next.1);
            from.copy_to_volatile_slice(to);
            (from, to) = next;
        }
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
