// SPDX-License-Identifier: GPL-2.0

//! Notification queues, which tell the driver why an interrupt was raised.
//!
//! Each interrupt vector has a queue. An entry names an event queue or a PTE, and is delivered to
//! that object's [`Listener`].
//!
//! The device is not trusted: an entry is delivered only if its index and cookie agree with a live
//! object, and its kind is something that can happen to that object. The *cookie* is a number that
//! the driver gives each object, to tell it from earlier ones with the same index.

use kernel::{
    new_spinlock_irq,
    num::casts::u32_as_usize,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        barrier::{dma_mb, Full, Read},
        Arc, SpinLockIrq,
    },
};

use super::{Nic, PciFunction};
use crate::os::{self, DmaMemory};
use crate::proto::admin::{NqCreate, Transport};
use crate::proto::notify::{self, Notification, NotificationKind};
use crate::proto::{layout::Layout, regs::VECTORS};

/// The vector of everything but completions. Its queue is read in process context.
pub(super) const EVENT_VECTOR: usize = 0;

const ENTRIES: u32 = 256;
const ENTRY_SIZE: usize = Notification::WORDS * size_of::<u64>();

/// Callbacks for the notifications of one event queue or PTE.
pub(crate) trait Listener: Send + Sync {
    /// Handles a notification about the object.
    ///
    /// An event queue's listener runs with interrupts off. A PTE's runs in process context, where
    /// it may sleep, and can still be running when the PTE's owner has been dropped.
    ///
    /// When the device dies, every event queue of verbs gets a last `Completion`.
    fn notify(&self, kind: NotificationKind);

    /// Tells an event queue's listener that the kernel has posted to some queue of a dead device,
    /// so that polling may now find flushed requests.
    ///
    /// The health check calls this. The code that posts cannot, since it may hold locks that its
    /// completion handler takes.
    fn flush_requested(&self) {}
}

/// The event queue or PTE that a notification is about, by its index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ObjectId {
    Eq(u16),
    Pte(u16),
    PortalsEq(u16),
}

/// An object's listener, with what is needed to validate notifications for it.
struct Subscriber {
    cookie: u32,
    /// A PTE's transport, and whether a shared PTE supplies its receives.
    pte: Option<(Transport, bool)>,
    listener: Arc<dyn Listener>,
}

/// The notification queue of one interrupt vector. The device writes the entries and their count,
/// and the driver writes how many it has consumed.
struct NotificationQueue {
    memory: DmaMemory,
    consumed: u32,
}

impl NotificationQueue {
    /// Consumes the next entry, if there is one. Fails if the device's count is out of range.
    fn pop(&mut self) -> Result<Option<u64>> {
        let produced = self.memory.read32(notify::PRODUCED)?;
        match produced.wrapping_sub(self.consumed) {
            0 => return Ok(None),
            1..=ENTRIES => dma_mb(Read),
            _ => return Err(EPROTO),
        }
        let offset = notify::ENTRIES + u32_as_usize(self.consumed % ENTRIES) * ENTRY_SIZE;
        let entry = self.memory.read64(offset)?;
        self.consumed = self.consumed.wrapping_add(1);
        dma_mb(Full);
        self.memory.write32(notify::CONSUMED, self.consumed)?;
        Ok(Some(entry))
    }
}

/// An interrupt vector's notification queue, and the listeners of the objects that use the vector.
#[pin_data]
struct Vector {
    #[pin]
    queue: SpinLockIrq<NotificationQueue>,
    /// Held while an event queue's listener is called. Those of other vectors run meanwhile.
    #[pin]
    listeners: SpinLockIrq<RBTree<ObjectId, Subscriber>>,
}

impl Vector {
    /// Allocates an empty notification queue, with no listeners.
    fn new(function: &PciFunction) -> impl PinInit<Self, Error> + '_ {
        let size = notify::ENTRIES + u32_as_usize(ENTRIES) * ENTRY_SIZE;
        try_pin_init!(Self {
            queue <- new_spinlock_irq!(NotificationQueue {
                memory: function.allocate(size)?,
                consumed: 0,
            }),
            listeners <- new_spinlock_irq!(RBTree::new()),
        })
    }

    /// Calls the listener of `object`, unless the cookie is stale or `kind` cannot happen to it.
    fn deliver(&self, object: ObjectId, cookie: u32, kind: NotificationKind) {
        let listeners = self.listeners.lock();
        let Some(entry) = listeners
            .get(&object)
            .filter(|entry| entry.cookie == cookie)
        else {
            return;
        };
        let Some((transport, uses_shared_pte)) = entry.pte else {
            return entry.listener.notify(kind);
        };
        if !kind.can_happen_to(transport, uses_shared_pte) {
            return;
        }
        let listener = entry.listener.clone();
        drop(listeners);
        listener.notify(kind);
    }

    /// Calls `f` with the listener of each of its event queues, with interrupts on between the calls.
    fn for_each_eq_listener(&self, f: impl Fn(&dyn Listener)) {
        let mut next = Some(0);
        while let Some(from) = next {
            let listeners = self.listeners.lock();
            let cursor = listeners.cursor_lower_bound(&ObjectId::Eq(from));
            let Some((ObjectId::Eq(index), entry)) = cursor.as_ref().map(|at| at.current()) else {
                return;
            };
            f(&*entry.listener);
            next = index.checked_add(1);
        }
    }
}

/// A NIC's notification queues, and the listeners that their entries are delivered to.
pub(super) struct Notifications {
    vectors: KVec<Pin<KBox<Vector>>>,
    /// The next cookie.
    cookies: Atomic<u32>,
}

