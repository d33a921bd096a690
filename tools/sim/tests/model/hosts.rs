// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A fabric on several hosts: its placement, its cut links, and what a host accepts from another.

use std::num::NonZeroU64;

use cxi_sim::fabric::Change;
use cxi_sim::link::{PacketKind, ScriptedDrop};
use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::Status;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::port::{PhysState, PortInfo, PortSet, PortState};
use cxi_sim::subnet::{PortId, Subnet};
use cxi_sim::topology::Topology;

use crate::bed::hosts::place;
use crate::bed::*;
use crate::Random;

const TREE: &str = "fat-tree:leaves=3,spines=2,hosts=2";
const MIB: u64 = 1 << 20;

/// Returns the names of the hosts of a shape's NICs, and of its switches.
fn placed(shape: &str, nics: usize, per_guest: usize, hosts: usize) -> Result<String, String> {
    let subnet = Subnet::new(Topology::load(shape).unwrap(), nics, true).unwrap();
    let placement = place(&subnet, per_guest, hosts)?;
    let name = |port| &*placement.names[placement.nodes[subnet.port(port).place.node]];
    let switches: String = subnet.switches().map(name).collect();
    Ok(format!(
        "{} {switches}",
        String::from_iter((0..nics).map(name))
    ))
}

/// Posts a WRITE of a flow's first `len` bytes.
fn write(bed: &mut Bed, Flow { qp, from, to }: &Flow, len: u64) {
    bed.post(qp, &[qp.write(from, to, len as u32).encode()]);
}

/// Checks that a flow carries random data.
fn check(bed: &mut Bed, flow: &Flow, seed: u64) {
    let data = Random(seed).bytes(9000);
    bed.fill(&flow.from, &data);
    write(bed, flow, 9000);
    bed.run(100 * MILLISECOND);
    assert_eq!(bed.statuses(&flow.qp), [Status::Success]);
    assert!(bed.contents(&flow.to, 9000) == data);
}

/// Returns the bytes that the hosts have sent each other.
fn exchanged(bed: &Bed) -> usize {
    bed.hosts.queues.iter().map(|queues| queues.total).sum()
}

/// Returns the state of each cabled port, as a host sees it.
fn states(bed: &Bed, host: usize) -> Vec<(PortState, PhysState)> {
    let info = |port: PortId| bed.fabric_at(host).subnet().port(port).info;
    let ports = bed.cabled_ports().into_iter().map(info);
    ports.map(|info| (info.state, info.phys_state)).collect()
}

#[test]
fn a_leafs_guests_stay_together_while_every_host_has_one() {
    assert_eq!(placed(TREE, 6, 1, 3).unwrap(), "abcabc abcab");
    assert_eq!(&placed(TREE, 6, 1, 2).unwrap()[..10], "abbabb abb");
    assert_eq!(&placed(TREE, 4, 1, 4).unwrap()[..4], "acdb");
    assert_eq!(&placed(TREE, 4, 2, 2).unwrap()[..4], "aabb");
    assert_eq!(
        placed(TREE, 4, 2, 3).unwrap_err(),
        "3 hosts need at least as many guests, not 2"
    );
    assert!(placed(TREE, 5, 2, 2).unwrap_err().contains("divided"));
}

#[test]
fn only_what_leaves_a_host_is_exchanged_and_ports_count_as_on_one_host() {
    let [mut one, mut three] = [Bed::with_shape(TREE, 6), Bed::on_hosts(TREE, 6, 3)];
    for bed in [&mut one, &mut three] {
        for (from, to) in (0..6).flat_map(|from| (0..6).map(move |to| (from, to))) {
            let flow = bed.flow(from, to, Transport::Rc, 0, 9000);
            bed.run(10 * MILLISECOND);
            let before = exchanged(bed);
            check(bed, &flow, from as u64);
            let crosses = bed.host_of(from) != bed.host_of(to);
            assert_eq!(exchanged(bed) != before, crosses, "{from} to {to}");
        }
    }
    for port in one.cabled_ports() {
        let counters = three.fabric_of(port).subnet().port(port).counters;
        let expected = one.port(port).counters;
        assert_eq!(
            (
                counters.xmit_bytes,
                counters.rcv_bytes,
                counters.xmit_discards
            ),
            (expected.xmit_bytes, expected.rcv_bytes, 0)
        );
    }
    let query = three.fabric.query_hosts(true);
    assert_eq!(three.fabric.silent_host(Some(query)), Some("b"));
    three.run(0);
    assert_eq!(three.fabric.silent_host(Some(query)), None);
    assert_eq!(
        three.fabric.subnet().snapshot(),
        one.fabric.subnet().snapshot()
    );
    assert_eq!(three.fabric.counters(5), three.fabric_at(2).counters(5));
}

