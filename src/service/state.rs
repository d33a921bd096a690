// SPDX-License-Identifier: GPL-2.0

//! One service: whether it is enabled, what it has in use, and the objects that it can revoke.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

use super::account::{Accounts, ServiceAccount};
use super::descriptor::{Descriptor, Resource};
use super::quota::Quota;
use crate::abi;

/// An object whose traffic a service can stop. It is a trait so that tests need no device.
pub(crate) trait Revoke: Send + Sync {
    /// Stops the object's traffic for good. It must not call back into services.
    fn revoke(&self);
}

/// The number of times that a service has been disabled. A grant is valid only while this is what
/// it was when the grant was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// The mutable part of a [`Service`]: whom it admits, and the objects that it would revoke.
struct State {
    descriptor: Arc<Descriptor>,
    enabled: bool,
    epoch: Epoch,
    objects: RBTree<u64, Arc<dyn Revoke>>,
    last_object_id: u64,
}

/// What a service has in use, and what it has done.
pub(crate) struct Usage {
    /// The amount of each [`Resource`], by its number.
    pub(crate) used: [u32; abi::CXIVERBS_SERVICE_RESOURCES as usize],
    pub(crate) counters: abi::cxiverbs_service_counters,
}

impl Usage {
    /// Returns the amount of `resource` that is in use.
    pub(crate) fn of(&self, resource: Resource) -> u32 {
        self.used.get(resource as usize).copied().unwrap_or(0)
    }
}

/// One service: its descriptor, its quotas and the objects that carry its traffic.
///
/// After it is destroyed it stays in memory, disabled, for as long as objects refer to it.
#[pin_data]
pub(crate) struct Service {
    pub(crate) id: u32,
    pub(super) account: Arc<ServiceAccount>,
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
        accounts: &Arc<Accounts>,
    ) -> Result<Arc<Self>> {
        let limit = |resource| descriptor.limit(resource);
        let account = ServiceAccount::new(accounts, limit(Resource::Les), limit(Resource::Tles))?;
        let mut quotas = KVec::with_capacity(Resource::ALL.len(), GFP_KERNEL)?;
        for resource in Resource::ALL {
            let quota = Quota::for_service(limit(resource), &account, resource)?;
            quotas.push(quota, GFP_KERNEL)?;
        }
        let state = State {
            descriptor: Arc::new(descriptor, GFP_KERNEL)?,
            enabled,
            epoch: Epoch(0),
            objects: RBTree::new(),
            last_object_id: 0,
        };
        let this = pin_init!(Self {
            id,
            account,
            quotas,
            state <- new_mutex!(state),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Returns its VNIs, traffic classes and members.
    pub(crate) fn descriptor(&self) -> Arc<Descriptor> {
        self.state.lock().descriptor.clone()
    }

    /// Replaces its descriptor with one that grants no less.
    pub(super) fn widen(&self, descriptor: Arc<Descriptor>) {
        self.state.lock().descriptor = descriptor;
    }

    /// Returns the most of `resource` that may be in use. `u32::MAX` is no limit.
    pub(crate) fn limit(&self, resource: Resource) -> u32 {
        self.quota(resource).limit()
    }

    /// Changes some of its limits. The caller keeps others from doing so at the same time.
    pub(super) fn set_limits(&self, limits: impl Iterator<Item = (Resource, u32)>) {
        for (resource, limit) in limits {
            self.quota(resource).set_limit(limit);
        }
        self.account
            .set_limits(self.limit(Resource::Les), self.limit(Resource::Tles));
    }

    /// Returns what it has in use and what it has done, as the driver and the device have counted.
    pub(crate) fn usage(&self) -> Usage {
        let device = self.account.query();
        let mut used = [0; abi::CXIVERBS_SERVICE_RESOURCES as usize];
        for (used, resource) in used.iter_mut().zip(Resource::ALL) {
            *used = self.quota(resource).used().saturating_add(match resource {
                Resource::Les => device.les,
                Resource::Tles => device.tles,
                _ => 0,
            });
        }
        let counters = abi::cxiverbs_service_counters {
            tx_bytes: device.tx_bytes,
            rx_bytes: device.rx_bytes,
            device_refusals: device.refusals,
            driver_refusals: self.account.refusals(),
        };
        Usage { used, counters }
    }

    /// Returns whether it admits its members.
    pub(crate) fn is_enabled(&self) -> bool {
        self.epoch().is_some()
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

    /// Disables the service, invalidates every grant, and stops the traffic of its objects for
    /// good.
    pub(super) fn disable(&self) {
        let mut state = self.state.lock();
        state.enabled = false;
        state.epoch.0 = state.epoch.0.wrapping_add(1);

        for object in core::mem::take(&mut state.objects).values() {
            object.revoke();
        }
    }

    /// Adds `object` to those that disabling the service stops, and returns an id to unregister it
    /// with.
    ///
    /// Returns `None` if the service has been disabled since `epoch`. That is checked under the
    /// lock, so an object that is created during a revocation cannot escape it.
    pub(super) fn register(&self, epoch: Epoch, object: Arc<dyn Revoke>) -> Result<Option<u64>> {
        let mut state = self.state.lock();
        if state.epoch != epoch {
            return Ok(None);
        }
        let object_id = state.last_object_id.wrapping_add(1);
        state.last_object_id = object_id;
        state
            .objects
            .try_create_and_insert(object_id, object, GFP_KERNEL_ACCOUNT)?;
        Ok(Some(object_id))
    }

    /// Removes an object from those that disabling the service stops, if it is still among them.
    pub(super) fn unregister(&self, object_id: u64) {
        self.state.lock().objects.remove(&object_id);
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
        let (descriptor, usage) = (self.descriptor(), self.usage());
        write!(f, "service {} {state} {:?} used", self.id, *descriptor)?;
        for resource in Resource::ALL {
            write!(f, " {resource:?}:{}", usage.of(resource))?;
            match self.limit(resource) {
                u32::MAX => {}
                limit => write!(f, "/{limit}")?,
            }
        }
        Ok(())
    }
}
