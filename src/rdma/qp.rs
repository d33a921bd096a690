// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use core::mem::MaybeUninit;

use kernel::{
    prelude::*,
    sync::{atomic::Atomic, new_mutex, Arc, Mutex},
    types::Opaque,
};

use super::{
    bindings, c_enum, cq,
    multicast::McastGroups,
    object::{New, Object, Owned},
    pd::XrcdObject,
    queue::{QpQueues, WorkQueue},
    recv_wr::RecvQueue,
    revocable::RevocablePtr,
    srq::SrqObject,
    udata::{Caller, Udata},
    unsupported::refused,
    wr::{BadWr, WrList},
    Capability, Details, Driver, DriverData, Gid, PostRecv, PostSend, QpAttr, QpCapacity, QpChange,
    QpField, QpFields, QpType, RecvList, SendList, User,
};
use crate::os::callback::callback;

/// The greatest number of a QP. The next is the one to which multicast is sent.
const MAX_QPN: u32 = bindings::IB_MULTICAST_QPN - 1;

/// The attributes that a QP is created with. Other creation flags are refused with `EOPNOTSUPP`.
pub struct QpInit<'a, D: Driver> {
    /// Its transport.
    pub kind: QpType,
    /// Its PD. An XRC target has none.
    pub pd: Option<&'a D::Pd>,
    /// An XRC target's domain.
    pub xrcd: Option<&'a D::Xrcd>,
    /// The CQ of its send requests.
    pub send_cq: Option<&'a D::Cq>,
    /// The CQ of its receives.
    pub recv_cq: Option<&'a D::Cq>,
    /// The queue that supplies its receives. An XRC target has none: each request names one.
    pub srq: Option<&'a D::Srq>,
    /// Its size, which is what its owner is told.
    pub capacity: QpCapacity,
    /// Every send request gives a completion.
    pub signal_all: bool,
    /// It does not receive its own multicast. Needs [`super::DeviceAttr::blocks_multicast_loopback`].
    pub block_multicast_loopback: bool,
}

/// A queue pair. It is dropped before the objects in its [`QpInit`].
///
/// # Examples
///
/// ```
/// use kernel::sync::{new_mutex, Mutex};
///
/// #[pin_data]
/// struct MyQp {
///     #[pin]
///     attr: Mutex<QpAttr>,
///     kind: QpType,
/// }
///
/// impl<D: Driver> Qp<D> for MyQp {
///     type Request = ();
///     type Response = ();
///
///     fn create(
///         _: &Arc<D>,
///         _: Option<User<'_, D, ()>>,
///         init: QpInit<'_, D>,
///         _: QpHandle,
///     ) -> impl PinInit<Self, Error> {
///         try_pin_init!(Self { attr <- new_mutex!(QpAttr::default()), kind: init.kind })
///     }
///
///     fn number(&self) -> u32 {
///         2
///     }
///
///     fn modify(&self, change: &QpChange) -> Result {
///         let mut attr = self.attr.lock();
///         let new = change.apply(*attr);
///         if !self.kind.allows(attr.state, new.state, change.fields()) {
///             return Err(EINVAL);
///         }
///         *attr = new;
///         Ok(())
///     }
///
///     fn query(&self) -> Result<QpAttr> {
///         Ok(*self.attr.lock())
///     }
/// }
/// ```
pub trait Qp<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates one.
    type Request: DriverData;
    /// The driver data that describes one.
    type Response: DriverData;

    /// Creates a QP. There is no `user` for a consumer in the kernel, nor for any XRC target,
    /// which belongs to its domain.
    fn create(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
        init: QpInit<'_, D>,
        handle: QpHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns its number: 0 for [`QpType::Smi`], 1 for [`QpType::Gsi`], and from 2 to 2^24 - 2 for
    /// any other. The core tells the management QPs by number, so a wrong one fails the creation
    /// with `EINVAL`.
    fn number(&self) -> u32;

    /// Returns the driver data for the process that created the QP; by default zeros.
    fn response(&self) -> Self::Response {
        zerocopy::FromZeros::new_zeroed()
    }

    /// Changes the QP's state and attributes. After an error it is as it was.
    ///
    /// A consumer frees its requests even if it could not reset or drain the QP. So if a change to
    /// the reset or the error state fails, none of them completes any more. The same holds for one
    /// queue of a QP in error, if the driver refuses a request without buffers, as draining posts.
    fn modify(&self, change: &QpChange) -> Result;

    /// Returns its attributes.
    fn query(&self) -> Result<QpAttr>;

    /// Adds it to a multicast group. It is a UD QP, and the GID is a multicast GID.
    ///
    /// A QP has at most [`super::DeviceAttr::max_mcast_grp`] attachments, and several may have one GID.
    fn attach(&self, _gid: &Gid, _lid: u16) -> Result {
        refused()
    }

    /// Takes the QP out of a multicast group, when each `attach` with this GID has been undone.
    fn detach(&self, _gid: &Gid) {}

    /// Counts its traffic in `set`, or with `None` leaves its set. It is in one at a time, and leaves it
    /// before it is dropped.
    fn count_in(&self, _set: Option<&D::CounterSet>) -> Result {
        refused()
    }

    /// Adds the driver's own attributes of the QP to what `rdma resource -dd` shows.
    fn describe(&self, _details: &mut Details) -> Result {
        Ok(())
    }
}

