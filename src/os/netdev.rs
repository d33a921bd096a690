// SPDX-License-Identifier: GPL-2.0

//! A network interface that only shows a link's address, speed and state. It carries no packet.

use kernel::{device::Device, error::to_result, prelude::*};

use super::{bindings, pci::raw_device};

/// The room for an interface's name, with its terminating zero.
const NAME_SIZE: usize = 16;

/// What a [`LinkInterface`] shows.
pub(crate) struct Link {
    pub(crate) address: [u8; 6],
    /// In Mb/s.
    pub(crate) speed: u32,
    pub(crate) carrier: bool,
}

/// An interface of no link type, so that no protocol configures itself on it. It drops what it is
/// given to send.
///
/// # Invariants
///
/// `raw` is from `link_netdev_alloc`, and this owns it. It is `registered` once `new` has returned.
pub(crate) struct LinkInterface {
    raw: *mut bindings::net_device,
    registered: bool,
}

// SAFETY: Any task may unregister an interface.
unsafe impl Send for LinkInterface {}

impl LinkInterface {
    /// Registers an interface below `parent`, and brings it up. `%d` in `name` becomes a number.
    pub(crate) fn new(parent: &Device, name: &CStr, link: &Link) -> Result<Self> {
        if name.count_bytes() >= NAME_SIZE {
            return Err(EINVAL);
        }
        // SAFETY: The parent is valid, and the name fits. The call copies the name.
        let raw = unsafe { bindings::link_netdev_alloc(raw_device(parent), name.as_char_ptr()) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        let mut this = Self {
            raw,
            registered: false,
        };
        // SAFETY: The interface is set up, and its parent still valid. The call holds that.
        to_result(unsafe { bindings::register_netdev(raw) })?;
        this.registered = true;
        this.show(link);
        // SAFETY: The interface is registered.
        to_result(unsafe { bindings::link_netdev_open(raw) })?;
        Ok(this)
    }

    /// Changes what the interface shows.
    pub(crate) fn show(&self, link: &Link) {
        let address = link.address.as_ptr();
        // SAFETY: The interface is registered, and its addresses have six bytes.
        unsafe { bindings::link_netdev_show(self.raw, address, link.speed, link.carrier) };
    }
}

impl Drop for LinkInterface {
    fn drop(&mut self) {
        // SAFETY: By the invariant this owns the interface. Unregistering waits for its other
        // users.
        unsafe {
            if self.registered {
                bindings::unregister_netdev(self.raw);
            }
            bindings::free_netdev(self.raw);
        }
    }
}
