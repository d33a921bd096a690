// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors together with their handlers.

use core::ptr;

use kernel::{
    device::Bound,
    irq::{Flags, ThreadedHandler, ThreadedRegistration},
    pci::{self, IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
};

/// A function's vectors, each with a handler.
///
/// # Invariants
///
/// `handlers` borrow `vectors`, and so are declared, and dropped, first.
pub(crate) struct Vectors<'bound, H: ThreadedHandler> {
    handlers: KVec<Pin<KBox<ThreadedRegistration<'bound, H>>>>,
    vectors: KBox<IrqVectorRegistration<'bound>>,
}

impl<'bound, H: ThreadedHandler + 'static> Vectors<'bound, H> {
    /// Allocates from `min` to `max` vectors, and gives each the handler made for its number.
    pub(crate) fn new(
        pdev: &'bound pci::Device<Bound>,
        (min, max): (u32, u32),
        name: &'static CStr,
        handler: impl Fn(usize) -> H,
    ) -> Result<Self> {
        let vectors = pdev.alloc_irq_vectors(min, max, IrqTypes::default().with(IrqType::MsiX))?;
        let mut this = Self {
            handlers: KVec::new(),
            vectors: KBox::new(vectors, GFP_KERNEL)?,
        };
        // SAFETY: The box does not move, and by the type's invariant outlives the handlers.
        let vectors: &'bound IrqVectorRegistration<'_> = unsafe { &*ptr::from_ref(&*this.vectors) };
        for number in 0..vectors.len() {
            let request = vectors.index(number)?.into();
            let handler = Ok(handler(number));
            // SAFETY: The registration is dropped with `this`. Were that forgotten, the handler,
            // which is boxed and borrows nothing, would stay valid.
            let handler =
                unsafe { ThreadedRegistration::new(request, Flags::TRIGGER_NONE, name, handler) };
            let handler = KBox::pin_init(handler, GFP_KERNEL)?;
            this.handlers.push(handler, GFP_KERNEL)?;
        }
        Ok(this)
    }

    pub(crate) fn count(&self) -> usize {
        self.vectors.len()
    }
}
