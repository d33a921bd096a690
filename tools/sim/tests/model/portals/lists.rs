// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Unexpected messages, searches, rendezvous and flow control.

use super::*;

/// Returns a sender, and a target with these options whose whole memory is an overflow entry.
fn with_overflow(event_slots: u32, options: PortalOptions) -> (Bed, Process, Process) {
    let mut bed = Bed::new(2);
    let (a, mut b) = (
        bed.process(0, 42),
        bed.process_with(1, 42, event_slots, options),
    );
    let entry = EntryCommand {
        list: List::Overflow,
        manage_local: true,
        length: MEMORY / 2,
        ..b.entry()
    };
    bed.target(&mut b, QueueOpcode::Append, entry);
    (bed, a, b)
}

/// Returns the options of a PTE with flow control.
fn flow_control() -> PortalOptions {
    PortalOptions {
        flow_control: true,
        ..Default::default()
    }
}

/// Returns what a `StateChange` event says.
fn new_state(event: &PortalsEvent) -> (u8, StateReason) {
    let state = NewState::decode(&[event.fields::<PortalEvent>().initiator.into()]).unwrap();
    assert!(event.kind == EventKind::StateChange && state.automatic);
    (state.state, state.reason)
}

#[test]
fn an_append_takes_the_oldest_header_that_matches() {
    let (mut bed, mut a, mut b) = with_overflow(64, PortalOptions::default());
    put_each(&mut bed, &mut a, &b, [1, 2, 2].into_iter());
    assert_eq!(bed.outcomes(&mut b), [ARRIVED; 3]);
    let entry = EntryCommand {
        match_bits: 2,
        ignore_bits: 0,
        use_once: true,
        buffer_id: 7,
        ..b.entry()
    };
    for start in [8, 16] {
        bed.target(&mut b, QueueOpcode::Append, entry);
        let [event] = bed.portals_events(&mut b)[..] else {
            panic!()
        };
        let fields: PortalEvent = event.fields();
        assert_eq!(
            (fields.kind, fields.start, fields.buffer_id),
            (EventKind::PutOverflow, b.iova(start), 7)
        );
    }
    bed.target(&mut b, QueueOpcode::Append, entry);
    assert_eq!(bed.outcomes(&mut b), []);
    // The overflow entry, one header and the last append.
    assert_eq!(bed.counter(1, Counter::LesInUse), 3);
}

#[test]
fn a_search_waits_for_room_for_its_events() {
    let (mut bed, mut a, mut b) = with_overflow(32, PortalOptions::default());
    for first in (0..3000).step_by(20) {
        put_each(&mut bed, &mut a, &b, first..first + 20);
        assert_eq!(bed.outcomes(&mut a), [ACKED; 20]);
        bed.portals_events(&mut b);
    }
    let (all, mut events) = (b.entry(), Vec::new());
    bed.target(&mut b, QueueOpcode::SearchAndDelete, all);
    for _ in 0..200 {
        events.extend(bed.portals_events(&mut b));
        bed.advance(4 * MILLISECOND);
    }
    let last = events.pop().unwrap();
    assert_eq!(
        (last.kind, last.code),
        (EventKind::Search, ReturnCode::NoMatch)
    );
    assert!(events
        .iter()
        .map(|it| it.fields::<PortalEvent>().match_bits)
        .eq(0..3000));
    assert_eq!(
        [Counter::EqOverruns, Counter::LesInUse].map(|it| bed.counter(1, it)),
        [0, 1]
    );
}

#[test]
fn the_target_gets_the_rest_of_a_rendezvous() {
    for expected in [true, false] {
        let (mut bed, mut a, mut b) = with_overflow(64, PortalOptions::default());
        let source = EntryCommand {
            start: 0,
            length: (1 << 56) - 1,
            ..a.entry()
        };
        bed.target(&mut a, QueueOpcode::Append, source);
        let data = bed.write_pattern(&a, 0, 10_000, 1);
        let put = DmaCommand {
            eager_length: 800,
            remote_offset: a.iova(0),
            ..a.dma(&b, 80_000)
        };
        let put = a.transfer(TransferOpcode::RendezvousPut, put);
        let entry = EntryCommand {
            start: b.iova(MEMORY / 2),
            use_once: true,
            manage_local: true,
            ..b.entry()
        };
        if expected {
            bed.target(&mut b, QueueOpcode::Append, entry);
        }
        bed.transmit(&mut a, &[put]);
        if !expected {
            assert_eq!(bed.outcomes(&mut b), [ARRIVED]);
            bed.target(&mut b, QueueOpcode::Append, entry);
        }
        let first = if expected {
            EventKind::Put
        } else {
            EventKind::PutOverflow
        };
        let kinds = [first, EventKind::Rendezvous, EventKind::Reply];
        assert_eq!(
            bed.outcomes(&mut b),
            kinds.map(|kind| (kind, ReturnCode::Ok))
        );
        assert_eq!(
            bed.outcomes(&mut a),
            [ACKED, (EventKind::Get, ReturnCode::Ok)]
        );
        let eager = bed.words(&b, if expected { MEMORY / 2 } else { 0 }, 100);
        assert_eq!(
            [eager, bed.words(&b, MEMORY / 2 + 800, 9900)].concat(),
            data
        );
    }
}

