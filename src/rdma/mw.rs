// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use kernel::prelude::*;

use super::{
    bindings, c_enum,
    object::{New, Object, Owned},
    udata::Udata,
    Driver,
};
use crate::os::callback::callback;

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

    /// Returns its first key.
    fn rkey(&self) -> u32;
}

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
    let state = D::Mw::allocate(new.pd()?, new.fields().type_.try_into()?);
    new.init(state, |mw, fields| {
        fields.rkey = mw.rkey();
        Ok(())
    })?;
    Ok(())
}

/// Frees a window.
fn dealloc_mw<D: Driver>(mw: Owned<'_, MwObject<D>>) -> Result {
    mw.destroy();
    Ok(())
}
