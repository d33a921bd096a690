// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A service's terms and state, and their translation to and from the kernel's form.

use std::collections::BTreeSet;

use anyhow::{ensure, Result};
use clap::ValueEnum;

use crate::abi;
use crate::member::Member;
use crate::vni::Vnis;

/// A traffic class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[repr(u32)]
pub enum Class {
    #[value(alias = "best_effort")]
    BestEffort = abi::CXIVERBS_TC_BEST_EFFORT,
    #[value(alias = "low_latency")]
    LowLatency = abi::CXIVERBS_TC_LOW_LATENCY,
    #[value(alias = "bulk_data")]
    BulkData = abi::CXIVERBS_TC_BULK_DATA,
    #[value(alias = "dedicated_access")]
    DedicatedAccess = abi::CXIVERBS_TC_DEDICATED_ACCESS,
}

impl Class {
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no class is hidden");
        value.get_name().to_owned()
    }

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// An amount of each resource, indexed by `enum cxiverbs_resource`.
pub type Amounts = [u32; abi::CXIVERBS_SERVICE_RESOURCES as usize];

/// The resources that a service counts: their names, and their places in [`Amounts`].
pub const RESOURCES: [(&str, usize); 7] = [
    ("contexts", abi::CXIVERBS_RESOURCE_CONTEXTS as usize),
    ("domains", abi::CXIVERBS_RESOURCE_DOMAINS as usize),
    ("ptes", abi::CXIVERBS_RESOURCE_PTES as usize),
    ("cmdqs", abi::CXIVERBS_RESOURCE_CMDQS as usize),
    ("eqs", abi::CXIVERBS_RESOURCE_EQS as usize),
    ("les", abi::CXIVERBS_RESOURCE_LES as usize),
    ("mrs", abi::CXIVERBS_RESOURCE_MRS as usize),
];

/// What a service grants, and to whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub vnis: Vnis,
    pub members: BTreeSet<Member>,
    pub classes: BTreeSet<Class>,
    /// 0 is no limit.
    pub limits: Amounts,
    pub shares_vnis: bool,
    /// It lasts only while a context holds it.
    pub held: bool,
}

impl Terms {
    /// Returns the request that creates a service with these terms.
    pub fn to_abi(&self, enabled: bool) -> Result<abi::cxiverbs_service> {
        let flag = |set, flag| if set { flag } else { 0 };
        let mut raw = abi::cxiverbs_service {
            flags: flag(!enabled, abi::CXIVERBS_SERVICE_DISABLED)
                | flag(self.shares_vnis, abi::CXIVERBS_SERVICE_SHARE_VNIS)
                | flag(self.held, abi::CXIVERBS_SERVICE_HELD),
            traffic_classes: self.classes.iter().map(|class| class.bit()).sum(),
            limits: self.limits,
            ..Default::default()
        };
        let ranges = self
            .vnis
            .ranges()
            .iter()
            .map(|range| abi::cxiverbs_vni_range {
                first: *range.start(),
                last: *range.end(),
            });
        raw.num_ranges = fill(&mut raw.ranges, ranges, "ranges of VNIs")?;
        let members = self.members.iter().map(|member| member.to_abi());
        raw.num_members = fill(&mut raw.members, members, "members")?;
        Ok(raw)
    }

    fn from_abi(raw: &abi::cxiverbs_service) -> Self {
        let ranges = raw.ranges.iter().take(raw.num_ranges as usize);
        let members = raw.members.iter().take(raw.num_members as usize);
        let classes = Class::value_variants().iter().copied();
        Self {
            vnis: Vnis::new(ranges.flat_map(|range| range.first..=range.last)),
            members: members.map(Member::from_abi).collect(),
            classes: classes
                .filter(|class| raw.traffic_classes & class.bit() != 0)
                .collect(),
            limits: raw.limits,
            shares_vnis: raw.flags & abi::CXIVERBS_SERVICE_SHARE_VNIS != 0,
            held: raw.flags & abi::CXIVERBS_SERVICE_HELD != 0,
        }
    }
}

fn fill<T>(slots: &mut [T], items: impl ExactSizeIterator<Item = T>, what: &str) -> Result<u32> {
    let (count, room) = (items.len(), slots.len());
    ensure!(
        count <= room,
        "a service has at most {room} {what}, and this one would have {count}"
    );
    slots
        .iter_mut()
        .zip(items)
        .for_each(|(slot, item)| *slot = item);
    Ok(count as u32)
}

/// A service on one NIC.
#[derive(Debug)]
pub struct Service {
    pub device: String,
    pub id: u32,
    pub terms: Terms,
    pub enabled: bool,
    pub holders: u32,
    pub used: Amounts,
}

impl Service {
    pub fn from_abi(
        device: &str,
        (raw, status): &(abi::cxiverbs_service, abi::cxiverbs_service_status),
    ) -> Self {
        Self {
            device: device.to_owned(),
            id: status.id,
            terms: Terms::from_abi(raw),
            enabled: raw.flags & abi::CXIVERBS_SERVICE_DISABLED == 0,
            holders: status.holders,
            used: status.used,
        }
    }

    /// Says where it came from, and so how long it lasts.
    pub fn kind(&self) -> &'static str {
        match self.id {
            abi::CXIVERBS_KERNEL_SERVICE => "kernel",
            abi::CXIVERBS_DEFAULT_SERVICE => "default",
            _ if self.terms.held => "held",
            _ => "persistent",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_survive_the_kernels_form() {
        let mut terms = Terms {
            vnis: "50,42-44".parse().unwrap(),
            members: [Member::group(7), Member::user(1000)].into(),
            classes: [Class::BulkData, Class::BestEffort].into(),
            held: true,
            ..Default::default()
        };
        terms.limits[6] = 9;
        let raw = terms.to_abi(false).unwrap();
        assert_eq!((raw.flags, raw.traffic_classes), (0b101, 0b101));
        assert_eq!(
            (raw.num_ranges, raw.ranges[0].first, raw.ranges[1].last),
            (2, 50, 44)
        );
        assert_eq!(Terms::from_abi(&raw), terms);
    }

    #[test]
    fn one_range_too_many_is_refused() {
        let terms = |count: u16| Terms {
            vnis: Vnis::new((1..=count).map(|n| 2 * n)),
            ..Default::default()
        };
        assert!(terms(32).to_abi(true).is_ok());
        assert_eq!(
            terms(33).to_abi(true).unwrap_err().to_string(),
            "a service has at most 32 ranges of VNIs, and this one would have 33"
        );
    }
}
