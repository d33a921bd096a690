// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use core::mem::MaybeUninit;

use kernel::{prelude::*, sync::Arc, types::Opaque};

use super::{
    bindings, c_enum, cq,
    object::{New, Object, Owned},
    pd::XrcdObject,
    queue::QueueId,
    recv_wr::RecvQueue,
    revocable::RevocablePtr,
    udata::{Caller, Udata},
    unsupported::refused,
    wr::{BadWr, WrList},
    Details, Driver, DriverData, PostRecv, RecvList, User,
};
use crate::os::callback::callback;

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

/// The attributes that an SRQ is created with. Its owner is told exactly this size.
pub struct SrqInit<'a, D: Driver> {
    /// Its PD.
    pub pd: &'a D::Pd,
    /// For XRC, its domain and the CQ of its receives.
    pub xrc: Option<(&'a D::Xrcd, &'a D::Cq)>,
    /// For tag matching, the most tagged buffers and the CQ of all its completions.
    pub tags: Option<(u32, &'a D::Cq)>,
    /// The outstanding receives.
    pub max_wr: u32,
    /// The buffers in a receive.
    pub max_sge: u32,
}

/// A shared receive queue. It is dropped after its QPs and before the objects in its [`SrqInit`].
///
/// # Examples
///
/// ```
/// struct MySrq(SrqAttr);
///
/// impl<D: Driver> Srq<D> for MySrq {
///     type Request = ();
///     type Response = ();
///
///     fn create(
///         _: Option<User<'_, D, ()>>,
///         init: SrqInit<'_, D>,
///         _: SrqHandle,
///     ) -> impl PinInit<Self, Error> {
///         let SrqInit { max_wr, max_sge, .. } = init;
///         Ok(Self(SrqAttr { max_wr, max_sge, limit: 0 }))
///     }
///
///     fn query(&self) -> Result<SrqAttr> {
///         Ok(self.0)
///     }
/// }
/// ```
pub trait Srq<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates or changes one.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Creates an SRQ for a process, or without `user` for a consumer in the kernel.
    fn create(
        user: Option<User<'_, D, Self::Request>>,
        init: SrqInit<'_, D>,
        handle: SrqHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns the number by which XRC requests name it. It matters only for XRC.
    fn number(&self) -> u32 {
        0
    }

    /// Returns the driver data for the process that created the SRQ; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Changes its size or its limit or both. After an error it is as it was.
    fn modify(
        &self,
        _user: Option<User<'_, D, Self::Request>>,
        _max_wr: Option<u32>,
        _limit: Option<u32>,
    ) -> Result {
        refused()
    }

    /// Returns its size and limit.
    fn query(&self) -> Result<SrqAttr>;

    /// Adds the driver's own attributes of the SRQ to what `rdma resource -dd` shows.
    fn describe(&self, _details: &mut Details) -> Result {
        Ok(())
    }
}

c_enum! {
    /// An asynchronous event of an SRQ.
    pub enum SrqEvent {
        /// It has failed.
        Fatal = IB_EVENT_SRQ_ERR,
        /// Fewer receives than its limit remain.
        LimitReached = IB_EVENT_SRQ_LIMIT_REACHED,
    }
}

/// Raises an SRQ's events, from its creation until it is destroyed.
#[derive(Clone)]
pub struct SrqHandle(Arc<RevocablePtr<bindings::ib_srq>>);

