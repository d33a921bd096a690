// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use kernel::{prelude::*, sync::Arc};

use super::{
    bindings, c_enum, cq,
    gate::Gate,
    object::{status, Object},
    pd::{PdObject, XrcdObject},
    udata::Udata,
    wr::{Queue, RecvList},
    Details, Driver, Payload, PostRecv, User,
};

/// An SRQ's size and limit.
#[derive(Clone, Copy)]
pub struct SrqAttr {
    /// The outstanding receives.
    pub max_wr: u32,
    /// The buffers in a receive.
    pub max_sge: u32,
    /// When fewer receives than this remain, it raises an event and sets this to 0.
    pub limit: u32,
}

/// What a new SRQ is to be. Its size is what its owner is told.
pub struct SrqInit<'a, D: Driver> {
    /// Its PD.
    pub pd: &'a D::Pd,
    /// For XRC, its domain and the CQ of its receives.
    pub xrc: Option<(&'a D::Xrcd, &'a D::Cq)>,
    /// The outstanding receives.
    pub max_wr: u32,
    /// The buffers in a receive.
    pub max_sge: u32,
}

/// A shared receive queue. It is dropped after its QPs and before the objects in its [`SrqInit`].
pub trait Srq<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates or changes one.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Creates an SRQ for a process, or without `user` for a consumer in the kernel.
    fn create(
        user: Option<User<'_, D, Self::Request>>,
        init: SrqInit<'_, D>,
        handle: SrqHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns the number by which XRC requests name it.
    fn number(&self) -> u32;

    /// Returns the response to creating it.
    fn response(&self) -> Self::Response;

    /// Changes its size or its limit or both. After an error it is as it was.
    fn modify(
        &self,
        user: Option<User<'_, D, Self::Request>>,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result;

    /// Returns its size and limit.
    fn query(&self) -> Result<SrqAttr>;

    /// Lists the driver's details of it.
    fn describe(&self, details: &mut Details) -> Result;
}

c_enum! {
    /// Something that happened to an SRQ.
    pub enum SrqEvent {
        /// It has failed.
        Fatal = IB_EVENT_SRQ_ERR,
        /// Fewer receives than its limit remain.
        LimitReached = IB_EVENT_SRQ_LIMIT_REACHED,
    }
}

/// Raises an SRQ's events, from its creation until it is destroyed.
#[derive(Clone)]
pub struct SrqHandle(Arc<Gate<bindings::ib_srq>>);

impl SrqHandle {
    /// Raises an event. The consumer's handler runs within the call, and may sleep.
    pub fn raise(&self, event: SrqEvent) {
        self.0.enter(|srq| {
            // SAFETY: The gate keeps the SRQ valid, and its handler was set before it was created.
            unsafe {
                let mut event = bindings::ib_event {
                    device: (*srq).device,
                    element: bindings::ib_event__bindgen_ty_1 { srq },
                    event: event as u32,
                };
                if let Some(handler) = (*srq).event_handler {
                    handler(&mut event, (*srq).srq_context);
                }
            }
        });
    }

    pub(super) fn queue(&self) -> Queue {
        Queue::Receive(self.0.serial)
    }
}

/// What follows the C SRQ.
#[pin_data]
pub(super) struct SrqState<T> {
    #[pin]
    pub(super) driver: T,
    pub(super) handle: SrqHandle,
}

pub(super) type SrqObject<D> = Object<bindings::ib_srq, SrqState<<D as Driver>::Srq>>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_srq = SrqObject::<D>::SIZE;
    ops.create_srq = Some(create::<D>);
    ops.modify_srq = Some(bindings::modify_srq_trampoline);
    ops.query_srq = Some(query::<D>);
    ops.destroy_srq = Some(destroy::<D>);
    ops.post_srq_recv = Some(post_recv::<D>);
    ops.fill_res_srq_entry = Some(describe::<D>);
}

