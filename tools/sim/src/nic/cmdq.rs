// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Command queues: creating them, and reading commands from their rings.

use super::admin::{require, AdminResult};
use super::requester::SendWindow;
use super::ring::{Ring, RingError};
use super::schedule::QueueState;
use super::txq::Txq;
use super::watch::NextCommand;
use super::Nic;
use crate::memory::{DmaFault, Memory};
use crate::proto::admin::{
    AdminStatus, CmdqCreate, CmdqDestroy, CmdqKind, Empty, RingMemory, TrafficClass, Transport,
};
use crate::proto::code::ReturnCode;
use crate::proto::layout::Layout;
use crate::proto::ring::cmdq::{FIRST_SLOT, RD_PTR, STATUS, WR_PTR};
use crate::proto::ring::{CommandStatus, Slot};

/// What the scheduler knows of a command queue. The queue's ring is kept in its PTE.
pub(super) struct CmdqContext {
    pub(super) pte: u16,
    pub(super) kind: CmdqKind,
    pub(super) group: u16,
    pub(super) class: TrafficClass,
    pub(super) state: QueueState,
}

/// A command's slots, copied out of guest memory so that they cannot change, and not yet decoded.
pub(super) struct RawCommand<'a> {
    pub(super) first: Slot,
    /// The words of its other slots.
    pub(super) rest: &'a [u64],
}

/// The NIC's side of the ring of a TXQ or TGQ: reads commands, and reports progress and rejections.
pub(super) struct CommandRing {
    pub(super) index: u16,
    ring: Ring,
    read: u32,
    /// The owner's write pointer when it was last looked at.
    write: u32,
    status: CommandStatus,
}

impl CommandRing {
    /// Checks the ring's memory, and initialises its read and write pointers there.
    pub(super) fn new(memory: &Memory, index: u16, ring: RingMemory) -> AdminResult<Self> {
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

    /// Copies out the next command, if there is one. `slots` returns its size from its first slot.
    /// The others go to `rest`.
    #[inline(always)]
    pub(super) fn fetch<'a>(
        &mut self,
        memory: &Memory,
        rest: &'a mut Vec<u64>,
        slots: impl FnOnce(&Slot) -> u32,
    ) -> Result<Option<RawCommand<'a>>, RingError> {
        if self.read == self.write {
            self.write = self.ring.pointer(memory, WR_PTR)?;
            if self.read == self.write {
                return Ok(None);
            }
        }
        let first = self.ring.read(memory, self.read)?;
        let slots = slots(&first);
        if slots > self.ring.distance(self.read, self.write) {
            return Err(RingError::BadPointer);
        }
        rest.clear();
        for _ in 1..slots {
            self.read = self.ring.next(self.read);
            rest.extend(self.ring.read(memory, self.read)?);
        }
        self.read = self.ring.next(self.read);
        Ok(Some(RawCommand { first, rest }))
    }

    /// Whether commands are known to be waiting, without another look at the ring.
    #[inline]
    pub(super) fn has_seen_more(&self) -> bool {
        self.read != self.write
    }

    /// Returns what the next fetch reads.
    #[inline]
    pub(super) fn next_command(&self, memory: &Memory) -> NextCommand {
        NextCommand {
            pointer: self.ring.header(WR_PTR),
            slot: self.ring.address(memory, self.read).unwrap_or_default(),
            seen: self.write,
        }
    }

    /// Returns the most commands that can be waiting.
    pub(super) fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    /// Records a rejected command, for the next [`Self::publish`].
    pub(super) fn reject(&mut self, command: u8, code: ReturnCode) {
        self.status.rejected = self.status.rejected.wrapping_add(1);
        (self.status.fail_command, self.status.return_code) = (command, code);
    }

    /// Writes the read pointer and the record of rejected commands to the ring's header.
    #[inline(always)]
    pub(super) fn publish(&self, memory: &Memory) -> Result<(), DmaFault> {
        const { assert!(RD_PTR == STATUS + 8) };
        let [status] = CommandStatus {
            rd_ptr: self.read as u16,
            ..self.status
        }
        .encode();
        memory.store_words(self.ring.header(STATUS), &[status, self.read.into()])
    }

    /// Discards all waiting commands. A broken ring is reported only when it is next used.
    pub(super) fn skip(&mut self, memory: &Memory) {
        self.write = self.ring.pointer(memory, WR_PTR).unwrap_or(self.write);
        self.read = self.write;
        let _ = self.publish(memory);
    }
}

impl Nic {
    /// Executes `CmdqCreate`: gives a PTE its TXQ or TGQ.
    pub(super) fn create_cmdq(&mut self, request: CmdqCreate) -> AdminResult {
        let CmdqCreate { cmdq, kind, eq, .. } = request;
        let connection = self.next_connection();
        let pte = self.ptes.lookup_mut(request.pte)?;
        let (group, class) = (pte.profile.group, pte.profile.class);
        require(pte.transport != Transport::XrcTarget, AdminStatus::Invalid)?;
        if kind == CmdqKind::Transmit {
            require(pte.transport != Transport::Shared, AdminStatus::Invalid)?;
            require(self.eqs.lookup(eq)?.group == group, AdminStatus::Denied)?;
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
            CmdqContext {
                pte: request.pte,
                kind,
                group,
                class,
                state: QueueState::Idle,
            },
        )?;
        match kind {
            CmdqKind::Transmit => {
                pte.txq = Some(Txq {
                    ring,
                    eq,
                    window: SendWindow::new(0, connection),
                    deficit: 0,
                    generated: Default::default(),
                });
                self.eqs.update(eq, |eq| eq.refcount += 1);
            }
            CmdqKind::Target => pte.tgq = Some(ring),
        }
        Ok(Empty {})
    }

    /// Executes `CmdqDestroy`, after the target commands that are waiting for the PTE.
    pub(super) fn destroy_cmdq(&mut self, request: CmdqDestroy) -> AdminResult {
        self.drain_tgq(self.cmdqs.lookup(request.cmdq)?.pte);
        let context = self.cmdqs.remove(request.cmdq, |_| false)?;
        self.unschedule(request.cmdq, context.state);
        let pte = self.ptes.lookup_mut(context.pte)?;
        if context.kind == CmdqKind::Target {
            pte.tgq = None;
        } else if let Some(eq) = pte.txq.take().map(|txq| txq.eq) {
            self.eqs.update(eq, |eq| eq.refcount -= 1);
        }
        Ok(Empty {})
    }
}
