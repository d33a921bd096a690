// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Command queues: creating them, and reading commands from their rings.

use super::admin::{require, Outcome};
use super::ring::Ring;
use super::schedule::Place;
use super::txq::Txq;
use super::Nic;
use crate::memory::{Memory, Unmapped};
use crate::proto::admin::{
    AdminStatus, CmdqCreate, CmdqDestroy, CmdqKind, Empty, RingMemory, TrafficClass, Transport,
};
use crate::proto::code::ReturnCode;
use crate::proto::layout::Layout;
use crate::proto::ring::cmdq::{FIRST_SLOT, RD_PTR, STATUS, WR_PTR};
use crate::proto::ring::{CommandStatus, Slot, SLOT_WORDS};

/// What a command queue's index stands for. The queue itself is part of its PTE.
pub(super) struct Owner {
    pub(super) pte: u16,
    pub(super) kind: CmdqKind,
    pub(super) group: u16,
    pub(super) class: TrafficClass,
    pub(super) place: Place,
}

/// The private copy of a command.
pub(super) struct RawCommand {
    pub(super) first: Slot,
    /// The words of its other slots.
    pub(super) rest: Vec<u64>,
}

pub(super) struct CommandRing {
    pub(super) index: u16,
    ring: Ring,
    read: u32,
    /// The owner's write pointer when it was last looked at.
    write: u32,
    status: CommandStatus,
}

impl CommandRing {
    pub(super) fn new(memory: &Memory, index: u16, ring: RingMemory) -> Outcome<Self> {
        let ring = Ring::new(memory, ring, FIRST_SLOT)?;
        memory.store(ring.header(WR_PTR), FIRST_SLOT)?;
        let queue = Self {
            index,
            ring,
            read: FIRST_SLOT,
            write: FIRST_SLOT,
            status: CommandStatus::default(),
        };
        queue.publish(memory)?;
        Ok(queue)
    }

    /// Reads the next command, whose first slot tells `slots` how many it has.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        memory: &Memory,
        slots: impl FnOnce(&Slot) -> u32,
    ) -> Result<Option<RawCommand>, Unmapped> {
        if self.read == self.write {
            self.write = self.ring.pointer(memory, WR_PTR)?;
            if self.read == self.write {
                return Ok(None);
            }
        }
        let first = self.ring.read(memory, self.read)?;
        let slots = slots(&first);
        if slots > self.ring.distance(self.read, self.write) {
            return Err(Unmapped);
        }
        let mut rest = Vec::with_capacity((slots as usize - 1) * SLOT_WORDS);
        for _ in 1..slots {
            self.read = self.ring.next(self.read);
            rest.extend(self.ring.read(memory, self.read)?);
        }
        self.read = self.ring.next(self.read);
        Ok(Some(RawCommand { first, rest }))
    }

    /// Returns the most commands that can be waiting.
    pub(super) fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    /// Records that a command was refused.
    pub(super) fn reject(&mut self, command: u8, code: ReturnCode) {
        self.status.rejected = self.status.rejected.wrapping_add(1);
        (self.status.fail_command, self.status.return_code) = (command, code);
    }

    /// Tells the owner how far the device has read, and what it refused on the way.
    #[inline]
    pub(super) fn publish(&self, memory: &Memory) -> Result<(), Unmapped> {
        const { assert!(RD_PTR == STATUS + 8) };
        let [status] = CommandStatus {
            rd_ptr: self.read as u16,
            ..self.status
        }
        .encode();
        memory.store_words(self.ring.header(STATUS), &[status, self.read.into()])
    }

    /// Passes over whatever the ring holds. A broken ring is found out when it is next used.
    pub(super) fn skip(&mut self, memory: &Memory) {
        self.write = self.ring.pointer(memory, WR_PTR).unwrap_or(self.write);
        self.read = self.write;
        let _ = self.publish(memory);
    }
}

impl Nic {
    pub(super) fn create_cmdq(&mut self, request: CmdqCreate) -> Outcome {
        let CmdqCreate { cmdq, kind, eq, .. } = request;
        let pte = self.ptes.named_mut(request.pte)?;
        let (group, class) = (pte.profile.group, pte.profile.class);
        require(pte.transport != Transport::XrcTarget, AdminStatus::Invalid)?;
        if kind == CmdqKind::Transmit {
            require(pte.transport != Transport::Shared, AdminStatus::Invalid)?;
            require(self.eqs.named(eq)?.group == group, AdminStatus::Denied)?;
        }
        let taken = if kind == CmdqKind::Transmit {
            pte.txq.is_some()
        } else {
            pte.tgq.is_some()
        };
        require(
            !taken && self.cmdqs.get(cmdq).is_none(),
            AdminStatus::Exists,
        )?;

        let ring = CommandRing::new(&self.memory, cmdq, request.ring)?;
        self.cmdqs.insert(
            cmdq,
            Owner {
                pte: request.pte,
                kind,
                group,
                class,
                place: Place::Idle,
            },
        )?;
        match kind {
            CmdqKind::Transmit => {
                pte.txq = Some(Txq {
                    ring,
                    eq,
                    unfinished: None,
                    deficit: 0,
                });
                self.eqs.update(eq, |eq| eq.users += 1);
            }
            CmdqKind::Target => pte.tgq = Some(ring),
        }
        Ok(Empty {})
    }

    pub(super) fn destroy_cmdq(&mut self, request: CmdqDestroy) -> Outcome {
        self.take_in_all(self.cmdqs.named(request.cmdq)?.pte);
        let owner = self.cmdqs.remove(request.cmdq, |_| false)?;
        self.unschedule(request.cmdq, owner.place);
        let pte = self.ptes.named_mut(owner.pte)?;
        if owner.kind == CmdqKind::Target {
            pte.tgq = None;
        } else if let Some(txq) = pte.txq.take() {
            self.eqs.update(txq.eq, |eq| eq.users -= 1);
        }
        Ok(Empty {})
    }
}
