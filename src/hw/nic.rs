// SPDX-License-Identifier: GPL-2.0

//! Starting the device, executing its admin commands, and stopping it.

use core::fmt;

use kernel::{
    device::{Bound, Device},
    devres::Devres,
    irq::{IrqReturn, ThreadedHandler, ThreadedIrqReturn},
    new_mutex, pci,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc, Mutex, SetOnce,
    },
};

use super::admin::{self, AdminQueue};
use super::device_memory::DeviceMemoryPool;
use super::fault::FaultHandlers;
use super::health::{HealthCheck, HealthState};
use super::index::IndexPools;
use super::notify::{Notifications, EVENT_VECTOR};
use super::PciFunction;
use crate::os::{irq::Vectors, periodic::Periodic, DmaMemory};
use crate::proto::admin::{Body, DeviceInfo, Opcode, QueryCounters, QueryDevice, Request};
use crate::proto::regs::{ADMIN_POLL_VERSION, OFFLOADS_VERSION, VECTORS, VERSION_MAJOR};
use crate::proto::{
    account::AccountSet, counter::Counter, layout::Layout, portals, validate::Reply,
};

/// Returns whether `version`, which is `major << 16 | minor`, has at least the minor version `minor`.
fn is_at_least(version: u32, minor: u16) -> bool {
    version >= (u32::from(VERSION_MAJOR) << u16::BITS) | u32::from(minor)
}

/// The device's identity and limits, and its number of completion vectors. Set once at start-up.
struct Properties {
    info: DeviceInfo,
    completion_vectors: u8,
}

/// The device between one reset and the next: its admin queue, notification queues and indices.
#[pin_data]
pub(crate) struct Nic {
    pub(super) function: Arc<PciFunction>,
    version: u32,
    properties: SetOnce<Properties>,
    /// Set, under the admin queue's lock, once the device can no longer reach memory.
    dead: Atomic<bool>,
    #[pin]
    admin: Mutex<AdminQueue>,
    #[pin]
    counters: Mutex<DmaMemory>,
    #[pin]
    pub(super) pools: Mutex<IndexPools>,
    #[pin]
    pub(super) device_memory: Mutex<DeviceMemoryPool>,
    #[pin]
    pub(super) fault_handlers: Mutex<FaultHandlers>,
    pub(super) notifications: Notifications,
    #[pin]
    pub(super) health: HealthState,
}

impl Nic {
    /// Allocates the queues for a device that has been reset, without starting it.
    fn new(function: &Arc<PciFunction>, version: u32) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            admin <- new_mutex!(AdminQueue::new(function, is_at_least(version, ADMIN_POLL_VERSION))?),
            counters <- new_mutex!(function.allocate(Counter::COUNT * size_of::<u64>())?),
            pools <- new_mutex!(IndexPools::default()),
            device_memory <- new_mutex!(DeviceMemoryPool::new()?),
            fault_handlers <- new_mutex!(FaultHandlers::new()),
            notifications: Notifications::new(function)?,
            health <- HealthState::new(),
            function: function.clone(),
            version,
            properties: SetOnce::new(),
            dead: Atomic::new(false),
        })
    }

    /// Returns the kernel's `struct device`, for log messages.
    pub(crate) fn device(&self) -> &Device {
        self.function.device()
    }

    /// Returns the version of the device interface, `major << 16 | minor`.
    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    /// Returns whether the device's interface has at least the minor version `minor`.
    pub(crate) fn has_version(&self, minor: u16) -> bool {
        is_at_least(self.version, minor)
    }

    /// Returns whether the device has the Portals objects, and accounts.
    pub(crate) fn has_portals(&self) -> bool {
        self.has_version(portals::MINOR_VERSION)
    }

    /// Gives `EOPNOTSUPP` unless the device has what [`OFFLOADS_VERSION`] added.
    pub(crate) fn require_offloads(&self) -> Result {
        (self.has_version(OFFLOADS_VERSION).then_some(())).ok_or(EOPNOTSUPP)
    }

    /// Returns the device's identity and limits.
    pub(crate) fn info(&self) -> DeviceInfo {
        self.properties
            .as_ref()
            .map(|properties| properties.info)
            .unwrap_or_default()
    }

    /// Returns the number of interrupt vectors that event queues can choose from.
    pub(crate) fn completion_vectors(&self) -> u8 {
        self.properties
            .as_ref()
            .map_or(0, |properties| properties.completion_vectors)
    }

    /// Returns whether the device has been stopped for good, and so does no more DMA.
    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Executes an admin command and returns its reply.
    ///
    /// If the reply is late or malformed, the device is stopped and this fails with `EIO`.
    pub(crate) fn submit<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.submit_validated(request, |_| true)
    }

    /// Like [`Self::submit`], but also treats a reply that `is_valid` rejects as malformed.
    pub(super) fn submit_validated<R: Request>(
        &self,
        request: &R,
        is_valid: impl FnOnce(&R::Reply) -> bool,
    ) -> Result<R::Reply> {
        let reply = R::Reply::decode(&self.execute(R::OPCODE, &request.encode())?);
        let valid = reply.filter(|reply| reply.is_possible() && is_valid(reply));
        valid.ok_or_else(|| {
            self.fail(format_args!("malformed reply to {:?}", R::OPCODE));
            EIO
        })
    }

    /// Runs an encoded command on the admin queue, and stops the device if it gives no valid reply.
    fn execute(&self, opcode: Opcode, body: &Body) -> Result<Body> {
        let mut queue = self.admin.lock();
        if self.is_dead() {
            return Err(EIO);
        }
        if opcode == Opcode::PortSet {
            self.health.port_changed.store(true, Release);
        }
        match queue.execute(&self.function, opcode, body) {
            Ok((status, reply)) => admin::status_to_result(status).map(|()| reply),
            Err(error) => {
                let what = match error {
                    ETIMEDOUT => "no reply in time",
                    EPROTO => "a wrong reply",
                    _ => "it stopped before replying",
                };
                self.stop(&mut queue, Some(format_args!("{what} to {opcode:?}")));
                Err(EIO)
            }
        }
    }

    /// Executes a teardown command, which must not fail. If the device refuses it, the device is
    /// stopped, which destroys the object too.
    pub(super) fn destroy<R: Request>(&self, request: &R) {
        if let Err(error) = self.submit(request) {
            self.fail(format_args!("{:?} refused: {error:?}", R::OPCODE));
        }
    }

    /// Sets an account's limits. This cannot fail: a device that refuses is stopped.
    pub(crate) fn set_account(&self, request: &AccountSet) {
        self.destroy(request);
    }

    /// Logs why the device has failed, and stops it for good.
    pub(super) fn fail(&self, why: fmt::Arguments<'_>) {
        self.stop(&mut self.admin.lock(), Some(why));
    }

    /// Resets the device and marks it dead, unless it is dead already. Logs `failure`, if any.
    ///
    /// `_locked` proves that the caller holds the admin queue's lock.
    fn stop(&self, _locked: &mut AdminQueue, failure: Option<fmt::Arguments<'_>>) {
        if self.is_dead() {
            return;
        }
        if let Some(why) = failure {
            dev_err!(self.device(), "the device has failed ({})\n", why);
        }
        // The reset fails if the device does not respond, but bus mastering is off even then.
        let _ = self.function.stop();
        self.dead.store(true, Release);
    }

    /// Reads the counters of a set, in the order of [`Counter::ALL`]. Set 0 has all that no other
    /// has ever counted.
    pub(crate) fn counters(&self, set: u16) -> Result<[u64; Counter::COUNT]> {
        let memory = self.counters.lock();
        self.submit(&QueryCounters {
            addr: memory.address(),
            count: Counter::COUNT.try_into()?,
            set,
            outside_sets: set == 0 && self.has_version(OFFLOADS_VERSION),
        })?;
        memory.read_words(0)
    }
}