impl Notifications {
    /// Allocates a notification queue for each vector. The device does not know of them yet.
    pub(super) fn new(function: &PciFunction) -> Result<Self> {
        let mut vectors = KVec::new();
        for _ in 0..VECTORS {
            vectors.push(
                KBox::pin_init(Vector::new(function), GFP_KERNEL)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self {
            vectors,
            // QP numbers are derived from cookies. A random start keeps them from repeating those
            // that peers still know from before a reset.
            cookies: Atomic::new(os::random() as u32),
        })
    }

    /// Returns the admin commands that create the queues on the device, from vector 0 on.
    pub(super) fn create_commands(&self) -> impl Iterator<Item = NqCreate> + '_ {
        (0..).zip(&self.vectors).map(|(vector, it)| NqCreate {
            addr: it.queue.lock().memory.address(),
            entries: ENTRIES,
            vector,
        })
    }

    /// Returns a number that no recently created object has.
    pub(super) fn new_cookie(&self) -> u32 {
        self.cookies.fetch_add(1, Relaxed)
    }

    /// Returns the vector of that number, or `EINVAL` if there is none.
    fn vector(&self, number: usize) -> Result<&Vector> {
        self.vectors.get(number).map(|it| &**it).ok_or(EINVAL)
    }

    /// Calls `f` with the listener of every event queue, with interrupts on between the calls.
    pub(super) fn for_each_eq_listener(&self, f: impl Fn(&dyn Listener)) {
        for vector in &self.vectors {
            vector.for_each_eq_listener(&f);
        }
    }
}

impl Nic {
    /// Reads a vector's notification queue and delivers its entries. Sleeps only for
    /// [`EVENT_VECTOR`].
    pub(super) fn process_notifications(&self, vector: usize) {
        let Ok(Vector { queue, .. }) = self.notifications.vector(vector) else {
            return;
        };
        // The loop is bounded. An entry that arrives meanwhile raises another interrupt.
        for _ in 0..ENTRIES {
            let entry = queue.lock().pop();
            match entry {
                Ok(Some(entry)) => self.dispatch(vector, entry),
                Ok(None) => return,
                Err(_) => return self.report_corruption(),
            }
        }
    }

    /// Decodes one entry and passes it to its listener. Ignores an entry that is malformed or on
    /// the wrong vector.
    fn dispatch(&self, vector: usize, entry: u64) {
        let Some(Notification {
            kind,
            index,
            cookie,
        }) = Notification::decode(&[entry])
        else {
            return;
        };
        let object = match kind {
            NotificationKind::Completion | NotificationKind::EqOverrun => ObjectId::Eq(index),
            NotificationKind::PortalsEvent | NotificationKind::PortalsStatus => {
                ObjectId::PortalsEq(index)
            }
            _ if vector != EVENT_VECTOR => return,
            NotificationKind::Port => return self.report_port_change(),
            NotificationKind::PageFault => return self.report_fault(cookie),
            _ => ObjectId::Pte(index),
        };
        // An event queue's failure comes on the event vector, whichever has its completions.
        let owners = match object {
            ObjectId::Eq(_) | ObjectId::PortalsEq(_) if vector == EVENT_VECTOR => 0..VECTORS,
            _ => vector..vector + 1,
        };
        for owner in self.notifications.vectors.get(owners).unwrap_or_default() {
            owner.deliver(object, cookie, kind);
        }
    }
}

/// Keeps a [`Listener`] subscribed to an event queue or a PTE until this is dropped.
pub(super) struct Subscription {
    nic: Arc<Nic>,
    vector: usize,
    object: ObjectId,
    /// The number that the device must include in each notification about the object.
    pub(super) cookie: u32,
}

impl Subscription {
    /// Subscribes `listener` to the notifications of an event queue, whose index the caller holds
    /// until this is dropped. Its completions come on the interrupt `vector`.
    pub(super) fn eq(
        nic: &Arc<Nic>,
        index: u16,
        vector: u8,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        Self::new(nic, vector.into(), ObjectId::Eq(index), None, listener)
    }

    /// Like [`Self::eq`], for a Portals event queue.
    pub(super) fn portals_eq(
        nic: &Arc<Nic>,
        index: u16,
        vector: u8,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        Self::new(
            nic,
            vector.into(),
            ObjectId::PortalsEq(index),
            None,
            listener,
        )
    }

    /// Subscribes `listener` to a PTE's notifications. `transport` and `uses_shared_pte` decide
    /// which are valid for it.
    pub(super) fn pte(
        nic: &Arc<Nic>,
        index: u16,
        transport: Transport,
        uses_shared_pte: bool,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        Self::new(
            nic,
            EVENT_VECTOR,
            ObjectId::Pte(index),
            Some((transport, uses_shared_pte)),
            listener,
        )
    }

    /// Chooses a cookie for `object`, and registers `listener` for its notifications.
    fn new(
        nic: &Arc<Nic>,
        vector: usize,
        object: ObjectId,
        pte: Option<(Transport, bool)>,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let cookie = nic.notifications.new_cookie();
        let entry = Subscriber {
            cookie,
            pte,
            listener,
        };
        let node = RBTreeNode::new(object, entry, GFP_KERNEL_ACCOUNT)?;
        nic.notifications
            .vector(vector)?
            .listeners
            .lock()
            .insert(node);
        Ok(Self {
            nic: nic.clone(),
            vector,
            object,
            cookie,
        })
    }

    /// Delivers a notification that the device would have sent if it were not dead.
    pub(super) fn raise(&self, kind: NotificationKind) {
        if let Ok(vector) = self.nic.notifications.vector(self.vector) {
            vector.deliver(self.object, self.cookie, kind);
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Ok(vector) = self.nic.notifications.vector(self.vector) {
            // The listener is dropped after the lock.
            let _node = vector.listeners.lock().remove_node(&self.object);
        }
    }
}
