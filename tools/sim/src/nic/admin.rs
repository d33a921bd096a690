// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin queue: reading commands, dispatching them, and replying.

use std::fmt::Debug;

use super::fault::ReplyFault;
use super::{trace, Nic, LIMITS};
use crate::memory::DmaFault;
use crate::proto::admin::{
    AdminStatus, Body, DeviceInfo, Empty, Opcode, QueryDevice, ReplyHeader, Request, RequestHeader,
    ENTRY_SIZE, MAX_ENTRIES, MESSAGE_WORDS,
};
use crate::proto::layout::Layout;
use crate::proto::paging::TableFence;
use crate::proto::regs::ADMIN_POLL_TIME;
use crate::subnet::Subnet;

/// The result of an admin command.
pub(super) type AdminResult<T = Empty> = Result<T, AdminStatus>;

/// Fails with `status` unless `condition` holds.
pub(super) fn require(condition: bool, status: AdminStatus) -> AdminResult<()> {
    if condition {
        Ok(())
    } else {
        Err(status)
    }
}

impl From<DmaFault> for AdminStatus {
    fn from(_: DmaFault) -> Self {
        Self::Invalid
    }
}

/// The NIC's side of the admin queue: where it is in guest memory, and how far it has been read.
#[derive(Default)]
pub(super) struct AdminQueue {
    pub(super) base: u64,
    /// 0 until the queue is started.
    pub(super) entries: u32,
    pub(super) tail: u32,
    head: u32,
    /// No command is executed before this time.
    pub(super) delayed_until: u64,
    /// Until when the next entry is polled for a command, if it is.
    polled_until: Option<u64>,
}

impl AdminQueue {
    /// Returns when the next command is due, if one is waiting.
    pub(super) fn deadline(&self) -> Option<u64> {
        (self.head != self.tail).then_some(self.delayed_until)
    }

    /// Whether the NIC is polling it.
    pub(super) fn is_polled(&self) -> bool {
        self.polled_until.is_some()
    }

    /// Returns the bus address of the entry of command `number`.
    fn entry(&self, number: u32) -> u64 {
        self.base + u64::from(number % self.entries) * ENTRY_SIZE as u64
    }
}

impl Nic {
    /// Starts the admin queue on a write to `ADMIN_ENTRIES`. A bad address or size is a fatal
    /// error.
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

    /// Handles a write to `ADMIN_TAIL`, by which the driver submits commands.
    pub(super) fn submit_admin(&mut self, tail: u32) {
        if tail.wrapping_sub(self.admin.head) > self.admin.entries {
            return self.fail("the admin queue's tail is out of range");
        }
        self.admin.tail = tail;
        if let Some(delay) = self.faults.admin_delay.take() {
            self.admin.delayed_until = self.now.saturating_add(delay);
        }
    }

    /// Handles a write to `ADMIN_POLL`, after which commands need no register write for a while.
    pub(super) fn submit_and_poll_admin(&mut self, tail: u32) {
        self.admin.polled_until = Some(self.now + ADMIN_POLL_TIME);
        // A posted write can arrive after polling has found its command, and later ones.
        if tail.wrapping_sub(self.admin.tail) as i32 > 0 {
            self.submit_admin(tail);
        }
    }

    /// Submits the command in the next entry if the driver has written it, which its tag shows.
    /// Otherwise stops polling once the time is past `until`.
    fn poll_admin(&mut self, until: u64) {
        let next = self.admin.tail.wrapping_add(1);
        let word = self.memory.load(self.admin.entry(self.admin.tail)).ok();
        let header = word.and_then(|word| RequestHeader::decode(&[word]));
        if self.admin.head == self.admin.tail && header.is_some_and(|header| header.tag == next) {
            self.submit_and_poll_admin(next);
        } else if self.now > until {
            self.admin.polled_until = None;
        }
    }

    /// Executes the admin commands that are due, and says whether there were any, or a new one.
    ///
    /// One that polling finds waits for the next call, so that earlier doorbells are seen first.
    #[inline]
    pub(crate) fn run_admin(&mut self, subnet: &mut Subnet) -> bool {
        let before = (self.admin.head, self.admin.tail);
        while self.admin.deadline().is_some_and(|due| due <= self.now) && self.is_executing() {
            let entry = self.admin.entry(self.admin.head);
            self.admin.head = self.admin.head.wrapping_add(1);
            if self.execute_admin(entry, subnet).is_err() {
                self.fail("the admin queue is not mapped");
            }
        }
        if let Some(until) = self.admin.polled_until.filter(|_| self.is_executing()) {
            self.poll_admin(until);
        }
        (self.admin.head, self.admin.tail) != before
    }

