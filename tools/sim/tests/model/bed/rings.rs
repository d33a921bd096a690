// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The owner's side of command rings, event rings and the notification queue.

use std::sync::atomic::{fence, Ordering};

use cxi_sim::proto::admin::RingMemory;
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::event::Event;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::Table;
use cxi_sim::proto::notify::{self, Notification, NotificationKind};
use cxi_sim::proto::regs::{self, doorbell};
use cxi_sim::proto::ring::{self, cmdq, eq, CommandStatus, Slot};
use cxi_sim::proto::target::TargetCommand;
use vm_memory::VolatileMemory;

use super::{Bed, Job, Qp, MILLISECOND, NQ, NQ_ENTRIES};

/// The slots of each of a QP's rings, unless [`Bed::slots`] is changed.
pub const SLOTS: u32 = 64;

/// Describes a ring in contiguous memory at bus address `root`.
pub fn contiguous(root: u64, slots: u32) -> RingMemory {
    RingMemory {
        table: Table {
            root,
            ..Default::default()
        },
        slots,
    }
}

impl Bed {
    /// Writes slots to a command ring without ringing.
    pub fn push(&mut self, nic: usize, ring: u64, slots: &[Slot]) {
        let guest = &self.guests[nic];
        let mut write: u32 = guest.get(ring + cmdq::WR_PTR as u64);
        for slot in slots {
            guest.set(ring + u64::from(write) * 64, *slot);
            write = ring::next(write, cmdq::FIRST_SLOT, self.slots);
        }
        fence(Ordering::Release);
        guest.set(ring + cmdq::WR_PTR as u64, write);
    }

    /// Rings a command queue's bell in a job's page, and wakes the device if it has to be.
    pub fn ring(&mut self, job: Job, cmdq: u16) {
        let (guest, bell) = (&self.guests[job.nic], usize::from(doorbell::bell(cmdq)));
        for offset in [doorbell::BELL + bell, doorbell::SUMMARY + bell / 32] {
            let offset = usize::from(job.index) * regs::PAGE_SIZE + offset;
            fence(Ordering::Release);
            guest.bar.get_ref(offset).unwrap().store(1u8);
        }
        if guest.doorbell_state(job.index) == doorbell::ASLEEP {
            self.write_register(job.nic, regs::WAKE, job.index.into());
        }
    }

    /// Writes slots to a QP's TXQ, and rings its doorbell.
    pub fn post(&mut self, qp: &Qp, slots: &[Slot]) {
        self.push(qp.job.nic, qp.txq, slots);
        self.ring(qp.job, 2 * qp.index);
    }

    /// Runs a request to its end, and returns its status and return code.
    pub fn execute(&mut self, qp: &Qp, slots: &[Slot]) -> (Status, ReturnCode) {
        self.post(qp, slots);
        self.run(50 * MILLISECOND);
        match self.events(qp)[..] {
            [Event::Initiator(event)] => (event.status, event.return_code),
            ref events => panic!("not one completion: {events:?}"),
        }
    }

    /// Runs a target command, and returns its return code.
    pub fn append(&mut self, qp: &Qp, command: TargetCommand) -> ReturnCode {
        let status =
            |bed: &Self| CommandStatus::decode(&[bed.guests[qp.job.nic].get(qp.tgq)]).unwrap();
        let before = status(self);
        self.push(qp.job.nic, qp.tgq, &[command.encode()]);
        self.ring(qp.job, 2 * qp.index + 1);
        self.run(0);
        let after = status(self);
        assert_ne!(after.rd_ptr, before.rd_ptr);
        if after.rejected == before.rejected {
            ReturnCode::Ok
        } else {
            after.return_code
        }
    }

    /// Takes the oldest event from a QP's EQ, if there is one.
    fn next_event(&self, qp: &Qp) -> Option<Event> {
        let guest = &self.guests[qp.job.nic];
        let read: u32 = guest.get(qp.eq + eq::RD_PTR as u64);
        let addr = qp.eq + u64::from(read) * 64;
        if !Event::is_valid(guest.get(addr + 56)) {
            return None;
        }
        // The last word is written last, perhaps by another thread.
        fence(Ordering::Acquire);
        let slot: Slot = guest.get(addr);
        guest.set(addr + 63, 0u8);
        guest.set(
            qp.eq + eq::RD_PTR as u64,
            ring::next(read, eq::FIRST_SLOT, self.slots),
        );
        Some(Event::decode(&slot).unwrap())
    }

    /// Does the same, and returns its status.
    pub fn next_status(&self, qp: &Qp) -> Option<Status> {
        self.next_event(qp).map(|event| match event {
            Event::Initiator(event) => event.status,
            Event::Target(event) => event.status,
            Event::Null => panic!("the device wrote a null event"),
        })
    }

    /// Takes all the events from a QP's EQ.
    pub fn events(&mut self, qp: &Qp) -> Vec<Event> {
        std::iter::from_fn(|| self.next_event(qp)).collect()
    }

    /// Takes all the events from a QP's EQ, and returns their statuses.
    pub fn statuses(&mut self, qp: &Qp) -> Vec<Status> {
        std::iter::from_fn(|| self.next_status(qp)).collect()
    }

    /// Takes a NIC's notifications, and returns the kind and index of all but the port's.
    pub fn notifications(&mut self, nic: usize) -> Vec<(NotificationKind, u16)> {
        let guest = &self.guests[nic];
        let (consumed, produced): (u32, u32) =
            (guest.get(NQ + notify::CONSUMED as u64), guest.get(NQ));
        guest.set(NQ + notify::CONSUMED as u64, produced);
        let entry =
            |count| guest.get(NQ + notify::ENTRIES as u64 + u64::from(count % NQ_ENTRIES) * 8);
        let entries =
            (consumed..produced).map(|count| Notification::decode(&[entry(count)]).unwrap());
        entries
            .map(|entry| (entry.kind, entry.index))
            .filter(|entry| entry.0 != NotificationKind::Port)
            .collect()
    }
}
