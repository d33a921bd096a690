// SPDX-License-Identifier: GPL-2.0

//! One service: whether it is enabled, what it has in use, and the domains that it can revoke.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

use super::spec::{Resource, Spec};
use crate::verbs::{quota::Quota, refusal::RefusalCounters};

/// A domain whose traffic can be stopped.
pub(crate) trait Revoke: Send + Sync {
    /// Puts the domain's PTEs in error for good. It must not call back into services.
    fn revoke(&self);
}

/// Counts the revocations of a service. A grant is good only in the epoch that gave it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(u64);

struct Access {
    enabled: bool,
    epoch: Epoch,
    domains: RBTree<u64, Arc<dyn Revoke>>,
    last_ticket: u64,
}

/// A service. It stays in memory, disabled, while objects outlive its destruction.
#[pin_data]
pub(super) struct Service {
    pub(super) id: u32,
    pub(super) spec: Spec,
    /// One for each [`Resource`], in the order of [`Resource::ALL`].
    quotas: KVec<Arc<Quota>>,
    #[pin]
    access: Mutex<Access>,
}

impl Service {
    pub(super) fn new(
        id: u32,
        spec: Spec,
        enabled: bool,
        refusals: &Arc<RefusalCounters>,
    ) -> Result<Arc<Self>> {
        let mut quotas = KVec::with_capacity(Resource::ALL.len(), GFP_KERNEL)?;
        for resource in Resource::ALL {
            quotas.push(
                Quota::for_service(spec.limit(resource), refusals)?,
                GFP_KERNEL,
            )?;
        }
        Arc::pin_init(
            pin_init!(Self {
                id,
                spec,
                quotas,
                access <- new_mutex!(Access {
                    enabled,
                    epoch: Epoch(0),
                    domains: RBTree::new(),
                    last_ticket: 0,
                }),
            }),
            GFP_KERNEL,
        )
    }

    /// Returns the present epoch, unless the service is disabled.
    pub(super) fn epoch(&self) -> Option<Epoch> {
        let access = self.access.lock();
        access.enabled.then_some(access.epoch)
    }

    pub(super) fn enable(&self) {
        self.access.lock().enabled = true;
    }

    /// Voids every grant and revokes every domain.
    pub(super) fn disable(&self) {
        let mut access = self.access.lock();
        access.enabled = false;
        access.epoch.0 = access.epoch.0.wrapping_add(1);

        for domain in core::mem::take(&mut access.domains).values() {
            domain.revoke();
        }
    }

    /// Makes `domain` revocable and returns its ticket, or `None` if `epoch` is over.
    ///
    /// Checking under the lock closes the gap between a grant and the creation of its domain.
    pub(super) fn enrol(&self, epoch: Epoch, domain: Arc<dyn Revoke>) -> Result<Option<u64>> {
        let mut access = self.access.lock();
        if access.epoch != epoch {
            return Ok(None);
        }
        let ticket = access.last_ticket.wrapping_add(1);
        access.last_ticket = ticket;
        access
            .domains
            .try_create_and_insert(ticket, domain, GFP_KERNEL_ACCOUNT)?;
        Ok(Some(ticket))
    }

    pub(super) fn withdraw(&self, ticket: u64) {
        self.access.lock().domains.remove(&ticket);
    }

    /// Returns the quota that counts the service's use of `resource`.
    #[expect(clippy::indexing_slicing, reason = "each resource has a quota")]
    pub(super) fn quota(&self, resource: Resource) -> &Arc<Quota> {
        &self.quotas[resource as usize]
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.epoch().map_or("disabled", |_| "enabled");
        write!(f, "service {} {state} {:?} used", self.id, self.spec)?;
        for resource in Resource::ALL {
            write!(f, " {resource:?}:{}", self.quota(resource).used())?;
            match self.spec.limit(resource) {
                u32::MAX => {}
                limit => write!(f, "/{limit}")?,
            }
        }
        Ok(())
    }
}
