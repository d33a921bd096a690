// SPDX-License-Identifier: GPL-2.0

//! Work that repeats until it is dropped.

use core::marker::PhantomPinned;

use kernel::{
    device::{Bound, Device},
    devres::Devres,
    prelude::*,
    sync::LockClassKey,
    time::msecs_to_jiffies,
    types::Opaque,
};

use super::{
    bindings,
    callback::{callback, pointer_parameters},
};

/// What a [`Periodic`] runs.
pub(crate) trait Task: Send + Sync {
    /// Returns the time until the next run. It is asked at the start, and after each run.
    fn period_ms(&self) -> u32;

    /// Runs in process context, never concurrently with itself.
    fn run(&self);
}

/// Runs a task repeatedly on a work queue until it is dropped. The first run is after one period.
///
/// # Invariants
///
/// `work` is initialized with [`Self::run`], and is disabled before `task` is dropped.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct Periodic<T: Task> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    #[pin]
    task: T,
    #[pin]
    _pin: PhantomPinned,
}

// A `Periodic` starts with its `delayed_work`, and that with its `work_struct`.
static_assert!(core::mem::offset_of!(bindings::delayed_work, work) == 0);
pointer_parameters! {
    [T: Task] *mut bindings::work_struct => &Periodic<T>;
}

// SAFETY: `T` is `Send`, and work can be cancelled from any thread.
unsafe impl<T: Task> Send for Periodic<T> {}
// SAFETY: `T` is `Sync`, and the work queue serializes all access to `work`.
unsafe impl<T: Task> Sync for Periodic<T> {}

impl<T: Task> Periodic<T> {
    /// Starts the task, which ends when the result is dropped or `device` is unbound. Each kind of
    /// task needs a lock class of its own.
    pub(crate) fn new(
        device: &Device<Bound>,
        task: impl PinInit<T, Error>,
        class: Pin<&'static LockClassKey>,
    ) -> Result<Devres<Self>>
    where
        T: 'static,
    {
        // SAFETY: The task borrows nothing. Even if the result is forgotten, unbinding drops it.
        // As for all the kernel crate's managed resources, that comes before the module is unloaded.
        Devres::new(device, unsafe { Self::new_borrowing(task, class) })
    }

    /// Starts a task that may borrow, and that only dropping ends.
    ///
    /// # Safety
    ///
    /// The result must be dropped, not forgotten, before what the task borrows ends and before the
    /// module is unloaded.
    pub(super) unsafe fn new_borrowing(
        task: impl PinInit<T, Error>,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            task <- task,
            // INVARIANT: The callback is set here, and `drop` disables the work.
            work <- Opaque::ffi_init(|work| {
                // SAFETY: `work` is valid for writing, and the class is static. The work runs only
                // between `schedule` and `stop`, when it is the start of a valid `Self`.
                unsafe { bindings::init_delayed_work(work, callback(Self::run), class.as_ptr()) }
            }),
            _pin: PhantomPinned,
        })
        .pin_chain(|this| {
            this.schedule();
            Ok(())
        })
    }

    /// Returns the task that it runs.
    pub(super) fn task(&self) -> &T {
        &self.task
    }

    /// Stops the task for good, and waits for a run that is under way.
    pub(super) fn stop(&self) {
        // SAFETY: By the type's invariant the work is initialized.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }

    /// Queues the next run.
    fn schedule(&self) {
        let delay = msecs_to_jiffies(self.task.period_ms());
        // SAFETY: By the type's invariant the work is initialized, and does not outlive `self`.
        unsafe { bindings::queue_delayed_work(self.work.get(), delay) };
    }

    /// Runs the task once, and schedules its next run.
    fn run(&self) {
        self.task.run();
        self.schedule();
    }
}

#[pinned_drop]
impl<T: Task> PinnedDrop for Periodic<T> {
    fn drop(self: Pin<&mut Self>) {
        self.stop();
    }
}

#[kunit_tests(cxiverbs_os_periodic)]
mod tests {
    use kernel::{
        faux, static_lock_class,
        sync::{Arc, Completion},
    };

    use super::*;

    /// Signals its first run.
    struct Signal(Arc<Completion>);

    impl Task for Signal {
        fn period_ms(&self) -> u32 {
            1
        }

        fn run(&self) {
            self.0.complete_all();
        }
    }

    #[test]
    fn unbinding_ends_a_task_that_was_never_dropped() -> Result {
        let device = faux::Registration::new(c"cxiverbs-periodic-test", None)?;
        let ran = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let task = Ok(Signal(ran.clone()));
        let periodic = Periodic::new(device.as_ref().as_ref(), task, static_lock_class!())?;
        ran.wait_for_completion();
        drop(device);
        assert!(periodic.try_access().is_none());
        // The task's reference is gone.
        assert!(Arc::into_unique_or_drop(ran).is_some());
        Ok(())
    }
}
