// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fuzz targets. Each flips bits of valid input, and checks that the model neither panics nor
//! harms another job.

use cxi_sim::packet::{wire, Extension, Grh, Header, Kind, Mtu, Service};
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{BufferMode, Command, HeaderKind};
use cxi_sim::proto::command::{AtomicSlot, DmaCommand, KeyCommand, ATOMIC_TYPE_U64};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::paging::{FaultEnd, FaultQuery};
use cxi_sim::proto::ring::Slot;
use cxi_sim::proto::target::TargetCommand;
use cxi_sim::subnet::{MadPacket, Subnet};
use cxi_sim::topology::Topology;

use crate::bed::*;

const SECRET: &[u8] = b"another job's bytes";

/// Returns `words` with the bits flipped that are set in `bits`.
pub fn flip<const N: usize>(mut words: [u64; N], bits: &[u8]) -> [u64; N] {
    for (index, byte) in bits.iter().take(N * 8).enumerate() {
        words[index / 8] ^= u64::from(*byte) << (index % 8 * 8);
    }
    words
}

/// A job in VNI 42 that the fuzzed job must not be able to harm.
pub struct OtherJob(pub Link);

impl OtherJob {
    /// Connects the job's QPs, and puts [`SECRET`] in its memory.
    pub fn start() -> Self {
        let link = link(Transport::Rc, 64);
        link.bed.fill(&link.to, SECRET);
        Self(link)
    }

    /// Asserts that the job's memory and queues are untouched, and that it can still write.
    pub fn check(self) {
        let Link {
            mut bed,
            a,
            b,
            from,
            to,
        } = self.0;
        assert_eq!(
            (bed.contents(&to, SECRET.len()), bed.contents(&from, 64)),
            (SECRET.into(), vec![0; 64])
        );
        assert_eq!(bed.events(&b), []);
        assert_eq!(bed.execute(&a, &[a.write(&from, &to, 64).encode()]), DONE);
    }
}

