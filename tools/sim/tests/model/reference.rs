// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Seeded property tests: matching and key isolation agree with lists that are searched naively.

use cxi_sim::proto::admin::{MdDestroy, Transport};
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::command::DmaCommand;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::target::{TargetCommand, MATCH_ID_ANY};

use crate::bed::*;
use crate::Random;

#[test]
fn a_send_takes_the_oldest_receive_that_matches() {
    for seed in 0..40 {
        let mut random = Random(seed);
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = link(Transport::Ru, 8);
        let mut list: Vec<TargetCommand> = Vec::new();
        for buffer_id in 0..300 {
            let tag = (random.below(8) as u64) << 60;
            if random.below(2) == 0 && list.len() < 32 {
                let ignore_bits = random.pick(&[0, 0, 1, 6, 7]) << 60;
                let match_id = random.pick(&[MATCH_ID_ANY, MATCH_ID_ANY, 1, 1, 1, 1, 1, 2]);
                list.push(TargetCommand {
                    buffer_id,
                    match_bits: tag | 42,
                    ignore_bits,
                    match_id,
                    ..b.receive(&to, 8)
                });
                assert_eq!(bed.append(&b, list[list.len() - 1]), ReturnCode::Ok);
                continue;
            }
            let matches = |entry: &TargetCommand| {
                (entry.match_bits ^ (tag | 42)) & !entry.ignore_bits == 0 && entry.match_id != 2
            };
            let expected = list
                .iter()
                .position(matches)
                .map(|position| list.remove(position).buffer_id);
            let send = DmaCommand {
                match_bits: tag | (random.word() & 0xffff),
                ..a.send(&from, 8)
            };
            assert_eq!(
                bed.execute(&a, &addressed(send, b.address())) == DONE,
                expected.is_some(),
                "seed {seed}"
            );
            let taken = bed.events(&b).pop().map(|event| {
                if let Event::Target(event) = event {
                    event.buffer_id
                } else {
                    panic!()
                }
            });
            assert_eq!(taken, expected, "seed {seed}");
        }
    }
}

/// What the reference model knows of a registered region.
struct Region {
    owner: Job,
    mr: Mr,
    /// The PTEs that it is attached to.
    attached: Vec<u16>,
    value: u8,
}

#[test]
fn a_write_reaches_only_what_its_vni_and_key_name() {
    // All but one share their low 16 bits.
    const KEYS: [u64; 4] = [0x7, 0x1_0007, 0xffff_ffff_0007, 0x8];
    for seed in 0..30 {
        let mut random = Random(seed);
        let mut bed = Bed::new(2);
        let jobs = [bed.job(1, 42), bed.job(1, 42), bed.job(1, 43)];
        let targets = [0, 0, 1, 2].map(|job| bed.pair(jobs[job], jobs[job], Transport::Ru).0);
        let senders = [42, 43].map(|vni| {
            let job = bed.job(0, vni);
            (bed.pair(job, job, Transport::Ru).0, bed.register(job, 1, 1))
        });
        let mut regions: Vec<Region> = Vec::new();
        for step in 1..=255 {
            let (target, key) = (random.pick(&targets), random.pick(&KEYS));
            let named = regions
                .iter()
                .position(|region| region.owner == target.job && region.mr.key.get() == key);
            match (random.below(8), named) {
                (0..=2, None) => {
                    let detached = random.below(3) > 0;
                    let mr =
                        bed.register_with(target.job, key, 1, |create| create.detached = detached);
                    regions.push(Region {
                        owner: target.job,
                        mr,
                        attached: Vec::new(),
                        value: 0,
                    });
                }
                (0, Some(index)) => {
                    _ = bed
                        .admin(
                            1,
                            MdDestroy {
                                md: regions.remove(index).mr.index(),
                            },
                        )
                        .unwrap()
                }
                (1 | 2, Some(index)) => {
                    let index = if random.below(2) == 0 {
                        index
                    } else {
                        random.below(regions.len())
                    };
                    let region = &mut regions[index];
                    let allowed =
                        region.owner == target.job && !region.attached.contains(&target.index);
                    assert_eq!(
                        bed.append(&target, target.region(&region.mr)) == ReturnCode::Ok,
                        allowed,
                        "seed {seed}"
                    );
                    region.attached.extend(allowed.then_some(target.index));
                }
                (3, Some(index)) => {
                    let region = &mut regions[index];
                    let unlink = TargetCommand {
                        match_bits: region.mr.create.wire_key,
                        ..TargetCommand::unlink(target.index, region.mr.key)
                    };
                    assert_eq!(
                        bed.append(&target, unlink) == ReturnCode::Ok,
                        region.attached.contains(&target.index),
                        "seed {seed}"
                    );
                    region.attached.retain(|pte| *pte != target.index);
                }
                _ => {
                    let (sender, from) = random.pick(&senders);
                    bed.fill(&from, &[step]);
                    let write = DmaCommand {
                        match_bits: (key << 16) | random.pick(&[0, 42, 43]),
                        ..sender.write(&from, &from, 1)
                    };
                    let served = named.map(|index| &mut regions[index]).filter(|region| {
                        !region.mr.create.detached || region.attached.contains(&target.index)
                    });
                    let expected = match served {
                        _ if sender.job.vni != target.job.vni => Status::RetryExceeded,
                        None => Status::RemoteAccess,
                        Some(region) => {
                            region.value = step;
                            Status::Success
                        }
                    };
                    assert_eq!(
                        bed.execute(&sender, &addressed(write, target.address())).0,
                        expected,
                        "seed {seed}"
                    );
                }
            }
            assert!(
                regions
                    .iter()
                    .all(|region| bed.contents(&region.mr, 1) == [region.value]),
                "seed {seed}"
            );
        }
    }
}
