// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! An operation at its initiator: beginning it, taking its response, and reporting its end.

use super::ct::Counting;
use super::lni::Profile;
use super::stream::Message;
use super::target::Transfer;
use super::Handle;
use crate::memory::{CopyFault, ScatterList};
use crate::nic::Nic;
use crate::packet::portals::Operation;
use crate::packet::{Packet, SourceFault};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::mad::FIRST_MULTICAST_LID;
use crate::proto::portals::admin::List;
use crate::proto::portals::command::Reporting;
use crate::proto::portals::event::{EventKind, OperationEvent};

/// The payload of a message.
#[derive(Default)]
pub(super) enum Data {
    /// It has none.
    #[default]
    None,
    /// These bytes.
    Inline(Box<[u8]>),
    /// So many bytes at an I/O virtual address, which are read as they are sent.
    Memory(u64, u32),
}

impl Data {
    /// Returns its bytes.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        match self {
            Self::None => 0,
            Self::Inline(bytes) => bytes.len() as u32,
            Self::Memory(_, len) => *len,
        }
    }
}

/// An operation that has been checked, and has not begun.
pub(super) struct Request {
    /// Its owner.
    pub(super) lni: u16,
    /// The target's NIC.
    pub(super) nid: u32,
    /// Its VNI and traffic class.
    pub(super) profile: Profile,
    /// What it tells the target.
    pub(super) message: Message,
    /// What it sends.
    pub(super) data: Data,
    /// The address of an atomic's first operand, if `data` does not have that yet.
    pub(super) first_operand: Option<u64>,
    /// How it ends.
    pub(super) pending: Pending,
}

/// An operation that waits for its response.
#[derive(Default)]
pub(super) struct Pending {
    /// The queue that began it, if one did.
    pub(super) cmdq: Handle,
    /// Where its events go.
    pub(super) eq: Handle,
    /// How it is counted.
    pub(super) counting: Counting,
    /// Which of its events are wanted and counted.
    pub(super) reporting: Reporting,
    /// What its events carry.
    pub(super) user_ptr: u64,
    /// What it does.
    pub(super) operation: Operation,
    /// The bytes that it asks for.
    pub(super) length: u32,
    /// The address for the data of its response.
    pub(super) result: u64,
    /// What has gone wrong at this end.
    pub(super) fault: Option<ReturnCode>,
    /// For the get of a rendezvous, its use of the entry that took the put.
    pub(super) transfer: Option<Transfer>,
}

/// What a response says.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// The return code.
    pub(super) code: ReturnCode,
    /// The bytes that the target moved.
    pub(super) mlength: u32,
    /// The list of the target's entry.
    pub(super) list: List,
}

impl From<ReturnCode> for Outcome {
    /// Returns the outcome of a request that no entry took.
    fn from(code: ReturnCode) -> Self {
        let (mlength, list) = (0, List::Priority);
        Self {
            code,
            mlength,
            list,
        }
    }
}

impl Nic {
    /// Begins an operation for which [`Nic::can_begin`] holds. It may fail at once.
    #[inline]
    pub(super) fn begin(&mut self, mut request: Request) {
        request.pending.operation = request.message.portals.operation;
        request.pending.length = request.message.length;
        if let Some(queue) = self.cmdq_mut(request.pending.cmdq) {
            queue.outstanding += 1;
        }
        (self.portals.lnis).update(request.lni, |lni| lni.outstanding += 1);
        match self.prepare(&mut request) {
            Ok(()) => self.send_request(request),
            Err(code) => {
                request.pending.fault = Some(code);
                self.end_operation(request.lni, request.pending, code.into());
            }
        }
    }

    /// Checks what can fail an operation before it is sent, and fetches an atomic's operand.
    #[inline]
    fn prepare(&self, request: &mut Request) -> Result<(), ReturnCode> {
        let (lni, message) = (request.lni, &request.message);
        // A triggered operation may have outlasted its profile.
        let owner = self.portals.lnis.get(lni);
        (owner.and_then(|lni| lni.profile_in(request.profile.vni))).ok_or(ReturnCode::Canceled)?;
        if !(1..FIRST_MULTICAST_LID.into()).contains(&request.nid) {
            return Err(ReturnCode::InvalidDfaFormat);
        }
        let operation = message.portals.operation;
        if operation.is_atomic() && !message.portals.atomic.is_defined() {
            return Err(ReturnCode::AmoInvalOpError);
        }
        if operation.fetches() {
            self.translate(lni, request.pending.result, message.length, true)?;
        }
        match (&mut request.data, request.first_operand) {
            (Data::Memory(addr, len), _) => self.translate(lni, *addr, *len, false).map(drop),
            (Data::Inline(operands), Some(addr)) => {
                let spans = &[self.translate(lni, addr, message.length, false)?];
                let memory = &self.memory;
                let read =
                    ScatterList { memory, spans }.read(0, &mut operands[..message.length as usize]);
                read.map_err(|_| ReturnCode::NoTranslation)
            }
            _ => Ok(()),
        }
    }

