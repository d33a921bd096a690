// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Memory descriptors, and the keys that each owns in its domain.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::admin::{require, AdminResult};
use super::Nic;
use crate::memory::{is_valid_table, Span};
use crate::proto::admin::{AdminStatus, Empty, MdCreate, MdDestroy, MdKind};
use crate::proto::key::{split_lkey, Key, TAG_MASK};
use crate::proto::memory::{Access, Table, MAX_LENGTH};

/// The memory that a key gives access to: its pages, its virtual address and its access rights.
#[derive(Clone, Copy)]
pub(super) struct MappedRange {
    pub(super) span: Span,
    /// The address of the first byte.
    pub(super) base: u64,
    pub(super) access: Access,
}

impl MappedRange {
    /// Returns the range, unless `len` is too large for an MD, the page table or the address space.
    pub(super) fn new(table: Table, base: u64, len: u64, access: Access) -> Option<Self> {
        let valid = (len <= MAX_LENGTH || table.on_demand)
            && base.checked_add(len.saturating_sub(1)).is_some()
            && is_valid_table(&table, len);
        valid.then_some(Self {
            span: Span {
                table,
                start: 0,
                len,
            },
            base,
            access,
        })
    }

    /// Whether the `len` bytes that lie `offset` past the first are all inside.
    #[inline(always)]
    pub(super) fn holds(&self, offset: u64, len: u64) -> bool {
        offset <= self.span.len && len <= self.span.len - offset
    }

    /// Returns how far `addr` lies past the first byte, if the `len` bytes there are all inside.
    #[inline(always)]
    pub(super) fn offset_of(&self, addr: u64, len: u64) -> Option<u64> {
        (addr.checked_sub(self.base)).filter(|&offset| self.holds(offset, len))
    }

    /// Returns bytes that it [holds](Self::holds). The path of a request checks first and calls
    /// this last, since an `Option<Span>` is slow to pass on.
    #[inline(always)]
    pub(super) fn part(&self, offset: u64, len: u64) -> Span {
        debug_assert!(self.holds(offset, len));
        Span {
            table: self.span.table,
            start: self.span.start + offset,
            len,
        }
    }

    /// Returns the `len` bytes that lie `offset` past the first, if they are all inside.
    #[inline]
    pub(super) fn at_offset(&self, offset: u64, len: u64) -> Option<Span> {
        self.holds(offset, len).then(|| self.part(offset, len))
    }

    /// Returns the `len` bytes at `addr`, if they are all inside.
    #[inline]
    pub(super) fn at_address(&self, addr: u64, len: u64) -> Option<Span> {
        Some(self.part(self.offset_of(addr, len)?, len))
    }
}

/// A memory descriptor: the NIC's record of a memory region, a window or a fast-registration MR.
pub(super) struct Md {
    pub(super) kind: MdKind,
    pub(super) domain: u16,
    pub(super) lkey: u32,
    pub(super) key: Key,
    /// Peers reach it only through PTEs that have appended it, not through every PTE of its domain.
    pub(super) detached: bool,
    /// `None` while it is invalid.
    pub(super) range: Option<MappedRange>,
    /// The region that a window is bound to.
    pub(super) parent: Option<u32>,
    /// The serial number of the PTE that bound a type 2 window.
    pub(super) bound_pte: Option<u64>,
    /// The windows bound to a region.
    pub(super) windows: u32,
    /// The PTEs that hold a list entry for a region.
    pub(super) attached: BTreeSet<u16>,
}

impl Md {
    /// Returns the remote keys that the MD reserves: one, or 256 if its user chooses the low byte.
    fn keys(&self) -> RangeInclusive<u64> {
        let key = self.key.get();
        match self.kind {
            MdKind::Region | MdKind::Dma => key..=key,
            MdKind::Window1 | MdKind::Window2 | MdKind::FastReg => key & !TAG_MASK..=key | TAG_MASK,
        }
    }
}

