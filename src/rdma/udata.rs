// SPDX-License-Identifier: GPL-2.0

//! The driver's own request and response in a uverbs command, and the process that sent it.

use core::{marker::PhantomData, ops::Deref};

use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

use super::{bindings, context::ContextObject, Driver, UserMemory};
use crate::os::callback::{pointer_parameters, FromRaw};

/// Plain data without padding that passes to or from user space. `()` stands for none.
///
/// A request that is absent reads as zeros. One that is shorter than its type is refused with
/// `EINVAL`, and a longer one with `EOPNOTSUPP` unless the excess is zero. A response is cut or
/// padded with zeros to the size of the caller's buffer.
///
/// # Examples
///
/// ```
/// #[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable)]
/// #[repr(C)]
/// struct CreateCq {
///     ring_address: u64,
///     flags: u32,
///     reserved: u32,
/// }
///
/// fn is_driver_data<T: DriverData>() {}
/// const _: fn() = is_driver_data::<CreateCq>;
/// ```
///
/// Padding would give bytes of the kernel's stack to a process, so it is refused:
///
/// ```compile_fail,E0277
/// fn is_driver_data<T: DriverData>() {}
/// const _: fn() = is_driver_data::<(u64, u32)>;
/// ```
pub trait DriverData: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> DriverData for T {}

/// The process on whose behalf an operation runs.
pub struct User<'a, D: Driver, R> {
    /// Its context.
    pub context: &'a D::Context,
    /// The driver data that it sent.
    pub request: R,
    /// Pins its memory.
    pub memory: UserMemory<'a>,
}

/// The `udata` argument of an operation: the buffers of the driver's request and response.
///
/// # Invariants
///
/// The pointer is null, or to the `driver_udata` of a command that runs during `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Udata<'a>(*mut bindings::ib_udata, PhantomData<&'a ()>);

/// The [`Udata`] of an operation that a process can reach only through a context.
///
/// # Invariants
///
/// If there is a command, its context is null or a live one of a `D`, and its process is calling.
#[repr(transparent)]
pub(super) struct Caller<'a, D>(Udata<'a>, PhantomData<fn(D)>);

pointer_parameters! {
    [] *mut bindings::ib_udata => Udata<'_>;
    [D] *mut bindings::ib_udata => Caller<'_, D>;
}

/// Some operations are given the command's attributes, which hold its `udata`.
impl<D> FromRaw<*mut bindings::uverbs_attr_bundle> for Caller<'_, D> {
    unsafe fn from_raw(attrs: *mut bindings::uverbs_attr_bundle) -> Self {
        // SAFETY: The caller promises that `attrs` is null or those of such a command.
        let udata = unsafe { bindings::uverbs_driver_udata(attrs) };
        Self(Udata(udata, PhantomData), PhantomData)
    }
}

impl Udata<'_> {
    /// Copies the request's driver data from the process. It is zero for a caller in the kernel.
    pub(super) fn request<R: DriverData>(self) -> Result<R> {
        let mut request = R::new_zeroed();
        let (to, size) = ((&raw mut request).cast(), size_of::<R>());
        // SAFETY: The pointer is null or valid. `to` has `size` bytes, and any bytes make an `R`.
        to_result(unsafe { bindings::ib_copy_optional_udata_in(self.0, to, size) })?;
        Ok(request)
    }

    /// Copies the response's driver data to the process, unless the caller is in the kernel.
    pub(super) fn respond(self, response: &impl DriverData) -> Result {
        if self.0.is_null() {
            return Ok(());
        }
        let bytes = response.as_bytes();
        // SAFETY: The pointer is valid by the invariant, and the length is that of `bytes`.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.0, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// For a command without driver data: refuses a nonzero request, and zeroes the response.
    pub(super) fn none(self) -> Result {
        // SAFETY: By the invariant, the pointer is null or valid.
        to_result(unsafe { bindings::ib_no_udata_io(self.0) })
    }
}

impl<'a, D: Driver> Caller<'a, D> {
    /// Returns the calling process with its request, or `None` for a caller in the kernel.
    pub(super) fn user<R: DriverData>(&self) -> Result<Option<User<'a, D, R>>> {
        let Udata(udata, _) = self.0;
        if udata.is_null() {
            return Ok(None);
        }
        // SAFETY: The pointer is to a command's `driver_udata`. The core sets the command's context
        // when it looks up or allocates an object, and keeps it live until the command ends.
        let context =
            unsafe { ContextObject::<D>::from_nullable(bindings::rdma_udata_to_context(udata)) };
        let context = context.ok_or(EINVAL)?;
        Ok(Some(User {
            context: &context.driver,
            request: self.request()?,
            // SAFETY: By the invariants, the context's process is in a command.
            memory: unsafe { UserMemory::new(&context.device) },
        }))
    }
}

impl<'a, D> Deref for Caller<'a, D> {
    type Target = Udata<'a>;

    fn deref(&self) -> &Udata<'a> {
        &self.0
    }
}
