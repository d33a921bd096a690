// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The NICs and the switch between them, driven through plain memory and a clock that is passed in.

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

/// What any request takes from its queue's turn, beside its bytes.
const REQUEST_COST: u64 = 2 << 10;

/// The NICs and their switch. Methods take a NIC's number, from 0, and times in nanoseconds.
pub struct Fabric {
    nics: Vec<Nic>,
    switch: Switch,
    /// When the switch next has something to do.
    switch_deadline: Option<u64>,
    /// The NIC and PTE that had the last turn, and until when queues count as competing.
    last_turn: Option<(usize, u16)>,
    contested_until: u64,
    /// The receives that the present request has been compared with, and did not take.
    passed: usize,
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
            contested_until: 0,
            passed: 0,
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

    /// Gives a NIC to a guest. `interrupt` raises one of its vectors.
    pub fn connect(&mut self, nic: usize, interrupt: Box<dyn FnMut(usize) + Send>) {
        self.nics[nic].interrupt = Some(interrupt);
        self.reset(nic);
    }

    /// Takes a NIC from its guest, forgetting that guest's memory.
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
        self.nics[nic].memory.enabled = enabled;
    }

    /// Returns a NIC's DMA mappings.
    pub fn memory(&mut self, nic: usize) -> &mut Memory {
        &mut self.nics[nic].memory
    }

    /// Records that a NIC's [`Vmm`](crate::memory::Vmm) has done the oldest write that it was given.
    pub fn finish_write(&mut self, nic: usize, now: u64) {
        self.nics[nic].now = now;
        self.nics[nic].finish_write();
    }

    /// Reads 32 bits of BAR0.
    pub fn read_register(&self, nic: usize, offset: usize) -> u32 {
        self.nics[nic].read_register(offset)
    }

    /// Writes 32 bits of BAR0, and does the first of the work that follows.
    pub fn write_register(&mut self, nic: usize, offset: usize, value: u32, now: u64) {
        // What was rung before an admin command was submitted has its turn first.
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

    /// Returns the switch, to change it.
    pub fn switch_mut(&mut self) -> &mut Switch {
        self.switch_deadline = Some(0);
        &mut self.switch
    }

    /// Returns a NIC's counters, in the order of [`Counter::ALL`].
    pub fn counters(&self, nic: usize) -> [u64; Counter::COUNT] {
        self.nics[nic].read_counters()
    }

    /// Makes a NIC misbehave.
    pub fn inject(&mut self, nic: usize, fault: Fault) {
        self.nics[nic].inject(fault);
    }

    /// Whether a NIC is acting as if it had left the bus.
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
                    self.nics[nic].resume(cmdq, None);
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

    /// Returns when [`Fabric::poll`] has work that no doorbell will announce.
    pub fn deadline(&self) -> Option<u64> {
        self.nics
            .iter()
            .filter_map(Nic::deadline)
            .chain(self.switch_deadline)
            .min()
    }

    /// Whether a group has read its latest event, and so may be waiting for another.
    pub fn is_waiting(&self, nic: usize, group: u32) -> bool {
        self.nics[nic].is_waiting(group)
    }

    /// Tells the guests whether the model is short of CPU time.
    pub fn set_crowded(&mut self, crowded: bool) {
        for nic in &mut self.nics {
            nic.set_crowded(crowded);
        }
    }
}
