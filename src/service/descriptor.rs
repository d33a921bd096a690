// SPDX-License-Identifier: GPL-2.0

//! A service's descriptor: its VNIs, traffic classes, members and the limits that it was
//! created with.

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
    /// Verbs contexts, and logical network interfaces (LNIs).
    Contexts = abi::CXIVERBS_RESOURCE_CONTEXTS,
    /// PDs and XRCDs, and process ids (PIDs).
    Domains = abi::CXIVERBS_RESOURCE_DOMAINS,
    /// Portal table entries, which QPs and SRQs are too.
    Ptes = abi::CXIVERBS_RESOURCE_PTES,
    /// Command queues of both kinds.
    Cmdqs = abi::CXIVERBS_RESOURCE_CMDQS,
    /// Event queues, which CQs are too.
    Eqs = abi::CXIVERBS_RESOURCE_EQS,
    /// List entries: those that QPs and SRQs have room for, and those that Portals PTEs hold.
    Les = abi::CXIVERBS_RESOURCE_LES,
    /// Regions, windows and translations.
    Mrs = abi::CXIVERBS_RESOURCE_MRS,
    /// Transmit command queues.
    Txqs = abi::CXIVERBS_RESOURCE_TXQS,
    /// Target command queues.
    Tgqs = abi::CXIVERBS_RESOURCE_TGQS,
    /// Counting events.
    Cts = abi::CXIVERBS_RESOURCE_CTS,
    /// Triggered operations.
    Tles = abi::CXIVERBS_RESOURCE_TLES,
    /// Pages of device memory.
    DmPages = abi::CXIVERBS_RESOURCE_DM_PAGES,
}

impl Resource {
    /// Every resource, in the order of their numbers.
    pub(crate) const ALL: [Self; 12] = [
        Self::Contexts,
        Self::Domains,
        Self::Ptes,
        Self::Cmdqs,
        Self::Eqs,
        Self::Les,
        Self::Mrs,
        Self::Txqs,
        Self::Tgqs,
        Self::Cts,
        Self::Tles,
        Self::DmPages,
    ];

    /// The bits of all resources, each at its number.
    pub(super) const MASK: u32 = (1 << Self::ALL.len()) - 1;

    /// Returns the service flag that allows none of it.
    const fn none_flag(self) -> u32 {
        abi::CXIVERBS_SERVICE_NONE_OF << self as u32
    }

    /// Stores its `limit` in `raw`, as the user ABI has it. `u32::MAX` is no limit.
    pub(crate) fn store_limit(self, raw: &mut abi::cxiverbs_service, limit: u32) {
        raw.flags &= !self.none_flag();
        if limit == 0 {
            raw.flags |= self.none_flag();
        }
        if let Some(slot) = raw.limits.get_mut(self as usize) {
            *slot = if limit == u32::MAX { 0 } else { limit };
        }
    }
}

/// The service flags that this driver knows.
const FLAGS: u32 = abi::CXIVERBS_SERVICE_DISABLED
    | abi::CXIVERBS_SERVICE_SHARE_VNIS
    | abi::CXIVERBS_SERVICE_HELD
    | abi::CXIVERBS_SERVICE_EXCLUSIVE
    | (abi::CXIVERBS_SERVICE_NONE_OF * Resource::MASK);
/// The mask of all traffic classes.
const CLASSES: u32 = (2 << abi::CXIVERBS_TC_DEDICATED_ACCESS) - 1;

/// A service's VNIs, traffic classes, members and limits, validated.
///
/// Its unused parts are zero, so two descriptors can be compared as bytes.
pub(crate) struct Descriptor(KBox<abi::cxiverbs_service>);

