// SPDX-License-Identifier: GPL-2.0

//! The device: the [`Driver`] trait, the operations on the device as a whole, and its events.

use core::{marker::PhantomData, mem::MaybeUninit};

use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
    types::Opaque,
};

use super::{
    bindings, c_enum, method, object::Object, revocable::RevocablePtr, udata::Udata,
    unsupported::refused, Ah, Context, CounterSet, Cq, DeviceAttr, Dm, FastReg, Mr, Mw, Pd, Poll,
    Port, PostRecv, PostSend, Qp, Srq, Xrcd,
};
use crate::os::callback::{callback, pointer_parameters};

c_enum! {
    /// What kind of node a device is.
    pub enum NodeType {
        /// An InfiniBand channel adapter.
        ChannelAdapter = RDMA_NODE_IB_CA,
        /// None that a standard defines.
        Unspecified = RDMA_NODE_UNSPECIFIED,
    }
}

/// How a device reaches the memory of the kernel's consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dma {
    /// Through the DMA of its parent. Consumers name memory by bus address.
    Parent,
    /// With the CPU. Consumers name memory by virtual address, and the driver copies it with
    /// [`super::SendWr::copy_data`] and [`super::Completions::push_message`].
    Virtual,
}

/// The number by which user space picks a provider: one of C's `enum rdma_driver_id`.
#[derive(Clone, Copy)]
pub struct DriverId(pub(super) u32);

impl DriverId {
    /// No number. A provider then recognises the device by its parent.
    pub const UNKNOWN: Self = Self(bindings::RDMA_DRIVER_UNKNOWN);

    /// Returns the driver id with this number. Call it in a constant.
    ///
    /// Those of rxe and siw fail the build, since unloading either unregisters every device that
    /// has its id:
    ///
    /// ```compile_fail,E0080
    /// const RXE: DriverId = DriverId::new(14);
    /// ```
    pub const fn new(id: u32) -> Self {
        assert!(id != bindings::RDMA_DRIVER_RXE && id != bindings::RDMA_DRIVER_SIW);
        Self(id)
    }
}

/// An RDMA device. The implementing type is the driver's state for it.
///
/// Each kind of object that it lacks is [`super::Unsupported`].
///
/// # Examples
///
/// A device that has ports, and no object yet:
///
/// ```
/// struct MyDevice<P> {
///     ports: [P; 2],
/// }
///
/// #[vtable]
/// impl<P: Port + 'static> Driver for MyDevice<P> {
///     type Port = P;
///     type Context = Unsupported;
///     type Pd = Unsupported;
///     type Xrcd = Unsupported;
///     type Mr = Unsupported;
///     type Mw = Unsupported;
///     type Cq = Unsupported;
///     type Qp = Unsupported;
///     type Srq = Unsupported;
///     type Ah = Unsupported;
///     type Dm = Unsupported;
///     type CounterSet = Unsupported;
///
///     const NODE_TYPE: NodeType = NodeType::Unspecified;
///     const DMA: Dma = Dma::Virtual;
///
///     fn attributes(&self) -> DeviceAttr {
///         DeviceAttr::default()
///     }
///
///     fn ports(&self) -> &[P] {
///         &self.ports
///     }
/// }
/// ```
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
    /// An allocation of device memory.
    type Dm: Dm<Self>;
    /// The counters of some QPs.
    type CounterSet: CounterSet<Self>;

    /// What kind of node it is.
    const NODE_TYPE: NodeType;
    /// How it reaches memory.
    const DMA: Dma;
    /// The driver's number for user space.
    const ID: DriverId = DriverId::UNKNOWN;
    /// The version of the driver's user ABI.
    const ABI_VERSION: u32 = 0;
    /// The driver's own uverbs objects, and its additions to the core's.
    const OBJECTS: &'static [method::Object<Self>] = &[];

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
    fn set_description(&self, _description: &[u8; 64]) -> Result {
        refused()
    }

    /// Returns the names of a port's counters, for `rdma statistic`.
    fn counter_names() -> impl Iterator<Item = &'static CStr> {
        core::iter::empty()
    }

    /// Reads a port's counters, in the order of their names.
    fn read_counters(&self, _port: &Self::Port, _values: &mut [u64]) -> Result {
        refused()
    }
}

