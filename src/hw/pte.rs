// SPDX-License-Identifier: GPL-2.0

//! Portal table entries (PTEs): the device's endpoints, one for each QP and SRQ.
//!
//! A *shared* PTE is an SRQ: it holds receives that other PTEs use.

use kernel::{prelude::*, sync::Arc};

use super::index::{HwObject, Index, ObjectInfo};
use super::notify::Subscription;
use super::{Cmdq, Domain, Eq, Listener, Nic, Ring};
use crate::proto::admin::{
    Multicast, PteCreate, PteDestroy, PteInfo, PteModify, PteQuery, PteState, SharedModify,
    Transport,
};
use crate::proto::{notify::NotificationKind, validate::PteSettings};

/// The number of values, from 1, for the top byte of a 24-bit endpoint number. 0xff is left out
/// because it could give 0xffffff, the multicast QP number.
const GENERATIONS: u32 = 0xfe;

/// The attributes with which a PTE is created. The objects that they name must outlive the PTE.
#[derive(Clone, Copy, Default)]
pub(crate) struct PteSpec<'a> {
    pub(crate) transport: Transport,
    /// The number of receives to reserve.
    pub(crate) receives: u32,
    /// The event queue for its receive completions.
    pub(crate) eq: Option<&'a Eq>,
    /// The shared PTE that supplies its receives.
    pub(crate) shared: Option<&'a Pte>,
    /// For a shared PTE: the XRC domain whose target QPs may use it.
    pub(crate) xrc_domain: Option<&'a Domain>,
    /// For a shared PTE that matches tags: the number of tagged buffers to reserve.
    pub(crate) tags: u32,
    /// It does not receive its own multicast.
    pub(crate) block_loopback: bool,
}

/// A portal table entry on the device: the endpoint behind a QP or an SRQ. Dropping it destroys the
/// entry.
pub(crate) struct Pte {
    // Dropped before `index`, since the next owner of the index subscribes under the same key.
    subscription: Subscription,
    index: Index<u16>,
    endpoint: u32,
    group: u16,
    /// A shared PTE supplies its receives.
    uses_shared_pte: bool,
}

impl Pte {
    /// Creates a PTE and chooses its endpoint number. `listener` gets its asynchronous events.
    pub(crate) fn create(
        domain: &Domain,
        spec: PteSpec<'_>,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let nic = domain.nic();
        let index = Index::new(nic, HwObject::Pte)?;
        let uses_shared_pte = spec.shared.is_some();
        let subscription =
            Subscription::pte(nic, index.value, spec.transport, uses_shared_pte, listener)?;
        let endpoint = match spec.transport {
            Transport::Smi | Transport::Shared => 0,
            Transport::Gsi => 1,
            // The index makes the number unique. The top byte varies, so that packets for an
            // earlier PTE with this index are unlikely to match.
            _ => ((subscription.cookie % GENERATIONS + 1) << u16::BITS) | u32::from(index.value),
        };
        let request = PteCreate {
            pte: index.value,
            domain: domain.index(),
            cookie: subscription.cookie,
            endpoint,
            transport: spec.transport,
            receives: spec.receives,
            eq: spec.eq.map_or(0, Eq::index),
            shared: spec.shared.map_or(0, Pte::index),
            xrc_domain: spec.xrc_domain.map_or(0, Domain::index),
            tags: spec.tags,
            block_loopback: spec.block_loopback,
        };
        let group = domain.group().index();
        index.record(ObjectInfo::Pte(request, group, domain.vni()))?;
        nic.submit(&request)?;
        Ok(Self {
            subscription,
            index,
            endpoint,
            group,
            uses_shared_pte,
        })
    }

    /// Returns the device that it is on.
    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.index.nic
    }

    /// Returns the index of the resource group that owns it.
    pub(super) fn group(&self) -> u16 {
        self.group
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns the number by which peers address it, which verbs call the QP number.
    pub(crate) fn endpoint(&self) -> u32 {
        self.endpoint
    }

    /// Sets the state and attributes; `request.pte` is filled in here.
    ///
    /// A change to the error or reset state cannot fail, because the owner reuses its buffers
    /// afterwards. If the device refuses such a change, the device is stopped.
    pub(crate) fn modify(&self, request: PteModify) -> Result {
        let pte = self.index();
        let request = PteModify { pte, ..request };
        if !request.keep_state && matches!(request.state, PteState::Error | PteState::Reset) {
            self.nic().destroy(&request);
            if self.uses_shared_pte && request.state == PteState::Error && self.nic().is_dead() {
                self.subscription.raise(NotificationKind::PteLastReceive);
            }
            return Ok(());
        }
        self.nic().submit(&request).map(drop)
    }

    /// Reads the PTE's state from the device. Every PTE of a dead device is in error.
    ///
    /// The reply is validated against `settings`, which the caller must keep from changing
    /// meanwhile.
    pub(crate) fn query(&self, settings: PteSettings) -> Result<PteInfo> {
        let (nic, pte) = (self.nic(), self.index());
        match nic.submit_validated(&PteQuery { pte }, |info| settings.admit(info, &nic.info())) {
            Err(_) if self.nic().is_dead() => Ok(PteInfo {
                state: PteState::Error,
                migration: settings.migration,
                ..PteInfo::default()
            }),
            result => result,
        }
    }

    /// Joins or leaves a multicast group. Leaving always succeeds on a dead device.
    pub(crate) fn multicast(&self, mgid: [u8; 16], attach: bool) -> Result {
        let pte = self.index();
        match self.nic().submit(&Multicast { pte, attach, mgid }) {
            Err(_) if !attach && self.nic().is_dead() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Asks to be notified once a shared PTE holds fewer than `limit` receives.
    pub(crate) fn set_limit(&self, limit: u32) -> Result {
        let request = SharedModify {
            pte: self.index(),
            set_limit: true,
            limit,
            ..SharedModify::default()
        };
        self.nic().submit(&request).map(drop)
    }

    /// Resizes a shared PTE, moves its TGQ to `ring` and sets `limit`, if given, all atomically.
    pub(crate) fn resize(
        &self,
        tgq: &mut Cmdq,
        receives: u32,
        ring: Ring,
        limit: Option<u32>,
    ) -> Result {
        self.nic().submit(&SharedModify {
            pte: self.index(),
            set_limit: limit.is_some(),
            resize: true,
            limit: limit.unwrap_or(0),
            receives,
            ring: ring.descriptor(),
        })?;
        tgq.ring = ring;
        Ok(())
    }
}

impl Drop for Pte {
    fn drop(&mut self) {
        self.nic().destroy(&PteDestroy { pte: self.index() });
    }
}
