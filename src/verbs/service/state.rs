// SPDX-License-Identifier: GPL-2.0

//! One service: whether it is enabled, what it has in use, and the domains that it can revoke.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use super::refusal::Refusal;
use super::spec::{Resource, Spec};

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
    used: [Atomic<u32>; Resource::ALL.len()],
    #[pin]
    access: Mutex<Access>,
}

impl Service {
    pub(super) fn new(id: u32, spec: Spec, enabled: bool) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                id,
                spec,
                used: [const { Atomic::new(0) }; Resource::ALL.len()],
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

    /// Takes `amount` of `resource`, if the limit leaves room for all of it.
    pub(super) fn take(&self, resource: Resource, amount: u32) -> Result<(), Refusal> {
        let limit = self.spec.limit(resource);
        let counter = self.counter(resource);
        let mut used = counter.load(Relaxed);
        loop {
            let wanted = used.checked_add(amount).filter(|&wanted| wanted <= limit);
            match counter.cmpxchg(used, wanted.ok_or(Refusal::OverLimit)?, Relaxed) {
                Ok(_) => return Ok(()),
                Err(now) => used = now,
            }
        }
    }

    pub(super) fn give_back(&self, resource: Resource, amount: u32) {
        self.counter(resource).fetch_sub(amount, Relaxed);
    }

    pub(super) fn used(&self, resource: Resource) -> u32 {
        self.counter(resource).load(Relaxed)
    }

    #[expect(clippy::indexing_slicing, reason = "each resource has a count")]
    fn counter(&self, resource: Resource) -> &Atomic<u32> {
        &self.used[resource as usize]
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.epoch().map_or("disabled", |_| "enabled");
        write!(f, "service {} {state} {:?} used", self.id, self.spec)?;
        for resource in Resource::ALL {
            write!(f, " {resource:?}:{}", self.used(resource))?;
            match self.spec.limit(resource) {
                u32::MAX => {}
                limit => write!(f, "/{limit}")?,
            }
        }
        Ok(())
    }
}
