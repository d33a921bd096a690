// SPDX-License-Identifier: GPL-2.0

//! What verbs objects keep of their service: the permission to use it, and a domain's registration
//! with it.

use kernel::{prelude::*, sync::Arc};

use super::descriptor::Resource;
use super::state::{Epoch, Revoke, Service};
use super::table::Services;
use crate::proto::{admin::TrafficClass, key::Vni};
use crate::verbs::quota::{Charge, Quota};
use crate::verbs::refusal::Refusal;

/// Permission from a service to use one VNI and traffic class. It is valid until the service is
/// next disabled or destroyed.
#[derive(Clone)]
pub(crate) struct Grant {
    services: Arc<Services>,
    service: Arc<Service>,
    epoch: Epoch,
    vni: Vni,
    class: TrafficClass,
}

impl Grant {
    /// Creates a grant of a service that the caller has been found to be a member of. Refuses a
    /// `vni` or `class` that the service lacks; 0 and `None` select its first.
    pub(super) fn new(
        services: &Arc<Services>,
        (service, epoch): (Arc<Service>, Epoch),
        vni: u16,
        class: Option<u8>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            services: services.clone(),
            vni: service.descriptor.vni(vni).ok_or(Refusal::WrongVni)?,
            class: service.descriptor.class(class).ok_or(Refusal::WrongClass)?,
            service,
            epoch,
        })
    }

    /// Returns the id of the service that gave it.
    pub(crate) fn service_id(&self) -> u32 {
        self.service.id
    }

    /// Returns the VNI that it allows.
    pub(crate) fn vni(&self) -> Vni {
        self.vni
    }

    /// Returns the traffic class that it allows.
    pub(crate) fn traffic_class(&self) -> TrafficClass {
        self.class
    }

    /// Counts a refusal, and returns the error to give the caller for it.
    pub(crate) fn refuse(&self, refusal: Refusal) -> Error {
        self.services.refusals.refuse(refusal)
    }

    /// Refuses a request that names a VNI other than the granted one. 0 stands for the granted one.
    pub(crate) fn check_vni(&self, vni: u16) -> Result {
        if vni == 0 || vni == self.vni.get() {
            Ok(())
        } else {
            Err(self.refuse(Refusal::WrongVni))
        }
    }

    /// Returns the service's quota for `resource`, or `EPERM` if the grant is revoked. May sleep.
    pub(in crate::verbs) fn quota(&self, resource: Resource) -> Result<&Arc<Quota>> {
        if self.service.epoch() != Some(self.epoch) {
            return Err(self.refuse(Refusal::Disabled));
        }
        Ok(self.service.quota(resource))
    }

    /// Charges `amount` of `resource` to the service alone, unless the grant is revoked. May sleep.
    pub(in crate::verbs) fn charge(&self, resource: Resource, amount: u32) -> Result<Charge> {
        Charge::new(Some(self.quota(resource)?), None, amount)
    }

    /// Charges `domain` to the service, and registers it so that disabling the service stops its
    /// traffic.
    ///
    /// The domain must have no PTE yet, or that could carry traffic after a revocation.
    pub(crate) fn register_domain(&self, domain: Arc<dyn Revoke>) -> Result<DomainRegistration> {
        let charge = self.charge(Resource::Domains, 1)?;
        match self.service.register_domain(self.epoch, domain)? {
            Some(domain_id) => Ok(DomainRegistration {
                service: self.service.clone(),
                domain_id,
                _charge: charge,
            }),
            None => Err(self.refuse(Refusal::Disabled)),
        }
    }
}

/// Keeps a domain on its service's list of domains to revoke, and charged to the service.
///
/// Dropping it may sleep. Afterwards no revocation touches the domain.
pub(crate) struct DomainRegistration {
    service: Arc<Service>,
    domain_id: u64,
    _charge: Charge,
}

impl Drop for DomainRegistration {
    fn drop(&mut self) {
        self.service.unregister_domain(self.domain_id);
    }
}
