// SPDX-License-Identifier: GPL-2.0

//! Converting between libcxi's descriptor of a service and the driver's own, which holds more.

use kernel::prelude::*;

use super::abi::{self, saturate};
use super::{properties, require, support};
use crate::abi::{self as own, cxiverbs_member, cxiverbs_service, cxiverbs_vni_range};
use crate::os;
use crate::service::{caller_matches, Descriptor, Resource, Service};

const RESTRICTED_MEMBERS: u8 = 1 << 0;
/// The descriptor lists the VNIs. Otherwise the service has a range, which other commands carry.
const RESTRICTED_VNIS: u8 = 1 << 1;
const RESTRICTED_CLASSES: u8 = 1 << 2;
const LIMITED: u8 = 1 << 3;
const ENABLED: u8 = 1 << 4;
const SYSTEM: u8 = 1 << 5;

const MEMBER_NONE: u32 = 0;
const MEMBER_UID: u32 = 1;
const MEMBER_GID: u32 = 2;
const MEMBER_NAMESPACE: u32 = 3;

/// The resources, in libcxi's order. Its last is address contexts, of which each LNI has one.
const RESOURCES: [Resource; abi::RESOURCES] = [
    Resource::Ptes,
    Resource::Txqs,
    Resource::Tgqs,
    Resource::Eqs,
    Resource::Cts,
    Resource::Les,
    Resource::Tles,
    Resource::Contexts,
];

/// Returns the member for the network namespace that has the inode number `inode` now. A later
/// namespace with the same number is no member.
pub(super) fn namespace_member(inode: u32) -> Result<cxiverbs_member> {
    Ok(cxiverbs_member {
        type_: own::CXIVERBS_MEMBER_NETNS,
        reserved: 0,
        id: os::network_namespace_cookie(inode).ok_or(EINVAL)?,
    })
}

/// Converts one of libcxi's members. An unused one gives `None`.
fn import_member(member: abi::Member) -> Result<Option<cxiverbs_member>> {
    let type_ = match member.kind {
        MEMBER_NONE => return Ok(None),
        MEMBER_UID => own::CXIVERBS_MEMBER_UID,
        MEMBER_GID => own::CXIVERBS_MEMBER_GID,
        MEMBER_NAMESPACE => return namespace_member(member.id).map(Some),
        _ => return Err(EINVAL),
    };
    Ok(Some(cxiverbs_member {
        type_,
        reserved: 0,
        id: member.id.into(),
    }))
}

/// Validates and converts the descriptor of a new service.
pub(super) fn import(from: &abi::Descriptor) -> Result<Descriptor> {
    let has = |flag| from.flags & flag != 0;
    support(!(has(SYSTEM) || (has(RESTRICTED_CLASSES) && from.ethernet != 0)))?;
    let mut raw = cxiverbs_service::default();

    for (class, allowed) in abi::TRAFFIC_CLASSES.into_iter().zip(from.classes) {
        raw.traffic_classes |= u32::from(allowed != 0 || !has(RESTRICTED_CLASSES)) << class as u32;
    }
    if has(RESTRICTED_VNIS) {
        let vnis = from.vnis.get(..from.vni_count.into()).ok_or(EINVAL)?;
        raw.num_ranges = from.vni_count.into();
        for (range, &first) in raw.ranges.iter_mut().zip(vnis) {
            *range = cxiverbs_vni_range { first, last: first };
        }
    }
    if has(RESTRICTED_MEMBERS) {
        let members = from.members.into_iter().map(import_member);
        for (slot, member) in raw
            .members
            .iter_mut()
            .zip(members.filter_map(Result::transpose))
        {
            *slot = member?;
            raw.num_members += 1;
        }
    } else {
        raw.members[0].type_ = own::CXIVERBS_MEMBER_EVERYONE;
        raw.num_members = 1;
    }
    if has(LIMITED) {
        for (resource, limit) in RESOURCES.into_iter().zip(from.limits) {
            require(limit.reserved <= limit.max)?;
            resource.store_limit(&mut raw, limit.max.into());
        }
    }
    Descriptor::new(&raw)
}

