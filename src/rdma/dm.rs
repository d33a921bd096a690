// SPDX-License-Identifier: GPL-2.0

//! Device memory: pages of a BAR that a process allocates, maps and registers.

use core::{mem::MaybeUninit, ptr::NonNull};

use kernel::{
    device::Device,
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    types::{ForeignOwnable, Opaque, ScopeGuard},
};

use super::{
    bindings,
    context::ContextObject,
    mmap,
    object::{Object, Owned},
    udata::Caller,
    Driver,
};
use crate::os::callback::callback;

/// The offsets in the device file from here on are those of device memory.
pub(super) const FIRST_OFFSET: u64 = 1 << 32;

/// An allocation of device memory. It is dropped after its regions, and once no process maps it.
///
/// Dropping it may happen with a process's memory map locked.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::{Atomic, Full, Release};
///
/// static TAKEN: Atomic<bool> = Atomic::new(false);
///
/// /// The one page that a device has.
/// struct MyDm;
///
/// impl<D: Driver> Dm<D> for MyDm {
///     fn allocate(_: &D::Context, length: u64, _: u32) -> Result<Self> {
///         if length > 4096 || TAKEN.xchg(true, Full) {
///             return Err(ENOMEM);
///         }
///         // A real driver clears the page here.
///         Ok(Self)
///     }
///
///     fn place(&self) -> (u32, u64) {
///         (2, 0)
///     }
/// }
///
/// impl Drop for MyDm {
///     fn drop(&mut self) {
///         TAKEN.store(false, Release);
///     }
/// }
/// ```
pub trait Dm<D: Driver>: Sized + Send + Sync {
    /// Allocates whole pages for `length` bytes, not 0, aligned to 2 to the power `log_alignment`.
    fn allocate(context: &D::Context, length: u64, log_alignment: u32) -> Result<Self>;

    /// Returns the number of its BAR, and the offset of its first page in that.
    fn place(&self) -> (u32, u64);
}

/// How a process maps an allocation of device memory.
#[derive(Clone, Copy)]
pub struct DmInfo {
    /// The offset in the device file at which all its pages can be mapped.
    pub offset: u64,
    /// Its length, as it was asked for.
    pub length: u64,
}

/// The core's `rdma_user_mmap_entry`, which counts the users of the driver's allocation.
type EntryObject<D> = Object<D, bindings::rdma_user_mmap_entry, <D as Driver>::Dm>;

/// The state stored after the core's `ib_dm`.
///
/// # Invariants
///
/// `entry` has been inserted in a context, and this has the reference that removing it drops.
pub(super) struct DmState<D: Driver> {
    entry: NonNull<EntryObject<D>>,
    length: u64,
}

/// The core's `ib_dm`, followed by its state.
pub(super) type DmObject<D> = Object<D, bindings::ib_dm, DmState<D>>;

impl<D: Driver> DmState<D> {
    /// Returns the driver's allocation.
    pub(super) fn driver(&self) -> &D::Dm {
        // SAFETY: By the invariant the entry is live.
        unsafe { self.entry.as_ref() }
    }

    /// Returns how a process maps it.
    pub(super) fn info(&self) -> DmInfo {
        // SAFETY: By the invariant the entry is live, and its offset no longer changes.
        let page = unsafe { (*self.entry.as_ref().as_raw()).start_pgoff };
        DmInfo {
            offset: (page as u64) << PAGE_SHIFT,
            length: self.length,
        }
    }
}

impl<D: Driver> Drop for DmState<D> {
    fn drop(&mut self) {
        // SAFETY: By the invariant this has that reference. The context outlives its objects.
        unsafe { bindings::rdma_user_mmap_entry_remove(self.entry.as_ptr().cast()) };
    }
}

/// Adds the operations on device memory to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_dm = callback(alloc_dm::<D>);
    ops.dealloc_dm = callback(dealloc_dm::<D>);
    ops.mmap_free = callback(mmap_free::<D>);
}

