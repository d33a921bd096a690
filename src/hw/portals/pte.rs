// SPDX-License-Identifier: GPL-2.0

//! Portals PTEs (portal table entries), and the addresses at which they receive.

use kernel::{num::casts::u32_as_usize, prelude::*, sync::Arc};

use super::{Eq, Lni};
use crate::hw::index::{HwObject, Index};
use crate::proto::key::Vni;
use crate::proto::portals::admin::{
    EntryInvalidate, List, PortalCreate, PortalDestroy, PortalInfo, PortalMap, PortalOptions,
    PortalQuery, PortalTransition, UnexpectedQuery, OFFSETS_PER_QUERY,
};

/// A Portals PTE on the device.
pub(crate) struct Pte {
    index: Index<u16>,
    lni: Arc<Lni>,
}

impl Pte {
    /// Creates a PTE of `lni`, which is disabled and has no address.
    pub(crate) fn create(lni: &Arc<Lni>, eq: Option<&Eq>, options: PortalOptions) -> Result<Self> {
        let index = Index::new(lni.nic(), HwObject::PortalsPte)?;
        lni.nic().submit(&PortalCreate {
            pte: index.value,
            lni: lni.index(),
            eq: eq.map_or(0, Eq::index),
            options,
        })?;
        let lni = lni.clone();
        Ok(Self { index, lni })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Reads its state.
    pub(crate) fn query(&self) -> Result<PortalInfo> {
        self.lni.nic().submit(&PortalQuery { pte: self.index() })
    }

    /// Reads the remote offsets of the oldest `count` headers on its unexpected list.
    pub(crate) fn unexpected_offsets(&self, count: u32) -> Result<KVVec<u64>> {
        let pte = self.index();
        let mut offsets = KVVec::new();
        for first in (0..count).step_by(OFFSETS_PER_QUERY) {
            let reply = self.lni.nic().submit(&UnexpectedQuery { pte, first })?;
            offsets.extend_from_slice(&reply.offsets, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        }
        offsets.truncate(u32_as_usize(count));
        Ok(offsets)
    }

    /// Makes it managed by software. Fails with `EINVAL` unless it is disabled, and has refused
    /// `drop_count` messages.
    pub(crate) fn hand_to_software(&self, drop_count: u32) -> Result {
        let pte = self.index();
        self.lni
            .nic()
            .submit(&PortalTransition { pte, drop_count })
            .map(drop)
    }

    /// Ends the transfers that are under way in a list's entries with a buffer id.
    pub(crate) fn invalidate(&self, list: List, buffer_id: u16) -> Result {
        let request = EntryInvalidate {
            pte: self.index(),
            buffer_id,
            list,
        };
        self.lni.nic().submit(&request).map(drop)
    }
}

impl Drop for Pte {
    fn drop(&mut self) {
        self.lni.nic().destroy(&PortalDestroy { pte: self.index() });
    }
}

/// An address at which a PTE receives.
pub(crate) struct Address {
    lni: Arc<Lni>,
    request: PortalMap,
}

impl Address {
    /// Sends `pte` the messages in `vni` for a PID and a portal index. Fails with `EEXIST` if a PTE
    /// gets them already.
    pub(crate) fn create(pte: &Pte, vni: Vni, pid: u16, index: u8) -> Result<Self> {
        let request = PortalMap {
            pte: pte.index(),
            vni: vni.get(),
            pid,
            index,
            remove: false,
        };
        pte.lni.connect(&request)?;
        let lni = pte.lni.clone();
        Ok(Self { lni, request })
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        self.request.remove = true;
        self.lni.disconnect(&self.request);
    }
}
