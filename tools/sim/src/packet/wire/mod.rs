// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A packet as the bytes that cross an InfiniBand link, with both its checksums.

mod formats;
mod opcode;
mod portals;

use crc::{Algorithm, Crc, CRC_32_ISO_HDLC};

use super::{Extension, Grh, Header, Kind, Nak, Packet, Service, Syndrome};
use crate::proto::code::HeaderKind;
use crate::proto::command::{FLUSH_GLOBAL, FLUSH_PERSISTENT, FLUSH_WHOLE_REGION, GRH_SIZE};
use crate::proto::layout::{Attribute, BigEndian, Field};
use formats::{Aeth, AtomicEth, Bth, Deth, Feth, GlobalRouteHeader, Lrh, Reth, XrcEth};
use opcode::{Operation, SERVICES};

const LRH: usize = 8;
const GRH: usize = GRH_SIZE as usize;
const BTH: usize = 12;
/// The invariant CRC, which covers what no switch changes.
const ICRC: usize = 4;
/// The variant CRC, which covers the whole packet.
const VCRC: usize = 2;

const LRH_NEXT_BTH: u8 = 2;
const LRH_NEXT_GRH: u8 = 3;
const GRH_VERSION: u8 = 6;
const GRH_NEXT_BTH: u8 = 0x1b;
/// The credit count of an ACK from a responder that has no end-to-end flow control.
const NO_CREDITS: u8 = 31;

static INVARIANT_CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
static VARIANT_CRC: Crc<u16> = Crc::<u16>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0,
});

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// A checksum is wrong.
    Checksum,
    /// The packet is shorter or longer than its headers say, or than the MTU allows.
    Length,
    /// A version, an opcode or another code is one that this device does not have.
    Unknown,
}

/// Returns the size of the DETH or XRCETH that every packet of the message has, or 0.
#[inline]
fn service_header_bytes(header: &Header) -> u64 {
    match header.service {
        Service::Ud => 8,
        Service::Xrc if !header.kind.is_response() => 4,
        _ => 0,
    }
}

/// Returns the bytes of the headers and invariant CRCs of a burst of `count` packets.
#[inline(always)]
pub(super) fn header_bytes(header: &Header, count: u32) -> u64 {
    let each = (LRH + header.grh.map_or(0, |_| GRH) + BTH + ICRC) as u64;
    if header.service == Service::Portals {
        return u64::from(count) * (each + portals::HEADER_BYTES);
    }
    let at = |first, last| Operation::new(header, first, last);
    let ends = match count {
        1 => at(header.first, header.last).header_bytes(),
        _ => at(header.first, false).header_bytes() + at(false, header.last).header_bytes(),
    };
    u64::from(count) * (each + service_header_bytes(header)) + ends
}

/// Returns the GRH of a single packet with `len` bytes of payload, if it has one.
pub(crate) fn encode_grh(header: &Header, len: u32) -> Option<[u8; GRH]> {
    let grh = header.grh?;
    let half = |gid: [u8; 16], half: usize| std::array::from_fn(|byte| gid[8 * half + byte]);
    let mut bytes = [0; GRH];
    GlobalRouteHeader {
        version: GRH_VERSION,
        traffic_class: grh.traffic_class,
        flow_label: grh.flow_label,
        length: (header_bytes(header, 1) as usize - LRH - GRH + len.next_multiple_of(4) as usize)
            as u16,
        next_header: GRH_NEXT_BTH,
        hop_limit: grh.hop_limit,
        sgid_high: half(grh.sgid, 0),
        sgid_low: half(grh.sgid, 1),
        dgid_high: half(grh.dgid, 0),
        dgid_low: half(grh.dgid, 1),
    }
    .encode(&mut bytes);
    Some(bytes)
}

