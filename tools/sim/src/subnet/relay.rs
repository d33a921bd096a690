// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Where a packet goes next: by which port and on which virtual lane, or why it is discarded.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::port::map_level;
use super::switch::{Switch, UNICAST_LIDS};
use super::{Owner, Port, PortId, Subnet, FULL_MEMBER};
use crate::packet::{Header, MANAGEMENT_VL};
use crate::proto::mad::PERMISSIVE_LID;

/// One virtual lane out of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lane {
    /// The sending port.
    pub port: PortId,
    /// The virtual lane.
    pub vl: u8,
}

/// What becomes of a unicast packet that has arrived at a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relay {
    /// A switch sends it on.
    Forward(Lane),
    /// It goes no further: the port is an adapter's, or the packet is for the switch itself.
    Arrived,
    /// A switch discards it.
    Discard(Discard),
}

/// Why a switch discards a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// Its table has no port for the destination.
    NoRoute,
    /// Its table leads back out of the same port, or the packet has been round a loop.
    Looping,
    /// The service level is mapped to no data lane.
    NoLane,
    /// This port, by which it would leave, is not active.
    Inactive(PortId),
    /// The port by which it came is not in its partition.
    InboundPartition,
    /// This port, by which it would leave, is not in its partition.
    OutboundPartition(PortId),
}

impl fmt::Display for Discard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoRoute => "there is no route",
            Self::Looping => "its route is a loop",
            Self::NoLane => "its service level has no lane",
            Self::Inactive(_) => "its route leads to a port that is not active",
            Self::InboundPartition => "it came by a port that is not in its partition",
            Self::OutboundPartition(_) => "its route leads to a port that is not in its partition",
        })
    }
}

/// How long a packet may wait to leave a switch's port, in nanoseconds. `None` is for ever.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetimes {
    /// In the switch: SwitchInfo's LifeTimeValue.
    pub in_switch: Option<u64>,
    /// At the head of its queue: PortInfo's HOQLife.
    pub at_head: Option<u64>,
    /// How many discards in a row for the second limit stall the lane. With 0, none do.
    pub stall_count: u8,
}

/// Whether a switch's port takes a P_Key from its link. A limited member may not send as a full one.
fn admits_pkey(port: &Port, pkey: u16) -> bool {
    pkey & !FULL_MEMBER != 0
        && (port.pkeys.iter()).any(|&own| own == pkey || own == pkey | FULL_MEMBER)
}

impl Subnet {
    /// Returns the lane on which a packet leaves an adapter's port, or `None` if the port's state or
    /// its SL-to-VL table discards it.
    #[inline(always)]
    pub fn first_lane(&self, port: PortId, header: &Header) -> Option<Lane> {
        let (from, smp) = (&self.ports[port], header.is_smp());
        let vl = match smp {
            true => MANAGEMENT_VL,
            false => map_level(&from.sl_to_vl, header.sl)?,
        };
        from.carries(smp).then_some(Lane { port, vl })
    }

    /// Returns the most links that a packet can cross without passing a switch twice.
    #[inline]
    pub fn max_hops(&self) -> usize {
        self.switches.len() + 1
    }

    /// Decides what becomes of a unicast packet that has arrived at `input`.
    #[inline(always)]
    pub fn relay(&self, input: PortId, header: &Header) -> Relay {
        let Some(switch) = self.switch_of(input) else {
            return Relay::Arrived;
        };
        if !self.passes_inbound(input, header) {
            return Relay::Discard(Discard::InboundPartition);
        }
        if self.ports[switch.port0].info.has_lid(header.dlid) || header.dlid == PERMISSIVE_LID {
            return Relay::Arrived;
        }
        let lane = match switch.lookup(header.dlid) {
            None => Err(Discard::NoRoute),
            // An SMP may turn back: the manager sends one to its own switch, to go on from there.
            Some(output) if output == input && !header.is_smp() => Err(Discard::Looping),
            Some(output) => self.output_lane(switch, input, output, header),
        };
        lane.map_or_else(Relay::Discard, Relay::Forward)
    }

