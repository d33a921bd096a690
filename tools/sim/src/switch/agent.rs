// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The switch's subnet management agent and performance agent.
//!
//! They sit on port 0, which has the switch's LID, M_Key and P_Keys, and no link. The other ports
//! have no P_Key table: partitions are enforced by the NICs.

use super::forward::{MULTICAST_LIDS, UNICAST_LIDS};
use super::link::{pkeys_match, DEFAULT_GID_PREFIX};
use super::{MadPacket, Switch, SWITCH_GUID};
use crate::proto::layout::Attribute;
use crate::proto::mad::attribute::{capability, id, NodeInfo, PortInfo, SwitchInfo};
use crate::proto::mad::m_key::MKey;
use crate::proto::mad::performance::{self, CounterBaselines};
use crate::proto::mad::settings::{self, serve_table, PortSettings, SlToVl, Transition};
use crate::proto::mad::{class, require, respond, Header, Mad, Status};
use crate::proto::port::{PhysState, PortCounters, PortState, PKEYS};

const DESCRIPTION: &[u8; 14] = b"cxi-sim switch";

/// The state of the switch's management agents. Tables by port include port 0.
pub(super) struct Agent {
    /// Port 0's counters.
    pub counters: PortCounters,
    pub port_state_change: bool,
    pub m_key: MKey,
    pub settings: Vec<PortSettings>,
    baselines: Vec<CounterBaselines>,
    /// By input port, then output port.
    sl_to_vl: Vec<Vec<SlToVl>>,
    gid_prefix: u64,
    pkeys: [u16; PKEYS],
    life_time: u8,
}

impl Agent {
    /// Creates the agents of a switch that has a port for each of `nics` NICs.
    pub fn new(nics: usize) -> Self {
        let ports = nics + 1;
        Self {
            counters: PortCounters::default(),
            port_state_change: false,
            m_key: MKey::default(),
            settings: vec![PortSettings::default(); ports],
            baselines: vec![CounterBaselines::default(); ports],
            sl_to_vl: vec![vec![settings::DEFAULT_SL_TO_VL; ports]; ports],
            gid_prefix: DEFAULT_GID_PREFIX,
            pkeys: settings::DEFAULT_PKEYS,
            life_time: 0,
        }
    }

    /// Whether `pkey` matches an entry of port 0's P_Key table.
    fn shares_partition(&self, pkey: u16) -> bool {
        self.pkeys.iter().any(|&own| pkeys_match(own, pkey))
    }
}

impl Switch {
    /// Executes a MAD request to the switch and returns the response, or `None` if the request's
    /// M_Key or P_Key is wrong.
    pub(super) fn respond(
        &mut self,
        packet: &MadPacket,
        request: &Header,
        now: u64,
    ) -> Option<Mad> {
        if request.is_smp() {
            self.agent.m_key.authorize(request, now).then_some(())?;
        } else if !self.agent.shares_partition(packet.pkey) {
            self.agent.counters.pkey_violations += 1;
            return None;
        }
        Some(respond(&packet.mad, |input, output| match request.class {
            class::SUBNET | class::DIRECTED => self.serve(packet.nic, request, input, output),
            class::PERFORMANCE => performance::serve(request, input, output, |port| {
                let port = self.check_port(port.into())?;
                let counts = match port {
                    0 => self.agent.counters,
                    _ => self.ports[port - 1].switch_end.counters,
                };
                Ok((counts, &mut self.agent.baselines[port]))
            }),
            _ => Err(Status::BadAttribute),
        }))
    }

    /// Returns a port number from a request, if the switch has that port.
    fn check_port(&self, port: u32) -> Result<usize, Status> {
        require(port as usize <= self.nics()).map(|()| port as usize)
    }

