// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The transmit command queue (TXQ): fetching a request, and completing it.

use std::collections::VecDeque;

use super::cmdq::CommandRing;
use super::group::CommProfile;
use super::request::{Work, WorkRequest};
use super::requester::SendWindow;
use super::{trace, CompletionError, Nic};
use crate::proto::admin::{CmdqKind, PteAttributes, PteState, Transport};
use crate::proto::code::{Command, ReturnCode, Status};
use crate::proto::command::CommandHeader;
use crate::proto::counter::Counter;
use crate::proto::event::{Event, EventType, InitiatorEvent};
use crate::proto::layout::Layout;
use crate::proto::notify::NotificationKind;
use crate::proto::ring::Slot;
use crate::SECOND;

/// The most target commands that are executed in one turn.
const TGQ_QUANTUM: u32 = 256;

/// A PTE's transmit command queue, which is a QP's send queue.
pub(super) struct Txq {
    pub(super) ring: CommandRing,
    pub(super) eq: u16,
    /// The requests that are under way.
    pub(super) window: SendWindow,
    /// The bytes by which searches for a receive overran earlier quanta. Later turns repay them.
    pub(super) deficit: u64,
    /// The requests of rendezvous, which go before those in the ring.
    pub(super) generated: VecDeque<WorkRequest>,
}

/// A copy of the sending PTE's identity and attributes, taken for one turn of its TXQ.
pub(crate) struct Initiator {
    pub(crate) pte: u16,
    pub(crate) cmdq: u16,
    pub(crate) endpoint: u32,
    pub(crate) transport: Transport,
    pub(crate) domain: u16,
    pub(crate) profile: CommProfile,
    pub(crate) attributes: PteAttributes,
    pub(crate) deficit: u64,
    pub(super) serial: u64,
    pub(super) eq: u16,
}

/// Returns the number of ring slots that a transmit command occupies, given its first.
#[inline(always)]
fn slot_count(first: &Slot) -> u32 {
    // An unknown command's size bits are ignored, so that it does not swallow the next request.
    let header = CommandHeader::decode(first).unwrap_or_default();
    Command::from_raw(header.command).map_or(1 + u32::from(header.slots), |_| header.total_slots())
}

impl Nic {
    /// Starts a command queue's turn. A TGQ is served here. For a TXQ, which sends packets, this
    /// returns the initiator for the fabric to serve.
    #[inline]
    pub(crate) fn begin_turn(&mut self, cmdq: u16) -> Option<Initiator> {
        let context = self.cmdqs.get(cmdq)?;
        let index = context.pte;
        if context.kind == CmdqKind::Target {
            if self.process_tgq(index, TGQ_QUANTUM) {
                self.requeue(cmdq, None);
            }
            return None;
        }
        let initiator = self.initiator(index)?;
        self.schedule.watches.stop(cmdq);
        self.set_running(Some(cmdq));
        self.begin_requests(&initiator);
        Some(initiator)
    }

    /// Returns a copy of a PTE's identity and attributes for sending, if it has a TXQ.
    #[inline(always)]
    pub(super) fn initiator(&self, index: u16) -> Option<Initiator> {
        let pte = self.ptes.get(index)?;
        let txq = pte.txq.as_ref()?;
        Some(Initiator {
            pte: index,
            cmdq: txq.ring.index,
            endpoint: pte.endpoint,
            transport: pte.transport,
            domain: pte.domain,
            profile: pte.profile,
            attributes: pte.attributes,
            deficit: txq.deficit,
            serial: pte.serial,
            eq: txq.eq,
        })
    }

    /// Sets the bytes by which a TXQ's next turns are shortened.
    pub(crate) fn set_deficit(&mut self, initiator: &Initiator, deficit: u64) {
        let pte = self.ptes.get_mut(initiator.pte);
        if let Some(txq) = pte.and_then(|pte| pte.txq.as_mut()) {
            txq.deficit = deficit;
        }
    }

    /// Fetches and decodes a TXQ's next request, and adds it to its window. Says whether there was
    /// one, and the PTE's state allowed that. A broken ring puts the PTE in error.
    #[inline(always)]
    pub(super) fn fetch_request(&mut self, initiator: &Initiator) -> bool {
        let pte = self.ptes.get_mut(initiator.pte);
        let pte = pte.filter(|pte| pte.is_flushing() || pte.state == PteState::ReadyToSend);
        let Some(txq) = pte.and_then(|pte| pte.txq.as_mut()) else {
            return false;
        };
        let mtu = initiator.attributes.path_mtu(initiator.transport);
        if !txq.generated.is_empty() {
            (txq.window).push(mtu, |request| {
                *request = txq.generated.pop_front().unwrap_or_else(WorkRequest::noop)
            });
            return true;
        }
        match &txq
            .ring
            .fetch(&self.memory, &mut self.command_words, slot_count)
        {
            Ok(None) => false,
            Ok(Some(raw)) if txq.ring.publish(&self.memory).is_ok() => {
                txq.window.push(
                    mtu,
                    #[inline(always)]
                    |request| {
                        request.decode(raw, initiator);
                        trace!(
                            self,
                            "pte {}: {}",
                            initiator.pte,
                            request.describe(initiator)
                        );
                    },
                );
                true
            }
            _ => {
                trace!(
                    self,
                    "pte {}: the TXQ is unmapped or has a bad write pointer",
                    initiator.pte
                );
                self.fail_pte(initiator.pte, Some(NotificationKind::PteFatal));
                false
            }
        }
    }

