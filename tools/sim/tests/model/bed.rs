// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A minimal driver for NICs whose guests are plain memory.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::Arc;

use cxi_sim::fabric::Fabric;
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{BufferMode, Command, ReturnCode, Status};
use cxi_sim::proto::command::{AddressSlot, AddressVector, DmaCommand};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::event::Event;
use cxi_sim::proto::key::{lkey, Key, Vni};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::{Access, Table};
use cxi_sim::proto::notify::{self, Notification, NotificationKind};
use cxi_sim::proto::regs::{self, doorbell};
use cxi_sim::proto::ring::{self, cmdq, eq, CommandStatus, Slot};
use cxi_sim::proto::target::{DeviceBuffer, TargetCommand};
use cxi_sim::switch::Switch;
use vm_memory::{ByteValued, Bytes, MmapRegion, VolatileMemory};

pub const RAM: u64 = 0x1_0000_0000;
pub const RAM_SIZE: u64 = 64 << 20;
pub const PAGE: u64 = 4096;
pub const MILLISECOND: u64 = 1_000_000;
pub const QKEY: u32 = 0x1234;
/// The slots of each of a QP's rings.
pub const SLOTS: u32 = 64;
pub const NQ_ENTRIES: u32 = 16;

/// What every NIC's driver has at the same address.
const ADMIN: u64 = RAM;
const NQ: u64 = RAM + PAGE;

pub struct Guest {
    ram: Arc<MmapRegion>,
    bar: Arc<MmapRegion>,
    pub interrupts: Arc<AtomicU32>,
    free: u64,
    tail: u32,
}

impl Guest {
    pub fn alloc(&mut self, len: u64) -> u64 {
        self.free += len.next_multiple_of(PAGE);
        self.free - len.next_multiple_of(PAGE)
    }

    pub fn get<T: ByteValued>(&self, addr: u64) -> T {
        self.ram
            .as_volatile_slice()
            .read_obj((addr - RAM) as usize)
            .unwrap()
    }

    pub fn set<T: ByteValued>(&self, addr: u64, value: T) {
        self.ram
            .as_volatile_slice()
            .write_obj(value, (addr - RAM) as usize)
            .unwrap();
    }

    pub fn doorbell_state(&self, group: u16) -> u32 {
        self.bar
            .as_volatile_slice()
            .read_obj(usize::from(group) * regs::PAGE_SIZE)
            .unwrap()
    }
}

/// A group with one domain. Both have this index.
#[derive(Clone, Copy, PartialEq)]
pub struct Job {
    pub nic: usize,
    pub index: u16,
    pub vni: Vni,
}

/// Registered memory. Its pages are in falling order, so that no two are contiguous.
#[derive(Clone, Copy)]
pub struct Mr {
    pub nic: usize,
    pub key: Key,
    pub create: MdCreate,
    first_page: u64,
}

impl Mr {
    pub fn index(&self) -> u32 {
        self.create.lkey >> 8
    }

    /// Returns the bus address of a byte, which may lie beside the region in the same page.
    pub fn address(&self, offset: i64) -> u64 {
        let byte = u64::from(self.create.table.offset).wrapping_add_signed(offset);
        self.first_page - byte / PAGE * PAGE + byte % PAGE
    }
}

/// A PTE and an EQ with this index, and command queues with twice that and one more.
#[derive(Clone, Copy)]
pub struct Qp {
    pub job: Job,
    pub index: u16,
    pub txq: u64,
    pub tgq: u64,
    pub eq: u64,
}

impl Qp {
    pub fn endpoint(&self) -> u32 {
        0x1000 + u32::from(self.index)
    }

    pub fn address(&self) -> AddressSlot {
        let av = AddressVector {
            dlid: self.job.nic as u16 + 1,
            ..Default::default()
        };
        AddressSlot {
            av,
            endpoint: self.endpoint(),
            qkey: QKEY,
            ..Default::default()
        }
    }

