// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Doing what a request's packets ask: placing their data, and atomic operations.

use std::sync::atomic::Ordering::SeqCst;

use super::tagged::Arrival;
use super::target::{RequestError, Target};
use crate::memory::{CopyFault, DmaFault, ScatterList, Span};
use crate::nic::accept::Accepted;
use crate::nic::{Nic, ReceiveClaim};
use crate::packet::{wire, Header, Kind, Mtu, Packet, SourceFault};
use crate::proto::code::{HeaderKind, ReturnCode};
use crate::proto::command::{GRH_SIZE, MAX_MESSAGE};
use crate::proto::key::Key;

/// A SEND or WRITE whose first packets have been written to memory, but not its last.
pub(super) struct Inbound {
    kind: Kind,
    /// From its first packet.
    address: u64,
    length: u32,
    /// The bytes placed so far.
    received: u32,
    /// The receive that they went to, unless they went to a region.
    claim: Option<ReceiveClaim>,
    /// What its tag has come to, if it is a SEND to a PTE that matches tags.
    arrival: Option<Arrival>,
}

impl Inbound {
    /// Records that a message has placed its first `end` bytes. `claim` and `arrival` are used if
    /// those are its first burst.
    #[inline]
    fn advance(
        this: &mut Option<Self>,
        header: &Header,
        end: u32,
        claim: impl FnOnce() -> Option<ReceiveClaim>,
        arrival: Option<Arrival>,
    ) {
        let message = this.get_or_insert_with(|| Self {
            kind: header.kind,
            address: header.address,
            length: header.length,
            received: 0,
            claim: claim(),
            arrival,
        });
        message.received = end;
    }
}

/// Whether each packet of a burst is full at this MTU, but for a message's last, which fits it.
#[inline]
fn fits_mtu(packet: &Packet, mtu: Mtu) -> bool {
    let (header, count) = (&packet.header, packet.count());
    let own = header.extension.mtu;
    let last_len = packet.payload.len() - (count - 1) * own.bytes();
    (count == 1 || own == mtu) && (last_len == mtu.bytes() || header.last && last_len < mtu.bytes())
}

impl Nic {
    /// Copies the data of a SEND's or WRITE's packets to its receive or region, and completes the
    /// message after its last.
    #[inline]
    pub(super) fn execute_data(
        &mut self,
        inbound: &mut Option<Inbound>,
        accepted: Accepted,
        mtu: Mtu,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), RequestError> {
        // A header is copied only if a field must change, since it is large.
        let mut header = &packet.header;
        let (continued, received);
        let target = &mut Target::default();
        self.find_target(accepted, header, target)?;
        let offset = match inbound {
            None if header.first && matches!(header.kind, Kind::Send | Kind::Write) => 0,
            Some(message) if !header.first && message.kind == header.kind => {
                let (address, length) = (message.address, message.length);
                if (header.address, header.length) != (address, length) {
                    continued = Header {
                        address,
                        length,
                        ..*header
                    };
                    header = &continued;
                }
                message.received
            }
            _ => return Err(self.refuse_sequence(target)),
        };
        let end = offset.saturating_add(packet.payload.len());
        if !fits_mtu(packet, mtu) || end > MAX_MESSAGE {
            let why = "the packet's length does not fit the path MTU";
            return Err(self.refuse_invalid(target, ReturnCode::Dropped, why));
        }

        let mut arrival = None;
        if target.matches_tags && header.kind == Kind::Send {
            let known = inbound.as_ref().and_then(|message| message.arrival.clone());
            match known.map_or_else(|| self.match_tag(target, packet), Ok)? {
                Arrival::Matched(matched) => {
                    let claim = self.execute_matched(target, matched, packet, offset, spans)?;
                    match claim.map(Arrival::Matched) {
                        None => *inbound = None,
                        arrival => Inbound::advance(inbound, header, end, || None, arrival),
                    }
                    return Ok(());
                }
                other => (target.tag_event, arrival) = (Some(other.event_kind()), Some(other)),
            }
        }

        let plain = header.extension.header_kind == HeaderKind::Plain;
        let immediate = header.kind == Kind::Write && !plain && header.last;
        let receive = match inbound.as_ref().and_then(|message| message.claim.as_ref()) {
            Some(claim) => Some(self.claimed_receive(target, claim).ok_or_else(|| {
                self.refuse_invalid(target, ReturnCode::PtDisabled, "the receive is gone")
            })?),
            None if immediate || (header.kind == Kind::Send && header.first) => {
                self.match_receive(target, header)
            }
            None => None,
        };
        // A SEND with a key goes to a region if no receive matches, as a PUT of Portals does.
        let keyed = plain && Key::from_match_bits(header.extension.match_bits).is_some();
        let filled = receive.filter(|_| header.kind == Kind::Send);
        match filled {
            Some(position) => {
                if header.length != end {
                    received = Header {
                        length: end,
                        ..*header
                    };
                    header = &received;
                }
                self.resolve_receive(target, header, position, spans)?;
            }
            None if header.kind == Kind::Send && !keyed => return Err(self.rnr_nak(target)),
            // Matching a receive may execute an UNLINK, so the region is looked up after it.
            None => self.resolve_region(target, header, end, spans)?,
        }
        if immediate && receive.is_none() {
            return Err(self.rnr_nak(target));
        }
        self.place(target, header, filled, packet, spans, offset)?;

        if !header.last {
            let claim = || filled.and_then(|position| self.claim_receive(target, position));
            Inbound::advance(inbound, header, end, claim, arrival);
            return Ok(());
        }
        *inbound = None;
        match receive {
            Some(position) => self.finish_receive(target, header, position)?,
            None if end > 0 => self.post_region_event(target, header),
            None => {}
        }
        self.count_served(target, end.into());
        Ok(())
    }