/// The state stored after the core's `ib_device`: the driver, and what the core borrows or needs.
#[pin_data]
pub(super) struct DeviceState<D> {
    pub(super) driver: Arc<D>,
    /// The number of ports that the core knows.
    pub(super) num_ports: u32,
    pub(super) events: DeviceEvents,
    /// The device, for as long as a [`super::Umem`] can be released.
    pub(super) for_umem: Arc<RevocablePtr<bindings::ib_device>>,
    pub(super) parent: ARef<kernel::device::Device>,
    pub(super) counters: KVec<bindings::rdma_stat_desc>,
    pub(super) definitions: KVec<bindings::uapi_definition>,
    /// Held while the node description changes, in the driver and in the C device.
    #[pin]
    pub(super) description_lock: Mutex<()>,
}

/// The core's device and its state, live from before registration until after its last operation.
pub(super) type DeviceObject<D> = Object<D, bindings::rust_ib_device, DeviceState<D>>;

pointer_parameters! {
    [D] *mut bindings::ib_device => &DeviceObject<D>;
}

impl<D: Driver> DeviceState<D> {
    /// Returns the port with this number, counted from 1.
    pub(super) fn port(&self, number: u32) -> Result<&D::Port> {
        let ports = self.driver.ports();
        ports.get((number as usize).wrapping_sub(1)).ok_or(EINVAL)
    }
}

c_enum! {
    /// An asynchronous event of a port.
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
pub struct DeviceEvents(pub(super) Arc<RevocablePtr<bindings::ib_device>>);

impl DeviceEvents {
    /// Raises an event of the port with this number. A port that the device lacks is ignored.
    pub fn port(&self, port: u32, event: PortEvent) {
        self.dispatch(event as u32, port);
    }

    /// Reports that the device has failed.
    pub fn fatal(&self) {
        // The core's users read the port of this event too, so it names the first.
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL, 1);
    }

    /// Sends a port's event to the device's users, if the port exists and the device is registered.
    fn dispatch(&self, event: bindings::ib_event_type, port_num: u32) {
        self.0.try_access(|device| {
            // SAFETY: The device is registered during the access, and the count is fixed by then.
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

/// Adds the operations on the device as a whole to its table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.enable_driver = callback(enable_driver::<D>);
    ops.query_device = callback(query_device::<D>);
    ops.modify_device = callback(modify_device::<D>);
    ops.get_dev_fw_str = callback(get_dev_fw_str::<D>);
}

/// Lets the device raise events, just before the core tells its clients of it.
fn enable_driver<D: Driver>(device: &DeviceObject<D>) -> Result {
    // SAFETY: The core has set up the caches that events update, and the registration revokes the
    // pointer before it unregisters the device.
    unsafe { device.events.0.publish() };
    Ok(())
}

/// Returns the device's capabilities and limits.
fn query_device<D: Driver>(
    device: &DeviceObject<D>,
    result: &mut MaybeUninit<bindings::ib_device_attr>,
    udata: Udata<'_>,
) -> Result {
    result.write(device.driver.attributes().to_raw());
    udata.none()
}

/// Sets the node description.
fn modify_device<D: Driver>(
    device: &DeviceObject<D>,
    mask: c_int,
    change: &Opaque<bindings::ib_device_modify>,
) -> Result {
    if mask as u32 != bindings::IB_DEVICE_MODIFY_NODE_DESC {
        return Err(EOPNOTSUPP);
    }
    // SAFETY: The mask says that this field is set.
    let description = unsafe { (*change.get()).node_desc };
    let _serialized = device.description_lock.lock();
    device.driver.set_description(&description)?;
    // SAFETY: The device is live, and the description has the field's size. The lock excludes other
    // writers. The core's readers take none, so the store is made in C, as other drivers make it.
    unsafe { bindings::ib_set_node_desc(device.as_raw().cast(), description.as_ptr()) };
    Ok(())
}

/// The buffer for the firmware's version.
///
/// # Invariants
///
/// It has `IB_FW_VERSION_NAME_MAX` bytes, which may be written during `'a`.
#[repr(transparent)]
struct VersionText<'a>(*mut c_char, PhantomData<&'a mut ()>);

pointer_parameters! {
    [] *mut c_char => VersionText<'_>;
}

/// Writes the firmware's version as text.
fn get_dev_fw_str<D: Driver>(device: &DeviceObject<D>, text: VersionText<'_>) {
    let version = device.driver.attributes().fw_ver;
    let [major, minor, patch] = [32, 16, 0].map(|shift| c_uint::from((version >> shift) as u16));
    let (size, format) = (bindings::IB_FW_VERSION_NAME_MAX as usize, c"%u.%u.%u");
    // SAFETY: `text` has `size` bytes, and the arguments match the format.
    unsafe { kernel::bindings::snprintf(text.0, size, format.as_char_ptr(), major, minor, patch) };
}
