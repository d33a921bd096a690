// SPDX-License-Identifier: GPL-2.0

//! Resource groups and their domains.

use kernel::{prelude::*, sync::Arc};

use super::index::{HwObject, Index, ObjectInfo};
use super::Nic;
use crate::proto::admin::{
    DomainCreate, DomainDestroy, DomainRevoke, GroupCreate, GroupDestroy, PteModify, PteState,
    TrafficClass,
};
use crate::proto::key::Vni;

/// A resource group on the device: the owner of a doorbell page, domains and event queues. Each
/// verbs context has one.
///
/// It lasts until the last of its domains and event queues is gone.
pub(crate) struct Group(Index<u16>);

impl Group {
    /// Creates a resource group on the device. Only that of the kernel's consumers is `privileged`.
    pub(crate) fn create(nic: &Arc<Nic>, privileged: bool) -> Result<Arc<Self>> {
        let index = Index::new(nic, HwObject::Group)?;
        nic.submit(&GroupCreate {
            group: index.value,
            privileged,
        })?;
        Ok(Arc::new(Self(index), GFP_KERNEL_ACCOUNT)?)
    }

    /// Returns the device that it is on.
    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.0.nic
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.0.value
    }

    /// Moves the PTEs of all other resource groups to the error state, which flushes their
    /// requests.
    pub(crate) fn flush_other_groups(&self) {
        for record in self.nic().records(HwObject::Pte) {
            match record {
                ObjectInfo::Pte(request, group, _) if group != self.index() => {
                    // The device refuses if the PTE is shared, or has gone meanwhile.
                    let _ = self.nic().submit(&PteModify {
                        pte: request.pte,
                        state: PteState::Error,
                        ..PteModify::default()
                    });
                }
                _ => {}
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let group = self.index();
        self.nic().destroy(&GroupDestroy { group });
    }
}

/// A protection or XRC domain on the device, which fixes the VNI and traffic class of its MDs and
/// PTEs. It must outlive them.
pub(crate) struct Domain {
    index: Index<u16>,
    vni: Vni,
    group: Arc<Group>,
}

impl Domain {
    /// Creates a domain in `group` whose traffic uses `vni` and `class`, and is counted in
    /// `account`.
    pub(crate) fn create(
        group: &Arc<Group>,
        vni: Vni,
        class: TrafficClass,
        account: u16,
    ) -> Result<Self> {
        let index = Index::new(group.nic(), HwObject::Domain)?;
        group.nic().submit(&DomainCreate {
            account: if group.nic().has_portals() {
                account
            } else {
                0
            },
            domain: index.value,
            group: group.index(),
            vni: vni.get(),
            traffic_class: class,
        })?;
        let group = group.clone();
        Ok(Self { index, vni, group })
    }

    /// Returns the device that it is on.
    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.index.nic
    }

    /// Returns the resource group that owns it.
    pub(crate) fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u16 {
        self.index.value
    }

    /// Returns the VNI of its keys and its traffic.
    pub(crate) fn vni(&self) -> Vni {
        self.vni
    }

    /// Stops the domain's traffic for good. This cannot fail: a device that refuses is stopped.
    pub(crate) fn revoke(&self) {
        let domain = self.index();
        self.nic().destroy(&DomainRevoke { domain });
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        let domain = self.index();
        self.nic().destroy(&DomainDestroy { domain });
    }
}
