// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The NICs, the links and the switches, driven through plain memory and a clock that is passed in.
//!
//! Command queues and responders are served by deficit round robin. Each one's *turn* lasts until
//! it has used up its *quantum*, a number of bytes that depends on its traffic class. A message
//! that is longer than that moves in several bursts, one in each turn.

mod change;
mod credits;
mod crossing;
mod cut;
mod exchange;
mod forward;
mod links;
mod quantum;
mod queues;
mod routes;
mod spare;
mod timers;
mod turn;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use vm_memory::MmapRegion;

use crate::capture::Capture;
use crate::link::Link;
use crate::memory::Memory;
use crate::nic::{Burst, Fault, Nic, ResponderId, Sender, Trace};
use crate::packet::Packet;
use crate::proto::counter::Counter;
use crate::proto::regs;
use crate::subnet::{Subnet, SubnetEvent};
pub use change::Change;
use timers::{TimedEvent, Timers};

/// About the most arrivals and wake-ups that one poll deals with, and the most work that their
/// receivers may do beyond copying, in bytes.
const EVENTS_PER_POLL: usize = 256;
const RECEIVE_COST_PER_POLL: u64 = 128 << 10;

/// Names a capture that a fabric is writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaptureId(u64);

/// The NICs and their subnet. Methods take a NIC's number, from 0, which is also the id of its
/// port, and times in nanoseconds.
pub struct Fabric {
    nics: Vec<Nic>,
    subnet: Subnet,
    routes: routes::RouteCache,
    /// The links that are impaired or have packets on them. The others are all perfect.
    links: links::Links,
    perfect_link: Link,
    queues: queues::Queues,
    now: u64,
    /// When the subnet next has something to do.
    subnet_deadline: Option<u64>,
    timers: Timers,
    parked: credits::Parked,
    /// For each NIC, the bursts that have crossed its link while it was stalled.
    held: Vec<VecDeque<crossing::InFlight>>,
    captures: BTreeMap<CaptureId, Capture>,
    captures_started: u64,
    /// The hosts, if it has been distributed, and the counters that they last gave for their NICs.
    peers: Vec<exchange::Peer>,
    hosts: exchange::Hosts,
    reported: HashMap<usize, [u64; Counter::COUNT]>,

    contention: quantum::Contention,
    /// The responders, with their NICs, that have just been given something to send.
    prompt_responders: Vec<(usize, ResponderId)>,
    /// What the latest burst has cost its receivers, and the NIC that it has stalled.
    receive_cost: u64,
    stalled_target: Option<usize>,
    spare: spare::SpareBuffers,
    /// For each NIC that has sent, the place where it describes its bursts. It is kept, since its
    /// reference to the NIC's memory takes two atomic operations.
    bursts: Vec<Option<Box<Burst>>>,
}

impl Fabric {
    /// Creates a NIC for each of `doorbells`, which are the memory behind their BAR2.
    pub fn new(subnet: Subnet, doorbells: Vec<Arc<MmapRegion>>) -> Self {
        let nics: Vec<_> = doorbells
            .into_iter()
            .enumerate()
            .map(|(number, bar)| Nic::new(number, bar))
            .collect();
        Self {
            held: nics.iter().map(|_| VecDeque::new()).collect(),
            bursts: nics.iter().map(|_| None).collect(),
            nics,
            subnet,
            routes: routes::RouteCache::default(),
            links: links::Links::default(),
            perfect_link: Link::default(),
            queues: queues::Queues::default(),
            now: 0,
            subnet_deadline: Some(0),
            timers: Timers::default(),
            parked: credits::Parked::default(),
            captures: BTreeMap::new(),
            captures_started: 0,
            peers: Vec::new(),
            hosts: exchange::Hosts::default(),
            reported: HashMap::new(),
            contention: quantum::Contention::default(),
            prompt_responders: Vec::new(),
            receive_cost: 0,
            stalled_target: None,
            spare: spare::SpareBuffers::default(),
        }
    }

    /// Starts to write packets to a capture.
    pub fn start_capture(&mut self, capture: Capture) -> CaptureId {
        self.captures_started += 1;
        let id = CaptureId(self.captures_started);
        self.captures.insert(id, capture);
        id
    }

    /// Ends a capture.
    pub fn stop_capture(&mut self, id: CaptureId) {
        self.captures.remove(&id);
    }

    /// Gives a NIC a packet as if it had crossed its link, and sends the responses. The packet is
    /// dropped if the NIC is waiting for its VMM to write memory.
    pub fn deliver(&mut self, nic: usize, packet: &Packet) {
        if !self.nics[nic].is_stalled() && self.arrive(nic, packet).is_ok() {
            self.serve_prompt_responders(&mut None);
        }
    }

