// SPDX-License-Identifier: GPL-2.0

//! The PCI driver: binding to a device, and bringing it back when it has failed.

use kernel::{
    device::{Bound, Core},
    new_mutex, pci,
    prelude::*,
    static_lock_class,
    sync::{Arc, Mutex},
};

use crate::os::periodic::{Periodic, Task};
use crate::proto::regs::{PCI_DEVICE, PCI_VENDOR};
use crate::{hw, os};

/// The resets in a row that may fail before a device is given up.
const ATTEMPTS: u32 = 5;

/// Everything that lasts from one reset of the device to the next, in the order of teardown.
struct Running<'bound> {
    hw: hw::Started<'bound>,
}

impl<'bound> Running<'bound> {
    fn start(pdev: &'bound pci::Device<Bound>, function: &Arc<hw::Function>) -> Result<Self> {
        let hw = hw::Started::new(pdev, function)?;
        Ok(Self { hw })
    }
}

enum State<'bound> {
    Up(Running<'bound>),
    Down { attempts: u32 },
}

/// Everything that lasts for as long as the driver is bound.
#[pin_data]
pub(crate) struct Binding<'bound> {
    #[pin]
    state: Mutex<State<'bound>>,
    function: Arc<hw::Function>,
    pdev: &'bound pci::Device<Bound>,
}

/// Recovery: once the device is dead, its users are removed, and it starts again as a new one.
impl Task for Binding<'_> {
    const PERIOD_MS: u32 = 500;

    fn run(&self) {
        let mut state = self.state.lock();
        if matches!(&*state, State::Up(running) if running.hw.nic().is_mourned()) {
            *state = State::Down { attempts: 0 };
        }
        let State::Down { attempts } = &mut *state else {
            return;
        };
        if *attempts == ATTEMPTS || !self.function.is_present() {
            return;
        }
        match Running::start(self.pdev, &self.function) {
            Ok(running) => {
                *state = State::Up(running);
                dev_info!(self.pdev, "the device has recovered\n");
            }
            Err(error) => {
                *attempts += 1;
                dev_err!(
                    self.pdev,
                    "recovery failed ({:?}), attempt {} of {}\n",
                    error,
                    *attempts,
                    ATTEMPTS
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
    type Data<'bound> = Periodic<Binding<'bound>>;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let function = hw::Function::new(pdev)?;
            let pdev: &'bound pci::Device<Bound> = pdev;
            let binding = try_pin_init!(Binding {
                state <- new_mutex!(State::Up(Running::start(pdev, &function)?)),
                function,
                pdev,
            });
            // SAFETY: The driver core drops the driver's data before the binding ends.
            Ok(unsafe { Periodic::new_borrowing(binding, static_lock_class!()) })
        })
    }
}

impl os::pci::Shutdown for Driver {
    fn shutdown(recovery: Pin<&Self::Data<'_>>) {
        recovery.stop();
        if let State::Up(running) = &*recovery.task().state.lock() {
            running.hw.stop();
        }
    }
}
