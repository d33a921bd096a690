// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One NIC: the objects that its driver has created, and its ends of the transport.
//!
//! The guest is not trusted. Whatever is read from its memory is read once, and the copy is
//! checked. Objects refer to each other by index and count their users, so that no index dangles.

mod accept;
mod account;
mod admin;
mod buffer;
mod cmdq;
mod counters;
mod device_memory;
mod doorbell;
mod eq;
mod fault;
mod group;
mod key_command;
mod list;
mod md;
mod migration;
mod moderation;
mod multicast;
mod notify;
mod object_table;
mod paging;
mod path;
mod portals;
mod pte;
mod registers;
mod rendezvous;
mod request;
mod requester;
mod responder;
mod ring;
mod schedule;
mod stall;
mod state;
mod tags;
mod tgq;
mod trace;
mod txq;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use vm_memory::MmapRegion;

pub(crate) use buffer::Buffer;
pub use doorbell::POLL_TIME;
pub use fault::{Fault, FuzzTarget};
pub(crate) use list::ReceiveClaim;
pub(crate) use path::Burst;
pub(crate) use request::CompletionError;
pub(crate) use requester::Step;
pub(crate) use responder::ResponderId;
pub(crate) use schedule::Sender;
pub(crate) use trace::{trace, Trace};
pub(crate) use txq::Initiator;

use crate::memory::{Memory, Span};
use crate::proto::admin::DeviceInfo;
use crate::proto::regs;
use counters::Counters;
use object_table::ObjectTable;

/// The device's limits. The GUIDs are the subnet's to give.
pub const LIMITS: DeviceInfo = DeviceInfo {
    node_guid: 0,
    port_guid: 0,
    groups: regs::GROUPS as u32,
    domains: 8192,
    mds: 80 * 1024,
    eqs: 8192,
    ptes: 8192,
    cmdqs: 16384,
    les: 1 << 22,
    regions_per_pte: 8192,
    multicast_groups: 1024,
    multicast_members: 256,
};

/// The state of one modelled NIC: its registers, its objects and its view of guest memory.
pub(crate) struct Nic {
    // What outlasts a reset.
    pub(crate) number: usize,
    /// It is shared only while packets that refer to it are delivered.
    pub(crate) memory: Arc<Memory>,
    pub(crate) trace: Trace,
    pub(crate) interrupt: Option<Box<dyn FnMut(usize) + Send>>,
    faults: fault::Faults,
    /// The latest number given to a run of PSNs. Peers may remember those from before a reset.
    connections: u32,

    /// The time of whatever the NIC is doing, in nanoseconds.
    pub(crate) now: u64,
    pub(crate) counters: Counters,
    counter_sets: counters::CounterSets,
    /// The driver has cleared some device memory, to give it out.
    device_memory_used: bool,
    page_faults: paging::PageFaults,
    fatal: bool,
    admin: admin::AdminQueue,
    notifications: [Option<notify::NotificationQueue>; regs::VECTORS],
    doorbells: doorbell::Doorbells,
    schedule: schedule::Schedule,
    stall: stall::Stall,

    groups: ObjectTable<group::Group>,
    domains: ObjectTable<group::Domain>,
    mds: ObjectTable<md::Md>,
    eqs: ObjectTable<eq::Eq>,
    ptes: ObjectTable<pte::Pte>,
    cmdqs: ObjectTable<cmdq::CmdqContext>,
    /// The PTE at each endpoint.
    endpoints: BTreeMap<u32, u16>,
    recent_ptes: accept::RecentPtes,
    /// The PTEs in each multicast group.
    multicast: BTreeMap<[u8; 16], BTreeSet<u16>>,
    /// The latest serial number given to a PTE or a region entry. Unlike indices, none is reused.
    serial: u64,
    /// What it counts and limits for each service.
    accounts: account::Accounts,
    /// Its Portals objects.
    portals: portals::Portals,
    peers: responder::Peers,

    /// The work that arriving packets have caused beyond their own copy, as bytes to charge their
    /// sender. The fabric takes it.
    pub(crate) receive_cost: u64,
    /// Scratch space for the memory that an arriving packet goes to.
    spans: Vec<Span>,
    /// Scratch space for the slots of a transmit command after its first.
    command_words: Vec<u64>,
}

impl Nic {
    /// Creates NIC `number` as it is after a reset. `doorbells` is the memory of its BAR2.
    pub(crate) fn new(number: usize, doorbells: Arc<MmapRegion>) -> Self {
        Self {
            number,
            memory: Arc::new(Memory::new(doorbells.clone())),
            trace: Trace::default(),
            interrupt: None,
            faults: fault::Faults::default(),
            connections: 0,
            now: 0,
            counters: Counters::default(),
            counter_sets: counters::CounterSets::default(),
            device_memory_used: false,
            page_faults: paging::PageFaults::default(),
            fatal: false,
            admin: admin::AdminQueue::default(),
            notifications: Default::default(),
            doorbells: doorbell::Doorbells::new(doorbells),
            schedule: schedule::Schedule::default(),
            stall: stall::Stall::default(),
            groups: ObjectTable::new(LIMITS.groups),
            domains: ObjectTable::new(LIMITS.domains),
            mds: ObjectTable::new(LIMITS.mds),
            eqs: ObjectTable::new(LIMITS.eqs),
            ptes: ObjectTable::new(LIMITS.ptes),
            cmdqs: ObjectTable::new(LIMITS.cmdqs),
            endpoints: BTreeMap::new(),
            recent_ptes: accept::RecentPtes::default(),
            multicast: BTreeMap::new(),
            serial: 0,
            accounts: account::Accounts::default(),
            portals: portals::Portals::default(),
            peers: responder::Peers::default(),
            receive_cost: 0,
            spans: Vec::new(),
            command_words: Vec::new(),
        }
    }

    /// Resets the NIC, destroying every object. DMA mappings and injected faults stay.
    pub(crate) fn reset(&mut self) {
        trace!(self, "reset");
        for (group, _) in self.groups.iter() {
            self.doorbells.close(group as u16);
        }
        self.erase_device_memory();
        let old = std::mem::replace(self, Self::new(self.number, self.doorbells.region()));
        self.memory = old.memory;
        self.trace = old.trace;
        self.interrupt = old.interrupt;
        self.faults = old.faults;
        self.connections = old.connections;
        self.now = old.now;
        self.set_oversubscribed(old.doorbells.is_oversubscribed());
    }

    /// Drops the DMA mappings of a guest that has gone.
    pub(crate) fn forget_mappings(&mut self) {
        self.memory = Arc::new(Memory::new(self.doorbells.region()));
    }

    /// Whether the NIC works: it has had no fatal error, and the `AllOnes` fault is not injected.
    pub(crate) fn is_running(&self) -> bool {
        !self.fatal && !self.reads_all_ones()
    }

    /// Whether a driver has set up the admin queue since the last reset.
    pub(crate) fn is_started(&self) -> bool {
        self.admin.entries != 0
    }

    /// Whether the NIC executes commands now: it is running, and not waiting for its VMM to write.
    #[inline]
    pub(crate) fn is_executing(&self) -> bool {
        self.is_running() && !self.is_stalled()
    }

    /// Records a fatal error, which stops the NIC until it is reset.
    fn fail(&mut self, why: &str) {
        trace!(self, "fatal error: {why}");
        self.fatal = true;
    }

    /// Returns a serial number that no object has had since the last reset.
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
