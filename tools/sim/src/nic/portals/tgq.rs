// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The commands of a target queue.
//!
//! A command waits until its PTE's event queue has room for its events, so none of those is lost.

use super::cmdq::{Progress, Refusal, Source};
use super::ct::Counting;
use super::list::Entry;
use super::Handle;
use crate::nic::{trace, Nic};
use crate::proto::code::ReturnCode;
use crate::proto::layout::Layout;
use crate::proto::portals::admin::{List, PortalState};
use crate::proto::portals::command::{CommandStart, EntryCommand, QueueOpcode, SetStateCommand};
use crate::proto::portals::event::{EventKind, PortalEvent, StateReason};

/// The events that a command needs room for before it begins.
pub(super) const EVENTS_PER_COMMAND: u32 = 2;
/// The drop count with which `SetState` enables a PTE whatever that has dropped.
const ANY_DROP_COUNT: u32 = (1 << 24) - 1;
/// The length of a list from which an unlink ends its queue's turn.
const LONG_LIST: usize = 256;

/// Returns an event about an entry, or about the search or unlink that `command` is.
pub(super) fn entry_event(
    command: &EntryCommand,
    kind: EventKind,
    code: ReturnCode,
) -> PortalEvent {
    PortalEvent {
        pte: command.pte,
        kind,
        list: command.list,
        buffer_id: command.buffer_id,
        return_code: code,
        ..PortalEvent::default()
    }
}

impl Nic {
    /// Executes a command of a target queue.
    pub(super) fn run_entry_command(
        &mut self,
        source: &Source,
        start: CommandStart,
        words: &[u64],
    ) -> Result<Progress, Refusal> {
        use QueueOpcode::*;
        let opcode =
            QueueOpcode::from_raw(start.opcode).filter(|it| !matches!(it, Fence | Profile));
        let opcode = opcode.ok_or(Refusal::OPCODE)?;
        let command = EntryCommand::decode(words).filter(|_| words.len() == EntryCommand::WORDS);
        let command = command.ok_or(Refusal::ARGUMENT)?;
        let pte = (self.portals.ptes.get(command.pte)).filter(|pte| pte.lni == source.lni);
        let (eq, serial) = pte
            .map(|pte| (pte.eq, pte.serial))
            .ok_or(Refusal::NOT_OWNER)?;
        if !self.has_event_room(eq, EVENTS_PER_COMMAND) {
            return Ok(Progress::Waiting);
        }
        trace!(
            self,
            "portals cmdq {}: {opcode:?} {command:x?}",
            source.cmdq.index
        );
        if opcode == SetState {
            return self.set_portal_state(words).map(|()| Progress::Done);
        }
        if matches!(opcode, Append | Unlink) && command.list == List::Unexpected {
            return Err(Refusal::ARGUMENT);
        }
        if opcode == Unlink {
            return Ok(self.unlink_entry(&command));
        }
        let ct = self
            .own_ct(source.lni, command.ct)
            .filter(|_| command.lac == 0);
        let (ct, bytes) = (ct.ok_or(Refusal::NOT_OWNER)?, command.count_bytes);
        let entry = Entry {
            command,
            counting: Counting { ct, bytes },
            offset: 0,
        };
        if opcode == Append {
            if let Some(code) = self.reason_not_to_append(&command) {
                self.report_link(&command, code);
                return Ok(Progress::Done);
            }
            if command.list != List::Priority {
                self.link_entry(entry);
                return Ok(Progress::Done);
            }
        }
        let pte = Handle {
            index: command.pte,
            serial,
        };
        Ok(self.run_search(source.cmdq, super::search::Search::new(pte, opcode, entry)))
    }

    /// Executes `SetState`.
    fn set_portal_state(&mut self, words: &[u64]) -> Result<(), Refusal> {
        let command = SetStateCommand::decode(words).ok_or(Refusal::ARGUMENT)?;
        let state = PortalState::from_raw(command.state).ok_or(Refusal::ARGUMENT)?;
        let pte = self
            .portals
            .ptes
            .get(command.pte)
            .ok_or(Refusal::NOT_OWNER)?;
        let resumes = pte.state == PortalState::Disabled && state != PortalState::Disabled;
        if resumes && ![ANY_DROP_COUNT, pte.drop_count()].contains(&command.drop_count) {
            self.report_portal_state(command.pte, None, ReturnCode::NoMatch);
        } else {
            self.change_portal_state(command.pte, state, None);
        }
        Ok(())
    }

    /// Executes `Unlink`.
    fn unlink_entry(&mut self, command: &EntryCommand) -> Progress {
        let Some(pte) = self.portals.ptes.get_mut(command.pte) else {
            return Progress::Done;
        };
        let is_long = pte.lists[command.list as usize].entries.len() >= LONG_LIST;
        let found = pte.remove_entry(command.list, command.buffer_id).is_some();
        let (eq, account) = (pte.eq, pte.account);
        self.release_les(account, found.into());
        let code = if found {
            ReturnCode::Ok
        } else {
            ReturnCode::EntryNotFound
        };
        self.post_long(eq, entry_event(command, EventKind::Unlink, code));
        if is_long {
            Progress::Costly
        } else {
            Progress::Done
        }
    }

    /// Returns why an append fails before it has looked at anything, if it does.
    fn reason_not_to_append(&mut self, command: &EntryCommand) -> Option<ReturnCode> {
        let pte = self.portals.ptes.get_mut(command.pte)?;
        let failure = &mut pte.lists[command.list as usize].failure;
        failure.take_if(|_| command.restart_sequence);
        let for_software =
            pte.state == PortalState::SoftwareManaged && command.list == List::Priority;
        for_software
            .then_some(ReturnCode::PtlteSwManaged)
            .or(*failure)
    }

    /// Adds an entry to its list, if there is a list entry for it, and reports that.
    pub(super) fn link_entry(&mut self, entry: Entry) {
        let (command, index) = (&entry.command, entry.command.pte);
        let account = self.portals.ptes.get(index).map_or(0, |pte| pte.account);
        let linked = self.take_le(account);
        let Some(pte) = self.portals.ptes.get_mut(index) else {
            return;
        };
        let hybrid = !linked && pte.is_hybrid();
        let list = &mut pte.lists[command.list as usize];
        if linked {
            list.entries.push_back(entry);
            return self.report_link(command, ReturnCode::Ok);
        }
        if hybrid && command.list == List::Priority {
            let reason = Some(StateReason::HybridAppend);
            self.change_portal_state(index, PortalState::SoftwareManaged, reason);
            return self.report_link(command, ReturnCode::PtlteSwManaged);
        }
        list.failure = pte.options.flow_control.then_some(ReturnCode::NoSpace);
        self.report_link(command, ReturnCode::NoSpace);
    }

    /// Posts the `Link` event of an append, if it is wanted.
    pub(super) fn report_link(&mut self, command: &EntryCommand, code: ReturnCode) {
        let wanted = code != ReturnCode::Ok || !command.event_link_disable;
        if let Some(pte) = self.portals.ptes.get(command.pte).filter(|_| wanted) {
            let account = &self.accounts[pte.account];
            let clamp = |count: u32| count.min(u16::MAX.into()) as u16;
            let event = PortalEvent {
                entries: clamp(account.info.les),
                entry_limit: clamp(account.le_limit),
                ..entry_event(command, EventKind::Link, code)
            };
            self.post_long(pte.eq, event);
        }
    }
}