    /// Returns attributes for talking to `peer`, with about 8 ms of patience and no RNR retry.
    pub fn attributes(peer: &Qp) -> PteAttributes {
        let AddressSlot { av, endpoint, .. } = peer.address();
        PteAttributes {
            av,
            peer: endpoint,
            qkey: QKEY,
            access: Access::ALL,
            timeout: 10,
            retry_count: 1,
            min_rnr_timer: 12,
            ..Default::default()
        }
    }

    /// Returns a signaled SEND of the first `len` bytes of `mr`.
    pub fn send(&self, mr: &Mr, len: u32) -> DmaCommand {
        let (lkey, local_addr) = (mr.create.lkey, mr.create.base);
        DmaCommand {
            command: Command::Put,
            mode: BufferMode::Keyed,
            lkey,
            local_addr,
            request_len: len,
            eq: self.index,
            ..Default::default()
        }
    }

    pub fn write(&self, from: &Mr, to: &Mr, len: u32) -> DmaCommand {
        DmaCommand {
            rdma: true,
            match_bits: to.key.match_bits(),
            remote_offset: to.create.base,
            ..self.send(from, len)
        }
    }

    pub fn receive(&self, mr: &Mr, length: u64) -> TargetCommand {
        let buffer = DeviceBuffer {
            lkey64: 0,
            start: mr.create.base,
            length,
        };
        TargetCommand {
            mode: BufferMode::Keyed,
            lkey: mr.create.lkey,
            ..TargetCommand::receive(self.index, self.job.vni, buffer)
        }
    }

    pub fn region(&self, mr: &Mr) -> TargetCommand {
        let buffer = DeviceBuffer {
            lkey64: 0,
            start: mr.create.base,
            length: mr.create.length,
        };
        TargetCommand {
            mode: BufferMode::Keyed,
            lkey: mr.create.lkey,
            base: mr.create.base,
            event_comm_disable: true,
            ..TargetCommand::region(self.index, mr.key, self.job.vni, buffer)
        }
    }
}

pub fn contiguous(root: u64, slots: u32) -> RingMemory {
    RingMemory {
        table: Table {
            root,
            ..Default::default()
        },
        slots,
    }
}

pub struct Bed {
    pub fabric: Fabric,
    pub guests: Vec<Guest>,
    pub now: u64,
    last_index: u16,
}

impl Bed {
    pub fn new(nics: usize) -> Self {
        let region = |size| Arc::new(MmapRegion::new(size).unwrap());
        let guest = |_| Guest {
            ram: region(RAM_SIZE as usize),
            bar: region(regs::BAR2_SIZE),
            interrupts: Arc::default(),
            free: NQ + PAGE,
            tail: 0,
        };
        let guests: Vec<_> = (0..nics).map(guest).collect();
        let fabric = Fabric::new(
            Switch::new(nics, true),
            guests.iter().map(|guest| guest.bar.clone()).collect(),
        );
        let mut bed = Self {
            fabric,
            guests,
            now: 1,
            last_index: 0,
        };
        for nic in 0..nics {
            let interrupts = bed.guests[nic].interrupts.clone();
            bed.fabric.connect(
                nic,
                Box::new(move |_| _ = interrupts.fetch_add(1, Ordering::Relaxed)),
            );
            bed.fabric
                .memory(nic)
                .map(RAM, RAM_SIZE, bed.guests[nic].ram.clone(), 0, true)
                .unwrap();
            bed.fabric.set_bus_master(nic, true);
            for (register, value) in [
                (regs::ADMIN_BASE_HI, (ADMIN >> 32) as u32),
                (regs::ADMIN_ENTRIES, 1),
            ] {
                bed.fabric.write_register(nic, register, value, 0);
            }
            bed.admin(
                nic,
                NqCreate {
                    addr: NQ,
                    entries: NQ_ENTRIES,
                    vector: 0,
                },
            )
            .unwrap();
        }
        bed
    }

    pub fn next_index(&mut self) -> u16 {
        self.last_index += 1;
        self.last_index
    }

    pub fn submit(&mut self, nic: usize, opcode: u8, body: Body) {
        let guest = &mut self.guests[nic];
        guest.tail += 1;
        guest.set(
            ADMIN,
            RequestHeader {
                opcode,
                tag: guest.tail,
            }
            .encode::<1>(),
        );
        guest.set(ADMIN + 8, body);
        guest.set(ADMIN + 128, 0u64);
        self.fabric
            .write_register(nic, regs::ADMIN_TAIL, guest.tail, self.now);
    }

