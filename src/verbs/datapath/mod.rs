// SPDX-License-Identifier: GPL-2.0

//! The data path of the kernel's consumers: what the provider does for a process.
//!
//! Posting, polling and arming work in any context. Each queue keeps its own record of what it has
//! posted, which is also what lets it flush its requests when the device is dead and cannot.
//!
//! Lock order: a CQ, then a send or receive queue. No lock is held while a consumer is called.

mod clean;
mod cq;
mod encode;
mod outstanding;
mod qp;
mod receive;
mod send;

pub(super) use self::{cq::KernelCq, qp::KernelQp, receive::ReceiveQueue};

use crate::proto::code::{ReturnCode, Status};
use crate::rdma::{Completion, Source, WcData, WcOpcode, WcStatus, WrId};

/// A request that an event has named.
struct CompletedWr {
    id: WrId,
    completion: Completion,
    /// No correct device gives that event for this request, so the completion is an error.
    invalid_event: bool,
}

impl CompletedWr {
    fn new(id: WrId, completion: Completion) -> Self {
        Self {
            id,
            completion,
            invalid_event: false,
        }
    }

    /// Fails a request with `status`, and passes on nothing of its event.
    fn from_invalid_event(id: WrId, opcode: WcOpcode, status: WcStatus) -> Self {
        Self {
            id,
            completion: Completion {
                status,
                vendor_err: 0,
                ..flushed(opcode)
            },
            invalid_event: true,
        }
    }
}

/// Returns the completion of a request that ended as an event says.
fn completion(opcode: WcOpcode, length: u32, status: Status, code: ReturnCode) -> Completion {
    Completion {
        // The device numbers its statuses as verbs do.
        status: WcStatus::try_from(status as u32).unwrap_or(WcStatus::General),
        opcode,
        vendor_err: if status == Status::Success {
            0
        } else {
            code as u32
        },
        length,
        data: WcData::None,
        source: Source::default(),
    }
}

/// Returns the completion of a request that a dead device held.
fn flushed(opcode: WcOpcode) -> Completion {
    completion(opcode, 0, Status::Flushed, ReturnCode::Canceled)
}
