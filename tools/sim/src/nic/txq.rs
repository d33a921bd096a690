// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The initiator's end of a request: fetching it, putting it aside, and completing it.

use super::cmdq::CommandRing;
use super::group::Profile;
use super::{trace, Failure, Nic, Request, Work};
use crate::memory::Unmapped;
use crate::proto::admin::{CmdqKind, PteAttributes, PteState, Transport};
use crate::proto::code::{Command, ReturnCode, Status};
use crate::proto::command::CommandHeader;
use crate::proto::counter::Counter;
use crate::proto::event::{Event, EventType, InitiatorEvent};
use crate::proto::layout::Layout;
use crate::proto::notify::NotificationKind;
use crate::proto::ring::Slot;
use crate::SECOND;

/// The target commands in one turn.
const TARGET_TURN: u32 = 256;

pub(super) struct Txq {
    pub(super) ring: CommandRing,
    pub(super) eq: u16,
    /// The request that is partly done or waiting to be tried again.
    pub(super) unfinished: Option<Box<Request>>,
    /// The bytes by which searches have exceeded its turns. Its next turns are that much shorter.
    pub(super) deficit: u64,
}

/// What the kernel has fixed about a PTE that transmits. It holds for one turn.
pub(crate) struct Sender {
    pub(crate) nic: usize,
    pub(crate) pte: u16,
    pub(crate) endpoint: u32,
    pub(crate) transport: Transport,
    pub(crate) domain: u16,
    pub(crate) profile: Profile,
    pub(crate) attributes: PteAttributes,
    pub(crate) deficit: u64,
    pub(super) serial: u64,
    pub(super) eq: u16,
}

fn slots(first: &Slot) -> u32 {
    // An unknown command's size means nothing, and what follows it is still the owner's next request.
    let header = CommandHeader::decode(first).unwrap_or_default();
    Command::from_raw(header.command).map_or(1 + u32::from(header.slots), |_| header.total_slots())
}

impl Nic {
    /// Gives a TGQ its turn, or returns the sender of a TXQ, whose turn takes other NICs.
    #[inline]
    pub(crate) fn begin_turn(&mut self, cmdq: u16) -> Option<Sender> {
        let owner = self.cmdqs.get(cmdq)?;
        let index = owner.pte;
        if owner.kind == CmdqKind::Target {
            if self.take_in(index, TARGET_TURN) {
                self.resume(cmdq, None);
            }
            return None;
        }
        let pte = self.ptes.get(index)?;
        let txq = pte.txq.as_ref()?;
        Some(Sender {
            nic: self.number,
            pte: index,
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

    /// Records what a queue's next turns must make up for.
    pub(crate) fn set_deficit(&mut self, sender: &Sender, deficit: u64) {
        let pte = self.ptes.get_mut(sender.pte);
        if let Some(txq) = pte.and_then(|pte| pte.txq.as_mut()) {
            txq.deficit = deficit;
        }
    }

    /// Returns the request to work on, as far as the PTE's state allows one.
    #[inline]
    pub(crate) fn next_request(&mut self, sender: &Sender) -> Option<Request> {
        let pte = self.ptes.get_mut(sender.pte)?;
        let txq = pte.txq.as_mut()?;
        let flushing = matches!(pte.state, PteState::SendError | PteState::Error);
        let mut request = match txq.unfinished.take() {
            Some(request) => *request,
            None if flushing || pte.state == PteState::ReadyToSend => {
                let fetched = txq
                    .ring
                    .fetch(&self.memory, slots)
                    .and_then(|raw| match raw {
                        Some(raw) => txq.ring.publish(&self.memory).map(|()| Some(raw)),
                        None => Ok(None),
                    });
                match fetched {
                    Ok(raw) => Request::decode(&raw?, sender),
                    Err(Unmapped) => {
                        trace!(
                            self,
                            "pte {}: the TXQ is unmapped or has a bad write pointer",
                            sender.pte
                        );
                        self.fail_pte(sender.pte, Some(NotificationKind::PteFatal));
                        return None;
                    }
                }
            }
            None => {
                if pte.state == PteState::Drained && std::mem::take(&mut pte.notify_drained) {
                    self.notify_pte(sender.pte, NotificationKind::PteDrained);
                }
                return None;
            }
        };
        trace!(self, "pte {}: {request}", sender.pte);
        if flushing && !matches!(request.work, Ok(Work::Nothing)) {
            request.work = Err(Failure::FLUSHED);
        }
        Some(request)
    }

    /// Keeps a request for the queue's next turn.
    pub(crate) fn put_aside(&mut self, sender: &Sender, request: Request) {
        if let Some(txq) = self
            .ptes
            .get_mut(sender.pte)
            .and_then(|pte| pte.txq.as_mut())
        {
            txq.unfinished = Some(Box::new(request));
        }
    }

    /// Gives a request its event, and after a failure moves the PTE to the state that follows.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        sender: &Sender,
        request: &Request,
        result: Result<(), Failure>,
    ) {
        let header = &request.header;
        if result.is_ok() {
            if let Ok(Work::Message(message)) = &request.work {
                self.counters[Counter::TxMessages] += 1;
                self.counters[Counter::TxBytes] += message.payload();
            }
            if header.event_success_disable
                || header.eq == 0
                || matches!(request.work, Ok(Work::Nothing))
            {
                return;
            }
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
            mlength: request.length(),
            event_type: if returns_data {
                EventType::Reply
            } else {
                EventType::Ack
            },
            timestamp_ns: (self.now % SECOND) as u32,
            timestamp_sec: self.now / SECOND,
            timestamp: self.now,
            pte: sender.pte,
            endpoint: sender.endpoint,
            return_code,
            status,
            ..Default::default()
        };
        trace!(
            self,
            "pte {}: event {:?} on eq {}: {status:?}",
            sender.pte,
            event.event_type,
            sender.eq
        );
        if let Err(failure) = result {
            self.record_failure(sender, header, failure);
        }
        if !self.post_event(
            sender.eq,
            &Event::Initiator(event).encode(),
            result.is_err(),
        ) {
            self.fail_pte(sender.pte, Some(NotificationKind::PteFatal));
        }
        if !matches!(status, Status::Success | Status::Flushed) {
            match sender.transport {
                Transport::Ru => {}
                Transport::Rc | Transport::XrcInitiator => self.fail_pte(sender.pte, None),
                _ => self.ptes.update(sender.pte, |pte| {
                    if pte.state != PteState::Error {
                        pte.state = PteState::SendError;
                    }
                }),
            }
        }
    }

    #[cold]
    fn record_failure(&mut self, sender: &Sender, header: &CommandHeader, failure: Failure) {
        trace!(self, "pte {}: request failed with {failure}", sender.pte);
        let counter = match (failure.status, failure.code) {
            (Status::Flushed | Status::Success, _) => return,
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
        self.counters[counter] += 1;
        let txq = self
            .ptes
            .get_mut(sender.pte)
            .and_then(|pte| pte.txq.as_mut());
        if let Some(txq) = txq.filter(|_| failure.status == Status::LocalOperation) {
            txq.ring.reject(header.command, failure.code);
            // The event tells the owner even if the ring is out of reach.
            let _ = txq.ring.publish(&self.memory);
        }
    }
}
