// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Cassini's list entries: the encoder gives the reference bytes, and the device takes them.

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::{Command, ReturnCode};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::event::{DeviceBufferEvent, Event, EventType};
use cxi_sim::proto::key::{lkey64, Key, KeyError, Vni};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::device_address;
use cxi_sim::proto::target::{DeviceBuffer, TargetCommand};

use crate::bed::*;

#[test]
fn the_encoder_reproduces_every_row() {
    let rows: Vec<&str> = include_str!("../../../testing/data/le-vectors.tsv")
        .lines()
        .skip(1)
        .collect();
    assert_eq!(rows.len(), 46);
    for row in rows {
        let fields: Vec<&str> = row.split('\t').collect();
        let [pte, lkey64, key, vni, start, length] = [1, 2, 3, 4, 5, 6]
            .map(|index| u64::from_str_radix(fields[index].trim_start_matches("0x"), 16).unwrap());
        let (pte, vni, buffer) = (
            pte as u16,
            Vni::new(vni as u16),
            DeviceBuffer {
                lkey64,
                start,
                length,
            },
        );
        let command = match fields[0] {
            "recv" => Ok(TargetCommand::receive(pte, vni.unwrap(), buffer)),
            "region" => {
                Key::new(key).map(|key| TargetCommand::region(pte, key, vni.unwrap(), buffer))
            }
            _ => Key::new(key).map(|key| TargetCommand::unlink(pte, key)),
        };
        let encoded = match command {
            Ok(command) => command
                .encode::<8>()
                .map(|word| format!("{:016x}", word.swap_bytes()))
                .concat(),
            Err(KeyError::TooWide) => "EOPNOTSUPP".into(),
            Err(KeyError::Zero) => "EINVAL".into(),
        };
        assert_eq!(encoded, fields[7], "{row}");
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
