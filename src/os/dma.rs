// SPDX-License-Identifier: GPL-2.0

//! Memory that the CPU and a device share.

use kernel::{
    dma::Coherent,
    io::{io_project, Io},
    prelude::*,
    sync::Arc,
};

use super::binding::Binding;

/// Zeroed, page-aligned, coherent memory that holds little-endian words.
///
/// The device may change it at any time, so every access copies one word. An offset that is out of
/// range or misaligned is an error.
///
/// Dropping it may sleep. Its mapping belongs to the device's binding, so memory that outlives the
/// binding is never freed.
pub(crate) struct DmaMemory {
    /// Absent only while this is dropped.
    memory: Option<Coherent<[u8]>>,
    address: u64,
    binding: Arc<Binding>,
}

impl DmaMemory {
    /// Allocates `size` zeroed bytes of coherent DMA memory, charged to the caller's control group.
    pub(super) fn new(binding: &Arc<Binding>, size: usize) -> Result<Self> {
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        let memory = binding.with_bound(|device| Coherent::zeroed_slice(device, size, flags))?;
        Ok(Self {
            address: memory.dma_address(),
            memory: Some(memory),
            binding: binding.clone(),
        })
    }

    /// Returns the coherent allocation. It gives `ENODEV` only while this is being dropped.
    fn memory(&self) -> Result<&Coherent<[u8]>> {
        self.memory.as_ref().ok_or(ENODEV)
    }

    /// Returns the bus address of the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Reads the little-endian 32-bit word at byte `offset`.
    pub(crate) fn read32(&self, offset: usize) -> Result<u32> {
        let word = io_project!(self.memory()?, [try: offset..]).try_cast::<u32>()?;
        Ok(u32::from_le(word.read_val()))
    }

    /// Reads the little-endian 64-bit word at byte `offset`.
    pub(crate) fn read64(&self, offset: usize) -> Result<u64> {
        let word = io_project!(self.memory()?, [try: offset..]).try_cast::<u64>()?;
        Ok(u64::from_le(word.read_val()))
    }

    /// Writes the little-endian 32-bit word at byte `offset`.
    pub(crate) fn write32(&self, offset: usize, value: u32) -> Result {
        let word = io_project!(self.memory()?, [try: offset..]).try_cast::<u32>()?;
        word.write_val(value.to_le());
        Ok(())
    }

    /// Writes the little-endian 64-bit word at byte `offset`.
    pub(crate) fn write64(&self, offset: usize, value: u64) -> Result {
        let word = io_project!(self.memory()?, [try: offset..]).try_cast::<u64>()?;
        word.write_val(value.to_le());
        Ok(())
    }

    /// Reads `N` consecutive little-endian 64-bit words, from `offset` in bytes.
    pub(crate) fn read_words<const N: usize>(&self, offset: usize) -> Result<[u64; N]> {
        let source = io_project!(self.memory()?, [try: offset..]).try_cast::<[u64; N]>()?;
        Ok(source.copy_read().map(u64::from_le))
    }

    /// Writes consecutive 64-bit words, in no particular order.
    pub(crate) fn write_words<const N: usize>(&self, offset: usize, words: &[u64; N]) -> Result {
        let target = io_project!(self.memory()?, [try: offset..]).try_cast::<[u64; N]>()?;
        target.copy_write(words.map(u64::to_le));
        Ok(())
    }
}

impl Drop for DmaMemory {
    fn drop(&mut self) {
        kernel::warn_on!(self.binding.release(self.memory.take()).is_err());
    }
}
