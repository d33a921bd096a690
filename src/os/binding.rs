// SPDX-License-Identifier: GPL-2.0

//! Whether a device is still bound to its driver, for objects that have no lifetime to say so.

use core::mem;

use kernel::{
    device::{Bound, Device},
    devres,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
};

/// Tracks whether one binding of a device to its driver has ended.
///
/// # Invariants
///
/// While `bound` is true, that binding of `device` has not ended.
#[pin_data]
pub(super) struct Binding {
    device: ARef<Device>,
    #[pin]
    bound: Mutex<bool>,
}

impl Binding {
    /// Tracks the binding that `device` has now.
    pub(super) fn new(device: &Device<Bound>) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            device: <&Device>::into(device),
            bound <- new_mutex!(true),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        // INVARIANT: Unbinding drops the guard, and so does a failure to register it.
        devres::register(device, UnbindGuard(this.clone()), GFP_KERNEL)?;
        Ok(this)
    }

    /// Calls `f`, and keeps the device bound meanwhile. Gives `ENODEV` once it is unbound.
    pub(super) fn with_bound<R>(&self, f: impl FnOnce(&Device<Bound>) -> Result<R>) -> Result<R> {
        let bound = self.bound.lock();
        if !*bound {
            return Err(ENODEV);
        }
        // SAFETY: By the type's invariant the device is bound until the lock is released.
        f(unsafe { self.device.as_bound() })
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

/// Notes the end of a [`Binding`] when it is dropped.
struct UnbindGuard(Arc<Binding>);

impl Drop for UnbindGuard {
    fn drop(&mut self) {
        *self.0.bound.lock() = false;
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