    /// Returns the status of the last admin command, if it has been answered under its own tag.
    pub fn reply(&self, nic: usize) -> Option<AdminStatus> {
        let guest = &self.guests[nic];
        ReplyHeader::decode(&[guest.get(ADMIN + 128)])
            .filter(|reply| reply.tag == guest.tail)
            .map(|reply| reply.status)
    }

    pub fn admin<R: Request>(&mut self, nic: usize, request: R) -> Result<R::Reply, AdminStatus> {
        self.submit(nic, R::OPCODE as u8, request.encode());
        match self.reply(nic).unwrap() {
            AdminStatus::Ok => {
                Ok(R::Reply::decode(&self.guests[nic].get::<Body>(ADMIN + 136)).unwrap())
            }
            status => Err(status),
        }
    }

    pub fn job(&mut self, nic: usize, vni: u16) -> Job {
        self.job_with(nic, vni, false, TrafficClass::BestEffort)
    }

    pub fn job_with(
        &mut self,
        nic: usize,
        vni: u16,
        privileged: bool,
        traffic_class: TrafficClass,
    ) -> Job {
        let index = self.next_index();
        self.admin(
            nic,
            GroupCreate {
                group: index,
                privileged,
            },
        )
        .unwrap();
        self.admin(
            nic,
            DomainCreate {
                domain: index,
                group: index,
                vni,
                traffic_class,
            },
        )
        .unwrap();
        Job {
            nic,
            index,
            vni: Vni::new(vni).unwrap(),
        }
    }

    /// Builds the page table of a region that starts 24 bytes into a page, without creating its MD.
    pub fn describe(&mut self, job: Job, key: u64, length: u64) -> Mr {
        let index = self.next_index();
        let guest = &mut self.guests[job.nic];
        let pages = (length + 24).div_ceil(PAGE);
        let first_page = guest.alloc(pages * PAGE) + (pages - 1) * PAGE;
        let mut entries: Vec<u64> = (0..pages).map(|page| first_page - page * PAGE).collect();
        let mut levels = 0;
        while levels == 0 || entries.len() > 1 {
            let tables = entries.chunks(512).map(|chunk| {
                let table = guest.alloc(PAGE);
                (0..)
                    .zip(chunk)
                    .for_each(|(slot, entry)| guest.set(table + slot * 8, entry | 1));
                table
            });
            entries = tables.collect();
            levels += 1;
        }
        let key = Key::new(key).unwrap();
        let create = MdCreate {
            lkey: lkey(index.into(), 0x5a),
            domain: job.index,
            access: Access::ALL,
            wire_key: key.bind(job.vni),
            base: 0x7f00_0000_0018,
            length,
            table: Table {
                root: entries[0],
                offset: 24,
                levels,
                page_shift: 12,
            },
            ..Default::default()
        };
        Mr {
            nic: job.nic,
            key,
            create,
            first_page,
        }
    }

    pub fn register(&mut self, job: Job, key: u64, length: u64) -> Mr {
        self.register_with(job, key, length, |_| {})
    }

    pub fn register_with(
        &mut self,
        job: Job,
        key: u64,
        length: u64,
        change: impl FnOnce(&mut MdCreate),
    ) -> Mr {
        let mut mr = self.describe(job, key, length);
        change(&mut mr.create);
        self.admin(job.nic, mr.create).unwrap();
        mr
    }

    pub fn fill(&self, mr: &Mr, bytes: &[u8]) {
        (0..)
            .zip(bytes)
            .for_each(|(offset, byte)| self.guests[mr.nic].set(mr.address(offset), *byte));
    }

    pub fn contents(&self, mr: &Mr, len: usize) -> Vec<u8> {
        (0..len as i64)
            .map(|offset| self.guests[mr.nic].get(mr.address(offset)))
            .collect()
    }

    pub fn qp(&mut self, job: Job, transport: Transport) -> Qp {
        self.qp_with(job, transport, |_| {})
    }

