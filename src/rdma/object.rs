// SPDX-License-Identifier: GPL-2.0

//! The driver's state behind a C object, and the forms in which operations receive it.

use core::{marker::PhantomData, ops::Deref};

use kernel::{prelude::*, sync::Arc, types::Opaque};

use super::{bindings, device::DeviceObject, pd::PdObject, Driver};
use crate::os::callback::pointer_parameters;

/// A C object of the core that belongs to a device of a `D`, followed by the driver's state for it.
///
/// An object is *live* from the success of [`New::init`] until [`Owned::destroy`]. The core passes
/// only live objects to a device's operations, other than those that create the object, and keeps
/// them live during the call. A reference to an `Object` is to a live one.
#[repr(C)]
#[pin_data]
pub(super) struct Object<D, C, T> {
    #[pin]
    raw: Opaque<C>,
    #[pin]
    state: T,
    _driver: PhantomData<fn(D)>,
}

pointer_parameters! {
    [D, C, T] *mut C => &Object<D, C, T>;
    [D, C, T] *mut C => New<'_, Object<D, C, T>>;
    [D, C, T] *mut C => Owned<'_, Object<D, C, T>>;
}

impl<D, C, T> Object<D, C, T> {
    /// The size that the core is to allocate. It is a multiple of the alignment, and `kmalloc`
    /// aligns to the greatest power of two that divides the size.
    pub(super) const SIZE: usize = size_of::<Self>();

    /// Returns an initialiser for an object that the driver allocates, with its C part zeroed.
    pub(super) fn new(state: impl PinInit<T, Error>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            raw: Opaque::zeroed(),
            state <- state,
            _driver: PhantomData,
        })
    }

    /// Returns the object that starts with `raw`, unless that is null.
    ///
    /// # Safety
    ///
    /// `raw` is null, or an object of a device of a `D` that is live during `'a`.
    pub(super) unsafe fn from_nullable<'a, P>(raw: *mut P) -> Option<&'a Self>
    where
        C: StartsWith<P>,
    {
        // SAFETY: The state of a live object is initialised and only ever shared.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    /// Returns the C object, which the core may be changing.
    pub(super) fn as_raw(&self) -> *mut C {
        self.raw.get()
    }
}

impl<D, C, T> Deref for Object<D, C, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

/// A C structure that is a `P`, or has one as its first member.
pub(super) trait StartsWith<P> {}

impl<P> StartsWith<P> for P {}
impl StartsWith<bindings::ib_device> for bindings::rust_ib_device {}

/// An object that the core has allocated for a create operation, with its state uninitialised.
///
/// # Invariants
///
/// The pointer is to [`Object::SIZE`] zeroed bytes from `kmalloc`, in which the core has set up the
/// C object, and which nothing else accesses during `'a`. The device and the PD that it names are
/// live during `'a`. If the state is initialised, the memory stays until [`Owned::destroy`].
#[repr(transparent)]
pub(super) struct New<'a, O>(*mut O, PhantomData<&'a ()>);

impl<'a, D, C, T> New<'a, Object<D, C, T>> {
    /// Returns the address of the C object.
    pub(super) fn as_raw(&self) -> *mut C {
        self.0.cast()
    }

    /// Returns the C object as the core has set it up.
    pub(super) fn fields(&self) -> &C {
        // SAFETY: By the invariants it is initialised, and nothing else accesses it.
        unsafe { &*self.as_raw() }
    }

    /// Initialises the state, and lets `finish` fill in the C object. If that fails, the state is
    /// dropped again. After success the operation must succeed too.
    pub(super) fn init(
        self,
        state: impl PinInit<T, Error>,
        finish: impl FnOnce(&T, &mut C) -> Result,
    ) -> Result<&'a T> {
        let offset = core::mem::offset_of!(Object<D, C, T>, state);
        let slot = self.0.wrapping_byte_add(offset).cast::<T>();
        // SAFETY: The slot is within the allocation, aligned, unused, and stays where it is.
        unsafe { pin_init::raw_try_init(slot, state) }?;
        // SAFETY: The state was just initialised. The C object lies before it, and is ours alone.
        let (state, fields) = unsafe { (&*slot, &mut *self.as_raw()) };
        finish(state, fields).map(|()| state).inspect_err(|_| {
            // SAFETY: `finish` cannot have kept the reference, and none is returned.
            unsafe { slot.drop_in_place() }
        })
    }
}

/// A C object that names its device.
pub(super) trait HasDevice {
    /// Returns its `device` field.
    fn device(&self) -> *mut bindings::ib_device;
}

/// A C object that names its PD.
pub(super) trait HasPd {
    /// Returns its `pd` field.
    fn pd(&self) -> *mut bindings::ib_pd;
}

/// Implements `HasDevice` or `HasPd` for C objects, by returning the field of the method's name.
macro_rules! getters {
    ($trait:ident::$field:ident -> $target:ident for $($object:ident),*) => {$(
        impl $trait for bindings::$object {
            fn $field(&self) -> *mut bindings::$target {
                self.$field
            }
        }
    )*};
}

getters!(HasDevice::device -> ib_device for ib_ucontext, ib_pd, ib_xrcd, ib_cq, ib_qp, ib_srq);
getters!(HasPd::pd -> ib_pd for ib_qp, ib_srq, ib_mw, ib_ah);

impl<'a, D: Driver, C: HasDevice, T> New<'a, Object<D, C, T>> {
    /// Returns the object's device.
    pub(super) fn device(&self) -> Result<&'a DeviceObject<D>> {
        // SAFETY: By the invariants the device is live, and it is of a `D` as the object is.
        unsafe { DeviceObject::<D>::from_nullable(self.fields().device()) }.ok_or(EINVAL)
    }

    /// Returns the driver of the object's device.
    pub(super) fn driver(&self) -> Result<&'a Arc<D>> {
        Ok(&self.device()?.driver)
    }
}

impl<'a, D: Driver, C: HasPd, T> New<'a, Object<D, C, T>> {
    /// Returns the object's PD, or `EINVAL` if it has none.
    pub(super) fn pd(&self) -> Result<&'a PdObject<D>> {
        // SAFETY: By the invariants the PD is live, and it is of the object's device.
        unsafe { PdObject::<D>::from_nullable(self.fields().pd()) }.ok_or(EINVAL)
    }
}

/// Exclusive access to an object that the core has passed to a destroy operation.
///
/// # Invariants
///
/// The object is live, and no other operation is using it. If it is destroyed, none will.
#[repr(transparent)]
pub(super) struct Owned<'a, O>(*mut O, PhantomData<&'a ()>);

impl<O> Owned<'_, O> {
    /// Drops the state and returns the object's address, unfreed. The operation must then succeed.
    pub(super) fn destroy(self) -> *mut O {
        // SAFETY: By the invariants the state is initialised, and is not used again.
        unsafe { self.0.drop_in_place() };
        self.0
    }
}

impl<O> Deref for Owned<'_, O> {
    type Target = O;

    fn deref(&self) -> &O {
        // SAFETY: By the invariants the object is live.
        unsafe { &*self.0 }
    }
}
