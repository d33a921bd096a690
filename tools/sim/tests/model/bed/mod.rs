// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The test bed: a minimal driver for NICs whose guests are plain memory.

mod capture;
mod guest;
pub mod hosts;
mod mr;
pub mod portals;
mod qp;
mod rings;
mod topology;

use std::sync::atomic::Ordering;

use cxi_sim::fabric::{Change, Fabric};
use cxi_sim::link::{LinkSettings, PacketKind, ScriptedDrop};
use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{ReturnCode, Status};
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::key::Vni;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::port::PortCounters;
use cxi_sim::proto::regs;
use cxi_sim::subnet::{MadPacket, Subnet};

pub use guest::{Guest, PAGE};
use guest::{ADMIN, NQ, RAM, RAM_SIZE};
pub use mr::Mr;
pub use qp::{addressed, Qp};
pub use rings::{contiguous, SLOTS};
pub use topology::Flow;

pub const MILLISECOND: u64 = 1_000_000;
pub const NQ_ENTRIES: u32 = 16;
/// The status and return code of a request that succeeded.
pub const DONE: (Status, ReturnCode) = (Status::Success, ReturnCode::Ok);

/// A resource group with one domain in one VNI, as a job would have. Both have this index.
#[derive(Clone, Copy, PartialEq)]
pub struct Job {
    pub nic: usize,
    pub index: u16,
    pub vni: Vni,
}

/// The test bed: a fabric, a guest for each of its NICs, and a clock that the test advances.
pub struct Bed {
    /// The fabric or, of several hosts', the first one's.
    pub fabric: Fabric,
    pub hosts: hosts::Hosts,
    pub guests: Vec<Guest>,
    pub now: u64,
    /// The slots of each ring of its QPs. It may be changed until the first is created.
    pub slots: u32,
    last_index: u16,
}

impl Bed {
    /// Creates `nics` NICs with active ports, each with a guest and a running admin queue.
    pub fn new(nics: usize) -> Self {
        Self::with_subnet(Subnet::single_switch(nics, true))
    }

    /// Does the same for the NICs of a subnet.
    pub fn with_subnet(subnet: Subnet) -> Self {
        let mut bed = Self::without_drivers(subnet);
        (0..bed.guests.len()).for_each(|nic| bed.attach(nic));
        bed
    }

    /// Creates a subnet's NICs and their guests, which are not yet attached.
    fn without_drivers(subnet: Subnet) -> Self {
        let guests: Vec<_> = (0..subnet.nics()).map(|_| Guest::boot()).collect();
        let bars = guests.iter().map(|guest| guest.bar.clone());
        Self {
            fabric: Fabric::new(subnet, bars.collect()),
            hosts: hosts::Hosts::default(),
            guests,
            now: 1,
            slots: SLOTS,
            last_index: 0,
        }
    }

    /// Attaches a NIC's guest, and starts its queues.
    fn attach(&mut self, nic: usize) {
        let (interrupts, ram) = (
            self.guests[nic].interrupts.clone(),
            self.guests[nic].ram.clone(),
        );
        let fabric = self.fabric_of(nic);
        fabric.connect(
            nic,
            Box::new(move |_| _ = interrupts.fetch_add(1, Ordering::Relaxed)),
        );
        fabric.memory(nic).map(RAM, RAM_SIZE, ram, 0, true).unwrap();
        fabric.set_bus_master(nic, true);
        self.start(nic);
    }

    /// Writes to a NIC's BAR0.
    pub fn write_register(&mut self, nic: usize, register: usize, value: u32) {
        let now = self.now;
        (self.fabric_of(nic)).write_register(nic, register, value, now);
    }

    /// Starts the queues of a NIC that has been reset.
    pub fn start(&mut self, nic: usize) {
        self.guests[nic].tail = 0;
        for (register, value) in [
            (regs::ADMIN_BASE_HI, (ADMIN >> 32) as u32),
            (regs::ADMIN_ENTRIES, 1),
        ] {
            self.write_register(nic, register, value);
        }
        self.admin(
            nic,
            NqCreate {
                addr: NQ,
                entries: NQ_ENTRIES,
                vector: 0,
            },
        )
        .unwrap();
    }

    /// Returns an object index that the test has not used yet.
    pub fn next_index(&mut self) -> u16 {
        self.last_index += 1;
        self.last_index
    }

