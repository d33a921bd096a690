// SPDX-License-Identifier: GPL-2.0

//! Logical network interfaces (LNIs): a process's place in a service, which owns its other objects.

use kernel::{prelude::*, sync::Arc};

use super::{abi, client::Client, pids::Pids, require, wait::Waits};
use crate::hw::portals as hw;
use crate::service::{Grant, Registration, Resource, Revoke};

/// What an LNI has that another job may need once the LNI's service is revoked.
struct Claims {
    hw: Arc<hw::Lni>,
    pids: Arc<Pids>,
}

impl Revoke for Claims {
    fn revoke(&self) {
        self.hw.revoke();
        self.pids.release_all(&self.hw);
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        self.pids.release_all(&self.hw);
    }
}

/// An LNI. Its handle is its index on the device.
pub(super) struct Lni {
    // Dropped before the index, which is the name of its directory.
    pub(super) waits: Option<Waits>,
    pub(super) hw: Arc<hw::Lni>,
    _registration: Registration,
    /// Admits the LNI's objects to its service.
    pub(super) grant: Grant,
}

/// Creates an LNI in a service of which the caller is a member. It counts as a context there.
pub(super) fn alloc(client: &Client, command: abi::LniAlloc) -> Result {
    require(command.service != 0)?;
    client.create(
        command.response,
        |all| &mut all.lnis,
        |objects| {
            let device = &objects.device;
            let grant = Grant::request(&device.services, command.service)?;
            let hw = hw::Lni::create(&device.nic, grant.account())?;
            let claims = Claims {
                hw: hw.clone(),
                pids: device.pids.clone(),
            };
            let claims = Arc::new(claims, GFP_KERNEL_ACCOUNT)?;
            let handle = u32::from(hw.index());
            let lni = Lni {
                waits: None,
                hw,
                _registration: grant.register(Resource::Contexts, claims)?,
                grant,
            };
            Ok((handle, lni, handle))
        },
    )
}
