// SPDX-License-Identifier: GPL-2.0

//! Protection domains and XRC domains.

use kernel::{prelude::*, sync::Arc};

use super::{
    bindings,
    mw::WindowCount,
    object::{New, Object, Owned},
    udata::{Caller, Udata},
    unsupported::refused,
    wr, Demand, Dma, Driver, DriverData, Sge, User,
};
use crate::os::callback::{callback, pointer_parameters};

/// A protection domain. It is dropped after the objects in it.
///
/// # Examples
///
/// ```
/// struct MyPd {
///     for_the_kernel: bool,
/// }
///
/// impl<D: Driver> Pd<D> for MyPd {
///     type Request = ();
///     type Response = ();
///
///     fn allocate(_: &Arc<D>, user: Option<User<'_, D, ()>>) -> impl PinInit<Self, Error> {
///         Ok(Self { for_the_kernel: user.is_none() })
///     }
/// }
/// ```
///
/// Threads share an object, so its state must be `Sync`:
///
/// ```compile_fail,E0277
/// struct MyPd(core::cell::Cell<u32>);
///
/// impl<D: Driver> Pd<D> for MyPd {
///     type Request = ();
///     type Response = ();
///
///     fn allocate(_: &Arc<D>, _: Option<User<'_, D, ()>>) -> impl PinInit<Self, Error> {
///         Ok(Self(0.into()))
///     }
/// }
/// ```
pub trait Pd<D: Driver>: Sized + Send + Sync {
    /// The driver data that allocates one.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Allocates a PD for a process, or without `user` for a consumer in the kernel.
    fn allocate(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
    ) -> impl PinInit<Self, Error>;

    /// Returns the driver data for the process that allocated the PD; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Brings in the pages of `buffers`, which are to be in the PD's on-demand regions. Unless `wait`
    /// is set, that may happen later or not at all.
    fn prefetch(&self, _buffers: &[Sge], _demand: Demand, _wait: bool) -> Result {
        refused()
    }
}

/// An XRC domain. Processes can share one, so it may outlive the context that allocated it.
///
/// # Examples
///
/// ```
/// struct MyXrcd<D>(Arc<D>);
///
/// impl<D: Driver> Xrcd<D> for MyXrcd<D> {
///     fn allocate(device: &Arc<D>, _: Option<&D::Context>) -> impl PinInit<Self, Error> {
///         Ok(Self(device.clone()))
///     }
/// }
/// ```
///
/// It cannot keep the context:
///
/// ```compile_fail,E0521
/// fn allocate<D: Driver>(context: &D::Context, keep: fn(&'static D::Context)) {
///     keep(context)
/// }
/// ```
pub trait Xrcd<D: Driver>: Sized + Send + Sync {
    /// Allocates an XRC domain for a process, or without `context` for a consumer in the kernel.
    fn allocate(device: &Arc<D>, context: Option<&D::Context>) -> impl PinInit<Self, Error>;
}

/// The state stored after the core's `ib_pd`: the driver's PD, and its count of memory windows.
#[pin_data]
pub(super) struct PdState<T> {
    #[pin]
    pub(super) driver: T,
    pub(super) windows: WindowCount,
}

/// The core's `ib_pd`, followed by its state.
pub(super) type PdObject<D> = Object<D, bindings::ib_pd, PdState<<D as Driver>::Pd>>;
/// The core's `ib_xrcd`, followed by the driver's XRC domain.
pub(super) type XrcdObject<D> = Object<D, bindings::ib_xrcd, <D as Driver>::Xrcd>;

impl<D: Driver> PdObject<D> {
    /// Returns the key under which the kernel's consumers name memory by its virtual address, if
    /// the device has [`Dma::Virtual`].
    pub(super) fn virtual_lkey(&self) -> Option<u32> {
        // SAFETY: The PD is live. The core sets the key before it gives the PD to its consumer, and
        // meanwhile calls only `get_dma_mr`, which does not come here.
        (D::DMA == Dma::Virtual).then(|| unsafe { (*self.as_raw()).local_dma_lkey })
    }
}

/// Adds the operations on PDs and XRC domains to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = callback(alloc_pd::<D>);
    ops.dealloc_pd = callback(destroy::<PdObject<D>>);
    ops.advise_mr = Some(bindings::advise_mr_trampoline);
    ops.size_ib_xrcd = XrcdObject::<D>::SIZE;
    ops.alloc_xrcd = callback(alloc_xrcd::<D>);
    ops.dealloc_xrcd = callback(destroy::<XrcdObject<D>>);
}

/// Allocates a PD.
fn alloc_pd<D: Driver>(new: New<'_, PdObject<D>>, caller: Caller<'_, D>) -> Result {
    let (driver, user) = (new.driver()?, caller.user()?);
    let state = try_pin_init!(PdState {
        driver <- D::Pd::allocate(driver, user),
        windows: WindowCount::new(),
    });
    new.init(state, |pd, _| caller.respond(&pd.driver.response()))?;
    Ok(())
}

/// The buffers that advice is about.
///
/// # Invariants
///
/// The pointer is to as many as the operation is told, which do not change during `'a`.
#[repr(transparent)]
pub(super) struct AdvisedBuffers<'a>(*mut bindings::ib_sge, core::marker::PhantomData<&'a ()>);

pointer_parameters! {
    [] *mut bindings::ib_sge => AdvisedBuffers<'_>;
}

/// Takes advice about the pages of on-demand regions.
pub(super) fn advise_mr<D: Driver>(
    pd: &PdObject<D>,
    advice: u32,
    flags: u32,
    buffers: AdvisedBuffers<'_>,
    count: u32,
) -> Result {
    let demand = Demand::try_from(advice).or(Err(EOPNOTSUPP))?;
    // SAFETY: By the invariant of `AdvisedBuffers`.
    let buffers = unsafe { wr::buffers(buffers.0, count.try_into()?) }?;
    let wait = flags & bindings::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    pd.driver.prefetch(buffers, demand, wait)
}

/// Allocates an XRC domain.
fn alloc_xrcd<D: Driver>(new: New<'_, XrcdObject<D>>, caller: Caller<'_, D>) -> Result {
    let context = caller.user::<()>()?.map(|user| user.context);
    let state = D::Xrcd::allocate(new.driver()?, context);
    new.init(state, |_, _| caller.respond(&()))?;
    Ok(())
}

/// Destroys a PD or an XRC domain.
fn destroy<O>(object: Owned<'_, O>, udata: Udata<'_>) -> Result {
    udata.none()?;
    object.destroy();
    Ok(())
}