/// Fuzzes the commands on rings that a user writes.
pub fn commands(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let mut other_job = OtherJob::start();
    let bed = &mut other_job.0.bed;
    let job = bed.job(1, 43);
    let transport =
        [Transport::Ru, Transport::Rc, Transport::Uc, Transport::Ud][usize::from(choice % 4)];
    let (a, b) = bed.pair(job, job, transport);
    let (from, to) = (
        bed.register(job, 0x111, 2 * PAGE),
        bed.register(job, 0x222, 2 * PAGE),
    );
    for (key, kind) in [(0x300, MdKind::Window1), (0x400, MdKind::Window2)] {
        bed.register_with(job, key, 0, |create| create.kind = kind);
    }
    let (write, address) = (a.write(&from, &to, 8), b.address().encode());
    let sge = [
        from.create.base,
        (u64::from(from.create.lkey) << 32) | 8,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    let atomic = AtomicSlot {
        operand_type: ATOMIC_TYPE_U64,
        ..Default::default()
    }
    .encode();
    let bind = KeyCommand {
        command: Command::Bind,
        lkey: to.create.lkey,
        addr: to.create.base,
        length: 8,
        match_bits: 0x400 << 16,
        ..Default::default()
    };
    let with_address = |command| addressed(command, b.address()).to_vec();
    let valid: [(bool, Vec<Slot>); 12] = [
        (true, with_address(write)),
        (true, with_address(a.send(&from, 8))),
        (
            true,
            with_address(DmaCommand {
                command: Command::Get,
                ..write
            }),
        ),
        (
            true,
            with_address(DmaCommand {
                header_kind: HeaderKind::Invalidate,
                header_data: 0x400,
                ..a.send(&from, 8)
            }),
        ),
        (
            true,
            vec![
                DmaCommand {
                    mode: BufferMode::List,
                    lkey: 1,
                    addressed: true,
                    slots: 2,
                    ..write
                }
                .encode(),
                address,
                sge,
            ],
        ),
        (
            true,
            vec![
                DmaCommand {
                    command: Command::FetchingAtomic,
                    addressed: true,
                    slots: 1,
                    ..write
                }
                .encode(),
                atomic,
                address,
            ],
        ),
        (true, vec![bind.encode()]),
        (
            true,
            vec![KeyCommand {
                command: Command::Invalidate,
                ..bind
            }
            .encode()],
        ),
        (false, vec![b.receive(&to, 64).encode()]),
        (
            false,
            vec![
                TargetCommand {
                    mode: BufferMode::List,
                    lkey: 1,
                    slots: 1,
                    ..b.receive(&to, 0)
                }
                .encode(),
                sge,
            ],
        ),
        (false, vec![b.region(&to).encode()]),
        (false, vec![TargetCommand::unlink(b.index, to.key).encode()]),
    ];
    // A step is a command's number, then three positions in it, each with the bits to flip there.
    for step in input.chunks_exact(7).take(48) {
        let (transmit, mut slots) = valid[usize::from(step[0]) % valid.len()].clone();
        for change in step[1..].chunks(2) {
            let (byte, count) = (usize::from(change[0]), slots.len());
            slots[byte / 64 % count][byte / 8 % 8] ^= u64::from(change[1]) << (byte % 8 * 8);
        }
        if transmit {
            bed.post(&a, &slots);
        } else {
            bed.push(1, b.tgq, &slots);
            bed.ring(job, 2 * b.index + 1);
        }
        bed.run(10 * MILLISECOND);
        if step[0] < 128
            && [a, b]
                .iter()
                .any(|qp| bed.state(qp) != PteState::ReadyToSend)
        {
            for qp in [a, b] {
                bed.modify(&qp, PteState::Reset, PteAttributes::default());
                bed.events(&qp);
            }
            bed.connect(&a, &b);
        }
    }
    assert!([from, to]
        .iter()
        .all(|mr| !bed.contents(mr, 64).starts_with(&SECRET[..8])));
    other_job.check();
}

/// Fuzzes the admin commands of a guest whose kernel is hostile too.
pub fn admin(input: &[u8]) {
    let mut other_job = OtherJob::start();
    let (a, b, from, to) = (
        other_job.0.a,
        other_job.0.b,
        other_job.0.from,
        other_job.0.to,
    );
    let bed = &mut other_job.0.bed;
    // The hostile guest is the sender's, so only the target's memory outside its region is safe.
    let private = bed.register_with(b.job, 0x333, 64, |create| create.detached = true);
    let (group, pte) = (a.job.index, a.index);
    let shared = bed.qp(a.job, Transport::Shared).index;
    let ring = contiguous(bed.guests[0].alloc(PAGE), SLOTS);
    /// Returns an admin request's opcode and encoded body.
    fn raw<R: Request>(request: R) -> (Opcode, Body) {
        (R::OPCODE, request.encode())
    }
    let valid = [
        raw(GroupCreate {
            group: 20,
            privileged: true,
        }),
        raw(GroupDestroy { group }),
        raw(DomainCreate {
            account: 0,
            domain: 20,
            group,
            vni: 42,
            ..Default::default()
        }),
        raw(DomainDestroy { domain: group }),
        raw(DomainRevoke { domain: group }),
        raw(MdCreate {
            replace: true,
            ..from.create
        }),
        raw(MdCreate {
            lkey: 20 << 8,
            wire_key: (9 << 16) | 42,
            ..from.create
        }),
        raw(MdDestroy { md: from.index() }),
        raw(EqCreate {
            eq: 20,
            group,
            ring,
            ..Default::default()
        }),
        raw(EqResize { eq: pte, ring }),
        raw(EqDestroy { eq: pte }),
        raw(PteCreate {
            pte: 20,
            domain: group,
            endpoint: 20,
            eq: pte,
            shared,
            transport: Transport::Ud,
            ..Default::default()
        }),
        raw(PteModify {
            pte,
            state: PteState::ReadyToSend,
            attributes: Qp::attributes(&b),
            ..Default::default()
        }),
        raw(PteDestroy { pte }),
        raw(SharedModify {
            pte: shared,
            resize: true,
            receives: 8,
            ring,
            ..Default::default()
        }),
        raw(Multicast {
            pte: 20,
            attach: true,
            mgid: [0xff; 16],
        }),
        raw(CmdqCreate {
            cmdq: 40,
            pte: 20,
            eq: pte,
            ring,
            ..Default::default()
        }),
        raw(CmdqDestroy { cmdq: 2 * pte }),
        raw(QueryCounters {
            addr: ring.table.root,
            count: 8,
            ..Default::default()
        }),
        raw(CounterSetCreate { set: 1 }),
        raw(CounterSetBind { pte, set: 1 }),
        raw(CounterSetDestroy { set: 1 }),
        raw(EqModerate {
            eq: pte,
            count: 2,
            period: 1500,
        }),
        raw(DeviceMemoryClear { first: 0, pages: 1 }),
        raw(FaultQuery { fault: 1 }),
        raw(FaultEnd {
            fault: 1,
            failed: false,
        }),
        raw(NqCreate {
            addr: ring.table.root,
            entries: 8,
            vector: 1,
        }),
    ];
    for step in input.chunks_exact(32) {
        let (opcode, body) = valid[usize::from(step[0]) % valid.len()];
        let mut bits = [0; 64];
        for change in step[2..].chunks(2) {
            bits[usize::from(change[0] % 64)] ^= change[1];
        }
        bed.submit(0, opcode as u8 ^ step[1], flip(body, &bits));
        bed.guests[0].set(a.txq + 4 * 64, a.write(&from, &to, 8).encode::<8>());
        bed.guests[0].set(a.txq + 64, 5u32);
        bed.ring(a.job, 2 * pte);
        bed.run(MILLISECOND);
    }
    assert_eq!(bed.contents(&private, 64), [0; 64]);
    assert!(bed.admin(1, QueryDevice {}).is_ok());
}

/// Fuzzes a page table's description and entries, with a transfer through it in each direction.
pub fn page_table(input: &[u8]) {
    let Some((head, entries)) = input.split_at_checked(48) else {
        return;
    };
    let mut other_job = OtherJob::start();
    let bed = &mut other_job.0.bed;
    let job = bed.job(0, 43);
    let (a, _) = bed.pair(job, job, Transport::Rc);
    let (mut mr, good) = (
        bed.describe(job, 5, 600 * PAGE),
        bed.register(job, 6, 4 * PAGE),
    );
    let mut body: Body = mr.create.encode();
    for (word, flipped) in body[2..6].iter_mut().zip(flip([0; 4], head)) {
        *word ^= flipped;
    }
    bed.submit(0, Opcode::MdCreate as u8, body);
    let (guest, root) = (&bed.guests[0], mr.create.table.root);
    let leaf = guest.get::<u64>(root) - 1;
    for (table, bits) in [root, leaf].into_iter().zip(entries.chunks(64)) {
        guest.set(table, flip::<8>(guest.get(table), bits));
    }
    let [offset, len] = flip([0, 3 * PAGE], &head[32..]);
    mr.create.base = body[2].wrapping_add(offset);
    bed.post(
        &a,
        &[
            a.write(&mr, &good, len as u32).encode(),
            a.write(&good, &mr, len as u32).encode(),
        ],
    );
    bed.run(0);
    // A table is its kernel's, which may point it anywhere in its own guest but in no other.
    assert_eq!(
        other_job.0.bed.contents(&other_job.0.to, SECRET.len()),
        SECRET
    );
}

/// Fuzzes the management packets that the switches and passive adapters of a ring receive.
pub fn mad(input: &[u8]) {
    const ATTRIBUTES: [u16; 15] = [
        0x01, 0x02, 0x10, 0x11, 0x12, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0x36, 0xff90,
    ];
    let topology = Topology::load("ring:3,hosts=2").unwrap();
    let mut bed = Bed::with_subnet(Subnet::new(topology, 3, true).unwrap());
    for step in input.chunks_exact(64) {
        let (class, endpoint) = [(0x81, 0), (0x01, 0), (0x04, 1)][usize::from(step[0] % 3)];
        let mut mad = [0; 256];
        mad[..4].copy_from_slice(&[1, class, 1, 1 + step[1] % 2]);
        let attribute = ATTRIBUTES[usize::from(step[1] / 2) % ATTRIBUTES.len()];
        mad[16..18].copy_from_slice(&attribute.to_be_bytes());
        if class == 0x81 {
            // Directed all the way: to the first switch, the next, or a passive adapter on that.
            (mad[6], mad[7]) = (1, 1 + step[0] / 3 % 3);
            mad[129..132].copy_from_slice(&[1, 3, 2]);
            mad[32..36].fill(0xff);
        }
        for change in step[4..].chunks(2) {
            mad[usize::from(change[0])] ^= change[1];
        }
        let packet = MadPacket {
            slid: u16::from(step[2] % 16),
            // The three passive adapters and the three switches have the LIDs from 4 on.
            dlid: match class {
                0x81 if step[2] < 240 => 0xffff,
                _ => 4 + u16::from(step[3] / 3 % 6),
            },
            sl: 0,
            pkey: 0xffff,
            source_qp: endpoint,
            dest_qp: endpoint,
            mad,
        };
        match packet.dlid {
            lid @ 4..=6 => (bed.fabric.subnet_mut()).receive(usize::from(lid) - 1, packet, bed.now),
            _ => bed.tell_switch(usize::from(step[3] % 3), packet),
        }
        bed.run(MILLISECOND);
    }
    assert!((0..3).all(|nic| bed.admin(nic, QueryDevice {}).is_ok()));
}

/// Fuzzes the packet decoder, and gives what it accepts to a job's requester and responder.
pub fn packet(input: &[u8]) {
    use Kind::*;
    const KINDS: [Kind; 10] = [
        Write,
        Send,
        ReadRequest,
        CompareSwap,
        FetchAdd,
        AtomicWrite,
        Flush,
        ReadResponse,
        Acknowledge,
        AtomicAcknowledge,
    ];
    // As it is, input seldom has the right checksums.
    let _ = wire::decode(input, Extension::default());
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let mut other_job = OtherJob::start();
    let bed = &mut other_job.0.bed;
    let (left, right) = (bed.job(0, 43), bed.job(1, 43));
    let (transport, service) = [
        (Transport::Ru, Service::Rc),
        (Transport::Rc, Service::Rc),
        (Transport::Uc, Service::Uc),
        (Transport::Ud, Service::Ud),
    ][usize::from(choice % 4)];
    let (a, b) = bed.pair(left, right, transport);
    let mr = bed.register(right, 0x333, 3 * PAGE);
    bed.push(1, b.tgq, &[b.receive(&mr, 3 * PAGE).encode(); 4]);
    // Requests of `b` stay unanswered, but for what the input says.
    bed.impair(0, |link| link.loss = 100.0);
    for request in [b.read(&mr, &mr, 8192), b.write(&mr, &mr, 8)] {
        bed.post(&b, &addressed(request, a.address()));
    }
    bed.run(0);

    for step in input.chunks_exact(16) {
        let kind = KINDS[usize::from(step[0]) % KINDS.len()];
        let has_data = matches!(kind, Write | Send | ReadResponse);
        let (first, last) = (!has_data || step[1] & 1 == 0, !has_data || step[1] & 2 == 0);
        let extension = Extension {
            vni: Some(43),
            match_bits: mr.key.match_bits(),
            mtu: Mtu::from_code(5 - step[2] % 5).unwrap(),
            unconnected: transport == Transport::Ru,
            connection: step[3].into(),
            implicit: step[1] & 4 != 0,
            oldest: step[1] & 8 == 0,
            ..Extension::default()
        };
        let grh = Grh {
            dgid: bed.gid(1),
            ..Grh::default()
        };
        let header = Header {
            dlid: 2,
            slid: 1,
            grh: (step[1] & 16 != 0).then_some(grh),
            service,
            kind,
            first,
            last,
            ack_request: true,
            pkey: 0xffff,
            dest_qp: b.endpoint(),
            psn: u32::from(step[4] % 8),
            source_qp: a.endpoint(),
            qkey: b.address().qkey,
            address: mr.create.base,
            length: if first && last { 8 } else { 4104 },
            extension,
            ..Header::default()
        };
        let len = if last {
            8 * usize::from(has_data)
        } else {
            4096
        };
        let mut bytes = wire::encode(&header, &vec![0x5a; len]).unwrap();
        bytes.truncate(bytes.len() - 6);
        for change in step[6..].chunks(2) {
            let at = usize::from(change[0]) % bytes.len();
            bytes[at] ^= change[1];
        }
        // The checksums are taken over a GRH if the packet claims one.
        bytes.resize(bytes.len().max(if bytes[1] & 3 == 3 { 60 } else { 0 }), 0);
        wire::append_checksums(&mut bytes);
        if let Ok(mut packet) = wire::decode(&bytes, extension) {
            if packet.header.service != Service::Ud {
                packet.header.source_qp = a.endpoint();
            }
            bed.fabric.deliver(1, &packet);
            bed.advance(u64::from(step[5] % 4) * MILLISECOND);
        }
    }
    bed.impair(0, |link| *link = Default::default());
    other_job.check();
}

/// Fuzzes the Portals commands that a user writes.
pub fn portals(input: &[u8]) {
    use cxi_sim::proto::portals::admin::{List, PortalOptions};
    use cxi_sim::proto::portals::command::*;

    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let mut bed = Bed::new(1);
    let options = PortalOptions::decode(&[u64::from(choice) * 0x101]).unwrap();
    let (mut own, mut other) = (bed.process_with(0, 42, 16, options), bed.process(0, 43));
    let (secret, entry) = (bed.write_pattern(&other, 0, 8, 1), other.entry());
    bed.target(&mut other, QueueOpcode::Append, entry);
    let dma = DmaCommand {
        eager_length: 8,
        ..own.dma(&own, 64)
    };
    let (ct, trigger, eq) = (own.index, own.index, own.index);
    let counter = CounterCommand {
        ct,
        trigger,
        eq,
        success: 1,
        ..Default::default()
    };
    let entries = [List::Priority, List::Overflow].map(|list| EntryCommand {
        list,
        ct,
        ..own.entry()
    });
    for part in input.chunks(65) {
        let (kind, bits) = (part[0] % 32, &part[1..]);
        let (queue, slot) = match kind {
            0..10 => (
                &mut own.tgq,
                portals::command(Family::Queue, 8 + kind / 2, &entries[usize::from(kind % 2)]),
            ),
            10..18 => (
                &mut own.txq,
                portals::command(Family::Counter, kind - 9, &counter),
            ),
            18..21 => (
                &mut own.txq,
                portals::command(Family::Immediate, [1, 4, 10][usize::from(kind - 18)], &dma),
            ),
            _ => (
                &mut own.txq,
                portals::command(Family::Dma, kind % 5 + 1, &dma),
            ),
        };
        bed.launch(0, queue, &[flip(slot, bits)]);
        bed.portals_events(&mut own);
    }
    assert_eq!(bed.words(&other, 0, 8), secret);
    assert!(!bed.words(&own, 0, 8).contains(&secret[0]));
    assert!(bed.portals_events(&mut other).is_empty());
}