#[test]
fn every_host_sees_the_links_as_one_host_would() {
    // The first leaf is split, so that links to NICs are cut too.
    let [mut one, mut four] = [Bed::with_shape(TREE, 4), Bed::on_hosts(TREE, 4, 4)];
    let switches: Vec<_> = one.fabric.subnet().switches().collect();
    let (ports, random) = (one.cabled_ports(), &mut Random(1));
    for _ in 0..400 {
        let (choice, on, nic) = (random.below(4), random.below(3) != 0, random.below(4));
        let (port, switch) = (random.pick(&ports), random.pick(&switches));
        for bed in [&mut one, &mut four] {
            let phys_state = [PhysState::Disabled, PhysState::Polling][usize::from(on)];
            let set = PortSet {
                info: PortInfo {
                    phys_state,
                    ..PortInfo::default()
                },
                set_phys_state: true,
                ..PortSet::default()
            };
            match choice {
                0 => bed.fabric.apply(Change::Power(switch, on)),
                1 => _ = bed.admin(nic, set).unwrap(),
                _ => bed.fabric.apply(Change::Cable(port, on)),
            }
            bed.run(0);
        }
        (0..4).for_each(|host| assert_eq!(states(&four, host), states(&one, 0)));
        for &port in &ports {
            let downs = four
                .fabric_of(port)
                .subnet()
                .port(port)
                .counters
                .link_downed;
            assert_eq!(downs, one.port(port).counters.link_downed);
        }
    }
}

#[test]
fn static_routes_avoid_a_cable_that_is_out_on_another_host() {
    let mut bed = Bed::on_hosts(TREE, 6, 3);
    let flow = bed.flow(1, 2, Transport::Rc, 0, 9000);
    for (seed, spine) in [(1, "spine0"), (2, "spine1")] {
        let port = bed.port_towards("leaf2", spine);
        bed.fabric.apply(Change::Cable(port, false));
        bed.run(0);
        check(&mut bed, &flow, seed);
        bed.fabric.apply(Change::Cable(port, true));
    }
}

#[test]
fn what_waits_for_a_stopped_host_is_bounded_and_none_of_it_is_lost() {
    for mut bed in [Bed::on_hosts(TREE, 2, 2), Bed::with_cut_nic()] {
        let flow = bed.flow(0, 1, Transport::Uc, 0, 4 * MIB);
        bed.hosts.queues[1].stopped = true;
        (0..8).for_each(|_| write(&mut bed, &flow, 4 * MIB));
        bed.advance(10_000 * MILLISECOND);
        let waiting = exchanged(&bed) as u64;
        assert!((2 * MIB..3 * MIB).contains(&waiting), "{waiting}");
        bed.hosts.queues[1].stopped = false;
        bed.advance(10 * MILLISECOND);
        assert_eq!(bed.statuses(&flow.qp), [Status::Success; 8]);
        let sent = bed.port(0).counters.xmit_bytes;
        assert_eq!(bed.fabric_of(1).subnet().port(1).counters.rcv_bytes, sent);
        assert_eq!(bed.deadline(), None);
    }
}

