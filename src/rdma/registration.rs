// SPDX-License-Identifier: GPL-2.0

//! Allocating a device and registering it with the core.

use core::ptr::{self, NonNull};

use kernel::{
    device::{Bound, Device},
    devres::{self, Devres},
    error::to_result,
    module::this_module,
    prelude::*,
    sync::{new_mutex, Arc},
    types::ScopeGuard,
};

use super::{
    ah, bindings, context, counter_set, counters, cq,
    device::{self, DeviceEvents, DeviceObject, DeviceState},
    dm, method, mr, mw,
    object::{New, Owned},
    pd, port, qp,
    revocable::RevocablePtr,
    smp, srq, sysfs, AhAttr, Dma, Driver, Mad, NodeType, Port, Protocol,
};
use crate::os::callback::{callback, FromRaw};

/// A device's name prefix, node GUID, description and completion vectors, for registering it.
pub struct Identity {
    /// The start of its name, which the core follows with the lowest free number.
    pub prefix: &'static CStr,
    /// Its node GUID.
    pub node_guid: u64,
    /// Its first node description, padded with zeros.
    pub description: [u8; 64],
    /// The number of its completion vectors.
    pub vectors: u16,
}

/// A registered device. Dropping it destroys every object of every consumer and process, without
/// waiting for processes to close the device, and then drops its reference to the driver.
///
/// If it is forgotten, unbinding the parent does that. It cannot be kept for longer:
///
/// ```compile_fail,E0521
/// fn keep<D: Driver>(registration: Registration<'_, D>, keep: fn(Registration<'static, D>)) {
///     keep(registration)
/// }
/// ```
pub struct Registration<'bound, D: Driver> {
    device: Devres<IbDevice<D>>,
    parent: &'bound Device<Bound>,
    driver: Arc<D>,
}

impl<'bound, D: Driver> Registration<'bound, D> {
    /// Registers the device that `driver` makes. The core's clients use it before this returns.
    ///
    /// `parent` is any bound device. With [`Dma::Parent`], it does the device's DMA.
    ///
    /// Gives `EINVAL` for a prefix with a `%`, for no vector, port, P_Key or GID, and unless the
    /// ports speak InfiniBand exactly if the node is a channel adapter.
    pub fn new(
        parent: &'bound Device<Bound>,
        identity: &Identity,
        driver: impl FnOnce(DeviceEvents) -> Result<Arc<D>>,
    ) -> Result<Self> {
        // SAFETY: Devres drops the device before the parent is unbound.
        let device = unsafe { IbDevice::register(parent, identity, driver) }?;
        Ok(Self {
            driver: device.object().driver.clone(),
            device: Devres::new(parent, device)?,
            parent,
        })
    }

    /// As [`Self::new`], for a device that is to stay until `parent` is unbound.
    pub fn new_until_unbind(
        parent: &Device<Bound>,
        identity: &Identity,
        driver: impl FnOnce(DeviceEvents) -> Result<Arc<D>>,
    ) -> Result {
        // SAFETY: Devres drops the device before the parent is unbound.
        let device = unsafe { IbDevice::register(parent, identity, driver) }?;
        devres::register(parent, device, GFP_KERNEL)
    }

    /// Returns the driver's state.
    pub fn driver(&self) -> &Arc<D> {
        &self.driver
    }

    /// Sends a subnet management packet that needs no response, such as a trap, by LID. A port
    /// that the device lacks gives `EINVAL`.
    ///
    /// It waits for the core's MAD layer, so the caller holds no lock that a port's operations take.
    pub fn send_smp(&self, to: AhAttr, mad: &Mad) -> Result {
        let device = self.device.access(self.parent)?;
        if !(1..=device.object().num_ports).contains(&to.port) {
            return Err(EINVAL);
        }
        // SAFETY: The device is registered while it is borrowed, begins with its `ib_device`, and
        // has that port.
        unsafe { smp::send(device.raw.as_ptr().cast(), to, mad) }
    }
}

/// Owns the core's `ib_device` and its state. Dropping it unregisters and frees the device.
///
/// # Invariants
///
/// `raw` is from `ib_alloc_device` and is live, `registered` says whether the core has registered
/// it, and its parent is bound.
struct IbDevice<D: Driver> {
    raw: NonNull<DeviceObject<D>>,
    registered: bool,
}

