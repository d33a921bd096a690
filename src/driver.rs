// SPDX-License-Identifier: GPL-2.0

//! The PCI driver: it binds to a device, and restarts the device after a fatal error or a suspend.

#![forbid(unsafe_code)]

use kernel::{
    debugfs,
    device::{Bound, Core},
    fmt, new_mutex, pci,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};

#[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
use crate::native;
use crate::os::periodic::Task;
use crate::proto::regs::{PCI_DEVICE, PCI_VENDOR};
use crate::service::{self, Services};
use crate::{hw, os, verbs};

/// How many restarts in a row may fail before the driver stops trying.
const MAX_RECOVERY_ATTEMPTS: u32 = 5;

/// A started NIC with its front ends and debugfs files, all of which a reset replaces.
///
/// The fields are in the order of teardown.
struct Running<'bound> {
    #[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
    native: Option<native::Registration>,
    verbs: verbs::Registration<'bound>,
    _services: service::Attachment,
    _debug: hw::DebugFiles,
    hw: hw::StartedNic,
}

impl<'bound> Running<'bound> {
    /// Resets and starts the NIC, then registers its front ends.
    fn start(persistent: &Persistent<'bound>) -> Result<Self> {
        let hw = hw::StartedNic::new(persistent.pdev, &persistent.function)?;
        Ok(Self {
            _debug: hw::DebugFiles::new(&persistent.debug, hw.nic())?,
            _services: persistent.services.attach(hw.nic()),
            #[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
            native: native::Registration::new(persistent.pdev, hw.nic(), &persistent.services)?,
            verbs: verbs::register(persistent.pdev, hw.nic(), &persistent.services)?,
            hw,
        })
    }

    /// Does the front ends' periodic work.
    fn tend(&self) {
        self.verbs.send_trap();
        #[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
        if let Some(native) = &self.native {
            native.refresh();
        }
    }
}

/// The state that survives a reset of the device and lasts until the driver is unbound.
struct Persistent<'bound> {
    _services_file: Pin<KBox<debugfs::File<Arc<Services>>>>,
    debug: debugfs::Dir,
    function: Arc<hw::PciFunction>,
    services: Arc<Services>,
    pdev: &'bound pci::Device<Bound>,
}

impl<'bound> Persistent<'bound> {
    /// Maps the PCI function, and creates the service table and the debugfs directory.
    fn new(pdev: &'bound pci::Device<Core<'_>>, device: Arc<os::pci::Device>) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("cxiverbs-{}", pdev.as_ref().name()))?;
        let debug = debugfs::Dir::new(&name);
        let services = Services::new()?;
        let file = debug.read_callback_file(c"services", services.clone(), &|services, f| {
            fmt::Debug::fmt(&**services, f)
        });
        Ok(Self {
            _services_file: KBox::pin_init(file, GFP_KERNEL)?,
            debug,
            function: hw::PciFunction::new(pdev, device)?,
            services,
            pdev,
        })
    }
}

/// Whether a bound device is running, waiting for recovery, or suspended.
enum State<'bound> {
    Up(Running<'bound>),
    /// The device has failed, and `attempts` restarts have failed since.
    Down {
        attempts: u32,
    },
    /// The system is suspended, so recovery must leave the device alone.
    Suspended,
}

/// The driver's state for one PCI device, from probe to remove.
#[pin_data]
pub(crate) struct PerDevice<'bound> {
    #[pin]
    state: Mutex<State<'bound>>,
    persistent: Persistent<'bound>,
}

/// The periodic work for a device. While the device is up, this sends the subnet manager any trap
/// that is due, and updates the network interface. After a fatal error, this unregisters the front
/// ends and restarts the NIC.
impl Task for PerDevice<'_> {
    fn period_ms(&self) -> u32 {
        500
    }

    fn run(&self) {
        let mut state = self.state.lock();
        if let State::Up(running) = &*state {
            if !running.hw.nic().is_fatal_reported() {
                return running.tend();
            }
            *state = State::Down { attempts: 0 };
        }
        let State::Down { attempts } = &mut *state else {
            return;
        };
        if *attempts == MAX_RECOVERY_ATTEMPTS || !self.persistent.function.is_present() {
            return;
        }
        match Running::start(&self.persistent) {
            Ok(running) => {
                *state = State::Up(running);
                dev_info!(self.persistent.pdev, "the device has recovered\n");
            }
            Err(error) => {
                *attempts += 1;
                dev_err!(
                    self.persistent.pdev,
                    "recovery failed ({:?}), attempt {} of {}\n",
                    error,
                    *attempts,
                    MAX_RECOVERY_ATTEMPTS
                );
            }
        }
    }
}

/// The module: the PCI driver, and what all its devices share, which is dropped after it.
#[pin_data]
pub(crate) struct Module {
    #[pin]
    _driver: kernel::driver::Registration<os::pci_driver::Adapter<Driver>>,
    _shared: Shared,
    _workqueue: os::workqueue::Registration,
}

#[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
use native::{register_module, ModuleRegistration as Shared};

/// Without the native front end, there is no class or major number.
#[cfg(not(CONFIG_INFINIBAND_CXIVERBS_NATIVE))]
type Shared = ();

/// Registers nothing.
#[cfg(not(CONFIG_INFINIBAND_CXIVERBS_NATIVE))]
fn register_module() -> Result<Shared> {
    Ok(())
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        let name = <Self as kernel::ModuleMetadata>::NAME;
        try_pin_init!(Self {
            _workqueue: os::workqueue::Registration::new()?,
            _shared: register_module()?,
            _driver <- kernel::driver::Registration::new(name, module),
        })
    }
}

/// The PCI driver that the module registers.
pub(crate) struct Driver;

const VENDOR: pci::Vendor = pci::Vendor::REDHAT_QUMRANET;
static_assert!(VENDOR.as_raw() == PCI_VENDOR);

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(pci::DeviceId::from_id(VENDOR, PCI_DEVICE as u32), ())]
);

impl os::pci_driver::Driver for Driver {
    type Data<'bound> = PerDevice<'bound>;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        device: Arc<os::pci::Device>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let persistent = Persistent::new(pdev, device)?;
            Ok(try_pin_init!(PerDevice {
                state <- new_mutex!(State::Up(Running::start(&persistent)?)),
                persistent,
            }))
        })
    }

    /// Stops the device's DMA before a reboot or a power-off.
    fn shutdown(data: &Self::Data<'_>) {
        if let State::Up(running) = &*data.state.lock() {
            running.hw.stop();
        }
    }

    /// Unregisters the front ends and stops the NIC, which loses all its objects without power.
    fn suspend(data: &Self::Data<'_>) {
        *data.state.lock() = State::Suspended;
    }

    /// Starts the NIC again and registers new front ends.
    fn resume(data: &Self::Data<'_>) -> Result {
        let mut state = data.state.lock();
        // If starting fails, the state stays `Down`, and the periodic task tries again.
        *state = State::Down { attempts: 0 };
        *state = State::Up(Running::start(&data.persistent)?);
        Ok(())
    }
}
