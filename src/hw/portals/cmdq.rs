// SPDX-License-Identifier: GPL-2.0

//! Portals command queues.

use kernel::{prelude::*, sync::Arc};

use super::{Eq, Lni};
use crate::hw::index::{HwObject, Index};
use crate::hw::Ring;
use crate::os::pages::{DmaPages, Pages, SharedPages};
use crate::proto::admin::CmdqKind;
use crate::proto::portals::admin::{CommandsCreate, CommandsDestroy, CommandsQuery};

/// The attributes with which a command queue is created.
pub(crate) struct CmdqSpec<'a> {
    pub(crate) kind: CmdqKind,
    /// Where it reports the commands that it refuses.
    pub(crate) eq: Option<&'a Eq>,
    /// Its first communication profile.
    pub(crate) lcid: u8,
    /// It takes the commands of counting events.
    pub(crate) triggered: bool,
    pub(crate) ring: &'a Arc<SharedPages>,
    /// The page through which its writer tells the device of new commands.
    pub(crate) launch: &'a Arc<SharedPages>,
}

/// A transmit queue or a target queue on the device.
pub(crate) struct Cmdq {
    index: Index<u16>,
    _memory: (Ring, DmaPages),
    _lni: Arc<Lni>,
}

impl Cmdq {
    /// Creates a command queue of `lni`.
    pub(crate) fn create(lni: &Arc<Lni>, spec: CmdqSpec<'_>) -> Result<Self> {
        let nic = lni.nic();
        let object = match spec.kind {
            CmdqKind::Transmit => HwObject::PortalsTxq,
            CmdqKind::Target => HwObject::PortalsTgq,
        };
        let index = Index::new(nic, object)?;
        let ring = super::ring(nic, Pages::Shared(spec.ring.clone()))?;
        let (page, launch) = super::page(nic, Pages::Shared(spec.launch.clone()))?;
        nic.submit(&CommandsCreate {
            cmdq: index.value,
            lni: lni.index(),
            eq: spec.eq.map_or(0, Eq::index),
            lcid: spec.lcid,
            triggered: spec.triggered,
            ring: ring.descriptor(),
            launch,
        })?;
        Ok(Self {
            index,
            _memory: (ring, page),
            _lni: lni.clone(),
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns the number of operations that it has begun and that have not completed.
    pub(crate) fn outstanding(&self) -> Result<u32> {
        let cmdq = self.index();
        Ok(self.index.nic.submit(&CommandsQuery { cmdq })?.outstanding)
    }
}

impl Drop for Cmdq {
    fn drop(&mut self) {
        let cmdq = self.index();
        self.index.nic.destroy(&CommandsDestroy { cmdq });
    }
}
