// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The agents of a channel adapter (CA): the NIC's side of management.
//!
//! The device keeps what decides where traffic goes: the port's LID, its states and its tables. The
//! agent keeps everything else, and a copy of the tables.

use super::attribute::{capability, id, NodeInfo, PortInfo};
use super::m_key::MKey;
use super::performance::{self, CounterBaselines};
use super::settings::{self, PortSettings, SlToVl, Transition, DEFAULT_SL_TO_VL};
use super::trap::{PendingTrap, Trap};
use super::{class, method, require, respond, Header, Mad, Status};
use crate::proto::admin::Request;
use crate::proto::layout::Attribute;
use crate::proto::port::{
    self, GuidSet, PkeySet, PortCounters, PortCountersQuery, PortQuery, PortSet, PortState, GUIDS,
    PKEYS,
};

/// The number of the NIC's only port.
pub const PORT: u8 = 1;

const CAPABILITIES: u32 = capability::COMMON
    | capability::CLIENT_REREGISTER
    | capability::TRAPS
    | capability::MASK_NOTICE
    | capability::LOCAL_CHANGES_NOTICE;

/// What an [`Agent`] needs of the driver: to execute admin commands, and to send port events.
pub trait Host {
    /// Executes an admin command, and returns its reply unless it failed.
    fn execute<R: Request>(&self, request: &R) -> Option<R::Reply>;

    /// Raises an asynchronous port event for the port's users. Must not wait for the agent.
    fn notify(&self, event: Event);
}

/// An asynchronous port event, which the agent raises for the port's users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The port has become active.
    Active,
    /// The port has ceased to be active.
    Error,
    /// Its LID has changed.
    LidChange,
    /// Its P_Key table has changed.
    PkeyChange,
    /// Its GUID table or subnet prefix has changed.
    GidChange,
    /// The master subnet manager's address has changed.
    SmChange,
    /// The subnet manager has forgotten what its clients registered.
    ClientReregister,
}

/// What the caller of [`Agent::process`] must do with the MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The response is ready to be sent.
    Reply,
    /// It has no response: it is a TrapRepress, or was refused and counted.
    Drop,
    /// It is for another agent or for a manager.
    Pass,
}

/// The subnet management agent and the performance agent of one NIC.
#[derive(Debug)]
pub struct Agent {
    /// The node's description, padded with zeros.
    description: [u8; 64],
    node_guid: u64,
    /// The capability bits of the software on the port.
    software_capabilities: u32,
    /// Whether an SMP has asked about the node. Until then, no manager can miss a change.
    discovered: bool,
    /// The changes that the subnet manager has yet to acknowledge.
    pending_trap: PendingTrap,
    settings: PortSettings,
    m_key: MKey,
    sl_to_vl: SlToVl,
    pkeys: [u16; PKEYS],
    guids: [u64; GUIDS],
    /// The port's state at the last refresh, against which changes are detected.
    last_port: port::PortInfo,
    /// The port's count of link failures at the last refresh.
    link_downed: u64,
    pkey_violations_baseline: u64,
    qkey_violations_baseline: u64,
    baselines: CounterBaselines,
}

/// Reads the port's state and counters from the NIC.
fn query_port(host: &impl Host) -> Result<(port::PortInfo, PortCounters), Status> {
    // In this order, a link that bounces in between is at worst announced twice.
    let counts = host.execute(&PortCountersQuery {}).ok_or(Status::Busy)?;
    Ok((host.execute(&PortQuery {}).ok_or(Status::Busy)?, counts))
}

impl Agent {
    /// Creates the agent of a NIC that has just been reset. Fails if the NIC does not answer.
    pub fn new(host: &impl Host, node_guid: u64, port_guid: u64) -> Option<Self> {
        let (last_port, counts) = query_port(host).ok()?;
        let mut guids = [0; GUIDS];
        guids[0] = port_guid;
        Some(Self {
            description: [0; 64],
            node_guid,
            software_capabilities: 0,
            discovered: false,
            pending_trap: PendingTrap::default(),
            settings: PortSettings::default(),
            m_key: MKey::default(),
            sl_to_vl: DEFAULT_SL_TO_VL,
            pkeys: settings::DEFAULT_PKEYS,
            guids,
            last_port,
            link_downed: counts.link_downed,
            pkey_violations_baseline: 0,
            qkey_violations_baseline: 0,
            baselines: CounterBaselines::default(),
        })
    }

    /// Returns an entry of the P_Key table.
    pub fn pkey(&self, index: usize) -> Option<u16> {
        self.pkeys.get(index).copied()
    }

