// SPDX-License-Identifier: GPL-2.0

//! The device: the [`Driver`] trait, the operations on the device as a whole, and its events.

use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};

use super::{
    bindings, c_enum,
    gate::Gate,
    method,
    object::{status, Object},
    udata::Udata,
    Ah, Context, Cq, DeviceAttr, FastReg, Mr, Mw, Pd, Poll, Port, PostRecv, PostSend, Qp, Srq,
    Xrcd,
};

/// An RDMA device. The implementing type is the driver's state for it.
#[vtable]
pub trait Driver: Sized + Send + Sync + 'static {
    /// A port.
    type Port: Port;
    /// A process's open device.
    type Context: Context<Self>;
    /// A protection domain.
    type Pd: Pd<Self>;
    /// An XRC domain.
    type Xrcd: Xrcd<Self>;
    /// A memory region.
    type Mr: Mr<Self> + FastReg;
    /// A memory window.
    type Mw: Mw<Self>;
    /// A completion queue.
    type Cq: Cq<Self> + Poll;
    /// A queue pair.
    type Qp: Qp<Self> + PostSend<Self> + PostRecv;
    /// A shared receive queue.
    type Srq: Srq<Self> + PostRecv;
    /// An address handle.
    type Ah: Ah<Self>;

    /// The version of the driver's user ABI.
    const ABI_VERSION: u32;
    /// The driver's own uverbs objects, and its additions to the core's.
    const OBJECTS: &'static [method::Object<Self>];

    /// Returns the device's capabilities and limits.
    fn attributes(&self) -> DeviceAttr;

    /// Returns the kind of adapter, if it has a name, for `hca_type` in sysfs.
    fn model(&self) -> &CStr {
        c""
    }

    /// Returns what identifies its board, if anything does, for `board_id` in sysfs.
    fn board(&self) -> &CStr {
        c""
    }

    /// Returns the ports, which the core numbers from 1.
    fn ports(&self) -> &[Self::Port];

    /// Sets the node description that the subnet management agent reports.
    fn set_description(&self, description: &[u8; 64]) -> Result;

    /// Returns the names of a port's counters, for `rdma statistic`.
    fn counter_names() -> impl Iterator<Item = &'static CStr>;

    /// Reads a port's counters, in the order of their names.
    fn read_counters(&self, port: &Self::Port, values: &mut [u64]) -> Result;
}

/// What follows the C device.
pub(super) struct DeviceState<D> {
    pub(super) driver: Arc<D>,
    pub(super) events: DeviceEvents,
    /// Open for as long as a [`super::Umem`] can be released.
    pub(super) pinned: Arc<Gate<bindings::ib_device>>,
    pub(super) parent: ARef<kernel::device::Device>,
    pub(super) counters: KVec<bindings::rdma_stat_desc>,
    pub(super) definitions: KVec<bindings::uapi_definition>,
}

pub(super) type DeviceObject<D> = Object<bindings::rust_ib_device, DeviceState<D>>;

/// Returns the state of a device.
///
/// # Safety
///
/// `raw` is the device of a [`super::Registration`] of a `D`, and is in one of its operations
/// during `'a`. The registration destroys the state only after the last operation.
pub(super) unsafe fn state<'a, D>(raw: *mut bindings::ib_device) -> &'a DeviceState<D> {
    // SAFETY: The `ib_device` is the first field of a live `DeviceObject<D>`.
    unsafe { DeviceObject::state(raw.cast()) }
}

/// Returns the driver of a device.
///
/// # Safety
///
/// As for [`state`].
pub(super) unsafe fn driver<'a, D: 'a>(raw: *mut bindings::ib_device) -> &'a Arc<D> {
    // SAFETY: By the caller's promise.
    &unsafe { state(raw) }.driver
}

