// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use kernel::{prelude::*, sync::Arc};

use super::{
    bindings, device,
    gate::Gate,
    object::{status, Object},
    udata::Udata,
    Completions, Details, Driver, Payload, User,
};

/// What a new CQ is to be.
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
pub trait Cq<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates or resizes one.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Creates a CQ for a process, or without `user` for a consumer in the kernel.
    fn create(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
        attr: CqAttr,
        handle: CqHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns the response to creating it.
    fn response(&self) -> Self::Response;

    /// Makes a process's CQ hold `entries` completions.
    fn resize(&self, user: User<'_, D, Self::Request>, entries: u32) -> Result;

    /// Lists the driver's details of it.
    fn describe(&self, details: &mut Details) -> Result;
}

/// Which completions end the wait of an armed CQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// Any.
    Any,
    /// Solicited receives and errors.
    Solicited,
}

/// The operations of a kernel consumer on its CQ. Neither may sleep.
pub trait Poll {
    /// Moves completions to `out` until that is full or there are no more.
    fn poll(&self, out: &mut Completions<'_>) -> Result;

    /// Asks for one [`CqHandle::completed`] call. Returns whether completions were waiting already.
    fn arm(&self, arm: Arm) -> Result<bool>;
}

/// Raises a CQ's events, from when a queue first reports to it until it is destroyed.
///
/// A consumer's handler runs within these calls and may post or poll, so the caller must hold no
/// lock that those take.
#[derive(Clone)]
pub struct CqHandle(pub(super) Arc<Gate<bindings::ib_cq>>);

impl CqHandle {
    /// Tells the owner of an armed CQ that a completion has arrived. Does not sleep.
    ///
    /// If the owner's handler is running already, it runs again when it has returned.
    pub fn completed(&self) {
        self.0.enter_alone(|cq| {
            // SAFETY: The gate keeps the CQ valid, and opened after its handler was set. No other
            // call of the handler is under way, which the core promises its consumers.
            unsafe {
                if let Some(handler) = (*cq).comp_handler {
                    handler(cq, (*cq).cq_context);
                }
            }
        });
    }

    /// Tells the owner that the CQ has failed. Does not sleep.
    pub fn failed(&self) {
        self.0.enter(|cq| {
            // SAFETY: The gate keeps the CQ valid, and opened after its handler was set.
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

/// What follows the C CQ.
#[pin_data]
pub(super) struct CqState<T> {
    #[pin]
    pub(super) driver: T,
    handle: CqHandle,
}

pub(super) type CqObject<D> = Object<bindings::ib_cq, CqState<<D as Driver>::Cq>>;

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
    let cq = unsafe { CqObject::<D>::optional(raw) }?;
    // SAFETY: `disable` closes the gate before the core takes the CQ apart.
    unsafe { cq.handle.0.open() };
    Some(&cq.driver)
}

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = CqObject::<D>::SIZE;
    ops.create_cq = Some(create::<D>);
    ops.create_user_cq = Some(create::<D>);
    ops.resize_user_cq = Some(resize::<D>);
    ops.destroy_cq = Some(destroy::<D>);
    ops.pre_destroy_cq = Some(disable::<D>);
    ops.poll_cq = Some(poll::<D>);
    ops.req_notify_cq = Some(bindings::req_notify_cq_trampoline);
    ops.fill_res_cq_entry = Some(describe::<D>);
}

/// # Safety
///
/// Only for the core, as `create_cq` or `create_user_cq` of a `D`.
unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the device.
    let (driver, init, udata) = unsafe {
        (
            device::driver::<D>((*raw).device),
            &*init,
            Udata::new(bindings::uverbs_driver_udata(attrs)),
        )
    };
    status(|| {
        if init.flags & !bindings::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION != 0 {
            return Err(EOPNOTSUPP);
        }
        let attr = CqAttr {
            entries: init.cqe,
            vector: init.comp_vector,
            timestamps: init.flags != 0,
        };
        // SAFETY: A process has a context before it creates a CQ.
        let user = unsafe { udata.user() }?;
        let handle = CqHandle(Gate::new(raw)?);
        let state = try_pin_init!(CqState {
            driver <- D::Cq::create(driver, user, attr, handle.clone()),
            handle: handle,
        });
        // SAFETY: The core allocated `size_ib_cq` bytes, calls `destroy` before freeing them, and
        // leaves the size to this operation.
        unsafe {
            (*raw).cqe = init.cqe.try_into()?;
            CqObject::<D>::create(raw, state, |cq| udata.respond(&cq.driver.response()))
        }
    })
}

/// # Safety
///
/// Only for the core, as `resize_user_cq` of a `D`.
unsafe extern "C" fn resize<D: Driver>(
    raw: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (cq, udata) = unsafe { (&CqObject::<D>::state(raw).driver, Udata::new(udata)) };
    status(|| {
        // SAFETY: A process that has a CQ has a context.
        let user = unsafe { udata.user() }?.ok_or(EOPNOTSUPP)?;
        let size = entries.try_into()?;
        udata.respond(&())?;
        cq.resize(user, entries)?;
        // SAFETY: The field is valid, and the core only reports it. A process can resize a CQ from
        // two threads, and is then told either size.
        unsafe { (&raw mut (*raw).cqe).write_volatile(size) };
        Ok(())
    })
}

/// The core calls this before it stops the work that polls a CQ, which an event would start again.
///
/// # Safety
///
/// Only for the core, as `pre_destroy_cq` of a `D`.
unsafe extern "C" fn disable<D: Driver>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: This is the operation's CQ.
    unsafe { CqObject::<D>::state(raw) }.handle.0.close();
    0
}

/// # Safety
///
/// Only for the core, as `destroy_cq` of a `D`.
unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments. If it succeeds, it is the last on the CQ.
    status(|| unsafe {
        Udata::new(udata).none()?;
        disable::<D>(raw);
        CqObject::<D>::destroy(raw);
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `poll_cq` of a `D`.
unsafe extern "C" fn poll<D: Driver>(
    raw: *mut bindings::ib_cq,
    room: c_int,
    first: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: These are the operation's arguments, and `first` has room for that many completions.
    let (cq, mut out) = unsafe {
        (
            CqObject::<D>::state(raw),
            Completions::new(raw, first, room),
        )
    };
    match (cq.driver.poll(&mut out), out.count()) {
        (Err(error), 0) => error.to_errno(),
        (_, count) => count,
    }
}

/// # Safety
///
/// Only for the core, through the trampoline that is `req_notify_cq` of a `D`.
pub(super) unsafe extern "C" fn arm<D: Driver>(raw: *mut bindings::ib_cq, flags: u32) -> c_int {
    let arm = match flags & bindings::IB_CQ_SOLICITED_MASK {
        bindings::IB_CQ_SOLICITED => Arm::Solicited,
        _ => Arm::Any,
    };
    // SAFETY: This is the operation's CQ.
    match unsafe { CqObject::<D>::state(raw) }.driver.arm(arm) {
        Ok(waiting) => (waiting && flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0).into(),
        Err(error) => error.to_errno(),
    }
}

/// # Safety
///
/// Only for the core, as `fill_res_cq_entry` of a `D`.
unsafe extern "C" fn describe<D: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: This is the operation's CQ. Destruction waits for the resource tracker's users.
    let cq = &unsafe { CqObject::<D>::state(raw) }.driver;
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| cq.describe(details)) }
}
