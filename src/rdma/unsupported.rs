// SPDX-License-Identifier: GPL-2.0

//! The type for each kind of object that a driver lacks.
//!
//! The core calls some operations, such as `create_srq`, without checking that a device has them.
//! So they are all present, and these refuse.

use kernel::{prelude::*, sync::Arc};

use super::{
    Access, Ah, AhAttr, Arm, Completions, Context, CounterSet, Cq, CqAttr, CqHandle, Dm, Driver,
    FastReg, Keys, Mr, Mw, MwType, Pd, Poll, PostRecv, PostSend, Qp, QpAttr, QpChange, QpHandle,
    QpInit, RecvList, SendList, Srq, SrqAttr, SrqHandle, SrqInit, User, Xrcd,
};

/// Stands for a kind of object that a [`Driver`] lacks. Creating one gives `EOPNOTSUPP`.
///
/// As [`Driver::Context`], it leaves the device to the kernel: there is no file for processes.
///
/// No such object ever exists, so only the functions that create one are ever called.
#[derive(Clone, Copy)]
pub struct Unsupported(());

/// Returns `EOPNOTSUPP`, the result of an operation that a driver lacks.
pub(super) const fn refused<T>() -> Result<T> {
    Err(EOPNOTSUPP)
}

impl<D: Driver> Context<D> for Unsupported {
    type Request = ();
    type Response = ();

    const SUPPORTED: bool = false;

    fn open(_: &Arc<D>, (): ()) -> impl PinInit<Self, Error> {
        refused()
    }
}

impl<D: Driver> Pd<D> for Unsupported {
    type Request = ();
    type Response = ();

    fn allocate(_: &Arc<D>, _: Option<User<'_, D, ()>>) -> impl PinInit<Self, Error> {
        refused()
    }
}

impl<D: Driver> Xrcd<D> for Unsupported {
    fn allocate(_: &Arc<D>, _: Option<&D::Context>) -> impl PinInit<Self, Error> {
        refused()
    }
}

impl<D: Driver> Mr<D> for Unsupported {
    type Request = ();
    type Response = ();

    fn dma(_: &D::Pd, _: Access) -> impl PinInit<Self, Error> {
        refused()
    }

    fn keys(&self) -> Keys {
        Keys { lkey: 0, rkey: 0 }
    }
}

impl FastReg for Unsupported {}

impl<D: Driver> Mw<D> for Unsupported {
    fn allocate(_: &D::Pd, _: MwType) -> impl PinInit<Self, Error> {
        refused()
    }

    fn rkey(&self) -> u32 {
        0
    }
}

impl<D: Driver> Cq<D> for Unsupported {
    type Request = ();
    type Response = ();

    fn create(
        _: &Arc<D>,
        _: Option<User<'_, D, ()>>,
        _: CqAttr,
        _: CqHandle,
    ) -> impl PinInit<Self, Error> {
        refused()
    }
}

impl Poll for Unsupported {
    fn poll(&self, _: &mut Completions<'_>) -> Result {
        refused()
    }

    fn arm(&self, _: Arm) -> Result<bool> {
        refused()
    }
}

impl<D: Driver> Qp<D> for Unsupported {
    type Request = ();
    type Response = ();

    fn create(
        _: &Arc<D>,
        _: Option<User<'_, D, ()>>,
        _: QpInit<'_, D>,
        _: QpHandle,
    ) -> impl PinInit<Self, Error> {
        refused()
    }

    fn number(&self) -> u32 {
        0
    }

    fn modify(&self, _: &QpChange) -> Result {
        refused()
    }

    fn query(&self) -> Result<QpAttr> {
        refused()
    }
}

impl<D: Driver> PostSend<D> for Unsupported {
    fn post_send(&self, _: &mut SendList<'_, D>) -> Result {
        refused()
    }
}

impl<D: Driver> Srq<D> for Unsupported {
    type Request = ();
    type Response = ();

    fn create(
        _: Option<User<'_, D, ()>>,
        _: SrqInit<'_, D>,
        _: SrqHandle,
    ) -> impl PinInit<Self, Error> {
        refused()
    }

    fn query(&self) -> Result<SrqAttr> {
        refused()
    }
}

impl PostRecv for Unsupported {
    fn post_recv(&self, _: &mut RecvList<'_>) -> Result {
        refused()
    }
}

impl<D: Driver> Ah<D> for Unsupported {
    fn create(_: &D::Pd, _: &AhAttr) -> Result<Self> {
        refused()
    }
}

impl<D: Driver> Dm<D> for Unsupported {
    fn allocate(_: &D::Context, _: u64, _: u32) -> Result<Self> {
        refused()
    }

    fn place(&self) -> (u32, u64) {
        (0, 0)
    }
}

impl<D: Driver> CounterSet<D> for Unsupported {
    const SUPPORTED: bool = false;

    fn create(_: &Arc<D>) -> Result<Self> {
        refused()
    }

    fn number(&self) -> u32 {
        0
    }

    fn read(&self, _: &mut [u64]) -> Result {
        refused()
    }
}
