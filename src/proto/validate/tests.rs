// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A true report passes validation, and the same report with any one field falsified does not.

use super::*;
use crate::proto::mad::FIRST_MULTICAST_LID;

/// Checks that `admits` holds for `$true`, and fails after each of the edits alone.
macro_rules! assert_each_edit_is_rejected {
    ($admits:expr, $true:expr, |$report:ident| [$($edit:expr,)*]) => {{
        $(
            let mut $report = $true;
            assert!($admits(&$report));
            $edit;
            assert!(!$admits(&$report), "{}", stringify!($edit));
        )*
    }};
}

/// Returns a receive of `size` bytes on PTE 5.
fn receive(transport: Transport, size: u64) -> PostedReceive {
    PostedReceive {
        pte: 5,
        vni: Vni::MIN,
        transport,
        size,
    }
}

/// Returns the event of a SEND that [`receive`] takes.
fn message(mlength: u32, rlength: u32) -> TargetEvent {
    TargetEvent {
        size: SIZE_64,
        pte: 5,
        auto_unlinked: true,
        vni: Vni::MIN.get(),
        match_bits: Vni::MIN.get().into(),
        mlength,
        rlength,
        ..TargetEvent::default()
    }
}

/// Returns the event of a WRITE with immediate.
fn write(length: u32) -> TargetEvent {
    TargetEvent {
        rdma: true,
        header_kind: HeaderKind::Imm32,
        ..message(length, length)
    }
}

#[test]
fn a_datagram_is_held_to_its_receive() {
    for transport in [Transport::Smi, Transport::Gsi, Transport::Ud] {
        let admits = |event: &_| receive(transport, 296).admits(event);
        assert_each_edit_is_rejected!(admits, message(296, 256), |event| [
            event = message(297, 257),
            event = message(39, 0),
            event = message(256, 256),
            event = message(39, u32::MAX),
            event = write(1 << 20),
            (event.rdma, event.header_kind) = (true, HeaderKind::Imm32),
            (event.header_kind, event.header_data) = (HeaderKind::Invalidate, 1),
            event.pkey_index = PKEYS as u8,
            event.initiator = 1 << 16,
            event.pte += 1,
            event.vni += 1,
            event.match_bits += 1,
            event.size = SIZE_32,
            event.event_type = EventType::Get,
            event.auto_unlinked = false,
            event.return_code = ReturnCode::Canceled,
            event.status = Status::Flushed,
        ]);
    }
}

#[test]
fn a_connected_message_is_held_to_its_receive() {
    let admits = |event: &_| receive(Transport::Rc, 64).admits(event);
    assert_each_edit_is_rejected!(admits, message(64, 64), |event| [
        event = message(65, 65),
        event.rlength = 63,
        event.grh = true,
        event.rdma = true,
        event.header_kind = HeaderKind::Invalidate,
        (event.header_kind, event.header_data) = (HeaderKind::Invalidate, 1 << 32),
    ]);
    assert_each_edit_is_rejected!(admits, write(MAX_MESSAGE), |event| [
        event = write(MAX_MESSAGE + 1),
        (event.header_kind, event.header_data) = (HeaderKind::Invalidate, 1),
    ]);
    let flushed = TargetEvent {
        status: Status::Flushed,
        return_code: ReturnCode::Canceled,
        ..message(0, 0)
    };
    assert_each_edit_is_rejected!(admits, flushed, |event| [
        event.mlength = 1,
        event.status = Status::RetryExceeded,
        event.return_code = ReturnCode::Ok,
    ]);
}

#[test]
fn no_length_past_a_buffer_is_reported() {
    let reported = |size| receive(Transport::Rc, size).length(&write(65));
    assert_eq!(
        [0, 1, 64, 65, 66, 1 << 32].map(reported),
        [65, 1, 64, 65, 65, 65]
    );
}

