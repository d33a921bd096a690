// SPDX-License-Identifier: GPL-2.0

//! A PCI driver with a periodic task, and with the callbacks for shutdown and sleep.
//!
//! The driver is never given the ownership of its task, nor its function before that is enabled.
//! So it can neither forget the one nor enable the other again.

use core::marker::PhantomData;

use kernel::{
    device::{self, Core, CoreInternal},
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    static_lock_class,
    sync::Arc,
    types::Opaque,
};

use super::{
    bindings,
    callback::{callback, pointer_parameters},
    pci::Device,
    periodic::{Periodic, Task},
};

/// A driver of PCI functions, which [`Adapter`] registers.
pub(crate) trait Driver: 'static {
    /// The state of one function. Its task runs until the function is unbound or shut down.
    type Data<'bound>: Task + 'bound;

    /// The functions that it drives.
    const ID_TABLE: pci::IdTable<()>;

    /// Binds to a PCI function, and returns its state. `device` is the same function, enabled.
    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        device: Arc<Device>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound;

    /// Stops the device before a reboot, a power-off or a kexec.
    fn shutdown(data: &Self::Data<'_>);

    /// Stops the device before the system sleeps, or takes or loads a hibernation image.
    fn suspend(data: &Self::Data<'_>);

    /// Undoes [`Self::suspend`]. The device may have lost power meanwhile.
    fn resume(data: &Self::Data<'_>) -> Result;
}

/// Registers a [`Driver`] through the kernel crate's [`pci::Adapter`].
pub(crate) struct Adapter<T>(PhantomData<T>);

impl<T: Driver> pci::Driver for Adapter<T> {
    type IdInfo = ();
    type Data<'bound> = Periodic<T::Data<'bound>>;

    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            // SAFETY: The driver has not seen the function yet, so it has no DMA under way.
            let data = T::probe(pdev, unsafe { Device::enable(pdev) }?);
            // SAFETY: The driver core drops the driver's data before the binding ends.
            Ok(unsafe { Periodic::new_borrowing(data, static_lock_class!()) })
        })
    }
}

/// The bound and locked device that a suspend, resume or shutdown callback is given.
///
/// # Invariants
///
/// The device is bound to an `Adapter<T>`, and the driver core holds its lock during `'a`.
#[repr(transparent)]
struct Locked<'a, Raw, T>(&'a Raw, PhantomData<T>);

pointer_parameters! {
    [T] *mut bindings::device => Locked<'_, device::Device<CoreInternal<'_>>, T>;
    [T] *mut bindings::pci_dev => Locked<'_, pci::Device<CoreInternal<'_>>, T>;
}

impl<'a, 'core: 'a, Raw, T> Locked<'a, Raw, T>
where
    Raw: AsRef<device::Device<CoreInternal<'core>>>,
    T: Driver,
{
    /// Returns what probe stored for the device.
    fn data(&self) -> &'a Periodic<T::Data<'a>> {
        // SAFETY: By the invariant, the probe above has stored data of this type.
        let data = unsafe { self.0.as_ref().drvdata_borrow::<Periodic<T::Data<'a>>>() };
        data.get_ref()
    }
}

impl<T: Driver> Adapter<T> {
    /// A kernel without system sleep has this structure too, and ignores it.
    const PM_OPS: &'static bindings::dev_pm_ops = &bindings::dev_pm_ops {
        suspend: callback(Self::suspend),
        freeze: callback(Self::suspend),
        poweroff: callback(Self::suspend),
        resume: callback(Self::resume),
        thaw: callback(Self::resume),
        restore: callback(Self::resume),
        ..pin_init::zeroed()
    };

    /// The callback before the system sleeps or hibernates. The periodic task is not stopped.
    fn suspend(device: Locked<'_, device::Device<CoreInternal<'_>>, T>) -> Result {
        T::suspend(device.data().task());
        Ok(())
    }

    /// The bus's callback after the system has woken.
    fn resume(device: Locked<'_, device::Device<CoreInternal<'_>>, T>) -> Result {
        T::resume(device.data().task())
    }

    /// The bus's callback before a reboot. It stops the periodic task first.
    fn shutdown(device: Locked<'_, pci::Device<CoreInternal<'_>>, T>) {
        device.data().stop();
        T::shutdown(device.data().task());
    }
}

// SAFETY: The layout is that of `pci::Adapter`.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = Periodic<T::Data<'bound>>;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<Self>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Registration is that of `pci::Adapter`, which leaves these callbacks alone.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The caller's guarantees are those of `pci::Adapter`; nothing else sees `driver`
        // until it is registered. The core calls each callback for a bound device, under its lock.
        unsafe {
            (*driver.get()).shutdown = callback(Self::shutdown);
            (*driver.get()).driver.pm = Self::PM_OPS;
            pci::Adapter::<Self>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller's guarantees are those of `pci::Adapter`.
        unsafe { pci::Adapter::<Self>::unregister(driver) }
    }
}
