// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Slow links between switches: queues, credit loops and the lifetime limits.

use std::num::NonZeroU64;

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::Status;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::mad::attribute::{id, PortInfo, SwitchInfo};
use cxi_sim::proto::mad::performance::SwitchCounters;

use crate::bed::*;

const MBIT: u64 = 1_000_000;
const MESSAGE: u64 = 2 << 20;
/// A lifetime that has no limit.
const FOR_EVER: u8 = 20;

/// Returns the name of a switch of the ring of five.
fn switch(number: usize) -> String {
    format!("switch{}", number % 5)
}

/// Returns a ring of five whose links carry 100 Mbit/s, and whose switches have these limits.
fn ring(life_time: u8, head_of_queue_life: u8, vl_stall_count: u8) -> Bed {
    let mut bed = Bed::with_shape("ring:5", 5);
    for number in 0..5 {
        let (name, port) = (
            switch(number),
            bed.port_towards(&switch(number), &switch(number + 1)),
        );
        bed.impair(port, |link| link.rate = NonZeroU64::new(100 * MBIT));
        bed.change(&name, id::SWITCH_INFO, 0, |info: &mut SwitchInfo| {
            info.life_time = life_time
        });
        let port = bed.port(port).place.port.into();
        bed.change(&name, id::PORT_INFO, port, |info: &mut PortInfo| {
            (info.state, info.phys_state) = (0, 0);
            (info.head_of_queue_life, info.vl_stall_count) = (head_of_queue_life, vl_stall_count);
        });
    }
    bed
}

/// Has each NIC in turn start to WRITE 32 MiB to the one two switches further on.
fn load(bed: &mut Bed, transport: Transport, sl: impl Fn(usize) -> u8) -> [Flow; 5] {
    [0, 1, 2, 3, 4].map(|nic| {
        let flow = bed.flow(nic, (nic + 2) % 5, transport, sl(nic), MESSAGE);
        let Flow { qp, from, to } = &flow;
        bed.post(qp, &[qp.write(from, to, MESSAGE as u32).encode(); 16]);
        bed.advance(37 * MILLISECOND);
        flow
    })
}

/// Returns the bytes that each NIC receives in the next `milliseconds`.
fn progress(bed: &mut Bed, milliseconds: u64) -> [u64; 5] {
    let received = |bed: &Bed, nic| bed.port(nic).counters.rcv_bytes;
    let before = [0, 1, 2, 3, 4].map(|nic| received(bed, nic));
    bed.advance(milliseconds * MILLISECOND);
    bed.run(0);
    [0, 1, 2, 3, 4].map(|nic| received(bed, nic) - before[nic])
}

/// Adds up a counter of all switches.
fn total(bed: &Bed, counter: fn(&SwitchCounters) -> u64) -> u64 {
    let ports = bed.cabled_ports().into_iter();
    ports.map(|id| counter(&bed.port(id).switch_counters)).sum()
}

#[test]
fn a_credit_loop_stalls_until_a_link_of_it_goes_down() {
    for transport in [Transport::Uc, Transport::Rc] {
        let mut bed = ring(FOR_EVER, FOR_EVER, 0);
        load(&mut bed, transport, |_| 0);
        bed.advance(500 * MILLISECOND);
        assert_eq!(progress(&mut bed, 60_000), [0; 5]);
        assert_eq!(bed.fabric.deadline(), None);
        for number in 0..5 {
            let port = bed.port(bed.port_towards(&switch(number), &switch(number + 1)));
            assert!(port.counters.xmit_wait > 60_000_000 && port.counters.xmit_discards == 0);
        }
        // Each switch holds a few times what a link carries in 10 ms.
        let counters = [0, 1, 2, 3, 4].map(|nic| bed.port(nic).counters);
        let sent: u64 = counters.iter().map(|it| it.xmit_bytes).sum();
        let waiting = sent - counters.iter().map(|it| it.rcv_bytes).sum::<u64>();
        assert!(waiting < 5 * 4 * 125_000, "{waiting}");
        let port = bed.port_towards("switch0", "switch1");
        bed.fabric.subnet_mut().set_cable(port, false);
        assert_ne!(progress(&mut bed, 100), [0; 5]);
        assert_ne!(bed.port(port).switch_counters.inactive_discards, 0);
    }
}

