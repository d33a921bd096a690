// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's CQ.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Full},
        Arc, SpinLockIrq,
    },
};

use super::{send::SendQueue, ReceiveQueue};
use crate::hw::{EventRing, Listener, Nic, Ring};
use crate::proto::{event::Event, notify::NotificationKind};
use crate::rdma::{Arm, Completion, Completions, CqHandle, Poll, QpHandle, WrId};

/// A QP, and those of its queues that report to one CQ.
pub(super) struct Reporter {
    pub(super) qp: QpHandle,
    pub(super) sends: Option<Arc<SendQueue>>,
    pub(super) receives: Option<Arc<ReceiveQueue>>,
}

impl Reporter {
    fn complete(&self, event: &Event) -> Option<(WrId, Completion)> {
        match event {
            Event::Initiator(event) => self.sends.as_ref()?.complete(event),
            Event::Target(event) => self.receives.as_ref()?.complete(event),
            Event::Null => None,
        }
    }

    fn flush(&self) -> Option<(WrId, Completion)> {
        let send = self.sends.as_ref().and_then(|queue| queue.flush());
        send.or_else(|| self.receives.as_ref()?.flush())
    }

    fn is_flushed(&self) -> bool {
        self.sends.as_ref().is_none_or(|queue| queue.is_empty())
            && self
                .receives
                .as_ref()
                .is_none_or(|queue| queue.is_flushed())
    }
}

/// Returns the number of the QP that an event is about.
fn endpoint(event: &Event) -> Option<u32> {
    match event {
        Event::Initiator(event) => Some(event.endpoint),
        Event::Target(event) => Some(event.endpoint),
        Event::Null => None,
    }
}

struct State {
    ring: EventRing,
    /// By QP number.
    reporters: RBTree<u32, Reporter>,
}

/// An event ring, and the QPs that its events may name.
#[pin_data]
pub(in crate::verbs) struct KernelCq {
    #[pin]
    state: SpinLockIrq<State>,
    /// The consumer waits to be told. One that polls by itself must never be.
    armed: Atomic<bool>,
    handle: CqHandle,
    nic: Arc<Nic>,
}

impl KernelCq {
    /// Makes a CQ of `entries` completions. It is the listener of the EQ that gets the ring.
    pub(in crate::verbs) fn new(
        nic: &Arc<Nic>,
        entries: u32,
        handle: CqHandle,
    ) -> Result<(Arc<Self>, Ring)> {
        let (ring, memory) = EventRing::new(nic, entries)?;
        let this = pin_init!(Self {
            state <- new_spinlock_irq!(State { ring, reporters: RBTree::new() }),
            armed: Atomic::new(false),
            handle,
            nic: nic.clone(),
        });
        Ok((Arc::pin_init(this, GFP_KERNEL)?, memory))
    }

    /// Calls the consumer, if it waits.
    fn wake(&self) {
        if self.armed.xchg(false, Full) {
            self.handle.completed();
        }
    }

    /// Takes events for QP `number` for as long as the result is kept.
    pub(super) fn attach(this: &Arc<Self>, number: u32, reporter: Reporter) -> Result<Attachment> {
        let node = RBTreeNode::new(number, reporter, GFP_KERNEL)?;
        let mut state = this.state.lock();
        if state.reporters.get(&number).is_some() {
            return Err(EBUSY);
        }
        state.reporters.insert(node);
        let cq = this.clone();
        Ok(Attachment { cq, number })
    }
}

impl Poll for KernelCq {
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        // If it was dead already, the ring now has the last of its events.
        let dead = self.nic.is_dead();
        let State { ring, reporters } = &mut *self.state.lock();
        for _ in 0..=ring.capacity() {
            if out.is_full() {
                return Ok(());
            }
            let Some(event) = ring.peek()? else {
                break;
            };
            ring.advance()?;
            let Some(number) = endpoint(&event) else {
                continue;
            };
            let reporter = reporters.get(&number);
            match reporter.and_then(|reporter| Some((reporter, reporter.complete(&event)?))) {
                Some((reporter, (id, completion))) => out.push(&reporter.qp, id, completion),
                // It may stand in place of a true event, which a consumer would wait for in vain.
                None => self.nic.report_corruption(),
            }
        }
        if dead {
            for reporter in reporters.values() {
                while !out.is_full() {
                    let Some((id, completion)) = reporter.flush() else {
                        break;
                    };
                    out.push(&reporter.qp, id, completion);
                }
            }
        }
        Ok(())
    }

    fn arm(&self, arm: Arm) -> Result<bool> {
        let mut state = self.state.lock();
        self.armed.xchg(true, Full);
        state.ring.arm(arm == Arm::Solicited)?;
        let flushing = self.nic.is_dead() && !state.reporters.values().all(Reporter::is_flushed);
        Ok(flushing || state.ring.peek()?.is_some())
    }
}

impl Listener for KernelCq {
    fn notify(&self, kind: NotificationKind) {
        match kind {
            NotificationKind::Completion => self.wake(),
            _ => self.handle.failed(),
        }
    }

    fn rung_in_vain(&self) {
        self.wake();
    }
}

/// A QP's place on a CQ. The device must have stopped the QP before this is dropped.
pub(super) struct Attachment {
    cq: Arc<KernelCq>,
    number: u32,
}

impl Attachment {
    /// Discards the unread events and the requests of a QP that the device has stopped.
    pub(super) fn clear(&self) {
        let State { ring, reporters } = &mut *self.cq.state.lock();
        let Some(reporter) = reporters.get(&self.number) else {
            return;
        };
        let scrubbed = ring.scrub(|event| {
            let stale = endpoint(event) == Some(self.number);
            if stale {
                // An SRQ gets the receive's place back.
                reporter.complete(event);
            }
            stale
        });
        if scrubbed.is_err() {
            self.cq.nic.report_corruption();
        }
        reporter.sends.iter().for_each(|queue| queue.clear());
        reporter.receives.iter().for_each(|queue| queue.clear());
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.clear();
        // The queues are freed after the lock is released.
        let _node = self.cq.state.lock().reporters.remove_node(&self.number);
    }
}
