// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Registered memory and its page tables.

use cxi_sim::proto::admin::MdCreate;
use cxi_sim::proto::key::{lkey, Key};
use cxi_sim::proto::memory::{Access, Table};

use super::{Bed, Job, PAGE};

/// Registered memory. Its pages are in falling order, so that no two are contiguous.
#[derive(Clone, Copy)]
pub struct Mr {
    pub nic: usize,
    pub key: Key,
    pub create: MdCreate,
    first_page: u64,
}

impl Mr {
    /// Returns the index of its MD.
    pub fn index(&self) -> u32 {
        self.create.lkey >> 8
    }

    /// Returns the bus address of a byte, which may lie beside the region in the same page.
    pub fn address(&self, offset: i64) -> u64 {
        let byte = u64::from(self.create.table.offset).wrapping_add_signed(offset);
        self.first_page - byte / PAGE * PAGE + byte % PAGE
    }
}

impl Bed {
    /// Builds the page table of a region that starts 24 bytes into a page, without creating its MD.
    pub fn describe(&mut self, job: Job, key: u64, length: u64) -> Mr {
        let index = self.next_index();
        let guest = &mut self.guests[job.nic];
        let pages = (length + 24).div_ceil(PAGE);
        let first_page = guest.alloc(pages * PAGE) + (pages - 1) * PAGE;
        let mut entries: Vec<u64> = (0..pages).map(|page| first_page - page * PAGE).collect();
        let mut levels = 0;
        while levels == 0 || entries.len() > 1 {
            let tables = entries.chunks(512).map(|chunk| {
                let table = guest.alloc(PAGE);
                (0..)
                    .zip(chunk)
                    .for_each(|(slot, entry)| guest.set(table + slot * 8, entry | 1));
                table
            });
            entries = tables.collect();
            levels += 1;
        }
        let key = Key::new(key).unwrap();
        let create = MdCreate {
            lkey: lkey(index.into(), 0x5a),
            domain: job.index,
            access: Access::ALL,
            wire_key: key.bind(job.vni),
            base: 0x7f00_0000_0018,
            length,
            table: Table {
                root: entries[0],
                offset: 24,
                levels,
                page_shift: 12,
                ..Default::default()
            },
            ..Default::default()
        };
        Mr {
            nic: job.nic,
            key,
            create,
            first_page,
        }
    }

    /// Registers a region of `length` bytes with every right.
    pub fn register(&mut self, job: Job, key: u64, length: u64) -> Mr {
        self.register_with(job, key, length, |_| {})
    }

    /// As `register`, after `change` has edited the admin command.
    pub fn register_with(
        &mut self,
        job: Job,
        key: u64,
        length: u64,
        change: impl FnOnce(&mut MdCreate),
    ) -> Mr {
        let mut mr = self.describe(job, key, length);
        change(&mut mr.create);
        self.admin(job.nic, mr.create).unwrap();
        mr
    }

    /// Writes `bytes` at the start of a region.
    pub fn fill(&self, mr: &Mr, bytes: &[u8]) {
        (0..)
            .zip(bytes)
            .for_each(|(offset, byte)| self.guests[mr.nic].set(mr.address(offset), *byte));
    }

    /// Reads the first `len` bytes of a region.
    pub fn contents(&self, mr: &Mr, len: usize) -> Vec<u8> {
        (0..len as i64)
            .map(|offset| self.guests[mr.nic].get(mr.address(offset)))
            .collect()
    }
}