/// Returns as much of a service's descriptor as libcxi's can hold.
pub(super) fn export(service: &Service) -> abi::Descriptor {
    let descriptor = service.descriptor();
    let mut to = abi::Descriptor {
        id: service.id,
        classes: abi::TRAFFIC_CLASSES
            .map(|class| (descriptor.raw().traffic_classes & (1 << class as u32) != 0).into()),
        limits: export_limits(service),
        ..Default::default()
    };

    let vnis = descriptor.vnis().map(|range| range.len()).sum();
    let lists_vnis = (1..=to.vnis.len()).contains(&vnis);
    if lists_vnis {
        for (slot, vni) in to.vnis.iter_mut().zip(descriptor.vnis().flatten()) {
            *slot = vni;
            to.vni_count += 1;
        }
    }

    // libfabric looks here for its user or group, so the members that the caller matches come
    // first.
    let members = descriptor.members();
    let matching = |wanted| {
        members
            .iter()
            .filter(move |it| caller_matches(it) == wanted)
    };
    let exported = Iterator::chain(matching(true), matching(false)).filter_map(|member| {
        let kind = match member.type_ {
            own::CXIVERBS_MEMBER_UID => MEMBER_UID,
            own::CXIVERBS_MEMBER_GID => MEMBER_GID,
            _ => return None,
        };
        let id = member.id.try_into().ok()?;
        Some(abi::Member { id, kind })
    });
    for (slot, member) in to.members.iter_mut().zip(exported) {
        *slot = member;
    }

    let is_everyone = |member: &cxiverbs_member| member.type_ == own::CXIVERBS_MEMBER_EVERYONE;
    let is_limited = |&resource: &Resource| service.limit(resource) != u32::MAX;
    let flags = [
        (RESTRICTED_MEMBERS, !members.iter().any(is_everyone)),
        (RESTRICTED_VNIS, lists_vnis),
        (RESTRICTED_CLASSES, to.classes.contains(&0)),
        (LIMITED, Resource::ALL.iter().any(is_limited)),
        (ENABLED, service.is_enabled()),
        (SYSTEM, service.id == own::CXIVERBS_KERNEL_SERVICE),
    ];
    to.flags = flags
        .into_iter()
        .filter_map(|(flag, set)| set.then_some(flag))
        .sum();
    to
}

/// Returns a service's limits. Where it has none, the limit is what the device has.
fn export_limits(service: &Service) -> [abi::Limit; abi::RESOURCES] {
    let device = properties::constants();
    RESOURCES.map(|resource| {
        let (limit, cmdqs) = (service.limit(resource), service.limit(Resource::Cmdqs));
        let (limit, total) = match resource {
            Resource::Txqs => (limit.min(cmdqs), device.txqs),
            Resource::Tgqs => (limit.min(cmdqs), device.tgqs),
            Resource::Ptes => (limit, device.ptes),
            Resource::Eqs => (limit, device.eqs),
            Resource::Cts => (limit, device.cts),
            Resource::Les => (limit, device.les),
            Resource::Tles => (limit, device.tles),
            _ => (limit, device.acs),
        };
        let max = if limit == u32::MAX {
            total
        } else {
            saturate(limit)
        };
        // Nothing is reserved. But libfabric queues no more triggered operations than this says.
        let reserved = if matches!(resource, Resource::Tles) {
            max
        } else {
            0
        };
        abi::Limit { max, reserved }
    })
}

/// Returns what a service has in use, through both front ends.
pub(super) fn export_usage(service: &Service) -> abi::Usage {
    let usage = service.usage();
    abi::Usage {
        id: service.id,
        tle_pool: 0,
        used: RESOURCES.map(|resource| saturate(usage.of(resource))),
    }
}
