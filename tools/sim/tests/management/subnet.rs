// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A subnet with an agent behind each NIC, and a small subnet manager on NIC 0.

use std::cell::RefCell;

use cxi_sim::packet;
use cxi_sim::proto::admin::{DeviceInfo, Request};
use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::mad::attribute::{id, PortInfo, SwitchInfo};
use cxi_sim::proto::mad::ca::{Agent, Event, Host, Identity, Verdict};
use cxi_sim::proto::mad::trap::Trap;
use cxi_sim::proto::mad::{self, class, method, Header, Mad, PERMISSIVE_LID};
use cxi_sim::proto::port::{NodeQuery, PortState};
use cxi_sim::subnet::{Lane, MadPacket, PortId, Relay, Subnet as Model, SubnetEvent};
use cxi_sim::topology::Topology;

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
    /// By the ports of a directed route.
    Path(&'static [u8]),
}

/// A stand-in for the driver behind an agent: applies its admin commands, and records its events.
struct Nic<'a> {
    number: usize,
    model: RefCell<&'a mut Model>,
    events: RefCell<&'a mut Vec<Event>>,
}

impl Host for Nic<'_> {
    fn execute<R: Request>(&self, request: &R) -> Option<R::Reply> {
        let mut model = self.model.borrow_mut();
        let reply = model.execute(self.number, R::OPCODE, &request.encode(), &|_| {});
        Layout::decode(&reply.ok()?)
    }

    fn notify(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}

/// Returns the [`Host`] of NIC `number`'s agent.
fn host<'a>(model: &'a mut Model, number: usize, events: &'a mut Vec<Event>) -> Nic<'a> {
    Nic {
        number,
        model: RefCell::new(model),
        events: RefCell::new(events),
    }
}

/// A subnet and an agent for each NIC, which the test drives as a subnet manager on NIC 0.
pub struct Subnet {
    pub model: Model,
    pub agents: Vec<Agent>,
    /// What each agent has told its port's users.
    pub events: Vec<Vec<Event>>,
    /// The key that the manager sends.
    pub m_key: u64,
    pub now: u64,
}

impl Subnet {
    /// Creates a subnet of one switch, whose links are up, but which no manager has configured.
    pub fn new(nics: usize, static_lids: bool) -> Self {
        Self::of(Model::single_switch(nics, static_lids), true)
    }

    /// Creates a subnet of a shape or a file's text, with static LIDs or unconfigured.
    pub fn with_topology(spec: &str, nics: usize, static_lids: bool) -> Self {
        let topology = Topology::parse(spec).or_else(|_| Topology::load(spec));
        Self::of(
            Model::new(topology.unwrap(), nics, static_lids).unwrap(),
            true,
        )
    }

