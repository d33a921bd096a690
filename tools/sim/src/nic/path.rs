// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a PTE's transport and attributes mean for its packets, and what it hands to the fabric.

use std::ops::Range;
use std::sync::Arc;

use super::pte::Pte;
use crate::memory::{Memory, ScatterList, Span};
use crate::packet::{Grh, Header, Mtu, Payload, Service};
use crate::proto::admin::{MigrationState, PteAttributes, TrafficClass, Transport, MAX_READ_DEPTH};
use crate::proto::command::AddressVector;
use crate::proto::mad::FIRST_MULTICAST_LID;
use crate::subnet::Port;

impl Transport {
    /// Whether it is UD, or one of the two management transports that are built on UD.
    #[inline]
    pub(crate) fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Smi | Self::Gsi)
    }

    /// Whether its requests are acknowledged.
    #[inline]
    pub(super) fn is_reliable(self) -> bool {
        matches!(self.service(), Service::Rc | Service::Xrc)
    }

    /// Returns the IBTA transport service in its packets' opcodes. RU uses RC's.
    #[inline]
    pub(super) fn service(self) -> Service {
        match self {
            Self::Rc | Self::Ru => Service::Rc,
            Self::XrcInitiator | Self::XrcTarget => Service::Xrc,
            Self::Uc => Service::Uc,
            Self::Ud | Self::Smi | Self::Gsi | Self::Shared => Service::Ud,
        }
    }
}

impl PteAttributes {
    /// Whether the attributes come from a driver for version 1.1 of the device interface, which
    /// gives no MTU, PSNs or READ depths.
    #[inline]
    pub(super) fn is_implicit(&self) -> bool {
        self.mtu == 0
    }

    /// Returns the MTU of a PTE's packets. Only a connection has a path, and so one of its own.
    #[inline]
    pub(super) fn path_mtu(&self, transport: Transport) -> Mtu {
        Mtu::from_code(self.mtu)
            .filter(|_| transport.is_connected())
            .unwrap_or_default()
    }

    /// Returns when the ACK timeout expires if it starts at `now`, unless it never does.
    #[inline]
    pub(super) fn ack_deadline(&self, now: u64) -> Option<u64> {
        (self.timeout != 0).then(|| now + (4096 << self.timeout))
    }

    /// Returns how many READs and atomics the PTE may have unanswered.
    #[inline]
    pub(super) fn read_depth(&self) -> u8 {
        self.initiator_depth.max(1)
    }

    /// Returns how many READs and atomics the PTE's peer may have unanswered.
    #[inline]
    pub(super) fn peer_read_depth(&self) -> u8 {
        match self.is_implicit() {
            true => MAX_READ_DEPTH,
            false => self.responder_resources.max(1),
        }
    }
}

impl Pte {
    /// Gives a header the SL, LIDs, GRH, P_Key and MigReq bit that a connected PTE's packets have
    /// now.
    #[inline(always)]
    pub(super) fn set_route(&self, header: &mut Header, port: &Port) {
        let PteAttributes { av, pkey_index, .. } = &self.attributes;
        set_route(header, port, av, (*pkey_index).into());
        header.mig_req = self.migration.state == MigrationState::Migrated;
    }
}

/// Returns the mask of the path bits in a port's LIDs: the low bits, as many as its LMC.
#[inline]
fn path_bits_mask(port: &Port) -> u16 {
    (1 << port.info.lmc) - 1
}

/// Returns the path bits of a packet that has reached `port`. Only a unicast LID has any.
#[inline]
pub(super) fn dlid_path_bits(port: &Port, header: &Header) -> u8 {
    match header.dlid {
        ..FIRST_MULTICAST_LID => (header.dlid & path_bits_mask(port)) as u8,
        _ => 0,
    }
}

/// Gives a header the SL, LIDs, GRH and P_Key of a packet from `port` to `av`.
#[inline(always)]
pub(super) fn set_route(header: &mut Header, port: &Port, av: &AddressVector, pkey_index: u16) {
    (header.sl, header.dlid) = (av.sl, av.dlid);
    header.slid = port.info.lid | (u16::from(av.src_path_bits) & path_bits_mask(port));
    header.pkey = port.pkeys.get(usize::from(pkey_index)).map_or(0, |it| *it);
    header.grh = None;
    if av.grh {
        header.grh = Some(Grh {
            traffic_class: av.traffic_class,
            flow_label: av.flow_label,
            hop_limit: av.hop_limit,
            sgid: port.gid(av.sgid_index),
            dgid: av.dgid,
        });
    }
}

/// The data of the packets that a requester or responder would send next. The fabric may send fewer.
///
/// Their header is apart from it. Senders write that in place, since it is too large to move cheaply.
pub(crate) struct Burst {
    /// A second reference to the sender's memory, which packets borrow while they reach its NIC too.
    memory: Arc<Memory>,
    /// Where the data is: in `inline`, or else in `spans` of that memory.
    pub(super) spans: Vec<Span>,
    pub(super) inline: Vec<u8>,
    /// Their payloads, as a range of that.
    pub(crate) data: Range<u32>,
    pub(crate) class: TrafficClass,
}

impl Burst {
    /// Allocates one without data, for a NIC with this memory.
    #[cold]
    pub(crate) fn new(memory: &Arc<Memory>) -> Box<Self> {
        Box::new(Self {
            memory: memory.clone(),
            spans: Vec::new(),
            inline: Vec::new(),
            data: 0..0,
            class: TrafficClass::default(),
        })
    }

    /// Takes its data away.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.spans.clear();
        self.inline.clear();
        self.data = 0..0;
    }

    /// Returns a reference to the payloads.
    #[inline(always)]
    pub(crate) fn payload(&self) -> Payload {
        let (memory, spans, data) = (&*self.memory, &self.spans[..], self.data.clone());
        match self.inline.get(data.start as usize..data.end as usize) {
            Some(bytes) => bytes.into(),
            None => Payload::in_memory(ScatterList { memory, spans }, data),
        }
    }
}