/// Returns the invariant CRC of a packet's bytes up to that CRC. Fields that may change on the way
/// count as all ones.
fn invariant_crc(bytes: &[u8], global: bool) -> u32 {
    let bth = if global { LRH + GRH } else { LRH };
    let (headers, rest) = bytes.split_at(bth + BTH);
    let mut headers = headers.to_vec();
    if global {
        headers[..LRH].fill(0xff);
        // The traffic class, the flow label and the hop limit.
        headers[LRH] |= 0x0f;
        headers[LRH + 1..LRH + 4].fill(0xff);
        headers[LRH + 7] = 0xff;
    } else {
        // The virtual lane.
        headers[0] |= 0xf0;
    }
    // The congestion bits.
    headers[bth + 4] = 0xff;
    let mut digest = INVARIANT_CRC.digest();
    digest.update(&headers);
    digest.update(rest);
    digest.finalize()
}

/// Appends both checksums to a packet that has its local route and base transport headers.
pub fn append_checksums(bytes: &mut Vec<u8>) {
    let global = Lrh::decode(bytes).next_header == LRH_NEXT_GRH;
    bytes.extend(invariant_crc(bytes, global).to_le_bytes());
    bytes.extend(VARIANT_CRC.checksum(bytes).to_le_bytes());
}

/// Appends a header to a packet.
fn put<T: Attribute + Field<BigEndian>>(bytes: &mut Vec<u8>, header: T) {
    let start = bytes.len();
    bytes.resize(start + T::BITS / 8, 0);
    header.encode(&mut bytes[start..]);
}

/// Decodes a header from the start of `bytes`, and advances past it.
fn take<T: Attribute + Field<BigEndian>>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    let (header, rest) = bytes
        .split_at_checked(T::BITS / 8)
        .ok_or(DecodeError::Length)?;
    *bytes = rest;
    Ok(T::decode(header))
}

/// Returns a single packet's bytes on the wire, or `None` if InfiniBand has no opcode for it.
pub fn encode(header: &Header, payload: &[u8]) -> Option<Vec<u8>> {
    let operation = Operation::new(header, header.first, header.last);
    let pad = payload.len().next_multiple_of(4) - payload.len();
    let length = header_bytes(header, 1) as usize + payload.len() + pad;
    let mut bytes = Vec::with_capacity(length + VCRC);
    let lrh = Lrh {
        vl: header.vl(),
        version: 0,
        sl: header.sl,
        next_header: header.grh.map_or(LRH_NEXT_BTH, |_| LRH_NEXT_GRH),
        dlid: header.dlid,
        words: (length / 4) as u16,
        slid: header.slid,
    };
    put(&mut bytes, lrh);
    bytes.extend(encode_grh(header, payload.len() as u32).iter().flatten());
    let bth = Bth {
        service: SERVICES.iter().find(|it| it.0 == header.service)?.1,
        operation: match header.service {
            Service::Portals => portals::opcode(header),
            _ => operation.number()?,
        },
        solicited: header.solicited && header.last,
        mig_req: header.mig_req,
        pad: pad as u8,
        version: 0,
        pkey: header.pkey,
        dest_qp: header.dest_qp,
        ack_request: header.ack_request,
        psn: header.psn,
    };
    put(&mut bytes, bth);
    match header.service {
        Service::Portals => portals::put_header(&mut bytes, header),
        _ => put_extended_headers(&mut bytes, header, operation),
    }
    bytes.extend(payload);
    bytes.resize(length - ICRC, 0);
    append_checksums(&mut bytes);
    Some(bytes)
}

