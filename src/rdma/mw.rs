// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use kernel::prelude::*;

use super::{
    bindings, c_enum,
    object::{status, Object},
    pd::PdObject,
    udata::Udata,
    Driver,
};

c_enum! {
    /// How a window is bound.
    pub enum MwType {
        /// To its PD.
        One = IB_MW_TYPE_1,
        /// To the QP that binds it.
        Two = IB_MW_TYPE_2,
    }
}

/// A memory window. Only processes have them.
pub trait Mw<D: Driver>: Sized + Send + Sync {
    /// Allocates a window, which is not bound.
    fn allocate(pd: &D::Pd, kind: MwType) -> impl PinInit<Self, Error>;

    /// Returns its first key.
    fn rkey(&self) -> u32;
}

type MwObject<D> = Object<bindings::ib_mw, <D as Driver>::Mw>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_mw = MwObject::<D>::SIZE;
    ops.alloc_mw = Some(allocate::<D>);
    ops.dealloc_mw = Some(destroy::<D>);
}

/// # Safety
///
/// Only for the core, as `alloc_mw` of a `D`.
unsafe extern "C" fn allocate<D: Driver>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the PD and the type.
    let (pd, kind, udata) = unsafe {
        (
            PdObject::<D>::state((*raw).pd),
            (*raw).type_,
            Udata::new(udata),
        )
    };
    status(|| {
        udata.none()?;
        let state = D::Mw::allocate(pd, kind.try_into()?);
        // SAFETY: The core allocated `size_ib_mw` bytes, calls `destroy` before freeing them, and
        // leaves the key to this operation.
        unsafe { (*raw).rkey = MwObject::<D>::init(raw, state)?.rkey() };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `dealloc_mw` of a `D`.
unsafe extern "C" fn destroy<D: Driver>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: This is the last operation on a live window.
    unsafe { MwObject::<D>::destroy(raw) };
    0
}
