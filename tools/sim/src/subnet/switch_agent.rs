// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A switch's subnet management agent and performance agent.
//!
//! They sit on port 0, which has the switch's LID and M_Key, and no link.

use super::switch::{Switch, MULTICAST_LIDS, NO_PORT, UNICAST_LIDS};
use super::{MadPacket, Owner, PortId, Subnet};
use crate::proto::layout::Attribute;
use crate::proto::mad::attribute::{capability, id, NodeInfo, PortInfo, SwitchInfo};
use crate::proto::mad::performance::{self, Counts};
use crate::proto::mad::settings::{self, serve_table, PortSettings, Transition};
use crate::proto::mad::{class, method, require, respond, Header, Status};
use crate::proto::port::{LinkModes, PKEYS};

/// The entries in a block of the multicast forwarding table.
const MULTICAST_BLOCK: usize = 32;

/// A Get or Set for a switch's agent, and the place for its answer.
struct Call<'a> {
    /// The switch's index.
    switch: usize,
    /// The number of the port by which it came.
    local_port: u8,
    request: &'a Header,
    input: &'a [u8],
    output: &'a mut [u8],
}

impl Switch {
    /// Returns the id of the port with a number from a request, if the switch has that port.
    fn check_port(&self, number: u32) -> Result<PortId, Status> {
        require(number <= self.ports.into()).map(|()| self.port0 + number as usize)
    }

    /// Answers a Get or Set of one block of the linear forwarding table.
    fn serve_linear(&mut self, call: Call) -> Result<(), Status> {
        let (block, size) = (call.request.modifier as usize, call.output.len());
        require(block < UNICAST_LIDS / size)?;
        let range = block * size..(block + 1) * size;
        if call.request.is_set() {
            let len = self.linear.len().max(range.end);
            self.linear.resize(len, NO_PORT);
            self.linear[range.clone()].copy_from_slice(call.input);
        }
        for (entry, lid) in call.output.iter_mut().zip(range) {
            *entry = self.linear.get(lid).copied().unwrap_or(NO_PORT);
        }
        Ok(())
    }

    /// Answers a Get or Set of one block of the multicast forwarding table: 32 LIDs by 16 ports.
    /// The modifier's top four bits say which ports.
    fn serve_multicast(&mut self, call: Call) -> Result<(), Status> {
        let modifier = call.request.modifier as usize;
        let (position, first) = (modifier >> 28, (modifier & 0x1ff) * MULTICAST_BLOCK);
        require(position * 16 <= self.ports.into() && first < MULTICAST_LIDS)?;
        let existing = u16::MAX >> 15usize.saturating_sub(usize::from(self.ports) - position * 16);
        let mut masks = <[u16; MULTICAST_BLOCK]>::decode(call.input);
        for (group, mask) in (first..).zip(&mut masks) {
            if call.request.is_set() && (*mask != 0 || self.multicast.contains_key(&group)) {
                self.multicast.entry(group).or_default()[position] = *mask & existing;
            }
            *mask = self.multicast.get(&group).map_or(0, |it| it[position]);
        }
        masks.encode(call.output);
        Ok(())
    }

    /// Answers a Get or Set of SwitchInfo, for a switch whose ports can `enforce` partitions or not.
    fn serve_switch_info(&mut self, call: Call, enforce: bool) -> Result<(), Status> {
        require(call.request.modifier == 0)?;
        if call.request.is_set() {
            let new = SwitchInfo::decode(call.input);
            require(usize::from(new.linear_top) < UNICAST_LIDS)?;
            self.linear_top = new.linear_top;
            self.life_time = new.life_time;
            self.port_state_change &= !new.port_state_change;
        }
        SwitchInfo {
            linear_cap: UNICAST_LIDS as u16,
            multicast_cap: MULTICAST_LIDS as u16,
            linear_top: self.linear_top,
            life_time: self.life_time,
            port_state_change: self.port_state_change,
            partition_enforcement_cap: if enforce { PKEYS as u16 } else { 0 },
            inbound_enforcement_cap: enforce,
            outbound_enforcement_cap: enforce,
        }
        .encode(call.output);
        Ok(())
    }
}

impl Subnet {
    /// Gives a MAD to the agents of the switch that it has entered by `port`. Returns `None` if they
    /// drop it, and otherwise their response, if it has one.
    pub(super) fn ask_switch_agents(
        &mut self,
        port: PortId,
        packet: &MadPacket,
        now: u64,
    ) -> Option<Option<MadPacket>> {
        let Owner::Switch(index) = self.ports[port].owner else {
            return None;
        };
        let (switch, request) = (&mut self.switches[index], &Header::decode(&packet.mad));
        let pkey = if request.is_smp() {
            (switch.m_key.authorize(request, now)).then_some(packet.pkey)?
        } else {
            let port0 = &mut self.ports[switch.port0];
            let pkey = port0.matching_pkey(packet.pkey);
            port0.counters.pkey_violations += u64::from(pkey.is_none());
            pkey?
        };
        if !request.is_request() {
            let repress = request.method == method::TRAP_REPRESS && !request.response;
            let repress = repress && request.is_smp();
            return repress.then(|| {
                switch.traps.link_state.repress(request);
                None
            });
        }
        let local_port = self.ports[port].place.port;
        let mad = respond(&packet.mad, |input, output| {
            let call = Call {
                switch: index,
                local_port,
                request,
                input,
                output,
            };
            match request.class {
                class::SUBNET | class::DIRECTED => self.serve(call),
                class::PERFORMANCE => self.serve_counters(call),
                _ => Err(Status::BadAttribute),
            }
        });
        Some(Some(packet.response(pkey, mad)))
    }

