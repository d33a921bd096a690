// SPDX-License-Identifier: GPL-2.0

//! Allocating a device and registering it with the core.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{
    device::{Bound, Device},
    error::to_result,
    module::this_module,
    prelude::*,
    sync::Arc,
    types::ScopeGuard,
};

use super::{
    ah, bindings, context, cq,
    device::{self, DeviceEvents, DeviceObject, DeviceState},
    gate::Gate,
    method, mr, mw, pd, port, qp, smp, srq, sysfs, AhAttr, Driver, Mad,
};

/// What the core must know of a device before it registers it.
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
/// # Invariants
///
/// `raw` is a live [`DeviceObject<D>`], registered with the core, and [`unregister`] is a managed
/// action of `parent` for it.
pub struct Registration<'bound, D: Driver> {
    raw: NonNull<bindings::rust_ib_device>,
    parent: &'bound Device<Bound>,
    _driver: PhantomData<Arc<D>>,
}

// SAFETY: A device may be unregistered from any thread, and `D` is `Send` and `Sync`.
unsafe impl<D: Driver> Send for Registration<'_, D> {}
// SAFETY: A shared registration gives only shared access to `D`.
unsafe impl<D: Driver> Sync for Registration<'_, D> {}

impl<'bound, D: Driver> Registration<'bound, D> {
    /// Registers the device that `driver` makes. The core's clients use it before this returns.
    ///
    /// `parent` does the device's DMA. If the result is leaked, unbinding `parent` unregisters it.
    pub fn new(
        parent: &'bound Device<Bound>,
        identity: &Identity,
        driver: impl FnOnce(DeviceEvents) -> Result<Arc<D>>,
    ) -> Result<Self> {
        // The core uses the name as a format.
        if identity.prefix.to_bytes().contains(&b'%') || identity.vectors == 0 {
            return Err(EINVAL);
        }
        let name = kernel::str::CString::try_from_fmt(fmt!("{}%d", identity.prefix))?;

        // SAFETY: The size is at least that of an `ib_device`.
        let ib = unsafe { bindings::ib_alloc_device(DeviceObject::<D>::SIZE) };
        let raw = NonNull::new(ib.cast::<bindings::rust_ib_device>()).ok_or(ENOMEM)?;
        // SAFETY: The guard runs only if the device is not registered.
        let free = |ib| unsafe { bindings::ib_dealloc_device(ib) };
        let allocated = ScopeGuard::new_with_data(ib, free);

        let pinned = Gate::new(ib)?;
        // SAFETY: The next guard, or else `unregister`, closes the gate before the device is freed.
        unsafe { pinned.open() };
        let pinning = ScopeGuard::new_with_data(pinned.clone(), |pinned| pinned.close());

        let events = DeviceEvents(Gate::new(ib)?);
        let state = DeviceState {
            counters: port::counter_descriptions::<D>()?,
            definitions: method::definitions::<D>()?,
            parent: <&Device>::into(parent),
            driver: driver(events.clone())?,
            events,
            pinned,
        };
        let ports = u8::try_from(state.driver.ports().len())?;
        let dma = raw_device(parent);

        // SAFETY: The device is allocated and not yet visible to anything else. The definitions
        // are on the heap, and last as long as the state.
        unsafe {
            let device = raw.as_ptr();
            (*device).req_notify_cq = Some(cq::arm::<D>);
            (*device).modify_srq = Some(srq::modify::<D>);
            (*device).alloc_mr = Some(mr::allocate::<D>);
            (*(*ib).__bindgen_anon_1.dev).parent = dma;
            (*ib).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*ib).node_guid = identity.node_guid.to_be();
            (*ib).node_desc = identity.description;
            (*ib).phys_port_cnt = ports.into();
            (*ib).num_comp_vectors = identity.vectors.into();
            (*ib).driver_def = state.definitions.as_ptr();
            bindings::ib_set_device_ops(ib, &operations::<D>());
        }

        let register = |state: &DeviceState<D>| {
            // SAFETY: The device is complete, and `name` has one conversion, which is `%d`.
            to_result(unsafe { bindings::ib_register_device(ib, name.as_char_ptr(), dma) })
                .inspect_err(|_| {
                    // The core may have opened the gate before it failed.
                    state.events.0.close();
                    // SAFETY: It only waits, here for the events that name the device.
                    unsafe { bindings::flush_ib_wq() };
                })
        };
        // SAFETY: The core allocated that size. `unregister` destroys the state before freeing.
        unsafe { DeviceObject::create(raw.as_ptr(), Ok(state), register) }?;
        pinning.dismiss();
        allocated.dismiss();

        // SAFETY: The parent is bound, and the action takes over a registered device.
        to_result(unsafe {
            kernel::bindings::devm_add_action_or_reset(dma, Some(unregister::<D>), ib.cast())
        })?;
        // INVARIANT: The action was just added.
        Ok(Self {
            raw,
            parent,
            _driver: PhantomData,
        })
    }

    /// Returns the driver's state.
    pub fn driver(&self) -> &Arc<D> {
        // SAFETY: The device is live by the invariant.
        &unsafe { DeviceObject::<D>::state(self.raw.as_ptr()) }.driver
    }

    /// Sends a subnet management packet that needs no response, such as a trap, by LID.
    ///
    /// It waits for the core's MAD layer, so the caller holds no lock that a port's operations take.
    pub fn send_smp(&self, to: AhAttr, mad: &Mad) -> Result {
        // SAFETY: The device is registered by the invariant, and begins with its `ib_device`.
        unsafe { smp::send(self.raw.as_ptr().cast(), to, mad) }
    }
}

impl<D: Driver> Drop for Registration<'_, D> {
    fn drop(&mut self) {
        let (parent, raw) = (raw_device(self.parent), self.raw.as_ptr().cast());
        // SAFETY: The parent is still bound, so it still has the action, which this runs once.
        unsafe { kernel::bindings::devm_release_action(parent, Some(unregister::<D>), raw) }
    }
}

fn raw_device(device: &Device<Bound>) -> *mut bindings::device {
    // A `Device` is a transparent wrapper of the C structure.
    core::ptr::from_ref(device).cast_mut().cast()
}

/// # Safety
///
/// `raw` is a live and registered [`DeviceObject<D>`], and is not used again.
unsafe extern "C" fn unregister<D: Driver>(raw: *mut c_void) {
    // SAFETY: By the caller's promise. Unregistration waits for the events that were raised before
    // the gate closed, and no operation runs after it.
    unsafe {
        let pinned = DeviceObject::<D>::state(raw.cast()).pinned.clone();
        DeviceObject::<D>::state(raw.cast()).events.0.close();
        bindings::ib_unregister_device(raw.cast());
        DeviceObject::<D>::destroy(raw.cast());
        pinned.close();
        bindings::ib_dealloc_device(raw.cast());
    }
}

fn operations<D: Driver>() -> bindings::ib_device_ops {
    let mut ops = bindings::ib_device_ops {
        owner: this_module::<D::OwnerModule>().as_ptr(),
        driver_id: bindings::RDMA_DRIVER_UNKNOWN,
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
    ops
}