#[test]
fn each_lifetime_limit_frees_a_credit_loop() {
    // 18 is 1.07 s.
    for (life_time, head_of_queue_life) in [(18, FOR_EVER), (FOR_EVER, 18)] {
        let mut bed = ring(life_time, head_of_queue_life, 1);
        load(&mut bed, Transport::Uc, |_| 0);
        bed.advance(500 * MILLISECOND);
        assert_eq!(progress(&mut bed, 300), [0; 5]);
        assert_ne!(progress(&mut bed, 1000), [0; 5]);
        let discards = [
            total(&bed, |it| it.lifetime_discards),
            total(&bed, |it| it.head_of_queue_discards),
        ];
        assert_eq!(
            discards.map(|it| it != 0),
            [life_time == 18, life_time != 18]
        );
    }
}

#[test]
fn the_same_load_flows_where_routes_or_lanes_break_the_loop() {
    for by_lanes in [false, true] {
        let mut bed = ring(18, 18, 7);
        if !by_lanes {
            let port = bed.port_towards("switch0", "switch1");
            bed.fabric.subnet_mut().set_cable(port, false);
        }
        let flows = load(&mut bed, Transport::Rc, |nic| {
            u8::from(by_lanes && nic >= 3)
        });
        for _ in 0..10 {
            assert!(!progress(&mut bed, 200).contains(&0));
        }
        bed.run(60_000 * MILLISECOND);
        for flow in flows {
            assert_eq!(bed.statuses(&flow.qp), [Status::Success; 16]);
        }
        assert_eq!(
            total(&bed, |it| it.lifetime_discards + it.head_of_queue_discards),
            0
        );
    }
}

#[test]
fn one_slow_link_between_switches_carries_its_rate_and_slows_nobody_else() {
    for (rate, delay) in [(1, 0), (100, 0), (100, 50), (1000, 1500)] {
        let mut bed = Bed::with_shape("ring:5", 3);
        let slow = bed.port_towards("switch1", "switch2");
        bed.impair(slow, |link| {
            (link.rate, link.delay) = (NonZeroU64::new(rate * MBIT), delay * MILLISECOND)
        });
        let flood = bed.flow(0, 2, Transport::Uc, 0, 8 << 20);
        let other = bed.flow(0, 1, Transport::Rc, 0, 1 << 20);
        let write = flood.qp.write(&flood.from, &flood.to, 8 << 20);
        bed.post(&flood.qp, &[write.encode(); 16]);
        for _ in 0..5 {
            bed.advance(100 * MILLISECOND);
            bed.post(
                &other.qp,
                &[other.qp.write(&other.from, &other.to, 1 << 20).encode()],
            );
            bed.run(0);
            assert_eq!(bed.statuses(&other.qp), [Status::Success]);
        }
        bed.advance(delay * MILLISECOND);
        let share = bed.port(2).counters.rcv_bytes as f64 / (rate * MBIT / 16) as f64;
        assert!((0.9..1.1).contains(&share), "{rate}, {delay}: {share}");
        bed.impair(slow, |link| *link = Default::default());
        bed.run(1000 * MILLISECOND);
        assert_eq!(bed.counter(2, Counter::RxMessages), 16);
    }
}

#[test]
fn data_is_exact_over_lossy_slow_links_in_series() {
    let mut bed = Bed::with_shape("fat-tree:k=4", 8);
    for (seed, port) in (1..).zip(bed.cabled_ports()) {
        bed.impair(port, |link| {
            (link.seed, link.delay, link.loss) = (seed, seed % 4 * 50_000, 0.2);
            link.rate = NonZeroU64::new(seed % 3 * 200 * MBIT);
        });
    }
    let links = [0, 1, 2, 3, 4, 5, 6, 7].map(|nic| {
        let jobs = [nic, (nic + 3) % 8].map(|nic| bed.job(nic, 42));
        let (qp, peer) = bed.pair(jobs[0], jobs[1], Transport::Rc);
        bed.configure(&qp, &peer, |modify| {
            (modify.attributes.timeout, modify.attributes.retry_count) = (15, 7)
        });
        let [from, to] = jobs.map(|job| bed.register(job, job.index.into(), 1 << 19));
        let data: Vec<_> = (0..1 << 19).map(|at| (at % 251 + nic) as u8).collect();
        bed.fill(&from, &data);
        bed.post(&qp, &[qp.write(&from, &to, 1 << 19).encode()]);
        (qp, to, data)
    });
    bed.run(60_000 * MILLISECOND);
    for (qp, to, data) in links {
        assert_eq!(bed.statuses(&qp), [Status::Success]);
        assert!(bed.contents(&to, data.len()) == data);
    }
    assert!((0..8).any(|nic| bed.counter(nic, Counter::TxRetransmissions) != 0));
}
