// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One direction of a connection: messages that arrive once and in order, by go-back-N.
//!
//! Every packet takes a PSN, and says which one its sender expects from the other direction. Here a
//! PSN is a *position*, which does not wrap.

use std::collections::VecDeque;
use std::ops::Range;

use super::initiator::Data;
use super::target::Delivery;
use crate::packet::portals::PortalsHeader;
use crate::packet::{packet_count, psn, Mtu};
use crate::proto::code::ReturnCode;

/// The least nanoseconds after which packets that are not acknowledged are sent again.
const MIN_TIMEOUT: u64 = 4_000_000;
/// The most, unless the round trip takes longer.
const MAX_TIMEOUT: u64 = 1_000_000_000;
/// The most packets that are not acknowledged, but for the rest of a message.
const MAX_UNACKNOWLEDGED: u64 = 1 << 21;

/// What a message says, apart from its payload.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Message {
    /// The fields that only Portals packets have.
    pub(super) portals: PortalsHeader,
    /// Where in the target's entry its data is.
    pub(super) remote_offset: u64,
    /// The bytes that a request asks to move, or that a response says were moved.
    pub(super) length: u32,
    /// Its match bits.
    pub(super) match_bits: u64,
    /// What the target's event carries.
    pub(super) header_data: u64,
    /// A response's return code.
    pub(super) code: ReturnCode,
}

/// A message that has not been acknowledged in full.
pub(super) struct Outgoing {
    /// What it says.
    pub(super) message: Message,
    /// Its payload.
    pub(super) data: Data,
    /// For the response to a get, what the target has to finish when the data has arrived.
    pub(super) delivery: Option<Box<Delivery>>,
    /// The positions of its packets.
    pub(super) packets: Range<u64>,
}

/// The sending end.
#[derive(Default)]
pub(super) struct Outbound {
    /// The messages, oldest first.
    pub(super) messages: VecDeque<Outgoing>,
    /// The index of the one that `next` is in.
    current: usize,
    /// The first packet that is not acknowledged.
    acknowledged: u64,
    /// The next packet to send.
    next: u64,
    /// The first packet that has never been sent.
    unsent: u64,
    /// The position after the last message.
    end: u64,
    /// The nanoseconds to wait for an acknowledgement, if more than the least.
    timeout: u64,
    /// When that wait began.
    waiting_since: u64,
    /// The position whose acknowledgement ends a round trip, and when that began.
    timed: Option<(u64, u64)>,
}

impl Outbound {
    /// Adds a message.
    #[inline]
    pub(super) fn push(
        &mut self,
        mut message: Message,
        data: Data,
        delivery: Option<Box<Delivery>>,
    ) {
        message.portals.payload = data.len();
        let packets = self.end..self.end + u64::from(packet_count(data.len(), Mtu::MAX));
        self.end = packets.end;
        (self.messages).push_back(Outgoing {
            message,
            data,
            delivery,
            packets,
        });
    }

    /// Returns the position of the next packet to send, and the index of its message.
    #[inline]
    pub(super) fn next(&self) -> Option<(u64, usize)> {
        let allowed = self.next < self.end && self.next - self.acknowledged < MAX_UNACKNOWLEDGED;
        allowed.then_some((self.next, self.current))
    }

    /// Notes that the next `count` packets of one message were sent. Returns how many of them had
    /// been sent before.
    #[inline]
    pub(super) fn record_sent(&mut self, count: u64, now: u64) -> u64 {
        let again = (self.unsent - self.next).min(count);
        if self.next == self.acknowledged {
            self.waiting_since = now;
        }
        self.next += count;
        self.unsent = self.unsent.max(self.next);
        if again == 0 {
            self.timed.get_or_insert((self.next, now));
        }
        self.current += usize::from(self.messages[self.current].packets.end == self.next);
        again
    }

    /// Takes the PSN that the other end expects, and returns whether that is news.
    #[inline]
    pub(super) fn acknowledge(&mut self, expected: u32, now: u64) -> bool {
        let distance = psn::distance(self.acknowledged as u32 & psn::MAX, expected);
        let position = self.acknowledged + distance.max(0) as u64;
        if position == self.acknowledged || position > self.unsent {
            return false;
        }
        (self.acknowledged, self.waiting_since) = (position, now);
        self.next = self.next.max(position);
        if let Some((_, start)) = self.timed.take_if(|timed| timed.0 <= position) {
            self.timeout = 4 * (now - start);
        }
        true
    }

    /// Removes the oldest message, if all of it is acknowledged.
    #[inline]
    pub(super) fn pop_acknowledged(&mut self) -> Option<Outgoing> {
        if self.messages.front()?.packets.end > self.acknowledged {
            return None;
        }
        self.current = self.current.saturating_sub(1);
        self.messages.pop_front()
    }

    /// Goes back to the first packet that is not acknowledged.
    pub(super) fn go_back(&mut self) {
        (self.next, self.current, self.timed) = (self.acknowledged, 0, None);
    }

    /// Returns when the packets that have been sent are overdue.
    #[inline]
    pub(super) fn deadline(&self) -> Option<u64> {
        (self.next > self.acknowledged).then(|| self.waiting_since + self.timeout.max(MIN_TIMEOUT))
    }

    /// Goes back after a timeout, and waits longer next time.
    pub(super) fn time_out(&mut self) {
        self.timeout = (2 * self.timeout).clamp(2 * MIN_TIMEOUT, self.timeout.max(MAX_TIMEOUT));
        self.go_back();
    }

    /// Removes every message, and sends nothing more.
    pub(super) fn abandon(&mut self) -> VecDeque<Outgoing> {
        std::mem::take(self).messages
    }
}

/// Where a burst lies, compared with the packet that is expected.
#[derive(Debug, PartialEq)]
pub(super) enum Arrival {
    /// It has that packet, after so many that have arrived before.
    InOrder(u32),
    /// All of it has arrived before.
    Duplicate,
    /// Packets before it are missing.
    Early,
}

/// The receiving end.
#[derive(Default)]
pub(super) struct Inbound {
    /// The PSN of the next packet.
    pub(super) expected: u32,
    /// The bytes that have arrived of the message which that is in.
    pub(super) offset: u32,
    /// The PSN of the last burst, if it came early.
    early: Option<u32>,
    /// Whether the sender is owed an acknowledgement.
    pub(super) owes_acknowledgement: bool,
    /// Whether that is to tell it of a gap.
    pub(super) owes_gap: bool,
}

impl Inbound {
    /// Places a burst of `count` packets. A gap is reported once each time that the sender passes it.
    #[inline]
    pub(super) fn classify(&mut self, first: u32, count: u32) -> Arrival {
        let Ok(seen) = u32::try_from(psn::distance(first, self.expected)) else {
            let last = self.early.replace(first);
            self.owes_gap |= last.is_none_or(|last| psn::distance(last, first) <= 0);
            self.owes_acknowledgement |= self.owes_gap;
            return Arrival::Early;
        };
        self.owes_acknowledgement = true;
        match seen < count {
            true => Arrival::InOrder(seen),
            false => Arrival::Duplicate,
        }
    }

    /// Notes that `count` new packets with `bytes` were taken, which may be a message's `last`.
    #[inline]
    pub(super) fn advance(&mut self, count: u32, bytes: u32, last: bool) {
        self.expected = psn::add(self.expected, count);
        self.offset = if last {
            0
        } else {
            self.offset.saturating_add(bytes)
        };
        (self.early, self.owes_gap) = (None, false);
    }
}
