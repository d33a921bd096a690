// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The files that back a guest's memory.
//!
//! Each is mapped once and whole. Behind an IOMMU a guest maps and unmaps single pages all the time,
//! and those then only refer to this mapping.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use vm_memory::{FileOffset, MmapRegion};

/// The QEMU options that give a guest memory which the model can map.
pub const SHARED_MEMORY: &str =
    "-machine q35,memory-backend=ram -object memory-backend-memfd,id=ram,size=2G,share=on";

/// The files that are mapped, by device and inode.
#[derive(Default)]
pub struct Backing(Vec<((u64, u64), Weak<MmapRegion>)>);

impl Backing {
    /// Returns a mapping of `file` that has `size` bytes at `offset`.
    pub fn region(&mut self, file: File, offset: u64, size: u64) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let end = offset
            .checked_add(size)
            .filter(|&end| end <= metadata.len());
        let end = end.ok_or_else(|| io::Error::other("it lies beyond the end of its file"))?;

        let id = (metadata.dev(), metadata.ino());
        let mut known = self
            .0
            .iter()
            .filter(|it| it.0 == id)
            .filter_map(|it| it.1.upgrade());
        if let Some(region) = known.find(|region| end <= region.size() as u64) {
            return Ok(region);
        }
        let region = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
        let region = Arc::new(region.map_err(io::Error::other)?);
        self.0.retain(|it| it.1.strong_count() != 0);
        self.0.push((id, Arc::downgrade(&region)));
        Ok(region)
    }
}
