// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin queue: reading commands, dispatching them, and replying.

use std::fmt::Debug;

use super::fault::ReplyFault;
use super::{trace, Nic, LIMITS};
use crate::memory::Unmapped;
use crate::proto::admin::{
    AdminStatus, Body, DeviceInfo, Empty, Opcode, QueryCounters, QueryDevice, ReplyHeader, Request,
    RequestHeader, ENTRY_SIZE, MAX_ENTRIES, MESSAGE_WORDS,
};
use crate::proto::layout::Layout;
use crate::proto::port::{GuidSet, PkeySet, PortCountersQuery, PortQuery, PortSet};
use crate::switch::Switch;

/// The result of an admin command.
pub(super) type Outcome<T = Empty> = Result<T, AdminStatus>;

/// Fails with `status` unless `condition` holds.
pub(super) fn require(condition: bool, status: AdminStatus) -> Outcome<()> {
    if condition {
        Ok(())
    } else {
        Err(status)
    }
}

impl From<Unmapped> for AdminStatus {
    fn from(_: Unmapped) -> Self {
        Self::Invalid
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) base: u64,
    /// 0 until the queue is started.
    pub(super) entries: u32,
    pub(super) tail: u32,
    head: u32,
    /// No command is executed before this time.
    pub(super) held_until: u64,
}

impl Queue {
    /// Returns when the next command is due, if one is waiting.
    pub(super) fn deadline(&self) -> Option<u64> {
        (self.head != self.tail).then_some(self.held_until)
    }
}

impl Nic {
    pub(super) fn start_admin(&mut self, entries: u32) {
        let size = u64::from(entries) * ENTRY_SIZE as u64;
        let placed =
            self.admin.base % ENTRY_SIZE as u64 == 0 && self.admin.base.checked_add(size).is_some();
        if placed && entries.is_power_of_two() && entries <= MAX_ENTRIES {
            self.admin.entries = entries;
        } else {
            self.fail("the admin queue's address or size is invalid");
        }
    }

    pub(super) fn submit_admin(&mut self, tail: u32) {
        if tail.wrapping_sub(self.admin.head) > self.admin.entries {
            return self.fail("the admin queue's tail is out of range");
        }
        self.admin.tail = tail;
        if let Some(delay) = self.faults.admin_delay.take() {
            self.admin.held_until = self.now.saturating_add(delay);
        }
    }

    /// Executes the admin commands that are due, and says whether there were any.
    #[inline]
    pub(crate) fn run_admin(&mut self, switch: &mut Switch) -> bool {
        let first = self.admin.head;
        while self.admin.deadline().is_some_and(|due| due <= self.now) && self.is_executing() {
            let entry = self.admin.base
                + u64::from(self.admin.head % self.admin.entries) * ENTRY_SIZE as u64;
            self.admin.head = self.admin.head.wrapping_add(1);
            if self.answer(entry, switch).is_err() {
                self.fail("the admin queue is not mapped");
            }
        }
        self.admin.head != first
    }

    fn answer(&mut self, entry: u64, switch: &mut Switch) -> Result<(), Unmapped> {
        let [header, body @ ..] = self.memory.load_words::<MESSAGE_WORDS>(entry)?;
        let RequestHeader { opcode, mut tag } =
            RequestHeader::decode(&[header]).unwrap_or_default();
        let outcome = match Opcode::from_raw(opcode) {
            None => Err(AdminStatus::Unsupported),
            Some(opcode) => match self.faults.refusal(opcode) {
                Some(status) => Err(status),
                None => self
                    .dispatch(opcode, &body, switch)
                    .map(|reply| self.faults.damage_reply(opcode, reply)),
            },
        };
        if let Err(status) = outcome {
            trace!(self, "admin command {opcode:#04x} refused: {status:?}");
        }
        match self.faults.admin_reply.take() {
            Some(ReplyFault::Missing) => return Ok(()),
            Some(ReplyFault::Wrong) => tag = !tag,
            None => {}
        }
        let reply = entry + ENTRY_SIZE as u64 / 2;
        let status = outcome.err().unwrap_or(AdminStatus::Ok);
        self.memory
            .store_words(reply + 8, &outcome.unwrap_or_default())?;
        self.memory.store_words::<1>(
            reply,
            &ReplyHeader {
                opcode,
                status,
                tag,
            }
            .encode(),
        )
    }

