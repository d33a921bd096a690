// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Unlike the other objects, these are allocated by the driver.

use core::mem::MaybeUninit;

use kernel::{
    impl_flags,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::{
    bindings,
    dm::DmObject,
    object::{Object, Owned},
    pd::PdObject,
    udata::{Caller, Udata},
    unsupported::refused,
    Details, Driver, DriverData, PagingStatistics, User,
};
use crate::os::callback::callback;

impl_flags!(
    /// A set of [`AccessFlag`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access(u32);

    /// Something that may be done to memory, or a hint about it. Local reading is always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum AccessFlag {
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
        /// Its pages are not pinned, but mapped when the device uses them.
        OnDemand = bindings::IB_ACCESS_ON_DEMAND,
        /// Peers may flush it to global visibility.
        FlushGlobal = bindings::IB_ACCESS_FLUSH_GLOBAL,
    }
);

impl Access {
    /// Converts the core's `IB_ACCESS_*` flags. Hints are ignored; unknown flags give `EOPNOTSUPP`.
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
    /// Its address in the process, or its offset in a dma-buf or in device memory.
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

/// A memory region. The core makes one with [`Self::dma`] for each PD of a consumer in the kernel.
///
/// # Examples
///
/// ```
/// /// The only region of a device that serves the kernel alone.
/// struct AllMemory;
///
/// impl<D: Driver> Mr<D> for AllMemory {
///     type Request = ();
///     type Response = ();
///
///     fn dma(_: &D::Pd, _: Access) -> impl PinInit<Self, Error> {
///         Ok(Self)
///     }
///
///     fn keys(&self) -> Keys {
///         Keys { lkey: 0x100, rkey: 0 }
///     }
/// }
/// ```
pub trait Mr<D: Driver>: Sized + Send + Sync {
    /// The driver data that registers one.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Registers a process's memory.
    fn register(
        _pd: &D::Pd,
        _user: User<'_, D, Self::Request>,
        _range: Range,
        _access: Access,
    ) -> impl PinInit<Self, Error> {
        refused()
    }

    /// Registers part of the process's dma-buf `fd`.
    fn register_dmabuf(
        _pd: &D::Pd,
        _user: User<'_, D, ()>,
        _fd: c_int,
        _range: Range,
        _access: Access,
    ) -> impl PinInit<Self, Error> {
        refused()
    }

    /// Registers a range that lies within device memory, which is dropped after the region.
    fn register_dm(
        _pd: &D::Pd,
        _dm: &D::Dm,
        _range: Range,
        _access: Access,
    ) -> impl PinInit<Self, Error> {
        refused()
    }

    /// Makes a region of all memory, by bus address, for a consumer in the kernel.
    fn dma(pd: &D::Pd, access: Access) -> impl PinInit<Self, Error>;

    /// Makes a region for fast registrations of up to `max_pages`, for a consumer in the kernel.
    ///
    /// With [`super::Dma::Virtual`] it is refused with `EINVAL` unless its local key differs from
    /// the PD's local DMA key in more than the low 8 bits, which the consumer may change.
    fn allocate(_pd: &D::Pd, _max_pages: u32) -> impl PinInit<Self, Error> {
        refused()
    }

    /// Changes a process's region, keeping its keys. After an error it is as it was.
    fn reregister(&self, _user: User<'_, D, ()>, _change: Reregistration<'_, D>) -> Result {
        refused()
    }

    /// Prepares for the region to be dropped, or refuses because a window is bound to it.
    ///
    /// The core does not survive a region that stays for good. So an error keeps the region only if
    /// `window_may_exist`: if its PD has had a window at any time since the call began.
    fn deregister(&self, _window_may_exist: &dyn Fn() -> bool) -> Result {
        Ok(())
    }

    /// Returns the lkey and the rkey that the region was created with.
    fn keys(&self) -> Keys;

    /// Returns the driver data for the process that (re-)registered the region; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Returns what `rdma statistic mr` shows, if the region's pages come and go.
    fn paging_statistics(&self) -> Option<PagingStatistics> {
        None
    }