/// Allocates device memory for a process.
fn alloc_dm<D: Driver>(
    // Raw, since its type would make the callback's symbol longer than the kernel allows.
    _device: *mut bindings::ib_device,
    context: &ContextObject<D>,
    attr: &bindings::ib_dm_alloc_attr,
    _caller: Caller<'_, D>,
) -> Result<*mut bindings::ib_dm> {
    // The core keeps the length in 32 bits.
    let length = u32::try_from(attr.length).or(Err(EINVAL))?;
    if length == 0 {
        return Err(EINVAL);
    }
    let driver = D::Dm::allocate(&context.driver, attr.length, attr.alignment);
    let entry = KBox::pin_init(EntryObject::<D>::new(driver), GFP_KERNEL_ACCOUNT)?;
    let first = (FIRST_OFFSET >> PAGE_SHIFT) as u32;
    // SAFETY: The context is live. The entry is pinned, and after success only `mmap_free` frees it.
    to_result(unsafe {
        let (context, entry) = (context.as_raw(), entry.as_raw());
        bindings::rdma_user_mmap_entry_insert_range(
            context,
            entry,
            length as usize,
            first,
            u32::MAX,
        )
    })?;
    // INVARIANT: The entry was just inserted.
    let state = DmState {
        entry: NonNull::new(entry.into_foreign().cast()).ok_or(ENOMEM)?,
        length: attr.length,
    };
    let object = KBox::pin_init(DmObject::<D>::new(Ok(state)), GFP_KERNEL_ACCOUNT)?;
    Ok(object.into_foreign().cast())
}

/// Frees a process's handle of device memory.
fn dealloc_dm<D: Driver>(dm: Owned<'_, DmObject<D>>, _caller: Caller<'_, D>) -> Result {
    // SAFETY: `alloc_dm` allocated the memory as a box, and the core does not use it after success.
    drop(unsafe { KBox::from_raw(dm.destroy().cast::<MaybeUninit<DmObject<D>>>()) });
    Ok(())
}

/// Frees device memory that has neither a handle nor a mapping.
fn mmap_free<D: Driver>(entry: Owned<'_, EntryObject<D>>) {
    // SAFETY: `alloc_dm` allocated every entry as a box, and the core has dropped its last reference.
    drop(unsafe { KBox::from_raw(entry.destroy().cast::<MaybeUninit<EntryObject<D>>>()) });
}

/// Maps the context's device memory that has the offset and the size of `vma`.
///
/// # Safety
///
/// `context` and `vma` are the arguments of a running `mmap` operation, and `parent` is the parent
/// of its device.
pub(super) unsafe fn map<D: Driver>(
    context: &ContextObject<D>,
    parent: &Device,
    vma: &Opaque<bindings::vm_area_struct>,
) -> Result {
    // SAFETY: By the caller's promise.
    let raw = unsafe { bindings::rdma_user_mmap_entry_get(context.as_raw(), vma.get()) };
    // SAFETY: It is null, or an entry of `alloc_dm` with a reference that the guard drops.
    let entry = unsafe { EntryObject::<D>::from_nullable(raw) }.ok_or(EINVAL)?;
    // SAFETY: As above.
    let _reference = ScopeGuard::new(|| unsafe { bindings::rdma_user_mmap_entry_put(raw) });
    // SAFETY: The entry is live, and its size no longer changes.
    let size = unsafe { (*raw).npages } * PAGE_SIZE;
    let (bar, offset) = entry.place();
    let frame = mmap::bar_frames(parent, bar, offset, size as u64)?;
    // SAFETY: The pages lie in a BAR of the parent. The core unmaps them before the device is
    // unregistered, and keeps the entry until then.
    to_result(unsafe {
        bindings::rdma_user_mmap_bar(context.as_raw(), vma.get(), frame, size, raw)
    })
}