    /// Sends a line for every command, match, refusal and event to `sink`.
    pub fn set_trace(&mut self, sink: Box<dyn FnMut(fmt::Arguments) + Send>) {
        let trace = Trace::new(sink);
        for nic in &mut self.nics {
            nic.trace = trace.clone();
        }
    }

    /// Attaches a guest to a NIC, and resets the NIC. `interrupt` raises one of its MSI-X vectors.
    pub fn connect(&mut self, nic: usize, interrupt: Box<dyn FnMut(usize) + Send>) {
        self.nics[nic].interrupt = Some(interrupt);
        self.reset(nic);
    }

    /// Detaches a NIC's guest: drops its DMA mappings and injected faults, and resets the NIC.
    pub fn disconnect(&mut self, nic: usize) {
        self.nics[nic].interrupt = None;
        self.bursts[nic] = None;
        self.nics[nic].forget_mappings();
        self.nics[nic].inject(Fault::Clear);
        self.reset(nic);
    }

    /// Resets a NIC and its port.
    pub fn reset(&mut self, nic: usize) {
        let used = self.nics[nic].is_started();
        self.nics[nic].reset();
        let present = self.nics[nic].interrupt.is_some();
        if used {
            self.subnet_mut().reset_port(nic, present);
        } else {
            self.subnet_mut().reset_unused_port(nic, present);
        }
    }

    /// Allows or forbids a NIC's DMA.
    pub fn set_bus_master(&mut self, nic: usize, enabled: bool) {
        self.memory(nic).bus_master = enabled;
    }

    /// Returns a NIC's DMA mappings.
    pub fn memory(&mut self, nic: usize) -> &mut Memory {
        self.bursts[nic] = None;
        Arc::get_mut(&mut self.nics[nic].memory)
            .expect("no packet outlasts a poll with a reference")
    }

    /// Records that a NIC's [`Vmm`](crate::memory::Vmm) has done the oldest write that it was
    /// given.
    pub fn finish_write(&mut self, nic: usize, now: u64) {
        self.nics[nic].now = now;
        self.nics[nic].finish_write();
    }

    /// Reads 32 bits of BAR0.
    pub fn read_register(&self, nic: usize, offset: usize) -> u32 {
        self.nics[nic].read_register(offset)
    }

    /// Writes 32 bits of a NIC's BAR0. Polls before the write, so that earlier doorbells are served
    /// first, and after it, so that the work it causes begins at once.
    pub fn write_register(&mut self, nic: usize, offset: usize, value: u32, now: u64) {
        // Doorbells that were rung before an admin command was submitted are seen before it.
        self.nics[nic].forget_watches();
        self.poll(now);
        if offset == regs::RESET && value == 1 && !self.reads_all_ones(nic) {
            self.reset(nic);
        } else {
            self.nics[nic].write_register(offset, value);
        }
        self.poll(now);
    }

    /// Handles a store of 8 bytes to a NIC's BAR4, which has the doorbells of counting events.
    pub fn ring_counter(&mut self, nic: usize, offset: usize, value: u64, now: u64) {
        self.set_time(now);
        self.nics[nic].ring_counter(offset, value);
        self.poll(now);
    }

    /// Returns the subnet.
    pub fn subnet(&self) -> &Subnet {
        &self.subnet
    }

    /// Returns the subnet, to change it. The next poll then runs the subnet's timers.
    pub fn subnet_mut(&mut self) -> &mut Subnet {
        self.subnet_deadline = Some(0);
        self.routes.invalidate();
        &mut self.subnet
    }

    /// Returns a NIC's counters, in the order of [`Counter::ALL`].
    pub fn counters(&self, nic: usize) -> [u64; Counter::COUNT] {
        let reported = self.reported.get(&nic).copied();
        reported.unwrap_or_else(|| self.nics[nic].read_counters())
    }

    /// Injects a fault into a NIC, to test its driver.
    pub fn inject(&mut self, nic: usize, fault: Fault) {
        self.nics[nic].inject(fault);
    }

    /// Whether a NIC reads as all ones, as a device that has left the PCI bus does.
    pub fn reads_all_ones(&self, nic: usize) -> bool {
        self.nics[nic].reads_all_ones()
    }

    /// Sets the time of the fabric and of every NIC, in nanoseconds.
    pub fn set_time(&mut self, now: u64) {
        self.now = now;
        for nic in &mut self.nics {
            nic.now = now;
        }
    }