    pub fn qp_with(
        &mut self,
        job: Job,
        transport: Transport,
        change: impl FnOnce(&mut PteCreate),
    ) -> Qp {
        let (nic, index) = (job.nic, self.next_index());
        let [txq, tgq, eq] = [(); 3].map(|()| self.guests[nic].alloc(u64::from(SLOTS) * 64));
        let qp = Qp {
            job,
            index,
            txq,
            tgq,
            eq,
        };
        self.admin(
            nic,
            EqCreate {
                eq: index,
                group: job.index,
                cookie: 7,
                ring: contiguous(eq, SLOTS),
                vector: 0,
            },
        )
        .unwrap();
        let mut create = PteCreate {
            pte: index,
            domain: job.index,
            cookie: 7,
            endpoint: qp.endpoint(),
            transport,
            receives: 32,
            eq: index,
            ..Default::default()
        };
        change(&mut create);
        self.admin(nic, create).unwrap();
        for (kind, ring) in [(CmdqKind::Transmit, txq), (CmdqKind::Target, tgq)] {
            if transport != Transport::XrcTarget
                && (transport != Transport::Shared || kind == CmdqKind::Target)
            {
                self.admin(
                    nic,
                    CmdqCreate {
                        cmdq: 2 * index + kind as u16,
                        pte: index,
                        eq: index,
                        kind,
                        ring: contiguous(ring, SLOTS),
                    },
                )
                .unwrap();
            }
        }
        qp
    }

    pub fn modify(&mut self, qp: &Qp, state: PteState, attributes: PteAttributes) {
        self.admin(
            qp.job.nic,
            PteModify {
                pte: qp.index,
                state,
                attributes,
                ..Default::default()
            },
        )
        .unwrap();
    }

    pub fn connect(&mut self, a: &Qp, b: &Qp) {
        self.modify(a, PteState::ReadyToSend, Qp::attributes(b));
        self.modify(b, PteState::ReadyToSend, Qp::attributes(a));
    }

    pub fn pair(&mut self, a: Job, b: Job, transport: Transport) -> (Qp, Qp) {
        let (a, b) = (self.qp(a, transport), self.qp(b, transport));
        self.connect(&a, &b);
        (a, b)
    }

    pub fn state(&mut self, qp: &Qp) -> PteState {
        self.admin(qp.job.nic, PteQuery { pte: qp.index })
            .unwrap()
            .state
    }

    /// Writes slots to a command ring without ringing.
    pub fn push(&mut self, nic: usize, ring: u64, slots: &[Slot]) {
        let guest = &self.guests[nic];
        let mut write: u32 = guest.get(ring + cmdq::WR_PTR as u64);
        for slot in slots {
            guest.set(ring + u64::from(write) * 64, *slot);
            write = ring::next(write, cmdq::FIRST_SLOT, SLOTS);
        }
        guest.set(ring + cmdq::WR_PTR as u64, write);
    }

    /// Rings a command queue's bell in a job's page, and wakes the device if it has to be.
    pub fn ring(&mut self, job: Job, cmdq: u16) {
        let (guest, bell) = (&self.guests[job.nic], usize::from(doorbell::bell(cmdq)));
        for offset in [doorbell::BELL + bell, doorbell::SUMMARY + bell / 32] {
            guest
                .bar
                .as_volatile_slice()
                .write_obj(1u8, usize::from(job.index) * regs::PAGE_SIZE + offset)
                .unwrap();
        }
        if guest.doorbell_state(job.index) == doorbell::ASLEEP {
            self.fabric
                .write_register(job.nic, regs::WAKE, job.index.into(), self.now);
        }
    }

    pub fn post(&mut self, qp: &Qp, slots: &[Slot]) {
        self.push(qp.job.nic, qp.txq, slots);
        self.ring(qp.job, 2 * qp.index);
    }

    /// Runs a request to its end, and returns its status and return code.
    pub fn execute(&mut self, qp: &Qp, slots: &[Slot]) -> (Status, ReturnCode) {
        self.post(qp, slots);
        self.run(50 * MILLISECOND);
        match self.events(qp)[..] {
            [Event::Initiator(event)] => (event.status, event.return_code),
            ref events => panic!("not one completion: {events:?}"),
        }
    }