/// # Safety
///
/// Only for the core, as `create_srq` of a `D`.
unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the PD.
    let (pd, udata) = unsafe { (PdObject::<D>::state((*raw).pd), Udata::new(udata)) };
    status(|| {
        // SAFETY: The caller has set the type and the size. For XRC, the core has copied the domain
        // and the CQ, each null or a live object of this device.
        let init = unsafe {
            let xrc = match (*attr).srq_type {
                bindings::IB_SRQT_BASIC => None,
                bindings::IB_SRQT_XRC => {
                    let xrcd = XrcdObject::<D>::optional((*raw).ext.__bindgen_anon_1.xrc.xrcd);
                    Some(xrcd.zip(cq::attach::<D>((*raw).ext.cq)).ok_or(EINVAL)?)
                }
                _ => return Err(EOPNOTSUPP),
            };
            SrqInit {
                pd,
                xrc,
                max_wr: (*attr).attr.max_wr,
                max_sge: (*attr).attr.max_sge,
            }
        };
        // SAFETY: A process that has a PD has a context.
        let user = unsafe { udata.user() }?;
        let handle = SrqHandle(Gate::new(raw)?);
        let state = try_pin_init!(SrqState {
            driver <- D::Srq::create(user, init, handle.clone()),
            handle: handle,
        });
        let finish = |srq: &SrqState<D::Srq>| {
            udata.respond(&srq.driver.response())?;
            // SAFETY: The core leaves the number to this operation. Creation can no longer fail,
            // so `destroy` will close the gate.
            unsafe {
                (*raw).ext.__bindgen_anon_1.xrc.srq_num = srq.driver.number();
                srq.handle.0.open();
            }
            Ok(())
        };
        // SAFETY: The core allocated `size_ib_srq` bytes, and calls `destroy` before freeing them.
        unsafe { SrqObject::<D>::create(raw, state, finish) }
    })
}

/// # Safety
///
/// Only for the core, through the trampoline that is `modify_srq` of a `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
    mask: u32,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and each attribute is read only if it is set.
    let (srq, udata, max_wr, limit) = unsafe {
        (
            &SrqObject::<D>::state(raw).driver,
            Udata::new(udata),
            (mask & bindings::IB_SRQ_MAX_WR != 0).then(|| (*attr).max_wr),
            (mask & bindings::IB_SRQ_LIMIT != 0).then(|| (*attr).srq_limit),
        )
    };
    status(|| {
        if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 {
            return Err(EINVAL);
        }
        // SAFETY: A process that has an SRQ has a context.
        let user = unsafe { udata.user() }?;
        udata.respond(&())?;
        srq.modify(user, max_wr, limit)
    })
}

/// # Safety
///
/// Only for the core, as `query_srq` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_srq,
    result: *mut bindings::ib_srq_attr,
) -> c_int {
    status(|| {
        // SAFETY: This is the operation's SRQ.
        let attr = unsafe { SrqObject::<D>::state(raw) }.driver.query()?;
        let attr = bindings::ib_srq_attr {
            max_wr: attr.max_wr,
            max_sge: attr.max_sge,
            srq_limit: attr.limit,
        };
        // SAFETY: This is the operation's result.
        unsafe { result.write(attr) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `destroy_srq` of a `D`.
unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_srq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments. If it succeeds, it is the last on the SRQ.
    status(|| unsafe {
        Udata::new(udata).none()?;
        SrqObject::<D>::state(raw).handle.0.close();
        SrqObject::<D>::destroy(raw);
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `post_srq_recv` of a `D`.
unsafe extern "C" fn post_recv<D: Driver>(
    raw: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    refused: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: These are the operation's SRQ and requests.
    let (srq, mut list) = unsafe {
        let srq = SrqObject::<D>::state(raw);
        (srq, RecvList::new(first, srq.handle.queue()))
    };
    let result = srq.driver.post_recv(&mut list);
    // SAFETY: This is the operation's result.
    unsafe { list.finish(result, refused) }
}

/// # Safety
///
/// Only for the core, as `fill_res_srq_entry` of a `D`.
unsafe extern "C" fn describe<D: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_srq,
) -> c_int {
    // SAFETY: This is the operation's SRQ. Destruction waits for the resource tracker's users.
    let srq = &unsafe { SrqObject::<D>::state(raw) }.driver;
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| srq.describe(details)) }
}
