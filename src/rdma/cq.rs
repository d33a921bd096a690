// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use kernel::{
    prelude::*,
    sync::{
        atomic::{atomic_store, Relaxed},
        Arc,
    },
};

use super::{
    bindings,
    object::{New, Object, Owned},
    revocable::RevocablePtr,
    udata::{Caller, Udata},
    unsupported::refused,
    wc::WcArray,
    Completions, Details, Driver, DriverData, User,
};
use crate::os::callback::callback;

/// The attributes that a CQ is created with.
#[derive(Clone, Copy)]
pub struct CqAttr {
    /// The number of completions that it must hold, which is what its owner is told.
    pub entries: u32,
    /// Its completion vector.
    pub vector: u32,
    /// Its completions have timestamps.
    pub timestamps: bool,
}

/// A completion queue. It is dropped after the queues that report to it.
///
/// # Examples
///
/// ```
/// struct MyCq {
///     handle: CqHandle,
/// }
///
/// impl<D: Driver> Cq<D> for MyCq {
///     type Request = ();
///     type Response = ();
///
///     fn create(
///         _: &Arc<D>,
///         _: Option<User<'_, D, ()>>,
///         attr: CqAttr,
///         handle: CqHandle,
///     ) -> impl PinInit<Self, Error> {
///         (attr.entries <= 4096).then_some(Self { handle }).ok_or(EINVAL)
///     }
/// }
/// ```
pub trait Cq<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates or resizes one.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Creates a CQ for a process, or without `user` for a consumer in the kernel.
    fn create(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
        attr: CqAttr,
        handle: CqHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns the driver data for the process that created the CQ; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Resizes a process's CQ to hold `entries` completions.
    fn resize(&self, _user: User<'_, D, Self::Request>, _entries: u32) -> Result {
        refused()
    }

    /// Holds each notification back until `count` completions have come, or for `period` microseconds.
    fn moderate(&self, _count: u16, _period: u16) -> Result {
        refused()
    }

    /// Adds the driver's own attributes of the CQ to what `rdma resource -dd` shows.
    fn describe(&self, _details: &mut Details) -> Result {
        Ok(())
    }
}

/// Which completions make an armed CQ notify its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// Any.
    Any,
    /// Solicited receives and errors.
    Solicited,
}

/// The operations of a kernel consumer on its CQ. Neither may sleep.
///
/// # Examples
///
/// ```
/// use kernel::sync::SpinLockIrq;
///
/// struct MyCq {
///     done: SpinLockIrq<KVec<(QpHandle, WrId, Completion)>>,
/// }
///
/// impl Poll for MyCq {
///     fn poll(&self, out: &mut Completions<'_>) -> Result {
///         let mut done = self.done.lock();
///         while !out.is_full() {
///             let Ok((qp, id, completion)) = done.remove(0) else { break };
///             out.push(&qp, id, completion);
///         }
///         Ok(())
///     }
///
///     fn arm(&self, _: Arm) -> Result<bool> {
///         // A real driver also asks its device for an interrupt.
///         Ok(!self.done.lock().is_empty())
///     }
/// }
/// ```
pub trait Poll {
    /// Moves completions to `out` until that is full or there are no more.
    fn poll(&self, out: &mut Completions<'_>) -> Result;

    /// Arms the CQ for one [`CqHandle::completed`] call. Returns whether completions are waiting.
    fn arm(&self, arm: Arm) -> Result<bool>;
}

/// Raises a CQ's events, from when a queue first reports to it until it is destroyed.
///
/// A consumer's handler runs within these calls and may post or poll, so the caller must hold no
/// lock that those take.
#[derive(Clone)]
pub struct CqHandle(pub(super) Arc<RevocablePtr<bindings::ib_cq>>);

impl CqHandle {
    /// Calls the completion handler of an armed CQ's owner. Does not sleep.
    ///
    /// If the owner's handler is running already, it runs again when it has returned.
    pub fn completed(&self) {
        self.0.access_serialized(|cq| {
            // SAFETY: The CQ is valid, and was published after its handler was set. No other call
            // of the handler is under way, which the core promises its consumers.
            unsafe {
                if let Some(handler) = (*cq).comp_handler {
                    handler(cq, (*cq).cq_context);
                }
            }
        });
    }

