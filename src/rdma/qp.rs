// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use kernel::{prelude::*, sync::Arc};

use super::{
    bindings, c_enum, cq, device,
    gate::Gate,
    object::{status, Object},
    pd::{PdObject, XrcdObject},
    srq::SrqObject,
    udata::Udata,
    wr::{Queue, RecvList, SendList},
    Details, Driver, Gid, Payload, PostRecv, PostSend, QpAttr, QpCapacity, QpChange, QpType, User,
};

/// What a new QP is to be. Creation flags are refused with `EOPNOTSUPP`.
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
}

/// A queue pair. It is dropped before the objects in its [`QpInit`].
pub trait Qp<D: Driver>: Sized + Send + Sync {
    /// The driver data that creates one.
    type Request: Payload;
    /// The driver data that describes one.
    type Response: Payload;

    /// Creates a QP. There is no `user` for a consumer in the kernel, nor for any XRC target,
    /// which belongs to its domain.
    fn create(
        device: &Arc<D>,
        user: Option<User<'_, D, Self::Request>>,
        init: QpInit<'_, D>,
        handle: QpHandle,
    ) -> impl PinInit<Self, Error>;

    /// Returns its number: 0 for [`QpType::Smi`] and 1 for [`QpType::Gsi`].
    fn number(&self) -> u32;

    /// Returns the response to creating it.
    fn response(&self) -> Self::Response;

    /// Changes it. After an error it is as it was.
    fn modify(&self, change: &QpChange) -> Result;

    /// Returns its attributes.
    fn query(&self) -> Result<QpAttr>;

    /// Adds it to a multicast group. It is a UD QP, and the GID is a multicast GID.
    fn attach(&self, gid: &Gid, lid: u16) -> Result;

    /// Undoes one `attach` with the same arguments. A QP that stays attached cannot be destroyed.
    fn detach(&self, gid: &Gid, lid: u16) -> Result;

    /// Lists the driver's details of it.
    fn describe(&self, details: &mut Details) -> Result;
}

