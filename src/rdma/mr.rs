// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Unlike the other objects, these are allocated by the driver.

use kernel::{
    impl_flags,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::ScopeGuard,
};

use super::{
    bindings,
    object::{pointer, status, Object},
    pd::PdObject,
    udata::Udata,
    Details, Driver, Payload, User,
};

impl_flags!(
    /// A set of [`Right`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access(u32);

    /// Something that may be done to memory, or a hint about it. Local reading is always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Right {
        /// The device may write it for local requests.
        LocalWrite = bindings::IB_ACCESS_LOCAL_WRITE,
        /// Peers may write it.
        RemoteWrite = bindings::IB_ACCESS_REMOTE_WRITE,
        /// Peers may read it.
        RemoteRead = bindings::IB_ACCESS_REMOTE_READ,
        /// Peers may do atomic operations on it.
        RemoteAtomic = bindings::IB_ACCESS_REMOTE_ATOMIC,
        /// Windows may be bound to it.
        Bind = bindings::IB_ACCESS_MW_BIND,
        /// Its first byte has address 0.
        ZeroBased = bindings::IB_ZERO_BASED,
        /// Peers may flush it to global visibility.
        FlushGlobal = bindings::IB_ACCESS_FLUSH_GLOBAL,
    }
);

impl Access {
    /// Converts C's flags, ignoring those that are only hints.
    pub(super) fn from_raw(flags: c_int) -> Result<Self> {
        let flags = flags as u32 & !(bindings::IB_ACCESS_OPTIONAL | bindings::IB_ACCESS_HUGETLB);
        if flags & !Self::all_bits() != 0 {
            return Err(EOPNOTSUPP);
        }
        Ok(Self(flags))
    }
}

/// A range of a process's memory.
#[derive(Clone, Copy)]
pub struct Range {
    /// Its address in the process.
    pub address: u64,
    /// Its length.
    pub length: u64,
    /// The address by which work requests name its first byte.
    pub iova: u64,
}

/// What re-registration changes.
pub struct Reregistration<'a, D: Driver> {
    /// The memory.
    pub range: Option<Range>,
    /// The PD.
    pub pd: Option<&'a D::Pd>,
    /// The rights.
    pub access: Option<Access>,
}

/// The keys of a region.
#[derive(Clone, Copy)]
pub struct Keys {
    /// For local requests.
    pub lkey: u32,
    /// For peers.
    pub rkey: u32,
}

/// A memory region.
pub trait Mr<D: Driver>: Sized + Send + Sync {
    /// The driver data that registers one.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Registers a process's memory.
    fn register(
        pd: &D::Pd,
        user: User<'_, D, Self::Request>,
        range: Range,
        access: Access,
    ) -> impl PinInit<Self, Error>;

    /// Makes a region of all memory, by bus address, for a consumer in the kernel.
    fn dma(pd: &D::Pd, access: Access) -> impl PinInit<Self, Error>;

    /// Makes a region for fast registrations of up to `max_pages`, for a consumer in the kernel.
    fn allocate(pd: &D::Pd, max_pages: u32) -> impl PinInit<Self, Error>;

    /// Changes a process's region, keeping its keys. After an error it is as it was.
    fn reregister(&self, user: User<'_, D, ()>, change: Reregistration<'_, D>) -> Result;

    /// Prepares for the region to be dropped. After an error it stays.
    fn deregister(&self) -> Result;

    /// Returns the keys that it was created with.
    fn keys(&self) -> Keys;

    /// Returns the response to registering or re-registering it.
    fn response(&self) -> Self::Response;

    /// Lists the driver's details of it.
    fn describe(&self, details: &mut Details) -> Result;
}

/// The page list of a region that [`Mr::allocate`] made.
pub trait FastReg {
    /// Sets the bus address of page `index`, for the next [`super::SendOp::Register`]. Pages are set
    /// in order from 0. Fails when the list is full. Must not sleep.
    fn set_page(&self, index: u32, address: u64) -> Result;
}