    fn call<R: Request + Debug>(
        &mut self,
        body: &Body,
        handler: impl FnOnce(&mut Self, R) -> Outcome<R::Reply>,
    ) -> Outcome<Body> {
        let request = R::decode(body).ok_or(AdminStatus::Invalid)?;
        trace!(self, "admin {request:?}");
        handler(self, request).map(|reply| reply.encode())
    }

    fn dispatch(&mut self, opcode: Opcode, body: &Body, switch: &mut Switch) -> Outcome<Body> {
        let nic = self.number;
        match opcode {
            Opcode::QueryDevice => self.call(body, |_, _: QueryDevice| {
                let port_guid = switch.port(nic).guids[0];
                Ok(DeviceInfo {
                    node_guid: switch.node_guid(nic),
                    port_guid,
                    ..LIMITS
                })
            }),
            Opcode::QueryCounters => self.call(body, Self::query_counters),
            Opcode::NqCreate => self.call(body, Self::create_nq),
            Opcode::GroupCreate => self.call(body, Self::create_group),
            Opcode::GroupDestroy => self.call(body, Self::destroy_group),
            Opcode::DomainCreate => self.call(body, Self::create_domain),
            Opcode::DomainDestroy => self.call(body, Self::destroy_domain),
            Opcode::DomainRevoke => self.call(body, Self::revoke_domain),
            Opcode::MdCreate => self.call(body, Self::create_md),
            Opcode::MdDestroy => self.call(body, Self::destroy_md),
            Opcode::EqCreate => self.call(body, Self::create_eq),
            Opcode::EqDestroy => self.call(body, Self::destroy_eq),
            Opcode::EqResize => self.call(body, Self::resize_eq),
            Opcode::PteCreate => self.call(body, Self::create_pte),
            Opcode::PteDestroy => self.call(body, Self::destroy_pte),
            Opcode::PteModify => self.call(body, Self::modify_pte),
            Opcode::PteQuery => self.call(body, Self::query_pte),
            Opcode::SharedModify => self.call(body, Self::modify_shared),
            Opcode::Multicast => self.call(body, Self::change_multicast),
            Opcode::CmdqCreate => self.call(body, Self::create_cmdq),
            Opcode::CmdqDestroy => self.call(body, Self::destroy_cmdq),
            Opcode::PortQuery => self.call(body, |_, _: PortQuery| Ok(switch.port(nic).info)),
            Opcode::PortSet => self.call(body, |_, set: PortSet| {
                switch.set_port(nic, &set).map(|()| Empty {})
            }),
            Opcode::PkeySet => self.call(body, |_, set: PkeySet| {
                switch.port_mut(nic).pkeys = set.pkeys;
                Ok(Empty {})
            }),
            Opcode::GuidSet => self.call(body, |_, set: GuidSet| {
                switch.port_mut(nic).guids[1..].copy_from_slice(&set.guids[1..]);
                Ok(Empty {})
            }),
            Opcode::PortCountersQuery => self.call(body, |_, _: PortCountersQuery| {
                Ok(switch.port(nic).counters)
            }),
        }
    }

    fn query_counters(&mut self, request: QueryCounters) -> Outcome {
        require(request.count <= 512, AdminStatus::Invalid)?;
        let values = self.read_counters().into_iter().chain(std::iter::repeat(0));
        for (index, value) in (0..u64::from(request.count)).zip(values) {
            self.memory
                .store(request.addr.wrapping_add(index * 8), value)?;
        }
        Ok(Empty {})
    }
}
