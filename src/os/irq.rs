// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors together with their handlers.

use core::ptr;

use kernel::{
    device::Bound,
    devres::Devres,
    irq::{Flags, ThreadedHandler, ThreadedRegistration},
    pci::{self, IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
};

/// Allocated MSI-X vectors, and the interrupt handlers that are registered for them.
///
/// # Invariants
///
/// `handlers` borrow `vectors`, and so are declared, and dropped, first. The function is bound.
struct Requested<H: ThreadedHandler + 'static> {
    handlers: KVec<Pin<KBox<ThreadedRegistration<'static, H>>>>,
    vectors: KBox<IrqVectorRegistration<'static>>,
}

// SAFETY: Interrupts may be freed from any thread, and the handlers are `Send`.
unsafe impl<H: ThreadedHandler + Send> Send for Requested<H> {}

/// A PCI function's MSI-X vectors, each with a handler. Unbinding frees them at the latest.
pub(crate) struct Vectors<H: ThreadedHandler + Send + 'static> {
    _requested: Devres<Requested<H>>,
    count: usize,
}

impl<H: ThreadedHandler + Send + 'static> Vectors<H> {
    /// Allocates from `min` to `max` MSI-X vectors, and registers `handler(number)` for each.
    pub(crate) fn new(
        pdev: &pci::Device<Bound>,
        (min, max): (u32, u32),
        name: &'static CStr,
        handler: impl Fn(usize) -> H,
    ) -> Result<Self> {
        // SAFETY: Only `this` keeps the reference, and devres drops that before the unbinding.
        let pdev: &'static pci::Device<Bound> = unsafe { &*ptr::from_ref(pdev) };
        let vectors = pdev.alloc_irq_vectors(min, max, IrqTypes::default().with(IrqType::MsiX))?;
        let mut this = Requested {
            handlers: KVec::new(),
            vectors: KBox::new(vectors, GFP_KERNEL)?,
        };
        // SAFETY: The box does not move, and by the type's invariant outlives the handlers.
        let vectors: &'static IrqVectorRegistration<'_> =
            unsafe { &*ptr::from_ref(&*this.vectors) };
        let count = vectors.len();
        for number in 0..count {
            let request = vectors.index(number)?.into();
            let handler = Ok(handler(number));
            // SAFETY: The registration is dropped with `this`: here on failure, else by devres.
            let handler =
                unsafe { ThreadedRegistration::new(request, Flags::TRIGGER_NONE, name, handler) };
            let handler = KBox::pin_init(handler, GFP_KERNEL)?;
            this.handlers.push(handler, GFP_KERNEL)?;
        }
        let _requested = Devres::new(pdev.as_ref(), this)?;
        Ok(Self { _requested, count })
    }

    /// Returns the number of vectors.
    pub(crate) fn count(&self) -> usize {
        self.count
    }
}
