// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! InfiniBand's opcodes, and which extended headers follow each.

use crate::packet::{Header, Kind, Service};
use crate::proto::code::HeaderKind;

/// The services, each with the top three bits of its opcodes.
pub(super) const SERVICES: [(Service, u8); 5] = [
    (Service::Rc, 0),
    (Service::Uc, 1),
    (Service::Ud, 3),
    (Service::Xrc, 5),
    (Service::Portals, 6),
];

/// What the low five bits of an opcode stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Operation {
    pub(super) kind: Kind,
    pub(super) first: bool,
    pub(super) last: bool,
    /// `Imm32` for immediate data, and `Invalidate` for a key to invalidate.
    pub(super) carries: HeaderKind,
}

/// Every operation: its number, its kind, whether it is a first and a last packet, and what it
/// carries.
const OPERATIONS: [(u8, Kind, bool, bool, HeaderKind); 25] = {
    use HeaderKind::{Imm32, Invalidate, Plain};
    use Kind::*;
    [
        (0x00, Send, true, false, Plain),
        (0x01, Send, false, false, Plain),
        (0x02, Send, false, true, Plain),
        (0x03, Send, false, true, Imm32),
        (0x04, Send, true, true, Plain),
        (0x05, Send, true, true, Imm32),
        (0x06, Write, true, false, Plain),
        (0x07, Write, false, false, Plain),
        (0x08, Write, false, true, Plain),
        (0x09, Write, false, true, Imm32),
        (0x0a, Write, true, true, Plain),
        (0x0b, Write, true, true, Imm32),
        (0x0c, ReadRequest, true, true, Plain),
        (0x0d, ReadResponse, true, false, Plain),
        (0x0e, ReadResponse, false, false, Plain),
        (0x0f, ReadResponse, false, true, Plain),
        (0x10, ReadResponse, true, true, Plain),
        (0x11, Acknowledge, true, true, Plain),
        (0x12, AtomicAcknowledge, true, true, Plain),
        (0x13, CompareSwap, true, true, Plain),
        (0x14, FetchAdd, true, true, Plain),
        (0x16, Send, false, true, Invalidate),
        (0x17, Send, true, true, Invalidate),
        (0x1c, Flush, true, true, Plain),
        (0x1d, AtomicWrite, true, true, Plain),
    ]
};

impl Operation {
    /// Returns the operation of the packet at this place in a message.
    #[inline]
    pub(super) fn new(header: &Header, first: bool, last: bool) -> Self {
        let carries = match header.extension.header_kind {
            _ if !last => HeaderKind::Plain,
            HeaderKind::Imm64 => HeaderKind::Imm32,
            other => other,
        };
        Self {
            kind: header.kind,
            first,
            last,
            carries,
        }
    }

    /// Returns every operation, with its number.
    fn all() -> impl Iterator<Item = (u8, Self)> {
        OPERATIONS
            .iter()
            .map(|&(number, kind, first, last, carries)| {
                let operation = Self {
                    kind,
                    first,
                    last,
                    carries,
                };
                (number, operation)
            })
    }

    /// Returns the low five bits of its opcode, if InfiniBand has such an operation.
    pub(super) fn number(self) -> Option<u8> {
        Self::all().find_map(|(number, other)| (other == self).then_some(number))
    }

    /// Returns the operation that an opcode's low five bits stand for, if `service` has it.
    pub(super) fn from_number(service: Service, number: u8) -> Option<Self> {
        let (_, operation) = Self::all().find(|&(other, _)| other == number)?;
        let allowed = match service {
            Service::Rc | Service::Xrc => true,
            Service::Uc => number <= 0x0b || operation.carries == HeaderKind::Invalidate,
            Service::Ud => matches!(number, 0x04 | 0x05),
            Service::Portals => false,
        };
        allowed.then_some(operation)
    }

    /// Whether an RDMA extended transport header follows.
    #[inline]
    pub(super) fn has_reth(self) -> bool {
        use Kind::*;
        self.first && matches!(self.kind, Write | ReadRequest | Flush | AtomicWrite)
    }

    /// Whether an ACK extended transport header follows.
    #[inline]
    pub(super) fn has_aeth(self) -> bool {
        self.kind.is_response() && (self.first || self.last)
    }

    /// Returns the size of the extended headers that the operation has in every service.
    #[inline(always)]
    pub(super) fn header_bytes(self) -> u64 {
        let own = match self.kind {
            Kind::Flush => 4,
            Kind::AtomicWrite | Kind::AtomicAcknowledge => 8,
            Kind::CompareSwap | Kind::FetchAdd => 28,
            _ => 0,
        };
        own + 16 * u64::from(self.has_reth())
            + 4 * u64::from(self.has_aeth())
            + 4 * u64::from(self.carries != HeaderKind::Plain)
    }
}
