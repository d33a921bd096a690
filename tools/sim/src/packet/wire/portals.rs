// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A Portals packet's opcode, which is one of the manufacturer's, and its extended header.

use super::{put, take, DecodeError};
use crate::packet::portals::{Atomic, Operation, PortalsHeader};
use crate::packet::{Header, Kind};
use crate::proto::code::ReturnCode;
use crate::proto::layout::layout;
use crate::proto::portals::admin::List;
use crate::proto::portals::command::{AtomicOp, AtomicType, Comparison};

/// The bytes of the extended header.
pub(super) const HEADER_BYTES: u64 = 52;

/// The bit of an opcode that is set in a message's first packet.
const FIRST: u8 = 1;
/// That for its last.
const LAST: u8 = 2;
/// That for the packets of the end that accepted the connection.
const FROM_TARGET: u8 = 4;

layout! {
    order = BigEndian;

    /// The extended header. Its fields are those of [`PortalsHeader`] and [`Header`].
    struct PortalsEth[52] {
        operation: u8 = 0:4,
        gap: bool = 4:1,
        aborted: bool = 5:1,
        restricted: bool = 6:1,
        use_offset_for_get: bool = 7:1,
        expected: u32 = 8:24,
        vni: u16 = 32:16,
        pid: u16 = 55:9,
        index: u8 = 64:8,
        rendezvous_id: u8 = 72:8,
        list: u8 = 80:2,
        return_code: u8 = 82:6,
        op: u8 = 96:4,
        operand_type: u8 = 100:4,
        comparison: u8 = 104:3,
        initiator: u32 = 128:32,
        length: u32 = 160:32,
        payload: u32 = 192:32,
        remote_offset: u64 = 224:64,
        match_bits: u64 = 288:64,
        header_data: u64 = 352:64,
    }
}

/// Returns the low five bits of a packet's opcode.
pub(super) fn opcode(header: &Header) -> u8 {
    let bit = |set: bool, bit: u8| u8::from(set) * bit;
    bit(header.first, FIRST) | bit(header.last, LAST) | bit(header.kind.is_response(), FROM_TARGET)
}

/// Appends a packet's extended header.
pub(super) fn put_header(bytes: &mut Vec<u8>, header: &Header) {
    let (portals, extension) = (&header.portals, &header.extension);
    let eth = PortalsEth {
        operation: portals.operation as u8,
        gap: portals.gap,
        aborted: portals.aborted,
        restricted: portals.restricted,
        use_offset_for_get: portals.use_offset_for_get,
        expected: portals.expected,
        vni: extension.vni.unwrap_or(0),
        pid: portals.pid,
        index: portals.index,
        rendezvous_id: portals.rendezvous_id,
        list: portals.list as u8,
        return_code: extension.return_code as u8,
        op: portals.atomic.op as u8,
        operand_type: portals.atomic.operand_type as u8,
        comparison: portals.atomic.comparison as u8,
        initiator: portals.initiator,
        length: header.length,
        payload: portals.payload,
        remote_offset: header.address,
        match_bits: extension.match_bits,
        header_data: extension.header_data,
    };
    put(bytes, eth);
}

/// Reads the extended header of a packet with this opcode into `header`.
pub(super) fn take_header(
    bytes: &mut &[u8],
    header: &mut Header,
    opcode: u8,
) -> Result<(), DecodeError> {
    let eth: PortalsEth = take(bytes)?;
    let known = (opcode <= FIRST | LAST | FROM_TARGET).then(|| decode(&eth));
    (header.portals, header.extension.return_code) = known.flatten().ok_or(DecodeError::Unknown)?;
    (header.first, header.last) = (opcode & FIRST != 0, opcode & LAST != 0);
    if opcode & FROM_TARGET != 0 {
        header.kind = Kind::Acknowledge;
    }
    (header.address, header.length) = (eth.remote_offset, eth.length);
    header.source_qp = header.dest_qp;
    header.extension.vni = Some(eth.vni);
    header.extension.match_bits = eth.match_bits;
    header.extension.header_data = eth.header_data;
    Ok(())
}

/// Returns the Portals fields and the return code, if all their codes are known.
fn decode(eth: &PortalsEth) -> Option<(PortalsHeader, ReturnCode)> {
    let header = PortalsHeader {
        operation: *Operation::ALL.get(usize::from(eth.operation))?,
        expected: eth.expected,
        gap: eth.gap,
        aborted: eth.aborted,
        pid: eth.pid,
        index: eth.index,
        initiator: eth.initiator,
        payload: eth.payload,
        restricted: eth.restricted,
        use_offset_for_get: eth.use_offset_for_get,
        rendezvous_id: eth.rendezvous_id,
        atomic: Atomic {
            op: AtomicOp::from_raw(eth.op)?,
            operand_type: AtomicType::from_raw(eth.operand_type)?,
            comparison: Comparison::from_raw(eth.comparison)?,
        },
        list: List::from_raw(eth.list)?,
    };
    Some((header, ReturnCode::from_raw(eth.return_code)?))
}
