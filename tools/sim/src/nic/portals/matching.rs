// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Finding the PTE and the entry that take a request, and what happens when there is none.

use super::list::{Claim, Entry, Origin, Unexpected};
use super::pte::Pte;
use super::stream::Message;
use super::target::{Delivery, Incoming, REQUEST_HEADER};
use crate::nic::{trace, Nic};
use crate::packet::portals::Operation;
use crate::packet::Header;
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::key::VNI_MASK;
use crate::proto::portals::admin::{List, PortalState};
use crate::proto::portals::event::{EventKind, PortalEvent, StateReason};

/// What passing over one entry costs the sender's turn, in bytes.
const ENTRY_COST: u64 = 16;

/// Why a PTE does not take a request.
enum Miss {
    /// It lacks something, which with flow control disables it.
    Lacks(StateReason),
    /// This entry matches the request, and refuses it.
    Refuses(Entry, ReturnCode),
}

/// Returns the bytes that a message takes of an entry on a list.
fn bytes_needed(message: &Message, list: List) -> u32 {
    match list {
        List::Request => message.portals.payload.saturating_add(REQUEST_HEADER),
        List::Overflow if message.is_rendezvous() => message.portals.payload,
        _ => message.length,
    }
}

/// Returns the most events that a message gives on a PTE, if `entry` takes it.
fn events_needed(message: &Message, entry: &Entry, claim: &Claim, event_match: bool) -> u32 {
    let command = &entry.command;
    let silent = command.event_success_disable || command.event_arrival_disable;
    let own = match message.is_rendezvous() {
        true if command.list == List::Priority => 3,
        true => 1,
        false => u32::from(!silent && !message.portals.restricted),
    };
    own + u32::from(event_match) + u32::from(claim.unlinks && !command.event_unlink_disable)
}

/// Returns the part of an entry that a message takes, or why the entry refuses it.
#[inline]
fn check_entry(entry: &Entry, message: &Message) -> Result<Claim, ReturnCode> {
    let (portals, list) = (&message.portals, entry.command.list);
    let is_put = matches!(portals.operation, Operation::Put | Operation::RendezvousPut);
    if !entry.allows(portals.operation) || (list == List::Request && !is_put) {
        return Err(ReturnCode::OpViolation);
    }
    let claim = entry.claim(message.remote_offset, bytes_needed(message, list))?;
    match portals.atomic {
        _ if !portals.operation.is_atomic() => Ok(claim),
        atomic if !atomic.is_defined() => Err(ReturnCode::AmoInvalOpError),
        atomic if claim.length != atomic.operand_type.size() => Err(ReturnCode::AmoLengthError),
        atomic if claim.start % atomic.alignment() != 0 => Err(ReturnCode::AmoAlignError),
        _ => Ok(claim),
    }
}

impl Nic {
    /// Finds the entry for the request that a packet begins.
    #[inline]
    pub(super) fn match_request(&mut self, header: &Header) -> Incoming {
        let (portals, vni) = (header.portals, header.extension.vni.unwrap_or(0));
        let origin = Origin {
            nid: header.slid,
            own_nid: header.dlid,
            vni,
        };
        let index = self
            .portals
            .addresses
            .get(&(vni, portals.pid, portals.index));
        let found = index.and_then(|&index| Some((index, self.portals.ptes.get_mut(index)?)));
        let Some((index, pte)) = found else {
            return Err(self.refuse_address(header, vni));
        };
        if pte.state == PortalState::Disabled {
            pte.count_drop();
            trace!(
                self,
                "portals pte {index}: disabled, so a message is dropped"
            );
            self.counters[Counter::PortalsDropped] += 1;
            return Err(ReturnCode::PtDisabled);
        }
        let mut message = Message {
            portals,
            remote_offset: header.address * u64::from(!pte.options.clear_remote_offset),
            length: header.length,
            match_bits: header.extension.match_bits,
            header_data: header.extension.header_data,
            code: ReturnCode::Ok,
        };
        if pte.options.match_on_vni {
            message.match_bits = (message.match_bits & !VNI_MASK) | u64::from(vni);
        }
        self.take_entry(index, &message, origin)
            .map_err(|miss| self.refuse_request(index, &message, vni, miss))
    }

    /// Counts a request to an address that no PTE has, and returns its code.
    #[cold]
    fn refuse_address(&mut self, header: &Header, vni: u16) -> ReturnCode {
        let mut in_vni = self
            .portals
            .addresses
            .range((vni, 0, 0)..=(vni, u16::MAX, u8::MAX));
        let (counter, code) = match in_vni.next() {
            Some(_) => (Counter::RxNoEndpoint, ReturnCode::PtlteNotFound),
            None => (Counter::RxVniMismatch, ReturnCode::VniNotFound),
        };
        let (pid, index) = (header.portals.pid, header.portals.index);
        trace!(
            self,
            "portals: VNI {vni}, PID {pid}, index {index}: {code:?}"
        );
        self.counters[counter] += 1;
        code
    }

