// SPDX-License-Identifier: GPL-2.0

//! The module's work queues, for work that may outlast its device but not the module's code.
//!
//! Each user has a queue, so that one whose work is stuck delays no other's.

use core::ptr::NonNull;

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::atomic::{Acquire, Atomic, Full, Release},
    workqueue::Queue,
};

use super::{bindings, caller};

/// The most work of one user that runs at once.
const MAX_ACTIVE: u8 = 64;

/// A work queue. Dropping it waits for its work.
///
/// # Invariants
///
/// The pointer is from `alloc_workqueue`, and this owns it.
struct OwnedQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any task may use or destroy a work queue.
unsafe impl Send for OwnedQueue {}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant this owns the queue.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

kernel::sync::global_lock! {
    /// The queues by their users, while there is a [`Registration`].
    // SAFETY: `Registration::new` initialises it, and it is locked only after that.
    unsafe(uninit) static QUEUES: Mutex<Option<RBTree<u32, OwnedQueue>>> = None;
}
/// Set by the one call that initialises [`static@QUEUES`], before and after it does so.
static CLAIMED: Atomic<bool> = Atomic::new(false);
static INITIALISED: Atomic<bool> = Atomic::new(false);

/// Keeps the queues. Dropping it waits for all work. A module can make one, once.
pub(crate) struct Registration(());

impl Registration {
    /// Lets queues be created.
    pub(crate) fn new() -> Result<Self> {
        if CLAIMED.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: Only the first call gets here.
        unsafe { QUEUES.init() };
        *QUEUES.lock() = Some(RBTree::new());
        INITIALISED.store(true, Release);
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The work is waited for without the lock.
        let _queues = QUEUES.lock().take();
    }
}

/// The queue of one user. It lasts until the module is unloaded.
///
/// # Invariants
///
/// [`static@QUEUES`] is initialised.
pub(crate) struct UserQueue(u32);

impl UserQueue {
    /// Returns the queue of the current task's user, which it creates if there is none.
    pub(crate) fn of_caller() -> Result<Self> {
        if !INITIALISED.load(Acquire) {
            return Err(ENODEV);
        }
        let user = caller::user();
        let mut queues = QUEUES.lock();
        let queues = queues.as_mut().ok_or(ENODEV)?;
        if queues.get(&user).is_none() {
            let queue = NonNull::new(bindings::alloc_unbound_workqueue(user, MAX_ACTIVE));
            // INVARIANT: It was just allocated.
            let queue = OwnedQueue(queue.ok_or(ENOMEM)?);
            queues.try_create_and_insert(user, queue, GFP_KERNEL_ACCOUNT)?;
        }
        // INVARIANT: That was checked above.
        Ok(Self(user))
    }

    /// Runs `work` in a kernel thread, beside any other work.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) -> Result {
        let queues = QUEUES.lock();
        let queue = queues.as_ref().and_then(|queues| queues.get(&self.0));
        // SAFETY: By its invariant the queue is valid, and the lock keeps it so.
        let raw = unsafe { Queue::from_raw(queue.ok_or(ENODEV)?.0.as_ptr()) };
        Ok(raw.try_spawn(GFP_KERNEL_ACCOUNT, work)?)
    }
}