    /// Runs a target command, and returns the device's verdict.
    pub fn append(&mut self, qp: &Qp, command: TargetCommand) -> ReturnCode {
        let status =
            |bed: &Self| CommandStatus::decode(&[bed.guests[qp.job.nic].get(qp.tgq)]).unwrap();
        let before = status(self);
        self.push(qp.job.nic, qp.tgq, &[command.encode()]);
        self.ring(qp.job, 2 * qp.index + 1);
        self.run(0);
        let after = status(self);
        assert_ne!(after.rd_ptr, before.rd_ptr);
        if after.rejected == before.rejected {
            ReturnCode::Ok
        } else {
            after.return_code
        }
    }

    /// Does all the work that falls due in the next `time` nanoseconds, and stops the clock at the last.
    pub fn run(&mut self, time: u64) {
        let end = self.now + time;
        loop {
            while self.fabric.poll(self.now) {}
            match self.fabric.deadline().filter(|due| *due <= end) {
                Some(due) => self.now = self.now.max(due),
                None => return,
            }
        }
    }

    pub fn events(&mut self, qp: &Qp) -> Vec<Event> {
        let guest = &self.guests[qp.job.nic];
        let next = || {
            let read: u32 = guest.get(qp.eq + eq::RD_PTR as u64);
            let addr = qp.eq + u64::from(read) * 64;
            let slot = Some(guest.get::<Slot>(addr)).filter(|slot| Event::is_valid(slot[7]))?;
            guest.set(addr + 63, 0u8);
            guest.set(
                qp.eq + eq::RD_PTR as u64,
                ring::next(read, eq::FIRST_SLOT, SLOTS),
            );
            Some(Event::decode(&slot).unwrap())
        };
        std::iter::from_fn(next).collect()
    }

    pub fn statuses(&mut self, qp: &Qp) -> Vec<Status> {
        let status = |event| match event {
            Event::Initiator(event) => event.status,
            Event::Target(event) => event.status,
            Event::Null => panic!("the device wrote a null event"),
        };
        self.events(qp).into_iter().map(status).collect()
    }

    pub fn notifications(&mut self, nic: usize) -> Vec<(NotificationKind, u16)> {
        let guest = &self.guests[nic];
        let (consumed, produced): (u32, u32) =
            (guest.get(NQ + notify::CONSUMED as u64), guest.get(NQ));
        guest.set(NQ + notify::CONSUMED as u64, produced);
        let entry =
            |count| guest.get(NQ + notify::ENTRIES as u64 + u64::from(count % NQ_ENTRIES) * 8);
        let entries =
            (consumed..produced).map(|count| Notification::decode(&[entry(count)]).unwrap());
        entries
            .map(|entry| (entry.kind, entry.index))
            .filter(|entry| entry.0 != NotificationKind::Port)
            .collect()
    }

    pub fn counter(&self, nic: usize, counter: Counter) -> u64 {
        self.fabric.counters(nic)[counter as usize]
    }
}

/// Two connected QPs in VNI 42 on two NICs, each with a region.
pub struct Link {
    pub bed: Bed,
    pub a: Qp,
    pub b: Qp,
    pub from: Mr,
    pub to: Mr,
}

pub fn link(transport: Transport, len: u64) -> Link {
    let mut bed = Bed::new(2);
    let (left, right) = (bed.job(0, 42), bed.job(1, 42));
    let (a, b) = bed.pair(left, right, transport);
    let (from, to) = (
        bed.register(left, 0x111, len),
        bed.register(right, 0x222, len),
    );
    Link {
        bed,
        a,
        b,
        from,
        to,
    }
}

pub const DONE: (Status, ReturnCode) = (Status::Success, ReturnCode::Ok);

/// Returns the slots of a command for an unconnected or XRC queue.
pub fn addressed(command: DmaCommand, address: AddressSlot) -> [Slot; 2] {
    [
        DmaCommand {
            addressed: true,
            slots: 1,
            ..command
        }
        .encode(),
        address.encode(),
    ]
}