impl SrqHandle {
    /// Raises an event. The consumer's handler runs within the call, and may sleep.
    pub fn raise(&self, event: SrqEvent) {
        self.0.try_access(|srq| {
            // SAFETY: The SRQ is valid, and its handler was set before it was created.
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
}

/// The state stored after the core's `ib_srq`: the driver's SRQ, its handle and its queue's id.
#[pin_data]
pub(super) struct SrqState<T> {
    #[pin]
    pub(super) driver: T,
    handle: SrqHandle,
    pub(super) queue: QueueId,
    /// The key under which an address is a virtual one, if the device has [`super::Dma::Virtual`].
    virtual_lkey: Option<u32>,
}

/// The core's `ib_srq`, followed by its state.
pub(super) type SrqObject<D> = Object<D, bindings::ib_srq, SrqState<<D as Driver>::Srq>>;

/// Adds the operations on SRQs to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_srq = SrqObject::<D>::SIZE;
    ops.create_srq = callback(create_srq::<D>);
    ops.modify_srq = Some(bindings::modify_srq_trampoline);
    ops.query_srq = callback(query_srq::<D>);
    ops.destroy_srq = callback(destroy_srq::<D>);
    ops.post_srq_recv = callback(post_srq_recv::<D>);
    ops.fill_res_srq_entry = callback(fill_res_srq_entry::<D>);
}

/// Creates an SRQ.
fn create_srq<D: Driver>(
    new: New<'_, SrqObject<D>>,
    attr: &Opaque<bindings::ib_srq_init_attr>,
    caller: Caller<'_, D>,
) -> Result {
    let (pd, fields, user) = (new.pd()?, new.fields(), caller.user()?);
    let xrc = match fields.srq_type {
        bindings::IB_SRQT_BASIC | bindings::IB_SRQT_TM => None,
        // SAFETY: For XRC the core has set the domain and the CQ, each null or a live object of
        // this device.
        bindings::IB_SRQT_XRC => unsafe {
            let xrcd = XrcdObject::<D>::from_nullable(fields.ext.__bindgen_anon_1.xrc.xrcd);
            Some((
                &**xrcd.ok_or(EINVAL)?,
                cq::attach::<D>(fields.ext.cq).ok_or(EINVAL)?,
            ))
        },
        _ => return Err(EOPNOTSUPP),
    };
    let tags = match fields.srq_type {
        // Only a process has the means to post tagged buffers.
        bindings::IB_SRQT_TM
            if user.is_none() || new.driver()?.attributes().tag_matching.is_none() =>
        {
            return Err(EOPNOTSUPP)
        }
        // SAFETY: For tag matching the core has set the count, and the CQ to null or a live one of
        // this device.
        bindings::IB_SRQT_TM => unsafe {
            let count = (*attr.get()).ext.__bindgen_anon_1.tag_matching.max_num_tags;
            Some((count, cq::attach::<D>(fields.ext.cq).ok_or(EINVAL)?))
        },
        _ => None,
    };
    // SAFETY: The consumer has set the size.
    let (max_wr, max_sge) = unsafe { ((*attr.get()).attr.max_wr, (*attr.get()).attr.max_sge) };
    let init = SrqInit {
        pd: &pd.driver,
        xrc,
        tags,
        max_wr,
        max_sge,
    };
    let handle = SrqHandle(RevocablePtr::new(new.as_raw())?);
    let state = try_pin_init!(SrqState {
        driver <- D::Srq::create(user, init, handle.clone()),
        handle: handle,
        queue: QueueId::new(),
        virtual_lkey: pd.virtual_lkey(),
    });
    let srq = new.init(state, |srq, fields| {
        fields.ext.__bindgen_anon_1.xrc.srq_num = srq.driver.number();
        caller.respond(&srq.driver.response())
    })?;
    // SAFETY: Creation can no longer fail, so `destroy_srq` will revoke the pointer.
    unsafe { srq.handle.0.publish() };
    Ok(())
}

/// Changes an SRQ's size or limit.
pub(super) fn modify_srq<D: Driver>(
    srq: &SrqObject<D>,
    attr: &Opaque<bindings::ib_srq_attr>,
    mask: u32,
    caller: Caller<'_, D>,
) -> Result {
    if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 {
        return Err(EINVAL);
    }
    // SAFETY: Each attribute is read only if the mask says that it is set.
    let (max_wr, limit) = unsafe {
        (
            (mask & bindings::IB_SRQ_MAX_WR != 0).then(|| (*attr.get()).max_wr),
            (mask & bindings::IB_SRQ_LIMIT != 0).then(|| (*attr.get()).srq_limit),
        )
    };
    let user = caller.user()?;
    caller.respond(&())?;
    srq.driver.modify(user, max_wr, limit)
}

/// Returns an SRQ's size and limit.
fn query_srq<D: Driver>(
    srq: &SrqObject<D>,
    result: &mut MaybeUninit<bindings::ib_srq_attr>,
) -> Result {
    let attr = srq.driver.query()?;
    result.write(bindings::ib_srq_attr {
        max_wr: attr.max_wr,
        max_sge: attr.max_sge,
        srq_limit: attr.limit,
    });
    Ok(())
}

/// Destroys an SRQ, once no event is under way.
fn destroy_srq<D: Driver>(srq: Owned<'_, SrqObject<D>>, udata: Udata<'_>) -> Result {
    udata.none()?;
    srq.handle.0.revoke();
    srq.destroy();
    Ok(())
}

/// Posts receives to an SRQ.
fn post_srq_recv<D: Driver>(
    srq: &SrqObject<D>,
    requests: WrList<'_, bindings::ib_recv_wr>,
    bad: BadWr<'_, bindings::ib_recv_wr>,
) -> Result {
    let queue = RecvQueue::Shared(srq.queue);
    // SAFETY: The consumer is posting the requests to this SRQ, whose PD has that key.
    let mut list = unsafe { RecvList::new(requests, queue, srq.virtual_lkey) };
    let result = srq.driver.post_recv(&mut list);
    list.requests.finish(result, bad)
}

/// Adds the driver's details of an SRQ to a reply to `rdma resource`.
fn fill_res_srq_entry<D: Driver>(details: Details, srq: &SrqObject<D>) -> Result {
    details.nest(|details| srq.driver.describe(details))
}
