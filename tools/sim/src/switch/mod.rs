// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The InfiniBand switch and the links to it.
//!
//! NIC `n` is cabled to the switch's port `n + 1`. Data never passes through here: a NIC asks where
//! a LID leads, copies the data itself, and reports how much it was. Management packets do.

mod forward;
mod link;

use std::collections::VecDeque;

use forward::Tables;
pub use link::Port;

/// The greatest number of NICs.
pub const MAX_NICS: usize = 64;

/// A locally administered EUI-64, "CXI" in its upper half.
const GUID_BASE: u64 = 0x0243_5849_0000_0000;

/// A management datagram with its headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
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
    pub mad: [u8; 256],
}

/// Something that a NIC must act on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a packet")]
pub enum SwitchEvent {
    /// This NIC's port has changed its state, other than at its own request.
    PortChanged(usize),
    /// A packet has arrived.
    Deliver(Packet),
}

/// The switch, with both ends of each of its links.
pub struct Switch {
    ports: Vec<Port>,
    tables: Tables,
    static_lids: bool,
    lid: u16,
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
            tables: Tables::new(if static_lids { nics } else { 0 }),
            static_lids,
            lid: if static_lids { nics as u16 + 1 } else { 0 },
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
        GUID_BASE | (nic as u64 + 1) << 8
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

    /// Takes a packet from a QP0, or a datagram for the switch's own LID.
    pub fn submit(&mut self, packet: Packet, _now: u64) {
        if let Some(nic) = self.route(packet.nic, packet.dlid) {
            self.events
                .push_back(SwitchEvent::Deliver(Packet { nic, ..packet }));
        }
    }

    /// Records a management packet that the NICs deliver themselves.
    pub fn capture(&mut self, _packet: &Packet, _now: u64) {}

    /// Returns the oldest event that no NIC has acted on.
    #[inline]
    pub fn next_event(&mut self) -> Option<SwitchEvent> {
        self.events.pop_front()
    }

    /// Does what is due, and returns when something next will be.
    pub fn tick(&mut self, _now: u64) -> Option<u64> {
        None
    }
}