    /// Refuses a packet that cannot follow the one before it, such as a WRITE inside a SEND.
    pub(super) fn refuse_sequence(&mut self, target: &Target) -> RequestError {
        let why = "the opcode does not follow from the one before";
        self.refuse_invalid(target, ReturnCode::OpViolation, why)
    }

    /// Sets `spans` to the memory that a WRITE names, of which `end` bytes have now come.
    #[inline(always)]
    fn resolve_region(
        &mut self,
        target: &Target,
        header: &Header,
        end: u32,
        spans: &mut Vec<Span>,
    ) -> Result<(), RequestError> {
        if end > header.length || header.last != (end == header.length) {
            let why = "the packets do not have the length that the first gave";
            return Err(self.refuse_invalid(target, ReturnCode::Dropped, why));
        }
        spans.clear();
        if header.length > 0 {
            self.find_region(target, header, spans)?;
        }
        Ok(())
    }

    /// Copies a burst's payload to `offset` of `spans`, which are those of the receive at position
    /// `receive`, or else of a region.
    #[inline(always)]
    fn place(
        &mut self,
        target: &Target,
        header: &Header,
        receive: Option<usize>,
        packet: &Packet,
        spans: &[Span],
        offset: u32,
    ) -> Result<(), RequestError> {
        let memory = &*self.memory;
        let copied = (packet.payload).copy_to(&ScatterList { memory, spans }, offset);
        copied.map_err(|side| {
            if side == CopyFault::Source {
                return RequestError::Source(SourceFault);
            }
            (self.page_fault(target, spans, offset, true)).unwrap_or_else(|| match receive {
                None => self.refuse_dma_fault(target),
                Some(position) => {
                    self.fail_receive(target, header, position, ReturnCode::NoTranslation)
                }
            })
        })
    }

    /// Copies a datagram to a receive, after the 40 bytes that are kept for its GRH, and completes
    /// the receive.
    #[inline]
    pub(super) fn execute_datagram(
        &mut self,
        accepted: Accepted,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), RequestError> {
        let length = packet.payload.len();
        let header = &Header {
            length,
            ..packet.header
        };
        let target = &mut Target::default();
        self.find_target(accepted, header, target)?;
        let Some(position) = self.match_receive(target, header) else {
            return Err(self.rnr_nak(target));
        };
        self.resolve_receive(target, header, position, spans)?;
        if let Some(grh) = wire::encode_grh(header, length) {
            let grh = Packet {
                header: *header,
                payload: grh.as_slice().into(),
            };
            self.place(target, header, Some(position), &grh, spans, 0)?;
        }
        self.place(target, header, Some(position), packet, spans, GRH_SIZE)?;
        self.finish_receive(target, header, position)?;
        self.count_served(target, length.into());
        Ok(())
    }

    /// Executes an atomic operation, and returns the value that it found.
    pub(super) fn execute_atomic(
        &mut self,
        target: &Target,
        header: &Header,
        spans: &mut Vec<Span>,
    ) -> Result<u64, RequestError> {
        self.find_region(target, header, spans)?;
        let memory = &*self.memory;
        let (word, operand) = (ScatterList { memory, spans }, header.operand);
        let old = match header.kind {
            _ if header.address % 8 != 0 || header.length != 8 => Ok(None),
            // An atomic write has no result. The others cannot go through the VMM and stay atomic.
            Kind::AtomicWrite => word.store(operand).map(|stored| stored.then_some(0)),
            Kind::FetchAdd => word.atomic(|word| word.fetch_add(operand, SeqCst)),
            _ if header.extension.unconditional => word.atomic(|word| word.swap(operand, SeqCst)),
            _ => word.atomic(|word| {
                word.compare_exchange(header.compare, operand, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old)
            }),
        };
        let old = old.map_err(|DmaFault| {
            (self.page_fault(target, spans, 0, true))
                .unwrap_or_else(|| self.refuse_dma_fault(target))
        })?;
        let old = old.ok_or_else(|| {
            let why = "the atomic is not aligned";
            self.refuse_invalid(target, ReturnCode::AmoAlignError, why)
        })?;
        self.post_region_event(target, header);
        self.count_served(target, 8);
        Ok(old)
    }
}
