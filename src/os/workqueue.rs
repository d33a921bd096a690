// SPDX-License-Identifier: GPL-2.0

//! The module's work queue, for work that may outlast its device but not the module's code.

use core::ptr::NonNull;

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Release},
    workqueue::Queue,
};

use super::bindings;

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
    /// The queue, while there is a [`Registration`].
    // SAFETY: `Registration::new` initialises it, and it is locked only after that.
    unsafe(uninit) static QUEUE: Mutex<Option<OwnedQueue>> = None;
}
/// Set by the one call that initialises [`static@QUEUE`], before and after it does so.
static CLAIMED: Atomic<bool> = Atomic::new(false);
static INITIALISED: Atomic<bool> = Atomic::new(false);

/// Keeps the queue. Dropping it waits for all work. A module can make one, once.
pub(crate) struct Registration(());

impl Registration {
    /// Creates the queue.
    pub(crate) fn new() -> Result<Self> {
        if CLAIMED.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: Only the first call gets here.
        unsafe { QUEUE.init() };
        let queue = NonNull::new(bindings::alloc_unbound_workqueue()).ok_or(ENOMEM)?;
        // INVARIANT: It was just allocated.
        *QUEUE.lock() = Some(OwnedQueue(queue));
        INITIALISED.store(true, Release);
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The work is waited for without the lock.
        let _queue = QUEUE.lock().take();
    }
}

/// Runs `work` in a kernel thread, beside any other work.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result {
    if !INITIALISED.load(Acquire) {
        return Err(ENODEV);
    }
    let queue = QUEUE.lock();
    // SAFETY: By its invariant the queue is valid, and the lock keeps it so.
    let raw = unsafe { Queue::from_raw(queue.as_ref().ok_or(ENODEV)?.0.as_ptr()) };
    Ok(raw.try_spawn(GFP_KERNEL, work)?)
}
