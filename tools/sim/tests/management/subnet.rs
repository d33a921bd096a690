// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A switch with an agent behind each NIC, and a small subnet manager on NIC 0.

use std::cell::RefCell;

use cxi_sim::proto::admin::{Body, Opcode, Request};
use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::mad::attribute::{id, PortInfo, SwitchInfo};
use cxi_sim::proto::mad::ca::{Agent, Event, Host, Verdict};
use cxi_sim::proto::mad::{self, class, method, Header, Mad, PERMISSIVE_LID};
use cxi_sim::proto::port::{GuidSet, PkeySet, PortSet, PortState};
use cxi_sim::switch::{MadPacket, Switch, SwitchEvent};

/// The LID that [`Subnet::managed`] gives the switch. NIC `n` gets `lid(n)`.
pub const SWITCH_LID: u16 = 300;
pub const SECOND: u64 = 1_000_000_000;

/// Returns the LID that [`Subnet::managed`] gives a NIC.
pub fn lid(nic: usize) -> u16 {
    nic as u16 + 10
}

/// How to reach a node from NIC 0.
#[derive(Clone, Copy)]
pub enum Node {
    Switch,
    Nic(usize),
    Lid(u16),
}

/// A stand-in for the driver behind an agent: applies its admin commands, and records its events.
struct Nic<'a> {
    number: usize,
    switch: RefCell<&'a mut Switch>,
    events: RefCell<&'a mut Vec<Event>>,
}

impl Host for Nic<'_> {
    fn execute<R: Request>(&self, request: &R) -> Option<R::Reply> {
        let (mut switch, nic) = (self.switch.borrow_mut(), self.number);
        let (request, mut reply): (Body, Body) = (request.encode(), Body::default());
        match R::OPCODE {
            Opcode::PortQuery => reply = switch.port(nic).info.encode(),
            Opcode::PortCountersQuery => reply = switch.port(nic).counters.encode(),
            Opcode::PortSet => switch.set_port(nic, &PortSet::decode(&request)?).ok()?,
            Opcode::PkeySet => switch.port_mut(nic).pkeys = PkeySet::decode(&request)?.pkeys,
            Opcode::GuidSet => switch.port_mut(nic).guids = GuidSet::decode(&request)?.guids,
            other => panic!("the agent sent {other:?}"),
        }
        Layout::decode(&reply)
    }

    fn notify(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}

/// Returns the [`Host`] of NIC `number`'s agent.
fn host<'a>(switch: &'a mut Switch, number: usize, events: &'a mut Vec<Event>) -> Nic<'a> {
    Nic {
        number,
        switch: RefCell::new(switch),
        events: RefCell::new(events),
    }
}

/// A switch and an agent for each NIC, which the test drives as a subnet manager on NIC 0.
pub struct Subnet {
    pub switch: Switch,
    pub agents: Vec<Agent>,
    /// What each agent has told its port's users.
    pub events: Vec<Vec<Event>>,
    /// The key that the manager sends.
    pub m_key: u64,
    pub now: u64,
}

impl Subnet {
    /// Creates a subnet whose links are up, but which no manager has configured.
    pub fn new(nics: usize, static_lids: bool) -> Self {
        let mut switch = Switch::new(nics, static_lids);
        let agent = |nic| {
            switch.reset_port(nic, true);
            let guid = switch.node_guid(nic);
            Agent::new(&host(&mut switch, nic, &mut Vec::new()), guid, guid + 1).unwrap()
        };
        let agents = (0..nics).map(agent).collect();
        Self {
            switch,
            agents,
            events: vec![Vec::new(); nics],
            m_key: 0,
            now: 0,
        }
    }

    /// Returns a subnet in which every port has its LID and is active.
    pub fn managed(nics: usize) -> Self {
        let mut subnet = Self::new(nics, false);
        subnet
            .change_port(Node::Switch, 0, |info| {
                (info.lid, info.sm_lid) = (SWITCH_LID, lid(0))
            })
            .unwrap();
        let info = SwitchInfo {
            linear_top: SWITCH_LID,
            port_state_change: true,
            ..Default::default()
        };
        subnet.set(Node::Switch, id::SWITCH_INFO, 0, &info).unwrap();
        for nic in 0..nics {
            subnet
                .change_port(Node::Nic(nic), 1, |info| {
                    (info.lid, info.sm_lid) = (lid(nic), lid(0))
                })
                .unwrap();
            subnet.forward(lid(nic), nic as u8 + 1);
            for state in [PortState::Armed, PortState::Active] {
                subnet.enter(Node::Nic(nic), 1, state).unwrap();
                subnet.enter(Node::Switch, nic as u32 + 1, state).unwrap();
            }
        }
        subnet.events.iter_mut().for_each(Vec::clear);
        subnet
    }

    /// Sets the linear forwarding table's entry for `lid`.
    pub fn forward(&mut self, lid: u16, port: u8) {
        let block = u32::from(lid / 64);
        let mut ports: [u8; 64] = self
            .get(Node::Switch, id::LINEAR_FORWARDING, block)
            .unwrap();
        ports[usize::from(lid % 64)] = port;
        assert_eq!(
            self.set(Node::Switch, id::LINEAR_FORWARDING, block, &ports),
            Ok(ports)
        );
    }

    /// Moves a port to a logical state.
    pub fn enter(&mut self, node: Node, port: u32, state: PortState) -> Result<PortInfo, u16> {
        self.change_port(node, port, |info| info.state = state as u8)
    }

