// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! QPs: creating and connecting them, and the commands that they take.

use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{BufferMode, Command};
use cxi_sim::proto::command::{
    AddressSlot, AddressVector, AtomicOp, AtomicSlot, DmaCommand, ATOMIC_TYPE_U64,
};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::Access;
use cxi_sim::proto::ring::Slot;
use cxi_sim::proto::target::{DeviceBuffer, TargetCommand};

use super::{contiguous, Bed, Job, Mr};

const QKEY: u32 = 0x1234;

/// A QP of the test bed: a PTE and an EQ with this index, a TXQ with twice that and a TGQ with one
/// more, and the bus addresses of their rings.
#[derive(Clone, Copy)]
pub struct Qp {
    pub job: Job,
    pub index: u16,
    pub txq: u64,
    pub tgq: u64,
    pub eq: u64,
}

impl Qp {
    /// Returns its QP number.
    pub fn endpoint(&self) -> u32 {
        0x1000 + u32::from(self.index)
    }

    /// Returns the address by which peers reach it.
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

    /// Returns attributes for talking to `peer`, with about 8 ms of retries and no RNR retry.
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
            mtu: 5,
            initiator_depth: 16,
            responder_resources: 16,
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

    /// Returns a signaled RDMA WRITE of the first `len` bytes of `from` to `to`.
    pub fn write(&self, from: &Mr, to: &Mr, len: u32) -> DmaCommand {
        DmaCommand {
            rdma: true,
            match_bits: to.key.match_bits(),
            remote_offset: to.create.base,
            ..self.send(from, len)
        }
    }

    /// Returns a signaled RDMA READ of the first `len` bytes of `from` to `to`.
    pub fn read(&self, from: &Mr, to: &Mr, len: u32) -> DmaCommand {
        DmaCommand {
            command: Command::Get,
            ..self.write(to, from, len)
        }
    }

    /// Returns the slots of a fetch-and-add on the first word of `word`.
    pub fn add(&self, word: &Mr, result: &Mr, operand: u64) -> [Slot; 2] {
        let command = DmaCommand {
            command: Command::FetchingAtomic,
            ..self.write(result, word, 8)
        };
        let slot = AtomicSlot {
            op: AtomicOp::Sum,
            operand_type: ATOMIC_TYPE_U64,
            operand,
            ..Default::default()
        };
        [command.encode(), slot.encode()]
    }

    /// Returns the APPEND of a receive into the first `length` bytes of `mr`.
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

    /// Returns the APPEND that lets peers access `mr` through this QP.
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

impl Bed {
    /// Creates a QP in `Reset`, with its EQ and command queues.
    pub fn qp(&mut self, job: Job, transport: Transport) -> Qp {
        self.qp_with(job, transport, |_| {})
    }

    /// As `qp`, after `change` has edited the `PteCreate`.
    pub fn qp_with(
        &mut self,
        job: Job,
        transport: Transport,
        change: impl FnOnce(&mut PteCreate),
    ) -> Qp {
        let (nic, index) = (job.nic, self.next_index());
        let [txq, tgq, eq] = [(); 3].map(|()| self.guests[nic].alloc(u64::from(self.slots) * 64));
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
                ring: contiguous(eq, self.slots),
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
                        ring: contiguous(ring, self.slots),
                    },
                )
                .unwrap();
            }
        }
        qp
    }

    /// Sets a QP's state and attributes.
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

    /// Makes a QP ready to send to `peer`, after `change` has edited the command.
    pub fn configure(&mut self, qp: &Qp, peer: &Qp, change: impl FnOnce(&mut PteModify)) {
        let mut modify = PteModify {
            pte: qp.index,
            state: PteState::ReadyToSend,
            set_send_psn: true,
            set_receive_psn: true,
            attributes: Qp::attributes(peer),
            ..Default::default()
        };
        change(&mut modify);
        self.admin(qp.job.nic, modify).unwrap();
    }

    /// Connects two QPs to each other, and makes both ready to send.
    pub fn connect(&mut self, a: &Qp, b: &Qp) {
        self.modify(a, PteState::ReadyToSend, Qp::attributes(b));
        self.modify(b, PteState::ReadyToSend, Qp::attributes(a));
    }

    /// Creates a QP in each job, and connects the two.
    pub fn pair(&mut self, a: Job, b: Job, transport: Transport) -> (Qp, Qp) {
        let (a, b) = (self.qp(a, transport), self.qp(b, transport));
        self.connect(&a, &b);
        (a, b)
    }

    /// Queries a QP's state.
    pub fn state(&mut self, qp: &Qp) -> PteState {
        self.admin(qp.job.nic, PteQuery { pte: qp.index })
            .unwrap()
            .state
    }
}
