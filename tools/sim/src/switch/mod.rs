// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The InfiniBand switch and the links to it.
//!
//! NIC `n` is cabled to the switch's port `n + 1`. The fabric asks the switch where a data
//! packet leads, and hands it the management packets that it must act on or change.

mod agent;
mod counters;
mod forward;
mod link;
mod management;
mod trap;

use std::collections::VecDeque;

use crate::proto::mad::Mad;
use agent::Agent;
pub use counters::Traffic;
use forward::ForwardingTables;
pub use link::Port;
pub(crate) use link::{pkeys_match, FULL_MEMBER};
use trap::TrapState;

/// The greatest number of NICs.
pub const MAX_NICS: usize = 64;

/// The switch's GUID: a locally administered EUI-64, with "CXI" in its upper half.
pub const SWITCH_GUID: u64 = 0x0243_5849_0000_0000;

/// A management datagram (MAD) with the addresses from its packet headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MadPacket {
    /// The NIC that sends it or, in [`SwitchEvent::Deliver`], receives it.
    pub nic: usize,
    /// The source LID.
    pub slid: u16,
    /// The destination LID.
    pub dlid: u16,
    /// The service level.
    pub sl: u8,
    /// The partition key.
    pub pkey: u16,
    /// The sending QP.
    pub source_qp: u32,
    /// The receiving QP.
    pub dest_qp: u32,
    /// The payload.
    pub mad: Mad,
}

/// What the switch has for a NIC: a change of its port's state, or a MAD.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a packet")]
pub enum SwitchEvent {
    /// This NIC's port has changed its state, other than at its own request.
    PortChanged(usize),
    /// A packet has arrived.
    Deliver(MadPacket),
}

/// The switch, with both ends of each of its links.
pub struct Switch {
    ports: Vec<Port>,
    tables: ForwardingTables,
    static_lids: bool,
    lid: u16,
    agent: Agent,
    trap: TrapState,
    events: VecDeque<SwitchEvent>,
}

impl Switch {
    /// Creates a switch whose links are all down.
    ///
    /// With `static_lids` it needs no subnet manager: NIC `n` has LID `n + 1`, a link that comes up
    /// is active, and multicast floods.
    ///
    /// # Panics
    ///
    /// If `nics` exceeds [`MAX_NICS`].
    pub fn new(nics: usize, static_lids: bool) -> Self {
        assert!(nics <= MAX_NICS, "the switch has at most {MAX_NICS} ports");
        let mut switch = Self {
            ports: vec![Port::default(); nics],
            tables: ForwardingTables::new(if static_lids { nics } else { 0 }),
            static_lids,
            lid: if static_lids { nics as u16 + 1 } else { 0 },
            agent: Agent::new(nics),
            trap: TrapState::default(),
            events: VecDeque::new(),
        };
        (0..nics).for_each(|nic| switch.reset_port(nic, false));
        switch
    }

    /// Returns the number of NICs.
    pub fn nics(&self) -> usize {
        self.ports.len()
    }

    /// Returns a NIC's node GUID. Its port's is the next number.
    pub fn node_guid(&self, nic: usize) -> u64 {
        SWITCH_GUID | ((nic as u64 + 1) << 8)
    }

    /// Returns a NIC's port.
    #[inline]
    pub fn port(&self, nic: usize) -> &Port {
        &self.ports[nic]
    }

    /// Returns a NIC's port, to change its tables and counters.
    #[inline]
    pub fn port_mut(&mut self, nic: usize) -> &mut Port {
        &mut self.ports[nic]
    }

    /// Whether `lid` is the switch's own.
    #[inline]
    pub fn owns_lid(&self, lid: u16) -> bool {
        lid == self.lid && lid != 0
    }

    /// Returns the switch's LID, or 0.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// Returns the LID of the subnet manager that last configured the switch, or 0.
    pub fn sm_lid(&self) -> u16 {
        self.agent.settings[0].info().sm_lid
    }

    /// Removes and returns the oldest port change or MAD that the switch has for a NIC.
    #[inline]
    pub fn next_event(&mut self) -> Option<SwitchEvent> {
        self.events.pop_front()
    }
}
