// SPDX-License-Identifier: GPL-2.0

//! A context's use of services.
//!
//! A context selects a service when it is opened. Membership is checked again for each grant,
//! against the task that asks, since the file may have been passed to another process.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::descriptor::{Descriptor, Resource};
use super::grant::Grant;
use super::quota::Charge;
use super::table::{Denial, Services};
use crate::abi;

/// The service that a context uses unless a request names another.
#[derive(Clone, Copy)]
enum Selection {
    /// The kernel's own service.
    Kernel,
    /// The service that [`Services::select`] finds for these numbers.
    User { service_id: u32, vni: u16 },
}

/// The services that a context is charged to, and those that it keeps alive.
#[derive(Default)]
struct ClientState {
    /// The charge for the context itself in each service that it has used, with the service's id.
    charges: KVec<(u32, Charge)>,
    /// The ids of the held services that the context keeps alive.
    held: KVec<u32>,
}

/// A context's access to the NIC's services, through which it gets grants and creates services.
///
/// Dropping it releases the services that the context holds.
pub(crate) struct ServiceClient {
    services: Arc<Services>,
    selection: Selection,
    state: Pin<KBox<Mutex<ClientState>>>,
}

impl ServiceClient {
    /// Creates the client of a process's context.
    ///
    /// If the selected service admits the caller, the context is charged to it. If not, this still
    /// succeeds, since opening a device needs no service.
    pub(crate) fn open(services: &Arc<Services>, service_id: u32, vni: u16) -> Result<Self> {
        let client = Self::new(services, Selection::User { service_id, vni })?;
        if let Ok(grant) = client.select_grant(0, 0, None) {
            // The service may be disabled between the two steps, which is no reason to fail.
            client.charge_context_once(&grant).or_else(|error| {
                if error == EPERM {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
        Ok(client)
    }

    /// Creates the client of the kernel's consumers, which always uses the kernel's service.
    pub(crate) fn kernel(services: &Arc<Services>) -> Result<Self> {
        Self::new(services, Selection::Kernel)
    }

    /// Creates a client that is charged to no service and holds none.
    fn new(services: &Arc<Services>, selection: Selection) -> Result<Self> {
        Ok(Self {
            services: services.clone(),
            selection,
            state: KBox::pin_init(new_mutex!(ClientState::default()), GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// Checks that the current task may use a service, charges the context to it, and returns the
    /// grant.
    ///
    /// If `service_id` and `vni` are both 0, the service is the one that the context selected.
    pub(crate) fn grant(&self, service_id: u32, vni: u16, class: Option<u8>) -> Result<Grant> {
        let grant = self.select_grant(service_id, vni, class);
        let grant = grant.map_err(|denial| self.services.deny(denial))?;
        self.charge_context_once(&grant)?;
        Ok(grant)
    }

    /// Checks that the current task may use a service and returns the grant. Unlike
    /// [`Self::grant`], this neither charges the context nor counts a refusal.
    fn select_grant(&self, service_id: u32, vni: u16, class: Option<u8>) -> Result<Grant, Denial> {
        let selection = match (self.selection, service_id, vni) {
            (Selection::Kernel, ..) | (_, 0, 0) => self.selection,
            _ => Selection::User { service_id, vni },
        };
        let (admission, vni) = match selection {
            Selection::Kernel => (self.services.kernel()?, 0),
            Selection::User { service_id, vni } => (self.services.select(service_id, vni)?, vni),
        };
        Grant::new(admission, vni, class)
    }

    /// Charges the context to the service of `grant`, unless it is charged there already.
    fn charge_context_once(&self, grant: &Grant) -> Result {
        let charges = &mut self.state.lock().charges;
        let id = grant.service_id();
        if charges.iter().all(|(charged, _)| *charged != id) {
            let charge = grant.charge(Resource::Contexts, 1)?;
            charges.push((id, charge), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(())
    }

    /// Returns the device's table of services.
    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    /// Creates a service and returns its id. If `raw` has the `HELD` flag, the service lasts only
    /// while this context, or another that asked for an identical one, is open.
    ///
    /// `report` gives the id to the caller. If it fails, the creation is undone.
    pub(crate) fn create(
        &self,
        raw: &abi::cxiverbs_service,
        report: impl FnOnce(u32) -> Result,
    ) -> Result<u32> {
        let descriptor = Descriptor::new(raw)?;
        if raw.num_ranges == 0 || raw.num_members == 0 {
            return Err(EINVAL);
        }
        let is_held = descriptor.is_held();
        let enabled = raw.flags & abi::CXIVERBS_SERVICE_DISABLED == 0;

        let held = &mut self.state.lock().held;
        held.reserve(1, GFP_KERNEL_ACCOUNT)?;
        let id = self.services.create(descriptor, enabled)?;
        report(id).inspect_err(|_| self.services.release(id))?;

        if held.contains(&id) {
            self.services.release(id);
        } else if is_held {
            held.push_within_capacity(id)?;
        }
        Ok(id)
    }
}

impl Drop for ServiceClient {
    fn drop(&mut self) {
        for &id in &self.state.lock().held {
            self.services.release(id);
        }
    }
}