c_enum! {
    /// Something that happened to a port.
    pub enum PortEvent {
        /// It became active.
        Active = IB_EVENT_PORT_ACTIVE,
        /// It is no longer active.
        Error = IB_EVENT_PORT_ERR,
        /// Its LID changed.
        LidChange = IB_EVENT_LID_CHANGE,
        /// Its P_Key table changed.
        PkeyChange = IB_EVENT_PKEY_CHANGE,
        /// Its GID table changed.
        GidChange = IB_EVENT_GID_CHANGE,
        /// Its subnet manager changed.
        SmChange = IB_EVENT_SM_CHANGE,
        /// The subnet manager asks clients to register again.
        ClientReregister = IB_EVENT_CLIENT_REREGISTER,
    }
}

/// Raises a device's events while it is registered, from any context.
#[derive(Clone)]
pub struct DeviceEvents(pub(super) Arc<Gate<bindings::ib_device>>);

impl DeviceEvents {
    /// Reports an event of the port with this number. One that the device lacks is ignored.
    pub fn port(&self, port: u32, event: PortEvent) {
        self.dispatch(event as u32, port);
    }

    /// Reports that the device has failed.
    pub fn fatal(&self) {
        // The core's users read the port of this event too, so it names the first.
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL, 1);
    }

    fn dispatch(&self, event: bindings::ib_event_type, port_num: u32) {
        self.0.enter(|device| {
            // SAFETY: The gate keeps the device registered, and the count is fixed by then.
            if (1..=unsafe { (*device).phys_port_cnt }).contains(&port_num) {
                let mut event = bindings::ib_event {
                    device,
                    event,
                    ..Default::default()
                };
                event.element.port_num = port_num;
                // SAFETY: The event names a port of a registered device. The core copies it.
                unsafe { bindings::ib_dispatch_event(&event) };
            }
        });
    }
}

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.enable_driver = Some(enable::<D>);
    ops.query_device = Some(query::<D>);
    ops.modify_device = Some(modify::<D>);
    ops.get_dev_fw_str = Some(firmware::<D>);
}

/// # Safety
///
/// Only for the core, as `enable_driver` of a `D`.
unsafe extern "C" fn enable<D: Driver>(device: *mut bindings::ib_device) -> c_int {
    // SAFETY: The core has set up the caches that events update, and the registration closes the
    // gate before it frees the device.
    unsafe { state::<D>(device).events.0.open() };
    0
}

/// # Safety
///
/// Only for the core, as `query_device` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    device: *mut bindings::ib_device,
    attr: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    let (driver, udata) = unsafe { (driver::<D>(device), Udata::new(udata)) };
    // SAFETY: `attr` is the operation's result.
    unsafe { attr.write(driver.attributes().to_raw()) };
    status(|| udata.none())
}

/// # Safety
///
/// Only for the core, as `modify_device` of a `D`.
unsafe extern "C" fn modify<D: Driver>(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    status(|| {
        if mask as u32 != bindings::IB_DEVICE_MODIFY_NODE_DESC {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: These are the operation's arguments, and the mask says that this field is set.
        let (driver, description) = unsafe { (driver::<D>(device), (*change).node_desc) };
        driver.set_description(&description)?;
        // SAFETY: The core leaves this field to the driver. Its readers bound their reads and
        // tolerate a mixture of old and new bytes.
        unsafe { (&raw mut (*device).node_desc).write_volatile(description) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `get_dev_fw_str` of a `D`.
unsafe extern "C" fn firmware<D: Driver>(device: *mut bindings::ib_device, text: *mut c_char) {
    // SAFETY: This is the operation's device.
    let version = unsafe { driver::<D>(device) }.attributes().fw_ver;
    let [major, minor, patch] = [32, 16, 0].map(|shift| c_uint::from((version >> shift) as u16));
    let size = bindings::IB_FW_VERSION_NAME_MAX as usize;
    // SAFETY: `text` has `size` bytes, and the arguments match the format.
    unsafe {
        kernel::bindings::snprintf(text, size, c"%u.%u.%u".as_char_ptr(), major, minor, patch)
    };
}
