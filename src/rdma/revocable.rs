// SPDX-License-Identifier: GPL-2.0

//! A pointer to a C object that can be revoked, so that an event never races with destruction.
//!
//! No lock is held while the pointer is in use, because a consumer's handler may call back into
//! the driver and raise another event. The kernel crate's `Revocable` would not do: its users may
//! not sleep, and revoking it waits for an RCU grace period even if it has no user.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Completion,
    },
};

const PUBLISHED: u32 = 1 << 31;
const REVOKED: u32 = 1 << 30;

// The values of `RevocablePtr::call`.
const IDLE: u32 = 0;
const RUNNING: u32 = 1;
const PENDING: u32 = 2;

/// Gives access to a C object between [`RevocablePtr::publish`] and [`RevocablePtr::revoke`].
///
/// # Invariants
///
/// `state` holds [`PUBLISHED`] or [`REVOKED`] or neither, plus the number of users. A user is added only
/// under `PUBLISHED`. `raw` is valid while `state` has `PUBLISHED` or a user.
#[pin_data]
pub(super) struct RevocablePtr<C> {
    raw: *mut C,
    state: Atomic<u32>,
    /// Whether [`RevocablePtr::access_serialized`] is making a call, and whether it must make another.
    call: Atomic<u32>,
    #[pin]
    unused: Completion,
}

// SAFETY: The core's objects may be used from any thread, and the state is atomic.
unsafe impl<C> Send for RevocablePtr<C> {}
// SAFETY: As above.
unsafe impl<C> Sync for RevocablePtr<C> {}

impl<C> RevocablePtr<C> {
    /// Creates a pointer that is not published yet.
    pub(super) fn new(raw: *mut C) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                raw,
                // INVARIANT: Not published, and no user.
                state: Atomic::new(0),
                call: Atomic::new(IDLE),
                unused <- Completion::new(),
            }),
            GFP_KERNEL_ACCOUNT,
        )
    }

    /// Allows access, unless it was published or revoked before.
    ///
    /// # Safety
    ///
    /// The object stays valid until [`Self::revoke`] has returned.
    pub(super) unsafe fn publish(&self) {
        let _ = self.state.cmpxchg(0, PUBLISHED, Release);
    }

    /// Ends access for good, and waits for those who have it.
    pub(super) fn revoke(&self) {
        let revoked = |state| Some((state & !PUBLISHED) | REVOKED);
        if self.update(revoked).is_some_and(|state| state != REVOKED) {
            self.unused.wait_for_completion();
        }
    }

    /// Calls `f` with the valid pointer, if it is published. Sleeps only if `f` does.
    pub(super) fn try_access<R>(&self, f: impl FnOnce(*mut C) -> R) -> Option<R> {
        self.update(|state| (state & PUBLISHED != 0).then(|| state + 1))?;
        let result = f(self.raw);
        if self.state.fetch_sub(1, Full) == REVOKED + 1 {
            self.unused.complete_all();
        }
        Some(result)
    }

    /// Like [`Self::try_access`], but one call at a time. Those who find a call under way return at
    /// once, and its maker calls `f` once more for them all, so all must pass the same `f`.
    pub(super) fn access_serialized(&self, f: impl Fn(*mut C)) {
        if self.call.xchg(PENDING, Full) != IDLE {
            return;
        }
        loop {
            self.call.xchg(RUNNING, Full);
            self.try_access(&f);
            if self.call.cmpxchg(RUNNING, IDLE, Full).is_ok() {
                return;
            }
        }
    }

    /// Atomically replaces the state with `f(state)`, unless that is `None`, and returns that.
    fn update(&self, f: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let mut old = self.state.load(Acquire);
        loop {
            let new = f(old)?;
            match self.state.cmpxchg(old, new, Full) {
                Ok(_) => return Some(new),
                Err(seen) => old = seen,
            }
        }
    }
}

#[kunit_tests(cxiverbs_rdma_revocable)]
mod tests {
    use core::cell::Cell;

    use kernel::time::{delay::fsleep, Delta};

    use super::*;

    /// Returns a published pointer.
    fn published() -> Result<Arc<RevocablePtr<()>>> {
        let pointer = RevocablePtr::new(core::ptr::dangling_mut())?;
        assert!(pointer.try_access(|_| ()).is_none());
        // SAFETY: A dangling pointer to `()` is always valid.
        unsafe { pointer.publish() };
        Ok(pointer)
    }

    #[test]
    fn gives_access_only_between_publishing_and_revoking() -> Result {
        let pointer = published()?;
        assert_eq!(
            pointer.try_access(|_| pointer.try_access(|_| 7)),
            Some(Some(7))
        );
        pointer.revoke();
        assert!(pointer.try_access(|_| ()).is_none());
        // SAFETY: As above.
        unsafe { pointer.publish() };
        assert!(pointer.try_access(|_| ()).is_none());
        pointer.revoke();
        Ok(())
    }

    #[test]
    fn calls_that_overlap_become_one_more() -> Result {
        let pointer = published()?;
        let (calls, overlaps) = (Cell::new(0), Cell::new(0));
        let interrupted = |_| {
            if calls.replace(calls.get() + 1) == 0 {
                pointer.access_serialized(|_| overlaps.set(1));
                pointer.access_serialized(|_| overlaps.set(2));
            }
        };
        pointer.access_serialized(interrupted);
        assert_eq!((calls.get(), overlaps.get()), (2, 0));
        pointer.access_serialized(interrupted);
        assert_eq!(calls.get(), 3);
        pointer.revoke();
        Ok(())
    }

    #[test]
    fn revoking_waits_for_a_user() -> Result {
        let (pointer, revoked) = (published()?, Arc::pin_init(Completion::new(), GFP_KERNEL)?);
        let returned = Arc::new(Atomic::new(false), GFP_KERNEL)?;
        let shared = (pointer.clone(), revoked.clone(), returned.clone());
        let early = pointer.try_access(|_| -> Result<bool> {
            kernel::workqueue::system_long().try_spawn(GFP_KERNEL, move || {
                shared.0.revoke();
                shared.2.store(true, Release);
                shared.1.complete_all();
            })?;
            while pointer.try_access(|_| ()).is_some() {
                fsleep(Delta::from_millis(1));
            }
            fsleep(Delta::from_millis(20));
            Ok(returned.load(Acquire))
        });
        assert_eq!(early, Some(Ok(false)));
        revoked.wait_for_completion();
        Ok(())
    }
}
