// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The performance management agent.
//!
//! The device's counts only grow. Clearing a counter records the count at that moment, and a
//! counter is reported as the difference, stopping at its greatest value.

use super::settings::RESPONSE_TIME;
use super::{Header, Status, VERSION};
use crate::proto::layout::{layout, Attribute, BigEndian, BitOrder};
use crate::proto::port::{PortCounters, SlCounters, SERVICE_LEVELS};

/// The id of [`ClassPortInfo`].
pub const CLASS_PORT_INFO: u16 = 0x01;
/// The id of the error counters and the 32-bit traffic counters.
pub const PORT_COUNTERS: u16 = 0x12;
/// The id of the 64-bit traffic counters.
pub const PORT_COUNTERS_EXTENDED: u16 = 0x1d;
/// The id of the counters that say why received packets were dropped.
pub const PORT_RCV_ERROR_DETAILS: u16 = 0x15;
/// The id of the counters that say why packets were not sent.
pub const PORT_XMIT_DISCARD_DETAILS: u16 = 0x16;
/// The id of the data sent on each service level.
pub const PORT_XMIT_DATA_SL: u16 = 0x36;
/// The id of the data received on each service level.
pub const PORT_RCV_DATA_SL: u16 = 0x37;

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

    /// The fields of every counters' attribute that select a port and counters.
    struct CounterSelect[19] {
        /// The port.
        port: u8 = 8:8,
        /// In a Set: the counters to clear.
        counters: u16 = 16:16,
        /// Likewise, in PortCounters only: CounterSelect2.
        more_counters: u8 = 144:8,
    }
}

/// What only a switch's port counts. Each is a number of packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchCounters {
    /// Received, with a destination that the forwarding table does not have.
    pub dlid_mapping_errors: u64,
    /// Received, with a service level that is mapped to no data lane.
    pub vl_mapping_errors: u64,
    /// Received, and routed back out of this port or round a loop.
    pub looping_errors: u64,
    /// Received, and refused for their P_Key.
    pub rcv_constraint_errors: u64,
    /// Not sent, because of their P_Key.
    pub xmit_constraint_errors: u64,
    /// Not sent, because the port was not active.
    pub inactive_discards: u64,
    /// Not sent, because they had been in the switch for its lifetime limit.
    pub lifetime_discards: u64,
    /// Not sent, because of the limit on waiting at the head of a queue.
    pub head_of_queue_discards: u64,
}

/// All that a port counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// What every port counts.
    pub port: PortCounters,
    /// What a switch's counts too.
    pub switch: SwitchCounters,
    /// Its traffic on each service level. Only a request that [`is_by_level`] needs it.
    pub levels: [SlCounters; SERVICE_LEVELS],
}

/// One counter of an attribute: its bit in [`CounterSelect::counters`] (from 16 on, in
/// `more_counters`), its first bit, its width, and the function that computes it from the port's
/// counts.
struct CounterField(u8, usize, usize, fn(&Counts) -> u64);

/// Returns the packets sent, unicast and multicast.
fn xmit_packets(Counts { port, .. }: &Counts) -> u64 {
    (port.unicast_xmit_packets).wrapping_add(port.multicast_xmit_packets)
}

/// Returns the packets received, unicast and multicast.
fn rcv_packets(Counts { port, .. }: &Counts) -> u64 {
    (port.unicast_rcv_packets).wrapping_add(port.multicast_rcv_packets)
}

/// Returns the packets that a switch received and could not forward.
fn relay_errors(Counts { switch, .. }: &Counts) -> u64 {
    switch.dlid_mapping_errors + switch.vl_mapping_errors + switch.looping_errors
}

/// The counters of PortCounters, but for errors that cannot happen here. Data counts in 32-bit
/// words.
const BASIC: [CounterField; 13] = [
    CounterField(0, 32, 16, |counts| counts.port.symbol_errors),
    CounterField(2, 56, 8, |counts| counts.port.link_downed),
    CounterField(3, 64, 16, |counts| counts.port.rcv_errors),
    CounterField(5, 96, 16, relay_errors),
    CounterField(6, 112, 16, |counts| counts.port.xmit_discards),
    CounterField(7, 128, 8, |counts| counts.switch.xmit_constraint_errors),
    CounterField(8, 136, 8, |counts| counts.switch.rcv_constraint_errors),
    CounterField(11, 176, 16, |counts| counts.port.vl15_dropped),
    CounterField(12, 192, 32, |counts| counts.port.xmit_bytes / 4),
    CounterField(13, 224, 32, |counts| counts.port.rcv_bytes / 4),
    CounterField(14, 256, 32, xmit_packets),
    CounterField(15, 288, 32, rcv_packets),
    CounterField(16, 320, 32, |counts| counts.port.xmit_wait),
];

