// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Services on several NICs at once. Each NIC has its own table, and so its own ids.

use std::{fmt, io};

use anyhow::{anyhow, bail, ensure, Context as _, Error, Result};

use crate::abi;
use crate::nic::Nic;
use crate::service::{Service, ServiceSpec};
use crate::uverbs::{Change, Context};
use crate::vni::VniList;

/// How often a VNI is chosen anew because another command took it first.
const MAX_RACES: usize = 1000;

/// The error of a new service that has a VNI of another's, with its message.
#[derive(Debug)]
struct VniTaken(String);

impl fmt::Display for VniTaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for VniTaken {}

/// The services of one NIC, reached through a uverbs context on it.
struct NicServices {
    name: String,
    context: Context,
}

impl NicServices {
    /// Returns the service with the lowest id that is at least `id`, of those that the caller may
    /// see.
    fn first_from(&self, id: u32) -> Result<Option<Service>> {
        let found = self.context.query(id);
        let found = found.with_context(|| format!("{}: cannot read its services", self.name))?;
        Ok(found.map(|found| Service::from_abi(&self.name, &found)))
    }

    /// Returns the service with this id, if the caller may see it.
    fn get(&self, id: u32) -> Result<Option<Service>> {
        Ok(self.first_from(id)?.filter(|service| service.id == id))
    }

    /// Returns the NIC's services that the caller may see.
    fn list(&self) -> Result<Vec<Service>> {
        let mut services = Vec::new();
        let mut next = Some(0);
        while let Some(service) = next.map_or(Ok(None), |id| self.first_from(id))? {
            next = service.id.checked_add(1);
            services.push(service);
        }
        Ok(services)
    }

    /// Creates a service on this NIC and returns its id. `request` is `spec` in the kernel's form.
    fn create(&self, spec: &ServiceSpec, request: &abi::cxiverbs_service) -> Result<u32> {
        let created = self
            .context
            .create(request)
            .map_err(|error| match error.raw_os_error() {
                Some(libc::EADDRINUSE) => {
                    VniTaken(self.vni_conflict(spec).unwrap_or(error.to_string())).into()
                }
                Some(libc::ENOSPC) => anyhow!("the NIC has as many services as it can"),
                _ => explain_errno(error),
            });
        created.with_context(|| format!("{}: cannot create the service", self.name))
    }

    /// Returns a message that names the service which already has one of the VNIs of `spec`.
    fn vni_conflict(&self, spec: &ServiceSpec) -> Option<String> {
        self.list().ok()?.iter().rev().find_map(|other| {
            let vni = spec
                .vnis
                .iter()
                .find(|&vni| other.spec.vnis.contains(vni))?;
            let why = match (spec.held && other.spec.held, other.enabled) {
                (false, _) => "",
                (true, true) => ", which a run with other VNIs, user, classes or limits holds",
                (true, false) => ", which is disabled",
            };
            Some(format!(
                "VNI {vni} belongs to service {}{why}; choose another VNI, or pass --share-vni to \
                 let the two reach each other",
                other.id
            ))
        })
    }
}

/// Turns the errors that have a known cause into messages that name it.
fn explain_errno(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!("that needs CAP_NET_ADMIN in the initial user namespace"),
        Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => {
            anyhow!("the loaded driver is too old for that")
        }
        _ => error.into(),
    }
}

/// Creates, lists and changes services on all selected NICs. Dropping it closes its contexts, which
/// destroys any service that only they keep alive.
pub struct ServiceManager(Vec<NicServices>);

