// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The agents of a channel adapter (CA): the NIC's side of management.
//!
//! The device keeps what decides where traffic goes: the port's LID, its states and its tables. The
//! agent keeps everything else, and a copy of the tables.

mod attributes;
mod traps;

use super::attribute::{capability, id, NodeInfo, PortInfo};
use super::m_key::MKey;
use super::performance::CounterBaselines;
use super::settings::{self, PortSettings, SlToVl, DEFAULT_SL_TO_VL};
use super::trap::{RepeatedTrap, ViolationTraps};
use super::{class, method, respond, Header, Mad, Status};
use crate::proto::admin::{DeviceInfo, Request};
use crate::proto::layout::Attribute;
use crate::proto::port::{
    self, LinkInfo, LinkQuery, NodeIdentity, PortCounters, PortCountersQuery, PortQuery, PortState,
    GUIDS, PKEYS,
};
use crate::proto::regs::{PCI_DEVICE, PCI_VENDOR};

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

/// The port that an [`Agent`] answers for, and its node.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// The node's type, as in NodeInfo.
    pub node_type: u8,
    /// The node's GUID.
    pub node_guid: u64,
    /// The port's GUID.
    pub port_guid: u64,
    /// The port's number.
    pub port: u8,
    /// What else the node says about itself.
    pub node: NodeIdentity,
    /// The device has the port commands of interface version 1.3. Without them its link is 4X HDR,
    /// it has one LID, and it neither maps nor counts service levels.
    pub extended: bool,
}

impl Identity {
    /// Returns the identity of a NIC. `node` is its reply to `NodeQuery`, if it has that command.
    pub fn of_nic(device: &DeviceInfo, node: Option<NodeIdentity>) -> Self {
        Self {
            node_type: NodeInfo::CA,
            node_guid: device.node_guid,
            port_guid: device.port_guid,
            port: PORT,
            node: node.unwrap_or(NodeIdentity {
                system_guid: device.node_guid,
                vendor_id: PCI_VENDOR.into(),
                device_id: PCI_DEVICE,
                ports: 1,
                description_words: [0; 8],
            }),
            extended: node.is_some(),
        }
    }
}

/// The subnet management agent and the performance agent of one adapter's port.
#[derive(Debug)]
pub struct Agent {
    /// The node's description, padded with zeros.
    description: [u8; 64],
    identity: Identity,
    /// The capability bits of the software on the port.
    software_capabilities: u32,
    /// Whether an SMP has asked about the node.
    discovered: bool,
    /// Trap 144, and whether one of the changes that it reports is to the description.
    change_trap: RepeatedTrap,
    description_changed: bool,
    violation_traps: ViolationTraps,
    settings: PortSettings,
    m_key: MKey,
    sl_to_vl: SlToVl,
    pkeys: [u16; PKEYS],
    guids: [u64; GUIDS],
    /// The port's state at the last refresh, against which changes are detected.
    last_port: port::PortInfo,
    /// The link's widths and speeds at the last refresh.
    link: LinkInfo,
    /// The port's counts of link failures and of wrong keys at the last refresh.
    link_downed: u64,
    violations: u64,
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
    pub fn new(host: &impl Host, identity: Identity) -> Option<Self> {
        let (last_port, counts) = query_port(host).ok()?;
        let link = match identity.extended {
            true => host.execute(&LinkQuery {})?,
            false => LinkInfo::FIXED,
        };
        let mut guids = [0; GUIDS];
        guids[0] = identity.port_guid;
        Some(Self {
            description: identity.node.description(),
            identity,
            software_capabilities: 0,
            discovered: false,
            change_trap: RepeatedTrap::default(),
            description_changed: false,
            violation_traps: ViolationTraps::default(),
            settings: PortSettings::default(),
            m_key: MKey::default(),
            sl_to_vl: DEFAULT_SL_TO_VL,
            pkeys: settings::DEFAULT_PKEYS,
            guids,
            last_port,
            link,
            link_downed: counts.link_downed,
            violations: 0,
            pkey_violations_baseline: 0,
            qkey_violations_baseline: 0,
            baselines: CounterBaselines::default(),
        })
    }

    /// Returns the link's speed, numbered as verbs does.
    pub fn active_speed(&self) -> u16 {
        self.link.active.speeds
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
        if self.capabilities() != old {
            self.raise_local_change(false);
        }
    }

    /// Returns the port's capability mask: the agent's own bits, and those that software has set.
    fn capabilities(&self) -> u32 {
        CAPABILITIES | self.software_capabilities
    }

    /// Sets the node's description, padded with zeros. A change queues trap 144, once an SMP has
    /// asked about the node.
    pub fn set_description(&mut self, description: &[u8; 64]) {
        if self.description != *description {
            self.raise_local_change(true);
        }
        self.description = *description;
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
            lmc: port.lmc,
            state: port.state as u8,
            phys_state: port.phys_state as u8,
            capabilities: self.capabilities(),
            capabilities2: self.link.supported.capabilities2(),
            local_port: self.identity.port,
            guid_cap: GUIDS as u8,
            pkey_violations: since(counts.pkey_violations, self.pkey_violations_baseline)
                .unwrap_or(u16::MAX),
            qkey_violations: since(counts.qkey_violations, self.qkey_violations_baseline)
                .unwrap_or(u16::MAX),
            ..self.link.report(self.settings.info())
        }
    }

    /// Returns the port's state to assume when the NIC does not answer: down, with its last
    /// address.
    fn port_when_down(&self) -> port::PortInfo {
        port::PortInfo {
            lid: self.last_port.lid,
            lmc: self.last_port.lmc,
            gid_prefix: self.last_port.gid_prefix,
            ..Default::default()
        }
    }

    /// Reads the port's state from the NIC, stores it, and raises a port event for each change.
    pub fn refresh(&mut self, host: &impl Host) {
        let (new, link_downed) = match query_port(host) {
            Ok((new, counts)) => {
                if self.identity.extended {
                    self.link = host.execute(&LinkQuery {}).unwrap_or(self.link);
                    let violations = counts.pkey_violations.wrapping_add(counts.qkey_violations);
                    if core::mem::replace(&mut self.violations, violations) != violations {
                        self.violation_traps.raise();
                    }
                }
                (new, counts.link_downed)
            }
            Err(_) => (self.port_when_down(), self.link_downed),
        };
        let old = core::mem::replace(&mut self.last_port, new);
        let link_flapped = core::mem::replace(&mut self.link_downed, link_downed) != link_downed;
        let (was, is) = (
            old.state == PortState::Active,
            new.state == PortState::Active,
        );
        for (happened, event) in [
            (was && (link_flapped || !is), Event::Error),
            (old.gid_prefix != new.gid_prefix, Event::GidChange),
            ((old.lid, old.lmc) != (new.lid, new.lmc), Event::LidChange),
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
                self.change_trap.repress(&request);
            }
            return Verdict::Drop;
        }
        if !request.is_request() {
            return Verdict::Pass;
        }
        *response = if request.class == class::PERFORMANCE {
            respond(mad, |input, output| {
                self.serve_counters(host, &request, input, output)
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
}