impl Descriptor {
    /// Validates the flags, VNIs, traffic classes, members and limits that an administrator
    /// supplied for a service, and copies them without the `DISABLED` flag.
    ///
    /// It may have no VNI or no member, and then admits nobody.
    pub(crate) fn new(raw: &abi::cxiverbs_service) -> Result<Self> {
        if raw.flags & !FLAGS != 0 || raw.traffic_classes & !CLASSES != 0 {
            return Err(EOPNOTSUPP);
        }
        if raw.limits.iter().skip(Resource::ALL.len()).any(|&n| n != 0) {
            return Err(EOPNOTSUPP);
        }
        let contradicts = |(resource, &limit): (&Resource, &u32)| {
            limit != 0 && raw.flags & resource.none_flag() != 0
        };
        if raw.traffic_classes == 0 || Resource::ALL.iter().zip(&raw.limits).any(contradicts) {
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
    pub(crate) fn raw(&self) -> &abi::cxiverbs_service {
        &self.0
    }

    /// Returns whether the service is destroyed when the last context that created it is closed.
    pub(super) fn is_held(&self) -> bool {
        self.0.flags & abi::CXIVERBS_SERVICE_HELD != 0
    }

    /// Returns whether a context that asks for an identical service shares this one.
    pub(super) fn is_joinable(&self) -> bool {
        self.is_held() && self.0.flags & abi::CXIVERBS_SERVICE_EXCLUSIVE == 0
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

    /// Returns the limit on `resource` that the service starts with. `u32::MAX` is no limit.
    pub(crate) fn limit(&self, resource: Resource) -> u32 {
        match self.0.limits.get(resource as usize) {
            _ if self.0.flags & resource.none_flag() != 0 => 0,
            None | Some(0) => u32::MAX,
            Some(&limit) => limit,
        }
    }

    /// Returns whether the current task matches any of the service's members.
    pub(super) fn caller_is_member(&self) -> bool {
        self.members().iter().any(caller_matches)
    }

    /// Returns the VNI ranges that are in use, in the format of the user ABI.
    fn ranges(&self) -> &[abi::cxiverbs_vni_range] {
        let count = self.0.num_ranges as usize;
        self.0.ranges.get(..count).unwrap_or_default()
    }

    /// Iterates over the service's ranges of VNIs.
    pub(crate) fn vnis(&self) -> impl Iterator<Item = RangeInclusive<u16>> + '_ {
        self.ranges().iter().map(|range| range.first..=range.last)
    }

    /// Returns the entries of the member list that are in use.
    pub(crate) fn members(&self) -> &[abi::cxiverbs_member] {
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
            abi::CXIVERBS_MEMBER_CGROUP => write!(f, " cgroup:{}", m.id),
            _ => write!(f, " everyone"),
        })
    }
}

/// Returns whether `member` is the current task's user, one of its Unix groups, its network
/// namespace, its control group or one above that, or everyone.
pub(crate) fn caller_matches(member: &abi::cxiverbs_member) -> bool {
    match member.type_ {
        abi::CXIVERBS_MEMBER_EVERYONE => true,
        abi::CXIVERBS_MEMBER_UID => member.id == caller::user().into(),
        abi::CXIVERBS_MEMBER_GID => member.id.try_into().is_ok_and(caller::is_in_group),
        abi::CXIVERBS_MEMBER_NETNS => Some(member.id) == caller::network_namespace(),
        abi::CXIVERBS_MEMBER_CGROUP => caller::is_in_cgroup(member.id),
        _ => false,
    }
}

/// Returns the first `count` entries of a fixed-size array. Fails with `EINVAL` if `count` is too
/// large, or if the other entries are not zero.
fn used_entries<T: IntoBytes + zerocopy::Immutable>(entries: &[T], count: u32) -> Result<&[T]> {
    match entries.split_at_checked(count as usize) {
        Some((used, rest)) if rest.as_bytes().iter().all(|&byte| byte == 0) => Ok(used),
        _ => Err(EINVAL),
    }
}

/// Returns whether `range` has a VNI in common with any of `others`.
fn overlaps(range: &abi::cxiverbs_vni_range, others: &[abi::cxiverbs_vni_range]) -> bool {
    others
        .iter()
        .any(|other| range.first <= other.last && other.first <= range.last)
}

/// Checks that a service's member is of a known type, and has an id that is valid for it.
fn check_member(member: &abi::cxiverbs_member) -> Result {
    let valid = match member.type_ {
        abi::CXIVERBS_MEMBER_EVERYONE => member.id == 0,
        // `u32::MAX` is the kernel's invalid id, which stands for an id with no mapping.
        abi::CXIVERBS_MEMBER_UID | abi::CXIVERBS_MEMBER_GID => member.id < u32::MAX.into(),
        abi::CXIVERBS_MEMBER_NETNS | abi::CXIVERBS_MEMBER_CGROUP => member.id != 0,
        _ => return Err(EOPNOTSUPP),
    };
    if valid && member.reserved == 0 {
        Ok(())
    } else {
        Err(EINVAL)
    }
}
