// SPDX-License-Identifier: GPL-2.0

//! Logical network interfaces (LNIs) and their communication profiles.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use crate::hw::index::{HwObject, Index};
use crate::hw::Nic;
use crate::proto::admin::{Request, TrafficClass};
use crate::proto::key::Vni;
use crate::proto::portals::admin::{LniCreate, LniDestroy, LniRevoke, ProfileSet};
use crate::proto::portals::LCIDS;

/// The mutable part of an [`Lni`].
#[derive(Default)]
struct State {
    /// A bit for each LCID that has a [`Profile`].
    lcids: u32,
    revoked: bool,
}

/// The owner of a process's Portals objects on the device.
pub(crate) struct Lni {
    index: Index<u16>,
    /// Held while a profile or an address changes, so that none escapes a revocation.
    state: Pin<KBox<Mutex<State>>>,
}

impl Lni {
    /// Creates an LNI whose list entries and traffic count in `account`.
    pub(crate) fn create(nic: &Arc<Nic>, account: u16) -> Result<Arc<Self>> {
        let state = KBox::pin_init(new_mutex!(State::default()), GFP_KERNEL_ACCOUNT)?;
        let index = Index::new(nic, HwObject::Lni)?;
        let lni = index.value;
        nic.submit(&LniCreate { lni, account })?;
        Ok(Arc::new(Self { index, state }, GFP_KERNEL_ACCOUNT)?)
    }

    /// Returns the device that it is on.
    pub(super) fn nic(&self) -> &Arc<Nic> {
        &self.index.nic
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns whether it has a profile with this LCID.
    pub(crate) fn has_profile(&self, lcid: u8) -> bool {
        lcid < LCIDS && self.state.lock().lcids & (1 << lcid) != 0
    }

    /// Returns whether it has been revoked.
    pub(crate) fn is_revoked(&self) -> bool {
        self.state.lock().revoked
    }

    /// Stops its traffic for good. This cannot fail: a device that refuses is stopped.
    pub(crate) fn revoke(&self) {
        let mut state = self.state.lock();
        state.revoked = true;
        self.nic().destroy(&LniRevoke { lni: self.index() });
    }

    /// Executes a command that lets it send or receive, or fails with `EPERM` if it is revoked.
    pub(super) fn connect(&self, request: &impl Request) -> Result {
        let state = self.state.lock();
        match state.revoked {
            true => Err(EPERM),
            false => self.nic().submit(request).map(drop),
        }
    }

    /// Executes a command that undoes [`Self::connect`], unless a revocation has done that.
    pub(super) fn disconnect(&self, request: &impl Request) {
        let state = self.state.lock();
        if !state.revoked {
            self.nic().destroy(request);
        }
    }
}

impl Drop for Lni {
    fn drop(&mut self) {
        self.nic().destroy(&LniDestroy { lni: self.index() });
    }
}

/// A communication profile: a VNI and a traffic class, which an LNI's commands select by an LCID.
pub(crate) struct Profile {
    lni: Arc<Lni>,
    /// What the device was last told. The VNI is 0 until it has accepted one.
    request: ProfileSet,
}

impl Profile {
    /// Gives `lni` a profile under its lowest free LCID, or fails with `ENOSPC`.
    pub(crate) fn create(lni: &Arc<Lni>, vni: Vni, traffic_class: TrafficClass) -> Result<Self> {
        let lcid = {
            let lcids = &mut lni.state.lock().lcids;
            let lcid = (0..LCIDS)
                .find(|lcid| *lcids & (1 << lcid) == 0)
                .ok_or(ENOSPC)?;
            *lcids |= 1 << lcid;
            lcid
        };
        let request = ProfileSet {
            lni: lni.index(),
            lcid,
            vni: 0,
            traffic_class,
        };
        let lni = lni.clone();
        let mut this = Self { lni, request };
        this.set_vni(vni)?;
        Ok(this)
    }

    /// Returns the number by which commands select it.
    pub(crate) fn lcid(&self) -> u8 {
        self.request.lcid
    }

    /// Returns its traffic class.
    pub(crate) fn traffic_class(&self) -> TrafficClass {
        self.request.traffic_class
    }

    /// Moves it to another VNI.
    pub(crate) fn set_vni(&mut self, vni: Vni) -> Result {
        let request = ProfileSet {
            vni: vni.get(),
            ..self.request
        };
        self.lni.connect(&request)?;
        self.request = request;
        Ok(())
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        if core::mem::take(&mut self.request.vni) != 0 {
            self.lni.disconnect(&self.request);
        }
        self.lni.state.lock().lcids &= !(1 << self.lcid());
    }
}