c_enum! {
    /// Something that happened to a QP.
    pub enum QpEvent {
        /// It went to the error state, for a reason that no completion can give.
        Fatal = IB_EVENT_QP_FATAL,
        /// It went to the error state because a peer sent an invalid request.
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        /// It went to the error state because a peer broke an access rule.
        AccessError = IB_EVENT_QP_ACCESS_ERR,
        /// A message arrived before it was ready to send.
        Established = IB_EVENT_COMM_EST,
        /// It has finished the requests that it had begun.
        Drained = IB_EVENT_SQ_DRAINED,
        /// It is in error, and will take no more receives from its SRQ.
        LastReceive = IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// Names a QP in events and completions, from its first change until it is destroyed.
#[derive(Clone)]
pub struct QpHandle {
    pub(super) gate: Arc<Gate<bindings::ib_qp>>,
    /// The queue that its receives are posted to.
    pub(super) receives: Queue,
}

impl QpHandle {
    /// Raises an event. The consumer's handler runs within the call, and may sleep.
    pub fn raise(&self, event: QpEvent) {
        self.gate.enter(|qp| {
            // SAFETY: The gate keeps the QP valid, and opened after its handler was set.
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

/// What follows the C QP.
#[pin_data]
struct QpState<T> {
    #[pin]
    driver: T,
    handle: QpHandle,
    capacity: bindings::ib_qp_cap,
    signalling: bindings::ib_sig_type,
}

type QpObject<D> = Object<bindings::ib_qp, QpState<<D as Driver>::Qp>>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = QpObject::<D>::SIZE;
    ops.create_qp = Some(create::<D>);
    ops.modify_qp = Some(modify::<D>);
    ops.query_qp = Some(query::<D>);
    ops.destroy_qp = Some(destroy::<D>);
    ops.attach_mcast = Some(attach::<D>);
    ops.detach_mcast = Some(detach::<D>);
    ops.post_send = Some(post_send::<D>);
    ops.post_recv = Some(post_recv::<D>);
    ops.fill_res_qp_entry = Some(describe::<D>);
}

/// # Safety
///
/// Only for the core, as `create_qp` of a `D`.
unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the device.
    let (driver, attr, udata) = unsafe {
        (
            device::driver::<D>((*raw).device),
            &*attr,
            Udata::new(udata),
        )
    };
    status(|| {
        let kind = QpType::try_from(attr.qp_type).or(Err(EOPNOTSUPP))?;
        if attr.create_flags != 0 || !attr.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: Each of these objects is null or a live one of this device.
        let srq = unsafe { SrqObject::<D>::optional(attr.srq) };
        // A process may name an SRQ for an XRC target, but the core does not keep it for the QP.
        let srq = srq.filter(|_| kind != QpType::XrcTarget);
        // SAFETY: As above. The core sets the XRC domain only for an XRC target.
        let init = unsafe {
            QpInit {
                kind,
                pd: PdObject::<D>::optional((*raw).pd),
                xrcd: (kind == QpType::XrcTarget)
                    .then(|| XrcdObject::<D>::optional(attr.xrcd))
                    .flatten(),
                send_cq: cq::attach::<D>(attr.send_cq),
                recv_cq: cq::attach::<D>(attr.recv_cq),
                srq: srq.map(|srq| &srq.driver),
                capacity: QpCapacity::from_raw(&attr.cap),
                signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            }
        };
        // SAFETY: A process has a context before it creates a QP.
        let user = unsafe { udata.user() }?;
        let gate = Gate::new(raw)?;
        let handle = QpHandle {
            receives: srq.map_or(Queue::Receive(gate.serial), |srq| srq.handle.queue()),
            gate,
        };
        let state = try_pin_init!(QpState {
            driver <- D::Qp::create(driver, user, init, handle.clone()),
            handle: handle,
            capacity: attr.cap,
            signalling: attr.sq_sig_type,
        });
        let finish = |qp: &QpState<D::Qp>| {
            // SAFETY: The core leaves the number to this operation.
            unsafe { (*raw).qp_num = qp.driver.number() };
            udata.respond(&qp.driver.response())
        };
        // SAFETY: The core allocated `size_ib_qp` bytes, and calls `destroy` before freeing them.
        unsafe { QpObject::<D>::create(raw, state, finish) }
    })
}

/// # Safety
///
/// Only for the core, as `modify_qp` of a `D`.
unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (qp, udata) = unsafe { (QpObject::<D>::state(raw), Udata::new(udata)) };
    // SAFETY: The core has finished creating a QP that it lets be changed, and `destroy` closes the
    // gate. A QP that has never been changed has no events or completions.
    unsafe { qp.handle.gate.open() };
    status(|| {
        udata.none()?;
        // SAFETY: The caller has set the attributes in the mask.
        let change = unsafe { QpChange::read(attr, mask as u32) }?;
        qp.driver.modify(&change)
    })
}

/// # Safety
///
/// Only for the core, as `query_qp` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: This is the operation's QP.
    let qp = unsafe { QpObject::<D>::state(raw) };
    status(|| {
        let current = qp.driver.query()?;
        // SAFETY: These are the operation's results. The fields that are read never change.
        unsafe {
            attr.write(current.to_raw(qp.capacity));
            init.write(bindings::ib_qp_init_attr {
                qp_type: (*raw).qp_type,
                send_cq: (*raw).send_cq,
                recv_cq: (*raw).recv_cq,
                srq: (*raw).srq,
                cap: qp.capacity,
                sq_sig_type: qp.signalling,
                port_num: current.port_num,
                ..Default::default()
            });
        }
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `destroy_qp` of a `D`.
unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments. If it succeeds, it is the last on the QP.
    status(|| unsafe {
        Udata::new(udata).none()?;
        QpObject::<D>::state(raw).handle.gate.close();
        QpObject::<D>::destroy(raw);
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `attach_mcast` of a `D`.
unsafe extern "C" fn attach<D: Driver>(
    raw: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (qp, gid) = unsafe { (QpObject::<D>::state(raw), gid.cast::<Gid>().read()) };
    status(|| qp.driver.attach(&gid, lid))
}

/// # Safety
///
/// Only for the core, as `detach_mcast` of a `D`.
unsafe extern "C" fn detach<D: Driver>(
    raw: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (qp, gid) = unsafe { (QpObject::<D>::state(raw), gid.cast::<Gid>().read()) };
    status(|| qp.driver.detach(&gid, lid))
}

/// # Safety
///
/// Only for the core, as `post_send` of a `D`.
unsafe extern "C" fn post_send<D: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    refused: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: These are the operation's QP, and its requests for a QP of that type.
    let (qp, mut list) = unsafe {
        let qp = QpObject::<D>::state(raw);
        let queue = Queue::Send(qp.handle.gate.serial);
        (qp, SendList::new(first, queue, (*raw).qp_type))
    };
    let result = qp.driver.post_send(&mut list);
    // SAFETY: This is the operation's result.
    unsafe { list.finish(result, refused) }
}

/// # Safety
///
/// Only for the core, as `post_recv` of a `D`.
unsafe extern "C" fn post_recv<D: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    refused: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: These are the operation's QP and requests.
    let (qp, mut list) = unsafe {
        let qp = QpObject::<D>::state(raw);
        (
            qp,
            RecvList::new(first, Queue::Receive(qp.handle.gate.serial)),
        )
    };
    let result = qp.driver.post_recv(&mut list);
    // SAFETY: This is the operation's result.
    unsafe { list.finish(result, refused) }
}

/// # Safety
///
/// Only for the core, as `fill_res_qp_entry` of a `D`.
unsafe extern "C" fn describe<D: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: This is the operation's QP. Destruction waits for the resource tracker's users.
    let qp = &unsafe { QpObject::<D>::state(raw) }.driver;
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| qp.describe(details)) }
}
