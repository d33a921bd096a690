// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The performance management agent.
//!
//! The device's counts only grow. Clearing a counter records the count at that moment, and a
//! counter is reported as the difference, stopping at its greatest value.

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
const XMIT_WAIT: u16 = 1 << 12;

layout! {
    order = BigEndian;

    /// The ClassPortInfo attribute: the performance agent's version and capabilities.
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

    /// The fields of PortCounters and PortCountersExtended that select a port and counters.
    struct CounterSelect[19] {
        /// The port.
        port: u8 = 8:8,
        /// In a Set: the counters to clear.
        counters: u16 = 16:16,
        /// Likewise, in PortCounters only: CounterSelect2.
        more_counters: u8 = 144:8,
    }
}

/// One counter of an attribute: its bit in [`CounterSelect::counters`] (from 16 on, in
/// `more_counters`), its first bit, its width, and the function that computes it from the device's
/// counts.
struct CounterField(u8, usize, usize, fn(&PortCounters) -> u64);

/// Returns the packets sent, unicast and multicast.
fn xmit_packets(counts: &PortCounters) -> u64 {
    counts
        .unicast_xmit_packets
        .wrapping_add(counts.multicast_xmit_packets)
}

/// Returns the packets received, unicast and multicast.
fn rcv_packets(counts: &PortCounters) -> u64 {
    counts
        .unicast_rcv_packets
        .wrapping_add(counts.multicast_rcv_packets)
}

/// The counters of PortCounters, but for errors that cannot happen here. Data counts in 32-bit
/// words.
const BASIC: [CounterField; 9] = [
    CounterField(2, 56, 8, |counts| counts.link_downed),
    CounterField(3, 64, 16, |counts| counts.rcv_errors),
    CounterField(6, 112, 16, |counts| counts.xmit_discards),
    CounterField(11, 176, 16, |counts| counts.vl15_dropped),
    CounterField(12, 192, 32, |counts| counts.xmit_bytes / 4),
    CounterField(13, 224, 32, |counts| counts.rcv_bytes / 4),
    CounterField(14, 256, 32, xmit_packets),
    CounterField(15, 288, 32, rcv_packets),
    CounterField(16, 320, 32, |counts| counts.xmit_wait),
];

/// The counters of PortCountersExtended.
const EXTENDED: [CounterField; 8] = [
    CounterField(0, 64, 64, |counts| counts.xmit_bytes / 4),
    CounterField(1, 128, 64, |counts| counts.rcv_bytes / 4),
    CounterField(2, 192, 64, xmit_packets),
    CounterField(3, 256, 64, rcv_packets),
    CounterField(4, 320, 64, |counts| counts.unicast_xmit_packets),
    CounterField(5, 384, 64, |counts| counts.unicast_rcv_packets),
    CounterField(6, 448, 64, |counts| counts.multicast_xmit_packets),
    CounterField(7, 512, 64, |counts| counts.multicast_rcv_packets),
];

/// The value of each of a port's counts when its counter was last cleared.
#[derive(Clone, Debug, Default)]
pub struct CounterBaselines {
    basic: [u64; BASIC.len()],
    extended: [u64; EXTENDED.len()],
}

/// Answers a performance management request; a Set clears the counters that it selects. `select`
/// returns a port's counts and baselines.
pub fn serve<'a>(
    request: &Header,
    input: &[u8],
    output: &mut [u8],
    select: impl FnOnce(u8) -> Result<(PortCounters, &'a mut CounterBaselines), Status>,
) -> Result<(), Status> {
    match request.attribute {
        CLASS_PORT_INFO if !request.is_set() => ClassPortInfo {
            base_version: VERSION,
            class_version: VERSION,
            capabilities: EXTENDED_WIDTH | XMIT_WAIT,
            response_time: RESPONSE_TIME,
        }
        .encode(output),
        PORT_COUNTERS | PORT_COUNTERS_EXTENDED => {
            let selection = CounterSelect::decode(input);
            let (counts, baselines) = select(selection.port)?;
            let (counters, baselines): (&[CounterField], &mut [u64]) = match request.attribute {
                PORT_COUNTERS => (&BASIC, &mut baselines.basic),
                _ => (&EXTENDED, &mut baselines.extended),
            };
            // In PortCountersExtended, a counter then overwrites `more_counters`.
            selection.encode(output);
            let selected =
                u32::from(selection.counters) | (u32::from(selection.more_counters) << 16);
            for (&CounterField(bit, first, width, count), baselines) in
                counters.iter().zip(baselines)
            {
                if request.is_set() && (selected >> bit) & 1 != 0 {
                    *baselines = count(&counts);
                }
                let value = count(&counts).saturating_sub(*baselines);
                BigEndian::put(output, first, width, value.min(u64::MAX >> (64 - width)));
            }
        }
        _ => return Err(Status::BadAttribute),
    }
    Ok(())
}
