// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How the model notices commands, and what counting events trigger.

use super::*;

/// Emits a put, and copies its slot to the first low-latency window.
fn push(bed: &Bed, from: &mut Process, to: &Process, user_ptr: u64) {
    let slot = from.transfer(
        TransferOpcode::Put,
        DmaCommand {
            user_ptr,
            ..from.dma(to, 8)
        },
    );
    let window = from.txq.launch + WINDOWS[0] + 64 * u64::from(from.txq.write % WINDOW_SLOTS);
    bed.emit(0, &mut from.txq, &[slot]);
    bed.guests[0].set(window, slot);
}

#[test]
fn an_idle_queue_is_scanned_seldom_and_still_heard() {
    let (mut bed, mut a, b) = pair();
    for (rest, between_scans) in [(50, 4), (1000, 10), (10_000, 10)] {
        bed.advance(rest * MILLISECOND);
        assert!(!bed.fabric.is_polling());
        bed.run(10 * MILLISECOND);
        let next_scan = bed.now + between_scans * MILLISECOND;
        assert_eq!(bed.fabric.deadline(), Some(next_scan));
    }
    put_each(&mut bed, &mut a, &b, 0..1);
    assert_eq!(bed.outcomes(&mut a), [ACKED]);
    assert!(bed.fabric.is_polling());
}

#[test]
fn a_command_waits_until_it_is_rung() {
    let (mut bed, mut a, b) = pair();
    let slot = a.transfer(TransferOpcode::Put, a.dma(&b, 8));
    bed.emit(0, &mut a.txq, &[slot]);
    bed.advance(SECOND);
    assert_eq!(bed.outcomes(&mut a), []);
    bed.transmit(&mut a, &[]);
    assert_eq!(bed.outcomes(&mut a), [ACKED]);
}

#[test]
fn windows_and_write_pointers_mix_around_the_ring() {
    let (mut bed, mut a, mut b) = pair();
    let (mut random, mut sent, mut done) = (crate::Random(1), 0, Vec::new());
    // A busy queue is scanned within each step.
    put_each(&mut bed, &mut a, &b, 0..1);
    assert_eq!(bed.outcomes(&mut a), [ACKED]);
    for _ in 0..300 {
        // More than 16 copies replace each other before the model looks.
        for _ in 0..random.below(40) {
            push(&bed, &mut a, &b, sent);
            sent += 1;
            if random.below(8) == 0 {
                bed.guests[0].set(a.txq.launch, u64::from(a.txq.write));
            }
        }
        bed.advance(MILLISECOND);
        bed.portals_events(&mut b);
        let events = bed.portals_events(&mut a);
        done.extend(
            events
                .iter()
                .map(|it| it.fields::<OperationEvent>().user_ptr),
        );
        assert_eq!(done.len() as u64, sent);
    }
    assert!(done.into_iter().eq(0..sent));
}

#[test]
fn a_doorbell_triggers_a_chain_and_the_entries_are_limited() {
    let (mut bed, mut a, mut b) = pair();
    let (ct, eq) = (a.index, a.index);
    let at = |threshold| CounterCommand {
        trigger: ct,
        eq,
        threshold,
        ..Default::default()
    };
    let event = |threshold| {
        command(
            Family::Counter,
            CounterOpcode::TriggeredEvent as u8,
            &at(threshold),
        )
    };
    let mut put = [0; 16];
    put[..8].copy_from_slice(&command(
        Family::Counter,
        CounterOpcode::TriggeredDma as u8,
        &at(5),
    ));
    put[0] ^= 0b1100;
    put[3..11].copy_from_slice(&a.transfer(TransferOpcode::Put, a.dma(&b, 8)));
    let halves = [0, 8].map(|first| put[first..first + 8].try_into().unwrap());
    bed.transmit(&mut a, &halves);
    bed.transmit(&mut a, &[6, 7, 7, 7, 7, 7, 7, 7].map(event));
    assert_eq!(
        bed.outcomes(&mut a),
        [(EventKind::CommandFailure, ReturnCode::NoSpace)]
    );

    let doorbell = usize::from(ct) * 4096 + ADD_SUCCESS;
    bed.fabric.ring_counter(0, doorbell, 4, bed.now);
    bed.run(0);
    assert_eq!(bed.outcomes(&mut b), []);
    bed.fabric.ring_counter(0, doorbell, 1, bed.now);
    bed.run(0);
    assert_eq!(bed.outcomes(&mut b), [ARRIVED]);
    assert_eq!(
        bed.outcomes(&mut a),
        [ACKED, (EventKind::Triggered, ReturnCode::Ok)]
    );
    let value = CounterValue::decode(&[bed.guests[0].get(a.writeback)]).unwrap();
    assert_eq!((value.success, value.failure, value.written), (6, 0, true));
    bed.admin(0, CounterDestroy { ct }).unwrap();
    let account = cxi_sim::proto::account::AccountQuery { account: a.index };
    assert_eq!(bed.admin(0, account).unwrap().tles, 0);
}

#[test]
fn a_store_does_not_overtake_the_command_that_sets_its_count() {
    let (mut bed, mut a, _) = pair();
    let fields = CounterCommand {
        ct: a.index,
        set_success: true,
        success: 5,
        ..Default::default()
    };
    let [set, get] = [CounterOpcode::Set, CounterOpcode::Get]
        .map(|opcode| command(Family::Counter, opcode as u8, &fields));
    bed.advance(SECOND);
    bed.emit(0, &mut a.txq, &[set]);
    bed.guests[0].set(a.txq.launch, u64::from(a.txq.write));
    let doorbell = usize::from(a.index) * 4096 + ADD_SUCCESS;
    bed.fabric.ring_counter(0, doorbell, 1, bed.now);
    bed.transmit(&mut a, &[get]);
    let value = CounterValue::decode(&[bed.guests[0].get(a.writeback)]).unwrap();
    assert_eq!(value.success, 6);
}