/// Appends the headers that follow the base transport header.
fn put_extended_headers(bytes: &mut Vec<u8>, header: &Header, operation: Operation) {
    let Header {
        qkey,
        source_qp,
        srq,
        address,
        length,
        operand,
        compare,
        msn,
        ..
    } = *header;
    let (rkey, data) = (
        (header.extension.match_bits >> 16) as u32,
        header.extension.header_data,
    );
    match header.service {
        Service::Ud => put(bytes, Deth { qkey, source_qp }),
        Service::Xrc if !header.kind.is_response() => put(bytes, XrcEth { srq }),
        _ => {}
    }
    if header.kind == Kind::Flush {
        let feth = Feth {
            whole_region: data & FLUSH_WHOLE_REGION != 0,
            placement: (data & (FLUSH_GLOBAL | FLUSH_PERSISTENT)) as u8,
        };
        put(bytes, feth);
    }
    if operation.has_reth() {
        let reth = Reth {
            address,
            rkey,
            length,
        };
        put(bytes, reth);
    }
    if operation.has_aeth() {
        let (kind, value) = match header.syndrome {
            Syndrome::Ack => (0, NO_CREDITS),
            Syndrome::ReceiverNotReady(timer) => (1, timer),
            Syndrome::Nak(reason) => (3, reason as u8),
        };
        put(bytes, Aeth { kind, value, msn });
    }
    match header.kind {
        Kind::CompareSwap | Kind::FetchAdd => {
            let atomic = AtomicEth {
                address,
                rkey,
                operand,
                compare,
            };
            put(bytes, atomic);
        }
        Kind::AtomicAcknowledge => bytes.extend(operand.to_be_bytes()),
        // This is a payload: the bytes as they will be in memory.
        Kind::AtomicWrite => bytes.extend(operand.to_le_bytes()),
        _ => {}
    }
    match operation.carries {
        HeaderKind::Plain => {}
        HeaderKind::Invalidate => bytes.extend((data as u32).to_be_bytes()),
        // Programs give an immediate in network order already.
        _ => bytes.extend((data as u32).to_le_bytes()),
    }
}

/// Checks and decodes a single packet. What only this device's own header has, and the upper bits
/// of a key or an immediate, are taken from `extension`.
pub fn decode(bytes: &[u8], extension: Extension) -> Result<Packet<'_>, DecodeError> {
    let require = |condition: bool, error| condition.then_some(()).ok_or(error);
    let (checked, vcrc) = bytes.split_last_chunk().ok_or(DecodeError::Length)?;
    require(
        VARIANT_CRC.checksum(checked) == u16::from_le_bytes(*vcrc),
        DecodeError::Checksum,
    )?;
    let (covered, icrc) = checked.split_last_chunk().ok_or(DecodeError::Length)?;
    let mut rest = covered;
    let lrh: Lrh = take(&mut rest)?;
    require(
        usize::from(lrh.words) * 4 == checked.len(),
        DecodeError::Length,
    )?;
    let grh = match lrh.next_header {
        LRH_NEXT_BTH => None,
        LRH_NEXT_GRH => Some(take_grh(&mut rest)?),
        _ => return Err(DecodeError::Unknown),
    };
    let bth: Bth = take(&mut rest)?;
    require(
        invariant_crc(covered, grh.is_some()) == u32::from_le_bytes(*icrc),
        DecodeError::Checksum,
    )?;
    require(lrh.version == 0 && bth.version == 0, DecodeError::Unknown)?;
    let service = SERVICES.iter().find(|it| it.1 == bth.service);
    let (service, _) = *service.ok_or(DecodeError::Unknown)?;
    let mut header = Header {
        sl: lrh.sl,
        dlid: lrh.dlid,
        slid: lrh.slid,
        grh,
        service,
        solicited: bth.solicited,
        mig_req: bth.mig_req,
        ack_request: bth.ack_request,
        pkey: bth.pkey,
        dest_qp: bth.dest_qp,
        psn: bth.psn,
        extension,
        ..Header::default()
    };
    if service == Service::Portals {
        portals::take_header(&mut rest, &mut header, bth.operation)?;
    } else {
        let operation =
            Operation::from_number(service, bth.operation).ok_or(DecodeError::Unknown)?;
        (header.kind, header.first, header.last) =
            (operation.kind, operation.first, operation.last);
        take_extended_headers(&mut rest, &mut header, operation)?;
    }

    let len = rest.len().checked_sub(bth.pad.into());
    let most = match header.kind {
        _ if service == Service::Portals => extension.mtu.bytes() as usize,
        Kind::Send | Kind::Write | Kind::ReadResponse => extension.mtu.bytes() as usize,
        _ => 0,
    };
    let len = len.filter(|&len| len <= most).ok_or(DecodeError::Length)?;
    Ok(Packet {
        header,
        payload: rest[..len].into(),
    })
}

