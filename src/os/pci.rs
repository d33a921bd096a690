// SPDX-License-Identifier: GPL-2.0

//! A PCI function that objects without a lifetime can use, and a driver's power callbacks.

use core::{marker::PhantomData, ptr};

use kernel::{
    device::{self, Bound, Core, CoreInternal},
    dma::{Device as _, DmaMask},
    driver::{DriverLayout, RegistrationOps},
    error::from_result,
    pci,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    types::Opaque,
};

use super::{bindings, DmaMemory};

/// An enabled function with 64-bit DMA. Once its driver is unbound, everything gives `ENODEV`.
///
/// # Invariants
///
/// While `bound` is true, the device is bound to this driver.
#[pin_data]
pub(crate) struct Device {
    pdev: ARef<pci::Device>,
    #[pin]
    bound: Mutex<bool>,
}

impl Device {
    /// Enables the function until the driver is unbound. Bus mastering stays as it is.
    pub(crate) fn enable(pdev: &pci::Device<Core<'_>>) -> Result<Arc<Self>> {
        // SAFETY: This is probe, before anything is mapped for DMA.
        unsafe {
            pdev.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
            pdev.dma_set_max_seg_size(u32::MAX);
        }
        let this = try_pin_init!(Self {
            pdev: pdev.into(),
            bound <- new_mutex!(true),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        pdev.enable_device_mem()?;
        // INVARIANT: Unbinding drops the guard, and so does a failure to register it.
        kernel::devres::register(pdev.as_ref(), Enabled(this.clone()), GFP_KERNEL)?;
        Ok(this)
    }

    fn as_raw(&self) -> *mut bindings::pci_dev {
        // `pci::Device` is a transparent wrapper.
        ptr::from_ref::<pci::Device>(&self.pdev).cast_mut().cast()
    }

    fn with_bound<R>(&self, f: impl FnOnce(&device::Device<Bound>) -> Result<R>) -> Result<R> {
        let bound = self.bound.lock();
        if !*bound {
            return Err(ENODEV);
        }
        // SAFETY: By the type's invariant the device is bound until the lock is released.
        f(unsafe { self.as_ref().as_bound() })
    }

    /// Allocates memory to share with the device.
    pub(crate) fn allocate(&self, size: usize) -> Result<DmaMemory> {
        self.with_bound(|device| DmaMemory::new(device, size))
    }

    /// Lets the device reach memory, or stops it.
    pub(crate) fn set_master(&self, enable: bool) -> Result {
        self.with_bound(|_| {
            let set = match enable {
                true => bindings::pci_set_master,
                false => bindings::pci_clear_master,
            };
            // SAFETY: The device is bound to this driver, and the lock serializes the change.
            unsafe { set(self.as_raw()) };
            Ok(())
        })
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        self.pdev.as_ref()
    }
}

/// Undoes [`Device::enable`].
struct Enabled(Arc<Device>);

impl Drop for Enabled {
    fn drop(&mut self) {
        *self.0.bound.lock() = false;
        // SAFETY: The device is valid, and was enabled once for this guard.
        unsafe { bindings::pci_disable_device(self.0.as_raw()) };
    }
}

/// A PCI driver that is told when the system goes down, sleeps or wakes.
pub(crate) trait Power: pci::Driver {
    /// Stops the device before a reboot, a power-off or a kexec.
    fn shutdown(data: Pin<&Self::Data<'_>>);

    /// Stops the device before the system sleeps, or takes or loads a hibernation image.
    fn suspend(data: Pin<&Self::Data<'_>>);

    /// Undoes [`Self::suspend`]. The device may have lost power meanwhile.
    fn resume(data: Pin<&Self::Data<'_>>) -> Result;
}

/// [`pci::Adapter`], with the callbacks of [`Power`].
pub(crate) struct Adapter<T>(PhantomData<T>);

impl<T: Power> Adapter<T> {
    /// A kernel without system sleep has this structure too, and ignores it.
    const SLEEP: &'static bindings::dev_pm_ops = &bindings::dev_pm_ops {
        suspend: Some(Self::suspend),
        freeze: Some(Self::suspend),
        poweroff: Some(Self::suspend),
        resume: Some(Self::resume),
        thaw: Some(Self::resume),
        restore: Some(Self::resume),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `raw` is bound to `T`, and its lock is held during the call.
    unsafe fn with_data<R>(
        raw: *mut bindings::device,
        f: impl FnOnce(Pin<&T::Data<'_>>) -> R,
    ) -> R {
        // SAFETY: A `Device` is a transparent wrapper, and the lock gives it this context.
        let device = unsafe { &*raw.cast::<device::Device<CoreInternal<'_>>>() };
        // SAFETY: The device is bound to `T`, whose probe stored data of this type.
        f(unsafe { device.drvdata_borrow::<T::Data<'_>>() })
    }

    /// # Safety
    ///
    /// As for [`Self::with_data`].
    unsafe extern "C" fn suspend(raw: *mut bindings::device) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe { Self::with_data(raw, T::suspend) };
        0
    }

    /// # Safety
    ///
    /// As for [`Self::with_data`].
    unsafe extern "C" fn resume(raw: *mut bindings::device) -> c_int {
        // SAFETY: By the caller's promise.
        from_result(|| unsafe { Self::with_data(raw, T::resume) }.map(|()| 0))
    }

    /// # Safety
    ///
    /// `pdev` is bound to `T`, and its lock is held.
    unsafe extern "C" fn shutdown(pdev: *mut bindings::pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::with_data(&raw mut (*pdev).dev, T::shutdown) };
    }
}

// SAFETY: The layout is that of `pci::Adapter`.
unsafe impl<T: Power> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Registration is that of `pci::Adapter`, which leaves these callbacks alone.
unsafe impl<T: Power> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The caller's guarantees are those of `pci::Adapter`; nothing else sees `driver`
        // until it is registered.
        unsafe {
            (*driver.get()).shutdown = Some(Self::shutdown);
            (*driver.get()).driver.pm = Self::SLEEP;
            pci::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller's guarantees are those of `pci::Adapter`.
        unsafe { pci::Adapter::<T>::unregister(driver) }
    }
}
