// SPDX-License-Identifier: GPL-2.0

//! Notification queues, and the listeners that their entries are for.
//!
//! The device is not trusted: an entry is delivered only if its kind, index and cookie all agree
//! with a live object.

use kernel::{
    new_spinlock_irq,
    num::casts::u32_as_usize,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Full, Relaxed},
        barrier::{self, dma_mb, Read},
        Arc, SpinLockIrq,
    },
};

use super::{Function, Nic};
use crate::os::DmaMemory;
use crate::proto::notify::{self, Notification, NotificationKind};
use crate::proto::{admin::NqCreate, layout::Layout, regs::VECTORS};

const ENTRIES: u32 = 256;
const ENTRY_SIZE: usize = Notification::WORDS * size_of::<u64>();

/// Told of what happens to an event queue or a PTE.
pub(crate) trait Listener: Send + Sync {
    /// Runs with interrupts off, and never after the object's owner has been dropped.
    ///
    /// When the device dies, every event queue gets a last `Completion`.
    fn notify(&self, kind: NotificationKind);
}

/// What a notification is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Eq(u16),
    Pte(u16),
}

struct Entry {
    cookie: u32,
    listener: Arc<dyn Listener>,
}

/// One vector's queue. The device writes the entries and their count.
struct Queue {
    memory: DmaMemory,
    consumed: u32,
}

impl Queue {
    /// Passes on the entries that are there now, so the time taken is bounded.
    fn drain(&mut self, mut deliver: impl FnMut(Notification)) -> Result {
        let produced = self.memory.read32(notify::PRODUCED)?;
        if produced.wrapping_sub(self.consumed) > ENTRIES {
            return Err(EPROTO);
        }
        dma_mb(Read);
        while self.consumed != produced {
            let offset = notify::ENTRIES + u32_as_usize(self.consumed % ENTRIES) * ENTRY_SIZE;
            if let Some(notification) = Notification::decode(&[self.memory.read64(offset)?]) {
                deliver(notification);
            }
            self.consumed = self.consumed.wrapping_add(1);
        }
        dma_mb(barrier::Full);
        self.memory.write32(notify::CONSUMED, produced)
    }
}

#[pin_data]
pub(super) struct Notifications {
    queues: KVec<Pin<KBox<SpinLockIrq<Queue>>>>,
    /// Held while a listener is called.
    #[pin]
    listeners: SpinLockIrq<RBTree<Subject, Entry>>,
    cookies: Atomic<u32>,
    port_changed: Atomic<bool>,
    broken: Atomic<bool>,
}

impl Notifications {
    pub(super) fn new(function: &Function) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            queues: {
                let mut queues = KVec::new();
                for _ in 0..VECTORS {
                    let size = notify::ENTRIES + u32_as_usize(ENTRIES) * ENTRY_SIZE;
                    let queue = Queue { memory: function.allocate(size)?, consumed: 0 };
                    let queue = KBox::pin_init(new_spinlock_irq!(queue), GFP_KERNEL)?;
                    queues.push(queue, GFP_KERNEL)?;
                }
                queues
            },
            listeners <- new_spinlock_irq!(RBTree::new()),
            cookies: Atomic::new(0),
            port_changed: Atomic::new(false),
            broken: Atomic::new(false),
        })
    }

    /// Returns the commands that start the queues, from vector 0 on.
    pub(super) fn requests(&self) -> impl Iterator<Item = NqCreate> + '_ {
        (0..).zip(&self.queues).map(|(vector, queue)| NqCreate {
            addr: queue.lock().memory.address(),
            entries: ENTRIES,
            vector,
        })
    }

    pub(super) fn new_cookie(&self) -> u32 {
        self.cookies.fetch_add(1, Relaxed)
    }

    /// Delivers a vector's notifications. Returns whether [`Nic::follow_up`] has work.
    pub(super) fn drain(&self, vector: usize) -> bool {
        if let Some(queue) = self.queues.get(vector) {
            if queue.lock().drain(|entry| self.deliver(entry)).is_err() {
                self.broken.store(true, Relaxed);
            }
        }
        self.is_broken() || self.port_changed.load(Relaxed)
    }

    fn deliver(&self, notification: Notification) {
        let subject = match notification.kind {
            NotificationKind::Port => return self.port_changed.store(true, Relaxed),
            NotificationKind::Completion | NotificationKind::EqOverrun => Subject::Eq,
            _ => Subject::Pte,
        };
        let listeners = self.listeners.lock();
        let entry = listeners.get(&subject(notification.index));
        if let Some(entry) = entry.filter(|entry| entry.cookie == notification.cookie) {
            entry.listener.notify(notification.kind);
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    pub(super) fn take_port_change(&self) -> bool {
        self.port_changed.xchg(false, Full)
    }

    /// Gives every event queue a `Completion`, with interrupts on between them.
    pub(super) fn wake_event_queues(&self) {
        let mut next = Some(0);
        while let Some(from) = next {
            let listeners = self.listeners.lock();
            let cursor = listeners.cursor_lower_bound(&Subject::Eq(from));
            let Some((Subject::Eq(index), entry)) = cursor.as_ref().map(|at| at.current()) else {
                return;
            };
            entry.listener.notify(NotificationKind::Completion);
            next = index.checked_add(1);
        }
    }
}

/// Keeps a [`Listener`] informed. Once this is dropped, the listener is not called.
pub(super) struct Subscription {
    nic: Arc<Nic>,
    subject: Subject,
    /// What the device must quote.
    pub(super) cookie: u32,
}

impl Subscription {
    /// Subscribes to an object whose index the caller holds until this is dropped.
    pub(super) fn new(
        nic: &Arc<Nic>,
        subject: Subject,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let cookie = nic.notifications.new_cookie();
        let node = RBTreeNode::new(subject, Entry { cookie, listener }, GFP_KERNEL_ACCOUNT)?;
        nic.notifications.listeners.lock().insert(node);
        Ok(Self {
            nic: nic.clone(),
            subject,
            cookie,
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let listeners = &self.nic.notifications.listeners;
        // The listener is dropped after the lock.
        let _node = listeners.lock().remove_node(&self.subject);
    }
}