    /// Adds the driver's own attributes of the region to what `rdma resource -dd` shows.
    fn describe(&self, _details: &mut Details) -> Result {
        Ok(())
    }
}

/// The page list of a region that [`Mr::allocate`] made. Without those, leave this empty.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::{Atomic, Relaxed};
///
/// struct MyMr {
///     pages: [Atomic<u64>; 16],
/// }
///
/// impl FastReg for MyMr {
///     fn set_page(&self, index: u32, address: u64) -> Result {
///         self.pages.get(index as usize).ok_or(ENOMEM)?.store(address, Relaxed);
///         Ok(())
///     }
/// }
/// ```
pub trait FastReg {
    /// Sets the bus address of page `index`, for the next [`super::SendOp::Register`]. Pages are set
    /// in order from 0. Fails when the list is full. Must not sleep.
    fn set_page(&self, _index: u32, _address: u64) -> Result {
        refused()
    }
}

/// The state stored after the core's `ib_mr`: the driver's region, and its count of pages set.
#[pin_data]
pub(super) struct MrState<T> {
    #[pin]
    pub(super) driver: T,
    /// The number of pages that have been set.
    pub(super) pages: Atomic<u32>,
}

/// The core's `ib_mr`, followed by its state.
pub(super) type MrObject<D> = Object<D, bindings::ib_mr, MrState<<D as Driver>::Mr>>;

/// Adds the operations on regions to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = callback(reg_user_mr::<D>);
    ops.reg_user_mr_dmabuf = callback(reg_user_mr_dmabuf::<D>);
    ops.reg_dm_mr = callback(reg_dm_mr::<D>);
    ops.rereg_user_mr = callback(rereg_user_mr::<D>);
    ops.get_dma_mr = callback(get_dma_mr::<D>);
    ops.alloc_mr = Some(bindings::alloc_mr_trampoline);
    ops.map_mr_sg = Some(map_mr_sg::<D>);
    ops.dereg_mr = callback(dereg_mr::<D>);
    ops.fill_res_mr_entry = callback(fill_res_mr_entry::<D>);
    ops.fill_stat_mr_entry = callback(fill_stat_mr_entry::<D>);
}

/// Allocates a region, and passes it to the core if `finish` accepts it and its keys.
fn create<D: Driver>(
    driver: impl PinInit<D::Mr, Error>,
    finish: impl FnOnce(&D::Mr, Keys) -> Result,
) -> Result<*mut bindings::ib_mr> {
    let state = try_pin_init!(MrState {
        driver <- driver,
        pages: Atomic::new(0),
    });
    let object = KBox::pin_init(MrObject::<D>::new(state), GFP_KERNEL_ACCOUNT)?;
    let keys = object.driver.keys();
    finish(&object.driver, keys)?;
    // The object stays in place until `dereg_mr` drops it.
    let raw: *mut bindings::ib_mr = kernel::types::ForeignOwnable::into_foreign(object).cast();
    // SAFETY: The C region is at the start of the object, which nothing else knows yet.
    unsafe { ((*raw).lkey, (*raw).rkey) = (keys.lkey, keys.rkey) };
    Ok(raw)
}

/// Registers a process's memory.
fn reg_user_mr<D: Driver>(
    pd: &PdObject<D>,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    caller: Caller<'_, D>,
) -> Result<*mut bindings::ib_mr> {
    let user = caller
        .user()?
        .filter(|_| dmah.is_null())
        .ok_or(EOPNOTSUPP)?;
    let range = Range {
        address,
        length,
        iova,
    };
    let mr = D::Mr::register(&pd.driver, user, range, Access::from_raw(access)?);
    create::<D>(mr, |mr, _| caller.respond(&mr.response()))
}

/// Allocates a region of a dma-buf or of device memory, whose range the core does not record.
fn create_with_range<D: Driver>(
    driver: impl PinInit<D::Mr, Error>,
    range: Range,
) -> Result<*mut bindings::ib_mr> {
    let raw = create::<D>(driver, |_, _| Ok(()))?;
    // SAFETY: The region was just allocated, and nothing else knows it yet.
    unsafe { ((*raw).iova, (*raw).length) = (range.iova, range.length) };
    Ok(raw)
}

