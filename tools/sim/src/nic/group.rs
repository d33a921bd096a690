// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Resource groups and domains: who owns what, and under which VNI.

use std::collections::BTreeMap;

use super::admin::AdminResult;
use super::Nic;
use crate::proto::admin::{
    AdminStatus, DomainCreate, DomainDestroy, DomainRevoke, Empty, GroupCreate, GroupDestroy,
    TrafficClass,
};
use crate::proto::key::Vni;
use crate::proto::notify::NotificationKind;

/// A resource group: the owner of a doorbell page, domains and EQs. It is one user context, or the
/// kernel.
pub(super) struct Group {
    pub(super) privileged: bool,
    /// Its domains and EQs.
    pub(super) refcount: u32,
    /// The regions that its PTEs hold.
    pub(super) regions: u32,
    /// The EQ that had its latest event, or 0.
    pub(super) latest_eq: u16,
}

/// A domain's communication profile: the VNI, traffic class and owner of everything in it.
#[derive(Clone, Copy)]
pub(crate) struct CommProfile {
    pub(crate) vni: Vni,
    pub(crate) class: TrafficClass,
    /// The account of its traffic.
    pub(super) account: u16,
    pub(super) group: u16,
    pub(super) privileged: bool,
}

/// A protection domain or an XRC domain.
pub(super) struct Domain {
    pub(super) profile: CommProfile,
    pub(super) revoked: bool,
    /// Its MDs, each under the lowest key that it owns.
    pub(super) keys: BTreeMap<u64, u32>,
    /// The PTEs that name it.
    pub(super) refcount: u32,
}

impl Nic {
    /// Executes `GroupCreate`: creates a resource group, and clears its doorbell page.
    pub(super) fn create_group(&mut self, request: GroupCreate) -> AdminResult {
        self.groups.insert(
            request.group,
            Group {
                privileged: request.privileged,
                refcount: 0,
                regions: 0,
                latest_eq: 0,
            },
        )?;
        self.doorbells.open(request.group);
        Ok(Empty {})
    }

    /// Executes `GroupDestroy`, unless the resource group still owns a domain or an EQ.
    pub(super) fn destroy_group(&mut self, request: GroupDestroy) -> AdminResult {
        self.groups
            .remove(request.group, |group| group.refcount > 0)?;
        self.doorbells.close(request.group);
        Ok(Empty {})
    }

    /// Executes `DomainCreate`: gives a resource group a PD or XRCD, with a VNI and traffic class.
    pub(super) fn create_domain(&mut self, request: DomainCreate) -> AdminResult {
        let group = self.groups.lookup_mut(request.group)?;
        let profile = CommProfile {
            vni: Vni::new(request.vni).ok_or(AdminStatus::Invalid)?,
            class: request.traffic_class,
            account: request.account,
            group: request.group,
            privileged: group.privileged,
        };
        self.domains.insert(
            request.domain,
            Domain {
                profile,
                revoked: false,
                keys: BTreeMap::new(),
                refcount: 0,
            },
        )?;
        group.refcount += 1;
        Ok(Empty {})
    }

    /// Executes `DomainDestroy`, unless an MD or a PTE is still in the domain.
    pub(super) fn destroy_domain(&mut self, request: DomainDestroy) -> AdminResult {
        let domain = self.domains.remove(request.domain, |domain| {
            domain.refcount > 0 || !domain.keys.is_empty()
        })?;
        self.groups
            .update(domain.profile.group, |group| group.refcount -= 1);
        Ok(Empty {})
    }

    /// Executes `DomainRevoke`: puts all of the domain's PTEs in error for good.
    pub(super) fn revoke_domain(&mut self, request: DomainRevoke) -> AdminResult {
        self.domains.lookup_mut(request.domain)?.revoked = true;
        let ptes = self
            .ptes
            .iter()
            .filter(|(_, pte)| pte.domain == request.domain);
        for pte in ptes.map(|(index, _)| index as u16).collect::<Vec<_>>() {
            self.fail_pte(pte, Some(NotificationKind::PteFatal));
        }
        Ok(Empty {})
    }
}