    /// Submits a raw admin command, without looking at its reply.
    pub fn submit(&mut self, nic: usize, opcode: u8, body: Body) {
        let tail = self.write_admin(nic, opcode, body);
        self.write_register(nic, regs::ADMIN_TAIL, tail);
    }

    /// Writes a raw admin command to the queue, and returns the tail that would submit it.
    pub fn write_admin(&mut self, nic: usize, opcode: u8, body: Body) -> u32 {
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
        guest.tail
    }

    /// Returns the status of the last admin command, if it has been answered under its own tag.
    pub fn reply(&self, nic: usize) -> Option<AdminStatus> {
        let guest = &self.guests[nic];
        ReplyHeader::decode(&[guest.get(ADMIN + 128)])
            .filter(|reply| reply.tag == guest.tail)
            .map(|reply| reply.status)
    }

    /// Executes an admin command, and returns its reply or its error.
    pub fn admin<R: Request>(&mut self, nic: usize, request: R) -> Result<R::Reply, AdminStatus> {
        self.submit(nic, R::OPCODE as u8, request.encode());
        match self.reply(nic).unwrap() {
            AdminStatus::Ok => {
                Ok(R::Reply::decode(&self.guests[nic].get::<Body>(ADMIN + 136)).unwrap())
            }
            status => Err(status),
        }
    }

    /// Creates an unprivileged, best-effort job in `vni`.
    pub fn job(&mut self, nic: usize, vni: u16) -> Job {
        self.job_with(nic, vni, false, TrafficClass::BestEffort)
    }

    /// Creates a job with the given privilege and traffic class.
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
                account: 0,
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

    /// Does all the work that falls due in the next `time` nanoseconds, and stops the clock at the
    /// last.
    pub fn run(&mut self, time: u64) {
        let end = self.now + time;
        loop {
            while self.fabric.poll(self.now) | self.poll_hosts() {}
            match self.deadline().filter(|due| *due <= end) {
                Some(due) => self.now = self.now.max(due),
                None => return,
            }
        }
    }

    /// Does all the work of the next `time` nanoseconds, and moves the clock to their end.
    pub fn advance(&mut self, time: u64) {
        let end = self.now + time;
        self.run(time);
        self.now = end;
    }

    /// Returns the first GID of a NIC's port.
    pub fn gid(&self, nic: usize) -> [u8; 16] {
        let port = self.fabric.subnet().port(nic);
        ((u128::from(port.info.gid_prefix) << 64) | u128::from(port.guids[0])).to_be_bytes()
    }

    /// Changes the settings of a port's link. A NIC's number is its port's id.
    pub fn impair(&mut self, nic: usize, change: impl FnOnce(&mut LinkSettings)) {
        let mut settings = self.fabric.link(nic).settings();
        change(&mut settings);
        self.fabric.set_time(self.now);
        self.fabric.apply(Change::Set(nic, settings));
    }

    /// Makes the link of NIC 1 lose the `nth` packet of a kind.
    pub fn lose(&mut self, kind: PacketKind, nth: u32) {
        let drop = ScriptedDrop { kind, nth };
        assert_eq!(
            self.fabric.change_link(1, |link| link.add_drop(drop)),
            Some(true)
        );
    }

    /// Returns the counters of the port at the other end of a NIC's link.
    pub fn peer_counters(&self, nic: usize) -> PortCounters {
        let subnet = self.fabric.subnet();
        subnet.port(subnet.peer(nic).unwrap()).counters
    }

    /// Gives a MAD to the switch at the other end of a NIC's link, as if the NIC had sent it.
    pub fn tell_switch(&mut self, nic: usize, packet: MadPacket) {
        let subnet = self.fabric.subnet_mut();
        subnet.receive(subnet.peer(nic).unwrap(), packet, self.now);
    }

    /// Reads one of a NIC's counters.
    pub fn counter(&self, nic: usize, counter: Counter) -> u64 {
        self.fabric_at(self.host_of(nic)).counters(nic)[counter as usize]
    }
}

/// A test bed with two connected QPs in VNI 42 on two NICs, each with a region.
pub struct Link {
    pub bed: Bed,
    pub a: Qp,
    pub b: Qp,
    pub from: Mr,
    pub to: Mr,
}

/// Creates a [`Link`] whose regions have `len` bytes.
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
