// SPDX-License-Identifier: GPL-2.0

//! The port: its attributes, its events and its management agents.
//!
//! The logic of the subnet management and performance management agents is in [`ca::Agent`]. This
//! file connects it to the NIC, a clock and the RDMA core.
//!
//! Lock order: the agent's, then the admin queue's.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{Instant, Monotonic},
};

use crate::{
    hw::Nic,
    os,
    proto::{
        admin::Request,
        command::MAX_MESSAGE,
        mad::ca::{self, Event, Verdict},
        mad::trap::Trap,
        port::{NodeQuery, GUIDS, PKEYS},
    },
    rdma::{
        self, DeviceEvents, Gid, Mad, MadReply, MadRequest, Mtu, PortAttr, PortChange, PortEvent,
        PortState,
    },
};

/// Asks the NIC who it is.
pub(crate) fn identity(nic: &Nic) -> Result<ca::Identity> {
    let node = nic.has_version(3).then(|| nic.submit(&NodeQuery {}));
    Ok(ca::Identity::of_nic(&nic.info(), node.transpose()?))
}

/// Returns the NodeDescription that applies until someone sets another, padded with zeros.
///
/// Unless the device has one, it begins with the host name, since that is how people tell a
/// subnet's nodes apart.
pub(crate) fn default_node_description(identity: &ca::Identity) -> [u8; 64] {
    let given = identity.node.description();
    if given != [0; 64] {
        return given;
    }
    let name = os::host_name().into_iter().take_while(|&byte| byte != 0);
    let mut text = Iterator::chain(name, *b" cxiverbs");
    core::array::from_fn(|_| text.next().unwrap_or(0))
}

/// What [`ca::Agent`] needs from the driver: executing admin commands and raising port events.
struct AgentHost {
    nic: Arc<Nic>,
    events: DeviceEvents,
}

impl ca::Host for AgentHost {
    fn execute<R: Request>(&self, request: &R) -> Option<R::Reply> {
        self.nic.submit(request).ok()
    }

    fn notify(&self, event: Event) {
        let event = match event {
            Event::Active => PortEvent::Active,
            Event::Error => PortEvent::Error,
            Event::LidChange => PortEvent::LidChange,
            Event::PkeyChange => PortEvent::PkeyChange,
            Event::GidChange => PortEvent::GidChange,
            Event::SmChange => PortEvent::SmChange,
            Event::ClientReregister => PortEvent::ClientReregister,
        };
        self.events.port(ca::PORT.into(), event);
    }
}

/// The NIC's only port, with the agent that answers its management datagrams (MADs).
#[pin_data]
pub(crate) struct Port {
    host: AgentHost,
    started: Instant<Monotonic>,
    #[pin]
    agent: Mutex<ca::Agent>,
}

impl Port {
    /// Creates the port of a NIC that has just been reset.
    pub(crate) fn new(
        nic: Arc<Nic>,
        identity: ca::Identity,
        events: DeviceEvents,
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let host = AgentHost { nic, events };
            let mut agent = ca::Agent::new(&host, identity).ok_or(EIO)?;
            agent.set_description(&default_node_description(&identity));
            Ok(try_pin_init!(Self {
                host,
                started: Instant::now(),
                agent <- new_mutex!(agent),
            }))
        })
    }

    /// Sets the node's description.
    pub(crate) fn set_description(&self, description: &[u8; 64]) {
        self.agent.lock().set_description(description);
    }

    /// Returns the trap that is due to the subnet manager, if any, and counts it as sent.
    pub(crate) fn next_trap(&self) -> Option<Trap> {
        self.agent.lock().next_trap(&self.host, self.now())
    }

    /// Returns the nanoseconds since the port was created, which is the agent's clock.
    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos().unsigned_abs()
    }

    /// Reads the port's state from the NIC, and raises an event for each change. Called when the
    /// NIC reports a change or fails.
    pub(crate) fn refresh(&self) {
        self.agent.lock().refresh(&self.host);
    }
}

impl rdma::Port for Port {
    const PROTOCOL: rdma::Protocol = rdma::Protocol::InfiniBand;
    const PKEYS: u16 = PKEYS as u16;
    const GIDS: u16 = GUIDS as u16;

    fn query(&self) -> Result<PortAttr> {
        let agent = self.agent.lock();
        let info = agent.port_info(&self.host);
        let mtu = |code: u8| Mtu::try_from(u32::from(code));
        Ok(PortAttr {
            state: PortState::try_from(u32::from(info.state))?,
            phys_state: info.phys_state,
            max_mtu: mtu(info.mtu_cap)?,
            active_mtu: mtu(info.neighbor_mtu)?,
            capabilities: info.capabilities,
            capabilities2: info.capabilities2,
            max_message: MAX_MESSAGE,
            pkey_violations: info.pkey_violations.into(),
            qkey_violations: info.qkey_violations.into(),
            lid: info.lid,
            lmc: info.lmc,
            sm_lid: info.sm_lid,
            sm_sl: info.sm_sl,
            max_vl_num: info.vl_cap,
            subnet_timeout: info.subnet_timeout,
            init_type_reply: 0,
            active_width: info.width_active,
            active_speed: agent.active_speed(),
        })
    }

    fn gid(&self, index: usize) -> Result<Gid> {
        self.agent.lock().gid(index).ok_or(EINVAL)
    }

    fn pkey(&self, index: usize) -> Result<u16> {
        self.agent.lock().pkey(index).ok_or(EINVAL)
    }

    fn modify(&self, change: PortChange) -> Result {
        let mut agent = self.agent.lock();
        if change.reset_qkey_violations {
            agent.clear_qkey_violations(&self.host).ok_or(EIO)?;
        }
        agent.modify_capabilities(change.set_capabilities, change.clear_capabilities);
        Ok(())
    }

    fn process_mad(&self, request: MadRequest<'_>, answer: &mut Mad) -> MadReply {
        let now = self.now();
        let mut agent = self.agent.lock();
        match agent.process(&self.host, request.mad, answer, request.ignore_mkey, now) {
            Verdict::Reply => MadReply::Answer,
            Verdict::Drop => MadReply::Consumed,
            Verdict::Pass => MadReply::Pass,
        }
    }
}