c_enum! {
    /// An asynchronous event of a QP.
    pub enum QpEvent {
        /// It went to the error state, for a reason that no completion can give.
        Fatal = IB_EVENT_QP_FATAL,
        /// It went to the error state because a peer sent an invalid request.
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        /// It went to the error state because a peer broke an access rule.
        AccessError = IB_EVENT_QP_ACCESS_ERR,
        /// A message arrived before it was ready to send.
        CommunicationEstablished = IB_EVENT_COMM_EST,
        /// Its send queue has finished the requests that it had begun.
        SqDrained = IB_EVENT_SQ_DRAINED,
        /// It is in error, and will take no more receives from its SRQ.
        LastWqeReached = IB_EVENT_QP_LAST_WQE_REACHED,
        /// Its alternate path has become its path.
        PathMigrated = IB_EVENT_PATH_MIG,
        /// A packet asked it to migrate, but did not come by its alternate path.
        PathMigrationFailed = IB_EVENT_PATH_MIG_ERR,
    }
}

/// Raises a QP's events and names it in completions, from its first Modify QP to its destruction.
#[derive(Clone)]
pub struct QpHandle {
    pub(super) raw: Arc<RevocablePtr<bindings::ib_qp>>,
    pub(super) queues: Arc<QpQueues>,
}

impl QpHandle {
    /// Raises an event. The consumer's handler runs within the call, and may sleep.
    pub fn raise(&self, event: QpEvent) {
        self.raw.try_access(|qp| {
            // SAFETY: The QP is valid, and was published after its handler was set.
            unsafe {
                let mut event = bindings::ib_event {
                    device: (*qp).device,
                    element: bindings::ib_event__bindgen_ty_1 { qp },
                    event: event as u32,
                };
                if let Some(handler) = (*qp).event_handler {
                    handler(&mut event, (*qp).qp_context);
                }
            }
        });
    }
}

/// The state stored after the core's `ib_qp`: the driver's QP, its handle and its multicast groups.
#[pin_data]
pub(super) struct QpData<T> {
    #[pin]
    pub(super) driver: T,
    handle: QpHandle,
    capacity: bindings::ib_qp_cap,
    #[pin]
    groups: Mutex<McastGroups>,
    max_groups: u32,
    /// Whether it is bound to a counter set.
    #[pin]
    pub(super) counted: Mutex<bool>,
    /// The attributes that the device does not have.
    lacking: QpFields,
}

/// The core's `ib_qp`, followed by its state.
pub(super) type QpObject<D> = Object<D, bindings::ib_qp, QpData<<D as Driver>::Qp>>;

/// Adds the operations on QPs to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = QpObject::<D>::SIZE;
    ops.create_qp = callback(create_qp::<D>);
    ops.modify_qp = callback(modify_qp::<D>);
    ops.query_qp = callback(query_qp::<D>);
    ops.destroy_qp = callback(destroy_qp::<D>);
    ops.attach_mcast = callback(attach_mcast::<D>);
    ops.detach_mcast = callback(detach_mcast::<D>);
    ops.post_send = callback(post_send::<D>);
    ops.post_recv = callback(post_recv::<D>);
    ops.fill_res_qp_entry = callback(fill_res_qp_entry::<D>);
}

