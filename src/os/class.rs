// SPDX-License-Identifier: GPL-2.0

//! Device classes, which are the directories of `/sys/class`, and their devices.

use core::ptr;

use kernel::{
    device::Device,
    error::from_err_ptr,
    prelude::*,
    sync::{aref::ARef, Arc},
};

use super::callback::callback;
use super::{bindings, pci::raw_device};

/// A registered class. Any user may open the nodes that its devices have in `/dev`.
///
/// # Invariants
///
/// `raw` is from `class_create`, and this owns it.
pub(crate) struct Class {
    raw: *mut bindings::class,
    pub(super) name: &'static CStr,
}

// SAFETY: Any task may destroy a class.
unsafe impl Send for Class {}
// SAFETY: The driver core has its own locks for a class's devices.
unsafe impl Sync for Class {}

impl Class {
    /// Registers the class `name`.
    pub(super) fn new(name: &'static CStr) -> Result<Arc<Self>> {
        // SAFETY: The name outlives the class. That has no device yet for which the core would read
        // the field. The core passes the callback a mode that is null, or is for it to write.
        let raw = unsafe {
            let raw = from_err_ptr(bindings::class_create(name.as_char_ptr()))?;
            (*raw).devnode = callback(Self::devnode);
            raw
        };
        Ok(Arc::new(Self { raw, name }, GFP_KERNEL)?)
    }

    /// Gives a node its mode, and leaves it the name of its device.
    fn devnode(_: *const bindings::device, mode: Option<&mut bindings::umode_t>) -> *mut c_char {
        if let Some(mode) = mode {
            *mode = 0o666;
        }
        ptr::null_mut()
    }
}

super::callback::pointer_parameters! {
    [] *mut bindings::umode_t => Option<&mut bindings::umode_t>;
}

impl Drop for Class {
    fn drop(&mut self) {
        // SAFETY: By the invariant this owns the class. Each of its devices held a reference to it.
        unsafe { bindings::class_destroy(self.raw) };
    }
}

/// A device in a class, which is registered until this is dropped.
pub(crate) struct ClassDevice {
    device: ARef<Device>,
    _class: Arc<Class>,
}

impl ClassDevice {
    /// Registers a device below `parent`, with no node in `/dev`.
    pub(crate) fn new(class: &Arc<Class>, parent: &Device, name: &CStr) -> Result<Self> {
        Self::with_node(class, parent, name, 0)
    }

    /// Registers a device below `parent`, with a node for the device number `node` unless that is
    /// 0.
    pub(super) fn with_node(
        class: &Arc<Class>,
        parent: &Device,
        name: &CStr,
        node: bindings::dev_t,
    ) -> Result<Self> {
        let (parent, data) = (raw_device(parent), ptr::null_mut());
        let (format, name) = (c"%s".as_char_ptr(), name.as_char_ptr());
        // SAFETY: The class is registered, the parent valid, and the format takes one string. What
        // the call returns is a device with a reference, unless it is an error.
        let device = unsafe {
            let raw = bindings::device_create(class.raw, parent, node, data, format, name);
            Device::get_device(from_err_ptr(raw)?)
        };
        let _class = class.clone();
        Ok(Self { device, _class })
    }
}

impl AsRef<Device> for ClassDevice {
    fn as_ref(&self) -> &Device {
        &self.device
    }
}

impl Drop for ClassDevice {
    fn drop(&mut self) {
        // SAFETY: The device is registered, and this gives up the reference from its creation.
        unsafe { bindings::device_unregister(raw_device(&self.device)) };
    }
}