    /// Gets a port's PortInfo, edits it with `change`, and sets it.
    pub fn change_port(
        &mut self,
        node: Node,
        port: u32,
        change: impl FnOnce(&mut PortInfo),
    ) -> Result<PortInfo, u16> {
        let mut info = PortInfo {
            state: 0,
            phys_state: 0,
            ..self.get(node, id::PORT_INFO, port)?
        };
        change(&mut info);
        self.set(node, id::PORT_INFO, port, &info)
    }

    /// Gets an attribute, or returns the status, which is [`SILENCE`] if there is no response.
    pub fn get<A: Attribute>(
        &mut self,
        node: Node,
        attribute: u16,
        modifier: u32,
    ) -> Result<A, u16> {
        self.call(self.request(node, method::GET, attribute, modifier))
    }

    /// Sets an attribute, and returns it as the response has it, or the status.
    pub fn set<A: Attribute>(
        &mut self,
        node: Node,
        attribute: u16,
        modifier: u32,
        value: &A,
    ) -> Result<A, u16> {
        let mut packet = self.request(node, method::SET, attribute, modifier);
        value.encode(&mut packet.mad[mad::DATA..]);
        self.call(packet)
    }

    /// Returns an SMP as the RDMA core of NIC 0 would hand it on.
    pub fn request(&self, node: Node, method: u8, attribute: u16, modifier: u32) -> MadPacket {
        let (class, dlid, path) = match node {
            Node::Nic(0) => (class::DIRECTED, PERMISSIVE_LID, vec![]),
            Node::Switch => (class::DIRECTED, PERMISSIVE_LID, vec![1]),
            Node::Nic(nic) => (class::DIRECTED, PERMISSIVE_LID, vec![1, nic as u8 + 1]),
            Node::Lid(lid) => (class::SUBNET, lid, vec![]),
        };
        let mut mad = [0; mad::SIZE];
        Header {
            base_version: 1,
            class,
            class_version: 1,
            method,
            hop_pointer: u8::from(!path.is_empty()),
            hop_count: path.len() as u8,
            transaction: 0x1234,
            attribute,
            modifier,
            m_key: self.m_key,
            dr_slid: PERMISSIVE_LID,
            dr_dlid: PERMISSIVE_LID,
            ..Header::default()
        }
        .encode(&mut mad);
        mad[mad::INITIAL_PATH + 1..][..path.len()].copy_from_slice(&path);
        MadPacket {
            nic: 0,
            slid: self.switch.port(0).info.lid,
            dlid,
            sl: 0,
            pkey: 0xffff,
            source_qp: 0,
            dest_qp: 0,
            mad,
        }
    }

    /// Sends a request from NIC 0, and returns the response's attribute or its status.
    pub fn call<A: Attribute>(&mut self, packet: MadPacket) -> Result<A, u16> {
        let request = Header::decode(&packet.mad);
        let response = if packet.dlid == PERMISSIVE_LID && request.hop_count == 0 {
            self.process(0, &packet.mad).1
        } else {
            self.switch.submit(packet, self.now);
            self.settle().pop().map(|packet| packet.mad)
        };
        let response = response.ok_or(SILENCE)?;
        let header = Header::decode(&response);
        assert!(header.response && header.returning == (request.class == class::DIRECTED));
        assert_eq!(
            (header.transaction, header.attribute),
            (request.transaction, request.attribute)
        );
        match header.status {
            0 => Ok(A::decode(&response[mad::DATA..])),
            status => Err(status),
        }
    }

    /// Gives a MAD to a NIC's agent, and returns its verdict and any response.
    pub fn process(&mut self, nic: usize, mad: &Mad) -> (Verdict, Option<Mad>) {
        let host = host(&mut self.switch, nic, &mut self.events[nic]);
        let mut response = [0; mad::SIZE];
        let verdict = self.agents[nic].process(&host, mad, &mut response, false, self.now);
        (verdict, (verdict == Verdict::Reply).then_some(response))
    }

    /// Lets the agents act on all that the switch has for them, and returns what they passed on.
    pub fn settle(&mut self) -> Vec<MadPacket> {
        let mut passed = Vec::new();
        while let Some(event) = self.switch.next_event() {
            match event {
                SwitchEvent::PortChanged(nic) => {
                    self.agents[nic].refresh(&host(&mut self.switch, nic, &mut self.events[nic]));
                }
                SwitchEvent::Deliver(mut packet) => {
                    let header = Header::decode(&packet.mad);
                    if packet.dlid == PERMISSIVE_LID && !header.returning {
                        assert_eq!(header.hop_pointer, header.hop_count);
                        packet.mad[mad::RETURN_PATH + usize::from(header.hop_pointer)] = 1;
                    }
                    match self.process(packet.nic, &packet.mad) {
                        (_, Some(mad)) => {
                            let slid = self.switch.port(packet.nic).info.lid;
                            self.switch.submit(
                                MadPacket {
                                    slid,
                                    dlid: packet.slid,
                                    mad,
                                    ..packet
                                },
                                self.now,
                            );
                        }
                        (Verdict::Pass, _) => passed.push(packet),
                        _ => {}
                    }
                }
            }
        }
        passed
    }
}

/// Stands for the status of a response that never comes.
pub const SILENCE: u16 = u16::MAX;

/// Changes a packet's header.
pub fn edit(mut packet: MadPacket, change: impl FnOnce(&mut Header)) -> MadPacket {
    let mut header = Header::decode(&packet.mad);
    change(&mut header);
    header.encode(&mut packet.mad);
    packet
}
