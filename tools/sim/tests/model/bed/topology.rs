// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Test beds of several switches, and configuring those as a subnet manager would.

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::mad::{self, class, method, Header};
use cxi_sim::subnet::{MadPacket, Port, PortId, Subnet, SubnetEvent};
use cxi_sim::topology::{NodePort, Topology};

use super::{Bed, Mr, Qp};

/// A QP that is connected to one on another NIC, and a region at each end.
pub struct Flow {
    pub qp: Qp,
    pub from: Mr,
    pub to: Mr,
}

impl Bed {
    /// Creates a test bed whose `nics` NICs are the first adapters of a shape, with static LIDs.
    pub fn with_shape(shape: &str, nics: usize) -> Self {
        Self::with_subnet(Subnet::new(Topology::load(shape).unwrap(), nics, true).unwrap())
    }

    /// Connects two NICs by QPs that never time out, and gives each a region of `len` bytes.
    pub fn flow(&mut self, from: usize, to: usize, transport: Transport, sl: u8, len: u64) -> Flow {
        let jobs = [from, to].map(|nic| self.job(nic, 42));
        let (qp, peer) = self.pair(jobs[0], jobs[1], transport);
        self.configure(&qp, &peer, |modify| {
            (modify.attributes.timeout, modify.attributes.av.sl) = (0, sl)
        });
        let [from, to] = jobs.map(|job| self.register(job, job.index.into(), len));
        Flow { qp, from, to }
    }

    /// Returns the id of a node's port.
    pub fn port_id(&self, node: &str, port: u8) -> PortId {
        let subnet = self.fabric.subnet();
        let node = subnet.topology().find(node).unwrap();
        subnet.find_port(NodePort { node, port }).unwrap()
    }

    /// Returns the id of the first port of one node that is cabled to another.
    pub fn port_towards(&self, node: &str, other: &str) -> PortId {
        let subnet = self.fabric.subnet();
        let other = subnet.topology().find(other).unwrap();
        let leads_there = |&id: &PortId| {
            (subnet.peer(id)).is_some_and(|peer| subnet.port(peer).place.node == other)
        };
        (1..)
            .map(|port| self.port_id(node, port))
            .find(leads_there)
            .unwrap()
    }

    /// Returns a port.
    pub fn port(&self, id: PortId) -> &Port {
        self.fabric.subnet().port(id)
    }

    /// Returns the port at each end of each cable.
    pub fn cabled_ports(&self) -> Vec<PortId> {
        let subnet = self.fabric.subnet();
        (subnet
            .cable_ends()
            .flat_map(|id| [id, subnet.peer(id).unwrap()]))
        .collect()
    }

    /// Gets an attribute of a switch, edits it with `change`, and sets it.
    pub fn change<A: Attribute>(
        &mut self,
        switch: &str,
        attribute: u16,
        modifier: u32,
        change: impl FnOnce(&mut A),
    ) {
        self.run(0);
        let port0 = self.port_id(switch, 0);
        let mut call = |method, mut mad: mad::Mad| {
            Header {
                base_version: 1,
                class: class::SUBNET,
                class_version: 1,
                method,
                attribute,
                modifier,
                ..Header::default()
            }
            .encode(&mut mad);
            let subnet = self.fabric.subnet_mut();
            let packet = MadPacket {
                slid: 1,
                dlid: subnet.port(port0).info.lid,
                sl: 0,
                pkey: 0xffff,
                source_qp: 0,
                dest_qp: 0,
                mad,
            };
            subnet.receive(port0, packet, self.now);
            let Some(SubnetEvent::Send(_, response)) = subnet.next_event() else {
                panic!("the switch did not answer");
            };
            assert_eq!(Header::decode(&response.mad).status, 0);
            response.mad
        };
        let mut mad = call(method::GET, [0; mad::SIZE]);
        let mut value = A::decode(&mad[mad::DATA..]);
        change(&mut value);
        value.encode(&mut mad[mad::DATA..]);
        call(method::SET, mad);
    }
}
