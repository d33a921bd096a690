// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A guest's memory as its NIC sees it: by bus address, and only where the guest has mapped it.

mod absent;
mod copy;
mod copy_thread;
mod span;

use std::collections::BTreeMap;
use std::io;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use vm_memory::{AtomicAccess, Bytes, MmapRegion, VolatileMemory, VolatileSlice};

pub(crate) use copy::CopyFault;
pub use copy_thread::CopyThread;
pub(crate) use span::{is_valid_table, ScatterList, Span};

use crate::proto::memory::DEVICE_MEMORY_ADDRESS;
use crate::proto::regs::{DEVICE_MEMORY_SIZE, DOORBELLS_SIZE};

/// Mappings of at least this size are RAM itself, of which a guest has few.
const LARGE: u64 = 64 << 20;
/// The most mappings that a guest can have.
const MAX_MAPPINGS: usize = if cfg!(test) { 64 } else { 1 << 21 };

/// A DMA access failed: the address is unmapped or read-only, or the NIC is not a bus master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DmaFault;

/// The virtual machine monitor, such as QEMU: what the model needs of the program that runs a
/// guest.
pub trait Vmm: Send + Sync {
    /// Starts to write memory that may hold code. An emulated CPU runs translations of its code,
    /// and drops them only when it sees the write.
    ///
    /// Writes are done in order, and each is followed by [`crate::fabric::Fabric::finish_write`].
    /// None has more than 512 KiB.
    fn write(&self, addr: u64, data: Vec<u8>);

    /// Says that the NIC needed memory that the guest has, but does not share with the model.
    fn report_unshared(&self, addr: u64);
}

/// A range of bus addresses, and the host memory behind it.
#[derive(Clone)]
struct Mapping {
    start: u64,
    len: u64,
    /// `None` for memory that is not shared. Any other has at least `offset + len` bytes.
    region: Option<Arc<MmapRegion>>,
    offset: usize,
    writable: bool,
}

impl Mapping {
    /// Returns the bus address just past the mapping.
    fn end(&self) -> u64 {
        self.start + self.len
    }

    /// Whether it holds the byte at bus address `addr`.
    fn contains(&self, addr: u64) -> bool {
        addr.wrapping_sub(self.start) < self.len
    }

    /// Returns the part of the mapping from bus address `start` up to `end`.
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

/// A shortcut to a large mapping that is shared and writable. An unused one has no bytes.
#[derive(Clone, Copy, Default)]
struct Ram {
    start: u64,
    len: u64,
    /// The host's address of the first byte, with its provenance exposed.
    host: usize,
}

/// A guest's memory as one NIC can reach it: the NIC's DMA mappings, of which no two overlap.
#[derive(Default)]
pub struct Memory {
    /// By their first bus address. Behind an IOMMU there is one for every page in use.
    mappings: BTreeMap<u64, Mapping>,
    /// Two of them, which need no search: a guest has RAM below 4 GiB, and above.
    ram: [Ram; 2],
    /// The NIC's own device memory.
    own: Option<Mapping>,
    /// Whether the NIC is a bus master.
    pub(crate) bus_master: bool,
    /// Without one, executable memory is written like any other.
    vmm: Option<Box<dyn Vmm>>,
    /// The writes that the VMM has been given and has not finished.
    pending_writes: AtomicUsize,
}

impl Memory {
    /// Creates the view of a NIC without a guest: only the device memory in its BAR2, `bar`.
    pub(crate) fn new(bar: Arc<MmapRegion>) -> Self {
        let own = Mapping {
            start: DEVICE_MEMORY_ADDRESS,
            len: DEVICE_MEMORY_SIZE.min(bar.len().saturating_sub(DOORBELLS_SIZE)) as u64,
            region: Some(bar),
            offset: DOORBELLS_SIZE,
            writable: true,
        };
        Self {
            own: Some(own),
            ..Self::default()
        }
    }

    /// Sets the VMM that writes executable memory for the NIC.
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

    /// Records that the VMM does not share the `len` bytes at `iova`, so that DMA there faults and
    /// is reported.
    pub fn map_unshared(&mut self, iova: u64, len: u64) -> io::Result<()> {
        self.replace(Mapping {
            start: iova,
            len,
            region: None,
            offset: 0,
            writable: true,
        })
    }

    /// Adds a mapping, after unmapping whatever it overlaps.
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
        self.ram = Default::default();
        self.mappings.clear();
    }

    /// Reads the aligned 64-bit word at bus address `addr`, if the NIC can reach it.
    pub fn peek(&self, addr: u64) -> Option<u64> {
        self.load(addr).ok()
    }

    /// Whether the guest has as many mappings as it may.
    fn is_full(&self) -> bool {
        self.mappings.len() >= MAX_MAPPINGS
    }

