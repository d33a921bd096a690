// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! InfiniBand packets (IBTA volume 1, chapters 5 and 9), which are all that two NICs share.
//!
//! A [`Packet`] is a *burst*: one or more consecutive packets of a message, as with segmentation
//! offload. [`Packet::slice`] gives any of them. Its payload may be a reference to the sender's
//! memory, so that a message that never has to wait is copied once.

mod header;
mod payload;
pub mod portals;
pub mod psn;
pub mod wire;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use header::{Extension, Grh, Header, Kind, Nak, Service, Syndrome};
pub use payload::Payload;
pub(crate) use payload::SourceFault;

/// The virtual lane (VL) of subnet management, which has no credits.
pub const MANAGEMENT_VL: u8 = 15;
/// The number of virtual lanes for data.
pub const DATA_VLS: u8 = 8;

/// Returns the number of packets in which `len` bytes travel. An empty message takes one.
#[inline]
pub(crate) fn packet_count(len: u32, mtu: Mtu) -> u32 {
    (len.saturating_sub(1) >> mtu.0) + 1
}

/// A path MTU: the most payload in one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mtu(u8);

impl Mtu {
    /// The greatest MTU, and that of every port.
    pub const MAX: Self = Self(12);

    /// Returns the MTU that InfiniBand numbers `code`, from 1 for 256 bytes to 5 for 4096.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        (1..=5).contains(&code).then(|| Self(code + 7))
    }

    /// Whether InfiniBand has it. Only one from another host may not be.
    pub(crate) fn is_valid(self) -> bool {
        (Self::from_code(self.0.wrapping_sub(7))).is_some()
    }

    /// Returns it in bytes.
    #[inline]
    pub fn bytes(self) -> u32 {
        1 << self.0
    }
}

impl Default for Mtu {
    fn default() -> Self {
        Self::MAX
    }
}

/// A burst of packets. Its header has the first one's PSN, and says whether the burst begins and
/// whether it ends its message.
#[derive(Clone, Default)]
pub struct Packet<'a> {
    /// The fields of its headers.
    pub header: Header,
    /// The payloads of all its packets.
    pub payload: Payload<'a>,
}

impl Packet<'_> {
    /// Returns the number of packets in the burst.
    #[inline]
    pub fn count(&self) -> u32 {
        packet_count(self.payload.len(), self.header.extension.mtu)
    }

    /// Whether a NIC could have sent it.
    pub(crate) fn is_well_formed(&self) -> bool {
        self.header.is_well_formed(self.payload.len())
    }

    /// Returns the packets in `range`, which is not empty, and is within [`Packet::count`].
    #[inline(always)]
    pub fn slice(&self, range: Range<u32>) -> Packet<'_> {
        let (starts, ends) = (range.start == 0, range.end == self.count());
        let mtu = self.header.extension.mtu.bytes();
        let end = if ends {
            self.payload.len()
        } else {
            range.end * mtu
        };
        let mut header = self.header;
        header.psn = psn::add(header.psn, range.start);
        header.first &= starts;
        header.extension.oldest &= starts;
        header.portals.gap &= starts;
        header.last &= ends;
        header.ack_request &= ends;
        Packet {
            header,
            payload: self.payload.slice(range.start * mtu..end),
        }
    }

    /// Returns the bytes that the burst takes on a link: those of each packet from its first header
    /// to its invariant CRC, as port counters count them.
    #[inline(always)]
    pub fn wire_bytes(&self) -> u64 {
        wire::header_bytes(&self.header, self.count())
            + u64::from(self.payload.len()).next_multiple_of(4)
    }

    /// Returns the burst with a payload of its own, so that it can wait.
    pub(crate) fn into_owned(self) -> Result<Packet<'static>, SourceFault> {
        Ok(Packet {
            header: self.header,
            payload: self.payload.into_bytes()?.into_owned().into(),
        })
    }
}