/// Returns `number` if a QP of type `kind` may have it.
fn check_number(kind: QpType, number: u32) -> Result<u32> {
    let allowed = match kind {
        QpType::Smi => 0..=0,
        QpType::Gsi => 1..=1,
        _ => 2..=MAX_QPN,
    };
    allowed.contains(&number).then_some(number).ok_or(EINVAL)
}

/// Creates a QP.
fn create_qp<D: Driver>(
    new: New<'_, QpObject<D>>,
    attr: &bindings::ib_qp_init_attr,
    caller: Caller<'_, D>,
) -> Result {
    let kind = QpType::try_from(attr.qp_type).or(Err(EOPNOTSUPP))?;
    let driver = new.driver()?;
    let device = driver.attributes();
    let flags = match device.blocks_multicast_loopback {
        true => bindings::IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK as u32,
        false => 0,
    };
    if attr.create_flags & !flags != 0 || !attr.rwq_ind_tbl.is_null() {
        return Err(EOPNOTSUPP);
    }
    // A process may name an SRQ for an XRC target, but the core does not keep it for the QP.
    let (srq, xrcd) = match kind {
        QpType::XrcTarget => (core::ptr::null_mut(), attr.xrcd),
        _ => (attr.srq, core::ptr::null_mut()),
    };
    // SAFETY: Each of these objects is null or a live one of this device.
    let (srq, xrcd, send_cq, recv_cq) = unsafe {
        (
            SrqObject::<D>::from_nullable(srq),
            XrcdObject::<D>::from_nullable(xrcd),
            cq::attach::<D>(attr.send_cq),
            cq::attach::<D>(attr.recv_cq),
        )
    };
    let pd = new.pd().ok();
    let init = QpInit {
        kind,
        pd: pd.map(|pd| &pd.driver),
        xrcd: xrcd.map(|xrcd| &**xrcd),
        send_cq,
        recv_cq,
        srq: srq.map(|srq| &srq.driver),
        capacity: QpCapacity::from_raw(&attr.cap),
        signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
        block_multicast_loopback: attr.create_flags != 0,
    };
    let user = caller.user()?;
    let mut lacking = QpFields::empty();
    if !device.capabilities.contains(Capability::PathMigration) {
        lacking |= QpField::AlternatePath | QpField::MigrationState;
    }
    if !device.limits_rates {
        lacking |= QpField::RateLimit;
    }
    let queues = pin_init!(QpQueues {
        send <- WorkQueue::new(),
        recv <- WorkQueue::new(),
        srq: srq.map(|srq| srq.queue),
        kind,
        signal_all: init.signal_all,
        in_error: Atomic::new(false),
        virtual_lkey: pd.and_then(|pd| pd.virtual_lkey()),
    });
    let handle = QpHandle {
        queues: Arc::pin_init(queues, GFP_KERNEL_ACCOUNT)?,
        raw: RevocablePtr::new(new.as_raw())?,
    };
    let state = try_pin_init!(QpData {
        driver <- D::Qp::create(driver, user, init, handle.clone()),
        handle: handle,
        capacity: attr.cap,
        groups <- new_mutex!(McastGroups::default()),
        max_groups: device.max_mcast_grp,
        counted <- new_mutex!(false),
        lacking,
    });
    new.init(state, |qp, fields| {
        fields.qp_num = check_number(kind, qp.driver.number())?;
        caller.respond(&qp.driver.response())
    })?;
    Ok(())
}

/// Changes a QP's state and attributes.
fn modify_qp<D: Driver>(
    qp: &QpObject<D>,
    attr: &Opaque<bindings::ib_qp_attr>,
    mask: c_int,
    udata: Udata<'_>,
) -> Result {
    // SAFETY: The core has finished creating a QP that it lets be changed, and `destroy_qp` revokes
    // the pointer. A QP that has never been changed has no events or completions.
    unsafe { qp.handle.raw.publish() };
    udata.none()?;
    // SAFETY: The caller has set the attributes in the mask.
    let change = unsafe { QpChange::read(attr.get(), mask as u32) }?;
    if change.fields().contains_any(qp.lacking) {
        return Err(EOPNOTSUPP);
    }
    let result = qp.driver.modify(&change);
    if let Some(state) = change.state() {
        qp.handle.queues.note_change(state, result.is_ok());
    }
    result
}

