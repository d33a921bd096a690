// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A request at its target: moving its data, and reporting it.

use super::initiator::{Data, Outcome};
use super::list::{Claim, Entry, Origin};
use super::stream::Message;
use super::tgq::entry_event;
use super::Handle;
use crate::memory::ScatterList;
use crate::nic::Nic;
use crate::packet::portals::{Operation, ATOMIC_PAYLOAD};
use crate::packet::{Packet, SourceFault};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::portals::admin::List;
use crate::proto::portals::command::EntryCommand;
use crate::proto::portals::event::{EventKind, PortalEvent};

/// The bytes of the fabric's and the message's headers that come before the data on a request list.
pub(super) const REQUEST_HEADER: u32 = 63;

/// A use of an entry's memory, which lasts until it is ended, or the entry is invalidated.
pub(super) struct Transfer {
    /// The entry's PTE.
    pte: u16,
    /// Its serial number.
    pub(super) serial: u64,
    /// The PTE's event queue.
    pub(super) eq: Handle,
    /// The slots that are promised to it there.
    pub(super) events: u32,
}

/// A request that has found its entry.
pub(super) struct Delivery {
    /// The entry's owner.
    pub(super) lni: u16,
    /// Its use of the entry.
    pub(super) transfer: Transfer,
    /// What it says.
    pub(super) message: Message,
    /// Where it came from.
    pub(super) origin: Origin,
    /// The entry, as it found it.
    pub(super) entry: Entry,
    /// Its part of the entry.
    pub(super) claim: Claim,
    /// What has gone wrong with its data.
    pub(super) fault: Option<ReturnCode>,
}

/// A request that has begun to arrive, or why it is refused.
pub(super) type Incoming = Result<Delivery, ReturnCode>;

impl Delivery {
    /// Returns its event.
    pub(super) fn event(&self) -> PortalEvent {
        let command = &self.entry.command;
        PortalEvent {
            list: command.list,
            auto_unlinked: self.claim.unlinks,
            buffer_id: command.buffer_id,
            mlength: self.mlength(),
            start: self.claim.start,
            return_code: self.fault.unwrap_or(ReturnCode::Ok),
            ..self.message.event(command.pte, self.origin.vni)
        }
    }

    /// Returns the bytes of a request list's header that come before its data.
    fn header_bytes(&self) -> u32 {
        let has_header = self.entry.command.list == List::Request;
        (REQUEST_HEADER * u32::from(has_header)).min(self.claim.length)
    }

    /// Returns the bytes that it puts in its entry, or takes from there.
    fn mlength(&self) -> u32 {
        match self.message.is_rendezvous() {
            true => (self.message.portals.payload + self.header_bytes()).min(self.claim.length),
            false => self.claim.length,
        }
    }

    /// Returns what its response says.
    pub(super) fn outcome(&self) -> Outcome {
        Outcome {
            code: self.fault.unwrap_or(ReturnCode::Ok),
            mlength: self
                .fault
                .map_or(self.mlength() - self.header_bytes(), |_| 0),
            list: self.entry.command.list,
        }
    }
}

/// Returns what comes before a message's data on a request list: an IPv4 header, and Slingshot's for
/// an unrestricted put. It has the fields that software needs besides the event.
fn request_header(message: &Message) -> [u8; REQUEST_HEADER as usize] {
    let mut bytes = [0; REQUEST_HEADER as usize];
    bytes[0] = 0x45;
    bytes[22..29].copy_from_slice(&message.remote_offset.to_be_bytes()[1..]);
    bytes[36..40].copy_from_slice(&message.length.to_be_bytes());
    bytes[40..44].copy_from_slice(&message.portals.initiator.to_be_bytes());
    bytes[44..52].copy_from_slice(&message.match_bits.to_be_bytes());
    bytes[52..60].copy_from_slice(&message.header_data.to_be_bytes());
    bytes
}

impl Nic {
    /// Begins a use of an entry's memory, and promises it `events` slots if there are so many.
    pub(super) fn begin_transfer(&mut self, entry: &EntryCommand, events: u32) -> Transfer {
        let pte = entry.pte;
        let (serial, mut eq) = (self.next_serial(), Handle::default());
        if let Some(pte) = self.portals.ptes.get_mut(pte) {
            pte.transfers.insert(serial, (entry.list, entry.buffer_id));
            eq = pte.eq;
        }
        let events = events * u32::from(self.promise_events(eq, events));
        Transfer {
            pte,
            serial,
            eq,
            events,
        }
    }

    /// Whether a transfer may still touch its entry's memory.
    #[inline]
    pub(super) fn is_valid_transfer(&self, transfer: &Transfer) -> bool {
        let pte = self.portals.ptes.get(transfer.pte);
        pte.is_some_and(|pte| pte.transfers.contains_key(&transfer.serial))
    }

    /// Ends a transfer, and returns whether it was still valid.
    #[inline]
    pub(super) fn end_transfer(&mut self, transfer: &Transfer) -> bool {
        self.release_events(transfer.eq, transfer.events);
        let pte = self.portals.ptes.get_mut(transfer.pte);
        pte.is_some_and(|pte| pte.transfers.remove(&transfer.serial).is_some())
    }

