// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin commands of an adapter's port, which its agent gives: the driver's or a passive one.

use std::fmt::Debug;

use super::{PortId, Subnet};
use crate::proto::admin::{AdminStatus, Body, Empty, Opcode, Request};
use crate::proto::layout::Layout;
use crate::proto::mad::settings::{is_valid_transition, Transition};
use crate::proto::port::{
    GuidSet, LinkQuery, LinkSet, NodeQuery, PhysState, PkeySet, PortCountersQuery, PortInfo,
    PortQuery, PortSet, PortState, SlCountersQuery, SlToVlSet, ViolationQuery,
};

/// A request's body, and the function that is shown it once it is decoded.
struct Command<'a>(&'a Body, &'a dyn Fn(&dyn Debug));

impl Command<'_> {
    /// Decodes the request, passes it to `handler`, and encodes the reply.
    fn run<R: Request + Debug>(
        self,
        handler: impl FnOnce(R) -> Result<R::Reply, AdminStatus>,
    ) -> Result<Body, AdminStatus> {
        let request = R::decode(self.0).ok_or(AdminStatus::Invalid)?;
        self.1(&request);
        handler(request).map(|reply| reply.encode())
    }
}

impl Subnet {
    /// Executes an admin command of an adapter's port, and returns the reply's body. `trace` is
    /// shown the request. Any other command is unsupported.
    pub fn execute(
        &mut self,
        id: PortId,
        opcode: Opcode,
        body: &Body,
        trace: &dyn Fn(&dyn Debug),
    ) -> Result<Body, AdminStatus> {
        let (port, command) = (&mut self.ports[id], Command(body, trace));
        match opcode {
            Opcode::PortQuery => command.run(|_: PortQuery| Ok(port.info)),
            Opcode::PortSet => command.run(|set| self.set_port(id, &set).map(|()| Empty {})),
            Opcode::PkeySet => command.run(|set: PkeySet| {
                port.pkeys = set.pkeys;
                Ok(Empty {})
            }),
            Opcode::GuidSet => command.run(|set: GuidSet| {
                port.guids[1..].copy_from_slice(&set.guids[1..]);
                Ok(Empty {})
            }),
            Opcode::PortCountersQuery => command.run(|_: PortCountersQuery| Ok(port.counters)),
            Opcode::SlCountersQuery => {
                command.run(|query: SlCountersQuery| Ok(port.levels[usize::from(query.sl)]))
            }
            Opcode::NodeQuery => command.run(|_: NodeQuery| Ok(self.node_identity(id))),
            Opcode::LinkQuery => command.run(|_: LinkQuery| Ok(port.link)),
            Opcode::LinkSet => command.run(|set: LinkSet| {
                if !self.ports[id].link.supported.includes(set.enabled) {
                    return Err(AdminStatus::Invalid);
                }
                self.enable_modes(id, set.enabled);
                Ok(Empty {})
            }),
            Opcode::SlToVlSet => command.run(|set: SlToVlSet| {
                port.sl_to_vl = set.lanes;
                Ok(Empty {})
            }),
            Opcode::ViolationQuery => {
                command.run(|_: ViolationQuery| Ok(std::mem::take(&mut port.violation)))
            }
            _ => Err(AdminStatus::Unsupported),
        }
    }

    /// Executes `PortSet`: changes a port's GID prefix, LIDs or states.
    fn set_port(&mut self, port: PortId, set: &PortSet) -> Result<(), AdminStatus> {
        let (info, new) = (&mut self.ports[port].info, &set.info);
        if (set.set_lid && !new.has_valid_lids())
            || (set.set_phys_state && new.phys_state == PhysState::LinkUp)
            || (set.set_state && new.state == PortState::Init)
        {
            return Err(AdminStatus::Invalid);
        }
        if set.set_state && !is_valid_transition(info.state, new.state) {
            return Err(AdminStatus::BadState);
        }

        if set.set_gid_prefix {
            info.gid_prefix = new.gid_prefix;
        }
        if set.set_lid {
            let PortInfo { lid, lmc, .. } = *new;
            (info.lid, info.lmc) = (lid, lmc);
        }
        let transition = Transition {
            state: set.set_state.then_some(new.state),
            phys_state: set.set_phys_state.then_some(new.phys_state),
        };
        self.change_state(port, transition);
        Ok(())
    }
}