/// Returns a QP's attributes, and those that it was created with.
fn query_qp<D: Driver>(
    qp: &QpObject<D>,
    attr: &mut MaybeUninit<bindings::ib_qp_attr>,
    _mask: c_int,
    init: &mut MaybeUninit<bindings::ib_qp_init_attr>,
) -> Result {
    let (current, raw) = (qp.driver.query()?, qp.as_raw());
    // SAFETY: The QP is live, and these fields never change.
    let (send_cq, recv_cq, srq) = unsafe { ((*raw).send_cq, (*raw).recv_cq, (*raw).srq) };
    attr.write(current.to_raw(qp.capacity));
    init.write(bindings::ib_qp_init_attr {
        qp_type: qp.handle.queues.kind as u32,
        send_cq,
        recv_cq,
        srq,
        cap: qp.capacity,
        sq_sig_type: match qp.handle.queues.signal_all {
            true => bindings::IB_SIGNAL_ALL_WR,
            false => bindings::IB_SIGNAL_REQ_WR,
        },
        port_num: current.port_num,
        ..Default::default()
    });
    Ok(())
}

/// Destroys a QP, once no event or completion is under way.
fn destroy_qp<D: Driver>(qp: Owned<'_, QpObject<D>>, udata: Udata<'_>) -> Result {
    udata.none()?;
    qp.handle.raw.revoke();
    qp.destroy();
    Ok(())
}

crate::os::callback::pointer_parameters! {
    [] *mut bindings::ib_gid => &Gid;
}

/// Adds a QP to a multicast group.
fn attach_mcast<D: Driver>(qp: &QpObject<D>, gid: &Gid, lid: u16) -> Result {
    qp.groups
        .lock()
        .attach(gid, lid, qp.max_groups, || qp.driver.attach(gid, lid))
}

/// Takes a QP out of a multicast group.
fn detach_mcast<D: Driver>(qp: &QpObject<D>, gid: &Gid, lid: u16) -> Result {
    let mut groups = qp.groups.lock();
    if groups.detach(gid, lid)? {
        qp.driver.detach(gid);
    }
    Ok(())
}

/// Posts send requests to a QP.
fn post_send<D: Driver>(
    qp: &QpObject<D>,
    requests: WrList<'_, bindings::ib_send_wr>,
    bad: BadWr<'_, bindings::ib_send_wr>,
) -> Result {
    // SAFETY: The consumer is posting the requests to this QP, of a `D`.
    let mut list = unsafe { SendList::new(requests, &qp.handle.queues) };
    let result = qp.driver.post_send(&mut list);
    let queues = &qp.handle.queues;
    if list.peek().is_some_and(|refused| refused.length() == Ok(0)) {
        queues.note_refused_drain(&queues.send);
    }
    list.requests.finish(result, bad)
}

/// Posts receives to a QP.
fn post_recv<D: Driver>(
    qp: &QpObject<D>,
    requests: WrList<'_, bindings::ib_recv_wr>,
    bad: BadWr<'_, bindings::ib_recv_wr>,
) -> Result {
    let queues = &qp.handle.queues;
    let queue = RecvQueue::Own(&queues.recv);
    // SAFETY: The consumer is posting the requests to this QP, whose PD has that key.
    let mut list = unsafe { RecvList::new(requests, queue, queues.virtual_lkey) };
    let result = qp.driver.post_recv(&mut list);
    if list
        .peek()
        .is_some_and(|refused| refused.buffers().is_ok_and(<[_]>::is_empty))
    {
        queues.note_refused_drain(&queues.recv);
    }
    list.requests.finish(result, bad)
}

/// Adds the driver's details of a QP to a reply to `rdma resource`.
fn fill_res_qp_entry<D: Driver>(details: Details, qp: &QpObject<D>) -> Result {
    details.nest(|details| qp.driver.describe(details))
}

#[kunit_tests(cxiverbs_rdma_qp)]
mod tests {
    use super::*;

    #[test]
    fn only_the_management_qps_have_their_numbers() {
        let allowed = |kind| [0, 1, 2, 0xff_fffe, 0xff_ffff].map(|n| check_number(kind, n).is_ok());
        assert_eq!(allowed(QpType::Smi), [true, false, false, false, false]);
        assert_eq!(allowed(QpType::Gsi), [false, true, false, false, false]);
        assert_eq!(allowed(QpType::Ud), [false, false, true, true, false]);
    }
}