    /// Answers a Get or Set of a subnet management attribute, which came over NIC `from`'s link.
    fn serve(
        &mut self,
        from: usize,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        let (set, modifier) = (request.is_set(), request.modifier);
        let local_port = from as u8 + 1;
        match request.attribute {
            id::NODE_DESCRIPTION if !set => {
                require(modifier == 0)?;
                DESCRIPTION.encode(output);
            }
            id::NODE_INFO if !set => {
                require(modifier == 0)?;
                NodeInfo {
                    node_type: NodeInfo::SWITCH,
                    ports: self.nics() as u8,
                    port_guid: SWITCH_GUID,
                    local_port,
                    ..settings::node_info(SWITCH_GUID)
                }
                .encode(output);
            }
            id::GUID_INFO => {
                require(modifier == 0)?;
                [SWITCH_GUID].encode(output);
            }
            id::SWITCH_INFO => self.serve_switch_info(request, input, output)?,
            id::PORT_INFO => {
                let port = self.check_port(settings::port_number(request))?;
                let new = PortInfo::decode(input);
                let result = if set {
                    self.set_port_info(port, &new)
                } else {
                    Ok(())
                };
                PortInfo {
                    local_port,
                    ..self.port_info(port, request)
                }
                .encode(output);
                result?;
            }
            id::PKEY_TABLE => {
                require(modifier == 0)?;
                serve_table(&mut self.agent.pkeys, request, input, output);
            }
            id::SL_TO_VL => {
                let inward = self.check_port(modifier >> 8)?;
                let outward = self.check_port(modifier & 0xff)?;
                serve_table(
                    &mut self.agent.sl_to_vl[inward][outward],
                    request,
                    input,
                    output,
                );
            }
            id::VL_ARBITRATION => {
                let port = self.check_port(modifier & 0xffff)?;
                self.agent.settings[port].serve_arbitration(request, input, output)?;
            }
            id::LINEAR_FORWARDING => {
                let mut blocks = self.tables.linear.chunks_exact_mut(output.len());
                let block = blocks.nth(modifier as usize).ok_or(Status::BadValue)?;
                if set {
                    block.copy_from_slice(input);
                }
                output.copy_from_slice(block);
            }
            id::MULTICAST_FORWARDING => self.serve_multicast(request, input, output)?,
            _ => return Err(Status::BadAttribute),
        }
        Ok(())
    }

    /// Answers a Get or Set of SwitchInfo.
    fn serve_switch_info(
        &mut self,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        require(request.modifier == 0)?;
        if request.is_set() {
            let new = SwitchInfo::decode(input);
            require(usize::from(new.linear_top) < UNICAST_LIDS)?;
            self.tables.linear_top = new.linear_top;
            self.agent.life_time = new.life_time;
            self.agent.port_state_change &= !new.port_state_change;
        }
        SwitchInfo {
            linear_cap: UNICAST_LIDS as u16,
            multicast_cap: MULTICAST_LIDS as u16,
            linear_top: self.tables.linear_top,
            life_time: self.agent.life_time,
            port_state_change: self.agent.port_state_change,
        }
        .encode(output);
        Ok(())
    }

    /// Answers a Get or Set of one block of the multicast forwarding table: 32 LIDs by 16 ports.
    /// The modifier's top four bits say which ports.
    fn serve_multicast(
        &mut self,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        let first_port = self.check_port((request.modifier >> 28) * 16)?;
        let existing = (2 << self.nics()) - 1;
        let mut masks = <[u16; 32]>::decode(input);
        let mut blocks = self.tables.multicast.chunks_exact_mut(masks.len());
        let block = blocks
            .nth(request.modifier as usize & 0x1ff)
            .ok_or(Status::BadValue)?;
        for (ports, mask) in block.iter_mut().zip(&mut masks) {
            if request.is_set() {
                *ports &= !(0xffff << first_port);
                *ports |= (u128::from(*mask) << first_port) & existing;
            }
            *mask = (*ports >> first_port) as u16;
        }
        masks.encode(output);
        Ok(())
    }

    /// Returns the PortInfo attribute of one of the switch's ports.
    fn port_info(&self, port: usize, request: &Header) -> PortInfo {
        let settings = self.agent.settings[port].info();
        if let Some(nic) = port.checked_sub(1) {
            let switch_end = &self.ports[nic].switch_end;
            return PortInfo {
                state: switch_end.state as u8,
                phys_state: switch_end.phys_state as u8,
                ..settings
            };
        }
        let mut info = PortInfo {
            gid_prefix: self.agent.gid_prefix,
            lid: self.lid,
            state: PortState::Active as u8,
            phys_state: PhysState::LinkUp as u8,
            capabilities: capability::COMMON | capability::TRAPS,
            capabilities2: capability::HDR,
            guid_cap: 1,
            pkey_violations: self
                .agent
                .counters
                .pkey_violations
                .try_into()
                .unwrap_or(u16::MAX),
            ..settings
        };
        self.agent.m_key.report(request, &mut info);
        info
    }

    /// Applies a Set of PortInfo. An invalid one changes nothing.
    fn set_port_info(&mut self, port: usize, new: &PortInfo) -> Result<(), Status> {
        PortSettings::check(new)?;
        if let Some(nic) = port.checked_sub(1) {
            self.set_switch_end(nic, Transition::new(new, self.ports[nic].switch_end.state)?);
        } else {
            settings::check_addresses(new)?;
            self.lid = new.lid;
            self.agent.gid_prefix = new.gid_prefix;
            self.agent.m_key.set(new);
            if new.pkey_violations == 0 {
                self.agent.counters.pkey_violations = 0;
            }
        }
        self.agent.settings[port].set(new);
        Ok(())
    }
}
