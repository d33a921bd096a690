// SPDX-License-Identifier: GPL-2.0

//! Portals event queues.

use kernel::{prelude::*, sync::Arc};

use super::Lni;
use crate::hw::index::{HwObject, Index};
use crate::hw::{notify::Subscription, Listener, Ring};
use crate::os::pages::{DmaPages, Pages, PinnedPages, SharedPages};
use crate::proto::portals::admin::{EventsCreate, EventsDestroy, EventsReserve, EventsResize};

/// An event queue on the device, whose ring is a process's memory.
pub(crate) struct Eq {
    // Dropped before `index`, since the next owner of the index subscribes under the same key.
    _subscription: Subscription,
    index: Index<u16>,
    ring: Ring,
    _software_state: DmaPages,
    _lni: Arc<Lni>,
}

impl Eq {
    /// Creates a queue on `ring`, whose reader keeps its position in the page `software_state`.
    ///
    /// `options` has the flags, the thresholds and the reserved slots. The rest is filled in here.
    pub(crate) fn create(
        lni: &Arc<Lni>,
        options: EventsCreate,
        ring: PinnedPages,
        software_state: &Arc<SharedPages>,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let nic = lni.nic();
        let index = Index::<u16>::new(nic, HwObject::PortalsEq)?;
        let ring = super::ring(nic, Pages::Pinned(ring))?;
        let (page, address) = super::page(nic, Pages::Shared(software_state.clone()))?;
        // The queues take turns at the completion vectors.
        let vector = index.value.checked_rem(nic.completion_vectors().into());
        let vector = vector.map_or(0, |vector| vector + 1).try_into()?;
        let subscription = Subscription::portals_eq(nic, index.value, vector, listener)?;
        nic.submit(&EventsCreate {
            eq: index.value,
            lni: lni.index(),
            cookie: subscription.cookie,
            ring: ring.descriptor(),
            software_state: address,
            vector,
            ..options
        })?;
        Ok(Self {
            _subscription: subscription,
            index,
            ring,
            _software_state: page,
            _lni: lni.clone(),
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns the number of slots in its ring.
    pub(crate) fn slots(&self) -> u32 {
        self.ring.descriptor().slots
    }

    /// Ends the ring with an event that says so, and goes on in another.
    pub(crate) fn resize(&mut self, ring: PinnedPages) -> Result {
        let ring = super::ring(&self.index.nic, Pages::Pinned(ring))?;
        self.index.nic.submit(&EventsResize {
            eq: self.index(),
            ring: ring.descriptor(),
        })?;
        self.ring = ring;
        Ok(())
    }

    /// Sets the number of slots that incoming messages may not take.
    pub(crate) fn reserve(&self, reserved: u32) -> Result {
        let eq = self.index();
        self.index
            .nic
            .submit(&EventsReserve { eq, reserved })
            .map(drop)
    }
}

impl Drop for Eq {
    fn drop(&mut self) {
        self.index.nic.destroy(&EventsDestroy { eq: self.index() });
    }
}
