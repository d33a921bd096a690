// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A service's specification and state, and their translation to and from the uverbs ABI.

use std::collections::BTreeSet;

use anyhow::{ensure, Result};
use clap::ValueEnum;

use crate::abi;
use crate::member::Member;
use crate::uverbs::Report;
use crate::vni::VniList;

/// A traffic class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[repr(u32)]
pub enum TrafficClass {
    #[value(alias = "best_effort")]
    BestEffort = abi::CXIVERBS_TC_BEST_EFFORT,
    #[value(alias = "low_latency")]
    LowLatency = abi::CXIVERBS_TC_LOW_LATENCY,
    #[value(alias = "bulk_data")]
    BulkData = abi::CXIVERBS_TC_BULK_DATA,
    #[value(alias = "dedicated_access")]
    DedicatedAccess = abi::CXIVERBS_TC_DEDICATED_ACCESS,
}

impl TrafficClass {
    /// Returns its name on the command line and in output.
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no class is hidden");
        value.get_name().to_owned()
    }

    /// Returns its bit in the ABI's mask of traffic classes.
    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// An amount of each resource, indexed by `enum cxiverbs_resource`.
pub type ResourceCounts = [u32; abi::CXIVERBS_SERVICE_RESOURCES as usize];

/// The resources that a service counts: their names, and their places in [`ResourceCounts`].
pub const RESOURCES: [(&str, usize); 12] = [
    ("contexts", abi::CXIVERBS_RESOURCE_CONTEXTS as usize),
    ("domains", abi::CXIVERBS_RESOURCE_DOMAINS as usize),
    ("ptes", abi::CXIVERBS_RESOURCE_PTES as usize),
    ("cmdqs", abi::CXIVERBS_RESOURCE_CMDQS as usize),
    ("eqs", abi::CXIVERBS_RESOURCE_EQS as usize),
    ("les", abi::CXIVERBS_RESOURCE_LES as usize),
    ("mrs", abi::CXIVERBS_RESOURCE_MRS as usize),
    ("txqs", abi::CXIVERBS_RESOURCE_TXQS as usize),
    ("tgqs", abi::CXIVERBS_RESOURCE_TGQS as usize),
    ("cts", abi::CXIVERBS_RESOURCE_CTS as usize),
    ("tles", abi::CXIVERBS_RESOURCE_TLES as usize),
    ("dm_pages", abi::CXIVERBS_RESOURCE_DM_PAGES as usize),
];

/// What a service is created with: its VNIs, members, traffic classes and resource limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSpec {
    pub vnis: VniList,
    pub members: BTreeSet<Member>,
    pub classes: BTreeSet<TrafficClass>,
    /// 0 is no limit.
    pub limits: ResourceCounts,
    /// A bit for each resource of which it may have none, as `cxi_service` can ask.
    pub none_of: u32,
    pub shares_vnis: bool,
    /// It lasts only while a context holds it.
    pub held: bool,
    /// No other context may join its holder.
    pub exclusive: bool,
}

impl ServiceSpec {
    /// Returns the ABI structure that creates this service. Fails if a list does not fit.
    pub fn to_abi(&self, enabled: bool) -> Result<abi::cxiverbs_service> {
        let flag = |set, flag| if set { flag } else { 0 };
        let mut raw = abi::cxiverbs_service {
            flags: flag(!enabled, abi::CXIVERBS_SERVICE_DISABLED)
                | flag(self.shares_vnis, abi::CXIVERBS_SERVICE_SHARE_VNIS)
                | flag(self.held, abi::CXIVERBS_SERVICE_HELD)
                | flag(self.exclusive, abi::CXIVERBS_SERVICE_EXCLUSIVE)
                | (self.none_of * abi::CXIVERBS_SERVICE_NONE_OF),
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

    /// Returns its limit on the resource at `index`, if it has one.
    pub fn limit(&self, index: usize) -> Option<u32> {
        Some(self.limits[index]).filter(|&limit| limit != 0 || self.none_of & (1 << index) != 0)
    }

    /// Converts from the ABI structure.
    fn from_abi(raw: &abi::cxiverbs_service) -> Self {
        let ranges = raw.ranges.iter().take(raw.num_ranges as usize);
        let members = raw.members.iter().take(raw.num_members as usize);
        let classes = TrafficClass::value_variants().iter().copied();
        Self {
            vnis: VniList::new(ranges.flat_map(|range| range.first..=range.last)),
            members: members.map(Member::from_abi).collect(),
            classes: classes
                .filter(|class| raw.traffic_classes & class.bit() != 0)
                .collect(),
            limits: raw.limits,
            shares_vnis: raw.flags & abi::CXIVERBS_SERVICE_SHARE_VNIS != 0,
            held: raw.flags & abi::CXIVERBS_SERVICE_HELD != 0,
            exclusive: raw.flags & abi::CXIVERBS_SERVICE_EXCLUSIVE != 0,
            none_of: raw.flags / abi::CXIVERBS_SERVICE_NONE_OF,
        }
    }
}

/// Copies `items` into a fixed array of the ABI and returns their number, unless they do not fit.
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

/// A service that exists on one NIC: its id, its specification and what it has in use.
#[derive(Debug)]
pub struct Service {
    pub device: String,
    pub id: u32,
    pub spec: ServiceSpec,
    pub enabled: bool,
    pub holders: u32,
    pub used: ResourceCounts,
    /// An older driver has none.
    pub counters: Option<Counters>,
}

/// What a service's jobs have sent and received, and how often they were refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub tx_bytes: u64,
    pub rx_bytes: u64,
    pub device_refusals: u64,
    pub driver_refusals: u64,
}

impl Counters {
    /// Returns the refusals of the device and of the driver together.
    pub fn refusals(self) -> u64 {
        self.device_refusals.saturating_add(self.driver_refusals)
    }

