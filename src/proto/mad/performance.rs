// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The performance management agent.
//!
//! The device's counts only grow. Clearing a counter records the count at that moment, and a counter
//! is reported as the difference, stopping at its greatest value.

use super::settings::RESPONSE_TIME;
use super::{Header, Status, VERSION};
use crate::proto::layout::{layout, Attribute, BigEndian, BitOrder};
use crate::proto::port::PortCounters;

/// The id of [`ClassPortInfo`].
pub const CLASS_PORT_INFO: u16 = 0x01;
/// The id of the error counters and the 32-bit traffic counters.
pub const PORT_COUNTERS: u16 = 0x12;
/// The id of the 64-bit traffic counters.
pub const PORT_COUNTERS_EXTENDED: u16 = 0x1d;

const EXTENDED_WIDTH: u16 = 1 << 9;

layout! {
    order = BigEndian;

    /// What the agent can do.
    struct ClassPortInfo[72] {
        /// The version of MADs.
        base_version: u8 = 0:8,
        /// The version of performance management.
        class_version: u8 = 8:8,
        /// Its optional features.
        capabilities: u16 = 16:16,
        /// Its longest delay, as 4.096 µs times this power of two.
        response_time: u8 = 59:5,
    }

    /// The start of both attributes of counters.
    struct Selection[4] {
        /// The port.
        port: u8 = 8:8,
        /// In a Set: the counters to clear.
        counters: u16 = 16:16,
    }
}

/// A counter: its bit in [`Selection::counters`], its first bit, its width, and its count.
struct Counter(u8, usize, usize, fn(&PortCounters) -> u64);

fn xmit_packets(counts: &PortCounters) -> u64 {
    counts
        .unicast_xmit_packets
        .wrapping_add(counts.multicast_xmit_packets)
}

fn rcv_packets(counts: &PortCounters) -> u64 {
    counts
        .unicast_rcv_packets
        .wrapping_add(counts.multicast_rcv_packets)
}

/// The other counters of this attribute are of errors that cannot happen. Data counts in words.
const BASIC: [Counter; 7] = [
    Counter(2, 56, 8, |counts| counts.link_downed),
    Counter(6, 112, 16, |counts| counts.xmit_discards),
    Counter(11, 176, 16, |counts| counts.vl15_dropped),
    Counter(12, 192, 32, |counts| counts.xmit_bytes / 4),
    Counter(13, 224, 32, |counts| counts.rcv_bytes / 4),
    Counter(14, 256, 32, xmit_packets),
    Counter(15, 288, 32, rcv_packets),
];

const EXTENDED: [Counter; 8] = [
    Counter(0, 64, 64, |counts| counts.xmit_bytes / 4),
    Counter(1, 128, 64, |counts| counts.rcv_bytes / 4),
    Counter(2, 192, 64, xmit_packets),
    Counter(3, 256, 64, rcv_packets),
    Counter(4, 320, 64, |counts| counts.unicast_xmit_packets),
    Counter(5, 384, 64, |counts| counts.unicast_rcv_packets),
    Counter(6, 448, 64, |counts| counts.multicast_xmit_packets),
    Counter(7, 512, 64, |counts| counts.multicast_rcv_packets),
];

/// A port's counts when each counter was last cleared.
#[derive(Clone, Debug, Default)]
pub struct Cleared {
    basic: [u64; BASIC.len()],
    extended: [u64; EXTENDED.len()],
}

/// Answers a request. `select` finds a port by its number.
pub fn serve<'a>(
    request: &Header,
    input: &[u8],
    output: &mut [u8],
    select: impl FnOnce(u8) -> Result<(PortCounters, &'a mut Cleared), Status>,
) -> Result<(), Status> {
    match request.attribute {
        CLASS_PORT_INFO if !request.is_set() => ClassPortInfo {
            base_version: VERSION,
            class_version: VERSION,
            capabilities: EXTENDED_WIDTH,
            response_time: RESPONSE_TIME,
        }
        .encode(output),
        PORT_COUNTERS | PORT_COUNTERS_EXTENDED => {
            let selection = Selection::decode(input);
            let (counts, cleared) = select(selection.port)?;
            let (counters, cleared): (&[Counter], &mut [u64]) = match request.attribute {
                PORT_COUNTERS => (&BASIC, &mut cleared.basic),
                _ => (&EXTENDED, &mut cleared.extended),
            };
            selection.encode(output);
            for (&Counter(bit, first, width, count), cleared) in counters.iter().zip(cleared) {
                if request.is_set() && (selection.counters >> bit) & 1 != 0 {
                    *cleared = count(&counts);
                }
                let value = count(&counts).saturating_sub(*cleared);
                BigEndian::put(output, first, width, value.min(u64::MAX >> (64 - width)));
            }
        }
        _ => return Err(Status::BadAttribute),
    }
    Ok(())
}
