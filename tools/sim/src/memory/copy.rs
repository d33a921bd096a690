// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Copying from one scatter-gather list to another: the one copy that a transfer takes.

use std::ops::Range;
use std::sync::atomic::{fence, Ordering};

use vm_memory::{Bytes, VolatileSlice};

use super::span::{Leaf, SHORT};
use super::{copy_thread, DmaFault, ScatterList};

/// How many runs are looked up before any is copied. A look-up between two copies would wait for the
/// first one's stores.
const BATCH: usize = 32;
/// The shortest copy that repays the cost of giving half of it to another thread.
const MIN_SHARED: u64 = 128 << 10;

/// Which side of a copy had a DMA fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyFault {
    Source,
    Destination,
}

/// Blames a fault on the source.
fn source(_: DmaFault) -> CopyFault {
    CopyFault::Source
}

/// Blames a fault on the destination.
fn destination(_: DmaFault) -> CopyFault {
    CopyFault::Destination
}

/// Yields the host memory behind a range of a list, in contiguous runs. It walks the page table
/// once for all the pages of a leaf table.
struct Runs<'a> {
    list: ScatterList<'a>,
    write: bool,
    /// The bytes of the list that are still to come.
    rest: Range<u64>,
    leaf: Leaf<'a>,
}

impl<'a> Runs<'a> {
    fn new(list: ScatterList<'a>, rest: Range<u64>, write: bool) -> Result<Self, DmaFault> {
        let leaf = list.leaf(rest.start, rest.end - rest.start)?;
        Ok(Self {
            list,
            write,
            rest,
            leaf,
        })
    }

    /// Returns the next run. There must be bytes to come.
    #[inline(always)]
    fn next(&mut self) -> Result<VolatileSlice<'a>, DmaFault> {
        if self.leaf.is_empty() {
            *self = Self::new(self.list, self.rest.clone(), self.write)?;
        }
        let (addr, len) = self.leaf.next_run(self.write)?;
        let run = self.list.memory.contiguous_slice(addr, len, self.write)?;
        self.rest.start += run.len() as u64;
        // A mapping has ended within the pages, so the next run starts with a new walk.
        if run.len() as u64 != len {
            self.leaf.clear();
        }
        Ok(run)
    }

    /// Returns what follows the first `used` bytes of `run`, or the next run if nothing does.
    #[inline(always)]
    fn after(
        &mut self,
        run: VolatileSlice<'a>,
        used: usize,
    ) -> Result<VolatileSlice<'a>, DmaFault> {
        match used < run.len() {
            true => run.offset(used).map_err(|_| DmaFault),
            false => self.next(),
        }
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

impl ScatterList<'_> {
    /// Copies `len` bytes at `start` to `to_start` of `to`. The last becomes visible last.
    #[inline]
    pub(crate) fn copy_to(
        &self,
        start: u64,
        to: &ScatterList,
        to_start: u64,
        len: u64,
    ) -> Result<(), CopyFault> {
        if len == 0 {
            return Ok(());
        }
        if to.needs_vmm() {
            return self.copy_through_vmm(start, to, to_start, len);
        }
        if len <= SHORT {
            return self.copy_short(start, to, to_start, len);
        }
        let part = |bytes: Range<u64>| {
            let len = bytes.end - bytes.start;
            self.copy_runs(start + bytes.start, to, to_start + bytes.start, len)
        };
        // Several spans may overlap, and must then be written in order.
        if len >= MIN_SHARED && to.spans.len() == 1 && copy_thread::is_enabled() {
            let (first, second) = rayon_core::join(|| part(0..len / 2), || part(len / 2..len - 1));
            return first.and(second).and_then(|()| part(len - 1..len));
        }
        part(0..len)
    }

    /// Does [`Self::copy_to`] for a destination that the VMM must write.
    #[cold]
    fn copy_through_vmm(
        &self,
        start: u64,
        to: &ScatterList,
        to_start: u64,
        len: u64,
    ) -> Result<(), CopyFault> {
        let mut bytes = vec![0; len as usize];
        (self.read(start, &mut bytes)).map_err(source)?;
        (to.write_through_vmm(to_start, &bytes)).map_err(destination)
    }

    /// Does [`Self::copy_to`] with a walk of both page tables for each run, for a `len` above 0.
    #[inline]
    fn copy_short(
        &self,
        start: u64,
        to: &ScatterList,
        to_start: u64,
        len: u64,
    ) -> Result<(), CopyFault> {
        let mut done = 0;
        loop {
            let from = (self.contiguous_slice(start + done, len - done, false)).map_err(source)?;
            let to = (to.contiguous_slice(to_start + done, from.len() as u64, true))
                .map_err(destination)?;
            done += to.len() as u64;
            if done == len {
                return copy_last_byte_last(from, to).map_err(destination);
            }
            from.copy_to_volatile_slice(to);
        }
    }

    /// Does [`Self::copy_to`] on this thread, for a `len` above 0.
    #[inline(never)]
    fn copy_runs(
        &self,
        start: u64,
        to: &ScatterList,
        to_start: u64,
        len: u64,
    ) -> Result<(), CopyFault> {
        let mut reader = Runs::new(*self, start..start + len, false).map_err(source)?;
        let mut from = reader.next().map_err(source)?;
        let mut writer = Runs::new(*to, to_start..to_start + len, true).map_err(destination)?;
        let mut to = writer.next().map_err(destination)?;
        let (mut left, mut batch) = (len, [None; BATCH]);
        loop {
            let mut count = 0;
            while count < BATCH {
                let step = from.len().min(to.len());
                if left == step as u64 {
                    break;
                }
                left -= step as u64;
                batch[count] = Some((from, to));
                count += 1;
                from = reader.after(from, step).map_err(source)?;
                to = writer.after(to, step).map_err(destination)?;
            }
            for (from, to) in batch[..count].iter().flatten() {
                from.copy_to_volatile_slice(*to);
            }
            if count < BATCH {
                return copy_last_byte_last(from, to).map_err(destination);
            }
        }
    }
}
