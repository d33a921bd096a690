// SPDX-License-Identifier: GPL-2.0

//! A NIC's services: creating, finding and destroying them.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

use super::account::{Accounts, Attachment};
use super::descriptor::{Descriptor, Resource};
use super::refusal::Refusal;
use super::state::{Epoch, Service};
use crate::abi::{self, CXIVERBS_DEFAULT_SERVICE as DEFAULT, CXIVERBS_KERNEL_SERVICE as KERNEL};
use crate::hw::Nic;
use crate::os::caller;

/// Why a caller was not admitted, and the service that refused, if there is one.
pub(super) struct Denial(pub(super) Refusal, pub(super) Option<Arc<Service>>);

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
        accounts: &Arc<Accounts>,
    ) -> Result<u32> {
        // An id is never given out again, so a stale one cannot select another job's service.
        let id = self.next_id;
        let next_id = id.checked_add(1).ok_or(ENOSPC)?;
        if self.entries.keys().count() >= MAX_SERVICES {
            return Err(ENOSPC);
        }

        let holders = descriptor.is_held().into();
        let service = Service::new(id, descriptor, enabled, accounts)?;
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

    /// Returns the service `id`, for an administrator to change. Refuses the kernel's service.
    fn changeable(&self, id: u32) -> Result<&Service> {
        match id {
            KERNEL => Err(EINVAL),
            _ => Ok(&self.entries.get(&id).ok_or(ENOENT)?.service),
        }
    }

    /// Fails with `EADDRINUSE` if `descriptor` has a VNI of a service that it may not share with.
    fn check_vnis(&self, descriptor: &Descriptor) -> Result {
        let collides = |service: &Arc<Service>| descriptor.collides_with(&service.descriptor());
        match self.services().any(collides) {
            true => Err(EADDRINUSE),
            false => Ok(()),
        }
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
    accounts: Arc<Accounts>,
}

impl Services {
    /// Creates a table with the kernel's service and the default one.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let accounts = Accounts::new()?;
        let mut table = Table {
            entries: RBTree::new(),
            next_id: KERNEL,
        };
        const_assert!(DEFAULT == KERNEL + 1);
        table.insert(Descriptor::for_kernel()?, true, &accounts)?;
        table.insert(Descriptor::for_default_service()?, true, &accounts)?;

        Arc::pin_init(
            pin_init!(Self {
                table <- new_mutex!(table),
                accounts,
            }),
            GFP_KERNEL,
        )
    }

    /// Gives a device that has just been reset the services' limits, and keeps them up to date
    /// there until the result is dropped.
    pub(crate) fn attach(&self, nic: &Arc<Nic>) -> Attachment {
        let table = self.table.lock();
        let attachment = Attachment::new(&self.accounts, nic);
        for service in table.services() {
            service.account.initialize();
        }
        attachment
    }

    /// Returns how many requests have been refused for this reason.
    pub(crate) fn refusals(&self, refusal: Refusal) -> u64 {
        self.accounts.refusals.get(refusal)
    }

    /// Counts a denial, and returns the error to give the caller for it.
    pub(super) fn deny(&self, Denial(refusal, service): Denial) -> Error {
        match service {
            Some(service) => service.account.refuse(refusal),
            None => self.accounts.refusals.refuse(refusal),
        }
    }

    /// Fails with `EPERM` unless the current task may change services, which takes
    /// `CAP_NET_ADMIN`. It does not matter who opened the file.
    pub(crate) fn require_admin(&self) -> Result {
        match caller::is_net_admin() {
            true => Ok(()),
            false => Err(self.deny(Denial(Refusal::NotAdmin, None))),
        }
    }

    /// Creates a service and returns its id, or fails with `EADDRINUSE` if it may not share a VNI
    /// that is taken. With the `HELD` flag, adds a holder to an identical service instead, if any.
    pub(crate) fn create(&self, descriptor: Descriptor, enabled: bool) -> Result<u32> {
        let mut table = self.table.lock();
        if descriptor.is_joinable() {
            // Joining a disabled service would start a job that can do nothing.
            let joinable = |s: &Service| *s.descriptor() == descriptor && s.is_enabled() == enabled;
            if let Some(entry) = table.entries.values_mut().find(|e| joinable(&e.service)) {
                entry.holders = entry.holders.checked_add(1).ok_or(ENOSPC)?;
                return Ok(entry.service.id);
            }
        }
        table.check_vnis(&descriptor)?;
        table.insert(descriptor, enabled, &self.accounts)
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
    pub(crate) fn destroy(&self, id: u32) -> Result {
        match id {
            KERNEL | DEFAULT => Err(EINVAL),
            _ => self.table.lock().destroy(id).ok_or(ENOENT),
        }
    }

    /// Enables a service, or disables it and stops its traffic. Refuses the kernel's service.
    pub(crate) fn set_enabled(&self, id: u32, enabled: bool) -> Result {
        // The lock is kept so that a service cannot be enabled after its destruction.
        let table = self.table.lock();
        let service = table.changeable(id)?;
        if enabled {
            service.enable();
        } else {
            service.disable();
        }
        Ok(())
    }

    /// Changes the limits of a service that `request` selects. What is in use beyond them stays.
    pub(crate) fn set_limits(&self, id: u32, request: &abi::cxiverbs_service_limits) -> Result {
        if request.mask & !Resource::MASK != 0 {
            return Err(EOPNOTSUPP);
        }
        let changes = |number: usize| request.mask & (1 << number) != 0;
        let mut limits = request.limits.iter().enumerate();
        if limits.any(|(number, &limit)| limit != 0 && !changes(number)) {
            return Err(EINVAL);
        }
        let limits = Resource::ALL.into_iter().zip(request.limits);
        let limits = limits
            .filter(|&(resource, _)| changes(resource as usize))
            .map(|(resource, limit)| (resource, if limit == 0 { u32::MAX } else { limit }));
        self.table.lock().changeable(id)?.set_limits(limits);
        Ok(())
    }

    /// Gives VNIs to a service that was created without any. Fails with `EINVAL` for another.
    pub(crate) fn set_vnis(&self, id: u32, range: abi::cxiverbs_vni_range) -> Result {
        self.widen(id, |table, raw| {
            if raw.num_ranges != 0 {
                return Err(EINVAL);
            }
            (raw.num_ranges, raw.ranges[0]) = (1, range);
            table.check_vnis(&Descriptor::new(raw)?)
        })
    }

    /// Gives a member to a service that was created without any. Fails with `EINVAL` for another.
    pub(crate) fn set_member(&self, id: u32, member: abi::cxiverbs_member) -> Result {
        self.widen(id, |_, raw| {
            if raw.num_members != 0 {
                return Err(EINVAL);
            }
            (raw.num_members, raw.members[0]) = (1, member);
            Ok(())
        })
    }

    /// Lets `add` add to a service's descriptor. It must take nothing away, since grants stay
    /// valid.
    fn widen(
        &self,
        id: u32,
        add: impl FnOnce(&Table, &mut abi::cxiverbs_service) -> Result,
    ) -> Result {
        let table = self.table.lock();
        let service = table.changeable(id)?;
        let mut raw = *service.descriptor().raw();
        add(&table, &mut raw)?;
        service.widen(Arc::new(Descriptor::new(&raw)?, GFP_KERNEL)?);
        Ok(())
    }

    /// Returns the first service whose id is at least `id`, and the number of its holders. Unless
    /// `all` is set, skips those that the caller is not a member of.
    pub(crate) fn query(&self, id: u32, all: bool) -> Result<(Arc<Service>, u32)> {
        let table = self.table.lock();
        let mut cursor = table.entries.cursor_lower_bound(&id);
        while let Some(at) = cursor {
            let (_, Entry { service, holders }) = at.current();
            if all || service.descriptor().caller_is_member() {
                return Ok((service.clone(), *holders));
            }
            let next = at.peek_next().map(|(&id, _)| id);
            cursor = next.and_then(|id| table.entries.cursor_lower_bound(&id));
        }
        Err(ENOENT)
    }

    /// Returns the service of the kernel's consumers, and how often it has been disabled.
    pub(super) fn kernel(&self) -> Result<(Arc<Service>, Epoch), Denial> {
        let table = self.table.lock();
        let entry = table.entries.get(&KERNEL);
        let service = &entry.ok_or(Denial(Refusal::NoService, None))?.service;
        let epoch = service.epoch().ok_or(Denial(Refusal::Disabled, None))?;
        Ok((service.clone(), epoch))
    }

    /// Finds the service with this `id`, or with this `vni` if `id` is 0, or the default one if
    /// both are 0. Returns it and its epoch if it is enabled and the caller is a member.
    pub(super) fn select(&self, id: u32, vni: u16) -> Result<(Arc<Service>, Epoch), Denial> {
        let id = if id == 0 && vni == 0 { DEFAULT } else { id };
        let selected = |service: &&Arc<Service>| match id {
            0 => service.id != KERNEL && service.descriptor().vni(vni).is_some(),
            _ => service.id == id,
        };

        // Several services may share the VNI. If none admits the caller, report the most specific
        // reason: `Disabled` before `NotMember` before `NoService`.
        let mut denial = Denial(Refusal::NoService, None);
        for service in self.table.lock().services().filter(selected) {
            if service.descriptor().caller_is_member() {
                match service.epoch() {
                    Some(epoch) => return Ok((service.clone(), epoch)),
                    None => denial = Denial(Refusal::Disabled, Some(service.clone())),
                }
            } else if denial.0 == Refusal::NoService {
                denial = Denial(Refusal::NotMember, Some(service.clone()));
            }
        }
        Err(denial)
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
