// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The subnet as it is now, in the form in which it is printed and drawn.

use super::{PortId, Subnet};
use crate::topology::{Cable, CableState, Snapshot, Speed, Width};

impl Subnet {
    /// Returns a port's cable, with the width and speed that it has trained to, and its state.
    pub fn cable_state(&self, id: PortId) -> Option<(Cable, CableState)> {
        let port = &self.ports[id];
        let attachment = port.cable?;
        let cable = self.topology.cables[attachment.index];
        let (up, active) = (port.is_up(), port.link.active);
        let width = (Width::ALL.into_iter()).find(|&it| up && it as u8 == active.widths);
        let speed = (Speed::ALL.into_iter()).find(|&it| up && it as u16 == active.speeds);
        let trained = Cable {
            width: width.unwrap_or(cable.width),
            speed: speed.unwrap_or(cable.speed),
            ..cable
        };
        let impairments = [
            (trained.width != cable.width).then(|| "narrow".to_owned()),
            (trained.speed != cable.speed).then(|| "slow".to_owned()),
        ];
        let state = CableState {
            up,
            impairments: impairments.into_iter().flatten().collect(),
            bytes: [id, attachment.peer]
                .map(|end| self.ports[end].counters.xmit_bytes)
                .iter()
                .sum(),
        };
        Some((trained, state))
    }

    /// Returns the port at the first end of each cable, in the topology's order.
    pub fn cable_ends(&self) -> impl Iterator<Item = PortId> + '_ {
        let cables = self.topology.cables.iter();
        cables.filter_map(|cable| self.find_port(cable.ends[0]))
    }

    /// Returns the subnet's graph, addresses and link states.
    pub fn snapshot(&self) -> Snapshot {
        let mut topology = self.topology.clone();
        let cables;
        (topology.cables, cables) =
            (self.cable_ends().filter_map(|it| self.cable_state(it))).unzip();
        let addressed = self.ports.iter().filter(|port| port.info.lid != 0);
        let switches = self.switches().map(|port0| &self.ports[port0]);
        Snapshot {
            topology,
            cables,
            lids: (addressed.map(|port| (port.place, (port.info.lid, port.info.lmc)))).collect(),
            powered_off: (switches.filter(|it| !it.powered).map(|it| it.place.node)).collect(),
            nics: (self.ports[..self.nics].iter().map(|it| it.place.node)).collect(),
        }
    }
}