    /// Counts a request, and posts its completion event if it is signaled or has failed. After an
    /// error it moves the PTE to `Error` or `SendError`, as its transport demands. A NOOP or a
    /// fence has no completion.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        initiator: &Initiator,
        request: &WorkRequest,
        result: Result<(), CompletionError>,
    ) {
        if matches!(request.work, Ok(Work::Noop | Work::Fence)) {
            return;
        }
        let (header, message) = (&request.header, request.message());
        if let (Ok(()), Some(payload)) = (result, message.map(|it| it.payload())) {
            self.count_sent(initiator.profile.account, payload);
            self.count_in_set(initiator.pte, Counter::TxMessages, 1);
            self.count_in_set(initiator.pte, Counter::TxBytes, payload);
        }
        if let Some(generated) = &request.generated {
            if let Err(failure) = result {
                self.record_failure(initiator, header, failure);
            }
            return self.complete_generated(initiator.pte, generated, result);
        }
        if result.is_ok() && (header.event_success_disable || header.eq == 0) {
            return;
        }
        let (status, return_code) = result.map_or_else(
            |failure| (failure.status, failure.code),
            |()| (Status::Success, ReturnCode::Ok),
        );
        let returns_data = matches!(
            Command::from_raw(header.command),
            Some(Command::Get | Command::FetchingAtomic)
        );
        let event = InitiatorEvent {
            user_ptr: header.user_ptr,
            mlength: message.map_or(0, |message| message.command.request_len),
            event_type: if returns_data {
                EventType::Reply
            } else {
                EventType::Ack
            },
            timestamp_ns: (self.now % SECOND) as u32,
            timestamp_sec: self.now / SECOND,
            timestamp: self.now,
            pte: initiator.pte,
            endpoint: initiator.endpoint,
            return_code,
            status,
            ..Default::default()
        };
        trace!(
            self,
            "pte {}: event {:?} on eq {}: {status:?}",
            initiator.pte,
            event.event_type,
            initiator.eq
        );
        if let Err(failure) = result {
            self.record_failure(initiator, header, failure);
        }
        if !self.post_pte_event(
            initiator.pte,
            initiator.eq,
            &Event::Initiator(event).encode(),
            result.is_err(),
        ) {
            self.fail_pte(initiator.pte, Some(NotificationKind::PteFatal));
        }
        if !matches!(status, Status::Success | Status::Flushed) {
            match initiator.transport {
                Transport::Ru => {}
                Transport::Rc | Transport::XrcInitiator => self.fail_pte(initiator.pte, None),
                _ => self.ptes.update(initiator.pte, |pte| {
                    if pte.state != PteState::Error {
                        pte.state = PteState::SendError;
                    }
                }),
            }
        }
    }

    /// Counts and traces a failed request, and reports an invalid command in its ring's header.
    #[cold]
    fn record_failure(
        &mut self,
        initiator: &Initiator,
        header: &CommandHeader,
        failure: CompletionError,
    ) {
        trace!(self, "pte {}: request failed with {failure}", initiator.pte);
        let counter = match (failure.status, failure.code) {
            (Status::Flushed | Status::Success, _) => return,
            (Status::TagError | Status::RendezvousIncomplete, _) => return,
            (Status::LocalOperation, ReturnCode::PermViolation) => Counter::CmdNotOwner,
            (Status::LocalOperation | Status::LocalLength | Status::Bind, _) => Counter::CmdInvalid,
            (Status::LocalProtection, _) => Counter::LocalProtectionErrors,
            (Status::RemoteInvalid | Status::RemoteAccess | Status::RemoteOperation, _) => {
                Counter::TxRemoteErrors
            }
            (Status::RetryExceeded, ReturnCode::VniNotFound) => Counter::TxVniMismatch,
            (Status::RetryExceeded, _) => Counter::TxRetryExceeded,
            (Status::RnrRetryExceeded, _) => Counter::TxRnrExceeded,
        };
        self.count_failure(initiator.profile.account, counter);
        self.count_in_set(initiator.pte, counter, 1);
        let txq = self
            .ptes
            .get_mut(initiator.pte)
            .and_then(|pte| pte.txq.as_mut());
        if let Some(txq) = txq.filter(|_| failure.status == Status::LocalOperation) {
            txq.ring.reject(header.command, failure.code);
            // The event tells the owner even if the ring is out of reach.
            let _ = txq.ring.publish(&self.memory);
        }
    }
}