/// Registers part of a process's dma-buf.
#[expect(
    clippy::too_many_arguments,
    reason = "they are those of the C operation"
)]
fn reg_user_mr_dmabuf<D: Driver>(
    pd: &PdObject<D>,
    address: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    caller: Caller<'_, D>,
) -> Result<*mut bindings::ib_mr> {
    let user = caller.user()?.filter(|_| dmah.is_null());
    let (user, access) = (user.ok_or(EOPNOTSUPP)?, Access::from_raw(access)?);
    let range = Range {
        address,
        length,
        iova,
    };
    let mr = D::Mr::register_dmabuf(&pd.driver, user, fd, range, access);
    create_with_range::<D>(mr, range)
}

/// Registers part of a process's device memory.
fn reg_dm_mr<D: Driver>(
    pd: &PdObject<D>,
    dm: &DmObject<D>,
    attr: &bindings::ib_dm_mr_attr,
    _caller: Caller<'_, D>,
) -> Result<*mut bindings::ib_mr> {
    let range = Range {
        address: attr.offset,
        length: attr.length,
        iova: 0,
    };
    let access = Access::from_raw(attr.access_flags as c_int)?;
    let mr = D::Mr::register_dm(&pd.driver, dm.driver(), range, access);
    create_with_range::<D>(mr, range)
}

/// Changes a region. Returns null, which tells the core that the region was changed in place.
#[expect(
    clippy::too_many_arguments,
    reason = "they are those of the C operation"
)]
fn rereg_user_mr<D: Driver>(
    mr: &MrObject<D>,
    flags: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: &PdObject<D>,
    caller: Caller<'_, D>,
) -> Result<*mut bindings::ib_mr> {
    let changes = |flag| flags as u32 & flag != 0;
    let user = caller.user()?.ok_or(EOPNOTSUPP)?;
    let change = Reregistration {
        range: changes(bindings::IB_MR_REREG_TRANS).then_some(Range {
            address,
            length,
            iova,
        }),
        pd: changes(bindings::IB_MR_REREG_PD).then_some(&pd.driver),
        access: changes(bindings::IB_MR_REREG_ACCESS)
            .then(|| Access::from_raw(access))
            .transpose()?,
    };
    // A bad response buffer must be found while the region is unchanged. Once it has changed,
    // the core has to hear of success, to keep its own record of the PD true.
    caller.respond(&())?;
    mr.driver.reregister(user, change)?;
    let _ = caller.respond(&mr.driver.response());
    Ok(core::ptr::null_mut())
}

/// Makes a kernel consumer's DMA region, which covers all memory.
fn get_dma_mr<D: Driver>(pd: &PdObject<D>, access: c_int) -> Result<*mut bindings::ib_mr> {
    create::<D>(D::Mr::dma(&pd.driver, Access::from_raw(access)?), |_, _| {
        Ok(())
    })
}

/// Makes a region for fast registration.
pub(super) fn alloc_mr<D: Driver>(
    pd: &PdObject<D>,
    kind: u32,
    max_pages: u32,
) -> Result<*mut bindings::ib_mr> {
    if kind != bindings::IB_MR_TYPE_MEM_REG {
        return Err(EOPNOTSUPP);
    }
    create::<D>(D::Mr::allocate(&pd.driver, max_pages), |_, keys| {
        check_fast_reg_key(keys.lkey, pd.virtual_lkey())
    })
}

/// Refuses a fast-registration lkey that differs from `virtual_lkey` only in its low byte, which
/// a consumer may change. An address in the region could be taken for one of the kernel's.
fn check_fast_reg_key(lkey: u32, virtual_lkey: Option<u32>) -> Result {
    match virtual_lkey {
        Some(virtual_lkey) if virtual_lkey >> 8 == lkey >> 8 => Err(EINVAL),
        _ => Ok(()),
    }
}

/// Sets the pages of a region for fast registration, and returns the number of entries used.
///
/// # Safety
///
/// `raw` is a live region of a `D`. `list` has that many mapped entries, and `offset` is null or
/// valid for reading and writing.
unsafe extern "C" fn map_mr_sg<D: Driver>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: By the caller's promise.
    if let Some(mr) = unsafe { MrObject::<D>::from_nullable(raw) } {
        mr.pages.store(0, Relaxed);
    }
    // SAFETY: By the caller's promise. The core passes `raw` to the callback.
    unsafe { bindings::ib_sg_to_pages(raw, list, entries, offset, callback(set_page::<D>)) }
}

