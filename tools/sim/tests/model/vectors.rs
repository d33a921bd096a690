// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `src/proto` against the reference bytes that `tools/testing/data/vectors.txt` describes, and the
//! device against commands that have no extension.

use std::collections::HashMap;

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::{BufferMode, Command, HeaderKind, ReturnCode, Status};
use cxi_sim::proto::command::{
    AddressSlot, AddressVector, AtomicOp, AtomicSlot, CommandHeader, DmaCommand, KeyCommand, Sge,
    ATOMIC_TYPE_U64, GRH_SIZE,
};
use cxi_sim::proto::event::{DeviceBufferEvent, Event, EventType, InitiatorEvent, TargetEvent};
use cxi_sim::proto::key::{lkey64, Key, KeyError, Vni};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::{device_address, Access};
use cxi_sim::proto::ring::Slot;
use cxi_sim::proto::target::{DeviceBuffer, TargetCommand};

use crate::bed::*;

/// The bits of `enum ibv_send_flags`.
const FENCE: u8 = 1 << 0;
const SIGNALED: u8 = 1 << 1;
const SOLICITED: u8 = 1 << 2;
/// Cassini's `event_send_disable` in a command's first word. The provider sets it, and `src/proto`
/// has no such field, since the device never reports SEND events.
const EVENT_SEND_DISABLE: u64 = 1 << 19;
const NANOSECONDS: u64 = 1_000_000_000;

/// One line of a file of vectors, by the names of its columns.
#[derive(Debug)]
struct Row(HashMap<&'static str, &'static str>);

impl Row {
    /// Parses a file, which must have `count` rows below its heading.
    fn all(file: &'static str, count: usize) -> Vec<Self> {
        let (heading, lines) = file.split_once('\n').unwrap();
        let row = |line: &'static str| Self(heading.split('\t').zip(line.split('\t')).collect());
        let rows: Vec<Self> = lines.lines().map(row).collect();
        assert_eq!(rows.len(), count);
        rows
    }

    fn kind(&self) -> &str {
        self.0["kind"]
    }

    /// Returns the number in a column.
    fn get<T: TryFrom<u64>>(&self, column: &str) -> T {
        let number = u64::from_str_radix(self.0[column].trim_start_matches("0x"), 16).unwrap();
        T::try_from(number).unwrap_or_else(|_| panic!("{column} is too wide in {self:?}"))
    }

    /// Says whether the row's request has one of the send flags.
    fn has_flag(&self, flag: u8) -> bool {
        self.get::<u8>("flags") & flag != 0
    }
}

/// Returns the bytes of some slots as the `expected` column has them.
fn hex(slots: &[Slot]) -> String {
    let word = |word: &u64| format!("{:016x}", word.swap_bytes());
    let words: Vec<String> = slots.iter().flatten().map(word).collect();
    words.concat()
}

/// Encodes a structure, and checks that decoding gives it back.
fn round_trip<T: Layout + PartialEq + std::fmt::Debug>(value: T) -> Slot {
    let slot = value.encode();
    assert_eq!(T::decode(&slot), Some(value));
    slot
}

#[test]
fn the_encoder_reproduces_every_row() {
    for row in Row::all(include_str!("../../../testing/data/le-vectors.tsv"), 46) {
        let (pte, key, vni) = (row.get("pte"), row.get("key"), Vni::new(row.get("vni")));
        let buffer = DeviceBuffer {
            lkey64: row.get("lkey64"),
            start: row.get("start"),
            length: row.get("length"),
        };
        let command = match row.kind() {
            "recv" => Ok(TargetCommand::receive(pte, vni.unwrap(), buffer)),
            "region" => {
                Key::new(key).map(|key| TargetCommand::region(pte, key, vni.unwrap(), buffer))
            }
            _ => Key::new(key).map(|key| TargetCommand::unlink(pte, key)),
        };
        let encoded = match command {
            Ok(command) => hex(&[command.encode()]),
            Err(KeyError::TooWide) => "EOPNOTSUPP".into(),
            Err(KeyError::Zero) => "EINVAL".into(),
        };
        assert_eq!(encoded, row.0["expected"], "{row:?}");
    }
}

/// Returns the slot of a row's BIND or INVALIDATE.
fn key_command(row: &Row, command: Command) -> Vec<Slot> {
    vec![round_trip(KeyCommand {
        command,
        event_success_disable: !row.has_flag(SIGNALED),
        access: Access(row.get("operand")),
        base: row.get("addr"),
        addr: row.get("addr"),
        eq: row.get("eq"),
        lkey: row.get("lkey"),
        match_bits: Key::new(row.get("key")).unwrap().match_bits(),
        length: row.get("length"),
        user_ptr: row.get("user_ptr"),
        ..Default::default()
    })]
}

