// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The header of a Portals packet. Slingshot's own is not public, so this one is the model's.
//!
//! Such a packet has the [`Service::Portals`](super::Service::Portals). Its QP numbers are those of
//! a connection, and its kind is `Send` from the end that opened that, and `Acknowledge` from the
//! other. Its address is a remote offset. Every packet of a message repeats the whole header.

use serde::{Deserialize, Serialize};

use crate::hosts::message::code;
use crate::proto::portals::admin::List;
use crate::proto::portals::command::{AtomicOp, AtomicType, Comparison};

/// The bytes of an atomic's payload: two operands of the widest type.
pub const ATOMIC_PAYLOAD: usize = 32;

/// What a message does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Nothing: the packet only acknowledges, and has no PSN of its own.
    #[default]
    Acknowledge,
    /// Writes its payload.
    Put,
    /// Writes its payload, which is the first part of what the target is to get.
    RendezvousPut,
    /// Asks for data.
    Get,
    /// Combines its payload with the target's memory.
    Atomic,
    /// Does that, and asks for the old value.
    FetchingAtomic,
    /// Answers the oldest request that has no answer yet.
    Response,
}

impl Operation {
    /// Every operation, by its number on the wire.
    pub(super) const ALL: [Self; 7] = {
        use Operation::*;
        [
            Acknowledge,
            Put,
            RendezvousPut,
            Get,
            Atomic,
            FetchingAtomic,
            Response,
        ]
    };

    /// Whether it changes the target's memory.
    pub fn writes(self) -> bool {
        self != Self::Get
    }

    /// Whether its response has data.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::FetchingAtomic)
    }

    /// Whether it is an atomic.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Atomic | Self::FetchingAtomic)
    }
}

/// What an atomic computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Atomic {
    /// The operation.
    #[serde(with = "code")]
    pub op: AtomicOp,
    /// The type of its operands.
    #[serde(with = "code")]
    pub operand_type: AtomicType,
    /// The comparison of a compare-and-swap.
    #[serde(with = "code")]
    pub comparison: Comparison,
}

/// The fields that only Portals packets have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortalsHeader {
    /// What its message does.
    pub operation: Operation,
    /// The PSN of the next packet that its sender expects.
    pub expected: u32,
    /// Its sender has seen a later one.
    pub gap: bool,
    /// Its sender could not read the message's data. It stands for as many packets as its length
    /// says, which end the message.
    pub aborted: bool,
    /// The target's process id.
    pub pid: u16,
    /// The target's portal index.
    pub index: u8,
    /// What the target compares with an entry's match id.
    pub initiator: u32,
    /// The bytes of the message's payload.
    pub payload: u32,
    /// A success gives the target no event.
    pub restricted: bool,
    /// The get of a rendezvous starts from the remote offset.
    pub use_offset_for_get: bool,
    /// The low match bits of that get.
    pub rendezvous_id: u8,
    /// What an atomic computes.
    pub atomic: Atomic,
    /// In a response, the list of the entry that took the request.
    #[serde(with = "code")]
    pub list: List,
}