#[test]
fn a_pte_without_entries_or_event_slots_disables_itself_and_counts_its_drops() {
    for (les, slots, reason, right) in [
        (7, 64, StateReason::UnexpectedFailed, 3),
        // All ones stands for any count.
        (100, 9, StateReason::EqFull, 0xff_ffff),
    ] {
        let (mut bed, mut a, mut b) = with_overflow(slots, flow_control());
        bed.limit_entries(&b, les);
        put_each(&mut bed, &mut a, &b, 0..10);
        let refused = (EventKind::Ack, ReturnCode::PtDisabled);
        assert_eq!(
            bed.outcomes(&mut a),
            [[ACKED; 6].as_slice(), &[refused; 4]].concat()
        );
        assert_eq!(
            new_state(&bed.portals_events(&mut b)[6]),
            (PortalState::Disabled as u8, reason)
        );
        for (drops, code) in [(4, ReturnCode::NoMatch), (right, ReturnCode::Ok)] {
            bed.set_state(&mut b, PortalState::Enabled, drops);
            assert_eq!(bed.outcomes(&mut b), [(EventKind::StateChange, code)]);
        }
    }
}

#[test]
fn appends_fail_in_order_until_one_restarts() {
    let (mut bed, _, mut b) = with_overflow(64, flow_control());
    let entry = EntryCommand {
        event_link_disable: false,
        ..b.entry()
    };
    for (les, restart_sequence, code) in [
        (1, false, ReturnCode::NoSpace),
        (9, false, ReturnCode::NoSpace),
        (9, true, ReturnCode::Ok),
        (9, false, ReturnCode::Ok),
    ] {
        bed.limit_entries(&b, les);
        bed.target(
            &mut b,
            QueueOpcode::Append,
            EntryCommand {
                restart_sequence,
                ..entry
            },
        );
        assert_eq!(bed.outcomes(&mut b), [(EventKind::Link, code)]);
    }
}

#[test]
fn a_hybrid_pte_goes_on_in_its_request_list() {
    let (mut bed, mut a, mut b) = with_overflow(64, flow_control());
    let request = EntryCommand {
        list: List::Request,
        manage_local: true,
        start: b.iova(4097),
        ..b.entry()
    };
    bed.target(&mut b, QueueOpcode::Append, request);
    bed.limit_entries(&b, 3);
    let data = bed.write_pattern(&a, 0, 1, 3);
    put_each(&mut bed, &mut a, &b, 0..2);
    assert_eq!(bed.outcomes(&mut a), [ACKED; 2]);
    let events = bed.portals_events(&mut b);
    assert_eq!(
        new_state(&events[1]),
        (
            PortalState::SoftwareManaged as u8,
            StateReason::HybridUnexpected
        )
    );
    let put: PortalEvent = events[2].fields();
    assert_eq!(
        (put.list, put.mlength, put.rlength),
        (List::Request, 63 + 8, 8)
    );
    assert_eq!(bed.words(&b, 4097 + 63, 1), data);
}

#[test]
fn long_searches_take_no_more_than_their_share_of_the_turns() {
    // Returns how many of its messages a job has delivered when another has delivered 100.
    let delivered = |entries: usize| {
        let mut bed = Bed::new(2);
        let mut jobs = [(42, entries), (43, 0)].map(|(vni, entries)| {
            let (from, mut to) = (bed.process(0, vni), bed.process(1, vni));
            let taking = to.entry();
            let other = EntryCommand {
                match_bits: 1,
                ignore_bits: 0,
                ..taking
            };
            let hundred = [command(Family::Queue, QueueOpcode::Append as u8, &other); 100];
            (0..entries / 100).for_each(|_| bed.launch(1, &mut to.tgq, &hundred));
            bed.target(&mut to, QueueOpcode::Append, taking);
            (from, to, 0)
        });
        for (from, to, _) in &mut jobs {
            let puts = [from.transfer(TransferOpcode::Put, from.dma(to, 8)); 100];
            bed.emit(0, &mut from.txq, &puts);
            bed.guests[0].set(from.txq.launch, u64::from(from.txq.write));
        }
        bed.now += 4 * MILLISECOND;
        while jobs[1].2 < 100 {
            bed.fabric.poll(bed.now);
            for (_, to, count) in &mut jobs {
                *count += bed.outcomes(to).len();
            }
        }
        jobs[0].2
    };
    // A search of 10,000 entries costs as much as 79 short messages, and a turn has room for 16.
    assert!(delivered(0) > 80);
    assert!((1..=3).contains(&delivered(10_000)));
}