/// What follows the C region.
#[pin_data]
pub(super) struct MrState<T> {
    #[pin]
    pub(super) driver: T,
    /// The number of pages that have been set.
    pub(super) pages: Atomic<u32>,
}

pub(super) type MrObject<D> = Object<bindings::ib_mr, MrState<<D as Driver>::Mr>>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(register::<D>);
    ops.rereg_user_mr = Some(reregister::<D>);
    ops.get_dma_mr = Some(dma::<D>);
    ops.alloc_mr = Some(bindings::alloc_mr_trampoline);
    ops.map_mr_sg = Some(map::<D>);
    ops.dereg_mr = Some(deregister::<D>);
    ops.fill_res_mr_entry = Some(describe::<D>);
}

/// Allocates a region, and passes it to the core if `finish` succeeds.
fn create<D: Driver>(
    driver: impl PinInit<D::Mr, Error>,
    finish: impl FnOnce(&D::Mr) -> Result,
) -> Result<*mut bindings::ib_mr> {
    let state = try_pin_init!(MrState {
        driver <- driver,
        pages: Atomic::new(0),
    });
    let object = KBox::pin_init(MrObject::<D>::new(state), GFP_KERNEL_ACCOUNT)?;
    finish(&object.get().driver)?;
    let keys = object.get().driver.keys();
    // SAFETY: The object stays in place until `deregister` drops it.
    let object = unsafe { Pin::into_inner_unchecked(object) };
    let raw: *mut bindings::ib_mr = KBox::into_raw(object).cast();
    // SAFETY: The C region is at the start of the object, which nothing else knows yet.
    unsafe { ((*raw).lkey, (*raw).rkey) = (keys.lkey, keys.rkey) };
    Ok(raw)
}

/// # Safety
///
/// Only for the core, as `reg_user_mr` of a `D`.
unsafe extern "C" fn register<D: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: These are the operation's arguments.
    let (pd, udata) = unsafe { (PdObject::<D>::state(pd), Udata::new(udata)) };
    pointer(|| {
        // SAFETY: A process that has a PD has a context.
        let user = unsafe { udata.user() }?.filter(|_| dmah.is_null());
        let range = Range {
            address,
            length,
            iova,
        };
        let mr = D::Mr::register(
            pd,
            user.ok_or(EOPNOTSUPP)?,
            range,
            Access::from_raw(access)?,
        );
        create::<D>(mr, |mr| udata.respond(&mr.response()))
    })
}

/// # Safety
///
/// Only for the core, as `rereg_user_mr` of a `D`.
unsafe extern "C" fn reregister<D: Driver>(
    raw: *mut bindings::ib_mr,
    flags: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: These are the operation's arguments.
    let (mr, pd, udata) = unsafe {
        (
            &MrObject::<D>::state(raw).driver,
            PdObject::<D>::state(pd),
            Udata::new(udata),
        )
    };
    let changes = |flag| flags as u32 & flag != 0;
    pointer(|| {
        // SAFETY: A process that has a region has a context.
        let user = unsafe { udata.user() }?.ok_or(EOPNOTSUPP)?;
        let change = Reregistration {
            range: changes(bindings::IB_MR_REREG_TRANS).then_some(Range {
                address,
                length,
                iova,
            }),
            pd: changes(bindings::IB_MR_REREG_PD).then_some(pd),
            access: changes(bindings::IB_MR_REREG_ACCESS)
                .then(|| Access::from_raw(access))
                .transpose()?,
        };
        // A bad response buffer must be found while the region is unchanged. Once it has changed,
        // the core has to hear of success, to keep its own record of the PD true.
        udata.respond(&())?;
        mr.reregister(user, change)?;
        let _ = udata.respond(&mr.response());
        Ok(core::ptr::null_mut())
    })
}

/// # Safety
///
/// Only for the core, as `get_dma_mr` of a `D`.
unsafe extern "C" fn dma<D: Driver>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: This is the operation's PD.
    let pd = unsafe { PdObject::<D>::state(pd) };
    pointer(|| create::<D>(D::Mr::dma(pd, Access::from_raw(access)?), |_| Ok(())))
}

