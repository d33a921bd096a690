// SPDX-License-Identifier: GPL-2.0

//! Pinning a process's memory and mapping it for the device, for regions and for rings.

use kernel::prelude::*;

use super::{check_flags_and_reserved, require};
use crate::proto::memory::{Access, HUGE_PAGE_SHIFT, MAX_LENGTH, SMALL_PAGE_SHIFT};
use crate::proto::ring::{MAX_SLOTS, SLOT_SIZE};
use crate::rdma::{self, AccessFlag, UserMemory};
use crate::{abi, hw};

/// The sizes of the device's pages, ORed together.
pub(super) const PAGE_SIZES: usize = (1 << SMALL_PAGE_SHIFT) | (1 << HUGE_PAGE_SHIFT);

/// Converts verbs access flags to those of the device.
pub(super) fn device_access(access: rdma::Access) -> Access {
    [
        (AccessFlag::LocalWrite, Access::LOCAL_WRITE),
        (AccessFlag::RemoteWrite, Access::REMOTE_WRITE),
        (AccessFlag::RemoteRead, Access::REMOTE_READ),
        (AccessFlag::RemoteAtomic, Access::REMOTE_ATOMIC),
        (AccessFlag::Bind, Access::BIND),
        (AccessFlag::FlushGlobal, Access::FLUSH_GLOBAL),
    ]
    .into_iter()
    .filter(|&(right, _)| access.contains(right))
    .fold(Access::NONE, |all, (_, right)| all | right)
}

/// Pins `length` bytes of a process's memory, not 0, and builds their page table. The pages stay
/// pinned until the table is dropped.
pub(super) fn pin(
    nic: &hw::Nic,
    memory: UserMemory<'_>,
    address: u64,
    length: u64,
    access: rdma::Access,
) -> Result<hw::PageTable> {
    require(length <= MAX_LENGTH)?;
    let umem = memory.pin(address, length, access, PAGE_SIZES)?;
    let shift = umem.page_size().trailing_zeros();
    let offset = address % (1 << shift);
    hw::PageTable::new(
        nic,
        shift.try_into()?,
        offset.try_into()?,
        length,
        umem.blocks(),
    )?
    .backed_by(umem)
}

/// Validates and pins a ring in a process's memory, which must have at least `min_slots`.
pub(super) fn pin_ring(
    nic: &hw::Nic,
    memory: UserMemory<'_>,
    ring: &abi::cxiverbs_ring,
    min_slots: u32,
) -> Result<hw::Ring> {
    check_flags_and_reserved(0, 0, &ring.reserved)?;
    require((min_slots..=MAX_SLOTS).contains(&ring.slots))?;
    require(ring.addr % (1 << SMALL_PAGE_SHIFT) == 0)?;
    let length = u64::from(ring.slots) * SLOT_SIZE as u64;
    let table = pin(
        nic,
        memory,
        ring.addr,
        length,
        AccessFlag::LocalWrite.into(),
    )?;
    Ok(hw::Ring::new(table, ring.slots))
}

/// Validates and pins a process's command ring. Its size is not checked against the queue's depth,
/// since a ring that is too small harms only its owner.
pub(super) fn pin_command_ring(
    nic: &hw::Nic,
    memory: UserMemory<'_>,
    request: &abi::cxiverbs_ring,
) -> Result<hw::Ring> {
    // Room for one command, and the slot that stays free.
    pin_ring(
        nic,
        memory,
        request,
        crate::proto::ring::cmdq::FIRST_SLOT + 2,
    )
}

/// Returns whether `ring` is all zeros, which is how a request says that it supplies none.
pub(super) fn is_absent(ring: &abi::cxiverbs_ring) -> bool {
    (ring.addr, ring.slots, ring.reserved) == (0, 0, 0)
}