// SAFETY: A device may be unregistered from any thread, and `D` is `Send` and `Sync`.
unsafe impl<D: Driver> Send for IbDevice<D> {}
// SAFETY: Shared access gives only shared access to `D`, and calls that the core synchronises.
unsafe impl<D: Driver> Sync for IbDevice<D> {}

impl<D: Driver> IbDevice<D> {
    /// Allocates a device, and registers it.
    ///
    /// # Safety
    ///
    /// The result is dropped before `parent` is unbound.
    unsafe fn register(
        parent: &Device<Bound>,
        identity: &Identity,
        driver: impl FnOnce(DeviceEvents) -> Result<Arc<D>>,
    ) -> Result<Self> {
        check::<D>(identity)?;
        let name = kernel::str::CString::try_from_fmt(fmt!("{}%d", identity.prefix))?;
        let mut this = Self::allocate(parent, identity, driver)?;
        let (raw, ops) = (this.raw.as_ptr().cast(), operations::<D>(this.object()));
        let dma = match D::DMA {
            Dma::Parent => raw_device(parent),
            Dma::Virtual => ptr::null_mut(),
        };
        // SAFETY: The device is not registered yet. The parameters of each operation state only
        // what the core guarantees of its arguments, for a device of a `D`.
        unsafe { bindings::ib_set_device_ops(raw, &ops) };
        // SAFETY: The device is complete, and `name` has one conversion, which is `%d`.
        to_result(unsafe { bindings::ib_register_device(raw, name.as_char_ptr(), dma) })?;
        this.registered = true;
        Ok(this)
    }

    /// Allocates a device, creates the driver's state, and fills in all but its table of operations.
    fn allocate(
        parent: &Device<Bound>,
        identity: &Identity,
        driver: impl FnOnce(DeviceEvents) -> Result<Arc<D>>,
    ) -> Result<Self> {
        // SAFETY: The size is at least that of an `ib_device`.
        let ib = unsafe { bindings::ib_alloc_device(DeviceObject::<D>::SIZE) };
        let raw = NonNull::new(ib.cast::<bindings::rust_ib_device>()).ok_or(ENOMEM)?;
        // SAFETY: The guard runs only if the state was not initialised.
        let allocated = ScopeGuard::new(|| unsafe { bindings::ib_dealloc_device(ib) });

        let events = DeviceEvents(RevocablePtr::new(ib)?);
        let driver_state = driver(events.clone())?;
        let ports = u8::try_from(driver_state.ports().len())?;
        let state = try_pin_init!(DeviceState {
            counters: counters::descriptions::<D>()?,
            definitions: method::definitions::<D>()?,
            for_umem: RevocablePtr::new(ib)?,
            parent: <&Device>::into(parent),
            description_lock <- new_mutex!(()),
            driver: driver_state,
            num_ports: ports.into(),
            events: events,
        });
        // SAFETY: The core allocated that size, nothing else knows the device, and `drop` destroys
        // the state before it frees the memory.
        let new: New<'_, DeviceObject<D>> = unsafe { FromRaw::from_raw(raw.as_ptr()) };
        let state = new.init(state, |state, device| {
            device.req_notify_cq = callback(cq::req_notify_cq::<D>);
            device.modify_srq = callback(srq::modify_srq::<D>);
            device.alloc_mr = callback(mr::alloc_mr::<D>);
            device.advise_mr = callback(pd::advise_mr::<D>);
            device.ib.node_type = D::NODE_TYPE as u8;
            device.ib.node_guid = identity.node_guid.to_be();
            device.ib.node_desc = identity.description;
            device.ib.phys_port_cnt = ports.into();
            device.ib.num_comp_vectors = identity.vectors.into();
            // The definitions are on the heap, and last as long as the state.
            device.ib.driver_def = state.definitions.as_ptr();
            (ports != 0).then_some(()).ok_or(EINVAL)
        })?;
        allocated.dismiss();
        // SAFETY: The core has initialised this member of the union, and nothing else knows it yet.
        unsafe { (*(*ib).__bindgen_anon_1.dev).parent = raw_device(parent) };
        // SAFETY: `drop` revokes the pointer before it frees the device.
        unsafe { state.for_umem.publish() };
        // INVARIANT: The state was just initialised.
        Ok(Self {
            raw: raw.cast(),
            registered: false,
        })
    }

