// SPDX-License-Identifier: GPL-2.0

//! A PCI function that objects without a lifetime can use.

use core::ptr;

use kernel::{
    device::{self, Core},
    devres,
    dma::{Device as _, DmaMask},
    page::PAGE_SIZE,
    pci,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
};

use super::pages::{DmaPages, Pages};
use super::{binding::Binding, bindings, mmap::BarPage, DmaMemory};

/// An enabled PCI function with 64-bit DMA. Once its driver is unbound, everything gives `ENODEV`.
#[pin_data]
pub(crate) struct Device {
    pdev: ARef<pci::Device>,
    binding: Arc<Binding>,
    /// Held while bus mastering changes.
    #[pin]
    master: Mutex<()>,
}

impl Device {
    /// Enables the PCI function until unbinding, with 64-bit DMA. Bus mastering stays as it is.
    ///
    /// # Safety
    ///
    /// Nothing allocates or maps memory for the function's DMA during the call.
    pub(super) unsafe fn enable(pdev: &pci::Device<Core<'_>>) -> Result<Arc<Self>> {
        // SAFETY: By the caller's promise, no DMA call runs concurrently.
        unsafe {
            pdev.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
            pdev.dma_set_max_seg_size(u32::MAX);
        }
        pdev.enable_device_mem()?;
        devres::register(pdev.as_ref(), DisableGuard(pdev.into()), GFP_KERNEL)?;
        let binding = Binding::new(pdev.as_ref())?;
        let this = pin_init!(Self {
            pdev: pdev.into(),
            binding,
            master <- new_mutex!(()),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Allocates memory to share with the device.
    pub(crate) fn allocate(&self, size: usize) -> Result<DmaMemory> {
        DmaMemory::new(&self.binding, size)
    }

    /// Maps pages that a process has too, for the device's DMA.
    pub(crate) fn map(&self, pages: Pages) -> Result<DmaPages> {
        DmaPages::new(&self.binding, pages)
    }

    /// Returns page number `page` of a memory BAR, for a process to map. The driver withdraws it
    /// before it is unbound.
    pub(crate) fn bar_page(&self, bar: u32, page: usize) -> Result<BarPage> {
        let start = usize::try_from(self.pdev.resource_start(bar)?)?;
        let length = usize::try_from(self.pdev.resource_len(bar)?)?;
        // An I/O BAR is smaller than a page, and one that has no address starts at 0.
        if start == 0 || start % PAGE_SIZE != 0 || page >= length / PAGE_SIZE {
            return Err(ENODEV);
        }
        Ok(BarPage(start / PAGE_SIZE + page))
    }

    /// Turns PCI bus mastering on or off, which allows or stops the device's DMA.
    pub(crate) fn set_master(&self, enable: bool) -> Result {
        let _serialized = self.master.lock();
        self.binding.with_bound(|_| {
            let set = match enable {
                true => bindings::pci_set_master,
                false => bindings::pci_clear_master,
            };
            // SAFETY: The device is bound to this driver, and the lock serializes its own changes.
            // The PCI core makes its own only while the driver is suspended or unbound.
            unsafe { set(as_raw(&self.pdev)) };
            Ok(())
        })
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        self.pdev.as_ref()
    }
}

/// Returns the C structure, of which a `pci::Device` is a transparent wrapper.
fn as_raw(pdev: &pci::Device) -> *mut bindings::pci_dev {
    ptr::from_ref(pdev).cast_mut().cast()
}

/// Returns the C structure, of which a `device::Device` is a transparent wrapper.
pub(super) fn raw_device(device: &device::Device) -> *mut bindings::device {
    ptr::from_ref(device).cast_mut().cast()
}

/// Disables the PCI function when it is dropped, which undoes [`Device::enable`].
struct DisableGuard(ARef<pci::Device>);

impl Drop for DisableGuard {
    fn drop(&mut self) {
        // SAFETY: The device is valid, and was enabled once for this guard.
        unsafe { bindings::pci_disable_device(as_raw(&self.0)) };
    }
}
