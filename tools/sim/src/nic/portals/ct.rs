// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Counting events, and the operations that they trigger.

use std::collections::BTreeMap;

use super::cmdq::{Progress, Refusal, Source};
use super::initiator::Request;
use super::Handle;
use crate::nic::admin::{require, AdminResult};
use crate::nic::{trace, Nic};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::code::ReturnCode;
use crate::proto::layout::Layout;
use crate::proto::portals::admin::{CounterCreate, CounterDestroy, CounterModify};
use crate::proto::portals::command::{
    CounterCommand, CounterOpcode, ADD_FAILURE, ADD_SUCCESS, CLEAR_FAILURE, CLEAR_SUCCESS,
};
use crate::proto::portals::event::{CounterValue, EventKind, TriggerEvent};
use crate::proto::portals::TLES;
use crate::proto::regs::PAGE_SIZE;

/// The bits of a count of successes.
const SUCCESS_MASK: u64 = (1 << 48) - 1;
/// The most failures, at which their count stays.
const MAX_FAILURES: u8 = 127;
/// The triggered operations that are tried in one poll.
const TRIGGERS_PER_POLL: usize = 32;

/// A counting event.
pub(super) struct CountingEvent {
    /// Its owner.
    lni: u16,
    /// Its serial number.
    serial: u64,
    /// Its counts.
    value: CounterValue,
    /// Where they are written back, or 0.
    writeback: u64,
    /// What it will trigger, by threshold and then by age.
    triggers: BTreeMap<(u64, u64), Trigger>,
}

/// An operation that waits for a counting event, and holds a triggered list entry (TLE).
pub(super) struct Trigger {
    /// The account that holds the entry.
    account: u16,
    /// The counting event.
    ct: Handle,
    /// The operation.
    action: Action,
}

/// What a trigger does.
enum Action {
    /// Begins a transfer.
    Transfer(Box<Request>),
    /// Sets or increments a counting event.
    Change(Handle, CounterOpcode, CounterCommand),
    /// Reports this threshold on this event queue.
    Event(Handle, u64),
}

/// Whether and how an operation is counted.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counting {
    /// The counting event, or none.
    pub(super) ct: Handle,
    /// Whether a success counts its bytes.
    pub(super) bytes: bool,
}

impl Nic {
    /// Executes `CounterCreate`.
    pub(super) fn create_counter(&mut self, request: CounterCreate) -> AdminResult {
        require(request.writeback % 8 == 0, AdminStatus::Invalid)?;
        let ct = CountingEvent {
            lni: request.lni,
            serial: self.next_serial(),
            value: CounterValue::default(),
            writeback: request.writeback,
            triggers: BTreeMap::new(),
        };
        let lni = self.portals.lnis.lookup_mut(request.lni)?;
        self.portals.cts.insert(request.ct, ct)?;
        lni.objects += 1;
        Ok(Empty {})
    }

    /// Executes `CounterModify`.
    pub(super) fn modify_counter(&mut self, request: CounterModify) -> AdminResult {
        require(request.writeback % 8 == 0, AdminStatus::Invalid)?;
        self.portals.cts.lookup_mut(request.ct)?.writeback = request.writeback;
        Ok(Empty {})
    }

    /// Executes `CounterDestroy`.
    pub(super) fn destroy_counter(&mut self, request: CounterDestroy) -> AdminResult {
        let ct = self.portals.cts.remove(request.ct, |_| false)?;
        let (gone, kept) = (self.portals.triggered.drain(..))
            .partition(|trigger: &Trigger| trigger.ct.index == request.ct);
        self.portals.triggered = kept;
        for trigger in ct.triggers.into_values().chain(gone) {
            self.release_trigger(&trigger);
        }
        self.disown(ct.lni)
    }

    /// Returns the counting event that an LNI means by an index, if it is that LNI's or none.
    #[inline]
    pub(super) fn own_ct(&self, lni: u16, index: u16) -> Option<Handle> {
        if index == 0 {
            return Some(Handle::default());
        }
        let serial = self
            .portals
            .cts
            .get(index)
            .filter(|ct| ct.lni == lni)?
            .serial;
        Some(Handle { index, serial })
    }

