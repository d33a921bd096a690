// SPDX-License-Identifier: GPL-2.0

//! Work that repeats until it is dropped.

use core::marker::PhantomPinned;

use kernel::{container_of, prelude::*, sync::LockClassKey, time::msecs_to_jiffies, types::Opaque};

use super::bindings;

/// What a [`Periodic`] runs.
pub(crate) trait Task: Send + Sync {
    /// Returns the time until the next run. It is asked at the start, and after each run.
    fn period_ms(&self) -> u32;

    /// Runs in process context, never concurrently with itself.
    fn run(&self);
}

/// Runs a task on a work queue, first one period after its creation.
///
/// # Invariants
///
/// `work` is initialized with [`Self::callback`], and is disabled before `task` is dropped.
#[pin_data(PinnedDrop)]
pub(crate) struct Periodic<T: Task> {
    #[pin]
    task: T,
    #[pin]
    work: Opaque<bindings::delayed_work>,
    #[pin]
    _pin: PhantomPinned,
}

// SAFETY: `T` is `Send`, and work can be cancelled from any thread.
unsafe impl<T: Task> Send for Periodic<T> {}
// SAFETY: `T` is `Sync`, and the work queue serializes all access to `work`.
unsafe impl<T: Task> Sync for Periodic<T> {}

impl<T: Task> Periodic<T> {
    /// Starts the task. Each kind of task needs a lock class of its own.
    pub(crate) fn new(
        task: impl PinInit<T, Error>,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self, Error>
    where
        T: 'static,
    {
        // SAFETY: The task borrows nothing.
        unsafe { Self::new_borrowing(task, class) }
    }

    /// As [`Self::new`], for a task that borrows.
    ///
    /// # Safety
    ///
    /// The result must be dropped, not forgotten, before what the task borrows ends.
    pub(crate) unsafe fn new_borrowing(
        task: impl PinInit<T, Error>,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            task <- task,
            // INVARIANT: The callback is set here, and `drop` disables the work.
            work <- Opaque::ffi_init(|work| {
                // SAFETY: `work` is valid for writing, and the class is static.
                unsafe { bindings::init_delayed_work(work, Some(Self::callback), class.as_ptr()) }
            }),
            _pin: PhantomPinned,
        })
        .pin_chain(|this| {
            this.schedule();
            Ok(())
        })
    }

    pub(crate) fn task(&self) -> &T {
        &self.task
    }

    /// Waits for a run that is under way. There is none after it.
    pub(crate) fn stop(&self) {
        // SAFETY: By the type's invariant the work is initialized.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }

    fn schedule(&self) {
        let delay = msecs_to_jiffies(self.task.period_ms());
        // SAFETY: By the type's invariant the work is initialized, and does not outlive `self`.
        unsafe { bindings::queue_delayed_work(self.work.get(), delay) };
    }

    /// # Safety
    ///
    /// `work` is that of a `Periodic<T>` which stays alive during the call.
    unsafe extern "C" fn callback(work: *mut bindings::work_struct) {
        // SAFETY: The caller guarantees that `work` lies in a live `Self`.
        let this = unsafe {
            let delayed = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(delayed), Self, work)
        };
        this.task.run();
        this.schedule();
    }
}

#[pinned_drop]
impl<T: Task> PinnedDrop for Periodic<T> {
    fn drop(self: Pin<&mut Self>) {
        self.stop();
    }
}