    /// Returns each count with its name.
    pub fn named(self) -> [(&'static str, u64); 5] {
        [
            ("tx_bytes", self.tx_bytes),
            ("rx_bytes", self.rx_bytes),
            ("refusals", self.refusals()),
            ("device_refusals", self.device_refusals),
            ("driver_refusals", self.driver_refusals),
        ]
    }
}

impl Service {
    /// Converts the kernel's answer to a query on the NIC called `device`.
    pub fn from_abi(device: &str, report: &Report) -> Self {
        let (raw, status) = (&report.service, &report.status);
        Self {
            device: device.to_owned(),
            id: status.id,
            spec: ServiceSpec::from_abi(raw),
            enabled: raw.flags & abi::CXIVERBS_SERVICE_DISABLED == 0,
            holders: status.holders,
            used: status.used,
            counters: report.counters.map(|counters| Counters {
                tx_bytes: counters.tx_bytes,
                rx_bytes: counters.rx_bytes,
                device_refusals: counters.device_refusals,
                driver_refusals: counters.driver_refusals,
            }),
        }
    }

    /// Returns the kind that cxictl prints: `kernel`, `default`, `held` or `persistent`.
    pub fn kind(&self) -> &'static str {
        match self.id {
            abi::CXIVERBS_KERNEL_SERVICE => "kernel",
            abi::CXIVERBS_DEFAULT_SERVICE => "default",
            _ if self.spec.held => "held",
            _ => "persistent",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_survives_the_kernels_form() {
        let mut spec = ServiceSpec {
            vnis: "50,42-44".parse().unwrap(),
            members: [Member::group(7), Member::user(1000)].into(),
            classes: [TrafficClass::BulkData, TrafficClass::BestEffort].into(),
            held: true,
            ..Default::default()
        };
        spec.limits[6] = 9;
        let raw = spec.to_abi(false).unwrap();
        assert_eq!((raw.flags, raw.traffic_classes), (0b101, 0b101));
        assert_eq!(
            (raw.num_ranges, raw.ranges[0].first, raw.ranges[1].last),
            (2, 50, 44)
        );
        assert_eq!(ServiceSpec::from_abi(&raw), spec);
    }

    #[test]
    fn a_limit_of_zero_is_not_no_limit() {
        let spec = ServiceSpec {
            none_of: 1 << 9,
            ..Default::default()
        };
        let spec = ServiceSpec::from_abi(&spec.to_abi(true).unwrap());
        assert_eq!([spec.limit(8), spec.limit(9)], [None, Some(0)]);
    }

    #[test]
    fn one_range_too_many_is_refused() {
        let spec = |count: u16| ServiceSpec {
            vnis: VniList::new((1..=count).map(|n| 2 * n)),
            ..Default::default()
        };
        assert!(spec(32).to_abi(true).is_ok());
        assert_eq!(
            spec(33).to_abi(true).unwrap_err().to_string(),
            "a service has at most 32 ranges of VNIs, and this one would have 33"
        );
    }
}
