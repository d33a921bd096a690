// SPDX-License-Identifier: GPL-2.0

//! A NIC's services: creating, finding and destroying them.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

use super::descriptor::{Descriptor, Resource};
use super::state::{Epoch, Service};
use crate::abi::{self, CXIVERBS_DEFAULT_SERVICE as DEFAULT, CXIVERBS_KERNEL_SERVICE as KERNEL};
use crate::verbs::refusal::{Refusal, RefusalCounters};

/// The most services that a NIC has, with the kernel's and the default one.
const MAX_SERVICES: usize = 4096;

/// A service in the table, with the number of contexts that keep it alive (its holders).
struct Entry {
    service: Arc<Service>,
    /// 0 for a service that is not held, and so stays until it is destroyed.
    holders: u32,
}

/// The services by id: the part of [`Services`] that its lock protects.
struct Table {
    entries: RBTree<u32, Entry>,
    next_id: u32,
}

impl Table {
    /// Adds a service under a new id, and returns the id.
    fn insert(
        &mut self,
        descriptor: Descriptor,
        enabled: bool,
        refusals: &Arc<RefusalCounters>,
    ) -> Result<u32> {
        // An id is never given out again, so a stale one cannot select another job's service.
        let id = self.next_id;
        let next_id = id.checked_add(1).ok_or(ENOSPC)?;
        if self.entries.keys().count() >= MAX_SERVICES {
            return Err(ENOSPC);
        }

        let holders = descriptor.is_held().into();
        let service = Service::new(id, descriptor, enabled, refusals)?;
        self.entries
            .try_create_and_insert(id, Entry { service, holders }, GFP_KERNEL)?;
        self.next_id = next_id;
        Ok(id)
    }

    /// Removes a service and stops its traffic. Returns `None` if there is none with this id.
    ///
    /// The table stays locked meanwhile, so no new service gets the VNIs before their traffic
    /// stops.
    fn destroy(&mut self, id: u32) -> Option<()> {
        self.entries.remove(&id)?.service.disable();
        Some(())
    }

    /// Iterates over the services in order of id.
    fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.entries.values().map(|entry| &entry.service)
    }
}

/// A NIC's table of services, and its counters of refused requests. Both survive a reset.
#[pin_data]
pub(crate) struct Services {
    #[pin]
    table: Mutex<Table>,
    pub(in crate::verbs) refusals: Arc<RefusalCounters>,
}

impl Services {
    /// Creates a table with the kernel's service and the default one.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let refusals = RefusalCounters::new()?;
        let mut table = Table {
            entries: RBTree::new(),
            next_id: KERNEL,
        };
        const_assert!(DEFAULT == KERNEL + 1);
        table.insert(Descriptor::for_kernel()?, true, &refusals)?;
        table.insert(Descriptor::for_default_service()?, true, &refusals)?;

        Arc::pin_init(
            pin_init!(Self {
                table <- new_mutex!(table),
                refusals,
            }),
            GFP_KERNEL,
        )
    }

    /// Creates a service and returns its id, or fails with `EADDRINUSE` if it may not share a VNI
    /// that is taken. With the `HELD` flag, adds a holder to an identical service instead, if any.
    pub(super) fn create(&self, descriptor: Descriptor, enabled: bool) -> Result<u32> {
        let mut table = self.table.lock();
        if descriptor.is_held() {
            // Joining a disabled service would start a job that can do nothing.
            let joinable =
                |s: &Service| s.descriptor == descriptor && s.epoch().is_some() == enabled;
            if let Some(entry) = table.entries.values_mut().find(|e| joinable(&e.service)) {
                entry.holders = entry.holders.checked_add(1).ok_or(ENOSPC)?;
                return Ok(entry.service.id);
            }
        }
        if table
            .services()
            .any(|s| descriptor.collides_with(&s.descriptor))
        {
            return Err(EADDRINUSE);
        }
        table.insert(descriptor, enabled, &self.refusals)
    }

    /// Counts one context fewer as keeping a service alive, and destroys the service if none is
    /// left. Does nothing if the service is gone.
    pub(super) fn release(&self, id: u32) {
        let mut table = self.table.lock();
        if let Some(entry) = table.entries.get_mut(&id) {
            entry.holders = entry.holders.saturating_sub(1);
            if entry.holders == 0 {
                table.destroy(id);
            }
        }
    }

    /// Removes a service and stops its traffic. Refuses the kernel's service and the default one.
    pub(super) fn destroy(&self, id: u32) -> Result {
        match id {
            KERNEL | DEFAULT => Err(EINVAL),
            _ => self.table.lock().destroy(id).ok_or(ENOENT),
        }
    }

    /// Enables a service, or disables it and stops its traffic. Refuses the kernel's service.
    pub(super) fn set_enabled(&self, id: u32, enabled: bool) -> Result {
        if id == KERNEL {
            return Err(EINVAL);
        }
        // The lock is kept so that a service cannot be enabled after its destruction.
        let table = self.table.lock();
        let service = &table.entries.get(&id).ok_or(ENOENT)?.service;
        if enabled {
            service.enable();
        } else {
            service.disable();
        }
        Ok(())
    }

    /// Returns the first service whose id is at least `id`, and its usage. Unless `all` is set,
    /// skips those that the caller is not a member of.
    pub(super) fn query(
        &self,
        id: u32,
        all: bool,
    ) -> Result<(Arc<Service>, abi::cxiverbs_service_status)> {
        let table = self.table.lock();
        let mut entries = table.entries.values();
        let Entry { service, holders } = entries
            .find(|e| e.service.id >= id && (all || e.service.descriptor.caller_is_member()))
            .ok_or(ENOENT)?;

        let mut status = abi::cxiverbs_service_status {
            id: service.id,
            holders: *holders,
            ..Default::default()
        };
        for (used, resource) in status.used.iter_mut().zip(Resource::ALL) {
            *used = service.quota(resource).used();
        }
        Ok((service.clone(), status))
    }

    /// Returns the service of the kernel's consumers, and how often it has been disabled.
    pub(super) fn kernel(&self) -> Result<(Arc<Service>, Epoch), Refusal> {
        let table = self.table.lock();
        let service = &table
            .entries
            .get(&KERNEL)
            .ok_or(Refusal::NoService)?
            .service;
        Ok((service.clone(), service.epoch().ok_or(Refusal::Disabled)?))
    }

    /// Finds the service with this `id`, or with this `vni` if `id` is 0, or the default one if
    /// both are 0. Returns it and its epoch if it is enabled and the caller is a member.
    pub(super) fn select(&self, id: u32, vni: u16) -> Result<(Arc<Service>, Epoch), Refusal> {
        let id = if id == 0 && vni == 0 { DEFAULT } else { id };
        let selected = |service: &&Arc<Service>| match id {
            0 => service.id != KERNEL && service.descriptor.vni(vni).is_some(),
            _ => service.id == id,
        };

        // Several services may share the VNI. If none admits the caller, report the most specific
        // reason: `Disabled` before `NotMember` before `NoService`.
        let mut refusal = Refusal::NoService;
        for service in self.table.lock().services().filter(selected) {
            if service.descriptor.caller_is_member() {
                match service.epoch() {
                    Some(epoch) => return Ok((service.clone(), epoch)),
                    None => refusal = Refusal::Disabled,
                }
            } else if refusal == Refusal::NoService {
                refusal = Refusal::NotMember;
            }
        }
        Err(refusal)
    }
}

/// One line for each service.
impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table.lock();
        let mut entries = table.entries.values();
        entries.try_for_each(|e| writeln!(f, "{:?} holders {}", *e.service, e.holders))
    }
}
