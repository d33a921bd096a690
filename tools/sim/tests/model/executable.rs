// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Executable memory, which the VMM writes, and memory that the VMM does not share.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cxi_sim::memory::Vmm;
use cxi_sim::proto::admin::{AdminStatus, MdDestroy, Opcode, Transport};
use cxi_sim::proto::code::{BufferMode, Command, ReturnCode, Status};
use cxi_sim::proto::command::*;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::regs;

use crate::bed::*;
use crate::Random;

/// An address, and the bytes for it.
type Write = (u64, Vec<u8>);

/// A VMM that writes only when the test says so.
#[derive(Clone, Default)]
struct Recorder {
    writes: Arc<Mutex<VecDeque<Write>>>,
    unshared: Arc<Mutex<Vec<u64>>>,
}

impl Vmm for Recorder {
    fn write(&self, addr: u64, data: Vec<u8>) {
        self.writes.lock().unwrap().push_back((addr, data));
    }

    fn report_unshared(&self, addr: u64) {
        self.unshared.lock().unwrap().push(addr);
    }
}

impl Recorder {
    /// Makes a new recorder the VMM of a NIC.
    fn attach(bed: &mut Bed, nic: usize) -> Self {
        let vmm = Self::default();
        bed.fabric.memory(nic).set_vmm(Box::new(vmm.clone()));
        vmm
    }

    /// Does the writes that are pending, and returns the address and length of each.
    fn finish(&self, bed: &mut Bed, nic: usize) -> Vec<(u64, usize)> {
        let writes = std::mem::take(&mut *self.writes.lock().unwrap());
        let write = |(addr, data): (u64, Vec<u8>)| {
            (addr..)
                .zip(&data)
                .for_each(|(addr, byte)| bed.guests[nic].set(addr, *byte));
            bed.fabric.finish_write(nic, bed.now);
            (addr, data.len())
        };
        writes.into_iter().map(write).collect()
    }
}

/// Registers an executable region in a QP's job.
fn executable(bed: &mut Bed, qp: &Qp, len: u64) -> Mr {
    bed.register_with(qp.job, 0x333, len, |create| create.table.executable = true)
}

#[test]
fn no_event_overtakes_the_data() {
    for (kind, transport, len) in [
        ("write", Transport::Rc, 300_000),
        ("read", Transport::Rc, 300_000),
        ("send", Transport::Rc, 300_000),
        ("send", Transport::Uc, 1),
        ("datagram", Transport::Ud, 4096),
    ] {
        let mut link = link(transport, len as u64);
        let (from, to) = (link.from, link.to);
        let Link { bed, a, b, .. } = &mut link;
        let (source, owner) = match kind {
            "read" => (to, &*a),
            _ => (from, &*b),
        };
        let start = if kind == "datagram" { 40 } else { 0 };
        let code = executable(bed, owner, (start + len) as u64);
        let vmm = Recorder::attach(bed, code.nic);
        let data = Random(1).bytes(len);
        bed.fill(&source, &data);
        let send = a.send(&source, len as u32);
        let slots = match kind {
            "write" => vec![a.write(&source, &code, len as u32).encode()],
            "read" => vec![DmaCommand {
                command: Command::Get,
                ..a.write(&code, &source, len as u32)
            }
            .encode()],
            "send" => vec![send.encode()],
            _ => addressed(send, b.address()).into(),
        };
        let receives = usize::from(matches!(kind, "send" | "datagram"));
        if receives == 1 {
            bed.append(b, b.receive(&code, code.create.length));
        }
        bed.post(a, &slots);

        let mut writes = Vec::new();
        while writes.iter().map(|&(_, len)| len).sum::<usize>() < len {
            bed.run(20 * MILLISECOND);
            // An unreliable request completes when it has left.
            assert!(
                transport != Transport::Rc || bed.events(a).is_empty(),
                "{kind}"
            );
            assert!(bed.events(b).is_empty(), "{kind}");
            let more = vmm.finish(bed, code.nic);
            assert!(!more.is_empty(), "{kind}");
            writes.extend(more);
        }
        bed.run(20 * MILLISECOND);
        let last = code.address((start + len - 1) as i64);
        assert_eq!(writes.last(), Some(&(last, 1)), "{kind}");
        assert!(bed.contents(&code, start + len)[start..] == data, "{kind}");
        assert_eq!(bed.statuses(a), [Status::Success], "{kind}");
        assert_eq!(bed.statuses(b), [Status::Success][..receives], "{kind}");
    }
}

#[test]
fn ordinary_memory_and_fetching_atomics_do_not_go_through_the_vmm() {
    let mut link = link(Transport::Rc, 64);
    let Link {
        bed,
        a,
        b,
        from,
        to,
    } = &mut link;
    let (vmm, code) = (Recorder::attach(bed, 1), executable(bed, b, 8));
    assert_eq!(bed.execute(a, &[a.write(from, to, 64).encode()]), DONE);
    let atomic = |command, mode, op| {
        let slot = AtomicSlot {
            op,
            operand_type: ATOMIC_TYPE_U64,
            operand: 7,
            ..Default::default()
        };
        let command = DmaCommand {
            command,
            mode,
            ..a.write(from, &code, 8)
        };
        [command.encode(), slot.encode()]
    };
    let add = atomic(Command::FetchingAtomic, BufferMode::Keyed, AtomicOp::Sum);
    assert_eq!(bed.execute(a, &add), DONE);
    assert_eq!(bed.guests[1].get::<u64>(code.address(0)), 7);
    assert_eq!(vmm.finish(bed, 1), []);

    // An atomic write does, in one piece.
    bed.post(
        a,
        &atomic(Command::Atomic, BufferMode::Inline, AtomicOp::Swap),
    );
    bed.run(MILLISECOND);
    assert_eq!(vmm.finish(bed, 1), [(code.address(0), 8)]);
}