/// The counters of PortCountersExtended.
const EXTENDED: [CounterField; 8] = [
    CounterField(0, 64, 64, |counts| counts.port.xmit_bytes / 4),
    CounterField(1, 128, 64, |counts| counts.port.rcv_bytes / 4),
    CounterField(2, 192, 64, xmit_packets),
    CounterField(3, 256, 64, rcv_packets),
    CounterField(4, 320, 64, |counts| counts.port.unicast_xmit_packets),
    CounterField(5, 384, 64, |counts| counts.port.unicast_rcv_packets),
    CounterField(6, 448, 64, |counts| counts.port.multicast_xmit_packets),
    CounterField(7, 512, 64, |counts| counts.port.multicast_rcv_packets),
];

/// The counters of PortRcvErrorDetails.
const ERROR_DETAILS: [CounterField; 4] = [
    CounterField(0, 32, 16, |counts| counts.port.rcv_errors),
    CounterField(3, 80, 16, |counts| counts.switch.dlid_mapping_errors),
    CounterField(4, 96, 16, |counts| counts.switch.vl_mapping_errors),
    CounterField(5, 112, 16, |counts| counts.switch.looping_errors),
];

/// The counters of PortXmitDiscardDetails.
const DISCARD_DETAILS: [CounterField; 3] = [
    CounterField(0, 32, 16, |counts| counts.switch.inactive_discards),
    CounterField(2, 64, 16, |counts| counts.switch.lifetime_discards),
    CounterField(3, 80, 16, |counts| counts.switch.head_of_queue_discards),
];

/// The value of each of a port's counts when its counter was last cleared.
#[derive(Clone, Debug, Default)]
pub struct CounterBaselines {
    basic: [u64; BASIC.len()],
    extended: [u64; EXTENDED.len()],
    error_details: [u64; ERROR_DETAILS.len()],
    discard_details: [u64; DISCARD_DETAILS.len()],
    xmit_levels: [u64; SERVICE_LEVELS],
    rcv_levels: [u64; SERVICE_LEVELS],
}

/// Whether a request is for the counters of each service level.
pub fn is_by_level(request: &Header) -> bool {
    matches!(request.attribute, PORT_XMIT_DATA_SL | PORT_RCV_DATA_SL)
}

/// Answers a performance management request; a Set clears the counters that it selects. `select`
/// returns a port's counts and baselines.
pub fn serve<'a>(
    request: &Header,
    input: &[u8],
    output: &mut [u8],
    select: impl FnOnce(u8) -> Result<(Counts, &'a mut CounterBaselines), Status>,
) -> Result<(), Status> {
    match request.attribute {
        CLASS_PORT_INFO if !request.is_set() => {
            ClassPortInfo {
                base_version: VERSION,
                class_version: VERSION,
                capabilities: EXTENDED_WIDTH | XMIT_WAIT,
                response_time: RESPONSE_TIME,
            }
            .encode(output);
            return Ok(());
        }
        PORT_COUNTERS | PORT_COUNTERS_EXTENDED => {}
        PORT_RCV_ERROR_DETAILS | PORT_XMIT_DISCARD_DETAILS => {}
        PORT_XMIT_DATA_SL | PORT_RCV_DATA_SL => {}
        _ => return Err(Status::BadAttribute),
    }
    let selection = CounterSelect::decode(input);
    let (counts, baselines) = select(selection.port)?;
    // In all but PortCounters, `more_counters` selects nothing, and a counter may overwrite it.
    selection.encode(output);
    let selected = u32::from(selection.counters) | (u32::from(selection.more_counters) << 16);
    let mut report = |bit: u8, first: usize, width: usize, count: u64, baseline: &mut u64| {
        if request.is_set() && (selected >> bit) & 1 != 0 {
            *baseline = count;
        }
        let value = count.saturating_sub(*baseline);
        BigEndian::put(output, first, width, value.min(u64::MAX >> (64 - width)));
    };

    let (fields, baselines): (&[CounterField], &mut [u64]) = match request.attribute {
        PORT_COUNTERS => (&BASIC, &mut baselines.basic),
        PORT_COUNTERS_EXTENDED => (&EXTENDED, &mut baselines.extended),
        PORT_RCV_ERROR_DETAILS => (&ERROR_DETAILS, &mut baselines.error_details),
        PORT_XMIT_DISCARD_DETAILS => (&DISCARD_DETAILS, &mut baselines.discard_details),
        attribute => {
            let (baselines, bytes): (_, fn(&SlCounters) -> u64) = match attribute {
                PORT_XMIT_DATA_SL => (&mut baselines.xmit_levels, |level| level.xmit_bytes),
                _ => (&mut baselines.rcv_levels, |level| level.rcv_bytes),
            };
            for ((sl, level), baseline) in (0..).zip(&counts.levels).zip(baselines) {
                let first = 32 + 32 * usize::from(sl);
                report(sl, first, 32, bytes(level) / 4, baseline);
            }
            return Ok(());
        }
    };
    for (&CounterField(bit, first, width, count), baseline) in fields.iter().zip(baselines) {
        report(bit, first, width, count(&counts), baseline);
    }
    Ok(())
}
