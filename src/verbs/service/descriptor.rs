// SPDX-License-Identifier: GPL-2.0

//! A service's descriptor: its VNIs, traffic classes, members and limits. None of it changes while
//! the service exists.

use core::ops::RangeInclusive;
use kernel::{fmt, prelude::*};
use zerocopy::IntoBytes;

use crate::abi;
use crate::os::caller;
use crate::proto::{admin::TrafficClass, key::Vni};

/// The resources that a service can limit, numbered as in the user ABI.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(crate) enum Resource {
    /// Contexts, each a resource group.
    Contexts = abi::CXIVERBS_RESOURCE_CONTEXTS,
    /// PDs and XRCDs.
    Domains = abi::CXIVERBS_RESOURCE_DOMAINS,
    /// QPs and SRQs.
    Ptes = abi::CXIVERBS_RESOURCE_PTES,
    /// The command queues of QPs and SRQs.
    Cmdqs = abi::CXIVERBS_RESOURCE_CMDQS,
    /// CQs.
    Eqs = abi::CXIVERBS_RESOURCE_EQS,
    /// List entries: one for each receive that a QP or an SRQ has room for.
    Les = abi::CXIVERBS_RESOURCE_LES,
    /// Regions and windows.
    Mrs = abi::CXIVERBS_RESOURCE_MRS,
}

impl Resource {
    /// Every resource, in the order of their numbers.
    pub(super) const ALL: [Self; 7] = [
        Self::Contexts,
        Self::Domains,
        Self::Ptes,
        Self::Cmdqs,
        Self::Eqs,
        Self::Les,
        Self::Mrs,
    ];
}

/// The service flags that this driver knows.
const FLAGS: u32 =
    abi::CXIVERBS_SERVICE_DISABLED | abi::CXIVERBS_SERVICE_SHARE_VNIS | abi::CXIVERBS_SERVICE_HELD;
/// The mask of all traffic classes.
const CLASSES: u32 = (2 << abi::CXIVERBS_TC_DEDICATED_ACCESS) - 1;

/// A service's VNIs, traffic classes, members and limits, validated.
///
/// Its unused parts are zero, so two descriptors can be compared as bytes.
pub(super) struct Descriptor(KBox<abi::cxiverbs_service>);

impl Descriptor {
    /// Validates the flags, VNIs, traffic classes, members and limits that an administrator
    /// supplied for a service, and copies them without the `DISABLED` flag.
    pub(super) fn new(raw: &abi::cxiverbs_service) -> Result<Self> {
        if raw.flags & !FLAGS != 0 || raw.traffic_classes & !CLASSES != 0 {
            return Err(EOPNOTSUPP);
        }
        if raw.limits.iter().skip(Resource::ALL.len()).any(|&n| n != 0) {
            return Err(EOPNOTSUPP);
        }
        if raw.traffic_classes == 0 {
            return Err(EINVAL);
        }

        let mut ranges = used_entries(&raw.ranges, raw.num_ranges)?;
        while let Some((range, rest)) = ranges.split_first() {
            if range.first == 0 || range.first > range.last || overlaps(range, rest) {
                return Err(EINVAL);
            }
            ranges = rest;
        }
        used_entries(&raw.members, raw.num_members)?
            .iter()
            .try_for_each(check_member)?;

        let mut raw = KBox::new(*raw, GFP_KERNEL)?;
        raw.flags &= !abi::CXIVERBS_SERVICE_DISABLED;
        Ok(Self(raw))
    }

    /// Returns the default service's descriptor: the default VNI in every class, for everyone,
    /// without limits.
    pub(super) fn for_default_service() -> Result<Self> {
        let mut descriptor = Self::for_kernel()?;
        descriptor.0.traffic_classes = CLASSES;
        descriptor.0.num_members = 1;
        descriptor.0.members[0].type_ = abi::CXIVERBS_MEMBER_EVERYONE;
        Ok(descriptor)
    }

    /// Returns the descriptor of the kernel's service, of which no process is a member.
    pub(super) fn for_kernel() -> Result<Self> {
        let mut raw = KBox::new(abi::cxiverbs_service::default(), GFP_KERNEL)?;
        let vni = abi::CXIVERBS_DEFAULT_VNI as u16;
        raw.flags = abi::CXIVERBS_SERVICE_SHARE_VNIS;
        raw.traffic_classes = 1 << abi::CXIVERBS_TC_BEST_EFFORT;
        raw.num_ranges = 1;
        raw.ranges[0] = abi::cxiverbs_vni_range {
            first: vni,
            last: vni,
        };
        Ok(Self(raw))
    }

    /// Returns the descriptor in the format of the user ABI.
    pub(super) fn raw(&self) -> &abi::cxiverbs_service {
        &self.0
    }

    /// Returns whether the service is destroyed when the last context that created it is closed.
    pub(super) fn is_held(&self) -> bool {
        self.0.flags & abi::CXIVERBS_SERVICE_HELD != 0
    }