/// # Safety
///
/// Only for the core, through the trampoline that is `alloc_mr` of a `D`.
pub(super) unsafe extern "C" fn allocate<D: Driver>(
    pd: *mut bindings::ib_pd,
    kind: u32,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: This is the operation's PD.
    let pd = unsafe { PdObject::<D>::state(pd) };
    pointer(|| match kind {
        bindings::IB_MR_TYPE_MEM_REG => create::<D>(D::Mr::allocate(pd, max_pages), |_| Ok(())),
        _ => Err(EOPNOTSUPP),
    })
}

/// # Safety
///
/// Only for the core, as `map_mr_sg` of a `D`.
unsafe extern "C" fn map<D: Driver>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: These are the operation's arguments, and `set_page` is for a region of a `D`.
    unsafe {
        MrObject::<D>::state(raw).pages.store(0, Relaxed);
        bindings::ib_sg_to_pages(raw, list, entries, offset, Some(set_page::<D>))
    }
}

/// # Safety
///
/// `raw` is a live region of a `D`.
unsafe extern "C" fn set_page<D: Driver>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: By the caller's promise.
    let mr = unsafe { MrObject::<D>::state(raw) };
    let index = mr.pages.load(Relaxed);
    status(|| {
        mr.driver.set_page(index, address)?;
        mr.pages.store(index.saturating_add(1), Relaxed);
        Ok(())
    })
}

/// Puts a process's region back in `rdma resource`, under the owner of its PD.
///
/// The core takes a region out before it calls `dereg_mr` and, unlike its other objects, leaves it
/// out if that fails.
///
/// # Safety
///
/// `raw` is a live region that the core is trying to deregister.
unsafe fn track_again(raw: *mut bindings::ib_mr) {
    // SAFETY: The region keeps its PD live, and nothing else uses its entry during that call.
    unsafe {
        let entry = &raw mut (*raw).res;
        if (*entry).user && !(*entry).valid {
            bindings::rdma_restrack_new(entry, bindings::RDMA_RESTRACK_MR);
            bindings::rdma_restrack_parent_name(entry, &raw const (*(*raw).pd).res);
            bindings::rdma_restrack_add(entry);
        }
    }
}

/// # Safety
///
/// Only for the core, as `dereg_mr` of a `D`.
unsafe extern "C" fn deregister<D: Driver>(
    raw: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    status(|| {
        // SAFETY: The guard runs only while the region is live, and the core has untracked it.
        let kept = ScopeGuard::new(|| unsafe { track_again(raw) });
        // SAFETY: This is the operation's argument.
        unsafe { Udata::new(udata) }.none()?;
        // SAFETY: This is the operation's region, and the borrow ends before it is freed.
        unsafe { MrObject::<D>::state(raw) }.driver.deregister()?;
        kept.dismiss();
        // SAFETY: `create` made `raw` from such a box, and the core does not use it after success.
        drop(unsafe { KBox::<MrObject<D>>::from_raw(raw.cast()) });
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `fill_res_mr_entry` of a `D`.
unsafe extern "C" fn describe<D: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_mr,
) -> c_int {
    // SAFETY: This is the operation's region. Destruction waits for the resource tracker's users.
    let mr = &unsafe { MrObject::<D>::state(raw) }.driver;
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| mr.describe(details)) }
}

#[kunit_tests(cxiverbs_rdma_access)]
mod tests {
    use super::*;

    #[test]
    fn hints_are_ignored_and_unknown_rights_refused() {
        let convert = |flags: u32| Access::from_raw(flags as c_int);
        let hinted = bindings::IB_ACCESS_REMOTE_READ
            | bindings::IB_ACCESS_RELAXED_ORDERING
            | bindings::IB_ACCESS_HUGETLB;
        assert_eq!(convert(hinted), Ok(Right::RemoteRead.into()));
        assert_eq!(convert(bindings::IB_ACCESS_ON_DEMAND), Err(EOPNOTSUPP));
    }
}
