// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fuzz target of tag matching and page faults.

use cxi_sim::proto::admin::{PteAttributes, PteState, Transport};
use cxi_sim::proto::code::{BufferMode, Command};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::ENTRY_PRESENT;
use cxi_sim::proto::paging::FaultEnd;
use cxi_sim::proto::tag::{TagCommand, TmhOpcode};

use crate::bed::*;
use crate::fuzz_targets::{flip, OtherJob};

/// Fuzzes the commands and the messages of a PTE that matches tags, whose pages come and go. Returns
/// how many messages matched, and how many page faults there were.
pub fn tags(input: &[u8]) -> [u64; 2] {
    let mut other_job = OtherJob::start();
    let bed = &mut other_job.0.bed;
    let (left, right) = (bed.job(0, 43), bed.job(1, 43));
    let shared = bed.qp_with(right, Transport::Shared, |create| create.tags = 4);
    let a = bed.qp(left, Transport::Rc);
    let b = bed.qp_with(right, Transport::Rc, |create| create.shared = shared.index);
    bed.connect(&a, &b);
    let from = bed.register(left, 0x111, 3 * PAGE);
    let to = bed.register_with(right, 0x222, 3 * PAGE, |it| it.table.on_demand = true);
    let append = TagCommand {
        command: Command::TagAppend,
        mode: BufferMode::Keyed,
        pte: shared.index,
        lkey: to.create.lkey,
        start: to.create.base,
        length: 3 * PAGE as u32,
        ..Default::default()
    };

    let mut ended = 0;
    for (number, step) in (0u8..).zip(input.chunks_exact(8).take(48)) {
        let mut bits = [0; 64];
        for change in step[2..].chunks(2) {
            bits[usize::from(change[0] % 64)] ^= change[1];
        }
        let tag_command = |command| {
            let command = TagCommand {
                command,
                buffer_id: (step[1] % 4).into(),
                unexpected: bed.counter(1, Counter::TagUnexpected) as u32,
                ..append
            };
            flip(command.encode(), &bits)
        };
        // Without input, the steps take turns.
        match number.wrapping_add(step[0]) % 8 {
            choice @ (0 | 1 | 4 | 6) => {
                let slot = match choice {
                    4 => shared.receive(&to, 3 * PAGE).encode(),
                    6 => tag_command(Command::TagUnlink),
                    _ => tag_command(Command::TagAppend),
                };
                bed.push(1, shared.tgq, &[slot]);
                bed.ring(right, 2 * shared.index + 1);
            }
            choice @ (2 | 5) => {
                let (opcode, len) = match choice {
                    2 => (TmhOpcode::Eager, 9000),
                    _ => (TmhOpcode::Rendezvous, 32),
                };
                let source = (from.key.get() << 32) | 9000;
                let headers = [opcode as u64, 0, from.create.base.to_be(), source.to_be()];
                bed.fill(&from, &flip(headers, &bits).map(u64::to_le_bytes).concat());
                bed.push(0, a.tgq, &[a.receive(&from, 64).encode()]);
                bed.post(&a, &[a.send(&from, len).encode()]);
            }
            _ => {
                let entry = to.create.table.root + 8 * u64::from(step[1] % 4);
                bed.guests[1].set(entry, bed.guests[1].get::<u64>(entry) ^ ENTRY_PRESENT);
            }
        }
        bed.run(MILLISECOND);
        // Faults are numbered from 1, and any may have ended by itself.
        let faults = bed.counter(1, Counter::PageFaults) as u32;
        for fault in std::mem::replace(&mut ended, faults) + 1..=faults {
            let failed = step[1] >= 128;
            let _ = bed.admin(1, FaultEnd { fault, failed });
        }
        if [a, b]
            .iter()
            .any(|qp| bed.state(qp) != PteState::ReadyToSend)
        {
            for qp in [a, b] {
                bed.modify(&qp, PteState::Reset, PteAttributes::default());
            }
            bed.connect(&a, &b);
        }
        for qp in [a, b] {
            bed.events(&qp);
        }
    }
    let reached = [Counter::TagMatches, Counter::PageFaults].map(|it| bed.counter(1, it));
    other_job.check();
    reached
}
