// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A switch's forwarding tables and settings.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::trap::SwitchTraps;
use super::PortId;
use crate::proto::mad::attribute::PortInfo;
use crate::proto::mad::m_key::MKey;
use crate::proto::mad::performance::CounterBaselines;
use crate::proto::mad::settings::{PortSettings, SlToVl, DEFAULT_SL_TO_VL};
use crate::proto::mad::FIRST_MULTICAST_LID;

/// The number of unicast LIDs, which is also the first multicast LID.
pub(super) const UNICAST_LIDS: usize = FIRST_MULTICAST_LID as usize;
/// The number of multicast LIDs that a switch can forward.
pub(super) const MULTICAST_LIDS: usize = 1024;
/// The linear table's entry for a LID that leads nowhere.
pub(super) const NO_PORT: u8 = 0xff;
/// Both lifetime limits until a manager sets them, as OpenSM does by default: about a second.
const DEFAULT_LIFE_TIME: u8 = 18;

/// A set of a switch's ports: 16 to a word, as the multicast forwarding table has them.
pub(super) type PortMask = [u16; 16];

/// A switch. Its tables take memory only as far as they have been written.
pub(super) struct Switch {
    /// Its port 0, which has its LID and its agents. Its external ports follow.
    pub port0: PortId,
    /// The number of its external ports.
    pub ports: u8,
    /// The port of each unicast LID.
    pub linear: Vec<u8>,
    /// The highest entry of `linear` that is in use.
    pub linear_top: u16,
    /// The ports of each multicast LID, counting from the first.
    pub multicast: HashMap<usize, PortMask>,
    /// With static LIDs, the ports of every multicast LID.
    pub flood: PortMask,
    /// The SL-to-VL tables, by input port and then output port.
    sl_to_vl: Vec<Vec<SlToVl>>,
    pub life_time: u8,
    pub port_state_change: bool,
    pub m_key: MKey,
    /// By port, from 0.
    pub settings: Vec<PortSettings>,
    pub baselines: HashMap<u8, Box<CounterBaselines>>,
    pub traps: SwitchTraps,
}

impl Switch {
    /// Creates a switch as it is when it is turned on.
    pub fn new(port0: PortId, ports: u8) -> Self {
        let mut settings = PortSettings::default();
        settings.set(&PortInfo {
            head_of_queue_life: DEFAULT_LIFE_TIME,
            ..settings.info()
        });
        Self {
            port0,
            ports,
            linear: Vec::new(),
            linear_top: 0,
            multicast: HashMap::new(),
            flood: PortMask::default(),
            sl_to_vl: Vec::new(),
            life_time: DEFAULT_LIFE_TIME,
            port_state_change: false,
            m_key: MKey::default(),
            settings: vec![settings; usize::from(ports) + 1],
            baselines: HashMap::new(),
            traps: SwitchTraps::default(),
        }
    }

    /// Returns the ids of its ports, with port 0.
    pub fn all_ports(&self) -> RangeInclusive<PortId> {
        self.port0..=self.port0 + usize::from(self.ports)
    }

    /// Returns the id of the external port with this number, if it has one.
    #[inline]
    pub fn external_port(&self, number: u8) -> Option<PortId> {
        let exists = (1..=self.ports).contains(&number);
        exists.then(|| self.port0 + usize::from(number))
    }

    /// Returns the external port that the linear forwarding table gives for `lid`.
    #[inline]
    pub fn lookup(&self, lid: u16) -> Option<PortId> {
        let entry = self.linear.get(usize::from(lid));
        self.external_port(*entry.filter(|_| lid <= self.linear_top)?)
    }

    /// Returns the SL-to-VL table for packets from one of its ports to another.
    #[inline]
    pub fn sl_to_vl(&self, input: PortId, output: PortId) -> &SlToVl {
        let row = self.sl_to_vl.get(input - self.port0);
        row.and_then(|row| row.get(output - self.port0))
            .unwrap_or(&DEFAULT_SL_TO_VL)
    }

    /// Replaces the SL-to-VL table for packets from one of its ports to another.
    pub fn set_sl_to_vl(&mut self, input: PortId, output: PortId, table: SlToVl) {
        if table != *self.sl_to_vl(input, output) {
            let ports = usize::from(self.ports) + 1;
            self.sl_to_vl.resize(ports, Vec::new());
            let row = &mut self.sl_to_vl[input - self.port0];
            row.resize(ports, DEFAULT_SL_TO_VL);
            row[output - self.port0] = table;
        }
    }
}
