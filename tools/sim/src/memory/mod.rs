// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A guest's memory as its NIC sees it: by bus address, and only where the guest has mapped it.

mod span;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use vm_memory::{AtomicAccess, Bytes, MmapRegion, VolatileMemory, VolatileSlice};

pub(crate) use span::{is_valid_table, Side, Span, Spans};

/// Mappings of at least this size are RAM itself, of which a guest has few.
const LARGE: u64 = 64 << 20;
/// The most of those that are searched one by one. An IOMMU can show the same RAM many times.
const MAX_LARGE: usize = 8;
/// The most mappings that a guest can have.
const MAX_MAPPINGS: usize = if cfg!(test) { 64 } else { 1 << 21 };

/// The device cannot reach an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unmapped;

/// The program that runs a guest.
pub trait Vmm: Send {
    /// Starts to write memory that may hold code. An emulated CPU runs translations of its code,
    /// and drops them only when it sees the write.
    ///
    /// Writes are done in order, and each is followed by [`crate::fabric::Fabric::finish_write`].
    /// None has more than 512 KiB.
    fn write(&self, addr: u64, data: Vec<u8>);

    /// Says that the NIC needed memory that the guest has, but does not share with the model.
    fn report_unshared(&self, addr: u64);
}

#[derive(Clone)]
struct Mapping {
    start: u64,
    len: u64,
    /// `None` for memory that is not shared.
    region: Option<Arc<MmapRegion>>,
    offset: usize,
    writable: bool,
}

impl Mapping {
    fn end(&self) -> u64 {
        self.start + self.len
    }

    fn contains(&self, addr: u64) -> bool {
        addr.wrapping_sub(self.start) < self.len
    }

    fn part(&self, start: u64, end: u64) -> Self {
        let offset = self.offset + (start - self.start) as usize;
        Self {
            start,
            len: end - start,
            offset,
            ..self.clone()
        }
    }
}

/// The DMA mappings of one NIC. No two overlap.
#[derive(Default)]
pub struct Memory {
    large: Vec<Mapping>,
    /// The others. Behind an IOMMU there is one for every page in use.
    small: BTreeMap<u64, Mapping>,
    /// Whether the NIC is a bus master.
    pub(crate) enabled: bool,
    /// Without one, executable memory is written like any other.
    vmm: Option<Box<dyn Vmm>>,
    /// The writes that the VMM has been given and has not finished.
    pending_writes: Cell<usize>,
}

impl Memory {
    /// Names the program that runs the guest.
    pub fn set_vmm(&mut self, vmm: Box<dyn Vmm>) {
        self.vmm = Some(vmm);
    }