    /// Gives each NIC of `model` a guest, whose agent uses the `extended` commands or not.
    pub fn of(mut model: Model, extended: bool) -> Self {
        let nics = model.nics();
        (0..nics).for_each(|nic| model.reset_port(nic, true));
        while model.next_event().is_some() {}
        let agent = |nic| {
            let device = DeviceInfo {
                node_guid: model.node_guid(nic),
                port_guid: model.port(nic).guids[0],
                ..Default::default()
            };
            let mut events = Vec::new();
            let host = host(&mut model, nic, &mut events);
            let node = host.execute(&NodeQuery {}).filter(|_| extended);
            Agent::new(&host, Identity::of_nic(&device, node)).unwrap()
        };
        let agents = (0..nics).map(agent).collect();
        Self {
            model,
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
            Node::Path(path) => (class::DIRECTED, PERMISSIVE_LID, path.to_vec()),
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
            slid: self.model.port(0).info.lid,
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
            self.send(0, packet).pop().map(|packet| packet.mad)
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
        let host = host(&mut self.model, nic, &mut self.events[nic]);
        let mut response = [0; mad::SIZE];
        let verdict = self.agents[nic].process(&host, mad, &mut response, false, self.now);
        (verdict, (verdict == Verdict::Reply).then_some(response))
    }

    /// Returns the trap that a NIC's agent has to send now.
    pub fn next_trap(&mut self, nic: usize) -> Option<Trap> {
        let host = host(&mut self.model, nic, &mut self.events[nic]);
        self.agents[nic].next_trap(&host, self.now)
    }

    /// Follows a unicast packet from a port. Returns the port at which it ends and what happens to
    /// it there, unless it does not leave.
    pub fn follow(&self, from: PortId, header: &packet::Header) -> Option<(PortId, Relay)> {
        let mut input = match self.model.port(from).place.port {
            0 => from,
            _ => self.model.peer(self.model.first_lane(from, header)?.port)?,
        };
        for _ in 0..self.model.max_hops() {
            match self.model.relay(input, header) {
                Relay::Forward(lane) => input = self.model.peer(lane.port)?,
                end => return Some((input, end)),
            }
        }
        None
    }

    /// Returns the adapter's port that data from NIC `from` to `dlid` reaches.
    pub fn route(&self, from: usize, dlid: u16) -> Option<PortId> {
        let (port, end) = self.follow(from, &data(dlid))?;
        (end == Relay::Arrived && self.model.port(port).info.has_lid(dlid)).then_some(port)
    }

    /// Returns the other NICs that data from `from` to `mlid` reaches, NIC 0 in bit 0.
    pub fn route_multicast(&self, from: usize, mlid: u16) -> u64 {
        let (header, mut reached) = (data(mlid), 0);
        let mut lanes: Vec<Lane> = self.model.first_lane(from, &header).into_iter().collect();
        while let Some(input) = lanes.pop().and_then(|lane| self.model.peer(lane.port)) {
            if input < self.agents.len() {
                assert_eq!(reached & (1 << input), 0, "a second copy");
                reached |= 1 << input;
            }
            lanes.extend(
                self.model
                    .relay_multicast(input, &header)
                    .into_iter()
                    .flatten(),
            );
        }
        reached
    }

    /// Sends a MAD from a port, lets the agents act on all that follows, and returns what those of
    /// the NICs passed on.
    pub fn send(&mut self, from: PortId, packet: MadPacket) -> Vec<MadPacket> {
        let mut passed = Vec::from_iter(self.carry(from, packet));
        passed.extend(self.settle());
        passed
    }

    /// Lets the agents act on all of the subnet's events, and returns what those of the NICs passed
    /// on.
    pub fn settle(&mut self) -> Vec<MadPacket> {
        let mut passed = Vec::new();
        while let Some(event) = self.model.next_event() {
            match event {
                SubnetEvent::LinkChanged(nic) if nic < self.agents.len() => self.refresh(nic),
                SubnetEvent::LinkChanged(_) => {}
                SubnetEvent::Send(port, packet) => passed.extend(self.carry(port, packet)),
            }
        }
        passed
    }

    /// Tells a NIC's agent that its port has changed.
    pub fn refresh(&mut self, nic: usize) {
        self.agents[nic].refresh(&host(&mut self.model, nic, &mut self.events[nic]));
    }

    /// Takes a MAD from a port to the agents that it is for, and a NIC's response back. Returns the
    /// MAD that a NIC's agent passed on.
    fn carry(&mut self, from: PortId, mut packet: MadPacket) -> Option<MadPacket> {
        let header = packet.packet().header;
        let (nic, end) = self.follow(from, &header)?;
        if let Relay::Discard(why) = end {
            self.model.count_discard(nic, &header, why, 1);
            return None;
        }
        if nic >= self.agents.len() {
            self.model.receive(nic, packet, self.now);
            return None;
        }
        let (request, own) = (Header::decode(&packet.mad), self.model.port(nic).info);
        if !packet.suits_adapter() || !(packet.dlid == PERMISSIVE_LID || own.has_lid(packet.dlid)) {
            return None;
        }
        if packet.dlid == PERMISSIVE_LID && !request.returning {
            packet.mad[mad::RETURN_PATH + usize::from(request.hop_pointer)] = 1;
        }
        match self.process(nic, &packet.mad) {
            (_, Some(mad)) => {
                let (slid, dlid) = (own.lid, packet.slid);
                self.carry(
                    nic,
                    MadPacket {
                        slid,
                        dlid,
                        mad,
                        ..packet
                    },
                )
            }
            (verdict, _) => (verdict == Verdict::Pass).then_some(packet),
        }
    }
}

/// Returns the header of a data packet to `dlid` in the default partition.
pub fn data(dlid: u16) -> packet::Header {
    packet::Header {
        dlid,
        pkey: 0xffff,
        ..Default::default()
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
