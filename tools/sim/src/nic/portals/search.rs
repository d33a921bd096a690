// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Going through a PTE's unexpected headers, for a search or for a new priority entry.
//!
//! That can take many polls: it stops after a number of headers, and while the event queue is full.
//! Messages that arrive meanwhile join the end of the list, so their order is kept.

use super::cmdq::Progress;
use super::list::{Entry, Unexpected};
use super::tgq::entry_event;
use super::Handle;
use crate::nic::Nic;
use crate::proto::code::ReturnCode;
use crate::proto::portals::command::QueueOpcode;
use crate::proto::portals::event::{EventKind, PortalEvent};

/// The most headers that are looked at in one poll.
const HEADERS_PER_POLL: usize = 1024;
/// What taking a header costs, compared with looking at one.
const TAKING_COST: usize = 32;
/// The most events for one header: its own, `Unlink`, and the two of a rendezvous.
const EVENTS_PER_HEADER: u32 = 4;

/// A command that is going through the headers.
pub(super) struct Search {
    /// Their PTE.
    pte: Handle,
    /// The command: `Append`, `Search` or `SearchAndDelete`.
    opcode: QueueOpcode,
    /// What it looks for.
    entry: Entry,
    /// The serial number of the last header that it has passed.
    passed: u64,
}

impl Search {
    /// Returns a search that has not begun.
    pub(super) fn new(pte: Handle, opcode: QueueOpcode, entry: Entry) -> Self {
        Self {
            pte,
            opcode,
            entry,
            passed: 0,
        }
    }
}

impl Nic {
    /// Goes on with the search that a queue has under way.
    pub(super) fn resume_search(&mut self, cmdq: Handle) -> Progress {
        let search = self.cmdq_mut(cmdq).and_then(|queue| queue.search.take());
        search.map_or(Progress::Done, |search| self.run_search(cmdq, *search))
    }

    /// Runs a search as far as this poll allows, and leaves the rest with its queue.
    pub(super) fn run_search(&mut self, cmdq: Handle, mut search: Search) -> Progress {
        let (before, mut budget) = (search.passed, HEADERS_PER_POLL);
        if self.advance_search(&mut search, &mut budget) {
            let is_cheap = budget > HEADERS_PER_POLL - 2 * TAKING_COST;
            return if is_cheap {
                Progress::Done
            } else {
                Progress::Costly
            };
        }
        let progress = if search.passed == before {
            Progress::Waiting
        } else {
            Progress::Partly
        };
        if let Some(queue) = self.cmdq_mut(cmdq) {
            queue.search = Some(Box::new(search));
        }
        progress
    }

    /// Spends `budget` on a search, and returns whether it has ended.
    fn advance_search(&mut self, search: &mut Search, budget: &mut usize) -> bool {
        while *budget != 0 {
            let pte = self.portals.ptes.get(search.pte.index);
            let Some(pte) = pte.filter(|pte| pte.serial == search.pte.serial) else {
                return true;
            };
            let (headers, eq) = (&pte.unexpected, pte.eq);
            let first = headers.partition_point(|it| it.serial <= search.passed);
            let end = headers.len().min(first + *budget);
            let selects = |it: &Unexpected| {
                let (bits, initiator) = (it.message.match_bits, it.message.portals.initiator);
                !pte.options.matching || search.entry.selects(bits, initiator)
            };
            let found = headers
                .range(first..end)
                .position(selects)
                .map(|it| first + it);
            let next = found.unwrap_or(end);
            if next > first {
                search.passed = headers[next - 1].serial;
                *budget -= next - first;
            }
            let events = match found {
                None if end < headers.len() => return false,
                None => super::tgq::EVENTS_PER_COMMAND,
                Some(_) => EVENTS_PER_HEADER,
            };
            if !self.has_event_room(eq, events) {
                return false;
            }
            let Some(position) = found else {
                self.end_search(search, eq);
                return true;
            };
            *budget = budget.saturating_sub(TAKING_COST);
            if self.take_header(search, position) {
                return true;
            }
        }
        false
    }

    /// Ends a search that has passed the last header.
    fn end_search(&mut self, search: &Search, eq: Handle) {
        let command = &search.entry.command;
        let kind = match search.opcode {
            QueueOpcode::Append => return self.link_entry(search.entry),
            QueueOpcode::SearchAndDelete if command.use_once => EventKind::PutOverflow,
            _ => EventKind::Search,
        };
        self.post_long(eq, entry_event(command, kind, ReturnCode::NoMatch));
    }

    /// Reports the header at `position`, which a search has selected, and removes it unless the
    /// search only looks. Returns whether that ends the search.
    fn take_header(&mut self, search: &mut Search, position: usize) -> bool {
        let Some(pte) = self.portals.ptes.get_mut(search.pte.index) else {
            return true;
        };
        let (header, eq, account) = (pte.unexpected[position], pte.eq, pte.account);
        let (message, command) = (&header.message, search.entry.command);
        search.passed = header.serial;
        let mut event = PortalEvent {
            kind: EventKind::Search,
            list: command.list,
            buffer_id: command.buffer_id,
            start: header.start,
            mlength: header.mlength,
            ..message.event(search.pte.index, header.origin.vni)
        };
        if search.opcode == QueueOpcode::Search {
            self.post_long(eq, event);
            return command.use_once;
        }
        let mut claim = None;
        if search.opcode == QueueOpcode::Append {
            let fits = search.entry.claim(message.remote_offset, message.length);
            let allowed = search.entry.allows(message.portals.operation);
            let Some(fits) = fits.ok().filter(|_| allowed) else {
                return false;
            };
            event.auto_unlinked = search.entry.consume(&fits, &pte.options);
            claim = Some(fits);
        }
        pte.unexpected.remove(position);
        self.release_les(account, 1);
        event.kind = message.event_kinds().1;
        if event.auto_unlinked && !command.event_unlink_disable {
            let unlink = entry_event(&command, EventKind::Unlink, ReturnCode::Ok);
            self.post_long(
                eq,
                PortalEvent {
                    auto_unlinked: true,
                    ..unlink
                },
            );
        }
        if !command.event_success_disable || message.is_rendezvous() {
            self.post_long(eq, event);
        }
        if command.count_overflow {
            self.count_end(search.entry.counting, ReturnCode::Ok, header.mlength);
        }
        if let Some(claim) = claim.filter(|_| message.is_rendezvous()) {
            self.fetch_rest(
                &search.entry,
                message,
                header.origin,
                &claim,
                header.mlength,
            );
        }
        event.auto_unlinked || command.use_once
    }
}
