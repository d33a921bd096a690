// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A port of an adapter or a switch.

use super::PortId;
use crate::link::Direction;
use crate::packet::{Header, DATA_VLS};
use crate::proto::mad::performance::SwitchCounters;
use crate::proto::mad::settings::SlToVl;
use crate::proto::port::{
    LinkInfo, PortCounters, PortInfo, PortState, SlCounters, Violation, GUIDS, PKEYS,
    SERVICE_LEVELS,
};
use crate::topology::NodePort;

/// The link-local subnet prefix.
pub(super) const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;

/// The bit of a P_Key that makes its holder a full member of the partition.
pub(crate) const FULL_MEMBER: u16 = 0x8000;

/// Whether two P_Keys match: they name the same partition, and at least one is a full member.
#[inline]
pub(crate) fn pkeys_match(a: u16, b: u16) -> bool {
    let partition = a & !FULL_MEMBER;
    partition != 0 && partition == b & !FULL_MEMBER && (a | b) & FULL_MEMBER != 0
}

/// Returns the virtual lane that a table gives a service level, if that is a lane for data.
#[inline]
pub(super) fn map_level(table: &SlToVl, sl: u8) -> Option<u8> {
    let pair = table[usize::from(sl / 2) % table.len()];
    Some(if sl % 2 == 0 { pair >> 4 } else { pair & 0xf }).filter(|&vl| vl < DATA_VLS)
}

/// What takes the packets that arrive at a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    /// The NIC whose number is the port's id.
    #[default]
    Nic,
    /// The passive agent with this index.
    Passive(usize),
    /// The switch with this index.
    Switch(usize),
}

/// The end of a cable that is in a port.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    /// The cable's index in the topology.
    pub index: usize,
    /// The direction of the packets that the port sends.
    pub direction: Direction,
    /// The port at the other end.
    pub peer: PortId,
}

/// A port. A switch's port 0 has the switch's address, and no cable.
#[derive(Clone, Debug, Default)]
pub struct Port {
    /// Its node and its number.
    pub place: NodePort,
    /// What it is part of.
    pub owner: Owner,
    /// The host that runs it, if that is another. This is then a copy, of some of its state.
    pub host: Option<usize>,
    /// Its cable, whether or not that is plugged in.
    pub cable: Option<Attachment>,
    /// Its address and states.
    pub info: PortInfo,
    /// Its link's widths and speeds.
    pub link: LinkInfo,
    /// Its P_Key table.
    pub pkeys: [u16; PKEYS],
    /// Its GUID table. Entry 0 is its own.
    pub guids: [u64; GUIDS],
    /// Its counters.
    pub counters: PortCounters,
    /// Those that only a switch's port has.
    pub switch_counters: SwitchCounters,
    /// Those of each service level.
    pub levels: [SlCounters; SERVICE_LEVELS],
    /// An adapter's SL-to-VL table.
    pub(super) sl_to_vl: SlToVl,
    /// Whether a switch checks the P_Keys of the packets that the port receives, and sends.
    pub(super) enforce_inbound: bool,
    pub(super) enforce_outbound: bool,
    /// The first wrong key that an adapter's agent has yet to read.
    pub(super) violation: Violation,
    /// Whether the states of both ends of its link let data cross.
    pub(super) carries_data: bool,
    pub(super) powered: bool,
}

impl Port {
    /// Whether it has power. A NIC has while a guest is attached to it.
    pub fn is_powered(&self) -> bool {
        self.powered
    }

    /// Returns entry `index` of the port's GID table. An empty entry has a GUID of 0.
    #[inline]
    pub(crate) fn gid(&self, index: u8) -> [u8; 16] {
        let guid = self.guids.get(usize::from(index)).map_or(0, |guid| *guid);
        ((u128::from(self.info.gid_prefix) << 64) | u128::from(guid)).to_be_bytes()
    }

    /// Whether a GID is one of its GUIDs, after its subnet's prefix or the link-local one.
    pub(crate) fn has_gid(&self, gid: [u8; 16]) -> bool {
        let gid = u128::from_be_bytes(gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.info.gid_prefix, DEFAULT_GID_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    /// Returns the first entry of its P_Key table that matches `pkey`.
    pub(super) fn matching_pkey(&self, pkey: u16) -> Option<u16> {
        (self.pkeys.iter().copied()).find(|&own| pkeys_match(own, pkey))
    }

    /// Whether the link's state lets a packet cross. An SMP needs only a link that is up.
    #[inline]
    pub fn carries(&self, smp: bool) -> bool {
        self.carries_data || (smp && self.is_up())
    }

    /// Whether the link is up: the port is in any state but `Down`.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.info.state != PortState::Down
    }

    /// Counts a packet that an adapter has refused for its Q_Key, or else for its P_Key. Says
    /// whether it is the first since the agent last looked, and so has been recorded for a trap.
    pub(crate) fn record_violation(&mut self, header: &Header, is_qkey: bool) -> bool {
        match is_qkey {
            true => self.counters.qkey_violations += 1,
            false => self.counters.pkey_violations += 1,
        }
        if self.violation.valid {
            return false;
        }
        let grh = header.grh.unwrap_or_default();
        self.violation = Violation {
            valid: true,
            is_qkey,
            sl: header.sl,
            source_qp: header.source_qp,
            key: match is_qkey {
                true => header.qkey,
                false => header.pkey.into(),
            },
            slid: header.slid,
            dlid: header.dlid,
            dest_qp: header.dest_qp,
            sgid: grh.sgid,
            dgid: grh.dgid,
        };
        true
    }
}