/// The interrupt handler of one MSI-X vector, which processes that vector's notification queue.
///
/// Completions are handled in the hard interrupt. Asynchronous events may sleep, so they are
/// handled in the interrupt's thread.
struct IrqHandler {
    nic: Arc<Nic>,
    vector: usize,
}

impl ThreadedHandler for IrqHandler {
    fn handle(&self) -> ThreadedIrqReturn {
        if self.vector == EVENT_VECTOR {
            return ThreadedIrqReturn::WakeThread;
        }
        self.nic.process_notifications(self.vector);
        ThreadedIrqReturn::Handled
    }

    fn handle_threaded(&self) -> IrqReturn {
        self.nic.process_notifications(self.vector);
        IrqReturn::Handled
    }
}

/// Stops the device when it is dropped, also if start-up fails halfway.
struct StopGuard(Arc<Nic>);

impl StopGuard {
    /// Stops the device without reporting a failure.
    fn stop(&self) {
        self.0.stop(&mut self.0.admin.lock(), None);
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A running [`Nic`], with its interrupts and its periodic health check.
///
/// Dropping it ends the health check, then stops the device, then frees the interrupts.
pub(crate) struct StartedNic {
    _health_check: Devres<Periodic<HealthCheck>>,
    stop_guard: StopGuard,
    _vectors: Vectors<IrqHandler>,
}

impl StartedNic {
    /// Resets the device, requests its interrupts, and starts its queues and the health check.
    pub(crate) fn new(pdev: &pci::Device<Bound>, function: &Arc<PciFunction>) -> Result<Self> {
        let version = function.check_version()?;
        function.stop()?;
        let nic = Arc::pin_init(Nic::new(function, version), GFP_KERNEL)?;
        // One vector is for asynchronous events, the others for completions.
        let vectors = Vectors::new(pdev, (2, VECTORS.try_into()?), c"cxiverbs", |vector| {
            let nic = nic.clone();
            IrqHandler { nic, vector }
        })?;

        let stop_guard = StopGuard(nic.clone());
        nic.admin.lock().start(function)?;
        let mut info = nic.submit(&QueryDevice {})?;
        *nic.pools.lock() = IndexPools::new(&mut info)?;
        nic.properties.populate(Properties {
            info,
            completion_vectors: (vectors.count() - 1).try_into()?,
        });
        for request in nic.notifications.create_commands().take(vectors.count()) {
            nic.submit(&request)?;
        }

        let health = Ok(HealthCheck(nic));
        Ok(Self {
            _health_check: Periodic::new(pdev.as_ref(), health, static_lock_class!())?,
            stop_guard,
            _vectors: vectors,
        })
    }

    /// Returns the device.
    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.stop_guard.0
    }

    /// Stops the device before this is dropped, for system shutdown.
    pub(crate) fn stop(&self) {
        self.stop_guard.stop();
    }
}