    /// Executes a burst of a request, whose payload belongs at `offset`. Returns the data of the
    /// response.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        delivery: &mut Delivery,
        offset: u32,
        burst: &Packet,
    ) -> Result<Data, SourceFault> {
        if burst.header.portals.aborted {
            delivery.fault.get_or_insert(ReturnCode::SourceError);
        } else if !self.is_valid_transfer(&delivery.transfer) {
            delivery.fault.get_or_insert(ReturnCode::Canceled);
        }
        let (lni, start, length) = (delivery.lni, delivery.claim.start, delivery.mlength());
        let result = match delivery.message.portals.operation {
            _ if delivery.fault.is_some() => return Ok(Data::None),
            Operation::Get => {
                (self.translate(lni, start, length, false)).map(|_| Data::Memory(start, length))
            }
            Operation::Atomic | Operation::FetchingAtomic => {
                self.execute_portals_atomic(delivery, &burst.payload.clone().into_bytes()?)
            }
            _ => {
                let skipped = delivery.header_bytes();
                let mut placed = Ok(());
                if skipped != 0 && offset == 0 {
                    let header = request_header(&delivery.message);
                    let header = Packet {
                        header: burst.header,
                        payload: header[..].into(),
                    };
                    placed = self.place_payload(lni, (start, skipped), 0, &header)?;
                }
                let data = (start + u64::from(skipped), length - skipped);
                placed
                    .and(self.place_payload(lni, data, offset, burst)?)
                    .map(|()| Data::None)
            }
        };
        delivery.fault = result.as_ref().err().copied();
        Ok(result.unwrap_or_default())
    }

    /// Executes an atomic with these operands, and returns the data of its response.
    fn execute_portals_atomic(
        &self,
        delivery: &Delivery,
        operands: &[u8],
    ) -> Result<Data, ReturnCode> {
        let (portals, Claim { start, length, .. }) = (&delivery.message.portals, delivery.claim);
        let (first, second) = (operands.first_chunk().zip(operands.last_chunk()))
            .filter(|_| operands.len() == ATOMIC_PAYLOAD)
            .ok_or(ReturnCode::AmoLengthError)?;
        if portals.operation.fetches() {
            self.translate(delivery.lni, start, length, false)?;
        }
        let spans = &[self.translate(delivery.lni, start, length, true)?];
        let (memory, size, mut old) = (&self.memory, length as usize, [0; 16]);
        let target = ScatterList { memory, spans };
        (target.read(0, &mut old[..size])).map_err(|_| ReturnCode::NoTranslation)?;
        let [value, first, second] = [old, *first, *second].map(u128::from_le_bytes);
        let new = portals.atomic.apply(value, first, second);
        if new.to_le_bytes()[..size] != old[..size]
            && !(size == 8 && target.store(new as u64) == Ok(true))
        {
            (target.write(0, &new.to_le_bytes()[..size])).map_err(|_| ReturnCode::NoTranslation)?;
        }
        Ok(match portals.operation.fetches() {
            true => Data::Inline(old[..size].into()),
            false => Data::None,
        })
    }

    /// Ends a request whose data has all been moved, or that has had a `fault`: reports it, and
    /// counts it. One whose PTE has been destroyed is not reported.
    pub(super) fn end_delivery(&mut self, mut delivery: Delivery, fault: Option<ReturnCode>) {
        if !self.end_transfer(&delivery.transfer) {
            let pte = self.portals.ptes.get(delivery.transfer.pte);
            if pte.is_none_or(|pte| pte.serial > delivery.transfer.serial) {
                return;
            }
            delivery.fault = Some(ReturnCode::Canceled);
        }
        delivery.fault = delivery.fault.or(fault);
        let Delivery {
            lni,
            message,
            origin,
            entry,
            claim,
            ..
        } = &delivery;
        let (
            Outcome {
                code,
                mlength,
                list,
            },
            eq,
        ) = (delivery.outcome(), delivery.transfer.eq);
        let (command, account) = (&entry.command, self.account_of(*lni));
        match code {
            ReturnCode::Ok => self.count_received(account, mlength.into()),
            ReturnCode::NoTranslation => self.count_failure(account, Counter::RxOutOfRange),
            ReturnCode::PagePermError => self.count_failure(account, Counter::RxAccessDenied),
            _ => {}
        }
        if claim.unlinks && !command.event_unlink_disable {
            let unlink = entry_event(command, EventKind::Unlink, ReturnCode::Ok);
            self.post_long(
                eq,
                PortalEvent {
                    auto_unlinked: true,
                    ..unlink
                },
            );
        }
        let silent = command.event_success_disable || message.portals.restricted;
        let wanted = !command.event_arrival_disable && (code != ReturnCode::Ok || !silent);
        if wanted || message.is_rendezvous() {
            self.post_long(eq, delivery.event());
        }
        if command.count_arrival {
            self.count_end(entry.counting, code, mlength);
        }
        if message.is_rendezvous() && list == List::Priority && code == ReturnCode::Ok {
            self.fetch_rest(entry, message, *origin, claim, mlength);
        }
    }
}
