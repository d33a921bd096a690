// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Scripted faults: losing one chosen packet, so that a test can reach one chosen path of recovery.

use serde::{Deserialize, Serialize};

use crate::packet::portals::Operation;
use crate::packet::{Header, Kind, Service, Syndrome};

/// The most scripted drops that can wait on one link.
pub const MAX_SCRIPTED_DROPS: usize = 64;

/// A kind of packet that a scripted drop waits for. Only `mad` matches management packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum PacketKind {
    /// Any packet but a MAD
    Any,
    /// A packet of a SEND on RC, UC, XRC or RU
    Send,
    /// A packet of an RDMA WRITE
    Write,
    /// The request of an RDMA READ
    #[value(alias = "read", alias = "read_request")]
    ReadRequest,
    /// A packet of a READ's data, or the answer to a FLUSH or an atomic write
    #[value(alias = "read_response")]
    ReadResponse,
    /// The request of an atomic operation
    Atomic,
    /// The result of an atomic operation
    #[value(alias = "atomic_ack")]
    AtomicAck,
    /// A FLUSH
    Flush,
    /// An ACK
    Ack,
    /// A NAK, other than for a receiver that is not ready
    Nak,
    /// A NAK for a receiver that is not ready
    #[value(alias = "rnr", alias = "rnr_nak")]
    RnrNak,
    /// A UD datagram
    #[value(alias = "ud")]
    Datagram,
    /// A management datagram
    Mad,
}

impl PacketKind {
    /// Returns the kind of a Portals packet.
    fn of_portals(header: &Header) -> Self {
        match header.portals.operation {
            Operation::Put | Operation::RendezvousPut => Self::Write,
            Operation::Get => Self::ReadRequest,
            Operation::Atomic | Operation::FetchingAtomic => Self::Atomic,
            Operation::Response if header.portals.payload != 0 => Self::ReadResponse,
            _ if header.portals.gap => Self::Nak,
            _ => Self::Ack,
        }
    }

    /// Returns the narrowest kind that a packet is of, if InfiniBand has such packets.
    fn of(header: &Header) -> Option<Self> {
        Some(match (header.kind, header.syndrome) {
            _ if header.is_management() => Self::Mad,
            _ if header.service == Service::Ud => Self::Datagram,
            _ if header.service == Service::Portals => Self::of_portals(header),
            (Kind::Send, _) => Self::Send,
            (Kind::Write, _) => Self::Write,
            (Kind::ReadRequest, _) => Self::ReadRequest,
            (Kind::CompareSwap | Kind::FetchAdd | Kind::AtomicWrite, _) => Self::Atomic,
            (Kind::Flush, _) => Self::Flush,
            (Kind::ReadResponse, _) => Self::ReadResponse,
            (Kind::AtomicAcknowledge, _) => Self::AtomicAck,
            (Kind::Acknowledge, Syndrome::Ack) => Self::Ack,
            (Kind::Acknowledge, Syndrome::ReceiverNotReady(_)) => Self::RnrNak,
            (Kind::Acknowledge, Syndrome::Nak(_)) => Self::Nak,
            (Kind::Rejection, _) => return None,
        })
    }
}

/// An order to a link: lose the `nth` packet of a kind from now, in whichever direction it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptedDrop {
    /// The packets that count.
    pub kind: PacketKind,
    /// Which of them, from 1.
    pub nth: u32,
}

impl ScriptedDrop {
    /// Counts a packet, and says whether it is the one to lose.
    pub(super) fn takes(&mut self, header: &Header) -> bool {
        let Some(kind) = PacketKind::of(header) else {
            return false;
        };
        if kind != self.kind && (self.kind != PacketKind::Any || kind == PacketKind::Mad) {
            return false;
        }
        self.nth = self.nth.saturating_sub(1);
        self.nth == 0
    }
}
