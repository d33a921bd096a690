// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors together with their handlers.

use core::ptr::{self, NonNull};

use kernel::{
    device::{Bound, Device},
    error::to_result,
    irq::{Flags, ThreadedHandler, ThreadedRegistration},
    pci::{self, IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
};

use super::bindings;

/// # Invariants
///
/// `handlers` borrow `vectors`, and so are declared, and dropped, first.
struct Requested<'bound, H: ThreadedHandler> {
    handlers: KVec<Pin<KBox<ThreadedRegistration<'bound, H>>>>,
    vectors: KBox<IrqVectorRegistration<'bound>>,
}

/// A function's vectors, each with a handler. If this is leaked, unbinding the function frees them.
///
/// # Invariants
///
/// `requested` is from a box, and [`release`] is a managed action of `device` for it.
pub(crate) struct Vectors<'bound, H: ThreadedHandler> {
    requested: NonNull<Requested<'bound, H>>,
    device: &'bound Device<Bound>,
}

// SAFETY: Interrupts may be freed from any thread, and the handlers are `Send`.
unsafe impl<H: ThreadedHandler + Send> Send for Vectors<'_, H> {}

impl<'bound, H: ThreadedHandler + Send + 'static> Vectors<'bound, H> {
    /// Allocates from `min` to `max` vectors, and gives each the handler made for its number.
    pub(crate) fn new(
        pdev: &'bound pci::Device<Bound>,
        (min, max): (u32, u32),
        name: &'static CStr,
        handler: impl Fn(usize) -> H,
    ) -> Result<Self> {
        let vectors = pdev.alloc_irq_vectors(min, max, IrqTypes::default().with(IrqType::MsiX))?;
        let mut this = Requested {
            handlers: KVec::new(),
            vectors: KBox::new(vectors, GFP_KERNEL)?,
        };
        // SAFETY: The box does not move, and by the type's invariant outlives the handlers.
        let vectors: &'bound IrqVectorRegistration<'_> = unsafe { &*ptr::from_ref(&*this.vectors) };
        for number in 0..vectors.len() {
            let request = vectors.index(number)?.into();
            let handler = Ok(handler(number));
            // SAFETY: The registration is dropped with `this`: here on failure, else by `release`.
            let handler =
                unsafe { ThreadedRegistration::new(request, Flags::TRIGGER_NONE, name, handler) };
            let handler = KBox::pin_init(handler, GFP_KERNEL)?;
            this.handlers.push(handler, GFP_KERNEL)?;
        }

        let requested = NonNull::from(KBox::leak(KBox::new(this, GFP_KERNEL)?));
        let device = pdev.as_ref();
        // SAFETY: The device is bound, and the action takes over the box. It runs before the
        // binding ends, and the handlers borrow nothing else.
        to_result(unsafe {
            let data = requested.as_ptr().cast();
            bindings::devm_add_action_or_reset(as_raw(device), Some(release::<H>), data)
        })?;
        // INVARIANT: The action was just added.
        Ok(Self { requested, device })
    }

    pub(crate) fn count(&self) -> usize {
        // SAFETY: The action has not run, since `self` exists and the device is bound.
        unsafe { self.requested.as_ref() }.vectors.len()
    }
}

impl<H: ThreadedHandler> Drop for Vectors<'_, H> {
    fn drop(&mut self) {
        let data = self.requested.as_ptr().cast();
        // SAFETY: The device is still bound, so it still has the action, which this runs once.
        unsafe { bindings::devm_release_action(as_raw(self.device), Some(release::<H>), data) }
    }
}

fn as_raw(device: &Device<Bound>) -> *mut bindings::device {
    // A `Device` is a transparent wrapper of the C structure.
    ptr::from_ref(device).cast_mut().cast()
}

/// # Safety
///
/// `data` is from a box of [`Requested`] whose function is still bound, and is not used again.
unsafe extern "C" fn release<H: ThreadedHandler>(data: *mut c_void) {
    // SAFETY: By the caller's promise.
    drop(unsafe { KBox::<Requested<'_, H>>::from_raw(data.cast()) });
}
