// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fields of a packet's headers, decoded. [`super::wire`] has their formats.

use serde::{Deserialize, Serialize};

use super::portals::PortalsHeader;
use super::{psn, Mtu, DATA_VLS, MANAGEMENT_VL};
use crate::hosts::message::code;
use crate::proto::code::{HeaderKind, ReturnCode};
use crate::proto::mad::{FIRST_MULTICAST_LID, PERMISSIVE_LID};

/// An IBTA transport service, as a packet's opcode names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// Reliable connected.
    #[default]
    Rc,
    /// Unreliable connected.
    Uc,
    /// Unreliable datagram, which management uses too.
    Ud,
    /// Extended reliable connected.
    Xrc,
    /// Not InfiniBand's: the messages of [Portals](super::portals).
    Portals,
}

/// What a packet does: its opcode, without the service and its place in the message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Part of a SEND.
    #[default]
    Send,
    /// Part of an RDMA WRITE.
    Write,
    /// The request of an RDMA READ.
    ReadRequest,
    /// The request of an atomic compare-and-swap.
    CompareSwap,
    /// The request of an atomic fetch-and-add.
    FetchAdd,
    /// An atomic write of 8 bytes.
    AtomicWrite,
    /// A FLUSH.
    Flush,
    /// Part of a READ's data. An empty one answers a FLUSH or an atomic write.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    /// The result of an atomic.
    AtomicAcknowledge,
    /// Says why no PTE has taken a request, so that its error can. It is this device's own, and has
    /// no opcode: InfiniBand drops such a request in silence.
    Rejection,
}

impl Kind {
    /// Whether a responder sends it.
    #[inline]
    pub fn is_response(self) -> bool {
        matches!(
            self,
            Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge | Self::Rejection
        )
    }

    /// Returns the response that this request needs, if an ACK is not enough.
    #[inline]
    pub fn response(self) -> Option<Self> {
        match self {
            Self::ReadRequest | Self::AtomicWrite | Self::Flush => Some(Self::ReadResponse),
            Self::CompareSwap | Self::FetchAdd => Some(Self::AtomicAcknowledge),
            _ => None,
        }
    }
}

/// The reason of a negative acknowledgement (NAK), numbered as in its syndrome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nak {
    /// The packet with this PSN is missing.
    Sequence = 0,
    /// The request's opcode, length or alignment is wrong.
    InvalidRequest = 1,
    /// Its key, range or rights are wrong.
    RemoteAccess = 2,
    /// The responder failed for a reason of its own.
    RemoteOperation = 3,
}

/// What a response says of the request with its PSN. Each kind acknowledges all before that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syndrome {
    /// It was executed.
    #[default]
    Ack,
    /// Receiver not ready (RNR): no receive is posted. This has the code of the time to wait.
    ReceiverNotReady(u8),
    /// It was not executed.
    Nak(Nak),
}

/// The fields of a global route header (GRH) that a sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grh {
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
    /// The source's GID.
    pub sgid: [u8; 16],
    /// The destination's GID.
    pub dgid: [u8; 16],
}

/// This device's own header, which travels beside InfiniBand's and is left out of captures. The
/// sending NIC fills in all that identifies the sender, so user space cannot forge it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    /// The sender's VNI. `None` for a MAD that a switch or a passive adapter has made or changed.
    pub vni: Option<u16>,
    /// The key, shifted left by 16. The R_Key on the wire is its low 32 bits.
    pub match_bits: u64,
    /// What `header_data` holds. Every packet of a message has it.
    #[serde(with = "code")]
    pub header_kind: HeaderKind,
    /// The immediate, the key to invalidate, or a FLUSH's flags. The wire has its low 32 bits.
    pub header_data: u64,
    /// The payload of each packet of the burst but the last.
    pub mtu: Mtu,
    /// The packet is of the reliable unconnected (RU) transport, which has RC's opcodes.
    pub unconnected: bool,
    /// The requester's number for its current run of PSNs. Responses return it.
    pub connection: u32,
    /// The code of the requester's ACK timeout, which says how late a retry may come.
    pub ack_timeout: u8,
    /// The requester's driver has not agreed PSNs or an MTU with the responder's.
    pub implicit: bool,
    /// It begins the requester's oldest unacknowledged message. A responder that has been given no
    /// PSN takes this packet's.
    pub oldest: bool,
    /// A compare-and-swap swaps whatever it finds.
    pub unconditional: bool,
    /// An atomic's result is not wanted.
    pub discard_result: bool,
    /// In a NAK or a rejection, Cassini's code for the reason.
    #[serde(with = "code")]
    pub return_code: ReturnCode,
}