impl ServiceManager {
    /// Opens a context on each NIC.
    pub fn open(nics: &[Nic]) -> Result<Self> {
        let open = |nic: &Nic| {
            Ok(NicServices {
                name: nic.name.clone(),
                context: nic.open()?,
            })
        };
        nics.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Creates a service on every NIC or on none, and returns its id on each. If `spec` has no VNI,
    /// it gets the lowest that no service has.
    pub fn create(&self, spec: &mut ServiceSpec, enabled: bool) -> Result<Vec<u32>> {
        if !spec.vnis.ranges().is_empty() {
            return self.create_exactly(spec, enabled);
        }
        // Two runs that choose the same VNI at once must not end up in one service.
        spec.exclusive = spec.held;
        for _ in 0..MAX_RACES {
            spec.vnis = VniList::new([self.free_vni()?]);
            match self.create_exactly(spec, enabled) {
                Err(error) if error.is::<VniTaken>() => {}
                result => return result,
            }
        }
        bail!("other commands took each VNI first, {MAX_RACES} times in a row")
    }

    /// Returns the lowest VNI that no service on any of the NICs has.
    fn free_vni(&self) -> Result<u16> {
        let services = self.list()?;
        let mut taken: Vec<_> = services
            .iter()
            .flat_map(|it| it.spec.vnis.ranges())
            .collect();
        taken.sort_by_key(|range| range.start());
        let mut free = abi::CXIVERBS_DEFAULT_VNI + 1;
        for range in taken {
            if u32::from(*range.start()) <= free {
                free = free.max(u32::from(*range.end()) + 1);
            }
        }
        free.try_into()
            .map_err(|_| anyhow!("every VNI belongs to a service"))
    }

    /// Creates a service with the VNIs of `spec` on every NIC or on none.
    fn create_exactly(&self, spec: &ServiceSpec, enabled: bool) -> Result<Vec<u32>> {
        let request = spec.to_abi(enabled)?;
        let mut ids = Vec::new();
        for nic in &self.0 {
            match nic.create(spec, &request) {
                Ok(id) => ids.push(id),
                // Other runs may share a held service. It goes with the context if none does.
                Err(error) if spec.held && !spec.exclusive => return Err(error),
                Err(error) => return Err(self.roll_back(&ids, error)),
            }
        }
        Ok(ids)
    }

    /// Deletes the services that a failed `create` made, and adds any that remain to `error`.
    fn roll_back(&self, ids: &[u32], mut error: Error) -> Error {
        for (nic, &id) in self.0.iter().zip(ids) {
            if let Err(cause) = nic.context.change(id, Change::Delete) {
                error = error.context(format!("service {id} is left on {} ({cause})", nic.name));
            }
        }
        error
    }

    /// Returns every service that the caller may see.
    pub fn list(&self) -> Result<Vec<Service>> {
        let lists: Result<Vec<_>> = self.0.iter().map(NicServices::list).collect();
        Ok(lists?.into_iter().flatten().collect())
    }

    /// Returns the services that `ids` name: one id for all NICs, or one for each.
    pub fn get(&self, ids: &[u32]) -> Result<Vec<Service>> {
        ensure!(
            ids.len() == 1 || ids.len() == self.0.len(),
            "give one id, or one for each NIC: there are {} ids and {} NICs",
            ids.len(),
            self.0.len()
        );
        let mut services = Vec::new();
        for (nic, &id) in self.0.iter().zip(ids.iter().cycle()) {
            match nic.get(id)? {
                Some(service) => services.push(service),
                None if ids.len() > 1 => bail!("{}: {}", nic.name, not_found_message(id)),
                None => {}
            }
        }
        ensure!(!services.is_empty(), not_found_message(ids[0]));
        Ok(services)
    }

    /// Makes a change to the service that `ids` name, and returns it as it was on each NIC that has
    /// it.
    pub fn change(&self, ids: &[u32], change: Change) -> Result<Vec<Service>> {
        let services = self.get(ids)?;
        let first = &services[0];
        if let Some(other) = services.iter().find(|other| other.spec != first.spec) {
            bail!(
                "service {} on {} and service {} on {} differ; choose a NIC with --device",
                first.id,
                first.device,
                other.id,
                other.device
            );
        }
        match (first.id, change) {
            (abi::CXIVERBS_KERNEL_SERVICE, _) => bail!("the kernel's service cannot be changed"),
            (abi::CXIVERBS_DEFAULT_SERVICE, Change::Delete) => {
                bail!("the default service cannot be deleted, only disabled")
            }
            _ => {}
        }

        // A NIC that fails is no reason to leave the job running on the others.
        let mut result = Ok(());
        for nic in &self.0 {
            for Service { device, id, .. } in services.iter().filter(|s| s.device == nic.name) {
                let changed = nic.context.change(*id, change).map_err(explain_errno);
                let what = || format!("{device}: cannot {} service {id}", change.verb());
                result = result.and(changed.with_context(what));
            }
        }
        result.map(|()| services)
    }
}

/// Returns the message for a service that does not exist or that the caller may not see.
fn not_found_message(id: u32) -> String {
    format!("there is no service {id} that you may see; 'cxictl service list' shows those")
}
