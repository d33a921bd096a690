// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Passive adapters: each port has the agents that the driver has, and takes no data.

use std::cell::RefCell;

use super::{MadPacket, Owner, PortId, Subnet, SubnetEvent};
use crate::packet;
use crate::proto::admin::Request;
use crate::proto::layout::{Attribute, Layout};
use crate::proto::mad::attribute::{id, PortInfo};
use crate::proto::mad::ca::{Agent, Event, Host, Identity, Verdict};
use crate::proto::mad::performance::CounterSelect;
use crate::proto::mad::{self, class, settings, Header, PERMISSIVE_LID, RETURN_PATH};
use crate::topology::NodePort;

/// What a passive port's agent has in place of a driver.
pub(super) struct PassiveHost<'a> {
    subnet: RefCell<&'a mut Subnet>,
    port: PortId,
}

impl Host for PassiveHost<'_> {
    fn execute<R: Request>(&self, request: &R) -> Option<R::Reply> {
        let mut subnet = self.subnet.borrow_mut();
        let reply = subnet.execute(self.port, R::OPCODE, &request.encode(), &|_| {});
        Layout::decode(&reply.ok()?)
    }

    /// The port has no users to tell.
    fn notify(&self, _: Event) {}
}

impl Subnet {
    /// Creates the agent of each passive port.
    pub(super) fn start_passive_agents(&mut self) {
        for port in 0..self.ports.len() {
            let (Owner::Passive(index), place) = (self.ports[port].owner, self.ports[port].place)
            else {
                continue;
            };
            let identity = Identity {
                node_type: self.topology.nodes[place.node].kind as u8,
                node_guid: self.node_guid(port),
                port_guid: self.ports[port].guids[0],
                port: place.port,
                node: self.node_identity(port),
                extended: true,
            };
            let subnet = RefCell::new(&mut *self);
            let agent = Agent::new(&PassiveHost { subnet, port }, identity);
            self.agents[index] = agent.map(Box::new);
        }
    }

    /// Brings a passive port's agent up to date, and calls `operation` with it.
    pub(super) fn with_agent<R>(
        &mut self,
        port: PortId,
        operation: impl FnOnce(&mut Agent, &PassiveHost) -> R,
    ) -> Option<R> {
        let Owner::Passive(index) = self.ports[port].owner else {
            return None;
        };
        let mut agent = self.agents[index].take()?;
        let subnet = RefCell::new(&mut *self);
        let host = PassiveHost { subnet, port };
        agent.refresh(&host);
        let result = operation(&mut agent, &host);
        if agent.trap_deadline().is_some() {
            self.trapping.insert(port);
        }
        self.agents[index] = Some(agent);
        Some(result)
    }

    /// Checks the P_Key of a packet that has arrived at a passive port, and returns the entry of the
    /// port's table that it matches.
    pub(crate) fn check_pkey(&mut self, port: PortId, header: &packet::Header) -> Option<u16> {
        let pkey = self.ports[port].matching_pkey(header.pkey);
        if pkey.is_none() && self.ports[port].record_violation(header, false) {
            self.trapping.insert(port);
        }
        pkey
    }

    /// Returns the port that a request is about: another passive one of its node if it names one,
    /// and else the one by which it came.
    fn port_asked_about(&self, input: PortId, header: &Header, packet: &MadPacket) -> PortId {
        let port = match header.attribute {
            _ if header.class == class::PERFORMANCE => {
                CounterSelect::decode(&packet.mad[mad::DATA..]).port
            }
            id::PORT_INFO => settings::port_number(header).try_into().unwrap_or(0),
            _ => 0,
        };
        let node = self.ports[input].place.node;
        let other = self.find_port(NodePort { node, port });
        other.filter(|&it| it >= self.nics).unwrap_or(input)
    }

    /// Gives a MAD to the agents of a passive adapter, and sends any response out of the port by
    /// which it came. Returns `None` if it is dropped.
    pub(super) fn answer_at_adapter(
        &mut self,
        input: PortId,
        mut request: MadPacket,
        now: u64,
    ) -> Option<()> {
        request.suits_adapter().then_some(())?;
        let (header, local_port) = (Header::decode(&request.mad), self.ports[input].place.port);
        if header.class == class::DIRECTED && request.dlid == PERMISSIVE_LID {
            let hop = RETURN_PATH + usize::from(header.hop_pointer);
            *request.mad.get_mut(hop)? = local_port;
        }
        let pkey = match header.is_smp() {
            true => request.pkey,
            false => self.check_pkey(input, &request.packet().header)?,
        };
        let (port, mut mad) = (self.port_asked_about(input, &header, &request), request.mad);
        let verdict = self.with_agent(port, |agent, host| {
            agent.process(host, &request.mad, &mut mad, false, now)
        })?;
        if verdict == Verdict::Reply {
            if port != input && header.is_smp() {
                let info = <PortInfo as Attribute>::decode(&mad[mad::DATA..]);
                Attribute::encode(&PortInfo { local_port, ..info }, &mut mad[mad::DATA..]);
            }
            let response = request.response(pkey, mad);
            self.events.push_back(SubnetEvent::Send(input, response));
        }
        Some(())
    }
}
