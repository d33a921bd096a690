// SPDX-License-Identifier: GPL-2.0

//! A process's memory, as the device is given it: the pages of regions and of rings.

use kernel::prelude::*;

use super::{check_flags_and_reserved, require};
use crate::proto::memory::{Access, HUGE_PAGE_SHIFT, MAX_LENGTH, SMALL_PAGE_SHIFT};
use crate::proto::ring::{MAX_SLOTS, SLOT_SIZE};
use crate::rdma::{self, Pinner, Right};
use crate::{abi, hw};

/// The sizes of the device's pages, ORed together.
pub(super) const PAGE_SIZES: usize = (1 << SMALL_PAGE_SHIFT) | (1 << HUGE_PAGE_SHIFT);

/// Converts rights to the device's.
pub(super) fn device_access(access: rdma::Access) -> Access {
    [
        (Right::LocalWrite, Access::LOCAL_WRITE),
        (Right::RemoteWrite, Access::REMOTE_WRITE),
        (Right::RemoteRead, Access::REMOTE_READ),
        (Right::RemoteAtomic, Access::REMOTE_ATOMIC),
        (Right::Bind, Access::BIND),
        (Right::FlushGlobal, Access::FLUSH_GLOBAL),
    ]
    .into_iter()
    .filter(|&(right, _)| access.contains(right))
    .fold(Access::NONE, |all, (_, right)| all | right)
}

/// Pins `length` bytes, not 0, for as long as the result or the object that takes it lasts.
pub(super) fn pin(
    nic: &hw::Nic,
    memory: Pinner<'_>,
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

/// Pins a ring of at least `min_slots`.
pub(super) fn pin_ring(
    nic: &hw::Nic,
    memory: Pinner<'_>,
    ring: &abi::cxiverbs_ring,
    min_slots: u32,
) -> Result<hw::Ring> {
    check_flags_and_reserved(0, 0, &ring.reserved)?;
    require((min_slots..=MAX_SLOTS).contains(&ring.slots))?;
    require(ring.addr % (1 << SMALL_PAGE_SHIFT) == 0)?;
    let length = u64::from(ring.slots) * SLOT_SIZE as u64;
    let table = pin(nic, memory, ring.addr, length, Right::LocalWrite.into())?;
    Ok(hw::Ring::new(table, ring.slots))
}

/// Pins a command ring. Whether it holds its queue's depth concerns only its owner.
pub(super) fn pin_command_ring(
    nic: &hw::Nic,
    memory: Pinner<'_>,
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

/// Returns whether a request leaves a ring out.
pub(super) fn is_absent(ring: &abi::cxiverbs_ring) -> bool {
    (ring.addr, ring.slots, ring.reserved) == (0, 0, 0)
}