    /// Reports a request that a PTE does not take, and returns its code.
    #[cold]
    fn refuse_request(
        &mut self,
        index: u16,
        message: &Message,
        vni: u16,
        miss: Miss,
    ) -> ReturnCode {
        let Some(pte) = self.portals.ptes.get(index) else {
            return ReturnCode::PtlteNotFound;
        };
        let (eq, account, mut event) = (pte.eq, pte.account, message.event(index, vni));
        // The owner knows that an entry is idle when it has had as many accesses as matches.
        let matched = pte.options.event_match && matches!(miss, Miss::Refuses(..));
        let (counter, code) = match miss {
            Miss::Lacks(reason) if pte.options.flow_control => {
                // As on Cassini 1, the drop count leaves this message out.
                self.change_portal_state(index, PortalState::Disabled, Some(reason));
                self.counters[Counter::PortalsDropped] += 1;
                return ReturnCode::PtDisabled;
            }
            Miss::Lacks(_) => (Counter::RxNoReceive, ReturnCode::EntryNotFound),
            Miss::Refuses(
                Entry {
                    command, counting, ..
                },
                code,
            ) => {
                (event.list, event.buffer_id) = (command.list, command.buffer_id);
                if command.count_arrival {
                    self.count_end(counting, code, 0);
                }
                let counter = match code {
                    ReturnCode::OpViolation => Counter::RxAccessDenied,
                    ReturnCode::NoSpace => Counter::RxOutOfRange,
                    _ => Counter::RxInvalidRequest,
                };
                (counter, code)
            }
        };
        trace!(
            self,
            "portals pte {index}: message refused with {code:?}: {message:x?}"
        );
        self.count_failure(account, counter);
        let silent = matches!(miss, Miss::Refuses(entry, _) if entry.command.event_arrival_disable);
        let events = 1 + u32::from(matched);
        if !silent && self.promise_events(eq, events) {
            self.release_events(eq, events);
            if matched {
                let kind = EventKind::Match;
                self.post_long(eq, PortalEvent { kind, ..event });
            }
            self.post_long(
                eq,
                PortalEvent {
                    return_code: code,
                    ..event
                },
            );
        }
        code
    }

    /// Returns the list and the position of the first entry of a PTE that selects a message.
    #[inline]
    fn find_entry(&mut self, index: u16, message: &Message) -> Result<(List, usize), Miss> {
        let pte = self
            .portals
            .ptes
            .get(index)
            .ok_or(Miss::Lacks(StateReason::NoMatch))?;
        let (second, reason) = match pte.state {
            PortalState::SoftwareManaged => (List::Request, StateReason::RequestFull),
            _ => (List::Overflow, StateReason::NoMatch),
        };
        for list in [List::Priority, second] {
            let (options, entries) = (&pte.options, &pte.lists[list as usize].entries);
            let fits = |it: &Entry| {
                it.claim(message.remote_offset, bytes_needed(message, list))
                    .is_ok()
            };
            let position = entries.iter().position(|entry| {
                (!options.matching || entry.selects(message.match_bits, message.portals.initiator))
                    && (!options.space_check || fits(entry))
            });
            self.receive_cost += ENTRY_COST * position.unwrap_or(entries.len()) as u64;
            if let Some(position) = position {
                return Ok((list, position));
            }
        }
        Err(Miss::Lacks(reason))
    }

    /// Has one of a PTE's entries take a message.
    #[inline]
    fn take_entry(
        &mut self,
        index: u16,
        message: &Message,
        origin: Origin,
    ) -> Result<Delivery, Miss> {
        let (list, position) = self.find_entry(index, message)?;
        let pte = self
            .portals
            .ptes
            .get(index)
            .ok_or(Miss::Lacks(StateReason::NoMatch))?;
        let (lni, account, options) = (pte.lni, pte.account, pte.options);
        let entry = pte.lists[list as usize].entries[position];
        let claim = check_entry(&entry, message).map_err(|code| Miss::Refuses(entry, code))?;

        let events = events_needed(message, &entry, &claim, options.event_match);
        let transfer = self.begin_transfer(&entry.command, events);
        let keeps_header = list == List::Overflow && !entry.command.unexpected_header_disable;
        let reason = match transfer.events == events {
            true if !keeps_header || self.take_le(account) => None,
            true => Some(StateReason::UnexpectedFailed),
            false => Some(StateReason::EqFull),
        };
        if let Some(reason) = reason {
            self.end_transfer(&transfer);
            let hybrid = self.portals.ptes.get(index).is_some_and(Pte::is_hybrid);
            if reason == StateReason::EqFull || !hybrid {
                return Err(Miss::Lacks(reason));
            }
            let reason = Some(StateReason::HybridUnexpected);
            self.change_portal_state(index, PortalState::SoftwareManaged, reason);
            return self.take_entry(index, message, origin);
        }

        let (eq, serial) = (transfer.eq, transfer.serial);
        let delivery = Delivery {
            lni,
            transfer,
            message: *message,
            origin,
            entry,
            claim,
            fault: None,
        };
        self.portals.ptes.update(index, |pte| {
            let entries = &mut pte.lists[list as usize].entries;
            if entries[position].consume(&claim, &options) {
                entries.remove(position);
            }
            if keeps_header {
                let (message, start, mlength) = (*message, claim.start, claim.length);
                (pte.unexpected).push_back(Unexpected {
                    serial,
                    message,
                    origin,
                    start,
                    mlength,
                });
            }
        });
        self.counters[Counter::PortalsUnexpected] += u64::from(list != List::Priority);
        self.release_les(account, claim.unlinks.into());
        if options.event_match {
            self.post_long(
                eq,
                PortalEvent {
                    kind: EventKind::Match,
                    ..delivery.event()
                },
            );
        }
        Ok(delivery)
    }
}
