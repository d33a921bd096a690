// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The NICs and the switch between them, driven through plain memory and a clock that is passed in.
//!
//! Command queues are served by deficit round robin. A queue's *turn* lasts until it has used up
//! its *quantum*, a number of bytes that depends on its traffic class. A message that is longer
//! than that moves in several *pieces*, one in each turn.

mod datagram;
mod transfer;
mod transmit;

use std::fmt;
use std::sync::Arc;

use vm_memory::MmapRegion;

use crate::memory::{Memory, Span};
use crate::nic::{Fault, Nic, Trace};
use crate::proto::counter::Counter;
use crate::proto::regs;
use crate::switch::{Switch, SwitchEvent};

/// The bytes that each request is charged against its queue's quantum, on top of its payload.
const REQUEST_COST: u64 = 2 << 10;

/// The NICs and their switch. Methods take a NIC's number, from 0, and times in nanoseconds.
pub struct Fabric {
    nics: Vec<Nic>,
    switch: Switch,
    /// When the switch next has something to do.
    switch_deadline: Option<u64>,
    /// The NIC and PTE that had the last turn.
    last_turn: Option<(usize, u16)>,
    /// Until when queues count as competing, and so get the shorter quantum.
    contended_until: u64,
    /// How many receives the current request has been compared with, without a match.
    receives_searched: usize,
    /// Scratch space for the two ends of a transfer, and for a datagram.
    local: Vec<Span>,
    remote: Vec<Span>,
    payload: Vec<u8>,
}

impl Fabric {
    /// Creates a NIC for each of `doorbells`, which are the memory behind their BAR2.
    pub fn new(switch: Switch, doorbells: Vec<Arc<MmapRegion>>) -> Self {
        let nics = doorbells
            .into_iter()
            .enumerate()
            .map(|(number, bar)| Nic::new(number, bar))
            .collect();
        Self {
            nics,
            switch,
            switch_deadline: Some(0),
            last_turn: None,
            contended_until: 0,
            receives_searched: 0,
            local: Vec::new(),
            remote: Vec::new(),
            payload: Vec::new(),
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
        self.nics[nic].memory = Memory::default();
        self.nics[nic].inject(Fault::Clear);
        self.reset(nic);
    }

    /// Resets a NIC and its port.
    pub fn reset(&mut self, nic: usize) {
        let used = self.nics[nic].is_started();
        self.nics[nic].reset();
        let present = self.nics[nic].interrupt.is_some();
        if used {
            self.switch_mut().reset_port(nic, present);
        } else {
            self.switch_mut().reset_unused_port(nic, present);
        }
    }

    /// Allows or forbids a NIC's DMA.
    pub fn set_bus_master(&mut self, nic: usize, enabled: bool) {
        self.nics[nic].memory.bus_master = enabled;
    }

    /// Returns a NIC's DMA mappings.
    pub fn memory(&mut self, nic: usize) -> &mut Memory {
        &mut self.nics[nic].memory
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

    /// Writes 32 bits of BAR0, and polls once so that the work it causes begins at once.
    pub fn write_register(&mut self, nic: usize, offset: usize, value: u32, now: u64) {
        // Doorbells that were rung before an admin command was submitted are served before it.
        self.poll(now);
        if offset == regs::RESET && value == 1 && !self.reads_all_ones(nic) {
            self.reset(nic);
        } else {
            self.nics[nic].write_register(offset, value);
        }
        self.poll(now);
    }

    /// Returns the switch.
    pub fn switch(&self) -> &Switch {
        &self.switch
    }

    /// Returns the switch, to change it. The next poll then runs the switch's timers.
    pub fn switch_mut(&mut self) -> &mut Switch {
        self.switch_deadline = Some(0);
        &mut self.switch
    }

    /// Returns a NIC's counters, in the order of [`Counter::ALL`].
    pub fn counters(&self, nic: usize) -> [u64; Counter::COUNT] {
        self.nics[nic].read_counters()
    }

    /// Injects a fault into a NIC, to test its driver.
    pub fn inject(&mut self, nic: usize, fault: Fault) {
        self.nics[nic].inject(fault);
    }

    /// Whether a NIC reads as all ones, as a device that has left the PCI bus does.
    pub fn reads_all_ones(&self, nic: usize) -> bool {
        self.nics[nic].reads_all_ones()
    }

    /// Sets the NICs' clocks.
    pub fn set_time(&mut self, now: u64) {
        for nic in &mut self.nics {
            nic.now = now;
        }
    }

    /// Does a bounded amount of work for each NIC, and says whether any queue had some.
    pub fn poll(&mut self, now: u64) -> bool {
        self.set_time(now);
        let mut worked = false;
        for nic in 0..self.nics.len() {
            if self.nics[nic].run_admin(&mut self.switch) {
                self.switch_deadline = Some(0);
            }
            for cmdq in self.nics[nic].next_turns().into_iter().flatten() {
                // The turn before this one may have stalled the NIC.
                if self.nics[nic].is_stalled() {
                    self.nics[nic].requeue(cmdq, None);
                } else {
                    self.take_turn(nic, cmdq);
                }
                worked = true;
            }
        }
        if self.switch_deadline.is_some_and(|due| due <= now) {
            self.switch_deadline = self.switch.tick(now);
        }
        while let Some(event) = self.switch.next_event() {
            match event {
                SwitchEvent::PortChanged(nic) => self.nics[nic].notify_port(),
                SwitchEvent::Deliver(packet) => self.deliver_management(packet),
            }
        }
        worked
    }

    /// Whether some NIC sees its doorbells only if [`Fabric::poll`] keeps being called.
    pub fn is_polling(&self) -> bool {
        self.nics.iter().any(Nic::is_polling)
    }

    /// Returns when [`Fabric::poll`] must next be called even if no doorbell is rung.
    pub fn deadline(&self) -> Option<u64> {
        self.nics
            .iter()
            .filter_map(Nic::deadline)
            .chain(self.switch_deadline)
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