/// The fields of a packet's headers. Those of a header that it does not have are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The service level.
    pub sl: u8,
    /// The destination's LID.
    pub dlid: u16,
    /// The source's LID.
    pub slid: u16,
    /// Its GRH.
    pub grh: Option<Grh>,

    /// The transport service.
    pub service: Service,
    /// What it does.
    pub kind: Kind,
    /// It begins its message.
    pub first: bool,
    /// It ends its message.
    pub last: bool,
    /// The receive's completion is solicited.
    pub solicited: bool,
    /// The MigReq bit: the sender's path migration state is Migrated. A datagram's is clear.
    pub mig_req: bool,
    /// The responder must acknowledge it.
    pub ack_request: bool,
    /// The partition key.
    pub pkey: u16,
    /// The destination's QP.
    pub dest_qp: u32,
    /// The packet sequence number.
    pub psn: u32,

    /// The source's QP. But for a datagram, it travels with the [`Extension`].
    pub source_qp: u32,
    /// A datagram's Q_Key.
    pub qkey: u32,
    /// An XRC request's SRQ.
    pub srq: u32,
    /// The address of an RDMA operation.
    pub address: u64,
    /// The length of an RDMA operation. That of a SEND travels with the [`Extension`], as does its
    /// address: they count if its key matches a region.
    pub length: u32,
    /// What an atomic adds or stores. In its response, the value that it found.
    pub operand: u64,
    /// What a compare-and-swap compares with.
    pub compare: u64,
    /// What a response says.
    pub syndrome: Syndrome,
    /// In a response, the message sequence number (MSN): how many messages have been executed.
    pub msn: u32,

    /// This device's own header.
    pub extension: Extension,
    /// The header of a Portals packet.
    pub portals: PortalsHeader,
}

impl Header {
    /// Whether a burst with it and `len` bytes of payload could cross a link: each field fits its
    /// place on the wire, and only what carries data has any.
    pub(super) fn is_well_formed(&self, len: u32) -> bool {
        let (portals, mtu) = (&self.portals, self.extension.mtu);
        let numbers = [
            self.dest_qp,
            self.source_qp,
            self.psn,
            self.msn,
            portals.expected,
        ];
        let most = match (self.service, self.kind) {
            _ if !mtu.is_valid() => return false,
            (_, Kind::Rejection) => 0,
            (Service::Ud, Kind::Send) => mtu.bytes(),
            (Service::Uc, Kind::Send | Kind::Write) => u32::MAX,
            (Service::Portals, Kind::Send | Kind::Acknowledge) => u32::MAX,
            (Service::Ud | Service::Uc | Service::Portals, _) => return false,
            (_, Kind::Send | Kind::Write | Kind::ReadResponse) => u32::MAX,
            _ => 0,
        };
        len <= most
            && numbers.iter().all(|&number| number <= psn::MAX)
            && self.sl < 16
            && portals.pid < 1 << 9
            && self.grh.is_none_or(|grh| grh.flow_label < 1 << 20)
            && !matches!(self.syndrome, Syndrome::ReceiverNotReady(32..))
    }

    /// Whether it is a subnet management packet (SMP): one from QP0.
    #[inline]
    pub fn is_smp(&self) -> bool {
        self.service == Service::Ud && self.source_qp == 0
    }

    /// Whether it is to or from QP0 or QP1, and so holds a MAD.
    pub fn is_management(&self) -> bool {
        self.service == Service::Ud && (self.source_qp <= 1 || self.dest_qp == 1)
    }

    /// Whether its destination is a multicast LID.
    #[inline]
    pub fn is_multicast(&self) -> bool {
        self.dlid >= FIRST_MULTICAST_LID && self.dlid != PERMISSIVE_LID
    }

    /// Whether it answers a request that no PTE has taken, and so comes from no PTE.
    pub fn is_rejection(&self) -> bool {
        self.kind == Kind::Rejection || self.extension.return_code == ReturnCode::VniNotFound
    }

    /// Returns the virtual lane in its LRH: the one that the default SL-to-VL table gives.
    #[inline]
    pub fn vl(&self) -> u8 {
        if self.is_smp() {
            MANAGEMENT_VL
        } else {
            self.sl % DATA_VLS
        }
    }
}