    /// Returns whether this has a VNI that `other` has too, and lacks the flag that allows sharing.
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        self.0.flags & abi::CXIVERBS_SERVICE_SHARE_VNIS == 0
            && self.ranges().iter().any(|r| overlaps(r, other.ranges()))
    }

    /// Returns the VNI `wanted` if the service has it, or the service's first VNI if `wanted` is 0.
    pub(super) fn vni(&self, wanted: u16) -> Option<Vni> {
        match wanted {
            0 => Vni::new(self.ranges().first()?.first),
            _ => Vni::new(wanted).filter(|_| self.vnis().any(|vnis| vnis.contains(&wanted))),
        }
    }

    /// Returns the traffic class `wanted` if the service has it, or the service's lowest class if
    /// none is wanted.
    pub(super) fn class(&self, wanted: Option<u8>) -> Option<TrafficClass> {
        let classes = self.0.traffic_classes;
        let class = wanted.map_or(classes.trailing_zeros(), u32::from);
        if classes.checked_shr(class)? & 1 == 0 {
            return None;
        }
        TrafficClass::from_raw(class.try_into().ok()?)
    }

    /// Returns the most of `resource` that may be in use.
    pub(super) fn limit(&self, resource: Resource) -> u32 {
        match self.0.limits.get(resource as usize) {
            None | Some(0) => u32::MAX,
            Some(&limit) => limit,
        }
    }

    /// Returns whether the service lists the current task's user, one of its Unix groups, its
    /// network namespace, or everyone.
    pub(super) fn caller_is_member(&self) -> bool {
        self.members().iter().any(|member| match member.type_ {
            abi::CXIVERBS_MEMBER_EVERYONE => true,
            abi::CXIVERBS_MEMBER_UID => member.id == caller::user().into(),
            abi::CXIVERBS_MEMBER_GID => member.id.try_into().is_ok_and(caller::is_in_group),
            abi::CXIVERBS_MEMBER_NETNS => Some(member.id) == caller::network_namespace(),
            _ => false,
        })
    }

    /// Returns the VNI ranges that are in use, in the format of the user ABI.
    fn ranges(&self) -> &[abi::cxiverbs_vni_range] {
        let count = self.0.num_ranges as usize;
        self.0.ranges.get(..count).unwrap_or_default()
    }

    /// Iterates over the service's ranges of VNIs.
    fn vnis(&self) -> impl Iterator<Item = RangeInclusive<u16>> + '_ {
        self.ranges().iter().map(|range| range.first..=range.last)
    }

    /// Returns the entries of the member list that are in use.
    fn members(&self) -> &[abi::cxiverbs_member] {
        let count = self.0.num_members as usize;
        self.0.members.get(..count).unwrap_or_default()
    }
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        self.raw().as_bytes() == other.raw().as_bytes()
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "classes {:#x} vnis", self.0.traffic_classes)?;
        for vnis in self.vnis() {
            write!(f, " {}-{}", vnis.start(), vnis.end())?;
        }
        write!(f, " members")?;
        self.members().iter().try_for_each(|m| match m.type_ {
            abi::CXIVERBS_MEMBER_UID => write!(f, " uid:{}", m.id),
            abi::CXIVERBS_MEMBER_GID => write!(f, " gid:{}", m.id),
            abi::CXIVERBS_MEMBER_NETNS => write!(f, " netns:{}", m.id),
            _ => write!(f, " everyone"),
        })
    }
}

/// Returns the first `count` entries of a fixed-size array. Fails with `EINVAL` if `count` is 0 or
/// too large, or if the other entries are not zero.
fn used_entries<T: IntoBytes + zerocopy::Immutable>(entries: &[T], count: u32) -> Result<&[T]> {
    match entries.split_at_checked(count as usize) {
        Some((used @ [_, ..], rest)) if rest.as_bytes().iter().all(|&byte| byte == 0) => Ok(used),
        _ => Err(EINVAL),
    }
}

/// Returns whether `range` has a VNI in common with any of `others`.
fn overlaps(range: &abi::cxiverbs_vni_range, others: &[abi::cxiverbs_vni_range]) -> bool {
    others
        .iter()
        .any(|other| range.first <= other.last && other.first <= range.last)
}

/// Checks that a service's member is everyone, or a valid user, Unix group or network namespace.
fn check_member(member: &abi::cxiverbs_member) -> Result {
    let valid = match member.type_ {
        abi::CXIVERBS_MEMBER_EVERYONE => member.id == 0,
        // `u32::MAX` is the kernel's invalid id, which stands for an id with no mapping.
        abi::CXIVERBS_MEMBER_UID | abi::CXIVERBS_MEMBER_GID => member.id < u32::MAX.into(),
        abi::CXIVERBS_MEMBER_NETNS => member.id != 0,
        _ => return Err(EOPNOTSUPP),
    };
    if valid && member.reserved == 0 {
        Ok(())
    } else {
        Err(EINVAL)
    }
}
