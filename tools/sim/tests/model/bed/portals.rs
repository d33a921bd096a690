// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A process that uses the Portals objects, as libcxi does.

use cxi_sim::proto::account::AccountSet;
use cxi_sim::proto::code::ReturnCode;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::{device_address, Table};
use cxi_sim::proto::portals::admin::*;
use cxi_sim::proto::portals::command::*;
use cxi_sim::proto::portals::event::*;
use cxi_sim::proto::portals::TXQS;
use cxi_sim::proto::ring::Slot;

use super::{contiguous, Bed, MILLISECOND, PAGE};

/// The bytes of a process's memory.
pub const MEMORY: u64 = 4 << 20;
/// The slots of its command rings.
pub const COMMAND_SLOTS: u32 = 1024;

/// A command ring with its launch page.
#[derive(Clone, Copy)]
pub struct Queue {
    pub ring: u64,
    pub launch: u64,
    /// The next slot to write.
    pub write: u32,
}

/// An LNI with one object of each kind, all of which have its `index`. That is also its PID.
pub struct Process {
    pub nic: usize,
    pub index: u16,
    /// The bus address of its memory.
    pub memory: u64,
    pub txq: Queue,
    pub tgq: Queue,
    pub writeback: u64,
    events: u64,
    event_slots: u32,
    read: u32,
    software_state: u64,
}

/// An event, whose slot has been read.
#[derive(Clone, Copy, Debug)]
pub struct PortalsEvent {
    pub kind: EventKind,
    pub code: ReturnCode,
    words: Slot,
}

impl PortalsEvent {
    /// Returns its fields.
    pub fn fields<T: Layout>(&self) -> T {
        T::decode(&self.words[8 - T::WORDS..]).unwrap()
    }
}

/// Returns a command of one slot.
pub fn command(family: Family, opcode: u8, fields: &impl Layout) -> Slot {
    let start = CommandStart {
        family,
        size: 1,
        opcode,
        ..Default::default()
    };
    let mut slot = start.encode();
    fields.encode_into(&mut slot);
    slot
}

impl Process {
    /// Returns the I/O virtual address of a byte of its memory.
    pub fn iova(&self, offset: u64) -> u64 {
        device_address(self.index.into()) + offset
    }

    /// Returns a DMA command for `length` bytes at the start of its memory, to `target`.
    pub fn dma(&self, target: &Process, length: u32) -> DmaCommand {
        let dfa = Dfa {
            pid: target.index,
            index_high: 0,
            nid: target.nic as u32 + 1,
        };
        DmaCommand {
            dfa: dfa.encode::<1>()[0] as u32,
            local_addr: self.iova(0),
            length,
            initiator: (u32::from(self.index) << 23) | (self.nic as u32 + 1),
            ..Default::default()
        }
    }

    /// Returns the slot of a DMA command that gives one event, and counts.
    pub fn transfer(&self, opcode: TransferOpcode, fields: DmaCommand) -> Slot {
        let mut slot = command(Family::Dma, opcode as u8, &fields);
        let reporting = Reporting {
            event_send_disable: true,
            use_offset_for_get: true,
            count_ack: true,
            count_reply: true,
            eq: self.index,
            ct: self.index,
            ..Default::default()
        };
        reporting.encode_into(&mut slot);
        slot
    }

    /// Returns an entry that takes any message, for all its memory.
    pub fn entry(&self) -> EntryCommand {
        EntryCommand {
            pte: self.index,
            event_link_disable: true,
            event_unlink_disable: true,
            op_get: true,
            op_put: true,
            start: self.iova(0),
            length: MEMORY,
            match_id: u32::MAX,
            ignore_bits: u64::MAX,
            ..Default::default()
        }
    }
}

impl Bed {
    /// Starts a process with an enabled PTE that matches.
    pub fn process(&mut self, nic: usize, vni: u16) -> Process {
        self.process_with(nic, vni, 4096, PortalOptions::default())
    }

