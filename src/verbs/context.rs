// SPDX-License-Identifier: GPL-2.0

//! User contexts (`ib_ucontext`), and the one context that all kernel consumers share.

use kernel::{prelude::*, sync::Arc};

use super::check_flags_and_reserved;
use super::device::Device;
use super::limits::{self, Account, DeviceQuotas, VerbsObject};
use crate::os::caller;
use crate::proto::regs;
use crate::rdma::method::{Attr, Call, Method, Object};
use crate::rdma::{self, Mapping};
use crate::service::{Charge, ServiceClient, Services};
use crate::{abi, hw};

/// The offsets in the device file of the only two pages that a process can map.
const DOORBELL_OFFSET: u64 = 0;
const WAKE_OFFSET: u64 = regs::PAGE_SIZE as u64;

/// The owner of a process's verbs objects, or of those of all kernel consumers. It has a resource
/// group on the device, and access to the services.
pub(crate) struct Context {
    pub(super) group: Arc<hw::Group>,
    /// The group's charge to the device, which domains share because they can outlive the context.
    /// `None` for the kernel, and for an administrator past the limit.
    pub(super) group_charge: Arc<Option<Charge>>,
    client: ServiceClient,
    device_quotas: Arc<DeviceQuotas>,
}

impl Context {
    /// Declares the uverbs attribute that returns the context's driver data to a process that
    /// imports the context (`ibv_import_device`).
    pub(super) const QUERY: Object<Device> =
        Object::device(&[&Method::query_context(&[&Attr::output_array(
            abi::CXIVERBS_ATTR_QUERY_CONTEXT_RESP,
        )])]);

    /// Creates the context that all kernel consumers share, with a privileged resource group.
    pub(super) fn kernel(nic: &Arc<hw::Nic>, services: &Arc<Services>) -> Result<Self> {
        Ok(Self {
            client: ServiceClient::kernel(services)?,
            group: hw::Group::create(nic, true)?,
            group_charge: Arc::new(None, GFP_KERNEL)?,
            device_quotas: DeviceQuotas::for_kernel(&nic.info())?,
        })
    }

    /// Returns the client through which the context uses the NIC's services.
    pub(super) fn client(&self) -> &ServiceClient {
        &self.client
    }

    /// Checks that the calling task may use a service, charges the context to it on first use, and
    /// returns the account to charge new objects to.
    ///
    /// If `service_id` and `vni` are both 0, the service is the one that the context selected.
    pub(super) fn account(&self, service_id: u32, vni: u16, class: Option<u8>) -> Result<Account> {
        Ok(Account {
            grant: self.client().grant(service_id, vni, class)?,
            device_quotas: self.device_quotas.clone(),
        })
    }
}

impl rdma::Context<Device> for Context {
    type Request = abi::cxiverbs_alloc_ucontext;
    type Response = abi::cxiverbs_alloc_ucontext_resp;

    fn open(device: &Arc<Device>, request: Self::Request) -> impl PinInit<Self, Error> {
        check_flags_and_reserved(request.comp_mask, 0, &request.reserved)?;
        // The last groups are kept for administrators, who need one to revoke a service.
        let group_charge = match device.process_quotas.charge(VerbsObject::Context, 1) {
            Err(_) if caller::is_net_admin() => None,
            group_charge => Some(group_charge?),
        };
        Ok(Self {
            group_charge: Arc::new(group_charge, GFP_KERNEL_ACCOUNT)?,
            client: ServiceClient::open(&device.services, request.service_id, request.vni)?,
            group: hw::Group::create(&device.nic, false)?,
            device_quotas: device.process_quotas.clone(),
        })
    }

    fn response(&self) -> Self::Response {
        let nic = self.group.nic();
        Self::Response {
            comp_mask: 0,
            interface_version: nic.version(),
            doorbell_offset: DOORBELL_OFFSET,
            wake_offset: WAKE_OFFSET,
            group: self.group.index().into(),
            max_ptes: nic.info().ptes,
            max_qp_wr: limits::MAX_QP_WR,
            max_srq_wr: limits::MAX_SRQ_WR,
            max_cqe: limits::MAX_CQE,
            max_attached: nic.info().regions_per_pte,
        }
    }

    fn query(&self, call: &Call<'_, Device>) -> Result {
        match call.write(abi::CXIVERBS_ATTR_QUERY_CONTEXT_RESP, &self.response()) {
            Err(ENOENT) => Ok(()),
            result => result,
        }
    }

    fn mapping(&self, offset: u64) -> Result<Mapping<'_>> {
        match offset {
            DOORBELL_OFFSET => Ok(Mapping::Bar {
                bar: hw::DOORBELL_BAR,
                offset: u64::from(self.group.index()) * regs::PAGE_SIZE as u64,
            }),
            WAKE_OFFSET => Ok(Mapping::Bar {
                bar: hw::REGISTER_BAR,
                offset: regs::WAKE as u64,
            }),
            _ => Err(EINVAL),
        }
    }
}