    /// Returns an entry of the GID table, which is all zero where no GUID is assigned.
    pub fn gid(&self, index: usize) -> Option<[u8; 16]> {
        let guid = *self.guids.get(index)?;
        let prefix = if guid == 0 {
            0
        } else {
            self.last_port.gid_prefix
        };
        let mut gid = [0; 16];
        [prefix, guid].encode(&mut gid);
        Some(gid)
    }

    /// Sets and clears software's bits in the port's capability mask. A change queues trap 144,
    /// once an SMP has asked about the node.
    pub fn modify_capabilities(&mut self, set: u32, clear: u32) {
        let old = self.capabilities();
        self.software_capabilities = (self.software_capabilities | set) & !clear;
        if self.discovered && self.capabilities() != old {
            self.pending_trap.add(false);
        }
    }

    /// Returns the port's capability mask: the agent's own bits, and those that software has set.
    fn capabilities(&self) -> u32 {
        CAPABILITIES | self.software_capabilities
    }

    /// Sets the node's description, padded with zeros. A change queues trap 144, once an SMP has
    /// asked about the node.
    pub fn set_description(&mut self, description: &[u8; 64]) {
        if self.discovered && self.description != *description {
            self.pending_trap.add(true);
        }
        self.description = *description;
    }

    /// Returns the trap that is due at `now`, in nanoseconds, if any, and counts it as sent. Call
    /// it regularly.
    ///
    /// A trap waits until the port has a link and knows its manager.
    pub fn next_trap(&mut self, now: u64) -> Option<Trap> {
        let port = PortInfo {
            lid: self.last_port.lid,
            capabilities: self.capabilities(),
            capabilities2: capability::HDR,
            ..self.settings.info()
        };
        if self.last_port.state == PortState::Down || port.sm_lid == 0 {
            return None;
        }
        self.pending_trap.next_trap(&port, now)
    }

    /// Clears the count of Q_Key violations. Fails if the NIC does not answer.
    pub fn clear_qkey_violations(&mut self, host: &impl Host) -> Option<()> {
        self.qkey_violations_baseline = host.execute(&PortCountersQuery {})?.qkey_violations;
        Some(())
    }

    /// Reads the port from the NIC, and returns its PortInfo attribute without the M_Key. If the
    /// NIC does not answer, the port is down.
    pub fn port_info(&self, host: &impl Host) -> PortInfo {
        let (port, counts) =
            query_port(host).unwrap_or((self.port_when_down(), PortCounters::default()));
        let since = |count: u64, baselines| count.saturating_sub(baselines).try_into();
        PortInfo {
            gid_prefix: port.gid_prefix,
            lid: port.lid,
            state: port.state as u8,
            phys_state: port.phys_state as u8,
            capabilities: self.capabilities(),
            capabilities2: capability::HDR,
            local_port: PORT,
            guid_cap: GUIDS as u8,
            pkey_violations: since(counts.pkey_violations, self.pkey_violations_baseline)
                .unwrap_or(u16::MAX),
            qkey_violations: since(counts.qkey_violations, self.qkey_violations_baseline)
                .unwrap_or(u16::MAX),
            ..self.settings.info()
        }
    }

    /// Returns the port's state to assume when the NIC does not answer: down, with its last
    /// address.
    fn port_when_down(&self) -> port::PortInfo {
        port::PortInfo {
            lid: self.last_port.lid,
            gid_prefix: self.last_port.gid_prefix,
            ..Default::default()
        }
    }

    /// Reads the port's state from the NIC, stores it, and raises a port event for each change.
    pub fn refresh(&mut self, host: &impl Host) {
        let (new, link_downed) = query_port(host).map_or(
            (self.port_when_down(), self.link_downed),
            |(new, counts)| (new, counts.link_downed),
        );
        let old = core::mem::replace(&mut self.last_port, new);
        let link_flapped = core::mem::replace(&mut self.link_downed, link_downed) != link_downed;
        let (was, is) = (
            old.state == PortState::Active,
            new.state == PortState::Active,
        );
        for (happened, event) in [
            (was && (link_flapped || !is), Event::Error),
            (old.gid_prefix != new.gid_prefix, Event::GidChange),
            (old.lid != new.lid, Event::LidChange),
            (is && (link_flapped || !was), Event::Active),
        ] {
            if happened {
                host.notify(event);
            }
        }
    }

