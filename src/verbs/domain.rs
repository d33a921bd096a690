// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs) and XRC domains. Each is a domain of the device, in one VNI.

use kernel::{prelude::*, sync::Arc};

use super::advice::Advisables;
use super::check_flags_and_reserved;
use super::context::Context;
use super::device::Device;
use super::limits::{Account, VerbsObject};
use crate::rdma::{self, Demand, Details, Sge, User};
use crate::service::{Charge, Registration, Resource, Revoke};
use crate::{abi, hw};

/// What a PD or an XRC domain consists of: a domain of the device, and the [`Account`] that the
/// objects in it are charged to.
pub(super) struct Domain {
    // The service has a reference to `hw` while the domain is registered. Dropping the registration
    // first makes `hw` the last reference, so the device's domain is destroyed before `_charge` and
    // `_group_charge` are returned.
    _registration: Registration,
    pub(super) hw: Arc<hw::Domain>,
    pub(super) account: Account,
    pub(super) advisables: Arc<Advisables>,
    _charge: Charge,
    /// Keeps the context's resource group charged, since an XRC domain can outlive the context.
    _group_charge: Arc<Option<Charge>>,
}

impl Domain {
    /// Creates a domain in `owner`'s resource group, with the VNI and traffic class of `account`.
    /// Charges it to the account, and registers it so that disabling the service stops its traffic.
    fn create(owner: &Context, account: Account, object: VerbsObject) -> Result<Arc<Self>> {
        let charge = account.charge(object, 1)?;
        let grant = &account.grant;
        let (vni, class) = (grant.vni(), grant.traffic_class());
        let hw = hw::Domain::create(&owner.group, vni, class, grant.account())?;
        let hw = Arc::new(hw, GFP_KERNEL_ACCOUNT)?;
        let domain = Self {
            _registration: grant.register(Resource::Domains, hw.clone())?,
            hw,
            account,
            advisables: Advisables::new()?,
            _charge: charge,
            _group_charge: owner.group_charge.clone(),
        };
        Ok(Arc::new(domain, GFP_KERNEL_ACCOUNT)?)
    }

    /// Adds the domain's VNI and service id to what `rdma resource show` prints for an object in
    /// it.
    pub(super) fn describe(&self, details: &mut Details) -> Result {
        details.put(c"vni", self.hw.vni().get())?;
        details.put(c"service", self.account.grant.service_id())
    }
}

impl Revoke for hw::Domain {
    fn revoke(&self) {
        hw::Domain::revoke(self);
    }
}

/// A protection domain.
pub(crate) struct Pd(pub(super) Arc<Domain>);

impl rdma::Pd<Device> for Pd {
    type Request = abi::cxiverbs_alloc_pd;
    type Response = abi::cxiverbs_alloc_pd_resp;

    fn allocate(
        device: &Arc<Device>,
        user: Option<User<'_, Device, Self::Request>>,
    ) -> impl PinInit<Self, Error> {
        let owner = device.owner(user.as_ref());
        let request = user.map(|user| user.request).unwrap_or_default();
        check_flags_and_reserved(
            request.comp_mask,
            abi::CXIVERBS_ALLOC_PD_TRAFFIC_CLASS,
            &request.reserved,
        )?;
        let class = (request.comp_mask != 0).then_some(request.traffic_class);
        let account = owner.account(request.service_id, request.vni, class)?;
        Domain::create(owner, account, VerbsObject::Pd).map(Self)
    }

    fn response(&self) -> Self::Response {
        let grant = &self.0.account.grant;
        Self::Response {
            service_id: grant.service_id(),
            vni: grant.vni().get(),
            traffic_class: grant.traffic_class() as u8,
            ..Default::default()
        }
    }

    fn prefetch(&self, buffers: &[Sge], demand: Demand, wait: bool) -> Result {
        self.0.advisables.prefetch(buffers, demand, wait)
    }
}

/// An XRC domain. Its target QPs belong to the resource group of the context that allocated it, so
/// it keeps that group alive.
pub(crate) struct Xrcd(pub(super) Arc<Domain>);

impl rdma::Xrcd<Device> for Xrcd {
    fn allocate(_device: &Arc<Device>, context: Option<&Context>) -> impl PinInit<Self, Error> {
        // Kernel consumers get no XRC domain, and therefore no XRC target QP or XRC SRQ.
        let owner = context.ok_or(EOPNOTSUPP)?;
        Domain::create(owner, owner.account(0, 0, None)?, VerbsObject::Xrcd).map(Self)
    }
}
