// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full},
};

use super::{
    bindings, c_enum,
    object::{New, Object, Owned},
    pd::PdObject,
    udata::Udata,
    Driver,
};
use crate::os::callback::callback;

c_enum! {
    /// A memory window's type, 1 or 2: whether it is tied to its PD or to one QP.
    pub enum MwType {
        /// To its PD.
        One = IB_MW_TYPE_1,
        /// To the QP that binds it.
        Two = IB_MW_TYPE_2,
    }
}

/// A memory window. Only processes have them.
///
/// # Examples
///
/// ```
/// struct MyMw {
///     key: u32,
/// }
///
/// impl<D: Driver> Mw<D> for MyMw {
///     fn allocate(_: &D::Pd, kind: MwType) -> impl PinInit<Self, Error> {
///         match kind {
///             MwType::One => Err(EOPNOTSUPP),
///             MwType::Two => Ok(Self { key: 0x100 }),
///         }
///     }
///
///     fn rkey(&self) -> u32 {
///         self.key
///     }
/// }
/// ```
pub trait Mw<D: Driver>: Sized + Send + Sync {
    /// Allocates a window, which is not bound.
    fn allocate(pd: &D::Pd, kind: MwType) -> impl PinInit<Self, Error>;

    /// Returns the rkey that the window is allocated with.
    fn rkey(&self) -> u32;
}

/// Counts the windows that have been allocated in a PD, and those that have been freed.
pub(super) struct WindowCount {
    /// Incremented before the driver allocates a window.
    allocated: Atomic<u64>,
    /// Incremented after it has dropped one, or has failed to allocate it.
    freed: Atomic<u64>,
}

impl WindowCount {
    pub(super) fn new() -> Self {
        Self {
            allocated: Atomic::new(0),
            freed: Atomic::new(0),
        }
    }

    /// Returns a closure that tells whether any window has existed between this call and its own.
    pub(super) fn existence_check(&self) -> impl Fn() -> bool + '_ {
        let freed = self.freed.load(Acquire);
        move || self.allocated.load(Acquire) != freed
    }
}

/// The core's `ib_mw`, followed by the driver's window.
type MwObject<D> = Object<D, bindings::ib_mw, <D as Driver>::Mw>;

/// Adds the operations on windows to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_mw = MwObject::<D>::SIZE;
    ops.alloc_mw = callback(alloc_mw::<D>);
    ops.dealloc_mw = callback(dealloc_mw::<D>);
}

/// Allocates a window.
fn alloc_mw<D: Driver>(new: New<'_, MwObject<D>>, udata: Udata<'_>) -> Result {
    udata.none()?;
    let (pd, kind) = (new.pd()?, new.fields().type_.try_into()?);
    pd.windows.allocated.fetch_add(1, Full);
    let result = new.init(D::Mw::allocate(&pd.driver, kind), |mw, fields| {
        fields.rkey = mw.rkey();
        Ok(())
    });
    if result.is_err() {
        pd.windows.freed.fetch_add(1, Full);
    }
    result.map(drop)
}

/// Frees a window.
fn dealloc_mw<D: Driver>(mw: Owned<'_, MwObject<D>>) -> Result {
    // SAFETY: A window's PD never changes, and the core keeps it until this operation has returned.
    let pd = unsafe { PdObject::<D>::from_nullable((*mw.as_raw()).pd) }.ok_or(EINVAL)?;
    mw.destroy();
    pd.windows.freed.fetch_add(1, Full);
    Ok(())
}

#[kunit_tests(cxiverbs_rdma_windows)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_came_and_went_counts_only_for_an_earlier_check() {
        let count = WindowCount::new();
        let earlier = count.existence_check();
        assert!(!earlier());
        count.allocated.fetch_add(1, Full);
        assert!(count.existence_check()());
        count.freed.fetch_add(1, Full);
        assert!(earlier() && !count.existence_check()());
    }
}