    /// Handles a MAD that has arrived at `now`, in nanoseconds, and answers it if it is for an
    /// agent.
    ///
    /// A Get or Set that is `trusted` comes from the kernel itself, and needs no M_Key.
    pub fn process(
        &mut self,
        host: &impl Host,
        mad: &Mad,
        response: &mut Mad,
        trusted: bool,
        now: u64,
    ) -> Verdict {
        let request = Header::decode(mad);
        if request.is_smp() && !request.response && request.method == method::TRAP_REPRESS {
            if self.m_key.authorize(&request, now) {
                self.pending_trap.repress(&request);
            }
            return Verdict::Drop;
        }
        if !request.is_request() {
            return Verdict::Pass;
        }
        *response = if request.class == class::PERFORMANCE {
            respond(mad, |input, output| {
                performance::serve(&request, input, output, |port| {
                    require(port <= PORT)?;
                    let counts = host.execute(&PortCountersQuery {}).ok_or(Status::Busy)?;
                    Ok((counts, &mut self.baselines))
                })
            })
        } else if !request.is_smp() {
            return Verdict::Pass;
        } else if !trusted && !self.m_key.authorize(&request, now) {
            return Verdict::Drop;
        } else if request.attribute == id::SM_INFO
            && self.software_capabilities & capability::SM != 0
        {
            return Verdict::Pass;
        } else {
            respond(mad, |input, output| {
                self.serve(host, &request, input, output)
            })
        };
        Verdict::Reply
    }

    /// Answers a Get or Set of a subnet management attribute.
    fn serve(
        &mut self,
        host: &impl Host,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        let set = request.is_set();
        self.discovered = true;
        match request.attribute {
            id::NODE_DESCRIPTION if !set => {
                require(request.modifier == 0)?;
                self.description.encode(output);
            }
            id::NODE_INFO if !set => {
                require(request.modifier == 0)?;
                NodeInfo {
                    node_type: NodeInfo::CA,
                    ports: 1,
                    port_guid: self.guids[0],
                    local_port: PORT,
                    ..settings::node_info(self.node_guid)
                }
                .encode(output);
            }
            id::PORT_INFO => {
                require(settings::port_number(request) <= PORT.into())?;
                let new = PortInfo::decode(input);
                let result = if set {
                    self.set_port_info(host, &new)
                } else {
                    Ok(())
                };
                let mut info = self.port_info(host);
                info.client_reregister = set && result.is_ok() && new.client_reregister;
                self.m_key.report(request, &mut info);
                info.encode(output);
                result?;
            }
            id::PKEY_TABLE => {
                require(request.modifier & 0xffff == 0)?;
                let pkeys = Attribute::decode(input);
                if set && pkeys != self.pkeys {
                    host.execute(&PkeySet { pkeys }).ok_or(Status::Busy)?;
                    self.pkeys = pkeys;
                    host.notify(Event::PkeyChange);
                }
                self.pkeys.encode(output);
            }
            id::GUID_INFO => {
                require(request.modifier == 0)?;
                let mut guids = <[u64; GUIDS]>::decode(input);
                guids[0] = self.guids[0];
                if set && guids != self.guids {
                    host.execute(&GuidSet { guids }).ok_or(Status::Busy)?;
                    self.guids = guids;
                    host.notify(Event::GidChange);
                }
                self.guids.encode(output);
            }
            id::SL_TO_VL => settings::serve_table(&mut self.sl_to_vl, request, input, output),
            id::VL_ARBITRATION => self.settings.serve_arbitration(request, input, output)?,
            _ => return Err(Status::BadAttribute),
        }
        Ok(())
    }

    /// Applies a Set of PortInfo to the NIC and the agent, and raises the port events that follow.
    /// An invalid one changes nothing.
    fn set_port_info(&mut self, host: &impl Host, new: &PortInfo) -> Result<(), Status> {
        let (port, counts) = query_port(host)?;
        let transition = Transition::new(new, port.state)?;
        settings::check_addresses(new)?;
        PortSettings::check(new)?;

        let set = PortSet {
            info: port::PortInfo {
                gid_prefix: new.gid_prefix,
                lid: new.lid,
                state: transition.state.unwrap_or_default(),
                phys_state: transition.phys_state.unwrap_or_default(),
                lmc: new.lmc,
            },
            set_gid_prefix: true,
            set_lid: true,
            set_state: transition.state.is_some(),
            set_phys_state: transition.phys_state.is_some(),
        };
        host.execute(&set).ok_or(Status::Busy)?;

        let old = self.settings.info();
        self.settings.set(new);
        self.m_key.set(new);
        if new.pkey_violations == 0 {
            self.pkey_violations_baseline = counts.pkey_violations;
        }
        if new.qkey_violations == 0 {
            self.qkey_violations_baseline = counts.qkey_violations;
        }

        if (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl) {
            host.notify(Event::SmChange);
        }
        self.refresh(host);
        if new.client_reregister {
            host.notify(Event::ClientReregister);
        }
        Ok(())
    }
}