    /// Returns the C device with the driver's state.
    fn object(&self) -> &DeviceObject<D> {
        // SAFETY: The device is live by the invariant.
        unsafe { self.raw.as_ref() }
    }
}

impl<D: Driver> Drop for IbDevice<D> {
    fn drop(&mut self) {
        let (raw, for_umem) = (self.object().as_raw(), self.object().for_umem.clone());
        self.object().events.0.revoke();
        if self.registered {
            // SAFETY: The device is registered. This waits for its events and its operations.
            unsafe { bindings::ib_unregister_device(raw.cast()) };
        } else {
            // The driver may have raised an event before the registration failed.
            bindings::flush_ib_wq();
        }
        // SAFETY: The device is live, and no operation runs or will.
        let device: Owned<'_, DeviceObject<D>> = unsafe { FromRaw::from_raw(raw) };
        device.destroy();
        for_umem.revoke();
        // SAFETY: The device is not registered, and nothing of this layer's can reach it any more.
        unsafe { bindings::ib_dealloc_device(raw.cast()) };
    }
}

/// Checks what the core does not before registration: the name prefix, that there are vectors,
/// P_Keys and GIDs, that protocol and node type agree, and that the kind of DMA is available.
fn check<D: Driver>(identity: &Identity) -> Result {
    let infiniband = D::Port::PROTOCOL == Protocol::InfiniBand;
    // The core uses the name as a format, and its clients use the first entry of each table.
    let valid = !identity.prefix.to_bytes().contains(&b'%')
        && ![identity.vectors, D::Port::PKEYS, D::Port::GIDS].contains(&0)
        && infiniband == (D::NODE_TYPE == NodeType::ChannelAdapter)
        && (D::DMA == Dma::Parent || cfg!(CONFIG_INFINIBAND_VIRT_DMA));
    valid.then_some(()).ok_or(EINVAL)
}

/// Returns the C structure, of which a `Device` is a transparent wrapper.
fn raw_device(device: &Device<Bound>) -> *mut bindings::device {
    ptr::from_ref(device).cast_mut().cast()
}

/// Returns the table of a device's operations.
fn operations<D: Driver>(device: &DeviceState<D>) -> bindings::ib_device_ops {
    let mut ops = bindings::ib_device_ops {
        owner: this_module::<D::OwnerModule>().as_ptr(),
        driver_id: D::ID.0,
        uverbs_abi_ver: D::ABI_VERSION,
        ..Default::default()
    };
    ops.set_uverbs_robust_udata(1);
    device::install::<D>(&mut ops);
    sysfs::install::<D>(&mut ops);
    port::install::<D>(&mut ops);
    context::install::<D>(&mut ops);
    pd::install::<D>(&mut ops);
    mr::install::<D>(&mut ops);
    mw::install::<D>(&mut ops);
    cq::install::<D>(&mut ops);
    qp::install::<D>(&mut ops);
    srq::install::<D>(&mut ops);
    ah::install::<D>(&mut ops);
    dm::install::<D>(&mut ops);
    if !device.counters.is_empty() {
        counters::install::<D>(&mut ops);
        counter_set::install::<D>(&mut ops);
    }
    ops
}

#[kunit_tests(cxiverbs_rdma_registration)]
mod tests {
    use kernel::faux;

    use super::*;
    use crate::rdma::{DeviceAttr, Gid, PortAttr, PortEvent, Unsupported};

    const IDENTITY: Identity = Identity {
        prefix: c"cxiverbs_test",
        node_guid: 1,
        description: [0; 64],
        vectors: 1,
    };

    /// A device without objects, which is also the type of its ports. They have half as many GIDs
    /// as P_Keys.
    #[derive(Clone, Copy)]
    struct Empty<const PORTS: usize, const PKEYS: u16, const INFINIBAND: bool>;
    type Valid = Empty<1, 2, false>;