    /// Copies a burst's payload to `offset` in the `len` bytes at one of an LNI's addresses. What
    /// does not fit is left out. The inner error is that of a destination that cannot be written.
    #[inline]
    pub(super) fn place_payload(
        &self,
        lni: u16,
        (addr, len): (u64, u32),
        offset: u32,
        burst: &Packet,
    ) -> Result<Result<(), ReturnCode>, SourceFault> {
        let part = burst.payload.len().min(len.saturating_sub(offset));
        if part == 0 {
            return Ok(Ok(()));
        }
        let spans = &match self.translate(lni, addr, len, true) {
            Ok(span) => [span],
            Err(code) => return Ok(Err(code)),
        };
        let memory = &self.memory;
        match (burst.payload.slice(0..part)).copy_to(&ScatterList { memory, spans }, offset) {
            Ok(()) => Ok(Ok(())),
            Err(CopyFault::Destination) => Ok(Err(ReturnCode::NoTranslation)),
            Err(CopyFault::Source) => Err(SourceFault),
        }
    }

    /// Takes a burst of an operation's response, whose data belongs at `offset`.
    #[inline]
    pub(super) fn take_response(
        &mut self,
        lni: u16,
        pending: &mut Pending,
        offset: u32,
        burst: &Packet,
    ) -> Result<(), SourceFault> {
        if (pending.transfer.as_ref()).is_some_and(|it| !self.is_valid_transfer(it)) {
            pending.fault = Some(ReturnCode::Canceled);
        }
        if pending.fault.is_none() && pending.operation.fetches() {
            let destination = (pending.result, pending.length);
            pending.fault = self.place_payload(lni, destination, offset, burst)?.err();
        }
        Ok(())
    }

    /// Ends an operation: gives its events, and counts it.
    pub(super) fn end_operation(&mut self, lni: u16, pending: Pending, mut outcome: Outcome) {
        if let Some(fault) = pending.fault {
            (outcome.code, outcome.mlength) = (fault, 0);
        }
        if let Some(queue) = self.cmdq_mut(pending.cmdq) {
            queue.outstanding -= 1;
        }
        (self.portals.lnis).update(lni, |lni| lni.outstanding -= 1);
        let (
            Outcome {
                code,
                mlength,
                list,
            },
            account,
        ) = (outcome, self.account_of(lni));
        let undelivered = code == ReturnCode::Undeliverable;
        match code {
            ReturnCode::Ok => self.count_sent(account, mlength.into()),
            ReturnCode::Canceled => {}
            ReturnCode::VniNotFound => self.count_failure(account, Counter::TxVniMismatch),
            ReturnCode::NoTranslation | ReturnCode::PagePermError if pending.fault.is_some() => {
                self.count_failure(account, Counter::LocalProtectionErrors)
            }
            _ if undelivered => self.count_failure(account, Counter::TxRetryExceeded),
            _ if pending.fault.is_some() => self.count_failure(account, Counter::CmdInvalid),
            _ => self.count_failure(account, Counter::TxRemoteErrors),
        }
        if let Some(transfer) = &pending.transfer {
            self.end_transfer(transfer);
        }

        let Pending {
            eq,
            reporting,
            counting,
            ..
        } = pending;
        let event = OperationEvent {
            user_ptr: pending.user_ptr,
            mlength,
            list,
            rendezvous: pending.transfer.is_some(),
            target_error: code != ReturnCode::Ok && pending.fault.is_none() && !undelivered,
        };
        let (kind, counted) = match pending.operation.fetches() {
            true => (EventKind::Reply, reporting.count_reply),
            false => (EventKind::Ack, reporting.count_ack),
        };
        if kind == EventKind::Ack {
            let sent = pending.fault.unwrap_or(ReturnCode::Ok);
            let wanted = !reporting.event_send_disable && !reporting.event_success_disable;
            if wanted && sent == ReturnCode::Ok {
                let (list, target_error) = (List::Priority, false);
                let event = OperationEvent {
                    mlength: pending.length,
                    list,
                    target_error,
                    ..event
                };
                self.post_short(eq, EventKind::Send, event, sent);
            }
            if reporting.count_send {
                self.count_end(counting, sent, pending.length);
            }
        }
        if code != ReturnCode::Ok || !reporting.event_success_disable {
            self.post_short(eq, kind, event, code);
        }
        if counted {
            self.count_end(counting, code, mlength);
        }
    }
}
