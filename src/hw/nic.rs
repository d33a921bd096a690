// SPDX-License-Identifier: GPL-2.0

//! One life of the device: starting it, commanding it and stopping it.

use core::fmt;

use kernel::{
    device::{Bound, Device},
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
use super::health::{HealthCheck, HealthState};
use super::index::IndexPools;
use super::notify::{Notifications, EVENT_VECTOR};
use super::PciFunction;
use crate::os::{irq::Vectors, periodic::Periodic, DmaMemory};
use crate::proto::admin::{Body, DeviceInfo, Opcode, QueryCounters, QueryDevice, Request};
use crate::proto::{counter::Counter, layout::Layout, regs::VECTORS, validate::Reply};

/// What the device says of itself.
struct Properties {
    info: DeviceInfo,
    completion_vectors: u8,
}

/// The device, from a reset to its death.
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
    pub(super) notifications: Notifications,
    #[pin]
    pub(super) health: HealthState,
}

impl Nic {
    fn new(function: &Arc<PciFunction>, version: u32) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            admin <- new_mutex!(AdminQueue::new(function)?),
            counters <- new_mutex!(function.allocate(Counter::COUNT * size_of::<u64>())?),
            pools <- new_mutex!(IndexPools::default()),
            notifications <- Notifications::new(function),
            health <- HealthState::new(),
            function: function.clone(),
            version,
            properties: SetOnce::new(),
            dead: Atomic::new(false),
        })
    }

    /// Returns the device, for messages.
    pub(crate) fn device(&self) -> &Device {
        self.function.device()
    }

    /// Returns the interface version, `major << 16 | minor`.
    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    /// Returns the device's identity and limits.
    pub(crate) fn info(&self) -> DeviceInfo {
        self.properties
            .as_ref()
            .map(|properties| properties.info)
            .unwrap_or_default()
    }

    /// Returns the number of vectors that event queues can choose from.
    pub(crate) fn completion_vectors(&self) -> u8 {
        self.properties
            .as_ref()
            .map_or(0, |properties| properties.completion_vectors)
    }

    /// Whether the device has been stopped for good, and so touches no memory.
    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Executes an admin command. A device that does not answer it properly dies, giving `EIO`.
    pub(crate) fn submit<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.submit_validated(request, |_| true)
    }

    /// As [`Self::submit`], where only a reply that is `is_valid` is a proper one.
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

    fn execute(&self, opcode: Opcode, body: &Body) -> Result<Body> {
        let mut queue = self.admin.lock();
        if self.is_dead() {
            return Err(EIO);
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

    /// Executes a command that destroys an object. One way or another, the object is then gone.
    pub(super) fn destroy<R: Request>(&self, request: &R) {
        if let Err(error) = self.submit(request) {
            self.fail(format_args!("{:?} refused: {error:?}", R::OPCODE));
        }
    }

    /// Stops a device that has failed.
    pub(super) fn fail(&self, why: fmt::Arguments<'_>) {
        self.stop(&mut self.admin.lock(), Some(why));
    }

    fn stop(&self, _locked: &mut AdminQueue, failure: Option<fmt::Arguments<'_>>) {
        if self.is_dead() {
            return;
        }
        if let Some(why) = failure {
            dev_err!(self.device(), "the device has failed ({})\n", why);
        }
        // A device that is not there to be reset has lost bus mastering all the same.
        let _ = self.function.stop();
        self.dead.store(true, Release);
    }

    /// Reads the device's counters, in the order of [`Counter::ALL`].
    pub(crate) fn counters(&self) -> Result<[u64; Counter::COUNT]> {
        let memory = self.counters.lock();
        self.submit(&QueryCounters {
            addr: memory.address(),
            count: Counter::COUNT.try_into()?,
        })?;
        memory.read_words(0)
    }
}

/// The handler of one vector.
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

/// Stops the device when it is dropped.
struct StopGuard(Arc<Nic>);

impl StopGuard {
    fn stop(&self) {
        self.0.stop(&mut self.0.admin.lock(), None);
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Keeps a [`Nic`] running. Dropping it ends the health check, the device and then its interrupts.
pub(crate) struct StartedNic<'bound> {
    _health_check: Pin<KBox<Periodic<HealthCheck>>>,
    stop_guard: StopGuard,
    _vectors: Vectors<'bound, IrqHandler>,
}

impl<'bound> StartedNic<'bound> {
    /// Resets the device and brings it up.
    pub(crate) fn new(
        pdev: &'bound pci::Device<Bound>,
        function: &Arc<PciFunction>,
    ) -> Result<Self> {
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

        let health = Periodic::new(Ok(HealthCheck(nic)), static_lock_class!());
        Ok(Self {
            _health_check: KBox::pin_init(health, GFP_KERNEL)?,
            stop_guard,
            _vectors: vectors,
        })
    }

    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.stop_guard.0
    }

    /// Stops the device now, as when the system goes down.
    pub(crate) fn stop(&self) {
        self.stop_guard.stop();
    }
}
