// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Fault injection: ways in which a NIC misbehaves on request, to test drivers.

mod fuzz;

pub use fuzz::{FuzzTarget, Fuzzer};

use serde::{Deserialize, Serialize};

use super::{trace, Nic};
use crate::proto::admin::{AdminStatus, Body, Opcode};
use crate::proto::code::HeaderKind;
use crate::proto::event::{Event, EventType, InitiatorEvent, TargetEvent};
use crate::proto::notify::NotificationKind;
use crate::proto::ring::Slot;

/// A way for a NIC to misbehave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Subcommand, Serialize, Deserialize)]
pub enum Fault {
    /// Execute and answer the next admin command late
    AdminLate {
        /// The delay
        milliseconds: u32,
    },
    /// Execute the next admin command without answering
    AdminMissing,
    /// Answer the next admin command with another's tag
    AdminWrong,
    /// Refuse one admin command for lack of space
    AdminRefuse {
        /// Which one, counting from 1; commands that destroy, revoke or only read do not count
        #[arg(default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        nth: u32,
    },
    /// Refuse to destroy any region, as if a window were bound to it, until cleared
    RegionsBusy,
    /// Send notifications that name objects out of range, or with the wrong cookie
    BadNotifications,
    /// Put events that name objects out of range on each of the kernel's event queues
    BadEvents,
    /// Report the kernel's next receive as a WRITE with immediate of 1 MiB
    LongWrite,
    /// Report the kernel's next send with a null event, which says nothing
    NullEvent,
    /// Damage some of what the driver is told, at random, until cleared
    Fuzz {
        /// What to damage
        reports: FuzzTarget,
        /// The share of them: one in so many
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        one_in: u32,
        /// The same seed gives the same choices
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Raise none of the next interrupts
    LoseInterrupts {
        /// How many
        #[arg(default_value_t = 1)]
        count: u32,
    },
    /// Read as all ones and do nothing, as a device that has left the bus, until cleared
    AllOnes,
    /// Stop with a fatal error until reset
    Fatal,
    /// Report another interface version until cleared
    Version {
        /// The major version
        major: u16,
        /// The minor version
        #[arg(default_value_t = 0)]
        minor: u16,
    },
    /// Cancel every fault that is waiting or lasting
    Clear,
}

/// An injected fault in the next admin reply: it is not written, or has the wrong tag.
pub(super) enum ReplyFault {
    Missing,
    Wrong,
}

/// The injected faults that are armed or in effect on a NIC. They survive a reset.
#[derive(Default)]
pub(super) struct Faults {
    pub(super) admin_delay: Option<u64>,
    pub(super) admin_reply: Option<ReplyFault>,
    pub(super) lost_interrupts: u32,
    pub(super) version: Option<(u16, u16)>,
    /// Which admin command from now is to be refused, or 0 for none.
    refusal_countdown: u32,
    regions_busy: bool,
    all_ones: bool,
    long_write: bool,
    null_event: bool,
    event_fuzzer: Option<Fuzzer>,
    reply_fuzzer: Option<Fuzzer>,
}

/// Returns the fuzzer, if there is one and it chooses to corrupt the next event or reply.
fn if_triggered(fuzzer: &mut Option<Fuzzer>) -> Option<&mut Fuzzer> {
    let fuzzer = fuzzer.as_mut()?;
    fuzzer.should_corrupt().then_some(fuzzer)
}

impl Faults {
    /// Returns an admin reply's body, corrupted if the reply fuzzer chooses to.
    pub(super) fn corrupt_reply(&mut self, opcode: Opcode, mut body: Body) -> Body {
        if let Some(fuzzer) = if_triggered(&mut self.reply_fuzzer) {
            fuzzer.corrupt_reply(opcode, &mut body);
        }
        body
    }

    /// Returns the error that an injected fault gives this admin command, if any. Call it once for
    /// each command.
    pub(super) fn injected_error(&mut self, opcode: Opcode) -> Option<AdminStatus> {
        use Opcode::*;
        if opcode == MdDestroy && self.regions_busy {
            return Some(AdminStatus::Busy);
        }
        // An error ends most work at once, so two draws make it rarer than a corrupted reply.
        if if_triggered(&mut self.reply_fuzzer).is_some() {
            if let Some(fuzzer) = if_triggered(&mut self.reply_fuzzer) {
                return Some(fuzzer.random_error());
            }
        }
        let exempt = matches!(
            opcode,
            GroupDestroy
                | DomainDestroy
                | DomainRevoke
                | MdDestroy
                | EqDestroy
                | PteDestroy
                | CmdqDestroy
                | QueryCounters
                | PteQuery
                | PortQuery
                | PortCountersQuery
                | SlCountersQuery
                | LinkQuery
                | ViolationQuery
                | TableFence
                | CounterSetDestroy
                | CounterSetBind
                | FaultQuery
                | FaultEnd
        );
        if exempt || self.refusal_countdown == 0 {
            return None;
        }
        self.refusal_countdown -= 1;
        (self.refusal_countdown == 0).then_some(AdminStatus::NoSpace)
    }
}

impl Nic {
    /// Whether the NIC reads as all ones, as a device that has left the PCI bus does.
    pub(crate) fn reads_all_ones(&self) -> bool {
        self.faults.all_ones
    }