    /// Adds a mapping that overlaps no other.
    fn insert(&mut self, mapping: Mapping) {
        let (start, len) = (mapping.start, mapping.len);
        let region = (mapping.region.as_ref()).filter(|_| mapping.writable && len >= LARGE);
        if let Some((region, ram)) = region.zip(self.ram.iter_mut().find(|ram| ram.len == 0)) {
            let host = region.as_ptr().expose_provenance() + mapping.offset;
            *ram = Ram { start, len, host };
        }
        self.mappings.insert(start, mapping);
    }

    /// Removes and returns one mapping that overlaps the range, if any does.
    fn take_overlapping(&mut self, start: u64, end: u64) -> Option<Mapping> {
        let last = self.mappings.range(..end).next_back();
        let (&key, _) = last.filter(|(_, it)| start.max(it.start) < end.min(it.end()))?;
        for ram in self.ram.iter_mut().filter(|ram| ram.start == key) {
            *ram = Ram::default();
        }
        self.mappings.remove(&key)
    }

    /// Returns the host's address of bus address `addr` and the bytes from there to the end of its
    /// mapping, if that is one of `ram`.
    #[inline(always)]
    fn find_ram(&self, addr: u64) -> Option<(*mut u8, u64)> {
        self.ram.iter().find_map(|ram| {
            let skipped = Some(addr.wrapping_sub(ram.start)).filter(|&it| it < ram.len)?;
            let host = ptr::with_exposed_provenance_mut(ram.host + skipped as usize);
            Some((host, ram.len - skipped))
        })
    }

    /// Does the same for any mapping that allows the access. With none, there are no bytes.
    #[cold]
    fn find_mapping(&self, addr: u64, write: bool) -> (*mut u8, u64) {
        let mapping = match addr {
            DEVICE_MEMORY_ADDRESS.. => self.own.as_ref(),
            _ => self.mappings.range(..=addr).next_back().map(|(_, it)| it),
        };
        let allows =
            |it: &&Mapping| self.bus_master && it.contains(addr) && (it.writable || !write);
        let found = mapping.filter(allows).and_then(|mapping| {
            let skipped = addr - mapping.start;
            if let (None, Some(vmm)) = (&mapping.region, &self.vmm) {
                vmm.report_unshared(addr);
            }
            let first = mapping.region.as_ref()?.as_ptr();
            let host = first.wrapping_add(mapping.offset + skipped as usize);
            Some((host, mapping.len - skipped))
        });
        found.unwrap_or((ptr::null_mut(), 0))
    }

    /// Returns the host memory behind bus address `addr`: as many of `len` bytes as one mapping
    /// holds. Fails if the NIC may not access it.
    #[inline(always)]
    pub(crate) fn contiguous_slice(
        &self,
        addr: u64,
        len: u64,
        write: bool,
    ) -> Result<VolatileSlice, DmaFault> {
        let (host, most) = match self.find_ram(addr) {
            Some(found) if self.bus_master => found,
            _ => Some(self.find_mapping(addr, write))
                .filter(|&(_, most)| most != 0)
                .ok_or(DmaFault)?,
        };
        // SAFETY: The `most` bytes at `host` belong to a mapping of `self`, since a `Ram` is cleared
        // when its mapping is removed. A mapping lies inside its region. That stays mapped while
        // `self` is borrowed, and is only accessed as volatile memory.
        Ok(unsafe { VolatileSlice::new(host, len.min(most) as usize) })
    }

    /// Asks the VMM to write bytes that one writable mapping holds, and counts the write as
    /// pending.
    fn post_write(&self, addr: u64, data: &[u8]) {
        if let Some(vmm) = &self.vmm {
            self.pending_writes.fetch_add(1, Ordering::Relaxed);
            vmm.write(addr, data.to_vec());
        }
    }

    /// Whether the VMM has yet to finish a write that it was asked for.
    #[inline]
    pub(crate) fn has_pending_writes(&self) -> bool {
        self.pending_writes.load(Ordering::Relaxed) != 0
    }

    /// Records that the VMM has finished its oldest pending write.
    pub(crate) fn finish_write(&self) {
        let fewer = |pending: usize| pending.checked_sub(1);
        let _ = (self.pending_writes).fetch_update(Ordering::Relaxed, Ordering::Relaxed, fewer);
    }

    /// Returns the host memory behind exactly `len` bytes at bus address `addr`.
    #[inline(always)]
    fn whole_slice(&self, addr: u64, len: usize, write: bool) -> Result<VolatileSlice, DmaFault> {
        let slice = self.contiguous_slice(addr, len as u64, write)?;
        slice.subslice(0, len).map_err(|_| DmaFault)
    }

    /// Reads the aligned word at bus address `addr`, sequentially consistent.
    #[inline(always)]
    pub(crate) fn load<T: AtomicAccess>(&self, addr: u64) -> Result<T, DmaFault> {
        let slice = self.whole_slice(addr, size_of::<T>(), false)?;
        slice.load(0, Ordering::SeqCst).map_err(|_| DmaFault)
    }