    /// Decides what becomes of each copy of a multicast packet that has arrived at a switch's port.
    /// Ports that are not active get no copy.
    pub fn relay_multicast(&self, input: PortId, header: &Header) -> Vec<Result<Lane, Discard>> {
        let Some(switch) = self.switch_of(input) else {
            return Vec::new();
        };
        if !self.passes_inbound(input, header) {
            return vec![Err(Discard::InboundPartition)];
        }
        let members = match self.static_lids {
            true => Some(&switch.flood),
            false => usize::from(header.dlid)
                .checked_sub(UNICAST_LIDS)
                .and_then(|group| switch.multicast.get(&group)),
        };
        let is_member = |&number: &u8| {
            members.is_some_and(|it| (it[usize::from(number / 16)] >> (number % 16)) & 1 != 0)
        };
        (1..=switch.ports)
            .filter(is_member)
            .filter_map(|number| switch.external_port(number))
            .filter(|&output| output != input && self.ports[output].carries_data)
            .map(|output| self.output_lane(switch, input, output, header))
            .collect()
    }

    /// Whether a switch's port lets a packet in, as far as its partition goes.
    #[inline]
    fn passes_inbound(&self, input: PortId, header: &Header) -> bool {
        let port = &self.ports[input];
        !port.enforce_inbound || header.is_smp() || admits_pkey(port, header.pkey)
    }

    /// Returns the lane on which a packet from `input` leaves a switch by `output`.
    #[inline(always)]
    fn output_lane(
        &self,
        switch: &Switch,
        input: PortId,
        output: PortId,
        header: &Header,
    ) -> Result<Lane, Discard> {
        let (port, smp) = (&self.ports[output], header.is_smp());
        if !port.carries(smp) {
            return Err(Discard::Inactive(output));
        }
        let vl = if smp {
            MANAGEMENT_VL
        } else if port.enforce_outbound && port.matching_pkey(header.pkey).is_none() {
            return Err(Discard::OutboundPartition(output));
        } else {
            map_level(switch.sl_to_vl(input, output), header.sl).ok_or(Discard::NoLane)?
        };
        Ok(Lane { port: output, vl })
    }

    /// Counts `packets` that a switch has discarded after they arrived at `input`, and queues any
    /// trap.
    #[cold]
    pub fn count_discard(&mut self, input: PortId, header: &Header, why: Discard, packets: u64) {
        if header.is_smp() {
            self.ports[input].counters.vl15_dropped += packets;
            return;
        }
        let no_way = matches!(why, Discard::NoRoute | Discard::Inactive(_));
        // The built-in switch has such a packet counted by its sender, where programs look for it.
        if let Some(sender) = self.peer(input).filter(|_| self.built_in && no_way) {
            self.ports[sender].counters.xmit_discards += packets;
            return;
        }
        let id = match why {
            Discard::Inactive(output) | Discard::OutboundPartition(output) => output,
            _ => input,
        };
        let port = &mut self.ports[id];
        let counters = &mut port.switch_counters;
        *match why {
            Discard::NoRoute => &mut counters.dlid_mapping_errors,
            Discard::Looping => &mut counters.looping_errors,
            Discard::NoLane => &mut counters.vl_mapping_errors,
            Discard::Inactive(_) => &mut counters.inactive_discards,
            Discard::InboundPartition => &mut counters.rcv_constraint_errors,
            Discard::OutboundPartition(_) => &mut counters.xmit_constraint_errors,
        } += packets;
        match why {
            Discard::Inactive(_) => port.counters.xmit_discards += packets,
            Discard::InboundPartition | Discard::OutboundPartition(_) => {
                self.raise_pkey_trap(id, header)
            }
            _ => {}
        }
    }

    /// Returns the limits on how long a packet may wait to leave a port.
    pub fn lifetimes(&self, port: PortId) -> Lifetimes {
        let Owner::Switch(index) = self.ports[port].owner else {
            return Lifetimes::default();
        };
        let switch = &self.switches[index];
        let info = switch.settings[port - switch.port0].info();
        // Each is 4.096 µs times a power of two, and above 19 there is none.
        let limit = |exponent: u8| (exponent <= 19).then(|| 4096 << exponent);
        Lifetimes {
            in_switch: limit(switch.life_time),
            at_head: limit(info.head_of_queue_life),
            stall_count: info.vl_stall_count,
        }
    }
}