    /// Injects a fault: at once, or by arming it for the command, event or access that it affects.
    pub(crate) fn inject(&mut self, fault: Fault) {
        trace!(self, "injected fault {fault:?}");
        match fault {
            Fault::AdminLate { milliseconds } => {
                self.faults.admin_delay = Some(u64::from(milliseconds) * 1_000_000)
            }
            Fault::AdminMissing => self.faults.admin_reply = Some(ReplyFault::Missing),
            Fault::AdminWrong => self.faults.admin_reply = Some(ReplyFault::Wrong),
            Fault::AdminRefuse { nth } => self.faults.refusal_countdown = nth,
            Fault::RegionsBusy => self.faults.regions_busy = true,
            Fault::BadNotifications => self.send_bad_notifications(),
            Fault::BadEvents => self.post_bad_events(),
            Fault::LongWrite => self.faults.long_write = true,
            Fault::NullEvent => self.faults.null_event = true,
            Fault::Fuzz {
                reports,
                one_in,
                seed,
            } => {
                let fuzzer = Some(Fuzzer::new(seed, one_in));
                match reports {
                    FuzzTarget::Events => self.faults.event_fuzzer = fuzzer,
                    FuzzTarget::Replies => self.faults.reply_fuzzer = fuzzer,
                }
            }
            Fault::LoseInterrupts { count } => self.faults.lost_interrupts = count,
            Fault::AllOnes => self.faults.all_ones = true,
            Fault::Fatal => self.fail("injected"),
            Fault::Version { major, minor } => self.faults.version = Some((major, minor)),
            Fault::Clear => {
                self.faults = Faults::default();
                self.admin.delayed_until = 0;
            }
        }
    }

    /// Posts a PTE's event, corrupted if the PTE is the kernel's and an injected fault says so.
    /// Returns `false` if the EQ has overrun.
    #[inline]
    pub(super) fn post_pte_event(
        &mut self,
        pte: u16,
        eq: u16,
        event: &Slot,
        solicited: bool,
    ) -> bool {
        let faults = &self.faults;
        let faulty = faults.long_write || faults.null_event || faults.event_fuzzer.is_some();
        if faulty && self.ptes.get(pte).is_some_and(|pte| pte.profile.privileged) {
            return self.post_corrupted_event(pte, eq, *event, solicited);
        }
        self.post_event(eq, event, solicited)
    }

    /// Posts an event after `LongWrite`, `NullEvent` and `Fuzz` have had a chance to change it.
    /// `Fuzz` may post it twice instead, and adds a random notification.
    #[cold]
    fn post_corrupted_event(&mut self, pte: u16, eq: u16, mut slot: Slot, solicited: bool) -> bool {
        if let Some(Event::Target(event)) = Event::decode(&slot) {
            if std::mem::take(&mut self.faults.long_write) {
                let write = TargetEvent {
                    rdma: true,
                    header_kind: HeaderKind::Imm32,
                    mlength: 1 << 20,
                    rlength: 1 << 20,
                    ..event
                };
                slot = Event::Target(write).encode();
            }
        }
        let is_send = matches!(Event::decode(&slot), Some(Event::Initiator(_)));
        if is_send && std::mem::take(&mut self.faults.null_event) {
            slot = Event::Null.encode();
        }
        if let Some(fuzzer) = if_triggered(&mut self.faults.event_fuzzer) {
            let (kind, repeats) = (fuzzer.random_notification(), fuzzer.should_repeat());
            if repeats {
                self.post_event(eq, &slot, solicited);
            } else {
                slot = fuzzer.corrupt_event(slot);
            }
            trace!(self, "pte {pte}: damaged event {slot:x?}");
            self.notify_pte(pte, kind);
        }
        self.post_event(eq, &slot, solicited)
    }

    /// Injects `BadNotifications`: sends every kind on every vector, with a wrong cookie.
    fn send_bad_notifications(&mut self) {
        for vector in 0..self.notifications.len() {
            for kind in (0..=u8::MAX).filter_map(NotificationKind::from_raw) {
                for index in [0, 1, 2, u16::MAX] {
                    self.notify_on(vector, kind, index, 0xbadc_00c1);
                }
            }
        }
    }

    /// Injects `BadEvents`: posts events for objects that do not exist on each of the kernel's EQs.
    fn post_bad_events(&mut self) {
        let (pte, endpoint) = (u16::MAX, 0xff_fffd);
        let initiator = InitiatorEvent {
            event_type: EventType::Ack,
            user_ptr: u64::MAX,
            pte,
            endpoint,
            ..Default::default()
        };
        let target = TargetEvent {
            buffer_id: u16::MAX,
            mlength: u32::MAX,
            pte,
            endpoint,
            ..Default::default()
        };
        let privileged = |group| self.groups.get(group).is_some_and(|group| group.privileged);
        let eqs: Vec<u16> = self
            .eqs
            .iter()
            .filter(|(_, eq)| privileged(eq.group))
            .map(|(index, _)| index as u16)
            .collect();
        for eq in eqs {
            self.post_event(eq, &Event::Initiator(initiator).encode(), true);
            self.post_event(eq, &Event::Target(target).encode(), true);
        }
    }
}
