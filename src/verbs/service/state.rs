// SPDX-License-Identifier: GPL-2.0

//! One service: whether it is enabled, what it has in use, and the domains that it can revoke.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

use super::descriptor::{Descriptor, Resource};
use crate::verbs::{quota::Quota, refusal::RefusalCounters};

/// A domain whose traffic can be stopped.
pub(crate) trait Revoke: Send + Sync {
    /// Puts the domain's PTEs in error for good. It must not call back into services.
    fn revoke(&self);
}

/// Counts the revocations of a service. A grant is good only in the epoch that gave it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(u64);

struct State {
    enabled: bool,
    epoch: Epoch,
    domains: RBTree<u64, Arc<dyn Revoke>>,
    last_domain_id: u64,
}

/// A service. It stays in memory, disabled, while objects outlive its destruction.
#[pin_data]
pub(super) struct Service {
    pub(super) id: u32,
    pub(super) descriptor: Descriptor,
    /// One for each [`Resource`], in the order of [`Resource::ALL`].
    quotas: KVec<Arc<Quota>>,
    #[pin]
    state: Mutex<State>,
}

impl Service {
    pub(super) fn new(
        id: u32,
        descriptor: Descriptor,
        enabled: bool,
        refusals: &Arc<RefusalCounters>,
    ) -> Result<Arc<Self>> {
        let mut quotas = KVec::with_capacity(Resource::ALL.len(), GFP_KERNEL)?;
        for resource in Resource::ALL {
            quotas.push(
                Quota::for_service(descriptor.limit(resource), refusals)?,
                GFP_KERNEL,
            )?;
        }
        Arc::pin_init(
            pin_init!(Self {
                id,
                descriptor,
                quotas,
                state <- new_mutex!(State {
                    enabled,
                    epoch: Epoch(0),
                    domains: RBTree::new(),
                    last_domain_id: 0,
                }),
            }),
            GFP_KERNEL,
        )
    }

    /// Returns the present epoch, unless the service is disabled.
    pub(super) fn epoch(&self) -> Option<Epoch> {
        let state = self.state.lock();
        state.enabled.then_some(state.epoch)
    }

    pub(super) fn enable(&self) {
        self.state.lock().enabled = true;
    }

    /// Voids every grant and revokes every domain.
    pub(super) fn disable(&self) {
        let mut state = self.state.lock();
        state.enabled = false;
        state.epoch.0 = state.epoch.0.wrapping_add(1);

        for domain in core::mem::take(&mut state.domains).values() {
            domain.revoke();
        }
    }

    /// Makes `domain` revocable and returns its ticket, or `None` if `epoch` is over.
    ///
    /// Checking under the lock closes the gap between a grant and the creation of its domain.
    pub(super) fn register_domain(
        &self,
        epoch: Epoch,
        domain: Arc<dyn Revoke>,
    ) -> Result<Option<u64>> {
        let mut state = self.state.lock();
        if state.epoch != epoch {
            return Ok(None);
        }
        let domain_id = state.last_domain_id.wrapping_add(1);
        state.last_domain_id = domain_id;
        state
            .domains
            .try_create_and_insert(domain_id, domain, GFP_KERNEL_ACCOUNT)?;
        Ok(Some(domain_id))
    }

    pub(super) fn unregister_domain(&self, domain_id: u64) {
        self.state.lock().domains.remove(&domain_id);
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
        write!(f, "service {} {state} {:?} used", self.id, self.descriptor)?;
        for resource in Resource::ALL {
            write!(f, " {resource:?}:{}", self.quota(resource).used())?;
            match self.descriptor.limit(resource) {
                u32::MAX => {}
                limit => write!(f, "/{limit}")?,
            }
        }
        Ok(())
    }
}