    /// Executes the admin command at bus address `entry`, and writes its reply.
    fn execute_admin(&mut self, entry: u64, subnet: &mut Subnet) -> Result<(), DmaFault> {
        let [header, body @ ..] = self.memory.load_words::<MESSAGE_WORDS>(entry)?;
        let RequestHeader { opcode, mut tag } =
            RequestHeader::decode(&[header]).unwrap_or_default();
        let result = match Opcode::from_raw(opcode) {
            None => Err(AdminStatus::Unsupported),
            Some(opcode) => match self.faults.injected_error(opcode) {
                Some(status) => Err(status),
                None => self
                    .dispatch(opcode, &body, subnet)
                    .map(|reply| self.faults.corrupt_reply(opcode, reply)),
            },
        };
        if let Err(status) = result {
            trace!(self, "admin command {opcode:#04x} refused: {status:?}");
        }
        match self.faults.admin_reply.take() {
            Some(ReplyFault::Missing) => return Ok(()),
            Some(ReplyFault::Wrong) => tag = !tag,
            None => {}
        }
        let reply = entry + ENTRY_SIZE as u64 / 2;
        let status = result.err().unwrap_or(AdminStatus::Ok);
        self.memory
            .store_words(reply + 8, &result.unwrap_or_default())?;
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

    /// Decodes an admin request, passes it to `handler`, and encodes the reply.
    pub(super) fn run_handler<R: Request + Debug>(
        &mut self,
        body: &Body,
        handler: impl FnOnce(&mut Self, R) -> AdminResult<R::Reply>,
    ) -> AdminResult<Body> {
        let request = R::decode(body).ok_or(AdminStatus::Invalid)?;
        trace!(self, "admin {request:?}");
        handler(self, request).map(|reply| reply.encode())
    }

    /// Runs the handler of an admin opcode, and returns the reply's body.
    fn dispatch(&mut self, opcode: Opcode, body: &Body, subnet: &mut Subnet) -> AdminResult<Body> {
        if let Some(result) = self.dispatch_portals(opcode, body) {
            return result;
        }
        let nic = self.number;
        match opcode {
            Opcode::QueryDevice => self.run_handler(body, |_, _: QueryDevice| {
                let port_guid = subnet.port(nic).guids[0];
                Ok(DeviceInfo {
                    node_guid: subnet.node_guid(nic),
                    port_guid,
                    ..LIMITS
                })
            }),
            Opcode::QueryCounters => self.run_handler(body, Self::query_counters),
            Opcode::CounterSetCreate => self.run_handler(body, Self::create_counter_set),
            Opcode::CounterSetDestroy => self.run_handler(body, Self::destroy_counter_set),
            Opcode::CounterSetBind => self.run_handler(body, Self::bind_counter_set),
            Opcode::AccountSet => self.run_handler(body, Self::set_account),
            Opcode::AccountQuery => self.run_handler(body, Self::query_account),
            Opcode::NqCreate => self.run_handler(body, Self::create_nq),
            Opcode::GroupCreate => self.run_handler(body, Self::create_group),
            Opcode::GroupDestroy => self.run_handler(body, Self::destroy_group),
            Opcode::DomainCreate => self.run_handler(body, Self::create_domain),
            Opcode::DomainDestroy => self.run_handler(body, Self::destroy_domain),
            Opcode::DomainRevoke => self.run_handler(body, Self::revoke_domain),
            Opcode::MdCreate => self.run_handler(body, Self::create_md),
            Opcode::MdDestroy => self.run_handler(body, Self::destroy_md),
            Opcode::FaultQuery => self.run_handler(body, Self::query_fault),
            Opcode::FaultEnd => self.run_handler(body, Self::end_fault),
            // No admin command runs during a copy, or while the VMM has a write to finish.
            Opcode::TableFence => self.run_handler(body, |_, _: TableFence| Ok(Empty {})),
            Opcode::DeviceMemoryClear => self.run_handler(body, Self::clear_device_memory),
            Opcode::EqCreate => self.run_handler(body, Self::create_eq),
            Opcode::EqDestroy => self.run_handler(body, Self::destroy_eq),
            Opcode::EqResize => self.run_handler(body, Self::resize_eq),
            Opcode::EqModerate => self.run_handler(body, Self::moderate_eq),
            Opcode::PteCreate => self.run_handler(body, Self::create_pte),
            Opcode::PteDestroy => self.run_handler(body, Self::destroy_pte),
            Opcode::PteModify => self.run_handler(body, Self::modify_pte),
            Opcode::PteQuery => self.run_handler(body, Self::query_pte),
            Opcode::SharedModify => self.run_handler(body, Self::modify_shared),
            Opcode::Multicast => self.run_handler(body, Self::change_multicast),
            Opcode::CmdqCreate => self.run_handler(body, Self::create_cmdq),
            Opcode::CmdqDestroy => self.run_handler(body, Self::destroy_cmdq),
            _ => subnet.execute(nic, opcode, body, &|request| {
                trace!(self, "admin {request:?}")
            }),
        }
    }
}