/// Returns the slot that follows a row's command, if one does.
fn second_slot(row: &Row) -> Option<Slot> {
    let atomic = |op| AtomicSlot {
        op,
        operand_type: ATOMIC_TYPE_U64,
        compare: row.get("compare"),
        operand: row.get("operand"),
        ..Default::default()
    };
    Some(match row.kind() {
        "compare_swap" => round_trip(atomic(AtomicOp::CompareSwap)),
        "fetch_add" => round_trip(atomic(AtomicOp::Sum)),
        "atomic_write" => round_trip(atomic(AtomicOp::Swap)),
        "send_inline" => [row.get("operand"), 0, 0, 0, 0, 0, 0, 0],
        "send_list" => {
            let sge = Sge {
                addr: row.get("addr"),
                length: row.get("length"),
                lkey: row.get("lkey"),
            };
            let mut slot = round_trip(sge);
            sge.encode_into(&mut slot[Sge::WORDS..]);
            slot
        }
        "send_ud" => round_trip(AddressSlot {
            av: AddressVector {
                dlid: row.get("dlid"),
                ..Default::default()
            },
            endpoint: row.get("qpn"),
            qkey: row.get("qkey"),
            ..Default::default()
        }),
        _ => return None,
    })
}

/// Returns the slots of a row's PUT, GET, atomic or FLUSH.
fn dma_command(row: &Row, command: Command) -> Vec<Slot> {
    let (kind, second) = (row.kind(), second_slot(row));
    let is_send = kind.starts_with("send");
    let mut first = DmaCommand {
        command,
        slots: (is_send && second.is_some()).into(),
        event_success_disable: !row.has_flag(SIGNALED),
        mode: BufferMode::Keyed,
        remote_offset: row.get("remote_addr"),
        local_addr: row.get("addr"),
        request_len: row.get("length"),
        rdma: !is_send,
        solicited: row.has_flag(SOLICITED),
        fence: row.has_flag(FENCE),
        addressed: kind == "send_ud",
        eq: row.get("eq"),
        lkey: row.get("lkey"),
        match_bits: Key::new(row.get("key")).map_or(0, Key::match_bits),
        header_data: second.map_or(row.get("operand"), |_| 0),
        user_ptr: row.get("user_ptr"),
        ..Default::default()
    };
    match kind {
        "send_imm" => first.header_kind = HeaderKind::Imm32,
        "write_imm64" => first.header_kind = HeaderKind::Imm64,
        "send_inv" => first.header_kind = HeaderKind::Invalidate,
        "send_inline" | "atomic_write" => first.mode = BufferMode::Inline,
        "send_list" => {
            (first.mode, first.local_addr, first.lkey) = (BufferMode::List, 0, 2);
            first.request_len *= 2;
        }
        _ => {}
    }
    [round_trip(first)].into_iter().chain(second).collect()
}

#[test]
fn transmit_commands_have_the_reference_bytes() {
    let file = include_str!("../../../testing/data/command-vectors.tsv");
    for row in Row::all(file, 45) {
        let mut slots = match row.kind() {
            "bind" => key_command(&row, Command::Bind),
            "invalidate" => key_command(&row, Command::Invalidate),
            "read" => dma_command(&row, Command::Get),
            "compare_swap" | "fetch_add" => dma_command(&row, Command::FetchingAtomic),
            "atomic_write" => dma_command(&row, Command::Atomic),
            "flush" => dma_command(&row, Command::Flush),
            _ => dma_command(&row, Command::Put),
        };
        slots[0][0] |= EVENT_SEND_DISABLE;
        assert_eq!(hex(&slots), row.0["expected"], "{row:?}");

        let header = CommandHeader::decode(&slots[0]).unwrap();
        assert_eq!(header.total_slots() as usize, slots.len(), "{row:?}");
        assert_eq!(header.event_success_disable, !row.has_flag(SIGNALED));
        assert_eq!(header.eq, row.get::<u16>("eq"));
        assert_eq!(header.user_ptr, row.get::<u64>("user_ptr"));
    }
}