impl Nic {
    /// Returns the domain's MD that reserves any of the remote keys `keys`, with its index. Of
    /// several, it is the one with the highest key.
    #[inline(never)]
    pub(super) fn key_owner(&self, domain: u16, keys: RangeInclusive<u64>) -> Option<(u32, &Md)> {
        let (_, &index) = self
            .domains
            .get(domain)?
            .keys
            .range(..=*keys.end())
            .next_back()?;
        let md = self.mds.get(index)?;
        (md.keys().end() >= keys.start()).then_some((index, md))
    }

    /// Executes `MdCreate`: creates an MD, or replaces a region's, after checking that its remote
    /// key is free and bound to the domain's VNI.
    pub(super) fn create_md(&mut self, request: MdCreate) -> AdminResult {
        let MdCreate {
            lkey,
            domain,
            access,
            kind,
            ..
        } = request;
        let profile = self.domains.lookup(domain)?.profile;
        let key = Key::from_match_bits(request.wire_key).ok_or(AdminStatus::Invalid)?;
        require(
            key.bind(profile.vni) == request.wire_key,
            AdminStatus::Denied,
        )?;
        require(
            profile.privileged || !matches!(kind, MdKind::FastReg | MdKind::Dma),
            AdminStatus::Denied,
        )?;
        let range = match kind {
            MdKind::Region => Some(
                MappedRange::new(request.table, request.base, request.length, access)
                    .ok_or(AdminStatus::Invalid)?,
            ),
            MdKind::Dma => Some(MappedRange {
                span: Span {
                    table: Table::default(),
                    start: 0,
                    len: u64::MAX,
                },
                base: 0,
                access,
            }),
            MdKind::Window1 | MdKind::Window2 | MdKind::FastReg => None,
        };
        let detached = request.detached && kind == MdKind::Region;
        let md = Md {
            kind,
            domain,
            lkey,
            key,
            detached,
            range,
            parent: None,
            bound_pte: None,
            windows: 0,
            attached: BTreeSet::new(),
        };

        let (index, _) = split_lkey(lkey);
        let owner = self.key_owner(domain, md.keys()).map(|(owner, _)| owner);
        require(
            owner.is_none_or(|owner| request.replace && owner == index),
            AdminStatus::Exists,
        )?;
        let mut replaced = None;
        if request.replace {
            require(
                kind == MdKind::Region && self.mds.lookup(index)?.kind == kind,
                AdminStatus::Invalid,
            )?;
            replaced = Some(self.remove_md(index)?);
        }
        let first = *md.keys().start();
        self.mds.insert(index, md)?;
        self.domains.lookup_mut(domain)?.keys.insert(first, index);
        if let Some(replaced) = replaced {
            // Only now, so that the datagrams that were waiting find the new MD.
            self.end_faults_of(&replaced);
        }
        Ok(Empty {})
    }

    /// Executes `MdDestroy`.
    pub(super) fn destroy_md(&mut self, request: MdDestroy) -> AdminResult {
        let md = self.remove_md(request.md)?;
        self.end_faults_of(&md);
        Ok(Empty {})
    }

    /// Removes an MD, unless a window is bound to it, and unlinks its list entries.
    fn remove_md(&mut self, index: u32) -> AdminResult<Md> {
        let md = self.mds.remove(index, |md| md.windows > 0)?;
        self.domains
            .lookup_mut(md.domain)?
            .keys
            .remove(md.keys().start());
        if let Some(parent) = md.parent {
            self.mds.update(parent, |parent| parent.windows -= 1);
        }
        for &pte in &md.attached {
            self.unlink_region(pte, md.key);
        }
        Ok(md)
    }

    /// Invalidates a window or a fast-registration MD, so that its key reaches no memory.
    pub(super) fn invalidate_md(&mut self, index: u32) {
        let Some(md) = self.mds.get_mut(index) else {
            return;
        };
        md.range = None;
        md.bound_pte = None;
        if let Some(parent) = md.parent.take() {
            self.mds.update(parent, |parent| parent.windows -= 1);
        }
    }
}
