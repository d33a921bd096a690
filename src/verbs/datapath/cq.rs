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

/// A CQ's record of one QP: its handle, and those of its queues that complete on this CQ.
pub(super) struct AttachedQp {
    pub(super) qp: QpHandle,
    pub(super) transport: Transport,
    pub(super) sends: Option<Arc<SendQueue>>,
    pub(super) receives: Option<Arc<ReceiveQueue>>,
    /// The position of the QP's newest event that the CQ's [`EventChains`] have linked.
    pub(super) last_event: Option<u64>,
}

impl AttachedQp {
    /// Completes the send or receive that `event` names. Returns `None` if the QP has no such
    /// request.
    fn complete(&self, event: &Event) -> Option<CompletedWr> {
        match event {
            Event::Initiator(event) => self.sends.as_ref()?.complete(event),
            Event::Target(event) => self.receives.as_ref()?.complete(event, self.transport),
            Event::Null => None,
        }
    }

    /// Completes the QP's oldest send, or else its oldest receive, with a flush error.
    fn flush(&self) -> Option<(WrId, Completion)> {
        let send = self.sends.as_ref().and_then(|queue| queue.flush());
        send.or_else(|| self.receives.as_ref()?.flush())
    }

    /// Returns whether the QP has no request left for [`Self::flush`].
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

/// The part of a [`KernelCq`] that its lock protects, such as the ring and the attached QPs.
struct State {
    ring: EventRing,
    /// By QP number.
    qps: RBTree<u32, AttachedQp>,
    chains: EventChains,
    /// The number of the QP at which [`Self::flush`] continues.
    flushing: u32,
}

impl State {
    /// Consumes the next event, if there is one. Returns whether it was valid.
    fn consume(&mut self, out: &mut Completions<'_>) -> Result<Option<bool>> {
        let Some(slot) = self.ring.peek()? else {
            return Ok(None);
        };
        let erased = self.chains.is_next_erased(&self.ring)?;
        self.ring.advance()?;
        Ok(Some(
            erased || Event::decode(&slot).is_some_and(|event| self.complete(&event, out)),
        ))
    }

    /// Retires the request that `event` names, and adds its work completion to `out`. Returns false
    /// if the event is invalid.
    fn complete(&self, event: &Event, out: &mut Completions<'_>) -> bool {
        let attached = endpoint(event).and_then(|number| self.qps.get(&number));
        let Some((attached, completed)) = attached.zip(attached.and_then(|qp| qp.complete(event)))
        else {
            return false;
        };
        out.push(&attached.qp, completed.id, completed.completion);
        !completed.invalid_event
    }

    /// Fills `out` with flush errors for outstanding requests, once the device is dead. Continues
    /// with the QP at which the last call stopped.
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

    /// Discards the unpolled completions and outstanding requests of QP `number`, which the device
    /// has stopped.
    fn clean(&mut self, number: u32) -> Result {
        let Self {
            ring, qps, chains, ..
        } = self;
        let linked = chains.extend(ring, |event, position| {
            qps.get_mut(&endpoint(event)?)?.last_event.replace(position)
        });
        let attached = qps.get_mut(&number).ok_or(ENOENT)?;
        // A discarded receive must still be completed, to free its entry in an SRQ.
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

/// The data path of a kernel consumer's CQ, which turns the events in a ring into work completions.
#[pin_data]
pub(in crate::verbs) struct KernelCq {
    #[pin]
    state: SpinLockIrq<State>,
    /// The consumer has asked for a completion event. One that has not must not be called.
    armed: Atomic<bool>,
    handle: CqHandle,
    nic: Arc<Nic>,
}

impl KernelCq {
    /// Creates a CQ for `entries` completions. The caller creates an event queue with the returned
    /// ring, and makes the CQ its listener.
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

    /// Calls the consumer's completion handler if the CQ is armed, and disarms it.
    fn wake(&self) {
        if self.armed.xchg(false, Full) {
            self.handle.completed();
        }
    }

    /// Lets the CQ complete the requests of QP `number`, until the result is dropped.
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
        // Read this first: if the device is dead by now, all its events are in the ring, and what
        // is outstanding after them can be flushed.
        let dead = self.nic.is_dead();
        let mut state = self.state.lock();
        for _ in 0..=state.ring.capacity() {
            if out.is_full() {
                return Ok(());
            }
            let Some(valid) = state.consume(out)? else {
                break;
            };
            if !valid {
                // The invalid event may have replaced a real one, for which a consumer would wait
                // forever. Stopping the device flushes that request.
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

/// Keeps a QP attached to a [`KernelCq`]. Dropping it discards the QP's unpolled completions, so
/// the device must have stopped the QP by then.
pub(super) struct QpAttachment {
    cq: Arc<KernelCq>,
    number: u32,
}

impl QpAttachment {
    /// Discards the QP's unpolled completions and outstanding requests. The device must have
    /// stopped the QP.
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
