// SPDX-License-Identifier: GPL-2.0

//! The PCI driver: binding to a device, and bringing it back when it has failed or slept.

use kernel::{
    debugfs,
    device::{Bound, Core},
    fmt, new_mutex, pci,
    prelude::*,
    static_lock_class,
    str::CString,
    sync::{Arc, Mutex},
};

use crate::os::periodic::{Periodic, Task};
use crate::proto::regs::{PCI_DEVICE, PCI_VENDOR};
use crate::{hw, os, verbs};

/// The resets in a row that may fail before a device is given up.
const MAX_RECOVERY_ATTEMPTS: u32 = 5;

/// Everything that lasts from one reset of the device to the next, in the order of teardown.
struct Running<'bound> {
    verbs: verbs::Registration<'bound>,
    _debug: hw::DebugFiles,
    hw: hw::StartedNic<'bound>,
}

impl<'bound> Running<'bound> {
    fn start(persistent: &Persistent<'bound>) -> Result<Self> {
        let hw = hw::StartedNic::new(persistent.pdev, &persistent.function)?;
        Ok(Self {
            _debug: hw::DebugFiles::new(&persistent.debug, hw.nic())?,
            verbs: verbs::register(persistent.pdev, hw.nic(), &persistent.services)?,
            hw,
        })
    }
}

/// Everything that outlasts a reset of the device.
struct Persistent<'bound> {
    _services_file: Pin<KBox<debugfs::File<Arc<verbs::Services>>>>,
    debug: debugfs::Dir,
    function: Arc<hw::PciFunction>,
    services: Arc<verbs::Services>,
    pdev: &'bound pci::Device<Bound>,
}

impl<'bound> Persistent<'bound> {
    fn new(pdev: &'bound pci::Device<Core<'_>>) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("cxiverbs-{}", pdev.as_ref().name()))?;
        let debug = debugfs::Dir::new(&name);
        let services = verbs::Services::new()?;
        let file = debug.read_callback_file(c"services", services.clone(), &|services, f| {
            fmt::Debug::fmt(&**services, f)
        });
        Ok(Self {
            _services_file: KBox::pin_init(file, GFP_KERNEL)?,
            debug,
            function: hw::PciFunction::new(pdev)?,
            services,
            pdev,
        })
    }
}

enum State<'bound> {
    Up(Running<'bound>),
    Down {
        attempts: u32,
    },
    /// The system sleeps, so recovery must leave the device alone.
    Suspended,
}

/// A device that the driver is bound to.
#[pin_data]
pub(crate) struct DriverData<'bound> {
    #[pin]
    state: Mutex<State<'bound>>,
    persistent: Persistent<'bound>,
}

/// Sends a running device's traps. Once it is dead, its users are removed, and it starts anew.
impl Task for DriverData<'_> {
    fn period_ms(&self) -> u32 {
        500
    }

    fn run(&self) {
        let mut state = self.state.lock();
        if let State::Up(running) = &*state {
            if !running.hw.nic().is_fatal_reported() {
                return running.verbs.send_trap();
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

pub(crate) struct Driver;

const VENDOR: pci::Vendor = pci::Vendor::REDHAT_QUMRANET;
static_assert!(VENDOR.as_raw() == PCI_VENDOR);

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(pci::DeviceId::from_id(VENDOR, PCI_DEVICE as u32), ())]
);

impl pci::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Periodic<DriverData<'bound>>;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let persistent = Persistent::new(pdev)?;
            let data = try_pin_init!(DriverData {
                state <- new_mutex!(State::Up(Running::start(&persistent)?)),
                persistent,
            });
            // SAFETY: The driver core drops the driver's data before the binding ends.
            Ok(unsafe { Periodic::new_borrowing(data, static_lock_class!()) })
        })
    }
}

impl os::pci::Power for Driver {
    fn shutdown(recovery: Pin<&Self::Data<'_>>) {
        recovery.stop();
        if let State::Up(running) = &*recovery.task().state.lock() {
            running.hw.stop();
        }
    }

    /// The device keeps none of its objects without power, so its users are removed as at unbinding.
    fn suspend(recovery: Pin<&Self::Data<'_>>) {
        *recovery.task().state.lock() = State::Suspended;
    }

    fn resume(recovery: Pin<&Self::Data<'_>>) -> Result {
        let data = recovery.task();
        let mut state = data.state.lock();
        // If this attempt fails, recovery makes the next.
        *state = State::Down { attempts: 0 };
        *state = State::Up(Running::start(&data.persistent)?);
        Ok(())
    }
}
