// SPDX-License-Identifier: GPL-2.0

//! What verbs objects keep of a service: a grant, charges against its limits, an enrolment.

use kernel::{prelude::*, sync::Arc};

use super::refusal::Refusal;
use super::spec::Resource;
use super::state::{Epoch, Revoke, Service};
use super::table::Services;
use crate::proto::{admin::TrafficClass, key::Vni};

/// A service's leave to use one VNI and traffic class, until the service next revokes.
#[derive(Clone)]
pub(crate) struct Grant {
    services: Arc<Services>,
    service: Arc<Service>,
    epoch: Epoch,
    vni: Vni,
    class: TrafficClass,
}

impl Grant {
    /// Narrows an admission to `vni` and `class`, which default to the service's first.
    pub(super) fn new(
        services: &Arc<Services>,
        (service, epoch): (Arc<Service>, Epoch),
        vni: u16,
        class: Option<u8>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            services: services.clone(),
            vni: service.spec.vni(vni).ok_or(Refusal::WrongVni)?,
            class: service.spec.class(class).ok_or(Refusal::WrongClass)?,
            service,
            epoch,
        })
    }

    pub(crate) fn service_id(&self) -> u32 {
        self.service.id
    }

    pub(crate) fn vni(&self) -> Vni {
        self.vni
    }

    pub(crate) fn traffic_class(&self) -> TrafficClass {
        self.class
    }

    /// Counts a refusal, and returns the error for it.
    pub(crate) fn refuse(&self, refusal: Refusal) -> Error {
        self.services.refuse(refusal)
    }

    /// Refuses a request that names a VNI other than the granted one. 0 names none.
    pub(crate) fn check_vni(&self, vni: u16) -> Result {
        if vni == 0 || vni == self.vni.get() {
            Ok(())
        } else {
            Err(self.refuse(Refusal::WrongVni))
        }
    }

    /// Takes `amount` of `resource` from the service, unless it has revoked the grant. May sleep.
    pub(crate) fn charge(&self, resource: Resource, amount: u32) -> Result<Charge> {
        if self.service.epoch() != Some(self.epoch) {
            return Err(self.refuse(Refusal::Disabled));
        }
        let mut charge = Charge {
            services: self.services.clone(),
            service: self.service.clone(),
            resource,
            amount: 0,
        };
        charge.resize(amount)?;
        Ok(charge)
    }

    /// Charges for `domain` and lets the service revoke it. It must have no PTE before this.
    pub(crate) fn enrol(&self, domain: Arc<dyn Revoke>) -> Result<Enrolment> {
        let charge = self.charge(Resource::Domains, 1)?;
        match self.service.enrol(self.epoch, domain)? {
            Some(ticket) => Ok(Enrolment { charge, ticket }),
            None => Err(self.refuse(Refusal::Disabled)),
        }
    }
}

/// Some of a resource, which goes back to its service on drop. Dropping does not sleep.
pub(crate) struct Charge {
    services: Arc<Services>,
    service: Arc<Service>,
    resource: Resource,
    amount: u32,
}

impl Charge {
    /// Changes the amount. Only growing can fail, and then nothing changes.
    pub(crate) fn resize(&mut self, amount: u32) -> Result {
        let change = amount.abs_diff(self.amount);
        if amount > self.amount {
            let taken = self.service.take(self.resource, change);
            taken.map_err(|refusal| self.services.refuse(refusal))?;
        } else {
            self.service.give_back(self.resource, change);
        }
        self.amount = amount;
        Ok(())
    }

    pub(super) fn service_id(&self) -> u32 {
        self.service.id
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.service.give_back(self.resource, self.amount);
    }
}

/// Keeps a domain revocable. Once it is dropped, which may sleep, no revocation touches the domain.
pub(crate) struct Enrolment {
    charge: Charge,
    ticket: u64,
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.charge.service.withdraw(self.ticket);
    }
}