    /// Writes the aligned word at bus address `addr`, with release ordering.
    #[inline]
    pub(crate) fn store<T: AtomicAccess>(&self, addr: u64, value: T) -> Result<(), DmaFault> {
        let slice = self.whole_slice(addr, size_of::<T>(), true)?;
        slice
            .store(value, 0, Ordering::Release)
            .map_err(|_| DmaFault)
    }

    /// Copies out `N` aligned words that do not cross a page.
    #[inline(always)]
    pub(crate) fn load_words<const N: usize>(&self, addr: u64) -> Result<[u64; N], DmaFault> {
        let slice = self.whole_slice(addr, N * 8, false)?;
        let mut words = [0; N];
        for (index, word) in words.iter_mut().enumerate() {
            *word = slice
                .load(index * 8, Ordering::Relaxed)
                .map_err(|_| DmaFault)?;
        }
        Ok(words)
    }

    /// Writes aligned words that do not cross a page, in order.
    #[inline(always)]
    pub(crate) fn store_words<const N: usize>(
        &self,
        addr: u64,
        words: &[u64; N],
    ) -> Result<(), DmaFault> {
        self.store_words_ordered(addr, words, Ordering::Release)
    }

    /// Does the same, with this ordering for the last word.
    #[inline(always)]
    pub(crate) fn store_words_ordered<const N: usize>(
        &self,
        addr: u64,
        words: &[u64; N],
        last: Ordering,
    ) -> Result<(), DmaFault> {
        let slice = self.whole_slice(addr, N * 8, true)?;
        for (index, word) in words.iter().enumerate() {
            let order = if index + 1 == N {
                last
            } else {
                Ordering::Release
            };
            slice.store(*word, index * 8, order).map_err(|_| DmaFault)?;
        }
        Ok(())
    }

    /// Starts to bring the byte at bus address `addr` into the host's cache, if it is in `ram`. That
    /// accesses nothing.
    #[inline]
    pub(crate) fn prefetch(&self, addr: u64) {
        if let Some((host, _)) = self.find_ram(addr) {
            prefetch_line(host);
        }
    }
}

/// Starts to bring a byte into the host's cache.
#[inline]
fn prefetch_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: Every x86-64 CPU has the instruction, and it faults on no address.
    unsafe {
        use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Does the same for the byte at `offset` of a region, and takes the line from the other cores' caches.
#[inline]
pub(crate) fn prefetch_line_to_write(region: &MmapRegion, offset: usize) {
    let _address = region.as_ptr().wrapping_add(offset);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: The instruction changes no memory or register, and faults on no address. An x86-64
    // CPU that lacks it takes it for a NOP.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns memory in which the same RAM is mapped `count` times in a row.
    fn aliases(count: u64) -> Memory {
        let ram = Arc::new(MmapRegion::new(LARGE as usize).unwrap());
        let mut memory = Memory {
            bus_master: true,
            ..Memory::default()
        };
        for iova in (0..count).map(|alias| alias * LARGE) {
            memory.map(iova, LARGE, ram.clone(), 0, true).unwrap();
        }
        memory
    }

    #[test]
    fn ram_can_be_mapped_many_times() {
        let mut memory = aliases(32);
        memory.store(8, 7u64).unwrap();
        assert!((0..32).all(|alias| memory.peek(alias * LARGE + 8) == Some(7)));
        memory.unmap(LARGE, 30 * LARGE);
        let left = (0..32).filter(|alias| memory.peek(alias * LARGE).is_some());
        assert_eq!(left.collect::<Vec<_>>(), [0, 31]);
    }

    #[test]
    fn a_shortcut_follows_its_mapping() {
        let mut memory = aliases(2);
        memory.bus_master = false;
        assert_eq!(memory.peek(0), None);
        memory.bus_master = true;
        memory.unmap(LARGE - 8, 16);
        let reached = [-16, -8, 0, 8].map(|at| memory.peek(LARGE.wrapping_add_signed(at)));
        assert_eq!(reached, [Some(0), None, None, Some(0)]);

        let other = Arc::new(MmapRegion::new(LARGE as usize + 8).unwrap());
        memory.map(0, LARGE, other.clone(), 8, true).unwrap();
        memory.store(0, 7u64).unwrap();
        memory.map(0, LARGE, other, 0, false).unwrap();
        assert_eq!(memory.store(8, 1u64), Err(DmaFault));
        assert_eq!(memory.peek(8), Some(7));
        memory.clear();
        assert_eq!([0, LARGE + 8].map(|addr| memory.peek(addr)), [None; 2]);
    }

    #[test]
    fn holes_make_no_more_mappings_than_the_limit() {
        let mut memory = aliases(1);
        for hole in 1..=2 * MAX_MAPPINGS as u64 {
            memory.unmap(hole << 13, 4096);
            assert_eq!(memory.peek(hole << 13), None);
        }
        assert_eq!(memory.mappings.len(), MAX_MAPPINGS);
    }
}
