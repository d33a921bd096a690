// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The forwarding tables.

use super::Switch;
use crate::proto::mad;
use crate::proto::port::PortState;

/// The number of unicast LIDs, which is also the first multicast LID.
pub(super) const UNICAST_LIDS: usize = mad::FIRST_MULTICAST_LID as usize;
/// The number of multicast LIDs that the switch can forward.
pub(super) const MULTICAST_LIDS: usize = 1024;
/// The linear table's entry for a LID that leads nowhere.
const NO_PORT: u8 = 0xff;

/// The switch's linear (unicast) and multicast forwarding tables.
pub(super) struct ForwardingTables {
    /// The port of each unicast LID.
    pub linear: Vec<u8>,
    /// The highest entry of `linear` that is in use.
    pub linear_top: u16,
    /// The ports of each multicast LID, port 0 in bit 0.
    pub multicast: Vec<u128>,
}

impl ForwardingTables {
    /// Creates tables in which each LID from 1 to `lids` leads to the port of that number.
    pub fn new(lids: usize) -> Self {
        let mut linear = vec![NO_PORT; UNICAST_LIDS];
        (1..=lids).for_each(|lid| linear[lid] = lid as u8);
        Self {
            linear,
            linear_top: lids as u16,
            multicast: vec![0; MULTICAST_LIDS],
        }
    }

    /// Returns the number of the NIC that the unicast table gives for `lid`. It may not exist.
    #[inline]
    pub fn lookup(&self, lid: u16) -> Option<usize> {
        let port = self
            .linear
            .get(usize::from(lid))
            .filter(|_| lid <= self.linear_top)?;
        usize::from(*port).checked_sub(1)
    }
}

impl Switch {
    /// Returns the NIC that data from NIC `from` to `dlid` reaches, if both links are active.
    #[inline]
    pub fn route(&self, from: usize, dlid: u16) -> Option<usize> {
        let source = self.ports.get(from)?;
        if dlid == source.info.lid {
            return (source.info.state == PortState::Active && dlid != 0).then_some(from);
        }
        let owns = |port: &super::Port| dlid >> port.info.lmc == port.info.lid >> port.info.lmc;
        let by_lmc = || self.ports.iter().position(|it| it.info.lmc > 0 && owns(it));
        let to = self.tables.lookup(dlid).or_else(by_lmc)?;
        let target = self.ports.get(to)?;
        (owns(target) && source.carries_data() && target.carries_data()).then_some(to)
    }

    /// Returns the other NICs that data from `from` to `mlid` reaches, NIC 0 in bit 0.
    pub fn route_multicast(&self, from: usize, mlid: u16) -> u64 {
        let Some(index) = usize::from(mlid).checked_sub(UNICAST_LIDS) else {
            return 0;
        };
        if !self.ports[from].carries_data() {
            return 0;
        }
        let members = match self.tables.multicast.get(index) {
            _ if self.static_lids => u64::MAX,
            Some(ports) => (ports >> 1) as u64,
            None => 0,
        };
        let reached = self
            .ports
            .iter()
            .enumerate()
            .filter(|(_, port)| port.carries_data());
        reached.fold(0, |set, (nic, _)| set | (1 << nic)) & members & !(1 << from)
    }
}