/// Returns the event that a row describes.
fn event(row: &Row) -> Event {
    let timestamp: u64 = row.get("timestamp");
    let (seconds, timestamp_ns) = (timestamp / NANOSECONDS, (timestamp % NANOSECONDS) as u32);
    let status = Status::from_raw(row.get("status")).unwrap();
    let return_code = ReturnCode::from_raw(row.get("return_code")).unwrap();
    let initiator = |event_type| InitiatorEvent {
        user_ptr: row.get("user_ptr"),
        mlength: row.get("length"),
        event_type,
        timestamp_ns,
        pte: row.get("pte"),
        timestamp_sec: seconds,
        return_code,
        status,
        timestamp,
        endpoint: row.get("qpn"),
        ..Default::default()
    };
    let grh = row.get::<u8>("grh") != 0;
    match row.kind() {
        "ack" => Event::Initiator(initiator(EventType::Ack)),
        "reply" => Event::Initiator(initiator(EventType::Reply)),
        _ => Event::Target(TargetEvent {
            header_data: row.get("header_data"),
            initiator: row.get("slid"),
            pte: row.get("pte"),
            event_type: EventType::Put,
            auto_unlinked: true,
            match_bits: row.get("vni"),
            buffer_id: row.get("buffer_id"),
            vni: row.get("vni"),
            timestamp_ns,
            timestamp_sec: (seconds % 4) as u8,
            mlength: row.get("length"),
            rlength: row.get::<u32>("length") - GRH_SIZE * u32::from(grh),
            source: row.get("src_qp"),
            pkey_index: row.get("pkey_index"),
            sl: row.get("sl"),
            header_kind: HeaderKind::from_raw(row.get("header_kind")).unwrap(),
            rdma: row.get::<u8>("rdma") != 0,
            grh,
            status,
            timestamp,
            endpoint: row.get("qpn"),
            return_code,
            ..Default::default()
        }),
    }
}

#[test]
fn events_have_the_reference_bytes() {
    for row in Row::all(include_str!("../../../testing/data/event-vectors.tsv"), 27) {
        let slot = event(&row).encode();
        assert_eq!(hex(&[slot]), row.0["expected"], "{row:?}");
        assert_eq!(Event::decode(&slot).map(|event| event.encode()), Some(slot));
    }
}

#[test]
fn keys_have_1_to_48_bits() {
    assert_eq!(Key::new(0), Err(KeyError::Zero));
    assert_eq!(Key::new(1 << 48), Err(KeyError::TooWide));
    assert_eq!(
        Key::new((1 << 48) - 1).unwrap().bind(Vni::new(42).unwrap()),
        0xffff_ffff_ffff_002a
    );
}

#[test]
fn the_device_takes_commands_with_no_extension() {
    let Link {
        mut bed,
        a,
        b,
        from,
        ..
    } = link(Transport::Rc, 64);
    let to = bed.register_with(b.job, Key::MAX, 64, |create| create.detached = true);
    let buffer = DeviceBuffer {
        lkey64: lkey64(to.create.lkey),
        start: device_address(to.index()) + 8,
        length: 32,
    };
    let put = DmaCommand {
        command: Command::Put,
        local_addr: device_address(from.index()),
        request_len: 4,
        eq: a.index,
        ..Default::default()
    };
    bed.fill(&from, b"data");

    assert_eq!(
        bed.append(&b, TargetCommand::receive(b.index, b.job.vni, buffer)),
        ReturnCode::Ok
    );
    assert_eq!(
        bed.append(
            &b,
            TargetCommand::region(b.index, to.key, b.job.vni, buffer)
        ),
        ReturnCode::Ok
    );
    let keyed = DmaCommand {
        match_bits: to.key.match_bits(),
        remote_offset: 6,
        ..put
    };
    assert_eq!(bed.execute(&a, &[keyed.encode()]), DONE);
    let place = DeviceBufferEvent::decode(&bed.guests[1].get::<[u64; 8]>(b.eq + 64)).unwrap();
    assert_eq!(
        place,
        DeviceBufferEvent {
            remote_offset: 6,
            start: buffer.start + 6
        }
    );
    assert_eq!(bed.execute(&a, &[put.encode()]), DONE);
    assert_eq!(bed.contents(&to, 20), b"\0\0\0\0\0\0\0\0data\0\0data\0\0");
    let [Event::Target(region), Event::Target(receive)] = bed.events(&b)[..] else {
        panic!()
    };
    assert_eq!(
        (region.event_type, region.buffer_id, region.auto_unlinked),
        (EventType::Put, 0xffff, false)
    );
    assert_eq!(
        (receive.mlength, receive.vni, receive.auto_unlinked),
        (4, 42, true)
    );

    assert_eq!(
        bed.append(&b, TargetCommand::unlink(b.index, to.key)),
        ReturnCode::Ok
    );
    assert_eq!(
        bed.execute(
            &a,
            &[DmaCommand {
                rdma: true,
                ..keyed
            }
            .encode()]
        )
        .1,
        ReturnCode::EntryNotFound
    );
}
