// SPDX-License-Identifier: GPL-2.0

//! A process's open device, and what it may map.

use kernel::{prelude::*, sync::Arc, types::Opaque};

use super::{
    bindings, dm,
    method::{Attributes, Call},
    object::{New, Object, Owned},
    revocable::RevocablePtr,
    udata::Udata,
    unsupported::refused,
    Driver, DriverData, Mapping,
};
use crate::os::callback::callback;

/// A process's open device. It is dropped after the objects that were created through it, except
/// XRC domains and their target QPs, and after its pages of a BAR have been unmapped.
///
/// # Examples
///
/// ```
/// /// Each process can map one page of its own.
/// struct MyContext(SharedMemory);
///
/// impl<D: Driver> Context<D> for MyContext {
///     type Request = ();
///     type Response = ();
///
///     fn open(_: &Arc<D>, (): ()) -> impl PinInit<Self, Error> {
///         SharedMemory::new(1).map(Self)
///     }
///
///     fn mapping(&self, offset: u64) -> Result<Mapping<'_>> {
///         (offset == 0).then_some(Mapping::Memory(&self.0)).ok_or(EINVAL)
///     }
/// }
/// ```
pub trait Context<D: Driver>: Sized + Send + Sync {
    /// The driver data that opens a context.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Whether the device has a file that processes can open.
    const SUPPORTED: bool = true;

    /// Creates the driver's state for a process that opens the device.
    fn open(device: &Arc<D>, request: Self::Request) -> impl PinInit<Self, Error>;

    /// Returns the driver data for the process that opened the context; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Fills in the attributes that [`super::method::Method::query_context`] declared, for a
    /// process that imports the context.
    fn query(&self, _call: &Call<'_, D>) -> Result {
        refused()
    }

    /// Returns what `mmap` gives at this offset of the device file, which is below 4 GiB. Device
    /// memory has the offsets above.
    fn mapping(&self, _offset: u64) -> Result<Mapping<'_>> {
        refused()
    }
}

/// The state stored after the core's `ib_ucontext`: the driver's context, and its device.
#[pin_data]
pub(super) struct ContextState<T> {
    #[pin]
    pub(super) driver: T,
    /// The device, for as long as it can pin and release memory.
    pub(super) device: Arc<RevocablePtr<bindings::ib_device>>,
    /// The device's parent, whose BARs may be mapped.
    parent: kernel::sync::aref::ARef<kernel::device::Device>,
}

/// The core's `ib_ucontext`, followed by its state.
pub(super) type ContextObject<D> =
    Object<D, bindings::ib_ucontext, ContextState<<D as Driver>::Context>>;

/// Adds the operations on contexts to a device's table, if the driver has contexts.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    if D::Context::SUPPORTED {
        ops.size_ib_ucontext = ContextObject::<D>::SIZE;
        ops.alloc_ucontext = callback(alloc_ucontext::<D>);
        ops.dealloc_ucontext = callback(dealloc_ucontext::<D>);
        ops.query_ucontext = callback(query_ucontext::<D>);
        ops.disassociate_ucontext = callback(disassociate_ucontext::<D>);
        ops.mmap = callback(mmap::<D>);
    }
}

/// Opens a context for a process.
fn alloc_ucontext<D: Driver>(new: New<'_, ContextObject<D>>, udata: Udata<'_>) -> Result {
    let device = new.device()?;
    let request = udata.request()?;
    let state = try_pin_init!(ContextState {
        driver <- D::Context::open(&device.driver, request),
        parent: device.parent.clone(),
        device: device.for_umem.clone(),
    });
    new.init(state, |state, _| udata.respond(&state.driver.response()))?;
    Ok(())
}

/// Closes a context.
fn dealloc_ucontext<D: Driver>(context: Owned<'_, ContextObject<D>>) {
    context.destroy();
}

/// Describes a context to a process that imports it.
fn query_ucontext<D: Driver>(context: &ContextObject<D>, attrs: Attributes<'_, D>) -> Result {
    context.driver.query(&Call::new(attrs)?)
}

/// Does nothing, but lets the core remove a device that a process has open. The core itself unmaps
/// the pages that `rdma_user_mmap_io` mapped.
fn disassociate_ucontext<D: Driver>(_context: &ContextObject<D>) {}

/// Maps what the driver has at the offset that a process asks for.
fn mmap<D: Driver>(context: &ContextObject<D>, vma: &Opaque<bindings::vm_area_struct>) -> Result {
    // SAFETY: The area is valid, and the process's memory map is locked.
    let index = unsafe { bindings::vma_pgoff(vma.get()) };
    let offset = index.checked_mul(kernel::page::PAGE_SIZE).ok_or(EINVAL)?;
    if offset as u64 >= dm::FIRST_OFFSET {
        // SAFETY: These are the operation's arguments, and the context's device has that parent.
        return unsafe { dm::map::<D>(context, &context.parent, vma) };
    }
    let mapping = context.driver.mapping(offset as u64)?;
    // SAFETY: The core is setting up the area for this context, whose device has that parent.
    unsafe { mapping.map(context.as_raw(), &context.parent, vma.get()) }
}