#[test]
fn an_ended_command_is_held_to_what_was_posted() {
    let put = PostedSend {
        pte: 5,
        transport: Transport::Uc,
        command: Command::Put,
        length: 9,
        in_error: false,
    };
    let done = InitiatorEvent {
        size: SIZE_32,
        filler_size: SIZE_32,
        filler_type: EventType::Null,
        event_type: EventType::Ack,
        pte: 5,
        mlength: 9,
        ..InitiatorEvent::default()
    };
    assert_each_edit_is_rejected!(|event| put.admits(event), done, |event| [
        event.mlength = 0,
        event.mlength = 10,
        event.pte = 6,
        event.event_type = EventType::Reply,
        event.size = SIZE_64,
        event.filler_size = SIZE_64,
        event.filler_type = EventType::Put,
        event.filler_code = ReturnCode::Dropped,
        event.return_code = ReturnCode::Dropped,
        (event.status, event.return_code) = (Status::Bind, ReturnCode::Dropped),
        (event.status, event.return_code) = (Status::RemoteAccess, ReturnCode::Dropped),
    ]);
    assert_each_edit_is_rejected!(|posted: &PostedSend| posted.admits(&done), put, |posted| [
        posted.in_error = true,
        posted.command = Command::Get,
    ]);
}

#[test]
fn replies_are_held_to_what_was_set() {
    let device = DeviceInfo {
        node_guid: 1,
        port_guid: 2,
        groups: 4,
        domains: 2,
        mds: 2,
        eqs: 2,
        ptes: 2,
        cmdqs: 2,
        les: 2,
        ..DeviceInfo::default()
    };
    assert_each_edit_is_rejected!(DeviceInfo::is_possible, device, |info| [
        info.node_guid = 0,
        info.port_guid = 0,
        info.ptes = 0,
        info.les = 0,
    ]);
    assert_each_edit_is_rejected!(PortInfo::is_possible, PortInfo::default(), |info| [
        info.lid = FIRST_MULTICAST_LID,
        info.state = PortState::Active,
        info.phys_state = PhysState::LinkUp,
    ]);

    let settings = PteSettings {
        transport: Transport::Rc,
        state: PteState::ReadyToSend,
        migration: MigrationState::Migrated,
        limit: 3,
        receives: 8,
    };
    let failed = PteInfo {
        state: PteState::Error,
        receives: 8,
        ..PteInfo::default()
    };
    let admits = |info: &PteInfo| info.is_possible() && settings.admit(info, &device);
    assert_each_edit_is_rejected!(admits, failed, |info| [
        info.state = PteState::Reset,
        info.state = PteState::SendError,
        info.draining = true,
        info.limit = 2,
        info.receives = 9,
        info.regions = 1,
        info.migration = MigrationState::Rearm,
        info.migration = MigrationState::Armed,
    ]);
}

#[test]
fn the_path_migration_state_never_goes_back() {
    use MigrationState::*;
    let admitted = |migration| {
        let settings = PteSettings {
            migration,
            ..PteSettings::default()
        };
        [Rearm, Armed, Migrated].map(|migration| {
            let info = PteInfo {
                migration,
                ..PteInfo::default()
            };
            settings.admit(&info, &DeviceInfo::default())
        })
    };
    assert_eq!(admitted(Rearm), [true, true, true]);
    assert_eq!(admitted(Armed), [false, true, true]);
}

#[test]
fn a_notification_is_held_to_its_kind_of_pte() {
    use NotificationKind::*;
    let kinds = |transport, shares| -> Vec<_> {
        let all = (0..=u8::MAX).filter_map(NotificationKind::from_raw);
        all.filter(|kind| kind.can_happen_to(transport, shares))
            .collect()
    };
    assert_eq!(kinds(Transport::Gsi, false), [PteFatal, PteDrained]);
    assert_eq!(
        kinds(Transport::Uc, true),
        [
            PteFatal,
            PteEstablished,
            PteDrained,
            PteLastReceive,
            PteMigrated,
            PteMigrationFailed
        ]
    );
    assert_eq!(kinds(Transport::Shared, false), [SharedLimit, SharedFatal]);
}
