// SPDX-License-Identifier: GPL-2.0

//! Protection domains and XRC domains.

use kernel::{prelude::*, sync::Arc};

use super::{
    bindings, device,
    object::{status, Object},
    udata::Udata,
    Driver, Payload, User,
};

/// A protection domain. It is dropped after the objects in it.
pub trait Pd<D: Driver>: Sized + Send + Sync {
    /// The driver data that allocates one.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Allocates a PD for a process, or without `user` for a consumer in the kernel.
    fn allocate(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
    ) -> impl PinInit<Self, Error>;

    /// Returns the response to allocating it.
    fn response(&self) -> Self::Response;
}

/// An XRC domain. Processes can share one, so it may outlive the context that allocated it.
pub trait Xrcd<D: Driver>: Sized + Send + Sync {
    /// Allocates an XRC domain for a process, or without `context` for a consumer in the kernel.
    fn allocate(device: &Arc<D>, context: Option<&D::Context>) -> impl PinInit<Self, Error>;
}

pub(super) type PdObject<D> = Object<bindings::ib_pd, <D as Driver>::Pd>;
pub(super) type XrcdObject<D> = Object<bindings::ib_xrcd, <D as Driver>::Xrcd>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = Some(allocate_pd::<D>);
    ops.dealloc_pd = Some(destroy::<bindings::ib_pd, D::Pd>);
    ops.size_ib_xrcd = XrcdObject::<D>::SIZE;
    ops.alloc_xrcd = Some(allocate_xrcd::<D>);
    ops.dealloc_xrcd = Some(destroy::<bindings::ib_xrcd, D::Xrcd>);
}

/// # Safety
///
/// Only for the core, as `alloc_pd` of a `D`.
unsafe extern "C" fn allocate_pd<D: Driver>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the device.
    let (driver, udata) = unsafe { (device::driver::<D>((*raw).device), Udata::new(udata)) };
    status(|| {
        // SAFETY: A process has a context before it allocates a PD.
        let state = D::Pd::allocate(driver, unsafe { udata.user() }?);
        // SAFETY: The core allocated `size_ib_pd` bytes, and calls `destroy` before freeing.
        unsafe { PdObject::<D>::create(raw, state, |pd| udata.respond(&pd.response())) }
    })
}

/// # Safety
///
/// Only for the core, as `alloc_xrcd` of a `D`.
unsafe extern "C" fn allocate_xrcd<D: Driver>(
    raw: *mut bindings::ib_xrcd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the device.
    let (driver, udata) = unsafe { (device::driver::<D>((*raw).device), Udata::new(udata)) };
    status(|| {
        // SAFETY: A process has a context before it opens an XRC domain.
        let user = unsafe { udata.user::<D, ()>() }?;
        let state = D::Xrcd::allocate(driver, user.map(|user| user.context));
        // SAFETY: The core allocated `size_ib_xrcd` bytes, and calls `destroy` before freeing.
        unsafe { XrcdObject::<D>::create(raw, state, |_| udata.respond(&())) }
    })
}

/// # Safety
///
/// Only for the core, as the operation that destroys an `Object<C, T>`.
unsafe extern "C" fn destroy<C, T>(raw: *mut C, udata: *mut bindings::ib_udata) -> c_int {
    status(|| {
        // SAFETY: This is the operation's argument.
        unsafe { Udata::new(udata) }.none()?;
        // SAFETY: This is the last operation on a live object.
        unsafe { Object::<C, T>::destroy(raw) };
        Ok(())
    })
}
