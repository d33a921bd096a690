// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Events. Each fills one slot, which is valid once its last byte is not zero.

use super::code::{HeaderKind, ReturnCode, Status};
use super::layout::{codes, layout, Layout};
use super::ring::Slot;

/// The size code of a 32-byte event.
pub const SIZE_32: u8 = 2;
/// The size code of a 64-byte event.
pub const SIZE_64: u8 = 3;

codes! {
    /// The type of an event in an EQ: which operation ended, and on which side.
    enum EventType {
        /// At the target: a SEND or a WRITE.
        Put = 0,
        /// At the target: a READ.
        Get = 1,
        /// At the target: an atomic.
        Atomic = 2,
        /// At the target: a fetching atomic.
        FetchAtomic = 3,
        /// At the initiator: a command that returns no data has ended.
        Ack = 9,
        /// At the initiator: a GET or a fetching atomic has ended.
        Reply = 10,
        /// Ext: at a shared PTE that matches tags, a SEND or a `TagCommand`.
        Tag = 30,
        /// Filler, which the reader skips.
        Null = 31,
    }
}

layout! {
    /// The fields that every slot of an event ring has.
    struct EventHeader[64] {
        /// The size code of the slot's first event.
        size: u8 = 112:2,
        /// The type of the slot's first event.
        event_type: EventType = 114:5,
        /// Not zero in a valid slot. The device writes it last.
        valid: u8 = 504:6,
    }

    /// The completion of a transmit command: Cassini's long initiator event, then a 32-byte null
    /// event that carries extensions.
    struct InitiatorEvent[64] {
        /// From the command.
        user_ptr: u64 = 0:64,
        /// The length of the message.
        mlength: u32 = 64:32,
        /// The size code: 2.
        size: u8 = 112:2,
        /// `Ack` or `Reply`.
        event_type: EventType = 114:5,
        /// The nanoseconds of the time.
        timestamp_ns: u32 = 128:30,
        /// Ext: the queue's PTE.
        pte: u16 = 160:16,
        /// The seconds of the time.
        timestamp_sec: u64 = 192:48,
        /// The result.
        return_code: ReturnCode = 248:6,
        /// The filler's size code: 2.
        filler_size: u8 = 368:2,
        /// The filler's type: `Null`.
        filler_type: EventType = 370:5,
        /// Ext: the result for verbs.
        status: Status = 376:8,
        /// Ext: the time in nanoseconds.
        timestamp: u64 = 384:64,
        /// Ext: the queue's endpoint.
        endpoint: u32 = 448:24,
        /// The filler's return code: `Ok`.
        filler_code: ReturnCode = 504:6,
    }

    /// The completion of a receive, or an access to a region: Cassini's long target event. For an
    /// entry in device mode, `DeviceBufferEvent` replaces bits 320 to 375 and 384 to 447.
    struct TargetEvent[64] {
        /// From the command.
        header_data: u64 = 0:64,
        /// The sender's NID, which is its LID, stamped by the device.
        initiator: u32 = 64:32,
        /// The PTE that held the entry. Ext: the top 5 bits.
        pte: u16 = 96:16,
        /// The size code: 3.
        size: u8 = 112:2,
        /// The operation.
        event_type: EventType = 114:5,
        /// The entry was a receive and is unlinked.
        auto_unlinked: bool = 124:1,
        /// The message's match bits.
        match_bits: u64 = 128:64,
        /// From the entry.
        buffer_id: u16 = 192:16,
        /// The message's VNI.
        vni: u16 = 208:16,
        /// The nanoseconds of the time.
        timestamp_ns: u32 = 224:30,
        /// The low bits of the seconds of the time.
        timestamp_sec: u8 = 254:2,
        /// The bytes delivered; for a datagram, with the 40 before it.
        mlength: u32 = 256:32,
        /// The length of the message.
        rlength: u32 = 288:32,
        /// Ext: the sender's endpoint, stamped by the device.
        source: u32 = 320:24,
        /// Ext: the index of the P_Key that matched.
        pkey_index: u8 = 352:8,
        /// Ext: the service level.
        sl: u8 = 360:4,
        /// Ext: what `header_data` holds.
        header_kind: HeaderKind = 368:2,
        /// Ext: a WRITE with immediate consumed the receive.
        rdma: bool = 370:1,
        /// Ext: the buffer begins with a global route header.
        grh: bool = 371:1,
        /// Ext: the result for verbs.
        status: Status = 376:8,
        /// Ext: the time in nanoseconds.
        timestamp: u64 = 384:64,
        /// Ext, in place of Cassini's `lpe_stat`: the endpoint that the message was sent to.
        endpoint: u32 = 448:24,
        /// Ext: the path bits of the LID that the message was sent to. Since version 1.3.
        dlid_path_bits: u8 = 480:7,
        /// The result.
        return_code: ReturnCode = 504:6,
    }

    /// The fields of a target event that only an entry in device mode gets.
    struct DeviceBufferEvent[64] {
        /// The offset into the entry.
        remote_offset: u64 = 320:56,
        /// The device address of the first byte.
        start: u64 = 384:57,
    }
}

/// A decoded slot of an event queue: the completion of a transmit command or of a list entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A transmit command has ended.
    Initiator(InitiatorEvent),
    /// A list entry was used or flushed.
    Target(TargetEvent),
    /// There is nothing in the slot.
    Null,
}

impl Event {
    /// Whether the slot whose last word is `last` holds an event.
    pub const fn is_valid(last: u64) -> bool {
        last >> 56 != 0
    }

    /// Decodes a valid slot.
    pub fn decode(slot: &Slot) -> Option<Self> {
        match EventHeader::decode(slot)?.event_type {
            EventType::Null => Some(Self::Null),
            EventType::Ack | EventType::Reply => InitiatorEvent::decode(slot).map(Self::Initiator),
            _ => TargetEvent::decode(slot).map(Self::Target),
        }
    }

    /// Encodes the event.
    #[inline]
    pub fn encode(&self) -> Slot {
        match *self {
            Self::Initiator(event) => InitiatorEvent {
                size: SIZE_32,
                filler_size: SIZE_32,
                filler_type: EventType::Null,
                filler_code: ReturnCode::Ok,
                ..event
            }
            .encode(),
            Self::Target(event) => TargetEvent {
                size: SIZE_64,
                ..event
            }
            .encode(),
            Self::Null => EventHeader {
                size: SIZE_64,
                event_type: EventType::Null,
                valid: 1,
            }
            .encode(),
        }
    }
}
