// SPDX-License-Identifier: GPL-2.0

//! A context's dealings with services. The context selects; each grant checks the caller anew.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::descriptor::{Descriptor, Resource};
use super::grant::Grant;
use super::table::Services;
use crate::abi;
use crate::verbs::{quota::Charge, refusal::Refusal};

#[derive(Clone, Copy)]
enum Selection {
    Kernel,
    User { service_id: u32, vni: u16 },
}

#[derive(Default)]
struct ClientState {
    /// The context's own charge, in each service that it has used.
    charges: KVec<(u32, Charge)>,
    /// The services that it holds.
    held: KVec<u32>,
}

/// What a context selected, what it is charged to, and the services that it holds.
pub(crate) struct ServiceClient {
    services: Arc<Services>,
    selection: Selection,
    state: Pin<KBox<Mutex<ClientState>>>,
}

impl ServiceClient {
    /// Opens a user's session. It needs no service, but is charged to one that admits the caller.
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

    /// Opens the session of the kernel's consumers, whose every grant is the kernel's service.
    pub(crate) fn kernel(services: &Arc<Services>) -> Result<Self> {
        Self::new(services, Selection::Kernel)
    }

    fn new(services: &Arc<Services>, selection: Selection) -> Result<Self> {
        Ok(Self {
            services: services.clone(),
            selection,
            state: KBox::pin_init(new_mutex!(ClientState::default()), GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// Asks for a grant for the current task. With both numbers 0 it is of the context's selection.
    pub(crate) fn grant(&self, service_id: u32, vni: u16, class: Option<u8>) -> Result<Grant> {
        let grant = self.select_grant(service_id, vni, class);
        let grant = grant.map_err(|refusal| self.services.refusals.refuse(refusal))?;
        self.charge_context_once(&grant)?;
        Ok(grant)
    }

    fn select_grant(&self, service_id: u32, vni: u16, class: Option<u8>) -> Result<Grant, Refusal> {
        let selection = match (self.selection, service_id, vni) {
            (Selection::Kernel, ..) | (_, 0, 0) => self.selection,
            _ => Selection::User { service_id, vni },
        };
        let (admission, vni) = match selection {
            Selection::Kernel => (self.services.kernel()?, 0),
            Selection::User { service_id, vni } => (self.services.select(service_id, vni)?, vni),
        };
        Grant::new(&self.services, admission, vni, class)
    }

    fn charge_context_once(&self, grant: &Grant) -> Result {
        let charges = &mut self.state.lock().charges;
        let id = grant.service_id();
        if charges.iter().all(|(charged, _)| *charged != id) {
            let charge = grant.charge(Resource::Contexts, 1)?;
            charges.push((id, charge), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(())
    }

    pub(super) fn services(&self) -> &Services {
        &self.services
    }

    /// Creates a service, and takes it back unless `report` can tell the caller its id.
    pub(super) fn create(
        &self,
        raw: &abi::cxiverbs_service,
        report: impl FnOnce(u32) -> Result,
    ) -> Result<u32> {
        let descriptor = Descriptor::new(raw)?;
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