/// Checks and decodes a GRH, and advances `bytes` past it. They end before the invariant CRC.
fn take_grh(bytes: &mut &[u8]) -> Result<Grh, DecodeError> {
    let grh: GlobalRouteHeader = take(bytes)?;
    if grh.version != GRH_VERSION || grh.next_header != GRH_NEXT_BTH {
        return Err(DecodeError::Unknown);
    }
    if usize::from(grh.length) != bytes.len() + ICRC {
        return Err(DecodeError::Length);
    }
    let join = |halves: [[u8; 8]; 2]| std::array::from_fn(|byte| halves[byte / 8][byte % 8]);
    Ok(Grh {
        traffic_class: grh.traffic_class,
        flow_label: grh.flow_label,
        hop_limit: grh.hop_limit,
        sgid: join([grh.sgid_high, grh.sgid_low]),
        dgid: join([grh.dgid_high, grh.dgid_low]),
    })
}

/// Removes the headers that follow the base transport header, and stores their fields in `header`.
fn take_extended_headers(
    bytes: &mut &[u8],
    header: &mut Header,
    operation: Operation,
) -> Result<(), DecodeError> {
    const LOW: u64 = u32::MAX as u64;
    let extension = &mut header.extension;
    let mut rkey = None;
    match header.service {
        Service::Ud => {
            let deth: Deth = take(bytes)?;
            (header.qkey, header.source_qp) = (deth.qkey, deth.source_qp);
        }
        Service::Xrc if !header.kind.is_response() => header.srq = take::<XrcEth>(bytes)?.srq,
        _ => {}
    }
    if header.kind == Kind::Flush {
        let feth: Feth = take(bytes)?;
        extension.header_data =
            u64::from(feth.placement) | (u64::from(feth.whole_region) * FLUSH_WHOLE_REGION);
    }
    if operation.has_reth() {
        let reth: Reth = take(bytes)?;
        (header.address, header.length, rkey) = (reth.address, reth.length, Some(reth.rkey));
    }
    if operation.has_aeth() {
        let aeth: Aeth = take(bytes)?;
        header.msn = aeth.msn;
        header.syndrome = match (aeth.kind, aeth.value) {
            (0, _) => Syndrome::Ack,
            (1, timer) => Syndrome::ReceiverNotReady(timer),
            (3, 0) => Syndrome::Nak(Nak::Sequence),
            (3, 1) => Syndrome::Nak(Nak::InvalidRequest),
            (3, 2) => Syndrome::Nak(Nak::RemoteAccess),
            (3, 3) => Syndrome::Nak(Nak::RemoteOperation),
            _ => return Err(DecodeError::Unknown),
        };
    }
    match header.kind {
        Kind::CompareSwap | Kind::FetchAdd => {
            let atomic: AtomicEth = take(bytes)?;
            (header.address, header.length, rkey) = (atomic.address, 8, Some(atomic.rkey));
            (header.operand, header.compare) = (atomic.operand, atomic.compare);
        }
        Kind::AtomicAcknowledge => header.operand = u64::from_be_bytes(take(bytes)?),
        Kind::AtomicWrite => header.operand = u64::from_le_bytes(take(bytes)?),
        _ => {}
    }
    if let Some(rkey) = rkey {
        extension.match_bits = (extension.match_bits & !(LOW << 16)) | (u64::from(rkey) << 16);
    }
    let low = match operation.carries {
        HeaderKind::Plain => None,
        HeaderKind::Invalidate => Some(u32::from_be_bytes(take(bytes)?)),
        _ => Some(u32::from_le_bytes(take(bytes)?)),
    };
    if let Some(low) = low {
        extension.header_data = (extension.header_data & !LOW) | u64::from(low);
    }
    let wide = extension.header_kind == HeaderKind::Imm64 && operation.carries == HeaderKind::Imm32;
    if operation.last && !wide {
        extension.header_kind = operation.carries;
    }
    Ok(())
}