    /// Starts one whose event queue has `event_slots`, and whose PTE has more options.
    pub fn process_with(
        &mut self,
        nic: usize,
        vni: u16,
        event_slots: u32,
        options: PortalOptions,
    ) -> Process {
        let index = self.next_index();
        let guest = &mut self.guests[nic];
        let mut queue = || Queue {
            ring: guest.alloc(64 * u64::from(COMMAND_SLOTS)),
            launch: guest.alloc(PAGE),
            write: 4,
        };
        let mut process = Process {
            nic,
            index,
            txq: queue(),
            tgq: queue(),
            memory: guest.alloc(MEMORY),
            writeback: guest.alloc(PAGE),
            events: guest.alloc(64 * u64::from(event_slots)),
            event_slots,
            read: 1,
            software_state: guest.alloc(PAGE),
        };
        let (lni, account, eq, pte, ct) = (index, index, index, index, index);
        self.limit_entries(&process, 1 << 16);
        self.admin(nic, LniCreate { lni, account }).unwrap();
        self.admin(
            nic,
            ProfileSet {
                lni,
                vni,
                ..Default::default()
            },
        )
        .unwrap();
        let translation = TranslationCreate {
            translation: index.into(),
            lni,
            readable: true,
            writable: true,
            length: MEMORY,
            table: Table {
                root: process.memory,
                ..Default::default()
            },
        };
        self.admin(nic, translation).unwrap();
        let (ring, software_state) = (
            contiguous(process.events, event_slots),
            process.software_state,
        );
        self.admin(
            nic,
            EventsCreate {
                eq,
                lni,
                ring,
                software_state,
                ..Default::default()
            },
        )
        .unwrap();
        self.admin(
            nic,
            CounterCreate {
                ct,
                lni,
                writeback: process.writeback,
            },
        )
        .unwrap();
        for (cmdq, queue) in [(index, process.txq), (index + TXQS as u16, process.tgq)] {
            let (ring, launch) = (contiguous(queue.ring, COMMAND_SLOTS), queue.launch);
            self.admin(
                nic,
                CommandsCreate {
                    cmdq,
                    lni,
                    eq,
                    lcid: 0,
                    triggered: true,
                    ring,
                    launch,
                },
            )
            .unwrap();
        }
        let options = PortalOptions {
            matching: true,
            ..options
        };
        self.admin(
            nic,
            PortalCreate {
                pte,
                lni,
                eq,
                options,
            },
        )
        .unwrap();
        for index in [0, 255] {
            self.admin(
                nic,
                PortalMap {
                    pte,
                    vni,
                    pid: pte,
                    index,
                    remove: false,
                },
            )
            .unwrap();
        }
        self.set_state(&mut process, PortalState::Enabled, 0);
        assert_eq!(
            self.outcomes(&mut process),
            [(EventKind::StateChange, ReturnCode::Ok)]
        );
        process
    }

    /// Sets how many list entries a process may hold.
    pub fn limit_entries(&mut self, process: &Process, les: u32) {
        let limits = AccountSet {
            account: process.index,
            les,
            tles: 8,
            ..Default::default()
        };
        self.admin(process.nic, limits).unwrap();
    }

    /// Writes slots to a ring, without ringing it.
    pub fn emit(&self, nic: usize, queue: &mut Queue, slots: &[Slot]) {
        for slot in slots {
            self.guests[nic].set(queue.ring + 64 * u64::from(queue.write), *slot);
            queue.write = cxi_sim::proto::ring::next(queue.write, 4, COMMAND_SLOTS);
        }
    }

    /// Writes slots to a ring, rings it, and waits long enough for a scan.
    pub fn launch(&mut self, nic: usize, queue: &mut Queue, slots: &[Slot]) {
        self.emit(nic, queue, slots);
        self.guests[nic].set(queue.launch, u64::from(queue.write));
        self.advance(10 * MILLISECOND);
    }

    /// Has a process submit transmit commands.
    pub fn transmit(&mut self, process: &mut Process, slots: &[Slot]) {
        self.launch(process.nic, &mut process.txq, slots);
    }

    /// Has a process submit a target command.
    pub fn target(&mut self, process: &mut Process, opcode: QueueOpcode, fields: impl Layout) {
        let slot = command(Family::Queue, opcode as u8, &fields);
        self.launch(process.nic, &mut process.tgq, &[slot]);
    }

    /// Has a process change the state of its PTE.
    pub fn set_state(&mut self, process: &mut Process, state: PortalState, drop_count: u32) {
        let fields = SetStateCommand {
            state: state as u8,
            pte: process.index,
            drop_count,
        };
        self.target(process, QueueOpcode::SetState, fields);
    }

    /// Reads and acknowledges a process's events.
    pub fn portals_events(&self, process: &mut Process) -> Vec<PortalsEvent> {
        let (guest, mut events) = (&self.guests[process.nic], Vec::new());
        loop {
            let address = process.events + 64 * u64::from(process.read);
            let words: Slot = guest.get(address);
            let Some(code) = ReturnCode::from_raw((words[7] >> 56) as u8) else {
                guest.set(process.software_state, u64::from(process.read));
                return events;
            };
            let mut first = 0;
            let kind = loop {
                match EventStart::decode(&words[first..]).unwrap() {
                    EventStart {
                        kind: EventKind::Null,
                        size,
                    } => first += 1 << size,
                    EventStart { kind, .. } => break kind,
                }
            };
            events.push(PortalsEvent { kind, code, words });
            guest.set(address, [0u64; 8]);
            process.read = cxi_sim::proto::ring::next(process.read, 1, process.event_slots);
        }
    }

    /// Does that, and returns their kinds and return codes.
    pub fn outcomes(&self, process: &mut Process) -> Vec<(EventKind, ReturnCode)> {
        let events = self.portals_events(process);
        events
            .iter()
            .map(|event| (event.kind, event.code))
            .collect()
    }

    /// Fills a part of a process's memory with words that depend on `seed`, and returns them.
    pub fn write_pattern(&self, process: &Process, offset: u64, words: u64, seed: u64) -> Vec<u64> {
        for index in 0..words {
            let word = (index + 1) * 0x1_0001 * (2 * seed + 1);
            self.guests[process.nic].set(process.memory + offset + 8 * index, word);
        }
        self.words(process, offset, words)
    }

    /// Returns a part of a process's memory.
    pub fn words(&self, process: &Process, offset: u64, count: u64) -> Vec<u64> {
        let word = |index| self.guests[process.nic].get(process.memory + offset + 8 * index);
        (0..count).map(word).collect()
    }
}