/// Returns a link whose second NIC waits for a write to the region.
fn stalled() -> (Link, Recorder, Mr) {
    let mut link = link(Transport::Rc, 64);
    let Link {
        bed, a, b, from, ..
    } = &mut link;
    let (vmm, code) = (Recorder::attach(bed, 1), executable(bed, b, 64));
    bed.post(a, &[a.write(from, &code, 64).encode()]);
    bed.run(MILLISECOND);
    (link, vmm, code)
}

#[test]
fn memory_is_not_given_back_while_it_is_being_written() {
    let (Link { mut bed, .. }, vmm, code) = stalled();
    let destroy = MdDestroy { md: code.index() };
    bed.submit(1, Opcode::MdDestroy as u8, destroy.encode());
    bed.run(20 * MILLISECOND);
    assert_eq!(bed.reply(1), None);
    vmm.finish(&mut bed, 1);
    bed.run(0);
    assert_eq!(bed.reply(1), Some(AdminStatus::Ok));

    let (Link { mut bed, .. }, vmm, _) = stalled();
    bed.fabric.write_register(1, regs::RESET, 1, bed.now);
    assert_eq!(bed.fabric.read_register(1, regs::STATUS), 0);
    vmm.finish(&mut bed, 1);
    assert_eq!(
        bed.fabric.read_register(1, regs::STATUS),
        regs::STATUS_READY
    );
}

#[test]
fn a_stalled_nic_holds_up_only_its_own_peers_and_not_once_it_has_left() {
    let (
        Link {
            mut bed, a, from, ..
        },
        _vmm,
        _,
    ) = stalled();
    let (c, _) = bed.pair(a.job, a.job, Transport::Rc);
    assert_eq!(bed.execute(&c, &[c.write(&from, &from, 8).encode()]), DONE);
    assert_eq!(bed.statuses(&a), []);
    bed.fabric.disconnect(1);
    bed.run(50 * MILLISECOND);
    assert_eq!(bed.statuses(&a).len(), 1);
}

#[test]
fn queues_that_write_code_share_the_nic_with_each_other_and_the_rest() {
    let mut link = link(Transport::Rc, 64);
    let Link {
        bed,
        a,
        b,
        from,
        to,
    } = &mut link;
    let (vmm, code) = (Recorder::attach(bed, 1), executable(bed, b, 64));
    let writers = [(); 3].map(|()| bed.pair(a.job, b.job, Transport::Rc).0);
    for qp in &writers {
        bed.post(qp, &[qp.write(from, &code, 64).encode(); 40]);
    }
    let mut ordinary = 0;
    bed.post(a, &[a.write(from, to, 64).encode()]);
    // The VMM takes up to 200 microseconds for each write.
    for tick in 0..1000 {
        bed.now += 10_000;
        bed.run(0);
        if tick % 20 == 0 {
            vmm.finish(bed, 1);
        }
        if bed.statuses(a) == [Status::Success] {
            ordinary += 1;
            bed.post(a, &[a.write(from, to, 64).encode()]);
        }
    }
    let done = writers.map(|qp| bed.statuses(&qp).len());
    assert!(done.iter().all(|count| (4..40).contains(count)), "{done:?}");
    assert!(ordinary > 250, "{ordinary}");
}

#[test]
fn memory_that_is_not_shared_is_reported_when_it_is_needed() {
    let mut link = link(Transport::Rc, 64);
    let Link {
        bed, a, from, to, ..
    } = &mut link;
    let vmm = Recorder::attach(bed, 1);
    let page = to.address(0) / PAGE * PAGE;
    bed.fabric.memory(1).map_unshared(page, PAGE).unwrap();
    assert_eq!(*vmm.unshared.lock().unwrap(), [0u64; 0]);
    assert_eq!(
        bed.execute(a, &[a.write(from, to, 64).encode()]),
        (Status::RemoteAccess, ReturnCode::NoTranslation)
    );
    assert_eq!(*vmm.unshared.lock().unwrap(), [to.address(0)]);
}

#[test]
fn only_the_first_turn_into_executable_memory_is_long() {
    let Link {
        mut bed,
        a,
        b,
        from,
        ..
    } = link(Transport::Rc, 2 << 20);
    let root = bed.guests[1].alloc(2 << 20);
    let code = bed.register_with(b.job, 0x333, 2 << 20, |create| {
        let table = &mut create.table;
        (table.root, table.levels, table.offset, table.executable) = (root, 0, 0, true);
    });
    let vmm = Recorder::attach(&mut bed, 1);
    bed.post(&a, &[a.write(&from, &code, 2 << 20).encode()]);
    for expected in [1 << 20, 128 << 10] {
        bed.run(MILLISECOND);
        let lengths: Vec<_> = (vmm.finish(&mut bed, 1).iter()).map(|it| it.1).collect();
        assert_eq!(lengths.iter().sum::<usize>(), expected);
        assert!(lengths.iter().all(|&len| len <= 512 << 10));
    }
}