    impl<const PORTS: usize, const PKEYS: u16, const INFINIBAND: bool> Port
        for Empty<PORTS, PKEYS, INFINIBAND>
    {
        const PROTOCOL: Protocol = match INFINIBAND {
            true => Protocol::InfiniBand,
            false => Protocol::Unspecified,
        };
        const PKEYS: u16 = PKEYS;
        const GIDS: u16 = PKEYS / 2;

        fn query(&self) -> Result<PortAttr> {
            Ok(PortAttr::default())
        }

        fn gid(&self, _: usize) -> Result<Gid> {
            Ok([1; 16])
        }

        fn pkey(&self, _: usize) -> Result<u16> {
            Ok(0xffff)
        }
    }

    #[vtable]
    impl<const PORTS: usize, const PKEYS: u16, const INFINIBAND: bool> Driver
        for Empty<PORTS, PKEYS, INFINIBAND>
    {
        type Port = Self;
        type Context = Unsupported;
        type Pd = Unsupported;
        type Xrcd = Unsupported;
        type Mr = Unsupported;
        type Mw = Unsupported;
        type Cq = Unsupported;
        type Qp = Unsupported;
        type Srq = Unsupported;
        type Ah = Unsupported;
        type Dm = Unsupported;
        type CounterSet = Unsupported;

        const NODE_TYPE: NodeType = NodeType::Unspecified;
        const DMA: Dma = Dma::Virtual;

        fn attributes(&self) -> DeviceAttr {
            DeviceAttr::default()
        }

        fn ports(&self) -> &[Self] {
            const { &[Self; PORTS] }
        }
    }

    /// Returns the result of registering a device.
    fn register<D: Driver>(driver: D, identity: Identity) -> Result {
        let parent = faux::Registration::new(c"cxiverbs-registration-test", None)?;
        let driver = |_| Ok(Arc::new(driver, GFP_KERNEL)?);
        Registration::new(parent.as_ref().as_ref(), &identity, driver).map(drop)
    }

    #[test]
    fn what_the_core_would_take_on_trust_is_checked() {
        assert_eq!(register(Valid {}, IDENTITY), Ok(()));
        let (prefix, vectors) = (c"%s", 0);
        assert_eq!(
            register(Valid {}, Identity { prefix, ..IDENTITY }),
            Err(EINVAL)
        );
        assert_eq!(
            register(
                Valid {},
                Identity {
                    vectors,
                    ..IDENTITY
                }
            ),
            Err(EINVAL)
        );
        assert_eq!(register(Empty::<0, 2, false>, IDENTITY), Err(EINVAL));
        assert_eq!(register(Empty::<1, 0, false>, IDENTITY), Err(EINVAL));
        assert_eq!(register(Empty::<1, 2, true>, IDENTITY), Err(EINVAL));
        assert_eq!(register(Empty::<1, 1, false>, IDENTITY), Err(EINVAL));
    }

    #[test]
    fn unbinding_ends_a_registration_that_was_never_dropped() -> Result {
        let parent = faux::Registration::new(c"cxiverbs-registration-test", None)?;
        let mut kept = None;
        let registration = Registration::new(parent.as_ref().as_ref(), &IDENTITY, |events| {
            kept = Some(events);
            Ok(Arc::new(Valid {}, GFP_KERNEL)?)
        })?;
        let nowhere = AhAttr {
            port: u32::MAX,
            ..AhAttr::default()
        };
        assert_eq!(registration.send_smp(nowhere, &[0; 256]), Err(EINVAL));
        // This is what forgetting it would leave, but can be freed afterwards.
        let Registration { device, driver, .. } = registration;
        let events = kept.ok_or(EINVAL)?;
        // The core would index its table of ports with each of these.
        for port in [0, 2, u32::MAX] {
            events.port(port, PortEvent::Active);
        }
        assert!(events.0.try_access(|_| ()).is_some());

        drop(parent);
        assert!(device.try_access().is_none());
        assert!(events.0.try_access(|_| ()).is_none());
        events.fatal();
        assert!(Arc::into_unique_or_drop(driver).is_some());
        Ok(())
    }
}
