// SPDX-License-Identifier: GPL-2.0

//! Device memory, and the uverbs method that tells a process where to map it.

use kernel::prelude::*;

use super::context::Context;
use super::device::Device;
use super::require;
use crate::proto::regs::{DEVICE_MEMORY_SIZE, PAGE_SIZE};
use crate::rdma::method::{Attr, Call, Handler, Method, Object};
use crate::service::{Charge, Resource};
use crate::{abi, hw, rdma};

/// The uverbs object of [`Query`].
pub(super) const OBJECT: Object<Device> = Object::new(
    abi::CXIVERBS_OBJECT_DM,
    &[&Method::new::<Query>(
        abi::CXIVERBS_METHOD_DM_QUERY,
        &[
            &Attr::dm_handle(abi::CXIVERBS_ATTR_DM_HANDLE),
            &Attr::output::<abi::cxiverbs_dm_info>(abi::CXIVERBS_ATTR_DM_INFO),
        ],
    )],
);

/// An allocation of device memory. It counts against the service that its context selected.
pub(crate) struct Dm {
    pub(super) memory: hw::DeviceMemory,
    _charge: Charge,
}

impl rdma::Dm<Device> for Dm {
    fn allocate(context: &Context, length: u64, log_alignment: u32) -> Result<Self> {
        let (nic, length) = (context.group.nic(), usize::try_from(length)?);
        nic.require_offloads()?;
        require(length <= DEVICE_MEMORY_SIZE && log_alignment <= DEVICE_MEMORY_SIZE.ilog2())?;
        let pages = length.div_ceil(PAGE_SIZE);
        let grant = context.account(0, 0, None)?.grant;
        Ok(Self {
            _charge: grant.charge(Resource::DmPages, pages.try_into()?)?,
            memory: hw::DeviceMemory::allocate(nic, pages, 1 << log_alignment)?,
        })
    }

    fn place(&self) -> (u32, u64) {
        (hw::DOORBELL_BAR, self.memory.bar_offset())
    }
}

/// Describes an allocation, to its owner or to a process that imports it.
struct Query;

impl Handler<Device> for Query {
    fn handle(call: &Call<'_, Device>) -> Result {
        let rdma::DmInfo { offset, length } = call.dm()?;
        let info = abi::cxiverbs_dm_info { offset, length };
        call.write(abi::CXIVERBS_ATTR_DM_INFO, &info)
    }
}