    /// Makes `len` bytes of `region` appear at `iova`, in place of whatever was there.
    pub fn map(
        &mut self,
        iova: u64,
        len: u64,
        region: Arc<MmapRegion>,
        offset: usize,
        writable: bool,
    ) -> io::Result<()> {
        let inside = (offset as u64)
            .checked_add(len)
            .is_some_and(|end| end <= region.len() as u64);
        if !inside {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.replace(Mapping {
            start: iova,
            len,
            region: Some(region),
            offset,
            writable,
        })
    }

    /// Records that the guest has `len` bytes at `iova` which the NIC cannot reach.
    pub fn map_unshared(&mut self, iova: u64, len: u64) -> io::Result<()> {
        self.replace(Mapping {
            start: iova,
            len,
            region: None,
            offset: 0,
            writable: true,
        })
    }

    fn replace(&mut self, mapping: Mapping) -> io::Result<()> {
        if mapping.len == 0 || mapping.start.checked_add(mapping.len).is_none() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.unmap(mapping.start, mapping.len);
        if self.is_full() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.insert(mapping);
        Ok(())
    }

    /// Removes whatever is mapped in a range. With no room to split a mapping, its tail goes too.
    pub fn unmap(&mut self, iova: u64, len: u64) {
        let end = iova.saturating_add(len);
        while let Some(mapping) = self.take_overlapping(iova, end) {
            if mapping.start < iova {
                self.insert(mapping.part(mapping.start, iova));
            }
            if mapping.end() > end && !self.is_full() {
                self.insert(mapping.part(end, mapping.end()));
            }
        }
    }

    /// Removes every mapping.
    pub fn clear(&mut self) {
        self.large.clear();
        self.small.clear();
    }

    /// Returns the aligned word that the NIC sees at `addr`, if it can reach it.
    pub fn peek(&self, addr: u64) -> Option<u64> {
        self.load(addr).ok()
    }

    fn is_full(&self) -> bool {
        self.large.len() + self.small.len() >= MAX_MAPPINGS
    }

    fn insert(&mut self, mapping: Mapping) {
        if mapping.len >= LARGE && self.large.len() < MAX_LARGE {
            self.large.push(mapping);
        } else {
            self.small.insert(mapping.start, mapping);
        }
    }

    fn take_overlapping(&mut self, start: u64, end: u64) -> Option<Mapping> {
        let overlaps = |mapping: &Mapping| start.max(mapping.start) < end.min(mapping.end());
        if let Some(index) = self.large.iter().position(overlaps) {
            return Some(self.large.swap_remove(index));
        }
        let (&key, _) = self
            .small
            .range(..end)
            .next_back()
            .filter(|(_, last)| overlaps(last))?;
        self.small.remove(&key)
    }

    /// Returns as many of the `len` bytes at `addr` as one mapping holds.
    #[inline]
    pub(crate) fn prefix(
        &self,
        addr: u64,
        len: u64,
        write: bool,
    ) -> Result<VolatileSlice, Unmapped> {
        let mapping = match self.large.iter().find(|mapping| mapping.contains(addr)) {
            Some(mapping) => mapping,
            None => self.small.range(..=addr).next_back().ok_or(Unmapped)?.1,
        };
        if !self.enabled || !mapping.contains(addr) || (write && !mapping.writable) {
            return Err(Unmapped);
        }
        let offset = mapping.offset + (addr - mapping.start) as usize;
        let len = len.min(mapping.end() - addr) as usize;
        let region = mapping.region.as_ref().ok_or_else(|| self.unshared(addr))?;
        region.get_slice(offset, len).map_err(|_| Unmapped)
    }

    #[cold]
    fn unshared(&self, addr: u64) -> Unmapped {
        if let Some(vmm) = &self.vmm {
            vmm.report_unshared(addr);
        }
        Unmapped
    }

    /// Has the VMM write bytes that one writable mapping holds.
    fn post_write(&self, addr: u64, data: &[u8]) {
        if let Some(vmm) = &self.vmm {
            self.pending_writes.set(self.pending_writes.get() + 1);
            vmm.write(addr, data.to_vec());
        }
    }

    #[inline]
    pub(crate) fn has_pending_writes(&self) -> bool {
        self.pending_writes.get() != 0
    }

    pub(crate) fn finish_write(&mut self) {
        self.pending_writes
            .set(self.pending_writes.get().saturating_sub(1));
    }

    /// Reads an aligned word, before anything that is read later.
    #[inline]
    pub(crate) fn load<T: AtomicAccess>(&self, addr: u64) -> Result<T, Unmapped> {
        let slice = self.prefix(addr, size_of::<T>() as u64, false)?;
        slice.load(0, Ordering::Acquire).map_err(|_| Unmapped)
    }

    /// Writes an aligned word, after anything that was written earlier.
    #[inline]
    pub(crate) fn store<T: AtomicAccess>(&self, addr: u64, value: T) -> Result<(), Unmapped> {
        let slice = self.prefix(addr, size_of::<T>() as u64, true)?;
        slice
            .store(value, 0, Ordering::Release)
            .map_err(|_| Unmapped)
    }

    /// Copies out `N` aligned words that do not cross a page.
    #[inline]
    pub(crate) fn load_words<const N: usize>(&self, addr: u64) -> Result<[u64; N], Unmapped> {
        let slice = self.prefix(addr, N as u64 * 8, false)?;
        let mut words = [0; N];
        for (index, word) in words.iter_mut().enumerate() {
            *word = slice
                .load(index * 8, Ordering::Relaxed)
                .map_err(|_| Unmapped)?;
        }
        Ok(words)
    }

    /// Writes aligned words that do not cross a page, in order.
    #[inline]
    pub(crate) fn store_words<const N: usize>(
        &self,
        addr: u64,
        words: &[u64; N],
    ) -> Result<(), Unmapped> {
        let slice = self.prefix(addr, N as u64 * 8, true)?;
        for (index, word) in words.iter().enumerate() {
            slice
                .store(*word, index * 8, Ordering::Release)
                .map_err(|_| Unmapped)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aliases(count: u64) -> Memory {
        let ram = Arc::new(MmapRegion::new(LARGE as usize).unwrap());
        let mut memory = Memory {
            enabled: true,
            ..Memory::default()
        };
        for iova in (0..count).map(|alias| alias * LARGE) {
            memory.map(iova, LARGE, ram.clone(), 0, true).unwrap();
        }
        memory
    }

    #[test]
    fn few_large_mappings_are_searched_one_by_one() {
        let mut memory = aliases(32);
        assert_eq!(memory.large.len(), MAX_LARGE);
        memory.store(8, 7u64).unwrap();
        assert!((0..32).all(|alias| memory.peek(alias * LARGE + 8) == Some(7)));
        memory.unmap(LARGE, 30 * LARGE);
        let left = (0..32).filter(|alias| memory.peek(alias * LARGE).is_some());
        assert_eq!(left.collect::<Vec<_>>(), [0, 31]);
    }

    #[test]
    fn holes_make_no_more_mappings_than_the_limit() {
        let mut memory = aliases(1);
        for hole in 1..=2 * MAX_MAPPINGS as u64 {
            memory.unmap(hole << 13, 4096);
            assert_eq!(memory.peek(hole << 13), None);
        }
        assert_eq!(memory.large.len() + memory.small.len(), MAX_MAPPINGS);
    }
}
