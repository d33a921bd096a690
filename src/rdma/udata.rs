// SPDX-License-Identifier: GPL-2.0

//! The driver's own request and response in a uverbs command.

use core::marker::PhantomData;

use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

use super::{bindings, context::ContextObject, device, Driver, Pinner};

/// Plain data without padding that passes to or from user space. `()` stands for none.
///
/// A request that is absent reads as zeros. One that is shorter than its type is refused with
/// `EINVAL`, and a longer one with `EOPNOTSUPP` unless the excess is zero. A response is cut or
/// padded with zeros to the size of the caller's buffer.
pub trait Payload: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> Payload for T {}

/// The process on whose behalf an operation runs.
pub struct User<'a, D: Driver, R> {
    /// Its context.
    pub context: &'a D::Context,
    /// The driver data that it sent.
    pub request: R,
    /// Pins its memory.
    pub memory: Pinner<'a>,
}

/// The `udata` argument of an operation.
///
/// # Invariants
///
/// The pointer is null, or to the `driver_udata` of a command that runs during `'a`.
#[derive(Clone, Copy)]
pub(super) struct Udata<'a>(*mut bindings::ib_udata, PhantomData<&'a ()>);

impl<'a> Udata<'a> {
    /// # Safety
    ///
    /// `raw` is the `udata` argument of an operation that runs during `'a`.
    pub(super) unsafe fn new(raw: *mut bindings::ib_udata) -> Self {
        Self(raw, PhantomData)
    }

    /// Returns the request, which is zero for a caller in the kernel.
    pub(super) fn request<R: Payload>(self) -> Result<R> {
        let mut request = R::new_zeroed();
        // SAFETY: By the invariant, the pointer is null or valid.
        if unsafe { self.0.as_ref() }.is_some_and(|udata| udata.inlen != 0) {
            let (to, size) = ((&raw mut request).cast(), size_of::<R>());
            // SAFETY: `to` has `size` bytes, and any bytes make an `R`.
            to_result(unsafe { bindings::_ib_copy_validate_udata_in(self.0, to, size, size) })?;
        }
        Ok(request)
    }

    /// Returns the calling process with its request, or `None` for a caller in the kernel.
    ///
    /// # Safety
    ///
    /// The operation is one of a `D`, on a context that exists already.
    pub(super) unsafe fn user<D: Driver, R: Payload>(self) -> Result<Option<User<'a, D, R>>> {
        if self.0.is_null() {
            return Ok(None);
        }
        // SAFETY: The pointer is to a command's `driver_udata`.
        let context = unsafe { bindings::rdma_udata_to_context(self.0) };
        // SAFETY: The core sets the command's context when it looks up or allocates an object, and
        // keeps that context live until the command ends.
        let state = unsafe { ContextObject::<D>::optional(context) }.ok_or(EINVAL)?;
        Ok(Some(User {
            context: state,
            request: self.request()?,
            // SAFETY: The context is live, so its device is a registered `D`, and its process is
            // calling. The registration closes this gate before the parent is unbound.
            memory: unsafe { Pinner::new(&device::state::<D>((*context).device).pinned) },
        }))
    }

    /// Sends the response, unless the caller is in the kernel.
    pub(super) fn respond(self, response: &impl Payload) -> Result {
        if self.0.is_null() {
            return Ok(());
        }
        let bytes = response.as_bytes();
        // SAFETY: The pointer is valid by the invariant, and the length is that of `bytes`.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.0, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Handles a command that has neither request nor response.
    pub(super) fn none(self) -> Result {
        // SAFETY: By the invariant, the pointer is null or valid.
        to_result(unsafe { bindings::ib_no_udata_io(self.0) })
    }
}
