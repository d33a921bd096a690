// SPDX-License-Identifier: GPL-2.0

//! The driver's state behind a C object.

use kernel::{prelude::*, types::Opaque};

/// A C object of the core, followed by the driver's state for it.
///
/// A pointer to a `C` is called *live* when it points to the start of an `Object<C, T>` on which
/// [`Object::init`] has succeeded and [`Object::destroy`] has not been called. The core passes only
/// live pointers to a device's operations, other than those that create the object, and keeps them
/// live during the call.
#[repr(C)]
#[pin_data]
pub(super) struct Object<C, T> {
    #[pin]
    raw: Opaque<C>,
    #[pin]
    state: T,
}

impl<C, T> Object<C, T> {
    /// The size that the core is to allocate. It is a multiple of the alignment, and `kmalloc`
    /// aligns to the greatest power of two that divides the size.
    pub(super) const SIZE: usize = size_of::<Self>();

    /// Returns an initialiser for an object that the driver allocates, with its C part zeroed.
    pub(super) fn new(state: impl PinInit<T, Error>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            raw: Opaque::zeroed(),
            state <- state,
        })
    }

    /// Returns the state.
    pub(super) fn get(&self) -> &T {
        &self.state
    }

    fn state_ptr(raw: *mut C) -> *mut T {
        raw.wrapping_byte_add(core::mem::offset_of!(Self, state))
            .cast()
    }

    /// Initialises the state behind `raw`, which is live if this succeeds.
    ///
    /// # Safety
    ///
    /// `raw` points to [`Self::SIZE`] bytes from `kmalloc`, and nothing else uses the state. If
    /// this succeeds, the memory is not freed before [`Self::destroy`]. The state is not destroyed
    /// during `'a`.
    pub(super) unsafe fn init<'a>(raw: *mut C, state: impl PinInit<T, Error>) -> Result<&'a T> {
        // SAFETY: The slot is within the allocation, aligned, unused, and stays where it is.
        unsafe { pin_init::raw_try_init(Self::state_ptr(raw), state) }?;
        // SAFETY: It was just initialised.
        Ok(unsafe { Self::state(raw) })
    }

    /// Like [`Self::init`], but destroys the state again if `finish` fails.
    ///
    /// # Safety
    ///
    /// As for [`Self::init`].
    pub(super) unsafe fn create(
        raw: *mut C,
        state: impl PinInit<T, Error>,
        finish: impl FnOnce(&T) -> Result,
    ) -> Result {
        // SAFETY: By the caller's promise. `finish` cannot keep the reference.
        finish(unsafe { Self::init(raw, state) }?).inspect_err(|_| {
            // SAFETY: `raw` is live, and the core will not use an object whose creation failed.
            unsafe { Self::destroy(raw) }
        })
    }

    /// Returns the state behind `raw`.
    ///
    /// # Safety
    ///
    /// `raw` is live during `'a`.
    pub(super) unsafe fn state<'a>(raw: *mut C) -> &'a T {
        // SAFETY: The state of a live object is initialised and only ever shared.
        unsafe { &*Self::state_ptr(raw) }
    }

    /// Returns the state behind `raw`, unless that is null.
    ///
    /// # Safety
    ///
    /// `raw` is null, or live during `'a`.
    pub(super) unsafe fn optional<'a>(raw: *mut C) -> Option<&'a T> {
        // SAFETY: It is not null, so it is live.
        (!raw.is_null()).then(|| unsafe { Self::state(raw) })
    }

    /// Drops the state behind `raw`.
    ///
    /// # Safety
    ///
    /// `raw` is live, and its state is neither borrowed nor used again.
    pub(super) unsafe fn destroy(raw: *mut C) {
        // SAFETY: The state is initialised, and the caller has it to itself.
        unsafe { Self::state_ptr(raw).drop_in_place() }
    }
}

/// Runs the body of an operation, and converts its result for C.
pub(super) fn status(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(Error::to_errno, |()| 0)
}

/// Runs the body of an operation that returns an object, and converts its result for C.
pub(super) fn pointer<T>(body: impl FnOnce() -> Result<*mut T>) -> *mut T {
    body().unwrap_or_else(Error::to_ptr)
}
