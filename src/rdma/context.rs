// SPDX-License-Identifier: GPL-2.0

//! A process's open device, and the pages of the device that it may map.

use kernel::{
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    pci,
    prelude::*,
    sync::Arc,
};

use super::{
    bindings, device,
    method::Call,
    object::{status, Object},
    udata::Udata,
    Driver, Payload,
};

/// A page of one of the parent PCI function's BARs.
#[derive(Clone, Copy)]
pub struct BarPage {
    /// The BAR.
    pub bar: u32,
    /// The page's offset in it.
    pub offset: u64,
}

/// A process's open device. It is dropped after the objects that were created through it, except
/// XRC domains and their target QPs, and after its pages have been unmapped.
pub trait Context<D: Driver>: Sized + Send + Sync {
    /// The driver data that opens a context.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Opens a context.
    fn open(device: &Arc<D>, request: Self::Request) -> impl PinInit<Self, Error>;

    /// Returns the response to opening it.
    fn response(&self) -> Self::Response;

    /// Fills in the attributes that [`super::method::Method::query_context`] declared, for a
    /// process that imports the context.
    fn query(&self, call: &Call<'_, D>) -> Result;

    /// Returns the page that `mmap` gives at this offset of the device file.
    fn page(&self, offset: u64) -> Result<BarPage>;
}

pub(super) type ContextObject<D> = Object<bindings::ib_ucontext, <D as Driver>::Context>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = ContextObject::<D>::SIZE;
    ops.alloc_ucontext = Some(open::<D>);
    ops.dealloc_ucontext = Some(close::<D>);
    ops.query_ucontext = Some(query::<D>);
    ops.disassociate_ucontext = Some(disassociate);
    ops.mmap = Some(mmap::<D>);
}

/// # Safety
///
/// Only for the core, as `alloc_ucontext` of a `D`.
unsafe extern "C" fn open<D: Driver>(
    raw: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the device.
    let (driver, udata) = unsafe { (device::driver::<D>((*raw).device), Udata::new(udata)) };
    status(|| {
        let state = D::Context::open(driver, udata.request()?);
        // SAFETY: The core allocated `size_ib_ucontext` bytes, and calls `close` before freeing.
        unsafe { ContextObject::<D>::create(raw, state, |state| udata.respond(&state.response())) }
    })
}

/// # Safety
///
/// Only for the core, as `dealloc_ucontext` of a `D`.
unsafe extern "C" fn close<D: Driver>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: This is the last operation on a live context.
    unsafe { ContextObject::<D>::destroy(raw) }
}

/// # Safety
///
/// Only for the core, as `query_ucontext` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    _raw: *mut bindings::ib_ucontext,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    status(|| {
        // SAFETY: This is a running method of a `D`, and the driver's attributes are its own.
        let call = unsafe { Call::<D>::new(attrs) }?;
        call.context.query(&call)
    })
}

/// Having this operation lets the core remove the device under a process. The core itself unmaps
/// the pages that `rdma_user_mmap_io` mapped, so there is nothing to do.
extern "C" fn disassociate(_raw: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// Only for the core, as `mmap` of a `D`.
unsafe extern "C" fn mmap<D: Driver>(
    raw: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (device, context, index) = unsafe {
        (
            device::state::<D>((*raw).device),
            ContextObject::<D>::state(raw),
            bindings::vma_pgoff(vma),
        )
    };
    status(|| {
        let page = context.page(index.checked_mul(PAGE_SIZE).ok_or(EINVAL)? as u64)?;
        let function = <&pci::Device>::try_from(&*device.parent)?;
        let size = PAGE_SIZE as u64;
        if page.offset / size >= function.resource_len(page.bar)? / size || page.offset % size != 0
        {
            return Err(EINVAL);
        }
        let pfn = (function.resource_start(page.bar)? + page.offset) >> PAGE_SHIFT;
        // SAFETY: The page lies in a BAR of the parent. The core checks that the area is one shared
        // page, and unmaps it before the device is unregistered.
        to_result(unsafe { bindings::rdma_user_mmap_page(raw, vma, pfn as c_ulong) })
    })
}