    /// Answers a performance management request.
    fn serve_counters(&mut self, call: Call) -> Result<(), Status> {
        let switch = &mut self.switches[call.switch];
        performance::serve(call.request, call.input, call.output, |number| {
            let port = &self.ports[switch.check_port(number.into())?];
            let counts = Counts {
                port: port.counters,
                switch: port.switch_counters,
                levels: port.levels,
            };
            Ok((counts, &mut **switch.baselines.entry(number).or_default()))
        })
    }

    /// Answers a Get or Set of a subnet management attribute.
    fn serve(&mut self, call: Call) -> Result<(), Status> {
        let (request, input) = (call.request, call.input);
        let (set, modifier) = (request.is_set(), request.modifier);
        let switch = &mut self.switches[call.switch];
        let port0 = switch.port0;
        match request.attribute {
            id::NODE_DESCRIPTION if !set => {
                require(modifier == 0)?;
                self.node_identity(port0).description().encode(call.output);
            }
            id::NODE_INFO if !set => {
                require(modifier == 0)?;
                NodeInfo {
                    node_type: NodeInfo::SWITCH,
                    port_guid: self.ports[port0].guids[0],
                    local_port: call.local_port,
                    ..settings::node_info(self.node_guid(port0), &self.node_identity(port0))
                }
                .encode(call.output);
            }
            id::GUID_INFO => {
                require(modifier == 0)?;
                [self.ports[port0].guids[0]].encode(call.output);
            }
            id::SWITCH_INFO => switch.serve_switch_info(call, !self.built_in)?,
            id::PORT_INFO => self.serve_port_info(call)?,
            id::MELLANOX_PORT_INFO => {
                let port = switch.check_port(modifier & 0xff)?;
                let (link, node) = (self.ports[port].link, self.node_identity(port0));
                let enabled = link.serve_mellanox(&node, request, input, call.output)?;
                self.enable_modes(port, enabled);
            }
            id::PKEY_TABLE => {
                let port = switch.check_port(modifier >> 16)?;
                require(modifier & 0xffff == 0 && (port == port0 || !self.built_in))?;
                serve_table(&mut self.ports[port].pkeys, request, input, call.output);
            }
            id::SL_TO_VL => {
                let inward = switch.check_port(modifier >> 8)?;
                let outward = switch.check_port(modifier & 0xff)?;
                let mut table = *switch.sl_to_vl(inward, outward);
                serve_table(&mut table, request, input, call.output);
                switch.set_sl_to_vl(inward, outward, table);
            }
            id::VL_ARBITRATION => {
                let port = switch.check_port(modifier & 0xffff)?;
                switch.settings[port - port0].serve_arbitration(request, input, call.output)?;
            }
            id::LINEAR_FORWARDING => {
                switch.serve_linear(call)?;
                if set {
                    self.newly_managed |= self.static_routes.give_up();
                }
            }
            id::MULTICAST_FORWARDING => switch.serve_multicast(call)?,
            _ => return Err(Status::BadAttribute),
        }
        Ok(())
    }

    /// Answers a Get or Set of PortInfo. A Set that is refused is answered with the old values.
    fn serve_port_info(&mut self, call: Call) -> Result<(), Status> {
        let id = self.switches[call.switch].check_port(settings::port_number(call.request))?;
        let result = match call.request.is_set() {
            true => self.set_port_info(call.switch, id, &PortInfo::decode(call.input)),
            false => Ok(()),
        };
        let (switch, port) = (&self.switches[call.switch], &self.ports[id]);
        let mut info = PortInfo {
            local_port: call.local_port,
            state: port.info.state as u8,
            phys_state: port.info.phys_state as u8,
            enforce_inbound: port.enforce_inbound,
            enforce_outbound: port.enforce_outbound,
            ..port.link.report(switch.settings[id - switch.port0].info())
        };
        if id == switch.port0 {
            let modes = switch.all_ports().map(|it| self.ports[it].link.supported);
            info.capabilities2 = modes.fold(0, |all, it: LinkModes| all | it.capabilities2());
            info.capabilities = capability::COMMON | capability::TRAPS;
            if !self.built_in {
                info.capabilities |= capability::EXTERNAL_PKEY_TRAP;
            }
            (info.gid_prefix, info.lid, info.guid_cap) = (port.info.gid_prefix, port.info.lid, 1);
            info.pkey_violations = (port.counters.pkey_violations.try_into()).unwrap_or(u16::MAX);
            switch.m_key.report(call.request, &mut info);
        }
        info.encode(call.output);
        result
    }

    /// Applies a Set of PortInfo to a port of the switch at `index`. An invalid one changes nothing.
    fn set_port_info(&mut self, index: usize, id: PortId, new: &PortInfo) -> Result<(), Status> {
        let (switch, port) = (&mut self.switches[index], &mut self.ports[id]);
        PortSettings::check(new)?;
        let enabled = port.link.enabled_by(new)?;
        if id == switch.port0 {
            settings::check_addresses(new, false)?;
            switch.settings[0].set(new);
            switch.m_key.set(new);
            (port.info.lid, port.info.gid_prefix) = (new.lid, new.gid_prefix);
            port.link.enabled = enabled;
            if new.pkey_violations == 0 {
                port.counters.pkey_violations = 0;
            }
            return Ok(());
        }
        let transition = Transition::new(new, port.info.state)?;
        switch.settings[id - switch.port0].set(new);
        port.enforce_inbound = new.enforce_inbound && !self.built_in;
        port.enforce_outbound = new.enforce_outbound && !self.built_in;
        self.enable_modes(id, enabled);
        self.change_state(id, transition);
        Ok(())
    }
}