/// Appends a page's address to the page list of a fast-registration region.
fn set_page<D: Driver>(mr: &MrObject<D>, address: u64) -> Result {
    let index = mr.pages.load(Relaxed);
    mr.driver.set_page(index, address)?;
    mr.pages.store(index.saturating_add(1), Relaxed);
    Ok(())
}

/// Puts a process's region back in `rdma resource`, under the owner of its PD.
///
/// The core takes a region out before it calls `dereg_mr` and, unlike its other objects, leaves it
/// out if that fails.
fn track_again<D: Driver>(mr: &Owned<'_, MrObject<D>>) {
    let raw = mr.as_raw();
    // SAFETY: The region keeps its PD live, and nothing else uses the entry of an owned region.
    unsafe {
        let entry = &raw mut (*raw).res;
        if (*entry).user && !(*entry).valid {
            bindings::rdma_restrack_new(entry, bindings::RDMA_RESTRACK_MR);
            bindings::rdma_restrack_parent_name(entry, &raw const (*(*raw).pd).res);
            bindings::rdma_restrack_add(entry);
        }
    }
}

/// Returns the driver's `result` of deregistering a region, but ignores an error unless a window
/// may be bound to it.
fn refusal(result: Result, window_may_exist: bool) -> Result {
    result.or_else(|error| if window_may_exist { Err(error) } else { Ok(()) })
}

/// Frees a region, unless the driver refuses.
fn dereg_mr<D: Driver>(mr: Owned<'_, MrObject<D>>, udata: Udata<'_>) -> Result {
    // SAFETY: The region keeps its PD live, and no other operation is changing which that is.
    let pd = unsafe { PdObject::<D>::from_nullable((*mr.as_raw()).pd) };
    let window_may_exist = pd.map(|pd| pd.windows.existence_check());
    let window_may_exist = || window_may_exist.as_ref().is_some_and(|check| check());
    let deregister = || mr.driver.deregister(&window_may_exist);
    if let Err(error) = udata
        .none()
        .and_then(|()| refusal(deregister(), window_may_exist()))
    {
        track_again(&mr);
        return Err(error);
    }
    let memory = mr.destroy().cast::<MaybeUninit<MrObject<D>>>();
    // SAFETY: `create` allocated the memory as a box, and the core does not use it after success.
    drop(unsafe { KBox::from_raw(memory) });
    Ok(())
}

/// Adds the driver's details of a region to a reply to `rdma resource`.
fn fill_res_mr_entry<D: Driver>(details: Details, mr: &MrObject<D>) -> Result {
    details.nest(|details| mr.driver.describe(details))
}

/// Adds a region's paging counters, if it has any, to a reply to `rdma statistic`.
fn fill_stat_mr_entry<D: Driver>(details: Details, mr: &MrObject<D>) -> Result {
    mr.driver.paging_statistics().map_or(Ok(()), |pages| {
        details.put_counters(&[
            (c"page_faults", pages.faults),
            (c"page_invalidations", pages.invalidations),
            (c"page_prefetch", pages.prefetches),
        ])
    })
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
        assert_eq!(convert(hinted), Ok(AccessFlag::RemoteRead.into()));
        assert_eq!(
            convert(bindings::IB_ACCESS_FLUSH_PERSISTENT),
            Err(EOPNOTSUPP)
        );
    }

    #[test]
    fn a_region_cannot_take_the_key_of_virtual_addresses() {
        assert_eq!(check_fast_reg_key(0x1ff, Some(0x100)), Err(EINVAL));
        assert_eq!(check_fast_reg_key(0x200, Some(0x100)), Ok(()));
        assert_eq!(check_fast_reg_key(0x100, None), Ok(()));
    }

    #[test]
    fn only_a_window_keeps_a_region() {
        assert_eq!(refusal(Err(EBUSY), true), Err(EBUSY));
        assert_eq!(refusal(Err(EBUSY), false), Ok(()));
    }
}
