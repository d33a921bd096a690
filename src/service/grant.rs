// SPDX-License-Identifier: GPL-2.0

//! What objects keep of their service: the permission to use it, and their registration with it.

use kernel::{prelude::*, sync::Arc};

use super::descriptor::Resource;
use super::quota::{Charge, Quota};
use super::refusal::Refusal;
use super::state::{Epoch, Revoke, Service};
use super::table::{Denial, Services};
use crate::proto::{admin::TrafficClass, key::Vni};

/// Permission from a service to use one VNI and traffic class. It is valid until the service is
/// next disabled or destroyed.
#[derive(Clone)]
pub(crate) struct Grant {
    service: Arc<Service>,
    epoch: Epoch,
    vni: Vni,
    class: TrafficClass,
}

impl Grant {
    /// Creates a grant of a service that the caller has been found to be a member of. Refuses a
    /// `vni` or `class` that the service lacks; 0 and `None` select its first.
    pub(super) fn new(
        (service, epoch): (Arc<Service>, Epoch),
        vni: u16,
        class: Option<u8>,
    ) -> Result<Self, Denial> {
        let descriptor = service.descriptor();
        let deny = |refusal| Denial(refusal, Some(service.clone()));
        Ok(Self {
            vni: descriptor.vni(vni).ok_or_else(|| deny(Refusal::WrongVni))?,
            class: descriptor
                .class(class)
                .ok_or_else(|| deny(Refusal::WrongClass))?,
            service,
            epoch,
        })
    }

    /// Checks that the current task may use the service `id`, and returns a grant of its first VNI
    /// and traffic class. Nothing is charged.
    pub(crate) fn request(services: &Services, id: u32) -> Result<Self> {
        let grant = services.select(id, 0);
        let grant = grant.and_then(|admission| Self::new(admission, 0, None));
        grant.map_err(|denial| services.deny(denial))
    }

    /// Returns a grant of another VNI and class of the same service, unless this one is revoked.
    pub(crate) fn with(&self, vni: Vni, class: Option<TrafficClass>) -> Result<Self> {
        self.check_valid()?;
        let admission = (self.service.clone(), self.epoch);
        Self::new(admission, vni.get(), class.map(|class| class as u8))
            .map_err(|Denial(refusal, _)| self.refuse(refusal))
    }

    /// Returns the id of the service that gave it.
    pub(crate) fn service_id(&self) -> u32 {
        self.service.id
    }

    /// Returns the service that gave it.
    pub(crate) fn service(&self) -> &Service {
        &self.service
    }

    /// Returns the index of the service's account on the device.
    pub(crate) fn account(&self) -> u16 {
        self.service.account.index()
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
        self.service.account.refuse(refusal)
    }

    /// Refuses a request that names a VNI other than the granted one. 0 stands for the granted one.
    pub(crate) fn check_vni(&self, vni: u16) -> Result {
        if vni == 0 || vni == self.vni.get() {
            Ok(())
        } else {
            Err(self.refuse(Refusal::WrongVni))
        }
    }

    /// Fails with `EPERM` if the grant is revoked. May sleep.
    pub(crate) fn check_valid(&self) -> Result {
        match self.service.epoch() == Some(self.epoch) {
            true => Ok(()),
            false => Err(self.refuse(Refusal::Disabled)),
        }
    }

    /// Returns the service's quota for `resource`, or `EPERM` if the grant is revoked. May sleep.
    pub(crate) fn quota(&self, resource: Resource) -> Result<&Arc<Quota>> {
        self.check_valid()?;
        Ok(self.service.quota(resource))
    }

    /// Charges `amount` of `resource` to the service alone, unless the grant is revoked. May sleep.
    pub(crate) fn charge(&self, resource: Resource, amount: u32) -> Result<Charge> {
        Charge::new(Some(self.quota(resource)?), None, amount)
    }

    /// Charges `txqs` transmit queues and `tgqs` target queues to the limits of each kind, and to
    /// that of both.
    pub(crate) fn charge_cmdqs(&self, txqs: u32, tgqs: u32) -> Result<[Charge; 3]> {
        Ok([
            self.charge(Resource::Cmdqs, txqs.saturating_add(tgqs))?,
            self.charge(Resource::Txqs, txqs)?,
            self.charge(Resource::Tgqs, tgqs)?,
        ])
    }

    /// Charges `object` to the service as one of `resource`, and registers it so that disabling the
    /// service stops its traffic.
    ///
    /// It must be unable to carry traffic yet, or that could go on after a revocation.
    pub(crate) fn register(
        &self,
        resource: Resource,
        object: Arc<dyn Revoke>,
    ) -> Result<Registration> {
        let charge = self.charge(resource, 1)?;
        match self.service.register(self.epoch, object)? {
            Some(object_id) => Ok(Registration {
                service: self.service.clone(),
                object_id,
                _charge: charge,
            }),
            None => Err(self.refuse(Refusal::Disabled)),
        }
    }
}

/// Keeps an object on its service's list of those to revoke, and charged to the service.
///
/// Dropping it may sleep. Afterwards no revocation touches the object.
pub(crate) struct Registration {
    service: Arc<Service>,
    object_id: u64,
    _charge: Charge,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.service.unregister(self.object_id);
    }
}
