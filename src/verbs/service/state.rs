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

/// A domain whose traffic a service can stop. It is a trait so that tests need no device.
pub(crate) trait Revoke: Send + Sync {
    /// Puts the domain's PTEs in error for good. It must not call back into services.
    fn revoke(&self);
}

/// The number of times that a service has been disabled. A grant is valid only while this is what
/// it was when the grant was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// The mutable part of a [`Service`]: whether it is enabled, and the domains that it would revoke.
struct State {
    enabled: bool,
    epoch: Epoch,
    domains: RBTree<u64, Arc<dyn Revoke>>,
    last_domain_id: u64,
}

/// One service: its descriptor, its quotas and its domains.
///
/// After it is destroyed it stays in memory, disabled, for as long as objects refer to it.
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
    /// Creates a service with a quota for each limit in `descriptor`.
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

    /// Returns how often the service has been disabled, or `None` if it is disabled now.
    pub(super) fn epoch(&self) -> Option<Epoch> {
        let state = self.state.lock();
        state.enabled.then_some(state.epoch)
    }

    /// Lets the service make new grants. Those from before it was disabled stay invalid.
    pub(super) fn enable(&self) {
        self.state.lock().enabled = true;
    }

    /// Disables the service, invalidates every grant, and stops the traffic of its domains for
    /// good.
    pub(super) fn disable(&self) {
        let mut state = self.state.lock();
        state.enabled = false;
        state.epoch.0 = state.epoch.0.wrapping_add(1);

        for domain in core::mem::take(&mut state.domains).values() {
            domain.revoke();
        }
    }

    /// Adds `domain` to those that disabling the service stops, and returns an id to unregister it
    /// with.
    ///
    /// Returns `None` if the service has been disabled since `epoch`. That is checked under the
    /// lock, so a domain that is created during a revocation cannot escape it.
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

    /// Removes a domain from those that disabling the service stops, if it is still among them.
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
