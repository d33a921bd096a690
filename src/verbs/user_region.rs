// SPDX-License-Identifier: GPL-2.0

//! What a process registers, and how the device gets at its pages: pinned, on demand, or otherwise.

use kernel::{prelude::*, sync::Arc};

use super::advice::{Advisable, Advisables, Listed, Reservation};
use super::domain::Domain;
use super::paging::Paging;
use super::{memory, require};
use crate::proto::memory::{MAX_LENGTH, SMALL_PAGE_SHIFT};
use crate::proto::{admin::MdKind, key::Key};
use crate::rdma::{Access, AccessFlag, PagedMemory, Range, UserMemory};
use crate::{hw, os};

/// The length of an implicit region, above every address of a process.
const ADDRESS_SPACE: u64 = 1 << 56;

/// The address range, access rights and rkey with which a process registered a region.
#[derive(Clone, Copy)]
pub(super) struct UserRegion {
    /// In a dma-buf or in device memory, the address is the offset.
    pub(super) range: Range,
    pub(super) access: Access,
    pub(super) key: Key,
    pub(super) detached: bool,
    /// The range is of the process's address space.
    pub(super) in_process: bool,
    /// Some of the range was mapped executable when it was registered.
    pub(super) executable: bool,
}

/// The pages of a region. An empty region has neither part.
#[derive(Default)]
pub(super) struct Pages {
    pub(super) table: Option<hw::PageTable>,
    /// What brings them in, unless they are always there.
    pub(super) paging: Option<Arc<Paging>>,
}

impl UserRegion {
    /// Returns whether it is an on-demand region of the whole address space.
    fn is_implicit(&self) -> bool {
        let Range {
            address,
            length,
            iova,
        } = self.range;
        self.is_on_demand() && (address, length, iova) == (0, u64::MAX, 0)
    }

    /// Returns whether the process asked for on-demand paging.
    pub(super) fn is_on_demand(&self) -> bool {
        self.access.contains(AccessFlag::OnDemand)
    }

    /// Returns its length for the device.
    fn length(&self) -> u64 {
        match self.is_implicit() {
            true => ADDRESS_SPACE,
            false => self.range.length,
        }
    }

    /// Returns the address by which requests name its first byte.
    fn base(&self) -> u64 {
        match self.access.contains(AccessFlag::ZeroBased) {
            true => 0,
            false => self.range.iova,
        }
    }

    /// Returns the offset of its first byte in its page.
    fn offset(&self) -> u32 {
        (self.range.address % (1 << SMALL_PAGE_SHIFT)) as u32
    }

    /// Returns whether the calling process can execute some of it now. An implicit region does not
    /// count, since it always would.
    pub(super) fn can_execute(&self) -> bool {
        let Range {
            address, length, ..
        } = self.range;
        self.in_process && !self.is_implicit() && os::caller::can_execute(address, length)
    }

    /// Returns the attributes of the region's MD, or `EINVAL` if its addresses wrap around.
    pub(super) fn spec(&self) -> Result<hw::MdSpec> {
        let (base, length) = (self.base(), self.length());
        require(base.checked_add(length.saturating_sub(1)).is_some())?;
        Ok(hw::MdSpec {
            kind: MdKind::Region,
            access: memory::device_access(self.access),
            key: Some(self.key),
            base,
            length,
            detached: self.detached,
            executable: self.executable,
        })
    }

    /// Returns whether the pages must be writable. The right to bind counts, since a window can
    /// allow writes that its region does not.
    pub(super) fn needs_writable_pages(&self) -> bool {
        let rights = AccessFlag::LocalWrite
            | AccessFlag::RemoteWrite
            | AccessFlag::RemoteAtomic
            | AccessFlag::Bind;
        self.access.contains_any(rights)
    }

    /// Pins the region's pages in the calling process, or has them paged on demand.
    pub(super) fn map_process(&self, domain: &Domain, memory: UserMemory<'_>) -> Result<Pages> {
        let (address, length) = (self.range.address, self.length());
        if length == 0 {
            return Ok(Pages::default());
        }
        if self.is_on_demand() {
            require(address.saturating_add(length) <= ADDRESS_SPACE)?;
            let mirror = |table| memory.mirror(address, length, self.access, table);
            return self.page(domain, mirror);
        }
        let table = memory::pin(domain.hw.nic(), memory, address, length, self.access)?;
        Ok(Pages {
            table: Some(table),
            paging: None,
        })
    }

    /// Attaches the region to the calling process's dma-buf `fd`.
    pub(super) fn map_dmabuf(
        &self,
        domain: &Domain,
        memory: UserMemory<'_>,
        fd: c_int,
    ) -> Result<Pages> {
        let (offset, length) = (self.range.address, self.range.length);
        require((1..=MAX_LENGTH).contains(&length))?;
        let attach = |table| memory.attach_dmabuf(fd, offset, length, self.access, table);
        self.page(domain, attach)
    }

    /// Creates an on-demand table for the region, and serves it from the memory that `map` gives.
    fn page(
        &self,
        domain: &Domain,
        map: impl FnOnce(Arc<dyn crate::rdma::PageTable>) -> Result<PagedMemory>,
    ) -> Result<Pages> {
        let nic = domain.hw.nic();
        let table = hw::OnDemandTable::new(nic, self.offset(), self.length())?;
        let (paging, table) = Paging::start(nic, &table, map(table.clone())?)?;
        Ok(Pages {
            table: Some(table),
            paging: Some(paging),
        })
    }

    /// Lets advice in `domain` find the region by its `lkey`, until the result is dropped.
    pub(super) fn list(
        &self,
        domain: &Domain,
        lkey: u32,
        paging: &Arc<Paging>,
        room: Reservation,
    ) -> Listed {
        let region = Advisable {
            paging: paging.clone(),
            base: self.base(),
            offset: self.offset().into(),
            length: self.length(),
            writable: self.access.contains(AccessFlag::LocalWrite),
        };
        Advisables::add(&domain.advisables, room, lkey, region)
    }
}