    /// Does a bounded amount of work for each NIC and the links, and says whether there was any.
    pub fn poll(&mut self, now: u64) -> bool {
        self.set_time(now);
        // Responses go first, since a late poll would otherwise let their ACK timeouts expire.
        let mut worked = self.has_waiting() && self.serve_waiting();
        for nic in 0..self.nics.len() {
            if !self.held[nic].is_empty() {
                self.release_held(nic);
                self.serve_prompt_responders(&mut None);
            }
            let adapter = &mut self.nics[nic];
            worked |= adapter.run_portals();
            if let Some(id) = adapter.next_responder() {
                self.take_turn(nic, Sender::Responder(id));
                worked = true;
            }
        }
        for nic in 0..self.nics.len() {
            let adapter = &mut self.nics[nic];
            if adapter.run_admin(&mut self.subnet) {
                self.subnet_deadline = Some(0);
                self.routes.invalidate();
                worked = true;
            }
            if let Some(cmdq) = adapter.next_watched() {
                self.take_turn(nic, Sender::Requester(cmdq));
                worked = true;
            } else if !adapter.has_no_turns() {
                worked |= self.serve_command_queues(nic);
            }
        }
        if self.subnet_deadline.is_some_and(|due| due <= now) {
            self.subnet_deadline = self.subnet_mut().tick(now);
        }
        if self.subnet.has_events() {
            self.serve_subnet();
        }
        worked
    }

    /// Whether any packet or sender waits, for a time or for credits.
    #[inline]
    fn has_waiting(&self) -> bool {
        !(self.timers.is_empty() && self.queues.is_empty() && self.parked.is_empty())
    }

    /// Lets the packets and senders go on whose wait has ended. Says whether there were any.
    #[inline(never)]
    fn serve_waiting(&mut self) -> bool {
        let mut worked = self.run_timers();
        // No packet is discarded for waiting while credits for it are overdue.
        if !self.queues.is_empty() && self.timers.deadline().is_none_or(|due| due > self.now) {
            self.count_waiting();
            worked |= self.expire_queues();
        }
        worked | self.serve_parked()
    }

    /// Serves those of a NIC's command queues whose turn it is. Says whether there were any.
    #[inline(never)]
    fn serve_command_queues(&mut self, nic: usize) -> bool {
        let turns = self.nics[nic].next_turns();
        for &cmdq in turns.iter().flatten() {
            self.take_turn(nic, Sender::Requester(cmdq));
        }
        turns != [None; 2]
    }

    /// Does what the subnet asks for: sends its MADs, and acts on its links' changes.
    #[inline(never)]
    fn serve_subnet(&mut self) {
        while let Some(event) = self.subnet.next_event() {
            match event {
                SubnetEvent::LinkChanged(port) => match self.nics.get_mut(port) {
                    Some(nic) => nic.notify_port(),
                    None => self.serve_port(port),
                },
                SubnetEvent::Send(port, packet) => self.send_management(port, &packet),
            }
        }
    }

    /// Runs a bounded number of the packet arrivals and sender wake-ups that are due, and sends the
    /// responses. Says whether any were due.
    #[inline]
    fn run_timers(&mut self) -> bool {
        self.receive_cost = 0;
        let mut done = 0;
        while done < EVENTS_PER_POLL && self.receive_cost <= RECEIVE_COST_PER_POLL {
            match self.timers.pop_due(self.now) {
                Some((time, TimedEvent::Arrive(in_flight))) => {
                    done += self.finish_crossing(*in_flight, time)
                }
                Some((_, TimedEvent::Resume(nic, sender))) => {
                    self.resume(nic, sender);
                    done += 1;
                }
                None if done == 0 => return false,
                None => break,
            }
        }
        self.answer_arrivals();
        true
    }

    /// Gives a turn to each responder that packets from a link have given something to send.
    #[inline]
    fn answer_arrivals(&mut self) {
        while let Some((nic, id)) = self.prompt_responders.pop() {
            self.take_turn(nic, Sender::Responder(id));
        }
    }

    /// Whether some NIC sees its doorbells only if [`Fabric::poll`] keeps being called.
    pub fn is_polling(&self) -> bool {
        self.nics.iter().any(Nic::is_polling)
    }

    /// Returns when [`Fabric::poll`] must next be called even if no doorbell is rung.
    pub fn deadline(&self) -> Option<u64> {
        let mut nics = self.nics.iter().zip(&self.held);
        let released = nics.any(|(nic, held)| !held.is_empty() && !nic.is_stalled());
        self.nics
            .iter()
            .filter_map(Nic::deadline)
            .chain(self.subnet_deadline)
            .chain(self.timers.deadline())
            .chain(self.parked_deadline())
            .chain(self.queues.deadline(&self.subnet))
            .chain(self.exchange_deadline())
            .chain(released.then_some(0))
            .min()
    }

    /// Whether a resource group has read its latest event, and so may be waiting for another.
    pub fn has_read_all_events(&self, nic: usize, group: u32) -> bool {
        self.nics[nic].has_read_all_events(group)
    }

    /// Tells the guests whether the host is short of cores, so that they yield instead of spinning.
    pub fn set_oversubscribed(&mut self, oversubscribed: bool) {
        for nic in &mut self.nics {
            nic.set_oversubscribed(oversubscribed);
        }
    }
}
