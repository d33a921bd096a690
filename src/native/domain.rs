// SPDX-License-Identifier: GPL-2.0

//! Domains. Here a domain is a PID in a VNI, at whose portal indices an LNI's PTEs can receive.

use kernel::{prelude::*, sync::Arc};

use super::table::{Hold, Owned};
use super::{abi, client::Client, command::respond, pids::Pids};
use crate::hw::portals as hw;
use crate::proto::key::Vni;

/// A domain. The device knows nothing of it.
pub(super) struct Domain {
    pub(super) vni: Vni,
    pub(super) pid: u16,
    pids: Arc<Pids>,
    owner: Arc<hw::Lni>,
    lni: Hold,
}

impl Owned for Domain {
    fn lni(&self) -> &Hold {
        &self.lni
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.pids.release(&self.owner, self.vni, self.pid);
    }
}

/// Creates a domain in a VNI of the LNI's service.
pub(super) fn alloc(client: &Client, command: abi::DomainAlloc) -> Result {
    let (vni, pid) = (super::vni(command.vni)?, command.pid.try_into()?);
    client.create(
        command.header.response,
        |all| &mut all.domains,
        |objects| {
            let handle = objects.domains.new_handle()?;
            let (lni, hold) = objects.lnis.hold(command.lni)?;
            let pids = objects.device.pids.clone();
            let domain = Domain {
                vni,
                pid: pids.acquire(&lni.hw, &lni.grant.with(vni, None)?, pid)?,
                pids,
                owner: lni.hw.clone(),
                lni: hold,
            };
            let response = [handle, command.vni, domain.pid.into()];
            Ok((handle, domain, response))
        },
    )
}

/// Reserves PIDs for an LNI's domains, until each is used or the LNI is freed.
pub(super) fn reserve(client: &Client, command: abi::DomainAlloc) -> Result {
    let vni = super::vni(command.vni)?;
    let (first, count) = (command.pid.try_into()?, command.count.try_into()?);
    let first = client.with(|objects| {
        let lni = objects.lnis.get(command.lni)?;
        let grant = lni.grant.with(vni, None)?;
        objects.device.pids.reserve(&lni.hw, &grant, first, count)
    })?;
    respond(command.header.response, &u32::from(first))
}
