// SPDX-License-Identifier: GPL-2.0

//! A pointer to a C object that can be withdrawn, so that an event never races with destruction.
//!
//! No lock is held while the pointer is in use, because a consumer's handler may call back into
//! the driver and raise another event. Unlike RCU, closing a gate that nobody is in costs nothing.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc, Completion,
    },
};

const OPEN: u32 = 1 << 31;
const CLOSED: u32 = 1 << 30;

// The values of `Gate::turn`.
const IDLE: u32 = 0;
const RUNNING: u32 = 1;
const WANTED: u32 = 2;

/// Gives access to a C object between [`Gate::open`] and [`Gate::close`].
///
/// # Invariants
///
/// `state` holds [`OPEN`] or [`CLOSED`] or neither, plus the number of users. A user enters only
/// under `OPEN`. `raw` is valid while `state` has `OPEN` or a user.
#[pin_data]
pub(super) struct Gate<C> {
    raw: *mut C,
    /// Differs from that of every other gate, past or present.
    pub(super) serial: u64,
    state: Atomic<u32>,
    /// Whether [`Gate::enter_alone`] is making a call, and whether it owes another.
    turn: Atomic<u32>,
    #[pin]
    empty: Completion,
}

// SAFETY: The core's objects may be used from any thread, and the gate is synchronised.
unsafe impl<C> Send for Gate<C> {}
// SAFETY: As above.
unsafe impl<C> Sync for Gate<C> {}

impl<C> Gate<C> {
    /// Creates a gate that is not open yet.
    pub(super) fn new(raw: *mut C) -> Result<Arc<Self>> {
        static SERIAL: Atomic<u64> = Atomic::new(0);

        Arc::pin_init(
            pin_init!(Self {
                raw,
                serial: SERIAL.fetch_add(1, Relaxed),
                // INVARIANT: Not open, and no user.
                state: Atomic::new(0),
                turn: Atomic::new(IDLE),
                empty <- Completion::new(),
            }),
            GFP_KERNEL_ACCOUNT,
        )
    }

    /// Opens the gate, unless it was opened or closed before.
    ///
    /// # Safety
    ///
    /// The object stays valid until [`Self::close`] has returned.
    pub(super) unsafe fn open(&self) {
        let _ = self.state.cmpxchg(0, OPEN, Release);
    }

    /// Closes the gate for good, and waits for its users.
    pub(super) fn close(&self) {
        let closed = |state| Some((state & !OPEN) | CLOSED);
        if self.update(closed).is_some_and(|state| state != CLOSED) {
            self.empty.wait_for_completion();
        }
    }

    /// Calls `f` with the valid pointer, if the gate is open. Sleeps only if `f` does.
    pub(super) fn enter<R>(&self, f: impl FnOnce(*mut C) -> R) -> Option<R> {
        self.update(|state| (state & OPEN != 0).then(|| state + 1))?;
        let result = f(self.raw);
        if self.state.fetch_sub(1, Full) == CLOSED + 1 {
            self.empty.complete_all();
        }
        Some(result)
    }

    /// Like [`Self::enter`], but one call at a time. Those who find a call under way return at
    /// once, and its maker calls `f` once more for them all, so all must pass the same `f`.
    pub(super) fn enter_alone(&self, f: impl Fn(*mut C)) {
        if self.turn.xchg(WANTED, Full) != IDLE {
            return;
        }
        loop {
            self.turn.xchg(RUNNING, Full);
            self.enter(&f);
            if self.turn.cmpxchg(RUNNING, IDLE, Full).is_ok() {
                return;
            }
        }
    }

    /// Replaces the state with what `f` makes of it, if anything, and returns that.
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

#[kunit_tests(cxiverbs_rdma_gate)]
mod tests {
    use core::cell::Cell;

    use super::*;

    #[test]
    fn admits_only_between_open_and_close() -> Result {
        let mut object = 0u8;
        let gate = Gate::new(&raw mut object)?;
        assert!(gate.enter(|_| ()).is_none());
        // SAFETY: `object` outlives the gate.
        unsafe { gate.open() };
        assert_eq!(gate.enter(|_| gate.enter(|_| 7)), Some(Some(7)));
        gate.close();
        assert!(gate.enter(|_| ()).is_none());
        // SAFETY: As above.
        unsafe { gate.open() };
        assert!(gate.enter(|_| ()).is_none());
        gate.close();
        Ok(())
    }

    #[test]
    fn calls_that_overlap_become_one_more() -> Result {
        let mut object = 0u8;
        let gate = Gate::new(&raw mut object)?;
        // SAFETY: `object` outlives the gate.
        unsafe { gate.open() };
        let (calls, overlaps) = (Cell::new(0), Cell::new(0));
        let interrupted = |_| {
            if calls.replace(calls.get() + 1) == 0 {
                gate.enter_alone(|_| overlaps.set(1));
                gate.enter_alone(|_| overlaps.set(2));
            }
        };
        gate.enter_alone(interrupted);
        assert_eq!((calls.get(), overlaps.get()), (2, 0));
        gate.enter_alone(interrupted);
        assert_eq!(calls.get(), 3);
        gate.close();
        Ok(())
    }
}