    /// Raises `IB_EVENT_CQ_ERR`, which tells the owner that the CQ has failed. Does not sleep.
    pub fn failed(&self) {
        self.0.try_access(|cq| {
            // SAFETY: The CQ is valid, and was published after its handler was set.
            unsafe {
                let mut event = bindings::ib_event {
                    device: (*cq).device,
                    element: bindings::ib_event__bindgen_ty_1 { cq },
                    event: bindings::IB_EVENT_CQ_ERR,
                };
                if let Some(handler) = (*cq).event_handler {
                    handler(&mut event, (*cq).cq_context);
                }
            }
        });
    }
}

/// The state stored after the core's `ib_cq`: the driver's CQ, and the handle for its events.
#[pin_data]
pub(super) struct CqState<T> {
    #[pin]
    pub(super) driver: T,
    handle: CqHandle,
}

/// The core's `ib_cq`, followed by its state.
pub(super) type CqObject<D> = Object<D, bindings::ib_cq, CqState<<D as Driver>::Cq>>;

/// Returns the CQ that a new queue is to report to, if any, and lets it raise events.
///
/// The core sets up a CQ's handler after `create_cq`, and tells the driver nothing more. That it
/// passes the CQ to another operation shows that it has finished.
///
/// # Safety
///
/// `raw` is null, or a CQ of a `D` that the core passed to an operation that runs during `'a`.
pub(super) unsafe fn attach<'a, D: Driver>(raw: *mut bindings::ib_cq) -> Option<&'a D::Cq> {
    // SAFETY: By the caller's promise.
    let cq = unsafe { CqObject::<D>::from_nullable(raw) }?;
    // SAFETY: `pre_destroy_cq` or `destroy_cq` revokes it before the core takes the CQ apart.
    unsafe { cq.handle.0.publish() };
    Some(&cq.driver)
}

/// Adds the operations on CQs to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = CqObject::<D>::SIZE;
    ops.create_cq = callback(create_cq::<D>);
    ops.create_user_cq = callback(create_cq::<D>);
    ops.resize_user_cq = callback(resize_user_cq::<D>);
    ops.modify_cq = callback(modify_cq::<D>);
    ops.destroy_cq = callback(destroy_cq::<D>);
    ops.pre_destroy_cq = callback(pre_destroy_cq::<D>);
    ops.poll_cq = callback(poll_cq::<D>);
    ops.req_notify_cq = Some(bindings::req_notify_cq_trampoline);
    ops.fill_res_cq_entry = callback(fill_res_cq_entry::<D>);
}

/// Creates a CQ, for a process or for the kernel.
fn create_cq<D: Driver>(
    new: New<'_, CqObject<D>>,
    init: &bindings::ib_cq_init_attr,
    caller: Caller<'_, D>,
) -> Result {
    if init.flags & !bindings::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION != 0 {
        return Err(EOPNOTSUPP);
    }
    let attr = CqAttr {
        entries: init.cqe,
        vector: init.comp_vector,
        timestamps: init.flags != 0,
    };
    let (driver, user) = (new.driver()?, caller.user()?);
    let handle = CqHandle(RevocablePtr::new(new.as_raw())?);
    let size = init.cqe.try_into()?;
    let state = try_pin_init!(CqState {
        driver <- D::Cq::create(driver, user, attr, handle.clone()),
        handle: handle,
    });
    new.init(state, |cq, fields| {
        fields.cqe = size;
        caller.respond(&cq.driver.response())
    })?;
    Ok(())
}

/// Resizes a process's CQ.
fn resize_user_cq<D: Driver>(cq: &CqObject<D>, entries: c_uint, caller: Caller<'_, D>) -> Result {
    let user = caller.user()?.ok_or(EOPNOTSUPP)?;
    let size: c_int = entries.try_into()?;
    caller.respond(&())?;
    cq.driver.resize(user, entries)?;
    // SAFETY: The field is valid and aligned. Every concurrent store is this atomic one, and the
    // core only loads it to report it. Two threads that resize at once are told either size.
    unsafe { atomic_store(&raw mut (*cq.as_raw()).cqe, size, Relaxed) };
    Ok(())
}

/// Sets a CQ's moderation.
fn modify_cq<D: Driver>(cq: &CqObject<D>, count: u16, period: u16) -> Result {
    cq.driver.moderate(count, period)
}

/// Stops a CQ's events, before the core stops the polling work that an event would start again.
fn pre_destroy_cq<D: Driver>(cq: &CqObject<D>) -> Result {
    cq.handle.0.revoke();
    Ok(())
}

/// Destroys a CQ, once no event is under way.
fn destroy_cq<D: Driver>(cq: Owned<'_, CqObject<D>>, udata: Udata<'_>) -> Result {
    udata.none()?;
    cq.handle.0.revoke();
    cq.destroy();
    Ok(())
}

/// Fills a consumer's array with completions, and returns their number.
fn poll_cq<D: Driver>(cq: &CqObject<D>, room: c_int, array: WcArray<'_>) -> Result<c_int> {
    // SAFETY: The CQ is live, and the consumer passes an array with room for that many completions.
    let mut out = unsafe { Completions::new(cq.as_raw(), array, room) };
    match (cq.driver.poll(&mut out), out.count()) {
        (Err(error), 0) => Err(error),
        (_, count) => Ok(count),
    }
}

/// Arms a CQ. Returns 1 if the consumer asks about completions that are waiting already, and any are.
pub(super) fn req_notify_cq<D: Driver>(cq: &CqObject<D>, flags: u32) -> Result<c_int> {
    let waiting = cq
        .driver
        .arm(match flags & bindings::IB_CQ_SOLICITED_MASK {
            bindings::IB_CQ_SOLICITED => Arm::Solicited,
            _ => Arm::Any,
        })?;
    Ok((waiting && flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0).into())
}

/// Adds the driver's details of a CQ to a reply to `rdma resource`.
fn fill_res_cq_entry<D: Driver>(details: Details, cq: &CqObject<D>) -> Result {
    details.nest(|details| cq.driver.describe(details))
}