    /// Returns a counting event, if it still exists.
    #[inline]
    fn ct_mut(&mut self, ct: Handle) -> Option<&mut CountingEvent> {
        (self.portals.cts.get_mut(ct.index)).filter(|it| it.serial == ct.serial)
    }

    /// Handles a store to BAR4.
    pub(crate) fn ring_counter(&mut self, offset: usize, value: u64) {
        let index = (offset / PAGE_SIZE) as u16;
        let Some(ct) = self.portals.cts.get(index).filter(|_| self.is_running()) else {
            return;
        };
        let (lni, serial) = (ct.lni, ct.serial);
        let ct = Handle { index, serial };
        if !self.is_stalled() {
            self.run_counter_queues(lni);
        }
        match offset % PAGE_SIZE {
            ADD_SUCCESS => self.add_counts(ct, value, 0),
            ADD_FAILURE => self.add_counts(ct, 0, value as u8 & MAX_FAILURES),
            CLEAR_SUCCESS => self.change_counts(ct, |value| value.success = 0),
            CLEAR_FAILURE => self.change_counts(ct, |value| value.failure = 0),
            _ => {}
        }
    }

    /// Counts the end of an operation that has moved `bytes`.
    #[inline]
    pub(super) fn count_end(&mut self, counting: Counting, code: ReturnCode, bytes: u32) {
        match (code, counting.bytes) {
            _ if counting.ct.index == 0 => {}
            (ReturnCode::Ok, true) => self.add_counts(counting.ct, bytes.into(), 0),
            (ReturnCode::Ok, false) => self.add_counts(counting.ct, 1, 0),
            _ => self.add_counts(counting.ct, 0, 1),
        }
    }

    /// Adds to a counting event's counts. A failure is written back at once.
    fn add_counts(&mut self, ct: Handle, success: u64, failure: u8) {
        self.change_counts(ct, |value| {
            value.success = value.success.wrapping_add(success) & SUCCESS_MASK;
            value.failure = (value.failure + failure).min(MAX_FAILURES);
        });
        if failure != 0 {
            self.write_back(ct);
        }
    }

    /// Changes a counting event's counts, and triggers what waits for no more than their sum.
    fn change_counts(&mut self, ct: Handle, change: impl FnOnce(&mut CounterValue)) {
        let counter = self.portals.cts.get_mut(ct.index);
        let Some(counter) = counter.filter(|it| it.serial == ct.serial) else {
            return;
        };
        change(&mut counter.value);
        let sum = counter.value.success + u64::from(counter.value.failure);
        while let Some(first) = counter
            .triggers
            .first_entry()
            .filter(|it| it.key().0 <= sum)
        {
            self.portals.triggered.push_back(first.remove());
            self.portals.polling.poll_now();
        }
    }

    /// Writes a counting event's counts to its owner's memory.
    fn write_back(&mut self, ct: Handle) {
        if let Some(ct) = self.ct_mut(ct).filter(|ct| ct.writeback != 0) {
            let (addr, written) = (ct.writeback, true);
            let [word] = CounterValue {
                written,
                ..ct.value
            }
            .encode();
            // Memory that is out of reach has no reader.
            let _ = self.memory.store(addr, word);
        }
    }

    /// Executes `Set` or `Increment`, or their triggered forms.
    fn apply_counter_command(
        &mut self,
        ct: Handle,
        opcode: CounterOpcode,
        command: CounterCommand,
    ) {
        if matches!(
            opcode,
            CounterOpcode::Increment | CounterOpcode::TriggeredIncrement
        ) {
            return self.add_counts(ct, command.success, command.failure);
        }
        self.change_counts(ct, |value| {
            if command.set_success {
                value.success = command.success;
            }
            if command.set_failure {
                value.failure = command.failure;
            }
        });
    }