#[test]
fn a_sender_keeps_to_the_rate_of_a_link_on_another_host() {
    let mut bed = Bed::on_hosts(TREE, 4, 2);
    let flow = bed.flow(0, 2, Transport::Rc, 0, 4 * MIB);
    bed.impair(2, |link| link.rate = NonZeroU64::new(80_000_000));
    write(&mut bed, &flow, 4 * MIB);
    bed.advance(200 * MILLISECOND);
    let sent = bed.port(0).counters.xmit_bytes;
    assert!((2_000_000..2_200_000).contains(&sent), "{sent}");
    bed.advance(250 * MILLISECOND);
    assert_eq!(bed.statuses(&flow.qp), [Status::Success]);
}

#[test]
fn a_scripted_drop_on_a_cut_link_counts_both_directions() {
    let mut bed = Bed::with_cut_nic();
    let flow = bed.flow(0, 1, Transport::Rc, 0, 64);
    let (port, kind) = (1, PacketKind::Any);
    (bed.fabric).apply(Change::Drop(port, ScriptedDrop { kind, nth: 4 }));
    for acknowledged in [1, 0] {
        write(&mut bed, &flow, 8);
        bed.run(MILLISECOND);
        assert_eq!(bed.statuses(&flow.qp).len(), acknowledged);
    }
    assert!((0..2).all(|host| bed.fabric_at(host).link(port).drops().is_empty()));
}

#[test]
fn a_key_does_not_work_from_another_vni_on_another_host() {
    let mut bed = Bed::on_hosts(TREE, 4, 2);
    let (left, right) = (bed.job(0, 42), bed.job(2, 43));
    let (a, b) = bed.pair(left, right, Transport::Rc);
    let (from, to) = (bed.register(left, 1, 64), bed.register(right, 2, 64));
    bed.fill(&from, b"intruder");
    let (status, _) = bed.execute(&a, &[a.write(&from, &to, 8).encode()]);
    assert_ne!(status, Status::Success);
    assert_eq!(bed.contents(&to, 8), [0; 8]);
    assert_ne!(bed.counter(b.job.nic, Counter::RxVniMismatch), 0);
}

#[test]
fn a_host_with_another_fabric_is_named() {
    let shapes = std::cell::Cell::new([TREE, "fat-tree:leaves=3,spines=2,hosts=2,speed=edr"]);
    let subnet = || {
        let [first, second] = shapes.get();
        shapes.set([second, first]);
        Subnet::new(Topology::load(first).unwrap(), 4, true).unwrap()
    };
    let started = std::panic::AssertUnwindSafe(|| Bed::distributed(subnet, 2));
    let panic = std::panic::catch_unwind(started).err().unwrap();
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(
        message.contains("a has been given another fabric"),
        "{message}"
    );
}

#[test]
fn a_damaged_batch_is_refused_or_does_no_harm() {
    let (mut refused, mut counted) = (0, 0);
    for seed in 0..600 {
        let random = &mut Random(seed);
        let mut bed = Bed::on_hosts(TREE, 4, 2);
        let flow = bed.flow(0, 2, Transport::Rc, 0, 64);
        let other_job = bed.job(2, 43);
        let secret = bed.register(other_job, 7, 64);
        bed.run(0);
        bed.hosts.queues[1].stopped = true;
        write(&mut bed, &flow, 8);
        if seed % 4 == 0 {
            bed.impair(2, |link| link.rate = NonZeroU64::new(1 << 30));
            bed.fabric.apply(Change::Cable(1, false));
        }
        bed.run(0);
        let (_, batch) = bed.hosts.queues[1].arriving.back_mut().unwrap();
        let at = random.below(batch.len());
        batch[at] = random.word() as u8;
        let mut result = Ok(true);
        for round in 0..8 {
            bed.fabric_of(2).poll(round * MILLISECOND + 1);
            result = result.and_then(|_| bed.exchange(1));
        }
        assert_eq!(bed.contents(&secret, 64), [0; 64]);
        refused += usize::from(result.is_err_and(|error| error.starts_with("a has ")));
        let errors = |port| bed.fabric_at(1).subnet().port(port).counters.rcv_errors;
        counted += bed.cabled_ports().into_iter().map(errors).sum::<u64>();
    }
    assert!(refused > 50 && counted > 0, "{refused} {counted}");
}
