// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What every port's agent keeps for the subnet manager, and the rules of a PortInfo Set.
//!
//! The VL arbitration tables are kept and reported, but a link serves its lanes in order of arrival.

use super::attribute::{NodeInfo, PortInfo};
use super::{require, Header, Status, FIRST_MULTICAST_LID, VERSION};
use crate::proto::layout::Attribute;
use crate::proto::port::{NodeIdentity, PhysState, PortState, PKEYS};
use crate::proto::regs::VERSION_MAJOR;

const MTU_4096: u8 = 5;
const VL0_TO_7: u8 = 4;
const ARBITRATION_ENTRIES: u8 = 8;
/// An agent's RespTimeValue, as 4.096 µs times this power of two: about a second, since an emulated
/// CPU can be that slow.
pub(super) const RESPONSE_TIME: u8 = 18;

/// An SL-to-VL table, two entries to a byte.
pub type SlToVl = [u8; 8];
/// The table before any is set.
pub const DEFAULT_SL_TO_VL: SlToVl = [0x01, 0x23, 0x45, 0x67, 0x01, 0x23, 0x45, 0x67];

/// A P_Key table that holds only full membership of the default partition.
pub const DEFAULT_PKEYS: [u16; PKEYS] = {
    let mut pkeys = [0; PKEYS];
    pkeys[0] = 0xffff;
    pkeys
};

/// Returns the port that a PortInfo request names. The top bit says that the SM knows extended
/// speeds.
pub fn port_number(request: &Header) -> u32 {
    request.modifier & 0x7fff_ffff
}

/// Returns the part of a node's NodeInfo that depends neither on its type nor on the port asked.
pub fn node_info(node_guid: u64, identity: &NodeIdentity) -> NodeInfo {
    NodeInfo {
        base_version: VERSION,
        class_version: VERSION,
        ports: identity.ports,
        system_image_guid: identity.system_guid,
        node_guid,
        partition_cap: PKEYS as u16,
        device_id: identity.device_id,
        revision: VERSION_MAJOR.into(),
        vendor_id: identity.vendor_id,
        ..NodeInfo::default()
    }
}

/// Answers a Get or Set of an attribute that needs no validation, such as the SL-to-VL table.
pub fn serve_table(table: &mut impl Attribute, request: &Header, input: &[u8], output: &mut [u8]) {
    if request.is_set() {
        *table = Attribute::decode(input);
    }
    table.encode(output);
}

/// The changes of logical and physical port state that a Set of PortInfo asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The logical state to enter.
    pub state: Option<PortState>,
    /// The physical state to enter.
    pub phys_state: Option<PhysState>,
}

impl Transition {
    /// Returns the state changes that the Set `new` asks of a port in `state`, if they are valid.
    pub fn new(new: &PortInfo, state: PortState) -> Result<Self, Status> {
        let transition = Self {
            state: PortState::from_raw(new.state),
            phys_state: PhysState::from_raw(new.phys_state).filter(|&to| to != PhysState::LinkUp),
        };
        require(
            new.state == 0
                || transition
                    .state
                    .is_some_and(|to| is_valid_transition(state, to)),
        )?;
        require(new.phys_state == 0 || transition.phys_state.is_some())?;
        require(new.phys_state == 0 || matches!(transition.state, None | Some(PortState::Down)))?;
        Ok(transition)
    }

    /// Whether these state changes take the link down.
    pub fn drops_link(&self) -> bool {
        self.phys_state.is_some() || self.state == Some(PortState::Down)
    }
}

/// Whether the subnet manager may move a port from one logical state to another.
pub fn is_valid_transition(from: PortState, to: PortState) -> bool {
    use PortState::{Active, Armed, Down, Init};
    matches!((from, to), (_, Down) | (Init, Armed) | (Armed, Active))
}

/// Checks the LIDs in a Set of PortInfo: they are unicast LIDs, and the port's is a multiple of
/// their number, which is 1 unless `takes_lmc`.
pub fn check_addresses(new: &PortInfo, takes_lmc: bool) -> Result<(), Status> {
    require(new.lid < FIRST_MULTICAST_LID && new.sm_lid < FIRST_MULTICAST_LID)?;
    require(new.lmc == 0 || (takes_lmc && new.lid.trailing_zeros() >= new.lmc.into()))
}

/// The PortInfo fields and VL arbitration tables that an agent stores for the subnet manager.
#[derive(Clone, Debug)]
pub struct PortSettings {
    info: PortInfo,
    /// The low-priority table, then the high-priority one.
    arbitration: [[u16; ARBITRATION_ENTRIES as usize]; 2],
}

impl Default for PortSettings {
    fn default() -> Self {
        let info = PortInfo {
            link_down_default: PhysState::Polling as u8,
            neighbor_mtu: MTU_4096,
            mtu_cap: MTU_4096,
            vl_cap: VL0_TO_7,
            operational_vls: VL0_TO_7,
            vl_arbitration_high_cap: ARBITRATION_ENTRIES,
            vl_arbitration_low_cap: ARBITRATION_ENTRIES,
            response_time: RESPONSE_TIME,
            ..PortInfo::default()
        };
        Self {
            info,
            arbitration: Default::default(),
        }
    }
}

impl PortSettings {
    /// Returns a PortInfo that holds the settings, and zero for the port's addresses and link.
    pub fn info(&self) -> PortInfo {
        self.info
    }

    /// Checks that the MTU, the VLs and the default state in a Set of PortInfo are supported.
    pub fn check(new: &PortInfo) -> Result<(), Status> {
        require(new.link_down_default == 0 || new.link_down_default == PhysState::Polling as u8)?;
        require(matches!(new.neighbor_mtu, 1..=MTU_4096) && new.operational_vls <= VL0_TO_7)
    }

    /// Stores the settings from a Set of PortInfo that has been checked.
    pub fn set(&mut self, new: &PortInfo) {
        self.info = PortInfo {
            sm_lid: new.sm_lid,
            sm_sl: new.sm_sl,
            neighbor_mtu: new.neighbor_mtu,
            vl_high_limit: new.vl_high_limit,
            vl_stall_count: new.vl_stall_count,
            head_of_queue_life: new.head_of_queue_life,
            subnet_timeout: new.subnet_timeout,
            local_phys_errors: new.local_phys_errors,
            overrun_errors: new.overrun_errors,
            ..self.info
        };
        if new.operational_vls != 0 {
            self.info.operational_vls = new.operational_vls;
        }
    }

    /// Answers a Get or Set of the VL arbitration table.
    pub fn serve_arbitration(
        &mut self,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        let [low, high] = &mut self.arbitration;
        let table = match request.modifier >> 16 {
            1 => low,
            3 => high,
            _ => return Err(Status::BadValue),
        };
        serve_table(table, request, input, output);
        Ok(())
    }
}
