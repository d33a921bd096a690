// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Resource groups and domains: who owns what, and under which VNI.

use std::collections::BTreeMap;

use super::admin::Outcome;
use super::Nic;
use crate::proto::admin::{
    AdminStatus, DomainCreate, DomainDestroy, DomainRevoke, Empty, GroupCreate, GroupDestroy,
    TrafficClass,
};
use crate::proto::key::Vni;
use crate::proto::notify::NotificationKind;

pub(super) struct Group {
    pub(super) privileged: bool,
    /// Its domains and EQs.
    pub(super) users: u32,
    /// The regions that its PTEs hold.
    pub(super) regions: u32,
    /// The EQ that had its latest event, or 0.
    pub(super) latest_eq: u16,
}

/// What a domain fixes for everything in it.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub(crate) vni: Vni,
    pub(crate) class: TrafficClass,
    pub(super) group: u16,
    pub(super) privileged: bool,
}

pub(super) struct Domain {
    pub(super) profile: Profile,
    pub(super) revoked: bool,
    /// Its MDs, each under the lowest key that it owns.
    pub(super) keys: BTreeMap<u64, u32>,
    /// The PTEs that name it.
    pub(super) users: u32,
}

impl Nic {
    pub(super) fn create_group(&mut self, request: GroupCreate) -> Outcome {
        self.groups.insert(
            request.group,
            Group {
                privileged: request.privileged,
                users: 0,
                regions: 0,
                latest_eq: 0,
            },
        )?;
        self.doorbells.open(request.group);
        Ok(Empty {})
    }

    pub(super) fn destroy_group(&mut self, request: GroupDestroy) -> Outcome {
        self.groups.remove(request.group, |group| group.users > 0)?;
        self.doorbells.close(request.group);
        Ok(Empty {})
    }

    pub(super) fn create_domain(&mut self, request: DomainCreate) -> Outcome {
        let group = self.groups.named_mut(request.group)?;
        let profile = Profile {
            vni: Vni::new(request.vni).ok_or(AdminStatus::Invalid)?,
            class: request.traffic_class,
            group: request.group,
            privileged: group.privileged,
        };
        self.domains.insert(
            request.domain,
            Domain {
                profile,
                revoked: false,
                keys: BTreeMap::new(),
                users: 0,
            },
        )?;
        group.users += 1;
        Ok(Empty {})
    }

    pub(super) fn destroy_domain(&mut self, request: DomainDestroy) -> Outcome {
        let domain = self.domains.remove(request.domain, |domain| {
            domain.users > 0 || !domain.keys.is_empty()
        })?;
        self.groups
            .update(domain.profile.group, |group| group.users -= 1);
        Ok(Empty {})
    }

    pub(super) fn revoke_domain(&mut self, request: DomainRevoke) -> Outcome {
        self.domains.named_mut(request.domain)?.revoked = true;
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