    /// Executes a command of a counting event.
    pub(super) fn run_counter_command(
        &mut self,
        source: &Source,
        opcode: u8,
        words: &[u64],
    ) -> Result<Progress, Refusal> {
        let opcode = CounterOpcode::from_raw(opcode).ok_or(Refusal::OPCODE)?;
        let command = CounterCommand::decode(words).ok_or(Refusal::ARGUMENT)?;
        trace!(
            self,
            "portals cmdq {}: {opcode:?} {command:?}",
            source.cmdq.index
        );
        let own = |index| {
            let ct = self.own_ct(source.lni, index).filter(|_| index != 0);
            ct.ok_or(Refusal::NOT_OWNER)
        };
        let action = match opcode {
            CounterOpcode::Noop => return Ok(Progress::Done),
            CounterOpcode::Set | CounterOpcode::Increment => {
                self.apply_counter_command(own(command.ct)?, opcode, command);
                return Ok(Progress::Done);
            }
            CounterOpcode::Get => {
                self.write_back(own(command.ct)?);
                return Ok(Progress::Done);
            }
            CounterOpcode::Cancel => {
                self.cancel_triggers(own(command.ct)?);
                return Ok(Progress::Done);
            }
            CounterOpcode::TriggeredDma => {
                let request = self.decode_triggered_dma(source, &words[CounterCommand::WORDS..])?;
                Action::Transfer(Box::new(request))
            }
            CounterOpcode::TriggeredSet | CounterOpcode::TriggeredIncrement => {
                Action::Change(own(command.ct)?, opcode, command)
            }
            CounterOpcode::TriggeredEvent => {
                let eq = self.own_eq(source.lni, command.eq);
                Action::Event(eq.ok_or(Refusal::NOT_OWNER)?, command.threshold)
            }
        };
        let (account, ct) = (self.account_of(source.lni), own(command.trigger)?);
        let held = &mut self.accounts[account];
        if held.info.tles >= held.tle_limit || self.portals.tles >= TLES {
            return Err(Refusal::NO_TLE);
        }
        held.info.tles += 1;
        self.portals.tles += 1;
        let key = (command.threshold, self.next_serial());
        if let Some(counter) = self.ct_mut(ct) {
            counter.triggers.insert(
                key,
                Trigger {
                    account,
                    ct,
                    action,
                },
            );
        }
        self.change_counts(ct, |_| {});
        Ok(Progress::Done)
    }

    /// Drops what a counting event would trigger. A triggered event says so.
    fn cancel_triggers(&mut self, ct: Handle) {
        let triggers = self.ct_mut(ct).map(|it| std::mem::take(&mut it.triggers));
        for trigger in triggers.unwrap_or_default().into_values() {
            self.release_trigger(&trigger);
            if let Action::Event(eq, threshold) = trigger.action {
                self.report_threshold(ct, eq, threshold, ReturnCode::Canceled);
            }
        }
    }

    /// Writes a counting event back, and posts a `Triggered` event for it.
    fn report_threshold(&mut self, ct: Handle, eq: Handle, threshold: u64, code: ReturnCode) {
        self.write_back(ct);
        let ct = ct.index;
        self.post_short(
            eq,
            EventKind::Triggered,
            TriggerEvent { threshold, ct },
            code,
        );
    }

    /// Gives a trigger's list entry back.
    fn release_trigger(&mut self, trigger: &Trigger) {
        self.accounts[trigger.account].info.tles -= 1;
        self.portals.tles -= 1;
    }

    /// Begins operations that have been triggered, and returns whether there were any.
    ///
    /// One that has to wait holds up the later ones of its account only.
    #[inline]
    pub(super) fn run_triggered(&mut self) -> bool {
        let (mut position, mut begun, mut waiting) = (0, 0, Vec::new());
        while let Some(trigger) = self.portals.triggered.get(position) {
            if begun == TRIGGERS_PER_POLL || self.is_stalled() {
                break;
            }
            let waits = waiting.contains(&trigger.account)
                || matches!(&trigger.action, Action::Transfer(it) if !self.can_begin(it));
            if waits {
                if !waiting.contains(&trigger.account) {
                    waiting.push(trigger.account);
                }
                position += 1;
            } else if let Some(trigger) = self.portals.triggered.remove(position) {
                self.release_trigger(&trigger);
                match trigger.action {
                    Action::Transfer(request) => self.begin(*request),
                    Action::Change(ct, opcode, it) => self.apply_counter_command(ct, opcode, it),
                    Action::Event(eq, threshold) => {
                        self.report_threshold(trigger.ct, eq, threshold, ReturnCode::Ok)
                    }
                }
                begun += 1;
            }
        }
        begun != 0
    }
}
