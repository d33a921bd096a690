// SPDX-License-Identifier: GPL-2.0

//! Command queues, through which work is posted to a PTE, and the writer for those that the kernel
//! owns.

use kernel::{
    prelude::*,
    sync::{
        barrier::{dma_mb, Write},
        Arc,
    },
};

use super::index::{HwObject, Index, ObjectInfo};
use super::ring::RingBuffer;
use super::{Eq, Nic, Pte, Ring};
use crate::proto::admin::{CmdqCreate, CmdqDestroy, CmdqKind};
use crate::proto::regs::doorbell;
use crate::proto::ring::{self, cmdq, Slot};

/// A command queue on the device: a PTE's transmit queue (TXQ) or target queue (TGQ).
///
/// It must be dropped before its PTE and its event queue.
pub(crate) struct Cmdq {
    index: Index<u16>,
    group: u16,
    pub(super) ring: Ring,
}

impl Cmdq {
    /// Creates a command queue for `pte`. Only a TXQ has an event queue.
    pub(crate) fn create(pte: &Pte, kind: CmdqKind, eq: Option<&Eq>, ring: Ring) -> Result<Self> {
        let index = Index::new(pte.nic(), HwObject::Cmdq)?;
        let request = CmdqCreate {
            cmdq: index.value,
            pte: pte.index(),
            eq: eq.map_or(0, Eq::index),
            kind,
            ring: ring.descriptor(),
        };
        index.record(ObjectInfo::Cmdq(request))?;
        pte.nic().submit(&request)?;
        let group = pte.group();
        Ok(Self { index, group, ring })
    }

    /// Returns the number of the queue's doorbell within its resource group's doorbell page.
    pub(crate) fn bell(&self) -> u16 {
        doorbell::bell(self.index.value)
    }

    /// Returns the queue's doorbell, for the kernel to ring.
    pub(crate) fn doorbell(&self) -> Doorbell {
        Doorbell {
            nic: self.index.nic.clone(),
            group: self.group,
            bell: self.bell(),
        }
    }
}

impl Drop for Cmdq {
    fn drop(&mut self) {
        let cmdq = self.index.value;
        self.index.nic.destroy(&CmdqDestroy { cmdq });
    }
}

/// Tells the device that a command queue has new commands. A spurious ring does no harm.
pub(crate) struct Doorbell {
    nic: Arc<Nic>,
    group: u16,
    bell: u16,
}

impl Doorbell {
    /// Makes the device read the queue's write pointer. If the device is dead, arranges for the
    /// commands to be flushed instead. Works in any context.
    pub(crate) fn ring(&self) {
        if self.nic.is_dead() {
            return self.nic.request_flush();
        }
        // This fails only if the device has been removed, which the health check detects.
        let _ = self.nic.function.ring_doorbell(self.group, self.bell);
    }
}

/// The driver's writer of a command queue's ring. Nothing here sleeps but [`CommandRing::new`].
///
/// It does not check for room. Its owner counts the outstanding commands, so that the device's read
/// pointer need not be trusted.
pub(crate) struct CommandRing {
    slots: Arc<RingBuffer>,
    write: u32,
}

impl CommandRing {
    /// Allocates a ring for `capacity` slots of commands. Returns its writer, and the [`Ring`] to
    /// create the command queue with.
    pub(crate) fn new(nic: &Nic, capacity: u32) -> Result<(Self, Ring)> {
        // One slot stays free, to tell a full ring from an empty one.
        let count = capacity.max(1).saturating_add(cmdq::FIRST_SLOT + 1);
        let (slots, ring) = RingBuffer::new(nic, count)?;
        let write = cmdq::FIRST_SLOT;
        Ok((Self { slots, write }, ring))
    }

    /// Writes a command, which the device sees after [`Self::publish`].
    pub(crate) fn push(&mut self, command: &[Slot]) -> Result {
        for slot in command {
            self.slots.write(self.write, slot)?;
            self.write = ring::next(self.write, cmdq::FIRST_SLOT, self.slots.count());
        }
        Ok(())
    }

    /// Updates the write pointer, which makes the pushed commands visible to the device. The caller
    /// then rings the doorbell.
    pub(crate) fn publish(&self) -> Result {
        dma_mb(Write);
        self.slots.header()?.write32(cmdq::WR_PTR, self.write)?;
        dma_mb(Write);
        Ok(())
    }
}
