// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Random requests, and what each does to the responder's memory if it is executed once.

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::Status;

use crate::Random;

/// The longest message, and the size of each request's own buffer and of each receive.
pub const SLOT: usize = 9216;
/// The size of the region that RDMA operations work on. It is small, so that they overlap.
pub const REGION: usize = 2 * SLOT;

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Send,
    SendWithImmediate,
    Write,
    WriteWithImmediate,
    Read,
    FetchAdd,
    CompareSwap,
    AtomicWrite,
    Flush,
}

/// One request of a flow.
pub struct Request {
    pub operation: Operation,
    /// Where in the region it acts.
    pub offset: usize,
    /// What it sends, or for an atomic its operand. Of a READ's, only the length counts.
    pub data: Vec<u8>,
    /// The status with which the responder must refuse it: its key or its alignment is wrong.
    pub refusal: Option<Status>,
}

impl Request {
    /// Returns a random request that the transport has.
    pub fn new(random: &mut Random, transport: Transport) -> Self {
        use Operation::*;
        let all = [
            Send,
            SendWithImmediate,
            Write,
            WriteWithImmediate,
            Read,
            Read,
            FetchAdd,
            CompareSwap,
            AtomicWrite,
            Flush,
        ];
        let (operation, longest) = match transport {
            Transport::Ud => (random.pick(&all[..2]), 4096),
            Transport::Uc => (random.pick(&all[..4]), SLOT),
            _ => (random.pick(&all), SLOT),
        };
        let atomic = matches!(operation, FetchAdd | CompareSwap | AtomicWrite);
        let (offset, len) = if atomic {
            (8 * random.below(4), 8)
        } else {
            let any = (random.below(SLOT), random.below(longest));
            (
                random.pick(&[0, any.0]),
                random.pick(&[0, 8, 256, 4096, any.1, any.1]),
            )
        };
        let reliable = !matches!(transport, Transport::Ud | Transport::Uc);
        let keyed = !matches!(operation, Send | SendWithImmediate) && len > 0;
        let refusal = match random.below(80) {
            0 if reliable && keyed => Some(Status::RemoteAccess),
            1 | 2 if atomic => Some(Status::RemoteInvalid),
            _ => None,
        };
        Self {
            operation,
            offset,
            data: random.bytes(len),
            refusal,
        }
    }

    /// Whether it takes a receive.
    pub fn takes_receive(&self) -> bool {
        use Operation::*;
        matches!(
            self.operation,
            Send | SendWithImmediate | WriteWithImmediate
        )
    }

    /// Whether it is an RDMA WRITE.
    pub fn is_write(&self) -> bool {
        matches!(
            self.operation,
            Operation::Write | Operation::WriteWithImmediate
        )
    }

    /// Returns the first 8 bytes of its data as a number.
    pub fn operand(&self) -> u64 {
        u64::from_le_bytes(self.data[..8].try_into().unwrap())
    }

    /// Executes it on a copy of the region, and returns what it gives back. A compare-and-swap
    /// compares with `compare`.
    pub fn execute(&self, region: &mut [u8], compare: u64) -> Vec<u8> {
        use Operation::*;
        if self.refusal.is_some() {
            return Vec::new();
        }
        let place = &mut region[self.offset..][..self.data.len()];
        let old = place.to_vec();
        let word = || u64::from_le_bytes(old[..].try_into().unwrap());
        match self.operation {
            Write | WriteWithImmediate | AtomicWrite => place.copy_from_slice(&self.data),
            FetchAdd => place.copy_from_slice(&word().wrapping_add(self.operand()).to_le_bytes()),
            CompareSwap if word() == compare => place.copy_from_slice(&self.data),
            _ => {}
        }
        match self.operation {
            Read | FetchAdd | CompareSwap => old,
            _ => Vec::new(),
        }
    }
}
