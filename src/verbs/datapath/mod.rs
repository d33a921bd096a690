// SPDX-License-Identifier: GPL-2.0

//! Posting and polling for kernel consumers. For a process, the provider does the same in user
//! space.
//!
//! Posting, polling and arming work in any context. Each queue keeps a record of its outstanding
//! work requests. Events from the device are validated against it, and if the device dies, the
//! driver uses it to flush the requests itself.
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
use crate::rdma::{Completion, DatagramSource, WcData, WcOpcode, WcStatus, WrId};

/// A work request that an event has completed, with the work completion to report for it.
struct CompletedWr {
    id: WrId,
    completion: Completion,
    /// The event does not fit the request, so the device is faulty and the completion is an error.
    invalid_event: bool,
}

impl CompletedWr {
    /// Completes a request whose event was valid.
    fn new(id: WrId, completion: Completion) -> Self {
        Self {
            id,
            completion,
            invalid_event: false,
        }
    }

    /// Fails a request with `status` because its event was invalid. Nothing from the event is used.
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

/// Builds a work completion from the status and return code of an event.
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
        source: DatagramSource::default(),
    }
}

/// Builds the flush-error completion of a request that was outstanding when the device died.
fn flushed(opcode: WcOpcode) -> Completion {
    completion(opcode, 0, Status::Flushed, ReturnCode::Canceled)
}
