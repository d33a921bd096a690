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

use super::{clean::EventChains, send::SendQueue, CompletedWr, ReceiveQueue};
use crate::hw::{EventRing, Listener, Nic, Ring};
use crate::proto::{admin::Transport, event::Event, notify::NotificationKind};
use crate::rdma::{Arm, Completion, Completions, CqHandle, Poll, QpHandle, WrId};

/// A QP, and those of its queues that report to one CQ.
pub(super) struct AttachedQp {
    pub(super) qp: QpHandle,
    pub(super) transport: Transport,
    pub(super) sends: Option<Arc<SendQueue>>,
    pub(super) receives: Option<Arc<ReceiveQueue>>,
    /// The position of its latest event in the CQ's [`EventChains`].
    pub(super) last_event: Option<u64>,
}

impl AttachedQp {
    fn complete(&self, event: &Event) -> Option<CompletedWr> {
        match event {
            Event::Initiator(event) => self.sends.as_ref()?.complete(event),
            Event::Target(event) => self.receives.as_ref()?.complete(event, self.transport),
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
    qps: RBTree<u32, AttachedQp>,
    chains: EventChains,
    /// The QP that was last flushed in place of a dead device.
    flushing: u32,
}

impl State {
    /// Completes the request that an event names. Returns whether a correct device could give it.
    fn complete(&self, event: &Event, out: &mut Completions<'_>) -> bool {
        let Some(number) = endpoint(event) else {
            return true;
        };
        let attached = self.qps.get(&number);
        let Some((attached, completed)) = attached.zip(attached.and_then(|qp| qp.complete(event)))
        else {
            return false;
        };
        out.push(&attached.qp, completed.id, completed.completion);
        !completed.invalid_event
    }

    /// Completes requests in place of a dead device, from where the last call stopped.
    fn flush(&mut self, out: &mut Completions<'_>) {
        for numbers in [self.flushing..u32::MAX, 0..self.flushing] {
            let mut from = numbers.start;
            while let Some(cursor) = self.qps.cursor_lower_bound(&from) {
                let (&number, attached) = cursor.current();
                if out.is_full() || !numbers.contains(&number) {
                    break;
                }
                self.flushing = number;
                match attached.flush() {
                    Some((id, completion)) => out.push(&attached.qp, id, completion),
                    None => from = number + 1,
                }
            }
        }
    }

    /// Discards the unread events and the requests of a QP that the device has stopped.
    fn clean(&mut self, number: u32) -> Result {
        let Self {
            ring, qps, chains, ..
        } = self;
        let linked = chains.extend(ring, |event, position| {
            qps.get_mut(&endpoint(event)?)?.last_event.replace(position)
        });
        let attached = qps.get_mut(&number).ok_or(ENOENT)?;
        // Completing a receive gives an SRQ its place back.
        let erased = chains.erase(ring, attached.last_event.take(), |event| {
            if let Event::Target(_) = event {
                attached.complete(event);
            }
        });
        attached.sends.iter().for_each(|queue| queue.clear());
        attached.receives.iter().for_each(|queue| queue.clear());
        linked.and(erased)
    }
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
        let state = State {
            chains: EventChains::new(&ring)?,
            ring,
            qps: RBTree::new(),
            flushing: 0,
        };
        let this = pin_init!(Self {
            state <- new_spinlock_irq!(state),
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
    pub(super) fn attach(
        this: &Arc<Self>,
        number: u32,
        attached: AttachedQp,
    ) -> Result<QpAttachment> {
        let node = RBTreeNode::new(number, attached, GFP_KERNEL)?;
        let mut state = this.state.lock();
        if state.qps.get(&number).is_some() {
            return Err(EBUSY);
        }
        state.qps.insert(node);
        let cq = this.clone();
        Ok(QpAttachment { cq, number })
    }
}

impl Poll for KernelCq {
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        // If it was dead already, the ring now has the last of its events.
        let dead = self.nic.is_dead();
        let mut state = self.state.lock();
        for _ in 0..=state.ring.capacity() {
            if out.is_full() {
                return Ok(());
            }
            let Some(slot) = state.ring.peek()? else {
                break;
            };
            state.ring.advance()?;
            if !Event::decode(&slot).is_some_and(|event| state.complete(&event, out)) {
                // It may stand in place of a true event, which a consumer would wait for in vain.
                self.nic.report_corruption();
            }
        }
        if dead {
            state.flush(out);
        }
        Ok(())
    }

    fn arm(&self, arm: Arm) -> Result<bool> {
        let mut state = self.state.lock();
        self.armed.xchg(true, Full);
        state.ring.arm(arm == Arm::Solicited)?;
        let flushing = self.nic.is_dead() && !state.qps.values().all(AttachedQp::is_flushed);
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

    fn flush_requested(&self) {
        self.wake();
    }
}

/// A QP's place on a CQ. The device must have stopped the QP before this is dropped.
pub(super) struct QpAttachment {
    cq: Arc<KernelCq>,
    number: u32,
}

impl QpAttachment {
    /// Discards the unread events and the requests of a QP that the device has stopped.
    pub(super) fn clean(&self) {
        if self.cq.state.lock().clean(self.number).is_err() {
            self.cq.nic.report_corruption();
        }
    }
}

impl Drop for QpAttachment {
    fn drop(&mut self) {
        self.clean();
        // The queues are freed after the lock is released.
        let _node = self.cq.state.lock().qps.remove_node(&self.number);
    }
}
