// SPDX-License-Identifier: GPL-2.0

//! Whether a device is still bound to its driver, for objects that have no lifetime to say so.

use core::mem;

use kernel::{
    device::{Bound, Device},
    devres,
    prelude::*,
    sync::{aref::ARef, new_condvar, new_mutex, Arc, CondVar, Mutex},
};

/// Whether new users of a [`Binding`] are let in, and how many it has.
struct State {
    open: bool,
    users: usize,
}

/// Tracks whether one binding of a device to its driver has ended.
///
/// Its users hold no lock, so one may allocate while another runs under memory reclaim.
///
/// # Invariants
///
/// While `state` is open or has users, that binding of `device` has not ended.
#[pin_data]
pub(super) struct Binding {
    device: ARef<Device>,
    #[pin]
    state: Mutex<State>,
    #[pin]
    unused: CondVar,
}

impl Binding {
    /// Tracks the binding that `device` has now.
    pub(super) fn new(device: &Device<Bound>) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            device: <&Device>::into(device),
            state <- new_mutex!(State { open: true, users: 0 }),
            unused <- new_condvar!(),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        // INVARIANT: Unbinding drops the guard, and so does a failure to register it.
        devres::register(device, UnbindGuard(this.clone()), GFP_KERNEL)?;
        Ok(this)
    }

    /// Calls `f`, and keeps the device bound meanwhile. Gives `ENODEV` once it is unbound.
    pub(super) fn with_bound<R>(&self, f: impl FnOnce(&Device<Bound>) -> Result<R>) -> Result<R> {
        match &mut *self.state.lock() {
            State { open: true, users } => *users += 1,
            _ => return Err(ENODEV),
        }
        // SAFETY: By the type's invariant the device is bound while this is a user.
        let result = f(unsafe { self.device.as_bound() });
        let mut state = self.state.lock();
        state.users -= 1;
        if !state.open {
            self.unused.notify_all();
        }
        result
    }

    /// Drops a resource that only a bound device can free. After unbinding it is leaked instead,
    /// and the result is `ENODEV`.
    pub(super) fn release<T>(&self, resource: T) -> Result {
        let resource = mem::ManuallyDrop::new(resource);
        self.with_bound(|_| {
            drop(mem::ManuallyDrop::into_inner(resource));
            Ok(())
        })
    }
}

/// Ends a [`Binding`] when it is dropped, and waits for its users.
struct UnbindGuard(Arc<Binding>);

impl Drop for UnbindGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.open = false;
        while state.users != 0 {
            self.0.unused.wait(&mut state);
        }
    }
}

#[kunit_tests(cxiverbs_os_binding)]
mod tests {
    use core::cell::Cell;

    use kernel::{faux, types::ScopeGuard};

    use super::*;

    #[test]
    fn a_resource_is_freed_only_while_the_device_is_bound() -> Result {
        let device = faux::Registration::new(c"cxiverbs-binding-test", None)?;
        let binding = Binding::new(device.as_ref().as_ref())?;
        let freed = Cell::new(0);
        let resource = || ScopeGuard::new(|| freed.set(freed.get() + 1));
        assert_eq!((binding.release(resource()), freed.get()), (Ok(()), 1));
        drop(device);
        assert_eq!((binding.release(resource()), freed.get()), (Err(ENODEV), 1));
        Ok(())
    }
}
